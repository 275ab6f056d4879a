"""Constrained classes, judged by the row-by-row program, SLSQP and finite differences."""

import functools
import re

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from cvxpy.reductions.solvers.solving_chain import SolvingChain
from scipy import optimize
from scipy import sparse as sp
from scipy.special import expit

import fairfront as ff
from tests import oracles

N = 300
_Z, A, y, _ = ff.datasets.make_synthetic(N, 4, seed=3)
# Three numbers, a flag that is mostly on, and an even one.
Z = np.column_stack([_Z[:, :3], _Z[:, 2] + _Z[:, 3] > -1.6, _Z[:, 1] + _Z[:, 3] > 0])
WEIGHT = np.random.default_rng(0).integers(0, 4, N).astype(float)
SINGULAR = np.cov(Z[:4].T)
EXPOSURE = np.exp(Z[:, 2])
# The oracles see Z. The solver sees Z · UNITS + ORIGINS, and limits in those units.
UNITS = np.array([1e-7, 1e9, 1e4, -250, 1])
ORIGINS = np.array([0, 0, 1.7e9, 1000, 3])
X = Z * UNITS + ORIGINS


def both_ways(notion="equal_opportunity", weight=None):
    C = oracles.contrasts(A, y, notion, weight)[0]
    return np.vstack([C, -C])


def slope(loss_at, step):
    """The loss saved per unit, by a central difference."""
    return (loss_at(-step) - loss_at(step)) / (2 * step)


def halfway(X, hypothesis, **options):
    """A point strictly between the most accurate model and balance."""
    frontier = ff.trace_frontier(X, A, y, 3, hypothesis=hypothesis, gain="absolute", **options)
    result = frontier.select(max_gap=frontier.points[1].imbalance)
    assert 1e-4 < result.imbalance < result.baseline.imbalance
    return result


# Each takes coefficients in Z's units and a mean score, and moves its right side by d.
LIMITS = {
    "order": lambda w, mean, d: w[2] - w[0] <= -0.1 + d,
    "equality": lambda w, mean, d: w[0] + w[1] == 0.06 + d,
    "flags": lambda w, mean, d: w[3] - w[4] >= 0.45 - d,
    "volume": lambda w, mean, d: mean(None) <= 0.35 + d,
    "exposure": lambda w, mean, d: mean(EXPOSURE) <= 0.4 + d,
    "abs": lambda w, mean, d: cp.abs(w[1]) <= 0.01 + d,
    "norm1": lambda w, mean, d: cp.norm1(w) <= 0.2 + d,
    "norm2": lambda w, mean, d: cp.norm(w[:3] - 0.01) <= 0.1 + d,
    "max": lambda w, mean, d: cp.max(w) + cp.pos(-w[1]) <= 0.1 + d,
    "squares": lambda w, mean, d: cp.sum_squares(w) <= 0.01 + d,
    "variance": lambda w, mean, d: cp.quad_form(w, cp.psd_wrap(SINGULAR)) <= 0.004 + d,
    "concave": lambda w, mean, d: cp.quad_form(w, -sp.eye_array(5).tocsc()) >= -0.01 - d,
    "cone": lambda w, mean, d: cp.SOC(cp.Constant(0.05 + d), cp.hstack([w[0], w[1], w[2]])),
    "exp": lambda w, mean, d: cp.exp(-w[1]) <= 1.01 + d,
}
# The plain program is inaccurate with squares, so it gets the same sets as norms.
AS_NORMS = {
    "squares": lambda w, mean, d: cp.norm(w) <= (0.01 + d) ** 0.5,
    "concave": lambda w, mean, d: cp.norm(w) <= (0.01 + d) ** 0.5,
    "variance": lambda w, mean, d: cp.norm((Z[:4] - Z[:4].mean(0)) @ w) <= (0.012 + 3 * d) ** 0.5,
}


