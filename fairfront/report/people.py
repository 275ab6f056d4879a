"""Who the people are, and who among them is worse off."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from fairfront.data.cohorts import is_known
from fairfront.data.groups import Group, Titles, group_name
from fairfront.evaluation.before_after import BeforeAfter, worst_off
from fairfront.evaluation.evaluate import RATE_WORDS, Evaluation, rule_words
from fairfront.linalg.matrix import Floats
from fairfront.metrics.decisions import approval_ratios
from fairfront.metrics.gaps import FEW, SMALL_CELL, ZERO, Gaps, gap_spec, small_groups
from fairfront.report.words import Figure, interval, name, ranged, short

RATE_TITLES = {name: words.capitalize() for name, words in RATE_WORDS.items()}
_COLUMNS = RATE_TITLES | {"auc": "AUC"}

_MEAN_AMONG: dict[tuple[int, ...], str] = {(1,): "_positives", (0,): "_negatives", (0, 1): ""}


def decisions(sides: dict[str, Evaluation]) -> dict[str, Any]:
    """The table of each group's rates under each set of scores. Small groups' are withheld."""
    first = next(iter(sides.values()))
    shown = ~small_groups(first.gaps)
    return {
        "rule": rule_words(first.rule),
        "columns": list(_COLUMNS.values()),
        "groups": [
            (group, {side: _rates(each, g) for side, each in sides.items() if shown[g]})
            for g, group in enumerate(first.gaps.counts.groups)
        ],
        "ratios": ratios(*sides.values()),
        "attributes": {
            each.name: ratios(*sides.values(), among=each.holds)
            for each in first.gaps.counts.attributes
            if len(first.gaps.counts.attributes) > 1
        },
        "sides": list(sides),
        "left_out": len(first.parity.groups) < sum(map(is_known, first.gaps.counts.groups)),
    }


def ratios(*sides: Evaluation, among: Callable[[Group], bool] = is_known) -> list[Figure]:
    """Each side's approval ratio, as ``evaluate`` gives it. A group of a handful is left out."""
    gaps = sides[0].parity
    shown = gaps.only(set(filter(among, compress(gaps.groups, gaps.rows.round(6) >= FEW))))
    if not shown.groups or gaps.counts.continuous:
        return []
    return [ranged(*approval_ratios(side.approvals, shown)[1].triple, ".2f") for side in sides]


def _rates(side: Evaluation, g: int) -> list[Figure]:
    row = side.by_group.iloc[g]
    return [ranged(*interval(row, name), ".3f" if name == "auc" else ".1%") for name in _COLUMNS]


def cells(gaps: Gaps) -> dict[str, Any]:
    """The table of rows by group and label, and the smallest cell. A small group's is not split."""
    counts = gaps.counts
    rows, shares = counts.by_label(counts.rows), counts.by_label(counts.share).sum(axis=1)
    return {
        "total": counts.rows.sum(),
        "smallest": gaps.cohorts[int(gaps.share.argmin())],
        "rows": list(zip(counts.groups, rows.tolist(), shares, small_groups(gaps), strict=True)),
    }


@dataclass(frozen=True)
class Names:
    """The user's names for the groups and the outcome, as markup."""

    titles: Titles
    labels: tuple[Any, Any]

    def group(self, group: Group, *, full: bool = False) -> Markup:
        """A group's name. Unless it is wanted in ``full``, it is shortened and words are quoted."""
        if pairs := self.titles.pairs(group):
            return Markup(" &amp; ").join(_equals(title, value, full) for title, value in pairs)
        words = group_name(group, self.titles)
        quoted = Markup("“{}”" if isinstance(group, str | tuple) and not full else "{}")
        return quoted.format(name(words if full else short(words)))

    def outcome(self, label: int, *, full: bool = False) -> Markup:
        return _equals(self.titles.outcome or "outcome", self.labels[label], full)

    def among(self, stratum: tuple[int, ...]) -> Markup:
        if len(stratum) > 1:
            return Markup("everyone")
        return Markup("people with {}").format(self.outcome(stratum[0]))


def _equals(title: str, value: object, full: bool) -> Markup:
    return Markup("&nbsp;=&nbsp;").join(name(v if full else short(v)) for v in (title, value))


class Side(NamedTuple):
    """One side of a gap. ``rates`` are its shares approved, before and after, unless withheld."""

    group: Group
    people: float
    rates: tuple[float, ...]


@dataclass(frozen=True)
class Standing:
    """The two sides of the widest gap."""

    stratum: tuple[int, ...]
    low: Side
    high: Side
    gap: float
    widest: bool

    @property
    def level(self) -> bool:
        return not self.gap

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


def standing(gaps: Gaps, values: Floats, *rates: Floats) -> Standing:
    """Who is worst off.

    ``values`` decides who is lowest. It and each of ``rates`` has an entry for each mean.
    """
    rows, withheld = gaps.rows, small_groups(gaps)
    high, low = gaps.widest(values)

    def side(k: int) -> Side:
        shown = (
            ()
            if withheld[gaps.positions[k % gaps.n_groups]]
            else tuple(float(each[k]) for each in rates)
        )
        return Side(gaps.cohorts[k][0], float(rows[k]), shown)

    size = float(values[high] - values[low])
    size *= size > ZERO * gaps.counts.unit
    return Standing(gaps.cohorts[low][1], side(low), side(high), size, not gaps.single)


def findings(sides: dict[str, Evaluation], change: BeforeAfter | None) -> dict[str, Any]:
    """What a page says of one or two sets of scores on the same rows, each under its title."""
    first = next(iter(sides.values()))
    return {
        "worst_off": worst_off(change.headline.before if change else first),
        "change": change if len(sides) > 1 else None,
        "means": mean_scores(first.gaps, dict(sides)),
        "decisions": decisions(sides) if first.rule.decides else None,
        "tested_rows": first.gaps.counts.rows.sum(),
    }


def mean_scores(gaps: Gaps, sides: dict[str, Evaluation | Floats]) -> dict[str, Any]:
    """Every compared group's mean score. Bare means have no interval."""
    withheld = np.tile(small_groups(gaps)[gaps.positions], len(gaps.strata))
    # Only a count by label is withheld. A group's whole size is shown elsewhere.
    rows = [
        "withheld" if small and len(labels) == 1 else f"{count:,.0f}"
        for count, small, (_, labels) in zip(gaps.rows, withheld, gaps.cohorts, strict=True)
    ]
    return {
        "columns": list(sides),
        "intervals": any(isinstance(side, Evaluation) for side in sides.values()),
        "rows": [
            (*gaps.cohorts[k], rows[k], [_mean(gaps, side, k) for side in sides.values()])
            for k in range(len(rows))
        ],
    }


def _mean(gaps: Gaps, side: Evaluation | Floats, k: int) -> Figure:
    if gaps.rows[k].round(6) < FEW:
        return Figure("withheld")
    spec = gap_spec(gaps.counts.unit)
    if not isinstance(side, Evaluation):
        return Figure(format(side[k], spec))
    column = (
        "mean_residual" if gaps.of_residuals else "mean_score" + _MEAN_AMONG[gaps.cohorts[k][1]]
    )
    return ranged(*interval(side.by_group.iloc[gaps.positions[k % gaps.n_groups]], column), spec)
