"""A folder of Parquet files, which Dask reads in parts."""

import glob
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from fairfront.cli import files
from fairfront.cli._inputs import Flags, Inputs, Roles, check_group_flags, read_options
from fairfront.data.columns import MAX_FEATURES
from fairfront.data.groups import MAX_GROUPS
from fairfront.errors import InputError
from fairfront.messages import Note

try:
    import dask
    import dask.dataframe as dd
    from distributed import Client
except ImportError as error:
    raise InputError(
        "A folder is read by Dask, which is not installed. Install fairfront with the extra "
        "[dask], or give one file."
    ) from error

T = TypeVar("T")

_FIRST_ROWS = 5000
_CONNECT_SECONDS = 10
# Enough to see that a column has too many.
_MOST_VALUES = max(MAX_GROUPS, MAX_FEATURES) + 1


@contextmanager
def opened(flags: Flags, **options: Any) -> Iterator[Any]:
    """The folder as a Dask frame, on the given cluster or else on the local scheduler."""
    if read_options(flags) != files.ReadOptions(text=flags.text, decimal=flags.decimal):
        raise InputError(
            f"{flags.file} is a folder, whose Parquet columns are taken as they are stored. "
            "Of the flags for reading a file, only --text, --decimal and --drop-incomplete apply."
        )
    try:
        paths, partitioning = files.parquet_parts(flags.file)
        with _scheduler(flags.scheduler):
            # Dask takes each path for a pattern.
            patterns = [glob.escape(path) for path in paths]
            yield dd.read_parquet(
                patterns, index=False, dataset={"partitioning": partitioning}, **options
            )
    except files.CellError as error:
        raise InputError(
            f"{error} A folder takes neither --na nor --number: store such cells as null."
        ) from error
    except InputError:
        raise
    except (pa.ArrowException, ValueError) as error:
        if not isinstance(error, pa.ArrowException) and "parquet" not in str(error).lower():
            raise
        raise InputError(
            f"Cannot read {flags.file} as a folder of .parquet files with the same columns: "
            f"{str(error).splitlines()[0]}"
        ) from error


@contextmanager
def _scheduler(address: str | None) -> Iterator[None]:
    if address is None:
        # Named, so that no address in Dask's own configuration is contacted.
        with dask.config.set(scheduler="threads"):
            yield
        return
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r} ({error}). Check --scheduler."
        ) from error
    with client:
        yield


def as_table(part: pd.DataFrame, source: str, flags: Flags) -> files.Table:
    cells = pa.Table.from_pandas(part, preserve_index=False)
    return files.arrow_table(cells, source, read_options(flags))


@dataclass(frozen=True)
class _Survey:
    """Rows, incomplete ones, the first of those, and the values of each column of categories."""

    rows: int
    incomplete: int
    first: int | None
    values: dict[str, Counter[Any]]


def _survey(part: pd.DataFrame, roles: Roles, texts: list[str]) -> _Survey:
    absent = part[[*roles.values, *roles.numbers]].isna().any(axis=1).to_numpy()
    counts = {name: part[name][~absent].value_counts() for name in (*roles.values, *texts)}
    values = {n: Counter(c[c > 0].head(_MOST_VALUES).to_dict()) for n, c in counts.items()}
    return _Survey(
        len(part), int(absent.sum()), int(absent.argmax()) if absent.any() else None, values
    )


