"""The files of a folder, which must be the parts of one Parquet table."""

import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from fairfront.cli.files._wording import listed, quoted
from fairfront.errors import InputError

_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,8}")


def parquet_parts(source: str) -> tuple[list[str], Any]:
    """Return the paths of a folder's files, and the partitioning to read them with.

    The paths are absolute, since a worker may have another working directory.
    """
    root = Path(source).resolve()
    entries = fs.LocalFileSystem().get_file_info(fs.FileSelector(str(root), recursive=True))
    names = sorted(
        Path(entry.path).relative_to(root)
        for entry in entries
        if entry.type != fs.FileType.Directory
    )
    names = [name for name in names if not _is_metadata(name)]
    if not names:
        raise InputError(f"The folder {source} holds no .parquet file.")
    _check_columns(source, names)
    return [(root / name).as_posix() for name in names], _partitioning(names)


def _is_metadata(name: Path) -> bool:
    """As Spark has it: _SUCCESS and .part.crc are no data, but _year=2024 is."""
    return any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in name.parts)


def _keys(path: Path) -> dict[str, str]:
    """The columns that Hive's layout keeps in the names of folders, as in branch=007."""
    return dict(part.split("=", 1) for part in path.parent.parts if "=" in part)


def _check_columns(source: str, names: list[Path]) -> None:
    """Dask goes by the first file's columns, and would lose or convert those of the others."""
    first: set[str] = set()
    kinds: dict[str, dict[bool, Path]] = {}
    for name in names:
        types = _types(source, name)
        own = types.keys() | _keys(name).keys()
        first = own if name == names[0] else first
        for has, lacks, extra in ((names[0], name, first - own), (name, names[0], own - first)):
            if extra:
                raise InputError(
                    f"In {source}, {has} has {listed(sorted(extra))} and {lacks} does not. "
                    "Give every file the same columns."
                )
        for column, stored in types.items():
            seen = kinds.setdefault(column, {})
            if not pa.types.is_null(stored):
                seen.setdefault(is_text(getattr(stored, "value_type", stored)), name)
            if len(seen) > 1:
                raise InputError(
                    f"In {source}, {seen[True]} stores {quoted(column)} as text and {seen[False]} "
                    "does not. Give the column one type."
                )


def is_text(stored: pa.DataType) -> bool:
    return bool(pa.types.is_string(stored) or pa.types.is_large_string(stored))


def _types(source: str, name: Path) -> dict[str, pa.DataType]:
    try:
        schema = pq.read_schema(Path(source, name))
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"Cannot read {Path(source, name)} as Parquet ({error}). If it holds no rows of the "
            "table, move it out of the folder or start its name with _."
        ) from error
    # pandas saves its row numbers in some files and not in others.
    return {
        field.name: field.type for field in schema if not field.name.startswith("__index_level_")
    }


def _partitioning(names: list[Path]) -> Any:
    """Name the columns and their types.

    Left to guess, Arrow takes 007 for 7 and years for categories, fails on a null, and makes
    columns of the folders above the table's own.
    """
    keys = [_keys(name) for name in names]
    if not keys[0]:
        return None
    whole = {n: all(_PLAIN_INTEGER.fullmatch(own.get(n, "0")) for own in keys) for n in keys[0]}
    schema = pa.schema({name: pa.int32() if whole[name] else pa.string() for name in whole})
    return {"flavor": "hive", "schema": schema}
