"""Read a file's columns in use, and hand them to a job as the library's arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fairfront.cli.files.column import Column
from fairfront.cli.files.read import read_table
from fairfront.cli.files.selection import select
from fairfront.cli.files.table import ReadOptions, Table
from fairfront.cli.flags import Flags
from fairfront.cli.roles import Roles, with_unknowns
from fairfront.data.columns import Reading
from fairfront.data.spelling import MISSING_VALUE
from fairfront.errors import InputError, Note
from fairfront.text import counted, quoted, suggestion

_SHARES = "It must hold probabilities, from 0 to 1."


@dataclass(eq=False)
class Inputs:
    """Typed columns, in a pandas frame or a Dask one, and what each is for.

    Attributes
    ----------
    levels
        The number of levels of each feature that holds categories.
    n_rows, dropped
        The rows in `frame`, and the incomplete ones that were left out.
    readings
        How each column of a file was read. A folder's are taken as stored, and have none.
    validation
        The rows of ``--validation``, read in the same way.
    """

    source: str
    frame: Any
    roles: Roles
    levels: dict[str, int]
    n_rows: int
    dropped: int
    notes: list[Note]
    readings: dict[str, Reading]
    validation: "Inputs | None" = None

    @property
    def in_memory(self) -> bool:
        return isinstance(self.frame, pd.DataFrame)

    @cached_property
    def data(self) -> tuple[Any, Any, Any]:
        """``X``, ``A`` and ``y``."""
        y = self.frame[self.roles.label[0]] if self.roles.label else None
        return self.frame[self.roles.features], self.roles.groups_of(self.frame), y

    @property
    def weight(self) -> Any:
        return self.frame[self.roles.weight[0]] if self.roles.weight else None

    @property
    def decisions(self) -> Any:
        """Whether each row was approved, by the column of decisions."""
        return (self.frame[self.roles.decision[0]] == self.roles.approved).astype(bool)

    @property
    def people(self) -> dict[str, Any]:
        """The options that every job takes."""
        return {"sample_weight": self.weight, "pos_label": self.roles.positive}

    def description(self, *, verbose: bool) -> Iterator[str]:
        """The paragraphs that tell the user which rows and columns are in use."""
        features = self.roles.features
        count = f"; {counted(len(features), 'feature')}" if features else ""
        yield f"{self.n_rows:,} rows of {Path(self.source).name}, {self.roles}{count}."
        if verbose and features:
            sizes = {name: f" ({counted(n, 'level')})" for name, n in self.levels.items()}
            names = ", ".join(name + sizes.get(name, "") for name in features)
            yield f"Features ({len(features)}): {names}."

    def record(self) -> dict[str, Any]:
        """Return the JSON key ``input``."""
        roles = vars(self.roles)
        record = {"file": self.source, "rows": self.n_rows, "dropped": self.dropped}
        record |= {key: next(iter(roles[key]), None) for key in ("label", "decision", "weight")}
        for key in ("positive", "approved", "attributes", "reference", "features"):
            record[key] = roles[key]
        return record | {"group": roles["grouping"], "levels": self.levels, "notes": self.notes}


def read_options(flags: Flags) -> ReadOptions:
    return ReadOptions(**{f.name: getattr(flags, f.name) for f in fields(ReadOptions)})


def names_folder(flags: Flags) -> bool:
    """Say whether FILE is a folder, which it must be if ``--scheduler`` is given."""
    if not (folder := Path(flags.file).is_dir()) and flags.scheduler is not None:
        raise InputError(f"--scheduler is for a folder of Parquet files, not {flags.file}.")
    return folder


@contextmanager
def opened(path: str, flags: Flags) -> Iterator[Table]:
    """Yield a file's table. A second header causes errors of many kinds, so each then names it."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, and this needs its rows in memory. Give one file.")
    table = read_table(path, read_options(flags))
    try:
        yield table.noting(*_idle_codes(table)) if path == flags.file else table
    except InputError as error:
        for note in (note for note in table.notes if note.code == "second_header"):
            raise InputError("{cause} {error}", cause=note, error=error.message) from error
        raise


