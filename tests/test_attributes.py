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
