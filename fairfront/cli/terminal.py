"""What a command prints: text and tables for people, or JSON for programs."""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fairfront.cli.status import flag_wording
from fairfront.data.groups import group_name
from fairfront.errors import Message, Note, paragraphs, warnings_first
from fairfront.evaluation.evaluate import Evaluation
from fairfront.metrics.gaps import gap_spec
from fairfront.models.base import ClassRecord
from fairfront.text import number, printable

# A pipe has no width, and this one keeps each row of a table on one line.
_PIPE_WIDTH = 200
# Without these notes, figures that were printed or written could be misread.
_ALWAYS_SHOWN = ("positive_assumed", "estimated_groups", "weighted_estimate", "reasons")
_RATES = {
    "approval_rate": ("approved", ".1%"),
    "approval_ratio": ("ratio", ".2f"),
    "true_positive_rate": ("true positive rate", ".1%"),
    "false_positive_rate": ("false positive rate", ".1%"),
}
_MORE_RATES = {"bad_rate": ("bad rate", ".1%"), "auc": ("AUC", ".3f")}


class Terminal:
    """Where a command's words go.

    Words for a pipe or a file are held until the outputs are written, so that a reader who leaves
    early, as ``head`` does, costs no output. A person at a terminal sees them at once.

    Parameters
    ----------
    as_json
        If true, standard output gets one JSON object, and all else goes to standard error.
    verbose
        If false, most notes that are not warnings are left out. Commands then print one table.
    written
        Gets the path of each output file as it takes its place, under what the file holds.
    """

    def __init__(self, as_json: bool, verbose: bool, written: dict[str, str]) -> None:
        self.verbose = verbose
        self._as_json = as_json
        self._stream = sys.stderr if as_json else sys.stdout
        self._written = written
        self._held: list[str] = []

    def summary(self, text: str) -> None:
        """Print what the library wrote, which is already wrapped and free of control characters."""
        self._held.append(text)
        if self._stream.isatty():
            self.release()

    def describe(self, result: Any, **options: bool) -> None:
        """Print a result's own summary."""
        self.summary(result.describe(flag_wording, self.verbose, **options))

    def release(self) -> None:
        """Print the words that were held."""
        while self._held:
            print(self._held.pop(0), file=self._stream, flush=True)

    def say(self, *lines: str, notes: Iterable[Note] = (), most: int | None = None) -> None:
        """Print wrapped lines and then at most `most` notes, with options worded as flags."""
        notes = [note for note in notes if self.verbose or _pressing(note)]
        if text := paragraphs(lines, notes, flag_wording, most):
            self.summary(text)

    def table(
        self, title: str, header: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1
    ) -> None:
        """Print a table with names in its first `names` columns and figures in the others."""
        self.say("", title)
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for k, name in enumerate(header):
            grid.add_column(name, justify="right" if k >= names else "left", overflow="fold")
        for row in rows:
            # As Text, "[bold]" is not markup.
            grid.add_row(*(Text(printable(cell)) for cell in row))
        console = Console(width=None if self._stream.isatty() else _PIPE_WIDTH)
        with console.capture() as captured:
            console.print(grid)
        self.summary(re.sub(" +\n", "\n", captured.get()))

    def by_group(self, title: str, groups: pd.Index, columns: Mapping[str, Iterable[str]]) -> None:
        """Print a line for each group, after its attribute if it has one."""
        names = [map(group_name, groups.get_level_values(k)) for k in range(groups.nlevels)]
        rows = zip(*names, *columns.values(), strict=True)
        self.table(title, [*map(str, groups.names), *columns], rows, groups.nlevels)

    def busy(self, doing: str) -> AbstractContextManager[object]:
        """Show a spinner at a terminal, during work that has no progress bar of its own."""
        spinner = Console(stderr=True).status(Text(printable(doing)))
        return spinner if sys.stderr.isatty() else nullcontext()

    def wrote(self, what: str, path: object) -> None:
        """Announce an output file, and remember it for the JSON and for any later error."""
        self._written[what] = str(path)
        self.summary(f"Wrote the {what} to {printable(str(path))}.")

    def finish(self, record: Mapping[str, Any]) -> None:
        """Print the words, and any JSON: the record, with the keys that all commands add."""
        self.release()
        if self._as_json:
            notes = warnings_first(note.without_cells() for note in _notes_in(record))
            added = {
                "warning_count": sum(note.level == "warning" for note in notes),
                "note_details": [_note_record(note) for note in notes],
                "written": self._written,
            }
            print(json.dumps(_plain({**record, **added}), allow_nan=False, indent=2))


