"""Global lower bounds for the logistic class: the convex envelope, and a way to tighten it.

Under log loss, ``L + λI`` is a weighted sum of one term for each row, and each term depends only on
that row's logit. Replacing every term by its convex envelope gives a convex problem, whose minimum
is a lower bound. It is loose because it allows every logit any value. :func:`tighten` narrows that:

1. A model that beats the local optimum lies in a level set of the envelope. That set lies in an
   ellipsoid, which confines each logit to a range.
2. Over its range, each row's true term has a parabola under it that touches it at the optimum.
   Their sum is a new lower bound, which need not be convex.
3. A blend of the new bound with the last convex one gives a smaller ellipsoid, and so narrower
   ranges. Once the new bound is itself convex, the local optimum is proved global.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import expit

from fairfront.data.passes import add
from fairfront.linalg.matrix import Bools, Floats, Matrix, dense_gram, stack_triangles
from fairfront.metrics.losses import logit_losses

# The ends of the pieces on which a range is bounded, as shares of its length.
_KNOTS = (1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
# Over a shorter range, the rise above a tangent would be lost in rounding.
_SHORTEST = 0.05

_MAX_ROUNDS = 25
_SATURATED = 1e-6  # a row with less curvature than this confines nothing
_SLAB, _LEAST_ROWS = 2**17, 512  # the values in a slab, and its fewest rows
# The weights tried for the old, convex bound in its blend with a new one.
_SHARES = np.concatenate([[0], np.geomspace(1e-4, 0.05, 12), np.linspace(0.1, 1, 19)])


def clip_to_envelope(z: Floats, mu: Floats) -> tuple[Floats, Bools]:
    """Logits moved back to where their term leaves its convex envelope, and which ones moved.

    The envelope of ``softplus(z) − yz + μσ(z)`` is its tangent where ``σ > 1/μ`` (slope ``1 − y``),
    or for negative ``μ`` where ``σ < 1 − 1/|μ|`` (slope ``−y``).
    """
    side = np.sign(mu)
    steep = np.abs(mu) > 1
    edge = -side * np.log(np.where(steep, np.abs(mu) - 1, 1))
    bent = steep & (side * (z - edge) > 0)
    return np.where(bent, edge, z), bent


@dataclass(frozen=True)
class RowTerms:
    """Each row's term ``softplus(z) − label·z + mu·σ(z)``, or its convex envelope.

    ``mu`` is the row's coefficient in ``ν·means``, over its weight. The term is convex exactly when
    ``|mu| ≤ 1``.
    """

    label: Floats
    mu: Floats
    envelope: bool = False

    def at(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The value, and the first and second derivatives."""
        inner, bent = clip_to_envelope(z, self.mu) if self.envelope else (z, np.False_)
        score = expit(inner)
        slope = score - self.label + self.mu * score * (1 - score)
        value = logit_losses(inner, score, 1.0, self.label) + self.mu * score + slope * (z - inner)
        return value, slope, np.where(bent, 0, self._second(score))

    def _second(self, score: Floats) -> Floats:
        """The true term's second derivative, where ``σ(z) = score``."""
        return score * (1 - score) * (1 + self.mu * (1 - 2 * score))

    def curvature(self, z: Floats, down: Floats, up: Floats) -> Floats:
        """For each row, an ``a`` with ``term(z + Δ) ≥ term(z) + term'(z)·Δ + aΔ²/2`` in a range.

        The range is ``−down ≤ Δ ≤ up``. The result is near the largest such ``a``, and may be
        negative.
        """
        return np.minimum(*(self._one_side(z, reach, s) for reach, s in ((down, -1), (up, 1))))

    def _one_side(self, z: Floats, reach: Floats, side: int) -> Floats:
        """The same for moves of up to ``reach`` in the direction ``side``, piece by piece.

        On the piece from ``near`` to ``far``, the term's height above the tangent at ``z`` starts
        at ``rise`` with slope ``tilt``, and its second derivative is at least ``low``.
        """
        value, slope, second = self.at(z)
        trough, depth = self._trough()
        near = rise = tilt = np.zeros(len(z))
        least = np.full(len(z), np.inf)
        for knot in _KNOTS:
            far = knot * np.maximum(reach, _SHORTEST)
            far_value, far_slope, far_second = self.at(z + side * far)
            # The second derivative has one local minimum, so a piece's least is there or at an end.
            holds = (near <= side * (trough - z)) & (side * (trough - z) <= far)
            low = np.minimum(np.minimum(second, far_second), np.where(holds, depth, np.inf))
            least = np.minimum(least, _least_ratio(near, far, rise, tilt, low))
            rise, tilt = far_value - value - side * slope * far, side * (far_slope - slope)
            near, second = far, far_second
        return least

    def _trough(self) -> tuple[Floats, Floats]:
        """Where the second derivative is most negative, and its value; infinite if it never is."""
        steep = (np.abs(self.mu) > 1) & (not self.envelope)
        mu = np.where(steep, self.mu, 2)
        centred = (np.sqrt(1 + 3 * mu**2) + 1) / (3 * mu)  # 2σ − 1
        depth = self._second((1 + centred) / 2)
        return 2 * np.arctanh(centred.clip(-1 + 1e-15, 1 - 1e-15)), np.where(steep, depth, np.inf)


