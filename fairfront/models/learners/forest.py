"""Boosted trees as plain arrays: their scores, their Shapley values and their saved record.

All of it needs NumPy alone, so a saved model can be used without LightGBM.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from fairfront.linalg.matrix import Floats, Ints, Matrix
from fairfront.models.records import Record, require, saved_as_base64

LEAVES = 12  # in every tree; saved forests depend on it
# Rows, and trees whose values are looked up, at a time. The work then stays in the cache.
_SLAB, _TREES = 4096, 8
# The leaves whose numbers have each binary digit, the highest first.
_DIGITS = [np.flatnonzero(np.arange(LEAVES) & value) for value in (8, 4, 2, 1)]

# A bit for each split of a tree, so that the tests which a row passes make one integer.
_BITS = 1 << np.arange(LEAVES - 1)
# Gauss–Legendre quadrature on [0, 1], which is exact up to the degree LEAVES − 1.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(LEAVES // 2)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2
# Added to each leaf's rows, so that no branch has a share of exactly zero.
_TRACE = 1e-12


def misplaced(edges: Floats, passes: Callable[[Floats, Floats], Any]) -> Floats:
    """For each edge, the float32 that lies on one side of it but prints on the other; or NaN.

    A float32 0.7 is 0.69999999, and so falls short of a cut at 0.7. Only the float32 nearest to an
    edge can do that. Past 2²⁴ it could not be told from a whole number, and is left alone.
    """
    nearest = np.where(np.abs(edges) < 2**24, edges, np.nan).astype(np.float32)
    stored, printed = nearest.astype(float), nearest.astype(str).astype(float)
    return np.where(passes(stored, edges) != passes(printed, edges), stored, np.nan)


class Forest(Record):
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

    trees: int
    features: Annotated[Ints, saved_as_base64("<u2", -1)]
    thresholds: Annotated[Floats, saved_as_base64("<f8", -1)]
    parents: Annotated[Ints, saved_as_base64("u1", -1, LEAVES - 1)]
    tests: Annotated[Ints, saved_as_base64("<u2", -1, LEAVES - 1)]
    values: Annotated[Floats, saved_as_base64("<f4", -1, LEAVES)]
    counts: Annotated[Ints, saved_as_base64("<u4", -1, LEAVES)]

    def check(self, width: int) -> None:
        """Refuse saved arrays that are no forest on ``width`` features."""
        lengths = set(map(len, (self.parents, self.tests, self.values, self.counts)))
        require(self.trees > 0 and lengths == {self.trees}, "the number of trees is wrong")
        require(len(self.thresholds) == len(self.features), "the number of thresholds is wrong")
        require((self.features < max(width, 1)).all(), "a tree reads a feature that does not exist")
        require((self.tests < len(self.features)).all(), "a tree has a test that does not exist")
        valid = (self.parents <= np.arange(LEAVES - 1)) | (self.parents == LEAVES)
        require(valid.all(), "a tree splits a leaf that does not exist")

    @cached_property
    def _tests_by_feature(self) -> dict[int, Ints]:
        """The tests of each feature that has any, in rising order of the features."""
        return {k: np.flatnonzero(self.features == k) for k in np.unique(self.features)}

    @cached_property
    def _misplaced(self) -> Floats:
        return misplaced(self.thresholds, np.greater)

    def passes(self, values: Floats, tests: Ints | slice) -> NDArray[np.bool_]:
        """Tests by rows: whether each value is over the threshold. A float32 counts as printed."""
        over = values > self.thresholds[tests, None]
        return np.asarray(over ^ (values == self._misplaced[tests, None]))

    def logit(self, X: Matrix) -> Floats:
        """For each row, the sum over the trees of its leaf's value."""
        out = np.zeros(len(X))
        first = np.arange(self.trees)[:, None] * LEAVES
        for slab, rows in X.slabs(_SLAB):
            leaf = self._leaves(self._passed(rows), len(rows))
            for trees in (slice(t, t + _TREES) for t in range(0, len(leaf), _TREES)):
                out[slab] += self.values.take(first[trees] + leaf[trees]).sum(axis=0)
        return out

    def _passed(self, X: Matrix) -> NDArray[np.uint8]:
        """For each test, the rows that pass it, as bits."""
        passed = np.empty((len(self.features), -(-len(X) // 8)), dtype=np.uint8)
        columns = _columns(X, np.fromiter(self._tests_by_feature, np.intp))
        for column, tests in zip(columns, self._tests_by_feature.values(), strict=True):
            passed[tests] = np.packbits(self.passes(column, tests), axis=1)
        return passed

    def _leaves(self, passed: NDArray[np.uint8], n_rows: int) -> NDArray[np.uint8]:
        """Each row's leaf in each tree. Sets of rows are bits, so eight rows move at a time."""
        trees = np.arange(self.trees)
        members = np.zeros((LEAVES + 1, len(trees), passed.shape[1]), dtype=np.uint8)
        members[0] = 255
        for k, (parents, tests) in enumerate(zip(self.parents.T, self.tests.T, strict=True)):
            members[k + 1] = members[parents, trees] & passed[tests]
            members[parents, trees] ^= members[k + 1]
        leaf = np.zeros((len(trees), n_rows), dtype=np.uint8)
        # Build each row's leaf number one binary digit at a time.
        for digit in _DIGITS:
            leaf += leaf
            leaf += np.unpackbits(np.bitwise_or.reduce(members[digit]), axis=1, count=n_rows)
        return leaf


def _columns(X: Matrix, wanted: Ints) -> Floats:
    """The ``wanted`` features, which are in rising order, as the rows of a dense array."""
    out = np.zeros((len(wanted), len(X)))
    dense, sparse = np.isin(X.dense_at, wanted), np.isin(X.sparse_at, wanted)
    out[np.searchsorted(wanted, X.dense_at[dense])] = X.dense[:, dense].T
    if sparse.any():
        out[np.searchsorted(wanted, X.sparse_at[sparse])] = X.sparse[:, sparse].toarray().T
    return out


def expected_logit(forest: Forest) -> float:
    """The mean logit of the training rows, from which the contributions are measured."""
    counts = forest.counts + _TRACE
    return float(((forest.values * counts).sum(axis=1) / counts.sum(axis=1)).sum())


def contributions(forest: Forest, columns: Floats) -> Floats:
    """Each feature's Shapley value in each row's logit, as LightGBM defines it.

    These are the values of Lundberg, Erion and Lee (arXiv 1802.03888), in which a feature that is
    left out follows the training rows down each branch. Rows that pass the same tests of a tree
    share its values, so those are worked out once for each pattern of passes.

    ``columns`` and the result both have shape (n_features, n_rows). A row's values add up to its
    logit less :func:`expected_logit`.
    """
    out = np.zeros_like(columns)
    passed = forest.passes(columns[forest.features], slice(None))
    table = np.empty((LEAVES - 1, 2 ** (LEAVES - 1)))
    for t, sides in enumerate(_sides(forest)):
        if not len(splits := np.flatnonzero(sides.any(axis=0))):
            continue
        tests = forest.tests[t, splits]
        patterns = _BITS[: len(tests)] @ passed[tests]
        seen = np.flatnonzero(np.bincount(patterns))
        features, owner = np.unique(forest.features[tests], return_inverse=True)
        values, counts = forest.values[t], forest.counts[t] + _TRACE
        table[: len(features), seen] = _shapley(sides[:, splits], owner, values, counts, seen).T
        out[features] += table[: len(features)].take(patterns, axis=1)
    return out


def _sides(forest: Forest) -> Ints:
    """Trees by leaves by splits: +1 if the leaf needs the test passed, −1 if failed, else 0."""
    sides = np.zeros((forest.trees, LEAVES, LEAVES - 1), dtype=np.intp)
    for k, parents in enumerate(forest.parents.T):
        trees = np.flatnonzero(parents < LEAVES)
        sides[trees, k + 1] = sides[trees, parents[trees]]
        sides[trees, k + 1, k], sides[trees, parents[trees], k] = 1, -1
    return sides


def _shapley(sides: Ints, owner: Ints, values: Floats, counts: Floats, patterns: Ints) -> Floats:
    """One tree's Shapley values, by pattern of passed tests and by feature of the tree.

    ``owner`` is each split's feature. The share of a row that reaches a leaf is a product with one
    factor for each feature: 0 or 1 if the feature is known, and the training rows' share if it is
    left out. Shapley's weighted sum over subsets is then an integral over [0, 1], as the other
    factors move together from left out to known. Quadrature gives it exactly.
    """
    passing = counts @ (sides > 0) / (counts @ (sides != 0))
    branch = np.where(sides > 0, passing, np.where(sides < 0, 1 - passing, 1))
    reads = owner[:, None] == np.arange(owner.max() + 1)
    # By leaf and feature: the share of rows that reach it if the feature is left out, or known.
    left_out = np.where(reads, np.maximum(branch, _TRACE)[:, :, None], 1).prod(axis=1)
    bits = _BITS[: len(owner), None] * reads
    change = ((patterns[:, None, None] & (np.abs(sides) @ bits)) == (sides > 0) @ bits) - left_out
    factors = left_out + _NODES[:, None, None, None] * change
    whole = factors.prod(axis=-1, keepdims=True) * values[:, None]
    return np.asarray((np.tensordot(_WEIGHTS, whole / factors, 1) * change).sum(axis=1))
