"""From the columns that a user names to the features that they became."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from fairfront.data.arrays import Ints
from fairfront.data.encoding import Encoder
from fairfront.data.exclusion import excluded_positions
from fairfront.data.wording import suggestion
from fairfront.errors import InputError, unusable
from fairfront.messages import Option, listing


def excluded_features(encoder: Encoder, exclude: Iterable[Any]) -> Ints:
    names = [column.name for column in encoder.columns]
    for column in as_columns(exclude):
        _check_one_meaning(names, column, "exclude")
    columns = excluded_positions(exclude, names)
    return np.flatnonzero(np.isin(encoder.owners, columns))


def column_position(encoder: Encoder, column: object, option: str) -> int:
    """Where the column is that an option gives by name or by position."""
    names = [own.name for own in encoder.columns]
    _check_one_meaning(names, column, option)
    if isinstance(column, Integral) and 0 <= int(column) < len(names):
        return int(column)
    if isinstance(column, str) and column in names:
        return names.index(column)
    raise InputError(
        "{option} names {column!r}, which is not a column of X.{hint}",
        option=Option(option),
        column=column,
        hint=suggestion(str(column), names) or f" Use one of {listing(names)}.",
    )


def _check_one_meaning(names: list[str], column: object, option: str) -> None:
    """A table's columns may be labelled by numbers that are not their positions."""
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
                two = f", or name {column.features[0]!r}" * (len(column.levels) == 2)
                raise InputError(
                    "{option} names {name!r}, which holds categories and so has no order. "
                    "Code it as numbers{two}.",
                    option=Option("monotone"),
                    name=column.name,
                    two=two,
                )
            k = int(np.searchsorted(owner, position))
        if signs[k] == -sign:
            raise InputError(
                "{option} gives {name!r} both directions. Keep one.",
                option=Option("monotone"),
                name=features[k],
            )
        signs[k] = sign
    return signs


def as_columns(given: Any) -> list[str | int]:
    """One name or position, or a collection of them, as a list that JSON can hold."""
    many = isinstance(given, Collection) and not isinstance(given, str)
    entries = list(given) if many else [given] * (given is not None)
    for entry in entries:
        if isinstance(entry, bool) or not isinstance(entry, str | Integral):
            raise InputError(
                "{entry!r} does not name a column. Pass names or positions of columns of X, in a "
                "list if there are several.",
                entry=entry,
            )
    return [str(entry) if isinstance(entry, str) else int(entry) for entry in entries]


def read_monotone(monotone: Any) -> dict[str | int, int]:
    """A record gives a list of pairs, since JSON would turn a position into a name."""
    given = {} if monotone is None else monotone
    pairs = list(given.items()) if isinstance(given, Mapping) else given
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