@pytest.mark.parametrize(
    ("name", "notion", "weight", "scale"),
    [(name, "equal_opportunity", None, 1) for name in LIMITS]
    + [
        ("exposure", "equalized_odds", WEIGHT, 1000),
        ("volume", "demographic_parity", WEIGHT, 1),
        ("equality", "predictive_equality", None, 0.01),
    ],
)
def test_own_constraints_and_their_prices_match_the_plain_program(name, notion, weight, scale):
    limit = LIMITS[name]
    hypothesis = ff.Linear(
        constraints=lambda m: {name: limit(cp.multiply(UNITS, m.coef), m.mean_score, 0)}
    )
    options = {"notion": notion, "sample_weight": weight, "loss": ff.SquaredLoss(scale=scale)}
    result = halfway(X, hypothesis, **options)

    def plain(d=0.0, more_gap=0.0):
        def limits(coef, intercept, scores):
            def mean(weights):
                w = (np.ones(N) if weight is None else weight) * (1 if weights is None else weights)
                return w / w.sum() @ scores

            return [AS_NORMS.get(name, limit)(coef, mean, d)]

        bound, C = result.imbalance + more_gap, both_ways(notion, weight)
        return scale * oracles.row_by_row(Z, y, C, bound, weight=weight, limits=limits)

    assert result.loss == pytest.approx(plain(), abs=1e-8 * scale)
    scores = result.model.predict_score(X)
    assert result.loss == pytest.approx(scale * oracles.squared_loss(scores, y, weight), rel=1e-9)
    prices = result.shadow_prices
    assert abs(prices[name]) > 0.01 * scale
    assert prices[name] == pytest.approx(slope(plain, 2e-5), rel=1e-3)
    assert prices["imbalance"] == pytest.approx(slope(lambda d: plain(0, d), 2e-5), rel=1e-3)


@pytest.mark.parametrize("kind", [ff.Linear, ff.Logistic])
@pytest.mark.parametrize(
    ("limit", "degree"),
    [
        (lambda w, u: w[1] - w[2] >= 0, 1),
        (lambda w, u: cp.abs(w[:2]) <= 0.03 / u, 1),
        (lambda w, u: cp.norm1(w) <= 0.1 / u, 1),
        (lambda w, u: cp.norm(w) <= 0.1 / u, 1),
        (lambda w, u: cp.sum_squares(w) <= 0.01 / u**2, 2),
        (lambda w, u: cp.square(w[1]) <= 0.0001 / u**2, 2),
        (lambda w, u: cp.quad_form(w, np.eye(5) + 0.5) <= 0.01 / u**2, 2),
        (lambda w, u: cp.quad_form(w, np.eye(5) + 0.5) + w[0] / u <= 0.01 / u**2, 2),
        (lambda w, u: cp.quad_form(w, -np.eye(5) - 0.5) - w[0] / u >= -0.01 / u**2, 2),
    ],
)
def test_units_change_nothing(limit, degree, kind):
    def solved(u):
        hypothesis = kind(constraints=lambda m: [limit(m.coef, u)])
        return ff.trace_frontier(Z * u, A, y, 2, hypothesis=hypothesis, gain="absolute").baseline

    wanted = solved(1.0)
    price = wanted.shadow_prices["constraints[0]"]
    assert np.max(price) > 0.01
    for unit in (1e-9, 1e9):
        got = solved(unit)
        assert got.loss == pytest.approx(wanted.loss, abs=1e-8)
        assert got.shadow_prices["constraints[0]"] / unit**degree == pytest.approx(price, rel=1e-3)


@pytest.mark.parametrize(
    "limit",
    [
        lambda w, c: cp.square(3 * w[0]) <= c,
        lambda w, c: cp.quad_over_lin(6 * w[0], 4) <= c,
        lambda w, c: cp.quad_form(w, np.diag([9.0, 0])) <= c,
        lambda w, c: cp.quad_form(w, np.diag([-9.0, 0])) >= -c,
    ],
)
def test_every_way_to_limit_a_square_has_the_price_of_the_closed_form(limit):
    two, c = Z[:, :2], 0.0009
    hypothesis = ff.Linear(constraints=lambda m: {"square": limit(m.coef, c)})
    baseline = ff.trace_frontier(two, A, y, 2, hypothesis=hypothesis).baseline
    rest = np.column_stack([np.ones(N), two[:, 1]])
    x, target = (v - rest @ np.linalg.lstsq(rest, v)[0] for v in (two[:, 0], y))
    coef = np.sign(x @ target) * c**0.5 / 3
    assert baseline.model.coef[0] == pytest.approx(coef, rel=1e-6)
    price = np.mean(x * (target - coef * x)) * coef / c
    assert baseline.shadow_prices["square"] == pytest.approx(price, rel=1e-4)


