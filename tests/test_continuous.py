"""Continuous outcomes, judged by closed forms and by sums over the rows."""

import re

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fairfront as ff

RNG = np.random.default_rng(3)
N = 400
A = pd.Series(RNG.choice(["a", "b"], N, p=[0.3, 0.7]), name="team")
X = pd.DataFrame({"skill": RNG.normal(size=N) + (A == "b"), "age": RNG.uniform(20, 60, N)})
X["old"] = 450 + 60 * X["skill"] + RNG.normal(0, 20, N)
y = (300 + 80 * X["skill"] + 5 * X["age"] + 70 * (A == "b") + RNG.normal(0, 50, N)).rename("wage")
WEIGHT = RNG.uniform(0.5, 2, N)
Z = np.column_stack([np.ones(N), X])
NOTIONS = ["demographic_parity", "mean_residual"]
PARITY, RESIDUAL = ({"outcome": "continuous", "notion": notion} for notion in NOTIONS)


def contrast(weight=1.0, groups=A):
    high, low = weight * (groups == "b").to_numpy(), weight * (groups == "a").to_numpy()
    return high / high.sum() - low / low.sum()


def figures(predictions, notion, weight=None):
    """The loss, and the size of the gap."""
    errors = predictions - y.to_numpy()
    values = errors if notion == "mean_residual" else predictions
    gap = contrast(1.0 if weight is None else weight) @ values
    return np.average(errors**2, weights=weight), abs(gap)


def codes(result):
    return {note.code for note in result.notes}


@pytest.mark.parametrize("notion", NOTIONS)
def test_the_linear_frontier_is_its_closed_form(notion):
    options = {"outcome": "continuous", "notion": notion, "sample_weight": WEIGHT}
    frontier = ff.trace_frontier(X, A, y, 8, **options)
    gram, pull = Z.T * WEIGHT @ Z / WEIGHT.sum(), contrast(WEIGHT) @ Z
    best = np.linalg.solve(gram, Z.T * WEIGHT @ y / WEIGHT.sum())
    (least, top), kappa = figures(Z @ best, notion, WEIGHT), pull @ np.linalg.solve(gram, pull)
    assert frontier.baseline.model.coef == pytest.approx(best[1:])
    assert frontier.effective_unfairness == pytest.approx(kappa * frontier.eta / 2, rel=1e-4)
    for point, row in zip(frontier.points, frontier.to_frame().itertuples(), strict=True):
        predicted = point.model.predict_score(X)
        assert point.loss == pytest.approx(least + (top - point.imbalance) ** 2 / kappa)
        assert point.multiplier == pytest.approx(2 * (top - point.imbalance) / kappa, abs=1e-3)
        assert row.prediction_gap == pytest.approx(
            figures(predicted, NOTIONS[0], WEIGHT)[1], abs=1e-6
        )
        assert row.residual_gap == pytest.approx(
            figures(predicted, NOTIONS[1], WEIGHT)[1], abs=1e-6
        )


@pytest.mark.parametrize("notion", NOTIONS)
def test_no_model_on_a_grid_breaks_the_certificate(notion):
    kind = ff.Linear(coef_bounds={"skill": (20, 115), "age": (4, 6)})
    options = {"outcome": "continuous", "notion": notion, "hypothesis": kind}
    result = ff.solve_gamma_fair(X[["skill", "age"]], A, y, 0.05, **options)
    slopes = np.array(np.meshgrid(np.linspace(20, 115, 96), np.linspace(4, 6, 41))).reshape(2, -1)
    predicted = (Z[:, 1:3] @ slopes).T
    errors, c = predicted - y.to_numpy(), contrast()
    gaps = (-errors if notion == "mean_residual" else predicted) @ c
    cost = np.maximum(errors.var(axis=1) - result.loss, 0)
    excess = result.imbalance - gaps - np.sqrt(2 * 0.05 * cost / result.eta)
    assert result.certificate.scope == "global"
    assert -1 < excess.max() <= result.certificate.max_violation <= 1e-4 * y.std()
    assert 0 < result.imbalance < result.baseline.imbalance
    assert 20 <= result.model.coef[0] <= 115


