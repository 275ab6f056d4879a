"""Policies as users meet them. Every figure is recomputed from the decisions."""

import contextlib
import json
import pickle
import subprocess
import sys
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import fairfront as ff
from tests.test_calibration import noted

AROUND = ff.Around("s")
# With no margin, a binding target is met just so, which most of these tests rely on.
solve = partial(ff.solve_policy, confidence=None)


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


@pytest.fixture(scope="module")
def data():
    return people()


@pytest.fixture(scope="module")
def policy(data):
    options = {"hypothesis": AROUND, "approval_rate": 0.4, "validation": people(seed=1)}
    return solve(*data, min_ratio=0.8, **options)


@pytest.fixture(scope="module")
def boosted(data):
    return solve(*data, min_ratio=0.8, approval_rate=0.4)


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
    alone = solve(*data, min_ratio=0.8, hypothesis=AROUND, approval_rate=0.4)
    assert np.array_equal(alone.margin(X), policy.margin(X))
    assert alone.validation is None
    seen = solve(*data, min_ratio=0.8, hypothesis=AROUND, validation=data)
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
    found = solve(X, A, y, max_gap=0.05, **options)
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
    found = solve(X, A, y, min_ratio=0.9, **options)
    repeated = np.repeat(np.arange(len(y)), weight)
    approved = found.decide(X.iloc[repeated])
    assert 0.9 <= found.ratio == pytest.approx(ratio(approved, A[repeated]))
    assert 2950 < X["amount"].to_numpy()[repeated] @ approved <= 3000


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
        solve(X, A, y, **options | {name: value}) for value in (low, (low + high) / 2, high)
    )
    slope = sign * (last.value - first.value) / (high - low) * (6000 if name == "budget" else 1)
    assert middle.shadow_prices[name] == pytest.approx(slope, rel=0.15)


def test_an_approval_rate_and_a_budget_hold_together_or_are_refused(data):
    X, A, _ = data
    options = {"min_ratio": 0.8, "hypothesis": AROUND, "approval_rate": 0.4, "cost": "amount"}
    approved = solve(*data, budget=2500, **options).decide(X)
    assert approved.sum() == 600
    assert 2480 < X["amount"] @ approved <= 2500
    assert ratio(approved, A) >= 0.8
    with pytest.raises(ff.InfeasibleError) as caught:
        solve(*data, budget=1000, **options)
    assert caught.value.message.fields["best"] == pytest.approx(X["amount"].nsmallest(600).sum())


@pytest.mark.parametrize("kind", [ff.Logistic, ff.Linear])
def test_a_class_with_coefficients_gives_one_model_in_its_limits_and_one_cutoff(kind, data):
    X, A, y = data[0].drop(columns="s"), *data[1:]
    limited = kind(coef_bounds={"amount": (0, 0), "income": (0.05, None)}, max_norm=1)
    found = solve(X, A, y, min_ratio=0.8, hypothesis=limited, approval_rate=0.4)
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
    found = solve(X, A, y, min_ratio=0.8, hypothesis="logistic", approval_rate=0.4)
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
    options |= {"reversible": True}
    found = solve(*data, hypothesis=rising, **options)
    assert ratio(found.decide(X), A) >= 0.7
    assert (found.margin(moved) >= found.margin(X)).all()
    blind = solve(*data, hypothesis=ff.Around("s", exclude=["place1"]), **options)
    assert np.array_equal(blind.margin(moved), blind.margin(X))
    free = solve(*data, hypothesis=AROUND, **options)
    assert np.mean(free.margin(moved) < free.margin(X)) > 0.9
    assert free.value > max(blind.value, found.value)


def test_an_unreachable_target_gives_the_best_value_which_is_then_reached(data):
    options = {"hypothesis": ff.Logistic(coef_bounds={"income": (1, 2)}, max_norm=1.2)}
    options |= {"approval_rate": 0.4}
    with pytest.raises(ff.InfeasibleError, match="min_ratio") as caught:
        solve(*data, min_ratio=0.95, **options)
    best = caught.value.message.fields["best"]
    assert solve(*data, min_ratio=best, **options).ratio == pytest.approx(best, abs=0.01)


def test_terms_that_approve_nobody_are_named_as_the_cause(data):
    with pytest.raises(ff.InfeasibleError, match=r"nobody.*budget"):
        solve(*data, min_ratio=0.8, hypothesis=AROUND, cost="amount", budget=0.5)


def test_gamma_chooses_the_most_valuable_rule_that_none_disqualifies(data):
    def scaling(gamma, cost):
        return np.sqrt(gamma * cost)

    found = solve(*data, gamma=3, scaling=scaling, hypothesis=AROUND, approval_rate=0.4)
    points = [ff.Point(-rule.value, rule.gap) for rule in found.to_frame().itertuples()]
    fair = [p for p in points if not any(ff.disqualifies(q, p, 3, scaling) for q in points)]
    assert found.value == -min(point.loss for point in fair)
    assert 0.01 < found.gap < found.baseline.gap