def test_a_quadratic_form_with_a_row_of_rounding_matches_the_plain_program():
    matrix = np.eye(5) + 0.5
    matrix[2] = matrix[:, 2] = [2e-17, -1e-15, 3e-31, -1e-16, -9e-16]
    hypothesis = ff.Linear(constraints=lambda m: [cp.quad_form(m.coef, matrix) <= 0.01])
    baseline = ff.trace_frontier(Z, A, y, 2, hypothesis=hypothesis).baseline

    def limits(coef, intercept, scores):
        rest = coef[[0, 1, 3, 4]]
        return [cp.norm(cp.hstack([rest, cp.sum(rest) / 2**0.5])) <= 0.1]

    wanted = oracles.row_by_row(Z, y, None, None, limits=limits)
    assert baseline.loss == pytest.approx(wanted, abs=1e-8)


@pytest.mark.parametrize(
    "square", [cp.sum_squares, lambda w: cp.square(w[0]), lambda w: cp.quad_form(w, np.eye(5) + 1)]
)
def test_a_limit_on_a_square_follows_its_parameter(square):
    most = cp.Parameter(nonneg=True, value=1e-3)
    p = ff.formulate(Z, A, y, hypothesis=ff.Linear(constraints=lambda m: [square(m.coef) <= most]))
    for value in (1e-3, 1e-4):
        most.value = value
        model = p.solve(cp.Problem(cp.Minimize(p.loss)))
        assert square(cp.Constant(model.coef)).value == pytest.approx(value, rel=1e-5)


def test_a_price_at_a_kink_is_the_saving_from_relaxing():
    # With no weight on x1, the two rows at the top tie at 1. Which one binds depends on its sign.
    x0 = np.append(np.clip(y + Z[:, 0] / 4, -1, 2)[2:], [6, 6])
    two = np.column_stack([x0, np.append((Z[:, 1] - y / 5)[2:], [-8, 8])])
    labels, groups = np.append(y[2:], [1, 1]), np.append(A[2:], [0, 1])
    hypothesis = ff.Linear(coef_bounds={1: (0, None)})
    baseline = ff.trace_frontier(two, groups, labels, 2, hypothesis=hypothesis).baseline

    def plain(d):
        return oracles.row_by_row(two, labels, None, None, limits=lambda w, b, s: [w[1] >= -d])

    relaxing, tightening = ((plain(0) - plain(d)) / d for d in (1e-4, -1e-4))
    assert tightening - relaxing > 0.1
    assert baseline.shadow_prices["x1 >= 0"] == pytest.approx(relaxing, abs=1e-3)


@pytest.mark.parametrize("kind", [ff.Linear, ff.Logistic])
@pytest.mark.parametrize(
    "limits",
    [
        lambda w, c: [w[0] <= c[0], 3 * w[0] <= 3 * c[1]],
        lambda w, c: [w[0] <= c[0], w[2] <= c[1], w[0] + w[2] <= 0.01 + c[2]],
        lambda w, c: [cp.norm(w) <= c[0], cp.norm(w) <= c[1]],
        lambda w, c: [w[0] == c[0], cp.abs(w[2]) <= c[1], w[0] + w[2] <= 0.01 + c[2]],
    ],
)
def test_limits_that_overlap_are_priced_at_what_each_alone_saves(kind, limits):
    def solved(caps):
        hypothesis = kind(max_norm=None, constraints=lambda m: limits(m.coef, caps))
        return ff.trace_frontier(Z, A, y, 2, hypothesis=hypothesis).baseline

    tight = solved(caps := np.full(3, 0.01))
    for k, price in enumerate(tight.shadow_prices.values()):
        saved = (tight.loss - solved(caps + 1e-4 * np.eye(3)[k]).loss) / 1e-4
        assert price == pytest.approx(saved, abs=1e-3)


