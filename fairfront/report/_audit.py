"""What the page about an audit says. It never calls the scores fair: no audit can show that."""

import math
from dataclasses import replace
from typing import Any

from fairfront.data.containers import as_features
from fairfront.data.exclusion import names_of
from fairfront.data.scores import read_people
from fairfront.errors import InputError
from fairfront.report import _tables, _words
from fairfront.report._chart import Chart, Mark
from fairfront.report._inputs import Request, check_census, check_options, fingerprint, mismatch
from fairfront.results.audit import Audit, reach, rounded_down, search, verdict
from fairfront.results.details import details
from fairfront.results.frontier import USUAL_GAMMAS
from fairfront.results.points import title


def audit_page(audit: Audit, request: Request) -> dict[str, Any]:
    _check(audit, request)
    given, change, gaps = audit.evaluation, audit.before_after, details(audit.evaluation).gaps
    bound = audit.gamma_lower_bound
    edge = [rounded_down(bound)] if 0 < bound < math.inf else []
    gammas = _words.stops(0.0, *USUAL_GAMMAS, *edge, *[] if audit.gamma is None else [audit.gamma])
    shown = [gamma for gamma in gammas if gamma < bound] or gammas[:1]
    return {
        "finding": [
            _words.who(gaps, details(given).means, "the audited model"),
            " ".join(verdict(audit)),
        ],
        "absent": ""
        if request.data
        else "This report was written without the data, so it has no "
        "data hash. Everything else comes from the audit itself.",
        "gamma": None if audit.gamma is None else _words.gamma(audit.gamma),
        "gap_meaning": _words.gap_meaning(gaps),
        "single": gaps.single,
        "own": gammas.index(shown[-1] if audit.gamma is None else audit.gamma),
        "stops": [_stop(audit, gamma) for gamma in gammas],
        **_picture(audit),
        "chosen": audit.chosen,
        "decisions": _tables.decisions(given, None if change is None else change.after),
        "notes": _words.notes(audit.notes),
        **_correction(audit),
        "search": search(audit).worded(_words.plain),
        "columns": audit.searched,
        "excluded": audit.excluded,
        "cells": _tables.cells(gaps),
        "settings": {
            "γ": "none asked about" if audit.gamma is None else _words.gamma(audit.gamma),
            "Loss and notion": title(details(given).loss, gaps),
            "Gain": "absolute",
            "Seed": f"{audit.seed}, for {audit.n_folds} folds",
        },
        "hash": fingerprint(request),
    }


def _check(audit: Audit, request: Request) -> None:
    given, gaps = audit.evaluation, details(audit.evaluation).gaps
    known = {"loss": details(given).loss, "notion": gaps.notion, "gain": "absolute"}
    if extra := sorted(request.options.keys() - known):
        raise InputError(f"An audit has no option {extra[0]!r}. Leave it out of options.")
    check_options(request.options, known)
    if request.rule.decides and request.rule != details(given).rule:
        raise InputError(
            "This audit made its decisions by another threshold or approval_rate. "
            "Pass yours to audit(), or leave it out here."
        )
    if request.data is None:
        return
    X, A, y = request.data
    people = read_people(A, y, request.weight, request.positive(gaps.census))
    check_census(people.census, gaps.census)
    table = as_features(X)
    if table.shape[0] != gaps.census.n_rows:
        raise mismatch(f"X has {table.shape[0]:,} rows, not {gaps.census.n_rows:,}")
    if missing := sorted(set(audit.searched) - set(names_of(table))):
        raise mismatch(f"X has no column {missing[0]!r}")


def _stop(audit: Audit, gamma: float) -> dict[str, Any]:
    at = replace(audit, gamma=gamma)
    found = "Disqualified" if at.disqualified else "Not shown"
    return {"gamma": _words.gamma(gamma), "verdict": found, "why": verdict(at)[1]}


def _picture(audit: Audit) -> dict[str, Any]:
    gap = details(audit.evaluation).figures["imbalance"]
    given = Mark(gap.value, 0, (gap.low, gap.high, 0, 0))
    rows = list(audit.candidates.itertuples())
    marks = [
        Mark(r.imbalance, r.cost, (r.imbalance_low, r.imbalance_high, r.cost_low, r.cost_high))
        for r in rows
    ]
    chart = Chart([given, *marks], details(audit.evaluation).loss.scale)
    return {
        "chart": chart,
        "start": chart.place(given),
        "given_gap": _words.ranged(*gap.triple, "z.4f"),
        "candidates": [
            {
                "name": r.Index,
                "place": chart.place(mark),
                "gap": _words.ranged(r.imbalance, r.imbalance_low, r.imbalance_high, "z.4f"),
                "cost": _words.ranged(r.cost, r.cost_low, r.cost_high, "+z.6f"),
                "reach": reach(r.gamma_lower_bound),
            }
            for r, mark in zip(rows, marks, strict=True)
        ],
    }


def _correction(audit: Audit) -> dict[str, Any]:
    if audit.alternative is None:
        return {"coefficients": None}
    shift = audit.alternative.shift
    rare = _tables.rare_features(shift, details(audit.evaluation).gaps)
    return {
        "coefficients": _tables.coefficients(None, shift, rare, None),
        "score_coef": _words.number(audit.alternative.score_coef, ".4g"),
    }
