"""Set a rule's cut-off again: on the scores that are deployed, and on rows that were not drawn."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fairfront.data.arrays import Bools, Floats
from fairfront.data.rows import Rows
from fairfront.hypotheses.decisions.cutting import within
from fairfront.hypotheses.decisions.family import Applicants, Quota, RuleFamily
from fairfront.hypotheses.decisions.rules import DecisionModel
from fairfront.measures.parity import Prices
from fairfront.search.policy_path import decide

# How far under a limit each attempt aims, as a share of it. Two or three attempts are usual.
_MARGINS = 1e-4 * 4.0 ** np.arange(8)


class Cutoff(NamedTuple):
    """A rule's prices, and how much of each limit it uses."""

    prices: Prices
    approval_rate: float
    spending: float


def cutoff_on(family: RuleFamily, rows: Applicants, multipliers: Floats, quota: Quota) -> Cutoff:
    prices, approved = decide(family, rows, multipliers, quota)
    return Cutoff(prices, *_used(rows, approved))


def held_on_all(
    family: RuleFamily,
    drawn: Applicants,
    everyone: Sequence[Rows[Applicants]],
    cutoffs: Sequence[Cutoff],
    quota: Quota,
) -> list[Cutoff]:
    """A cut-off set on a draw misses a limit by its sampling error. Move each by what it missed.

    ``everyone`` holds each row once. An attempt is one pass, for the rules that are still over.
    """
    limits = quota.approval_rate, quota.budget
    trying, found = dict(enumerate(cutoffs)), list(cutoffs)
    for attempt, margin in enumerate(_MARGINS):
        work = partial(_used_by, [family.rule(own.prices) for own in trying.values()])
        totals = np.sum([rows.fold(work, operator.add) for rows in everyone], axis=0)
        for (k, own), used in zip([*trying.items()], totals.tolist(), strict=True):
            found[k] = Cutoff(own.prices, *used)
            if attempt and all(map(within, used, limits)):
                del trying[k]
                continue
            aims = map(partial(_aim, margin), limits, own[1:], used)
            trying[k] = cutoff_on(family, drawn, own.prices.multipliers, Quota(*aims))
        if not trying:
            break
    return found


def _aim(margin: float, limit: float | None, on_draw: float, on_all: float) -> float | None:
    """The limit to ask of the draw."""
    if limit is None:
        return None
    room = limit - on_all
    return max(on_draw + room - limit * (margin if room < 0 else _MARGINS[0]), 0.0)


def _used(rows: Applicants, approved: Bools) -> tuple[float, float]:
    return float(rows.weight @ approved), float(rows.ledger[2] @ approved)


def _used_by(rules: Sequence[DecisionModel], rows: Applicants) -> Floats:
    return np.array([_used(rows, rule.margin_mapped(rows.X, rows.stakes) > 0) for rule in rules])
