"""The flag ``--report``, for every command that has it."""

from pathlib import Path
from typing import Any

from fairfront.cli._inputs import Flags, Inputs
from fairfront.cli._terminal import Terminal
from fairfront.report import write_report
from fairfront.results.audit import Audit


def report(result: Any, flags: Flags, inputs: Inputs, terminal: Terminal, **given: Any) -> None:
    """Write the page if it was asked for. ``given`` adds to the arguments, or replaces them."""
    if flags.report is None:
        return
    arguments = {"data": inputs.data, **inputs.people} if inputs.in_memory else {}
    weights = [f"Rows are weighted by {name}." for name in inputs.roles.weight]
    scores = [f"The scores are those of the column {name}." for name in inputs.roles.scores]
    audited = scores * isinstance(result, Audit)  # a comparison names its models itself
    notes = [*inputs.notes, *weights, *audited, *given.pop("notes", ())]
    source = Path(inputs.source).name
    write_report(result, flags.report, source=source, notes=notes, **arguments | given)
    terminal.wrote("report", flags.report)
