"""A quick first try at a dense program whose limits are linear, with perhaps one ball.

In coordinates where the objective is ``|u|²/2``, the optimum is the point of a polyhedron nearest
the origin, whose dual is a non-negative least-squares problem. The ball's multiplier is a ridge,
found by Newton's method as for a trust region. An answer meets the optimality conditions; where
there is none, the caller states the program in cvxpy.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from fairfront.linalg.matrix import Bools, Floats, Ints
from fairfront.metrics.gaps import Gaps
from fairfront.solvers.restrictions import Restrictions
from fairfront.solvers.target import Target

_VIOLATED, _ON_BALL = 1e-9, 1e-11
_MAX_ROUNDS = 100
_MAX_GAP_ROWS = 5000
# The curvature of moves that change no score. It picks the least of equivalent coefficients.
_TIE, _TIE_COST = 1e-11, 1e-9
_FIRST_RIDGE = 1e-3


class Local(NamedTuple):
    """Near ``at``: the loss ``gradient·d + |root d|²/2``, and the means ``means + jacobian d``."""

    at: Floats
    root: Floats  # upper triangular
    gradient: Floats
    means: Floats
    jacobian: Floats


@dataclass(frozen=True)
class Step:
    """An optimum. Its duals fold all limits into one: ``normal·d ≤ normal·move + slack``."""

    move: Floats
    multipliers: Floats
    normal: Floats
    slack: float = 0.0
    packed: Floats | None = None  # the restricted coefficients, where there are restrictions
    prices: dict[str, float | Floats] = field(default_factory=dict)


class _Rows(NamedTuple):
    """``rows @ d ≤ room``, or ``==`` where ``equal``."""

    rows: Floats
    room: Floats
    equal: Bools


class _Vertex(NamedTuple):
    move: Floats
    duals: Floats
    normals: Floats  # of the rows that bind, in the whitened coordinates


_Found = tuple[_Vertex, Floats] | None  # with the multipliers of the means


class ActiveSet:
    """For moves ``d`` that change the model by ``to_theta @ d``. A solve starts from the last."""

    def __init__(self, to_theta: Floats, restrictions: Restrictions | None) -> None:
        self._restrictions, self._rank = restrictions, len(to_theta)
        self._to_standard = np.empty((0, self._rank))
        if restrictions:
            # Only bounds can make it worth leaving the coefficients of least norm.
            ties = restrictions.null[:, : None if restrictions.bounds else 0]
            self._to_standard = np.hstack([restrictions.from_theta() @ to_theta, ties])
            self._in_ball = self._to_standard[restrictions.coordinates.varying]
            self._ball = self._in_ball.T @ self._in_ball
        self._size, self._ridge = self._to_standard.shape[1], _FIRST_RIDGE
        self._binding: Ints = np.arange(0)

    def binding(self) -> Ints:
        """Which cuts bound the last optimum."""
        skipped = len(self._restrictions.bounds) if self._restrictions else 0
        return self._binding[self._binding >= skipped] - skipped

    def solve(
        self, gaps: Gaps, target: Target, local: Local, cuts: tuple[Floats, Floats] | None = None
    ) -> Step | None:
        """The optimum, within ``cuts[0] @ d ≤ cuts[1]``. Cuts may only grow between calls."""
        own, rank = self._restrictions, self._rank
        if (pairs := _pairs(gaps, target)) is None or (own and own.general):
            return None
        if ties := self._size - rank:
            root = linalg.block_diag(local.root, np.sqrt(_TIE) * np.eye(ties))
            at, gradient, jacobian = map(self._padded, (local.at, local.gradient, local.jacobian))
            local = Local(at, root, gradient, local.means, jacobian)
        limits = self._limits(local.at, cuts or (np.empty((0, rank)), np.empty(0)))
        within = partial(self._within, gaps, target, pairs, limits)
        ball = own is not None and own.radius
        ridge, found = self._on_ball(ball, local, within) if ball else (0.0, within(local))
        if found is None:
            return None
        (move, duals, _), multipliers = found
        if _TIE * move[rank:] @ move[rank:] > _TIE_COST:
            return None
        normal, slack = duals @ limits.rows, float(duals @ (limits.room - limits.rows @ move))
        if own is None:
            return Step(move, multipliers, normal, slack)
        standard = self._to_standard @ (local.at + move)
        if ridge:
            norm = float(np.linalg.norm(standard[own.coordinates.varying]))
            normal = normal + ridge * self._ball @ (local.at + move)
            slack += ridge * norm * (own.radius - norm)
        prices = own.plain_prices(duals[: len(own.bounds)], ridge * own.radius)
        return Step(move[:rank], multipliers, normal[:rank], slack, own.forms(standard)[1], prices)

    def _padded(self, values: Floats) -> Floats:
        ties = np.zeros((*values.shape[:-1], self._size - self._rank))
        return np.concatenate([values, ties], axis=-1) if ties.shape[-1] else values

    def _limits(self, at: Floats, cuts: tuple[Floats, Floats]) -> _Rows:
        """The bounds on coefficients, and then the cuts."""
        rows, room = self._padded(cuts[0]), cuts[1]
        if not (self._restrictions and self._restrictions.bounds):
            return _Rows(rows, room, np.zeros(len(room), dtype=bool))
        k, side, limit, equal = map(np.array, zip(*self._restrictions.bounds.values(), strict=True))
        own = side[:, None] * self._to_standard[1 + k]
        equal = np.append(equal, np.zeros(len(room), dtype=bool))
        return _Rows(np.vstack([own, rows]), np.append(limit - own @ at, room), equal)

    def _on_ball(
        self, radius: float, local: Local, within: Callable[[Local], _Found]
    ) -> tuple[float, _Found]:
        """The ridge that holds the coefficients in the ball, and the optimum under it."""
        hessian, ridge, low, high = local.root.T @ local.root, self._ridge, -1.0, np.inf
        pull = self._in_ball.T @ (self._in_ball @ local.at)
        for _ in range(_MAX_ROUNDS):
            root, failed = local.root, False
            if ridge:
                root, failed = linalg.lapack.dpotrf(hessian + ridge * self._ball)
            ridged = local._replace(root=root, gradient=local.gradient + ridge * pull)
            if failed or (found := within(ridged)) is None:
                break
            coef = self._in_ball @ (local.at + found[0].move)
            over = float(np.linalg.norm(coef)) / radius - 1
            if abs(over) <= _ON_BALL or (over < 0 and not ridge):
                self._ridge = ridge
                return ridge, found
            low, high = (ridge, high) if over > 0 else (low, ridge)
            # 1/|coef| is nearly linear in the ridge. The rows that bind take some freedom away.
            free = _without(found[0].normals, _back(root, self._in_ball.T @ coef, transposed=True))
            ridge = max(ridge + over * float(coef @ coef) / max(float(free @ free), 1e-200), 0.0)
            if not low < ridge < high:
                ridge = (low * high) ** 0.5 if low > 0 else high / 10 * (low == 0)
            if not low < ridge < min(high, 1 / _TIE):
                break
        return 0.0, None

    def _within(
        self, gaps: Gaps, target: Target, pairs: Floats, limits: _Rows, local: Local
    ) -> _Found:
        """The optimum within linear limits."""
        count, direction = len(limits.room), gaps.direction(gaps.share)
        if target.bound is not None:
            both = _Rows(
                np.vstack([limits.rows, pairs @ local.jacobian]),
                np.append(limits.room, target.bound - pairs @ local.means),
                np.append(limits.equal, np.full(len(pairs), target.bound == 0)),
            )
            if (found := self._nearest(local.root, local.gradient, both, count)) is not None:
                multipliers = found.duals[count:] @ pairs
                if np.maximum(multipliers, 0).sum() <= target.multiplier:
                    return found._replace(duals=found.duals[:count]), multipliers
                direction = direction * np.sign(found.duals[-1])
            if not gaps.single:
                return None
        # The weighted program, which is also what a bound that costs too much comes to.
        multipliers = target.multiplier * direction
        found = self._nearest(
            local.root, local.gradient + multipliers @ local.jacobian, limits, count
        )
        if found is None:
            return None
        reached = direction @ (local.means + local.jacobian @ found.move)
        return (found, multipliers) if target.bound is None or reached >= target.bound else None

    def _nearest(self, root: Floats, gradient: Floats, limits: _Rows, count: int) -> _Vertex | None:
        """Row generation, from those of the first ``count`` rows that bound the last optimum."""
        rows, equal, allowed = limits.rows, limits.equal, _VIOLATED * (1 + np.abs(limits.room))
        origin = -_back(root, _back(root, gradient, transposed=True))
        room, batch = limits.room - rows @ origin, max(len(root) // 2, 20)
        chosen = np.union1d(self._binding, np.flatnonzero(equal))
        chosen = np.append(chosen, count) if len(room) == count + 1 and not equal[-1] else chosen
        for _ in range(_MAX_ROUNDS):
            normals = (
                _back(root, rows[chosen].T, transposed=True) if len(chosen) else rows[chosen].T
            )
            if (weights := _duals(normals, room[chosen], equal[chosen])) is None:
                return None
            shift, binds = -_back(root, normals @ weights), (weights != 0) | equal[chosen]
            excess = rows @ shift - room
            if np.abs(missed := excess[chosen[binds]]).max(initial=0) > _VIOLATED / 1000:
                # Nearly opposite rows cost the duals some digits. One refinement restores them.
                nudge = _fit(normals[:, binds].T, missed)
                weights[binds] += _fit(normals[:, binds], nudge)
                shift -= _back(root, nudge)
                excess = rows @ shift - room
            wrong = np.where(binds, np.abs(excess[chosen]), excess[chosen]) > allowed[chosen]
            if wrong.any() or not np.isfinite(shift).all() or (weights[~equal[chosen]] < 0).any():
                return None
            chosen, broken = chosen[binds], np.flatnonzero(excess > allowed)
            if not len(broken):
                duals = np.bincount(chosen, weights[binds], len(room)).astype(float)
                self._binding = chosen[chosen < count]
                return _Vertex(origin + shift, duals, normals[:, binds])
            chosen = np.union1d(chosen, broken[np.argsort(-excess[broken])[:batch]])
        return None


def _pairs(gaps: Gaps, target: Target) -> Floats | None:
    """The differences of means that the target bounds; None if this method does not suit it."""
    if target.bound is None:
        return np.empty(0) if gaps.single or not target.multiplier else None
    if gaps.single:
        return gaps.direction(gaps.share)[None]
    strata = np.eye(len(gaps.share)).reshape(len(gaps.strata), gaps.n_groups, -1)
    if target.bound == 0:
        return np.vstack([own[1:] - own[0] for own in strata])
    if len(gaps.share) * gaps.n_groups > _MAX_GAP_ROWS:
        return None
    return np.array([a - b for own in strata for a, b in itertools.permutations(own, 2)])


def _back(root: Floats, values: Floats, transposed: bool = False) -> Floats:
    """Solve a triangular system. At these sizes SciPy's wrapper costs more than the solve."""
    return np.asarray(linalg.lapack.dtrtrs(root, values, trans=int(transposed))[0])


