"""The floor under the frontier, the scan, and the certificate that they give.

This module takes only numbers: it sees no rows and no solver. The frontier is
``F(t) = min {L(h) : I(h) ≤ t}``, and the terms are those of ``docs/method.md``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from fairfront.frontier.rule import Point, Rule, effective_unfairness
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import ZERO
from fairfront.metrics.losses import RootScaling, Scaling
from fairfront.solvers.target import Support

# Costs below this are differences of nearly equal losses, and the duals give them better.
_TINY_COST = 1e-8

# A lower bound on the loss, as a function of the imbalance allowed.
Floor = Callable[[Floats], Floats]

# Branch and bound splits a cell into eight, and gives up refining beyond this many cells.
_PIECES = np.linspace(0, 1, 9)
_MAX_CELLS = 100_000
# With unbounded scores and a user's own scaling, gains are examined this far.
_FAR = 1e6
# Branch and bound stops at ``_RATIO · (the worst excess seen) + _SLACK · tol``. So an excess under
# ``(1 − _SLACK) / _RATIO = 0.93`` of tol passes. Less is asked of an estimate, which errs low.
_RATIO, _SLACK, PASSING = 1.01, 1 / 16, 0.9


@dataclass(frozen=True, eq=False)
class Curve:
    """The figures of the solved points, from the baseline down in imbalance, and their floor.

    Attributes
    ----------
    loss, imbalance, multiplier : of each point, shape (n_points,), before the loss's scale.
    supports : lower bounds on ``F`` that are proved for the whole class.
    optima_are_global : whether the models are global optima.
    end : it is proved that no member has a lower imbalance.
    local_end : local search found no member with a lower imbalance.
    covers_class : if not, all the above speaks only of the members that the programs reach.
    """

    loss: Floats
    imbalance: Floats
    multiplier: Floats
    supports: tuple[Support, ...]
    optima_are_global: bool
    end: float
    local_end: float = -math.inf
    covers_class: bool = True

    def point(self, k: int) -> Point:
        return Point(float(self.loss[k]), float(self.imbalance[k]))

    def proved_floor(self, t: Floats) -> Floats:
        """No member with imbalance at most ``t`` has a lower loss. Non-increasing in ``t``."""
        floor = np.zeros(np.shape(t))
        for at, loss, multiplier, kappa in self.supports:
            step = at - t
            if kappa < math.inf:
                step = np.maximum(step, -multiplier * kappa / 2)
            np.maximum(floor, loss + step * (multiplier + step / kappa), out=floor)
        return np.where(t < self.end, np.inf, floor)

    def floor(self, t: Floats) -> Floats:
        """The floor that holds if the solved points are global optima, whether or not proved."""
        if self.optima_are_global:
            return self.proved_floor(t)
        at, loss, multiplier = self.imbalance[::-1], self.loss[::-1], self.multiplier[::-1]
        right = np.searchsorted(at, t).clip(max=len(at) - 1)
        left = (right - 1).clip(min=0)
        chord = (loss[left] - loss[right]) / np.maximum(at[right] - at[left], 1e-300)
        # Tangents are under the curve only where it is convex; elsewhere keep the lowest guess.
        from_left = loss[left] - multiplier[left] * (t - at[left])
        from_right = loss[right] + multiplier[right] * (at[right] - t)
        straight = loss[right] + chord * (at[right] - t)
        lowest = np.minimum(np.minimum(from_left, from_right), straight)
        convex = (multiplier[left] >= chord) & (chord >= multiplier[right]) | (left == right)
        local = np.maximum(np.where(convex, np.maximum(from_left, from_right), lowest), loss[right])
        local = np.maximum(np.where(t >= at[-1], loss[-1], local), self.proved_floor(t))
        return np.where(t < self.local_end, np.inf, local)

    def interpolate(self, t: Floats) -> Floats:
        """A guess at ``F`` between the points, from their losses and slopes. It proves nothing."""
        at, loss, multiplier = self.imbalance[::-1], self.loss[::-1], self.multiplier[::-1]
        right = np.searchsorted(at, t).clip(1, len(at) - 1)
        left = right - 1
        width = np.maximum(at[right] - at[left], 1e-300)
        u = (at[right] - t) / width
        rise = loss[left] - loss[right]
        near, far = multiplier[right] * width, multiplier[left] * width
        cubic = u * (near + u * (3 * rise - 2 * near - far + u * (near + far - 2 * rise)))
        return np.asarray(np.maximum(loss[right] + np.minimum(cubic, rise), self.floor(t)))

    def _costs(self, k: int) -> Floats:
        """The loss of each point less that of point ``k``."""
        cost = self.loss - self.loss[k]
        by_duals = (self.imbalance[k] - self.imbalance) * (self.multiplier + self.multiplier[k]) / 2
        near = (np.abs(cost) < _TINY_COST) & (by_duals > 0) & (by_duals < 2 * _TINY_COST)
        return np.asarray(np.where(near, by_duals, cost))

    def unfairness(self, k: int, scaling: Scaling, directed: bool) -> tuple[float, int | None]:
        """The least γ at which no other point disqualifies point ``k``, and which one sets it."""
        point = Point(0.0, self.imbalance[k])
        return effective_unfairness(point, self._costs(k), self.imbalance, scaling, directed)

    def scan(self, rule: Rule) -> int | None:
        """The position of the most accurate point that no other disqualifies, if any."""
        for k in np.argsort(self.loss.round(12), kind="stable").tolist():
            if (rule.margins(0.0, self.imbalance[k], self._costs(k), self.imbalance) <= 0).all():
                return int(k)
        return None

    def is_end(self, k: int) -> bool:
        """Whether point ``k`` is as near to balance as the class gets, and is not balanced."""
        return bool(ZERO < self.imbalance[k] <= max(self.end, self.local_end) + 2 * ZERO)


@dataclass(frozen=True)
class Certificate:
    """What is proved about a model, on the rows that it was fitted to.

    Attributes
    ----------
    scope : "global" or "local"
        Whether the next two bounds hold for the whole class, or rest on local optima.
    max_violation : float
        No member gains more than ``f_γ(cost) + max_violation``.
    loss_gap : float
        No exactly fair member has a loss below ``loss − loss_gap``.
    global_violation : float
        The same as ``max_violation``, proved for the whole class whatever the scope.
    """

    scope: Literal["global", "local"]
    max_violation: float
    global_violation: float
    loss_gap: float


class Violation(NamedTuple):
    """By how much a challenger may exceed the rule, and at which imbalance."""

    size: float
    imbalance: float


def _widest_gain(curve: Curve, point: Point, rule: Rule) -> float:
    """The largest gain on a point that must be examined. :func:`_beyond` covers any larger."""
    if not rule.directed:
        return abs(point.imbalance) - max(curve.end, 0)
    if curve.end > -math.inf:
        return point.imbalance - curve.end
    if isinstance(rule.scaling, RootScaling):
        return point.imbalance + max(2, -2 * float(curve.imbalance.min()))
    return _FAR


def _grid(top: float, count: int) -> Floats:
    """Gains from 0 to the top, even in ratio and in difference."""
    even = np.linspace(0, min(top, 2), count)
    return np.unique(np.concatenate([even, np.geomspace(min(ZERO, top), top, count)]))


def _excess(point: Point, rule: Rule, floor: Floor, gain: Floats) -> Floats:
    """For each gain, by how much it exceeds the rule if it costs as little as the floor allows."""
    least = floor(abs(point.imbalance) - gain)
    possible = least < np.inf
    allowed = rule.allowance(np.where(possible, least - point.loss, 0))
    return np.where(possible, gain - allowed, -np.inf)


def _beyond(curve: Curve, point: Point, rule: Rule, top: float) -> float:
    """A bound for gains past ``top`` in an unbounded class, from each support's asymptote."""
    if not rule.directed or curve.end > -math.inf or not isinstance(rule.scaling, RootScaling):
        return 0.0
    best = math.inf
    for at, loss, multiplier, kappa in curve.supports:
        ratio = rule.gamma * rule.scaling.rate / kappa
        # The cost is at least (x² + rest)/κ, where x is the gain measured from the vertex.
        x = top + at - point.imbalance + multiplier * kappa / 2
        rest = kappa * (loss - point.loss - multiplier**2 * kappa / 4)
        if ratio >= 1 - 1e-12 and x > 0 and (square := x * x + min(rest, 0)) > 0:
            best = min(best, top - math.sqrt(ratio * square))
    return best


