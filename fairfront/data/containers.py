"""Turn whatever holds the user's rows into pandas, NumPy or SciPy, and refuse what cannot be used.

Arrow and Polars tables, masked arrays and lists are all accepted. In each function ``name`` is the
argument to blame in an error, and ``start`` is the position of a part's first row in the whole.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse as sp

from fairfront.errors import Hint, InputError, Message, Option, failing
from fairfront.linalg.matrix import Floats, Ints
from fairfront.text import quoted


def to_pandas(values: Any) -> Any:
    """Arrow, Polars or pandas as pandas that can be worked on. Anything else is left alone."""
    if isinstance(values, pa.RecordBatch):
        values = pa.Table.from_batches([values])
    if isinstance(values, pa.Table):
        # pandas cannot parse its own record of a dictionary's type, so the type is given.
        values = plain_table(values).to_pandas(
            types_mapper=lambda t: pd.ArrowDtype(t) if pa.types.is_dictionary(t) else None
        )
    elif isinstance(values, pa.Array | pa.ChunkedArray):
        values = _plain_arrow(values)
    return _plain_pandas(values.to_pandas() if hasattr(type(values), "to_pandas") else values)


def _plain_arrow(values: Any) -> Any:
    """The same values, out of the layouts that pandas, or Arrow itself, cannot work on."""
    stored = values.type
    if pa.types.is_run_end_encoded(stored):
        return _plain_arrow(pc.run_end_decode(values))
    if pa.types.is_dictionary(stored):
        text = pa.types.is_string_view(stored.value_type)
        kind = pa.large_string() if text else stored.value_type
        values = values.cast(pa.dictionary(pa.int32(), kind, stored.ordered))
        # pandas sees a null only among the indices, and not in the dictionary.
        hidden = any(chunk.dictionary.null_count for chunk in getattr(values, "chunks", [values]))
        return values.cast(kind).dictionary_encode() if hidden else values
    simpler = {
        pa.string_view(): pa.large_string(),
        pa.binary_view(): pa.large_binary(),
        pa.float16(): pa.float32(),
    }
    return next((values.cast(new) for old, new in simpler.items() if stored == old), values)


def plain_table(table: pa.Table) -> pa.Table:
    """Return an Arrow table with every column in a layout that pandas can work on."""
    columns = [_plain_arrow(column) for column in table.columns]
    metadata = table.schema.metadata
    return pa.table(columns, table.column_names, metadata=metadata) if columns else table


def _plain_pandas(values: Any) -> Any:
    """Do the same for the Arrow-backed columns of a series or a data frame."""
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        series = pd.Series(values)
        array = pd.arrays.ArrowExtensionArray(_plain_arrow(pa.array(series.array)))
        return pd.Series(array, series.index, name=series.name)
    if isinstance(values, pd.DataFrame):
        backed = [k for k, dtype in enumerate(values.dtypes) if isinstance(dtype, pd.ArrowDtype)]
        values = values.copy(deep=False) if backed else values
        for k in backed:
            values.isetitem(k, _plain_pandas(values.iloc[:, k]).array)
    return values


def stored_index(values: Any) -> list[str]:
    """The named columns of an Arrow table or schema that pandas takes for its index."""
    schema = values.schema if isinstance(values, pa.Table | pa.RecordBatch) else values
    saved = schema.pandas_metadata if isinstance(schema, pa.Schema) else None
    names = (n if isinstance(n, str) else n["name"] for n in (saved or {}).get("index_columns", ()))
    return [str(name) for name in names if name and not str(name).startswith("__index_level_")]


def range_indexes(table: pa.Table) -> dict[str, range]:
    """pandas saves an evenly spaced index as its ends, and not as a column. The named ones."""
    saved = (table.schema.pandas_metadata or {}).get("index_columns", ())
    named = (index for index in saved if isinstance(index, dict) and index["name"])
    ranges = {str(i["name"]): range(i["start"], i["stop"], i["step"]) for i in named}
    return {n: v for n, v in ranges.items() if len(v) == len(table) and n not in table.column_names}


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cells as a CSV file would spell them. Arrow would give a period or duration as its ticks."""
    if isinstance(cells.type, pa.ExtensionType) or pa.types.is_duration(cells.type):
        cells = pa.chunked_array([cells.to_pandas().astype("string")])
    return cells.cast(pa.string()).fill_null("")


