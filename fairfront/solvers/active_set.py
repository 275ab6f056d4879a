"""Finds the working set of a dense quadratic program: the few limits that bind at its optimum.

A change of variables turns the objective into ``|u|²/2``. The optimum is then the point of a
polyhedron nearest the origin, and its dual is a non-negative least-squares problem. Few limits
bind, so they are added only as they are broken. The ball's multiplier acts as a ridge penalty, and
is found by Newton's method as for a trust region.

The limits are linear, with perhaps one ball. The method's own optimum is a draft, which serves for
starts and inner loops. A point that is reported comes from cvxpy, by :meth:`ActiveSet.finish`.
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
from fairfront.solvers.backend import FEASIBLE
from fairfront.solvers.restrictions import Prices, Restrictions
from fairfront.solvers.target import Target

# The relative errors allowed in a linear limit, and in the ball's radius.
_VIOLATED, _ON_BALL = 1e-9, 1e-11
_MAX_ROUNDS = 100
# Every pair of groups needs a row here. Past this many, cvxpy's one band per stratum is smaller.
_MAX_GAP_ROWS = 5000
# Moves that change no score get this tiny curvature, which picks the least of equivalent
# coefficients. An answer is refused if that adds more than _TIE_COST to the objective.
_TIE, _TIE_COST = 1e-11, 1e-9
_FIRST_RIDGE = 1e-3


class Local(NamedTuple):
    """A quadratic model of the loss, and a linear model of the means, around the point ``at``.

    After a move ``d``, the loss has changed by ``gradient·d + |root d|²/2``, and the means are
    ``means + jacobian d``.
    """

    at: Floats
    root: Floats  # upper triangular
    gradient: Floats
    means: Floats
    jacobian: Floats

    def free_move(self) -> Floats:
        """The optimal move if there were no limits and no fairness term."""
        whitened = solve_triangular(self.root, self.gradient, transposed=True)
        return -solve_triangular(self.root, whitened)

    def decrement(self, move: Floats) -> float:
        """``|root move|²``, which for the optimal move is twice the fall in the objective."""
        return float(np.sum((self.root @ move) ** 2))


@dataclass(frozen=True)
class Step:
    """The optimal move of a quadratic program, with its duals.

    Attributes
    ----------
    move : shape (rank,)
    multipliers : shape (n_means,)
        The duals ``ν`` of the fairness term, which enters the Lagrangian as ``ν·means``.
    normal, slack
        All other limits, weighted by their duals and summed into one: every feasible ``d`` has
        ``normal·d ≤ normal·move + slack``.
    packed : shape (1 + n_features,), optional
        The coefficients after the move. Only restrictions make them depend on more than ``move``.
    prices : dict
        The shadow price of each restriction, by its label.
    """

    move: Floats
    multipliers: Floats
    normal: Floats
    slack: float = 0.0
    packed: Floats | None = None
    prices: Prices = field(default_factory=dict)


def multiplier_of(gaps: Gaps, multipliers: Floats) -> float:
    """The ``λ`` with ``multipliers·means ≤ λ·I``. It is negative only for a signed gap."""
    return float(gaps.sign * multipliers[0]) if gaps.single else gaps.multiplier(multipliers)


class _Rows(NamedTuple):
    """``rows @ d ≤ room``, or ``==`` where ``equal``."""

    rows: Floats
    room: Floats
    equal: Bools


class Vertex(NamedTuple):
    """The optimum within linear limits, with a dual for each limit."""

    move: Floats
    duals: Floats
    normals: Floats  # of the rows that bind, in the whitened coordinates
    multipliers: Floats  # of the means
    ridge: float = 0.0  # the ball's dual over its radius


class ActiveSet:
    """Solves a series of programs, each starting from the limits that bound the last optimum.

    A move ``d`` changes the model in the basis by ``to_theta @ d``. Collinear features allow
    further moves, the *ties*, which change coefficients but no score. Where coefficients are
    bounded, the ties are appended to ``d``.
    """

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
        """The positions of the cuts that bind at the last optimum."""
        skipped = len(self._restrictions.bounds) if self._restrictions else 0
        return self._binding[self._binding >= skipped] - skipped

    def solve(
        self, gaps: Gaps, target: Target, local: Local, cuts: tuple[Floats, Floats] | None = None
    ) -> Step | None:
        """The optimum within the restrictions and ``cuts[0] @ d ≤ cuts[1]``, or None.

        None means that the method does not suit the program or did not reach the accuracy needed.
        It does not mean that the program is infeasible. Between calls, cuts may only be appended.
        """
        restrictions, rank = self._restrictions, self._rank
        if (pairs := gap_rows(gaps, target)) is None or (restrictions and restrictions.general):
            return None
        if ties := self._size - rank:
            root = linalg.block_diag(local.root, np.sqrt(_TIE) * np.eye(ties))
            at, gradient, jacobian = map(self._padded, (local.at, local.gradient, local.jacobian))
            local = Local(at, root, gradient, local.means, jacobian)
        limits = self._limits(local.at, cuts or (np.empty((0, rank)), np.empty(0)))
        within = partial(self._within, gaps, target, pairs, limits)
        vertex = self._on_ball(local, within) if self._radius else within(local)
        if vertex is None or _TIE * vertex.move[rank:] @ vertex.move[rank:] > _TIE_COST:
            return None
        self._draft = local, limits, vertex
        return self._step(local, limits, vertex)

    def finish(self, program: Callable[[Local, Floats, Floats], Vertex]) -> Step | None:
        """Give the last draft's working set to ``program``; None if its answer breaks a limit.

        ``program(local, rows, room)`` solves within ``rows @ d ≤ room``.

        A ball that binds enters as its tangent plane, with its curvature added to the objective, as
        in sequential quadratic programming. The optimum and the duals are those of the ball itself.
        """
        local, limits, (move, duals, _, _, ridge) = self._draft
        working = np.flatnonzero(duals)
        sides = np.sign(duals[working])  # an equality is held from the side on which it presses
        rows, room = sides[:, None] * limits.rows[working], sides * limits.room[working]
        radius = self._radius
        # A solver cannot see the ties' tiny curvature, so they are anchored at the draft.
        anchor = np.eye(self._size - self._rank, self._size, self._rank)
        if ridge:
            coef = self._in_ball @ (local.at + move)
            outward = coef @ self._in_ball / np.linalg.norm(coef)
            rows, room = np.vstack([rows, outward]), np.append(room, radius - outward @ local.at)
            anchor = np.vstack([anchor, np.sqrt(ridge) * self._in_ball])
        if len(anchor):
            root = np.asarray(np.linalg.qr(np.vstack([local.root, anchor]), mode="r"))
            local = local._replace(root=root, gradient=local.gradient - anchor @ move @ anchor)
        end = program(local, rows, room)
        if (limits.rows @ end.move - limits.room > FEASIBLE).any():
            return None
        if radius and np.linalg.norm(self._in_ball @ (local.at + end.move)) / radius > 1 + FEASIBLE:
            return None
        duals = np.zeros(len(duals))
        duals[working] = sides * end.duals[: len(working)]
        ridge = end.duals[-1] / radius if ridge else 0.0
        return self._step(local, limits, end._replace(duals=duals, ridge=ridge))

    @property
    def _radius(self) -> float:
        return self._restrictions.radius if self._restrictions else 0.0

    def _step(self, local: Local, limits: _Rows, vertex: Vertex) -> Step:
        """Put a vertex in the caller's terms, without the ties."""
        move, duals, _, multipliers, ridge = vertex
        restrictions, rank = self._restrictions, self._rank
        normal, slack = duals @ limits.rows, float(duals @ (limits.room - limits.rows @ move))
        if restrictions is None:
            return Step(move, multipliers, normal, slack)
        standard, radius = self._to_standard @ (local.at + move), restrictions.radius
        if ridge:
            norm = float(np.linalg.norm(standard[restrictions.coordinates.varying]))
            normal = normal + ridge * self._ball @ (local.at + move)
            slack += ridge * norm * (radius - norm)
        prices = restrictions.plain_prices(duals[: len(restrictions.bounds)], ridge * radius)
        _, packed = restrictions.forms(standard)
        return Step(move[:rank], multipliers, normal[:rank], slack, packed, prices)

    def _padded(self, values: Floats) -> Floats:
        """The values with a zero for each tie, along the last axis."""
        ties = np.zeros((*values.shape[:-1], self._size - self._rank))
        return np.concatenate([values, ties], axis=-1) if ties.shape[-1] else values

    def _limits(self, at: Floats, cuts: tuple[Floats, Floats]) -> _Rows:
        """The bounds on coefficients and then the cuts, as linear limits on a move from ``at``."""
        rows, room = self._padded(cuts[0]), cuts[1]
        if not (self._restrictions and self._restrictions.bounds):
            return _Rows(rows, room, np.zeros(len(room), dtype=bool))
        k, side, limit, equal = map(np.array, zip(*self._restrictions.bounds.values(), strict=True))
        bounds = side[:, None] * self._to_standard[1 + k]
        equal = np.append(equal, np.zeros(len(room), dtype=bool))
        return _Rows(np.vstack([bounds, rows]), np.append(limit - bounds @ at, room), equal)

    def _on_ball(self, local: Local, within: Callable[[Local], Vertex | None]) -> Vertex | None:
        """The optimum under the ridge penalty that holds the coefficients in the ball.

        The coefficients' norm falls as the ridge grows. So the ridge is either 0, or the root of
        ``|coef| = radius``, which ``low`` and ``high`` bracket. ``within`` solves for one ridge.
        """
        hessian, ridge, low, high = local.root.T @ local.root, self._ridge, -1.0, np.inf
        pull = self._in_ball.T @ (self._in_ball @ local.at)
        for _ in range(_MAX_ROUNDS):
            root, failed = local.root, False
            if ridge:
                root, failed = linalg.lapack.dpotrf(hessian + ridge * self._ball)
            ridged = local._replace(root=root, gradient=local.gradient + ridge * pull)
            if failed or (vertex := within(ridged)) is None:
                break
            coef = self._in_ball @ (local.at + vertex.move)
            over = float(np.linalg.norm(coef)) / self._radius - 1
            if abs(over) <= _ON_BALL or (over < 0 and not ridge):
                self._ridge = ridge
                return vertex._replace(ridge=ridge)
            low, high = (ridge, high) if over > 0 else (low, ridge)
            # 1/|coef| is nearly linear in the ridge. The rows that bind take some freedom away.
            outward = solve_triangular(root, self._in_ball.T @ coef, transposed=True)
            free = _residual(vertex.normals, outward)
            ridge = max(ridge + over * float(coef @ coef) / max(float(free @ free), 1e-200), 0.0)
            if not low < ridge < high:  # Newton's step left the bracket, so bisect
                ridge = (low * high) ** 0.5 if low > 0 else (high / 10 if low == 0 else 0.0)
            if not low < ridge < min(high, 1 / _TIE):
                break
        return None

    def _within(
        self, gaps: Gaps, target: Target, pairs: Floats, limits: _Rows, local: Local
    ) -> Vertex | None:
        """The optimum for the target within linear limits.

        A bound on the gaps is first imposed as more limits. If that is infeasible, or its dual
        exceeds the target's multiplier, it is cheaper to break the bound and pay for it.
        """
        count, direction = len(limits.room), gaps.direction(gaps.share)
        if target.bound is not None:
            both = _Rows(
                np.vstack([limits.rows, pairs @ local.jacobian]),
                np.append(limits.room, target.bound - pairs @ local.means),
                np.append(limits.equal, np.full(len(pairs), target.bound == 0)),
            )
            if (vertex := self._nearest(local, both, count)) is not None:
                multipliers = vertex.duals[count:] @ pairs
                if gaps.multiplier(multipliers) <= target.multiplier:
                    return vertex._replace(duals=vertex.duals[:count], multipliers=multipliers)
                direction = direction * np.sign(vertex.duals[-1])
            if not gaps.single:
                return None
        # The weighted program, which is also what a bound that costs too much comes to.
        multipliers = target.multiplier * direction
        gradient = local.gradient + multipliers @ local.jacobian
        if (vertex := self._nearest(local._replace(gradient=gradient), limits, count)) is None:
            return None
        reached = direction @ (local.means + local.jacobian @ vertex.move)
        if target.bound is not None and reached < target.bound:
            return None
        return vertex._replace(multipliers=multipliers)

    def _nearest(self, local: Local, limits: _Rows, count: int) -> Vertex | None:
        """Minimise the quadratic within the limits, by row generation.

        Each round solves with the chosen rows alone, drops those that are slack, and adds those
        that are most broken. The first ``count`` rows are the same in every call, so those of them
        that bind are remembered for the next.
        """
        rows, equal, allowed = limits.rows, limits.equal, _VIOLATED * (1 + np.abs(limits.room))
        root, origin = local.root, local.free_move()
        room, batch = limits.room - rows @ origin, max(len(root) // 2, 20)
        chosen = np.union1d(self._binding, np.flatnonzero(equal))
        # A lone bound on the gap nearly always binds.
        chosen = np.append(chosen, count) if len(room) == count + 1 and not equal[-1] else chosen
        for _ in range(_MAX_ROUNDS):
            normals = solve_triangular(root, rows[chosen].T, transposed=True)
            if (weights := _duals(normals, room[chosen], equal[chosen])) is None:
                return None
            shift = -solve_triangular(root, normals @ weights)
            binds = (weights != 0) | equal[chosen]
            excess = rows @ shift - room
            if np.abs(missed := excess[chosen[binds]]).max(initial=0) > _VIOLATED / 1000:
                # Nearly opposite rows cost the duals some digits. One refinement restores them.
                nudge = _least_squares(normals[:, binds].T, missed)
                weights[binds] += _least_squares(normals[:, binds], nudge)
                shift -= solve_triangular(root, nudge)
                excess = rows @ shift - room
            wrong = np.where(binds, np.abs(excess[chosen]), excess[chosen]) > allowed[chosen]
            if wrong.any() or not np.isfinite(shift).all() or (weights[~equal[chosen]] < 0).any():
                return None
            chosen, broken = chosen[binds], np.flatnonzero(excess > allowed)
            if not len(broken):
                duals = np.bincount(chosen, weights[binds], len(room)).astype(float)
                self._binding = chosen[chosen < count]
                return Vertex(origin + shift, duals, normals[:, binds], 0 * local.means)
            chosen = np.union1d(chosen, broken[np.argsort(-excess[broken])[:batch]])
        return None


def gap_rows(gaps: Gaps, target: Target) -> Floats | None:
    """A row for each difference of means that the target bounds; None if this method is unfit."""
    if target.bound is None:
        return np.empty(0) if gaps.single or not target.multiplier else None
    if gaps.single:
        return gaps.direction(gaps.share)[None]
    means = np.eye(len(gaps.share))
    if target.bound == 0:
        return np.vstack([means[band[1:]] - means[band[0]] for band in gaps.bands])
    if 2 * len(gaps.pairs) > _MAX_GAP_ROWS:
        return None
    return np.array(
        [a - b for band in gaps.bands for a, b in itertools.permutations(means[band], 2)]
    )


def solve_triangular(root: Floats, values: Floats, transposed: bool = False) -> Floats:
    """Solve a triangular system. At these sizes SciPy's wrapper costs more than the solve."""
    if not values.size:
        return values
    return np.asarray(linalg.lapack.dtrtrs(root, values, trans=int(transposed))[0])


def _residual(columns: Floats, values: Floats) -> Floats:
    """What is left of the values after least squares on the columns."""
    return values - columns @ _least_squares(columns, values) if columns.shape[1] else values


def _least_squares(columns: Floats, values: Floats) -> Floats:
    return np.asarray(linalg.lstsq(columns, values, lapack_driver="gelsy", check_finite=False)[0])


def _duals(normals: Floats, room: Floats, equal: Bools) -> Floats | None:
    """The duals of ``min |u|²/2`` subject to ``normals' u ≤ room``; None if there are none.

    The optimum is ``u = −normals @ duals``. To find them, stack ``−normals`` on ``−room`` and fit
    the last unit vector by non-negative least squares. The duals are the fit's weights over its
    squared residual, and a residual of zero proves the limits infeasible. Rows marked ``equal``
    have weights of either sign, so they are projected out first.
    """
    length = np.maximum(np.linalg.norm(normals, axis=0), 1e-100)
    # In units of the distance to the farthest broken row, the nearest point is about 1 away.
    if (unit := (np.where(equal, np.abs(room), -room) / length).max(initial=0)) <= 1e-100:
        return np.zeros(len(room))
    if len(room) == 1:
        return np.asarray(-room / length**2)
    system = np.vstack([normals, room / unit]) / -length
    weights, wanted = np.zeros(len(room)), np.eye(1, len(system), len(normals))[0]
    if not equal.all():
        rest = _residual(system[:, equal], np.column_stack([system[:, ~equal], wanted]))
        try:
            weights[~equal], _ = optimize.nnls(rest[:, :-1], rest[:, -1], maxiter=30 * len(room))
        except (RuntimeError, ValueError):  # it cycled, or a number overflowed
            return None
    if equal.any():
        weights[equal] = _least_squares(system[:, equal], wanted - system @ weights)
    distance = float(np.linalg.norm(system @ weights - wanted))
    # Otherwise the polyhedron is empty, or very far away.
    return weights * unit / length / distance**2 if distance > 1e-6 else None
