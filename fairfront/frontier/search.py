"""The search from start to end. ``docs/method.md`` describes the same steps."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairfront.errors import Message, Option, SolverError
from fairfront.frontier.certificate import (
    PASSING,
    Curve,
    fair_limit,
    loosest,
    loosest_for_any_gamma,
    violation,
)
from fairfront.frontier.explorer import (
    MAX_RANDOM_STARTS,
    SAME_IMBALANCE,
    Explorer,
    is_proved,
    prove,
    reaches,
    restart,
    restart_at_random,
)
from fairfront.frontier.rule import Point, Rule, effective_unfairness
from fairfront.metrics.gaps import ZERO
from fairfront.metrics.losses import Scaling
from fairfront.models.base import Oracle, Solved
from fairfront.solvers.target import Target

_PRECISION = 2e-4  # a peak counts if it promises this share more than is known
_FLOOR_PRECISION = 5 * _PRECISION  # the floor always promises too much, so it must promise more
_INSIDE_A_STEP = np.linspace(0.02, 0.98, 25)  # the ends are solved already
_SHORTEST, _STRIDE = 0.05, 1.5  # moves past the last point, as shares of the span so far

_DEFAULT_EVEN, _DEFAULT_MOST = 25, 60
_EVEN_SHARE = {"absolute": 7 / 8, "directed": 1 / 2}  # directed gain needs points past zero too
_SPOT_CHECKS = slice(None, 0, -4)  # every fourth point from the far end, where poor optima lurk
_TRIES_PER_POINT = 3  # a solve can fail, or displace a point
_MAX_PEAK_POINTS = 12
_SMALL_GAIN = 1 / 500  # of the baseline's imbalance
_FAR = -100.0  # unbounded scores have no last point, so one witness here serves for all past −1

_MAX_STEPS = 400
_MAX_HALVINGS = 14  # which take a distance of 1 to under the default tol
# Distances under the fair limit, in units of tol.
_CLOSE, _PROMISED = 0.5, 2  # where a choice needs no better, and the most that the docs allow
_CANDIDATES = (0.2, 0.4, 1.5)  # two tries that are close, then one that keeps the promise

_MAX_CONFIRMATIONS = 100
_INSIDE = 2 * ZERO  # the least step from a corner that solvers tell from none


def peak_between(curve: Curve, scaling: Scaling, directed: bool, least_gain: float) -> float | None:
    """The imbalance at which interpolation suggests a higher peak, if there is one."""
    known, _ = curve.unfairness(0, scaling, directed)
    if not 0 < known < math.inf:
        return None
    baseline = Point(float(curve.loss[0]), float(curve.imbalance[0]))
    edges = curve.imbalance if directed else np.maximum(curve.imbalance, 0)
    at = (edges[:-1, None] + np.diff(edges)[:, None] * _INSIDE_A_STEP).ravel()
    at = at[(at < baseline.imbalance - least_gain) & (np.abs(at) > ZERO)]
    guess, k = effective_unfairness(baseline, curve.interpolate(at), at, scaling, directed)
    return None if k is None or guess <= known * (1 + _PRECISION) else float(at[k])


def peak_beyond(curve: Curve, scaling: Scaling) -> float | None:
    """An imbalance past the last point where the floor allows a higher peak of directed gain."""
    known, witness = curve.unfairness(0, scaling, directed=True)
    if not 0 < known < math.inf:
        return None
    baseline, last = Point(float(curve.loss[0]), float(curve.imbalance[0])), curve.imbalance[-1]
    span = baseline.imbalance - last
    at = last - span * np.geomspace(_SHORTEST, max(2 / span, 1), 60)  # gaps lie in [−1, 1]
    least = curve.floor(at)
    at, least = at[least < np.inf], least[least < np.inf]
    allowed, k = effective_unfairness(baseline, least, at, scaling, directed=True)
    if k is None or allowed <= known * (1 + _FLOOR_PRECISION):
        return None
    still_rising = witness == len(curve.loss) - 1 or last > -ZERO
    return float(min(at[k], last - _STRIDE * span) if still_rising else at[k])


class Trace(NamedTuple):
    scaling: Scaling
    directed: bool
    n_points: int | None = None  # by default, as many as the bounds need


def trace(explorer: Explorer, goal: Trace) -> None:
    """Even steps from the baseline to balance, then points where the bound is loosest."""
    scaling, directed, n_points = goal
    most, share = n_points or _DEFAULT_MOST, _EVEN_SHARE["directed" if directed else "absolute"]
    even = max(int(n_points * share), 2) if n_points else _DEFAULT_EVEN
    top, bottom = explorer.points[0].imbalance, max(explorer.points[-1].imbalance, 0)
    for imbalance in np.linspace(top, bottom, even)[1:-1].tolist():
        if len(explorer.points) < most:
            explorer.visit(imbalance, rough=True)
    find_peak(explorer, scaling, directed, most)
    _fill(explorer, goal, most)
    if explorer.oracle.local_search:
        restart(explorer, explorer.points[-1:] if n_points else explorer.points[_SPOT_CHECKS])
        for _ in range(MAX_RANDOM_STARTS):
            if not restart_at_random(explorer, directed):
                break
        _fill(explorer, goal, most)
        explorer.thin(most)
    if explorer.oracle.lower_bounds and not n_points:
        explorer.add_supports(explorer.oracle.lower_bounds.supports(explorer.points[_SPOT_CHECKS]))


def _fill(explorer: Explorer, goal: Trace, most: int) -> None:
    """Solve where the bound is loosest; once it is tight, halve the widest step if asked to."""
    for _ in range(_TRIES_PER_POINT * most):
        if len(explorer.points) >= most:
            return
        size, place = loosest_for_any_gamma(explorer.curve, goal.scaling, goal.directed)
        served = place < -1 and explorer.points[-1].imbalance < _FAR / 2
        if size > explorer.tol and not served and explorer.visit(_FAR if place < -1 else place):
            continue
        known = np.maximum(explorer.curve.imbalance, 0)
        middles = (known[:-1] + known[1:])[np.argsort(np.diff(known), kind="stable")] / 2
        if not goal.n_points or not any(map(explorer.visit, middles.tolist())):
            return


def find_peak(explorer: Explorer, scaling: Scaling, directed: bool, most: float = math.inf) -> None:
    """Solve where ``gain² / cost`` may peak for the baseline. It can peak in several places."""
    top = explorer.points[0].imbalance
    small = max(top * _SMALL_GAIN, explorer.tol)
    if small < top / 4 and 1 < len(explorer.points) < most:
        # The limit at small gain is often the peak, and the multiplier there gives it.
        explorer.visit(top - small)
    for _ in range(_MAX_PEAK_POINTS):
        if len(explorer.points) >= most:
            return
        far = peak_beyond(explorer.curve, scaling) if directed else None
        if far is None or not explorer.visit(far):
            near = peak_between(explorer.curve, scaling, directed, least_gain=small)
            if near is None or not explorer.visit(near):
                return


class Certify(NamedTuple):
    rules: tuple[Rule, ...]
    choices_only: bool = False  # skips the effective unfairness and global proofs of local optima


def certify(explorer: Explorer, goal: Certify) -> None:
    """Make the scan's choice hold to within ``tol`` for each rule, or raise ``SolverError``."""
    for rule in goal.rules:
        if not goal.choices_only:
            find_peak(explorer, rule.scaling, rule.directed)
        _close_in(explorer, rule)
        if is_proved(explorer, rule):
            continue
        for _ in range(MAX_RANDOM_STARTS):
            if not restart_at_random(explorer, rule.directed):
                break
            _close_in(explorer, rule)
        while restart(explorer, explorer.new_deciders(rule)):
            _close_in(explorer, rule)
        if explorer.oracle.lower_bounds and not goal.choices_only:
            prove(explorer, explorer.oracle.lower_bounds, rule)
            _close_in(explorer, rule)


