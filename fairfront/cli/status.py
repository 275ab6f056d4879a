"""Exit statuses, and the message that goes with each failure."""

import os
import shlex
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress

from fairfront.errors import FairfrontError, InputError, Option
from fairfront.text import printable

DONE, DISQUALIFIED, BAD_INPUT, NOT_SOLVED, DEFECT = range(5)
INTERRUPTED, PIPE_CLOSED = 130, 141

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


def guarded(work: Callable[[], int], written: Mapping[str, str]) -> int:
    """Run a command. No failure may end in Python's own status 1, which is a verdict here.

    ``written`` gets each output as it takes its place, so that a later failure can say what is new.
    """
    try:
        status = work()
        sys.stdout.flush()
    except InputError as error:
        return _fail(BAD_INPUT, error.message.worded(flag_wording), written)
    except FairfrontError as error:
        return _fail(NOT_SOLVED, error.message.worded(flag_wording), written)
    except MemoryError:
        return _fail(
            NOT_SOLVED, "Out of memory. Give the table as a folder of Parquet files.", written
        )
    except KeyboardInterrupt:
        return interrupted(written)
    except BrokenPipeError:
        _abandon_stdout()
        return PIPE_CLOSED
    except OSError as error:
        _abandon_stdout()
        # When the terminal closes, clearing a spinner from it fails on the way out.
        if stop := _behind(error, SystemExit):
            raise stop from None
        return _fail(BAD_INPUT, f"Cannot read or write: {error}.", written)
    except Exception as error:
        # Ctrl-C while a compiled library loads arrives as the cause of another error.
        if _behind(error, KeyboardInterrupt):
            return interrupted(written)
        with suppress(OSError):
            traceback.print_exc()
        return _fail(
            DEFECT, "This is a defect in fairfront. Please report the lines above.", written
        )
    return status


def interrupted(written: Mapping[str, str] | None = None) -> int:
    return _fail(INTERRUPTED, "Interrupted. No file was left half written.", written)


def _behind(error: BaseException | None, kind: type[BaseException]) -> BaseException | None:
    """The exception of this kind, if any, that led to the error."""
    if error is None or isinstance(error, kind):
        return error
    return _behind(error.__cause__ or error.__context__, kind)


def _fail(status: int, message: str, written: Mapping[str, str] | None) -> int:
    if written:
        paths = ", ".join(written.values())
        message += f" Already written, and new: {paths}. Other files are as they were."
    with suppress(OSError):
        print(f"Error: {printable(message)}", file=sys.stderr)
    return status


def _abandon_stdout() -> None:
    """Otherwise Python fails again when it flushes at exit, and changes the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def flag_wording(option: Option) -> str:
    name = _NAMES.get(option.name, "--" + option.name.replace("_", "-"))
    return (
        name
        if option.value is None or option.value is True
        else f"{name} {shlex.quote(str(option.value))}"
    )
