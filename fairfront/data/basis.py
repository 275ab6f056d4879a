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

from fairfront.data.passes import Rows, add
from fairfront.data.sample import Block, Sample
from fairfront.linalg.basis import Packing, widen
from fairfront.linalg.matrix import Bools, Floats, Ints, stack_triangles

# A column is weak when the others explain all but this share of its mean square.
_WEAK = 1e-4
# Beside the centred numbers that cancel to give it, a direction needs this size to be fitted:
# rounding then leaves six digits of its scores.
_USABLE = 1e-10
# Under this it is an exact dependency, blurred by our own arithmetic or by a file's 15 digits.
_EXACT = 1e-14
# Numbers far from zero came rounded to about this share of their size, unless they are whole.
_LAST_PLACE = 2.0**-52
# Slopes that move a standardised score by less than this in all are a solver's error.
NOISE = 1e-6
# Rows whose residuals are held at one time.
_SLAB = 8192

_WeakSums = tuple[Floats, Floats, Bools]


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
    n_dense : int
        How many columns of ``Z``, the last ones, are dense and orthonormal.
    lost : positions of features
        Those chiefly in a combination that really varies, but too little to be fitted.
    origin, unit : float
        A model's value in the outcome's units is ``origin + unit · Z @ theta``.
    corrects : bool
        Whether that value is the shift of a given score. The rows are then ``ScoredBlock``.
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
    lost: tuple[int, ...]
    origin: float
    unit: float
    corrects: bool = False

    @property
    def rank(self) -> int:
        return len(self.gram)

    @cached_property
    def factor(self) -> Floats:
        """The upper Cholesky factor of ``gram``."""
        return np.asarray(linalg.cholesky(self.gram))

    def without_noise(self, packed: Floats) -> Floats:
        """The same coefficients, or a constant's if all the slopes are only a solver's error.

        Often only a constant closes several gaps. Slopes that are left over would still rank
        people, and so decide who is approved.
        """
        if np.abs(packed[1:]) @ self.spread > NOISE:
            return packed
        # A constant column's slope ranks nobody, and may be its weight in a mixture.
        noise = np.where(self.spread > NOISE, packed[1:], 0)
        return np.append(packed[0] + noise @ self.mean, packed[1:] - noise)


def build_basis(sample: Sample) -> Basis:
    """Pack a sample's features and find a basis of their span.

    It takes one pass over the rows, two if some columns are weak, and three if any of those is
    kept.
    """
    packing = Packing.of(sample.profile)
    rows = sample.rows.derive(lambda block: replace(block, X=packing.pack(block.X)))
    rows = rows.stored() if sample.mapped else rows
    size = 1 + len(packing.shift)
    extra = np.empty((size, 0))
    gram, sums = rows.fold(partial(_moments, extra), add)
    # Packing keeps nothing of a column that is constant but for rounding.
    varied = sums[:, 1:] * packing.unit * ~packing.constant
    sample.check_unchanged(varied + sums[:, :1] * packing.shift)
    scale = np.sqrt(np.diag(gram))
    live = 1 + np.flatnonzero(~packing.constant)
    held_sparse = packing.sparse[live - 1]
    sparse = _independent_columns(gram, np.array([0]), live[held_sparse])
    strong = _independent_columns(gram, sparse, live[~held_sparse])
    null, lost = extra, tuple[int, ...]()
    if len(weak := np.setdiff1d(live, strong)):
        extra, null, lost = _classify_weak(rows, gram, strong, weak, packing)
    if extra.shape[1]:
        gram, sums = rows.fold(partial(_moments, extra), add)
    dense = np.concatenate([strong[len(sparse) :], size + np.arange(extra.shape[1])])
    mix, k = _orthonormalise(gram, sparse, dense), len(sparse)
    reduced = np.eye(k + len(dense))
    reduced[:k, :k] = mix[:, :k].T @ gram @ mix[:, :k]
    mean = gram[0, 1:size]
    spread = np.sqrt(np.maximum(scale[1:] ** 2 - mean**2, 0)) * ~packing.constant
    to_packed = mix[:size] + extra @ mix[size:]
    if null.shape[1]:
        standard = np.concatenate([[0], spread])[:, None]
        to_packed -= null @ linalg.lstsq(standard * null, standard * to_packed)[0]
    from_packed = linalg.solve(reduced, mix.T @ gram[:, :size], assume_a="pos")
    maps = extra, mix, reduced, sums @ mix, to_packed, from_packed
    origin, unit = sample.counts.origin, sample.counts.unit
    return Basis(rows, packing, *maps, mean, spread, len(dense), lost, origin, unit)


def _moments(extra: Floats, block: Block) -> tuple[Any, ...]:
    """Return a block's Gram matrix and its sums by cell, with the ``extra`` columns appended."""
    X = widen(block.X, extra)
    return X.gram(block.weight), X.sums(block.cells.T)


