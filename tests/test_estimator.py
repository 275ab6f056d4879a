"""The classifier and the scorer, inside scikit-learn's own machinery."""

import copy
import pickle
import re
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy import sparse as sp
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import fairfront as ff
from benchmarks.speed import newton
from tests import oracles

X, A, y, _ = ff.datasets.make_synthetic(500, 3, seed=2)
WEIGHT = np.random.default_rng(0).uniform(0.2, 3, len(y))


def fitted(*arguments, **options):
    return ff.GammaFairClassifier(*arguments, **options).fit(X, y, sensitive_features=A)


def gap(scores, rows=slice(None), notion="equal_opportunity", weight=None):
    return np.abs(oracles.contrasts(A[rows], y[rows], notion, weight)[0] @ scores).max()


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


class MadeUpGroups:
    """The checks pass no groups, which fit refuses, so these come from the first feature.

    They are probabilities, so that both groups have positives in the checks' tiny samples.
    """

    def fit(self, X, y, *, sample_weight=None):
        try:
            first = X.tocsr()[:, [0]].toarray() if sp.issparse(X) else np.asarray(X)[:, :1]
            share = 0.5 + 0.4 * np.sin(np.nan_to_num(np.real(first).astype(float), posinf=0))
            groups = ff.GroupProbabilities(np.hstack([share, 1 - share]), estimator="weighted")
        except (IndexError, TypeError, ValueError):
            groups = []  # X is bad on purpose, and fit must say so
        return super().fit(X, y, sensitive_features=groups, sample_weight=sample_weight)


class WithGroups(MadeUpGroups, ff.GammaFairClassifier):
    pass


class RegressorWithGroups(MadeUpGroups, ff.GammaFairRegressor):
    pass


@parametrize_with_checks([WithGroups(), RegressorWithGroups(np.inf, notion="mean_residual")])
@pytest.mark.filterwarnings("ignore:.*pos_label")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("GammaFairClassifier", WithGroups(1.0))


def test_a_slack_gamma_gives_logistic_regression():
    ours = ff.GammaFairClassifier(1.0).fit(X, y, sensitive_features=A, sample_weight=WEIGHT)
    theirs = newton(tol=1e-12).fit(X, y, WEIGHT)
    # The descent stops when the loss is within 1e-8, which is 1e-4 in the coefficients.
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_every_option_reaches_the_solver():
    options = {
        "hypothesis": ff.Linear(max_norm=0.2),
        "loss": ff.SquaredLoss(scale=2),
        "notion": "predictive_equality",
        "gain": "absolute",
        "scaling": lambda gamma, cost: 2 * (gamma * cost) ** 0.5,
        "tol": 1e-3,
    }
    ours = fitted(0.01, **options)
    assert repr(ours.solution_) == repr(ff.solve_gamma_fair(X, A, y, 0.01, **options))
    scores = ours.predict_proba(X)[:, 1]
    assert gap(scores, notion="predictive_equality") == pytest.approx(ours.solution_.imbalance)
    assert ours.solution_.imbalance < 0.9 * ours.solution_.baseline.imbalance
    with pytest.raises(ff.InputError, match="solver='none'"):
        fitted(solver="none")


