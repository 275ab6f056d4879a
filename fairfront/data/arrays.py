"""Array types, and a matrix that keeps its sparse columns sparse."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse as sp

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a SciPy sparse array; SciPy ships no types

# Rows at a time in a dense product: the scaled copy then stays in the cache.
_SLAB = 4096


def to_dense(values: Sparse) -> Floats:
    """The values as an ordinary array."""
    return np.asarray(values.toarray() if sp.issparse(values) else values)


def scale_rows(matrix: Sparse, factors: Floats) -> Sparse:
    """``diag(factors) @ matrix`` for CSR, without a sparse product."""
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


@dataclass(frozen=True)
class Matrix:
    """Rows by columns, held as a dense part and a CSR part.

    ``dense_at`` and ``sparse_at`` give the position of each part's columns in the whole.
    """

    dense: Floats
    sparse: Sparse
    dense_at: Ints
    sparse_at: Ints

    @classmethod
    def of(cls, values: Floats | Sparse) -> Self:
        """Wrap a dense or a sparse array, without copying it."""
        n, p = values.shape
        if sp.issparse(values):
            return cls(np.empty((n, 0)), sp.csr_array(values), np.arange(0), np.arange(p))
        return cls(values, sp.csr_array((n, 0)), np.arange(p), np.arange(0))

    @classmethod
    def join(cls, parts: list["Matrix"]) -> Self:
        """Set matrices side by side."""
        starts = np.cumsum([0] + [part.width for part in parts])
        placed = list(zip(parts, starts, strict=False))
        return cls(
            np.hstack([part.dense for part in parts]),
            sp.hstack([part.sparse for part in parts], format="csr"),
            np.concatenate([part.dense_at + start for part, start in placed]),
            np.concatenate([part.sparse_at + start for part, start in placed]),
        )

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        return len(self.dense_at) + len(self.sparse_at)

    def take(self, rows: Ints | slice) -> "Matrix":
        return Matrix(self.dense[rows], self.sparse[rows], self.dense_at, self.sparse_at)

    def times(self, factors: Floats) -> "Matrix":
        """Each row multiplied by its factor."""
        scaled = scale_rows(self.sparse, factors)
        scaled = scaled.copy()
        scaled.eliminate_zeros()
        return Matrix(self.dense * factors[:, None], scaled, self.dense_at, self.sparse_at)

    def toarray(self) -> Floats:
        whole = np.empty((len(self), self.width))
        whole[:, self.dense_at] = self.dense
        whole[:, self.sparse_at] = self.sparse.toarray()
        return whole

    def affine(self, coef: Floats) -> Floats:
        """``[1, X] @ coef``, for a vector or a matrix of coefficients."""
        values: Floats = self.dense @ coef[1 + self.dense_at]
        if len(self.sparse_at):
            values += self.sparse @ coef[1 + self.sparse_at]
        values += coef[0]
        return values

    def sums(self, weights: Floats | Sparse) -> Floats:
        """``weights @ [1, X]``: one row of column sums for each row of weights."""
        out = np.empty((weights.shape[0], 1 + self.width))
        out[:, 0] = weights.sum(axis=1)
        out[:, 1 + self.dense_at] = weights @ self.dense
        if len(self.sparse_at):
            out[:, 1 + self.sparse_at] = to_dense(weights @ self.sparse)
        return out

    def gram(self, weights: Floats) -> Floats:
        """``[1, X]' diag(weights) [1, X]``. Weights may be negative."""
        d, s = 1 + self.dense_at, 1 + self.sparse_at
        out = np.empty((1 + self.width, 1 + self.width))
        out[0] = out[:, 0] = self.sums(weights[None])[0]
        out[np.ix_(d, d)] = _dense_gram(self.dense, weights)
        if len(s):
            scaled = scale_rows(self.sparse, weights).T
            out[np.ix_(s, s)] = (scaled @ self.sparse).toarray()
            cross = scaled @ self.dense
            out[np.ix_(s, d)], out[np.ix_(d, s)] = cross, cross.T
        return out


def _dense_gram(values: Floats, weights: Floats) -> Floats:
    # A product of a matrix with itself runs at half the cost, so split the weights by sign.
    out = np.zeros((values.shape[1],) * 2)
    roots = np.sqrt(np.abs(weights))
    for start in range(0, len(values), _SLAB):
        rows = slice(start, start + _SLAB)
        scaled = values[rows] * roots[rows, None]
        negative = scaled[weights[rows] < 0]
        out += scaled.T @ scaled
        if len(negative):
            out -= 2 * (negative.T @ negative)
    return out
