"""Boosted trees as plain arrays, so that scoring needs NumPy alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairfront.data.arrays import Floats, Ints, Matrix
from fairfront.hypotheses.learners.records import Record, pack, require, unpack

LEAVES = 12
# Rows at a time: a byte for each tree and row then stays in the cache.
_SLAB = 1024


class ForestRecord(Record):
    """Base64 of little-endian arrays, as named in :class:`Forest`."""

    trees: int
    features: str
    thresholds: str
    parents: str
    tests: str
    values: str
    counts: str


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose values add up to a logit.

    A row starts in leaf 0. Split ``k`` moves it from leaf ``parents[k]`` to the new leaf ``k + 1``
    if it passes test ``tests[k]``, which is ``x[features[test]] > thresholds[test]``. A small tree
    is filled up with splits whose parent is ``LEAVES``, where no row is. No such arrays can loop.

    Attributes
    ----------
    features, thresholds : shape (n_tests,)
    parents, tests : shape (n_trees, LEAVES - 1)
    values, counts : shape (n_trees, LEAVES)
        Each leaf's value, and its number of training rows.
    """

    features: Ints
    thresholds: Floats
    parents: NDArray[np.uint8]
    tests: Ints
    values: Floats
    counts: Floats

    @cached_property
    def _used(self) -> tuple[Ints, Ints]:
        return np.unique(self.features, return_inverse=True)

    def logit(self, X: Matrix) -> Floats:
        out = np.zeros(len(X))
        used, place = self._used
        first = np.arange(len(self.values))[:, None] * LEAVES
        for start in range(0, len(X), _SLAB):
            columns = _columns(X.take(slice(start, start + _SLAB)), used)
            passed = columns[place] > self.thresholds[:, None]
            leaf = np.zeros((len(self.values), columns.shape[1]), dtype=np.uint8)
            for k in range(LEAVES - 1):
                moves = (leaf == self.parents[:, k, None]) & passed[self.tests[:, k]]
                np.maximum(leaf, moves.view(np.uint8) * np.uint8(k + 1), out=leaf)
            out[start : start + _SLAB] = self.values.take(first + leaf).sum(axis=0)
        return out

    def record(self) -> ForestRecord:
        arrays = {name: pack(getattr(self, name), dtype) for name, dtype in _TYPES.items()}
        return ForestRecord(trees=len(self.values), **arrays)

    @classmethod
    def read(cls, record: ForestRecord, width: int) -> Self:
        require(0 < record.trees < len(record.values), "the number of trees is wrong")

        def array(name: str, *shape: int) -> NDArray[Any]:
            return unpack(getattr(record, name), _TYPES[name], shape, f"the trees' {name}")

        features = array("features", -1).astype(np.intp)
        parents = array("parents", record.trees, LEAVES - 1)
        tests = array("tests", record.trees, LEAVES - 1).astype(np.intp)
        require((features < max(width, 1)).all(), "a tree reads a feature that does not exist")
        require((tests < len(features)).all(), "a tree has a test that does not exist")
        valid = (parents <= np.arange(LEAVES - 1)) | (parents == LEAVES)
        require(valid.all(), "a tree splits a leaf that does not exist")
        values, counts = (
            array(n, record.trees, LEAVES).astype(float) for n in ("values", "counts")
        )
        return cls(features, array("thresholds", len(features)), parents, tests, values, counts)


_TYPES = {
    "features": "<u2",
    "thresholds": "<f8",
    "parents": "u1",
    "tests": "<u2",
    "values": "<f4",
    "counts": "<u4",
}


def _columns(X: Matrix, wanted: Ints) -> Floats:
    """Some features, in rising order, one to a row."""
    out = np.zeros((len(wanted), len(X)))
    dense, sparse = np.isin(X.dense_at, wanted), np.isin(X.sparse_at, wanted)
    out[np.searchsorted(wanted, X.dense_at[dense])] = X.dense[:, dense].T
    if sparse.any():
        out[np.searchsorted(wanted, X.sparse_at[sparse])] = X.sparse[:, sparse].toarray().T
    return out
