"""Exit statuses, and the message that goes with each failure."""

import os
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress

import click

from fairfront.errors import FairfrontError, InputError, flag_wording
from fairfront.text import printable

# `docs/command-line.md` promises these. The last two are 128 plus a signal's number.
DONE, DISQUALIFIED, BAD_INPUT, NOT_SOLVED, DEFECT = range(5)
INTERRUPTED, PIPE_CLOSED = 130, 141


def guarded(work: Callable[[], int], written: Mapping[str, str]) -> int:
    """Run a command. No failure may end in Python's own status 1, which is a verdict here.

    ``written`` gets each output as it takes its place, so that a later failure can say what is new.
    """
    try:
        status = work()
        sys.stdout.flush()
    except click.ClickException as error:
        status = error.exit_code
        with suppress(OSError):
            error.show()
    except BaseException as error:
        status, message = _diagnosis(error)
        _abandon_stdout()
        if message and written:
            paths = ", ".join(written.values())
            message += f" Already written, and new: {paths}. Other files are as they were."
        with suppress(OSError):
            if status == DEFECT:
                traceback.print_exc()
            if message:
                print(f"Error: {printable(message)}", file=sys.stderr)
    return status


def _diagnosis(error: BaseException) -> tuple[int, str]:
    """Return the status for what stopped a command, and any message."""
    # When the terminal closes, clearing a spinner from it fails on the way out. And Ctrl-C while a
    # compiled library loads arrives as the cause of another error.
    stop = _stop_behind(error)
    if isinstance(stop, KeyboardInterrupt):
        return INTERRUPTED, "Interrupted. No file was left half written."
    if stop and stop.code != 1:  # a signal
        return int(stop.code or DONE), ""
    if stop or isinstance(error, BrokenPipeError):  # click exits with 1 when a pipe closes
        return PIPE_CLOSED, ""
    if isinstance(error, FairfrontError):
        status = BAD_INPUT if isinstance(error, InputError) else NOT_SOLVED
        return status, error.message.worded(flag_wording)
    if isinstance(error, MemoryError):
        return NOT_SOLVED, "Out of memory. Give the table as a folder of Parquet files."
    if isinstance(error, OSError):
        return BAD_INPUT, f"Cannot read or write: {error}."
    return DEFECT, "This is a defect in fairfront. Please report the lines above."


def _stop_behind(error: BaseException | None) -> KeyboardInterrupt | SystemExit | None:
    """The request to stop, if any, that led to the error."""
    if error is None or isinstance(error, KeyboardInterrupt | SystemExit):
        return error
    return _stop_behind(error.__cause__ or error.__context__)


def _abandon_stdout() -> None:
    """Discard what cannot be flushed, or Python would fail again at exit and change the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