def test_a_generator_of_constraints_with_a_variable_of_its_own():
    def limits(coef):
        most = cp.Variable()
        yield from (coef[2:] <= most, most <= 0.01, coef[4] >= 0)

    wide = np.column_stack([Z, 1 - Z[:, 4]])
    result = halfway(wide, ff.Linear(constraints=lambda m: limits(m.coef)))
    wanted = oracles.row_by_row(
        wide, y, both_ways(), result.imbalance, limits=lambda w, b, s: list(limits(w))
    )
    assert result.loss == pytest.approx(wanted, abs=1e-8)
    assert result.model.coef[2:].max() <= 0.01 + 1e-7
    assert result.shadow_prices["constraints[0]"].shape == (4,)


def in_units(k, low, high):
    """Bounds on Z's coefficient as bounds on X's."""
    return tuple(sorted([low / UNITS[k], high / UNITS[k]]))


def price_of(result, prefix):
    (price,) = [v for label, v in result.shadow_prices.items() if label.startswith(prefix)]
    return price


@pytest.mark.parametrize(
    ("k", "low", "high", "label"),
    [
        (0, -1e12, 0.02, "x0 <="),
        (1, -0.02, 1e12, "x1 >="),
        (2, 0.2, 0.2, "x2 =="),
        (3, 0.3, 5, "x3 <="),  # its unit is negative
        (4, 0.1, 5, "x4 >="),
    ],
)
def test_bounds_and_their_prices_match_the_plain_program(k, low, high, label):
    bounds = in_units(k, low, high)
    result = halfway(X, ff.Linear(coef_bounds={k: bounds}), sample_weight=WEIGHT)
    assert bounds[0] <= result.model.coef[k] <= bounds[1]
    at = min(low, high, key=abs)

    def plain(d):  # X's bound moves up by d / |unit|
        moved = at + d * np.sign(UNITS[k])
        C = both_ways(weight=WEIGHT)
        return oracles.row_by_row(
            Z, y, C, result.imbalance, weight=WEIGHT, limits=lambda w, b, s: [w[k] == moved]
        )

    assert result.loss == pytest.approx(plain(0), abs=1e-8)
    wanted = slope(plain, 2e-5) * abs(UNITS[k]) * (-1 if ">" in label else 1)
    assert price_of(result, label) == pytest.approx(wanted, rel=1e-3)


def spread(weight):
    return np.sqrt(np.cov(Z.T, aweights=weight, ddof=0).diagonal())


def test_max_norm_is_on_standardised_coefficients():
    result = halfway(X, ff.Linear(max_norm=0.1), sample_weight=WEIGHT)

    def plain(d):
        def limits(coef, intercept, scores):
            return [cp.norm(cp.multiply(spread(WEIGHT), coef)) <= 0.1 + d]

        C = both_ways(weight=WEIGHT)
        return oracles.row_by_row(Z, y, C, result.imbalance, weight=WEIGHT, limits=limits)

    assert result.loss == pytest.approx(plain(0), abs=1e-8)
    assert result.shadow_prices["max_norm"] == pytest.approx(slope(plain, 1e-4), rel=1e-3)


def slsqp(loss, notion, gap, d):
    """The logistic class under the four limits of the next test, each moved by its entry of d."""
    C, design = both_ways(notion, WEIGHT), np.column_stack([Z, np.ones(N)])
    constraints = [
        {"type": "ineq", "fun": lambda w: gap + d[0] - C @ expit(design @ w)},
        {"type": "ineq", "fun": lambda w: w[4] - 0.2 + d[1]},
        {"type": "ineq", "fun": lambda w: 0.7 + d[2] - np.linalg.norm(w[:5] * spread(WEIGHT))},
        {"type": "ineq", "fun": lambda w: -0.5 + d[3] - w[2] + w[0]},
        {"type": "eq", "fun": lambda w: w[3] - 0.9 - d[4]},
    ]
    found = optimize.minimize(
        lambda w: loss(expit(design @ w), y, WEIGHT),
        np.zeros(6),
        method="SLSQP",
        constraints=constraints,
        options={"ftol": 1e-13, "maxiter": 300},
    )
    assert found.success
    return found.fun