def _pressing(note: Note) -> bool:
    return note.level == "warning" or note.code in _ALWAYS_SHOWN


def _note_record(note: Note) -> dict[str, Any]:
    return {**pick(note, "code", "level"), "text": note.worded(flag_wording), "fields": note.fields}


def _notes_in(record: Mapping[str, Any]) -> Iterator[Note]:
    """Yield the notes of every part of a record, such as the input and the decisions."""
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _notes_in(value)
        elif key == "notes" and isinstance(value, list | tuple):
            yield from value


def _plain(value: Any) -> Any:
    """Convert to the types of strict JSON: NaN is null, and infinity is text, as in saved files."""
    if isinstance(value, Note):
        return value.without_cells().text(flag_wording)
    if isinstance(value, Message):
        return value.worded(flag_wording)
    if isinstance(value, pd.DataFrame):
        value = (value.reset_index() if any(value.index.names) else value).to_dict("records")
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


def show_groups(title: str, terminal: Terminal, *evaluations: Evaluation) -> None:
    """Print each group's rates or mean amounts, with arrows from one set of scores to the next."""
    shown = _RATES | _MORE_RATES if terminal.verbose else _RATES
    if evaluations[0].continuous:
        spec = gap_spec(evaluations[0].gaps.counts.unit)
        shown = {"mean_score": ("prediction", spec), "mean_residual": ("less the outcome", spec)}
    columns = {}
    for name, (heading, spec) in shown.items():
        figures = zip(*(each.by_group[name] for each in evaluations), strict=True)
        columns[heading] = [
            "" if np.isnan(row).all() else " -> ".join(number(value, spec) for value in row)
            for row in figures
        ]
    terminal.by_group(title, evaluations[0].by_group.index, columns)


def pick(source: object, *names: str) -> dict[str, Any]:
    """Return these attributes by name, as part of a record or as keyword arguments."""
    return {name: getattr(source, name) for name in names}


def evaluation_record(evaluation: Evaluation) -> dict[str, Any]:
    """Return one entry of the JSON key ``decisions``."""
    figures = evaluation.to_frame().to_dict("index")
    return {"threshold": evaluation.threshold, **figures, "by_group": evaluation.publishable}


def decisions_record(before: Evaluation, after: Evaluation | None) -> dict[str, Any]:
    """Return the JSON key ``decisions``, for scores and any that would replace them."""
    return {"before": evaluation_record(before), "after": after and evaluation_record(after)}


def class_record(hypothesis: ClassRecord) -> dict[str, Any]:
    """Return the JSON key ``hypothesis``."""
    facts = pick(hypothesis, "use_group", "bounded", "constrained")
    return {"name": hypothesis.kind, "max_norm": None, **hypothesis.params, **facts}


def model_record(model: Any) -> dict[str, Any] | None:
    """Return the JSON key ``model``, which is None for a model without coefficients."""
    if not hasattr(model, "coef"):
        return None
    coef = dict(zip(model.feature_names, model.coef, strict=True))
    record = {"intercept": model.intercept, "coef": coef}
    if hasattr(model, "score_coef"):  # an audit's alternative
        record["score_coef"] = model.score_coef
    if calibration := getattr(model, "calibration", None):
        record["calibration"] = calibration.record()
    return record
