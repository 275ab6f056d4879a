"""The flags that several commands share, under the headings that --help shows.

Each flag is a decorator for a command in `app`. Nothing heavy may be imported here.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import click

from fairfront.models import CLASSES

Decorator = Callable[[Any], Any]
# What the user typed, with one attribute for each flag and argument. Those of other commands are
# None. ``given`` holds the names of those that were not left to their defaults.
Flags = SimpleNamespace

AMOUNT = click.FloatRange(0)
_NOTIONS = ("equal_opportunity", "predictive_equality", "equalized_odds", "demographic_parity")
_HEADINGS = ("Columns", "Fairness", "Decisions", "Model", "Output", "Reading the file", "Help")
_DIRECTIONS = {"up": 1, "+1": 1, "1": 1, "down": -1, "-1": -1}


class _Flag(click.Option):
    """An option that knows under which heading of the help it belongs."""

    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class Command(click.Command):
    """A command whose help lists its flags by heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        for heading in _HEADINGS:
            if listed := [flag for flag in options if getattr(flag, "heading", "Help") == heading]:
                with formatter.section(heading):
                    formatter.write_dl([flag.get_help_record(ctx) or ("", "") for flag in listed])


def _limit(typed: str) -> tuple[str, float]:
    """Parse ``FEATURE=NUMBER``. A feature's name may hold "=" too, as in ``region=North``."""
    feature, _, number = typed.rpartition("=")
    if not feature or not math.isfinite(value := click.FLOAT(number)):
        raise click.BadParameter(f"{typed!r} is not FEATURE=NUMBER, such as income=0.")
    return feature, value


def _target(typed: str) -> tuple[str, float]:
    """Parse ``NUMBER`` or ``ATTRIBUTE=NUMBER``."""
    attribute, _, number = typed.rpartition("=")
    return attribute, click.FLOAT(number)


def _direction(typed: str) -> tuple[str, int]:
    """Parse ``COL=up`` or ``COL=down`` into the column and a sign."""
    column, _, way = typed.rpartition("=")
    if not column or (sign := _DIRECTIONS.get(way.strip().lower())) is None:
        raise click.BadParameter(f"{typed!r} is not COL=up or COL=down, such as income=up.")
    return column, sign


def _number_or(words: list[str], typed: str) -> float | str | None:
    """Parse a number, or one of these words. The word "none" is Python's None."""
    if (word := typed.lower()) not in words:
        return float(click.FLOAT(typed))
    return None if word == "none" else word


# The placeholder in a flag's help says what the flag takes. A switch has none.
_KINDS: dict[str | None, dict[str, Any]] = {
    None: {"is_flag": True},
    "X": {"type": float},
    "N": {"type": click.IntRange(0)},
    "COLS": {"multiple": True},
    "FEATURE=X": {"type": _limit, "multiple": True},
    "[ATTRIBUTE=]X": {"type": _target, "multiple": True},
    "COL=up|down": {"type": _direction, "multiple": True},
}


def _kind(placeholder: str | None) -> dict[str, Any]:
    """Return click's settings for a placeholder. Others than those above may list choices."""
    first, *others = (placeholder or "").split("|")
    if placeholder in _KINDS or not others:
        return _KINDS.get(placeholder, {})
    if first == "X":
        return {"type": lambda typed: _number_or(others, typed)}
    return {"type": click.Choice([first, *others], case_sensitive=False)}


def _flag(heading: str, names: str, placeholder: str | None, text: str, **more: Any) -> Decorator:
    """Declare a flag. `names` is the flag and, after a space, any other name for its attribute."""
    settings = {"metavar": placeholder, "help": text, **_kind(placeholder), **more}
    return click.option(*names.split(), cls=_Flag, heading=heading, **settings)


def _together(*decorators: Decorator) -> Decorator:
    """Join flags into one decorator, which lists them in this order."""
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


column = partial(_flag, "Columns")
fairness = partial(_flag, "Fairness")
model = partial(_flag, "Model")
decision = partial(_flag, "Decisions")
output = partial(_flag, "Output")
_file = partial(_flag, "Reading the file")


def notion(default: str, *more: str) -> Decorator:
    text = f"What is compared: {', '.join(_NOTIONS + more)}. By default {default}."
    return fairness("--notion", "|".join(_NOTIONS + more), text, default=default, metavar="NAME")


