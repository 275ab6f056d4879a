"""Conditioning: the ranges of a matrix's columns, their packing, and a basis of their span."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix

# A column is held sparse when it leaves its usual value in no more than this share of the rows.
_SPARSE_SHARE = 0.2
# A range of this many units in the last place is rounding, as between 0.3 and 0.1 + 0.2.
_CONSTANT = 16
_FIRST_ROWS = 64

# A column is weak when less than this share of its mean square is its own.
_WEAK = 1e-4


@dataclass(frozen=True)
class Profile:
    """For each feature: its ends, its weighted mean, and whether it takes only its ends."""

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

    def merge(self, other: "Profile") -> "Profile":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        ends = np.array([self.low, self.high, other.low, other.high])
        pure = ((ends == low) | (ends == high) | np.isinf(ends)).all(axis=0)
        return Profile(
            low,
            high,
            self.mean + other.mean,
            self.two_valued & other.two_valued & pure,
            self.filled + other.filled,
            self.came_sparse,
        )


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
        stays, goes = ~self.sparse[X.dense_at], self.sparse[X.sparse_at]
        dense, sparse = X.dense, X.sparse
        if not stays.all():
            flags = (X.dense != self.shift[X.dense_at]) & ~stays
            rows, columns = np.divmod(np.flatnonzero(flags), flags.shape[1])
            starts = np.searchsorted(rows, np.arange(len(X) + 1))
            columns = (np.cumsum(~stays) - 1)[columns]
            shape = (len(X), int((~stays).sum()))
            flagged = sp.csr_array(
                (np.ones(len(rows)), columns.astype(np.int32), starts.astype(np.int32)), shape=shape
            )
            dense = np.ascontiguousarray(dense[:, stays])
        if not goes.all():
            dense = np.hstack([dense, sparse[:, ~goes].toarray()])
            sparse = sparse[:, goes]
        dense_at = np.concatenate([X.dense_at[stays], X.sparse_at[~goes]])
        sparse_at = X.sparse_at[goes]
        if (self.unit[sparse_at] != 1).any():
            sparse = sparse @ sp.diags_array(1 / self.unit[sparse_at])
        if not stays.all():
            sparse = sp.hstack([sparse, flagged], format="csr")
            sparse_at = np.concatenate([sparse_at, X.dense_at[~stays]])
        if self.shift[dense_at].any() or (self.unit[dense_at] != 1).any():
            dense = dense - self.shift[dense_at]
            dense /= self.unit[dense_at]
        return Matrix(dense, sparse, dense_at, sparse_at)


def widen(X: Matrix, extra: Floats) -> Matrix:
    return Matrix.join([X, Matrix.of(X.affine(extra))]) if extra.shape[1] else X


def regress(gram: Floats, base: Ints, products: Floats) -> Floats:
    """Coefficients on the base columns, for values with these products with all columns."""
    scale = np.sqrt(np.diag(gram)[base])[:, None]
    factor = linalg.cho_factor(gram[np.ix_(base, base)] / scale / scale.T)
    out = np.zeros(products.shape)
    out[base] = linalg.cho_solve(factor, products[base] / scale) / scale
    return out


def residual_coefficients(gram: Floats, base: Ints, columns: Ints) -> Floats:
    """Coefficients of each column's residual on the base columns."""
    return np.eye(len(gram))[:, columns] - regress(gram, base, gram[:, columns])


def independent_columns(gram: Floats, base: Ints, candidates: Ints) -> Ints:
    """The base columns, then as many candidates as are not weak."""
    if not len(candidates):
        return base
    scale = np.sqrt(np.diag(gram)[candidates])
    left = gram[candidates] @ residual_coefficients(gram, base, candidates) / np.outer(scale, scale)
    if left.diagonal().max() <= _WEAK:  # LAPACK always takes its first pivot
        return base
    _, pivots, rank, _ = linalg.lapack.dpstrf(left, tol=_WEAK)
    return np.concatenate([base, np.sort(candidates[pivots[:rank] - 1])])


def orthonormalise(gram: Floats, sparse: Ints, dense: Ints) -> Floats:
    kept = np.zeros((len(gram), len(sparse)))
    kept[sparse, np.arange(len(sparse))] = 1 / np.sqrt(np.diag(gram)[sparse])
    if not len(dense):
        return kept
    rest = residual_coefficients(gram, sparse, dense) / np.sqrt(np.diag(gram)[dense])
    lower = linalg.cholesky(rest.T @ gram @ rest, lower=True)
    return np.hstack([kept, linalg.solve_triangular(lower, rest.T, lower=True).T])
