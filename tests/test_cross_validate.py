"""cross_validate, judged by solving each fold's own rows and by scikit-learn."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_predict

import fairfront as ff
from fairfront.data.sampling import make_folds
from fairfront.evaluation.scores import read_people
from tests import oracles

X, A, y, BAYES = ff.datasets.make_synthetic(900, 3)
WEIGHT = np.random.default_rng(0).integers(0, 3, 900)


def folds_of(A=A, y=y, weight=None, cv=3, seed=0):
    return make_folds(read_people(A, y, weight, None), (), cv, seed)


def noted(result, code):
    return [note.fields for note in result.notes if note.code == code]


@pytest.fixture(scope="module")
def result():
    return ff.cross_validate(X, A, y, [1, 0.02, 0.001, 0.02], cv=3, gain="absolute", threshold=0.5)


def test_folds_are_even_in_every_cell_and_follow_the_seed():
    folds = folds_of(weight=WEIGHT, cv=5)
    np.testing.assert_array_equal(folds < 0, WEIGHT == 0)
    counts = pd.crosstab((2 * A + y)[folds >= 0], folds[folds >= 0]).to_numpy()
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(axis=0)) <= 1
    np.testing.assert_array_equal(folds, folds_of(weight=WEIGHT, cv=5))
    assert (folds != folds_of(weight=WEIGHT, cv=5, seed=1)).any()


@pytest.mark.parametrize("size", [1, 3])
def test_a_tiny_group_fails_no_fold_and_sets_no_headline(size):
    names = np.where(A == 0, "a", "b").astype(object)
    names[np.flatnonzero(y)[BAYES[y == 1].argsort()[:size]]] = "rare"
    result = ff.cross_validate(X, names, y, [1])
    (small,) = noted(result, "small_cells")
    assert [rows for cell, rows in small["cells"] if "rare" in cell] == [size]
    assert bool(noted(result, "tiny_group_in_training")) == (size == 1)
    rates = result.baseline.by_group["approval_rate"][["a", "b"]]
    assert result.baseline.to_frame().value["approval_ratio"] == rates.min() / rates.max()
    assert result.decisions[1].headline.before.lower_scored != "rare"
    # Validation rows need not hold anyone from it.
    assert ff.cross_validate(X, names, y, [1], validation=(X, np.where(A, "b", "a"), y)).decisions


def test_the_group_may_be_a_feature_of_a_class_that_uses_it():
    table = pd.DataFrame(X).assign(sex=np.where(A, "M", "F"))
    with pytest.raises(ff.InputError, match=r"group.*'sex'.*use_group"):
        ff.cross_validate(table, A, y, [1], cv=2)
    aware = ff.cross_validate(table, A, y, [1], cv=2, hypothesis=ff.Linear(use_group="intercept"))
    assert len(aware.to_frame()) == 1


def test_the_most_accurate_model_matches_scikit_learn():
    scores = cross_val_predict(LinearRegression(), X, y, cv=PredefinedSplit(folds_of()))
    found = ff.cross_validate(X, A, y, [1], cv=3, hypothesis=ff.Linear(bounded=False))
    row, (C, _) = found.to_frame().iloc[0], oracles.contrasts(A, y)
    in_folds = pd.Series(scores).groupby(folds_of())
    ranks = ((in_folds.rank() - 0.5) / in_folds.transform("size")).round(12)
    expected = [abs(C[0] @ scores), oracles.squared_loss(scores, y), roc_auc_score(y, ranks)]
    np.testing.assert_allclose(row[["imbalance", "loss", "auc"]], expected, atol=1e-6)
    by_group = [roc_auc_score(y[g == A], ranks[g == A]) for g in (0, 1)]
    np.testing.assert_allclose(found.baseline.by_group["auc"], by_group, atol=1e-6)
    fitted = LinearRegression().fit(X, y).predict(X)
    assert row.auc_in_sample == pytest.approx(roc_auc_score(y, fitted), abs=1e-6)
    assert row.loss_increase == row.loss_increase_high == 0


@pytest.mark.parametrize(
    "options",
    [
        {"gain": "directed"},
        {"gain": "absolute", "hypothesis": "logistic"},
        {"notion": "equalized_odds", "hypothesis": ff.Linear(use_group="intercept")},
        {"gain": "absolute", "loss": ff.SquaredLoss(7), "scaling": lambda g, a: 50 * g * a**0.5},
    ],
)
def test_each_fold_is_scored_by_the_choice_of_the_others(options):
    folds, gammas = folds_of(weight=WEIGHT), [0.004, 0.03]
    found = ff.cross_validate(X, A, y, gammas, cv=3, sample_weight=WEIGHT, **options).to_frame()
    C, _ = oracles.contrasts(A, y, options.get("notion", "equal_opportunity"), WEIGHT)
    loss = oracles.log_loss if options.get("hypothesis") == "logistic" else oracles.squared_loss
    scale = options["loss"].scale if "loss" in options else 1
    for gamma, row in zip(gammas, found.itertuples(), strict=True):
        scores = np.full(len(y), 0.5)
        for held in (folds == k for k in range(3)):
            train = X[~held], A[~held], y[~held]
            fit = ff.solve_gamma_fair(*train, gamma, sample_weight=WEIGHT[~held], **options)
            scores[held] = fit.model.predict_score(X[held], A[held])
        whole = ff.solve_gamma_fair(X, A, y, gamma, sample_weight=WEIGHT, **options)
        # Two certified answers are each within 2·tol of the exact one.
        assert abs(row.imbalance) == pytest.approx(np.abs(C @ scores).max(), abs=4e-4)
        assert row.imbalance_in_sample == pytest.approx(whole.imbalance, abs=4e-4)
        assert row.loss == pytest.approx(scale * loss(scores, y, WEIGHT), rel=1e-3)
        assert row.loss_in_sample == pytest.approx(whole.loss, rel=1e-3)


def test_noise_does_not_look_like_skill():
    noise = np.random.default_rng(0).standard_normal((300, 60))
    row = ff.cross_validate(noise, A[:300], y[:300], [1], cv=3).to_frame().iloc[0]
    assert row.auc_low < 0.5 < row.auc_high < row.auc_in_sample
    assert row.loss_in_sample < row.loss_low


@pytest.mark.parametrize("swapped", [False, True])
def test_the_orientation_is_that_of_the_fit_to_all_rows(swapped):
    # Of many arbitrary groupings take the most balanced, so that the folds disagree on the sign.
    fitted = LinearRegression().fit(X, y).predict(X)
    groupings = np.random.default_rng(0).integers(2, size=(100, 900)) ^ swapped
    group = min(groupings, key=lambda names: abs(oracles.contrasts(names, y)[0][0] @ fitted))
    (c,), _ = oracles.contrasts(group, y)
    held_out = cross_val_predict(LinearRegression(), X, y, cv=PredefinedSplit(folds_of(group)))
    found = ff.cross_validate(X, group, y, [1], cv=3, hypothesis=ff.Linear(bounded=False))
    assert found.to_frame().imbalance_in_sample[0] == pytest.approx(abs(c @ fitted), abs=1e-6)
    assert found.baseline.imbalance == pytest.approx(np.sign(c @ fitted) * c @ held_out, abs=1e-6)
    assert noted(found, "direction_varies")


def test_decisions_for_each_gamma(result):
    assert list(result.decisions) == result.to_frame().gamma.tolist() == [0.001, 0.02, 1]
    strict, lax = result.decisions[0.001], result.decisions[1]
    assert strict.after.threshold == 0.5
    assert np.ptp(strict.after.by_group.true_positive_rate) < np.ptp(
        result.baseline.by_group.true_positive_rate
    )
    pd.testing.assert_frame_equal(lax.after.by_group, result.baseline.by_group)
    assert not noted(result, "direction_varies")
    assert re.search(rf"\s1 +{lax.after.imbalance:.4f} \[", str(result))
    assert re.search(rf"\n0\.001 +{strict.after.imbalance:.4f} \[", str(result))


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
def test_a_model_that_must_be_constant_ranks_nobody_by_rounding(hypothesis):
    # Three slopes cannot close more than three gaps, except by all being zero.
    people = ff.Attributes({"a": A, "b": np.arange(len(y)) % 4})
    result = ff.solve_gamma_fair(X, people, y, 0, hypothesis=hypothesis)
    assert not result.model.coef.any()
    assert result.model.predict_score(X) == pytest.approx(y.mean())
    assert abs(result.imbalance) < 1e-14
    row = ff.cross_validate(X, people, y, [0], cv=2, hypothesis=hypothesis).to_frame().iloc[0]
    assert [row.auc, row.auc_in_sample, row.approval_ratio] == pytest.approx([0.5, 0.5, 1])


def test_a_mixture_keeps_its_weight_on_a_constant_score():
    scores = np.column_stack([BAYES, np.full(len(y), 0.5)])
    model = ff.solve_gamma_fair(scores, A, y, 0, hypothesis="mixture").model
    assert [*model.coef, model.intercept] == pytest.approx([0, 1, 0], abs=1e-6)


def test_the_result_does_not_grow_with_the_rows():
    sizes = []
    for n in (600, 6000):
        found = ff.cross_validate(*ff.datasets.make_synthetic(n)[:3], [0], cv=2)
        sizes.append(len(pickle.dumps(found)))
    assert sizes[1] < sizes[0] + 1000


@pytest.mark.parametrize("hypothesis", ["linear", ff.Linear(coef_bounds={"kind=a": (0, 0.1)})])
def test_a_category_seen_only_in_one_fold(hypothesis):
    table = pd.DataFrame(X, columns=list("uvw"), index=np.arange(900)[::-1])
    # Ten rows are a level of the whole table, which a constraint can name, but too few in a fold.
    rows = 1 if hypothesis == "linear" else 10
    table["kind"] = [*["a"] * rows, *np.where(X[rows:, 1] > 0, "b", "c")]
    table["remark"] = pd.Series(["once"] + [None] * 899, index=table.index, dtype=object)
    before = table.copy()
    labels = pd.Series(np.where(y, "yes", "no"), index=table.index)
    found = ff.cross_validate(table, A, labels, [1], cv=3, hypothesis=hypothesis, pos_label="yes")
    assert found.baseline.auc > 0.75
    if hypothesis == "linear":
        assert noted(found, "unseen_values") == [{"columns": ["kind", "remark"]}]
    pd.testing.assert_frame_equal(table, before)


def test_other_classes_and_estimated_groups():
    estimated = ff.GroupProbabilities(0.1 + 0.8 * np.eye(2)[A])
    for features, group, hypothesis in [
        (X > 0, A, ff.Tabular()),
        (np.column_stack([BAYES, np.full(900, 0.5)]), estimated, ff.Mixture()),
    ]:
        table = ff.cross_validate(
            features, group, y, [0, 1], cv=3, hypothesis=hypothesis
        ).to_frame()
        assert table.imbalance_low[0] <= 1e-6 < table.imbalance_low[1]


def test_plots(result):
    ax = result.plot(Figure().subplots(), figure="auc")
    table, band = result.to_frame(), ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), table.auc)
    assert (band.min(), band.max()) == (table.auc_low.min(), table.auc_high.max())
    ends = ff.cross_validate(X, A, y, [0, np.inf], cv=2).plot(Figure().subplots())
    assert [tick.get_text() for tick in ends.get_xticklabels()] == ["0", "∞"]
    with pytest.raises(ff.InputError, match="figure='f1'"):
        result.plot(figure="f1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv=1"),
        ({"cv": 2.5}, "cv=2.5"),
        ({"seed": None}, "seed=None"),
        ({"gammas": []}, r"gammas=\[\]"),
        ({"gammas": 0.1}, "gammas=0.1"),
        ({"gammas": [-1]}, "gamma=-1"),
        ({"loss": "zero_one"}, "0/1.*'squared'"),
        ({"threshold": 2}, "threshold=2"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ff.InputError, match=message):
        ff.cross_validate(X, A, y, **options)


def test_nearly_constant_scores_are_not_ranked_by_their_fold():
    X, groups, labels, _ = ff.datasets.make_synthetic(600, 1, seed=3)
    # The folds' intercepts differ by far more than X moves a score.
    cv, narrow = KFold(5), ff.Linear(coef_bounds={0: (1e-5, 1e-5)})
    found = ff.cross_validate(X, groups, labels, [np.inf], cv=cv, hypothesis=narrow).baseline
    truth = ff.evaluate(expit(X[:, 0]), groups, labels, approval_rate=labels.mean())
    assert found.auc == pytest.approx(roc_auc_score(labels, X[:, 0]), abs=0.015)
    for column in ("auc", "approval_rate"):
        np.testing.assert_allclose(found.by_group[column], truth.by_group[column], atol=0.025)


def test_the_auc_interval_allows_for_folds_that_fit_noise():
    noise = np.random.default_rng(0).normal(size=(len(y), 3))
    auc = ff.cross_validate(noise, A, y, [np.inf]).baseline.figures["auc"]
    # Mann and Whitney's variance under the null, doubled because each pair of folds meets twice.
    null = (len(y) + 1) / (12 * y.sum() * (len(y) - y.sum()))
    assert auc.se == pytest.approx((2 * null) ** 0.5, rel=0.05)


@pytest.mark.parametrize("hypothesis", ["linear", ff.Linear(coef_bounds={"a": (0, None)})])
def test_an_attribute_among_the_features_is_left_out_of_every_fold(hypothesis):
    # The third level has a feature of its own among all the rows, and none in a fold.
    level = np.where(np.arange(900) < 12, "few", np.where(X[:, 2] > 0, "high", "low"))
    table = pd.DataFrame({"sex": A, "a": X[:, 0], "level": level, "b": X[:, 1]})
    groups = ff.Attributes({"sex": table["sex"]})
    given, without = (
        ff.cross_validate(features, groups, y, [0.02], cv=2, hypothesis=hypothesis)
        for features in (table, table.drop(columns="sex"))
    )
    pd.testing.assert_frame_equal(given.to_frame(), without.to_frame())
    assert noted(given, "group_excluded") == [{"columns": ["sex"]}]
