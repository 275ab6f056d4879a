"""Policies as users meet them. Every figure is recomputed from the decisions."""

import contextlib
import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import fairfront as ff
from fairfront.metrics.intervals import Means
from fairfront.policy.choice import too_few_rows
from fairfront.policy.terms import Parity
from tests.test_calibration import noted

AROUND = ff.Around("s")


def people(n=1500, n_groups=2, seed=0):
    """``s`` is the true chance, and ``place`` tells the groups apart but says nothing more."""
    rng = np.random.default_rng(seed)
    group = rng.integers(n_groups, size=n)
    X = pd.DataFrame({"income": rng.normal(size=n) + group / (n_groups - 1)})
    for g in range(1, n_groups):
        X[f"place{g}"] = 2.0 * (group == g) + rng.normal(size=n)
    X["amount"] = rng.uniform(1, 10, n)
    X["s"] = expit(1.5 * X["income"] - 0.7)
    return X, np.array(list("abcdef"))[group], (rng.random(n) < X["s"]).to_numpy()


def rates(approved, A, among=True):
    return np.array([approved[(g == A) & among].mean() for g in np.unique(A)])


def ratio(approved, A):
    return rates(approved, A).min() / rates(approved, A).max()


def codes(policy):
    return {note.code for note in policy.notes}


def squashed(text):
    """Without white space, so that it does not matter where lines are wrapped."""
    return "".join(text.split())


def new_figure(error, *given):
    """The one number in an error's message besides those given, which it must name too."""
    texts = re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", str(error))
    figures = {float(text.replace(",", "")) for text in texts}
    assert figures >= set(given), error
    (figure,) = figures - set(given)
    return figure


@pytest.fixture(scope="module")
def data():
    return people()


@pytest.fixture(scope="module")
def policy(data):
    options = {"hypothesis": AROUND, "approval_rate": 0.4, "validation": people(seed=1)}
    return ff.solve_policy(*data, min_ratio=0.8, **options)


@pytest.fixture(scope="module")
def boosted(data):
    return ff.solve_policy(*data, min_ratio=0.8, approval_rate=0.4)


def test_figures_are_those_of_the_decisions(policy, data):
    X, A, y = data
    after, before = policy.decide(X), (X["s"] > X["s"].quantile(0.6)).to_numpy()
    assert after.dtype == bool
    assert after.mean() == pytest.approx(0.4) == policy.approval_rate
    assert 0.8 <= policy.ratio == pytest.approx(ratio(after, A))
    assert policy.ratio < 0.805
    assert policy.gap == pytest.approx(np.ptp(rates(after, A)))
    assert policy.value == pytest.approx(np.mean(after * (2 * X["s"] - 1)))
    assert policy.realised_value == pytest.approx(np.mean(after * (2 * y - 1)))
    assert policy.baseline.ratio == pytest.approx(ratio(before, A))
    assert policy.value < policy.upper_bound < policy.baseline.value
    assert np.allclose(policy.by_group["approval_rate_before"], rates(before, A))
    assert np.allclose(policy.by_group["true_positive_rate_after"], rates(after, A, y))
    assert np.allclose(policy.by_group["bad_rate_after"], rates(~y, A, after))
    assert np.allclose(policy.swaps["swapped_in"], rates(after & ~before, A))
    assert np.allclose(policy.swaps["swapped_out"], rates(before & ~after, A))
    assert policy.swaps.loc["b", "bad_rate_out"] == pytest.approx(
        np.mean(~y[before & ~after & (A == "b")])
    )


def test_each_row_is_decided_by_itself(policy, data):
    X = data[0]
    assert np.array_equal(policy.decide(X.iloc[::-7, ::-1]), policy.decide(X)[::-7])
    assert policy.decide(X.iloc[:0]).shape == (0,)


def test_the_path_runs_from_the_baseline_to_parity(policy):
    path = policy.to_frame()
    assert path["ratio"].is_monotonic_increasing
    assert path["value_lost"].is_monotonic_increasing
    assert path["ratio"].iloc[-1] > 0.99
    assert path["ratio"].diff().max() < 0.05
    assert path.loc[path["chosen"], "value"].tolist() == [policy.value]
    line = policy.plot(Figure().subplots()).lines[0]
    assert np.array_equal(line.get_xydata(), path[["ratio", "value"]])


