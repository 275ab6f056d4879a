"""The ball: its quick solver against the cone program, and its radius by cross-validation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import fairfront as ff
from fairfront.solvers import backend as solvers
from tests.test_storage import document_of

CLASSES = [ff.Linear, ff.Logistic]


def noisy(n, width=25, seed=0):
    """Three columns matter, and the others invite overfitting."""
    rng = np.random.default_rng(seed)
    A, X = rng.integers(0, 2, n), rng.normal(size=(n, width))
    X[:, 0] += A
    return X, A, 1 * (rng.logistic(size=n) < X[:, :3] @ [1, -1, 0.5] - 0.5)


def choice_of(result):
    (note,) = [note for note in result.notes if note.code == "max_norm_cv"]
    return note.fields


def radius_of(result):
    return choice_of(result)["radius"]


def by_cv(kind, data, gamma=np.inf, sample_weight=None, **limits):
    hypothesis = kind(max_norm="cv", **limits)
    return ff.solve_gamma_fair(*data, gamma, hypothesis=hypothesis, sample_weight=sample_weight)


@pytest.mark.parametrize("n_groups", [2, 3])
@pytest.mark.parametrize("limited", ["ball", "bounds", "both"])
@pytest.mark.parametrize("kind", CLASSES)
def test_the_active_set_method_agrees_with_the_cone_program(kind, limited, n_groups, monkeypatch):
    X, A, y, _ = ff.datasets.make_synthetic(400, 4, n_groups=n_groups)
    X = pd.DataFrame(X * [1, 1e4, 1e-3, 1]).add_prefix("x").assign(one=1.0)
    X["town"] = np.array(["a", "b", "c"])[np.digitize(X.x3, [-0.5, 0.5])]  # collinear levels
    bounds = {"x0": (None, 0.01), "x1": (1e-6, 1e-6), "town=a": (0.02, None), "town=c": (None, 0)}
    hypothesis = kind(
        max_norm=None if limited == "bounds" else {ff.Linear: 0.1, ff.Logistic: 0.5}[kind],
        coef_bounds=None if limited == "ball" else bounds,
    )

    def solved(solver):
        options = {"hypothesis": hypothesis, "gain": "absolute", "solver": solver}
        return ff.solve_gamma_fair(X, A, y, np.inf, **options)

    quick = solved(None)
    monkeypatch.setattr("fairfront.solvers.active_set.ActiveSet.solve", lambda *_: None)
    cone = solved("CLARABEL")
    assert quick.loss == pytest.approx(cone.loss, abs=1e-7)
    assert quick.model.coef == pytest.approx(cone.model.coef, rel=2e-3, abs=1e-4)
    assert quick.shadow_prices == pytest.approx(cone.shadow_prices, rel=2e-3, abs=1e-6)
    fair = [min(r.frontier.points, key=lambda p: abs(p.imbalance)) for r in (quick, cone)]
    assert fair[0].loss == pytest.approx(fair[1].loss, abs=1e-7)


def test_a_ball_is_a_ridge_penalty():
    X, A, y = noisy(300)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    ridge = LogisticRegression(C=0.05, tol=1e-10).fit(X, y).coef_[0]
    radius = np.linalg.norm(ridge)
    result = ff.solve_gamma_fair(X, A, y, np.inf, hypothesis=ff.Logistic(max_norm=radius))
    assert result.model.coef == pytest.approx(ridge, abs=1e-5)
    assert result.shadow_prices["max_norm"] == pytest.approx(radius / (0.05 * 300), rel=1e-3)


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("kind", CLASSES)
def test_a_huge_ball_is_no_limit(kind, solver):
    data = noisy(200, 3)
    free = ff.solve_gamma_fair(*data, 0.05, hypothesis=kind())
    loose = ff.solve_gamma_fair(*data, 0.05, hypothesis=kind(max_norm=1e12), solver=solver)
    assert loose.loss == pytest.approx(free.loss, abs=1e-5)


def test_the_radius_is_nearly_the_best_for_new_rows():
    data, (new, _, labels) = noisy(200), noisy(20_000, seed=1)

    def held_out(radius):
        hypothesis = ff.Logistic(max_norm=radius)
        model = ff.solve_gamma_fair(*data, np.inf, hypothesis=hypothesis).model
        return log_loss(labels, model.predict_score(new))

    found = held_out("cv")
    assert found < 1.02 * min(map(held_out, [0.5, 0.75, 1, 1.25, 1.5]))
    assert found < 0.97 * held_out(None)


@pytest.mark.parametrize("kind", CLASSES)
def test_the_radius_is_held_fixed_and_the_question_is_kept(kind, tmp_path):
    data = noisy(150, 8)
    result = by_cv(kind, data, 0.05)
    fixed = ff.solve_gamma_fair(*data, 0.05, hypothesis=kind(max_norm=radius_of(result)))
    assert result.model.coef == pytest.approx(fixed.model.coef, abs=1e-12)
    ff.save(result, tmp_path / "result.json")
    loaded = ff.load(tmp_path / "result.json")
    assert radius_of(loaded) == radius_of(result)
    asked = document_of(loaded, tmp_path)["content"]["frontier"]["settings"]["hypothesis"]
    assert asked["kind"] == kind.__name__.lower()
    assert kind(**asked["params"]) == kind(max_norm="cv")


@pytest.mark.parametrize("kind", CLASSES)
def test_the_radius_leaves_room_for_the_other_limits(kind):
    X, _, _ = data = noisy(150, 5)
    least = {ff.Linear: 0.1, ff.Logistic: 3}[kind]
    bounded = by_cv(kind, data, coef_bounds={4: (least, None)})
    assert radius_of(bounded) >= least * X[:, 4].std()


def test_constraints_of_your_own_hold_in_the_folds_too():
    data, unbounded = noisy(60, 3), partial(ff.Linear, bounded=False)
    bounded = by_cv(unbounded, data, coef_bounds={1: (0.1, None)})
    own = by_cv(unbounded, data, constraints=lambda m: [m.coef[1] >= 0.1])
    assert radius_of(own) == radius_of(bounded)
    with pytest.raises(ff.InfeasibleError, match=r"constraints\[0\].*constraints\[1\]") as caught:
        by_cv(ff.Linear, data, constraints=lambda m: [m.coef[0] >= 1, m.coef[0] <= 0])
    assert "max_norm" not in str(caught.value)


def test_weights_count_and_units_do_not():
    X, A, y = noisy(400, 5)
    shuffled = np.where(np.arange(400) < 200, y, np.roll(y, 1))
    real = np.where(np.arange(400) < 200, 1, 1e-6)
    radius = radius_of(by_cv(ff.Logistic, (X, A, shuffled), sample_weight=real))
    assert radius > 2 * radius_of(by_cv(ff.Logistic, (X, A, shuffled), sample_weight=1 - real))
    moved = (X * [1e6, 1, 1e-6, 1, 1] + 1e3, A, shuffled)
    assert radius_of(by_cv(ff.Logistic, moved, sample_weight=7 * real)) == radius


def test_dask_draws_the_rows_that_memory_does(monkeypatch):
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr("fairfront.data.sampling.MOST_ROWS", 1000)
    data = noisy(3000, 4)
    here = by_cv(ff.Linear, data)
    there = by_cv(ff.Linear, [da.from_array(part, chunks=700) for part in data])
    assert radius_of(there) == radius_of(here)
    assert choice_of(there)["rows"] == choice_of(here)["rows"] < 3000


def test_too_few_rows_for_the_folds():
    X, A = np.arange(40.0)[:, None], np.arange(40) % 2
    with pytest.raises(ff.InputError, match=r"max_norm='cv'.*\b5\b.*\b4\b.*y = 1"):
        by_cv(ff.Logistic, (X, A, 1 * (np.arange(40) < 4)))
    with pytest.raises(ff.InputError, match=r"max_norm='auto'.*'cv'"):
        ff.Linear(max_norm="auto")
    with pytest.raises(ff.InputError, match=r"max_norm='best'.*'cv'"):
        ff.Around("score", max_norm="best")


def by_default(data, **limits):
    return ff.solve_gamma_fair(*data, np.inf, hypothesis=ff.Logistic(**limits))


def test_logistic_is_regularised_by_default_only_where_rows_are_few():
    few, many = noisy(150), noisy(400, 3)
    assert by_default(few).model.coef == pytest.approx(by_cv(ff.Logistic, few).model.coef)
    for data, limits in [(few, {"max_norm": None}), (many, {})]:
        plain = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(*data[::2])
        assert by_default(data, **limits).model.coef == pytest.approx(plain.coef_[0], abs=1e-3)


@pytest.mark.parametrize("positives", [2, 4, 5])
def test_the_default_fits_a_tiny_table_that_one_column_separates(positives):
    X, A, y = np.arange(12.0)[:, None], np.arange(12) % 2, 1 * (np.arange(12) < positives)
    result = by_default((X, A, y))
    assert 0 < -result.model.coef[0] * X.std() <= radius_of(result) * (1 + 1e-6)
    assert by_default((X, A, y), coef_bounds={0: (1, None)}).model.coef[0] >= 1


def test_a_time_limit_ends_the_search_for_a_radius(monkeypatch):
    def too_late(fold, radius):
        raise solvers.TimeLimitError("The time is up.")

    monkeypatch.setattr("fairfront.models.limits._Fold.held_out_loss", too_late)
    with pytest.raises(solvers.TimeLimitError):
        by_cv(ff.Logistic, noisy(100, 3))
