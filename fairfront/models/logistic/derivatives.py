"""One pass over the rows for logistic models: the loss, the means, and their derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.basis import Basis
from fairfront.data.passes import add
from fairfront.data.sample import Block, merge_equal
from fairfront.linalg.basis import widen
from fairfront.linalg.matrix import Floats, Sparse
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import SquaredLoss, loss_terms
from fairfront.models.base import ScoreSums
from fairfront.models.logistic.bounds import Design, RowTerms, clip_to_envelope

# Few enough dense values to stay in a shared cache while every query reads them.
_SLAB, _LEAST_ROWS = 2**18, 4096
_BATCH = 8  # queries whose logits are held at once


@dataclass(frozen=True)
class Query:
    """A model to evaluate, as packed coefficients.

    With ``envelope``, the objective is the convex envelope of ``L + multipliers·means``.
    """

    packed: Floats
    origin: Floats  # where the step began
    multipliers: Floats
    hessian: bool
    squared: bool
    envelope: bool = False


@dataclass(frozen=True)
class Derivatives:
    """At one model, in orthonormal coordinates. ``hessian`` is of ``L + multipliers·means``."""

    figures: ScoreSums
    means: Floats
    gradient: Floats
    jacobian: Floats
    hessian: Floats | None
    # The largest move of a logit z from the origin, as a share of 4 + 2|z|. Up to 1 it may be
    # only a bound. Past 1 the step will be taken back, so it gets no Hessian.
    stride: float


@dataclass(frozen=True)
class _Sums:
    figures: ScoreSums
    gradients: Floats
    gram: Floats | None
    stride: float

    def __add__(self, other: "_Sums") -> "_Sums":
        gram = None if self.gram is None or other.gram is None else self.gram + other.gram
        stride = max(self.stride, other.stride)
        return _Sums(self.figures + other.figures, self.gradients + other.gradients, gram, stride)


@dataclass(frozen=True)
class _Slab:
    block: Block
    contrasts: Sparse  # means by rows; a single gap needs one dense row only
    by_cell: Sparse  # the block's cells, transposed
    negative: Floats  # the weight with label 0

    def pressure(self, multipliers: Floats) -> Floats:
        """Each row's coefficient in ``multipliers·means``."""
        if sp.issparse(self.contrasts):
            return np.asarray(multipliers @ self.contrasts)
        return np.asarray(multipliers[0] * self.contrasts[0])


