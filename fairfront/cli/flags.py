"""The flags that several commands share, under the headings that --help shows."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from fairfront.models import CLASSES

Decorator = Callable[[Any], Any]
AMOUNT, SOME, _COUNT = click.FloatRange(0), click.IntRange(1), click.IntRange(0)
_NOTIONS = ("equal_opportunity", "predictive_equality", "equalized_odds", "demographic_parity")


class _Flag(click.Option):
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
    """``FEATURE=NUMBER``. A feature's name may hold "=" too, as in ``region=North``."""
    feature, _, number = typed.rpartition("=")
    if not feature or not math.isfinite(value := click.FLOAT(number)):
        raise click.BadParameter(f"{typed!r} is not FEATURE=NUMBER, such as income=0.")
    return feature, value


def _radius(typed: str) -> float | str:
    return "cv" if typed.lower() == "cv" else float(click.FLOAT(typed))


def _under(heading: str) -> Callable[..., Decorator]:
    def flag(names: str, metavar: str | None, text: str, **more: Any) -> Decorator:
        return click.option(
            *names.split(), cls=_Flag, heading=heading, metavar=metavar, help=text, **more
        )

    return flag


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def one_of(*choices: str) -> dict[str, Any]:
    return {"type": click.Choice(choices, case_sensitive=False)}


column, fairness, model = _under("Columns"), _under("Fairness"), _under("Model")
decision, output, _file = _under("Decisions"), _under("Output"), _under("Reading the file")


def notion(default: str) -> Decorator:
    text = f"Which rates are compared: {', '.join(_NOTIONS)}. By default {default}."
    return fairness("--notion", "NAME", text, default=default, **one_of(*_NOTIONS))


people = together(
    click.argument("file"),
    column("--label", "COL", "The outcome, with two values.", required=True),
    column("--positive", "VALUE", "The good outcome. If not given, 1, yes or true is assumed."),
    column("--group", "COLS", "The group. Several give their intersections.", multiple=True),
    column(
        "--group-probabilities",
        "COLS",
        "Instead of --group: one column of probabilities for each group.",
        multiple=True,
    ),
    column("--weight", "COL", "Each row's sampling weight."),
)
features = together(
    column("--features", "COLS", "Use only these. By default, all other columns.", multiple=True),
    column("--exclude", "COLS", "Do not use these as features.", multiple=True),
)

calibrate = column(
    "--calibrate",
    None,
    "The scores are points or deciles, running either way: turn them into probabilities.",
    is_flag=True,
)
validation = column("--validation", "FILE", "Judge on these other rows, with the same columns.")
gamma = fairness(
    "--gamma", "X", "The exchange rate, usually below 1. Smaller demands more fairness.", type=float
)
gain = fairness(
    "--gain",
    "NAME",
    "directed (default for one gap) credits passing zero; absolute gives a smoother dial.",
    **one_of("directed", "absolute"),
)
loss = fairness(
    "--loss",
    "NAME",
    "squared or log. By default log for the logistic class, and otherwise squared.",
    **one_of("squared", "log"),
)
measures = together(notion("equal_opportunity"), gain, loss)

limits = together(
    model("--min-coef", "FEATURE=X", "A coefficient's least value.", type=_limit, multiple=True),
    model("--max-coef", "FEATURE=X", "A coefficient's greatest value.", type=_limit, multiple=True),
    model(
        "--max-norm",
        "X",
        "A limit on the norm of the standardised coefficients, or cv to cross-validate it.",
        type=_radius,
    ),
)
hypothesis = together(
    model(
        "--class class_name",
        "NAME",
        f"{', '.join(CLASSES)}. The first is the default.",
        default=next(iter(CLASSES)),
        **one_of(*CLASSES),
    ),
    limits,
    model(
        "--use-group",
        "HOW",
        "Give each group its own intercept, or interactions. Unlawful in many settings.",
        **one_of("intercept", "interactions"),
    ),
    model("--tol", "X", "The certificate's tolerance; 1e-4 by default.", type=float, default=1e-4),
    model("--solver", "NAME", "CLARABEL, OSQP or ECOS.", **one_of("CLARABEL", "OSQP", "ECOS")),
)

threshold = decision("--threshold", "X", "Approve scores of at least this.", type=float)
decision_rule = together(
    threshold,
    decision("--approval-rate", "X", "Or approve this share, from the top down.", type=float),
)

seed = model("--seed", "N", "Deals the rows into folds; 0 by default.", type=_COUNT, default=0)
report = output("--report", "FILE", "Write an HTML page for a review committee.")
plot = output("--plot", "FILE", "Draw the result, as .png, .svg or .pdf.")
as_json = output(
    "--json as_json", None, "Print JSON on stdout, and all else on stderr.", is_flag=True
)

reading = together(
    _file("--separator", "CHAR", "One character, tab or space. The usual ones are found."),
    _file("--decimal", "MARK", "'.' or ',', when no number shows which.", **one_of(".", ",")),
    _file("--encoding", "NAME", "Such as cp1250. UTF-8, UTF-16 and Windows-1252 are found."),
    _file("--header-row", "N", "The line that holds the names; 0 for none.", type=_COUNT),
    _file("--names", "A,B,...", "Names for a file without a header."),
    _file("--sheet", "NAME", "A worksheet's name or number."),
    _file("--text", "COLS", "These hold categories.", multiple=True),
    _file("--number", "COLS", "These hold numbers; other cells are missing.", multiple=True),
    _file("--na", "[COL=]VALUE", "A code for missing, in one column or all.", multiple=True),
    _file("--drop-incomplete", None, "Leave out, and count, incomplete rows.", is_flag=True),
)
scheduler = _file("--scheduler", "ADDRESS", "For a Parquet folder: the Dask cluster to use.")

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

policy_options = together(
    fairness("--min-ratio", "X", "The least ratio of two groups' rates.", type=float),
    fairness("--max-gap", "X", "Or their largest difference.", type=float),
    notion("demographic_parity"),
    fairness(
        "--confidence", "X", "Make it hold on new people at this level, such as 0.95.", type=float
    ),
    decision("--approval-rate", "X", "The share to approve; or whatever pays.", type=float),
    decision(
        "--payoffs",
        "GOOD,BAD",
        "What approving each outcome is worth: numbers or columns; 1,-1 by default.",
        default="1,-1",
    ),
    decision("--cost", "COL", "What each approval uses: a column or a number."),
    decision("--budget", "X", "The most that all approvals in FILE may use.", type=float),
    model(
        "--class class_name",
        "NAME",
        "boosted (default); or a class such as logistic, for one model and one cut-off.",
        default="boosted",
        **one_of(*CLASSES),
    ),
    limits,
)
