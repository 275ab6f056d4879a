"""The command ``predict``, which scores a file or a folder with a saved model.

It must start quickly, so nothing here may import a solver, scikit-learn or matplotlib.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairfront.cli import inputs
from fairfront.cli.files.read import arrow_table
from fairfront.cli.files.selection import Selection, footer_rows, select
from fairfront.cli.files.table import Table, spelt
from fairfront.cli.files.write import check_writable, write_table
from fairfront.cli.flags import Flags
from fairfront.cli.options import tightest
from fairfront.cli.terminal import Terminal
from fairfront.data.column_checks import heard_by
from fairfront.data.columns import MISSING, Reading
from fairfront.data.encoding import Encoder
from fairfront.data.groups import GroupProbabilities
from fairfront.errors import InputError, Note
from fairfront.evaluation.correction_model import CorrectedModel
from fairfront.frontier.result import Frontier, Solution
from fairfront.metrics.calibration import IS_CODE
from fairfront.metrics.decisions import DecisionRule
from fairfront.models.around_model import AroundColumns
from fairfront.policy.result import Policy
from fairfront.policy.rule import CutoffRule
from fairfront.storage import load
from fairfront.storage.atomic import StrPath, new_folder

# The flags that choose the rows together, and not each by itself.
_BATCH_FLAGS = {"select", "count", "limit"}
# The flags that suit only one kind of saved result.
_ONLY_FOR = {
    Frontier: ({"gamma", "gain"}, "a frontier"),
    Policy: (_BATCH_FLAGS, "a policy"),
    CorrectedModel: ({"score"}, "an audit's alternative (--score-column names the new column)"),
}


@dataclass(frozen=True)
class _Scored:
    """What scoring a table did. Its fields are the command's JSON keys."""

    rows: int
    undecided: int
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
    undecided = f" No decision was made for {done.undecided:,} of them." if done.undecided else ""
    terminal.say(f"Scored {done.rows:,} rows, in the {where}.{undecided}")
    terminal.notes += done.notes
    terminal.written["scores"] = flags.out
    return vars(done)


def _load_model(flags: Flags) -> Any:
    """Take the model out of whatever was saved, and refuse the flags that do not suit it."""
    model, name = load(flags.model), flags.model
    for kind, (suited, words) in _ONLY_FOR.items():
        if (typed := flags.given & suited) and not isinstance(model, kind):
            raise InputError(f"{name} takes no --{min(typed)}, which is for {words}.")
    if isinstance(model, Frontier):
        if flags.gamma is None:
            raise InputError(f"{name} holds a frontier. Choose one of its models with --gamma.")
        model = model.select(flags.gamma, gain=flags.gain)
    model = model.model if isinstance(model, Solution) else model
    if flags.given & _BATCH_FLAGS and Path(flags.file).is_dir():
        raise InputError("--select, --count and --limit need the batch in one file.")
    if isinstance(model, Policy) and flags.threshold is not None:
        raise InputError(f"{name} holds a policy, which decides without --threshold.")
    if isinstance(model, CorrectedModel) and not flags.score:
        raise InputError(f"{name} corrects another model's scores. Name their column with --score.")
    encoder = _fitted(model).inputs.encoder
    if not encoder.named:
        remedy = "Fit it on a data frame, or score with it in Python."
        raise InputError(f"{name} was fitted on an array, so its columns have no names. {remedy}")
    if encoder.use_group and bool(flags.group) == bool(flags.group_probabilities):
        raise InputError("Name the group's column with --group, or give --group-probabilities.")
    return model


def _fitted(model: Any) -> Any:
    """The part of a model or a policy that knows how its columns were read."""
    return model.search.rule if isinstance(model, Policy) else model


def _score_folder(model: Any, flags: Flags) -> _Scored:
    """Score each part of a folder into a file of a new folder."""
    from fairfront.cli import folder  # Dask is optional

    with folder.stored_parts(flags) as stored, new_folder(flags.out) as out:
        parts = folder.each_part(stored, _score_part, model, flags, out)
    # What is said of a column's cells is said of one part; the rest is said once.
    notes = [
        note.about(f"Part {k}") if "first" in note.fields else note
        for k, part in enumerate(parts)
        for note in part.notes
    ]
    rows, undecided = sum(part.rows for part in parts), sum(part.undecided for part in parts)
    columns: list[str] = max((part.columns for part in parts), key=len, default=[])
    return _Scored(rows, undecided, columns, list(dict.fromkeys(notes)))


def _score_part(part: Any, k: int, model: Any, flags: Flags, out: Path) -> _Scored:
    if not len(part):
        return _Scored(0, 0, [], [])
    table = arrow_table(part, f"part {k} of {flags.file}", inputs.read_options(flags))
    return _score(table, model, flags, out / f"part-{k:06}.parquet")