def is_dask(values: object) -> bool:
    return hasattr(values, "__dask_graph__")


def _as_table(values: Any, name: str) -> Any:
    """Return a series, a data frame, a sparse matrix or a two-dimensional array."""
    if is_dask(values):
        raise InputError(
            f"{name} is a Dask collection, which this job cannot take in parts. "
            "If it fits in memory, call .compute() on it first."
        )
    if hasattr(type(values), "collect"):
        raise InputError(f"{name} is a lazy table. Call .collect() on it first.")
    if isinstance(values, Mapping):
        raise InputError(f"{name} is a mapping. Pass pandas.DataFrame({name}) instead.")
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), None, values.data)  # type: ignore[call-overload]
    problem, remedy = f"{name} has a column that pandas cannot hold", "Cast it to float or text."
    with failing(problem, TypeError, ValueError, NotImplementedError, remedy=remedy):
        values = to_pandas(values)
    if isinstance(values, pd.Series | pd.DataFrame) or sp.issparse(values):
        return values
    with failing(f"{name} has rows of unequal length", ValueError, remedy="Make it rectangular."):
        array = np.asarray(values)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        # NumPy turns a list's NaN into the text "nan" when other entries are text.
        array = np.asarray(values, dtype=object)
    if array.ndim not in (1, 2):
        raise InputError(f"{name} has shape {array.shape}. Pass one row per person.")
    return array[:, None] if array.ndim == 1 else array


def as_features(values: Any, name: str = "X") -> Any:
    """A data frame, a CSR array or a two-dimensional array."""
    table = _as_table(values, name)
    if sp.issparse(table):
        return sp.csr_array(table.reshape(-1, 1) if table.ndim == 1 else table)
    return table.to_frame("x0" if table.name is None else table.name) if table.ndim == 1 else table


def as_frame(values: Any, name: str) -> pd.DataFrame:
    """A data frame of one or more columns."""
    if isinstance(values, pd.Index):
        values = values.to_frame(index=False)
    elif isinstance(values, pd.Categorical):
        values = pd.Series(values)
    if sp.issparse(table := _as_table(values, name)):
        raise InputError(f"{name} is sparse. Pass its values as an ordinary column.")
    return pd.DataFrame(table, copy=False)


def as_column(values: Any, name: str) -> pd.Series:
    """A series, from anything shaped (n,) or (n, 1)."""
    frame = as_frame(values, name)
    if frame.shape[1] != 1:
        raise InputError(f"{name} has {frame.shape[1]} columns. Pass one, shaped (n,) or (n, 1).")
    return frame.iloc[:, 0]


def as_floats(values: Any, name: str, start: int = 0) -> Floats:
    """Floats from a series, frame or array whose first row is row ``start``; NaN if missing."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            values = values.to_numpy(na_value=np.nan) if values.isna().any(axis=None) else values
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype == object and {np.timedelta64, np.datetime64} & set(map(type, array.flat)):
            raise TypeError("it holds dates or durations")
        return np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError) as error:
        hint = " or pass a data frame, whose text columns are encoded" if name == "X" else ""
        why = _first_word(values, start) or str(error)
        text = "{name} is not numeric ({why}). Convert it to numbers{hint}."
        raise InputError(text, name=Option(name), why=why, hint=Hint(hint)) from error


def as_numbers(values: Any, name: str, start: int = 0) -> Floats:
    """As :func:`as_floats`, but refuse a value that is missing or infinite."""
    numbers = as_floats(values, name, start)
    hint = "; in a data frame, missing values are filled and noted" if name == "X" else ""
    remedy = Message("Fill or drop it{hint}.", hint=Hint(hint))
    refuse(~np.isfinite(numbers), "{name} is missing or infinite", remedy, start, name=Option(name))
    return numbers


def _first_word(values: Any, start: int) -> str | None:
    """The first text that is no number, and its place."""
    if (array := np.asarray(values)).dtype.kind in "OU":
        for (row, *column), value in np.ndenumerate(array):
            if isinstance(value, str) and pd.isna(pd.to_numeric(value, errors="coerce")):
                return f"{quoted(str(value))} at {_place(start + row, column)}, counting from 0"
    return None


def _place(row: Any, column: list[Any]) -> str:
    return f"row {row}" + (f", column {column[0]}" if column else "")


def hashing(name: str) -> AbstractContextManager[None]:
    """Report a failure to tell a column's values apart as bad input."""
    problem, remedy = f"{name} holds lists or the like", "Give each row one plain value."
    return failing(problem, TypeError, NotImplementedError, remedy=remedy)


