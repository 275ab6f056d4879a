"""The command ``policy``."""

import math
from dataclasses import fields
from typing import Any

import numpy as np

from fairfront.cli import _showing, files
from fairfront.cli._failures import DONE
from fairfront.cli._hypothesis import hypothesis_of
from fairfront.cli._inputs import Flags, Inputs
from fairfront.cli._opening import opened_inputs, validation_of
from fairfront.cli._reporting import report
from fairfront.cli._terminal import Terminal
from fairfront.data.atomic import check_outputs
from fairfront.data.groups import label
from fairfront.errors import InputError, unusable
from fairfront.jobs.policy import solve_policy
from fairfront.results.details import details
from fairfront.results.policy import Policy
from fairfront.results.policy_figures import PolicyFigures, PolicyOutcome
from fairfront.storage import save

_AS_GIVEN = ("min_ratio", "max_gap", "notion", "approval_rate", "budget", "confidence", "seed")
_PATH_LINES = 8


def policy(flags: Flags) -> int:
    if (flags.min_ratio is None) == (flags.max_gap is None):
        raise InputError("Give one target: --min-ratio, such as 0.8, or --max-gap.")
    check_outputs([flags.out, flags.plot, flags.report], [flags.file, flags.validation])
    terminal = Terminal(flags.as_json)
    with opened_inputs(flags, terminal) as inputs:
        (X, A, y), other = inputs.data, validation_of(flags, inputs, terminal)
        result = solve_policy(
            X,
            A,
            y,
            hypothesis=hypothesis_of(flags, inputs),
            payoffs=_payoffs(flags.payoffs, inputs),
            cost=None if flags.cost is None else _amount(flags.cost, inputs),
            validation=other.as_validation if other else None,
            **{name: getattr(flags, name) for name in _AS_GIVEN},
            **inputs.people,
        )
    terminal.summary(result)
    _show_groups(result, terminal)
    _show_path(result, terminal)
    if flags.out is not None:
        save(result, flags.out)
        terminal.wrote("policy", flags.out)
    _showing.write_plot(result, flags.plot, terminal)
    report(result, flags, inputs, terminal, notes=() if other is None else other.notes)
    terminal.finish({"input": inputs.record(), **_record(result)})
    return DONE


def _payoffs(typed: str, inputs: Inputs) -> tuple[float | str, float | str]:
    if len(parts := typed.split(",")) != 2:
        raise unusable("payoffs", typed, "Give two numbers or columns with a comma between: 1,-5.")
    return _amount(parts[0], inputs), _amount(parts[1], inputs)


def _amount(typed: str, inputs: Inputs) -> float | str:
    if (name := files.spelt(typed.strip(), list(inputs.features))) in inputs.features:
        return name
    try:
        return float(typed.replace("−", "-"))
    except ValueError:
        return name


def _percent(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.1%}"


def _show_groups(result: Policy, terminal: Terminal) -> None:
    columns = {
        "approval_rate_before": "approved before",
        "approval_rate_after": "after",
        "bad_rate_before": "bad rate before",
        "bad_rate_after": "after",
        "swapped_in": "swapped in",
        "bad_rate_in": "their bad rate",
        "swapped_out": "swapped out",
        "bad_rate_out": "their bad rate",
    }
    figures = {**result.by_group, **result.swaps}
    rows = (
        [label(group), *(_percent(figures[name].iloc[k]) for name in columns)]
        for k, group in enumerate(result.by_group.index)
    )
    terminal.table("By group:", ["group", *columns.values()], rows)


def _show_path(result: Policy, terminal: Terminal) -> None:
    path = result.to_frame()
    along = path["gap" if details(result).question.min_ratio is None else "ratio"].fillna(0)
    levels = np.linspace(along.iloc[0], along.iloc[-1], _PATH_LINES)
    shown = {int((along - level).abs().argmin()) for level in levels} | {details(result).chosen}
    rows = (
        [
            "this policy" * rule.chosen or "no target" * (rule.Index == 0),
            f"{rule.ratio:.3f}",
            f"{rule.gap:.3f}",
            _percent(rule.approval_rate),
            f"{rule.value:,.5g}",
            f"{rule.value_lost:,.3g}",
        ]
        for rule in path.iloc[sorted(shown)].itertuples()
    )
    header = ["rule", "ratio", "gap", "approved", "value", "value lost"]
    terminal.table("What each ratio costs, for each applicant:", header, rows)


def _figures(figures: PolicyFigures) -> dict[str, Any]:
    return {own.name: getattr(figures, own.name) for own in fields(PolicyFigures)}


def _outcome(outcome: PolicyOutcome) -> dict[str, Any]:
    tables = {"by_group": outcome.by_group, "swaps": outcome.swaps}
    return {**_figures(outcome), "baseline": _figures(outcome.baseline), **tables}


def _record(result: Policy) -> dict[str, Any]:
    kept, validation = details(result), result.validation
    return {
        "settings": {
            "hypothesis": _showing.class_record(kept.question.hypothesis),
            "notion": kept.path.gaps.notion,
            **kept.question.options,
        },
        "figures_from": kept.source,
        **_outcome(result),
        "upper_bound": result.upper_bound,
        "shadow_prices": result.shadow_prices,
        "validation": None if validation is None else _outcome(validation),
        "model": _showing.model_record(result.model),
        "cutoff": result.cutoff,
        "path": result.to_frame(),
        "notes": result.notes,
    }
