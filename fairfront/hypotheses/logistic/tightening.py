"""Tighten the logistic class's global bound, by narrowing where a better model could be.

The convex envelope is loose because it allows every logit any value. But a model that beats the
local optimum lies in a level set of the envelope, and that confines each logit to a range. Over
those ranges each row's true term has a parabola under it. Their sum is a new lower bound, whose
level set narrows the ranges again. Once the sum is convex, the local optimum is proved global.
"""

import contextlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from fairfront.data.arrays import Bools, Floats
from fairfront.hypotheses.logistic.row_terms import RowTerms

_MAX_ROUNDS = 25
_SATURATED = 1e-6
# The weights tried for the old, convex bound in its blend with a new one.
_SHARES = np.concatenate([[0], np.geomspace(1e-4, 0.05, 12), np.linspace(0.1, 1, 19)])


def tighten(
    rows: Floats, weight: Floats, terms: RowTerms, optimum: Floats, relaxed: Floats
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
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    span = linalg.orth(unit[curved].T, rcond=1e-6)
    confined = np.linalg.norm(unit - unit @ span @ span.T, axis=1) <= 1e-9
    problem = _Problem(rows @ span, weight, confined, float(weight @ value))
    away = span.T @ (optimum - relaxed)
    value = np.where(confined, value, under + tangent * (problem.Z @ away))
    with contextlib.suppress(linalg.LinAlgError):
        if (bound := _confine(problem, envelope, centre)) is not None:
            slope = np.where(confined, slope, tangent)
            return _narrow(problem, bound.moved(away), terms, z, value, slope)
    return -np.inf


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
    Z: Floats
    weight: Floats
    confined: Bools
    ceiling: float  # the objective of the local optimum

    def sum(self, value: Floats, slope: Floats, curvature: Floats) -> _Quadratic:
        hessian = self.Z.T @ (self.Z * (self.weight * curvature * self.confined)[:, None])
        return _Quadratic(float(self.weight @ value), (self.weight * slope) @ self.Z, hessian)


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
        for tried in (share / 2, share, (1 + share) / 2):
            ranges = np.minimum(ranges, blends.ranges(tried))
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
        self._Z, self._ceiling = problem.Z @ axes, problem.ceiling

    def least(self, share: float) -> float:
        value, gradient, bends = self._new.blend(self._convex, share)
        return value - float(gradient @ (gradient / bends)) / 2 if bends.min() > 1e-9 else -np.inf

    def _squared_axes(self, share: float) -> Floats:
        """Of the ellipsoid where the bound is under the ceiling, with room for rounding."""
        room = max(self._ceiling - self.least(share), 0) + 1e-12
        return np.asarray(2 * room / self._new.blend(self._convex, share).hessian.clip(1e-9))

    def volume(self, share: float) -> float:
        return float(np.log(self._squared_axes(share)).sum())

    def ranges(self, share: float) -> Floats:
        """How far down and how far up each logit can move inside the ellipsoid."""
        if self.least(share) == -np.inf:
            return np.full((2, len(self._Z)), np.inf)
        _, gradient, bends = self._new.blend(self._convex, share)
        radius, middle = (
            np.sqrt(self._Z**2 @ self._squared_axes(share)),
            self._Z @ (gradient / bends),
        )
        return np.array([radius + middle, radius - middle])
