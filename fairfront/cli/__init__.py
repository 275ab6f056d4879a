"""The command line. Only its commands, flags, JSON and exit statuses are public."""

import sys
from collections.abc import Sequence
from typing import NoReturn

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit with its status."""
    try:
        from fairfront.cli import app
    except (KeyboardInterrupt, RuntimeError) as error:
        # While a class is being made, Ctrl-C arrives as the cause of a RuntimeError: status 1.
        if isinstance(error.__cause__ or error, KeyboardInterrupt):
            sys.exit(130)
        raise
    app.main(arguments)
