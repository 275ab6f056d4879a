"""The command ``predict``, which scores a file or a folder with a saved model.

It must start quickly, so nothing here may import a solver, scikit-learn or matplotlib.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairfront.cli import inputs
from fairfront.cli.files.read import arrow_table
from fairfront.cli.files.selection import select
from fairfront.cli.files.table import Table
from fairfront.cli.files.write import check_writable, write_table
from fairfront.cli.flags import Flags
from fairfront.cli.terminal import Terminal
from fairfront.data.column_checks import heard_by
from fairfront.data.columns import MISSING, Reading
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError, Note
from fairfront.evaluation.correction_model import CorrectedModel
from fairfront.frontier.result import Frontier, Solution
from fairfront.metrics.decisions import DecisionRule
from fairfront.models.around_model import AroundColumns
from fairfront.models.fitted import Fitted
from fairfront.policy.result import Policy
from fairfront.policy.rule import CutoffRule, DecisionModel
from fairfront.storage import load
from fairfront.storage.atomic import StrPath, new_folder

_NOTES_SHOWN = 10  # a folder may have notes on each part; --json has them all


@dataclass(frozen=True)
class _Scored:
    """What scoring a table did. Its fields are the command's JSON keys."""

    rows: int
    columns: list[str]  # the new ones
    notes: list[Note]


def predict(flags: Flags, terminal: Terminal) -> dict[str, Any]:
    """Write the rows of FILE to ``--out``, with the model's scores or decisions added."""
    DecisionRule.read(flags.threshold, None)
    model = _load_model(flags)
    with terminal.busy(f"Scoring {flags.file}"):
        if inputs.names_folder(flags):
            done = _score_folder(model, flags)
        else:
            with inputs.opened(flags.file, flags) as table:
                done = _score(table, model, flags, flags.out)
    where = f"{'columns' if len(done.columns) > 1 else 'column'} {', '.join(done.columns)}"
    terminal.say(f"Scored {done.rows:,} rows, in the {where}.", notes=done.notes, most=_NOTES_SHOWN)
    terminal.wrote("scores", flags.out)
    return vars(done)


def _load_model(flags: Flags) -> Any:
    """Take the model out of whatever was saved, and refuse the flags that do not suit it."""
    model = load(flags.model)
    if isinstance(model, Frontier):
        if flags.gamma is None:
            raise InputError(
                f"{flags.model} holds a frontier. Choose one of its models with --gamma."
            )
        model = model.select(flags.gamma, gain=flags.gain)
    elif flags.gamma is not None:
        raise InputError(
            f"--gamma chooses from a saved frontier, and {flags.model} holds one model."
        )
    elif flags.gain:
        raise InputError(f"--gain chooses from a frontier, and {flags.model} holds one model.")
    model = model.model if isinstance(model, Solution) else model
    model = model.search.rule if isinstance(model, Policy) else model
    if isinstance(model, DecisionModel) and flags.threshold is not None:
        raise InputError(f"{flags.model} holds a policy, which decides without --threshold.")
    if isinstance(model, CorrectedModel) and not flags.score:
        raise InputError(
            f"{flags.model} corrects another model's scores. Name their column with --score."
        )
    if flags.score and not isinstance(model, CorrectedModel):
        raise InputError(
            f"--score names old scores to correct, and {flags.model} corrects none. "
            "--score-column names the new column."
        )
    if not model.inputs.encoder.named:
        raise InputError(
            f"{flags.model} was fitted on an array, so its columns have no names. "
            "Fit it on a data frame, or score with it in Python."
        )
    if model.inputs.encoder.use_group:
        inputs.check_group_flags(flags)
    return model


def _score_folder(model: Fitted, flags: Flags) -> _Scored:
    """Score each part of a folder into a file of a new folder."""
    from fairfront.cli import folder  # Dask is optional

    with folder.stored_parts(flags) as stored, new_folder(flags.out) as out:
        parts = folder.each_part(stored, _score_part, model, flags, out)
    done = {k: part for k, part in enumerate(parts) if part is not None}
    # What is said of a column's cells is said of one part; the rest is said once.
    notes = [
        note.about(f"Part {k}") if "first" in note.fields else note
        for k, part in done.items()
        for note in part.notes
    ]
    columns: list[str] = next((part.columns for part in done.values()), [])
    return _Scored(sum(part.rows for part in done.values()), columns, list(dict.fromkeys(notes)))


def _score_part(part: Any, k: int, model: Fitted, flags: Flags, out: Path) -> _Scored | None:
    if not len(part):
        return None
    table = arrow_table(part, f"part {k} of {flags.file}", inputs.read_options(flags))
    return _score(table, model, flags, out / f"part-{k:06}.parquet")