def _prepare(gaps: Gaps, kept: bool, block: Block) -> list[_Slab]:
    if kept:  # only then is the work repaid over later passes
        block = merge_equal(block)
        if block.X.sparse.nnz:
            # Sparse products run twice as fast over rows of equal length.
            block = block.take(np.argsort(np.diff(block.X.sparse.indptr), kind="stable"))
    step, slabs = max(_SLAB // max(len(block.X.dense_at), 1), _LEAST_ROWS), []
    for start in range(0, max(len(block.X), 1), step):
        own = block.take(slice(start, start + step)) if len(block.X) > step else block
        own, by_cell = replace(own, X=own.X.ready_for_grams()) if kept else own, own.cells.T
        if gaps.single:
            contrasts = (own.cells @ (gaps.averaging[0] - gaps.averaging[1]))[None]
        else:
            contrasts = sp.csr_array(sp.csr_array(gaps.averaging) @ by_cell)
        slabs.append(_Slab(own, contrasts, by_cell, own.weight - own.positive))
    return slabs


def _sums_of_part(queries: list[Query], extra: Floats, slabs: list[_Slab]) -> tuple[_Sums, ...]:
    batches = [queries[k : k + _BATCH] for k in range(0, len(queries), _BATCH)]
    each = (tuple(s for batch in batches for s in _sums(batch, extra, slab)) for slab in slabs)
    return reduce(add, each)


def _sums(queries: list[Query], extra: Floats, slab: _Slab) -> Iterator[_Sums]:
    """Reading the rows costs more than the arithmetic, so the queries share two products."""
    X, contrasts = slab.block.X, slab.contrasts
    models = np.array([model for query in queries for model in (query.packed, query.origin)])
    logits = X.logits(models).reshape(len(queries), 2, -1)
    found = [_terms(query, extra, slab, *own) for query, own in zip(queries, logits, strict=True)]
    for terms, room in zip(found, logits, strict=True):
        room[0] = terms.slope
        room[1] = 0 if sp.issparse(contrasts) else contrasts[0] * terms.variance
    gradients = X.sums(logits.reshape(len(models), -1)).reshape(len(queries), 2, -1)
    for terms, own in zip(found, gradients, strict=True):
        if sp.issparse(contrasts):
            data = contrasts.data * terms.variance[contrasts.indices]
            pulls = sp.csr_array((data, contrasts.indices, contrasts.indptr), shape=contrasts.shape)
            own = np.vstack([own[0], X.sums(pulls)])
        yield _Sums(terms.figures, own, terms.gram, terms.stride)


class _Terms(NamedTuple):
    figures: ScoreSums
    gram: Floats | None
    stride: float
    slope: Floats  # of each row's term of the objective
    variance: Floats  # the slope of its score


def _terms(query: Query, extra: Floats, slab: _Slab, z: Floats, before: Floats) -> _Terms:
    weight, positive = slab.block.weight, slab.block.positive
    # Where no logit moves by more than 4, a bound on the stride will do.
    if (stride := (moved := np.abs(z - before)).max(initial=0) / 4) > 1:
        stride = (moved / (4 + 2 * np.abs(before))).max()
    if query.envelope:
        pressure = slab.pressure(query.multipliers)
        inner, bent = clip_to_envelope(z, pressure / weight)
        z, beyond = inner, (weight * (pressure > 0) - positive) @ (z - inner)
    size = np.abs(z)
    small = np.exp(-size)
    large = 1 / (1 + small)  # the score or its complement
    score, variance = np.maximum(small, z >= 0) * large, small * large * large
    weighted = weight * score
    residual = weighted - positive
    if query.squared:
        loss = float(loss_terms(SquaredLoss(), score, weight, positive).sum())
    else:  # as sums of terms that are not negative, so it stays exact far out
        above = np.maximum(z, 0)
        loss = float(slab.negative @ above + positive @ (size - above) - weight @ np.log(large))
    slope = 2 * residual * variance if query.squared else residual
    gram = None
    if query.hessian and stride <= 1:
        turn = 1 - 2 * score
        own = 2 * (weight * variance + residual * turn) if query.squared else weight
        second = variance * (own + slab.pressure(query.multipliers) * turn)
        gram = widen(slab.block.X, extra).gram(second * ~bent if query.envelope else second)
    if query.envelope:
        loss, slope = loss + float(pressure @ score + beyond), slope + pressure * variance
    figures = ScoreSums(loss, slab.by_cell @ score, float(weighted @ score))
    return _Terms(figures, gram, float(stride), slope, variance)


class Evaluator:
    """Answers any number of queries in one pass."""

    def __init__(self, basis: Basis, gaps: Gaps) -> None:
        self._gaps, self._extra = gaps, basis.extra
        self._rows = basis.rows.derive(partial(_prepare, gaps, basis.rows.in_memory))
        self.to_theta: Floats = linalg.solve_triangular(basis.factor, np.eye(basis.rank))
        self.to_packed = basis.to_packed @ self.to_theta
        kept = self._rows.in_memory
        self.n_distinct = sum(len(slab.block.X) for slab in self._slabs()) if kept else np.inf
        self._mix = basis.mix @ self.to_theta

    def __call__(self, queries: list[Query]) -> list[Derivatives]:
        totals = self._rows.fold(partial(_sums_of_part, queries, self._extra), add)
        return [self._derivatives(sums) for sums in totals]

    def _slabs(self) -> list[_Slab]:
        return [slab for part in self._rows.map(list) for slab in part]

    def distinct_rows(self) -> Block:
        return Block.stack(*(slab.block for slab in self._slabs()))

    def row_terms(self, multipliers: Floats) -> tuple[Design, Floats, RowTerms]:
        """The distinct rows in orthonormal coordinates, with their weights and their terms."""
        slabs = self._slabs()
        own = [(s.block.weight, s.block.positive, s.pressure(multipliers)) for s in slabs]
        weight, positive, pressure = np.concatenate(own, axis=1)
        rows = Design.of([slab.block.X for slab in slabs], self.to_packed)
        return rows, weight, RowTerms(positive / weight, pressure / weight)

    def _derivatives(self, sums: _Sums) -> Derivatives:
        gradients = sums.gradients @ self.to_packed
        means = self._gaps.averaging @ sums.figures.cell_sums
        # Only differences of means matter, so a single gap's gradient can all go to the first.
        jacobian = np.zeros((len(means), gradients.shape[1]))
        jacobian[: len(gradients) - 1] = gradients[1:]
        hessian = None if sums.gram is None else self._mix.T @ sums.gram @ self._mix
        return Derivatives(sums.figures, means, gradients[0], jacobian, hessian, sums.stride)