def test_tied_rows_are_decided_alike_and_a_shortfall_is_a_warning():
    s = np.repeat([0.2, 0.6, 0.9], 40)
    X, A, y = pd.DataFrame({"s": s}), np.arange(120) % 2, np.arange(120) % 40 < 40 * s
    found = solve(X, A, y, min_ratio=0.8, hypothesis=AROUND, approval_rate=0.5)
    assert np.array_equal(found.decide(X), s == 0.9)
    assert "ties_at_cut" in codes(found)
    # A selection that splits the tie meets the terms, so the bound covers it.
    assert found.upper_bound == pytest.approx((40 * 0.8 + 20 * 0.2) / 120)
    capped = solve(X, A, y, min_ratio=0.8, hypothesis=AROUND, cost=1, budget=60)
    assert np.array_equal(capped.decide(X), s == 0.9)
    (tie,) = (note for note in capped.notes if note.code == "ties_at_cut")
    assert (tie.level, tie.fields["spent"]) == ("warning", pytest.approx(40 / 60))
    assert f"{40 / 60:.1%}" in tie
    assert squashed(tie) in squashed(str(capped))


def test_a_directed_column_breaks_ties_in_a_coarse_score(data):
    X = data[0].assign(s=data[0]["s"].round(1).clip(0.05, 0.95))
    best = (2 * X["s"].nlargest(600) - 1).sum() / 1500
    found = solve(X, *data[1:], min_ratio=0.8, hypothesis=AROUND, approval_rate=0.4)
    assert found.baseline.approval_rate == pytest.approx(0.4) == found.approval_rate
    assert found.baseline.value == pytest.approx(best)
    capped = solve(X, *data[1:], min_ratio=0.8, hypothesis=AROUND, cost=1, budget=600)
    assert capped.baseline.value == pytest.approx(best)
    assert "ties_at_cut" not in codes(capped)


def test_a_limited_correction_is_refused_with_the_best_gap(data):
    options = {"hypothesis": ff.Around("s", max_norm=0.5), "max_gap": 0.02, "approval_rate": 0.6}
    with pytest.raises(ff.InfeasibleError, match="max_gap") as caught:
        solve(*data, **options)
    assert caught.value.message.fields["best"] > 0.02


def test_one_cutoff_never_overspends_a_budget_that_barely_binds(data):
    X = data[0]
    options = {"min_ratio": 0.6, "hypothesis": "logistic", "approval_rate": 0.4, "confidence": 0.9}
    budget = X["amount"] @ solve(*data, **options).decide(X) - 1
    with contextlib.suppress(ff.InfeasibleError):
        assert (
            X["amount"] @ solve(*data, cost="amount", budget=budget, **options).decide(X) <= budget
        )


def test_boosted_meets_its_rate_and_nearly_holds_on_new_people_with_no_margin(boosted, data):
    X, A, _ = people(20_000, seed=2)
    assert boosted.decide(data[0]).sum() == 600
    assert ratio(boosted.decide(X), A) == pytest.approx(0.8, abs=0.08)
    assert boosted.verdict.code == "met_on_these_rows"


def test_the_weighted_estimator_weighs_each_row_in_each_group(data):
    X, _, y = data
    chance = expit(2 * X["place1"] + X["income"] - 2.5).to_numpy()
    shares = np.column_stack([1 - chance, chance])
    A = ff.GroupProbabilities(shares, estimator="weighted")
    found = solve(X, A, y, min_ratio=0.9, hypothesis=AROUND)
    weighted = found.decide(X) @ shares / shares.sum(axis=0)
    assert 0.9 <= found.ratio == pytest.approx(weighted.min() / weighted.max())
    assert "estimated_groups_in_policy" in codes(found)


@pytest.mark.parametrize("seed", range(4))
def test_the_policy_is_the_best_rule_on_its_path_within_the_target(seed):
    X, A, y = people(300, seed=seed)
    X = X.assign(amount=np.exp(X["amount"] / 2), s=X["s"].round(1).clip(0.05, 0.95))
    options = {"hypothesis": AROUND, "payoffs": ("amount", -5), "cost": "amount", "budget": 1500}
    found = solve(X, A, y, min_ratio=0.7, **options)
    assert found.value == found.to_frame().query("ratio >= 0.7")["value"].max()


@pytest.mark.parametrize("limits", [{}, {"max_norm": 3}])
def test_a_score_that_the_labels_contradict_draws_a_warning(limits, data, policy):
    X, A, y = data

    def found(s, **more):
        around = ff.Around("s", **limits, **more)
        options = {"max_gap": 0.3, "hypothesis": around, "approval_rate": 0.4}
        return codes(solve(X.assign(s=s), A, y, **options))

    faults = {"uncalibrated", "calibrated_score"}
    assert not faults & codes(policy)
    with pytest.raises(ff.InputError, match=r"'s'.*backwards"):
        found(1 - X["s"])
    assert faults & found(X["s"] ** 3) == {"uncalibrated"}
    assert faults & found(1 - X["s"], calibrate=True) == {"calibrated_score"}


def test_payoffs_that_favour_the_bad_outcome_are_refused(data):
    for payoffs in ((1, 5), (1, "amount")):
        with pytest.raises(ff.InputError, match=r"payoffs.*negative number"):
            solve(*data, min_ratio=0.8, hypothesis=AROUND, payoffs=payoffs)


