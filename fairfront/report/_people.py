"""Who the people are, and who among them is worse off."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from markupsafe import Markup

from fairfront.data.arrays import Floats
from fairfront.data.groups import Group
from fairfront.data.titles import Titles
from fairfront.measures.decisions import RATES
from fairfront.measures.notions import ZERO, Gaps
from fairfront.measures.uncertainty import Estimate
from fairfront.report import _tables
from fairfront.report._words import CostUnit, Figure, name, ranged, short
from fairfront.results.details import details
from fairfront.results.evaluation import BeforeAfter, Evaluation
from fairfront.results.summaries import SMALL_CELL, small_groups

_MEAN_AMONG: dict[tuple[int, ...], str] = {(1,): "_positives", (0,): "_negatives", (0, 1): ""}
_RATE_AMONG = {labels: rate for rate, labels in RATES.items()}


@dataclass(frozen=True)
class Cast:
    """The user's names for the groups and the outcome, as markup."""

    titles: Titles
    labels: tuple[Any, Any]

    def group(self, group: Group, *, full: bool = False) -> Markup:
        several = isinstance(group, tuple) and len(group) == len(self.titles.groups) > 1
        values = group if several and isinstance(group, tuple) else (group,)
        if len(values) != len(self.titles.groups):
            text = self.titles.group(group)
            quoted = Markup("“{}”" if isinstance(group, str | tuple) and not full else "{}")
            return quoted.format(name(text if full else short(text)))
        pairs = zip(self.titles.groups, values, strict=True)
        return Markup(" &amp; ").join(_equals(title, value, full) for title, value in pairs)

    def outcome(self, label: int, *, full: bool = False) -> Markup:
        return _equals(self.titles.outcome or "outcome", self.labels[label], full)

    def among(self, stratum: tuple[int, ...]) -> Markup:
        if len(stratum) > 1:
            return Markup("everyone")
        return Markup("people with {}").format(self.outcome(stratum[0]))


def _equals(title: str, value: object, full: bool) -> Markup:
    return Markup("{}&nbsp;=&nbsp;{}").format(
        *(name(v if full else short(v)) for v in (title, value))
    )


class Side(NamedTuple):
    """One side of a gap. ``rates`` are its shares approved, before and after, unless withheld."""

    group: Group
    people: float
    rates: tuple[float, ...]


@dataclass(frozen=True)
class Standing:
    """The two sides of the widest gap. ``clear`` is None where there is no interval."""

    stratum: tuple[int, ...]
    low: Side
    high: Side
    gap: float
    widest: bool
    clear: bool | None = None

    @property
    def level(self) -> bool:
        return self.gap <= ZERO

    @property
    def few(self) -> bool:
        return round(min(self.low.people, self.high.people)) < SMALL_CELL

    @property
    def points_apart(self) -> list[float]:
        """The differences of the rates as they are printed, so that a reader's sums agree."""
        pairs = zip(self.high.rates, self.low.rates, strict=True)
        return [100 * (round(high, 3) - round(low, 3)) for high, low in pairs]

    @property
    def shows_rates(self) -> bool:
        return bool(self.low.rates and self.high.rates)


def standing(gaps: Gaps, values: Floats, *rates: Floats, clear: bool | None = None) -> Standing:
    """``values`` decides who is lowest. It and each of ``rates`` has an entry for each mean."""
    rows, withheld = gaps.members @ gaps.census.rows, small_groups(gaps)
    high, low = gaps.widest(values)

    def side(k: int) -> Side:
        shown = () if withheld[k % gaps.n_groups] else tuple(float(each[k]) for each in rates)
        return Side(gaps.cell(k)[0], float(rows[k]), shown)

    size = float(values[high] - values[low])
    return Standing(gaps.cell(low)[1], side(low), side(high), size, not gaps.single, clear)


def _standing_of(*found: Evaluation) -> Standing:
    """By the first evaluation's scores, with each one's approvals."""
    gaps, gap = details(found[0]).gaps, details(found[0]).figures["imbalance"]
    columns = [_RATE_AMONG[stratum] for stratum in gaps.strata]
    rates = [each.by_group[columns].to_numpy().T.ravel() for each in found]
    return standing(gaps, details(found[0]).means, *rates, clear=gap.low > 0 or gap.high < 0)


@dataclass(frozen=True)
class Change:
    """What an alternative does, with a single gap signed so that the old one is not negative."""

    old_gap: float
    gap: Estimate
    cost: Estimate
    narrowed: bool
    bad_rates: tuple[float, ...]

    @classmethod
    def of(cls, change: BeforeAfter) -> "Change":
        gap = details(change.after).figures["imbalance"]
        if change.before.imbalance < 0:
            gap = Estimate(-gap.value, gap.se, -gap.high, -gap.low)
        sums = [details(each).approvals for each in (change.before, change.after)]
        bad = [s.total[::2].sum() / s.total.sum() for s in sums if s.total.sum()]
        kept = details(change)
        shown = tuple(bad) if len(bad) == 2 else ()
        return cls(abs(change.before.imbalance), gap, kept.loss_change, kept.narrowed, shown)

    @property
    def gap_bounded(self) -> bool:
        return math.isfinite(self.gap.high - self.gap.low)


def findings(sides: dict[str, Evaluation], change: BeforeAfter | None) -> dict[str, Any]:
    """What a page says of one or two sets of scores, all on the same rows."""
    first = next(iter(sides.values()))
    gaps = details(first).gaps
    return {
        "standing": _standing_of(*sides.values()),
        "change": change and Change.of(change),
        "unit": CostUnit(first.loss, details(first).loss.scale),
        "means": mean_scores(gaps, dict(sides)),
        "decisions": _tables.decisions(sides),
        "tested_rows": gaps.census.rows.sum(),
    }


def mean_scores(gaps: Gaps, sides: dict[str, Evaluation | Floats]) -> dict[str, Any]:
    """Every compared group's mean score. Bare means have no interval."""
    rows = gaps.members @ gaps.census.rows
    return {
        "columns": list(sides),
        "intervals": any(isinstance(side, Evaluation) for side in sides.values()),
        "rows": [
            (*gaps.cell(k), rows[k], [_mean(gaps, side, k) for side in sides.values()])
            for k in range(len(rows))
        ],
    }


def _mean(gaps: Gaps, side: Evaluation | Floats, k: int) -> Figure:
    if not isinstance(side, Evaluation):
        return Figure(f"{side[k]:z.4f}")
    column = "mean_score" + _MEAN_AMONG[gaps.cell(k)[1]]
    row = side.by_group.iloc[k % gaps.n_groups]
    return ranged(row[column], row[f"{column}_low"], row[f"{column}_high"], "z.4f")
