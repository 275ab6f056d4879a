"""What the page about a policy says."""

import math
from typing import Any

import numpy as np

from fairfront.data.containers import as_features
from fairfront.errors import InputError
from fairfront.evaluation.reanalysis import Retest, retest_decisions
from fairfront.evaluation.request import Request, mismatch
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import FEW, small_groups
from fairfront.policy.figures import PathFigures, PolicySearch, assured
from fairfront.policy.result import Policy
from fairfront.policy.summary import RATES, baseline_words, merit_lines, rounded_outwards
from fairfront.policy.terms import Question
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.model import parameters, points_of
from fairfront.report.people import RATE_TITLES
from fairfront.report.words import CostUnit, Figure, number
from fairfront.text import percent

_MOST_STOPS = 30  # of the slider, roughly


def reanalyse_policy(policy: Policy, request: Request) -> Retest | None:
    """Hand the request what a policy knows, since ``evaluation`` lies below ``policy``."""
    search = policy.search
    gaps, question = search.path.gaps, search.question
    request.check_options({"hypothesis": question.hypothesis, "notion": gaps.notion}, "A policy")
    if request.rule.decides and request.rule != DecisionRule(None, question.terms.approval_rate):
        raise InputError("A policy makes its own decisions. Leave out threshold and approval_rate.")
    if request.data and (n_rows := as_features(request.data[0]).shape[0]) != search.n_rows:
        raise mismatch(f"it has {n_rows:,} rows, not {search.n_rows:,}")
    if search.path.labelled < 1:
        return None  # its own validation rows, if any, are shown
    if search.source != "held_out":  # whose counts are of the held-out rows alone
        request.check_people(gaps.counts)
    rule = search.rule
    return retest_decisions(
        lambda X: rule.margin_encoded(rule.encode(X, deciding=False)) > 0, gaps, request
    )


def policy_page(policy: Policy, retest: Retest | None, request: Request) -> dict[str, Any]:
    """The values for policy.html."""
    search = policy.search
    path, k, gaps = search.path, search.chosen, search.path.gaps
    model = parameters(None, policy.model, gaps)
    before, after = path.rates[[0, k]]
    notion = gaps.notion.replace("_", " ")
    return {
        "search": search,
        "question": search.question,
        "gaps": gaps,
        "notes": [*policy.notes, *model["notes"], *(retest.notes if retest else ())],
        "rate": RATES[gaps.notion],
        "standing": people.standing(gaps, before, before, after),
        "unit": _unit(policy.baseline.value),
        "labelled": bool(path.labelled),
        "before": baseline_words(path),
        "merit": merit_lines(search),
        "correction": [note for note in policy.notes if note.code == "correction_columns"],
        "decisions": _decisions(path, k, search.question),
        "swaps": _swaps(policy),
        "tested": _tested(search, retest),
        "everyone": search.n_rows if search.source == "held_out" else gaps.counts.rows.sum(),
        "least_points": model["points"] and points_of(policy.cutoff or 0.0),
        "model": model,
        "columns": [column.name for column in search.rule.inputs.encoder.columns],
        "settings": {"Class and notion": f"{search.question.hypothesis}, {notion}"},
        **_picture(search),
    }


def _unit(payoff: float) -> CostUnit:
    """Costs as shares of a payoff, whenever that is positive."""
    return CostUnit(payoff, 0.0)


def _decisions(path: PathFigures, k: int, question: Question) -> dict[str, Any]:
    """The table of each group's rates under the baseline and under rule ``k``."""
    table, shown = path.outcome(k, question).by_group, ~small_groups(path.gaps)

    def rates(g: int, when: str) -> list[Figure]:
        return [Figure(percent(table[f"{name}_{when}"].iloc[g])) for name in RATE_TITLES]

    sides = {"Today" if path.incumbent else "No target": "before", "This policy": "after"}
    return {
        "columns": list(RATE_TITLES.values()),
        "groups": [
            (group, {side: rates(g, when) for side, when in sides.items() if shown[g]})
            for g, group in enumerate(path.gaps.counts.groups)
        ],
    }


