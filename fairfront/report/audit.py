"""What the page about an audit says. It never calls the scores fair: no audit can show that."""

import math
from dataclasses import replace
from typing import Any

from fairfront.data.column_roles import names_of
from fairfront.data.containers import as_features
from fairfront.errors import InputError, Note
from fairfront.evaluation.audit import Audit
from fairfront.evaluation.before_after import BeforeAfter
from fairfront.evaluation.evaluate import Evaluation
from fairfront.evaluation.held_out import on_validation
from fairfront.frontier.points import method_title
from fairfront.frontier.result import USUAL_GAMMAS
from fairfront.report import model, people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.inputs import Request, check_counts, fingerprints, mismatch
from fairfront.report.reanalysis import probabilities, validation_rows
from fairfront.report.words import CostUnit, new_kinds, ranged


def audit_page(audit: Audit, request: Request) -> dict[str, Any]:
    _check(audit, request)
    own, notes = audit.evaluation, list(audit.notes)
    given, change = audit.evaluation, audit.before_after
    if request.validation is not None and audit.n_folds:
        given, change = _validated(audit, request, notes)
        notes += new_kinds((change or given).notes, notes, "On the validation rows")
    sides = {"Audited": given} | ({"Proposed": change.after} if change else {})
    shift = audit.alternative and audit.alternative.shift
    return {
        "audit": audit,
        "hashes": fingerprints(request, scored=True),
        "gaps": own.gaps,
        "notes": notes,
        "has_gap": audit.has_gap,
        "validated": request.validation is not None or not audit.n_folds,
        "everyone": audit.training.rows.sum(),
        **people.findings(sides, change),
        "model": model.parameters(None, shift, own.gaps),
        "reach": _reach(audit.gamma_lower_bound),
        **_slider(audit),
        **_picture(audit),
        "settings": {
            "γ": "none asked about" if audit.gamma is None else words.gamma(audit.gamma),
            "Loss and notion": method_title(own.loss_function, own.gaps),
            "Loss of the audited scores": words.number(audit.evaluation.loss, ".6g"),
            "Gain": "absolute",
            "Seed": str(audit.seed),
        },
    }


def _check(audit: Audit, request: Request) -> None:
    own = audit.evaluation
    known = {"loss": own.loss_function, "notion": own.gaps.notion, "gain": "absolute"}
    request.check_settled("An audit", known)
    if request.rule.decides and request.rule != own.rule:
        raise InputError(
            "This audit made its decisions by another threshold or approval_rate. "
            "Pass yours to audit(), or leave it out here."
        )
    training = audit.training
    request.check_people(training)
    if request.validation is not None and not audit.n_folds:
        given, _ = validation_rows(request, own.gaps, scored=True)
        check_counts(given.counts, own.gaps.counts, "validation")
    if request.data is None:
        return
    table, n_rows = as_features(request.data[0]), training.n_rows
    if table.shape[0] != n_rows:
        raise mismatch(f"X has {table.shape[0]:,} rows, not {n_rows:,}")
    if missing := sorted(set(audit.searched) - set(names_of(table))):
        raise mismatch(f"X has no column {missing[0]!r}")


def _validated(
    audit: Audit, request: Request, notes: list[Note]
) -> tuple[Evaluation, BeforeAfter | None]:
    own = audit.evaluation
    calibration = audit.alternative.calibration if audit.alternative else None
    if calibration is None and any(note.code == "calibrated" for note in audit.notes):
        raise InputError(
            "This audit found no alternative, so it kept no calibration for other rows. "
            "Pass validation to audit() itself."
        )
    given, rows = validation_rows(request, own.gaps, scored=True)
    notes += given.notes
    with on_validation(notes):
        incumbent = rows.beside(
            probabilities(given.scores, given, calibration), own.loss_function, own.rule
        )
        if audit.alternative is None:
            return incumbent.evaluation, None
        corrected = audit.alternative.predict_score(given.X, scores=given.scores)
    return incumbent.evaluation, incumbent.against(corrected)


def _reach(bound: float) -> str:
    """The values of γ at which a lower bound disqualifies, ends included."""
    if math.isinf(bound):
        return "every γ"
    return f"every γ up to {words.gamma(words.just_below(bound))}" if bound > 0 else "no γ"


def _slider(audit: Audit) -> dict[str, Any]:
    bound = audit.gamma_lower_bound
    edge = [words.just_below(bound)] if 0 < bound < math.inf else []
    asked = [] if audit.gamma is None else [audit.gamma]
    # Where the verdict is the same at every γ, there is nothing to slide.
    gammas = words.stops(*([0.0, *USUAL_GAMMAS, *edge] if edge else []), *asked)
    return {
        "own": gammas.index((asked or edge)[0]) if gammas else 0,
        "stops": [(gamma, replace(audit, gamma=gamma).disqualified) for gamma in gammas],
    }


def _picture(audit: Audit) -> dict[str, Any]:
    own, table = audit.evaluation, audit.candidates
    gap, unit = own.figures["imbalance"], CostUnit(audit.evaluation.loss, own.loss_function.scale)
    given, rows = Mark(gap.value, 0, (gap.low, gap.high, 0, 0)), list(table.itertuples())
    marks = [
        Mark(
            r.imbalance,
            unit.of(r.cost),
            (r.imbalance_low, r.imbalance_high, unit.of(r.cost_low), unit.of(r.cost_high)),
        )
        for r in rows
    ]
    chart = Chart([given, *marks], unit)
    return {
        "chart": chart,
        "fitted_unit": unit,
        "start": chart.place(given),
        "given_gap": ranged(*gap.triple, "z.4f"),
        "looks_better": bool((table["imbalance"].abs() < abs(gap.value)).any()),
        "candidates": [
            {
                "name": r.Index,
                "place": chart.place(mark),
                "gap": ranged(r.imbalance, r.imbalance_low, r.imbalance_high, "z.4f"),
                "gain": ranged(r.gain, r.gain_low, r.gain_high, "z.4f"),
                "cost": unit.figure(r.cost, r.cost_low, r.cost_high),
                "reach": _reach(r.gamma_lower_bound),
            }
            for r, mark in zip(rows, marks, strict=True)
        ],
    }
