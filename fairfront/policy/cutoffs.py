"""Where to cut a ranking, so that the approval rate and the budget hold.

Rows whose scores tie are decided alike. If they do not all fit, they are all declined.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fairfront.data.passes import Rows, summed
from fairfront.linalg.matrix import Bools, Floats
from fairfront.policy.applicants import Applicants, RuleFamily
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import Prices, Quota

# Scores this close, beside their usual size, differ only by rounding.
_TIE = 1e-11
ROUNDING = 1 + 1e-10
_FEW = 2000
_HALVINGS = 24

# Histograms within histograms place a cut to 4e-12 of the margins' usual size, about as finely as
# ties are told apart in memory.
_BINS, _PASSES = 8192, 3
# Keys lie in [−1, 1]. These ends are uneven, so that no round number, where rows tie, is an edge.
_LOWEST, _WIDTH = -1.003, 2.0 + np.pi / 100
# How far under the budget each attempt aims, as a share of it. The last asks for no spending.
_MARGINS = 1e-4 * 4.0 ** np.arange(8)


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


def decide(
    family: RuleFamily, rows: Applicants, multipliers: Floats, quota: Quota
) -> tuple[Prices, Bools]:
    """The rule with these multipliers that meets the quota on these rows, and its decisions."""
    scores = family.scores(multipliers, rows)
    approval, spending = cut(scores, rows.weight, rows.cost, quota, family.prices_cost)
    net = scores - spending * rows.cost if spending else scores
    return Prices(multipliers, approval, spending), net > approval


class Cutoff(NamedTuple):
    """A rule's prices, and how much of each limit it uses."""

    prices: Prices
    approval_rate: float
    spending: float


def cutoff_on(family: RuleFamily, rows: Applicants, multipliers: Floats, quota: Quota) -> Cutoff:
    prices, approved = decide(family, rows, multipliers, quota)
    return Cutoff(prices, float(rows.weight @ approved), float(rows.ledger[2] @ approved))


def held_on_all(
    family: RuleFamily,
    drawn: Applicants,
    everyone: Sequence[Rows[Applicants]],
    cutoffs: Sequence[Cutoff],
    quota: Quota,
) -> list[Cutoff]:
    """A cut-off set on a draw misses a limit by its sampling error, so set each on all rows.

    ``everyone`` holds each row once. One limit is met exactly. With two, the approval rate is, and
    the price of spending is aimed again on the draw until the budget holds too.
    """
    exact = partial(_exact, family, drawn, everyone, quota)
    if quota.approval_rate is None:
        return exact([Prices(own.prices.multipliers) for own in cutoffs])
    on_draw, found = list(cutoffs), exact([own.prices for own in cutoffs])
    if quota.budget is None or not family.prices_cost:
        return found
    budget = quota.budget
    again = [k for k, own in enumerate(found) if own.prices.spending or own.spending > budget]
    for margin in _MARGINS:
        if not again:
            break
        for k in again:
            aim = max(on_draw[k].spending + budget * (1 - margin) - found[k].spending, 0.0)
            multipliers = cutoffs[k].prices.multipliers
            on_draw[k] = cutoff_on(family, drawn, multipliers, replace(quota, budget=aim))
        for k, own in zip(again, exact([on_draw[k].prices for k in again]), strict=True):
            found[k] = own
        again = [k for k in again if not within(found[k].spending, budget)]
    return found


class _Ranking(NamedTuple):
    """The order in which a rule would decline rows as one of its prices rose."""

    rule: DecisionModel
    paying_only: bool
    per_cost: bool
    scale: float = 1.0

    def scaled(self, drawn: Applicants) -> "_Ranking":
        size = float(drawn.weight @ np.abs(self.rule.margin_mapped(drawn.X, drawn.stakes)))
        cost = float(drawn.ledger[2].sum()) if self.per_cost else 1.0
        return self._replace(scale=(size or 1.0) / (cost or 1.0))

    def keys(self, rows: Applicants) -> Floats:
        """Margins, squeezed into [−1, 1] in their order. A row that is out has a key far below."""
        margins = self.rule.margin_mapped(rows.X, rows.stakes)
        whole = np.abs(margins) + (self.scale * rows.cost if self.per_cost else self.scale)
        wanted = margins > 0 if self.paying_only else True
        return np.asarray(np.divide(margins, whole, out=np.full_like(whole, -2), where=wanted))

    def margin_at(self, key: float) -> float:
        key = float(np.clip(key, 0 if self.paying_only else -1 + 1e-15, 1 - 1e-15))
        return self.scale * key / (1 - abs(key))


def _exact(
    family: RuleFamily,
    drawn: Applicants,
    everyone: Sequence[Rows[Applicants]],
    quota: Quota,
    starts: Sequence[Prices],
) -> list[Cutoff]:
    """Move one price of each rule until the approval rate, or else the budget, is just met."""
    by_budget = quota.approval_rate is None
    limit = ROUNDING * (quota.approval_rate or quota.budget or 0)
    per_cost = by_budget and family.prices_cost
    rankings = [_Ranking(family.rule(own), by_budget, per_cost).scaled(drawn) for own in starts]
    lows, width = np.full(len(starts), _LOWEST), _WIDTH
    used = np.zeros((len(starts), 2))
    for _ in range(_PASSES):
        width /= _BINS
        sums = summed(everyone, partial(_histograms, rankings, lows.copy(), width))
        above = np.cumsum(sums[:, :, ::-1], axis=2)[:, :, ::-1]
        for k, own in enumerate(above):
            # The highest bin that does not fit is searched next. What lies above it is approved.
            first = np.clip(np.count_nonzero(own[int(by_budget)] > limit), 1, _BINS)
            lows[k], used[k] = lows[k] + width * (first - 1), own[:, first]
    found = []
    for start, ranking, key, own in zip(starts, rankings, lows + width, used.tolist(), strict=True):
        rise = family.margin_unit * ranking.margin_at(key)
        approval, spending = (0.0, rise) if per_cost else (start.approval + rise, start.spending)
        found.append(Cutoff(Prices(start.multipliers, approval, spending), *own))
    return found


def _histograms(
    rankings: Sequence[_Ranking], lows: Floats, width: float, rows: Applicants
) -> Floats:
    """Rules, by weight and spending, by bin. One more bin holds the rows above the others."""
    sums = np.empty((len(rankings), 2, _BINS + 1))
    for k, (ranking, low) in enumerate(zip(rankings, lows, strict=True)):
        bins = np.clip((ranking.keys(rows) - low) / width + 1, 0, _BINS + 1).astype(np.intp)
        sums[k] = [np.bincount(bins, own, _BINS + 2)[1:] for own in (rows.weight, rows.ledger[2])]
    return sums