def _score(table: Table, model: Fitted, flags: Flags, out: StrPath) -> _Scored:
    """Read a table as the model's training file was read, score it, and write it to `out`."""
    check_writable(table, [] if isinstance(model, DecisionModel) else [flags.score_column], out)
    encoder = model.inputs.encoder
    known = {c.name: c.levels and [v for v in c.levels if v != MISSING] for c in encoder.columns}
    readings = {column.name: column.reading for column in encoder.columns}
    table, others = _other_inputs(table, model, flags)
    # Without the score that it corrects, a model has nothing to start from.
    features = model.inputs.features
    needed = [features.name] if isinstance(features, AroundColumns) else []
    chosen = select(table, [], needed, list(known), known, readings)
    model = _without_codes(model)
    heard: list[Note] = []
    with heard_by(heard.append):
        added = _new_columns(model, chosen.frame, others, flags)
        if flags.reasons:
            reasons = model.reasons(chosen.frame, flags.reasons, **others)
            # "No reason" is empty text, so that every part of a folder has the same types.
            for name, values in reasons.items():
                filled = values.fillna("") if values.dtype == "string" else values
                added[f"{flags.score_column}_{name}"] = filled
            heard.append(reasons.attrs["note"])
    notes = [
        *chosen.table.notes,
        *_unseen_notes(chosen.frame, encoder),
        # The notes above say this with the file's own lines.
        *(note for note in heard if note.code != "unseen_in_training"),
        *write_table(chosen.table, added, out),
    ]
    return _Scored(len(chosen.table), list(added), list(dict.fromkeys(notes)))


def _other_inputs(table: Table, model: Fitted, flags: Flags) -> tuple[Table, dict[str, Any]]:
    """Read the old scores or the group, if the model needs either beside its features.

    Returns the rows that have them, and the keyword arguments that pass them to the model.
    """
    encoder = model.inputs.encoder
    if isinstance(model, CorrectedModel):
        if len(old := table.find_all(flags.score)) > 1:
            raise InputError("--score takes one column: the scores to correct.")
        read = dict.fromkeys(old, Reading(model.missing_codes, unit=None))
        chosen = select(table, [], old, [], known={}, readings=read)
        inputs.check_range(chosen.frame, [] if model.calibration else old)
        return chosen.table, {"scores": chosen.frame}
    if not encoder.use_group:
        return table, {}
    shares = table.find_all(flags.group_probabilities)
    groups = {} if shares else _known_groups(table.find_all(flags.group), encoder)
    chosen = select(table, list(groups), shares, [], known=groups)
    inputs.check_range(chosen.frame, shares)
    return chosen.table, {"A": inputs.group_of(chosen.frame, list(groups), shares)}


def _without_codes(model: Any) -> Any:
    """Return the model without its codes for missing values, which the reader has applied.

    Applied again, the code 99 of a column that was fitted in percent would also remove 0.99.
    """
    encoder = model.inputs.encoder
    columns = (replace(c, reading=replace(c.reading, missing_codes=())) for c in encoder.columns)
    typed = replace(model.inputs, encoder=replace(encoder, columns=tuple(columns)))
    if isinstance(model, CutoffRule):
        model = replace(model, model=replace(model.model, inputs=typed))
    return replace(model, inputs=typed)


def _new_columns(model: Any, X: Any, others: dict[str, Any], flags: Flags) -> dict[str, Any]:
    """Return the columns to add by name: scores, and any decisions."""
    name = flags.score_column
    if isinstance(model, DecisionModel):
        columns = {name: model.model.predict_score(X)} if isinstance(model, CutoffRule) else {}
        prefix = "" if name == "score" else f"{name}_"
        margin = model.margin(X)
        return columns | {f"{prefix}margin": margin, f"{prefix}decision": (margin > 0).astype(int)}
    scores = model.predict_score(X, **others)
    if flags.threshold is None:
        return {name: scores}
    return {name: scores, f"{name}_approved": (scores >= flags.threshold).astype(int)}


def _unseen_notes(frame: Any, encoder: Encoder) -> list[Note]:
    """Warn of missing values in columns that had none in training."""
    notes = []
    for column in encoder.columns:
        absent = frame[column.name].isna()
        if absent.any() and not (column.flags_missing or MISSING in (column.levels or ())):
            text = (
                "Column {column!r} is missing in {rows:,} row(s), first on {first}, and never "
                "was in training. Those rows are scored with its training average."
            )
            where = {"rows": absent.sum(), "first": f"{absent.index.name} {absent.idxmax()}"}
            notes.append(Note.warning("unseen_missing", text, column=column.name, **where))
    return notes


def _known_groups(names: list[str], encoder: Encoder) -> dict[str, list[Hashable]]:
    """Return the values that the model knows in each ``--group`` column."""
    parts = [group if isinstance(group, tuple) else (group,) for group in encoder.groups]
    if len(names) != len(parts[0]):
        raise InputError(f"This model's groups need {len(parts[0])} --group column(s), in order.")
    return {name: list(dict.fromkeys(p[k] for p in parts)) for k, name in enumerate(names)}
