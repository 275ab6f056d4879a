"""Save solutions, frontiers and models as JSON, and load them. See ``docs/saving.md``."""

from fairfront.storage._file import load, save

__all__ = ["load", "save"]
