"""Choose the columns and rows that a job uses, and type them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairfront.cli.files import _text
from fairfront.cli.files._column import Column, Mask
from fairfront.cli.files._table import Table
from fairfront.cli.files._wording import counted, listed, quoted
from fairfront.errors import InputError
from fairfront.messages import Note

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
    dropped
        How many incomplete rows were left out.
    notes
        All that was skipped, merged or assumed, the table's notes included. Show them.
    """

    frame: pd.DataFrame
    features: tuple[str, ...]
    dropped: int
    notes: tuple[Note, ...]


def select(
    table: Table,
    *,
    values: Sequence[str] = (),
    numbers: Sequence[str] = (),
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    drop_incomplete: bool = False,
) -> Selection:
    """Type the columns in use. The frame's names are the file's: see `Table.find`.

    Parameters
    ----------
    values
        Label and group columns: categoricals of strings, needed in every row.
    numbers
        Weight and score columns: floats, needed in every row.
    features
        Floats or categoricals, NaN where missing. By default, all other named columns.
    exclude
        Columns that are not features.
    drop_incomplete
        Leave out rows that lack a needed cell, rather than refuse them.
    """
    notes = list(table.notes)
    as_text, as_number = _forced_types(table)
    words = dict.fromkeys(map(table.find, values), _text.MISSING_VALUE)
    words |= dict.fromkeys(as_text & words.keys(), frozenset[str]())
    number_names = [table.find(name) for name in numbers]
    if both := [name for name in number_names if name in words]:
        raise InputError(f"{listed(both)} cannot be a weight or score and a label or group too.")
    words |= dict.fromkeys(number_names, _text.MISSING_NUMBER)
    chosen = _feature_names(table, features, {*map(table.find, exclude)}, set(words), notes)

    needed = {name: Column.of(table, name, notes) for name in words}
    faults = {"too few cells": table.short, "totals": _totals_row(table)}
    for name, column in needed.items():
        faults[f"no {quoted(name)}"] = column.missing(words[name])[column.codes]
    keep = _complete_rows(table, faults, drop_incomplete, notes)

    typed = {}
    for name, column in needed.items():
        kept = column.keeping(keep)
        typed[name] = kept.as_numbers() if name in number_names else kept.as_levels(words[name])
    for name in (name for name in chosen if name not in needed):
        column = Column.of(table, name, notes).keeping(keep)
        if name in as_text:
            typed[name] = column.as_levels(frozenset())
        elif name in as_number:
            typed[name] = column.as_numbers(feature=True, lenient=True)
        else:
            typed[name] = column.as_feature()
    frame = pd.DataFrame(typed, index=pd.Index(table.lines[keep], name=table.unit), copy=False)
    return Selection(frame, tuple(chosen), int((~keep).sum()), tuple(notes))


def select_for_model(table: Table, columns: Mapping[str, Sequence[Hashable] | None]) -> Selection:
    """Type every row's features as a saved model knows them, under its names and in its order.

    `columns` gives the known levels of each text column, and `None` for each number column.
    An unseen level stays in the frame, after the known ones, and is reported in the notes.
    """
    if table.short.any():
        raise InputError(
            f"{table.source} has {_rows(table, table.short)} with too few cells, so it is not "
            "known which cells are missing. Correct the file."
        )
    notes = list(table.notes)
    _, as_number = _forced_types(table)
    typed = {}
    for name, levels in columns.items():
        column = Column.of(table, table.find(name), notes)
        if levels is None:
            lenient, column = column.name in as_number, column.truth_as_digits()
            typed[name] = column.as_numbers(feature=True, may_be_text=False, lenient=lenient)
        else:
            typed[name] = column.as_known_levels(levels)
    frame = pd.DataFrame(typed, index=pd.Index(table.lines, name=table.unit), copy=False)
    return Selection(frame, tuple(columns), 0, tuple(notes))


def _forced_types(table: Table) -> tuple[set[str], set[str]]:
    as_text = set(table.find_all(table.options.text))
    as_number = set(table.find_all(table.options.number))
    if both := as_text & as_number:
        raise InputError(f"{listed(sorted(both))} is given to both --text and --number.")
    return as_text, as_number


def _feature_names(
    table: Table,
    asked: Sequence[str] | None,
    excluded: set[str],
    taken: set[str],
    notes: list[Note],
) -> list[str]:
    if asked is None:
        others = [name for name in table.columns if name not in taken | excluded]
        if unnamed := [name for name in others if name in table.unnamed]:
            text = "Not used as features, for want of a heading: {columns:20}."
            notes.append(Note("unnamed_columns", text, columns=unnamed))
        asked = [name for name in others if name not in unnamed]
    return [name for name in dict.fromkeys(map(table.find, asked)) if name not in excluded]


def _totals_row(table: Table) -> Mask:
    """Mark a last row that starts with "Total", unless other rows start that way too."""
    marked = np.zeros(len(table), dtype=np.bool_)
    first = table.cells.column(0)
    last = first[-1].as_py()
    if isinstance(last, str) and _TOTAL.fullmatch(last.strip()):
        marked[-1] = first.to_pylist().count(last) == 1
    return marked


def _complete_rows(table: Table, faults: dict[str, Mask], drop: bool, notes: list[Note]) -> Mask:
    keep = np.ones(len(table), dtype=np.bool_)
    found = []
    for fault, rows in faults.items():
        if (rows & keep).any():
            found.append(f"{_rows(table, rows & keep)} with {fault}")
            keep &= ~rows
    if not found:
        return keep
    summary = "; ".join(found)
    if not keep.any():
        raise InputError(f"{table.source} has no complete row: {summary}.")
    if not drop:
        raise InputError(
            f"{table.source} has {summary}. Correct the file, or give --drop-incomplete "
            "to leave such rows out."
        )
    text, count = "Dropped {dropped:,} of {rows:,} rows: {found}.", (~keep).sum()
    notes.append(Note.warning("dropped_rows", text, dropped=count, rows=len(table), found=summary))
    return keep


def _rows(table: Table, rows: Mask) -> str:
    first = table.lines[np.argmax(rows)]
    return f"{counted(int(rows.sum()), 'row')} (first on {table.unit} {first})"
