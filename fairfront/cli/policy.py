"""The command ``policy``, which finds a rule for approving people."""

from dataclasses import asdict
from typing import Any

from fairfront.cli.files.table import spelt
from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs, features_named, given, hypothesis_of, tightest
from fairfront.cli.steps import opened_inputs, save_result, write_plot_and_report
from fairfront.cli.terminal import Terminal, class_record, model_record, pick
from fairfront.errors import InputError, Option, unusable
from fairfront.policy.figures import PolicyOutcome
from fairfront.policy.result import Policy
from fairfront.policy.solve import solve_policy

# The flags that `solve_policy` takes just as they are typed.
_AS_TYPED = ("notion", "approval_rate", "budget", "missing_labels", "min_group_size", "seed")
_FIGURES = ("ratio", "gap", "approval_rate", "value", "realised_value", "spending")


def policy(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Find the most valuable rule for approving people that meets a target on the groups' rates."""
    if bool(flags.min_ratio) == bool(flags.max_gap):
        raise InputError("Give one target: --min-ratio, such as 0.8, or --max-gap.")
    if flags.label is None and flags.around is None:
        raise InputError("Name the outcome with --label. Only --around can do without one.")
    with opened_inputs(flags, terminal) as inputs:
        X, A, y, _ = _rows(inputs)
        result = solve_policy(
            X,
            A,
            y,
            hypothesis=hypothesis_of(flags, inputs),
            validation=_rows(inputs.validation) if inputs.validation else None,
            **_terms(flags, inputs),
            **inputs.people,
        )
    terminal.describe(result)
    save_result(result, "policy", flags, inputs, terminal)
    write_plot_and_report(result, flags, inputs, terminal)
    return {"input": inputs.record(), **_policy_record(result)}


def _rows(inputs: Inputs) -> tuple[Any, Any, Any, Any]:
    """``X``, ``A``, ``y`` and the weights. ``X`` carries any incumbent's decisions as booleans."""
    X, A, y, weight = inputs.as_validation
    for name in inputs.roles.decision:
        X = X.copy()
        X[name] = inputs.decisions
    return X, A, y, weight


def _terms(flags: Flags, inputs: Inputs) -> dict[str, Any]:
    """Return the options of `solve_policy` that say what is asked."""
    features = inputs.roles.features
    if len(payoffs := flags.payoffs.split(",")) != 2:
        remedy = "Give two numbers or columns with a comma between: 1,-5."
        raise unusable("payoffs", flags.payoffs, remedy)
    limits = tightest(flags.limit, features, min)
    reversible = features_named(flags.reversible, features)
    terms = {
        "min_ratio": _target("min_ratio", flags.min_ratio, inputs),
        "max_gap": _target("max_gap", flags.max_gap, inputs),
        "payoffs": tuple(_amount(typed, features) for typed in payoffs),
        "cost": None if flags.cost is None else _amount(flags.cost, features),
        "limits": {name: (name, most) for name, most in limits.items()} or None,
        "reversible": True if reversible == ["all"] and "all" not in features else reversible,
        "incumbent": next(iter(inputs.roles.decision), None),
    }
    if flags.confidence is not None:
        terms["confidence"] = None if flags.confidence == "none" else flags.confidence
    return terms | given(flags, *_AS_TYPED)


def _target(option: str, typed: tuple[tuple[str, float], ...], inputs: Inputs) -> Any:
    """Return one number, or one for each attribute. A bare number serves those not named."""
    names = list(inputs.roles.grouping.attributes)
    targets = {spelt(name, names): value for name, value in typed}
    others = targets.pop("", None)
    if unknown := sorted(targets.keys() - names):
        text = "{flag} names {unknown}, which no --attribute does. Name one, or give a bare number."
        raise InputError(text, flag=Option(option), unknown=unknown)
    if not targets:
        return others
    return targets if others is None else dict.fromkeys(names, others) | targets


def _amount(typed: str, features: list[str]) -> float | str:
    """Return the column that was typed, or else the number. The library refuses anything else."""
    if (name := spelt(typed.strip(), features)) in features:
        return name
    try:
        return float(typed.replace("−", "-"))
    except ValueError:
        return name


def _outcome_record(outcome: PolicyOutcome) -> dict[str, Any]:
    tables = pick(outcome, "by_group", "by_attribute", "swaps")
    return pick(outcome, *_FIGURES) | {"baseline": pick(outcome.baseline, *_FIGURES)} | tables


def _policy_record(result: Policy) -> dict[str, Any]:
    search = result.search
    return {
        "settings": {
            "hypothesis": class_record(search.question.hypothesis),
            "notion": search.path.gaps.notion,
            **search.question.options,
        },
        "verdict": asdict(result.verdict),
        "figures_from": search.source,
        **_outcome_record(result),
        **pick(result, "directions", "strongest_declined", "limits"),
        **pick(result, "upper_bound", "shadow_prices", "cutoff"),
        "validation": result.validation and _outcome_record(result.validation),
        "model": model_record(result.model),
        "path": result.to_frame(),
        "notes": result.notes,
    }
