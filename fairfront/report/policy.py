"""What the page about a policy says."""

import math
from typing import Any

import numpy as np

from fairfront.data.containers import as_features
from fairfront.errors import InputError
from fairfront.evaluation.reanalysis import Retest, retest_decisions
from fairfront.evaluation.request import Request, mismatch
from fairfront.linalg.matrix import Floats
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import FEW, SMALL_CELL, ZERO, small_groups
from fairfront.policy.figures import PathFigures, PolicySearch, assured
from fairfront.policy.result import Policy
from fairfront.policy.summary import RATES, baseline_words, rounded_outwards, strongest_words
from fairfront.policy.terms import Limits
from fairfront.report import people, words
from fairfront.report.chart import Chart, Mark
from fairfront.report.model import parameters, points_of
from fairfront.report.words import CostUnit, Figure, number
from fairfront.text import percent

_MOST_STOPS = 30  # of the slider, roughly


def policy_page(policy: Policy, request: Request) -> dict[str, Any]:
    """The values for policy.html."""
    search, gaps = policy.search, policy.search.path.gaps
    retest, model = _retest(search, request), parameters([policy.model], gaps)
    return {
        "gaps": gaps,
        "notes": [*policy.notes, *model["notes"], *(retest.notes if retest else ())],
        "everyone": search.n_rows if search.source == "held_out" else gaps.counts.rows.sum(),
        "labelled": bool(search.path.labelled),
        "rate": RATES[gaps.notion],
        "before": baseline_words(search.path),
        "worst_off": _worst_off(search),
        "strongest": strongest_words(search),
        "rates": _rates(search.path, search),
        "swaps": _swaps(policy),
        "tested": _tested(search, retest),
        "model": model,
        "least_points": model["points"] and points_of(policy.cutoff or 0.0),
        **_picture(search),
    }


def _retest(search: PolicySearch, request: Request) -> Retest | None:
    """Check the request, and test the rule on its validation rows.

    This is not with the other reanalyses, since ``evaluation`` lies below ``policy``.
    """
    gaps, question, rule = search.path.gaps, search.question, search.rule
    request.check_options({"hypothesis": question.hypothesis, "notion": gaps.notion}, "A policy")
    if request.rule.decides and request.rule != DecisionRule(None, question.terms.approval_rate):
        raise InputError("A policy makes its own decisions. Leave out threshold and approval_rate.")
    if request.data and (n_rows := as_features(request.data[0]).shape[0]) != search.n_rows:
        raise mismatch(f"it has {n_rows:,} rows, not {search.n_rows:,}")
    if search.path.labelled < 1:
        return None  # its own validation rows, if any, are shown
    if search.source != "held_out":  # whose counts are of the held-out rows alone
        request.check_people(gaps.counts)
    return retest_decisions(
        lambda X: rule.margin_encoded(rule.encode(X, deciding=False)) > 0, gaps, request
    )


def _worst_off(search: PolicySearch) -> dict[str, Any] | None:
    """The two groups that set the baseline's ratio or gap, or None if no group is behind.

    ``rates`` has theirs under the baseline and under the policy, unless they are withheld.
    """
    gaps, rates = search.path.gaps, search.path.rates[[0, search.chosen]]
    pairs = Limits.of(gaps)
    shortfall = rates[0, pairs.high] - rates[0, pairs.low]
    if search.question.by == "ratio":
        shortfall /= np.maximum(rates[0, pairs.high], ZERO)
    if shortfall.max() <= ZERO:
        return None
    pair = np.array([pairs.low, pairs.high])[:, shortfall.argmax()]
    withheld = small_groups(gaps)[gaps.positions[pair % gaps.n_groups]].any()
    return {
        "low": gaps.cohorts[pair[0]],
        "high": gaps.cohorts[pair[1]],
        "few": gaps.rows[pair].tolist() if gaps.rows[pair].min().round() < SMALL_CELL else None,
        "rates": None if withheld else rates[:, pair].tolist(),
        # Of the rates as they are printed, so that a reader's sums agree.
        "points_apart": [100 * (round(b, 3) - round(a, 3)) for a, b in rates[:, pair].tolist()],
    }


