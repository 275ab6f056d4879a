"""Exit statuses, and the message that goes with each failure."""

import os
import shlex
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress

from fairfront.errors import FairfrontError, InputError, Option
from fairfront.text import printable

# `docs/command-line.md` promises these. The last two are 128 plus a signal's number.
DONE, DISQUALIFIED, BAD_INPUT, NOT_SOLVED, DEFECT = range(5)
INTERRUPTED, PIPE_CLOSED = 130, 141

# What the library's options are called here. Any other is the flag of its own name.
_NAMES = {
    "X": "the table",
    "A": "the group column",
    "y": "the label",
    "Around": "--around",
    "Attributes": "--attribute",
    "by_group": "--json",
    "coef_bounds": "--min-coef or --max-coef",
    "hypothesis": "--class",
    "limits": "--limit",
    "n_points": "--points",
    "notes": "--json",
    "pos_label": "--positive",
    "sample_weight": "--weight",
    "scores": "--score",
    "solve_gamma_fair": "the command solve",
    "solve_policy": "fairfront policy",
    "the class's exclude": "--not-for-gap",
}
_MEMORY = "Out of memory. Give the table as a folder of Parquet files."
_DEFECT = "This is a defect in fairfront. Please report the lines above."


def guarded(work: Callable[[], int], written: Mapping[str, str]) -> int:
    """Run a command. No failure may end in Python's own status 1, which is a verdict here.

    ``written`` gets each output as it takes its place, so that a later failure can say what is new.
    """
    try:
        status = work()
        sys.stdout.flush()
    except FairfrontError as error:
        status = BAD_INPUT if isinstance(error, InputError) else NOT_SOLVED
        return _fail(status, error.message.worded(flag_wording), written)
    except MemoryError:
        return _fail(NOT_SOLVED, _MEMORY, written)
    except BrokenPipeError:
        _abandon_stdout()
        return PIPE_CLOSED
    except OSError as error:
        # When the terminal closes, clearing a spinner from it fails on the way out.
        if stop := _behind(error, SystemExit):
            raise stop from None
        return _fail(BAD_INPUT, f"Cannot read or write: {error}.", written)
    except (Exception, KeyboardInterrupt) as error:
        # Ctrl-C while a compiled library loads arrives as the cause of another error.
        if _behind(error, KeyboardInterrupt):
            return interrupted(written)
        with suppress(OSError):
            traceback.print_exc()
        return _fail(DEFECT, _DEFECT, written)
    return status


def interrupted(written: Mapping[str, str]) -> int:
    """Say that Ctrl-C stopped the run, and return its status."""
    return _fail(INTERRUPTED, "Interrupted. No file was left half written.", written)


def _behind(error: BaseException | None, kind: type[BaseException]) -> BaseException | None:
    """The exception of this kind, if any, that led to the error."""
    if error is None or isinstance(error, kind):
        return error
    return _behind(error.__cause__ or error.__context__, kind)


def _fail(status: int, message: str, written: Mapping[str, str]) -> int:
    """Print an error with the outputs that are already in place, and return `status`."""
    _abandon_stdout()
    if written:
        paths = ", ".join(written.values())
        message += f" Already written, and new: {paths}. Other files are as they were."
    with suppress(OSError):
        print(f"Error: {printable(message)}", file=sys.stderr)
    return status


def _abandon_stdout() -> None:
    """Discard what cannot be flushed, or Python would fail again at exit and change the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def flag_wording(option: Option) -> str:
    """Write one of the library's options as the user would type it here."""
    if option == Option("outcome", "continuous"):
        return "--continuous"
    name = _NAMES.get(option.name, "--" + option.name.replace("_", "-"))
    if option.value is None or option.value is True:
        return name
    return f"{name} {shlex.quote(str(option.value))}"
