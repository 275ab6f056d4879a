"""The class around a score, judged by the plain row-by-row program."""

import json
import re

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit, logit
from sklearn.ensemble import RandomForestClassifier

import fairfront as ff
from tests.oracles import contrasts, squared_loss
from tests.test_calibration import noted
from tests.test_storage import load_document


def people(n=400, n_groups=2, seed=0):
    """The score is overconfident and ignores late payments, which the lower group has more of."""
    rng = np.random.default_rng(seed)
    A = rng.integers(n_groups, size=n)
    income, late = rng.normal(size=n) + A / 2, rng.uniform(0, 3, n) + (A == 0)
    score = expit(1.3 * income + rng.normal(size=n) / 3)
    X = pd.DataFrame({"income": 5e4 + 1e4 * income, "pd": score, "late": late})
    return X, A, (rng.random(n) < expit(income - 0.1 * late)).astype(int)


LIMITS = {
    "free": ({}, lambda b, w, h, sd: []),
    "signs": (
        {"coef_bounds": {"late": (None, 0), "income": (1e-6, None)}},
        lambda b, w, h, sd: [w[2] <= 0, 1e6 * w[0] >= 1],
    ),
    "ball": ({"max_norm": 0.2}, lambda b, w, h, sd: [cp.norm(cp.multiply(sd, w)) <= 0.2]),
    "excluded": ({"exclude": ["late", "pd"]}, lambda b, w, h, sd: [w[1:] == 0]),
    "own": (
        {"constraints": lambda m: [m.mean_score() >= 0.6, m.intercept <= 2 * m.coef_of("late")]},
        lambda b, w, h, sd: [h >= 0.6, b <= 2 * w[2]],
    ),
}


@pytest.mark.parametrize(
    ("limits", "notion", "n_groups", "soft"),
    [
        ("free", "equal_opportunity", 2, False),
        ("free", "equalized_odds", 3, True),
        ("signs", "demographic_parity", 2, False),
        ("ball", "predictive_equality", 2, True),
        ("excluded", "equal_opportunity", 3, False),
        ("own", "equal_opportunity", 2, False),
    ],
)
def test_the_frontier_is_that_of_the_row_by_row_program(limits, notion, n_groups, soft):
    (X, A, y), (given, stated) = people(n_groups=n_groups), LIMITS[limits]
    A = 0.8 * np.eye(n_groups)[A] + 0.2 / n_groups if soft else A
    weight = 1 + np.arange(len(y)) % 3
    options = {"notion": notion, "sample_weight": weight, "gain": "absolute"}
    groups, kind = (
        ff.GroupProbabilities(A, estimator="weighted") if soft else A,
        ff.Around("pd", **given),
    )
    frontier = ff.trace_frontier(X, groups, y, 4, hypothesis=kind, **options)
    s, x, share = X.pd.to_numpy(), X.assign(pd=logit(X.pd)).to_numpy(), weight / weight.sum()
    sd, (C, _) = (
        np.sqrt(np.cov(x.T, aweights=weight, ddof=0).diagonal()),
        contrasts(A, y, notion, weight),
    )
    b, standard = cp.Variable(), cp.Variable(3)
    h = s + cp.multiply(s * (1 - s), b + x / sd @ standard)
    within = [h >= 0, h <= 1, *stated(b, standard / sd, share @ h, sd)]
    widest = cp.Problem(cp.Minimize(cp.max(cp.abs(C @ h))), within).solve("CLARABEL")
    assert abs(frontier.points[-1].imbalance) == pytest.approx(widest, abs=1e-6)
    # Short of balance a frontier may end upright, where the least loss is not well conditioned.
    for point in frontier.points[: -1 if widest > 1e-6 else None]:
        fair = cp.abs(C @ h) <= abs(point.imbalance) + 1e-9
        best = cp.Problem(cp.Minimize(share @ (h - y) ** 2), [*within, fair]).solve("CLARABEL")
        assert point.loss == pytest.approx(best, abs=1e-6)
        scores = point.model.predict_score(X)
        by_formula = s + s * (1 - s) * (point.model.intercept + x @ point.model.coef)
        np.testing.assert_allclose(scores, by_formula, atol=1e-7)
        assert point.loss == pytest.approx(squared_loss(scores, y, weight), abs=1e-10)
    assert frontier.own_score.loss == pytest.approx(squared_loss(s, y, weight))
    assert abs(frontier.own_score.imbalance) == pytest.approx(np.abs(C @ s).max())


