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
# What the user typed, with one attribute for each flag and argument of the command. ``given`` holds
# the names of those that were not left to their defaults.
Flags = SimpleNamespace

AMOUNT = click.FloatRange(0)
_COUNT = click.IntRange(0)
_NOTIONS = ("equal_opportunity", "predictive_equality", "equalized_odds", "demographic_parity")
_DIRECTIONS = {"up": 1, "+1": 1, "1": 1, "down": -1, "-1": -1}
# The placeholder in a flag's help says what the flag takes. A switch has none.
_KINDS: dict[str | None, dict[str, Any]] = {
    None: {"is_flag": True},
    "X": {"type": float},
    "COLS": {"multiple": True},
}


class _Flag(click.Option):
    """An option that knows under which heading of the help it belongs."""

    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class Command(click.Command):
    """A command whose help lists its flags by heading."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                sections.setdefault(getattr(param, "heading", "Help"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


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


def number_or(*words: str) -> Callable[[str], float | str]:
    """The type of a flag that takes a number or one of these words."""

    def number(typed: str) -> float | str:
        return typed.lower() if typed.lower() in words else float(click.FLOAT(typed))

    return number


def _choice(*choices: str) -> "click.Choice[str]":
    return click.Choice(choices, case_sensitive=False)


def _flag(heading: str, names: str, metavar: str | None, text: str, **more: Any) -> Decorator:
    """Declare a flag. `names` is the flag and, after a space, any other name for its attribute."""
    settings = {"metavar": metavar, "help": text, **_KINDS.get(metavar, {}), **more}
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
    return fairness("--notion", "NAME", text, default=default, type=_choice(*_NOTIONS, *more))


def model_class(default: str, text: str) -> Decorator:
    """Declare ``--class``, and the limits on that class's coefficients."""
    return _together(
        model("--class class_name", "NAME", text, default=default, type=_choice(*CLASSES)), _limits
    )


def target(flag: str, text: str) -> Decorator:
    return fairness(flag, "[ATTRIBUTE=]X", text, type=_target, multiple=True)


def limit(text: str) -> Decorator:
    return decision("--limit", "COL=X", text, type=_limit, multiple=True)


def people(optional: str = "") -> Decorator:
    """Declare FILE and who is in it. `optional` says when ``--label`` may be left out, if ever."""
    text = f"The outcome, with two values. {optional}"
    outcome = column("--label", "COL", text, required=not optional)
    return _together(click.argument("file"), outcome, _people)


_people = _together(
    column("--positive", "VALUE", "The good outcome. If not given, 1, yes or true is assumed."),
    column("--group", "COLS", "The group. Several give their intersections."),
    column("--group-probabilities", "COLS", "Or one column of probabilities for each group."),
    column(
        "--attribute",
        "COL[=REFERENCE]",
        "Or compare each of several attributes on its own, keeping blanks as unknown. Repeat it. "
        "An estimated one is NAME:COLS[=REFERENCE], with a column of probabilities for each group.",
        multiple=True,
    ),
    column(
        "--estimator",
        "NAME",
        "For probabilities: regression (default), or weighted, which usually understates gaps.",
        type=_choice("regression", "weighted"),
        default="regression",
    ),
    column("--weight", "COL", "Each row's sampling weight."),
)
features = _together(
    column("--features", "COLS", "Use only these. By default, all other columns."),
    column("--exclude", "COLS", "Do not use these as features."),
)
calibrate = column(
    "--calibrate",
    None,
    "The scores are points or deciles, running either way: turn them into probabilities.",
)
missing_labels = column(
    "--missing-labels",
    "HOW",
    "error (default); or keep, if outcomes are known only for some, such as the approved.",
    type=_choice("error", "keep"),
    default="error",
)
approved = column("--approved", "VALUE", "The decision that approves; 1, yes or true by default.")
validation = column("--validation", "FILE", "Judge on these other rows, with the same columns.")

gamma = fairness(
    "--gamma", "X", "The exchange rate, usually below 1. Smaller demands more fairness."
)
gain = fairness(
    "--gain",
    "NAME",
    "directed (default for one gap) credits passing zero; absolute gives a smoother dial.",
    type=_choice("directed", "absolute"),
)
loss = fairness(
    "--loss",
    "NAME",
    "squared or log. By default log for the logistic class, and otherwise squared.",
    type=_choice("squared", "log"),
)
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
min_group_size = fairness(
    "--min-group-size",
    "N",
    "Smaller groups are shown, but set no limit or verdict; 30 by default.",
    type=_COUNT,
)

seed = model("--seed", "N", "Deals the rows into folds; 0 by default.", type=_COUNT, default=0)
_limits = _together(
    model("--min-coef", "FEATURE=X", "A coefficient's least value.", type=_limit, multiple=True),
    model("--max-coef", "FEATURE=X", "A coefficient's greatest value.", type=_limit, multiple=True),
    model(
        "--max-norm",
        "X",
        "A limit on the norm of the standardised coefficients; cv to cross-validate it, or none.",
        type=number_or("cv", "none"),
    ),
)
class_options = _together(
    model("--around", "COL", "Correct your own model, whose probabilities this column holds."),
    model("--calibrate", None, "That column holds points or ranks, either way up."),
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
    ),
    model("--max-bins", "N", "The most bins for a column in a scorecard.", type=int),
    seed,
)
solving = _together(
    measures,
    gain,
    model_class(
        next(iter(CLASSES)),
        f"{', '.join(CLASSES)}. The first is the default, or linear with --continuous.",
    ),
    model(
        "--use-group",
        "HOW",
        "Give each group its own intercept, or interactions. Unlawful in many settings.",
        type=_choice("intercept", "interactions"),
    ),
    model("--tol", "X", "The certificate's tolerance; 1e-4 by default.", default=1e-4),
    model("--solver", "NAME", "Any installed cvxpy solver; CLARABEL by default."),
    model("--time-limit", "X", "Stop the search after this many seconds, with status 3."),
    class_options,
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

reading = _together(
    _file("--separator", "CHAR", "One character, tab or space. The usual ones are found."),
    _file("--decimal", "MARK", "'.' or ',', when no number shows which.", type=_choice(".", ",")),
    _file("--encoding", "NAME", "Such as cp1250. UTF-8, UTF-16 and Windows-1252 are found."),
    _file("--header-row", "N", "The line that holds the names; 0 for none.", type=_COUNT),
    _file("--names", "A,B,...", "Names for a file without a header."),
    _file("--sheet", "NAME", "A worksheet's name or number."),
    _file("--text", "COLS", "These hold categories."),
    _file("--number", "COLS", "These hold numbers; other cells are missing."),
    _file("--na", "[COL=]VALUE", "A code for missing, in one column or all.", multiple=True),
    _file("--drop-incomplete", None, "Leave out, and count, incomplete rows."),
)
reading_or_folder = _together(
    reading, _file("--scheduler", "ADDRESS", "For a Parquet folder: the Dask cluster to use.")
)