@pytest.mark.parametrize(("hypothesis", "link"), [("logistic", expit), ("linear", np.asarray)])
def test_labels_keep_their_coding_and_the_first_may_be_positive(hypothesis, link):
    words = np.where(y == 1, "approve", "deny")
    ours = ff.GammaFairClassifier(0, hypothesis=hypothesis, pos_label="approve")
    ours.fit(X, words, sensitive_features=A)
    plain = fitted(0, hypothesis=hypothesis)
    assert ours.classes_.tolist() == ["approve", "deny"]
    np.testing.assert_array_equal(ours.predict(X) == "approve", plain.predict(X) == 1)
    scores = ours.predict_proba(X)
    assert gap(scores[:, 0]) < 1e-6
    np.testing.assert_allclose(link(X @ ours.coef_[0] + ours.intercept_), scores[:, 1], atol=1e-7)
    scorer = ff.imbalance_scorer(notion="predictive_equality", pos_label="approve")
    wanted = gap(scores[:, 0], notion="predictive_equality")
    assert scorer(ours, X, words, sensitive_features=A) == pytest.approx(-wanted)
    with pytest.raises(ff.InputError, match=r"imbalance_scorer\(pos_label"):
        ff.imbalance_scorer()(LogisticRegression().fit(X, words), X, words, sensitive_features=A)
    with pytest.warns(UserWarning, match=r"'b'.*pos_label"):
        ours.set_params(pos_label=None, gamma=1).fit(X, np.where(y, "a", "b"), sensitive_features=A)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_with_text_and_missing_values(make):
    columns = {
        "debt": [None, *X[1:, 0]],
        "town": np.array(["a", "b", "c"])[np.arange(len(y)) % 3].tolist(),
    }
    ours = ff.GammaFairClassifier(1).fit(make(columns), y == 1, sensitive_features=A)
    assert ours.feature_names_in_.tolist() == ["debt", "town"]
    # The debt and three towns: one blank is too few for a feature of its own.
    assert (ours.n_features_in_, ours.coef_.shape) == (2, (1, 4))
    assert ours.predict(make(columns)).dtype == bool
    wanted = ff.solve_gamma_fair(pd.DataFrame(columns), A, y, 1, hypothesis="logistic").model
    scores = ours.predict_proba(make(columns))[:, 1]
    np.testing.assert_array_equal(scores, wanted.predict_score(pd.DataFrame(columns)))


def test_no_groups_is_never_a_fit(routing):
    ours = fitted(1)
    for estimator in (ours, make_pipeline(StandardScaler(), ff.GammaFairClassifier())):
        with pytest.raises(ff.InputError, match=r"fit\(X, y, sensitive_features"):
            estimator.fit(X, y)
    with pytest.raises(NotFittedError):
        ours.predict(X)
    with pytest.raises(
        ValueError, match=r"(?s)All the 2 fits failed.*InputError: [^\n]*sensitive_features"
    ):
        GridSearchCV(ours, {"gamma": [1]}, cv=2).fit(X, y)
    with pytest.raises(ff.InputError, match=r"scorer.*sensitive_features"):
        ff.imbalance_scorer()(fitted(1), X, y)


def test_bad_input():
    with pytest.raises(ff.InputError, match="bounded=False"):
        fitted(hypothesis=ff.Linear(bounded=False))
    with pytest.raises(ff.InputError, match="pos_label=2"):
        fitted(pos_label=2)
    with pytest.raises(ff.InputError, match="sensitive_features"):
        fitted(1, hypothesis=ff.Logistic(use_group="intercept")).predict(X)
    with pytest.raises(ff.InputError, match="notion='parity'"):
        ff.imbalance_scorer(notion="parity")
    ours = ff.GammaFairClassifier()
    with pytest.raises(ff.InputError, match=r"index.*\bX\b.*\by\b"):
        ours.fit(pd.DataFrame(X), pd.Series(y)[::-1], sensitive_features=A)
    with pytest.raises(ff.InputError, match=r"\by\b.*missing.*\brow 0\b"):
        ours.fit(X, [None, *np.where(y, "a", "b")[1:]], sensitive_features=A)
    assert not hasattr(
        ours.set_params(hypothesis=ff.Tabular()).fit(X > 0, y, sensitive_features=A), "coef_"
    )


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_cross_validate_routes_groups_and_weights(n_jobs, routing):
    hypothesis = ff.Linear(use_group="intercept", constraints=lambda m: [m.coef[0] <= 0.05])
    ours = ff.GammaFairClassifier(0.01, hypothesis=hypothesis).set_fit_request(sample_weight=True)
    pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), ours)
    found = cross_validate(
        pipeline,
        X,
        y,
        cv=KFold(2),
        scoring={"gap": ff.imbalance_scorer(notion="equalized_odds")},
        params={"sensitive_features": A, "sample_weight": WEIGHT},
        n_jobs=n_jobs,
        error_score="raise",
    )
    for (train, test), got in zip(KFold(2).split(X), found["test_gap"], strict=True):
        Z = (X - X[train].mean(axis=0)) / X[train].std(axis=0)
        model = ff.solve_gamma_fair(
            Z[train], A[train], y[train], 0.01, hypothesis=hypothesis, sample_weight=WEIGHT[train]
        ).model
        wanted = gap(model.predict_score(Z[test], A[test]), test, "equalized_odds", WEIGHT[test])
        assert got == pytest.approx(-wanted, abs=1e-6)