def test_validation_rows_are_measured_and_change_nothing(policy, data):
    X, A, y = people(seed=1)
    alone = ff.solve_policy(*data, min_ratio=0.8, hypothesis=AROUND, approval_rate=0.4)
    assert np.array_equal(alone.margin(X), policy.margin(X))
    assert alone.validation is None
    seen = ff.solve_policy(*data, min_ratio=0.8, hypothesis=AROUND, validation=data)
    assert "validation_overlap" in codes(seen) - codes(policy)
    assert policy.validation.ratio == pytest.approx(ratio(policy.decide(X), A))
    assert policy.validation.realised_value == pytest.approx(
        np.mean(policy.decide(X) * (2 * y - 1))
    )
    assert ("missed_on_validation" in codes(policy)) == (policy.validation.ratio < 0.8)


@pytest.mark.parametrize("hypothesis", [AROUND, "logistic"])
@pytest.mark.parametrize(
    ("n_groups", "notion", "rate"),
    [(4, "demographic_parity", 0.5), (2, "equalized_odds", None), (2, "predictive_equality", 0.5)],
)
def test_a_gap_under_any_notion_is_met_near_the_bound(hypothesis, n_groups, notion, rate):
    X, A, y = people(2500, n_groups)
    options = {"hypothesis": hypothesis, "notion": notion, "approval_rate": rate}
    found = ff.solve_policy(X, A, y, max_gap=0.05, **options)
    strata = {"demographic_parity": [True], "equalized_odds": [y, ~y], "predictive_equality": [~y]}
    gap = max(np.ptp(rates(found.decide(X), A, among)) for among in strata[notion])
    assert 0.04 < gap == pytest.approx(found.gap)
    assert found.gap <= 0.05 < found.baseline.gap
    # For four groups, a direct search over all linear rules reaches only 0.86 of the bound.
    near = 0.83 if (hypothesis, n_groups) == ("logistic", 4) else 0.9
    assert near * found.upper_bound < found.value <= found.upper_bound


def test_weights_act_as_repeated_rows_in_the_figures(data):
    X, A, y = data
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    options = {"hypothesis": AROUND, "cost": "amount", "budget": 3000, "sample_weight": weight}
    found = ff.solve_policy(X, A, y, min_ratio=0.9, **options)
    repeated = np.repeat(np.arange(len(y)), weight)
    approved = found.decide(X.iloc[repeated])
    assert 0.9 <= found.ratio == pytest.approx(ratio(approved, A[repeated]))
    assert 2950 < X["amount"].to_numpy()[repeated] @ approved <= 3000


def test_group_probabilities_weigh_each_row_in_each_group(data):
    X, _, y = data
    chance = expit(2 * X["place1"] + X["income"] - 2.5).to_numpy()
    shares = np.column_stack([1 - chance, chance])
    found = ff.solve_policy(X, ff.GroupProbabilities(shares), y, min_ratio=0.9, hypothesis=AROUND)
    weighted = found.decide(X) @ shares / shares.sum(axis=0)
    assert 0.9 <= found.ratio == pytest.approx(weighted.min() / weighted.max())
    assert "estimated_groups_in_policy" in codes(found)


@pytest.mark.parametrize(
    ("name", "low", "high", "sign"),
    [("min_ratio", 0.75, 0.85, -1), ("budget", 9000, 10_000, 1), ("approval_rate", 0.33, 0.37, 1)],
)
def test_shadow_prices_are_the_slopes_of_the_value(name, low, high, sign):
    X, A, y = people(6000)
    options = {"min_ratio": 0.8, "hypothesis": AROUND, "payoffs": ("amount", -5), "cost": "amount"}
    options |= {"budget": 9500}
    if name == "approval_rate":
        options |= {"cost": None, "budget": None}
    first, middle, last = (
        ff.solve_policy(X, A, y, **options | {name: value})
        for value in (low, (low + high) / 2, high)
    )
    slope = sign * (last.value - first.value) / (high - low) * (6000 if name == "budget" else 1)
    assert middle.shadow_prices[name] == pytest.approx(slope, rel=0.15)