@pytest.mark.parametrize(
    ("loss", "oracle", "notion"),
    [
        (ff.LogLoss(), oracles.log_loss, "equal_opportunity"),
        (ff.LogLoss(scale=50), oracles.log_loss, "equalized_odds"),
        (ff.SquaredLoss(), oracles.squared_loss, "demographic_parity"),
    ],
)
def test_logistic_matches_slsqp(loss, oracle, notion):
    def limits(m):
        w = cp.multiply(UNITS, m.coef)
        return {"order": w[2] - w[0] <= -0.5, "fixed": w[3] == 0.9}

    hypothesis = ff.Logistic(coef_bounds={"x4": (0.2, None)}, max_norm=0.7, constraints=limits)
    result = halfway(X, hypothesis, loss=loss, notion=notion, sample_weight=WEIGHT)
    plain = functools.partial(slsqp, oracle, notion, result.imbalance)
    assert result.loss / loss.scale == pytest.approx(plain(np.zeros(5)), abs=1e-7)
    labels = ["imbalance", "x4 >= 0.2", "max_norm", "order", "fixed"]
    wanted = [slope(lambda d, e=e: plain(d * e), 1e-4) for e in np.eye(5)]
    assert np.abs(wanted).min() > 1e-4
    got = [result.shadow_prices[label] / loss.scale for label in labels]
    assert got == pytest.approx(wanted, rel=5e-3)


TABLE = pd.DataFrame(
    {
        "a": Z[:, 0],
        "b": Z[:, 1],
        "twin": 100 * Z[:, 1],
        "same": 3.0,
        "band": pd.qcut(Z[:, 2], 3, labels=["low", "mid", "top"]),
    }
)
ONE_HOT = pd.get_dummies(TABLE, dtype=float).to_numpy()


def test_collinear_columns_each_keep_their_own_limit():
    bounds = {
        "b": (0, None),
        "twin": (-2e-4, None),
        "band=low": (0, None),
        "band=top": (None, 0.05),
    }
    result = halfway(TABLE, ff.Linear(coef_bounds=bounds))

    def plain(d):
        def limits(w, b, s):
            return [w[1] >= -d[0], w[2] >= -2e-4 - d[1] / 100, w[4] >= -d[2], w[6] <= 0.05 + d[3]]

        return oracles.row_by_row(ONE_HOT, y, both_ways(), result.imbalance, limits=limits)

    assert result.loss == pytest.approx(plain(np.zeros(4)), abs=1e-8)
    wanted = np.array([slope(lambda d, e=e: plain(d * e), 1e-4) for e in np.eye(4)])
    got = [price_of(result, f"{name} ") for name in bounds]
    assert got == pytest.approx(wanted * [1, 100, 1, 1], rel=1e-3)


@pytest.mark.parametrize("kind", [ff.Linear, ff.Logistic])
def test_of_equivalent_coefficients_the_least_are_given(kind):
    def coef(bounds):
        return ff.solve_gamma_fair(TABLE, A, y, 1, hypothesis=kind(coef_bounds=bounds)).model.coef

    free = coef(None)
    assert coef({"a": (-100, None), "band=low": (-100, None)}) == pytest.approx(free, abs=1e-4)
    # These bounds rule out no scores: b's effect moves to its twin, and the levels rise together.
    moved = coef(dict.fromkeys(["b", "same", "band=low", "band=mid", "band=top"], (0, None)))
    wanted = [free[0], 0, free[2] + free[1] / 100, 0, *(free[4:] - free[4:].min())]
    assert moved == pytest.approx(wanted, abs=1e-4)


def test_the_intercept_is_in_the_users_units():
    hypothesis = ff.Linear(constraints=lambda m: [m.intercept == 0.1])
    result = halfway(Z + 5, hypothesis)

    def plain(d):
        return oracles.row_by_row(
            Z + 5, y, both_ways(), result.imbalance, limits=lambda w, b, s: [b == 0.1 + d]
        )

    assert result.model.intercept == pytest.approx(0.1, abs=1e-9)
    assert result.loss == pytest.approx(plain(0), abs=1e-8)
    assert result.shadow_prices["constraints[0]"] == pytest.approx(slope(plain, 1e-3), rel=1e-3)


