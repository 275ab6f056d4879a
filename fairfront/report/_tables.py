"""The tables of people and decisions that the pages share."""

from typing import Any

import numpy as np

from fairfront.measures.decisions import approval_ratios
from fairfront.measures.notions import Gaps
from fairfront.measures.uncertainty import Moments
from fairfront.report._words import Figure, ranged
from fairfront.results.details import details
from fairfront.results.evaluation import RATE_WORDS, Evaluation, rule_words
from fairfront.results.summaries import small_groups

RATE_TITLES = {name: words.capitalize() for name, words in RATE_WORDS.items()}
_COLUMNS = RATE_TITLES | {"auc": "AUC"}


def decisions(sides: dict[str, Evaluation]) -> dict[str, Any]:
    first = details(next(iter(sides.values())))
    shown = ~small_groups(first.gaps)
    return {
        "rule": rule_words(first.rule),
        "columns": list(_COLUMNS.values()),
        "groups": [
            (group, {side: _rates(found, g) for side, found in sides.items() if shown[g]})
            for g, group in enumerate(first.gaps.census.groups)
        ],
        "ratios": ratios(*sides.values()),
        "sides": list(sides),
        "withheld": not shown.all(),
    }


def ratios(*found: Evaluation) -> list[Figure]:
    """Among the groups shown: with their rates, a ratio over all would give a withheld one away."""
    kept = np.repeat(~small_groups(details(found[0]).gaps), 2)
    if kept.sum() <= 2:
        return []
    shown = (
        Moments(sums.weight[kept], sums.total[kept], sums.products[:, kept][:, :, kept])
        for sums in (details(each).approvals for each in found)
    )
    return [ranged(*approval_ratios(sums)[1].triple, ".2f") for sums in shown]


def _rates(found: Evaluation, g: int) -> list[Figure]:
    row = found.by_group.iloc[g]
    return [
        ranged(
            row[name], row[f"{name}_low"], row[f"{name}_high"], ".3f" if name == "auc" else ".1%"
        )
        for name in _COLUMNS
    ]


def cells(gaps: Gaps) -> dict[str, Any]:
    census = gaps.census
    rows, shares = census.rows.reshape(-1, 2), census.share.reshape(-1, 2).sum(axis=1)
    return {
        "total": census.rows.sum(),
        "eta": gaps.eta,
        "smallest": gaps.cell(int(gaps.share.argmin())),
        "rows": list(zip(census.groups, rows.tolist(), shares, strict=True)),
    }
