"""One pass over the rows for logistic models: the loss, the means, and their derivatives."""

from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Sparse
from fairfront.data.basis import Basis, widen
from fairfront.data.merging import merge_equal
from fairfront.data.rows import add
from fairfront.data.sample import Block
from fairfront.hypotheses.logistic.row_terms import RowTerms, clip_to_envelope
from fairfront.hypotheses.oracle import Figures
from fairfront.measures.losses import logit_losses
from fairfront.measures.notions import Gaps

# Few enough rows to stay in a shared cache while every query reads them.
_SLAB = 8192


@dataclass(frozen=True)
class Query:
    """A model to evaluate, as packed coefficients.

    With ``envelope``, the objective is the convex envelope of ``L + multipliers·means``.
    """

    packed: Floats
    origin: Floats | None  # where the step began
    multipliers: Floats
    hessian: bool
    squared: bool
    envelope: bool = False


@dataclass(frozen=True)
class Derivatives:
    """At one model, in orthonormal coordinates. ``hessian`` is of ``L + multipliers·means``."""

    figures: Figures
    means: Floats
    gradient: Floats
    jacobian: Floats
    hessian: Floats | None
    stride: float  # the largest move of a logit z from the origin, as a share of 4 + 2|z|


@dataclass(frozen=True)
class _Sums:
    figures: Figures
    gradients: Floats
    gram: Floats | None
    stride: float

    def __add__(self, other: "_Sums") -> "_Sums":
        gram = None if self.gram is None or other.gram is None else self.gram + other.gram
        stride = max(self.stride, other.stride)
        return _Sums(self.figures + other.figures, self.gradients + other.gradients, gram, stride)


@dataclass(frozen=True)
class _Prepared:
    block: Block
    contrasts: Sparse  # means by rows; a single gap needs one dense row only
    kept: bool  # between passes, with its recent logits
    recent: dict[bytes, Floats] = field(default_factory=dict)

    def take(self, rows: slice) -> "_Prepared":
        return _Prepared(self.block.take(rows), self.contrasts[:, rows], kept=False)

    def pressure(self, multipliers: Floats) -> Floats:
        """Each row's coefficient in ``multipliers·means``."""
        return np.asarray(multipliers[: self.contrasts.shape[0]] @ self.contrasts)

    def logits(self, packed: Floats) -> Floats:
        """A step usually begins where the last one ended, so remember the last two."""
        key = packed.tobytes()
        self.recent[key] = (
            self.recent.pop(key) if key in self.recent else self.block.X.affine(packed)
        )
        if len(self.recent) > 2:
            del self.recent[next(iter(self.recent))]
        return self.recent[key]


def _prepare(gaps: Gaps, kept: bool, block: Block) -> _Prepared:
    if kept:  # only then is the work repaid over later passes
        block = merge_equal(block)
        if block.X.sparse.nnz:
            # Sparse products run twice as fast over rows of equal length.
            block = block.take(np.argsort(np.diff(block.X.sparse.indptr), kind="stable"))
        block = replace(block, X=block.X.ready_for_grams())
    if gaps.single:
        return _Prepared(block, (block.cells @ (gaps.averaging[0] - gaps.averaging[1]))[None], kept)
    return _Prepared(block, sp.csr_array(sp.csr_array(gaps.averaging) @ block.cells.T), kept)


