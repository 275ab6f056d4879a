"""The commands with their flags and help, and the steps that open and close every run.

Nothing heavy is imported until a command runs, so that ``--help`` answers at once.
"""

import io
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from typing import Any, NoReturn

import click

from fairfront.cli import flags
from fairfront.cli.status import DISQUALIFIED, DONE, guarded
from fairfront.errors import FairfrontError

_PEOPLE = "--label repaid --positive yes --group sex"
_ONE_UP = click.IntRange(1)


def _examples(*commands: str) -> str:
    # Click leaves a paragraph unwrapped if it starts with \b.
    return "\b\nExamples:\n" + "\n".join(f"  fairfront {command}" for command in commands)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_examples("demo", f"solve loans.csv {_PEOPLE} --gamma 0.05 --report report.html"),
)
@click.version_option(package_name="fairfront", prog_name="fairfront")
def app() -> None:
    """Is there a less discriminatory model that is nearly as accurate?

    Reads CSV, TSV, Parquet and xlsx. COLS are column names, separated by commas.

    Exit status: 0 done, 1 audit disqualified, 2 bad input, 3 infeasible or solver failure.
    """


def _command(module: str, *examples: str) -> flags.Decorator:
    """Declare a command by its flags and help. The function of its name in `module` runs it."""

    def declare(declared: Callable[[], None]) -> click.Command:
        run = wraps(flags.printing(declared))(partial(_run, module, declared.__name__))
        return app.command(cls=flags.Command, epilog=_examples(*examples))(run)

    return declare


def _run(module: str, name: str, /, **typed: Any) -> int:
    """Check the outputs, run a command, print what it said, and return the exit status.

    A command is a function of its flags and a `Terminal`. It returns its record for ``--json``.
    """
    command = getattr(import_module(f"fairfront.cli.{module}"), name)
    from fairfront.cli.terminal import Terminal
    from fairfront.storage.atomic import check_outputs

    context, default = click.get_current_context(), click.core.ParameterSource.DEFAULT
    given = {flag for flag in typed if context.get_parameter_source(flag) is not default}
    others = {str(flag.name): None for each in app.commands.values() for flag in each.params}
    values = flags.Flags(**others | typed, given=given)
    if values.file is not None:  # the demo reads no file, and its --out is a folder
        inputs = [values.file, values.model, values.validation]
        check_outputs([values.out, values.report, values.plot], inputs)
    terminal = Terminal(values, written=context.obj)
    try:
        record = command(values, terminal)
    except FairfrontError:
        with suppress(OSError):
            terminal.release()  # what was read often explains the error
        raise
    terminal.finish(record)
    return DISQUALIFIED if record.get("disqualified") else DONE


@_command(
    "solve",
    f"solve loans.csv {_PEOPLE} --gamma 0.05 \\\n      --report report.html --out model.json",
    f"solve loans.xlsx {_PEOPLE} --max-gap 0.02 \\\n      --exclude id --min-coef income=0",
)
@flags.people()
@flags.features
@flags.validation
@flags.gamma
@flags.fairness("--max-gap", "X", "Instead of --gamma: the largest gap allowed.", type=flags.AMOUNT)
@flags.fairness("--max-loss-increase", "X", "Or the most loss to give up.", type=flags.AMOUNT)
@flags.solving
@flags.decision_rule
@flags.output("--out", "FILE", "Save the model and its certificate, as JSON.")
@flags.report
@flags.plot
@flags.file_or_folder
def solve() -> None:
    """Find the most accurate model that nothing disqualifies.

    FILE is a table with one row for each person, or a folder of Parquet files.
    """


@_command("solve", f"frontier loans.csv {_PEOPLE} --plot frontier.png")
@flags.people()
@flags.features
@flags.solving
@flags.model("--points", "N", "How many points to solve; up to 60 by default.")
@flags.output("--out", "FILE", "Save every point's model, as JSON.")
@flags.plot
@flags.file_or_folder
def frontier() -> None:
    """Trace the trade-off between loss and gap, to choose gamma.

    FILE is a table with one row for each person, or a folder of Parquet files.
    """


@_command(
    "policy",
    f"policy loans.csv {_PEOPLE} --min-ratio 0.8 \\\n      --approval-rate 0.7 --out policy.json",
    "policy loans.csv --label repaid --missing-labels keep --incumbent approved \\\n"
    "      --attribute sex=Male --attribute race=White --min-ratio 0.8 --min-ratio sex=0.9",
    f"policy loans.csv {_PEOPLE} --min-ratio 0.8 \\\n"
    "      --around score --payoffs interest,loss --cost amount --budget 5e6",
)
@flags.people("--around needs none.")
@flags.column(
    "--missing-labels",
    "error|keep",
    "keep, if outcomes are known only for some, such as the approved.",
    default="error",
)
@flags.column("--incumbent decision", "COL", "Today's decisions, to compare with.")
@flags.approved
@flags.features
@flags.validation
@flags.fairness("--min-ratio", "[ATTRIBUTE=]X", "The least ratio of rates, for all or for one.")
@flags.fairness("--max-gap", "[ATTRIBUTE=]X", "Or their largest difference.")
@flags.notion("demographic_parity")
@flags.fairness("--confidence", "X|none", "That it holds on new people (0.95), or on these only.")
@flags.min_group_size
@flags.decision("--approval-rate", "X", "The share to approve; or the incumbent's, or what pays.")
@flags.decision(
    "--payoffs",
    "GOOD,BAD",
    "What approving each outcome is worth: numbers or columns; 1,-1 by default.",
    default="1,-1",
)
@flags.decision("--cost", "COL", "What each approval uses: a column or a number.")
@flags.decision("--budget", "X", "The most that all approvals in FILE may use.")
@flags.decision("--limit", "FEATURE=X", "Its greatest sum over all approvals in FILE. Repeat it.")
@flags.model("--reversible", "COLS", "Let these columns' directions turn; or all.")
@flags.model_class("boosted", "boosted (default); or one such as logistic, for a single cut-off.")
@flags.output("--out", "FILE", "Save the policy, as JSON, for the command predict.")
@flags.report
@flags.plot
@flags.file_or_folder
def policy() -> None:
    """Find the best decisions at a required approval ratio.

    It is the most valuable group-blind rule that meets the target.
    FILE is a table with one row for each person, or a folder of Parquet files.
    """


