"""From the flags under "Model" to a hypothesis class. Each flag is the parameter of its name."""

import inspect

from fairfront.cli import files
from fairfront.cli._inputs import Flags, Inputs
from fairfront.errors import InputError
from fairfront.hypotheses.base import Hypothesis, class_named
from fairfront.messages import Option


def hypothesis_of(flags: Flags, inputs: Inputs) -> Hypothesis:
    lows, highs = (_by_feature(given, inputs) for given in (flags.min_coef, flags.max_coef))
    bounds = {
        name: (max(lows.get(name, []), default=None), min(highs.get(name, []), default=None))
        for name in lows | highs
    }
    asked = {
        "use_group": flags.use_group,
        "max_norm": flags.max_norm,
        "coef_bounds": bounds or None,
    }
    kind, given = class_named(flags.class_name), {k: v for k, v in asked.items() if v is not None}
    for name in sorted(given.keys() - inspect.signature(kind).parameters):
        chosen, option = Option("hypothesis", flags.class_name), Option(name)
        raise InputError("{chosen} takes no {option}. Leave it out.", chosen=chosen, option=option)
    return kind(**given)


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