@pytest.mark.parametrize(("a", "b"), [(1e-7, 0), (-300, 1e10)])
@pytest.mark.parametrize(
    "kind", [ff.Linear(max_norm=0.5), ff.Around("old"), ff.Boosted()], ids=repr
)
def test_the_outcomes_unit_and_origin_change_no_verdict(kind, a, b):
    options = {"hypothesis": kind, "gain": "absolute", **PARITY}
    plain = ff.solve_gamma_fair(X, A, y, 0.03, **options)
    moved = X.assign(old=a * X["old"] + b) if isinstance(kind, ff.Around) else X
    other = ff.solve_gamma_fair(moved, A, a * y + b, 0.03, **options)
    assert 0 < plain.imbalance < plain.baseline.imbalance
    assert other.imbalance / abs(a) == pytest.approx(plain.imbalance, abs=2e-4 * y.std())
    assert other.loss / a**2 == pytest.approx(plain.loss, rel=1e-3)
    back = (other.model.predict_score(moved) - b) / a
    np.testing.assert_allclose(back, plain.model.predict_score(X), atol=1e-3 * y.std())


@pytest.mark.parametrize("notion", NOTIONS)
def test_a_gamma_of_one_clears_the_most_accurate_model(notion):
    # Reading the group makes a gap as cheap to close as it can be.
    kind = ff.Linear(use_group="interactions")
    result = ff.solve_gamma_fair(X, A, y, 1, hypothesis=kind, outcome="continuous", notion=notion)
    assert result.model is result.baseline.model


@pytest.mark.parametrize(
    "kind", [ff.Linear(), ff.Around("old", exclude=["age"]), ff.Boosted()], ids=repr
)
def test_models_keep_their_limit_save_and_give_reasons(kind, tmp_path):
    result = ff.solve_gamma_fair(X, A, y, max_gap=30, hypothesis=kind, **RESIDUAL)
    ff.save(result, tmp_path / "model.json")
    loaded, predicted = ff.load(tmp_path / "model.json"), result.model.predict_score(X)
    assert result.imbalance == pytest.approx(30, abs=0.05)
    assert repr(loaded) == repr(result)
    assert loaded.frontier.select(max_gap=30).imbalance == result.imbalance
    np.testing.assert_array_equal(loaded.model.predict_score(X), predicted)
    assert repr(float(y.max()))[:8] not in (tmp_path / "model.json").read_text()
    reasons = loaded.model.reasons(X)
    total = reasons.filter(like="effect").sum(axis=1) + reasons.attrs["reference"]
    np.testing.assert_allclose(total, predicted, rtol=1e-6)
    if not isinstance(kind, ff.Boosted):  # whose figures are out of fold
        assert figures(predicted, NOTIONS[1]) == pytest.approx((result.loss, result.imbalance))
    if isinstance(kind, ff.Around):
        own = result.frontier.own_score
        assert figures(X["old"], NOTIONS[1]) == pytest.approx((own.loss, abs(own.imbalance)))


@pytest.mark.parametrize("make", [ff.Linear, lambda **limits: ff.Around("old", **limits)])
def test_constraints_and_formulations_are_in_the_outcomes_units(make):
    kind = make(constraints=lambda m: [m.mean_score() == 700, m.intercept == 50])
    result = ff.solve_gamma_fair(X, A, y, 1, hypothesis=kind, **PARITY)
    assert result.model.predict_score(X).mean() == pytest.approx(700)
    assert result.model.intercept == pytest.approx(50, abs=1e-4)
    parts = ff.formulate(X, A, y, hypothesis=make(), **RESIDUAL)
    model = parts.solve(problem := cp.Problem(cp.Minimize(parts.loss), [parts.gaps <= 10]))
    assert figures(model.predict_score(X), NOTIONS[1]) == pytest.approx((problem.value, 10))


