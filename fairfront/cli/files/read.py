"""Open a file of any supported kind. Its first bytes, not its name, say which.

Workbooks are read by openpyxl. It is slower than calamine, but shows error cells such as #DIV/0!
and the number formats that give identifiers their leading zeros.

Number formats of zeros and hyphens, such as ``00000``, are read as the text that they show. A
formula that was never calculated is refused in a column in use. Parquet's old INT96 times are read
to the microsecond.
"""

import bz2
import datetime
import gzip
import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import SHARED_STRINGS
from openpyxl.xml.functions import iterparse

from fairfront.cli.files.layout import build_table, read_delimited, renamed
from fairfront.cli.files.table import ReadOptions, Table
from fairfront.data.containers import plain_table, range_indexes
from fairfront.data.numerals import TWO_READINGS
from fairfront.data.spelling import fold
from fairfront.errors import InputError, Note, failing
from fairfront.storage.atomic import StrPath
from fairfront.text import listed, quoted, suggestion

# The number formats of identifiers, such as 00000 and 000-00-0000.
_CODE_FORMAT = re.compile(r'0+((-|\\-|"-")0+)*')
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="(\w+:\w+)"')
# A formula's cell, its other attributes, and its saved result.
_FORMULA = re.compile(
    rb'<(?:\w+:)?c r="(\w+)"([^>]*)>\s*'
    rb"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)

# Spark's INT96 times are microseconds. Read as nanoseconds, 9999-12-31 would wrap round to 1816.
SPARK_DATES = {"coerce_int96_timestamp_unit": "us"}

_STRICT = b"purl.oclc.org/ooxml/spreadsheetml"
_ZIP = b"PK\x03\x04"
# By a pattern for the first bytes: gzip, bzip2, xz and zstd.
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    rb"BZh\d1AY&SY": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"\\(\xb5\x2f\xfd": lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
}
_DAMAGED = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DAMAGED_WORKBOOK = (*_DAMAGED, LookupError, SyntaxError, TypeError)


def read_table(path: StrPath, options: ReadOptions) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file, compressed or not, leaving its cells as typed."""
    source = str(path)
    with failing(f"Cannot read {source}", OSError):
        data = Path(path).read_bytes()
    # zipfile's error for a password is a RuntimeError.
    with failing(f"Cannot unpack {source}, which may be cut short", *_DAMAGED, RuntimeError):
        data = _unpacked(data, source)
    if data.startswith(_ZIP):
        return _read_workbook(data, source, options)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source} is an old or password-protected workbook. Save it as xlsx.")
    if data[257:265] in (b"ustar\x0000", b"ustar  \0"):
        raise InputError(f"{source} is a tar archive. Unpack it and give the table itself.")
    if options.sheet is not None:
        raise InputError(f"--sheet is for xlsx workbooks, and {source} is not one.")
    if not (data.startswith(b"PAR1") and b"\0" in data):  # a heading may start so too
        return read_delimited(data, source, options)
    with failing(f"{source} is a damaged Parquet file", pa.ArrowException, OSError):
        cells = pq.ParquetFile(pa.BufferReader(data), **SPARK_DATES).read()
    if not cells.num_rows:
        raise InputError(f"{source} has no rows of data.")
    return arrow_table(cells, source, options)


def _unpacked(data: bytes, source: str) -> bytes:
    """Undo any compression. A workbook is a zip archive too, and stays one."""
    for signature, decompress in _DECOMPRESSORS.items():
        if re.match(signature, data):
            return decompress(data)
    if not data.startswith(_ZIP):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        if any(_STRICT in archive.read(name) for name in names if name.endswith("workbook.xml")):
            remedy = "Save it as an ordinary Excel Workbook (.xlsx), or as CSV."
            raise InputError(f"{source} is a Strict Open XML workbook. {remedy}")
        if "[Content_Types].xml" in names:
            return data
        files = [name for name in names if not name.endswith("/") and "__MACOSX" not in name]
        if len(files) != 1:
            raise InputError(f"{source} holds {listed(files, 5)}, not one table. Unpack it.")
        return archive.read(files[0])


def arrow_table(cells: pa.Table, source: str, options: ReadOptions) -> Table:
    """Wrap cells that already have their types."""
    names = renamed(cells.column_names, options, source)
    unnamed = [name for name in names if name.startswith("__index_level_")]
    for name, values in range_indexes(cells).items():
        cells, names = cells.add_column(0, name, pa.array(values)), [name, *names]
        unnamed.append(name)
    return Table(
        source=source,
        options=options,
        cells=plain_table(cells).rename_columns(names).replace_schema_metadata(),
        lines=np.arange(1, cells.num_rows + 1, dtype=np.int64),
        short=np.zeros(cells.num_rows, dtype=np.bool_),
        unnamed=tuple(unnamed),
    )


class _Reader(ExcelReader):  # type: ignore[misc]
    """openpyxl's reader, with access to what it would hide or change."""

    def read_strings(self) -> None:
        """Keep texts as saved. openpyxl would half decode _x005F_x000D_, into a line break."""
        if part := self.package.find(SHARED_STRINGS):
            nodes = iterparse(io.BytesIO(self.archive.read(part.PartName[1:])))
            texts = (node for _, node in nodes if node.tag.endswith("}si"))
            self.shared_strings = [Text.from_tree(node).content for node in texts]

    def source(self, title: str) -> bytes:
        """A sheet's XML. Read row by row, openpyxl shows neither merges nor formulas."""
        path = next(part.target for sheet, part in self.parser.find_sheets() if sheet.name == title)
        return bytes(self.archive.read(path))


