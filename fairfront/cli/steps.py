"""The steps that commands with labelled rows share: opening the tables, and writing the outputs.

``predict`` must not import this module, which loads matplotlib and the report.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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
        raise InputError(f"Cannot tell the format of {flags.plot}. End it in .png, .svg or .pdf.")
    with ExitStack() as cluster:
        with terminal.busy(f"Reading {flags.file}"):
            if folders and names_folder(flags):
                from fairfront.cli import folder  # Dask is optional

                inputs = cluster.enter_context(folder.read_folder(flags))
            else:
                inputs = read_file(flags)
        terminal.say(*inputs.description(verbose=flags.verbose))
        terminal.notes += inputs.notes
        if flags.validation is not None:
            with terminal.busy(f"Reading {flags.validation}"):
                inputs.validation = later = read_validation_file(inputs, flags)
            if flags.verbose:
                terminal.say(f"{later.n_rows:,} validation rows of {later.source}.")
            terminal.notes += later.notes
        yield inputs


def save_result(result: Any, what: str, inputs: Inputs, terminal: Terminal) -> None:
    """Write ``--out``, if given, with all that ``predict`` needs to read new rows alike."""
    if (path := terminal.flags.out) is not None:
        terminal.notes += save_with_readings(result, path, inputs.readings)
        terminal.written[what] = path


def write_plot(result: Any, path: StrPath, terminal: Terminal) -> None:
    figure = Figure(figsize=(7.5, 5), layout="constrained")
    result.plot(figure.subplots())
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=130, format=Path(path).suffix[1:].lower())
    terminal.written["plot"] = str(path)


def publish(result: Any, inputs: Inputs, terminal: Terminal, **page: Any) -> dict[str, Any]:
    """Write any ``--plot`` and ``--report``, and return the JSON keys that every job has.

    `page` holds options of `write_report`.
    """
    flags, record = terminal.flags, {"input": inputs.record()}
    if flags.plot is not None:
        write_plot(result, flags.plot, terminal)
    if flags.report is not None:
        # Rows without labels add nothing to a page.
        if inputs.in_memory and inputs.roles.label:
            page = {"data": inputs.data, **inputs.people, **page}
        weights = [f"Rows are weighted by {name}." for name in inputs.roles.weight]
        notes = [*inputs.notes, *weights, *page.pop("notes", ())]
        if inputs.validation:
            notes += inputs.validation.notes
        page |= {"source": Path(inputs.source).name, "notes": notes}
        record |= write_page(result, flags.report, terminal, **page)
    return record


def write_page(result: Any, path: StrPath, terminal: Terminal, **options: Any) -> dict[str, Any]:
    """Write a report. If its tests add to the verdict, say so and return that JSON key."""
    verdict = write_report(result, path, **options)
    terminal.written["report"] = str(path)
    if verdict is None or not (added := verdict.sentences[len(result.verdict.sentences) :]):
        return {}
    terminal.say(" ".join([*added, "The report has that test, and any warnings on it."]))
    return {"verdict": verdict}
