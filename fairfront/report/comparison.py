"""What the page about a comparison says."""

from typing import Any

from fairfront.evaluation.before_after import new_kinds
from fairfront.evaluation.compare import Comparison, reach_words
from fairfront.evaluation.reanalysis import reanalyse_comparison
from fairfront.evaluation.request import Request
from fairfront.frontier.points import method_title
from fairfront.report import people
from fairfront.report.chart import Chart, Mark
from fairfront.report.words import CostUnit

_LISTED = 30  # models in the chart and the table


def comparison_page(result: Comparison, request: Request) -> dict[str, Any]:
    """The values for comparison.html. Without any rows the change has no interval."""
    standings, scale, size = result.standings, result.loss_function.scale, result.gaps.counts.unit
    accurate, other = standings.most_accurate, standings.choice
    before, after = result.evaluations[accurate], result.evaluations[other]
    notes, change = list(result.notes), None
    if (retest := reanalyse_comparison(result, request)) and (change := retest.change):
        before, after = change.before, change.after
        where = "On the compared rows" if request.validation is None else "On the validation rows"
        notes += retest.notes
        notes += new_kinds(change.notes if other != accurate else (), notes, where)
    sides = {"Most accurate": before} | ({"Alternative": after} if other != accurate else {})

    losses = standings.loss * scale
    unit, costs = CostUnit(losses[accurate], scale * size**2), losses - losses[accurate]
    models: dict[int, dict[str, Any]] = {
        k: {
            "name": result.names[k],
            "mark": Mark(standings.imbalance[k], unit.of(costs[k])),
            "cost": costs[k],
            "reach": reach_words(standings.unfairness[k]),
            "witness": result.name(standings.witness[k]),
            "best": k == standings.best,
            "disqualified": standings.disqualified[k],
        }
        for k in dict.fromkeys([*standings.listed[:_LISTED], accurate])
    }
    return {
        "gaps": result.gaps,
        "notes": notes,
        "miscalibrated": result.miscalibrated[accurate] or result.miscalibrated[other],
        "method": method_title(result.loss_function, result.gaps),
        "chart": Chart([model["mark"] for model in models.values()], unit, x_unit=size),
        "models": list(models.values()),
        "named": [(model["mark"], k) for k, model in enumerate(models.values(), 1)],
        "accurate": models[accurate],
        "other": models[other] if other != accurate else None,
        **people.findings(sides, change),
    }
