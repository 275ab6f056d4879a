"""The tightened global bound of the logistic class, against grids and many descents."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

import fairfront as ff
from fairfront.linalg.matrix import Matrix
from fairfront.models.logistic import LogisticOracle
from fairfront.models.logistic.bounds import Design, RowTerms, tighten


def term(z, label, mu):
    return np.logaddexp(0, z) - label * z + mu * expit(z)


@pytest.mark.parametrize("envelope", [False, True])
def test_parabolas_lie_under_each_term_and_near_it(envelope):
    rng, n = np.random.default_rng(0), 3000
    z, label, mu = 3 * rng.normal(size=n), rng.random(n).round(), 6 * rng.normal(size=n)
    down, up = 10 ** rng.uniform(-1, 1.5, (2, n))
    terms = RowTerms(label, mu, envelope)
    value, slope, _ = terms.at(z)
    share = np.linspace(0.02, 1, 400)[:, None]
    move = np.vstack([-share * down, share * up])
    there = terms.at(z + move)[0]
    if envelope:
        assert (there <= term(z + move, label, mu) + 1e-12).all()
    else:
        np.testing.assert_allclose(there, term(z + move, label, mu), atol=1e-12)
    best = (2 * (there - value - slope * move) / move**2).min(axis=0)
    slack = best - terms.curvature(z, down, up)
    assert slack.min() > -1e-8
    assert np.median(slack) < 1e-3


def problem(seed, rare_level):
    """A few clumps under high prices, and six starts."""
    rng, n = np.random.default_rng(seed), 8
    rows = np.c_[np.ones(n), 2 * rng.normal(size=n)]
    label = np.array([0.5, 0.5, 0, 1, 1, 1, 1, 1])
    mu = 8 * label * rng.normal(size=n)
    if rare_level:  # one row with a column to itself, along which the envelope is flat
        rows, mu[-1] = np.c_[rows, np.arange(n) == n - 1], 3 * (seed % 2)
    return rows, rng.dirichlet(np.full(n, 3)), label, mu, 3 * rng.normal(size=(6, rows.shape[1]))


def descend(rows, weight, terms, start):
    def objective(w):
        value, slope, _ = terms.at(rows @ w)
        return weight @ value, (weight * slope) @ rows

    return minimize(objective, start, jac=True, options={"gtol": 1e-11})


@pytest.mark.parametrize("rare_level", [False, True])
def test_the_bound_is_under_every_basin_whichever_it_starts_from(rare_level):
    closed = rivals = 0
    for seed in (*range(20), 81, 88, 97):  # the last three have several basins
        rows, weight, label, mu, starts = problem(seed, rare_level)
        terms = RowTerms(label, mu)
        ends = sorted((descend(rows, weight, terms, w) for w in starts), key=lambda end: end.fun)
        relaxed = descend(rows, weight, RowTerms(label, mu, envelope=True), ends[0].x)
        design = Design.of([Matrix.of(rows)], np.eye(1 + rows.shape[1])[:, 1:])
        bounds = [tighten(design, weight, terms, end.x, relaxed.x) for end in (ends[0], ends[-1])]
        assert max(bounds) <= weight @ term(rows @ ends[0].x, label, mu) + 1e-8
        closed += relaxed.fun + 1e-4 < ends[0].fun < bounds[0] + 1e-7
        rivals += ends[-1].fun > ends[0].fun + 1e-4 and max(bounds) > -np.inf
    assert closed >= 3
    assert rivals >= 3


def test_tightening_proves_what_the_envelope_alone_cannot(monkeypatch):
    rng, n = np.random.default_rng(0), 3000
    A = rng.random(n) < 0.3
    X = rng.normal(size=(n, 4)) + np.outer(A, [-0.6, 0, 0, 0.6])
    y = rng.random(n) < expit(X @ [0.8, 0.5, 0.4, 0])
    tight = ff.solve_gamma_fair(X, A, y, 0.005, hypothesis="logistic", gain="absolute")
    monkeypatch.setattr(LogisticOracle, "can_tighten", False)
    plain = ff.solve_gamma_fair(X, A, y, 0.005, hypothesis="logistic", gain="absolute")
    assert (tight.certificate.scope, plain.certificate.scope) == ("global", "local")
    assert tight.certificate.global_violation <= 1e-4 < 1e-3 < plain.certificate.global_violation
    assert tight.imbalance == pytest.approx(plain.imbalance, abs=2e-4)