@pytest.mark.parametrize("kind", [ff.Boosted(), AROUND], ids=["boosted", "around"])
def test_a_payoff_is_no_clue_to_the_group(kind):
    X, A, y = people(600)
    X = X[["s"]].assign(amount=X["amount"] + 9 * (A == "a"))
    options = {"max_gap": 0.5, "hypothesis": kind, "approval_rate": 0.5, "reversible": True}
    (as_feature,) = noted(solve(X, A, y, **options), "group_proxy")
    (as_payoff,) = noted(solve(X, A, y, payoffs=("amount", -9), **options), "group_proxy")
    assert as_feature["auc"] > 0.95
    (without,) = noted(solve(X[["s"]], A, y, **options), "group_proxy")
    assert as_payoff["auc"] == pytest.approx(without["auc"], abs=1e-3)


def test_approvals_that_move_to_other_groups_are_not_levelling_down():
    X, A, y = people(1500, 3)
    kept = (A != "a") | (np.arange(1500) < 90)
    options = {"min_ratio": 0.95, "hypothesis": AROUND, "approval_rate": 0.5}
    assert "levelling_down" not in codes(solve(X[kept], A[kept], y[kept], **options))


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ({"min_ratio": 0.97, "payoffs": (5, -1)}, "approves_nearly_all"),
        ({"max_gap": 0.01, "payoffs": (1, -8)}, "levelling_down"),
        ({"min_ratio": 0.8, "payoffs": (5, 1)}, "trivial_baseline"),
    ],
)
def test_cheap_ways_to_a_target_draw_a_warning(target, code, data, policy):
    X = data[0][["income", "s"]]
    found = solve(X, *data[1:], hypothesis=AROUND, **target)
    assert code in codes(found) - codes(policy)
    (note,) = (note for note in found.notes if note.code == code)
    summary = squashed(str(found))
    assert note.level == "warning"
    assert squashed(note) in summary


def test_a_budget_that_only_fairer_rules_can_meet_is_met(data):
    X, A, y = data
    X = X.assign(amount=X.amount + 5 * (A == "b"))
    options = {"min_ratio": 0.8, "hypothesis": "logistic", "approval_rate": 0.3, "cost": "amount"}
    free = solve(X, A, y, budget=1e6, **options)
    budget = 1.02 * X.amount[free.decide(X)].sum()
    assert free.baseline.spending * len(X) > budget
    found = solve(X, A, y, budget=budget, **options)
    assert X.amount[found.decide(X)].sum() <= budget
    assert found.value == pytest.approx(free.value, rel=0.01)
    assert found.baseline.spending * len(X) <= budget
    with pytest.raises(ff.InfeasibleError, match=r"budget.*approval_rate") as caught:
        solve(X, A, y, budget=budget / 10, **options)
    assert caught.value.message.fields["best"] < budget


def test_policies_load_whole_and_without_a_solver(policy, boosted, data, tmp_path):
    X, A, y = data
    others = [
        solve(X, A, y, max_gap=0.2, hypothesis=own, cost="amount", budget=3000)
        for own in ("logistic", ff.Around("s", max_norm=3))
    ]
    for k, saved in enumerate([policy, boosted, *others]):
        ff.save(saved, tmp_path / f"{k}.json")
        for copy in (ff.load(tmp_path / f"{k}.json"), pickle.loads(pickle.dumps(saved))):
            assert np.array_equal(copy.margin(X), saved.margin(X))
            assert str(copy) == str(saved)
            assert copy.shadow_prices == saved.shadow_prices
            pd.testing.assert_frame_equal(copy.to_frame(), saved.to_frame())
            pd.testing.assert_frame_equal(copy.reasons(X[:60]), saved.reasons(X[:60]))
            assert np.array_equal(copy.select(X[:60], 15), saved.select(X[:60], 15))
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
    found = solve(*data, min_ratio=0.8, hypothesis=AROUND, payoffs=("amount", -5))
    with pytest.raises(ff.InputError, match=r"'amount'.*missing.*row 3\b"):
        found.decide(X.assign(amount=X["amount"].mask(X.index == 3)))


def test_an_unusable_cost_on_a_new_row_is_refused_whatever_its_name(data):
    X = data[0].rename(columns={"amount": "{k}"})
    found = solve(X, *data[1:], min_ratio=0.8, hypothesis=AROUND, cost="{k}", budget=2e3)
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
        ({"validation": (people(200)[0], *people(200, 3)[1:])}, "validation.*'c'"),
    ],
)
def test_bad_input_names_its_cause(options, words, data):
    with pytest.raises(ff.InputError, match=words):
        solve(*data, **{"min_ratio": 0.8, "hypothesis": AROUND} | options)


@pytest.mark.parametrize("kind", ["logistic", "boosted"])
def test_a_table_of_counts_is_refused(kind):
    X, A, y, _ = ff.datasets.make_synthetic(800, 2)
    lines, counts = np.unique(np.c_[X.round(), A, y], axis=0, return_counts=True)
    data = lines[:, :2], lines[:, 2], lines[:, 3]
    with pytest.raises(ff.InputError, match=r"sample_weight.*repeat"):
        solve(*data, min_ratio=0.8, hypothesis=kind, sample_weight=counts)


