"""Turn the flags that name features, classes and measures into the library's options."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from fairfront.cli.files.table import spelt, split_names
from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs
from fairfront.errors import InputError, Option
from fairfront.models.base import Hypothesis, class_named

# The parameters of hypothesis classes whose flags have another name.
_FLAG_NAMES = {"score": "around", "exclude": "not_for_gap"}


def given(flags: Flags, *names: str) -> dict[str, Any]:
    """Return those of these flags that were typed, so that the library's defaults apply."""
    return {name: getattr(flags, name) for name in names if name in flags.given}


def measures(flags: Flags, *more: str) -> dict[str, Any]:
    """Return the options that say what is measured among which groups, and `more` if typed."""
    if flags.continuous and flags.given & {"threshold", "approval_rate"}:
        raise InputError("--continuous takes neither --threshold nor --approval-rate.")
    outcome = {"outcome": "continuous"} if flags.continuous else {}
    return given(flags, "loss", "notion", "min_group_size", *more) | outcome


def hypothesis_of(flags: Flags, inputs: Inputs) -> Hypothesis:
    """Build the class that ``--class`` or ``--around`` names, and refuse flags that it lacks."""
    features = inputs.roles.features
    if not features:
        raise InputError(f"No column of {inputs.source} is left as a feature. Exclude fewer.")
    named = {
        "coef_bounds": _coef_bounds(flags, inputs),
        "score": next(iter(inputs.roles.around), None),
        "monotone": _directions(flags.monotone, features),
        "exclude": features_named(flags.not_for_gap, features),
    }
    options = given(flags, "use_group", "max_norm", "calibrate", "max_bins")
    options |= {name: value for name, value in named.items() if value}
    class_name = flags.class_name
    if "class_name" not in flags.given:
        class_name = "around" if flags.around else "linear" if flags.continuous else class_name
    kind = class_named(class_name)
    takes = inspect.signature(kind).parameters
    for name in sorted(options.keys() - takes):
        chosen, option = Option("hypothesis", class_name), Option(_FLAG_NAMES.get(name, name))
        raise InputError("{chosen} takes no {option}. Leave it out.", chosen=chosen, option=option)
    if "seed" in takes:
        options["seed"] = flags.seed
    return kind(**options)


def features_named(typed: Iterable[str], features: list[str]) -> list[str]:
    """Find the features in a flag's values. The library refuses a name that is none."""
    return [spelt(name.strip(), features) for name in split_names(typed, features)]


def _directions(monotone: Iterable[tuple[str, int]], features: list[str]) -> dict[str, int]:
    """Return the sign that ``--monotone`` gives to each feature."""
    signs: dict[str, int] = {}
    for typed, sign in monotone:
        if signs.setdefault(spelt(typed, features), sign) != sign:
            raise InputError("--monotone gives {name!r} both directions. Keep one.", name=typed)
    return signs


def _coef_bounds(flags: Flags, inputs: Inputs) -> dict[str, tuple[Any, Any]]:
    """Return the tightest limits on each coefficient, whose name may be typed in any case."""
    names = list(inputs.roles.features)
    for column in inputs.levels if inputs.in_memory else ():
        names += [f"{column}={level}" for level in inputs.frame[column].cat.categories]
    lows, highs = tightest(flags.min_coef, names, max), tightest(flags.max_coef, names, min)
    return {name: (lows.get(name), highs.get(name)) for name in lows | highs}


def tightest(
    typed: Iterable[tuple[str, float]], names: list[str], tighter: Callable[[float, float], float]
) -> dict[str, float]:
    """Return one limit for each name that was typed, in any case and perhaps more than once."""
    limits: dict[str, float] = {}
    for text, value in typed:
        name = spelt(text, names)
        limits[name] = tighter(value, limits.get(name, value))
    return limits
