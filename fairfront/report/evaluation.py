"""What the page about an evaluation says."""

import math
from typing import Any

from fairfront.data.cohorts import is_known
from fairfront.errors import InputError
from fairfront.evaluation.evaluate import Evaluation, rule_words, who
from fairfront.evaluation.request import Request, mismatch
from fairfront.evaluation.tables import MEASURED
from fairfront.metrics.gaps import FEW
from fairfront.report import people
from fairfront.report.words import Figure, cell

# Each column's heading, in fuller words than a terminal has room for. An evaluation has only some.
_HEADINGS = {
    "approval_rate": "Approved",
    "approval_ratio": "Ratio",
    "approval_ratio_weighted": "Ratio, by weighting",
    "p_value": "p-value",
    "mean_score": "Average score",
    "mean_residual": "Average residual",
    "mean_score_weighted": "Average, by weighting",
    "standardised_difference": "Standardised difference",
}


def evaluation_page(result: Evaluation, request: Request) -> dict[str, Any]:
    """The values for evaluation.html. The result holds them all, so data only gives its hash."""
    gaps, counts, decides = result.gaps, result.gaps.counts, result.rule.decides
    other_rule = request.rule.decides and request.rule != result.rule
    if request.validation is not None or request.options or other_rule:
        raise InputError(
            "The page about an evaluation takes no validation, options or other cut. "
            "Pass the rows and the options to evaluate()."
        )
    if request.data and (n_rows := len(request.data[0])) != counts.n_rows:
        raise mismatch(f"it has {n_rows:,} rows, not {counts.n_rows:,}")
    exposed = min(gaps.rows.min(), result.parity.rows.min()).round(6) < FEW
    sides, table = {"These scores": result}, result.publishable
    given = not result.graded and result.rule.threshold == 1  # decisions, whose mean is their rate
    columns = [n for n in _HEADINGS if n in table and not (given and n == "mean_score")]
    rows = [
        (group, row["rows"], [_figure(row, name) for name in columns])
        for group, (_, row) in zip(counts.groups, table.iterrows(), strict=True)
    ]
    return {
        "gaps": gaps,
        "labelled": result.labelled and not result.continuous,
        # Notes give figures too, and the smallest groups' figures are withheld.
        "notes": [n for n in result.notes if not (exposed and n.code == "weighted_estimate")],
        "finding": None if exposed else who(result),
        "rule": rule_words(result.rule) if decides else None,
        "given": given,
        "headings": [_HEADINGS[name] for name in columns],
        "rows": rows,
        "unknown": not all(map(is_known, counts.groups)),
        "decisions": people.decisions(sides) if result.labelled and decides else None,
        "means": people.mean_scores(gaps, {"Average": result}) if result.labelled else None,
    }


def _figure(row: Any, name: str) -> Figure:
    if math.isnan(row[name]):
        return Figure("")
    if name == "p_value" and row[name] < 0.001:
        return Figure("under 0.001")
    _, spec = MEASURED[name.removesuffix("_weighted")]
    return cell(row, name, spec)
