"""Excel workbooks.

openpyxl is slower than calamine, but shows error cells such as #DIV/0! and the number formats
that give identifiers their leading zeros.
"""

import datetime
import io
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate, pairwise
from typing import Any
from zipfile import BadZipFile

import openpyxl

from fairfront.cli.files._layout import Row, build_table, length
from fairfront.cli.files._numbers import TWO_READINGS
from fairfront.cli.files._table import ReadOptions, Table
from fairfront.cli.files._text import fold
from fairfront.data.wording import failing, listed, quoted, suggestion
from fairfront.errors import InputError
from fairfront.messages import Note

_DAMAGED = (BadZipFile, zlib.error, KeyError, OSError, SyntaxError, TypeError, ValueError)
_CODE_FORMAT = re.compile(r'0+((-|\\-|"-")0+)*')


def read_workbook(data: bytes, source: str, options: ReadOptions) -> Table:
    with (
        failing(f"{source} is a damaged workbook", *_DAMAGED, remedy="Save it again."),
        # openpyxl warns of styles and extensions that it would not save again.
        warnings.catch_warnings(action="ignore", category=UserWarning),
        closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book,
    ):
        sheet = _sheet(book.worksheets, source, options.sheet)
        table = build_table(_rows(sheet, options.decimal or "."), source, "row", options)
    if options.sheet is None and len(book.worksheets) > 1:
        text = "Read the sheet {sheet!r}. Choose another with --sheet."
        return table.noting(Note("sheet_chosen", text, sheet=sheet.title))
    return table


def _sheet(sheets: list[Any], source: str, wanted: str | None) -> Any:
    for sheet in sheets:
        # Some programs record a wrong size, which would cut rows off.
        sheet.reset_dimensions()
    if wanted is None:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        # A sheet with one cell to a row holds notes, unless there is nothing else.
        filled = [s for s in visible if _has_row(s, 2)] or [s for s in visible if _has_row(s, 1)]
        if not filled:
            raise InputError(f"{source} is empty.")
        if len(filled) > 1:
            titles = listed([sheet.title for sheet in filled])
            raise InputError(f"{source} has the sheets {titles}. Choose one with --sheet.")
        return filled[0]
    names = [sheet.title for sheet in sheets]
    keys = {str(k): sheet for k, sheet in enumerate(sheets, 1)} | {fold(s.title): s for s in sheets}
    if fold(wanted) not in keys:
        hint = f"{suggestion(wanted, names)} --sheet may be {listed(names)}."
        raise InputError(f"{source} has no sheet {quoted(wanted)}.{hint}")
    return keys[fold(wanted)]


def _has_row(sheet: Any, cells: int) -> bool:
    return any(sum(value is not None for value in row) >= cells for row in sheet.values)


def _rows(sheet: Any, decimal: str) -> Iterator[Row]:
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        texts = [_text(cell, decimal) for cell in cells]
        yield number, texts[: length(texts)]


def _text(cell: Any, decimal: str) -> str:
    """Spell a cell as a CSV file would, so that both formats are typed by the same rules."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return _as_shown(value, cell.number_format)
    if isinstance(value, float):
        text = repr(value)
        # A stored 1.234 is never a thousand; a fourth decimal says so.
        return (text + "0" if re.match(TWO_READINGS, text) else text).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _as_shown(value: int, number_format: str) -> str:
    """Apply the formats of identifiers, such as 00000 and 000-00-0000, and no other."""
    if value < 0 or not _CODE_FORMAT.fullmatch(number_format):
        return str(value)
    first, *others = (group.count("0") for group in number_format.split("-"))
    digits = str(value).zfill(first + sum(others))
    cuts = accumulate([len(digits) - sum(others), *others], initial=0)
    return "-".join(digits[start:end] for start, end in pairwise(cuts))
