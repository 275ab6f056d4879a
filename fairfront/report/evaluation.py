"""What the page about an evaluation says."""

from typing import Any

from fairfront.data.cohorts import is_known
from fairfront.errors import InputError
from fairfront.evaluation.evaluate import Evaluation, rule_words, who
from fairfront.evaluation.request import Request, mismatch
from fairfront.metrics.gaps import FEW
from fairfront.report import people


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
    sides = {"These scores": result}
    return {
        "gaps": gaps,
        "labelled": result.labelled and not result.continuous,
        # Notes give figures too, and the smallest groups' figures are withheld.
        "notes": [n for n in result.notes if not (exposed and n.code == "weighted_estimate")],
        "finding": None if exposed else who(result),
        "rule": rule_words(result.rule) if decides else None,
        "unknown": not all(map(is_known, counts.groups)),
        "decisions": people.decisions(sides) if result.labelled and decides else None,
        "means": people.mean_scores(gaps, {"Average": result}) if result.labelled else None,
    }