def _close_in(explorer: Explorer, rule: Rule) -> None:
    """Witnesses lower the limit on a fair imbalance, and the floor clears the point under it."""
    tol = explorer.tol
    for _ in range(_MAX_STEPS):
        curve, (k, choice) = explorer.curve, explorer.choice(rule)
        limit = fair_limit(curve, rule, curve.floor, tol)
        if k is None or choice.imbalance < limit - _CLOSE * tol:
            # Challenge the best that could still be fair before spending a solve on it.
            best = Point(float(curve.floor(np.array([limit]))[0]), limit)
            loose = loosest(curve, best, rule, curve.floor)
            if loose.size > _CLOSE * tol and explorer.visit(loose.imbalance):
                continue
            if any(explorer.visit(limit - under * tol) for under in _CANDIDATES):
                continue
            if k is None:
                break
        loose = loosest(curve, choice, rule, curve.floor)
        if loose.size <= PASSING * tol:
            loose = violation(curve, choice, rule, curve.floor, tol)
            as_promised = choice.imbalance >= limit - _PROMISED * tol or not curve.optima_are_global
            if loose.size <= tol and as_promised:
                return
        # If the loosest place has been tried, move from it towards the points on either side.
        away = curve.imbalance - loose.imbalance
        above = away[away > SAME_IMBALANCE].min(initial=choice.imbalance - loose.imbalance)
        sides = [above, *away[away < -SAME_IMBALANCE][:1]]
        steps = (side * (1 - 0.5**n) for n in range(_MAX_HALVINGS) for side in sides)
        if not any(explorer.visit(float(loose.imbalance + step)) for step in steps):
            break
    raise SolverError(
        "No model could be certified to within {tol}. Raise it, or change γ a little."
        + " The last failure: {why}" * bool(explorer.failures),
        tol=Option("tol", tol),
        why=next(reversed(explorer.failures.values()), None),
    )


