"""A folder of Parquet files, which Dask reads in parts.

Its cells are fitted as they are stored. What a file's reader would mend, such as two spellings
of one value, is therefore refused here, except in an attribute. Importing this module needs the
extra ``dask``.

A subfolder such as ``branch=007`` or ``_year=2024`` gives a column: of numbers if all its values
are plain integers, and otherwise of text, so that leading zeros are kept. Up to 5,000 first rows of
the features are checked for dates, codes and identifiers. ``--min-coef`` and ``--max-coef`` need a
category spelt as it is stored.
"""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs

from fairfront.cli.files.read import SPARK_DATES, arrow_table
from fairfront.cli.files.selection import dropped_rows_note, select
from fairfront.cli.files.table import ReadOptions, Table
from fairfront.cli.flags import Flags
from fairfront.cli.inputs import Inputs, read_options, unlabelled
from fairfront.cli.roles import Roles, with_unknowns
from fairfront.data.columns import MAX_FEATURES
from fairfront.data.containers import range_indexes
from fairfront.data.groups import MAX_GROUPS, check_count
from fairfront.data.spelling import MISSING_VALUE, fold
from fairfront.errors import InputError, failing
from fairfront.text import quoted

_FIRST_ROWS = 5000  # of a feature, which are checked for dates, codes and identifiers
_CONNECT_SECONDS = 10
_PART_BYTES = 2**28  # unpacked; a larger file is scored in several parts, as Dask would read it
# Enough to see that a column has too many.
_MOST_VALUES = max(MAX_GROUPS, MAX_FEATURES) + 1
# Without leading zeros, and short enough for 32 bits.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,8}")
_AS_STORED = (
    "A folder's columns are fitted as they are stored, and only null is missing. Of the flags for "
    "reading a file, only --text, --decimal and --drop-incomplete apply."
)
_TEXT = (pa.string(), pa.large_string(), pa.string_view())

try:
    import dask
    import dask.dataframe as dd
    from dask.utils import natural_sort_key
    from distributed import Client
except ImportError as error:
    raise InputError("A folder needs Dask. Install fairfront[dask], or give one file.") from error


@contextmanager
def _checked_files(flags: Flags) -> Iterator[list[Path]]:
    """Yield the folder's files, while Dask computes on the given cluster or else locally."""
    names = _file_names(flags.file)
    _check_columns(flags.file, names)
    problem = f"Cannot read {flags.file} as a folder of .parquet files with the same columns"
    with _scheduler(flags.scheduler), failing(problem, pa.ArrowException):
        yield names


@contextmanager
def read_folder(flags: Flags) -> Iterator[Inputs]:
    """Yield the folder's checked rows as a Dask frame, which can be used only inside the block."""
    options = read_options(flags)
    if replace(options, text=(), decimal=None, drop_incomplete=False, group=()) != ReadOptions():
        raise InputError(f"{flags.file} is a folder. {_AS_STORED}")
    with _checked_files(flags) as names:
        # Dask takes each path for a pattern, and a worker may have another working directory.
        paths = [glob.escape((Path(flags.file).resolve() / name).as_posix()) for name in names]
        frame = dd.read_parquet(paths, index=False, dataset={"partitioning": _partitioning(names)})
        head = _as_table(pd.DataFrame(columns=frame.columns), flags.file, options)
        # Dask would make text of decimals.
        types, as_text = _types(flags.file, names[0]), head.find_all(flags.text)
        decimals = {n: float for n in types if pa.types.is_decimal(types[n]) and n not in as_text}
        frame = frame.astype(decimals) if decimals else frame
        frame = frame.rename(columns=dict(zip(frame.columns, head.columns, strict=True)))
        yield _checked_rows(frame, Roles(head, flags), as_text)


@contextmanager
def stored_parts(flags: Flags) -> Iterator[list[Any]]:
    """Yield the folder as delayed Arrow tables. Through pandas, some cells would change."""
    with _checked_files(flags) as names:
        parts, partitioning = [], _partitioning(names)
        for name in sorted(names, key=lambda name: natural_sort_key(name.as_posix())):  # as Dask
            stored = pq.read_metadata(path := Path(flags.file).resolve() / name)
            groups = [stored.row_group(k) for k in range(stored.num_row_groups)]
            starts = np.cumsum([0, *(group.num_rows for group in groups)])
            run_of = np.cumsum([group.total_byte_size for group in groups]) // _PART_BYTES
            for run in (np.flatnonzero(run_of == k).tolist() for k in np.unique(run_of)):
                parts.append(dask.delayed(_read_part)(path, run, starts[run[0]], partitioning))
        yield parts


