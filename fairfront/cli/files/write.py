"""Write a table back with new columns, so that no spreadsheet runs its text as a formula.

- Numbers and dates from a workbook or Parquet keep their types where the output can hold them, and
  are otherwise written as text, with every digit. From workbook to workbook they keep their formats
  too.
- CSV is written in UTF-8, and keeps the input's semicolons and decimal commas.
- In CSV and TSV, text that a spreadsheet would run, such as ``=1+1`` or ``+41 79 1``, gets a
  leading apostrophe, and a note counts those cells. xlsx and Parquet keep it unchanged, as text.
"""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import ArrayLike
from openpyxl.cell import WriteOnlyCell

from fairfront.cli.files.read import sheet_text
from fairfront.cli.files.table import Table, cell_texts
from fairfront.data.numerals import NUMBER, matches
from fairfront.data.spelling import fold
from fairfront.errors import InputError, Note
from fairfront.storage.atomic import StrPath, replacing
from fairfront.text import counted, quoted

# With no name and no time in the header, equal tables give equal files.
_GZIP = {"method": "gzip", "compresslevel": 6, "filename": "", "mtime": 0}
_COMPRESSIONS = {"": None, ".gz": _GZIP, ".bz2": "bz2", ".xz": "xz"}
# What XML cannot hold, and text that would be taken for the escape of such a character.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9a-fA-F]{4})")
# Excel's limits.
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767
# A worksheet holds no time zone, and no date before 1901 that all programs agree on.
_SHEET_DATE = r"^((19[1-9]\d|190[1-9]|[2-9]\d{3})-\d\d-\d\d( \d\d:\d\d:\d\d(\.0+)?)?)?$"
_BLOCK_ROWS = 10_000  # that are Python objects at one time


def check_writable(table: Table, added: Iterable[str], path: StrPath) -> None:
    """Refuse an unknown format, a name that is taken or a table that the format cannot hold."""
    kind, _ = _format(path)
    names = table.columns
    for name in added:
        if fold(name) in map(fold, names):
            remedy = "Name the new one with --score-column."
            raise InputError(f"{table.source} already has a column {quoted(name)}. {remedy}")
        names.append(name)
    if kind == ".xlsx" and (len(table) >= _SHEET_ROWS or len(names) > _SHEET_COLUMNS):
        raise InputError(f"{table.source} is too large for a worksheet. Write .csv or .parquet.")
    if kind == ".parquet" and len(set(names)) < len(names):
        raise InputError("Parquet cannot hold two columns of one name. Write .csv or .xlsx.")


def write_table(table: Table, added: Mapping[str, ArrayLike], path: StrPath) -> list[Note]:
    """Write every row and cell of `table`, then the `added` columns. Return notes for the user.

    The name of `path` chooses the format. The file appears whole or not at all.
    """
    check_writable(table, added, path)
    kind, compression = _format(path)
    cells = table.cells
    if table.sheet and kind != ".xlsx":
        columns = (table.sheet_cells(k) for k in range(cells.num_columns))
        cells = pa.table([_from_sheet(c, typed=kind == ".parquet") for c in columns], table.columns)
    for name, values in added.items():
        cells = cells.append_column(name, pa.array(values, from_pandas=True))
    with replacing(path) as temporary:
        if kind == ".parquet":
            pq.write_table(cells, temporary)
        elif kind == ".xlsx":
            _write_workbook(table, cells, temporary)
        else:
            return _write_delimited(table, cells, temporary, kind, compression)
    return []


def _format(path: StrPath) -> tuple[str, str]:
    """Return the suffixes of a name's format and compression, such as ".csv" and ".gz"."""
    if match := re.search(r"(\.[ct]sv)(\.gz|\.bz2|\.xz)?$|\.(parquet|xlsx)$", str(path).lower()):
        return match[1] or match[0], match[2] or ""
    endings = ".parquet, .xlsx, .csv or .tsv; the last two may add .gz, .bz2 or .xz"
    raise InputError(f"Cannot tell which format {path} should have. End its name in {endings}.")


def _from_sheet(cells: list[Any], *, typed: bool) -> pa.Array:
    """Return a worksheet's column as text or, if `typed` and its cells share a type, as that."""
    texts = pa.array(map(sheet_text, cells), pa.string())
    kinds = {type(cell.value) for cell in cells if cell.value is not None}
    shared = kinds == {int, float} or (len(kinds) == 1 and str not in kinds)
    # An identifier keeps the zeros and hyphens that its format shows.
    if typed and shared and not (int in kinds and matches(texts, r"^0\d|\d-").any()):
        with suppress(pa.ArrowException, OverflowError):  # whole numbers with too many digits
            return pa.array([cell.value for cell in cells])
    return texts


def _strings(column: pa.ChunkedArray, *, shortest: bool = False) -> pa.ChunkedArray:
    try:
        return cell_texts(column, shortest=shortest)
    except pa.ArrowException:  # Parquet's lists, records and raw bytes
        return pa.chunked_array([["" if v is None else str(v) for v in column.to_pylist()]])


