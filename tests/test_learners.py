"""The learners, judged by LightGBM and scikit-learn themselves, and their damaged records."""

import copy
import json
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from scipy import sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fairfront as ff
from fairfront.data.sample import read_sample
from fairfront.linalg.matrix import Matrix
from fairfront.metrics.gaps import Gaps
from fairfront.models.features import Winsoriser
from fairfront.models.learners.crossfit import auc, cross_fit
from fairfront.models.learners.estimates import Learners
from fairfront.models.learners.training import Standardised, Task, as_forest, fit_ridge

X, A, y, _ = ff.datasets.make_synthetic(800, 3)


@pytest.fixture(scope="module")
def sample():
    return read_sample(X, A, y)


@pytest.fixture(scope="module")
def fit(sample):
    return cross_fit(sample, Gaps.checked("equalized_odds", sample.counts))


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
    np.testing.assert_array_equal(fit.out_of_fold(block).s, each[fit.folds.fold, np.arange(800)])
    np.testing.assert_allclose(fit.learners.predict(block.X).s, each.mean(axis=0))
    unseen = fit.folds.fold == np.arange(5)[:, None]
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
    np.testing.assert_array_equal(fenced[0], [*clean[1:, :2].min(axis=0), 1, 0, clean[:, 4].max()])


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
