"""Open a file of any supported kind. Its first bytes, not its name, say which."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fairfront.cli.files._delimited import read_delimited
from fairfront.cli.files._layout import renamed
from fairfront.cli.files._table import ReadOptions, Table
from fairfront.cli.files._workbook import read_workbook
from fairfront.data.arrow import plain_table, range_indexes
from fairfront.data.atomic import StrPath
from fairfront.data.wording import failing, listed
from fairfront.errors import InputError

_ZIP = b"PK\x03\x04"
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    rb"BZh\d1AY&SY": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"\\(\xb5\x2f\xfd": lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
}
_DAMAGED = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def read_table(path: StrPath, options: ReadOptions | None = None) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file, compressed or not, leaving its cells as typed."""
    options = options or ReadOptions()
    source = str(path)
    with failing(f"Cannot read {source}", OSError):
        data = Path(path).read_bytes()
    # zipfile's error for a password is a RuntimeError.
    with failing(f"Cannot unpack {source}, which may be cut short", *_DAMAGED, RuntimeError):
        data = _unpacked(data, source)
    if data.startswith(_ZIP):
        return read_workbook(data, source, options)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{source} is an old or password-protected workbook. Save it as xlsx.")
    if data[257:265] in (b"ustar\x0000", b"ustar  \0"):
        raise InputError(f"{source} is a tar archive. Unpack it and give the table itself.")
    if options.sheet is not None:
        raise InputError(f"--sheet is for xlsx workbooks, and {source} is not one.")
    if not (data.startswith(b"PAR1") and b"\0" in data):  # a heading may start so too
        return read_delimited(data, source, options)
    with failing(f"{source} is a damaged Parquet file", pa.ArrowException, OSError):
        cells = pq.ParquetFile(pa.BufferReader(data)).read()
    if not cells.num_rows:
        raise InputError(f"{source} has no rows of data.")
    return arrow_table(cells, source, options)


def _unpacked(data: bytes, source: str) -> bytes:
    for signature, decompress in _DECOMPRESSORS.items():
        if re.match(signature, data):
            return decompress(data)
    if not data.startswith(_ZIP):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        if "[Content_Types].xml" in names:
            return data
        files = [name for name in names if not name.endswith("/") and "__MACOSX" not in name]
        if len(files) != 1:
            raise InputError(
                f"{source} holds {listed(files, 5)}, not one table. Unpack it, or save the "
                "table as CSV or xlsx."
            )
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