def _without(columns: Floats, values: Floats) -> Floats:
    """What is left of the values after least squares on the columns."""
    return values - columns @ _fit(columns, values) if columns.shape[1] else values


def _fit(columns: Floats, values: Floats) -> Floats:
    return np.asarray(linalg.lstsq(columns, values, lapack_driver="gelsy", check_finite=False)[0])


def _duals(normals: Floats, room: Floats, equal: Bools) -> Floats | None:
    """Of ``min |u|²/2`` over ``normals' u ≤ room``, so that ``u = −normals @ duals``."""
    length = np.maximum(np.linalg.norm(normals, axis=0), 1e-100)
    # In units of the distance to the farthest broken row, the nearest point is about 1 away.
    if (unit := (np.where(equal, np.abs(room), -room) / length).max(initial=0)) <= 1e-100:
        return np.zeros(len(room))
    if len(room) == 1:
        return np.asarray(-room / length**2)
    system = np.vstack([normals, room / unit]) / -length
    weights, wanted = np.zeros(len(room)), np.eye(1, len(system), len(normals))[0]
    if not equal.all():
        rest = _without(system[:, equal], np.column_stack([system[:, ~equal], wanted]))
        try:
            weights[~equal], _ = optimize.nnls(rest[:, :-1], rest[:, -1], maxiter=30 * len(room))
        except (RuntimeError, ValueError):  # it cycled, or a number overflowed
            return None
    if equal.any():
        weights[equal] = _fit(system[:, equal], wanted - system @ weights)
    distance = float(np.linalg.norm(system @ weights - wanted))
    # Otherwise the polyhedron is empty, or very far away.
    return weights * unit / length / distance**2 if distance > 1e-6 else None