def _read_part(path: Path, row_groups: list[int], start: int, partitioning: Any) -> pa.Table:
    """Read some row groups of a file, the first of which begins at its row `start`."""
    keys = partitioning and ds.partitioning(**partitioning)
    file = ds.dataset([path], format=ds.ParquetFileFormat(**SPARK_DATES), partitioning=keys)
    cells = next(file.get_fragments()).subset(row_group_ids=row_groups).to_table(file.schema)
    # pandas saves an evenly spaced index as its ends, which are those of the whole file.
    whole = pa.table({"": pa.nulls(file.count_rows())}, metadata=file.schema.metadata)
    for name, values in range_indexes(whole).items():
        if name not in cells.column_names:
            cells = cells.add_column(0, name, pa.array(values[start : start + len(cells)]))
    return cells.drop_columns([n for n in cells.column_names if n.startswith("__index_level_")])


def _scheduler(address: str | None) -> Any:
    """Return a context in which Dask computes at this address, or else in local threads."""
    if address is None:
        # Named, so that no address in Dask's own configuration is contacted.
        return dask.config.set(scheduler="threads")
    problem = f"Cannot reach a Dask scheduler at {address!r}"
    with failing(problem, OSError, ValueError, remedy="Check --scheduler."):
        return Client(address, timeout=_CONNECT_SECONDS)


def _file_names(source: str) -> list[Path]:
    """List the data files of a folder and its subfolders, in order and relative to it."""
    root = Path(source).resolve()
    entries = fs.LocalFileSystem().get_file_info(fs.FileSelector(str(root), recursive=True))
    names = sorted(
        Path(e.path).relative_to(root) for e in entries if e.type != fs.FileType.Directory
    )
    # As Spark has it: _SUCCESS and .part.crc are no data, but _year=2024 is.
    names = [n for n in names if not re.search(r"(^|/)(\.|_[^=/]*(/|$))", n.as_posix())]
    if not names:
        raise InputError(f"The folder {source} holds no .parquet file.")
    return names


def _keys(path: Path) -> dict[str, str]:
    """The columns that Hive's layout keeps in the names of folders, as in branch=007."""
    return dict(part.split("=", 1) for part in path.parent.parts if "=" in part)


def _check_columns(source: str, names: list[Path]) -> None:
    """Refuse files whose columns differ. Dask goes by the first, and would lose or convert them."""
    kinds = {name: dict.fromkeys(_keys(name), "key") for name in names}
    for name in names:
        for column, stored in _types(source, name).items():
            text = getattr(stored, "value_type", stored) in _TEXT
            kinds[name][column] = "text" if text else "null" if stored == pa.null() else "other"
    for column in dict.fromkeys(column for file in kinds.values() for column in file):
        first = {kinds[name].get(column): name for name in reversed(names)}
        if lacks := first.pop(None, None):
            fault = f"{min(first.values())} has {quoted(column)} and {lacks} does not"
            raise InputError(f"In {source}, {fault}. Give every file the same columns.")
        if "text" in first and "other" in first:
            fault = f"{first['text']} stores {quoted(column)} as text and {first['other']} does not"
            raise InputError(f"In {source}, {fault}. Give the column one type.")


def _types(source: str, name: Path) -> dict[str, pa.DataType]:
    path = Path(source, name)
    remedy = "If it holds no rows of the table, move it out of the folder or start its name with _."
    with failing(f"Cannot read {path} as Parquet", pa.ArrowException, OSError, remedy=remedy):
        schema = pq.read_schema(path)
    # pandas saves its row numbers in some files and not in others.
    return {f.name: f.type for f in schema if not f.name.startswith("__index_level_")}


def _partitioning(names: list[Path]) -> Any:
    """Name the columns and their types.

    Left to guess, Arrow takes 007 for 7 and years for categories, fails on a null, and makes
    columns of the folders above the table's own.
    """
    keys = [_keys(name) for name in names]
    if not keys[0]:
        return None
    whole = {n: all(_PLAIN_INTEGER.fullmatch(key.get(n, "0")) for key in keys) for n in keys[0]}
    schema = pa.schema({name: pa.int32() if whole[name] else pa.string() for name in whole})
    return {"flavor": "hive", "schema": schema}


def _as_table(part: pd.DataFrame, source: str, options: ReadOptions) -> Table:
    """Wrap one part of the folder, so that it can be read like a Parquet file."""
    return arrow_table(pa.Table.from_pandas(part, preserve_index=False), source, options)