def test_an_approval_rate_and_a_budget_hold_together_or_are_refused(data):
    X, A, _ = data
    options = {"min_ratio": 0.8, "hypothesis": AROUND, "approval_rate": 0.4, "cost": "amount"}
    approved = ff.solve_policy(*data, budget=2500, **options).decide(X)
    assert approved.sum() == 600
    assert 2480 < X["amount"] @ approved <= 2500
    assert ratio(approved, A) >= 0.8
    with pytest.raises(ff.InfeasibleError) as caught:
        ff.solve_policy(*data, budget=1000, **options)
    assert new_figure(caught.value, 0.4, 1000) == pytest.approx(X["amount"].nsmallest(600).sum())


def test_one_cutoff_never_overspends_on_rows_that_were_held_out(data):
    X, A, y = data
    options = {"min_ratio": 0.6, "hypothesis": "logistic", "approval_rate": 0.4, "confidence": 0.9}
    for seed in range(3):
        free = ff.solve_policy(X, A, y, seed=seed, **options)
        budget = X["amount"] @ free.decide(X) - 1
        with contextlib.suppress(ff.InfeasibleError):
            found = ff.solve_policy(X, A, y, seed=seed, cost="amount", budget=budget, **options)
            assert X["amount"] @ found.decide(X) <= budget


@pytest.mark.parametrize("kind", [ff.Logistic, ff.Linear])
def test_a_class_with_coefficients_gives_one_model_in_its_limits_and_one_cutoff(kind, data):
    X, A, y = data[0].drop(columns="s"), *data[1:]
    limited = kind(coef_bounds={"amount": (0, 0), "income": (0.05, None)}, max_norm=1)
    found = ff.solve_policy(X, A, y, min_ratio=0.8, hypothesis=limited, approval_rate=0.4)
    model, approved = found.model, found.decide(X)
    assert np.array_equal(approved, model.predict_score(X) > found.cutoff)
    assert ratio(approved, A) >= 0.8
    assert approved.sum() == 600
    assert model.coef[2] == 0
    assert model.coef[0] >= 0.05
    assert np.linalg.norm(model.coef * X.std(ddof=0)) <= 1 + 1e-6
    if kind is ff.Linear:
        assert np.abs(X @ model.coef + model.intercept - 0.5).max() <= 0.5 + 1e-5


def test_one_model_is_as_good_as_the_best_direction_found_by_search(data):
    X, A, y = data[0][["income", "place1"]], *data[1:]
    found = ff.solve_policy(X, A, y, min_ratio=0.8, hypothesis="logistic", approval_rate=0.4)
    worth, best = 2 * data[0]["s"] - 1, -np.inf
    for angle in np.linspace(-np.pi / 2, np.pi / 2, 600):
        index = X.to_numpy() @ [np.cos(angle), np.sin(angle)]
        if ratio(approved := index > np.quantile(index, 0.6), A) >= 0.8:
            best = max(best, np.mean(approved * worth))
    assert np.mean(found.decide(X) * worth) == pytest.approx(best, rel=0.005)


def test_limits_and_exclusions_bind_the_correction_around_a_score(data):
    X, A, _ = data
    moved = X.assign(place1=X["place1"] + 1)
    options = {"min_ratio": 0.7, "approval_rate": 0.4, "payoffs": ("amount", -5)}
    rising = ff.Around("s", coef_bounds={"place1": (0, None)})
    found = ff.solve_policy(*data, hypothesis=rising, **options)
    assert ratio(found.decide(X), A) >= 0.7
    assert (found.margin(moved) >= found.margin(X)).all()
    blind = ff.solve_policy(*data, hypothesis=ff.Around("s", exclude=["place1"]), **options)
    assert np.array_equal(blind.margin(moved), blind.margin(X))
    free = ff.solve_policy(*data, hypothesis=AROUND, **options)
    assert np.mean(free.margin(moved) < free.margin(X)) > 0.9
    assert free.value > max(blind.value, found.value)


