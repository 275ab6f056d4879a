"""Write a table back with new columns, so that no spreadsheet runs its text as a formula."""

import bz2
import csv
import gzip
import io
import lzma
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xlsxwriter
from numpy.typing import ArrayLike

from fairfront.cli.files._numbers import matches, number_pattern
from fairfront.cli.files._table import Table
from fairfront.cli.files._text import fold
from fairfront.cli.files._wording import counted, quoted
from fairfront.data.atomic import StrPath, replacing
from fairfront.errors import InputError
from fairfront.messages import Note

_COMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "": nullcontext,
    # With no name and no time in the header, equal tables give equal files.
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".xz": lambda file: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_576, 16_384, 32_767
_BLOCK_ROWS = 10_000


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


def write_table(table: Table, added: Mapping[str, ArrayLike], path: StrPath) -> tuple[Note, ...]:
    """Write every row and cell of `table`, then the `added` columns. Return notes for the user.

    The name of `path` chooses the format. The file appears whole or not at all.
    """
    check_writable(table, added, path)
    kind, compression = _format(path)
    cells = table.cells
    for name, values in added.items():
        cells = cells.append_column(name, pa.array(np.asarray(values), from_pandas=True))
    with replacing(path) as temporary:
        if kind == ".parquet":
            pq.write_table(cells, temporary)
        elif kind == ".xlsx":
            _write_workbook(cells, temporary, table.decimal)
        else:
            separator = "\t" if kind == ".tsv" else ";" if table.separator == ";" else ","
            if guarded := _write_delimited(table, cells, temporary, separator, compression):
                text = (
                    f"Put an apostrophe before {counted(guarded, 'cell')} that a spreadsheet "
                    "would run as a formula. Write .xlsx or .parquet to keep them unchanged."
                )
                return (Note("formulas_guarded", text, cells=guarded),)
    return ()


def _format(path: StrPath) -> tuple[str, str]:
    name = Path(path).name.lower()
    known = [(kind, packing) for kind in (".csv", ".tsv") for packing in _COMPRESSORS]
    for kind, packing in [*known, (".parquet", ""), (".xlsx", "")]:
        if name.endswith(kind + packing):
            return kind, packing
    raise InputError(
        f"Cannot tell which format {path} should have. End its name in .csv, .tsv, .parquet "
        "or .xlsx; .csv and .tsv may be followed by .gz, .bz2 or .xz."
    )


def _strings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return column.cast(pa.string()).fill_null("")
    except pa.ArrowException:  # Parquet's lists, records and raw bytes
        return pa.chunked_array([["" if v is None else str(v) for v in column.to_pylist()]])


def _rows(columns: list[pa.ChunkedArray]) -> Iterator[tuple[Any, ...]]:
    for start in range(0, len(columns[0]), _BLOCK_ROWS):
        yield from zip(*(c.slice(start, _BLOCK_ROWS).to_pylist() for c in columns), strict=True)


def _guarded(texts: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """Put an apostrophe before formulas, since quotes do not stop them, and count those cells."""
    risky = matches(texts, r"^\s*[-=+@].|^\s*[-=+@]\n")
    if not risky.any():
        return texts, 0
    unsigned = pc.utf8_trim(texts, " %$€£")
    risky = risky & ~matches(unsigned, f"{number_pattern('.')}|{number_pattern(',')}")
    marked = pc.binary_join_element_wise("'", texts, "")
    return pc.if_else(risky, marked, texts), int(risky.sum())


def _write_delimited(
    table: Table, cells: pa.Table, path: Path, separator: str, packing: str
) -> int:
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
    from_excel = table.encoding not in (None, "utf_8", "utf-8", "utf8")
    with (
        path.open("wb") as file,
        _COMPRESSORS[packing](file) as packed,
        io.TextIOWrapper(packed, "utf-8", newline="") as stream,
    ):
        stream.write("\ufeff" if from_excel else "")
        writer = csv.writer(stream, delimiter=separator, lineterminator="\r\n" if returns else "\n")
        writer.writerow(header.to_pylist())
        writer.writerows(_rows(columns))
    return guarded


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
    if exact:
        return pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.float64())
    if pc.max(pc.utf8_length(texts)).as_py() > _CELL_LENGTH:
        raise InputError("A cell is too long for a worksheet. Write .csv or .parquet.")
    return texts


def _write_workbook(cells: pa.Table, path: Path, decimal: str | None) -> None:
    columns = [_sheet_values(column, decimal) for column in cells.columns]
    # The scratch folder goes away with whatever an interrupted write leaves in it.
    with tempfile.TemporaryDirectory() as scratch:
        packed = io.BytesIO()
        book = xlsxwriter.Workbook(packed, {"constant_memory": True, "tmpdir": scratch})
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        for j, name in enumerate(cells.column_names):
            sheet.write_string(0, j, name)
        for i, row in enumerate(_rows(columns), start=1):
            for j, value in enumerate(row):
                if isinstance(value, float):
                    sheet.write_number(i, j, value)
                elif value:
                    sheet.write_string(i, j, value)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise OSError(str(error)) from error
    path.write_bytes(packed.getbuffer())
