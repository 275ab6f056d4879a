"""The columns of ``X`` that a search may not read."""

import difflib
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.arrays import Floats, Ints, Matrix
from fairfront.data.columns import column_names
from fairfront.data.containers import listing
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError

# Rows compared at a time. The first slab rules out nearly every feature.
_SLAB = 4096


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


def group_recodings(sample: Sample) -> list[int]:
    """The columns with a feature that the group alone decides. Uncertain groups decide none."""
    blocks = sample.blocks()
    if any(block.cells.nnz > len(block.index) for block in blocks):
        return []
    return _recodings(sample, blocks, [block.cells.indices // 2 for block in blocks])


def group_notes(sample: Sample) -> list[str]:
    if sample.encoder.use_group or not sample.rows.in_memory:
        return []
    if not (found := group_recodings(sample)):
        return []
    names = listing(sample.encoder.columns[k].name for k in found)
    return [
        f"X holds the group, as {names}. The models can read it there, so they are not "
        "group-blind unless you drop it."
    ]


def label_recodings(sample: Sample) -> list[int]:
    """The columns with a feature that the label alone decides."""
    blocks = sample.blocks()
    return _recodings(sample, blocks, [np.asarray(b.positive > 0, np.intp) for b in blocks])


def _recodings(sample: Sample, blocks: list[Block], classes: list[Ints]) -> list[int]:
    """The columns with a feature that varies, but never within a class of rows.

    One such level of a text column counts for the whole, since the other levels sum to 1 less it.
    """
    owners = [k for k, column in enumerate(sample.encoder.columns) for _ in column.features]
    live = np.arange(len(owners))
    examples: dict[int, Floats] = {}
    for block, own in zip(blocks, classes, strict=True):
        found, rows = np.unique(own, return_index=True)
        examples |= zip(found.tolist(), _features(block.X.take(rows), live), strict=True)
    known = sorted(examples)
    expected = np.array([examples[k] for k in known])
    live = live[(expected != expected[0]).any(axis=0)]
    for block, own in zip(blocks, classes, strict=True):
        for start in range(0, len(own), _SLAB):
            if not len(live):
                return []
            slab = slice(start, start + _SLAB)
            wanted = expected[np.ix_(np.searchsorted(known, own[slab]), live)]
            live = live[(_features(block.X.take(slab), live) == wanted).all(axis=0)]
    return sorted({owners[k] for k in live})


def _features(X: Matrix, at: Ints) -> Floats:
    """The features at some rising positions, without making the others dense."""
    dense, sparse = np.isin(X.dense_at, at), np.isin(X.sparse_at, at)
    places = np.searchsorted(at, X.dense_at[dense]), np.searchsorted(at, X.sparse_at[sparse])
    return Matrix(X.dense[:, dense], X.sparse[:, sparse], *places).toarray()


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
    folded = {name.casefold(): name for name in [*stems, *names]}
    nearest = difflib.get_close_matches(entry.casefold(), folded, n=1)
    hint = f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"Use {listing(names)}."
    raise InputError(f"exclude names {entry!r}, which is not a column of X. {hint}")
