"""What the page about a policy says."""

import math
from typing import Any

import numpy as np

from fairfront.data.containers import as_features
from fairfront.errors import InputError, Note
from fairfront.evaluation.held_out import on_validation
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import FEW, small_groups
from fairfront.metrics.intervals import Moments
from fairfront.metrics.losses import SquaredLoss
from fairfront.policy.choice import assured
from fairfront.policy.figures import PathFigures, PolicySearch
from fairfront.policy.result import Policy
from fairfront.policy.summary import RATES, rounded_outwards
from fairfront.policy.terms import least_ratio, widest_gap
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.inputs import Request, fingerprints, mismatch
from fairfront.report.model import parameters, points_of
from fairfront.report.people import RATE_TITLES, decisions
from fairfront.report.reanalysis import validation_rows
from fairfront.report.words import CostUnit, Figure, number, percent

_MOST_STOPS = 30


def policy_page(policy: Policy, request: Request) -> dict[str, Any]:
    search = policy.search
    _check(policy, request)
    path, k = search.path, search.chosen
    model = parameters(None, policy.model, path.gaps)
    notes = [*policy.notes, *model["notes"]]
    tested = _tested(policy, request, notes)
    notion = path.gaps.notion.replace("_", " ")
    return {
        "policy": policy,
        "search": search,
        "question": search.question,
        "gaps": path.gaps,
        "notes": notes,
        "rate": RATES[path.gaps.notion],
        "standing": _standing(search),
        "unit": _unit(policy.baseline.value),
        "decisions": _decisions(path, k),
        "swaps": _swaps(path, k),
        "tested": tested,
        "hashes": fingerprints(request),
        "everyone": search.n_rows if search.source == "held_out" else path.gaps.counts.rows.sum(),
        "least_points": model["points"] and points_of(policy.cutoff or 0.0),
        "model": model,
        "columns": [column.name for column in search.rule.inputs.encoder.columns],
        **_picture(search),
        "settings": {"Class and notion": f"{search.question.hypothesis}, {notion}"},
    }


def _check(policy: Policy, request: Request) -> None:
    search = policy.search
    counts, terms = search.path.gaps.counts, search.question.terms
    known = {"hypothesis": search.question.hypothesis, "notion": search.path.gaps.notion}
    request.check_settled("A policy", known)
    if request.rule.decides and request.rule != DecisionRule(None, terms.approval_rate):
        raise InputError("A policy makes its own decisions. Leave out threshold and approval_rate.")
    if request.data is None:
        return
    if (n_rows := as_features(request.data[0]).shape[0]) != search.n_rows:
        raise mismatch(f"it has {n_rows:,} rows, not {search.n_rows:,}")
    if search.source != "held_out":  # whose counts are of the held-out rows alone
        request.check_people(counts)


def _unit(value: float) -> CostUnit:
    return CostUnit(value, 0.0)


def _standing(search: PolicySearch) -> people.Standing:
    before, after = (search.path.rates[k].ravel() for k in (0, search.chosen))
    return people.standing(search.path.gaps, before, before, after)


def _decisions(path: PathFigures, k: int) -> dict[str, Any]:
    table, shown = path.outcome(k).by_group, ~small_groups(path.gaps)

    def rates(g: int, when: str) -> list[Figure]:
        return [Figure(percent(table[f"{name}_{when}"].iloc[g])) for name in RATE_TITLES]

    sides = {"No target": "before", "This policy": "after"}
    return {
        "columns": list(RATE_TITLES.values()),
        "groups": [
            (group, {side: rates(g, when) for side, when in sides.items() if shown[g]})
            for g, group in enumerate(path.gaps.counts.groups)
        ],
    }


def _swaps(path: PathFigures, k: int) -> list[tuple[Any, list[str]]]:
    """Each group's share swapped in and their bad rate, then the same for those swapped out."""
    counts, table = path.gaps.counts, path.outcome(k).swaps
    people, found = counts.group_rows, []
    for g in np.flatnonzero(~small_groups(path.gaps)):
        row = []
        for way in ("in", "out"):
            share, bad = table[f"swapped_{way}"].iloc[g], table[f"bad_rate_{way}"].iloc[g]
            enough = round(share * people[g]) >= FEW
            row += [percent(share), percent(bad) if enough else "too few" if share else "none"]
        found.append((counts.groups[g], row))
    return found