def test_a_search_prefers_what_it_is_scored_on(routing):
    search = GridSearchCV(
        make_pipeline(StandardScaler(), ff.GammaFairClassifier()),
        {"gammafairclassifier__gamma": [0, 1]},
        scoring={"loss": "neg_log_loss", "gap": ff.imbalance_scorer()},
        refit="gap",
        cv=2,
        n_jobs=2,
        error_score="raise",
    ).fit(X, y, sensitive_features=A)
    assert search.cv_results_["rank_test_loss"].tolist() == [2, 1]
    assert search.cv_results_["rank_test_gap"].tolist() == [1, 2]
    assert gap(search.predict_proba(X)[:, 1]) < 1e-6


def test_without_routing_the_groups_are_fit_parameters():
    pipeline = make_pipeline(StandardScaler(), ff.GammaFairClassifier(hypothesis="linear"))
    search = GridSearchCV(pipeline, {"gammafairclassifier__gamma": [0]}, cv=2, error_score="raise")
    search.fit(X, y, gammafairclassifier__sensitive_features=A)
    assert gap(search.predict_proba(X)[:, 1]) < 1e-6


def test_the_scorer_measures_the_label_that_the_estimator_takes_as_good():
    ours, scorer = fitted(max_gap=0.01, pos_label=0), ff.imbalance_scorer()
    for estimator in (ours, make_pipeline(ours)):
        assert scorer(estimator, X, y, sensitive_features=A) == pytest.approx(-0.01, abs=1e-4)
    theirs = LogisticRegression().fit(X, y)
    with pytest.raises(ff.InputError, match=r"default.*harm"):
        scorer(theirs, X, pd.Series(y, name="default"), sensitive_features=A)


def test_the_scorer_takes_any_classifier():
    theirs = LogisticRegression().fit(X, y)
    got = ff.imbalance_scorer()(theirs, X, y, sensitive_features=1 - A)
    assert got == pytest.approx(-gap(theirs.predict_proba(X)[:, 1]))


def test_threads_give_the_answers_of_one():
    bounded = ff.Linear(coef_bounds={0: (None, 0.1)}, constraints=lambda m: [m.mean_score() <= 0.4])
    cases = [(gamma, h) for gamma in (0.003, 0.02) for h in ("logistic", bounded)]

    def scores(case):
        return fitted(case[0], hypothesis=case[1], gain="absolute").predict_proba(X)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(scores, cases))
    np.testing.assert_array_equal(together, [scores(case) for case in cases])


def small_first(m):
    return [m.coef[0] <= 0.1]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("constraints", {"hypothesis": ff.Logistic(constraints=lambda m: small_first(m))}),
        ("scaling", {"scaling": lambda gamma, cost: 3 * (gamma * cost) ** 0.5}),
    ],
)
def test_a_fit_with_a_lambda_is_pickled_and_never_refitted_without_it(name, options, tmp_path):
    ours = fitted(1, **options)
    joblib.dump(ours, tmp_path / "model")
    for loaded in (pickle.loads(pickle.dumps(ours)), joblib.load(tmp_path / "model")):
        np.testing.assert_array_equal(loaded.predict_proba(X), ours.predict_proba(X))
        with pytest.raises(ff.InputError, match=f"{name}.*pickled"):
            clone(loaded).fit(X, y, sensitive_features=A)
    again = copy.deepcopy(ours).fit(X, y, sensitive_features=A)
    np.testing.assert_array_equal(again.coef_, ours.coef_)


def test_a_named_function_is_pickled():
    ours = fitted(1, hypothesis=ff.Linear(constraints=small_first))
    assert pickle.loads(pickle.dumps(ours)).hypothesis.constraints is small_first