def test_with_interactions_a_bound_holds_in_every_group():
    hypothesis = ff.Linear(use_group="interactions", coef_bounds={"x1": (-0.02, None)})
    result = halfway(Z[:, :2], hypothesis)
    wide = np.column_stack([Z[:, :2] * (A == 0)[:, None], Z[:, :2] * A[:, None], A])
    wanted = oracles.row_by_row(
        wide, y, both_ways(), result.imbalance, limits=lambda w, b, s: [w[[1, 3]] >= -0.02]
    )
    assert result.loss == pytest.approx(wanted, abs=1e-8)


def test_the_certificate_holds_for_the_constrained_class():
    gamma, (C, eta) = 0.02, oracles.contrasts(A, y)
    hypothesis = ff.Linear(coef_bounds={0: (0, None)}, max_norm=0.15)
    result = ff.solve_gamma_fair(X, A, y, gamma, hypothesis=hypothesis)
    C = C * np.sign(C @ result.baseline.model.predict_score(X))

    def limits(coef, intercept, scores):
        return [coef[0] >= 0, cp.norm(cp.multiply(spread(None), coef)) <= 0.15]

    def excess(point, gain):
        cost = oracles.row_by_row(Z, y, C, point.imbalance - gain, limits=limits) - point.loss
        return gain - np.sqrt(2 * gamma * max(cost, 0) / eta)

    gains = np.linspace(0.002, 0.05, 10)
    assert max(excess(result, gain) for gain in gains) <= result.certificate.max_violation <= 1e-4
    assert max(excess(result.baseline, gain) for gain in gains) > 1e-3


@pytest.mark.parametrize(("kind", "link"), [(ff.Linear, np.asarray), (ff.Logistic, expit)])
def test_balance_out_of_reach_gives_the_least_imbalanced(kind, link):
    proxy = (A + Z[:, 1] / 3)[:, None]
    hypothesis = kind(coef_bounds={0: (0.1, None)}, constraints=lambda m: [m.intercept == 0.3])
    result = ff.solve_gamma_fair(proxy, A, y, 0, hypothesis=hypothesis)
    least = np.max(both_ways() @ link(0.3 + 0.1 * proxy[:, 0]))
    assert result.imbalance == pytest.approx(least, abs=2e-6)
    assert result.notes[0].code == "balance_out_of_reach"


@pytest.mark.parametrize("least", [0, 0.02])
@pytest.mark.parametrize(("kind", "link"), [(ff.Linear, np.asarray), (ff.Logistic, expit)])
def test_prices_at_the_frontiers_corner_are_the_slopes_inside_it(kind, link, least):
    proxy = y + 0.5 * A + Z[:, 1] / 10
    pinned = kind(coef_bounds={0: (least, None)}, constraints=lambda m: [m.intercept == 0.3])
    result = ff.solve_gamma_fair(proxy[:, None], A, y, 0, hypothesis=pinned, loss="squared")
    scores = [link(0.3 + w * proxy) for w in (least, least + 1e-6)]
    losses = [np.mean((h - y) ** 2) for h in scores]
    gaps = [np.max(both_ways() @ h) for h in scores]
    assert result.imbalance == pytest.approx(gaps[0], abs=1e-6)
    prices = result.shadow_prices
    assert prices["imbalance"] == pytest.approx(-np.diff(losses)[0] / np.diff(gaps)[0], rel=1e-3)
    assert prices[f"x0 >= {least}"] == pytest.approx(0, abs=1e-5)


def test_a_corner_is_priced_when_a_constraint_has_its_own_variable():
    proxy = y + 0.5 * A + Z[:, 1] / 10

    def limits(m):
        return [m.intercept == 0.3, m.coef[0] == 0.02 + cp.Variable(nonneg=True)]

    plain = ff.Linear(coef_bounds={0: (0.02, None)}, constraints=lambda m: [m.intercept == 0.3])
    wanted, found = (
        ff.solve_gamma_fair(proxy[:, None], A, y, 0, hypothesis=kind).shadow_prices["imbalance"]
        for kind in (plain, ff.Linear(constraints=limits))
    )
    assert found == pytest.approx(wanted, rel=1e-3)


