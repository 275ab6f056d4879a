"""Guess which of many cuts bind, so that the program handed to a solver holds few others.

In coordinates where the loss is ``|u|²``, the guess is the point of a polyhedron nearest the
origin, whose dual is a non-negative least-squares problem.
Nothing rests on it: a wrong guess costs one more round of row generation.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from fairfront.data.arrays import Floats, Ints, Sparse
from fairfront.measures.notions import Gaps
from fairfront.programs.quadratic import Quadratic
from fairfront.programs.target import Target

_VIOLATED = 1e-9
_MAX_ROUNDS = 100
_MAX_GAP_ROWS = 5000


class Guess(NamedTuple):
    theta: Floats
    binding: Ints


class Shortlist:
    def __init__(self, quadratic: Quadratic, factor: Floats) -> None:
        self._quadratic = quadratic
        self._to_move: Floats = linalg.solve_triangular(factor, np.eye(len(factor)))
        self._rows, self._room = np.empty((0, len(factor))), np.empty(0)
        self._last = np.zeros(len(factor))

    def guess(self, gaps: Gaps, target: Target, cuts: Sparse, limits: Floats) -> Guess | None:
        """The likely optimum within the cuts, which may only have grown since the last call."""
        q, new = self._quadratic, slice(len(self._room), None)
        if len(limits) > len(self._room):
            self._rows = np.vstack([self._rows, cuts[new] @ self._to_move])
            self._room = np.concatenate([self._room, limits[new] - cuts[new] @ q.centre])
        penalty = target.multiplier if target.bound else np.inf
        found = None if target.bound is None else self._constrained(gaps, target.bound, penalty)
        if found is None and (gaps.single or not target.multiplier):
            pull = gaps.direction(gaps.share) @ q.means @ self._to_move
            found = self._nearest(self._rows, self._room, -target.multiplier * pull / 2)
        if found is None:
            return None
        self._last, duals = found
        binding = np.flatnonzero(duals[: len(self._room)])
        return Guess(q.centre + self._to_move @ self._last, binding)

    def _constrained(
        self, gaps: Gaps, bound: float, multiplier: float
    ) -> tuple[Floats, Floats] | None:
        q = self._quadratic
        if gaps.single:
            pairs = gaps.direction(gaps.share)[None]
        elif len(gaps.share) * gaps.n_groups > _MAX_GAP_ROWS:
            return None
        else:
            strata = np.eye(len(gaps.share)).reshape(len(gaps.strata), gaps.n_groups, -1)
            pairs = np.array([a - b for own in strata for a, b in itertools.permutations(own, 2)])
            bound = max(bound, 1e-8)  # a band of no width is too degenerate for this method
        rows = np.vstack([self._rows, pairs @ q.means @ self._to_move])
        room = np.concatenate([self._room, bound - pairs @ q.means_at(0 * q.centre)])
        found = self._nearest(rows, room, np.zeros(len(self._last)))
        return found if found and found[1][len(self._room) :].sum() <= multiplier else None

    def _nearest(self, rows: Floats, room: Floats, origin: Floats) -> tuple[Floats, Floats] | None:
        """The point with ``rows @ u ≤ room`` nearest ``origin``, and the duals."""
        room = room - rows @ origin
        u, duals, batch = self._last - origin, np.zeros(len(room)), max(len(origin) // 2, 20)
        chosen = np.flatnonzero(np.abs(rows @ u - room) <= 1e-8)
        for round_ in range(_MAX_ROUNDS):
            excess = rows @ u - room
            worst = np.argsort(-excess)[:batch]
            if round_ and not (excess[worst] > _VIOLATED).any():
                return origin + u, duals
            chosen = np.union1d(chosen, worst)
            if not len(chosen):
                return origin, duals
            system = -np.vstack([rows[chosen].T, room[chosen]])
            last_unit = np.eye(1, len(system), len(system) - 1)[0]
            try:
                weights, distance = optimize.nnls(system, last_unit, maxiter=30 * len(chosen))
            except RuntimeError:
                return None
            if distance < 1e-4:  # the polyhedron is empty, or very far away
                return None
            u = system[:-1] @ weights / distance**2
            duals[:] = 0
            duals[chosen] = 2 * weights / distance**2
            chosen = chosen[weights > 0]
        return None
