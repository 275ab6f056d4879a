"""What the page about an audit says. It never calls the scores fair: no audit can show that."""

import math
from dataclasses import replace
from typing import Any

from fairfront.evaluation.audit import Audit
from fairfront.evaluation.before_after import new_kinds
from fairfront.evaluation.reanalysis import distinct_gammas, reanalyse_audit
from fairfront.evaluation.request import Request
from fairfront.frontier.points import method_title
from fairfront.frontier.result import USUAL_GAMMAS
from fairfront.report import model, people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.words import CostUnit, interval
from fairfront.text import round_down


def audit_page(audit: Audit, request: Request) -> dict[str, Any]:
    """The values for audit.html. The first screen is of the validation rows, if there are any."""
    audited, notes = audit.evaluation, list(audit.notes)
    shown, change = audited, audit.before_after
    if retest := reanalyse_audit(audit, request):
        shown, change = retest.evaluation, retest.change
        notes += retest.notes
        notes += new_kinds((change or shown).notes, notes, "On the validation rows")
    sides = {"Audited": shown} | ({"Proposed": change.after} if change else {})
    unit = CostUnit(audited.loss, audited.loss_function.scale)
    start = Mark.of(audited.figures["imbalance"].triple, (0, 0, 0), unit)
    marks = {
        name: Mark.of(interval(row, "imbalance"), interval(row, "cost"), unit)
        for name, row in audit.candidates.iterrows()
    }
    labels = [f"{k}: proposed" if name == audit.chosen else k for k, name in enumerate(marks, 1)]
    return {
        "gaps": audited.gaps,
        "notes": notes,
        "everyone": audit.training.rows.sum(),
        "model": model.parameters([audit.alternative and audit.alternative.shift], audited.gaps),
        "method": method_title(audited.loss_function, audited.gaps),
        "chart": Chart([start, *marks.values()], unit),
        "start": start,
        "marks": marks,
        "named": zip(marks.values(), labels, strict=True),
        "given_gap": words.ranged(*audited.figures["imbalance"].triple, "z.4f"),
        "looks_better": any(abs(mark.x) < abs(start.x) for mark in marks.values()),
        "reach": _reach,
        **people.findings(sides, change),
        **_slider(audit),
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