def test_cross_validation_picks_one_radius_in_any_unit():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 20))).assign(skill=X["skill"])
    options = {"hypothesis": ff.Linear(max_norm="cv"), **PARITY}
    noise = noise.rename(columns=str)
    fits = [ff.solve_gamma_fair(noise, A[:60], a * y[:60], 1, **options) for a in (1, 1e-6)]
    assert fits[0].frontier.radius == fits[1].frontier.radius < 1


def test_a_monotone_boosted_prediction_never_falls():
    kind = ff.Boosted(monotone={"age": 1})
    model = ff.solve_gamma_fair(X, A, y, max_gap=60, hypothesis=kind, **PARITY).model
    steps = np.diff([model.predict_score(X.assign(age=age)) for age in range(20, 61, 4)], axis=0)
    assert steps.min() >= -1e-9
    assert steps.sum(axis=0).min() > 100


def test_a_users_scaling_is_given_the_outcomes_units():
    options = {"gain": "absolute", **PARITY}
    usual = ff.solve_gamma_fair(X, A, y, 0.03, **options)
    own = ff.solve_gamma_fair(
        X, A, y, 0.03, scaling=lambda g, a: (2 * g * a / usual.eta) ** 0.5, **options
    )
    assert own.imbalance == pytest.approx(usual.imbalance, abs=0.05)


def test_attributes_on_dask_match_the_rows():
    table = X.assign(team=A, site=np.arange(N) % 3, wage=y + 1e9)
    lazy = dd.from_pandas(table, npartitions=3)
    groups = ff.Attributes(lazy[["team", "site"]])
    result = ff.solve_gamma_fair(lazy[list(X)], groups, lazy["wage"], max_gap=20, **RESIDUAL)
    errors = result.model.predict_score(X) - table["wage"]
    widest = max(np.ptp(errors.groupby(table[name]).mean()) for name in ("team", "site"))
    assert (result.loss, result.imbalance) == pytest.approx(((errors**2).mean(), widest), rel=1e-6)
    assert widest == pytest.approx(20, abs=0.05)


def test_extreme_outcomes_and_a_perfect_fit_are_warned_of():
    assert not codes(ff.solve_gamma_fair(X, A, y, 1, **PARITY)) & {
        "extreme_outcomes",
        "perfect_fit",
    }
    parts = X.assign(rest=y - X["old"])
    assert "perfect_fit" in codes(ff.solve_gamma_fair(parts, A, y, 1, **PARITY))
    result = ff.solve_gamma_fair(X, A, wild := y.where(y.index > 1, 9999), 1, **PARITY)
    errors = (result.baseline.model.predict_score(X) - wild) ** 2
    (note,) = (note for note in result.notes if note.code == "extreme_outcomes")
    assert note.fields == {"rows": 2, "share": pytest.approx(errors[:2].sum() / errors.sum())}
    assert "extreme_outcomes" in codes(ff.evaluate(y, A, wild, **PARITY))
    with pytest.warns(UserWarning, match="extreme"):
        ff.GammaFairRegressor(0, notion=NOTIONS[0]).fit(X, wild, sensitive_features=A)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "outcome='continuous'"),
        ({"notion": "mean_residual"}, "outcome='continuous'"),
        ({"outcome": "real"}, "outcome='real'"),
        ({"outcome": "continuous"}, "demographic_parity.*mean_residual"),
        (PARITY | {"notion": "equal_opportunity"}, "demographic_parity.*mean_residual"),
        (PARITY | {"hypothesis": "logistic"}, "logistic"),
        (PARITY | {"hypothesis": "mixture"}, "mixture"),
        (PARITY | {"hypothesis": ff.Around("old", calibrate=True)}, "calibrate"),
        (PARITY | {"loss": "log"}, "squared"),
        (PARITY | {"pos_label": 1}, "pos_label"),
        (PARITY | {"y": 0 * y}, "must vary"),
        (PARITY | {"y": y.where(y.index > 0)}, "missing"),
        (PARITY | {"y": A}, "not numeric"),
    ],
)
def test_what_does_not_go_with_the_outcome_is_refused(options, cause):
    with pytest.raises(ff.InputError, match=cause):
        ff.solve_gamma_fair(**{"X": X, "A": A, "y": y, "gamma": 0.1} | options)


