"""Several attributes, unknown groups and estimated groups, against sums made by hand."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, logit

import fairfront as ff
from benchmarks import estimated

REFERENCE = {"sex": "M", "race": "white"}


def people(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    sex = rng.choice(["F", "M"], n)
    race = rng.choice(["asian", "black", "white"], n, p=[0.2, 0.3, 0.5])
    shift = np.column_stack([sex == "M", race == "asian", race == "black"]) * [0.7, 0.9, -0.9]
    X = pd.DataFrame(rng.normal(size=(n, 3)) + shift, columns=["a", "b", "c"])
    score = expit(X @ [0.8, 0.6, 0.7])
    A = pd.DataFrame({"sex": sex, "race": race}).mask(rng.random((n, 2)) < 0.15)
    return X, A, 1 * (rng.random(n) < score), score


def estimate(member, separation=1.5, seed=0):
    """Calibrated probabilities of a group that holds 30% of people."""
    evidence = np.random.default_rng(seed).normal(size=len(member)) + separation * member
    p = expit(logit(0.3) + separation * evidence - separation**2 / 2)
    return np.column_stack([1 - p, p])


def contrasts(A, among, reference):
    """One row for each gap, whose product with the scores is that gap."""
    rows = []
    for name, column in A.items():
        means = {g: (among & (column == g)).to_numpy(float) for g in column.dropna().unique()}
        for a, b in itertools.combinations(means, 2):
            if reference.get(name, a) in (a, b):
                rows.append(means[a] / means[a].sum() - means[b] / means[b].sum())
    return np.array(rows)


@pytest.mark.parametrize("reference", [{}, REFERENCE])
def test_the_frontier_is_that_of_the_plain_program(reference):
    X, A, y, _ = people()
    attributes, kind = ff.Attributes(A, reference=reference), ff.Linear(bounded=False)
    frontier = ff.trace_frontier(X, attributes, y, 5, hypothesis=kind)
    gaps, design = contrasts(A, y == 1, reference), np.column_stack([np.ones(len(y)), X])
    coef, bound = cp.Variable(4), cp.Parameter()
    limit = cp.max(cp.abs(gaps @ design @ coef)) <= bound
    plain = cp.Problem(cp.Minimize(cp.sum_squares(design @ coef - y) / len(y)), [limit])
    for point in frontier.points[1:-1]:
        bound.value = point.imbalance
        assert np.abs(gaps @ point.model.predict_score(X)).max() == pytest.approx(point.imbalance)
        assert plain.solve("CLARABEL", tol_gap_abs=1e-13, tol_gap_rel=1e-13) == pytest.approx(
            point.loss, abs=1e-7
        )
        assert limit.dual_value == pytest.approx(point.multiplier, rel=1e-3)


@pytest.mark.parametrize("kind", ["linear", "logistic", "scorecard", "boosted"])
def test_every_class_solves_and_saves(kind, tmp_path):
    X, A, y, _ = people(800)
    result = ff.solve_gamma_fair(X, ff.Attributes(A, reference=REFERENCE), y, 0.01, hypothesis=kind)
    assert result.imbalance < result.baseline.imbalance
    assert result.certificate.max_violation <= 1e-4
    assert result.by_group.index.names == ["attribute", "group"]
    ff.save(result, tmp_path / "saved.json")
    loaded = ff.load(tmp_path / "saved.json")
    assert str(loaded) == str(result)
    pd.testing.assert_frame_equal(loaded.by_group, result.by_group)
    assert np.array_equal(loaded.model.predict_score(X), result.model.predict_score(X))


def test_the_table_is_a_count_in_pandas():
    _, A, y, score = people()
    table = ff.evaluate(score, ff.Attributes(A, reference=REFERENCE), y, threshold=0.5).by_group
    for name, column in A.fillna("unknown").items():
        counted = (score >= 0.5).groupby(column).agg(["size", "mean"])
        shown = table.xs(name).loc[counted.index]
        assert shown["rows"].tolist() == counted["size"].tolist()
        assert np.allclose(shown["approval_rate"], counted["mean"])
        ratios = counted["mean"] / counted["mean"][REFERENCE[name]]
        ratios = ratios.mask(ratios.index == "unknown")  # shown, and never compared
        assert np.allclose(shown["approval_ratio"], ratios, equal_nan=True)


def test_one_attribute_is_the_plain_column():
    X, A, y, _ = people()
    sex = A["sex"].fillna("F")
    plain, named = (ff.solve_gamma_fair(X, a, y, 0.02) for a in (sex, ff.Attributes({"sex": sex})))
    assert (named.loss, named.imbalance) == pytest.approx((plain.loss, plain.imbalance))
    assert named.lower_scored == ("sex", plain.lower_scored)


def test_estimated_means_are_a_regression_on_the_probabilities():
    _, A, y, score = people()
    p = estimate((A["race"] == "black").to_numpy())
    mixed = ff.Attributes({"sex": A["sex"], "race": ff.GroupProbabilities(p)})
    means = ff.evaluate(score, mixed, y).by_group["mean_score"].xs("race")
    assert np.allclose(means, np.linalg.lstsq(p, score)[0])
    weighted = ff.evaluate(score, ff.GroupProbabilities(p, estimator="weighted"), y)
    assert np.allclose(weighted.by_group["mean_score"], score @ p / p.sum(axis=0))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["linear", "logistic"])
def test_the_anchor_holds_for_estimated_groups(kind, seed):
    X, A, y, _ = people(600, seed)
    p = estimate((A["race"] == "black").to_numpy(), 1.2, seed)
    notion = ["equal_opportunity", "demographic_parity"][seed % 2]
    result = ff.solve_gamma_fair(X, ff.GroupProbabilities(p), y, 1, hypothesis=kind, notion=notion)
    assert result.model is result.baseline.model
    assert result.eta < result.by_group["share"].min()


def test_dask_gives_the_same():
    dd = pytest.importorskip("dask.dataframe")
    X, A, y, _ = people()
    table = dd.from_pandas(X.join(A).assign(y=y), npartitions=3)
    lazy = ff.solve_gamma_fair(table[[*X]], ff.Attributes(table[[*A]]), table["y"], 0.01)
    assert lazy.loss == pytest.approx(ff.solve_gamma_fair(X, ff.Attributes(A), y, 0.01).loss)


def test_folds_take_their_rows_of_the_attributes():
    X, A, y, _ = people(600)
    attributes = ff.Attributes(A, reference=REFERENCE)
    held_out = ff.cross_validate(X, attributes, y, [0.01], cv=2).decisions[0.01]
    assert held_out.after.imbalance < held_out.before.imbalance
    fitted = ff.GammaFairClassifier(0.01).fit(X[:300], y[:300], sensitive_features=attributes[:300])
    direct = ff.Attributes(A[:300], reference=REFERENCE)
    same = ff.solve_gamma_fair(X[:300], direct, y[:300], 0.01, hypothesis="logistic")
    assert fitted.solution_.loss == pytest.approx(same.loss)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda A: ff.Attributes(A, reference={"sex": "Male"}), "'Male'.*'sex'"),
        (lambda A: ff.Attributes(A, reference={"age": 40}), "reference"),
        (lambda A: ff.Attributes({"sex": A["sex"], "race": A["race"][:-1]}), "length"),
        (lambda A: ff.Attributes(A.assign(race=None)), "'race'.*one group"),
        (lambda A: ff.Attributes({"both": A}), "'both'"),
        (lambda A: ff.GroupProbabilities(np.full((len(A), 2), 0.5)), "barely"),
    ],
)
def test_refusals_name_the_cause(make, cause):
    X, A, y, _ = people(300)
    with pytest.raises(ff.InputError, match=cause):
        ff.solve_gamma_fair(X, make(A), y, 0.05)


def respelt(column):
    """The same groups, with every fifth row in another case and the blanks as words."""
    other = column.str.swapcase() + " "
    return column.where(column.index % 5 > 0, other).fillna("Unknown")


@pytest.mark.parametrize(
    "make",
    [
        pa.table,
        lambda A: pytest.importorskip("polars").from_pandas(A),
        lambda A: A.convert_dtypes(dtype_backend="pyarrow"),
        lambda A: {name: column.to_numpy() for name, column in A.items()},
        lambda A: A.apply(respelt),
        lambda A: A.apply(respelt).astype("category"),
        lambda A: pytest.importorskip("dask.dataframe").from_pandas(A.apply(respelt), 3),
    ],
)
def test_containers_and_spellings_give_the_same_groups(make):
    _, A, y, score = people(400)
    given = ff.Attributes(make(A), reference={"sex": "m", "race": "White"})
    table = ff.evaluate(score, given, y, threshold=0.5).by_group
    plain = ff.evaluate(score, ff.Attributes(A, reference=REFERENCE), y, threshold=0.5).by_group
    columns = ["rows", "mean_score", "approval_ratio"]
    pd.testing.assert_frame_equal(table[columns], plain[columns])


@pytest.mark.parametrize("reference", [pd.Interval(0, 40), "(0, 40]"])
def test_bands_can_be_a_reference_and_be_saved(reference, tmp_path):
    X, _, y, _ = people(400)
    age = np.random.default_rng(1).integers(18, 80, 400)
    A = ff.Attributes({"age": pd.cut(age, [0, 40, 60, 99])}, reference={"age": reference})
    ff.save(ff.solve_gamma_fair(X, A, y, 1, notion="demographic_parity"), tmp_path / "a.json")
    assert ff.load(tmp_path / "a.json").by_group.loc[("age", "(0, 40]"), "rows"] == sum(age <= 40)


def test_intervals_cover_the_true_ratio_where_weighting_misses_it():
    assert estimated.covered(estimated.ratios(2000, 0.85, 0, 15)) > 0.85
    assert estimated.covered(estimated.ratios(2000, 0.85, 0, 3, "weighted")) == 0


def test_a_group_that_nobody_can_be_in_is_no_group():
    X, A, y, _ = people(400)
    p = estimate((A["race"] == "black").to_numpy())
    wider = ff.GroupProbabilities(np.column_stack([p, np.zeros(400)]))
    same = ff.solve_gamma_fair(X, ff.GroupProbabilities(p), y, 0.002)
    assert ff.solve_gamma_fair(X, wider, y, 0.002).loss == pytest.approx(same.loss)


def with_attributes():
    """Features; those after four columns of attributes; the attributes; labels; and scores."""
    X, A, y, score = people(400)
    years = pd.Series(40 + 9 * X["a"] + 5 * y, name="years")
    p = pd.DataFrame(estimate((A["race"] == "black").to_numpy()), columns=["p_other", "p_black"])
    held = {"Age": years.round(), "years": years, "p_other": p["p_other"], "bisg": p["p_black"]}
    attributes = ff.Attributes({"age": years > 45, "race": ff.GroupProbabilities(p)})
    return X, pd.DataFrame(held).join(X), attributes, y, score


def test_no_column_of_an_attribute_is_a_feature():
    X, wide, A, y, score = with_attributes()
    result, without = (ff.solve_gamma_fair(table, A, y, 0.002) for table in (wide, X))
    assert np.allclose(result.model.predict_score(X), without.model.predict_score(wide))
    (note,) = (note for note in result.notes if note.code == "group_excluded")
    assert all(name in note for name in wide.columns[:4])
    assert ff.audit(score, wide, A, y, 0.01).searched == ("a", "b", "c")
    assert ff.formulate(wide, A, y).feature_names == ("a", "b", "c")
    with pytest.raises(ff.InputError, match=r"holds the group.*x2.*x3"):
        ff.solve_gamma_fair(wide.to_numpy(), A, y, 0.002)


def test_options_still_count_the_columns_as_they_were_given():
    X, wide, A, y, score = with_attributes()
    by_position = ff.Around(7, exclude=["Age", 5])
    result = ff.solve_gamma_fair(wide.assign(s=score), A, y, 0.002, hypothesis=by_position)
    by_name = ff.Around("s", exclude="b")
    same = ff.solve_gamma_fair(X.assign(s=score), A, y, 0.002, hypothesis=by_name)
    assert np.allclose(result.model.coef, same.model.coef)
    with pytest.raises(ff.InputError, match=r"'Age'.*attribute"):
        ff.solve_gamma_fair(wide, A, y, 0.002, hypothesis=ff.Boosted(monotone={"Age": 1}))


def test_dask_leaves_the_attributes_out_too():
    X, wide, A, y, _ = with_attributes()
    table = pytest.importorskip("dask.dataframe").from_pandas(wide.assign(y=y), npartitions=2)
    race = ff.GroupProbabilities(table[["p_other", "bisg"]])
    lazy = ff.Attributes({"age": table["years"] > 45, "race": race})
    result = ff.solve_gamma_fair(table[[*wide]], lazy, table["y"], 0.002)
    assert result.model.feature_names == ("a", "b", "c")
    assert result.loss == pytest.approx(ff.solve_gamma_fair(X, A, y, 0.002).loss)


def test_an_estimated_gap_can_lie_below_minus_one(tmp_path):
    rng = np.random.default_rng(0)
    p = estimate(rng.random(400) < 0.3, 0.8)
    x = logit(p[:, 1]) + rng.normal(size=400) / 10
    y, options = rng.random(400) < p[:, 1], {"notion": "demographic_parity"}
    A = ff.GroupProbabilities(p)
    result = ff.solve_gamma_fair(x[:, None], A, y, 0.1, hypothesis="logistic", **options)
    reversed_scores = expit(-5 * (x - x.mean()))
    gap = np.diff(np.linalg.lstsq(p, reversed_scores)[0])
    ff.save(result, tmp_path / "saved.json")
    assert ff.load(tmp_path / "saved.json").frontier.curve.end < gap < -1


CLASSES = ["white", "black", "hispanic", "asian", "native", "multiple"]


def six_classes(n=8000, last=0.1, seed=0):
    """Calibrated probabilities, of which the fifth is noisy and the last says next to nothing."""
    rng = np.random.default_rng(seed)
    prior = np.array([0.6, 0.13, 0.17, 0.06, 0.01, 0.03])
    separation = np.array([2, 2.5, 2.5, 2.5, 1.2, last])
    member = rng.choice(6, n, p=prior)
    clues = rng.normal(size=(n, 6)) + separation * np.eye(6)[member]
    p = prior * np.exp(separation * clues - separation**2 / 2)
    p /= p.sum(axis=1, keepdims=True)
    if not last:  # every row has the same probability, so the columns are collinear
        p[:, :5] *= 0.97 / p[:, :5].sum(axis=1, keepdims=True)
        p[:, 5] = 0.03
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    X["a"] -= np.array([0, 0.8, 0.5, -0.2, 0.5, 0.3])[member]
    score = expit(X["a"] + X["b"]).to_numpy()
    return X, pd.DataFrame(p, columns=CLASSES), 1 * (rng.random(n) < score), score, member


def named(result, code):
    return [group for note in result.notes if note.code == code for group in note.fields["groups"]]


@pytest.mark.parametrize("collinear", [False, True])
def test_weak_groups_are_shown_and_spoil_no_other(collinear):
    _, p, _, score, member = six_classes(last=0)
    if not collinear:
        p["multiple"] *= np.random.default_rng(1).uniform(0.9, 1.1, len(p))
        p = p.div(p.sum(axis=1), axis=0)
    result = ff.evaluate(score, ff.GroupProbabilities(p), threshold=0.5)
    table, truth = result.by_group.loc[CLASSES], pd.Series(score).groupby(member).mean()
    assert np.allclose(table["mean_score"][:4], truth[:4], atol=0.015)
    assert named(result, "weak_groups") == ["multiple"]
    assert table.loc["multiple", ["mean_score", "approval_ratio", "p_value"]].isna().all()
    assert table["mean_score_weighted"].notna().all()
    assert table.loc["native", "effective_rows"] < 30 < table.loc["native", "rows"]
    assert "native" in named(result, "small_groups")
    assert result.imbalance == pytest.approx(np.ptp(table["mean_score"][:4]))


@pytest.mark.parametrize("kind", ["linear", "boosted"])
def test_a_weak_group_sets_no_limit(kind, tmp_path):
    X, p, y, _, _ = six_classes(1500, last=0)
    A = ff.Attributes({"race": ff.GroupProbabilities(p)}, reference={"race": "white"})
    options = {"hypothesis": kind, "notion": "demographic_parity"}
    result = ff.solve_gamma_fair(X, A, y, max_gap=0.05, **options)
    assert named(result, "weak_groups") == ["race = multiple"]
    assert set(result.by_group.xs("race").index) == set(CLASSES[:5])
    ff.save(result, tmp_path / "saved.json")
    assert str(ff.load(tmp_path / "saved.json")) == str(result)


def test_large_groups_that_cannot_be_told_apart_are_not_passed_off_as_one():
    _, p, _, score, _ = six_classes(2000)
    p[["black", "hispanic"]] = np.outer(p["black"] + p["hispanic"], [0.45, 0.55])
    result = ff.evaluate(score, ff.GroupProbabilities(p))
    assert {"black", "hispanic"} <= set(named(result, "weak_groups"))
    A = ff.Attributes({"race": ff.GroupProbabilities(p)}, reference={"race": "hispanic"})
    with pytest.raises(ff.InputError, match=r"barely.*hispanic"):
        ff.evaluate(score, A)


def test_codes_stay_codes_and_words_for_blanks_are_unknown():
    n = np.arange(120)
    words = np.array(["x", "NA", "N/A", "?", "null"])[n % 5]
    A = ff.Attributes({"older": n % 2 == 0, "band": n % 3, "word": words})
    rows = ff.evaluate(n / 120, A, intersections=True).by_group["rows"]
    assert list(map(str, rows["band"].index)) == ["0", "1", "2"]
    assert rows["word"].to_dict() == {"NA": 24, "x": 24, "unknown": 72}
    assert rows["older & word"]["unknown"] == 72
    with pytest.raises(ff.InputError, match="no rows"):
        ff.evaluate([], ff.Attributes({"sex": []}))


def test_a_solution_has_the_weighted_gap_beside_its_own():
    X, A, y, _ = people(400)
    p = estimate((A["race"] == "black").to_numpy())
    result = ff.solve_gamma_fair(X, ff.GroupProbabilities(p), y, 1, notion="demographic_parity")
    (note,) = (note for note in result.notes if note.code == "weighted_estimate")
    means = result.model.predict_score(X) @ p / p.sum(axis=0)
    assert note.fields["weighted"] == pytest.approx(np.ptp(means))
