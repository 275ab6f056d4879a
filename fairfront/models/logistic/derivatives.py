"""One pass over the rows for logistic models: the loss, the means, and their derivatives.

A row with logit ``z`` and weight ``w``, of which ``p`` has label 1, adds this to the Lagrangian
``L + ν·means`` under log loss:

    w·softplus(z) − p·z + m·σ(z),    where m is the row's coefficient in ν·means.

So the gradient is ``X'`` times the terms' slopes, and the Hessian is a Gram matrix weighted by
their second derivatives. The weights sum to 1. The rows are read in *slabs* that fit the cache, and
each slab serves every query before the next is read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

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
    """A request to evaluate one model.

    Attributes
    ----------
    packed, origin : shape (1 + n_features,)
        The model's coefficients, and those from which the step to it began.
    multipliers : shape (n_means,)
        The duals ``ν`` in the Lagrangian ``L + ν·means``.
    hessian : bool
        Whether the Lagrangian's Hessian is wanted.
    squared : bool
        Whether ``L`` is squared loss, and not log loss.
    envelope : bool
        Whether the Lagrangian's convex envelope takes the place of ``L``.
    """

    packed: Floats
    origin: Floats
    multipliers: Floats
    hessian: bool
    squared: bool
    envelope: bool = False


@dataclass(frozen=True)
class Derivatives:
    """The answer to a :class:`Query`, in orthonormal coordinates.

    Attributes
    ----------
    figures : ScoreSums
        The loss, and sums of the scores.
    means : shape (n_means,)
    gradient : shape (rank,)
        Of the loss.
    jacobian : shape (n_means, rank)
        Of the means. Only differences between its rows have meaning.
    hessian : shape (rank, rank) or None
        Of the Lagrangian.
    stride : float
        The largest move of a logit ``z`` from the origin, as a share of ``4 + 2|z|``. Up to 1 it
        may be only a bound. Past 1 the step will be taken back, so it gets no Hessian.
    """

    figures: ScoreSums
    means: Floats
    gradient: Floats
    jacobian: Floats
    hessian: Floats | None
    stride: float


@dataclass(frozen=True)
class _Sums:
    """One query's sums over some rows, before the change to orthonormal coordinates.

    ``gradients`` has a row for the loss, then one for each mean or one for a single gap.
    """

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
    """Some rows, with what every pass over them needs."""

    block: Block
    contrasts: Sparse  # means by rows; a single gap needs one dense row only
    by_cell: Sparse  # the block's cells, transposed
    negative: Floats  # the weight with label 0

    def row_multipliers(self, multipliers: Floats) -> Floats:
        """Each row's coefficient in ``multipliers·means``."""
        if sp.issparse(self.contrasts):
            return np.asarray(multipliers @ self.contrasts)
        return np.asarray(multipliers[0] * self.contrasts[0])


