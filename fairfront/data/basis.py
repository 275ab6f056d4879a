"""A well-conditioned basis ``Z`` for the span of the features and the intercept.

Most columns are far from the span of the others, and the Gram matrix handles them exactly enough.
The rest are *weak*: their residuals are formed row by row and factored by QR, which tells real
variation from rounding where squares could not. Sparse columns stay sparse in ``Z``; the others
are orthonormal, and orthogonal to them. ``Z`` itself is never stored.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

from fairfront.data.arrays import Floats, Ints, Matrix, stack_triangles
from fairfront.data.profile import Packing
from fairfront.data.rows import Rows, add
from fairfront.data.sample import Block, Sample

# A column is weak when less than this share of its mean square is its own.
_WEAK = 1e-4
# A direction this small beside the numbers that cancel to give it is taken for rounding.
_ROUNDING = 1e-10


def widen(X: Matrix, extra: Floats) -> Matrix:
    return Matrix.join([X, Matrix.of(X.affine(extra))]) if extra.shape[1] else X


@dataclass(frozen=True)
class Basis:
    """The packed rows, and the basis of their span. Packed coefficients have the intercept first.

    Attributes
    ----------
    extra, mix
        ``Z = [1, X, [1, X] @ extra] @ mix``. ``extra`` gives the weak residuals that are kept.
    gram : shape (r, r)
        ``Z' diag(weight) Z``.
    cell_sums : shape (2 * n_groups, r)
        The weighted sum of ``Z`` over each cell.
    to_packed, from_packed : shapes (1 + p, r) and (r, 1 + p)
        Coefficients that give the same scores. With collinear columns, ``to_packed`` picks those
        of least standardised norm.
    mean, spread : shape (p,)
        Of the packed features.
    """

    rows: Rows[Block]
    packing: Packing
    extra: Floats
    mix: Floats
    gram: Floats
    cell_sums: Floats
    to_packed: Floats
    from_packed: Floats
    mean: Floats
    spread: Floats
    n_dense: int

    @property
    def rank(self) -> int:
        return len(self.gram)

    @cached_property
    def factor(self) -> Floats:
        """The upper Cholesky factor of ``gram``."""
        return np.asarray(linalg.cholesky(self.gram))


def build_basis(sample: Sample) -> Basis:
    """One pass; two if some columns are weak; three if any of those is kept."""
    packing = Packing.of(sample.profile)
    rows = sample.rows.derive(lambda block: replace(block, X=packing.pack(block.X)))
    size = 1 + len(packing.shift)
    extra = np.empty((size, 0))
    gram, sums = rows.fold(partial(_moments, extra), add)
    # Packing keeps nothing of a column that is constant but for rounding.
    varied = sums[:, 1:] * packing.unit * ~packing.constant
    sample.check_unchanged(varied + sums[:, :1] * packing.shift)
    scale = np.sqrt(np.diag(gram))
    live = 1 + np.flatnonzero(~packing.constant)
    held_sparse = packing.sparse[live - 1]
    sparse = _extend(gram, np.array([0]), live[held_sparse])
    strong = _extend(gram, sparse, live[~held_sparse])
    null = np.empty((size, 0))
    if len(weak := np.setdiff1d(live, strong)):
        offset = np.concatenate([[0], np.where(packing.sparse, 0, packing.shift / packing.unit)])
        residuals = _residuals(gram, strong, weak)
        extra, null = _sift(rows, residuals, scale, np.hypot(scale, offset))
    if extra.shape[1]:
        gram, sums = rows.fold(partial(_moments, extra), add)
    dense = np.concatenate([strong[len(sparse) :], size + np.arange(extra.shape[1])])
    mix, k = _mix(gram, sparse, dense), len(sparse)
    reduced = np.eye(k + len(dense))
    reduced[:k, :k] = mix[:, :k].T @ gram @ mix[:, :k]
    mean = gram[0, 1:size]
    spread = np.sqrt(np.maximum(scale[1:] ** 2 - mean**2, 0)) * ~packing.constant
    to_packed = mix[:size] + extra @ mix[size:]
    if null.shape[1]:
        standard = np.concatenate([[0], spread])[:, None]
        to_packed -= null @ linalg.lstsq(standard * null, standard * to_packed)[0]
    from_packed = linalg.solve(reduced, mix.T @ gram[:, :size], assume_a="pos")
    sums = sums @ mix
    return Basis(
        rows, packing, extra, mix, reduced, sums, to_packed, from_packed, mean, spread, len(dense)
    )


def _moments(extra: Floats, block: Block) -> tuple[Any, ...]:
    X = widen(block.X, extra)
    return X.gram(block.weight), X.sums(block.cells.T.tocsr())


def _residuals(gram: Floats, base: Ints, columns: Ints) -> Floats:
    """Coefficients of each column's residual on the base columns."""
    scale = np.sqrt(np.diag(gram)[base])[:, None]
    factor = linalg.cho_factor(gram[np.ix_(base, base)] / scale / scale.T)
    out = np.zeros((len(gram), len(columns)))
    out[base] = -linalg.cho_solve(factor, gram[np.ix_(base, columns)] / scale) / scale
    out[columns, np.arange(len(columns))] = 1
    return out


def _extend(gram: Floats, base: Ints, candidates: Ints) -> Ints:
    """The base columns, then as many candidates as are not weak."""
    if not len(candidates):
        return base
    scale = np.sqrt(np.diag(gram)[candidates])
    left = gram[candidates] @ _residuals(gram, base, candidates) / np.outer(scale, scale)
    if left.diagonal().max() <= _WEAK:  # LAPACK always takes its first pivot
        return base
    _, pivots, rank, _ = linalg.lapack.dpstrf(left, tol=_WEAK)
    return np.concatenate([base, np.sort(candidates[pivots[:rank] - 1])])


def _sift(
    rows: Rows[Block], residuals: Floats, scale: Floats, raw_scale: Floats
) -> tuple[Floats, Floats]:
    """Split the weak directions into those to keep, and exact dependencies."""
    residuals = residuals / np.linalg.norm(residuals * raw_scale[:, None], axis=0)
    triangle = rows.fold(lambda block: block.X.triangle(residuals, block.weight), stack_triangles)
    _, values, vectors = linalg.svd(triangle, lapack_driver="gesvd")
    directions = residuals @ vectors.T
    keep = values > _ROUNDING
    exact = values <= 1e-12 * np.linalg.norm(directions * scale[:, None], axis=0)
    # Kept directions have huge coefficients, which would magnify the others' rounding.
    return directions[:, keep] / values[keep], directions[:, exact & ~keep.any()]


def _mix(gram: Floats, sparse: Ints, dense: Ints) -> Floats:
    kept = np.zeros((len(gram), len(sparse)))
    kept[sparse, np.arange(len(sparse))] = 1 / np.sqrt(np.diag(gram)[sparse])
    if not len(dense):
        return kept
    rest = _residuals(gram, sparse, dense) / np.sqrt(np.diag(gram)[dense])
    lower = linalg.cholesky(rest.T @ gram @ rest, lower=True)
    return np.hstack([kept, linalg.solve_triangular(lower, rest.T, lower=True).T])
