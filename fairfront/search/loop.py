"""The search from start to end. ``docs/method.md`` describes the same steps."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from fairfront.disqualification.curve import Curve
from fairfront.errors import SolverError
from fairfront.hypotheses.oracle import Oracle, Solved
from fairfront.measures.notions import ZERO
from fairfront.messages import Message
from fairfront.programs.target import Target
from fairfront.search.certifying import Certify, certify
from fairfront.search.explorer import Explorer, reaches
from fairfront.search.tracing import Trace, trace

_MAX_CONFIRMATIONS = 100
_INSIDE = 2 * ZERO  # the least step from a corner that solvers tell from none


class Found(NamedTuple):
    points: list[Solved]  # from the baseline down in imbalance
    curve: Curve
    failures: dict[Target, Message]


def search(oracle: Oracle, goal: Certify | Trace, tol: float, tick: Callable[[], object]) -> Found:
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
            return Found(_mend_corner(oracle, explorer.points), explorer.curve, explorer.failures)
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