def _read_workbook(data: bytes, source: str, options: ReadOptions) -> Table:
    """Read one worksheet, and warn of merged cells and of formulas without a result."""
    with (
        failing(f"{source} is a damaged workbook", *_DAMAGED_WORKBOOK, remedy="Save it again."),
        # openpyxl warns of styles and extensions that it would not save again.
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        reader = _Reader(io.BytesIO(data), read_only=True, data_only=True)
        reader.read()
        sheet = _sheet(reader.wb.worksheets, source, options.sheet)
        xml = reader.source(sheet.title)
        settings = reader.archive.read(reader.parser.workbook_part_name)
        merged = [CellRange(cells.decode()) for cells in _MERGED.findall(xml)]
        stored = dict(_rows(sheet, merged))
    decimal = options.decimal or "."
    rows = ((n, [_unambiguous(cell, decimal) for cell in row]) for n, row in stored.items())
    table = replace(build_table(rows, source, "row", options), sheet=stored)
    if options.sheet is None and len(reader.wb.worksheets) > 1:
        text = "Read the sheet {sheet!r}. Choose another with --sheet."
        table = table.noting(Note("sheet_chosen", text, sheet=sheet.title))
    if inside := [cells.coord for cells in merged if cells.max_row >= table.lines[0]]:
        text = "Cells are merged at {ranges:3}. Each row has the value, in the first such column."
        table = table.noting(Note.warning("merged_cells", text, ranges=inside[:20]))
    # A program that cannot calculate saves no result, or saves 0 and asks for it on opening.
    unsure = (b"", b"0") if re.search(rb'fullCalcOnLoad="(1|true)"', settings) else (b"",)
    formulas = (match.groups(b"") for match in _FORMULA.finditer(xml))
    if cells := [at.decode() for at, kind, v in formulas if v in unsure and b'"str"' not in kind]:
        text = (
            "{count:,} formula(s), first in {first}, seem never to have been calculated, and are "
            "blank or 0 in any copy of the table. No figure rests on them."
        )
        note = Note.warning("uncalculated", text, count=len(cells), first=cells[0])
        return replace(table, uncalculated=frozenset(cells)).noting(note)
    return table


def _sheet(sheets: list[Any], source: str, wanted: str | None) -> Any:
    """Return the sheet that ``--sheet`` names or numbers, or else the only one with a table."""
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


def _rows(sheet: Any, merged: list[Any]) -> Iterator[tuple[int, list[Any]]]:
    """Yield each row's number and cells. Rows that are merged each get the shared cell."""
    ends = {(cells.min_row, cells.min_col - 1): cells.max_row for cells in merged}
    running: dict[int, tuple[int, Any]] = {}  # by column, a merge's last row and its cell
    for number, row in enumerate(map(list, sheet.iter_rows()), start=1):
        running |= {k: (ends[number, k], c) for k, c in enumerate(row) if (number, k) in ends}
        for k, (last, cell) in running.items():
            if number <= last and any(map(sheet_text, row)):
                row += [EMPTY_CELL] * (k + 1 - len(row))
                row[k] = cell
        while row and row[-1].value is None:
            row.pop()
        yield number, row


def _unambiguous(cell: Any, decimal: str) -> str:
    """Spell a cell for the reader. A stored 1.234 is never a thousand; a fourth decimal says so."""
    text = sheet_text(cell)
    if not isinstance(cell.value, float):
        return text
    return (text + "0" if re.match(TWO_READINGS, text) else text).replace(".", decimal)


def sheet_text(cell: Any) -> str:
    """Spell a cell as a CSV file would, so that both formats are typed by the same rules."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return _as_shown(value, cell.number_format)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(unescape(str(value)))


def _as_shown(value: int, number_format: str) -> str:
    """Apply the formats of identifiers, such as 00000 and 000-00-0000, and no other."""
    if value < 0 or not _CODE_FORMAT.fullmatch(number_format):
        return str(value)
    first, *others = (group.count("0") for group in number_format.split("-"))
    digits = str(value).zfill(first + sum(others))
    ends = accumulate([len(digits) - sum(others), *others], initial=0)
    return "-".join(digits[start:end] for start, end in pairwise(ends))