def test_an_unreachable_target_gives_the_best_value_which_is_then_reached(data):
    options = {"hypothesis": ff.Logistic(coef_bounds={"income": (1, 2)}, max_norm=1.2)}
    options |= {"approval_rate": 0.4}
    with pytest.raises(ff.InfeasibleError, match="min_ratio") as caught:
        ff.solve_policy(*data, min_ratio=0.95, **options)
    best = new_figure(caught.value, 0.95)
    assert ff.solve_policy(*data, min_ratio=best, **options).ratio == pytest.approx(best, abs=0.01)


def test_terms_that_approve_nobody_are_named_as_the_cause(data):
    with pytest.raises(ff.InfeasibleError, match=r"nobody.*budget"):
        ff.solve_policy(*data, min_ratio=0.8, hypothesis=AROUND, cost="amount", budget=0.5)


def test_boosted_sets_its_rate_on_deployed_scores_and_nearly_holds_on_new_people(boosted, data):
    X, A, _ = people(20_000, seed=2)
    assert boosted.decide(data[0]).sum() == 600
    assert ratio(boosted.decide(X), A) == pytest.approx(0.8, abs=0.08)
    assert {"group_proxy", "out_of_fold_figures", "no_confidence"} <= codes(boosted)
    # What the summary promises of new people, apart from its notes.
    summary = squashed(str(boosted))
    for note in boosted.notes:
        summary = summary.replace(squashed(note), "")
    assert "out-of-fold" in summary
    assert squashed("as likely as not") in summary


def test_confidence_leaves_a_margin_that_holds_on_new_people():
    X, A, y = people(5000)
    options = {"min_ratio": 0.8, "hypothesis": AROUND, "approval_rate": 0.4, "confidence": 0.95}
    found, (new, groups, _) = ff.solve_policy(X, A, y, **options), people(100_000, seed=3)
    assert found.by_group["rows"].sum() == pytest.approx(2000, abs=2)
    # The standard error of the ratio on 2,000 rows is about 0.047.
    assert found.ratio == pytest.approx(0.8 + 1.645 * 0.047, abs=0.015)
    assert ratio(found.decide(new), groups) >= 0.8
    assert found.decide(X).sum() == 2000
    assert found.value <= found.upper_bound


def test_too_few_rows_say_how_many_would_do():
    options = {"min_ratio": 0.9, "hypothesis": AROUND, "approval_rate": 0.4, "confidence": 0.95}
    with pytest.raises(ff.InfeasibleError, match="confidence") as caught:
        ff.solve_policy(*people(300), **options)
    # At parity the slack is 0.04, with a variance of 0.87 over the held-out 40% of the rows.
    needed = new_figure(caught.value, 300, 0.9, 0.95)
    assert needed == pytest.approx((1.645 + 1.282) ** 2 * 0.87 / 0.04**2 / 0.4, rel=0.35)


