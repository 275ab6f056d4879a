"""The columns of ``X`` that a search may not read."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import pandas as pd

from fairfront.data.columns import column_names
from fairfront.data.wording import suggestion
from fairfront.errors import InputError
from fairfront.messages import listing


def names_of(table: Any) -> list[str]:
    if isinstance(table, pd.DataFrame):
        return column_names(table)
    return [f"x{k}" for k in range(table.shape[1])]


def excluded_positions(exclude: object, names: list[str]) -> list[int]:
    """Where the columns are that ``exclude`` gives by name or by position."""
    if exclude is None:
        return []
    many = isinstance(exclude, Iterable) and not isinstance(exclude, str)
    entries: Any = exclude if many else [exclude]
    return sorted({k for entry in entries for k in _find(entry, names)})


def columns_named(name: str, names: list[str]) -> list[int]:
    """A column, with the one-hot columns ``name=level`` that were made from it."""
    return [k for k, own in enumerate(names) if own == name or own.startswith(f"{name}=")]


def _find(entry: object, names: list[str]) -> list[int]:
    if isinstance(entry, Integral) and not isinstance(entry, bool):
        if not 0 <= int(entry) < len(names):
            raise InputError(
                f"exclude has position {entry}, but X has {len(names)} column(s). Count from 0."
            )
        return [int(entry)]
    if not isinstance(entry, str):
        raise InputError(f"exclude holds {entry!r}. Pass names or positions of columns of X.")
    if found := columns_named(entry, names):
        return found
    stems = [name.partition("=")[0] for name in names]
    hint = suggestion(entry, [*stems, *names]) or f" Use {listing(names)}."
    raise InputError(f"exclude names {entry!r}, which is not a column of X.{hint}")
