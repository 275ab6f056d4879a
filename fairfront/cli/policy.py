"""The command ``policy``, which finds a rule for approving people."""

from typing import Any

from fairfront.cli.files.table import spelt
from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs
from fairfront.cli.options import features_named, given, hypothesis_of, tightest
from fairfront.cli.roles import Roles
from fairfront.cli.steps import opened_inputs, publish, save_result
from fairfront.cli.terminal import Terminal, class_record, model_record, pick
from fairfront.errors import InputError, Option, unusable
from fairfront.evaluation.request import AlreadyTested
from fairfront.policy.figures import PolicyOutcome
from fairfront.policy.solve import solve_policy


def policy(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Find the most valuable rule for approving people that meets a target on the groups' rates."""
    if bool(flags.min_ratio) == bool(flags.max_gap):
        raise InputError("Give one target: --min-ratio, such as 0.8, or --max-gap.")
    if flags.label is None and flags.around is None:
        raise InputError("Name the outcome with --label. Only --around can do without one.")
    with opened_inputs(flags, terminal) as inputs:
        options = {"hypothesis": hypothesis_of(flags, inputs), **_terms(flags, inputs.roles)}
        if later := inputs.validation:
            options["validation"] = *_rows(later), later.weight
        X, A, y = _rows(inputs)
        result = solve_policy(X, A, y, **options, **inputs.people)
    terminal.describe(result)
    save_result(result, "policy", inputs, terminal)
    question, notion = result.search.question, result.search.path.gaps.notion
    settings = {"hypothesis": class_record(question.hypothesis), "notion": notion}
    validation = later and AlreadyTested((*later.data, later.weight))
    return publish(result, inputs, terminal, validation=validation) | {
        **_outcome_record(result),
        **pick(result, "verdict", "directions", "strongest_declined", "limits"),
        **pick(result, "notes", "upper_bound", "shadow_prices", "cutoff"),
        "settings": {**settings, **question.options},
        "figures_from": result.search.source,
        "validation": result.validation and _outcome_record(result.validation),
        "model": model_record(result.model),
        "path": result.to_frame(),
    }


def _rows(inputs: Inputs) -> tuple[Any, Any, Any]:
    """Return ``X``, ``A`` and ``y``. ``X`` carries any incumbent's decisions as booleans."""
    X, A, y = inputs.data
    for name in inputs.roles.decision:
        X = X.copy()
        X[name] = inputs.decisions
    return X, A, y


def _terms(flags: Flags, roles: Roles) -> dict[str, Any]:
    """Return the options of `solve_policy` that say what is asked."""
    features = roles.features
    if len(payoffs := flags.payoffs.split(",")) != 2:
        raise unusable("payoffs", flags.payoffs, "Give two numbers or columns, as in 1,-5.")
    limits = tightest(flags.limit, features, min)
    reversible = features_named(flags.reversible, features)
    terms = given(flags, "notion", "confidence", "approval_rate", "budget", "seed")
    return terms | {
        **given(flags, "missing_labels", "min_group_size"),
        "min_ratio": _target("min_ratio", flags.min_ratio, list(roles.attributes)),
        "max_gap": _target("max_gap", flags.max_gap, list(roles.attributes)),
        "payoffs": tuple(_amount(typed, features) for typed in payoffs),
        "cost": None if flags.cost is None else _amount(flags.cost, features),
        "limits": {name: (name, most) for name, most in limits.items()} or None,
        "reversible": True if reversible == ["all"] and "all" not in features else reversible,
        "incumbent": next(iter(roles.decision), None),
    }


def _target(option: str, typed: tuple[tuple[str, float], ...], attributes: list[str]) -> Any:
    """Return one number, or one for each attribute. A bare number serves those not named."""
    targets = {spelt(name, attributes): value for name, value in typed}
    others = targets.pop("", None)
    if unknown := sorted(targets.keys() - attributes):
        text = "{flag} names {unknown}, which no --attribute does. Name one, or give a bare number."
        raise InputError(text, flag=Option(option), unknown=unknown)
    if not targets:
        return others
    return targets if others is None else dict.fromkeys(attributes, others) | targets


def _amount(typed: str, features: list[str]) -> float | str:
    """Return the column that was typed, or else the number. The library refuses anything else."""
    if (name := spelt(typed.strip(), features)) in features:
        return name
    try:
        return float(typed.replace("−", "-"))
    except ValueError:
        return name


def _outcome_record(outcome: PolicyOutcome) -> dict[str, Any]:
    baseline = vars(outcome.baseline)
    return pick(outcome, *baseline, "by_group", "by_attribute", "swaps") | {"baseline": baseline}
