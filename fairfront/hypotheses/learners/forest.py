"""Boosted trees as plain arrays, so that scoring needs NumPy alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairfront.data.arrays import Floats, Ints, Matrix
from fairfront.hypotheses.learners.records import Record, pack, unpack
from fairfront.hypotheses.records import require

LEAVES = 12
# Rows, and trees whose values are looked up, at a time. The work then stays in the cache.
_SLAB, _TREES = 4096, 8
# The leaves whose numbers have each binary digit, the highest first.
_DIGITS = [np.flatnonzero(np.arange(LEAVES) & value) for value in (8, 4, 2, 1)]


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
    def _used(self) -> Ints:
        return np.unique(self.features)

    @cached_property
    def _tests_by_feature(self) -> list[Ints]:
        return [np.flatnonzero(self.features == k) for k in self._used]

    def logit(self, X: Matrix) -> Floats:
        out = np.zeros(len(X))
        first = np.arange(len(self.values))[:, None] * LEAVES
        for start in range(0, len(X), _SLAB):
            rows = X.take(slab := slice(start, start + _SLAB))
            leaf = self._leaves(self._passed(rows), len(rows))
            for trees in (slice(t, t + _TREES) for t in range(0, len(leaf), _TREES)):
                out[slab] += self.values.take(first[trees] + leaf[trees]).sum(axis=0)
        return out

    def _passed(self, X: Matrix) -> NDArray[np.uint8]:
        """For each test, the rows that pass it, as bits."""
        passed = np.empty((len(self.features), -(-len(X) // 8)), dtype=np.uint8)
        for column, tests in zip(_columns(X, self._used), self._tests_by_feature, strict=True):
            passed[tests] = np.packbits(column > self.thresholds[tests, None], axis=1)
        return passed

    def _leaves(self, passed: NDArray[np.uint8], n_rows: int) -> NDArray[np.uint8]:
        """Each row's leaf in each tree. Sets of rows are bits, so eight rows move at a time."""
        trees = np.arange(len(self.values))
        members = np.zeros((LEAVES + 1, len(trees), passed.shape[1]), dtype=np.uint8)
        members[0] = 255
        for k, (parents, tests) in enumerate(zip(self.parents.T, self.tests.T, strict=True)):
            members[k + 1] = members[parents, trees] & passed[tests]
            members[parents, trees] ^= members[k + 1]
        leaf = np.zeros((len(trees), n_rows), dtype=np.uint8)
        for digit in _DIGITS:
            leaf += leaf
            leaf += np.unpackbits(np.bitwise_or.reduce(members[digit]), axis=1, count=n_rows)
        return leaf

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
