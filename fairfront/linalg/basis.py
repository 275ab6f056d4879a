"""Conditioning of features: what is known of each column, and how it is shifted and scaled.

:mod:`fairfront.data.basis` builds a basis of their span from the packed columns.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse as sp

from fairfront.linalg.matrix import Bools, Floats, Matrix

# A column is held sparse when it leaves its usual value in no more than this share of the rows.
_SPARSE_SHARE = 0.2
# A range of this many units in the last place is rounding, as between 0.3 and 0.1 + 0.2.
_CONSTANT = 16
# Enough rows to show that a continuous column takes more than two values.
_FIRST_ROWS = 64


@dataclass(frozen=True)
class Profile:
    """For each feature: its range, its weighted mean, and whether it takes only its two ends.

    Weights are shares of the whole sample, so the profiles of its parts add up to its own.
    """

    low: Floats
    high: Floats
    mean: Floats
    two_valued: Bools
    filled: Floats  # weighted share of stored entries: 1 for a dense column
    came_sparse: Bools

    @classmethod
    def of(cls, X: Matrix, weight: Floats) -> "Profile":
        low, high = X.reach() * [[-1], [1]]
        two_valued, came_sparse = np.zeros((2, X.width), dtype=bool)
        came_sparse[X.sparse_at] = True
        least, most = low[X.dense_at], high[X.dense_at]
        # The first rows rule out continuous columns cheaply.
        pure = _at_ends(X.dense[:_FIRST_ROWS], least, most)
        two_valued[X.dense_at] = _at_ends(X.dense, least, most) if pure.any() else pure
        filled = np.full(X.width, weight.sum())
        filled[X.sparse_at] = weight @ (X.sparse != 0)
        mean = X.sums(weight[None])[0, 1:]
        return cls(low, high, mean, two_valued, filled, came_sparse)

    def __add__(self, other: "Profile") -> "Profile":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        ends = np.array([self.low, self.high, other.low, other.high])
        pure = ((ends == low) | (ends == high) | np.isinf(ends)).all(axis=0)
        two_valued = self.two_valued & other.two_valued & pure
        mean, filled = self.mean + other.mean, self.filled + other.filled
        return Profile(low, high, mean, two_valued, filled, self.came_sparse)


def _at_ends(values: Floats, low: Floats, high: Floats) -> Bools:
    return np.asarray(((values == low) | (values == high)).all(axis=0))


@dataclass(frozen=True)
class Packing:
    """Features as the passes hold them: ``(x - shift) / unit``, sparse where that is mostly 0.

    Ordinary dense columns have shift 0 and unit 1, so they are not copied.
    """

    shift: Floats
    unit: Floats
    sparse: Bools
    constant: Bools

    @classmethod
    def of(cls, profile: Profile) -> "Packing":
        """Choose each column's shift and unit, and whether it is held sparse."""
        low, high = profile.low, profile.high
        span = high - low
        last_place = np.spacing(np.maximum(np.abs(low), np.abs(high)))
        # Rounding does not move a number by as much as 1, unless that is less than its last place.
        constant = (span <= _CONSTANT * last_place) & ((span < 1) | (last_place > 1))
        span = np.where(constant, 1.0, span)
        high_share = (profile.mean - low) / span
        flag = profile.two_valued & (np.minimum(high_share, 1 - high_share) <= _SPARSE_SHARE)
        sparse = flag | (profile.came_sparse & (profile.filled <= _SPARSE_SHARE))
        # Far from zero, as years and timestamps are, squares would lose the variation.
        far = np.minimum(np.abs(low), np.abs(high)) > 2 * span
        shift = np.where(far | flag | constant, low, 0.0)
        unit = np.where(flag | (np.abs(np.log10(span)) > 50), span, 1.0)
        flip = flag & (high_share > 0.5) & ~constant
        return cls(np.where(flip, high, shift), np.where(flip, -unit, unit), sparse, constant)

    def pack(self, X: Matrix) -> Matrix:
        """Shift and scale the columns, and move each to the dense or the sparse part."""
        stays_dense, stays_sparse = ~self.sparse[X.dense_at], self.sparse[X.sparse_at]
        dense, sparse = X.dense, X.sparse
        if not stays_dense.all():
            # These columns become 0/1. SciPy's own conversion takes twice as long.
            flags = (X.dense != self.shift[X.dense_at]) & ~stays_dense
            rows, columns = np.divmod(np.flatnonzero(flags), flags.shape[1])
            starts = np.searchsorted(rows, np.arange(len(X) + 1)).astype(np.int32)
            columns = (np.cumsum(~stays_dense, dtype=np.int32) - 1)[columns]
            shape = (len(X), int((~stays_dense).sum()))
            flagged = sp.csr_array((np.ones(len(rows)), columns, starts), shape=shape)
            dense = np.ascontiguousarray(dense[:, stays_dense])
        if not stays_sparse.all():
            dense = np.hstack([dense, sparse[:, ~stays_sparse].toarray()])
            sparse = sparse[:, stays_sparse]
        dense_at = np.concatenate([X.dense_at[stays_dense], X.sparse_at[~stays_sparse]])
        sparse_at = X.sparse_at[stays_sparse]
        if (self.unit[sparse_at] != 1).any():
            sparse = sparse @ sp.diags_array(1 / self.unit[sparse_at])
        if not stays_dense.all():
            sparse = sp.hstack([sparse, flagged], format="csr")
            sparse_at = np.concatenate([sparse_at, X.dense_at[~stays_dense]])
        if self.shift[dense_at].any() or (self.unit[dense_at] != 1).any():
            dense = dense - self.shift[dense_at]
            dense /= self.unit[dense_at]
        return Matrix(dense, sparse, dense_at, sparse_at)


def widen(X: Matrix, extra: Floats) -> Matrix:
    """Append the columns ``[1, X] @ extra`` to ``X``."""
    return Matrix.join([X, Matrix.of(X.affine(extra))]) if extra.shape[1] else X
