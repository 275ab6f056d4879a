"""Columns far from zero, small differences and outliers: a right answer, or no claim to one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import fairfront as ff

N = 200
_RNG = np.random.default_rng(0)
A, DEBT = _RNG.integers(0, 2, N), _RNG.integers(5, 60, N)
WAIT = _RNG.integers(0, 100, N) + 20 * A
y = 1 * (_RNG.logistic(size=N) < (WAIT - 60) / 15 - (DEBT - 32) / 15)
START = _RNG.random(N)
CLASSES = [ff.Linear(), ff.Logistic()]


def fit(columns, hypothesis, gamma=0.05):
    return ff.solve_gamma_fair(np.column_stack(columns), A, y, gamma, hypothesis=hypothesis)


def unresolved(result):
    return [note.fields["columns"] for note in result.notes if note.code == "unresolved_columns"]


@settings(max_examples=16)
@given(
    hypothesis=st.sampled_from([*CLASSES, ff.Linear(coef_bounds={0: (0, None)})]),
    span=st.sampled_from([10**3, 10**8, 3 * 10**10]),
    shifts=st.tuples(*[st.sampled_from([0, -(10**9), 17 * 10**11, 17 * 10**14])] * 3),
)
def test_shifting_columns_changes_nothing(hypothesis, span, shifts):
    start = (START * span).astype(np.int64)
    shifted = np.array([DEBT, start, start + WAIT]) + np.array(shifts)[:, None]
    plain, far = fit([DEBT, start, WAIT], hypothesis, np.inf), fit([*shifted], hypothesis, np.inf)
    assert far.certificate.scope == "global"
    assert far.loss == pytest.approx(plain.loss, abs=1e-6)
    scores = plain.model.predict_score(np.column_stack([DEBT, start, WAIT]))
    assert far.model.predict_score(shifted.T) == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("hypothesis", CLASSES)
def test_fractions_far_from_zero_keep_their_difference(hypothesis):
    start = 1.7e9 + 3e7 * START
    found = fit([DEBT, start, start + WAIT / 1000], hypothesis)
    assert found.loss == pytest.approx(fit([DEBT, START, WAIT], hypothesis).loss, abs=1e-4)


@pytest.mark.parametrize("hypothesis", CLASSES)
def test_a_few_whole_steps_far_from_zero_are_not_a_constant(hypothesis):
    found = fit([DEBT, WAIT // 40 + 17 * 10**14], hypothesis)
    assert found.loss == pytest.approx(fit([DEBT, WAIT // 40], hypothesis).loss, abs=1e-7)


@pytest.mark.parametrize("hypothesis", [*CLASSES, ff.Linear(bounded=False)])
@pytest.mark.parametrize("gamma", [0.001, np.inf])
def test_a_difference_too_small_to_fit_voids_the_global_claim(hypothesis, gamma, tmp_path):
    start = 17 * 10**14 + (START * 3e13).astype(np.int64)  # a year of microseconds
    result = fit([DEBT, start, start + WAIT], hypothesis, gamma)
    assert unresolved(result) == [["x1", "x2"]]
    assert result.certificate.scope == "local"
    assert abs(result.imbalance) <= result.certificate.global_violation + 1e-6 < np.inf
    ff.save(result.frontier, tmp_path / "frontier.json")
    assert ff.load(tmp_path / "frontier.json").select(gamma).certificate == result.certificate


@pytest.mark.parametrize("shift", [0, 1e9])
def test_a_dependency_that_is_exact_but_for_rounding_draws_no_warning(shift):
    a, b = START + shift, WAIT / 70 + shift
    result = fit([a, b, a / 3 + b], ff.Linear())
    assert (result.certificate.scope, unresolved(result)) == ("global", [])
    assert result.loss == pytest.approx(fit([START, WAIT], ff.Linear()).loss, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_sign_limits_on_separable_rows_with_an_outlier(seed):
    X = np.random.default_rng(seed).normal(size=(30, 4))
    labels = 1 * (X @ [4, 1, 1, 1] > 0)
    X[labels.argmax(), 0] = 3e5
    bounds = [(0, None)] * 3 + [(None, 0)]
    signs = ff.Logistic(max_norm=None, coef_bounds=dict(enumerate(bounds)))
    result = ff.solve_gamma_fair(X, np.arange(30) % 2, labels, np.inf, hypothesis=signs)
    # Any positive first coefficient settles the outlier, so the other rows give the least loss.
    rest = np.delete((2 * labels - 1)[:, None] * np.c_[X, np.ones(30)], labels.argmax(), axis=0)
    best = optimize.minimize(
        lambda w: np.logaddexp(0, -rest @ w).sum() / 30,
        np.zeros(5),
        bounds=[*bounds, (None, None)],
        tol=1e-14,
    )
    assert result.loss == pytest.approx(best.fun, abs=1e-6)


@pytest.mark.parametrize(
    ("span", "most", "scope"),
    [(1e6, None, "global"), (3e10, None, "local"), (3e10, 1e-9, "global")],
)
def test_a_cone_solver_is_not_trusted_with_a_faint_difference(span, most, scope):
    start = (START * span).astype(np.int64)
    columns = [DEBT, start, start + WAIT]
    bounds = {2: (most and -most, most)}
    found = fit(
        columns, ff.Linear(constraints=lambda m: [m.coef[0] >= 0], coef_bounds=bounds), 0.01
    )
    exact = fit(columns, ff.Linear(coef_bounds=bounds | {0: (0, None)}), 0.01)
    assert (found.certificate.scope, exact.certificate.scope) == (scope, "global")
    assert ("faint_combination" in [note.code for note in found.notes]) == (scope == "local")
    assert scope == "local" or found.loss == pytest.approx(exact.loss, abs=1e-5)