def _independent_columns(gram: Floats, base: Ints, candidates: Ints) -> Ints:
    """The base columns, then as many candidates as are not weak."""
    if not len(candidates):
        return base
    scale = np.sqrt(np.diag(gram)[candidates])
    left = gram[candidates] @ _residual_coefficients(gram, base, candidates)
    left /= np.outer(scale, scale)
    if left.diagonal().max() <= _WEAK:  # LAPACK always takes its first pivot
        return base
    _, pivots, rank, _ = linalg.lapack.dpstrf(left, tol=_WEAK)
    return np.concatenate([base, np.sort(candidates[pivots[:rank] - 1])])


def _orthonormalise(gram: Floats, sparse: Ints, dense: Ints) -> Floats:
    """Return ``mix``, which scales the sparse columns and makes the dense ones orthonormal."""
    scaled = np.zeros((len(gram), len(sparse)))
    scaled[sparse, np.arange(len(sparse))] = 1 / np.sqrt(np.diag(gram)[sparse])
    if not len(dense):
        return scaled
    rest = _residual_coefficients(gram, sparse, dense) / np.sqrt(np.diag(gram)[dense])
    lower = linalg.cholesky(rest.T @ gram @ rest, lower=True)
    return np.hstack([scaled, linalg.solve_triangular(lower, rest.T, lower=True).T])


def _residual_coefficients(gram: Floats, base: Ints, columns: Ints) -> Floats:
    """Coefficients of each column's residual on the base columns."""
    return np.eye(len(gram))[:, columns] - _regress(gram, base, gram[:, columns])


def _regress(gram: Floats, base: Ints, products: Floats) -> Floats:
    """Coefficients on the base columns, for values with these products with all columns."""
    scale = np.sqrt(np.diag(gram)[base])[:, None]
    factor = linalg.cho_factor(gram[np.ix_(base, base)] / scale / scale.T)
    out = np.zeros(products.shape)
    out[base] = linalg.cho_solve(factor, products[base] / scale) / scale
    return out


def _classify_weak(
    rows: Rows[Block], gram: Floats, strong: Ints, weak: Ints, packing: Packing
) -> tuple[Floats, Floats, tuple[int, ...]]:
    """Split the weak directions into those to keep, exact dependencies, and those that are lost.

    Sizes are those of the centred columns, so that a shift which loses no digit changes nothing.
    """
    residuals, scale = _residual_coefficients(gram, strong, weak), np.sqrt(np.diag(gram))[:, None]
    triangle, products, fractional = rows.fold(partial(_weak_sums, residuals), _add_weak)
    offset = np.abs(packing.shift / packing.unit) * ~packing.sparse
    rounded = fractional | (packing.shift % 1 != 0) | (np.abs(packing.shift) >= 2.0**53)
    blur = _LAST_PLACE * np.append(0, offset * rounded)[:, None]
    size = np.linalg.norm(residuals * (_USABLE * scale + blur), axis=0)
    _, values, vectors = linalg.svd(triangle / size, lapack_driver="gesvd")
    directions, products = residuals / size @ vectors.T, products / size @ vectors.T
    # The Gram matrix's own rounding leaves up to 1e-11 of the strong columns in a residual.
    stray = _regress(gram, strong, products)
    directions -= stray
    values = np.sqrt(np.maximum(values**2 - np.sum(stray * products, axis=0), 0))
    keep = values > 1
    lost = ~keep & (values > np.linalg.norm(directions * (_EXACT * scale + blur), axis=0))
    parts = np.abs(directions[:, lost] * scale)[1:]
    chief = np.flatnonzero((parts > parts.max(axis=0) / 10).any(axis=1))
    exact = values <= _USABLE / 100 * np.linalg.norm(directions * scale, axis=0)
    # Kept directions have huge coefficients, which would magnify the others' rounding.
    null = directions[:, exact & ~keep.any()]
    return directions[:, keep] / values[keep], null, tuple(chief.tolist())


def _weak_sums(residuals: Floats, block: Block) -> _WeakSums:
    """The residuals' QR factor and products with the columns; and which columns hold fractions."""
    triangle, products = np.zeros((residuals.shape[1],) * 2), np.zeros(residuals.shape)
    fractional = np.zeros(block.X.width, dtype=bool)
    for rows, X in block.X.slabs(_SLAB):
        values, weight = X.affine(residuals), block.weight[rows]
        triangle = stack_triangles(triangle, values * np.sqrt(weight[:, None]))
        products += X.sums(values.T * weight).T
        fractional[X.dense_at] |= (np.rint(X.dense) != X.dense).any(axis=0)
    return triangle, products, fractional


def _add_weak(a: _WeakSums, b: _WeakSums) -> _WeakSums:
    return stack_triangles(a[0], b[0]), a[1] + b[1], a[2] | b[2]
