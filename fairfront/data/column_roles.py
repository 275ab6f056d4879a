"""The columns that an option names, such as ``exclude`` or ``monotone``."""

from collections.abc import Collection, Mapping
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


def as_columns(columns: Any, option: str = "An option") -> list[str | int]:
    """Read nothing, one name or position, or a collection of them, as a list that JSON can hold."""
    if isinstance(columns, str) or not isinstance(columns, Collection):
        columns = [] if columns is None else [columns]
    for entry in columns:
        if isinstance(entry, bool) or not isinstance(entry, str | Integral):
            text = "{option} holds {entry!r}. Pass names or positions of columns of {X}, in a list."
            raise InputError(text, option=option, entry=entry)
    return [str(entry) if isinstance(entry, str) else int(entry) for entry in columns]


def columns_named(name: str, names: list[str]) -> list[int]:
    """Return the positions of a column and of any one-hot columns ``name=level`` made from it."""
    return [k for k, other in enumerate(names) if other == name or other.startswith(f"{name}=")]


def _position(column: object, names: list[str], option: str) -> int:
    """Return the position of the one column that an option gives by name or by position."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    if not isinstance(column, Integral):
        stems = [name.partition("=")[0] for name in names]
        hint = suggestion(str(column), [*stems, *names]) or f" Use one of {listing(names)}."
        text = "{option} names {column!r}, which is not a column of {X}.{hint}"
        raise InputError(text, option=Option(option), column=column, hint=hint)
    if str(column) in names and names.index(str(column)) != column:
        text = (
            "{option} has {column}, which counts as a position, but the column named {column} is "
            "elsewhere in {X}. Pass the name as text, such as '{column}'."
        )
    elif not 0 <= int(column) < len(names):
        text = "{option} has position {column}, but {X} has {count} column(s). Count from 0."
    else:
        return int(column)
    raise InputError(text, option=Option(option), column=column, count=len(names))


def excluded_positions(exclude: object, names: list[str]) -> list[int]:
    """Return the positions of the columns that ``exclude`` gives, with their one-hot columns."""
    positions = set()
    for column in as_columns(exclude, "exclude"):
        named = columns_named(column, names) if isinstance(column, str) else []
        positions.update(named or [_position(column, names, "exclude")])
    return sorted(positions)


def excluded_columns(encoder: Encoder, exclude: object) -> list[int]:
    """Return the positions of the excluded columns among those that the encoder reads."""
    given = list(encoder.given or encoder.names)
    excluded = {given[k] for k in excluded_positions(exclude, given)}
    return [k for k, name in enumerate(encoder.names) if name in excluded]


def excluded_features(encoder: Encoder, exclude: object) -> Ints:
    """Return the positions of the features that come from the excluded columns."""
    return np.flatnonzero(np.isin(encoder.owners, excluded_columns(encoder, exclude)))


def column_position(encoder: Encoder, column: object, option: str) -> int:
    """Return the position, among those that the encoder reads, of a column that an option gives."""
    given = list(encoder.given or encoder.names)
    if (name := given[_position(column, given, option)]) not in encoder.names:
        text = "{option} names {column!r}, which is an attribute, so no feature. Leave it out."
        raise InputError(text, option=Option(option), column=name)
    return encoder.names.index(name)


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
                text = "{monotone} names {name!r}, which holds categories. Code it as numbers{two}."
                raise InputError(text, name=column.name, two=two)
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
    remedy = "Give each column +1 if the score may only rise with it, or -1 if it may only fall."
    try:
        signs = {} if monotone is None else dict(monotone)
    except (TypeError, ValueError):
        raise unusable("monotone", monotone, remedy) from None
    if not all(isinstance(sign, Real) and abs(sign) == 1 for sign in signs.values()):
        raise unusable("monotone", monotone, remedy)
    return dict(zip(as_columns(signs, "monotone"), map(int, signs.values()), strict=True))