def test_cross_validation_widens_the_ball_only_for_a_score_that_needs_correcting(tmp_path):
    X, A, _ = people(600)
    luck, radii = np.random.default_rng(1).random(600), []
    for slope in (0, 1.5):
        y = luck < expit(logit(X.pd) - slope * (X.late - 2))
        found = ff.trace_frontier(X, A, y, 2, hypothesis=ff.Around("pd", max_norm="cv"))
        notes = {note.code: note for note in found.notes}
        radii.append(notes["max_norm_cv"].fields["radius"])
    assert radii[0] < 0.3
    assert radii[1] > 0.7
    assert "radius_for_accuracy" in notes
    fixed = ff.trace_frontier(X, A, y, 2, hypothesis=ff.Around("pd", max_norm=radii[1]))
    np.testing.assert_allclose(found.baseline.model.coef, fixed.baseline.model.coef)
    ff.save(found, tmp_path / "cv.json")
    assert re.search(r"max_norm\W+cv", ff.load(tmp_path / "cv.json").describe(verbose=True))
    policy = ff.solve_policy(X, A, y, min_ratio=0.1, hypothesis=ff.Around("pd", max_norm="cv"))
    assert notes["max_norm_cv"] in policy.notes


def test_a_sign_limit_stops_the_reward_for_late_payments():
    free, limited = (
        ff.solve_gamma_fair(*people(), 0, hypothesis=ff.Around("pd", coef_bounds=bounds))
        for bounds in (None, {"late": (None, 0)})
    )
    assert free.model.feature_names == ("income", "pd", "late")
    assert free.model.coef[2] > 0.01
    assert limited.model.coef[2] <= 0
    assert limited.shadow_prices["late <= 0"] > 0


@pytest.mark.parametrize(("column", "value"), [("late", 1e9), ("income", -1e15), ("pd", 1e-300)])
def test_one_outlier_does_not_tie_its_hands(column, value):
    X, A, y = people()
    dirty = X.copy()
    dirty.loc[np.flatnonzero(y == 0)[0], column] = value
    clean, found = (ff.solve_gamma_fair(x, A, y, 0, hypothesis=ff.Around("pd")) for x in (X, dirty))
    assert abs(found.imbalance) <= 1e-6
    assert found.loss < clean.loss + 0.004
    assert ("capped_outliers" in [note.code for note in found.notes]) == (column != "pd")


@pytest.mark.parametrize("stray", ["pilot", None])
def test_two_stray_rows_do_not_make_a_small_category_an_outlier(stray):
    X, A, y = people(2000)
    job = np.random.default_rng(1).choice(["clerk", "cook", "nurse"], len(y), p=[0.6, 0.37, 0.03])
    X, y = X.assign(job=job.astype(object)), np.where(job == "nurse", 1, y)
    dirty = X.copy()
    dirty.loc[:1, "job"] = stray
    clean, found = (ff.solve_gamma_fair(x, A, y, 1, hypothesis=ff.Around("pd")) for x in (X, dirty))
    assert "capped_outliers" not in [note.code for note in found.notes]
    assert found.model.coef[-1] == pytest.approx(clean.model.coef[-1], rel=0.05)


def test_sure_scores_stay_put_but_strictly_inside():
    X, A, y = people()
    X = X.assign(pd=X.pd.mask(X.pd > 0.9, 1).mask(X.pd < 0.1, 0))
    X["flag"] = X.pd == 0  # varies only where no correction can act
    result = ff.solve_gamma_fair(X, A, y, 0.01, hypothesis=ff.Around("pd"))
    scores, sure = result.model.predict_score(X), X.pd.isin([0, 1])
    assert result.certificate.scope == "global"
    assert 0 < scores.min() <= scores.max() < 1
    np.testing.assert_allclose(scores[sure], X.pd[sure], atol=2e-9)


def test_a_new_row_without_a_score_is_refused_and_not_given_the_mean():
    X, A, y = people()
    model = ff.trace_frontier(X, A, y, 2, hypothesis=ff.Around("pd")).baseline.model
    policy = ff.solve_policy(X, A, y, min_ratio=0.8, hypothesis=ff.Around("pd"))
    new = X[:5].assign(pd=[0.2, 0.4, 0.6, None, 0.8])
    for use in (model.predict_score, model.reasons, policy.decide, policy.reasons):
        with pytest.raises(ff.InputError, match=r"'pd'.*\brow 3\b"):
            use(new)


