"""The learners, judged by LightGBM and scikit-learn themselves, and their damaged records."""

import copy
import json
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fairfront as ff
from fairfront.data.sample import read_sample
from fairfront.linalg.matrix import Matrix
from fairfront.metrics.gaps import Gaps
from fairfront.models.base import Problem
from fairfront.models.features import Winsoriser
from fairfront.models.learners.crossfit import auc, cross_fit, holds_counts
from fairfront.models.learners.estimates import Learners
from fairfront.models.learners.training import Standardised, Task, as_forest, fit_ridge

X, A, y, _ = ff.datasets.make_synthetic(800, 3)


@pytest.fixture(scope="module")
def sample():
    return read_sample(X, A, y)


@pytest.fixture(scope="module")
def fit(sample):
    gaps = Gaps.checked("equalized_odds", sample.counts)
    return cross_fit(Problem(sample, gaps, loss=None, solvers=None, tol=0), {}, (), 0)


@pytest.mark.parametrize("rows_in_leaf", [5, 150, 800])
def test_a_forest_scores_as_lightgbm_does(rows_in_leaf):
    rows = np.where(X > 0, X.round(1), 0)
    settings = {"objective": "binary", "num_leaves": 12, "min_data_in_leaf": rows_in_leaf}
    settings |= {"verbosity": -1, "num_threads": 1, "feature_pre_filter": False}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows[:, [2, 0]], y), 20)
    forest = as_forest(booster.model_to_string(), np.array([2, 0]))
    new = np.vstack([rows, -X, np.tile(forest.thresholds[:, None], 3)])
    for form in (new, sp.csr_array(new)):
        expected = booster.predict(new[:, [2, 0]], raw_score=True)
        np.testing.assert_allclose(forest.logit(Matrix.of(form)), expected, atol=1e-6)


def test_ridge_finds_scikit_learns_model_at_the_best_strength():
    rng = np.random.default_rng(0)
    rows, fold = np.hstack([X + 5, rng.normal(size=(800, 30))]), np.arange(800) % 5
    standard, free = Standardised(sp.csr_array(rows)), np.zeros(33, dtype=int)
    task = Task(np.arange(800), y * 1.0, np.ones(800), fold, np.arange(33), free, lambda: None)
    coef = fit_ridge(standard, task)[0][fold]
    ours = coef[:, 0] + ((rows - standard.centre) * coef[:, 1:]).sum(axis=1)
    scaled, theirs = rows / rows.std(axis=0), np.empty((5, 800))
    for j, k in np.ndindex(5, 5):
        model = LogisticRegression(C=4**j / 800, solver="newton-cholesky", tol=1e-8)
        model.fit(scaled[fold != k], y[fold != k])
        theirs[j, fold == k] = model.decision_function(scaled[fold == k])
    best = theirs[(np.logaddexp(0, theirs) - y * theirs).sum(axis=1).argmin()]
    np.testing.assert_allclose(ours, best, atol=0.03)


def test_out_of_fold_estimates_come_from_the_rows_own_fold(sample, fit):
    (block,) = sample.blocks()
    each = np.array([fit.learners.predict(block.X, k).s for k in range(5)])
    np.testing.assert_array_equal(fit.out_of_fold(block).s, each[fit.fold, np.arange(800)])
    np.testing.assert_allclose(fit.learners.predict(block.X).s, each.mean(axis=0))
    unseen = fit.fold == np.arange(5)[:, None]
    assert ((each - y) ** 2)[~unseen].mean() < ((each - y) ** 2)[unseen].mean()


def test_the_contrasts_estimate_each_cells_mean_without_the_group(sample, fit):
    d = fit.out_of_fold(sample.blocks()[0]).d()
    true = [X[(y == label) & (group == A), 0].mean() for label in (1, 0) for group in (0, 1)]
    np.testing.assert_allclose(X[:, 0] @ d / d.sum(axis=0), true, atol=0.15)
    np.testing.assert_allclose(d.mean(axis=0), 1, atol=0.1)


def test_auc_is_scikit_learns():
    weight, scores = 1.0 + A, X[:, 0].round()
    expected = roc_auc_score(y, scores, sample_weight=weight)
    assert auc(scores, weight * y, weight * (1 - y)) == pytest.approx(expected)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_fences_move_outliers_and_nothing_else(form):
    flag, rare = np.arange(800) % 2, np.arange(800) == 7
    clean = np.column_stack([X[:, 0], X[:, 1] + 2000, flag, rare, np.maximum(X[:, 2], 1.5) - 1.5])
    dirty = clean.copy()
    dirty[0, [0, 1, 2, 4]] = -1e9, 0, 1e6, 1e9
    fenced = Winsoriser.of(Matrix.of(form(dirty))).clip(Matrix.of(form(dirty))).toarray()
    np.testing.assert_array_equal(fenced[1:], clean[1:])
    # The ends of the ordinary values are -3.11, 1996.8 and 1.37, and are rounded outwards.
    np.testing.assert_array_equal(fenced[0], [-4, 1996, 1, 0, 1.4])


def places(record, path=()):
    """The path to every value, and to the first of each list."""
    inner = record.items() if isinstance(record, dict) else ()
    for key, value in enumerate(record[:1]) if isinstance(record, list) else inner:
        yield (*path, key)
        yield from places(value, (*path, key))


