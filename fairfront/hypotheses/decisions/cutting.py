"""Where to cut a ranking, so that the approval rate and the budget hold.

Rows whose scores tie are decided alike. If they do not all fit, they are all declined.
"""

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.hypotheses.decisions.family import Quota

# Scores this close, beside their usual size, differ only by rounding.
_TIE = 1e-11
ROUNDING = 1 + 1e-10
_FEW = 2000
_HALVINGS = 24


def cut(
    scores: Floats, weight: Floats, cost: Floats, quota: Quota, prices_cost: bool
) -> tuple[float, float]:
    """The prices ``τ`` and ``μ`` at which to approve when ``score − μ·cost > τ``.

    Weights sum to 1. With an approval rate, the budget may be out of reach: check the spending.
    """
    rate, budget = quota.approval_rate, quota.budget
    approval = 0.0 if rate is None else threshold(scores, weight, rate)
    spending = weight * cost if budget is not None else weight
    if budget is None or within(float(spending @ (scores > approval)), budget):
        return approval, 0.0
    if not prices_cost:
        return (threshold(scores, spending, budget) if rate is None else approval), 0.0
    if rate is None:
        paying = (scores > 0) & (cost > 0)
        return 0.0, threshold(scores[paying] / cost[paying], spending[paying], budget)
    return _cut_twice(scores, weight, cost, rate, budget)


def within(spent: float, budget: float | None) -> bool:
    return budget is None or spent <= budget * ROUNDING


def _cut_twice(
    scores: Floats, weight: Floats, cost: Floats, rate: float, budget: float
) -> tuple[float, float]:
    """At a fixed approval rate, spending falls as its price rises. Bisect on their angle."""
    unit, spending = float(np.std(scores) / (np.std(cost) or 1.0)) or 1.0, weight * cost
    low, high, found = 0.0, np.pi / 2, (0.0, 0.0)
    for _ in range(_HALVINGS):
        angle = (low + high) / 2
        net = scores - (price := float(unit * np.tan(angle))) * cost
        approval = threshold(net, weight, rate)
        if fits := within(float(spending @ (net > approval)), budget):
            high = angle
        else:
            low = angle
        if fits or high == np.pi / 2:
            found = approval, price
    return found


def threshold(scores: Floats, mass: Floats, limit: float) -> float:
    """The lowest cut with at most ``limit`` of the mass above it, midway between two scores."""
    tie = _TIE * float(np.median(np.abs(scores[:: 1 + len(scores) // _FEW])))
    first = _first_declined(scores, mass, limit * ROUNDING)
    edge = first + tie + _TIE * abs(first)
    above = scores[scores > edge]
    return float((edge + above.min()) / 2) if len(above) else edge


def _first_declined(scores: Floats, mass: Floats, limit: float) -> float:
    """The score at which the mass from the top first passes the limit, in linear time."""
    while len(scores) > _FEW:
        # Bracket the answer by a sample's, and keep the part that holds it.
        step = len(scores) // (_FEW // 2)
        order = np.argsort(-scores[::step])
        shares = np.cumsum(mass[::step][order]) / (mass[::step].sum() or 1)
        places = np.searchsorted(shares, limit / mass.sum() + np.array([-0.05, 0.05]))
        high, low = scores[::step][order][np.minimum(places, len(order) - 1)]
        top, reached = scores > high, scores >= low
        if (over := mass @ top) > limit:
            kept = top
        elif (under := mass @ reached) > limit:
            kept, limit = reached & ~top, limit - over
        else:
            kept, limit = ~reached, limit - under
        rows = np.flatnonzero(kept)
        if len(rows) in (0, len(scores)):
            break
        scores, mass = scores[rows], mass[rows]
    order = np.argsort(-scores)
    place = np.searchsorted(np.cumsum(mass[order]), limit, side="right")
    return float(scores[order[min(int(place), len(order) - 1)]])
