"""Extend a certificate that rests on local optima to the whole class, where that can be done."""

import numpy as np

from fairfront.disqualification.certificate import loosest
from fairfront.disqualification.rule import Rule
from fairfront.hypotheses.oracle import LowerBounds, Solved
from fairfront.measures.notions import ZERO
from fairfront.search.explorer import Explorer

_MAX_ENVELOPES = 12
_MAX_FRUITLESS = 3


def prove(explorer: Explorer, rule: Rule) -> None:
    """Add global bounds where the proof is loosest, for as long as they help."""
    if (bounds := explorer.program.lower_bounds) is None:
        return
    _add_envelopes(explorer, bounds, rule)
    # Far past zero, where directed gain looks, the envelope is too loose to start a tightening.
    if not rule.directed and bounds.can_tighten:
        _add_tightened(explorer, bounds, rule)


def _add_envelopes(explorer: Explorer, bounds: LowerBounds, rule: Rule) -> None:
    k, point = explorer.choice(rule)
    done, wanted, before = [], explorer.points[k or 0], np.inf
    # Each envelope takes several passes, and far past zero it proves little.
    for _ in range(
        (1 if rule.directed else 3) if explorer.program.costly_passes else _MAX_ENVELOPES
    ):
        done.append(wanted)
        explorer.add_supports(bounds.supports([wanted]))
        curve = explorer.curve
        loose = loosest(curve, point, rule, curve.proved_floor)
        if loose.size <= 0.9 * explorer.tol or abs(point.imbalance) <= ZERO:
            return
        # No new line can do much better than the bound at a point that already has its own.
        proved = np.array([p.imbalance for p in done if p.imbalance < point.imbalance])
        stuck = rule.margins(point.loss, point.imbalance, curve.proved_floor(proved), proved)
        if stuck.max(initial=0) > max(explorer.tol, loose.size / 2) and loose.size > 0.8 * before:
            return
        if stuck.max(initial=0) > max(point.imbalance, 0.1):  # too weak a bound to be worth more
            return
        before = loose.size
        nearest = explorer.nearest(loose.imbalance)
        if nearest in done or nearest.support is not None:
            if stuck.max(initial=0) > explorer.tol or not explorer.visit(loose.imbalance):
                return
            nearest = explorer.nearest(loose.imbalance)
        wanted = nearest


def _add_tightened(explorer: Explorer, bounds: LowerBounds, rule: Rule) -> None:
    _, point = explorer.choice(rule)
    done: list[Solved] = []
    fruitless, before = 0, np.inf
    for _ in range(_MAX_ENVELOPES):
        loose = loosest(explorer.curve, point, rule, explorer.curve.proved_floor)
        fruitless, before = (fruitless + 1) * (loose.size > 0.95 * before), loose.size
        if loose.size <= 0.9 * explorer.tol or fruitless == _MAX_FRUITLESS:
            return
        wanted = explorer.nearest(loose.imbalance)
        if wanted in done or wanted.support is not None:
            # Tightening works best at low prices, so back off towards the next proved point.
            above = [p.imbalance for p in done if p.imbalance > loose.imbalance + explorer.tol]
            tight = (
                explorer.curve.proved_floor(np.array([wanted.imbalance]))[0] > wanted.loss - 1e-7
            )
            place = (
                loose.imbalance if tight else (loose.imbalance + min([*above, point.imbalance])) / 2
            )
            explorer.visit(place)
            if (wanted := explorer.nearest(place)) in done:
                return
        done.append(wanted)
        explorer.add_supports(bounds.supports([wanted], tight=True))
