"""Turn the containers that users pass into NumPy, SciPy or pandas, and check that they line up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.arrays import Floats
from fairfront.data.arrow import to_pandas
from fairfront.data.wording import failing, quoted
from fairfront.errors import InputError
from fairfront.messages import Hint, Message, Option


def is_dask(values: object) -> bool:
    return hasattr(values, "__dask_graph__")


def _from_other_libraries(values: Any, name: str) -> Any:
    if is_dask(values):
        raise InputError(
            f"{name} is a Dask collection, which this job cannot take in parts. "
            "If it fits in memory, call .compute() on it first."
        )
    if hasattr(values, "collect") and not isinstance(values, pd.DataFrame | pd.Series):
        raise InputError(f"{name} is a lazy table. Call .collect() on it first.")
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), None, values.data)  # type: ignore[call-overload]
    if isinstance(values, Mapping):
        raise InputError(f"{name} is a mapping. Pass pandas.DataFrame({name}) instead.")
    problem, remedy = f"{name} has a column that pandas cannot hold", "Cast it to float or text."
    with failing(problem, TypeError, ValueError, NotImplementedError, remedy=remedy):
        return to_pandas(values)


def _array(values: Any, name: str) -> Any:
    with failing(f"{name} has rows of unequal length", ValueError, remedy="Make it rectangular."):
        array = np.asarray(values)
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        # NumPy turns a list's NaN into the text "nan" when other entries are text.
        array = np.asarray(values, dtype=object)
    if array.ndim not in (1, 2):
        raise InputError(
            f"{name} has shape {array.shape}. Pass one row per person, as (n,) or (n, columns)."
        )
    return array[:, None] if array.ndim == 1 else array


def as_features(values: Any, name: str = "X") -> Any:
    """A data frame, a CSR array or a two-dimensional array."""
    values = _from_other_libraries(values, name)
    if isinstance(values, pd.Series):
        return values.to_frame("x0" if values.name is None else values.name)
    if isinstance(values, pd.DataFrame):
        return values
    if sp.issparse(values):
        return sp.csr_array(values.reshape(-1, 1) if values.ndim == 1 else values)
    return _array(values, name)


def as_frame(values: Any, name: str) -> pd.DataFrame:
    """A data frame of one or more columns."""
    values = _from_other_libraries(values, name)
    if isinstance(values, pd.Series | pd.Index | pd.Categorical):
        return pd.Series(values).to_frame()
    if isinstance(values, pd.DataFrame):
        return values
    if sp.issparse(values):
        raise InputError(f"{name} is sparse. Pass its values as an ordinary column.")
    return pd.DataFrame(_array(values, name), copy=False)


def as_column(values: Any, name: str) -> pd.Series:
    """A series, from anything shaped (n,) or (n, 1)."""
    frame = as_frame(values, name)
    if frame.shape[1] != 1:
        raise InputError(f"{name} has {frame.shape[1]} columns. Pass one, shaped (n,) or (n, 1).")
    return frame.iloc[:, 0]


def as_numbers(values: Any, name: str, start: int = 0) -> Floats:
    """Finite floats from a series, frame or array whose first row is row ``start``."""
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            values = values.to_numpy(na_value=np.nan) if values.isna().any(axis=None) else values
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype == object and {np.timedelta64, np.datetime64} & set(map(type, array.flat)):
            raise TypeError("it holds dates or durations")
        numbers = np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError) as error:
        hint = " or pass a data frame, whose text columns are encoded" if name == "X" else ""
        why = _first_word(values, start) or str(error)
        problem = Message("{name} is not numeric ({why}).", name=Option(name), why=why)
        raise InputError(
            "{problem} Convert it to numbers{hint}.", problem=problem, hint=Hint(hint)
        ) from error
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


def factorize(values: pd.Series, name: str) -> Any:
    """Each row's position among the distinct values, or −1 if it is missing; and those values."""
    problem, remedy = f"{name} holds lists or the like", "Give each row one plain value."
    with failing(problem, TypeError, NotImplementedError, remedy=remedy):
        return pd.factorize(values)


def refuse(bad: Any, problem: str, remedy: str, start: int = 0, **fields: Any) -> None:
    """Raise at the first true entry, naming its place. `problem` is a template for `fields`."""
    if count := bad.sum():
        row, *column = np.unravel_index(bad.argmax(), bad.shape)
        # Later parts of the rows have not been looked at.
        more = f", the first of at least {count:,}" * bool(count > 1)
        at = f"{_place(start + row, column)} (counting from 0){more}"
        raise InputError(
            "{what} at {at}. {fix}", what=Message(problem, **fields), at=at, fix=remedy
        )


def check_lengths(lengths: Mapping[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        each: list[Any] = [
            p for name, n in lengths.items() for p in (", ", Option(name), f" has {n:,}")
        ]
        raise InputError(
            "The inputs differ in length: {each} rows. Pass one row per person.",
            each=Message.of(tuple(each[1:]), {}),
        )


def check_aligned(given: Mapping[str, Any], converted: Mapping[str, Any], start: int = 0) -> int:
    """The common length. Only indexes that the user gave are compared."""
    lengths = {name: values.shape[0] for name, values in converted.items()}
    check_lengths(lengths)
    indexed = [(n, v.index) for n, v in given.items() if isinstance(v, pd.Series | pd.DataFrame)]
    for name, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            first = start + np.argmax(index.to_flat_index() != indexed[0][1].to_flat_index())
            raise InputError(
                "The pandas indexes of {one} and {other} disagree, first at row {row}. "
                "Align them with .loc, or pass {other}.values if the rows are already in order.",
                one=Option(indexed[0][0]),
                other=Option(name),
                row=first,
            )
    return int(next(iter(lengths.values())))


def take(values: Any, rows: Any) -> Any:
    """Rows by position, from any of the containers above."""
    return values.iloc[rows] if hasattr(values, "iloc") else values[rows]


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python one."""
    return value.item() if isinstance(value, np.generic) else value
