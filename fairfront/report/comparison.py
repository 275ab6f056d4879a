"""What the page about a comparison says."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.containers import as_frame
from fairfront.errors import InputError, Note
from fairfront.evaluation.before_after import BeforeAfter
from fairfront.evaluation.compare import Comparison
from fairfront.evaluation.held_out import on_validation
from fairfront.evaluation.scores import People
from fairfront.frontier.points import method_title
from fairfront.linalg.matrix import Floats
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.losses import Loss
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.inputs import Request, fingerprints, mismatch
from fairfront.report.reanalysis import OtherRows, lined_up, probabilities, validation_rows
from fairfront.report.words import CostUnit, new_kinds

_LISTED = 30


def comparison_page(result: Comparison, request: Request) -> dict[str, Any]:
    kept, standings = result, result.standings
    gain = "directed" if standings.directed else "absolute"
    known = {"loss": kept.loss_function, "notion": kept.gaps.notion, "gain": gain}
    request.check_settled("A comparison", known)
    request = replace(request, data=_tabled(request.data), validation=_tabled(request.validation))
    accurate = standings.most_accurate
    # Unless another model wins, the alternative is the strongest of the fairer rivals.
    rivals = (standings.best, standings.fairer[accurate])
    other = next((k for k in rivals if k not in (None, accurate)), accurate)
    assert other is not None
    change, notes = None, list(result.notes)
    if request.data is not None:
        change = _on_own_rows(result, request, request.data, (accurate, other))
    if request.validation is not None:
        change = _on_validation(result, request, (accurate, other), notes)
    if change is not None and other != accurate:
        where = "On the validation rows" if request.validation else "Between the two models"
        notes += new_kinds(change.notes, notes, where)
    return {
        "result": result,
        "hashes": fingerprints(request),
        "gaps": kept.gaps,
        "notes": notes,
        "validated": request.validation is not None,
        "directed": standings.directed,
        "poor": _poorly_calibrated(result, (accurate, other), change),
        **_picture(result, accurate, other),
        **_findings(result, change, other != accurate),
        "settings": {
            "γ": "none asked about" if result.gamma is None else words.gamma(result.gamma),
            "Loss and notion": method_title(kept.loss_function, kept.gaps),
            "Gain": gain,
        },
    }


def _poorly_calibrated(
    result: Comparison, pair: tuple[int, int], change: BeforeAfter | None
) -> bool:
    """Only of the two models that the first screen speaks of."""
    poor = [note.fields["model"] for note in result.notes if note.code == "uncalibrated"]
    poor += [k for n in result.notes if n.code == "more_uncalibrated" for k in n.fields["names"]]
    named = set(map(str, poor)) & {str(result.names[k]) for k in pair}
    return bool(named or (change and any(note.code == "uncalibrated" for note in change.notes)))


def _tabled(rows: Any) -> Any:
    """The same rows, with a dict of scores as a table."""
    if rows is None or not isinstance(rows[0], Mapping):
        return rows
    scores, A, y, *weight = rows
    columns = {name: lined_up(values, A, y, points=True) for name, values in scores.items()}
    table = pd.DataFrame(columns, next((v.index for v in (y, A) if hasattr(v, "iloc")), None))
    return table, A, y, *weight


def _column(result: Comparison, k: int, scores: Any) -> Any:
    table, name = as_frame(scores, "scores"), result.names[k]
    if name not in table:
        raise InputError("scores has no model {name!r}. Pass each model's scores.", name=name)
    return table[name]


def _on_own_rows(
    result: Comparison, request: Request, data: tuple[Any, Any, Any], pair: tuple[int, int]
) -> BeforeAfter:
    kept, (scores, A, y) = result, data
    request.check_people(kept.gaps.counts)
    people = People(A, y, request.weight, request.positive(kept.gaps.counts))
    found = []
    for k in pair:
        scored = people.scored(_column(result, k, scores), "scores", bool(kept.calibrations[k]))
        (block,) = scored.rows.map(lambda rows: rows)
        found.append(block.X.toarray())
    rows = OtherRows(replace(block, index=np.arange(len(block.index))), kept.gaps)
    change = _beside(rows, found[0], found[1], kept.loss_function, request.rule)
    for each, k in zip((change.before, change.after), pair, strict=True):
        then = kept.standings.loss[k], kept.standings.imbalance[k]
        if not np.allclose((each.loss / kept.loss_function.scale, each.imbalance), then, 0, 1e-7):
            raise mismatch(f"the scores of {kept.names[k]!r} have another loss or gap")
    return change


def _on_validation(
    result: Comparison, request: Request, pair: tuple[int, int], notes: list[Note]
) -> BeforeAfter:
    kept = result
    given, rows = validation_rows(request, kept.gaps)
    notes += given.notes
    with on_validation(notes):
        old, new = (
            probabilities(_column(result, k, given.X), given, kept.calibrations[k]) for k in pair
        )
    return _beside(rows, old, new, kept.loss_function, request.rule)


def _beside(
    rows: OtherRows, old: Floats, new: Floats, loss: Loss, rule: DecisionRule
) -> BeforeAfter:
    if not rule.decides and np.isin([old, new], (0, 1)).all():  # they are decisions already
        rule = DecisionRule(threshold=1.0)
    return rows.beside(old, loss, rule).against(new)


def _findings(result: Comparison, change: BeforeAfter | None, two: bool) -> dict[str, Any]:
    if change is None:
        kept = result
        means = kept.evaluations[kept.standings.most_accurate].means
        return {"standing": people.standing(kept.gaps, means), "change": None, "decisions": None}
    sides = {"Most accurate": change.before} | ({"Alternative": change.after} if two else {})
    return people.findings(sides, change)


def _picture(result: Comparison, accurate: int, other: int) -> dict[str, Any]:
    kept, standings = result, result.standings
    losses = standings.loss * kept.loss_function.scale
    unit, order = CostUnit(losses[accurate], kept.loss_function.scale), standings.order.tolist()
    needed = {*order[:_LISTED], accurate, other, standings.best}
    marks = {
        k: Mark(standings.imbalance[k], unit.of(losses[k] - unit.whole))
        for k in order
        if k in needed
    }
    chart, out = Chart(list(marks.values()), unit), standings.disqualified
    models = {
        k: {
            "name": kept.names[k],
            "place": chart.place(mark),
            "gap": mark.x,
            "cost": losses[k] - unit.whole,
            "unfairness": standings.unfairness[k],
            "witness": kept.name(standings.witness[k]),
            "best": k == standings.best,
            "disqualified": np.isinf(standings.unfairness[k]) if out is None else out[k],
        }
        for k, mark in marks.items()
    }
    return {
        "chart": chart,
        "fitted_unit": unit,
        "models": list(models.values()),
        "n_models": len(order),
        "accurate": models[accurate],
        "other": models[other] if other != accurate else None,
    }