def applicants(n=3000, seed=0):
    """Income and debt decide the outcome. Tenure only goes with the group."""
    rng = np.random.default_rng(seed)
    lower = rng.random(n) < 0.4
    X = pd.DataFrame({"income": rng.normal(-0.75 * lower), "debt": rng.uniform(size=n)})
    X["tenure"] = rng.normal(1.0 * lower)
    X["s"] = expit(0.5 + X["income"] - 2.4 * (X["debt"] - 0.5))
    return X, np.where(lower, "b", "a"), 1 * (rng.random(n) < X["s"].to_numpy())


NEW, NEW_GROUPS, _ = applicants(60_000, 99)
TERMS = {"min_ratio": 0.8, "approval_rate": 0.3, "hypothesis": AROUND}
KINDS = pytest.mark.parametrize("kind", ["boosted", "logistic", "scorecard"])


@pytest.fixture(scope="module")
def default():
    return ff.solve_policy(*applicants(), **TERMS)


def test_a_policy_holds_on_new_people_by_default(default):
    others = [ff.solve_policy(*applicants(seed=seed), **TERMS) for seed in range(1, 4)]
    assert min(ratio(each.decide(NEW), NEW_GROUPS) for each in [default, *others]) >= 0.8
    assert default.verdict.code == "holds"
    assert default.by_group["rows"].sum() == 3000
    assert not [note for note in default.notes if note.level == "warning"]


def test_the_summary_fits_a_screen_and_shares_its_verdict_with_the_page(default, tmp_path):
    ff.write_report(default, tmp_path / "page.html")
    page = squashed((tmp_path / "page.html").read_text("utf-8"))
    assert len(str(default).splitlines()) <= 20 < len(default.describe(verbose=True).splitlines())
    for sentence in default.verdict.sentences:
        assert squashed(sentence) in squashed(str(default))
        assert squashed(sentence) in page
    assert 'id="directions"' in page


def test_too_few_rows_say_how_many_would_do():
    with pytest.raises(ff.InfeasibleError, match="confidence") as caught:
        ff.solve_policy(*applicants(300), **TERMS)
    needed = caught.value.message.fields["rows_needed"]
    assert 300 < needed < 2000
    assert ff.solve_policy(*applicants(round(1.5 * needed), 1), **TERMS).verdict.code == "holds"


def test_the_margin_alone_never_turns_a_profit_into_a_loss():
    options = {"min_ratio": 0.95, "hypothesis": AROUND, "payoffs": (1, -3)}
    assert solve(*applicants(600), **options).value > 0
    with pytest.raises(ff.InfeasibleError) as caught:
        ff.solve_policy(*applicants(600), **options)
    assert caught.value.message.fields["rows_needed"] > 600


def test_a_few_heavy_weights_widen_the_margin():
    X, A, y = applicants(2000)
    weight = np.where((A == "b") & (X["s"] < 0.3) & (np.arange(2000) % 80 == 0), 100.0, 1.0)
    found = ff.solve_policy(X, A, y, min_ratio=0.8, hypothesis=AROUND, sample_weight=weight)
    approved = found.decide(X)
    low, high = (np.average(approved[g == A], weights=weight[g == A]) for g in "ba")
    assert low / high > 0.9
    assert found.ratio == pytest.approx(min(low / high, high / low))


def test_estimated_groups_are_unmixed_and_the_weighted_figure_is_shown():
    X, A, y = applicants(12_000)
    noisy = np.random.default_rng(1).normal(2.0 * (A == "b"))
    chance = expit(np.log(0.4 / 0.6) + 2 * noisy - 2)
    shares = np.column_stack([1 - chance, chance])
    found = ff.solve_policy(X, ff.GroupProbabilities(shares), y, **TERMS)
    approved = found.decide(X)
    unmixed, weighted = np.linalg.lstsq(shares, approved)[0], approved @ shares / shares.sum(axis=0)
    assert found.ratio == pytest.approx(unmixed.min() / unmixed.max())
    assert found.verdict.figures["weighted_ratio"] == pytest.approx(weighted.min() / weighted.max())
    assert "estimated_groups_in_policy" in codes(found)
    assert ratio(found.decide(NEW), NEW_GROUPS) >= 0.8


def test_the_figures_are_those_of_the_deployed_rule_where_rows_repeat():
    X, A, y = applicants()
    X = X[["income", "tenure"]].round().clip(-2, 2).astype(str) + " band"
    found = solve(X, A, y, min_ratio=0.8)
    assert 0.8 <= found.ratio == pytest.approx(ratio(found.decide(X), A))
    assert found.approval_rate == pytest.approx(found.decide(X).mean())


def candidates(n=2500):
    """Both marks predict passing. The test differs much between the groups, the grades little."""
    rng = np.random.default_rng(0)
    lower = rng.random(n) < 0.25
    X = pd.DataFrame({"test": rng.normal(-1.2 * lower), "grades": rng.normal(-0.3 * lower)})
    return X, lower, 1 * (rng.logistic(size=n) < 1 + X["test"] + 0.6 * X["grades"])