def model_class(default: str, text: str) -> Decorator:
    """Declare ``--class``, and the classes' own options."""
    return _together(
        model("--class class_name", "|".join(CLASSES), text, default=default, metavar="NAME"),
        model("--min-coef", "FEATURE=X", "A coefficient's least value."),
        model("--max-coef", "FEATURE=X", "A coefficient's greatest value."),
        model("--max-norm", "X|cv|none", "A limit on the norm of the standardised coefficients."),
        model("--around", "COL", "Correct your own model, whose probabilities this column holds."),
        model("--calibrate", None, "That column holds points or ranks, either way up."),
        model("--monotone", "COL=up|down", "The score may only rise, or fall, with this column."),
        model("--not-for-gap", "COLS", "Keep these out of the group proxy or the correction."),
        model("--max-bins", "N", "The most bins for a column in a scorecard."),
        seed,
    )


def people(optional: str = "") -> Decorator:
    """Declare who is in FILE. `optional` says when ``--label`` may be left out, if ever."""
    label = f"The outcome, with two values. {optional}"
    attribute = (
        "Or compare each of several attributes on its own, keeping blanks as unknown. Repeat it. "
        "An estimated one is NAME:COLS[=REFERENCE], with a column of probabilities for each group."
    )
    estimator = "For probabilities. The first is the default; the second usually understates gaps."
    return _together(
        column("--label", "COL", label, required=not optional),
        column("--positive", "VALUE", "The good outcome. If not given, 1, yes or true is assumed."),
        column("--group", "COLS", "The group. Several give their intersections."),
        column("--group-probabilities", "COLS", "Or one column of probabilities for each group."),
        column("--attribute", "COL[=REFERENCE]", attribute, multiple=True),
        column("--estimator", "regression|weighted", estimator, default="regression"),
        column("--weight", "COL", "Each row's sampling weight."),
    )


features = _together(
    column("--features", "COLS", "Use only these. By default, all other columns."),
    column("--exclude", "COLS", "Do not use these as features."),
)
calibrate = column("--calibrate", None, "Turn points, either way up, into probabilities.")
approved = column("--approved", "VALUE", "The decision that approves; 1, yes or true by default.")
validation = column("--validation", "FILE", "Judge on these other rows, with the same columns.")

gamma = fairness("--gamma", "X", "The exchange rate, usually below 1. Smaller is stricter.")
gain = fairness(
    "--gain", "directed|absolute", "Directed (the default for one gap) credits passing zero."
)
loss = fairness("--loss", "squared|log", "By default squared, but log for the logistic class.")
min_group_size = fairness("--min-group-size", "N", "Smaller groups set no verdict; 30 by default.")
measures = _together(
    column(
        "--continuous",
        None,
        "The outcome is an amount, such as a wage. Give --notion demographic_parity to compare "
        "mean predictions, or mean_residual for who is under- or over-predicted.",
    ),
    notion("equal_opportunity", "mean_residual"),
    loss,
)

seed = model("--seed", "N", "Deals the rows into folds; 0 by default.", default=0)
_CLASSES = f"{', '.join(CLASSES)}. The first is the default, or linear with --continuous."
solving = _together(
    measures,
    gain,
    model_class(next(iter(CLASSES)), _CLASSES),
    model("--use-group", "intercept|interactions", "Let the model read the group. Often unlawful."),
    model("--tol", "X", "The certificate's tolerance; 1e-4 by default."),
    model("--solver", "NAME", "Any installed cvxpy solver; CLARABEL by default."),
    model("--time-limit", "X", "Stop the search after this many seconds, with status 3."),
)

threshold = decision("--threshold", "X", "Approve scores of at least this.")
approval_rate = decision("--approval-rate", "X", "Or approve this share, from the top down.")
decision_rule = _together(threshold, approval_rate)

report = output("--report", "FILE", "Write an HTML page for a review committee.")
plot = output("--plot", "FILE", "Draw the result, as .png, .svg or .pdf.")
printing = _together(
    output("--json as_json", None, "Print JSON on stdout, and all else on stderr."),
    output("--verbose", None, "Also print the features, the other tables and every note."),
)

file = _together(
    click.argument("file"),
    _file("--separator", "CHAR", "One character, tab or space. The usual ones are found."),
    _file("--decimal", ".|,", "The decimal mark, when no number shows which."),
    _file("--encoding", "NAME", "Such as cp1250. UTF-8, UTF-16 and Windows-1252 are found."),
    _file("--header-row", "N", "The line that holds the names; 0 for none."),
    _file("--names", "A,B,...", "Names for a file without a header."),
    _file("--sheet", "NAME", "A worksheet's name or number."),
    _file("--text", "COLS", "These hold categories."),
    _file("--number", "COLS", "These hold numbers; other cells are missing."),
    _file("--na", "[COL=]VALUE", "A code for missing, in one column or all.", multiple=True),
    _file("--drop-incomplete", None, "Leave out, and count, incomplete rows."),
)
file_or_folder = _together(
    file, _file("--scheduler", "ADDRESS", "For a Parquet folder: the Dask cluster to use.")
)
