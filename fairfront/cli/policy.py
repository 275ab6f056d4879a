"""The command ``policy``, which finds a rule for approving people."""

import math
from typing import Any

import numpy as np

from fairfront.cli.files.table import spelt
from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs, hypothesis_of
from fairfront.cli.steps import opened_inputs, save_result, write_plot_and_report
from fairfront.cli.terminal import (
    Terminal,
    class_record,
    model_record,
    pick,
)
from fairfront.errors import InputError, unusable
from fairfront.policy.figures import PolicyOutcome
from fairfront.policy.result import Policy
from fairfront.policy.solve import solve_policy
from fairfront.text import percent

# The flags that `solve_policy` takes just as they are typed.
_POLICY_FLAGS = ("min_ratio", "max_gap", "notion", "approval_rate", "budget", "confidence", "seed")
_POLICY_FIGURES = ("ratio", "gap", "approval_rate", "value", "realised_value", "spending")
_PATH_LINES = 8  # of a policy's path at the terminal; --json has every rule


def policy(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Find the most valuable rule for approving people that meets a target on the groups' rates."""
    if (flags.min_ratio is None) == (flags.max_gap is None):
        raise InputError("Give one target: --min-ratio, such as 0.8, or --max-gap.")
    with opened_inputs(flags, terminal) as inputs:
        X, A, y = inputs.data
        result = solve_policy(
            X,
            A,
            y,
            hypothesis=hypothesis_of(flags, inputs),
            payoffs=_payoffs(flags.payoffs, inputs),
            cost=None if flags.cost is None else _amount(flags.cost, inputs),
            validation=inputs.validation.as_validation if inputs.validation else None,
            **pick(flags, *_POLICY_FLAGS),
            **inputs.people,
        )
    terminal.describe(result)
    _show_groups(result, terminal)
    if terminal.verbose:
        _show_path(result, terminal)
    save_result(result, "policy", flags, inputs, terminal)
    write_plot_and_report(result, flags, inputs, terminal)
    return {"input": inputs.record(), **_policy_record(result)}


def _payoffs(typed: str, inputs: Inputs) -> tuple[float | str, float | str]:
    if len(parts := typed.split(",")) != 2:
        raise unusable("payoffs", typed, "Give two numbers or columns with a comma between: 1,-5.")
    return _amount(parts[0], inputs), _amount(parts[1], inputs)


def _amount(typed: str, inputs: Inputs) -> float | str:
    """Return the column that was typed, or else the number. The library refuses anything else."""
    if (name := spelt(typed.strip(), inputs.roles.features)) in inputs.roles.features:
        return name
    try:
        return float(typed.replace("−", "-"))
    except ValueError:
        return name


def _percent(value: float) -> str:
    """Write a share, or nothing if it is a share of nobody."""
    return "" if math.isnan(value) else percent(value)


def _show_groups(result: Policy, terminal: Terminal) -> None:
    columns = {
        "approval_rate_before": "approved before",
        "approval_rate_after": "after",
        "bad_rate_before": "bad rate before",
        "bad_rate_after": "bad rate after",
        "swapped_in": "swapped in",
        "bad_rate_in": "bad rate in",
        "swapped_out": "swapped out",
        "bad_rate_out": "bad rate out",
    }
    figures = {**result.by_group, **result.swaps}
    cells = {heading: map(_percent, figures[name]) for name, heading in columns.items()}
    terminal.by_group("By group:", result.by_group.index, cells)


def _show_path(result: Policy, terminal: Terminal) -> None:
    """Print the chosen rule among a few others, spread evenly over the ratios or gaps."""
    path = result.to_frame()
    along = path["gap" if result.search.question.min_ratio is None else "ratio"].fillna(0)
    levels = np.linspace(along.iloc[0], along.iloc[-1], _PATH_LINES)
    shown = {int((along - level).abs().argmin()) for level in levels}
    names = {0: "no target", result.search.chosen: "this policy"}
    rows = (
        [
            names.get(rule.Index, ""),
            f"{rule.ratio:.3f}",
            f"{rule.gap:.3f}",
            _percent(rule.approval_rate),
            f"{rule.value:,.5g}",
            f"{rule.value_lost:,.3g}",
        ]
        for rule in path.iloc[sorted({*shown, result.search.chosen})].itertuples()
    )
    header = ["rule", "ratio", "gap", "approved", "value", "value lost"]
    terminal.table("What each ratio costs, for each applicant:", header, rows)


def _outcome_record(outcome: PolicyOutcome) -> dict[str, Any]:
    record = pick(outcome, *_POLICY_FIGURES)
    record["baseline"] = pick(outcome.baseline, *_POLICY_FIGURES)
    return record | pick(outcome, "by_group", "swaps")


def _policy_record(result: Policy) -> dict[str, Any]:
    search = result.search
    return {
        "settings": {
            "hypothesis": class_record(search.question.hypothesis),
            "notion": search.path.gaps.notion,
            **search.question.options,
        },
        "figures_from": search.source,
        **_outcome_record(result),
        **pick(result, "upper_bound", "shadow_prices"),
        "validation": result.validation and _outcome_record(result.validation),
        "model": model_record(result.model),
        "cutoff": result.cutoff,
        "path": result.to_frame(),
        "notes": result.notes,
    }
