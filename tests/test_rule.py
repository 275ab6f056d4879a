"""The rule, the scalings and the bounds, apart from any solving."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fairfront as ff
from fairfront.frontier.certificate import Curve, fair_limit, violation
from fairfront.frontier.rule import Rule, effective_unfairness
from fairfront.solvers.target import Support

# On a coarse lattice, so that no draw lands within rounding of the rule's boundary.
points = st.builds(
    ff.Point,
    st.integers(0, 300).map(lambda k: k / 1000),
    st.integers(-50, 50).map(lambda k: k / 100),
)
gammas = st.sampled_from([0, 0.00137, 0.0173, 0.191, 1.03, math.inf])
gains = st.sampled_from(["directed", "absolute"])
ETA = 0.0731
SQUARED = ff.SquaredLoss().scaling(ETA)


def by_the_book(challenger, incumbent, gamma, gain):
    if incumbent.imbalance == 0:
        return False
    sign = math.copysign(1, incumbent.imbalance)
    left = sign * challenger.imbalance if gain == "directed" else abs(challenger.imbalance)
    cost = max(challenger.loss - incumbent.loss, 0)
    return abs(incumbent.imbalance) - left > (math.sqrt(2 * gamma * cost / ETA) if cost else 0)


@given(points, points, gammas, gains)
def test_the_rule_is_the_definition(challenger, incumbent, gamma, gain):
    verdict = ff.disqualifies(challenger, incumbent, gamma, SQUARED, gain=gain)
    assert verdict is by_the_book(challenger, incumbent, gamma, gain)


@given(
    points,
    points,
    gammas,
    gains,
    st.floats(1e-6, 1e6),
    st.sampled_from([ff.SquaredLoss, ff.LogLoss]),
)
def test_multiplying_the_loss_changes_no_verdict(challenger, incumbent, gamma, gain, c, kind):
    scaled = [ff.Point(c * p.loss, p.imbalance) for p in (challenger, incumbent)]
    before = ff.disqualifies(challenger, incumbent, gamma, kind().scaling(ETA), gain=gain)
    assert ff.disqualifies(*scaled, gamma, kind(scale=c).scaling(ETA), gain=gain) is before


def test_a_scaling_fixed_in_advance_is_not_invariant():
    def verdict(c):
        return ff.disqualifies(ff.Point(c * 0.101, 0), ff.Point(c * 0.1, 0.1), 0.1, SQUARED)

    assert (verdict(1), verdict(100)) == (True, False)


@given(st.lists(points, min_size=1, max_size=8), points, gains)
def test_effective_unfairness_is_where_the_verdict_turns(others, incumbent, gain):
    losses, gaps = np.array([(p.loss, p.imbalance) for p in others]).T
    gamma, _ = effective_unfairness(incumbent, losses, gaps, SQUARED, gain == "directed")

    def disqualified(at):
        return any(by_the_book(other, incumbent, at, gain) for other in others)

    assert disqualified(gamma * 0.999 if gamma < math.inf else gamma) == (gamma > 0)
    assert disqualified(gamma * 1.001) == (gamma == math.inf)


def test_scalings_are_the_stated_formulas():
    assert ff.SquaredLoss().scaling(0.1)(0.5, 0.004) == pytest.approx(0.2)
    assert ff.LogLoss().scaling(0.1)(0.5, 0.008) == pytest.approx(0.2)
    assert SQUARED(math.inf, 0) == 0
    assert SQUARED(math.inf, 1e-300) == math.inf


def test_overshoot_earns_credit_only_under_directed_gain():
    near, far = ff.Point(0.1, 0.003), ff.Point(0.11, -0.23)
    assert ff.disqualifies(far, near, 0.05, SQUARED)
    assert not ff.disqualifies(far, near, 0.05, SQUARED, gain="absolute")


def test_a_rounding_residue_is_balanced():
    challenger = ff.Point(0.1, -0.2)
    assert not ff.disqualifies(challenger, ff.Point(0.1, 1e-9), 0.01, SQUARED)
    assert ff.disqualifies(challenger, ff.Point(0.1, 1e-5), 0.01, SQUARED)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ff.Point(math.nan, 0), ff.Point(0, 0), 1, SQUARED), "challenger"),
        ((ff.Point(0, 0), (0, 0), 1, SQUARED), "incumbent"),
        ((ff.Point(0, 0), ff.Point(0, 0), -1, SQUARED), "gamma"),
        ((ff.Point(0, 0), ff.Point(0, 0), 1, 0.5), r"scaling=0\.5"),
        ((ff.Point(0, 0), ff.Point(0, 0), 1, lambda g, c: g / c), r"scaling .*(γ|gamma)"),
        ((ff.Point(0, 0), ff.Point(0, 0), 1, lambda c: c), r"scaling.*1 positional argument"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ff.InputError, match=message):
        ff.disqualifies(*arguments)


def parabola(places, *, bent):
    """F(t) = (0.1 − t)²/2, known at some places."""
    t = np.array(places)
    loss, slope = (0.1 - t) ** 2 / 2, 0.1 - t
    kappa = 2 if bent else math.inf
    supports = tuple(Support(*row, kappa) for row in zip(t, loss, slope, strict=True))
    return Curve(loss, t, slope, supports, True, -1.0)


@given(st.floats(0.001, 0.099), st.floats(1e-4, 0.1), st.booleans(), st.booleans())
def test_the_violation_bound_holds_and_is_tight_when_bent(t, gamma, bent, directed):
    curve, rule = parabola([0.1, 0.06, 0, -0.3], bent=bent), Rule(gamma, SQUARED, directed)
    point = ff.Point((0.1 - t) ** 2 / 2, t)
    others = np.linspace(-1 if directed else 0, t, 20_001)
    cost = ((0.1 - others) ** 2 / 2 - point.loss).clip(0)
    exact = (t - others - np.sqrt(2 * gamma * cost / ETA)).max()
    bound = violation(curve, point, rule, curve.floor, 1e-4).size
    assert bound >= exact - 1e-12
    assert not bent or bound <= 1.02 * exact + 1e-4


def test_the_fair_limit_is_the_closed_form():
    # Against the balanced model, t² = (γ/η)·(0.2t − t²).
    curve, ratio = parabola([0.1, 0], bent=True), 0.02 / ETA
    limit = fair_limit(curve, Rule(0.02, SQUARED, directed=False), curve.floor, 1e-4)
    assert 0 <= limit - 0.2 * ratio / (1 + ratio) < 1e-5