def test_the_rows_said_to_be_needed_mostly_pass_every_pair_of_many_groups():
    parity, even = Parity.of_ratio(0.8), np.full((1, 5), 0.5)
    error = too_few_rows(parity, 0.95, even, np.full(5, 20.0), 100)
    rows = np.full(5, int(new_figure(error, 100, 0.8, 0.95)) // 5)
    drawn = np.random.default_rng(0).binomial(rows, 0.5, (200, 5)) / rows
    means = (Means(rate, np.diag(rate * (1 - rate) / rows), rows) for rate in drawn)
    assert 0.75 < np.mean([parity.least_slack(own, 5, 0.95) >= 0 for own in means]) < 0.95


def test_a_handful_of_rows_is_blamed_on_their_number_not_on_the_target():
    options = {"min_ratio": 0.8, "hypothesis": AROUND, "approval_rate": 0.5, "confidence": 0.95}
    for seed in range(4):
        with pytest.raises(ff.InfeasibleError, match="confidence") as caught:
            ff.solve_policy(*people(30, seed=seed), **options)
        # At parity the slack is 0.1, with a variance of 0.82 over the held-out rows.
        needed = (1.645 + 1.282) ** 2 * 0.82 / 0.1**2 / 0.4
        assert new_figure(caught.value, 30, 0.8, 0.95) == pytest.approx(needed, rel=0.35)


def test_gamma_chooses_the_most_valuable_rule_that_none_disqualifies(data):
    def scaling(gamma, cost):
        return np.sqrt(gamma * cost)

    found = ff.solve_policy(*data, gamma=3, scaling=scaling, hypothesis=AROUND, approval_rate=0.4)
    points = [ff.Point(-rule.value, rule.gap) for rule in found.to_frame().itertuples()]
    fair = [p for p in points if not any(ff.disqualifies(q, p, 3, scaling) for q in points)]
    assert found.value == -min(point.loss for point in fair)
    assert 0.01 < found.gap < found.baseline.gap


def test_tied_rows_are_decided_alike_and_a_shortfall_is_a_warning():
    s = np.repeat([0.2, 0.6, 0.9], 40)
    X, A, y = pd.DataFrame({"s": s}), np.arange(120) % 2, np.arange(120) % 3 == 0
    found = ff.solve_policy(X, A, y, min_ratio=0.8, hypothesis=AROUND, approval_rate=0.5)
    assert np.array_equal(found.decide(X), s == 0.9)
    assert "ties_at_cut" in codes(found)
    # A selection that splits the tie meets the terms, so the bound covers it.
    assert found.upper_bound == pytest.approx((40 * 0.8 + 20 * 0.2) / 120)
    capped = ff.solve_policy(X, A, y, min_ratio=0.8, hypothesis=AROUND, cost=1, budget=60)
    assert np.array_equal(capped.decide(X), s == 0.9)
    (tie,) = (note for note in capped.notes if note.code == "ties_at_cut")
    assert (tie.level, tie.fields["spent"]) == ("warning", pytest.approx(40 / 60))
    assert f"{40 / 60:.1%}" in tie
    assert squashed(tie) in squashed(str(capped))


def test_a_correction_breaks_ties_in_a_coarse_score(data):
    X = data[0].assign(s=data[0]["s"].round(1).clip(0.05, 0.95))
    found = ff.solve_policy(X, *data[1:], min_ratio=0.8, hypothesis=AROUND, approval_rate=0.4)
    assert found.baseline.approval_rate == pytest.approx(0.4) == found.approval_rate
    best = (2 * X["s"].nlargest(600) - 1).sum() / 1500
    assert found.baseline.value == pytest.approx(best)
    capped = ff.solve_policy(X, *data[1:], min_ratio=0.8, hypothesis=AROUND, cost=1, budget=600)
    assert capped.baseline.value == pytest.approx(best)
    assert "ties_at_cut" not in codes(capped)


@pytest.mark.parametrize("seed", range(4))
def test_the_policy_is_the_best_rule_on_its_path_within_the_target(seed):
    X, A, y = people(300, seed=seed)
    X = X.assign(amount=np.exp(X["amount"] / 2), s=X["s"].round(1).clip(0.05, 0.95))
    options = {"hypothesis": AROUND, "payoffs": ("amount", -5), "cost": "amount", "budget": 1500}
    found = ff.solve_policy(X, A, y, min_ratio=0.7, **options)
    assert found.value == found.to_frame().query("ratio >= 0.7")["value"].max()


@pytest.mark.parametrize("limits", [{}, {"max_norm": 3}])
def test_a_score_that_the_labels_contradict_draws_a_warning(limits, data, policy):
    X, A, y = data

    def found(s, **more):
        around = ff.Around("s", **limits, **more)
        options = {"max_gap": 0.3, "hypothesis": around, "approval_rate": 0.4}
        return codes(ff.solve_policy(X.assign(s=s), A, y, **options))

    faults = {"uncalibrated", "calibrated_score"}
    assert not faults & codes(policy)
    with pytest.raises(ff.InputError, match=r"'s'.*backwards"):
        found(1 - X["s"])
    assert faults & found(X["s"] ** 3) == {"uncalibrated"}
    assert faults & found(1 - X["s"], calibrate=True) == {"calibrated_score"}


def test_payoffs_that_favour_the_bad_outcome_are_refused(data):
    for payoffs in ((1, 5), (1, "amount")):
        with pytest.raises(ff.InputError, match=r"payoffs.*negative number"):
            ff.solve_policy(*data, min_ratio=0.8, hypothesis=AROUND, payoffs=payoffs)


@pytest.mark.parametrize("kind", [ff.Boosted(), AROUND], ids=["boosted", "around"])
def test_a_payoff_is_no_clue_to_the_group(kind):
    X, A, y = people(600)
    X = X[["s"]].assign(amount=X["amount"] + 9 * (A == "a"))
    options = {"max_gap": 0.5, "hypothesis": kind, "approval_rate": 0.5}
    (as_feature,) = noted(ff.solve_policy(X, A, y, **options), "group_proxy")
    (as_payoff,) = noted(ff.solve_policy(X, A, y, payoffs=("amount", -9), **options), "group_proxy")
    assert as_feature["auc"] > 0.95
    (without,) = noted(ff.solve_policy(X[["s"]], A, y, **options), "group_proxy")
    assert as_payoff["auc"] == pytest.approx(without["auc"], abs=1e-3)


def test_approvals_that_move_to_other_groups_are_not_levelling_down():
    X, A, y = people(1500, 3)
    kept = (A != "a") | (np.arange(1500) < 90)
    options = {"min_ratio": 0.95, "hypothesis": AROUND, "approval_rate": 0.5}
    assert "levelling_down" not in codes(ff.solve_policy(X[kept], A[kept], y[kept], **options))


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ({"min_ratio": 0.97, "payoffs": (5, -1)}, "approves_nearly_all"),
        ({"max_gap": 0.01, "payoffs": (1, -8)}, "levelling_down"),
        ({"min_ratio": 0.8, "payoffs": (5, 1)}, "trivial_baseline"),
    ],
)
def test_cheap_ways_to_a_target_draw_a_warning_that_comes_first(target, code, data, policy):
    X = data[0][["income", "s"]]
    found = ff.solve_policy(X, *data[1:], hypothesis=AROUND, **target)
    assert code in codes(found) - codes(policy)
    (note,) = (note for note in found.notes if note.code == code)
    summary = squashed(str(found))
    assert note.level == "warning"
    assert summary.index(squashed(note)) < summary.index(f"{len(X):,}")


