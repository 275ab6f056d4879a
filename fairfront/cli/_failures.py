"""Exit statuses, and the message that goes with each failure."""

import os
import sys
import traceback
from collections.abc import Callable

from fairfront.cli._wording import reword_error
from fairfront.errors import FairfrontError, InputError

DONE, DISQUALIFIED, BAD_INPUT, NOT_SOLVED, DEFECT, INTERRUPTED, PIPE_CLOSED = (
    0,
    1,
    2,
    3,
    4,
    130,
    141,
)


def guarded(work: Callable[[], int]) -> int:
    """Run a command. No failure may end in Python's own status 1, which is a verdict here."""
    try:
        status = work()
        sys.stdout.flush()
    except InputError as error:
        return _fail(BAD_INPUT, str(error))
    except FairfrontError as error:
        return _fail(NOT_SOLVED, str(error))
    except MemoryError:
        return _fail(NOT_SOLVED, "Out of memory. Give the table as a folder of Parquet files.")
    except KeyboardInterrupt:
        return _fail(INTERRUPTED, "Interrupted. No file was left half written.")
    except BrokenPipeError:
        _abandon_stdout()
        return PIPE_CLOSED
    except OSError as error:
        _abandon_stdout()
        return _fail(BAD_INPUT, f"Cannot read or write: {error}.")
    except Exception:
        traceback.print_exc()
        return _fail(DEFECT, "This is a defect in fairfront. Please report the lines above.")
    return status


def _fail(status: int, message: str) -> int:
    print(f"Error: {reword_error(message)}", file=sys.stderr)
    return status


def _abandon_stdout() -> None:
    """Otherwise Python fails again when it flushes at exit, and changes the status."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