def _rates(path: PathFigures, search: PolicySearch) -> dict[Any, Any]:
    """Each group's rates under the baseline and under the policy, on the rows of ``path``."""
    table = path.outcome(search.chosen, search.question).by_group
    before, after = (
        table.rename(columns={name: name.removesuffix(suffix) for name in table})
        for suffix in ("_before", "_after")
    )
    baseline = "Today" if path.incumbent else "No target"
    return people.rates(path.gaps, {baseline: before, "This policy": after})


def _swaps(policy: Policy) -> dict[Any, list[str]]:
    """Each group's share swapped in and their bad rate, then the same for those swapped out."""
    gaps, table, rows = policy.search.path.gaps, policy.swaps, dict[Any, list[str]]()
    for g in np.flatnonzero(~small_groups(gaps)):
        row = rows[gaps.counts.groups[g]] = []
        for way in ("in", "out"):
            share, bad = table[f"swapped_{way}"].iloc[g], table[f"bad_rate_{way}"].iloc[g]
            enough = round(share * gaps.counts.group_rows[g]) >= FEW
            row += [percent(share), percent(bad) if enough else "too few" if share else "none"]
    return rows


def _tested(search: PolicySearch, retest: Retest | None) -> dict[str, Any] | None:
    """The policy on validation rows: those given now, or else those that it was solved with."""
    question, held = search.question, search.validation
    if retest:
        gaps, evaluation = retest.evaluation.gaps, retest.evaluation
        means = evaluation.approvals.means(gaps.members)
        rates, bounds = means.value, assured(means, gaps)
        table = people.rates(gaps, {"This policy": evaluation.by_group})
    elif held and search.assured:
        gaps, rates, bounds = held.gaps, held.rates[search.chosen], search.assured
        table = _rates(held, search)
    else:
        return None
    limits, figure = question.limits(gaps), int(question.by == "gap")
    # The one bound is of all the attributes, so it must clear the strictest target.
    shown = bounds[0] >= limits.ratio.max() if question.min_ratio else bounds[1] <= limits.gap.min()
    return {
        "rows": gaps.counts.rows.sum(),
        "holds": limits.holds(rates),
        "shown": shown,
        "value": limits.standing(rates)[figure],
        "bound": rounded_outwards(*bounds)[figure],
        "rates": table,
    }


def _picture(search: PolicySearch) -> dict[str, Any]:
    """The chart of every rule, and the slider's stops: rules whose figures print differently."""
    question, chosen, tested = search.question, search.chosen, search.validation
    by, spec = question.by, ".2f" if question.by == "ratio" else ".3f"
    unit = CostUnit(search.path.value[0], 0.0)
    # The path is judged by what the scores expect; validation rows, by what really happened.
    fitted, held = _marks(search.path, search.path.value, by, unit), []
    if tested:
        held = _marks(tested, tested.realised if tested.labelled else tested.value, by, unit)
    skipped = search.unlimited  # today's decisions are no rule of the path
    first = {number(fitted[k].x, spec): k for k in [*reversed(range(skipped, len(fitted))), chosen]}
    others = sorted(first.values())
    every = math.ceil(len(others) / _MOST_STOPS)
    shown = sorted({*others[::every], others[-1], chosen}, key=lambda k: np.nan_to_num(fitted[k].x))
    target = question.target or 0.0
    if isinstance(target, dict):
        target = min(target.values()) if question.min_ratio else max(target.values())
    return {
        "chart": Chart(fitted + held, unit, target),
        "curve": fitted[skipped:],
        "held_curve": held[skipped:],
        "start": fitted[0],
        "own": shown.index(chosen),
        "stops": [{"fit": fitted[k], "held": held[k] if held else None} for k in shown],
    }


def _marks(path: PathFigures, payoffs: Floats, by: str, unit: CostUnit) -> list[Mark]:
    """Each rule's ratio or gap, and how much less than the baseline it pays."""
    marks = []
    for k, cost in enumerate((payoffs[0] - payoffs).tolist()):
        rule = path.figures(k)
        figures = {
            "ratio": Figure(number(rule.ratio, ".3f")),
            "gap": Figure(words.gap(rule.gap)),
            "approved": Figure(percent(rule.approval_rate)),
            "cost": Figure(unit.figure(cost).value.lstrip("+")),
        }
        marks.append(Mark(getattr(rule, by), unit.of(cost), figures=figures))
    return marks