def test_a_reversal_is_refused_by_name_and_if_allowed_is_the_first_warning():
    X, A, y = candidates()
    options = {"min_ratio": 0.9, "approval_rate": 0.3, "hypothesis": "logistic"}
    with pytest.raises(ff.InfeasibleError, match="reversible") as caught:
        solve(X, A, y, **options)
    by_grades = ratio((X["grades"] > X["grades"].quantile(0.7)).to_numpy(), A)
    assert caught.value.message.fields["columns"] == ["test"]
    assert by_grades - 1e-9 <= caught.value.message.fields["best"] < 0.9
    found = solve(X, A, y, reversible=["test"], **options)
    assert (found.notes[0].code, found.notes[0].fields["columns"]) == ("reversal", ["test"])
    assert found.directions == {"grades": 1}


def test_a_target_that_one_column_meets_is_met():
    X, A, y = candidates()
    target = ratio((X["grades"] > X["grades"].quantile(0.7)).to_numpy(), A) - 1e-6
    assert solve(X, A, y, min_ratio=target, approval_rate=0.3).ratio >= target


@KINDS
def test_merit_is_never_punished_and_everyone_declined_has_a_reason(kind):
    X, A, y = applicants(1500)
    X, notion = X.drop(columns="s"), "equal_opportunity"
    found = solve(X, A, y, min_ratio=0.9, approval_rate=0.15, hypothesis=kind, notion=notion)
    assert found.directions == {"income": 1, "debt": -1}
    margin, reasons = found.margin(X), found.reasons(X, 3)
    for better in (X.assign(income=X["income"] + 0.3), X.assign(debt=0.8 * X["debt"])):
        assert (found.margin(better) >= margin - 1e-12).all()
    assert reasons["reason_1"][margin <= 0].notna().all()
    assert np.allclose(reasons.filter(like="effect").sum(axis=1), margin, atol=1e-6)
    assert "tenure" in noted(found, "correction_columns")[0]["columns"]


@pytest.mark.parametrize("kind", ["boosted", "logistic"])
def test_a_number_that_helps_alone_and_hurts_beside_the_others_carries_no_correction(kind):
    X, A, _ = applicants(2500)
    rng = np.random.default_rng(1)
    X = X.drop(columns="s").assign(wealth=X["income"] + rng.normal(1.0 * (A == "a")))
    y = rng.logistic(size=len(X)) < 2 * X["income"] - 0.4 * X["wealth"]
    options = {"min_ratio": 0.8, "approval_rate": 0.3, "hypothesis": kind}
    found, free = solve(X, A, y, **options), solve(X, A, y, reversible=["wealth"], **options)
    plain = solve(X, A, y, **options | {"min_ratio": 0.01})

    def effect(policy):
        margin = policy.margin(X)
        return np.mean(policy.margin(X.assign(wealth=X["wealth"] + 1)) - margin) / margin.std()

    assert found.directions == {"income": 1}
    assert noted(found, "no_direction")[0]["columns"] == ["wealth"]
    assert effect(free) < 1.2 * effect(plain) < effect(found)
    assert (free.notes[0].code, free.notes[0].fields["columns"]) == ("reversal", ["wealth"])


def test_a_correction_that_runs_against_a_trend_with_a_turn_is_a_warning():
    X, A, _ = candidates(4000)
    odds = X["test"] - 3 * (X["test"] > 1.5) + X["grades"]
    y = np.random.default_rng(1).logistic(size=len(X)) < odds
    options = {"approval_rate": 0.5, "hypothesis": "logistic"}
    assert "reversal" not in codes(solve(X, A, y, min_ratio=0.01, **options))
    found = solve(X, A, y, min_ratio=0.95, **options)
    assert "test" not in found.directions
    assert (found.notes[0].code, found.notes[0].fields["columns"]) == ("reversal", ["test"])


def test_one_hot_columns_are_a_category_but_a_flag_and_its_opposite_keep_directions():
    X, A, _ = applicants()
    rng = np.random.default_rng(1)
    job, late = rng.integers(3, size=len(X)), 1.0 * (rng.random(len(X)) < 0.3)
    y = rng.logistic(size=len(X)) < X["income"] + job - late - 0.5
    jobs = pd.get_dummies(job, prefix="job", dtype=float)
    X = X[["income", "tenure"]].assign(late=late, timely=1 - late).join(jobs)
    found = solve(X, A, y, **TERMS | {"hypothesis": "logistic"})
    assert found.directions == {"income": 1, "late": -1, "timely": 1}


def test_the_strongest_tenth_who_are_declined_are_counted(default):
    X = applicants()[0]
    declined = ~default.decide(X)[X["s"] >= X["s"].quantile(0.9)]
    assert default.strongest_declined == pytest.approx(declined.mean(), abs=0.004)
    assert default.directions == {"income": 1, "debt": -1, "s": 1}


def test_with_no_binding_target_a_boosted_policy_cuts_the_class_s_own_score():
    X, A, y = applicants(1000)
    X, kind = X.drop(columns="s"), ff.Boosted(monotone={"income": 1, "debt": -1})
    found = solve(X, A, y, max_gap=1, hypothesis=kind, approval_rate=0.4)
    model = ff.solve_gamma_fair(X, A, y, np.inf, hypothesis=kind, notion="demographic_parity").model
    assert np.ptp(found.margin(X) - 2 * model.predict_score(X)) < 1e-6