def _guarded(texts: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """Put an apostrophe before formulas, since quotes do not stop them, and count those cells."""
    risky = matches(texts, r"^\s*[-=+@].|^\s*[-=+@]\n")
    if not risky.any():  # the usual case, which spares a large file the rest
        return texts, 0
    risky = risky & ~matches(pc.utf8_trim(texts, " %$€£"), NUMBER)
    marked = pc.binary_join_element_wise("'", texts, "")
    return pc.if_else(risky, marked, texts), int(risky.sum())


def _write_delimited(
    table: Table, cells: pa.Table, path: Path, kind: str, packing: str
) -> list[Note]:
    """Write CSV or TSV with the input's semicolons and decimal commas, and return any note."""
    header, guarded = _guarded(pa.chunked_array([cells.column_names]))
    columns = []
    for column in cells.columns:
        texts, count = _guarded(_strings(column))
        if pa.types.is_floating(column.type) and table.separator and table.decimal == ",":
            texts = pc.replace_substring(texts, ".", ",")
        columns.append(texts)
        guarded += count
    # The csv module quotes a carriage return only if it is part of the line ending.
    returns = any(pc.any(pc.match_substring(texts, "\r")).as_py() for texts in columns)
    # Excel needs the byte-order mark to see UTF-8; other programs are better off without it.
    encoding = "utf-8-sig" if table.from_excel else "utf-8"
    with path.open("wb") as file:
        pa.table(columns, list(map(str, range(len(columns))))).to_pandas().to_csv(
            file,
            sep="\t" if kind == ".tsv" else ";" if table.separator == ";" else ",",
            header=header.to_pylist(),
            index=False,
            encoding=encoding,
            compression=_COMPRESSIONS[packing],
            lineterminator="\r\n" if returns else "\n",
        )
    text = (
        f"Put an apostrophe before {counted(guarded, 'cell')} that a spreadsheet "
        "would run as a formula. Write .xlsx or .parquet to keep them unchanged."
    )
    return [Note("formulas_guarded", text, cells=guarded)] if guarded else []


def _sheet_values(column: pa.ChunkedArray, decimal: str | None) -> pa.ChunkedArray:
    """Return numbers or dates where a worksheet keeps every digit of them, and text otherwise."""
    texts = _strings(column, shortest=True)
    dated = pa.types.is_date(column.type) or pa.types.is_timestamp(column.type)
    if pa.types.is_boolean(column.type) or (dated and matches(texts, _SHEET_DATE).all()):
        return column
    if pa.types.is_floating(column.type):
        exact = not matches(texts, "inf|nan").any()
    else:
        # A worksheet holds 15 digits, and would drop leading zeros or those after 1.5.
        plain = matches(texts, r"^(-?(0|[1-9]\d*)(\.\d*[1-9])?)?$")
        if decimal == ",":  # 1.418 is then no fraction
            plain = plain & ~matches(texts, r"\.")
        exact = bool(plain.all()) and pc.max(pc.utf8_length(texts)).as_py() <= 15
    return pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.float64() if exact else pa.string())


def _write_workbook(table: Table, cells: pa.Table, path: Path) -> None:
    """Write one worksheet, in which text stays text and a workbook's cells stay as they were."""

    def cell(value: Any) -> Any:
        if isinstance(value, float):
            made = WriteOnlyCell(sheet, repr(value).removesuffix(".0"))
            made.data_type = "n"  # as a float, openpyxl would drop its 17th digit
            return made
        if not isinstance(value, str):
            return WriteOnlyCell(sheet, value)
        if len(text := _ESCAPED.sub(lambda m: f"_x{ord(m[0]):04X}_", value)) > _CELL_LENGTH:
            raise InputError("A cell is too long for a worksheet. Write .csv or .parquet.")
        made = WriteOnlyCell(sheet, text)
        made.data_type = "s"  # or "=1" would be a formula, and "#N/A" an error
        return made

    def copy(stored: Any) -> Any:
        made = cell(sheet_text(stored) if isinstance(stored.value, str) else stored.value)
        made.number_format = stored.number_format or "General"
        return made

    def converted(column: pa.ChunkedArray) -> Iterator[Any]:
        values = _sheet_values(column, table.decimal)
        for start in range(0, len(values), _BLOCK_ROWS):
            yield from map(cell, values.slice(start, _BLOCK_ROWS).to_pylist())

    copied = len(table.columns) if table.sheet else 0
    columns: list[Iterator[Any]] = [map(copy, table.sheet_cells(k)) for k in range(copied)]
    columns += map(converted, cells.columns[copied:])
    book = openpyxl.Workbook(write_only=True)
    with closing(book.create_sheet("Sheet1")) as sheet:
        sheet.freeze_panes = "A2"
        sheet.append(list(map(cell, cells.column_names)))
        for row in zip(*columns, strict=True):
            sheet.append(row)
    # Packed in memory: after a failed write, an open archive would fail again when collected.
    book.save(packed := io.BytesIO())
    path.write_bytes(packed.getbuffer())
