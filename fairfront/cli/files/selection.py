"""Choose the columns and rows that a job uses, and type them."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from openpyxl.utils import get_column_letter

from fairfront.cli.files.column import Column, Mask
from fairfront.cli.files.table import ReadOptions, Table
from fairfront.data.columns import Reading
from fairfront.data.containers import as_text
from fairfront.data.spelling import MISSING_NUMBER, MISSING_VALUE, fold
from fairfront.errors import InputError, Note
from fairfront.text import counted, listed, quoted

Names = Sequence[str]
_FOOTER_ROWS = 20  # more last rows than this are data, however they look
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|totale|totaal):?", re.IGNORECASE)


class Selection(NamedTuple):
    """The typed columns that a job uses.

    Attributes
    ----------
    frame
        Floats and categoricals, indexed by each row's line (or row) number in the file.
    table
        The complete rows, with notes on all that was skipped, merged or assumed. Show them.
    readings
        How each column of `frame` was read, which a saved model needs to read new rows alike.
    """

    frame: pd.DataFrame
    table: Table
    readings: dict[str, Reading]


def select(
    table: Table,
    values: Names = (),
    numbers: Names = (),
    features: Names = (),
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
        Floats or categoricals, NaN where missing.
    known
        For columns that a model knows: the levels of text, or `None` for numbers. A feature's
        unseen level stays in the frame, after the known ones.
    readings
        How those columns were read in training.
    """
    as_levels = set(table.find_all(table.options.text))
    as_number = set(table.find_all(table.options.number))
    if both := as_levels & as_number:
        raise InputError(f"{listed(sorted(both))} is given to both --text and --number.")
    model_names = {table.find(name): name for name in known or ()}
    levels = {table.find(name): seen for name, seen in (known or {}).items()}
    fitted = {table.find(name): reading for name, reading in (readings or {}).items()}
    # The columns that every row needs, each with the words that mean missing in it.
    needed: dict[str, frozenset[str]] = {}
    for name in map(table.find, values):
        words = MISSING_VALUE - {fold(str(level)) for level in levels.get(name) or ()}
        needed[name] = frozenset() if name in as_levels else words
    number_names = [table.find(name) for name in numbers]
    needed |= dict.fromkeys(number_names, MISSING_NUMBER)
    used = dict.fromkeys([*needed, *map(table.find, features)])
    table = _complete_rows(table, needed, fitted, fitting=known is None)
    _refuse_uncalculated(table, used)

    def typed(column: Column) -> Any:
        name = column.name
        if (seen := levels.get(name)) is not None:
            return column.as_known_levels(seen, closed=name in needed)
        if name in needed:
            return column.as_numbers() if name in number_names else column.as_levels(needed[name])
        if name in levels or name in as_number:
            return (column.truth_as_digits() if name in levels else column).as_numbers("--number")
        return column.as_levels(frozenset()) if name in as_levels else column.as_feature()

    notes: list[Note] = []
    columns, read = {}, {}
    for file_name in used:
        column = Column.of(table, file_name, fitted.get(file_name))
        name = model_names.get(file_name, file_name)
        columns[name] = typed(column)
        read[name] = column.number_reading() if columns[name].dtype == float else column.reading
        notes += column.notes
    frame = pd.DataFrame(columns, index=pd.Index(table.lines, name=table.unit), copy=False)
    return Selection(frame, table.noting(*notes), read)


def _refuse_uncalculated(table: Table, used: Iterable[str]) -> None:
    """Refuse a formula without a result in a column in use, where it would count as blank or 0."""
    for name in used if table.uncalculated else ():
        letter = get_column_letter(table.positions[table.columns.index(name)] + 1)
        if cells := [at for line in table.lines if (at := f"{letter}{line}") in table.uncalculated]:
            raise InputError(
                f"Column {quoted(name)} of {table.source} has a formula in {cells[0]} that seems "
                "never to have been calculated. Open it in a spreadsheet, recalculate and save it."
            )


def footer_rows(table: Table) -> Mask:
    """Mark a last row that alone starts with "Total", and last rows that hold only a remark."""
    marked = np.zeros(len(table), dtype=np.bool_)
    if any(note.code == "dropped_rows" for note in table.notes):
        return marked  # the last row that is left is no footer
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
    footer = footer_rows(table)
    # New rows are all kept unless the user asks, since "Sum" may be somebody's name.
    footer &= fitting or table.options.drop_incomplete
    faults = {"too few cells": table.short, "totals or remarks": footer}
    if table.header_line is not None and len(names := table.columns) > 1:  # files joined end to end
        same = (pc.equal(table.cells[k], names[k]) for k in (-2, -1))
        faults["the header again"] = np.asarray(pc.and_(*same))
    for name in words:
        column = Column.of(table, name, fitted.get(name))
        faults[f"no {quoted(name)}"] = column.missing(words[name])[column.codes]
    keep, found = np.ones(len(table), dtype=np.bool_), []
    for fault, marked in faults.items():
        if len(lines := table.lines[marked & keep]):
            rows = counted(len(lines), "row")
            found.append(f"{rows} (first on {table.unit} {lines[0]}) with {fault}")
            keep &= ~marked
    if not found:
        return table
    count = int((~keep).sum())
    note = dropped_rows_note(table.source, table.options, "; ".join(found), count, len(table))
    return table.keeping(keep).noting(note)


def dropped_rows_note(source: str, options: ReadOptions, found: str, count: int, rows: int) -> Note:
    """Return the warning that `count` of `rows` rows were dropped, or raise if they may not be."""
    if count == rows:
        raise InputError(f"{source} has no complete row: {found}.")
    if not options.drop_incomplete:
        remedy = "Correct the file, or give --drop-incomplete to leave such rows out."
        if options.group:
            remedy += " To keep rows whose group is blank, give --attribute in place of --group."
        raise InputError(f"{source} has {found}. {remedy}")
    text = "Dropped {dropped:,} of {rows:,} rows: {found}."
    return Note.warning("dropped_rows", text, dropped=count, rows=rows, found=found)