@pytest.mark.parametrize("kind", [AROUND, "logistic"], ids=str)
def test_a_payoff_or_an_idle_cost_carries_no_correction(kind):
    X, A, y = applicants()
    X = X.assign(amount=np.random.default_rng(1).uniform(1, 2, len(X)) + 0.8 * (A == "a"))
    options = {"hypothesis": kind, "approval_rate": 0.3, "cost": "amount", "budget": 1e9}
    free, fair = (solve(X, A, y, min_ratio=target, **options) for target in (0.1, 0.9))
    effects = [
        each.margin(X.assign(amount=X["amount"] + 1)) - each.margin(X) for each in (free, fair)
    ]
    assert fair.ratio >= 0.9
    assert np.allclose(*effects)


def test_the_price_of_a_budget_that_binds_carries_no_correction():
    X, A, y = applicants()
    X = X.assign(amount=np.random.default_rng(1).uniform(1, 2, len(X)) + 0.8 * (A == "a"))
    options = {"hypothesis": AROUND, "cost": "amount", "budget": 1200}
    free, fair = (solve(X, A, y, min_ratio=target, **options) for target in (0.1, 0.9))
    prices = [each.search.rule.prices[0] / each.search.rule.weight for each in (free, fair)]
    assert fair.ratio >= 0.9
    assert prices[1] < 1.2 * prices[0]
    assert 1190 < X["amount"] @ fair.decide(X) <= 1200


def test_the_reasons_around_a_score_name_no_payoff():
    X, A, y = people()
    found = solve(X, A, y, min_ratio=0.8, hypothesis=AROUND, payoffs=("amount", -5))
    reasons = found.reasons(X)
    assert not (reasons.filter(like="reason") == "amount").any(axis=None)
    assert reasons["reason_1"][~found.decide(X)].notna().all()


def test_a_minus_one_is_a_code_unless_most_negative_numbers_are_not(default):
    batch = applicants(50)[0]
    batch.loc[0, "debt"] = -1
    assert np.flatnonzero(default.unfamiliar(batch) != "").tolist() == [0]
    batch.loc[1, "debt"] = -0.4
    assert np.flatnonzero(default.unfamiliar(batch) != "").tolist() == [0]
    batch.loc[2, "debt"] = -0.7
    assert (default.unfamiliar(batch) == "").all()


def test_a_score_that_is_off_is_calibrated_where_its_size_decides():
    X, A, y = applicants()
    found = solve(X.assign(s=X["s"] ** 3), A, y, max_gap=1, hypothesis=AROUND)
    assert np.mean(found.decide(X.assign(s=X["s"] ** 3)) == (X["s"] > 0.5)) > 0.93
    assert "calibrated_score" in codes(found)


@pytest.mark.parametrize("dtype", ["bool", "bool[pyarrow]"])
def test_the_incumbent_is_the_baseline_and_sets_the_rate(dtype, tmp_path):
    if "pyarrow" in dtype:
        pytest.importorskip("pyarrow")
    X, A, y = applicants()
    today = (X["income"] > 0.3).to_numpy()
    table = X.assign(today=pd.Series(today, dtype=dtype))
    options = {"min_ratio": 0.8, "hypothesis": AROUND}
    found = solve(table, A, y, incumbent="today", validation=(table, A, y), **options)
    approved = found.decide(X)
    assert np.array_equal(approved, solve(X, A, y, incumbent=today, **options).decide(X))
    assert approved.sum() == today.sum()
    assert found.baseline.value == pytest.approx(np.mean(today * (2 * X["s"] - 1)))
    assert found.validation.baseline.ratio == pytest.approx(ratio(today, A))
    assert np.allclose(found.swaps["swapped_out"], rates(today & ~approved, A))
    ff.save(found, tmp_path / "policy.json")
    ff.write_report(loaded := ff.load(tmp_path / "policy.json"), tmp_path / "page.html")
    assert loaded.verdict == found.verdict


@pytest.mark.parametrize("kind", ["logistic", "boosted", AROUND], ids=str)
def test_rates_count_those_who_have_no_label(kind):
    X, A, y = applicants(1500)
    y = pd.Series(np.where(y, "repaid", "lost")).where(X["income"] > -0.5)
    options = TERMS | {"hypothesis": kind, "pos_label": "repaid"}
    with pytest.raises(ff.InputError, match="missing_labels"):
        solve(X, A, y, **options)
    found = solve(X, A, y, missing_labels="keep", validation=(X, A, y), **options)
    assert 0.8 <= found.ratio == pytest.approx(ratio(found.decide(X), A))
    assert found.validation.ratio == pytest.approx(found.ratio)
    assert noted(found, "missing_labels")[0]["share"] == pytest.approx(y.isna().mean())
    assert found.value == pytest.approx(np.mean(found.decide(X) * (2 * X["s"] - 1)), abs=0.02)