@pytest.mark.parametrize("copy", [y / 52, np.log(y), -y.round(-1)])
def test_a_copy_of_the_outcome_is_refused(copy):
    with pytest.raises(ff.InputError, match=r"holds the label.*paid"):
        ff.solve_gamma_fair(X.assign(paid=copy), A, y, 1, **PARITY)


@pytest.mark.parametrize("kind", [ff.Boosted(), ff.Around("old")])
def test_the_mapped_classes_agree_on_dask(kind):
    lazy, options = dd.from_pandas(X.assign(team=A, wage=y), 3), {"hypothesis": kind, **RESIDUAL}
    far = ff.solve_gamma_fair(lazy[list(X)], lazy["team"], lazy["wage"], max_gap=20, **options)
    near = ff.solve_gamma_fair(X, A, y, max_gap=20, **options)
    assert np.allclose(far.model.predict_score(X), near.model.predict_score(X), atol=0.05)


@pytest.mark.parametrize("kind", [ff.Linear(), ff.Linear(coef_bounds={"x": (-900, 900)})])
@pytest.mark.parametrize("notion", NOTIONS)
def test_the_certificate_holds_for_gaps_of_many_standard_deviations(notion, kind):
    rng = np.random.default_rng(0)
    rare = np.arange(N) < 12
    x, cost = 2.0 * rare + rng.normal(size=N), 1000 * rare + rng.normal(0, 50, N)
    options = {"outcome": "continuous", "notion": notion, "hypothesis": kind}
    slopes = np.linspace(-900, 900, 20_001)
    losses = np.var(cost) - 2 * slopes * np.cov(x, cost, ddof=0)[0, 1] + slopes**2 * np.var(x)
    c = rare / rare.sum() - ~rare / (~rare).sum()
    gaps = slopes * (c @ x) - (c @ cost) * (notion == "mean_residual")
    gaps *= np.sign(gaps[losses.argmin()])
    assert gaps.min() < -2 * cost.std()
    for gamma in (0.01, 0.05, 0.2):
        result = ff.solve_gamma_fair(pd.DataFrame({"x": x}), rare, cost, gamma, **options)
        allowed = np.sqrt(2 * gamma * np.maximum(losses - result.loss, 0) / result.eta)
        balanced = abs(result.imbalance) <= 1e-6 * cost.std()
        excess = (result.imbalance - gaps - allowed).max()
        assert balanced or excess <= result.certificate.max_violation + 1e-6
    assert result.model is result.baseline.model


@pytest.mark.parametrize("notion", NOTIONS)
def test_an_estimated_gap_has_the_weighted_one_beside_it(notion):
    share = 0.2 + 0.6 * (A == "b").to_numpy()
    p, old = np.column_stack([1 - share, share]), X["old"].to_numpy()
    result = ff.evaluate(old, ff.GroupProbabilities(p), y, outcome="continuous", notion=notion)
    values = old - y.to_numpy() * (notion == "mean_residual")
    gaps = result.to_frame()["value"]
    assert gaps["imbalance"] == pytest.approx(np.ptp(np.linalg.lstsq(p, values)[0]))
    assert gaps["imbalance_weighted"] == pytest.approx(np.ptp(values @ p / p.sum(axis=0)))
    assert np.allclose(result.by_group["mean_score_weighted"], old @ p / p.sum(axis=0))


def test_decisions_are_refused():
    with pytest.raises(ff.InputError, match="two labels"):
        ff.solve_policy(X, A, y, min_ratio=0.8)
    with pytest.raises(ff.InputError, match="two labels"):
        ff.audit(np.full(N, 0.5), X, A, y)
    for name, value in {"threshold": 500, "approval_rate": 0.3, "calibrate": True}.items():
        with pytest.raises(ff.InputError, match=name):
            ff.evaluate(X["old"], A, y, **PARITY, **{name: value})