def _swaps(policy: Policy) -> list[tuple[Any, list[str]]]:
    """Each group's share swapped in and their bad rate, then the same for those swapped out."""
    path, table = policy.search.path, policy.swaps
    counts = path.gaps.counts
    rows = []
    for g in np.flatnonzero(~small_groups(path.gaps)):
        row = []
        for way in ("in", "out"):
            share, bad = table[f"swapped_{way}"].iloc[g], table[f"bad_rate_{way}"].iloc[g]
            enough = round(share * counts.group_rows[g]) >= FEW
            row += [percent(share), percent(bad) if enough else "too few" if share else "none"]
        rows.append((counts.groups[g], row))
    return rows


def _tested(search: PolicySearch, retest: Retest | None) -> dict[str, Any] | None:
    """The policy on validation rows: those given now, or else those that it was solved with."""
    if retest is not None:
        gaps, table = retest.evaluation.gaps, people.decisions({"This policy": retest.evaluation})
        means = retest.evaluation.approvals.means(gaps.members)
        rates, bounds = means.value, assured(means, gaps)
        table["columns"] = list(RATE_TITLES.values())
    elif search.validation is not None and search.assured is not None:
        gaps, table = (
            search.validation.gaps,
            _decisions(search.validation, search.chosen, search.question),
        )
        rates, bounds = search.validation.rates[search.chosen], search.assured
    else:
        return None
    question = search.question
    limits, figure = question.limits(gaps), int(question.by == "gap")
    # The one bound is of all the attributes, so it must clear the strictest target.
    shown = bounds[0] >= limits.ratio.max() if question.min_ratio else bounds[1] <= limits.gap.min()
    return {
        "rows": gaps.counts.rows.sum(),
        "holds": limits.holds(rates),
        "shown": shown,
        "value": limits.standing(rates)[figure],
        "bound": rounded_outwards(*bounds)[figure],
        "decisions": table,
    }


def _picture(search: PolicySearch) -> dict[str, Any]:
    """The chart of every rule, and the slider's stops: rules whose figures print differently."""
    question, chosen = search.question, search.chosen
    by, spec = ("gap", ".3f") if question.min_ratio is None else ("ratio", ".2f")
    # The path is judged by what the scores expect; validation rows, by what really happened.
    unit = _unit(search.path.figures(0).value)
    fitted, readings = _rules(search.path, by, "value", unit, "")
    real = "realised_value" if search.validation and search.validation.labelled else "value"
    held, tests = _rules(search.validation, by, real, unit, "held-")
    skipped = search.unlimited  # today's decisions are no rule of the path
    first = {number(fitted[k].x, spec): k for k in [*reversed(range(skipped, len(fitted))), chosen]}
    others = sorted(first.values())
    every = math.ceil(len(others) / _MOST_STOPS)
    shown = sorted({*others[::every], others[-1], chosen}, key=lambda k: np.nan_to_num(fitted[k].x))
    target = question.target or 0.0
    if isinstance(target, dict):
        target = min(target.values()) if question.min_ratio else max(target.values())
    chart = Chart(fitted + held, unit, target)
    return {
        "by": by,
        "chart": chart,
        "curve": chart.line(fitted[skipped:]),
        "held_curve": chart.line(held[skipped:]),
        "start": chart.place(fitted[0]),
        "own": shown.index(chosen),
        "stops": [
            {
                "title": f"{by.capitalize()} {number(fitted[k].x, '.3f')}",
                "figures": readings[k] | tests[k] if held else readings[k],
                "fitted": chart.place(fitted[k]),
                "held": chart.place(held[k]) if held else None,
            }
            for k in shown
        ],
    }


def _rules(
    path: PathFigures | None, by: str, payoff: str, unit: CostUnit, prefix: str
) -> tuple[list[Mark], list[dict[str, Figure]]]:
    """Each rule's mark, and its figures under names that begin with ``prefix``."""
    if path is None:
        return [], []
    before, marks, readings = getattr(path.figures(0), payoff), [], []
    for rule in map(path.figures, range(len(path.approved))):
        cost = before - getattr(rule, payoff)
        marks.append(Mark(getattr(rule, by), unit.of(cost)))
        figures = {
            "ratio": number(rule.ratio, ".3f"),
            "gap": words.gap(rule.gap),
            "approved": percent(rule.approval_rate),
            "cost": unit.figure(cost).value.lstrip("+"),
        }
        readings.append({prefix + name: Figure(value) for name, value in figures.items()})
    return marks, readings
