"""From the flags under "Model" to a hypothesis class. Most are the parameter of their name."""

import inspect

import click

from fairfront.cli import files
from fairfront.cli._inputs import Flags, Inputs
from fairfront.errors import InputError
from fairfront.hypotheses.base import Hypothesis, class_named
from fairfront.messages import Option

_FLAG_NAMES = {"score": "around", "exclude": "not_for_gap"}


def hypothesis_of(flags: Flags, inputs: Inputs) -> Hypothesis:
    lows, highs = (_by_feature(given, inputs) for given in (flags.min_coef, flags.max_coef))
    bounds = {
        name: (max(lows.get(name, []), default=None), min(highs.get(name, []), default=None))
        for name in lows | highs
    }
    asked = {
        "use_group": getattr(flags, "use_group", None),
        "max_norm": flags.max_norm,
        "coef_bounds": bounds or None,
        "score": None if flags.around is None else _column(flags.around, inputs),
        "calibrate": flags.calibrate or None,
        "monotone": _directions(flags, inputs) or None,
        "exclude": _columns(flags.not_for_gap, inputs) or None,
        "max_bins": flags.max_bins,
    }
    source = click.get_current_context().get_parameter_source("class_name")
    implied = flags.around is not None and source is click.core.ParameterSource.DEFAULT
    class_name = "around" if implied else flags.class_name
    kind, given = class_named(class_name), {k: v for k, v in asked.items() if v is not None}
    takes = inspect.signature(kind).parameters
    for name in sorted(given.keys() - takes):
        chosen, option = Option("hypothesis", class_name), Option(_FLAG_NAMES.get(name, name))
        raise InputError("{chosen} takes no {option}. Leave it out.", chosen=chosen, option=option)
    return kind(**given, **({"seed": flags.seed} if "seed" in takes else {}))


def _column(typed: str, inputs: Inputs) -> str:
    return files.spelt(typed, list(inputs.features))


def _columns(given: tuple[str, ...], inputs: Inputs) -> list[str]:
    """Commas separate names, unless a column's own name holds them."""
    whole = (_column(typed, inputs) for typed in given)
    parts = ([name] if name in inputs.features else name.split(",") for name in whole)
    return [_column(name.strip(), inputs) for names in parts for name in names]


def _directions(flags: Flags, inputs: Inputs) -> dict[str, int]:
    signs: dict[str, int] = {}
    for typed, sign in flags.monotone:
        if signs.setdefault(_column(typed, inputs), sign) != sign:
            raise InputError("--monotone gives {name!r} both directions. Keep one.", name=typed)
    return signs


def _by_feature(given: tuple[tuple[str, float], ...], inputs: Inputs) -> dict[str, list[float]]:
    """With a column and its category in any case, as for the other flags."""
    names = list(inputs.features)
    for column in inputs.features if given and inputs.in_memory else ():
        levels = getattr(inputs.frame[column].dtype, "categories", ())
        names += [f"{column}={level}" for level in levels]
    values: dict[str, list[float]] = {}
    for typed, value in given:
        values.setdefault(files.spelt(typed, names), []).append(value)
    return values
