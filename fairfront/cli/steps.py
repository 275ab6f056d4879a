"""The steps that commands share: opening the table and its validation rows, and the report."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fairfront.cli.inputs import Flags, Inputs, names_folder, read_file, read_like
from fairfront.cli.terminal import Terminal
from fairfront.errors import InputError
from fairfront.evaluation.audit import Audit
from fairfront.report import write_report
from fairfront.storage.atomic import StrPath, replacing

_PLOT_FORMATS = (".png", ".svg", ".pdf")


def check_plot(path: str | None) -> None:
    if path is not None and Path(path).suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"Cannot tell the format of {path}. End its name in .png, .svg or .pdf.")


def write_plot(result: Any, path: StrPath | None, terminal: Terminal) -> None:
    if path is not None:
        figure = Figure(figsize=(7.5, 5), layout="constrained")
        result.plot(figure.subplots())
        with replacing(path) as temporary:
            figure.savefig(temporary, dpi=130, format=Path(path).suffix[1:].lower())
        terminal.wrote("plot", path)


@contextmanager
def opened_inputs(flags: Flags, terminal: Terminal) -> Iterator[Inputs]:
    """The table, and for a folder the cluster that it needs while the block runs."""
    check_plot(flags.plot)
    if not names_folder(flags):
        with terminal.busy(f"Reading {flags.file}"):
            inputs = read_file(flags)
        yield _announced(inputs, terminal)
        return
    from fairfront.cli import folder  # Dask is optional

    with folder.opened(flags) as frame:
        with terminal.busy(f"Reading {flags.file}"):
            inputs = folder.read_folder(frame, flags)
        yield _announced(inputs, terminal)


def _announced(inputs: Inputs, terminal: Terminal) -> Inputs:
    if inputs.roles.features != [] and not inputs.features:
        raise InputError(f"No column of {inputs.source} is left as a feature. Exclude fewer.")
    inputs.announce(terminal)
    return inputs


def validation_of(flags: Flags, inputs: Inputs, terminal: Terminal) -> Inputs | None:
    if flags.validation is None:
        return None
    if not inputs.in_memory:
        raise InputError("--validation needs FILE to be one file, not a folder. Leave it out.")
    with terminal.busy(f"Reading {flags.validation}"):
        later = read_like(inputs, flags.validation, flags)
    terminal.say(f"{later.n_rows:,} validation rows of {flags.validation}.", notes=later.notes)
    return later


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
