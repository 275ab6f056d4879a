"""Name the library's options in the command line's terms."""

import shlex

from fairfront.messages import Option

# Any other option is the flag of its own name.
_NAMES = {
    "X": "the table",
    "A": "the group column",
    "y": "the label",
    "Around": "--around",
    "by_group": "--json",
    "coef_bounds": "--min-coef or --max-coef",
    "hypothesis": "--class",
    "n_points": "--points",
    "notes": "--json",
    "pos_label": "--positive",
    "sample_weight": "--weight",
    "scores": "--score",
    "solve_gamma_fair": "the command solve",
    "the class's exclude": "--not-for-gap",
}


def flag(option: Option) -> str:
    name = _NAMES.get(option.name, "--" + option.name.replace("_", "-"))
    return (
        name
        if option.value is None or option.value is True
        else f"{name} {shlex.quote(str(option.value))}"
    )
