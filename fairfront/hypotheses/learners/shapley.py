"""LightGBM's contributions of each feature to a forest, from the saved arrays alone.

They are the Shapley values of Lundberg, Erion and Lee (arXiv 1802.03888), in which a feature that
is left out follows the training rows down each branch. A leaf is then a product of one factor for
each feature, and Shapley's weights are an integral of that product, which quadrature gives exactly.
Rows that pass the same tests of a tree share its values, so those are worked out once.
"""

import numpy as np

from fairfront.data.arrays import Floats, Ints
from fairfront.hypotheses.learners.forest import LEAVES, Forest

_BITS = 1 << np.arange(LEAVES - 1)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(LEAVES // 2)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2
# Added to each leaf's rows, so that no branch has a share of exactly zero.
_TRACE = 1e-12


def expected_logit(forest: Forest) -> float:
    """The mean over the training rows, from which the contributions are measured."""
    counts = forest.counts + _TRACE
    return float(((forest.values * counts).sum(axis=1) / counts.sum(axis=1)).sum())


def contributions(forest: Forest, columns: Floats) -> Floats:
    """Features by rows, as ``columns`` is. Each row's add up to its logit less the expected one."""
    out = np.zeros_like(columns)
    passed = columns[forest.features] > forest.thresholds[:, None]
    table = np.empty((LEAVES - 1, 2 ** (LEAVES - 1)))
    for t, sides in enumerate(_sides(forest)):
        if not len(splits := np.flatnonzero(sides.any(axis=0))):
            continue
        tests = forest.tests[t, splits]
        patterns = _BITS[: len(tests)] @ passed[tests]
        seen = np.flatnonzero(np.bincount(patterns))
        features, owner = np.unique(forest.features[tests], return_inverse=True)
        own = _of_tree(sides[:, splits], owner, forest.values[t], forest.counts[t] + _TRACE, seen)
        table[: len(features), seen] = own.T
        out[features] += table[: len(features)].take(patterns, axis=1)
    return out


def _sides(forest: Forest) -> Ints:
    """Trees by leaves by splits: +1 if the leaf needs the test passed, −1 if failed, else 0."""
    sides = np.zeros((len(forest.values), LEAVES, LEAVES - 1), dtype=np.intp)
    for k, parents in enumerate(forest.parents.T):
        trees = np.flatnonzero(parents < LEAVES)
        sides[trees, k + 1] = sides[trees, parents[trees]]
        sides[trees, k + 1, k], sides[trees, parents[trees], k] = 1, -1
    return sides


def _of_tree(sides: Ints, owner: Ints, values: Floats, counts: Floats, patterns: Ints) -> Floats:
    """Patterns of passed tests by the tree's features. ``owner`` is each split's feature."""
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
