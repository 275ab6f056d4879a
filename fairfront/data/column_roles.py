"""The columns that an option names, such as ``exclude`` or ``monotone``."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.columns import column_names
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError, Option, unusable
from fairfront.linalg.matrix import Ints
from fairfront.text import listing, suggestion


def names_of(table: Any) -> list[str]:
    """Return the names of a table's columns. Those of an array are x0, x1, and so on."""
    if isinstance(table, pd.DataFrame):
        return column_names(table)
    return [f"x{k}" for k in range(table.shape[1])]


def _entries(value: Any, many: Any = Iterable) -> list[Any]:
    """Read an option that takes nothing, one column, or several in a container of type ``many``."""
    if isinstance(value, many) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def as_columns(columns: Any) -> list[str | int]:
    """One name or position, or a collection of them, as a list that JSON can hold."""
    entries = _entries(columns, Collection)
    for entry in entries:
        if isinstance(entry, bool) or not isinstance(entry, str | Integral):
            raise InputError(
                "{entry!r} does not name a column. Pass names or positions of columns of X, in a "
                "list if there are several.",
                entry=entry,
            )
    return [str(entry) if isinstance(entry, str) else int(entry) for entry in entries]


def excluded_positions(exclude: object, names: list[str]) -> list[int]:
    """Return the positions of the columns that ``exclude`` gives by name or by position."""
    positions = set()
    for entry in _entries(exclude):
        if isinstance(entry, bool) or not isinstance(entry, str | Integral):
            raise InputError(f"exclude holds {entry!r}. Pass names or positions of columns of X.")
        if isinstance(entry, str):
            if not (named := columns_named(entry, names)):
                stems = [name.partition("=")[0] for name in names]
                hint = suggestion(entry, [*stems, *names]) or f" Use {listing(names)}."
                raise InputError(f"exclude names {entry!r}, which is not a column of X.{hint}")
            positions.update(named)
        elif 0 <= int(entry) < len(names):
            positions.add(int(entry))
        else:
            text = f"exclude has position {entry}, but X has {len(names)} column(s). Count from 0."
            raise InputError(text)
    return sorted(positions)


def columns_named(name: str, names: list[str]) -> list[int]:
    """Return the positions of a column and of any one-hot columns ``name=level`` made from it."""
    return [k for k, other in enumerate(names) if other == name or other.startswith(f"{name}=")]


def excluded_features(encoder: Encoder, exclude: Iterable[Any]) -> Ints:
    """Return the positions of the features that come from the excluded columns."""
    names = [column.name for column in encoder.columns]
    given = list(encoder.given or names)
    for column in as_columns(exclude):
        _check_one_meaning(given, column, "exclude")
    excluded = {given[k] for k in excluded_positions(exclude, given)}
    columns = [k for k, name in enumerate(names) if name in excluded]
    return np.flatnonzero(np.isin(encoder.owners, columns))


def column_position(encoder: Encoder, column: object, option: str) -> int:
    """Return the position of the one column that an option gives by name or by position."""
    names = [known.name for known in encoder.columns]
    given = list(encoder.given or names)
    _check_one_meaning(given, column, option)
    if isinstance(column, Integral) and 0 <= int(column) < len(given):
        column = given[int(column)]
    if isinstance(column, str) and column in names:
        return names.index(column)
    if column in given:
        text = "{option} names {column!r}, which is an attribute, so no feature. Leave it out."
        raise InputError(text, option=Option(option), column=column)
    raise InputError(
        "{option} names {column!r}, which is not a column of X.{hint}",
        option=Option(option),
        column=column,
        hint=suggestion(str(column), names) or f" Use one of {listing(names)}.",
    )


def _check_one_meaning(names: list[str], column: object, option: str) -> None:
    """Refuse a position that is also the label of another column."""
    if isinstance(column, Integral) and str(column) in names and names.index(str(column)) != column:
        raise InputError(
            "{option} has {column}, which counts as a position, but the column named {column} is "
            "elsewhere in X. Pass the name as text, such as {name!r}.",
            option=Option(option),
            column=int(column),
            name=str(column),
        )


def monotone_signs(encoder: Encoder, monotone: Mapping[Any, int]) -> Ints:
    """For each feature: +1 if the score may only rise with it, −1 if only fall, otherwise 0."""
    features, owner = encoder.plain_features, encoder.owners
    signs = np.zeros(len(features), dtype=np.intp)
    for name, sign in monotone.items():
        if name in features and len(encoder.columns[owner[features.index(name)]].features) == 1:
            k = features.index(name)
        else:
            position = column_position(encoder, name, "monotone")
            if (column := encoder.columns[position]).levels is not None:
                two = f", or name {column.features[0]!r}" if len(column.levels) == 2 else ""
                raise InputError(
                    "{monotone} names {name!r}, which holds categories and so has no order. "
                    "Code it as numbers{two}.",
                    name=column.name,
                    two=two,
                )
            k = int(np.searchsorted(owner, position))
        if signs[k] == -sign:
            text = "{monotone} gives {name!r} both directions. Keep one."
            raise InputError(text, name=features[k])
        signs[k] = sign
    return signs


def read_monotone(monotone: Any) -> dict[str | int, int]:
    """Validate ``monotone``, and return the sign that it gives to each column.

    A saved record gives a list of pairs, since JSON would turn a position into a name.
    """
    directions = {} if monotone is None else monotone
    pairs = list(directions.items()) if isinstance(directions, Mapping) else directions
    if not (isinstance(pairs, list) and all(map(_is_direction, pairs))):
        raise unusable(
            "monotone",
            monotone,
            "Give each column +1 if the score may only rise with it, or -1 if it may only fall.",
        )
    return {as_columns(column)[0]: int(sign) for column, sign in pairs}


def _is_direction(pair: Any) -> bool:
    if not (isinstance(pair, list | tuple) and len(pair) == 2):
        return False
    return isinstance(pair[0], str | Integral) and isinstance(pair[1], Real) and abs(pair[1]) == 1
