"""The HTML report."""

from fairfront.report._write import write_report

__all__ = ["write_report"]