def estimate_violation(curve: Curve, point: Point, rule: Rule, floor: Floor) -> Violation:
    """Estimate :func:`violation` on a grid. It is quick and errs low, so it only guides."""
    top = _widest_gain(curve, point, rule)
    if abs(point.imbalance) <= ZERO or top <= 0:
        return Violation(0.0, point.imbalance)
    gain = _grid(top, 200)
    k = int(_excess(point, rule, floor, gain).argmax())
    gain = np.linspace(gain[max(k - 1, 0)], gain[min(k + 1, len(gain) - 1)], 65)
    excess = _excess(point, rule, floor, gain)
    if (beyond := _beyond(curve, point, rule, top)) > max(excess.max(), ZERO):
        return Violation(beyond, point.imbalance - top)
    return Violation(max(float(excess.max()), 0.0), abs(point.imbalance) - gain[excess.argmax()])


def violation(curve: Curve, point: Point, rule: Rule, floor: Floor, tol: float) -> Violation:
    """An upper bound on ``gain − f_γ(cost)`` over the class, by branch and bound on the gain.

    The floor and the scaling are monotone, so over a cell of gains the excess is at most its value
    at the cell's start plus the cell's width.
    """
    top = _widest_gain(curve, point, rule)
    if abs(point.imbalance) <= ZERO or top <= 0:
        return Violation(0.0, point.imbalance)
    edges = _grid(top, 200)
    start, width = edges[:-1], np.diff(edges)
    seen, where, bound = 0.0, 0.0, max(_beyond(curve, point, rule, top), 0.0)
    if bound > tol:
        return Violation(bound, point.imbalance - top)
    while len(start):
        excess = _excess(point, rule, floor, start)
        if excess.max() > seen:
            seen, where = float(excess.max()), float(start[excess.argmax()])
        upper = excess + width
        split = (upper > _RATIO * seen + _SLACK * tol) & (width > tol / 64)
        if split.sum() > _MAX_CELLS:
            split[:] = False
        bound = max(bound, float(upper[~split].max(initial=0)))
        start = (start[split, None] + width[split, None] * _PIECES[:-1]).ravel()
        width = np.repeat(width[split] * _PIECES[1], len(_PIECES) - 1)
    return Violation(bound, abs(point.imbalance) - where)


