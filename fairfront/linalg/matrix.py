"""Array types, and a matrix that keeps its sparse columns sparse."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse as sp

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.intp]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a SciPy sparse array; SciPy ships no types

# Values at a time in a dense product: the scaled copy then stays in the cache.
_SLAB = 2**17
_LEAST_ROWS = 1024  # or adding up the slabs of a wide matrix would cost more than it saves
_NARROW = 16  # columns, up to which a symmetric product saves nothing
_JOINED = 64  # rows that are reduced as one, which is over ten times faster on five columns
_MOST_PRODUCTS = 40  # stored for each row on average, which bounds the memory of `ready_for_grams`


def scale_rows(matrix: Sparse, factors: Floats) -> Sparse:
    """``diag(factors) @ matrix`` for CSR, without a sparse product."""
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def divide_rows(matrix: Sparse, divisors: Floats) -> Sparse:
    """Divide each row of a CSR array. Unlike a product with ``1 / x``, this gives ``x / x = 1``."""
    data = matrix.data / np.repeat(divisors, np.diff(matrix.indptr))
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


@dataclass(frozen=True)
class Matrix:
    """A table of features ``X``, held as a dense part and a CSR part.

    ``dense_at`` and ``sparse_at`` give the position of each part's columns in the whole. The
    products are those of ``[1, X]``, so coefficients have the intercept first.
    """

    dense: Floats
    sparse: Sparse
    dense_at: Ints
    sparse_at: Ints
    products: Sparse = None  # set by ready_for_grams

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

    @classmethod
    def stack(cls, parts: list["Matrix"]) -> "Matrix":
        """Set matrices with the same columns one above another."""
        if len(parts) == 1:
            return parts[0]
        dense = np.vstack([part.dense for part in parts])
        sparse = sp.csr_array((len(dense), 0))
        if len(parts[0].sparse_at):
            sparse = sp.vstack([part.sparse for part in parts], format="csr")
        return cls(dense, sparse, parts[0].dense_at, parts[0].sparse_at)

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def width(self) -> int:
        return len(self.dense_at) + len(self.sparse_at)

    @property
    def led_by_sparse(self) -> bool:
        """Whether speeding up the sparse part's products would repay a copy of the rows."""
        return self.sparse.nnz > 0 and len(self.dense_at) <= 2 * _NARROW

    def take(self, rows: Ints | slice) -> "Matrix":
        dense = self.dense[rows]
        # SciPy is slow to index even a matrix without columns.
        sparse = self.sparse[rows] if len(self.sparse_at) else sp.csr_array((len(dense), 0))
        return Matrix(dense, sparse, self.dense_at, self.sparse_at)

    def column(self, position: int) -> Floats:
        if position in self.dense_at:
            return self.dense[:, np.argmax(self.dense_at == position)]
        return np.asarray(self.sparse @ (self.sparse_at == position))

    def slabs(self, size: int) -> Iterator[tuple[slice, "Matrix"]]:
        """Yield the positions and the values of ``size`` rows at a time; no rows make one slab."""
        for start in range(0, max(len(self), 1), size):
            rows = slice(start, start + size)
            yield rows, self.take(rows)

    def times(self, factors: Floats) -> "Matrix":
        """Each row multiplied by its factor."""
        scaled = scale_rows(self.sparse, factors).copy()
        scaled.eliminate_zeros()
        return Matrix(self.dense * factors[:, None], scaled, self.dense_at, self.sparse_at)

    def toarray(self) -> Floats:
        whole = np.empty((len(self), self.width))
        whole[:, self.dense_at] = self.dense
        whole[:, self.sparse_at] = self.sparse.toarray()
        return whole

    def reach(self) -> Floats:
        """The greatest ``−x`` and the greatest ``x`` of each column; −∞ if there are no rows."""
        reach, X = np.empty((2, self.width)), self.sparse
        reach[0, self.dense_at] = -_column_extremes(np.minimum, self.dense, np.inf)
        reach[1, self.dense_at] = _column_extremes(np.maximum, self.dense, -np.inf)
        holds_zero = np.bincount(X.indices, minlength=X.shape[1]) < len(self)
        for row, values in zip(reach, (-X.data, X.data), strict=True):
            row[self.sparse_at] = np.where(holds_zero, 0, -np.inf)
            np.maximum.at(row, self.sparse_at[X.indices], values)
        return reach

    def affine(self, coef: Floats) -> Floats:
        """``[1, X] @ coef``, for a vector or a matrix of coefficients."""
        values: Floats = self.dense @ coef[1 + self.dense_at]
        if len(self.sparse_at):
            values += self.sparse @ coef[1 + self.sparse_at]
        values += coef[0]
        return values

    def logits(self, models: Floats) -> Floats:
        """``models @ [1, X]'``: :meth:`affine` with one contiguous row for each model."""
        values = _times(models[:, 1 + self.dense_at], self.dense.T)
        values += models[:, :1]
        if len(self.sparse_at):
            values += (self.sparse @ models[:, 1 + self.sparse_at].T).T
        return values

    def sums(self, weights: Floats | Sparse) -> Floats:
        """``weights @ [1, X]``: one row of column sums for each row of weights."""
        out = np.empty((weights.shape[0], 1 + self.width))
        out[:, 0] = weights.sum(axis=1)
        out[:, 1 + self.dense_at] = _times(weights, self.dense)
        if len(self.sparse_at):
            sums = weights @ self.sparse
            out[:, 1 + self.sparse_at] = sums.toarray() if sp.issparse(sums) else sums
        return out

    def gram(self, weights: Floats) -> Floats:
        """``[1, X]' diag(weights) [1, X]``. Weights may be negative."""
        d, s = 1 + self.dense_at, 1 + self.sparse_at
        out = np.empty((1 + self.width, 1 + self.width))
        out[0] = out[:, 0] = self.sums(weights[None])[0]
        if self.products is not None:
            weighted = np.multiply(self.dense, weights[:, None], order="C")
            half, cross = (self.products @ weights).reshape(len(s), -1), self.sparse.T @ weighted
            out[np.ix_(s, s)] = half + half.T - np.diag(half.diagonal())
        elif len(s):
            scaled = scale_rows(self.sparse, weights).T
            out[np.ix_(s, s)], cross = (scaled @ self.sparse).toarray(), scaled @ self.dense
        if len(s):
            out[np.ix_(s, d)], out[np.ix_(d, s)] = cross, cross.T
        narrow = self.products is not None and len(d) <= _NARROW
        out[np.ix_(d, d)] = weighted.T @ self.dense if narrow else dense_gram(self.dense, weights)
        return out

    def ready_for_grams(self) -> "Matrix":
        """Return the same matrix, prepared for many calls of :meth:`gram`.

        The products of each row's sparse entries are stored, so that their part of a Gram matrix is
        one weighted sum. That halves the time on one-hot features.
        """
        X, width = self.sparse, len(self.sparse_at)
        counts = np.diff(X.indptr).astype(np.intp)
        ends = np.concatenate([[0], np.cumsum(counts * (counts + 1) // 2)])
        if not (0 < ends[-1] <= _MOST_PRODUCTS * len(self) and self.led_by_sparse):
            return self
        # Each entry is paired with itself and with those after it in its row.
        later = np.repeat(X.indptr[1:], counts) - np.arange(X.nnz)
        second = np.arange(ends[-1]) - np.repeat(np.cumsum(later) - later - np.arange(X.nnz), later)
        data = np.repeat(X.data, later) * X.data[second]
        place = np.repeat(X.indices * width, later) + X.indices[second]
        parts = (data, place.astype(np.int32), ends.astype(np.int32))
        products = sp.csc_array(parts, shape=(width**2, len(self)))
        # The dense columns beside sparse ones are often few, and short rows are slow to loop over.
        return replace(self, dense=np.asfortranarray(self.dense), products=products)


def _column_extremes(extreme: np.ufunc, values: Floats, initial: float) -> Floats:
    """An extreme of each column. NumPy is slow over short rows, so many are taken as one."""
    whole = len(values) - len(values) % _JOINED
    if whole and values.flags.c_contiguous:
        joined = extreme.reduce(values[:whole].reshape(whole // _JOINED, _JOINED, values.shape[1]))
        values = np.vstack([joined, values[whole:]])
    return np.asarray(extreme.reduce(values, initial=initial))


def _times(rows: Floats | Sparse, values: Floats) -> Floats:
    """``rows @ values``, with one or two rows taken singly, so that BLAS copies nothing."""
    if sp.issparse(rows) or len(rows) > 2:
        return np.asarray(rows @ values)
    return np.asarray(rows[:, None] @ values)[:, 0]


def stack_triangles(upper: Floats, lower: Floats) -> Floats:
    """Return the QR factor ``R`` of two matrices set one above the other, or of two batches.

    A tall matrix can thus be factored a few rows at a time.
    """
    return np.asarray(np.linalg.qr(np.concatenate([upper, lower], axis=-2), mode="r"))


def dense_gram(values: Floats, weights: Floats) -> Floats:
    """``values' diag(weights) values``."""
    # A product of a matrix with itself runs at half the cost, so split the weights by sign.
    out = np.zeros((values.shape[1],) * 2)
    roots = np.sqrt(np.abs(weights))
    step = max(_SLAB // max(len(out), 1), _LEAST_ROWS)
    # Dask's workers return freed memory at once, so a new array for each slab is costly there.
    buffer = np.empty_like(values[:step], dtype=np.float64)
    for start in range(0, len(values), step):
        rows = slice(start, start + step)
        scaled = np.multiply(values[rows], roots[rows, None], out=buffer[: len(values) - start])
        negative = scaled.compress(weights[rows] < 0, axis=0)
        out += scaled.T @ scaled
        if len(negative):
            out -= 2 * (negative.T @ negative)
    return out
