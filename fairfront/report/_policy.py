"""What the page about a policy says."""

import math
from typing import Any

import numpy as np

from fairfront.data.containers import as_features
from fairfront.data.validation import on_validation
from fairfront.errors import InputError
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import SquaredLoss
from fairfront.measures.parity import least_ratio, widest_gap
from fairfront.measures.uncertainty import Moments
from fairfront.messages import Note
from fairfront.report import _model, _people, _tables, _words
from fairfront.report._chart import Chart, Mark
from fairfront.report._held_out import validation_rows
from fairfront.report._inputs import Request, fingerprints, mismatch
from fairfront.report._words import CostUnit, Figure, number, percent
from fairfront.results.details import details
from fairfront.results.policy import Policy
from fairfront.results.policy_figures import PathFigures, PolicyDetails
from fairfront.results.policy_words import RATES, rounded_outwards
from fairfront.results.summaries import FEW, small_groups
from fairfront.search.policy_choice import assured

_MOST_STOPS = 30


def policy_page(policy: Policy, request: Request) -> dict[str, Any]:
    kept = details(policy)
    _check(policy, request)
    path, k = kept.path, kept.chosen
    model = _model.parameters(None, policy.model, path.gaps)
    notes = [*policy.notes, *model["notes"]]
    tested = _tested(policy, request, notes)
    return {
        "policy": policy,
        "kept": kept,
        "question": kept.question,
        "gaps": path.gaps,
        "notes": notes,
        "rate": RATES[path.gaps.notion],
        "standing": _standing(kept),
        "unit": _unit(policy.baseline.value),
        "decisions": _decisions(path, k),
        "swaps": _swaps(path, k),
        "tested": tested,
        "hashes": fingerprints(request),
        "everyone": kept.n_rows if kept.source == "held_out" else path.gaps.census.rows.sum(),
        "least_points": model["points"] and _model.points_of(policy.cutoff or 0.0),
        "model": model,
        "columns": [column.name for column in kept.rule.inputs.encoder.columns],
        **_picture(kept),
        "settings": {
            "Class and notion": f"{kept.question.hypothesis}, {path.gaps.notion.replace('_', ' ')}"
        },
    }


def _check(policy: Policy, request: Request) -> None:
    kept = details(policy)
    census, terms = kept.path.gaps.census, kept.question.terms
    known = {"hypothesis": kept.question.hypothesis, "notion": kept.path.gaps.notion}
    request.check_settled("A policy", known)
    if request.rule.decides and request.rule != DecisionRule(None, terms.approval_rate):
        raise InputError("A policy makes its own decisions. Leave out threshold and approval_rate.")
    if request.data is None:
        return
    if (n_rows := as_features(request.data[0]).shape[0]) != kept.n_rows:
        raise mismatch(f"it has {n_rows:,} rows, not {kept.n_rows:,}")
    if kept.source != "held_out":  # whose census is of the held-out rows alone
        request.check_people(census)


def _unit(value: float) -> CostUnit:
    return CostUnit(value, 0.0)


def _standing(kept: PolicyDetails) -> _people.Standing:
    before, after = (kept.path.rates[k].ravel() for k in (0, kept.chosen))
    return _people.standing(kept.path.gaps, before, before, after)


def _decisions(path: PathFigures, k: int) -> dict[str, Any]:
    table, shown = path.outcome(k).by_group, ~small_groups(path.gaps)

    def rates(g: int, when: str) -> list[Figure]:
        return [Figure(percent(table[f"{name}_{when}"].iloc[g])) for name in _tables.RATE_TITLES]

    sides = {"No target": "before", "This policy": "after"}
    return {
        "columns": list(_tables.RATE_TITLES.values()),
        "groups": [
            (group, {side: rates(g, when) for side, when in sides.items() if shown[g]})
            for g, group in enumerate(path.gaps.census.groups)
        ],
    }


def _swaps(path: PathFigures, k: int) -> list[tuple[Any, list[str]]]:
    """Each group's share swapped in and their bad rate, then the same for those swapped out."""
    census, table = path.gaps.census, path.outcome(k).swaps
    people, found = census.group_rows, []
    for g in np.flatnonzero(~small_groups(path.gaps)):
        row = []
        for way in ("in", "out"):
            share, bad = table[f"swapped_{way}"].iloc[g], table[f"bad_rate_{way}"].iloc[g]
            enough = round(share * people[g]) >= FEW
            row += [percent(share), percent(bad) if enough else "too few" if share else "none"]
        found.append((census.groups[g], row))
    return found


