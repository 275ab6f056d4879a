"""What a command prints: text and tables for people, or JSON for programs."""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fairfront.cli._wording import flag
from fairfront.errors import printable
from fairfront.messages import Note, warnings_first
from fairfront.results.summaries import WORDING, paragraphs

_PIPE_WIDTH = 200


class Terminal:
    """With ``as_json``, standard output gets one JSON object and nothing else."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._stream = sys.stderr if as_json else sys.stdout
        self._written: dict[str, str] = {}
        self._in_flags = copy_context()
        self._in_flags.run(WORDING.set, flag)

    def summary(self, text: object) -> None:
        """Print what the library wrote, which is already wrapped and free of control characters."""
        print(self._in_flags.run(str, text), file=self._stream, flush=True)

    def say(self, *lines: str, notes: Iterable[Note] = (), most: int | None = None) -> None:
        if text := self._in_flags.run(paragraphs, lines, notes, most):
            self.summary(text)

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        self.say("", title)
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for k, name in enumerate(header):
            grid.add_column(name, justify="right" if k else "left", overflow="fold")
        for row in rows:
            # As Text, "[bold]" is not markup.
            grid.add_row(*(Text(printable(cell)) for cell in row))
        console = Console(width=None if self._stream.isatty() else _PIPE_WIDTH)
        with console.capture() as drawn:
            console.print(grid)
        print(re.sub(" +\n", "\n", drawn.get()), file=self._stream)

    def busy(self, doing: str) -> AbstractContextManager[object]:
        """Show a spinner at a terminal, during work that has no progress bar of its own."""
        spinner = Console(stderr=True).status(Text(printable(doing)))
        return spinner if sys.stderr.isatty() else nullcontext()

    def wrote(self, what: str, path: object) -> None:
        self._written[what] = str(path)
        print(f"Wrote the {what} to {printable(str(path))}.", file=self._stream, flush=True)

    def finish(self, record: Mapping[str, Any]) -> None:
        if self._as_json:
            notes = warnings_first(_notes_in(record))
            added = {
                "warning_count": sum(note.level == "warning" for note in notes),
                "note_details": [
                    {"code": n.code, "level": n.level, "text": n.worded(flag), "fields": n.fields}
                    for n in notes
                ],
            }
            whole = _plain({**record, **added, "written": self._written})
            print(json.dumps(whole, allow_nan=False, indent=2))


def _notes_in(record: Mapping[str, Any]) -> Iterator[Note]:
    """Those of every part, so that the count also covers the input and the decisions."""
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _notes_in(value)
        elif key == "notes" and isinstance(value, list | tuple):
            yield from value


def _plain(value: Any) -> Any:
    """As strict JSON: undefined is null, and infinity is text, as in saved files."""
    if isinstance(value, Note):
        return value.text(flag)
    if isinstance(value, pd.DataFrame):
        value = (value.reset_index() if value.index.name else value).to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        if any(isinstance(item, Note) for item in value):
            value = warnings_first(value)
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if isinstance(value, str | int | float | None) else str(value)
