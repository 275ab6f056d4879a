"""The command ``predict``."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairfront.cli.files.selection import select
from fairfront.cli.files.table import Table
from fairfront.cli.files.write import check_writable, write_table
from fairfront.cli.inputs import (
    Flags,
    check_group_flags,
    check_shares,
    group_of,
    names_folder,
    opened,
    read_options,
)
from fairfront.cli.status import DONE
from fairfront.cli.terminal import Terminal
from fairfront.data.column_checks import heard_by
from fairfront.data.columns import MISSING, Reading
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError, Note
from fairfront.evaluation.correction_model import CorrectedModel
from fairfront.frontier.result import Frontier, Solution
from fairfront.metrics.decisions import DecisionRule
from fairfront.models.fitted import Fitted
from fairfront.policy.result import Policy
from fairfront.policy.rule import CutoffRule, DecisionModel
from fairfront.storage import load
from fairfront.storage.atomic import StrPath, check_outputs, new_folder

_NOTES_SHOWN = 10


@dataclass(frozen=True)
class _Scored:
    rows: int
    columns: list[str]  # the new ones
    notes: list[Note]


def predict(flags: Flags) -> int:
    DecisionRule.read(flags.threshold, None)
    check_outputs([flags.out], [flags.file, flags.model])
    model, terminal = _model(flags), Terminal(flags.as_json, flags.written)
    with terminal.busy(f"Scoring {flags.file}"):
        if names_folder(flags):
            done = _folder(model, flags)
        else:
            with opened(flags.file, flags) as table:
                done = _score(table, model, flags, flags.out)
    where = f"column{'s' * (len(done.columns) > 1)} {', '.join(done.columns)}"
    terminal.say(f"Scored {done.rows:,} rows, in the {where}.", notes=done.notes, most=_NOTES_SHOWN)
    terminal.wrote("scores", flags.out)
    terminal.finish(vars(done))
    return DONE


def _model(flags: Flags) -> Any:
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
    model = model.search.rule if isinstance(model, Policy) else model
    if isinstance(model, DecisionModel) and flags.threshold is not None:
        raise InputError(f"{flags.model} holds a policy, which decides without --threshold.")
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
        check_group_flags(flags)
    return model


def _folder(model: Fitted, flags: Flags) -> _Scored:
    from fairfront.cli import folder  # Dask is optional

    # Arrow's own types, so that whole numbers with gaps are not written back as floats.
    with folder.opened(flags, dtype_backend="pyarrow") as frame, new_folder(flags.out) as out:
        parts = dict(enumerate(folder.each_part(frame, _score_part, model, flags, out)))
    done = {k: part for k, part in parts.items() if part is not None}
    # What is said of a column's cells is said of one part; the rest is said once.
    notes = folder.lost_indexes(flags.file) + [
        note.about(f"Part {k}") if "first" in note.fields else note
        for k, part in done.items()
        for note in part.notes
    ]
    columns = next((part.columns for part in done.values()), [])
    return _Scored(sum(part.rows for part in done.values()), columns, list(dict.fromkeys(notes)))


def _score_part(part: Any, k: int, model: Fitted, flags: Flags, out: Path) -> _Scored | None:
    from fairfront.cli.folder import as_table

    if part.empty:
        return None
    table = as_table(part, f"part {k} of {flags.file}", read_options(flags))
    return _score(table, model, flags, out / f"part-{k:06}.parquet")


def _score(table: Table, model: Fitted, flags: Flags, out: StrPath) -> _Scored:
    check_writable(table, [] if isinstance(model, DecisionModel) else [flags.score_column], out)
    encoder = model.inputs.encoder
    known = {c.name: c.levels and [v for v in c.levels if v != MISSING] for c in encoder.columns}
    readings = {column.name: column.reading for column in encoder.columns}
    table, others = _other_inputs(table, model, flags)
    chosen = select(table, features=list(known), known=known, readings=readings)
    heard: list[Note] = []
    with heard_by(heard.append):
        model = _without_codes(model)
        added = _new_columns(model, chosen.frame, others, flags)
        if flags.reasons:
            reasons = model.reasons(chosen.frame, flags.reasons, **others)
            columns, reference = reason_columns(reasons, flags.score_column)
            added, heard = added | columns, [*heard, reference]
    notes = [
        *chosen.table.notes,
        *_unseen_notes(chosen.frame, encoder),
        # The notes above say this with the file's own lines.
        *(note for note in heard if note.code != "unseen_in_training"),
        *write_table(chosen.table, added, out),
    ]
    return _Scored(len(chosen.table), list(added), list(dict.fromkeys(notes)))


def _other_inputs(table: Table, model: Fitted, flags: Flags) -> tuple[Table, dict[str, Any]]:
    """The rows that have all else that the model needs, and that as arguments for scoring."""
    encoder = model.inputs.encoder
    if isinstance(model, CorrectedModel):
        if len(old := table.find_all(flags.score)) > 1:
            raise InputError("--score takes one column: the scores to correct.")
        read = dict.fromkeys(old, Reading(model.missing_codes, unit=None))
        given = select(table, [], old, [], known={}, readings=read)
        check_shares(given.frame, [] if model.calibration else old)
        return given.table, {"scores": given.frame}
    if not encoder.use_group:
        return table, {}
    shares = table.find_all(flags.group_probabilities)
    groups = {} if shares else _known_groups(table.find_all(flags.group), encoder)
    given = select(table, list(groups), shares, [], known=groups)
    check_shares(given.frame, shares)
    return given.table, {"A": group_of(given.frame, list(groups), shares)}


def _without_codes(model: Any) -> Any:
    """Return the model without its codes for missing values, which the reader has applied.

    Applied again, the code 99 of a column that was fitted in percent would also remove 0.99.
    """
    encoder = model.inputs.encoder
    columns = (replace(c, reading=replace(c.reading, missing_codes=())) for c in encoder.columns)
    inputs = replace(model.inputs, encoder=replace(encoder, columns=tuple(columns)))
    if isinstance(model, CutoffRule):
        model = replace(model, model=replace(model.model, inputs=inputs))
    return replace(model, inputs=inputs)


def _new_columns(model: Any, X: Any, others: dict[str, Any], flags: Flags) -> dict[str, Any]:
    name = flags.score_column
    if isinstance(model, DecisionModel):
        own = {name: model.model.predict_score(X)} if isinstance(model, CutoffRule) else {}
        prefix, margin = f"{name}_" * (name != "score"), model.margin(X)
        return own | {f"{prefix}margin": margin, f"{prefix}decision": 1 * (margin > 0)}
    scores = model.predict_score(X, **others)
    if flags.threshold is None:
        return {name: scores}
    return {name: scores, f"{name}_approved": 1 * (scores >= flags.threshold)}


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


def reason_columns(table: Any, score_column: str) -> tuple[dict[str, Any], Note]:
    """From a model's table of reasons: the columns to write, and what they are measured from.

    "No reason" is empty text, so that every part of a folder has the same types.
    """
    columns = {
        f"{score_column}_{name}": values.fillna("") if values.dtype == "string" else values
        for name, values in table.items()
    }
    return columns, table.attrs["note"]
