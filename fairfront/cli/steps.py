"""The steps that commands with labelled rows share: opening the tables, and writing the outputs.

``predict`` must not import this module, which loads matplotlib and the report.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs, names_folder, read_file, read_validation_file
from fairfront.cli.terminal import Terminal
from fairfront.errors import InputError
from fairfront.report import write_report
from fairfront.storage import save_with_readings
from fairfront.storage.atomic import StrPath, replacing

_PLOT_FORMATS = (".png", ".svg", ".pdf")


@contextmanager
def opened_inputs(flags: Flags, terminal: Terminal, *, folders: bool = True) -> Iterator[Inputs]:
    """Read FILE and any ``--validation`` file, and say what was read.

    The rows of a folder can be used only inside the block, which keeps their cluster open.
    `folders` is false for a job that needs its rows in memory.
    """
    if flags.plot is not None and Path(flags.plot).suffix.lower() not in _PLOT_FORMATS:
        raise InputError(
            f"Cannot tell the format of {flags.plot}. End its name in .png, .svg or .pdf."
        )
    with ExitStack() as cluster:
        with terminal.busy(f"Reading {flags.file}"):
            if folders and names_folder(flags):
                from fairfront.cli import folder  # Dask is optional

                inputs = folder.read_folder(cluster.enter_context(folder.opened(flags)), flags)
            else:
                inputs = read_file(flags)
        if flags.class_name and not inputs.roles.features:
            raise InputError(f"No column of {inputs.source} is left as a feature. Exclude fewer.")
        terminal.say(*inputs.description(verbose=flags.verbose), notes=inputs.notes)
        terminal.summary("")
        if flags.validation is not None:
            with terminal.busy(f"Reading {flags.validation}"):
                later = read_validation_file(inputs, flags)
            terminal.say(f"{later.n_rows:,} validation rows of {later.source}.", notes=later.notes)
            inputs = replace(inputs, validation=later)
        yield inputs


def save_result(result: Any, what: str, flags: Flags, inputs: Inputs, terminal: Terminal) -> None:
    """Write ``--out``, if given, with all that ``predict`` needs to read new rows alike."""
    if flags.out is not None:
        if notes := save_with_readings(result, flags.out, inputs.readings):
            terminal.say(notes=notes)
        terminal.wrote(what, flags.out)


def write_plot(result: Any, path: StrPath, terminal: Terminal) -> None:
    figure = Figure(figsize=(7.5, 5), layout="constrained")
    result.plot(figure.subplots())
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=130, format=Path(path).suffix[1:].lower())
    terminal.wrote("plot", path)


def write_plot_and_report(
    result: Any, flags: Flags, inputs: Inputs, terminal: Terminal, **options: Any
) -> None:
    """Write ``--plot`` and ``--report``, if given. `options` go to `write_report`."""
    if flags.plot is not None:
        write_plot(result, flags.plot, terminal)
    if flags.report is None:
        return
    # Rows without labels add nothing to a page.
    if inputs.in_memory and inputs.roles.label:
        options = {"data": inputs.data, **inputs.people, **options}
    weights = [f"Rows are weighted by {name}." for name in inputs.roles.weight]
    notes = [*inputs.notes, *weights, *options.pop("notes", ())]
    if inputs.validation:
        notes += inputs.validation.notes
    write_report(result, flags.report, source=Path(inputs.source).name, notes=notes, **options)
    terminal.wrote("report", flags.report)