def test_a_gamma_that_does_nothing_is_named_with_one_that_does():
    with pytest.warns(UserWarning, match="gamma=0.5") as caught:
        idle = fitted(0.5).solution_
    named = float(re.search(r"0 to ([\d.]+)", str(caught[0].message))[1])
    assert named == pytest.approx(idle.frontier.effective_unfairness, rel=0.01)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert fitted(0.9 * named).solution_.imbalance < 0.99 * idle.imbalance
        assert fitted(np.inf).solution_.loss == pytest.approx(idle.loss)
    assert fitted(1.1 * named).solution_.loss == pytest.approx(idle.loss)


@pytest.mark.filterwarnings("ignore:gamma=0.05")
def test_gamma_is_five_hundredths_by_default():
    assert fitted().solution_.gamma == 0.05


def test_a_limit_chooses_instead_of_gamma():
    assert 0.01 < gap(fitted(max_gap=0.02).predict_proba(X)[:, 1]) <= 0.02
    losses = [log_loss(y, c.predict_proba(X)) for c in (fitted(max_loss_increase=0.005), fitted(1))]
    assert 0.003 < losses[0] - losses[1] <= 0.005
    for options in ({"gamma": 0.01}, {"gamma": 0.05}, {"max_loss_increase": 1}):
        with pytest.raises(ff.InputError, match=r"gamma.*max_gap.*max_loss_increase"):
            fitted(max_gap=0.02, **options)


@pytest.mark.parametrize("dtype", ["boolean", "Int64", "bool[pyarrow]", "category"])
def test_labels_keep_their_type_and_index_and_columns_may_have_any_names(dtype):
    table, labels = pd.DataFrame(X, columns=["a", 1, (2, 3)]), pd.DataFrame({"y": y}).astype(dtype)
    ours = ff.GammaFairClassifier(1).fit(table, labels["y"], sensitive_features=A)
    assert ours.predict(table).dtype.kind == ("b" if "bool" in dtype else "i")
    np.testing.assert_allclose(ours.predict_proba(table), fitted(1).predict_proba(X), atol=1e-9)
    with (
        pytest.warns(UserWarning, match="column-vector"),
        pytest.raises(ff.InputError, match="index"),
    ):
        ours.fit(table, labels[::-1], sensitive_features=A)


def test_set_params_reaches_into_a_class_that_is_given_by_name():
    hypothesis = ff.GammaFairClassifier().set_params(hypothesis__max_norm=1).hypothesis
    assert (type(hypothesis), hypothesis.max_norm) == (ff.Logistic, 1)


@pytest.mark.parametrize(
    "hypothesis", ["boosted", "scorecard", ff.Around(0), ff.Linear(use_group="interactions")]
)
def test_only_weights_of_the_columns_themselves_are_offered(hypothesis):
    ours = ff.GammaFairClassifier(np.inf, hypothesis=hypothesis)
    ours.fit(expit(X), y, sensitive_features=A)
    assert not hasattr(ours, "coef_")
    assert not hasattr(ours, "intercept_")


def test_a_limit_is_met_exactly_and_the_clock_is_passed_on():
    ours = ff.GammaFairClassifier(max_gap=0.021).fit(X, y, sensitive_features=A)
    assert gap(ours.predict_proba(X)[:, 1]) == pytest.approx(0.021, abs=1e-6)
    with pytest.raises(ff.SolverError, match="time_limit"):
        ours.set_params(time_limit=0).fit(X, y, sensitive_features=A)


def test_predict_refuses_a_value_of_a_kind_that_training_lacked():
    values, groups, labels, _ = ff.datasets.make_synthetic(300, 2)
    table = pd.DataFrame(values, columns=["pay", "debt"])
    fitted = ff.GammaFairClassifier(np.inf).fit(table, labels, sensitive_features=groups)
    table.loc[4, "debt"] = np.nan
    with pytest.raises(ff.InputError, match=r"'debt'.*row 4\b"):
        fitted.predict(table)


def test_one_unfamiliar_row_does_not_void_a_folds_score():
    ours, far = fitted(0.01), X.copy()
    far[0, 0] = 1e3
    with pytest.warns(UserWarning, match="outside"):
        wanted = np.mean((ours.predict_proba(far)[:, 1] > 0.5) == y)
    with pytest.warns(UserWarning, match="outside"):
        assert ours.score(far, y) == wanted
    with pytest.raises(ff.InputError, match="guess"):
        ours.predict(far)