def _least_ratio(near: Floats, far: Floats, rise: Floats, slope: Floats, low: Floats) -> Floats:
    """The least ``2(rise + turn·x + low·x²/2)/Δ²`` from near to far, where ``x = Δ − near``."""
    if not near.any():
        return low
    # The ratio is a quadratic in u = 1/Δ.
    a, b = 2 * (rise - slope * near) + low * near**2, 2 * (slope - low * near)
    vertex = (-b / (2 * np.maximum(a, 1e-100))).clip(1 / far, 1 / near)
    return np.asarray(low + np.min([u * (a * u + b) for u in (1 / far, vertex, 1 / near)], axis=0))


@dataclass(frozen=True)
class Design:
    """The matrix ``[1, X] @ axes``, which takes a model to its logits.

    It is formed a slab at a time, since a dense copy would be the largest array of a solve.
    """

    parts: list[Matrix]
    axes: Floats

    @classmethod
    def of(cls, parts: list[Matrix], axes: Floats) -> "Design":
        step = max(_SLAB // len(axes), _LEAST_ROWS)
        return cls([slab for X in parts for _, slab in X.slabs(step)], axes)

    def along(self, axes: Floats) -> "Design":
        """The same rows in other coordinates: ``self @ axes``."""
        return Design(self.parts, self.axes @ axes)

    def slabs(self) -> Iterator[tuple[slice, Floats]]:
        """Each slab's positions among the rows, and its dense values."""
        start = 0
        for X in self.parts:
            yield slice(start, start := start + len(X)), X.affine(self.axes)

    def __matmul__(self, model: Floats) -> Floats:
        return np.concatenate([z for _, z in self.along(model).slabs()])


def tighten(
    rows: Design, weight: Floats, terms: RowTerms, optimum: Floats, relaxed: Floats
) -> float:
    """A global lower bound on the weighted sum of the rows' terms, or −∞ if none is found.

    Parameters
    ----------
    rows : Design
    weight : shape (n_rows,)
    terms : RowTerms
    optimum : shape (rank,)
        A local minimiser of the sum.
    relaxed : shape (rank,)
        The minimiser of the sum of the terms' convex envelopes.
    """
    z, centre, envelope = rows @ optimum, rows @ relaxed, replace(terms, envelope=True)
    value, slope, _ = terms.at(z)
    under, tangent, second = envelope.at(centre)
    if not (curved := second > _SATURATED).any():
        return -np.inf
    # Nothing confines a separated rare level, so its rows keep the envelope's tangents.
    span, confined = _span(rows, curved)
    problem = _Problem(rows.along(span), weight, confined, float(weight @ value))
    away = span.T @ (optimum - relaxed)
    value = np.where(confined, value, under + tangent * (problem.Z @ away))
    with contextlib.suppress(linalg.LinAlgError):
        if (bound := _confine(problem, envelope, centre)) is not None:
            slope = np.where(confined, slope, tangent)
            return _narrow(problem, bound.moved(away), terms, z, value, slope)
    return -np.inf


def _span(rows: Design, chosen: Bools) -> tuple[Floats, Bools]:
    """Orthonormal axes of the chosen rows' span, and which of all the rows lie in it."""
    size = rows.axes.shape[1]
    triangle, length = np.zeros((size, size)), np.empty(len(chosen))
    for at, Z in rows.slabs():
        length[at] = np.linalg.norm(Z, axis=1)
        triangle = stack_triangles(triangle, (Z / length[at, None])[chosen[at]])
    span = linalg.orth(triangle.T, rcond=1e-6)
    rest = rows.along(linalg.null_space(span.T))
    outside = np.concatenate([np.linalg.norm(Z, axis=1) for _, Z in rest.slabs()])
    return span if span.shape[1] < size else np.eye(size), outside / length <= 1e-9


class _Quadratic(NamedTuple):
    """``value + gradient·d + d'·hessian·d/2``, for a move ``d`` from some model.

    Each one here lies under the objective at every model that beats the local optimum.
    """

    value: float
    gradient: Floats
    hessian: Floats

    def moved(self, move: Floats) -> "_Quadratic":
        """The same function, with moves measured from ``move``."""
        change = self.hessian @ move
        rise = float((self.gradient + change / 2) @ move)
        return _Quadratic(self.value + rise, self.gradient + change, self.hessian)

    def blend(self, other: "_Quadratic", share: float) -> "_Quadratic":
        """``(1 − share)·self + share·other``, which is a lower bound wherever both are."""
        pairs: Any = zip(self, other, strict=True)
        return _Quadratic(*(a + share * (b - a) for a, b in pairs))


@dataclass(frozen=True)
class _Problem:
    """The rows of one tightening. Only the ``confined`` ones have ranges, and so parabolas."""

    Z: Design
    weight: Floats
    confined: Bools
    ceiling: float  # the objective of the local optimum

    def sum(self, value: Floats, slope: Floats, curvature: Floats) -> _Quadratic:
        """The weighted sum of the rows' parabolas, as a function of the model."""
        first, second = self.weight * slope, self.weight * curvature * self.confined
        parts = ((first[at] @ Z, dense_gram(Z, second[at])) for at, Z in self.Z.slabs())
        return _Quadratic(float(self.weight @ value), *reduce(add, parts))


def _confine(problem: _Problem, envelope: RowTerms, centre: Floats) -> _Quadratic | None:
    """A convex quadratic under the envelope at every model that beats the optimum, or None.

    It assumes ranges around the logits ``centre``, and widens them until the ellipsoid that they
    lead to fits inside them.
    """
    value, slope, _ = envelope.at(centre)
    reach = np.zeros(len(centre))
    for _ in range(_MAX_ROUNDS):
        bound = problem.sum(value, slope, envelope.curvature(centre, reach, reach))
        needed = _Blends(problem, bound, bound).ranges(1).max(axis=0)
        # A convex level set that stops short of the assumed ranges has no part beyond them.
        if (needed < reach)[problem.confined].all():
            return bound
        reach = np.maximum(reach, 1.3 * needed)
    return None


def _narrow(
    problem: _Problem, bound: _Quadratic, terms: RowTerms, z: Floats, value: Floats, slope: Floats
) -> float:
    """Shrink the ranges from those of the convex ``bound``, and give the best lower bound met.

    ``z``, ``value`` and ``slope`` are the rows' logits and tangents at the local optimum.
    """
    ranges, least = _Blends(problem, bound, bound).ranges(1), -np.inf
    for _ in range(_MAX_ROUNDS):
        exact = problem.sum(value, slope, terms.curvature(z, *ranges))
        blends, before = _Blends(problem, exact, bound), ranges.sum(axis=0)
        least = max(least, *map(blends.least, _SHARES))
        if blends.least(0) > -np.inf:  # the new bound is convex by itself
            break
        share = min(_SHARES, key=blends.volume)
        ranges = np.minimum(ranges, blends.ranges(share / 2, share, (1 + share) / 2))
        bound = exact.blend(bound, share)
        # Give up once the ranges have stopped shrinking.
        if np.median((ranges.sum(axis=0) / before)[problem.confined]) > 0.99:
            break
    return least


class _Blends:
    """The bounds ``(1 − share)·new + share·convex``, in axes where all of them are diagonal."""

    def __init__(self, problem: _Problem, new: _Quadratic, convex: _Quadratic) -> None:
        bends, axes = linalg.eigh(new.hessian, convex.hessian)
        self._new = _Quadratic(new.value, new.gradient @ axes, bends)
        self._convex = _Quadratic(convex.value, convex.gradient @ axes, np.ones(len(bends)))
        self._problem, self._Z = problem, problem.Z.along(axes)

    def least(self, share: float) -> float:
        """The minimum of one blend; −∞ unless it is strictly convex."""
        value, gradient, bends = self._new.blend(self._convex, share)
        return value - float(gradient @ (gradient / bends)) / 2 if bends.min() > 1e-9 else -np.inf

    def _squared_axes(self, share: float) -> Floats:
        """The squared semi-axes of the ellipsoid where a blend is under the ceiling."""
        room = max(self._problem.ceiling - self.least(share), 0) + 1e-12  # a margin for rounding
        return np.asarray(2 * room / self._new.blend(self._convex, share).hessian.clip(1e-9))

    def volume(self, share: float) -> float:
        """Twice the logarithm of that ellipsoid's volume, but for a constant."""
        return float(np.log(self._squared_axes(share)).sum())

    def ranges(self, *shares: float) -> Floats:
        """How far down and up each logit can move in all these ellipsoids: shape (2, n_rows)."""
        ranges = np.full((2, len(self._problem.weight)), np.inf)
        if not (bounded := [share for share in shares if self.least(share) > -np.inf]):
            return ranges
        blends = [self._new.blend(self._convex, share) for share in bounded]
        centres = np.column_stack([blend.gradient / blend.hessian for blend in blends])
        squares = np.column_stack([self._squared_axes(share) for share in bounded])
        for slab, Z in self._Z.slabs():
            radius, middle = np.sqrt(Z**2 @ squares), Z @ centres
            ranges[:, slab] = np.min([radius + middle, radius - middle], axis=2)
        return ranges