def test_a_group_with_no_labels_is_named():
    X, A, y = applicants(600)
    with pytest.raises(ff.InputError, match=r"\bb\b.*label"):
        solve(X, A, np.where(A == "a", y, np.nan), missing_labels="keep", **TERMS)


def test_a_score_needs_no_labels(tmp_path):
    X, A, _ = applicants()
    found = ff.solve_policy(X, A, **TERMS, validation=(X, A, None))
    assert 0.8 <= found.ratio == pytest.approx(ratio(found.decide(X), A))
    assert np.isnan([found.realised_value, *found.by_group["bad_rate_after"]]).all()
    assert found.directions == {"income": 1, "debt": -1, "s": 1}
    ff.save(found, tmp_path / "policy.json")
    ff.write_report(ff.load(tmp_path / "policy.json"), tmp_path / "page.html")
    assert "outcome = 1" not in str(found)
    with pytest.raises(ff.InputError, match="Around"):
        ff.solve_policy(X, A, min_ratio=0.8)


def test_attributes_have_their_own_targets_and_tiny_groups_set_none(tmp_path):
    X, A, y = applicants()
    age = np.where(X["tenure"] < 0, "young", "old").astype(object)
    age[:12], age[12:200] = "minor", None
    both = ff.Attributes({"group": A, "age": age}, reference={"group": "a"})
    X["tenure"] += np.random.default_rng(0).normal(size=len(X)) / 2
    options = {"approval_rate": 0.3, "hypothesis": AROUND}
    one = solve(X, both, y, min_ratio={"group": 0.9}, **options)
    assert [fields["name"] for fields in noted(one, "ratio_worsens")] == ["age"]
    found = solve(X, both, y, min_ratio={"group": 0.65, "age": 0.8}, **options)
    approved = pd.Series(found.decide(X))
    by_group, by_age = approved.groupby(A).mean(), approved.groupby(age).mean().drop("minor")
    ratios = [by_group["b"] / by_group["a"], by_age.min() / by_age.max()]
    assert np.allclose(found.by_attribute["ratio_after"], ratios)
    assert (found.by_attribute["ratio_after"] >= found.by_attribute["target"]).all()
    assert noted(found, "small_groups")[0]["groups"] == ["age = minor"]
    ff.save(found, tmp_path / "policy.json")
    ff.write_report(loaded := ff.load(tmp_path / "policy.json"), tmp_path / "page.html")
    assert np.array_equal(loaded.decide(X), approved)
    assert 'id="attributes"' in (tmp_path / "page.html").read_text("utf-8")


def test_a_group_that_is_estimated_too_roughly_to_limit_is_named():
    X, A, y = applicants()
    rare = np.random.default_rng(1).uniform(0.02, 0.04, len(X))
    shares = pd.DataFrame({g: (1 - rare) * (g == A) for g in "ab"}).assign(c=rare)
    found = solve(X, ff.GroupProbabilities(shares), y, **TERMS)
    assert noted(found, "small_groups")[0]["groups"] == ["c"]


def test_a_limit_against_a_reference_is_one_sided():
    X, A, y = applicants()
    found = ff.solve_policy(X, ff.Attributes({"g": A}, reference={"g": "b"}), y, **TERMS)
    assert found.ratio == found.baseline.ratio > 1.5


def test_a_profit_that_validation_rows_turn_into_a_loss_is_a_warning():
    X, A, y = applicants(seed=1)
    found = solve(*applicants(), **TERMS, validation=(X, A, y * (np.arange(len(y)) % 2)))
    assert found.validation.realised_value < 0 < found.value
    assert "profit_to_loss" in codes(found)


def with_uses(X):
    rng = np.random.default_rng(len(X))
    return X.assign(hours=rng.uniform(1, 5, len(X)), north=1.0 * (rng.random(len(X)) < 0.4))


def test_several_limits_hold_and_an_array_serves_as_its_column():
    X, A, y = applicants()
    X, options = with_uses(X), {"min_ratio": 0.8, "hypothesis": AROUND}
    named = solve(X, A, y, limits={"time": ("hours", 2000), "n": ("north", 200)}, **options)
    approved = named.decide(X)
    assert np.allclose(named.limits["used"], approved @ X[["hours", "north"]])
    assert (named.limits["used"] / named.limits["most"]).between(0.97, 1).all()
    assert (named.limits["price"] > 0).all()
    arrays = {"time": (X["hours"], 2000), "n": (X["north"].to_numpy(), 200)}
    given = solve(X, A, y, limits=arrays, payoffs=(np.ones(len(X)), -1), **options)
    assert given.value == pytest.approx(named.value, rel=0.005)
    assert (given.decide(X) @ X[["hours", "north"]] <= [2000, 200]).all()


