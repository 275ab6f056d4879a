"""Repair poor local optima by restarts, and prove the others global where that can be done."""

import math
from dataclasses import replace

import numpy as np

from fairfront.disqualification.certificate import PASSING, loosest
from fairfront.disqualification.rule import Rule
from fairfront.hypotheses.oracle import LocalSearch, LowerBounds, Solved
from fairfront.measures.support import Support
from fairfront.search.explorer import SAME_LOSS, Explorer

MAX_RANDOM_STARTS = 8
_MAX_BOUNDS = 12
_MAX_COSTLY_BOUNDS = {"absolute": 3, "directed": 1}  # far past zero, a bound proves little
_HOPELESS = 0.1  # a violation this large, and above the imbalance itself, will not reach tol
_STALLED = 0.8  # a plain bound that leaves this share of the violation has stopped helping
_STALLED_TIGHT, _MAX_STALLS = 0.95, 3  # tight bounds build on each other, so get more patience


def is_proved(explorer: Explorer, rule: Rule) -> bool:
    """Whether the choice is a global optimum that no model disqualifies, so no restart can help."""
    (k, choice), curve = explorer.choice(rule), explorer.curve
    if curve.optima_are_global:
        return True
    loose = loosest(curve, choice, rule, curve.proved_floor)
    return bool(explorer.points[k or 0].support) and loose.size <= PASSING * explorer.tol


def restart(explorer: Explorer, points: list[Solved]) -> bool:
    """Solve the points again from a cold start. Says whether any improved."""
    local = explorer.oracle.local_search
    return bool(local and points and _spread(explorer, local, local.solve_again(points)))


def restart_at_random(explorer: Explorer, directed: bool) -> bool:
    """Descend from random models that beat the frontier. Says whether there were any."""
    local, floor = explorer.oracle.local_search, explorer.curve.floor
    least = -math.inf if directed else 0.0
    return bool(local and _spread(explorer, local, local.random_restart(floor, least)))


def _spread(explorer: Explorer, local: LocalSearch, pending: list[Solved]) -> bool:
    """Take in better optima, and let each be a start for its neighbours."""
    improved = bool(pending)
    while pending:
        better = pending.pop()
        others = [point for point in explorer.points[1:] if point.target != better.target]
        explorer.improve(better)
        above = [point for point in others if point.imbalance > better.imbalance]
        below = [point for point in others if point.imbalance < better.imbalance]
        pending += local.solve_again(above[-1:] + below[:1], start=better)
    return improved


def prove(explorer: Explorer, bounds: LowerBounds, rule: Rule) -> None:
    """Add global bounds where the proof is loosest, for as long as they help."""
    (k, choice), tol = explorer.choice(rule), explorer.tol
    done, wanted, before = [], explorer.points[k or 0], math.inf
    if explorer.oracle.costly_passes and rule.directed:
        # The one bound that is afforded cannot lie above the choice's own tangent.
        tangent = Support(wanted.imbalance, wanted.loss, wanted.multiplier)
        best = replace(explorer.curve, supports=(*explorer.curve.supports, tangent))
        if loosest(best, choice, rule, best.proved_floor).size > _HOPELESS:
            return
    most = _MAX_COSTLY_BOUNDS["directed" if rule.directed else "absolute"]
    for _ in range(most if explorer.oracle.costly_passes else _MAX_BOUNDS):
        done.append(wanted)
        explorer.add_supports(bounds.supports([wanted]))
        floor = explorer.curve.proved_floor
        loose = loosest(explorer.curve, choice, rule, floor)
        # No new line can remove much of the violation at a point that already has its own.
        at = np.array([point.imbalance for point in done if point.imbalance < choice.imbalance])
        lasting = rule.margins(choice.loss, choice.imbalance, floor(at), at).max(initial=0)
        stalled = lasting > max(tol, loose.size / 2) and loose.size > _STALLED * before
        if loose.size <= PASSING * tol or stalled or lasting > max(choice.imbalance, _HOPELESS):
            break
        wanted, before = explorer.nearest(loose.imbalance), loose.size
        if wanted in done or wanted.support:
            if lasting > tol or not explorer.visit(loose.imbalance):
                break
            wanted = explorer.nearest(loose.imbalance)
    # Far past zero, where directed gain looks, the plain bound is too loose to start from.
    if not rule.directed and bounds.can_tighten:
        _tighten(explorer, bounds, rule)


def _tighten(explorer: Explorer, bounds: LowerBounds, rule: Rule) -> None:
    (_, choice), tol = explorer.choice(rule), explorer.tol
    done, stalls, before = list[Solved](), 0, math.inf
    for _ in range(_MAX_BOUNDS):
        floor = explorer.curve.proved_floor
        size, place = loosest(explorer.curve, choice, rule, floor)
        stalls, before = stalls + 1 if size > _STALLED_TIGHT * before else 0, size
        if size <= PASSING * tol or stalls == _MAX_STALLS:
            return
        if (wanted := explorer.nearest(place)) in done or wanted.support:
            if floor(np.array([wanted.imbalance]))[0] <= wanted.loss - SAME_LOSS:
                # Tightening works best at low multipliers, so go halfway to the last proved point.
                above = [point.imbalance for point in done if point.imbalance > place + tol]
                place = (place + min([*above, choice.imbalance])) / 2
            explorer.visit(place)
            if (wanted := explorer.nearest(place)) in done:
                return
        done.append(wanted)
        explorer.add_supports(bounds.supports([wanted], tight=True))
