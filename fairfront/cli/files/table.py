"""A file's cells before any typing, and the options that say how to read them."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from openpyxl.cell.read_only import EMPTY_CELL

from fairfront.data.containers import as_text
from fairfront.data.numerals import decimal_evidence, matches
from fairfront.data.spelling import fold, known_levels
from fairfront.errors import InputError, Note
from fairfront.text import listed, quoted, suggestion

_SAMPLE_ROWS = 2000  # in which the file's decimal mark is looked for


def cell_texts(cells: pa.ChunkedArray, *, shortest: bool = False) -> pa.ChunkedArray:
    """Spell cells as a CSV file would. If `shortest`, a decimal 1.50 is spelt 1.5."""
    texts = as_text(cells)
    if not pa.types.is_decimal(cells.type):
        return texts
    # Arrow spells a small decimal of high scale with an exponent, and its zero as 0E-10.
    small = matches(texts, "E")
    plain = pa.array([f"{Decimal(t):f}" for t in texts.filter(small).to_pylist()], pa.string())
    texts = pa.chunked_array([pc.replace_with_mask(texts.combine_chunks(), small, plain)])
    return pc.replace_substring_regex(texts, r"\.0*$|(\.\d*[1-9])0+$", r"\1") if shortest else texts


def spelt(typed: str, names: Sequence[str]) -> str:
    """Return the name that the user meant, or what they typed if there is none."""
    return str(known_levels([typed], names)[0] or typed)


def split_names(typed: Iterable[str], names: Iterable[str]) -> list[str]:
    """Split a flag's values at their commas, unless a value is one of the `names`."""
    known = set(map(fold, names))
    lists = ([text] if fold(text) in known else text.split(",") for text in typed)
    return [name for each in lists for name in each]


def na_flag(name: str, value: str) -> str:
    """The flag that makes a value missing in one column, and leaves the others alone."""
    return f"--na {shlex.quote(f'{name}={value}')}"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """One field for each flag of the same name. `None` means "work it out from the file"."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    names: str | None = None
    sheet: str | None = None
    text: tuple[str, ...] = ()
    number: tuple[str, ...] = ()
    na: tuple[str, ...] = ()
    drop_incomplete: bool = False
    group: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """Every row of a file, in order, with its cells as typed.

    Attributes
    ----------
    source
        The file's name, for messages.
    cells
        Strings from a text file or a workbook; the file's own types from Parquet.
    lines
        Where each row starts in the file, counted from 1, in units of `unit` (line or row).
    short
        True for rows that had too few cells, and were filled up with blanks.
    unnamed
        Columns without a heading, and a saved row index.
    separator
        That of a text file, else `None`.
    from_excel
        Whether a text file was in an encoding that Excel saves, and not in plain UTF-8.
    positions
        Where each column is in a worksheet, counted from 0.
    sheet
        A worksheet's own cells by row number, which are written back with their types and formats.
    uncalculated
        The cells of a worksheet, such as "C4", whose formulas have no saved result.
    notes
        What was skipped or assumed, as sentences for the user.
    """

    source: str
    options: ReadOptions
    cells: pa.Table
    lines: NDArray[np.int64]
    short: NDArray[np.bool_]
    unit: str = "row"
    header_line: int | None = None
    unnamed: tuple[str, ...] = ()
    separator: str | None = None
    from_excel: bool = False
    positions: tuple[int, ...] = ()
    sheet: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    uncalculated: frozenset[str] = frozenset()
    notes: tuple[Note, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.column_names)

    @cached_property
    def decimal(self) -> str | None:
        """The decimal mark that was given or that the file's cells show, if there is one."""
        return self.options.decimal or decimal_evidence(self.cells.slice(0, _SAMPLE_ROWS))

    def keeping(self, rows: NDArray[np.bool_]) -> Self:
        """Return the table with only the marked rows, which keep their line numbers."""
        cells = self.cells.filter(rows)
        return replace(self, cells=cells, lines=self.lines[rows], short=self.short[rows])

    def column(self, name: str) -> pa.ChunkedArray:
        return self.cells.column(self.columns.index(name))

    def sheet_cells(self, k: int) -> list[Any]:
        """Return the worksheet's own cells of the k-th column, and none for another format."""
        if not self.sheet:
            return []
        at, rows = self.positions[k], (self.sheet[line] for line in self.lines)
        return [row[at] if at < len(row) else EMPTY_CELL for row in rows]

    def missing_codes(self, name: str) -> list[str]:
        """The values of ``--na`` that apply to a column."""
        return [code for scope, code in map(self.scoped, self.options.na) if scope in (None, name)]

    def scoped(self, typed: str) -> tuple[str | None, str]:
        """Split ``COL=VALUE``. Either may hold "=", and what names no column is all one value."""
        signs = [k for k, c in enumerate(typed) if c == "=" and self.has(typed[:k])]
        return (self.find(typed[: signs[-1]]), typed[signs[-1] + 1 :]) if signs else (None, typed)

    def noting(self, *notes: Note) -> Self:
        """Return the table with these notes added."""
        return replace(self, notes=(*self.notes, *notes))

    def has(self, name: str) -> bool:
        """Say whether a column has this name, whatever its case and spacing."""
        return fold(name) in self._folded

    @cached_property
    def _folded(self) -> set[str]:
        return set(map(fold, self.columns))

    def find_all(self, typed: Iterable[str] | None) -> list[str]:
        """Find the names in a flag's values. A comma separates names, unless one holds it."""
        return list(dict.fromkeys(map(self.find, split_names(typed or (), self.columns))))

    def find(self, name: str) -> str:
        """Return the file's spelling of a column name, whatever its case and spacing."""
        columns = self.columns
        exact = [k for k, column in enumerate(columns) if column == name]
        matches = exact or [k for k, column in enumerate(columns) if fold(column) == fold(name)]
        if matches and all(self.cells[k].equals(self.cells[matches[0]]) for k in matches[1:]):
            return columns[matches[0]]
        if matches:
            fault = f"{len(matches)} columns named {quoted(name)}, which differ"
            raise InputError(f"{self.source} has {fault}. Rename them, or give --names.")
        hint = suggestion(name, columns)
        message = f"{self.source} has no column {quoted(name)}.{hint} It has {listed(columns)}."
        if not hint and self.header_line is not None:
            flags = "--header-row or --separator" if self.separator else "--header-row"
            message += f" They come from {self.unit} {self.header_line}; if wrongly, give {flags}."
        raise InputError(message)
