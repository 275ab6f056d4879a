"""Tighten the logistic class's global bound, by narrowing where a better model could be.

The convex envelope is loose because it allows every logit any value. But a model that beats the
local optimum lies in a level set of the envelope, and that confines each logit to a range. Over
those ranges each row's true term has a parabola under it. Their sum is a new lower bound, whose
level set narrows the ranges again. Once the sum is convex, the local optimum is proved global.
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

# Where a range is cut, as shares of its length.
_CUTS = (1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)
# Over a shorter range, the rise above a tangent would be lost in rounding.
_SHORTEST = 0.05

_MAX_ROUNDS = 25
_SATURATED = 1e-6
_SLAB, _LEAST_ROWS = 2**17, 512  # values at a time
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
    """``softplus(z) − label·z + mu·σ(z)`` for each row, or its convex envelope."""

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
        return score * (1 - score) * (1 + self.mu * (1 - 2 * score))

    def curvature(self, z: Floats, down: Floats, up: Floats) -> Floats:
        """An ``a`` that keeps the tangent at ``z``, plus ``aΔ²/2``, under the term in a range."""
        return np.minimum(*(self._one_side(z, reach, s) for reach, s in ((down, -1), (up, 1))))

    def _one_side(self, z: Floats, reach: Floats, side: int) -> Floats:
        value, slope, second = self.at(z)
        trough, depth = self._trough()
        near = rise = turn = np.zeros(len(z))
        least = np.full(len(z), np.inf)
        for cut in _CUTS:
            far = cut * np.maximum(reach, _SHORTEST)
            far_value, far_slope, far_second = self.at(z + side * far)
            # The second derivative has one local minimum, so a piece's least is there or at an end.
            holds = (near <= side * (trough - z)) & (side * (trough - z) <= far)
            low = np.minimum(np.minimum(second, far_second), np.where(holds, depth, np.inf))
            least = np.minimum(least, _least_ratio(near, far, rise, turn, low))
            rise, turn = far_value - value - side * slope * far, side * (far_slope - slope)
            near, second = far, far_second
        return least

    def _trough(self) -> tuple[Floats, Floats]:
        """Where the second derivative is most negative, and its value; infinite if it never is."""
        steep = (np.abs(self.mu) > 1) & (not self.envelope)
        mu = np.where(steep, self.mu, 2)
        centred = (np.sqrt(1 + 3 * mu**2) + 1) / (3 * mu)  # 2σ − 1
        depth = self._second((1 + centred) / 2)
        return 2 * np.arctanh(centred.clip(-1 + 1e-15, 1 - 1e-15)), np.where(steep, depth, np.inf)


def _least_ratio(near: Floats, far: Floats, rise: Floats, turn: Floats, low: Floats) -> Floats:
    """The least ``2(rise + turn·x + low·x²/2)/Δ²`` from near to far, where ``x = Δ − near``."""
    if not near.any():
        return low
    # The ratio is a quadratic in u = 1/Δ.
    a, b = 2 * (rise - turn * near) + low * near**2, 2 * (turn - low * near)
    vertex = (-b / (2 * np.maximum(a, 1e-100))).clip(1 / far, 1 / near)
    return np.asarray(low + np.min([u * (a * u + b) for u in (1 / far, vertex, 1 / near)], axis=0))


@dataclass(frozen=True)
class Design:
    """The matrix ``[1, X] @ axes``. It is formed a slab at a time, so no row is held twice."""

    parts: list[Matrix]
    axes: Floats

    @classmethod
    def of(cls, parts: list[Matrix], axes: Floats) -> "Design":
        step = max(_SLAB // len(axes), _LEAST_ROWS)
        cut = [X.take(slice(k, k + step)) for X in parts for k in range(0, len(X), step)]
        return cls(cut, axes)

    def along(self, axes: Floats) -> "Design":
        return Design(self.parts, self.axes @ axes)

    def slabs(self) -> Iterator[tuple[slice, Floats]]:
        start = 0
        for X in self.parts:
            yield slice(start, start := start + len(X)), X.affine(self.axes)

    def __matmul__(self, model: Floats) -> Floats:
        return np.concatenate([z for _, z in self.along(model).slabs()])


def tighten(
    rows: Design, weight: Floats, terms: RowTerms, optimum: Floats, relaxed: Floats
) -> float:
    """A lower bound on the weighted sum of the rows' terms, or −∞ if none is found.

    ``optimum`` is a local minimiser of the sum, and ``relaxed`` minimises its convex envelope.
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
    """A function of the move from some model, under the objective wherever a better model is."""

    value: float
    gradient: Floats
    hessian: Floats

    def moved(self, move: Floats) -> "_Quadratic":
        turn = self.hessian @ move
        rise = float((self.gradient + turn / 2) @ move)
        return _Quadratic(self.value + rise, self.gradient + turn, self.hessian)

    def blend(self, other: "_Quadratic", share: float) -> "_Quadratic":
        pairs: Any = zip(self, other, strict=True)
        return _Quadratic(*(a + share * (b - a) for a, b in pairs))