class SearchResult(NamedTuple):
    points: list[Solved]  # from the baseline down in imbalance
    curve: Curve
    failures: dict[Target, Message]


def search(
    oracle: Oracle, goal: Certify | Trace, tol: float, tick: Callable[[], object]
) -> SearchResult:
    """Solve points until the goal is met on all rows. ``tick`` is called as they come in."""
    plan: list[Solved] = []
    if oracle.subsample:
        with contextlib.suppress(SolverError):  # a subsample only saves passes, so it may fail
            plan = (trial := Explorer(oracle.subsample, tol, lambda: None)).points
            plan = _pursue(trial, goal)
    explorer = Explorer(oracle, tol, tick)
    explorer.follow(plan)
    for _ in range(_MAX_CONFIRMATIONS):
        _pursue(explorer, goal)
        if explorer.confirm():
            return SearchResult(
                _mend_corner(oracle, explorer.points), explorer.curve, explorer.failures
            )
    raise SolverError(
        "Models fitted to some of the rows still failed on the others after many passes. "
        "Cap extreme values of the features, or load the rows into memory."
    )


def _pursue(explorer: Explorer, goal: Certify | Trace) -> list[Solved]:
    explorer.balance()
    if isinstance(goal, Certify):
        certify(explorer, goal)
    elif len(explorer.points) > 1:
        trace(explorer, goal)
    return explorer.points


def _mend_corner(oracle: Oracle, points: list[Solved]) -> list[Solved]:
    """At a corner any large multiplier is a valid dual, so take the unique duals just inside."""
    end = min(points, key=lambda point: abs(point.imbalance))
    if not end.prices or end.multiplier <= 0:
        return points
    (inside,) = oracle.solve_all([Target(abs(end.imbalance) + _INSIDE, 2 * end.multiplier)])
    if (
        not isinstance(inside, Solved)
        or reaches(inside.multiplier, end.multiplier)  # no corner, and its own are more exact
        or abs(inside.imbalance - end.imbalance) > 2 * _INSIDE  # the duals of some other place
    ):
        return points
    corner = replace(end, multiplier=inside.multiplier, prices=inside.prices)
    return [corner if point is end else point for point in points]