def conflict(error):
    """The limits that an error names, of all those that the tests below set."""
    return re.findall(r"x\d [<>]= [-\de.]*\d|max_norm|idle|tiny|\[0, 1\]", str(error.value))


@pytest.mark.parametrize("kind", [ff.Linear, ff.Logistic])
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"coef_bounds": {0: (0, None), 1: (2, 1)}}, ["x1 >= 2", "x1 <= 1"]),
        ({"coef_bounds": {1: (1e-10, None), "x1": (None, 0)}}, ["x1 >= 1e-10", "x1 <= 0"]),
        (
            {"coef_bounds": {0: (0, None), 4: (0.5, None)}, "max_norm": 0.1},
            ["x4 >= 0.5", "max_norm"],
        ),
        (
            {
                "coef_bounds": dict.fromkeys(range(5), (0, None)),
                "constraints": lambda m: {"idle": m.coef[0] <= 1e9, "tiny": m.coef[1] <= -1e-11},
            },
            ["x1 >= 0", "tiny"],
        ),
    ],
)
def test_an_empty_class_names_the_conflict(kind, options, named):
    with pytest.raises(ff.InfeasibleError) as error:
        ff.solve_gamma_fair(X, A, y, 0.05, hypothesis=kind(**options))
    assert conflict(error) == named


def test_a_conflict_with_the_range_of_scores_is_named():
    hypothesis = ff.Linear(coef_bounds={0: (0, None), 4: (0, None), 1: (1e-9, None)})
    with pytest.raises(ff.InfeasibleError) as error:
        ff.solve_gamma_fair(X, A, y, 0.05, hypothesis=hypothesis)
    assert conflict(error) == ["x1 >= 1e-09", "[0, 1]"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coef_bounds": {"twim": (0, 1)}}, "'twim'(?!.*'same').*'twin'"),
        ({"coef_bounds": {"band": (0, 1)}}, "'band'(?!.*'same').*'band=low'.*'band=mid'"),
        ({"coef_bounds": {7: (0, 1)}}, r"\b7\b.*\b0\b.*\b6\b"),
        ({"coef_bounds": {True: (0, 1)}}, "True"),
        ({"constraints": lambda m: [m.coef_of("twim") >= 0]}, "'twim'(?!.*'same').*'twin'"),
        ({"constraints": lambda m: [m.coef["a"] >= 0]}, r"m.coef_of\(name\)"),
        ({"constraints": lambda m: [0 <= m.coef[0] <= 1]}, "constraints.*<=.*>=.*=="),
        ({"constraints": lambda m: [m.coef[0] > 0]}, "constraints.*<=.*>=.*=="),
        ({"constraints": lambda m: [cp.abs(m.coef[0]) >= 1]}, r"constraints\[0\].*convex"),
        ({"constraints": lambda m: None}, r"constraints\[0\].*None"),
        ({"constraints": lambda m: [m.coef[0] <= np.nan]}, r"constraints\[0\].*missing|NaN"),
        ({"constraints": lambda m: [m.coef[0] <= np.inf]}, r"constraints\[0\].*infinite"),
        ({"constraints": lambda m: [m.coef[0] <= cp.Parameter()]}, r"constraints\[0\].*Parameter"),
        ({"constraints": lambda m: [m.coef[0] == cp.Variable(integer=True)]}, "integer.*formulate"),
        ({"constraints": lambda m: {"imbalance": m.coef[0] >= 0}}, "'imbalance'"),
        ({"constraints": lambda m: [m.mean_score([1, 2]) <= 1]}, r"mean_score.*\b2\b"),
        ({"constraints": lambda m: [m.mean_score(y - y.mean()) <= 1]}, "mean_score.*zero"),
        ({"constraints": lambda m: [m.mean_score(np.zeros(N)) <= 1]}, "mean_score.*zero"),
        ({"max_norm": 1}, "solver='OSQP'.*max_norm"),
    ],
)
def test_refused_before_any_solve(options, message, monkeypatch):
    monkeypatch.setattr(SolvingChain, "solve_via_data", lambda *_, **__: pytest.fail("solved"))
    with pytest.raises(ff.InputError, match=message):
        ff.solve_gamma_fair(TABLE, A, y, 0.05, hypothesis=ff.Linear(**options), solver="OSQP")


