"""Open a command's file or folder, and its file of validation rows, and say what they hold."""

from collections.abc import Iterator
from contextlib import contextmanager

from fairfront.cli import _showing
from fairfront.cli._inputs import Flags, Inputs, names_folder, read_file, read_like
from fairfront.cli._terminal import Terminal
from fairfront.errors import InputError


@contextmanager
def opened_inputs(flags: Flags, terminal: Terminal) -> Iterator[Inputs]:
    """The table, and for a folder the cluster that it needs while the block runs."""
    _showing.check_plot(flags.plot)
    if not names_folder(flags):
        with terminal.busy(f"Reading {flags.file}"):
            inputs = read_file(flags)
        yield _announced(inputs, terminal)
        return
    from fairfront.cli import _folder  # Dask is optional

    with _folder.opened(flags) as frame:
        with terminal.busy(f"Reading {flags.file}"):
            inputs = _folder.read_folder(frame, flags)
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