def _score(table: Table, model: Any, flags: Flags, out: StrPath) -> _Scored:
    """Read a table as the model's training file was read, score it, and write it to `out`."""
    check_writable(table, [] if isinstance(model, Policy) else [flags.score_column], out)
    table, others = _other_inputs(table, model, flags)
    limits = _batch_limits(table, model, flags)
    frame, table, _ = _features(table, model, limits)
    model = _without_codes(model)
    # For each row, why a decision would rest on a guess; empty text if it would not.
    why = model.unfamiliar(frame, **others)
    why = why.mask(footer_rows(table), "the row seems to hold totals or a remark")
    decides = isinstance(model, Policy) or flags.threshold is not None
    undecided = (why != "") & decides
    # A code in the place of a score leaves nothing to correct, so not even a guess is written.
    scored = ~why.str.contains(IS_CODE, regex=False).to_numpy(bool)
    X, others = frame[scored], {name: values[scored] for name, values in others.items()}
    heard: list[Note] = []
    with heard_by(heard.append):
        added = _new_columns(model, X, others, why, limits, flags)
        if flags.reasons:
            # A policy has no reasons for a row that it does not decide.
            X = frame[~undecided] if isinstance(model, Policy) else X
            reasons = model.reasons(X, flags.reasons, **others).reindex(why.index)
            for name, values in reasons.items():
                given = values.mask(undecided)
                # "No reason" is empty text, so that every part of a folder has the same types.
                filled = given.fillna("") if given.dtype == "string" else given
                added[f"{flags.score_column}_{name}"] = filled
            heard.append(_fitted(model).explanation().note)
    # `_unfamiliar_notes` says the same with the file's own lines.
    heard = [note for note in heard if note.code not in ("unseen_in_training", "outside_range")]
    notes = [*table.notes, *_unfamiliar_notes(why, decides=decides), *heard]
    notes += write_table(table, added, out)
    return _Scored(len(why), int(undecided.sum()), list(added), list(dict.fromkeys(notes)))


def _features(table: Table, model: Any, limits: dict[str, Any]) -> Selection:
    """Type the model's columns as its training file's were, and those that the limits sum."""
    encoder, features = _fitted(model).inputs.encoder, _fitted(model).inputs.features
    known = {c.name: c.levels and [v for v in c.levels if v != MISSING] for c in encoder.columns}
    readings = {column.name: column.reading for column in encoder.columns}
    # Without the score that it corrects, a model has nothing to start from.
    needed = [features.name] if isinstance(features, AroundColumns) else []
    needed += [use[0] for use in limits.values() if isinstance(use, tuple) and use[0] not in known]
    return select(table, [], needed, list(known), known, readings)


def _other_inputs(table: Table, model: Any, flags: Flags) -> tuple[Table, dict[str, Any]]:
    """Read the old scores or the group, if the model needs either beside its features.

    Returns the rows that have them, and the keyword arguments that pass them to the model.
    """
    encoder = _fitted(model).inputs.encoder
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
    A = GroupProbabilities(chosen.frame) if shares else chosen.frame.squeeze(axis="columns")
    return chosen.table, {"A": A}


def _batch_limits(table: Table, model: Any, flags: Flags) -> dict[str, Any]:
    """Return ``--limit`` as `Policy.select` takes it. A name is the policy's own, or a column's."""
    if not flags.limit:
        return {}
    resources = list(model.limits.index)
    names = [column.name for column in _fitted(model).inputs.encoder.columns]
    return {
        name: most if name in resources else (spelt(table.find(name), names), most)
        for name, most in tightest(flags.limit, resources, min).items()
    }


def _without_codes(model: Any) -> Any:
    """Return the model without its codes for missing values, which the reader has applied.

    Applied again, the code 99 of a column that was fitted in percent would also remove 0.99.
    """
    if isinstance(model, Policy):
        return replace(model, search=replace(model.search, rule=_without_codes(model.search.rule)))
    encoder = model.inputs.encoder
    columns = (replace(c, reading=replace(c.reading, missing_codes=())) for c in encoder.columns)
    typed = replace(model.inputs, encoder=replace(encoder, columns=tuple(columns)))
    if isinstance(model, CutoffRule):
        model = replace(model, model=replace(model.model, inputs=typed))
    return replace(model, inputs=typed)


def _new_columns(
    model: Any, X: Any, others: dict[str, Any], why: pd.Series, limits: dict[str, Any], flags: Flags
) -> dict[str, Any]:
    """Return the columns to add by name: scores, and any decisions, empty where `why` says."""
    name, undecided = flags.score_column, (why != "").to_numpy()
    prefix = "" if name == "score" else f"{name}_"
    scored, columns = why.index.isin(X.index), dict[str, Any]()
    scorer = model.model if isinstance(model, Policy) else model
    if scorer is not None:
        columns[name] = np.full(len(why), np.nan)
        columns[name][scored] = scorer.predict_score(X, **others)
    if isinstance(model, Policy):
        # A margin's sign is a decision, so it is withheld too.
        margin, X = np.full(len(why), np.nan), X[~undecided[scored]]
        margin[~undecided] = model.margin(X)
        columns[f"{prefix}margin"] = margin
        decision, approved = f"{prefix}decision", margin > 0
        if flags.given & _BATCH_FLAGS:
            approved[~undecided] = model.select(X, flags.count, limits or None)
    elif flags.threshold is not None:
        decision, approved = f"{name}_approved", columns[name] >= flags.threshold
    else:
        return columns
    columns[decision] = pa.array(approved.astype(np.int64), mask=undecided)
    return columns | {f"{prefix}undecided_because": pa.array(why.tolist(), pa.string())}


def _unfamiliar_notes(why: pd.Series, *, decides: bool) -> Iterator[Note]:
    """Count the rows of each reason in `why`, and give the first one's place in the file."""
    each = why[why != ""].str.split("; ").explode()
    outcome = "They have no decision." if decides else "Any scores that they get are guesses."
    for reason, rows in each.groupby(each, sort=False):
        text = "In {rows:,} row(s), first on {first}, {reason}. " + outcome
        first = f"{why.index.name} {rows.index[0]}"
        yield Note.warning("unfamiliar_rows", text, rows=len(rows), first=first, reason=reason)


def _known_groups(names: list[str], encoder: Encoder) -> dict[str, list[Hashable]]:
    """Return the values that the model knows in each ``--group`` column."""
    parts = [group if isinstance(group, tuple) else (group,) for group in encoder.groups]
    if len(names) != len(parts[0]):
        raise InputError(f"This model's groups need {len(parts[0])} --group column(s), in order.")
    return {name: list(dict.fromkeys(p[k] for p in parts)) for k, name in enumerate(names)}
