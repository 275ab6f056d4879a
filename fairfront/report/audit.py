"""What the page about an audit says. It never calls the scores fair: no audit can show that."""

import math
from dataclasses import replace
from typing import Any

from fairfront.evaluation.audit import Audit
from fairfront.evaluation.reanalysis import Retest, distinct_gammas
from fairfront.evaluation.request import Request
from fairfront.frontier.points import method_title
from fairfront.frontier.result import USUAL_GAMMAS
from fairfront.report import model, people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.words import CostUnit, interval, new_kinds, ranged
from fairfront.text import round_down


def audit_page(audit: Audit, retest: Retest | None, request: Request) -> dict[str, Any]:
    """The values for audit.html. The first screen is of ``retest``, if there is one."""
    audited, notes = audit.evaluation, list(audit.notes)
    shown, change = audited, audit.before_after
    if retest is not None:
        shown, change = retest.evaluation, retest.change
        notes += retest.notes
        notes += new_kinds((change or shown).notes, notes, "On the validation rows")
    sides = {"Audited": shown} | ({"Proposed": change.after} if change else {})
    return {
        "gaps": audited.gaps,
        "notes": notes,
        "validated": request.validation is not None or not audit.n_folds,
        "everyone": audit.training.rows.sum(),
        "model": model.parameters(
            None, audit.alternative and audit.alternative.shift, audited.gaps
        ),
        "reach": _reach(audit.gamma_lower_bound),
        "settings": {
            "γ": "none asked about" if audit.gamma is None else words.gamma(audit.gamma),
            "Loss and notion": method_title(audited.loss_function, audited.gaps),
            "Loss of the audited scores": words.number(audited.loss, ".6g"),
            "Gain": "absolute",
            "Seed": str(audit.seed),
        },
        **people.findings(sides, change),
        **_slider(audit),
        **_picture(audit),
    }


def _just_below(bound: float) -> float:
    """The largest number of three digits that is less than a positive bound."""
    return round_down(bound * (1 - 1e-9))


def _reach(bound: float) -> str:
    """The values of γ at which a lower bound disqualifies, ends included."""
    if math.isinf(bound):
        return "every γ"
    return f"every γ up to {words.gamma(_just_below(bound))}" if bound > 0 else "no γ"


def _slider(audit: Audit) -> dict[str, Any]:
    """The verdict at each stop of the slider, and the place of the report's own stop."""
    bound = audit.gamma_lower_bound
    edge = [_just_below(bound)] if 0 < bound < math.inf else []
    asked = [] if audit.gamma is None else [audit.gamma]
    # Where the verdict is the same at every γ, there is nothing to slide.
    gammas = distinct_gammas(*([0.0, *USUAL_GAMMAS, *edge] if edge else []), *asked)
    return {
        "own": gammas.index((asked or edge)[0]) if gammas else 0,
        "stops": [(gamma, replace(audit, gamma=gamma).disqualified) for gamma in gammas],
    }


def _picture(audit: Audit) -> dict[str, Any]:
    """The chart and the table of the candidate corrections."""
    audited, table = audit.evaluation, audit.candidates
    gap, unit = audited.figures["imbalance"], CostUnit(audited.loss, audited.loss_function.scale)
    start, rows = Mark.of(gap.triple, (0, 0, 0), unit), [row for _, row in table.iterrows()]
    marks = [Mark.of(interval(row, "imbalance"), interval(row, "cost"), unit) for row in rows]
    chart = Chart([start, *marks], unit)
    names = [f"{k}: proposed" if row.name == audit.chosen else k for k, row in enumerate(rows, 1)]
    return {
        "chart": chart,
        "named": zip(map(chart.place, marks), names, strict=True),
        "start": chart.place(start),
        "given_gap": ranged(*gap.triple, "z.4f"),
        "looks_better": bool((table["imbalance"].abs() < abs(gap.value)).any()),
        "candidates": [
            {
                "name": row.name,
                "place": chart.place(mark),
                "gap": ranged(*interval(row, "imbalance"), "z.4f"),
                "gain": ranged(*interval(row, "gain"), "z.4f"),
                "cost": unit.figure(*interval(row, "cost")),
                "reach": _reach(row["gamma_lower_bound"]),
            }
            for row, mark in zip(rows, marks, strict=True)
        ],
    }
