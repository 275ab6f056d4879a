"""What the page about a comparison says."""

from typing import Any

import numpy as np

from fairfront.evaluation.compare import Comparison, reach_words
from fairfront.evaluation.reanalysis import Retest
from fairfront.evaluation.request import Request
from fairfront.frontier.points import method_title
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.words import CostUnit, new_kinds

_LISTED = 30  # models in the chart and the table


def comparison_page(result: Comparison, retest: Retest | None, request: Request) -> dict[str, Any]:
    """The values for comparison.html. Without ``retest`` the change has no interval."""
    accurate, other = result.standings.most_accurate, result.standings.choice
    notes, validated = list(result.notes), request.validation is not None
    evaluations, change = [result.evaluations[k] for k in (accurate, other)], None
    if retest and retest.change:
        change, where = retest.change, "On the validation rows" if validated else "Between the two"
        evaluations = [change.before, change.after]
        notes += retest.notes
        notes += new_kinds(change.notes if other != accurate else (), notes, where)
    titles = ["Most accurate"] if other == accurate else ["Most accurate", "Alternative"]
    findings = people.findings(dict(zip(titles, evaluations, strict=False)), change)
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
    order.sort(key=lambda k: k != standings.best)
    needed = {*order[:_LISTED], accurate}
    marks = {k: Mark(standings.imbalance[k], unit.of(costs[k])) for k in order if k in needed}
    chart, out = Chart(list(marks.values()), unit, x_unit=size), standings.disqualified
    models = {
        k: {
            "name": result.names[k],
            "place": chart.place(mark),
            "gap": mark.x,
            "cost": costs[k],
            "reach": reach_words(standings.unfairness[k]),
            "witness": result.name(standings.witness[k]),
            "best": k == standings.best,
            "disqualified": np.isinf(standings.unfairness[k]) if out is None else out[k],
        }
        for k, mark in marks.items()
    }
    return {
        "chart": chart,
        "models": list(models.values()),
        "named": [(model["place"], k) for k, model in enumerate(models.values(), 1)],
        "n_models": len(order),
        "accurate": models[accurate],
        "other": models[other] if other != accurate else None,
    }