def test_partitioned_rows_give_the_same_answer():
    dd = pytest.importorskip("dask.dataframe")
    X, A, y = people()
    table = dd.from_pandas(X.assign(A=A, y=y), npartitions=2)
    options = {"hypothesis": ff.Around("pd"), "gain": "absolute"}
    local = ff.solve_gamma_fair(X, A, y, 0.003, **options)
    spread = ff.solve_gamma_fair(table[list(X)], table.A, table.y, 0.003, **options)
    assert spread.baseline.loss == pytest.approx(local.baseline.loss, abs=1e-9)
    assert spread.imbalance == pytest.approx(local.imbalance, abs=2e-4)


@pytest.mark.parametrize("flip", [0, 1])
def test_the_users_score_is_marked_with_its_sign_even_after_saving(flip, tmp_path):
    X, A, y = people()
    X["town"] = np.where(X.late > 3, None, np.where(X.income > 5e4, "Bern", "Graz"))
    result = ff.solve_gamma_fair(X, A ^ flip, y, 0.01, hypothesis=ff.Around("pd"))
    ff.save(result, tmp_path / "saved.json")
    loaded, own = ff.load(tmp_path / "saved.json"), result.frontier.own_score
    assert own.imbalance == pytest.approx(
        X.pd[(y == 1) & (A == 1)].mean() - X.pd[(y == 1) & (A == 0)].mean()
    )
    np.testing.assert_array_equal(loaded.model.predict_score(X), result.model.predict_score(X))
    ax = loaded.plot(Figure().subplots())
    (mark,) = [line for line in ax.lines if line.get_label() == "your score"]
    assert mark.get_xydata().tolist() == [[own.imbalance, own.loss]]
    assert own.imbalance < ax.get_xlim()[1]
    assert own.loss < ax.get_ylim()[1]
    assert f"{own.loss:.6f}" in loaded.describe(verbose=True)


def test_cross_validation_and_the_classifier_take_it():
    X, A, y = people()
    held_out = ff.cross_validate(X, A, y, [0.01], cv=2, hypothesis=ff.Around("pd"))
    assert "'pd'" in held_out.describe(verbose=True)
    direct = ff.solve_gamma_fair(X, A, y, 0.01, hypothesis=ff.Around("pd")).model.predict_score(X)
    classifier = ff.GammaFairClassifier(gamma=0.01, hypothesis=ff.Around(1))
    classifier.fit(X.to_numpy(), y, sensitive_features=A)
    np.testing.assert_allclose(classifier.predict_proba(X.to_numpy())[:, 1], direct, atol=1e-7)


def test_the_command_line_solves_and_predicts(loans, run):
    start = "solve loans.csv --label repaid --group sex --features income,debt,old --gamma 0.01"
    run(f"{start} --around OLD --max-coef debt=0 --not-for-gap income --out m.json")
    run("predict m.json loans.csv --out scored.csv")
    model = ff.load("m.json").model
    assert model.coef[0] == 0
    assert model.coef[1] <= 0
    np.testing.assert_allclose(pd.read_csv("scored.csv").score, model.predict_score(loans))
    assert "--around" in run(f"{start} --class around", 2).err
    assert re.search("linear.*--around", run(f"{start} --class linear --around old", 2).err)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda s: 850 * s, "'pd'.*calibrate=True"),
        (lambda s: s.round(), r"'pd'.*\b0\b.*\b1\b"),
        (lambda s: s.mask(s > 0.9), "'pd'.*missing"),
        (lambda s: np.where(s > 0.5, "good", "bad"), "'pd'.*text"),
    ],
)
def test_a_score_that_is_no_probability_is_refused(score, message):
    X, A, y = people(60)
    with pytest.raises(ff.InputError, match=message):
        ff.trace_frontier(X.assign(pd=score(X.pd)), A, y, hypothesis=ff.Around("pd"))


def test_new_rows_need_a_probability_too():
    X, A, y = people(60)
    model = ff.trace_frontier(X, A, y, 2, hypothesis=ff.Around("pd")).baseline.model
    with pytest.raises(ff.InputError, match=f"'pd'.*{X.pd.max() + 0.1:g}"):
        model.predict_score(X.assign(pd=X.pd + 0.1))
    with pytest.raises(ff.InputError, match=r"'pd1'.*'pd'"):
        ff.trace_frontier(X, A, y, hypothesis=ff.Around("pd1"))


def test_a_saved_correction_without_its_score_is_refused(tmp_path):
    X, A, y = people(60)
    model = ff.trace_frontier(X, A, y, 2, hypothesis=ff.Around("pd")).baseline.model
    ff.save(model, tmp_path / "model.json")
    document = json.loads((tmp_path / "model.json").read_text("utf-8"))
    document["content"]["inputs"]["features"] = {"kind": "columns", "params": {}}
    with pytest.raises(ff.InputError, match=r"edited\.json.*\bscore\b"):
        load_document(document, tmp_path, sign=True)