def _idle_codes(table: Table) -> Iterator[Note]:
    """Warn of each ``--na`` that matches no cell."""
    types = {column.name: column.type for column in table.cells.schema}
    plain = [n for n, t in types.items() if not (pa.types.is_nested(t) or "binary" in str(t))]
    for typed in table.options.na:
        scope, code = table.scoped(typed)
        columns = (Column.of(table, name) for name in ([scope] if scope else plain))
        if not any(column.holds([code]).any() for column in columns):
            hint = suggestion(typed.partition("=")[0], plain) if "=" in typed and not scope else ""
            text = "--na {code!r} matches no cell, so it changed nothing.{hint}"
            yield Note.warning("idle_code", text, code=typed, hint=hint)


def read_file(flags: Flags) -> Inputs:
    """Read FILE, and type and check the columns in use."""
    with opened(flags.file, flags) as table:
        roles = Roles(table, flags)
        inputs = _typed(with_unknowns(table, roles.known + roles.partial, roles.estimated), roles)
        roles.settle(inputs.frame)
    return replace(inputs, notes=roles.notes + inputs.notes)


def read_validation_file(first: Inputs, flags: Flags) -> Inputs:
    """Read ``--validation`` with the columns, types, spellings and missing codes of FILE."""
    if not first.in_memory:
        raise InputError("--validation needs FILE to be one file, not a folder. Leave it out.")
    with opened(flags.validation, flags) as table:
        # Without the incumbent's decisions, a policy is still judged on these rows.
        roles = copy(first.roles)
        roles.decision = [name for name in roles.decision if table.has(name)]
        absent = {*first.roles.decision} - {*roles.decision}
        known: dict[str, Any] = {
            name: None if values.dtype == float else list(values.cat.categories)
            for name, values in first.frame.items()
            if name not in absent
        }
        for name in roles.groups:
            # FILE may lack a tiny group. The library refuses a large one, as a likely misspelling.
            column = Column.of(table, table.find(name), first.readings[name])
            groups = column.as_known_levels(known[name], closed=False).categories
            known[name] = [g for g in groups if g in known[name] or g not in MISSING_VALUE]
        second = _typed(table, roles, known, {name: first.readings[name] for name in known})
    return replace(second, notes=[note.about(Path(table.source).name) for note in second.notes])


def _typed(table: Table, roles: Roles, known: Any = None, readings: Any = None) -> Inputs:
    """Type the columns in use, and check the labels, weights, probabilities and scores.

    `known` and `readings` are those of a first file, as `select` takes them.
    """
    optional = [*roles.partial, *roles.known, *roles.estimated, *roles.features]
    frame, complete, read = select(table, roles.values, roles.numbers, optional, known, readings)
    for name in roles.partial if roles.flags.missing_labels == "error" else ():
        if len(lines := frame.index[frame[name].isna()]):
            raise unlabelled(f"{table.source}, first on {table.unit} {lines[0]},", name, len(lines))
    check_range(frame, roles.weight, float("inf"), "Weights are 0 or more.")
    check_range(frame, roles.probabilities + roles.estimated)
    if roles.label and not (roles.flags.calibrate or roles.flags.continuous):
        check_range(frame, roles.scores, 1, f"{_SHARES} For points or deciles, add --calibrate.")
    levels = {name: frame[name].nunique() for name in roles.features if frame[name].dtype != float}
    dropped = len(table) - len(frame)
    return Inputs(table.source, frame, roles, levels, len(frame), dropped, [*complete.notes], read)


def unlabelled(where: str, label: str, count: int) -> InputError:
    """The error for rows that have no outcome, where a policy was not told what to do with them."""
    return InputError(
        f"{where} has {counted(count, 'row')} with no {quoted(label)}. If outcomes are known only "
        "for some, give --missing-labels keep; or give --drop-incomplete to leave such rows out."
    )


def check_range(frame: Any, names: list[str], most: float = 1, remedy: str = _SHARES) -> None:
    """Refuse a number outside 0 to `most`. The library would too, but without the file's line."""
    for name in names:
        if (bad := (frame[name] < 0) | (frame[name] > most)).any():
            line = bad.idxmax()
            cell = f"{frame.at[line, name]:g} on {frame.index.name} {line}"
            raise InputError(f"Column {name!r} has {cell}. {remedy}")
