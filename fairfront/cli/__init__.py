"""The command line. Only its commands, flags, JSON and exit statuses are public."""

from fairfront.cli._app import main

__all__ = ["main"]
