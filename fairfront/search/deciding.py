"""Solve just the points that decide one γ."""

import numpy as np

from fairfront.disqualification.certificate import fair_limit, loosest, violation
from fairfront.disqualification.rule import Point, Rule
from fairfront.errors import SolverError
from fairfront.hypotheses.oracle import Solved
from fairfront.search.explorer import Explorer
from fairfront.search.proving import prove
from fairfront.search.restarts import MAX_SCOUTS, restart, scout

_MAX_POINTS = 400


def decide(explorer: Explorer, rule: Rule, *, globally: bool = True) -> int:
    """Refine until the scan's choice is certified, and give its position.

    Without ``globally``, no work goes into proving local optima global.
    """
    k = _refine(explorer, rule)
    if explorer.program.optima_are_global:
        return k
    for _ in range(MAX_SCOUTS):
        if not scout(explorer, rule.directed):
            break
        k = _refine(explorer, rule)
    while fresh := [p for p in _deciders(explorer, rule, k) if p not in explorer.restarted]:
        explorer.restarted += fresh
        if restart(explorer, fresh):
            k = _refine(explorer, rule)
    if not globally:
        return k
    prove(explorer, rule)
    return _refine(explorer, rule)


def _refine(explorer: Explorer, rule: Rule) -> int:
    """Close in from both sides: witnesses lower the limit, and the floor clears the rest."""
    tol = explorer.tol
    explorer.balance()
    for _ in range(_MAX_POINTS):
        curve = explorer.curve
        k, point = explorer.choice(rule)
        limit = fair_limit(curve, rule, curve.floor, tol)
        if k is None or point.imbalance < limit - tol / 2:
            # Challenge the best that could still be fair before spending a solve on it.
            hope = Point(float(curve.floor(np.array([limit]))[0]), limit)
            loose = loosest(curve, hope, rule, curve.floor)
            if loose.size > tol / 2 and explorer.visit(loose.imbalance):
                continue
            if any(explorer.visit(limit - step * tol) for step in (0.2, 0.4, 1.5)):
                continue
            if k is None:
                break
        loose = loosest(curve, point, rule, curve.floor)
        if loose.size <= 0.85 * tol:
            loose = violation(curve, point, rule, curve.floor, tol)
            if loose.size <= tol and (
                point.imbalance >= limit - 2 * tol or not curve.optima_are_global
            ):
                return k
        if not _visit_near(explorer, loose.imbalance, point.imbalance):
            break
    reason = f" The last failure: {explorer.failures[-1][1]}" if explorer.failures else ""
    raise SolverError(
        f"No model could be certified to within tol={tol:g}. Raise tol, or change γ a little."
        + reason
    )


def _visit_near(explorer: Explorer, imbalance: float, top: float) -> bool:
    """Where the loosest place has been tried already, close in on the points either side of it."""
    known = explorer.curve.imbalance
    above, below = known[known > imbalance + 1e-9], known[known < imbalance - 1e-9]
    sides = [min(above.min(initial=top), top), *below[:1]]
    places = [side + (imbalance - side) / 2**k for k in range(14) for side in sides]
    return any(explorer.visit(float(place)) for place in places)


def _deciders(explorer: Explorer, rule: Rule, k: int) -> list[Solved]:
    """The choice, and the challenger that comes nearest to disqualifying it."""
    curve = explorer.curve
    _, witness = curve.unfairness(k, rule.scaling, rule.directed)
    return [explorer.points[j] for j in (k, witness) if j]
