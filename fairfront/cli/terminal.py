"""What a command prints: text and tables for people, or JSON for programs."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.text import Text

from fairfront.cli.flags import Flags
from fairfront.errors import Message, Note, flag_wording, paragraphs, warnings_first
from fairfront.evaluation.evaluate import Evaluation, prominent
from fairfront.evaluation.tables import MEASURED, RATE_COLUMNS, group_table
from fairfront.frontier.certificate import Certificate
from fairfront.metrics.verdict import Verdict
from fairfront.models.base import ClassRecord
from fairfront.text import printable

# Without these notes, figures that were printed or written could be misread.
_ALWAYS_SAID = ("positive_assumed", "estimated_groups", "weighted_estimate", "reasons")
_NOTES_SHOWN = 10  # a folder may have notes on each part; --verbose and --json have them all
_GROUPS_SHOWN = 5  # without --verbose
_RATES = {name: MEASURED[name] for name in ("approval_rate", "approval_ratio")}
_RATES |= {name: RATE_COLUMNS[name] for name in ("true_positive_rate", "false_positive_rate")}


class Terminal:
    """Where a command's words go: its verdict and tables, then its notes, then what it wrote.

    Words for a pipe or a file are held until the outputs are written, so that a reader who leaves
    early, as ``head`` does, costs no output. A person at a terminal sees them at once. With
    ``--json`` they go to standard error.

    Attributes
    ----------
    notes
        Those that are not printed yet. Without ``--verbose``, most but the warnings never are.
    written
        Gets the path of each output file as it takes its place, under what the file holds.
    """

    def __init__(self, flags: Flags, written: dict[str, str]) -> None:
        self.flags, self.written = flags, written
        self.notes: list[Note] = []
        self._stream = sys.stderr if flags.as_json else sys.stdout
        self._held: list[str] = []

    def show(self, text: str) -> None:
        """Print text that is already wrapped and free of control characters."""
        if self._stream.isatty():
            print(text, file=self._stream, flush=True)
        else:
            self._held.append(text)

    def say(self, *lines: str) -> None:
        """Print wrapped lines, with options worded as flags."""
        self.show(paragraphs(lines, (), flag_wording))

    def describe(self, result: Any, *tables: str, **options: bool) -> None:
        """Print a result's own summary, with `tables` after its verdict.

        The command's warnings so far join the result's, so that there is one list, at the end.
        """
        warnings = [note for note in self.notes if note.level == "warning"]
        self.notes = [note for note in self.notes if note.level != "warning"]
        result = replace(result, notes=(*warnings, *result.notes))
        summary = result.describe(flag_wording, self.flags.verbose, **options)
        verdict, *rest = summary.split("\n\n")
        self.show("\n\n".join([verdict, *tables, *rest]))

    def busy(self, doing: str) -> AbstractContextManager[object]:
        """Show a spinner at a terminal, during work that has no progress bar of its own."""
        spinner = Console(stderr=True).status(Text(printable(doing)))
        return spinner if sys.stderr.isatty() else nullcontext()

    def release(self) -> None:
        """Print the words that were held, and then the remaining notes."""
        verbose = self.flags.verbose
        notes = [n for n in self.notes if verbose or n.level == "warning" or n.code in _ALWAYS_SAID]
        ending = paragraphs((), notes, flag_wording, None if verbose else _NOTES_SHOWN)
        for text in filter(None, [*self._held, ending]):
            print(text, file=self._stream, flush=True)

    def finish(self, record: Mapping[str, Any]) -> None:
        """Print the words, and any JSON: the record, with the keys that all commands add."""
        self.release()
        if outputs := ", ".join(f"the {what} to {path}" for what, path in self.written.items()):
            print(f"Wrote {printable(outputs)}.", file=self._stream, flush=True)
        if self.flags.as_json:
            notes = warnings_first(note.without_cells() for note in _notes_in(record))
            added = {
                "warning_count": sum(note.level == "warning" for note in notes),
                "note_details": [_note_record(note) for note in notes],
                "written": self.written,
            }
            print(json.dumps(_plain({**record, **added}), allow_nan=False, indent=2))


def rates_table(title: str, *sides: Evaluation, verbose: bool) -> str:
    """Lay out each group's rates or mean amounts, with arrows from one set of scores to the next.

    As in a verdict, a tiny group sets no ratio. It is shown only if `verbose`.
    """
    gaps, compared = sides[0].gaps, prominent(sides[0]).parity
    shown = _RATES | (RATE_COLUMNS | {"auc": ("AUC", ".3f")} if verbose else {})
    if gaps.counts.continuous:
        shown = {"mean_score": ("prediction", gaps.spec)}
        shown["mean_residual"] = "less the outcome", gaps.spec
    tables = [replace(side, parity=compared).by_group for side in sides]
    table = group_table(tables, compared, shown, verbose, min(compared.n_groups, _GROUPS_SHOWN))
    return f"{paragraphs([title])}\n{table}"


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
    if isinstance(value, Evaluation):
        value = evaluation_record(value)
    if isinstance(value, Verdict | Certificate):
        value = asdict(value)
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


def pick(source: object, *names: str) -> dict[str, Any]:
    """Return these attributes by name, as part of a record or as keyword arguments."""
    return {name: getattr(source, name) for name in names}


def evaluation_record(evaluation: Evaluation) -> dict[str, Any]:
    """Return one entry of the JSON key ``decisions``."""
    figures = evaluation.to_frame().to_dict("index")
    return {"threshold": evaluation.threshold, **figures, "by_group": evaluation.publishable}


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