def _tested(policy: Policy, request: Request, notes: list[Note]) -> dict[str, Any] | None:
    """The policy on validation rows: those given now, or else those that it was solved with."""
    kept = details(policy)
    if request.validation is not None:
        given, rows = validation_rows(request, kept.path.gaps)
        notes += given.notes
        with on_validation(notes):
            approved = policy.decide(given.X).astype(float)
        found = rows.beside(approved, SquaredLoss(), DecisionRule(threshold=0.5)).evaluation
        gaps, table = rows.gaps, _tables.decisions({"This policy": found})
        means = Moments.of(rows.people.cells, approved[rows.people.index]).means(gaps.members)
        rates, bounds = means.value.reshape(-1, gaps.n_groups), assured(means, gaps.n_groups)
        table["columns"] = list(_tables.RATE_TITLES.values())
    elif kept.validation is not None and kept.assured is not None:
        gaps, table = kept.validation.gaps, _decisions(kept.validation, kept.chosen)
        rates, bounds = kept.validation.rates[kept.chosen], kept.assured
    else:
        return None
    question, (least, most) = kept.question, rounded_outwards(*bounds)
    if question.min_ratio is not None:
        value, bound = least_ratio(rates), least
        shown = bounds[0] >= question.min_ratio
    else:
        value, bound = widest_gap(rates), most
        shown = bounds[1] <= (question.max_gap or 0)
    holds = question.parity.holds(rates)
    return {
        "rows": gaps.census.rows.sum(),
        "holds": holds,
        "shown": shown,
        "value": value,
        "bound": bound,
        "decisions": table,
    }


def _picture(kept: PolicyDetails) -> dict[str, Any]:
    question, n_rules = kept.question, len(kept.path.approved)
    by = "gap" if question.min_ratio is None else "ratio"
    paths = [path for path in (kept.path, kept.validation) if path is not None]
    # Validation rows are judged by what really happened; the path, by what the scores expect.
    marks = [
        _marks(path, by, value)
        for path, value in zip(paths, ("value", "realised_value"), strict=False)
    ]
    spec = ".2f" if by == "ratio" else ".3f"
    first = {number(marks[0][k].x, spec): k for k in reversed(range(n_rules))}
    first[number(marks[0][kept.chosen].x, spec)] = kept.chosen
    others = sorted(first.values())
    every = math.ceil(len(others) / _MOST_STOPS)
    shown = sorted(
        {*others[::every], others[-1], kept.chosen}, key=lambda k: np.nan_to_num(marks[0][k].x)
    )
    unit = _unit(kept.path.figures(0).value)
    chart = Chart(
        [m for own in marks for m in own], unit, question.min_ratio or question.max_gap or 0
    )
    return {
        "by": by,
        "chart": chart,
        "fitted_unit": unit,
        "curve": chart.line(marks[0]),
        "held_curve": chart.line(marks[1]) if kept.validation else "",
        "start": chart.place(marks[0][0]),
        "own": shown.index(kept.chosen),
        "stops": [
            {
                "title": f"{by.capitalize()} {number(marks[0][k].x, '.3f')}",
                "figures": _figures(kept, k),
                "fitted": chart.place(marks[0][k]),
                "held": chart.place(marks[1][k]) if kept.validation else None,
            }
            for k in shown
        ],
    }


def _marks(path: PathFigures, by: str, value: str) -> list[Mark]:
    figures = [path.figures(k) for k in range(len(path.approved))]
    unit = _unit(getattr(figures[0], value))
    return [Mark(getattr(f, by), unit.of(unit.whole - getattr(f, value))) for f in figures]


def _figures(kept: PolicyDetails, k: int) -> dict[str, Figure]:
    found: dict[str, Figure] = {}
    for prefix, path, value in (
        ("", kept.path, "value"),
        ("held-", kept.validation, "realised_value"),
    ):
        if path is not None:
            own, unit = path.figures(k), _unit(getattr(path.figures(0), value))
            found |= {
                f"{prefix}ratio": Figure(number(own.ratio, ".3f")),
                f"{prefix}gap": Figure(_words.gap(own.gap)),
                f"{prefix}approved": Figure(percent(own.approval_rate)),
                f"{prefix}cost": Figure(
                    unit.figure(unit.whole - getattr(own, value)).value.lstrip("+")
                ),
            }
    return found
