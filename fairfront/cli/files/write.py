"""Write a table back with new columns, so that no spreadsheet runs its text as a formula."""

import io
import re
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import ArrayLike
from openpyxl.cell import WriteOnlyCell

from fairfront.cli.files.table import Table, fold
from fairfront.data.containers import as_text
from fairfront.data.numerals import NUMBER, matches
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
_BLOCK_ROWS = 10_000  # that are Python objects at one time


def check_writable(table: Table, added: Iterable[str], path: StrPath) -> None:
    """Refuse an unknown format, a name that is taken or a table that the format cannot hold."""
    kind, _ = _format(path)
    names = table.columns
    for name in added:
        if fold(name) in map(fold, names):
            raise InputError(
                f"{table.source} already has a column {quoted(name)}. "
                "Name the new one with --score-column."
            )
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
    for name, values in added.items():
        cells = cells.append_column(name, pa.array(values, from_pandas=True))
    with replacing(path) as temporary:
        if kind == ".parquet":
            pq.write_table(cells, temporary)
        elif kind == ".xlsx":
            _write_workbook(cells, temporary, table.decimal)
        else:
            return _write_delimited(table, cells, temporary, kind, compression)
    return []


def _format(path: StrPath) -> tuple[str, str]:
    """Return the suffixes of a name's format and compression, such as ".csv" and ".gz"."""
    if match := re.search(r"(\.[ct]sv)(\.gz|\.bz2|\.xz)?$|\.(parquet|xlsx)$", str(path).lower()):
        return match[1] or match[0], match[2] or ""
    raise InputError(
        f"Cannot tell which format {path} should have. End its name in .csv, .tsv, .parquet "
        "or .xlsx; .csv and .tsv may be followed by .gz, .bz2 or .xz."
    )


def _strings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return as_text(column)
    except pa.ArrowException:  # Parquet's lists, records and raw bytes
        return pa.chunked_array([["" if v is None else str(v) for v in column.to_pylist()]])


def _guarded(texts: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """Put an apostrophe before formulas, since quotes do not stop them, and count those cells."""
    risky = matches(texts, r"^\s*[-=+@].|^\s*[-=+@]\n")
    if not risky.any():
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
    """Return numbers where a worksheet keeps every digit of them, and text otherwise."""
    texts = _strings(column)
    if pa.types.is_floating(column.type):
        exact = not matches(texts, "inf|nan").any()
    else:
        # A worksheet holds 15 digits, and would drop leading zeros or those after 1.5.
        plain = matches(texts, r"^(-?(0|[1-9]\d*)(\.\d*[1-9])?)?$")
        if decimal == ",":  # 1.418 is then no fraction
            plain = plain & ~matches(texts, r"\.")
        exact = bool(plain.all()) and pc.max(pc.utf8_length(texts)).as_py() <= 15
    return pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.float64() if exact else pa.string())


def _write_workbook(cells: pa.Table, path: Path, decimal: str | None) -> None:
    """Write one worksheet, in which every text stays text."""

    def cell(value: str | float | None) -> Any:
        if not isinstance(value, str):
            return value
        if len(text := _ESCAPED.sub(lambda m: f"_x{ord(m[0]):04X}_", value)) > _CELL_LENGTH:
            raise InputError("A cell is too long for a worksheet. Write .csv or .parquet.")
        made = WriteOnlyCell(sheet, text)
        made.data_type = "s"  # or "=1" would be a formula, and "#N/A" an error
        return made

    values = pa.table([_sheet_values(c, decimal) for c in cells.columns], cells.column_names)
    book = openpyxl.Workbook(write_only=True)
    with closing(book.create_sheet("Sheet1")) as sheet:
        sheet.freeze_panes = "A2"
        sheet.append(list(map(cell, cells.column_names)))
        for batch in values.to_batches(_BLOCK_ROWS):
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                sheet.append(list(map(cell, row)))
    # Packed in memory: after a failed write, an open archive would fail again when collected.
    book.save(packed := io.BytesIO())
    path.write_bytes(packed.getbuffer())