@pytest.mark.parametrize("budget", [500, 1150])
def test_an_empty_class_is_recognised_among_one_hot_columns(budget):
    table, sex, rich = ff.datasets.load_adult(raw=True)
    table = table[["age", "education-num", "hours-per-week", "occupation", "marital-status"]]
    at_risk = 200.0 * table["hours-per-week"] * (1 - rich)

    def limits(m):  # at this volume the least that can be at risk is 1,204
        spent = at_risk.mean() * m.mean_score(at_risk)
        return {"volume": m.mean_score() >= 0.27, "budget": spent <= budget}

    signs = dict.fromkeys(range(3), (0, None))
    hypothesis = ff.Linear(coef_bounds=signs, constraints=limits)
    with pytest.raises(ff.InfeasibleError, match=r"volume\W+budget.*\[0, 1\]"):
        ff.solve_gamma_fair(table, sex, rich, 0.005, hypothesis=hypothesis)


def test_logistic_has_no_mean_score():
    hypothesis = ff.Logistic(constraints=lambda m: [m.mean_score() <= 0.3])
    with pytest.raises(ff.InputError, match=r"mean_score.*logistic"):
        ff.solve_gamma_fair(X, A, y, 0.05, hypothesis=hypothesis)


@pytest.mark.parametrize("kind", [ff.Linear, ff.Logistic])
def test_raw_adult_under_signs_and_an_equality(kind, tmp_path):
    table, sex, rich = ff.datasets.load_adult(raw=True)
    hypothesis = kind(
        coef_bounds={"age": (None, 0), "hours-per-week": (0, None)},
        constraints=lambda m: [m.coef_of("relationship=Husband") == m.coef_of("relationship=Wife")],
    )
    ff.save(
        ff.solve_gamma_fair(table, sex, rich, 0, hypothesis=hypothesis), tmp_path / "adult.json"
    )
    result = ff.load(tmp_path / "adult.json")
    coef = dict(zip(result.model.feature_names, result.model.coef, strict=True))
    assert -1e-9 < coef["age"] <= 0 <= coef["hours-per-week"]
    assert coef["relationship=Husband"] == pytest.approx(coef["relationship=Wife"], abs=1e-8)
    scores = result.model.predict_score(table)
    loss = oracles.squared_loss if kind is ff.Linear else oracles.log_loss
    assert result.loss == pytest.approx(loss(scores, rich), abs=1e-9)
    assert abs(oracles.contrasts(sex, rich)[0] @ scores) <= 1e-6
    assert not {"failed_point", "unresolved_columns"} & {note.code for note in result.notes}


@pytest.mark.parametrize("seed", [7, 12, 14])
def test_a_ball_on_which_the_solver_stalls(seed):
    rng, n = np.random.default_rng(seed), 1500
    age, priors = 18 + rng.gamma(2, 8, n), rng.geometric(0.25, n)
    table = pd.DataFrame({"age": age, "band": pd.cut(age, [0, 25, 45, 200]), "priors": priors})
    label = rng.random(n) < 1 / (1 + np.exp(-(0.7 + 0.17 * priors - 0.045 * age)))
    ball = ff.Logistic(max_norm=0.4)
    found = ff.trace_frontier(
        table, rng.integers(2, size=n), label, 2, hypothesis=ball, gain="absolute"
    )

    rows = pd.get_dummies(table).to_numpy(float)
    coef = cp.Variable(rows.shape[1])
    z = (rows - rows.mean(axis=0)) / rows.std(axis=0) @ coef + cp.Variable()
    plain = cp.Problem(cp.Minimize(cp.sum(cp.logistic(z)) - label @ z), [cp.norm(coef) <= 0.4])
    assert found.baseline.loss == pytest.approx(plain.solve("CLARABEL") / n, abs=1e-7)
