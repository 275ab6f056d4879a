"""Set a rule's cut-off, so that the approval rate and the budget hold.

Rows whose scores tie are decided alike. If they do not all fit, they are all declined.
``decide`` works on rows in memory. ``set_on_all_rows`` works by histograms, on rows that are not.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fairfront.data.passes import Rows, summed
from fairfront.linalg.matrix import Bools, Floats
from fairfront.policy.applicants import Applicants, RuleFamily
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import ROUNDING, Cutoff, Prices, Terms

# Scores this close, beside their usual size, differ only by rounding.
_TIE = 1e-11
# This many scores are sorted faster than they are narrowed down.
_FEW = 2000
# Steps of the bisection for the price of spending, which fix its angle to 1e-7.
_HALVINGS = 24

# Histograms within histograms place a cut to 4e-12 of the margins' usual size, about as finely as
# ties are told apart in memory.
_BINS, _PASSES = 8192, 3
# Keys lie in [−1, 1]. These ends are uneven, so that no round number, where rows tie, is an edge.
_LOWEST, _WIDTH = -1.003, 2.0 + np.pi / 100
# How far under the budget each attempt aims, as a share of it. The last asks for no spending.
_MARGINS = 1e-4 * 4.0 ** np.arange(8)


def cut(
    scores: Floats, weight: Floats, cost: Floats, terms: Terms, prices_cost: bool
) -> tuple[float, float]:
    """The prices ``τ`` and ``μ`` at which to approve when ``score − μ·cost > τ``.

    Weights sum to 1. With an approval rate, the budget may be out of reach: check the spending.
    """
    rate, budget, spending = terms.approval_rate, terms.budget, weight * cost
    approval = 0.0 if rate is None else threshold(scores, weight, rate)
    if budget is None or terms.affords(float(spending @ (scores > approval))):
        return approval, 0.0
    if not prices_cost:
        return (threshold(scores, spending, budget) if rate is None else approval), 0.0
    if rate is None:
        paying = (scores > 0) & (cost > 0)
        return 0.0, threshold(scores[paying] / cost[paying], spending[paying], budget)
    # At a fixed approval rate, spending falls as its price rises. The price has no upper limit, so
    # bisect on the angle whose tangent it is.
    unit = float(np.std(scores) / (np.std(cost) or 1.0)) or 1.0
    low, high, prices = 0.0, np.pi / 2, (0.0, 0.0)
    for _ in range(_HALVINGS):
        angle = (low + high) / 2
        price = float(unit * np.tan(angle))
        net = scores - price * cost
        approval = threshold(net, weight, rate)
        affordable = terms.affords(float(spending @ (net > approval)))
        low, high = (low, angle) if affordable else (angle, high)
        if affordable or high == np.pi / 2:
            prices = approval, price
    return prices


def threshold(scores: Floats, mass: Floats, limit: float) -> float:
    """The lowest cut with at most ``limit`` of the mass above it, midway between two scores."""
    tie = _TIE * float(np.median(np.abs(scores[:: 1 + len(scores) // _FEW])))
    first = _first_declined(scores, mass, limit * ROUNDING)
    edge = first + tie + _TIE * abs(first)
    above = scores[scores > edge]
    return float((edge + above.min()) / 2) if len(above) else edge


def _first_declined(scores: Floats, mass: Floats, limit: float) -> float:
    """The score at which the mass from the top first passes the limit.

    This is a weighted quantile by quickselect. It is needed for every rule that is tried, and on
    200,000 rows a full sort or ``np.quantile(weights=)`` takes several times as long.
    """
    while len(scores) > _FEW:
        top = scores > np.median(scores[:: len(scores) // 100])
        if not top.any():
            break
        above = float(mass @ top)
        rows = np.flatnonzero(top if above > limit else ~top)
        if above <= limit:
            limit -= above
        scores, mass = scores[rows], mass[rows]
    order = np.argsort(-scores)
    place = np.searchsorted(np.cumsum(mass[order]), limit, side="right")
    return float(scores[order[min(int(place), len(order) - 1)]])


def decide(
    family: RuleFamily, rows: Applicants, multipliers: Floats, terms: Terms
) -> tuple[Cutoff, Bools]:
    """Set the cut-off at which these multipliers meet the terms on these rows, and decide them."""
    scores, cost = family.scores(multipliers, rows), rows.stakes.cost
    approval, spending = cut(scores, rows.weight, cost, terms, family.prices_cost)
    approved = (scores - spending * cost if spending else scores) > approval
    prices = Prices(multipliers, approval, spending)
    return Cutoff(prices, float(rows.weight @ approved), float(rows.ledger[2] @ approved)), approved


def set_on_all_rows(
    family: RuleFamily,
    drawn: Applicants,
    everyone: Sequence[Rows[Applicants]],
    cutoffs: Sequence[Cutoff],
    terms: Terms,
) -> list[Cutoff]:
    """Move cut-offs that were set on the subsample ``drawn``, so that they hold on all rows.

    As they come, they miss a limit by their sampling error. ``everyone`` holds each row once. One
    limit is met exactly. With two, the approval rate is, and the price of spending is set again on
    the subsample, for a corrected budget, until the real budget holds too.
    """
    exact = partial(_exact, family, drawn, everyone, terms)
    if terms.approval_rate is None:
        return exact([Prices(cutoff.prices.multipliers) for cutoff in cutoffs])
    on_drawn, on_all = list(cutoffs), exact([cutoff.prices for cutoff in cutoffs])
    if (budget := terms.budget) is None or not family.prices_cost:
        return on_all
    again = [k for k, rule in enumerate(on_all) if rule.prices.spending or rule.spending > budget]
    for margin in _MARGINS:
        if not again:
            break
        for k in again:
            aim = max(on_drawn[k].spending + budget * (1 - margin) - on_all[k].spending, 0.0)
            multipliers = cutoffs[k].prices.multipliers
            on_drawn[k], _ = decide(family, drawn, multipliers, replace(terms, budget=aim))
        for k, cutoff in zip(again, exact([on_drawn[k].prices for k in again]), strict=True):
            on_all[k] = cutoff
        again = [k for k in again if not terms.affords(on_all[k].spending)]
    return on_all


class _Ranking:
    """The order in which a rule would decline rows as one of its prices rose.

    With ``paying_only``, rows that the rule declines stay declined. With ``per_cost``, the price is
    that of spending, so rows go by their margin for each unit of cost.
    """

    def __init__(
        self, rule: DecisionModel, drawn: Applicants, paying_only: bool, per_cost: bool
    ) -> None:
        self.rule, self.paying_only, self.per_cost = rule, paying_only, per_cost
        size = float(drawn.weight @ np.abs(rule.margin_mapped(drawn.X, drawn.stakes)))
        cost = float(drawn.ledger[2].sum()) if per_cost else 1.0
        self.scale = (size or 1.0) / (cost or 1.0)

    def keys(self, rows: Applicants) -> Floats:
        """Margins, squeezed into [−1, 1] in their order. A row that is out has a key far below."""
        margins = self.rule.margin_mapped(rows.X, rows.stakes)
        whole = np.abs(margins) + self.scale * (rows.stakes.cost if self.per_cost else 1)
        wanted = margins > 0 if self.paying_only else True
        return np.asarray(np.divide(margins, whole, out=np.full_like(whole, -2), where=wanted))

    def margin_at(self, key: float) -> float:
        """The inverse of ``keys``: the margin, perhaps for each unit of cost, with this key."""
        key = float(np.clip(key, 0 if self.paying_only else -1 + 1e-15, 1 - 1e-15))
        return self.scale * key / (1 - abs(key))


def _exact(
    family: RuleFamily,
    drawn: Applicants,
    everyone: Sequence[Rows[Applicants]],
    terms: Terms,
    starts: Sequence[Prices],
) -> list[Cutoff]:
    """Move one price of each rule until the approval rate, or else the budget, is just met."""
    by_budget = terms.approval_rate is None
    limit = ROUNDING * (terms.approval_rate or terms.budget or 0)
    per_cost = by_budget and family.prices_cost
    rankings = [_Ranking(family.rule(start), drawn, by_budget, per_cost) for start in starts]
    lows, width = np.full(len(starts), _LOWEST), _WIDTH
    used = np.zeros((len(starts), 2))
    for _ in range(_PASSES):
        width /= _BINS
        sums = summed(everyone, partial(_histograms, rankings, lows.copy(), width))
        above = np.cumsum(sums[:, :, ::-1], axis=2)[:, :, ::-1]
        for k, totals in enumerate(above):
            # The highest bin that does not fit is searched next. What lies above it is approved.
            first = np.clip(np.count_nonzero(totals[int(by_budget)] > limit), 1, _BINS)
            lows[k], used[k] = lows[k] + width * (first - 1), totals[:, first]
    cutoffs = []
    for k, start in enumerate(starts):
        rise = family.margin_unit * rankings[k].margin_at(lows[k] + width)
        approval, spending = (0.0, rise) if per_cost else (start.approval + rise, start.spending)
        cutoffs.append(Cutoff(Prices(start.multipliers, approval, spending), *used[k].tolist()))
    return cutoffs


def _histograms(
    rankings: Sequence[_Ranking], lows: Floats, width: float, rows: Applicants
) -> Floats:
    """Each rule's weight and spending in each bin of keys. A last bin holds the rows above."""
    sums = np.empty((len(rankings), 2, _BINS + 1))
    for k, (ranking, low) in enumerate(zip(rankings, lows, strict=True)):
        bins = np.clip((ranking.keys(rows) - low) / width + 1, 0, _BINS + 1).astype(np.intp)
        sums[k] = [np.bincount(bins, use, _BINS + 2)[1:] for use in (rows.weight, rows.ledger[2])]
    return sums
