"""The parts that printed summaries share: the table by group, and the line on the method."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairfront.frontier.points import method_title
from fairfront.metrics.gaps import Gaps, eta_line
from fairfront.metrics.losses import Loss
from fairfront.metrics.verdict import SHORT_TABLE, text_table

INTERVALS = "Brackets hold 95% intervals for new people drawn as these were."
# The headings and formats of the columns that a summary can show.
RATE_COLUMNS = {
    "approval_rate": ("approved", ".1%"),
    "true_positive_rate": ("true positive rate", ".1%"),
    "false_positive_rate": ("false positive rate", ".1%"),
    "bad_rate": ("bad rate", ".1%"),
}
MEASURED = {
    "approval_rate": ("approved", ".1%"),
    "approval_ratio": ("ratio", ".2f"),
    "approval_ratio_weighted": ("by weighting", ".2f"),
    "mean_score": ("mean score", "z.4g"),
    "mean_residual": ("mean residual", "z.4g"),
    "p_value": ("p-value", ".2g"),
    "standardised_difference": ("std. difference", "+z.2f"),
}


def group_table(
    sides: Sequence[pd.DataFrame],
    gaps: Gaps,
    columns: dict[str, tuple[str, str]],
    verbose: bool,
    most: int = SHORT_TABLE,
) -> str:
    """Lay out tables by group, with arrows from one side to the next. Absent columns are skipped.

    Unless it is ``verbose``, the table keeps ``most`` groups: each attribute's worst off, among
    those that ``gaps`` compares.
    """
    first = sides[0]
    columns = {name: column for name, column in columns.items() if name in first}
    standing = first.get("approval_ratio", first["standardised_difference"])
    standing = standing.where([group in gaps.groups for group in gaps.counts.groups])
    within = standing.groupby(level=0) if first.index.nlevels > 1 else standing
    worst_first = np.lexsort((standing, within.rank(method="first")))
    most, rows = len(first) if verbose else max(most, len(gaps.counts.attributes)), []
    for g in [*sorted(worst_first[:most]), *worst_first[most:]]:
        row = [gaps.name(gaps.counts.groups[g]), f"{first['rows'].iloc[g]:,.0f}"]
        for name, (_, spec) in columns.items():
            cells = (_cell(side.iloc[g], name, spec, len(sides) == 1) for side in sides)
            row.append(" -> ".join(cells))
        rows.append(row)
    header = ["group", "rows", *(heading for heading, _ in columns.values())]
    return text_table(header, rows, verbose, most)


def _cell(row: pd.Series, name: str, spec: str, alone: bool) -> str:
    """Write one of a group's figures, or a dash. A ratio ``alone`` has room for its interval."""
    if math.isnan(value := row[name]):
        return "-"
    if name == "p_value" and value < 0.001:
        return "<0.001"
    # The reference has no test.
    if alone and name == "approval_ratio" and not math.isnan(row["p_value"]):
        return f"{value:{spec}} [{row[name + '_low']:{spec}}, {row[name + '_high']:{spec}}]"
    return format(value, spec)


def method_line(loss: Loss, gaps: Gaps, gain: str | None = None) -> str:
    """Name the loss and the notion, and the ``gain`` of a job that applies the rule."""
    if gain is None:
        return f"Method: {method_title(loss, gaps)}. {eta_line(gaps)}"
    return (
        f"Method: {gain} gain, {method_title(loss, gaps)}. γ is the rate at which accuracy is "
        f"traded for a narrower gap; smaller is stricter. {eta_line(gaps)}"
    )