@dataclass(frozen=True)
class _Problem:
    Z: Design
    weight: Floats
    confined: Bools
    ceiling: float  # the objective of the local optimum

    def sum(self, value: Floats, slope: Floats, curvature: Floats) -> _Quadratic:
        first, second = self.weight * slope, self.weight * curvature * self.confined
        parts = ((first[at] @ Z, dense_gram(Z, second[at])) for at, Z in self.Z.slabs())
        return _Quadratic(float(self.weight @ value), *reduce(add, parts))


def _confine(problem: _Problem, envelope: RowTerms, centre: Floats) -> _Quadratic | None:
    """A quadratic under the envelope, all over its level set at the ceiling."""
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
    ranges, least = _Blends(problem, bound, bound).ranges(1), -np.inf
    for _ in range(_MAX_ROUNDS):
        exact = problem.sum(value, slope, terms.curvature(z, *ranges))
        blends, before = _Blends(problem, exact, bound), ranges.sum(axis=0)
        least = max(least, *map(blends.least, _SHARES))
        if blends.least(0) > -np.inf:
            break
        share = min(_SHARES, key=blends.volume)
        ranges = np.minimum(ranges, blends.ranges(share / 2, share, (1 + share) / 2))
        bound = exact.blend(bound, share)
        if np.median((ranges.sum(axis=0) / before)[problem.confined]) > 0.99:
            break
    return least


class _Blends:
    """The bounds ``(1 − share)·new + share·convex``, in axes where all of them are diagonal."""

    def __init__(self, problem: _Problem, new: _Quadratic, convex: _Quadratic) -> None:
        bends, axes = linalg.eigh(new.hessian, convex.hessian)
        self._new = _Quadratic(new.value, new.gradient @ axes, bends)
        self._convex = _Quadratic(convex.value, convex.gradient @ axes, np.ones(len(bends)))
        self._Z, self._ceiling = problem.Z.along(axes), problem.ceiling
        self._n_rows = len(problem.weight)

    def least(self, share: float) -> float:
        value, gradient, bends = self._new.blend(self._convex, share)
        return value - float(gradient @ (gradient / bends)) / 2 if bends.min() > 1e-9 else -np.inf

    def _squared_axes(self, share: float) -> Floats:
        """Of the ellipsoid where the bound is under the ceiling, with room for rounding."""
        room = max(self._ceiling - self.least(share), 0) + 1e-12
        return np.asarray(2 * room / self._new.blend(self._convex, share).hessian.clip(1e-9))

    def volume(self, share: float) -> float:
        return float(np.log(self._squared_axes(share)).sum())

    def ranges(self, *shares: float) -> Floats:
        """How far down and how far up each logit can move inside all these ellipsoids."""
        ranges = np.full((2, self._n_rows), np.inf)
        if not (bounded := [share for share in shares if self.least(share) > -np.inf]):
            return ranges
        blends = [self._new.blend(self._convex, share) for share in bounded]
        centres = np.column_stack([blend.gradient / blend.hessian for blend in blends])
        squares = np.column_stack([self._squared_axes(share) for share in bounded])
        for slab, Z in self._Z.slabs():
            radius, middle = np.sqrt(Z**2 @ squares), Z @ centres
            ranges[:, slab] = np.min([radius + middle, radius - middle], axis=2)
        return ranges