def test_a_score_of_the_other_label_is_refused():
    X, A, y = people()
    for job in (ff.trace_frontier, ff.cross_validate):
        with pytest.raises(ff.InputError, match=r"'pd'.*backwards.*pos_label=0"):
            job(X, A, 1 - y, hypothesis=ff.Around("pd"))


def test_a_score_that_has_seen_its_rows_draws_a_warning():
    X, A, y = people(1000)
    forest = RandomForestClassifier(20, min_samples_leaf=3, random_state=0)
    seen = forest.fit(X[:500], y[:500]).predict_proba(X)[:, 1]
    kind, X = ff.Around("pd"), X.assign(pd=seen)
    for rows, warned in ((slice(500), True), (slice(500, None), False)):
        data = X[rows], A[rows], y[rows]
        solved = ff.solve_gamma_fair(*data, 1, hypothesis=kind)
        policy = ff.solve_policy(*data, max_gap=0.5, hypothesis=kind)
        assert bool(noted(solved, "score_too_good")) == warned
        assert bool(noted(policy, "score_too_good")) == warned


def test_calibrated_points_give_one_answer_either_way_up(tmp_path):
    X, A, y = people()
    kind, forms = ff.Around("pd", calibrate=True), [X, X.assign(pd=600 - 50 * logit(X.pd))]
    rising, falling = (ff.solve_gamma_fair(x, A, y, 0, hypothesis=kind) for x in forms)
    ff.save(falling, tmp_path / "points.json")
    model = ff.load(tmp_path / "points.json").model
    assert falling.loss == pytest.approx(squared_loss(model.predict_score(forms[1]), y), abs=1e-10)
    assert falling.loss == pytest.approx(rising.loss, abs=2e-4)
    assert falling.frontier.own_score.loss < squared_loss(X.pd.to_numpy(), y)
    for result, direction in (rising, "higher"), (falling, "lower"):
        (note,) = [note for note in result.notes if note.code == "calibrated_score"]
        assert note.fields["direction"] == direction
    assert len(model.reasons(forms[1].head(3)))


def test_few_rows_for_many_columns_do_not_spoil_a_good_score():
    features, A, y, p = ff.datasets.make_synthetic(10_300, 40)
    X, old, new = np.column_stack([p, features]), slice(300), slice(300, None)

    def extra_error(**options):
        kind = ff.Around(0, **options)
        solved = ff.solve_gamma_fair(X[old], A[old], y[old], max_gap=0, hypothesis=kind)
        assert solved.imbalance == pytest.approx(0, abs=1e-6)
        errors = solved.model.predict_score(X[new]) - y[new], p[new] - y[new]
        return np.mean(errors[0] ** 2) / np.mean(errors[1] ** 2) - 1, solved.frontier.radius

    (default, radius), (free, none) = extra_error(), extra_error(max_norm=None)
    assert radius > 0
    assert none is None
    assert default < 0.75 * free
    parts = ff.formulate(X[old], A[old], y[old], hypothesis=ff.Around(0))
    assert cp.Problem(cp.Minimize(0), parts.constraints).is_lp()


def test_a_gap_that_only_the_bounds_on_scores_keep_open_is_called_out_of_reach():
    X, A, y = people()
    with pytest.raises(ff.InputError, match="out of reach") as refusal:
        ff.solve_gamma_fair(X, A, y, max_gap=0.001, hypothesis=ff.Around("pd", max_norm=1e-3))
    free = ff.solve_gamma_fair(X, A, y, 0, hypothesis=ff.Around("pd", max_norm=1e-3))
    assert refusal.value.message.fields["least"] == pytest.approx(free.imbalance, abs=1e-5)
    assert noted(free, "balance_out_of_reach")


def test_the_cost_of_room_for_noisy_gaps_is_measured_and_warned_of():
    features, A, y, p = ff.datasets.make_synthetic(10_300, 40, n_groups=8)
    X, old, new = np.column_stack([p, features]), slice(300), slice(300, None)
    options = {"hypothesis": ff.Around(0), "notion": "equalized_odds"}
    solved = ff.solve_gamma_fair(X[old], A[old], y[old], np.inf, **options)
    errors = solved.model.predict_score(X[new]) - y[new], p[new] - y[new]
    (note,) = (note for note in solved.notes if note.code == "max_norm_cv")
    assert note.level == "warning"
    real = np.mean(errors[0] ** 2) / np.mean(errors[1] ** 2) - 1
    assert real / 2 < note.fields["cost"] < 2 * real