def read_folder(frame: Any, flags: Flags) -> Inputs:
    check_group_flags(flags)
    head = as_table(_first_rows(frame, flags.file), flags.file, flags)
    frame = frame.rename(columns=dict(zip(frame.columns, head.columns, strict=True)))
    roles = Roles.read(head, flags)
    features = _features(head, roles)
    types = {name: head.cells[name].type for name in features}
    as_text = head.find_all(flags.text)
    empty = [n for n in features if n not in as_text and head.cells[n].null_count == len(head)]
    for name, later in _first_values(frame, empty, flags):
        _check_features(later, files.select(later, features=[name]))
        types[name] = later.cells[name].type
    needed = list(dict.fromkeys([*roles.values, *roles.numbers]))
    texts = [name for name in features if name in as_text or _holds_levels(types[name])]
    surveyed = frame[list(dict.fromkeys(needed + texts))].to_delayed()
    parts = dask.compute(*(dask.delayed(_survey)(part, roles, texts) for part in surveyed))
    rows, dropped, notes = sum(p.rows for p in parts), sum(p.incomplete for p in parts), []
    if dropped:
        found = _incomplete(parts, needed)
        if not flags.drop_incomplete or dropped == rows:
            raise InputError(
                f"{flags.file} has {found}. Correct the files, or give --drop-incomplete to "
                "leave such rows out."
            )
        text = "Dropped {found}, of {rows:,}."
        notes.append(Note.warning("dropped_rows", text, found=found, dropped=dropped, rows=rows))
        frame = frame.dropna(subset=needed)
    values = {n: sum((p.values[n] for p in parts), Counter[Any]()) for n in parts[0].values}
    for name in (name for name in values if name not in as_text):
        files.check_spellings(name, [str(value) for value in values[name]], feature=name in texts)
    forced = {name: "category" for name in as_text if name in features}
    frame = frame.astype(forced) if forced else frame
    positive = _positive(roles.label, list(values[roles.label]), flags.positive)
    levels = {name: len(values[name]) for name in texts}
    return Inputs(
        flags.file, frame, roles, features, levels, positive, rows - dropped, dropped, (*notes,)
    )


def _holds_levels(stored: pa.DataType) -> bool:
    return files.is_text(stored) or bool(pa.types.is_dictionary(stored))


def _first_rows(frame: Any, source: str) -> pd.DataFrame:
    for part in frame.to_delayed():
        if len(rows := part.head(_FIRST_ROWS).compute()):
            return rows
    raise InputError(f"{source} has no rows of data.")


def _first_values(frame: Any, names: list[str], flags: Flags) -> Iterator[tuple[str, files.Table]]:
    """For columns that begin empty, the first values in the first part that has any."""
    parts = frame[names].to_delayed() if names else []
    counts = dask.compute(*(part.count() for part in parts))
    for name in names:
        if (k := next((k for k, count in enumerate(counts) if count[name]), None)) is not None:
            rows = parts[k][[name]].dropna().head(_FIRST_ROWS).compute()
            own = SimpleNamespace(**vars(flags) | {"text": ()})
            yield name, as_table(rows, f"the filled rows of part {k} of {flags.file}", own)


def _features(head: files.Table, roles: Roles) -> tuple[str, ...]:
    """The features' names. Their first rows must pass the checks that a file's would."""
    exclude = [*roles.exclude, *[*roles.values, *roles.numbers] * (roles.features is None)]
    chosen = files.select(head, features=roles.features, exclude=exclude)
    _check_features(head, chosen)
    return chosen.features


def _check_features(head: files.Table, chosen: files.Selection) -> None:
    for name in chosen.features:
        read = chosen.frame[name]
        if files.is_text(head.cells[name].type) and read.dtype == float and read.notna().any():
            raise InputError(
                f"Column {name!r} of {head.source} holds numbers, but stores them as text. Store "
                f"them as numbers, or give --text {name!r} to treat them as categories."
            )


def _incomplete(parts: tuple[_Survey, ...], needed: list[str]) -> str:
    k, first = next((k, p.first) for k, p in enumerate(parts) if p.first is not None)
    row = sum(p.rows for p in parts[:k]) + first + 1
    count = sum(p.incomplete for p in parts)
    return f"{count:,} row(s) with no {' or no '.join(map(repr, needed))} (first on row {row})"


def _positive(label: str, values: list[Any], typed: str | None) -> Any:
    if len(values) != 2:
        shown = ", ".join(repr(value) for value in values[:5])
        raise InputError(f"The label {label!r} needs exactly two values, and has {shown}.")
    texts = [str(value) for value in values]
    found = files.positive_value(pd.Series(texts, name=label, dtype="category"), typed)
    return values[texts.index(found)]


def each_part(frame: Any, work: Callable[..., T], *arguments: Any) -> tuple[T, ...]:
    """Call ``work(part, its number, *arguments)`` wherever each part is read."""
    shared = dask.delayed(arguments, traverse=False)
    tasks = (dask.delayed(_call)(work, p, k, shared) for k, p in enumerate(frame.to_delayed()))
    return tuple(dask.compute(*tasks))


def _call(work: Callable[..., T], part: pd.DataFrame, k: int, arguments: tuple[Any, ...]) -> T:
    return work(part, k, *arguments)