def fair_limit(curve: Curve, rule: Rule, floor: Floor, tol: float) -> float:
    """An imbalance above which the stored models disqualify every member of the class.

    A member with imbalance in ``[a, b]`` has loss at least ``floor(b)``, so it is disqualified if
    the point ``(a, floor(b))`` is.
    """
    top = float(curve.imbalance[0])

    def survives(imbalance: Floats, loss: Floats) -> np.ndarray:
        loss = np.minimum(loss, 1e300)[:, None]
        margins = rule.margins(loss, imbalance[:, None], curve.loss, curve.imbalance)
        return np.asarray((margins <= 0).all(axis=1))

    if top <= ZERO or survives(np.array([top]), floor(np.array([2 + 2 * top])))[0]:
        return top
    start, width = np.linspace(0, top, 64, endpoint=False), top / 64
    while True:
        ends = floor(start + width)
        start, ends = start[alive := survives(start, ends)], ends[alive]
        if width < tol / 50 or len(start) > _MAX_CELLS:
            return float(start.max(initial=0) + width)
        # Only cells at or above one that surely holds a survivor can set the limit.
        start = start[start >= start[survives(start + width, ends)].max(initial=0)]
        start, width = (start[:, None] + width * _PIECES[:-1]).ravel(), width * _PIECES[1]


def certify(curve: Curve, k: int, rule: Rule, tol: float, scale: float, unit: float) -> Certificate:
    """Work out what is proved of point ``k``, with losses times ``scale``, gaps times ``unit``."""
    point, floor = curve.point(k), curve.proved_floor
    proved = size = violation(curve, point, rule, floor, tol).size
    is_global = curve.optima_are_global or (proved <= tol and bool(curve.supports))
    if not is_global:
        floor = curve.floor
        size = min(violation(curve, point, rule, floor, tol).size, proved)
    limit = max(fair_limit(curve, rule, floor, tol), abs(point.imbalance))
    # At the baseline's imbalance nothing is excluded, not even what lies past it.
    least = floor(np.array([limit if limit < curve.imbalance[0] else 2 + 2 * limit]))[0]
    loss_gap = scale * max(point.loss - float(least), 0.0)
    if not curve.covers_class:
        # Of the other members, only this is known: no loss is negative.
        unknown = replace(curve, supports=(), end=min(curve.end, 0))
        proved = min(violation(unknown, point, rule, unknown.proved_floor, tol).size, _FAR)
        is_global = False
    return Certificate("global" if is_global else "local", unit * size, unit * proved, loss_gap)