def _sums(query: Query, extra: Floats, prepared: _Prepared) -> _Sums:
    block = prepared.block
    weight, positive = block.weight, block.positive
    before = None if query.origin is None else prepared.logits(query.origin)
    z = prepared.logits(query.packed)
    stride = 0 if before is None else (np.abs(z - before) / (4 + 2 * np.abs(before))).max(initial=0)
    pressure = prepared.pressure(query.multipliers)
    if query.envelope:
        inner, bent = clip_to_envelope(z, pressure / weight)
        z, beyond = inner, (weight * (pressure > 0) - positive) @ (z - inner)
    small = np.exp(-np.abs(z))
    inverse = 1 / (1 + small)
    score = np.maximum(small, z >= 0) * inverse
    variance = small * inverse * inverse
    residual = weight * score - positive
    loss = float(logit_losses(z, score, weight, positive, query.squared).sum())
    first = 2 * residual * variance if query.squared else residual
    gram = None
    if query.hessian:
        turn = 1 - 2 * score
        own = 2 * (weight * variance + residual * turn) if query.squared else weight
        second = variance * (own + pressure * turn)
        gram = widen(block.X, extra).gram(second * ~bent if query.envelope else second)
    if query.envelope:
        loss += float(pressure @ score + beyond)
        gradients = block.X.sums((first + pressure * variance)[None])
    else:
        gradients = _gradients(prepared, first, variance)
    figures = Figures(loss, block.cells.T @ score, float(weight * score @ score))
    return _Sums(figures, gradients, gram, float(stride))


def _gradients(prepared: _Prepared, first: Floats, variance: Floats) -> Floats:
    """Of the loss, and then of each contrast."""
    X, contrasts = prepared.block.X, prepared.contrasts
    if not sp.issparse(contrasts):
        return X.sums(np.vstack([first, contrasts * variance]))
    data = contrasts.data * variance[contrasts.indices]
    pulls = sp.csr_array((data, contrasts.indices, contrasts.indptr), shape=contrasts.shape)
    return np.vstack([X.sums(first[None]), X.sums(pulls)])


def _sums_of_all(queries: list[Query], extra: Floats, prepared: _Prepared) -> tuple[_Sums, ...]:
    X = prepared.block.X
    # A kept block is not cut: it would lose its cached logits and products.
    if prepared.kept or len(queries) == 1 or len(X) <= _SLAB:
        return tuple(_sums(query, extra, prepared) for query in queries)
    slabs = (prepared.take(slice(k, k + _SLAB)) for k in range(0, len(X), _SLAB))
    return reduce(add, (_sums_of_all(queries, extra, slab) for slab in slabs))


class Evaluator:
    """Answers any number of queries in one pass."""

    def __init__(self, basis: Basis, gaps: Gaps) -> None:
        self._gaps, self._extra = gaps, basis.extra
        self._rows = basis.rows.derive(partial(_prepare, gaps, basis.rows.in_memory))
        self.to_theta: Floats = linalg.solve_triangular(basis.factor, np.eye(basis.rank))
        self.to_packed = basis.to_packed @ self.to_theta
        kept = self._rows.in_memory
        self.n_distinct = sum(self._rows.map(lambda p: len(p.block.X))) if kept else np.inf
        self._mix = basis.mix @ self.to_theta

    def __call__(self, queries: list[Query]) -> list[Derivatives]:
        totals = self._rows.fold(partial(_sums_of_all, queries, self._extra), add)
        return [self._derivatives(sums) for sums in totals]

    def distinct_rows(self) -> Block:
        return Block.stack(*self._rows.map(lambda part: part.block))

    def dense_terms(self, multipliers: Floats) -> tuple[Floats, Floats, RowTerms]:
        """The distinct rows in orthonormal coordinates, with their weights and their terms."""
        block = self.distinct_rows()
        pressure = np.concatenate(self._rows.map(lambda part: part.pressure(multipliers)))
        rows, weight, positive = block.X.affine(self.to_packed), block.weight, block.positive
        return rows, weight, RowTerms(positive / weight, pressure / weight)

    def _derivatives(self, sums: _Sums) -> Derivatives:
        gradients = sums.gradients @ self.to_packed
        means = self._gaps.averaging @ sums.figures.cell_sums
        # Only differences of means matter, so a single gap's gradient can all go to the first.
        jacobian = np.zeros((len(means), gradients.shape[1]))
        jacobian[: len(gradients) - 1] = gradients[1:]
        hessian = None if sums.gram is None else self._mix.T @ sums.gram @ self._mix
        return Derivatives(sums.figures, means, gradients[0], jacobian, hessian, sums.stride)
