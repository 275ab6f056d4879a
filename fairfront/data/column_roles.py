"""Columns with a special role: those that an option names, and copies of the group or label."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.columns import column_names
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError, Note, Option, unusable
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix
from fairfront.text import listing, suggestion

# Rows compared at a time. The first slab rules out nearly every feature.
_SLAB = 1024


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


def group_recodings(sample: Sample) -> list[int]:
    """The columns with a feature that the group alone decides. Uncertain groups decide none."""
    return _recodings(sample, _groups)


def label_recodings(sample: Sample) -> list[int]:
    """The columns with a feature that the label alone decides."""
    return _recodings(sample, lambda block: np.asarray(block.positive > 0, np.intp))


def group_notes(sample: Sample) -> list[Note]:
    if sample.encoder.use_group or not (found := group_recodings(sample)):
        return []
    text = (
        "{X} holds the group, as {columns}. The models can read it there, so they are not "
        "group-blind unless you drop it."
    )
    names = [sample.encoder.columns[k].name for k in found]
    return [Note.warning("group_among_features", text, columns=names)]


def _groups(block: Block) -> Ints | None:
    return None if block.cells.nnz > len(block.index) else block.cells.indices // 2


@dataclass(frozen=True)
class _Steady:
    """The features that never vary within a class of rows, and one row of each class."""

    features: Bools
    examples: dict[int, Floats]

    @classmethod
    def of(cls, classify: Callable[[Block], Ints | None], width: int, block: Block) -> "_Steady":
        if (classes := classify(block)) is None:
            return cls(np.zeros(width, dtype=bool), {})
        live = np.arange(width)
        found, rows, own = np.unique(classes, return_index=True, return_inverse=True)
        expected = _features(block.X.take(rows), live)
        for start in range(0, len(own), _SLAB):
            if not len(live):
                break
            slab = slice(start, start + _SLAB)
            wanted = expected[np.ix_(own[slab], live)]
            live = live[(_features(block.X.take(slab), live) == wanted).all(axis=0)]
        examples = dict(zip(found.tolist(), expected, strict=True))
        return cls(np.isin(np.arange(width), live), examples)

    def merge(self, other: "_Steady") -> "_Steady":
        features = self.features & other.features
        for k in self.examples.keys() & other.examples.keys():
            features &= self.examples[k] == other.examples[k]
        return _Steady(features, self.examples | other.examples)


def _recodings(sample: Sample, classify: Callable[[Block], Ints | None]) -> list[int]:
    """The columns with a feature that varies, but never within a class of rows. One pass.

    One such level of a text column counts for the whole, since the other levels sum to 1 less it.
    """
    owners = sample.encoder.owners
    steady = sample.rows.fold(partial(_Steady.of, classify, len(owners)), _Steady.merge)
    varies = (sample.profile.low < sample.profile.high)[: len(owners)]
    return sorted(set(owners[steady.features & varies].tolist()))


def _features(X: Matrix, at: Ints) -> Floats:
    """The features at some rising positions, without making the others dense."""
    dense, sparse = np.isin(X.dense_at, at), np.isin(X.sparse_at, at)
    places = np.searchsorted(at, X.dense_at[dense]), np.searchsorted(at, X.sparse_at[sparse])
    return Matrix(X.dense[:, dense], X.sparse[:, sparse], *places).toarray()