def _tested(policy: Policy, request: Request, notes: list[Note]) -> dict[str, Any] | None:
    """The policy on validation rows: those given now, or else those that it was solved with."""
    search = policy.search
    if request.validation is not None:
        given, rows = validation_rows(request, search.path.gaps)
        notes += given.notes
        with on_validation(notes):
            approved = policy.decide(given.X).astype(float)
        found = rows.beside(approved, SquaredLoss(), DecisionRule(threshold=0.5)).evaluation
        gaps, table = rows.gaps, decisions({"This policy": found})
        means = Moments.of(rows.people.cells, approved[rows.people.index]).means(gaps.members)
        rates, bounds = means.value.reshape(-1, gaps.n_groups), assured(means, gaps.n_groups)
        table["columns"] = list(RATE_TITLES.values())
    elif search.validation is not None and search.assured is not None:
        gaps, table = search.validation.gaps, _decisions(search.validation, search.chosen)
        rates, bounds = search.validation.rates[search.chosen], search.assured
    else:
        return None
    question, (least, most) = search.question, rounded_outwards(*bounds)
    if question.min_ratio is not None:
        value, bound = least_ratio(rates), least
        shown = bounds[0] >= question.min_ratio
    else:
        value, bound = widest_gap(rates), most
        shown = bounds[1] <= (question.max_gap or 0)
    holds = question.parity.holds(rates)
    return {
        "rows": gaps.counts.rows.sum(),
        "holds": holds,
        "shown": shown,
        "value": value,
        "bound": bound,
        "decisions": table,
    }


def _picture(search: PolicySearch) -> dict[str, Any]:
    question, n_rules = search.question, len(search.path.approved)
    by = "gap" if question.min_ratio is None else "ratio"
    paths = [path for path in (search.path, search.validation) if path is not None]
    # Validation rows are judged by what really happened; the path, by what the scores expect.
    marks = [
        _marks(path, by, value)
        for path, value in zip(paths, ("value", "realised_value"), strict=False)
    ]
    spec = ".2f" if by == "ratio" else ".3f"
    first = {number(marks[0][k].x, spec): k for k in reversed(range(n_rules))}
    first[number(marks[0][search.chosen].x, spec)] = search.chosen
    others = sorted(first.values())
    every = math.ceil(len(others) / _MOST_STOPS)
    shown = sorted(
        {*others[::every], others[-1], search.chosen}, key=lambda k: np.nan_to_num(marks[0][k].x)
    )
    unit = _unit(search.path.figures(0).value)
    chart = Chart(
        [m for own in marks for m in own], unit, question.min_ratio or question.max_gap or 0
    )
    return {
        "by": by,
        "chart": chart,
        "fitted_unit": unit,
        "curve": chart.line(marks[0]),
        "held_curve": chart.line(marks[1]) if search.validation else "",
        "start": chart.place(marks[0][0]),
        "own": shown.index(search.chosen),
        "stops": [
            {
                "title": f"{by.capitalize()} {number(marks[0][k].x, '.3f')}",
                "figures": _figures(search, k),
                "fitted": chart.place(marks[0][k]),
                "held": chart.place(marks[1][k]) if search.validation else None,
            }
            for k in shown
        ],
    }


def _marks(path: PathFigures, by: str, value: str) -> list[Mark]:
    figures = [path.figures(k) for k in range(len(path.approved))]
    unit = _unit(getattr(figures[0], value))
    return [Mark(getattr(f, by), unit.of(unit.whole - getattr(f, value))) for f in figures]


def _figures(search: PolicySearch, k: int) -> dict[str, Figure]:
    found: dict[str, Figure] = {}
    for prefix, path, value in (
        ("", search.path, "value"),
        ("held-", search.validation, "realised_value"),
    ):
        if path is not None:
            own, unit = path.figures(k), _unit(getattr(path.figures(0), value))
            found |= {
                f"{prefix}ratio": Figure(number(own.ratio, ".3f")),
                f"{prefix}gap": Figure(words.gap(own.gap)),
                f"{prefix}approved": Figure(percent(own.approval_rate)),
                f"{prefix}cost": Figure(
                    unit.figure(unit.whole - getattr(own, value)).value.lstrip("+")
                ),
            }
    return found
