"""Choose the columns and rows that a job uses, and type them."""

import re
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fairfront.cli.files.column import Column, Mask
from fairfront.cli.files.table import MISSING_NUMBER, MISSING_VALUE, ReadOptions, Table, fold
from fairfront.data.columns import Reading
from fairfront.data.containers import as_text
from fairfront.errors import InputError, Note
from fairfront.text import counted, listed, quoted

Names = Sequence[str]
_FOOTER_ROWS = 20
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Selection:
    """The typed columns that a job uses.

    Attributes
    ----------
    frame
        Floats and categoricals, indexed by each row's line (or row) number in the file.
    features
        The names in `frame` that are features.
    table
        The complete rows, with notes on all that was skipped, merged or assumed. Show them.
    readings
        How each column of `frame` was read, which a saved model needs to read new rows alike.
    """

    frame: pd.DataFrame
    features: tuple[str, ...]
    table: Table
    readings: dict[str, Reading]


def select(
    table: Table,
    values: Names = (),
    numbers: Names = (),
    features: Names | None = None,
    known: Mapping[str, Sequence[Hashable] | None] | None = None,
    readings: Mapping[str, Reading] | None = None,
) -> Selection:
    """Type the columns in use. The frame's names are those in `known`, else the file's.

    Parameters
    ----------
    values
        Label and group columns: categoricals of strings, needed in every row.
    numbers
        Weight and score columns: floats, needed in every row.
    features
        Floats or categoricals, NaN where missing. By default, all other named columns.
    known
        For columns that a model knows: the levels of text, or `None` for numbers. A feature's
        unseen level stays in the frame, after the known ones, and is reported in the notes.
    readings
        How those columns were read in training.
    """
    as_levels = set(table.find_all(table.options.text))
    as_number = set(table.find_all(table.options.number))
    if both := as_levels & as_number:
        raise InputError(f"{listed(sorted(both))} is given to both --text and --number.")
    names = {table.find(name): name for name in known or ()}
    levels = {own: known[name] for own, name in names.items() if known}
    fitted = {table.find(name): reading for name, reading in (readings or {}).items()}
    words = {
        name: MISSING_VALUE - {fold(str(level)) for level in levels.get(name) or ()}
        for name in map(table.find, values)
    }
    words |= dict.fromkeys(as_levels & words.keys(), frozenset[str]())
    number_names = [table.find(name) for name in numbers]
    if both := set(number_names) & words.keys():
        raise InputError(f"{listed(both)} cannot be a weight or score and a label or group too.")
    words |= dict.fromkeys(number_names, MISSING_NUMBER)
    notes: list[Note] = []
    chosen = feature_names(table, features, (), words, notes)
    table = _complete_rows(table, words, fitted, fitting=known is None)

    def typed(column: Column) -> Any:
        name = column.name
        if (seen := levels.get(name)) is not None:
            return column.as_known_levels(seen, closed=name in words)
        if name in words:
            return column.as_numbers() if name in number_names else column.as_levels(words[name])
        if name in levels or name in as_number:
            return (column.truth_as_digits() if name in levels else column).as_numbers("--number")
        return column.as_levels(frozenset()) if name in as_levels else column.as_feature()

    columns, read = {}, {}
    for own in dict.fromkeys([*words, *chosen]):
        column, name = Column.of(table, own, notes, fitted.get(own)), names.get(own, own)
        columns[name] = typed(column)
        unit = column.unit if columns[name].dtype == float else ""
        read[name] = replace(column.reading, unit=unit)
    frame = pd.DataFrame(columns, index=pd.Index(table.lines, name=table.unit), copy=False)
    features = tuple(names.get(name, name) for name in chosen)
    return Selection(frame, features, table.noting(*notes), read)


def feature_names(
    table: Table, asked: Names | None, exclude: Names, taken: Container[str], notes: list[Note]
) -> list[str]:
    excluded = set(map(table.find, exclude))
    if asked is None:
        asked = [name for name in table.columns if name not in taken and name not in excluded]
        if unnamed := [name for name in asked if name in table.unnamed]:
            text = "Not used as features, being an index or without a heading: {columns:20}."
            notes.append(Note("unnamed_columns", text, columns=unnamed))
        excluded.update(unnamed)
    return [name for name in dict.fromkeys(map(table.find, asked)) if name not in excluded]


def _footer(table: Table) -> Mask:
    """Mark a last row that alone starts with "Total", and last rows that hold only a remark."""
    marked = np.zeros(len(table), dtype=np.bool_)
    for k in reversed(range(len(table))):
        first, *others = (column[k].as_py() for column in table.cells.columns)
        if not isinstance(first, str):
            break
        remark = len(others) > 1 and all(cell == "" for cell in others) and " " in first.strip()
        if not (remark or _TOTAL.fullmatch(first.strip())) or len(table) - k > _FOOTER_ROWS:
            break
        marked[k] = pc.sum(pc.equal(as_text(table.cells[0]), first)).as_py() == 1
    return marked


def _complete_rows(
    table: Table, words: dict[str, frozenset[str]], fitted: dict[str, Reading], *, fitting: bool
) -> Table:
    """Refuse or drop the rows that lack a cell. `words` mean missing, in each needed column."""
    footer = _footer(table) & all(note.code != "dropped_rows" for note in table.notes)
    if footer.any() and not (fitting or table.options.drop_incomplete):
        text = "Totals or remarks seem to begin on {unit} {first}. Give --drop-incomplete if so."
        note = Note.warning("footer", text, unit=table.unit, first=table.lines[footer][0])
        table = table.noting(note)
        footer[:] = False
    faults = {"too few cells": table.short, "totals or remarks": footer}
    if table.header_line is not None and len(names := table.columns) > 1:  # files joined end to end
        same = (pc.equal(table.cells[k], names[k]) for k in (-2, -1))
        faults["the header again"] = np.asarray(pc.and_(*same))
    for name in words:
        column = Column.of(table, name, [], fitted.get(name))
        faults[f"no {quoted(name)}"] = column.missing(words[name])[column.codes]
    keep, found = np.ones(len(table), dtype=np.bool_), []
    for fault, marked in faults.items():
        if len(lines := table.lines[marked & keep]):
            rows = counted(len(lines), "row")
            found.append(f"{rows} (first on {table.unit} {lines[0]}) with {fault}")
            keep &= ~marked
    if not found:
        return table
    note = dropping(table.source, table.options, "; ".join(found), int((~keep).sum()), len(table))
    return table.keeping(keep).noting(note)


def dropping(source: str, options: ReadOptions, found: str, count: int, rows: int) -> Note:
    """The note for incomplete rows, if they may be dropped."""
    if count == rows:
        raise InputError(f"{source} has no complete row: {found}.")
    if not options.drop_incomplete:
        raise InputError(
            f"{source} has {found}. Correct the file, or give --drop-incomplete "
            "to leave such rows out."
        )
    text = "Dropped {dropped:,} of {rows:,} rows: {found}."
    return Note.warning("dropped_rows", text, dropped=count, rows=rows, found=found)