def factorize(values: pd.Series, name: str) -> tuple[Ints, list[Any]]:
    """Each row's position among the distinct values, or −1 if it is missing; and those values."""
    with hashing(name):
        positions, distinct = pd.factorize(values)
    return positions, list(map(python_scalar, distinct))


def refuse(bad: Any, problem: str, remedy: str, start: int = 0, **fields: Any) -> None:
    """Raise at the first true entry, naming its place. `problem` is a template for `fields`."""
    if count := bad.sum():
        row, *column = np.unravel_index(bad.argmax(), bad.shape)
        # Later parts of the rows have not been looked at.
        more = f", the first of at least {count:,}" if count > 1 else ""
        at = f"{_place(start + row, column)} (counting from 0){more}"
        what = Message(problem, **fields)
        raise InputError("{what} at {at}. {remedy}", what=what, at=at, remedy=remedy)


def check_lengths(lengths: Mapping[str, int]) -> None:
    """Refuse inputs, given by name, that differ in length."""
    if len(set(lengths.values())) > 1:
        each = ", ".join(f"{{{k}}} has {n:,}" for k, n in enumerate(lengths.values()))
        names = {str(k): Option(name) for k, name in enumerate(lengths)}
        text = f"The inputs differ in length: {each} rows. Pass one row per person."
        raise InputError(text, **names)


def check_aligned(inputs: Mapping[str, Any], converted: Mapping[str, Any], start: int = 0) -> int:
    """Return the inputs' common length, after checking that their rows line up.

    Lengths are read from ``converted``. Indexes are read from ``inputs``, so that only those which
    the user gave are compared.
    """
    lengths = {name: values.shape[0] for name, values in converted.items()}
    check_lengths(lengths)
    indexed = [(n, v.index) for n, v in inputs.items() if isinstance(v, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            first = start + np.argmax(index.to_flat_index() != indexed[0][1].to_flat_index())
            text = (
                "The pandas indexes of {one} and {other} disagree, first at row {row}. "
                "Align them with .loc, or pass {other}.values if the rows are already in order."
            )
            raise InputError(text, one=Option(indexed[0][0]), other=Option(name), row=first)
    return int(next(iter(lengths.values())))


def take(values: Any, rows: Any) -> Any:
    """Rows by position, from any of the containers above."""
    return values.iloc[rows] if hasattr(values, "iloc") else values[rows]


def python_scalar(value: Any) -> Any:
    """A NumPy scalar as the Python one."""
    return value.item() if isinstance(value, np.generic) else value


def is_narrow_float(dtype: Any) -> bool:
    """Whether this is a float of fewer than 64 bits."""
    return bool(dtype.kind == "f" and dtype.itemsize < 8)


def widened(values: Floats, dtype: Any) -> Floats:
    """Narrow floats as the decimals that they stand for, so that float32's 0.7 reaches 0.7."""
    if not is_narrow_float(dtype):
        return values
    kind, shortest = np.dtype(f"f{dtype.itemsize}"), values
    for places in range(12, 0, -1):
        rounded = values.round(places)
        shortest = np.where(rounded.astype(kind) == values, rounded, shortest)
    return shortest


def reachable(threshold: float, dtype: Any) -> float:
    """Lower a threshold taken from narrow floats as far as :func:`widened` lowers that score.

    A person whose score is the threshold is then still approved.
    """
    # float() hides that a number was a float32, but its value still shows it.
    kind = dtype if is_narrow_float(dtype) else np.dtype("f4")
    if float(kind.type(threshold)) != threshold:
        return threshold
    return min(threshold, float(widened(np.array(threshold), kind)))