def test_a_budget_that_only_fairer_rules_can_meet_is_met(data):
    X, A, y = data
    X = X.assign(amount=X.amount + 5 * (A == "b"))
    options = {"min_ratio": 0.8, "hypothesis": "logistic", "approval_rate": 0.3, "cost": "amount"}
    free = ff.solve_policy(X, A, y, budget=1e6, **options)
    budget = 1.02 * X.amount[free.decide(X)].sum()
    assert free.baseline.spending * len(X) > budget
    found = ff.solve_policy(X, A, y, budget=budget, **options)
    assert X.amount[found.decide(X)].sum() <= budget
    assert found.value == pytest.approx(free.value, rel=0.01)
    assert found.baseline.spending * len(X) <= budget
    with pytest.raises(ff.InfeasibleError, match=r"approval_rate.*budget") as caught:
        ff.solve_policy(X, A, y, budget=budget / 10, **options)
    assert new_figure(caught.value, 0.3, budget / 10) < budget


def test_a_correction_cannot_meet_the_terms_by_clipping_scores_into_a_tie(data):
    X, A, y = data
    options = {"hypothesis": ff.Around("s", max_norm=0.5), "max_gap": 0.02, "approval_rate": 0.6}
    with pytest.raises(ff.InfeasibleError, match="max_gap") as caught:
        ff.solve_policy(X, A, y, **options)
    assert new_figure(caught.value, 0.02) > 0.02
    with pytest.raises(ff.InfeasibleError, match=r"approval_rate.*budget") as caught:
        ff.solve_policy(X, A, y, cost="amount", budget=1500, **options)
    assert new_figure(caught.value, 0.6, 1500) == pytest.approx(X.amount.nsmallest(900).sum())