def test_evaluate_gives_both_gaps_with_textbook_intervals():
    result = ff.evaluate(X["old"] + 1e9, A, y + 1e9, **RESIDUAL)
    table, by_group = result.to_frame(), (X["old"] - y).groupby(A)
    assert (result.loss, result.imbalance) == pytest.approx(figures(X["old"], NOTIONS[1]))
    assert table.loc["prediction_gap", "value"] == pytest.approx(figures(X["old"], NOTIONS[0])[1])
    width = table.loc["residual_gap", "high"] - result.imbalance
    assert width == pytest.approx(1.959964 * np.hypot(*by_group.sem()))
    np.testing.assert_allclose(result.by_group["mean_residual"], by_group.mean())
    np.testing.assert_allclose(result.by_group["mean_outcome"] - 1e9, y.groupby(A).mean())
    lazy = dd.from_pandas(X.assign(team=A, wage=y), npartitions=2)
    on_dask = ff.evaluate(lazy["old"], lazy["team"], lazy["wage"], **RESIDUAL)
    np.testing.assert_allclose(on_dask.to_frame(), table, rtol=1e-6)


@pytest.mark.parametrize("a", [1, 1e-9])
def test_compare_applies_the_rule_in_any_unit(a):
    models = {"old": X["old"], "lowered": X["old"] - 30 * (A == "b")}
    (loss, gap), (new_loss, new_gap) = (figures(each, NOTIONS[0]) for each in models.values())
    result = ff.compare({k: a * v for k, v in models.items()}, A, a * y, **PARITY)
    least = (gap - new_gap) ** 2 * result.eta / (2 * (new_loss - loss))
    assert result.effective_unfairness == pytest.approx({"old": least, "lowered": 0})
    assert result.to_frame().loc["old", "loss"] / a**2 == pytest.approx(loss)


def test_held_out_figures_are_those_of_least_squares_on_the_other_rows():
    first, predicted = np.arange(N) < N // 2, np.empty(N)
    for rows in (first, ~first):
        predicted[~rows] = Z[~rows] @ np.linalg.lstsq(Z[rows], y[rows])[0]
    halves = [(np.flatnonzero(rows), np.flatnonzero(~rows)) for rows in (first, ~first)]
    row = ff.cross_validate(X, A, y, [1], cv=halves, **RESIDUAL).to_frame().iloc[0]
    assert (row["loss"], row["imbalance"]) == pytest.approx(figures(predicted, NOTIONS[1]))
    later = X[~first], A[~first], y[~first]
    result = ff.cross_validate(X[first], A[first], y[first], [1], validation=later, **RESIDUAL)
    assert result.baseline.loss == pytest.approx(((predicted - y)[~first] ** 2).mean())


def test_summaries_and_pages_say_nothing_of_approvals(tmp_path):
    result = ff.solve_gamma_fair(X, A, y, max_gap=20, **RESIDUAL)
    models = {"old": X["old"], "new": result.model.predict_score(X)}
    compared, folds = ff.compare(models, A, y, **PARITY), ff.cross_validate(X, A, y, [0], **PARITY)
    shown = result, result.frontier, compared, folds, folds.decisions[0], folds.baseline
    texts = list(map(repr, shown))
    for each, data in (
        (result, (X, A, y)),
        (result, None),
        (compared, (models, A, y)),
        (folds.baseline, None),
    ):
        ff.write_report(each, page := tmp_path / "page.html", data=data)
        texts.append(page.read_text("utf-8").partition("<main>")[2])
    assert f"{result.baseline.imbalance:.2f}" in texts[-3]
    assert [re.findall("(?i)approv|positive|good outcome|AUC", text) for text in texts] == [[]] * 10


def test_the_regressor_is_the_solver():
    regressor = ff.GammaFairRegressor(notion="mean_residual", max_gap=15)
    predicted = regressor.fit(X, y, sensitive_features=A).predict(X)
    assert figures(predicted, NOTIONS[1])[1] == pytest.approx(15, abs=0.05)
    np.testing.assert_allclose(X @ regressor.coef_ + regressor.intercept_, predicted)