@pytest.mark.parametrize("kind", [AROUND, "logistic"], ids=str)
def test_batches_keep_their_count_their_limits_and_the_ratio(kind):
    X, A, y = applicants()
    options = TERMS | {"hypothesis": kind, "cost": "hours", "budget": 2750}
    found, ratios = ff.solve_policy(with_uses(X), A, y, **options), []
    for seed in range(1, 5):
        batch, groups, _ = applicants(500, seed)
        batch = with_uses(batch)
        senior = (batch["tenure"] > 1).to_numpy()
        chosen = found.select(batch, 140, {"budget": 380, "n": ("north", 40), "old": (senior, 45)})
        assert chosen.sum() == 140
        assert (chosen @ np.c_[batch["hours"], batch["north"], senior] <= [380, 40, 45]).all()
        ratios.append(np.divide(*rates(chosen, groups)[::-1]))
    assert np.mean(ratios) >= 0.78
    assert found.select(batch) @ batch["hours"] <= 2750 / 6
    with pytest.raises(ff.InfeasibleError, match="budget"):
        found.select(batch, 400, {"budget": 380})


def test_a_program_in_the_user_s_own_model_chooses_as_select_does(default):
    batch = applicants(200, 1)[0]
    part = default.program(batch)
    problem = cp.Problem(cp.Maximize(part.value), [*part.constraints, cp.sum(part.approve) == 50])
    problem.solve(solver="HIGHS")
    assert np.sum((part.approve.value > 0.5) != default.select(batch, 50)) <= 4


def test_an_incumbent_that_knows_more_is_valued_by_the_real_outcomes():
    X, A, y = people(4000)
    today, rough = (X["s"] > 0.5).to_numpy(), X[["place1", "amount"]]
    policy = solve(rough, A, y, min_ratio=0.01, incumbent=today, hypothesis="logistic")
    payoff = np.where(y, 1, -1)
    real_cost = (payoff * today).mean() - (payoff * policy.decide(rough)).mean()
    assert real_cost > 0.1
    assert policy.baseline.value - policy.value == pytest.approx(real_cost)
    assert "incumbent_pays_more" in codes(policy)


def test_a_poor_incumbent_gets_no_credit_from_a_flattered_rule():
    X, A, y = people(1000)
    today = np.arange(1000) % 2 == 0
    policy = solve(X, A, y, min_ratio=0.01, incumbent=today, hypothesis=AROUND)
    by_scores = ((2 * X["s"] - 1) * (policy.decide(X) * 1 - today)).mean()
    real = policy.realised_value - policy.baseline.realised_value
    assert policy.value - policy.baseline.value == pytest.approx(min(by_scores, real), abs=0.01)
    assert "incumbent_pays_more" not in codes(policy)


@pytest.mark.parametrize(("ratio", "warned"), [(0.95, True), (0.2, False)])
def test_a_policy_that_is_nearly_a_lottery_says_so(ratio, warned):
    # Nearly all that the score knows is the group, so equal rates leave it little.
    rng = np.random.default_rng(0)
    A = rng.choice(["a", "b"], 3000)
    X = pd.DataFrame({"income": 2.5 * (A == "b") + rng.normal(size=3000)})
    X["noise"] = rng.normal(size=3000)
    y = rng.random(3000) < expit(X["income"])
    options = {"approval_rate": 0.5, "hypothesis": "logistic", "reversible": True}
    policy = solve(X, A, y, min_ratio=ratio, **options)
    groups = [note.fields["group"] for note in policy.notes if note.code == "near_lottery"]
    assert groups == ([f"a ({(A == 'a').sum():,} rows)"] if warned else [])


def test_a_refusal_names_the_small_group_and_asks_for_clearly_more_rows():
    X, A, y = people(1500)
    A = np.where(np.arange(1500) < 30, "tiny", A)
    with pytest.raises(ff.InfeasibleError, match=r"tiny \(30 rows\)") as refusal:
        ff.solve_policy(X, A, y, min_ratio=0.8, approval_rate=0.3, hypothesis=AROUND)
    assert refusal.value.message.fields["rows_needed"] >= 1.45 * len(y)


def test_boosted_claims_no_gain_over_the_best_possible_incumbent():
    # Its learners see patterns in the noise, and these rows' labels bear them out.
    X, A, y = people(600)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 10))).add_prefix("noise")
    table, today = X[["income"]].join(noise), (X["s"] > 0.5).to_numpy()
    policy = solve(table, A, y, min_ratio=0.01, incumbent=today)
    assert policy.realised_value > policy.baseline.realised_value
    assert policy.value < policy.baseline.value


def test_a_payoff_that_rests_on_missing_outcomes_says_so():
    X, A, y = people(1000)
    ask = partial(solve, X, A, y, min_ratio=0.5, hypothesis=AROUND, missing_labels="keep")
    some = pd.Series(y).where(X["s"] > 0.3)
    assert "no outcome" in ask(validation=(X, A, some)).verdict.sentences[-1]
    assert "no outcome" not in ask(validation=(X, A, y)).verdict.sentences[-1]


def test_an_incumbent_that_is_fair_enough_and_pays_more_is_recommended():
    X, A, y = people(1500)
    today = (X["s"] > 0.5).to_numpy()
    rough = X[["place1"]].assign(guess=X["income"] + np.random.default_rng(1).normal(0, 0.3, 1500))
    target = ratio(today, A) - 0.05
    policy = solve(rough, A, y, min_ratio=target, incumbent=today, hypothesis="logistic")
    assert 0.9 * policy.baseline.value < policy.value < policy.baseline.value
    assert "incumbent_pays_more" in codes(policy)
