"""What every page says of the groups: their names, sizes, rates and mean scores.

This is where figures about a handful of people are withheld.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import pandas as pd
from markupsafe import Markup

from fairfront.data.cohorts import is_known
from fairfront.data.groups import Group, Titles, group_name
from fairfront.evaluation.before_after import BeforeAfter, worst_off
from fairfront.evaluation.evaluate import Evaluation, prominent, rule_words
from fairfront.linalg.matrix import Floats
from fairfront.metrics.decisions import approval_ratios
from fairfront.metrics.gaps import FEW, Gaps, gap_spec, small_groups
from fairfront.report.words import Figure, cell, name, ranged, short

_MEAN_AMONG: dict[tuple[int, ...], str] = {(1,): "_positives", (0,): "_negatives", (0, 1): ""}


def findings(sides: dict[str, Evaluation], change: BeforeAfter | None) -> dict[str, Any]:
    """What a page says of one or two sets of scores on the same rows, each under its title."""
    first = next(iter(sides.values()))
    pair = [change.headline.before, change.headline.after] if change else [first]
    large = dict(zip(sides, pair, strict=False))  # the same sides, without tiny groups
    return {
        "worst_off": worst_off(pair[0]),
        "change": change if len(sides) > 1 else None,
        "means": mean_scores(first.gaps, sides),
        "decisions": decisions(large) if first.rule.decides else None,
        "tested_rows": first.gaps.counts.rows.sum(),
    }


def decisions(sides: dict[str, Evaluation]) -> dict[str, Any]:
    """Each group's rates under each set of scores, and the approval ratios."""
    first = next(iter(sides.values()))
    counts = first.gaps.counts
    attributes = counts.attributes if len(counts.attributes) > 1 else ()
    return {
        "rule": rule_words(first.rule),
        "sides": list(sides),
        "rates": rates(first.gaps, {title: side.by_group for title, side in sides.items()}),
        "ratios": ratios(*sides.values()),
        "attributes": {each.name: ratios(*sides.values(), among=each.holds) for each in attributes},
        "left_out": len(prominent(first).parity.groups) < sum(map(is_known, counts.groups)),
    }


def rates(gaps: Gaps, tables: dict[str, pd.DataFrame]) -> dict[Group, dict[str, pd.Series]]:
    """Each group's row of each table by group. A small group has none."""
    small = small_groups(gaps)
    return {
        group: {title: table.iloc[g] for title, table in tables.items() if not small[g]}
        for g, group in enumerate(gaps.counts.groups)
    }


def ratios(*sides: Evaluation, among: Callable[[Group], bool] = is_known) -> list[Figure]:
    """Each side's approval ratio, as a summary gives it. A group of a handful is left out."""
    gaps = prominent(sides[0]).parity
    shown = gaps.only(set(filter(among, compress(gaps.groups, gaps.rows.round(6) >= FEW))))
    if not shown.groups or gaps.counts.continuous:
        return []
    return [ranged(*approval_ratios(side.approvals, shown)[1].triple, ".2f") for side in sides]


def mean_scores(gaps: Gaps, sides: Mapping[str, Evaluation | Floats]) -> dict[str, Any]:
    """Every compared group's size and mean score in each stratum. Bare means have no interval."""
    small, rows = small_groups(gaps), []
    for k, (group, labels) in enumerate(gaps.cohorts):
        # Only a count by label is withheld. A group's whole size is shown elsewhere.
        withheld = len(labels) == 1 and small[gaps.counts.groups.index(group)]
        size = "withheld" if withheld else f"{gaps.rows[k]:,.0f}"
        rows.append((group, labels, size, [_mean(gaps, side, k) for side in sides.values()]))
    intervals = any(isinstance(side, Evaluation) for side in sides.values())
    return {"columns": list(sides), "rows": rows, "intervals": intervals}


def _mean(gaps: Gaps, side: Evaluation | Floats, k: int) -> Figure:
    (group, labels), spec = gaps.cohorts[k], gap_spec(gaps.counts.unit)
    if gaps.rows[k].round(6) < FEW:
        return Figure("withheld")
    if not isinstance(side, Evaluation):
        return Figure(format(side[k], spec))
    column = "mean_residual" if gaps.of_residuals else "mean_score" + _MEAN_AMONG[labels]
    return cell(side.by_group.iloc[gaps.counts.groups.index(group)], column, spec)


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
