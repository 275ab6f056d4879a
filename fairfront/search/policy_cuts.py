"""Set a rule's cut-off again: on the scores that are deployed, and on rows that were not drawn."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.rows import Rows, summed
from fairfront.hypotheses.decisions.cutting import ROUNDING, within
from fairfront.hypotheses.decisions.family import Applicants, Quota, RuleFamily
from fairfront.hypotheses.decisions.rules import DecisionModel
from fairfront.measures.parity import Prices
from fairfront.search.policy_path import decide

# Histograms within histograms place a cut to 4e-12 of the margins' usual size, about as finely as
# ties are told apart in memory.
_BINS, _PASSES = 8192, 3
# Keys lie in [−1, 1]. These ends are uneven, so that no round number, where rows tie, is an edge.
_LOWEST, _WIDTH = -1.003, 2.0 + np.pi / 100
# How far under the budget each attempt aims, as a share of it. The last asks for no spending.
_MARGINS = 1e-4 * 4.0 ** np.arange(8)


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