@_command(
    "judge",
    "evaluate hires.csv --decision hired --attribute sex=Male --attribute race=White",
    f"evaluate scored.csv {_PEOPLE} --score old \\\n      --threshold 0.5 --report page.html",
)
@flags.people("Without it, only rates and mean scores are compared.")
@flags.column("--decision", "COL", "The decisions, with two values.")
@flags.approved
@flags.column("--score", "COL", "Or scores: in [0, 1], or any if no --label.", multiple=True)
@flags.calibrate
@flags.measures
@flags.fairness("--intersections", None, "Add each pair of known attributes, such as sex & race.")
@flags.min_group_size
@flags.decision("--threshold", "X|median", "Approve scores of at least this, or above the median.")
@flags.approval_rate
@flags.report
@flags.file_or_folder
def evaluate() -> None:
    """Measure decisions or scores in each group.

    It shows each group's rate, its ratio to the reference's, and how sure that is.
    FILE is a table with one row for each person, or a folder of Parquet files.
    """


@_command("judge", f"compare scored.csv {_PEOPLE} --score old,new --gamma 0.05")
@flags.people()
@flags.column("--score", "COLS", "Each model's scores, in [0, 1].", required=True)
@flags.calibrate
@flags.validation
@flags.gamma
@flags.measures
@flags.gain
@flags.min_group_size
@flags.decision_rule
@flags.report
@flags.plot
@flags.file_or_folder
def compare() -> None:
    """Rank models that you already have.

    They are ranked by effective unfairness. Given --gamma, the most accurate fair one is chosen.
    FILE holds their scores, for rows that none was trained on. It may be a folder of Parquet files.
    """


@_command("judge", f"audit scored.csv {_PEOPLE} --score old --gamma 0.05")
@flags.people()
@flags.column("--score", "COL", "The model's scores, in [0, 1].", multiple=True, required=True)
@flags.calibrate
@flags.validation
@flags.features
@flags.fairness("--gamma", "X", "Exit with status 1 if disqualified at this rate.")
@flags.notion("equal_opportunity")
@flags.loss
@flags.min_group_size
@flags.seed
@flags.decision_rule
@flags.output("--out", "FILE", "Save the fairer alternative, if one is found, as JSON.")
@flags.report
@flags.file
def audit() -> None:
    """Test a model's scores for a fairer alternative.

    It tests whether a group-blind correction disqualifies the model on new people.
    FILE holds its scores for rows that it was not trained on, with those it turned down.
    """


@_command(
    "predict",
    "predict model.json applicants.csv --out scored.csv",
    "predict alternative.json applicants.csv --score old --out corrected.xlsx",
    "predict policy.json today.csv --count 200 --limit amount=1e6 --out chosen.csv",
)
@click.argument("model")
@flags.column("--score", "COL", "The old scores, for an audit's alternative.", multiple=True)
@flags.column("--group", "COLS", "The group, for a model that uses it.")
@flags.column("--group-probabilities", "COLS", "Or its probabilities.")
@flags.fairness("--gamma", "X", "Chooses the model, if MODEL is a saved frontier.")
@flags.gain
@flags.threshold
@flags.decision("--select", None, "With a policy, choose the best of FILE's rows as one batch.")
@flags.decision("--count", "N", "Select exactly this many.")
@flags.decision("--limit", "FEATURE=X", "Select under this limit on any column's sum, or budget=X.")
@flags.output("--out", "FILE", "A .csv, .tsv, .parquet or .xlsx file.", required=True)
@flags.output("--score-column", "NAME", "The new column's name; score by default.", default="score")
@flags.output("--reasons", "N", "Add the N columns that most lowered each score.", type=_ONE_UP)
@flags.file_or_folder
def predict() -> None:
    """Score new rows with a saved model.

    Every row of FILE is written, in order and as typed, with its score or decision.
    MODEL is what --out saved. If FILE is a folder of Parquet files, --out is a new folder.
    """


@_command("solve", "demo --out my-demo")
@flags.output("--out", "FOLDER", "Where its files go; out by default.", default="out")
def demo() -> None:
    """Solve the Adult census data, and write a report."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Many Windows code pages have no γ.
        sys.stdout.reconfigure(errors="backslashreplace")
    # As an exception, a request to stop removes any temporary file on its way out.
    # Windows has no SIGHUP, and nohup has asked for it to be ignored.
    stops = signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)
    handlers = {stop: signal.getsignal(stop) for stop in stops}
    for stop, handler in handlers.items():
        if handler != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    written: dict[str, str] = {}
    # On Windows, click would turn --na "*" into the names of the folder's files.
    run = partial(app.main, standalone_mode=False, windows_expand_args=False, obj=written)
    try:
        sys.exit(guarded(lambda: run(arguments, "fairfront"), written))
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
