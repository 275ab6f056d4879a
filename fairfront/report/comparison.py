"""What the page about a comparison says."""

from typing import Any

import numpy as np

from fairfront.evaluation.compare import Comparison
from fairfront.evaluation.reanalysis import Retest
from fairfront.evaluation.request import Request
from fairfront.frontier.points import method_title
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.words import CostUnit, new_kinds

_LISTED = 30  # models in the chart and the table


def comparison_page(result: Comparison, retest: Retest | None, request: Request) -> dict[str, Any]:
    """The values for comparison.html. Without ``retest`` there are no intervals or approvals."""
    accurate, other = result.standings.most_accurate, result.standings.alternative
    notes, validated = list(result.notes), request.validation is not None
    standing = people.standing(result.gaps, result.evaluations[accurate].means)
    findings = {"standing": standing, "change": None, "decisions": None}
    if retest and retest.change:
        notes += retest.notes
        sides = {"Most accurate": retest.evaluation}
        if other != accurate:
            where = "On the validation rows" if validated else "Between the two models"
            notes += new_kinds(retest.change.notes, notes, where)
            sides["Alternative"] = retest.change.after
        findings = people.findings(sides, retest.change)
    return {
        "gaps": result.gaps,
        "notes": notes,
        "validated": validated,
        "miscalibrated": result.miscalibrated[accurate] or result.miscalibrated[other],
        "settings": {
            "γ": "none asked about" if result.gamma is None else words.gamma(result.gamma),
            "Loss and notion": method_title(result.loss_function, result.gaps),
            "Gain": result.standings.gain,
        },
        **findings,
        **_picture(result, accurate, other),
    }


def _picture(result: Comparison, accurate: int, other: int) -> dict[str, Any]:
    """The chart and the table of the leading models, and of the two on the first screen."""
    standings, scale = result.standings, result.loss_function.scale
    size = result.gaps.counts.unit
    losses, order = standings.loss * scale, standings.order.tolist()
    unit, costs = CostUnit(losses[accurate], scale * size**2), losses - losses[accurate]
    needed = {*order[:_LISTED], accurate, other, standings.best}
    marks = {k: Mark(standings.imbalance[k], unit.of(costs[k])) for k in order if k in needed}
    chart, out = Chart(list(marks.values()), unit, x_unit=size), standings.disqualified
    models = {
        k: {
            "name": result.names[k],
            "place": chart.place(mark),
            "gap": mark.x,
            "cost": costs[k],
            "unfairness": standings.unfairness[k],
            "witness": result.name(standings.witness[k]),
            "best": k == standings.best,
            "disqualified": np.isinf(standings.unfairness[k]) if out is None else out[k],
        }
        for k, mark in marks.items()
    }
    return {
        "chart": chart,
        "models": list(models.values()),
        "n_models": len(order),
        "accurate": models[accurate],
        "other": models[other] if other != accurate else None,
    }
