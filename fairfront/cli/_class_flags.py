"""The flags that only some hypothesis classes take."""

import click

from fairfront.cli._flags import model, together

_DIRECTIONS = {"up": 1, "+1": 1, "1": 1, "down": -1, "-1": -1}


def _direction(typed: str) -> tuple[str, int]:
    column, _, way = typed.rpartition("=")
    if not column or (sign := _DIRECTIONS.get(way.strip().lower())) is None:
        raise click.BadParameter(f"{typed!r} is not COL=up or COL=down, such as income=up.")
    return column, sign


class_options = together(
    model("--around", "COL", "Correct your own model, whose probabilities this column holds."),
    model("--calibrate", None, "That column holds points or ranks, either way up.", is_flag=True),
    model(
        "--monotone",
        "COL=up|down",
        "The score may only rise, or only fall, with this column.",
        type=_direction,
        multiple=True,
    ),
    model(
        "--not-for-gap",
        "COLS",
        "Keep these out of the boosted class's group proxy, or out of --around's correction.",
        multiple=True,
    ),
    model("--max-bins", "N", "The most bins for a column in a scorecard.", type=int),
)
