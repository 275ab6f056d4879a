"""What a command prints: text and tables for people, or JSON for programs."""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fairfront.cli.status import flag_wording
from fairfront.data.groups import group_name
from fairfront.errors import Note, paragraphs, warnings_first
from fairfront.evaluation.evaluate import RATE_WORDS, Evaluation
from fairfront.frontier.points import Setting
from fairfront.frontier.result import Solution
from fairfront.models.base import ClassRecord
from fairfront.text import defined, printable

_PIPE_WIDTH = 200


class Terminal:
    """With ``as_json``, standard output gets one JSON object and nothing else."""

    def __init__(self, as_json: bool, written: dict[str, str]) -> None:
        self._as_json = as_json
        self._stream = sys.stderr if as_json else sys.stdout
        self._written = written

    def summary(self, text: str) -> None:
        """Print what the library wrote, which is already wrapped and free of control characters."""
        print(text, file=self._stream, flush=True)

    def say(self, *lines: str, notes: Iterable[Note] = (), most: int | None = None) -> None:
        if text := paragraphs(lines, notes, flag_wording, most):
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
                    {
                        "code": n.code,
                        "level": n.level,
                        "text": n.worded(flag_wording),
                        "fields": n.fields,
                    }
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
        return value.text(flag_wording)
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


def show_decisions(title: str, evaluations: Mapping[str, Evaluation], terminal: Terminal) -> None:
    """One line for each group and set of scores."""
    groups = next(iter(evaluations.values())).by_group.index
    rows = []
    for k, group in enumerate(groups):
        for name, evaluation in evaluations.items():
            figures = evaluation.by_group.iloc[k]
            rates = [defined(figures[rate], ".1%") for rate in RATE_WORDS]
            ratio, auc = defined(figures["approval_ratio"], ".2f"), defined(figures["auc"], ".3f")
            rows.append([group_name(group), name, rates[0], ratio, *rates[1:], auc])
    approved, *others = RATE_WORDS.values()
    terminal.table(title, ["group", "scores", approved, "ratio to highest", *others, "AUC"], rows)


def evaluation_record(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "threshold": evaluation.threshold,
        **evaluation.to_frame().to_dict("index"),
        "by_group": evaluation.by_group,
    }


def class_record(own: ClassRecord) -> dict[str, Any]:
    facts = {name: getattr(own, name) for name in ("use_group", "bounded", "constrained")}
    return {"name": own.kind, "max_norm": None, **own.params, **facts}


def setting_record(setting: Setting) -> dict[str, Any]:
    return {
        "hypothesis": class_record(setting.hypothesis),
        "loss": setting.loss.name,
        "notion": setting.gaps.notion,
        "gain": setting.gain,
        "tol": setting.tol,
    }


def model_record(model: Any) -> dict[str, Any] | None:
    if not hasattr(model, "coef"):
        return None
    coef = dict(zip(model.feature_names, model.coef, strict=True))
    own = {"score_coef": model.score_coef} if hasattr(model, "score_coef") else {}
    if calibration := getattr(model, "calibration", None):
        own["calibration"] = calibration.record()
    return {"intercept": model.intercept, "coef": coef, **own}


def solution_record(result: Solution) -> dict[str, Any]:
    return {
        "settings": setting_record(result.setting),
        "gamma": result.gamma,
        "eta": result.eta,
        "loss": result.loss,
        "imbalance": result.imbalance,
        "lower_scored": result.lower_scored,
        "baseline": {"loss": result.baseline.loss, "imbalance": result.baseline.imbalance},
        "certificate": asdict(result.certificate),
        "shadow_prices": result.shadow_prices,
        "by_group": result.by_group,
        "model": model_record(result.model),
        "notes": result.notes,
    }