def test_policies_load_whole_and_without_a_solver(policy, boosted, data, tmp_path):
    X, A, y = data
    others = [
        ff.solve_policy(X, A, y, max_gap=0.2, hypothesis=own, cost="amount", budget=3000)
        for own in ("logistic", ff.Around("s", max_norm=3))
    ]
    for k, saved in enumerate([policy, boosted, *others]):
        ff.save(saved, tmp_path / f"{k}.json")
        for copy in (ff.load(tmp_path / f"{k}.json"), pickle.loads(pickle.dumps(saved))):
            assert np.array_equal(copy.margin(X), saved.margin(X))
            assert str(copy) == str(saved)
            assert copy.shadow_prices == saved.shadow_prices
            pd.testing.assert_frame_equal(copy.to_frame(), saved.to_frame())
    script = (
        "import sys, numpy, fairfront as ff\n"
        "for k in range(4): ff.load(f'{sys.argv[1]}/{k}.json').decide(numpy.full((1, 4), 0.5))\n"
        "assert not {'cvxpy', 'lightgbm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_a_saved_path_that_is_cut_short_is_refused(policy, tmp_path):
    ff.save(policy, path := tmp_path / "policy.json")
    document = json.loads(path.read_text(encoding="utf-8"))
    document["content"]["path"]["value"].pop()
    path.write_text(json.dumps(document))
    with pytest.raises(ff.InputError, match=r"policy\.json.*policy\.path.*length"):
        ff.load(path)


def test_a_missing_payoff_on_a_new_row_is_never_filled_in(data):
    X = data[0]
    found = ff.solve_policy(*data, min_ratio=0.8, hypothesis=AROUND, payoffs=("amount", -5))
    with pytest.raises(ff.InputError, match=r"'amount'.*missing.*row 3\b"):
        found.decide(X.assign(amount=X["amount"].mask(X.index == 3)))


def test_an_unusable_cost_on_a_new_row_is_refused_whatever_its_name(data):
    X = data[0].rename(columns={"amount": "{k}"})
    found = ff.solve_policy(X, *data[1:], min_ratio=0.8, hypothesis=AROUND, cost="{k}", budget=2e3)
    for value, fault in ((-5.0, "negative"), (np.nan, "missing")):
        with pytest.raises(ff.InputError, match=rf"'\{{k\}}'.*{fault}.*row 3\b"):
            found.decide(X.assign(**{"{k}": X["{k}"].mask(X.index == 3, value)}))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_ratio": None}, "min_ratio.*max_gap.*gamma"),
        ({"max_gap": 0.1}, "min_ratio.*max_gap.*gamma"),
        ({"min_ratio": 80}, "min_ratio=80"),
        ({"min_ratio": None, "gamma": 0.1}, "gamma.*scaling.*min_ratio"),
        ({"confidence": 95}, "confidence=95"),
        ({"approval_rate": 70}, "approval_rate=70"),
        ({"payoffs": (1, np.nan)}, r"payoffs=\(1, nan\)"),
        ({"payoffs": ("amonut", -1)}, "'amonut'.*'amount'"),
        ({"budget": 5}, "cost.*budget"),
        ({"cost": "income", "budget": 5}, r"cost='income'.*-\d"),
        ({"hypothesis": ff.Tabular()}, "group.*tabular"),
        ({"hypothesis": "logistic", "payoffs": (-1, 1)}, "payoffs.*pos_label"),
        ({"validation": (1, 2)}, r"\(X, A, y\)"),
        ({"validation": (people(50)[0], *people(50, 3)[1:])}, "validation.*'c'"),
    ],
)
def test_bad_input_names_its_cause(options, words, data):
    with pytest.raises(ff.InputError, match=words):
        ff.solve_policy(*data, **{"min_ratio": 0.8, "hypothesis": AROUND} | options)


@pytest.mark.parametrize("kind", ["logistic", "boosted"])
def test_a_table_of_counts_is_refused(kind):
    X, A, y, _ = ff.datasets.make_synthetic(800, 2)
    lines, counts = np.unique(np.c_[X.round(), A, y], axis=0, return_counts=True)
    data = lines[:, :2], lines[:, 2], lines[:, 3]
    with pytest.raises(ff.InputError, match=r"sample_weight.*repeat"):
        ff.solve_policy(*data, min_ratio=0.8, hypothesis=kind, sample_weight=counts)
