"""The command ``predict``."""

import warnings
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from fairfront.cli import _inputs, files
from fairfront.cli._failures import DONE
from fairfront.cli._inputs import Flags
from fairfront.cli._terminal import Terminal
from fairfront.cli.files._writing import check_writable
from fairfront.data.atomic import StrPath, check_outputs, new_folder
from fairfront.data.columns import MISSING
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError, UnseenValuesWarning
from fairfront.hypotheses.correction.model import CorrectedModel
from fairfront.hypotheses.models import Model
from fairfront.measures.decisions import DecisionRule
from fairfront.messages import Note
from fairfront.results.frontier import Frontier, Solution
from fairfront.storage import load

_NOTES_SHOWN = 10
Scorer = Model | CorrectedModel
Scored = tuple[int, list[Note]]  # how many rows, and the notes on them


def predict(flags: Flags) -> int:
    DecisionRule.read(flags.threshold, None)
    check_outputs([flags.out], [flags.file, flags.model])
    model, terminal = _model(flags), Terminal(flags.as_json)
    with terminal.busy(f"Scoring {flags.file}"), warnings.catch_warnings():
        # The notes say this, with the line.
        warnings.filterwarnings("ignore", category=UnseenValuesWarning)
        if _inputs.names_folder(flags):
            rows, notes = _folder(model, flags)
        else:
            table = files.read_table(flags.file, _inputs.read_options(flags))
            rows, notes = _score(table, model, flags, flags.out)
    terminal.say(
        f"Scored {rows:,} rows, in the column {flags.score_column}.", notes=notes, most=_NOTES_SHOWN
    )
    terminal.wrote("scores", flags.out)
    terminal.finish({"rows": rows, "columns": _new_columns(flags), "notes": notes})
    return DONE


def _model(flags: Flags) -> Scorer:
    saved = load(flags.model)
    if isinstance(saved, Frontier) != (flags.gamma is not None):
        raise InputError(
            f"{flags.model} holds a frontier. Choose one of its models with --gamma."
            if flags.gamma is None
            else f"--gamma chooses from a saved frontier, and {flags.model} holds one model."
        )
    if flags.gain and flags.gamma is None:
        raise InputError(f"--gain chooses from a frontier, and {flags.model} holds one model.")
    chosen = saved.select(flags.gamma, gain=flags.gain) if isinstance(saved, Frontier) else saved
    model = chosen.model if isinstance(chosen, Solution) else chosen
    if isinstance(model, CorrectedModel) != bool(flags.score):
        raise InputError(
            f"--score names old scores to correct, and {flags.model} corrects none. "
            "--score-column names the new column."
            if flags.score
            else f"{flags.model} corrects another model's scores. Name their column with --score."
        )
    if not model.inputs.encoder.named:
        raise InputError(
            f"{flags.model} was fitted on an array, so its columns have no names. "
            "Fit it on a data frame, or score with it in Python."
        )
    if model.inputs.encoder.use_group:
        _inputs.check_group_flags(flags)
    return model


def _new_columns(flags: Flags) -> list[str]:
    return [flags.score_column, *[f"{flags.score_column}_approved"] * (flags.threshold is not None)]


def _folder(model: Scorer, flags: Flags) -> Scored:
    from fairfront.cli import _folder as folder  # Dask is optional

    # Arrow's own types, so that whole numbers with gaps are not written back as floats.
    with folder.opened(flags, dtype_backend="pyarrow") as frame, new_folder(flags.out) as out:
        done = folder.each_part(frame, _score_part, model, flags, out)
    notes = [note.about(f"Part {k}") for k, (_, own) in enumerate(done) for note in own]
    return sum(rows for rows, _ in done), notes


def _score_part(part: Any, k: int, model: Scorer, flags: Flags, out: Path) -> Scored:
    from fairfront.cli._folder import as_table

    if part.empty:
        return 0, []
    table = as_table(part, f"part {k} of {flags.file}", _inputs.read_options(flags))
    return _score(table, model, flags, out / f"part-{k:06}.parquet")


def _score(table: files.Table, model: Scorer, flags: Flags, out: StrPath) -> Scored:
    check_writable(table, _new_columns(flags), out)
    encoder, old = model.inputs.encoder, table.find_all(flags.score)
    if len(old) > 1:
        raise InputError("--score takes one column: the scores to correct.")
    shares = table.find_all(flags.group_probabilities) if encoder.use_group else []
    groups = (
        _known_groups(table.find_all(flags.group), encoder)
        if encoder.use_group and not shares
        else {}
    )
    given = files.select(table, list(groups), old + shares, [], known=groups)
    _inputs.check_shares(given.frame, old + shares)
    known = {c.name: c.levels and [v for v in c.levels if v != MISSING] for c in encoder.columns}
    chosen = files.select(given.table, features=list(known), known=known)
    if isinstance(model, CorrectedModel):
        scores = model.predict_score(chosen.frame, scores=given.frame[old])
    else:
        A = _inputs.group_of(given.frame, list(groups), shares) if encoder.use_group else None
        scores = model.predict_score(chosen.frame, A)
    values = [scores] if flags.threshold is None else [scores, 1 * (scores >= flags.threshold)]
    table = chosen.table
    written = files.write_table(table, dict(zip(_new_columns(flags), values, strict=True)), out)
    return len(table), [*table.notes, *_unseen_notes(chosen.frame, encoder), *written]


def _unseen_notes(frame: Any, encoder: Encoder) -> list[Note]:
    """Gaps in columns that had none in training."""
    notes = []
    for column in encoder.columns:
        absent = frame[column.name].isna()
        if absent.any() and not (column.flags_missing or MISSING in (column.levels or ())):
            text = (
                "Column {column!r} is missing in {rows:,} row(s), first on {first}, and never "
                "was in training. Those rows are scored with its training average."
            )
            found = {"rows": absent.sum(), "first": f"{absent.index.name} {absent.idxmax()}"}
            notes.append(Note.warning("unseen_missing", text, column=column.name, **found))
    return notes


def _known_groups(names: list[str], encoder: Encoder) -> dict[str, list[Hashable]]:
    """The values of each column of groups."""
    parts = [group if isinstance(group, tuple) else (group,) for group in encoder.groups]
    if len(names) != len(parts[0]):
        raise InputError(f"This model's groups need {len(parts[0])} --group column(s), in order.")
    return {name: list(dict.fromkeys(p[k] for p in parts)) for k, name in enumerate(names)}