def test_a_damaged_record_is_refused_or_still_gives_probabilities(fit):
    whole, rows = json.loads(json.dumps(fit.learners.record())), Matrix.of(X[:5])
    expected = fit.learners.predict(rows)
    np.testing.assert_array_equal(Learners.read(whole, 3).predict(rows).q, expected.q)
    refused = 0
    for *above, key in places(whole):
        for damage in (None, -1, 10**30, float("nan"), "?", [], "cut", "flipped"):
            parent = record = copy.deepcopy(whole)
            for step in above:
                parent = parent[step]
            if damage in ("cut", "flipped") and isinstance(old := parent[key], str | list):
                flip = damage == "flipped" and isinstance(old, str)
                parent[key] = "////" + old[4:] if flip else old[:-4]
            else:
                parent[key] = damage
            try:
                found = Learners.read(record, 3).predict(rows)
            except ValueError:
                refused += 1
            else:
                assert replace(found, p=expected.p).q.sum(axis=-1) == pytest.approx(1)
    assert refused > 200


@pytest.mark.parametrize(("width", "constants"), [(2, 0), (3, 0), (2, 12)])
def test_all_of_a_few_columns_can_interact(width, constants):
    rng = np.random.default_rng(0)
    signs, groups = rng.choice([-1.0, 1.0], (1000, width)), rng.integers(0, 2, 1000)
    labels = rng.random(1000) < 0.5 + 0.3 * signs.prod(axis=1)
    rows = np.hstack([signs, np.ones((1000, constants))])
    # The least possible loss is 0.16, and a sum over fewer columns has 0.25.
    assert ff.solve_gamma_fair(rows, groups, labels, np.inf, hypothesis="boosted").loss < 0.19


def test_a_float32_takes_the_side_of_its_printed_value():
    values = np.arange(1, 40)[:, None] / 10
    for cut in values[:, 0]:
        tree = f"leaf_value=0 1\nleaf_count=1 1\nsplit_feature=0\nleft_child=-1\nthreshold={cut}"
        forest = as_forest(f"\nTree=0\n{tree}", np.arange(1))
        narrow = Matrix.of(values.astype(np.float32).astype(float))
        np.testing.assert_array_equal(forest.logit(narrow), values[:, 0] > cut)


@pytest.mark.parametrize("verbosity", [-1, 1])
def test_lightgbm_is_left_as_talkative_as_it_was(verbosity, capsys):
    def train(**settings):
        lightgbm.train({"num_threads": 1, **settings}, lightgbm.Dataset(X, y), 1)
        return capsys.readouterr().out

    train(verbosity=verbosity)
    ff.solve_gamma_fair(X[:100], A[:100], y[:100], np.inf, hypothesis="boosted")
    assert not capsys.readouterr().out
    assert ("misspelt" in train(misspelt=1)) == (verbosity > 0)


BANDS = pd.DataFrame(np.digitize(X[:, :2], [-0.5, 0.5])).add_prefix("x").assign(A=A, y=y)
COUNTS = BANDS.value_counts().reset_index()


@pytest.mark.parametrize("scale", [1, 1 / 800])
@pytest.mark.parametrize("kind", [ff.Boosted(), ff.Scorecard(), ff.Linear(max_norm="cv")])
def test_a_table_of_counts_is_refused_where_people_must_be_split(kind, scale):
    data, weight = (COUNTS[["x0", "x1"]], COUNTS.A, COUNTS.y), scale * COUNTS["count"]
    with pytest.raises(ff.InputError, match=r"sample_weight.*repeat"):
        ff.solve_gamma_fair(*data, 0.05, hypothesis=kind, sample_weight=weight)


def test_the_default_logistic_model_fits_counts_as_their_rows():
    counted, plain = (
        ff.solve_gamma_fair(t[["x0", "x1"]], t.A, t.y, 1, hypothesis="logistic", sample_weight=w)
        for t, w in [(COUNTS, COUNTS["count"]), (BANDS, None)]
    )
    assert counted.model.coef == pytest.approx(plain.model.coef, abs=1e-5)


def test_sampling_weights_and_probabilities_of_labels_are_not_counts():
    def counts(rows, groups, labels, weight):
        return holds_counts(read_sample(rows, groups, labels, sample_weight=weight).blocks()[0])

    rng = np.random.default_rng(0)
    for n in (30, 100, 800):
        for labels in (y[:n], rng.integers(0, 2, n)):
            assert not counts(BANDS[["x0", "x1"]][:n], A[:n], labels, rng.integers(1, 500, n))
    p = rng.random(800)
    assert not counts(np.tile(X, (2, 1)), np.tile(A, 2), np.repeat([0, 1], 800), np.r_[1 - p, p])


def test_a_thinned_task_keeps_a_small_group_and_its_share():
    target, free = 1.0 * (np.arange(100_000) % 100 == 0), np.zeros(1, dtype=int)
    task = Task.of(np.arange(100_000) % 5, free, lambda: None, target, np.ones(100_000), free)
    thin = task.thinned(0)
    assert thin.target.sum() == 1000
    assert len(thin.rows) < 12_000
    assert np.average(thin.target, weights=thin.weight) == pytest.approx(0.01, rel=0.03)


def test_a_large_task_s_ridge_reads_a_draw_and_finds_the_true_coefficients():
    rng, n, true = np.random.default_rng(0), 60_000, np.array([1.0, -0.5])
    X, free = rng.normal(size=(n, 2)), np.zeros(2, dtype=int)
    y = 1.0 * (rng.logistic(size=n) < X @ true - 1.5)
    task = Task.of(np.arange(n) % 5, free, lambda: None, y, np.ones(n), np.arange(2))
    standardised = Standardised(sp.csr_array(X))
    coef = fit_ridge(standardised, task)[0].mean(axis=0)
    assert task.is_large
    assert coef == pytest.approx([standardised.centre @ true - 1.5, *true], abs=0.05)