def _checked_rows(frame: Any, roles: Roles, as_text: list[str]) -> Inputs:
    """Check a folder in one pass over its rows, and leave out the incomplete ones."""
    flags, needed = roles.flags, list(dict.fromkeys(roles.values + roles.numbers))
    texts = [n for n in roles.features if n in as_text or _holds_levels(frame, n, flags)]
    categories = [*roles.values, *roles.partial, *roles.known, *texts]
    parts = frame[list(dict.fromkeys(needed + categories))].to_delayed()
    surveys = each_part(parts, _survey, needed, categories)
    sizes, absent, firsts, distinct = zip(*surveys, strict=True)
    rows, dropped = sum(sizes), sum(absent)
    if not rows:
        raise InputError(f"{flags.file} has no rows of data.")
    if dropped:
        k = next(k for k, count in enumerate(absent) if count)
        where = f"(first on row {sum(sizes[:k]) + firsts[k] + 1})"
        fault = f"{dropped:,} row(s) with no {' or no '.join(map(repr, needed))} {where}"
        roles.notes.append(dropped_rows_note(flags.file, read_options(flags), fault, dropped, rows))
        frame = frame.dropna(subset=needed)
    for name in roles.partial if flags.missing_labels == "error" else ():
        if blanks := frame[name].isna().sum().compute():
            raise unlabelled(flags.file, name, int(blanks))
    values = {n: list(dict.fromkeys(v for part in distinct for v in part[n])) for n in distinct[0]}
    for name in roles.known:
        groups = _groups(name, values[name], flags.file, literal=name in as_text)
        frame[name] = frame[name].astype(object).map(groups, meta=(name, object))
        values[name] = list(groups.values())
    for name in (name for name in roles.values + roles.partial + texts if name not in as_text):
        _check_spellings(name, [str(value) for value in values[name]], feature=name in texts)
    if forced := {name: "category" for name in as_text if name in roles.features}:
        frame = frame.astype(forced)
    roles.settle({name: pd.Series(values[name], name=name, dtype=object) for name in values})
    levels = {name: len(values[name]) for name in texts}
    return Inputs(flags.file, frame, roles, levels, rows - dropped, dropped, roles.notes, {})


def _groups(name: str, values: list[Any], source: str, *, literal: bool) -> dict[Any, Any]:
    """Return the group that each value of an attribute stands for, as a file's reader has it."""
    check_count(len({fold(str(value)) for value in values}))
    options = ReadOptions(text=(name,) if literal else ())
    table = with_unknowns(_as_table(pd.DataFrame({name: values}), source, options), [name], [])
    return dict(zip(values, select(table, features=[name]).frame[name], strict=True))


def _survey(part: pd.DataFrame, _: int, needed: list[str], texts: list[str]) -> tuple[Any, ...]:
    """Count a part's rows and incomplete rows, find the first of those, and list its categories."""
    absent = part[needed].isna().any(axis=1).to_numpy()
    values = {name: part[name][~absent].dropna().unique()[:_MOST_VALUES].tolist() for name in texts}
    return len(part), int(absent.sum()), int(absent.argmax()) if absent.any() else None, values


def _holds_levels(frame: Any, name: str, flags: Flags) -> bool:
    """Whether a feature holds categories. Its first values must pass a file's checks."""
    if frame[name].dtype.kind in "biuf":
        return False
    for k, part in enumerate(frame[[name]].to_delayed()):
        if len(rows := part.dropna().head(_FIRST_ROWS).compute()):
            source = f"the filled rows of part {k} of {flags.file}"
            table = _as_table(rows, source, ReadOptions(decimal=flags.decimal))
            try:
                read = select(table, features=[name]).frame[name]
            except InputError as error:
                raise InputError(f"{error} {_AS_STORED}") from error
            if pa.types.is_duration(stored := table.cells[name].type):
                raise InputError(f"Column {name!r} of {flags.file} holds durations. Store days.")
            if stored in _TEXT and read.dtype == float and read.notna().any():
                remedy = f"Store numbers, or give --text {name!r} to treat them as categories."
                raise InputError(f"Column {name!r} of {flags.file} has numbers as text. {remedy}")
            return stored in _TEXT or bool(pa.types.is_dictionary(stored))
    return False


def _check_spellings(name: str, values: Sequence[str], *, feature: bool) -> None:
    """Refuse what a file's reader would merge or take as missing, where nothing can be changed."""
    seen: dict[str, str] = {}
    for value in values:
        # In a feature, missing is one more category, whatever its name.
        if not feature and fold(value) in {"", *MISSING_VALUE}:
            holds = f"Column {quoted(name)} holds {quoted(value)}"
            raise InputError(f"{holds}. If that means missing, store null; if not, give --text.")
        if (other := seen.setdefault(fold(value), value)) != value:
            both = f"Column {quoted(name)} holds both {quoted(other)} and {quoted(value)}"
            raise InputError(f"{both}. Store one spelling, or give --text if they differ.")


def each_part(parts: list[Any], work: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """Call ``work(part, its number, *arguments)`` wherever each part is read."""
    shared = [dask.delayed(argument, traverse=False) for argument in arguments]
    tasks = (dask.delayed(work)(part, k, *shared) for k, part in enumerate(parts))
    return tuple(dask.compute(*tasks))