def _prepare(gaps: Gaps, in_memory: bool, block: Block) -> list[_Slab]:
    """Split a part of the table into slabs."""
    if in_memory:  # only then is the work repaid over later passes
        block = merge_equal(block)
        if block.X.led_by_sparse:
            # Sparse products run twice as fast over rows of equal length.
            block = block.take(np.argsort(np.diff(block.X.sparse.indptr), kind="stable"))
    step, slabs = max(_SLAB // max(len(block.X.dense_at), 1), _LEAST_ROWS), []
    for start in range(0, max(len(block.X), 1), step):
        rows = block.take(slice(start, start + step)) if len(block.X) > step else block
        rows = replace(rows, X=rows.X.ready_for_grams()) if in_memory else rows
        by_cell = rows.cells.T
        if gaps.single:
            contrasts = (rows.cells @ (gaps.averaging[0] - gaps.averaging[1]))[None]
        else:
            contrasts = sp.csr_array(sp.csr_array(gaps.averaging) @ by_cell)
        slabs.append(_Slab(rows, contrasts, by_cell, rows.weight - rows.positive))
    return slabs


def _sums_of_part(queries: list[Query], extra: Floats, slabs: list[_Slab]) -> tuple[_Sums, ...]:
    """Each query's sums over all the slabs of one part of the table."""
    batches = [queries[k : k + _BATCH] for k in range(0, len(queries), _BATCH)]
    each = (tuple(s for batch in batches for s in _sums(batch, extra, slab)) for slab in slabs)
    return reduce(add, each)


def _sums(queries: list[Query], extra: Floats, slab: _Slab) -> Iterator[_Sums]:
    """Each query's sums over one slab.

    Reading the rows costs more than the arithmetic, so all the queries share two products with
    ``X``: one for their logits, and one that takes derivatives in the logits to the coefficients.
    """
    X, contrasts = slab.block.X, slab.contrasts
    models = np.array([model for query in queries for model in (query.packed, query.origin)])
    logits = X.logits(models).reshape(len(queries), 2, -1)
    each = [_terms(query, extra, slab, pair) for query, pair in zip(queries, logits, strict=True)]
    if not sp.issparse(contrasts):
        logits[:, 1] *= contrasts[0]  # the slopes of the scores become those of the one gap
    products = X.sums(logits.reshape(len(models), -1)).reshape(len(queries), 2, -1)
    for sums, gradients in zip(each, products, strict=True):
        if sp.issparse(contrasts):
            data = contrasts.data * sums.gradients[1, contrasts.indices]
            pulls = sp.csr_array((data, contrasts.indices, contrasts.indptr), shape=contrasts.shape)
            gradients = np.vstack([gradients[0], X.sums(pulls)])
        yield replace(sums, gradients=gradients)


def _terms(query: Query, extra: Floats, slab: _Slab, logits: Floats) -> _Sums:
    """Evaluate the rows, given their logits at the query's model and at its origin.

    The gradients are still in the logits: the slopes of each row's term, and of its score. They
    overwrite ``logits``, so that one product can take those of every query to the coefficients.

    ``extra`` is the basis's further columns: combinations of features that nearly cancel, which a
    Gram matrix of the features alone would lose to rounding.
    """
    z, before = logits
    weight, positive = slab.block.weight, slab.block.positive
    # Where no logit moves by more than 4, a bound on the stride will do.
    if (stride := (moved := np.abs(z - before)).max(initial=0) / 4) > 1:
        stride = (moved / (4 + 2 * np.abs(before))).max()
    if query.envelope:
        mu = slab.row_multipliers(query.multipliers)
        inner, bent = clip_to_envelope(z, mu / weight)
        z, beyond = inner, (weight * (mu > 0) - positive) @ (z - inner)
    # One exponential gives σ(z), σ'(z) and the loss, and never overflows.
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
        skew = 1 - 2 * score  # σ''/σ'
        of_loss = 2 * (weight * variance + residual * skew) if query.squared else weight
        second = variance * (of_loss + slab.row_multipliers(query.multipliers) * skew)
        gram = widen(slab.block.X, extra).gram(second * ~bent if query.envelope else second)
    if query.envelope:
        loss, slope = loss + float(mu @ score + beyond), slope + mu * variance
    figures = ScoreSums(loss, slab.by_cell @ score, float(weighted @ score))
    logits[0], logits[1] = slope, variance
    return _Sums(figures, logits, gram, float(stride))


class Evaluator:
    """Answers any number of queries in one pass over the rows.

    It works in orthonormal coordinates, in which a move of length 1 changes the logits by 1 in root
    mean square. ``to_theta`` and ``to_packed`` take those to the basis and to packed coefficients.
    ``n_distinct`` counts the distinct rows, and is infinite unless they are in memory.
    """

    def __init__(self, basis: Basis, gaps: Gaps) -> None:
        self._gaps, self._extra = gaps, basis.extra
        self._rows = basis.rows.derive(partial(_prepare, gaps, basis.rows.in_memory))
        self.to_theta: Floats = linalg.solve_triangular(basis.factor, np.eye(basis.rank))
        self.to_packed = basis.to_packed @ self.to_theta
        in_memory = self._rows.in_memory
        self.n_distinct = sum(len(slab.block.X) for slab in self._slabs()) if in_memory else np.inf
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
        weights = [(slab.block.weight, slab.block.positive) for slab in slabs]
        weight, positive = np.concatenate(weights, axis=1)
        mu = np.concatenate([slab.row_multipliers(multipliers) for slab in slabs])
        rows = Design.of([slab.block.X for slab in slabs], self.to_packed)
        return rows, weight, RowTerms(positive / weight, mu / weight)

    def _derivatives(self, sums: _Sums) -> Derivatives:
        gradients = sums.gradients @ self.to_packed
        means = self._gaps.averaging @ sums.figures.cell_sums
        # Only differences of means matter, so a single gap's gradient can all go to the first.
        jacobian = np.zeros((len(means), gradients.shape[1]))
        jacobian[: len(gradients) - 1] = gradients[1:]
        hessian = None if sums.gram is None else self._mix.T @ sums.gram @ self._mix
        return Derivatives(sums.figures, means, gradients[0], jacobian, hessian, sums.stride)
