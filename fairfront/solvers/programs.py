"""The weighted and the ε-constrained program, for least squares and for one Newton step.

    weighted:       minimise L + λ·I
    ε-constrained:  minimise L  subject to  I ≤ ε

:class:`FairProblem` states both in cvxpy, for a convex quadratic ``L`` and means that are affine in
the variables. The other classes supply those. :class:`StepProgram` solves most points, from only
the limits that bind. Where no such working set is found, :class:`QuadraticProgram` is the whole
problem of a class under squared loss. Their sizes depend on the columns, and not on the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse as sp

from fairfront.errors import InfeasibleError, SolverError
from fairfront.linalg.matrix import Floats, Sparse
from fairfront.metrics.gaps import Gaps
from fairfront.solvers.active_set import (
    ActiveSet,
    Local,
    Step,
    Vertex,
    multiplier_of,
    solve_triangular,
)
from fairfront.solvers.backend import FEASIBLE, LOCK, SCALE, Solvers, TimeLimitError
from fairfront.solvers.prices import one_sided
from fairfront.solvers.restrictions import Prices, Restrictions
from fairfront.solvers.target import Form, Support, Target

# The duality gap to aim for, and the most that is kept when no solver reaches that. The support is
# built from the duals, so whatever gap remains is charged to the certificate.
_AIM = (1e-11, 1e-9)  # where λ is small, and where it is large
_USABLE_GAP = 1e-8


class FairProblem:
    """A cvxpy problem that minimises a cost plus the fairness term of some means.

        minimise    cost + multiplier·excess
        subject to  limits,  I(means) ≤ bound + excess,  and excess ≥ 0 if there is a bound.

    The bound and the multiplier are parameters, so cvxpy compiles the problem once for all targets
    of one form. ``cost`` is already multiplied by ``SCALE``. ``can_balance`` promises that equal
    means are feasible, so that balance may be stated as an equality.
    """

    def __init__(
        self, gaps: Gaps, form: Form, cost: Any, means: Any, limits: list[Any], can_balance: bool
    ) -> None:
        self._gaps, self._signed = gaps, gaps.single and form is not Form.BALANCED
        self._bound, self._multiplier = cp.Parameter(), cp.Parameter(nonneg=True)
        self.excess = cp.Variable()
        width = self._bound + self.excess
        if form is Form.ACCURATE:
            self._sides = []
        elif self._signed:
            self._sides = [gaps.direction(gaps.share) @ means <= width]
        else:
            # A band needs two rows for each of its means, where all pairs would need many.
            band = np.repeat(np.eye(len(gaps.bands)), list(map(len, gaps.bands)), axis=0)
            banded, low = means[np.concatenate(gaps.bands)], band @ cp.Variable(len(gaps.bands))
            self._sides = [banded <= low + width, low <= banded]
            if form is Form.BALANCED and can_balance:
                # A band of no width has no unique duals, which costs solvers their accuracy.
                self._sides = [banded - low == 0]
        cost = cost + self._multiplier * self.excess if self._sides else cost
        floor = [self.excess >= 0] if form in (Form.CONSTRAINED, Form.BALANCED) else []
        # SCS refuses a problem without constraints, so that one gets an idle constraint.
        constraints = limits + self._sides + floor or [self.excess == 0]
        self.problem = cp.Problem(cp.Minimize(cost), constraints)

    def aim(self, target: Target) -> None:
        """Set the parameters to those of a target."""
        self._bound.value, self._multiplier.value = target.bound or 0.0, SCALE * target.multiplier

    def multipliers(self) -> Floats:
        """Duals ``ν`` on the means, which sum to 0 in each comparison: ``ν·means ≤ λ·|I|``."""
        gaps, duals = self._gaps, zip((1, -1), self._sides, strict=False)
        banded = np.concatenate(gaps.bands)
        net = sum((sign * side.dual_value / SCALE for sign, side in duals), np.zeros(len(banded)))
        if self._signed:
            return np.asarray(np.maximum(net, 0) * gaps.direction(gaps.share))
        multipliers = np.bincount(banded, net).astype(np.float64)
        for comparison in gaps.comparisons:
            multipliers[comparison.means] -= multipliers[comparison.means].mean()
        return multipliers


@dataclass(frozen=True)
class Quadratic:
    """A squared loss and the means, as functions of a model ``θ`` in the basis.

        L(θ) = least + (θ − centre)' gram (θ − centre),    means(θ) = offset + means @ θ.

    So ``centre`` is plain least squares, and a ``move`` is ``θ − centre``. ``inverse`` multiplies a
    vector by the inverse of ``gram``.
    """

    gram: Sparse
    inverse: Callable[[Floats], Floats]
    centre: Floats
    least: float
    means: Floats
    offset: Floats | float = 0.0

    def means_at(self, move: Any) -> Any:
        return self.offset + self.means @ self.centre + self.means @ move

    def loss(self, move: Floats) -> float:
        return self.least + float(move @ (self.gram @ move))

    def reach(self, gradient: Floats) -> float:
        """``κ = v'G⁻¹v``: moving ``v·θ`` by Δ costs at least ``Δ²/κ``."""
        return max(float(gradient @ self.inverse(gradient)), 1e-300)


@dataclass(frozen=True)
class Optimum:
    """A solution of a :class:`QuadraticProgram`.

    Attributes
    ----------
    theta : shape (rank,)
        The model in the basis.
    step : Step
        The move to it from the centre, with the duals.
    support : Support
        The curve under the frontier that the duals prove. Its ``multiplier`` is the dual λ of the
        imbalance: the frontier's slope there is −λ.
    gap : float
        The duality gap, relative to ``1 + λ + L``.
    """

    theta: Floats
    step: Step
    support: Support
    gap: float

    @property
    def exact(self) -> bool:
        """Whether the duality gap is small enough to stop trying other solvers.

        The demand is strictest where λ is small, since an error δ in the loss then hides a gain in
        fairness of up to ``sqrt(κδ)``.
        """
        return bool(self.gap <= np.clip(1e-6 * self.support.multiplier, *_AIM))

    def checked(self) -> "Optimum":
        """This optimum, or a ``SolverError`` if it is too inexact to be an answer."""
        if not self.gap <= _USABLE_GAP:
            raise SolverError(
                f"Every solver's answer was inaccurate (duality gap {self.gap:.1e}). Try another "
                "solver, or constraints and columns of less extreme size."
            )
        return self


class QuadraticProgram:
    """Minimises a :class:`Quadratic` within linear cuts and the restrictions, for any target.

    The cuts are ``cuts @ θ ≤ limits``; they hold some rows' scores in [0, 1]. Each form of the
    program is stated once for a set of cuts, and swept by its parameters.
    """

    def __init__(
        self,
        quadratic: Quadratic,
        gaps: Gaps,
        restrictions: Restrictions | None,
        solvers: Solvers,
        *,
        osqp_first: bool = False,
    ) -> None:
        self.quadratic, self.gaps, self.restrictions = quadratic, gaps, restrictions
        self._solvers, self._osqp_first = solvers, osqp_first
        with LOCK:
            self._move = cp.Variable(len(quadratic.centre))
            theta = quadratic.centre + self._move
            self._link = [theta == restrictions.theta] if restrictions else []
        self.set_cuts(sp.csr_array((0, len(quadratic.centre))), np.empty(0))

    @property
    def can_balance(self) -> bool:
        """Whether the class surely holds the constant scores, which are balanced."""
        return not (self.restrictions or np.any(self.quadratic.offset))

    def set_cuts(self, cuts: Sparse, limits: Floats) -> None:
        """Replace the cuts. Every form must then be stated again."""
        self._cuts, self._room = cuts, limits - cuts @ self.quadratic.centre
        self._stated: dict[Form, FairProblem] = {}
        with LOCK:
            self._cut = [cuts @ self._move <= self._room] if len(limits) else []

    def state(self, form: Form) -> FairProblem:
        """The cvxpy problem of one form, whose variable is the move from the centre."""
        if form not in self._stated:
            q, move, restrictions = self.quadratic, self._move, self.restrictions
            limits = self._cut + self._link + (restrictions.constraints if restrictions else [])
            cost = cp.quad_form(move, SCALE * q.gram, assume_PSD=True)
            means = q.means_at(move)
            self._stated[form] = FairProblem(self.gaps, form, cost, means, limits, self.can_balance)
        return self._stated[form]

    def solve(self, target: Target) -> Optimum:
        """The first exact answer of any solver, or else the one with the least duality gap.

        An inexact answer still shows which cuts are missing. Call :meth:`Optimum.checked` before
        using one as a result.
        """
        with LOCK:
            (stated := self.state(target.form)).aim(target)
            near_misses: list[Optimum] = []

            def accept(converged: bool) -> Optimum | None:
                if (optimum := self._check(stated, target, converged)) is None:
                    return None
                near_misses.append(optimum)
                return optimum if optimum.exact else None

            try:
                return self._solvers.solve(stated.problem, accept, osqp_first=self._osqp_first)
            except SolverError as error:
                if not near_misses or isinstance(error, TimeLimitError):
                    raise
                return min(near_misses, key=lambda optimum: optimum.gap)
            except InfeasibleError:
                if self.restrictions is None:
                    raise
                raise self.restrictions.conflict(self._cut and self._cut + self._link) from None

    def least_imbalance(self) -> float:
        """The least absolute imbalance within the cuts, or 0 if no solver can tell."""
        with LOCK:
            (stated := self.state(Form.BALANCED)).aim(Target(0.0))
            problem = cp.Problem(cp.Minimize(stated.excess), stated.problem.constraints)
            try:
                return self._solvers.solve(
                    problem, lambda done: float(problem.value) if done else None
                )
            except SolverError:
                self._solvers.check_time()
                return 0.0

    def _check(self, stated: FairProblem, target: Target, converged: bool) -> Optimum | None:
        """The solver's answer, with the gap that its duals leave: infinite if it breaks a cut."""
        move, packed, prices = np.array(self._move.value), None, {}
        normal, slack = np.zeros(len(move)), 0.0
        if restrictions := self.restrictions:
            if not converged or (values := restrictions.values()) is None:
                return None
            theta, packed = values
            move, prices = theta - self.quadratic.centre, restrictions.prices()
            normal, slack = self._link[0].dual_value / SCALE, restrictions.slackness() / SCALE
        room = self._room - self._cuts @ move
        for cut in self._cut:
            duals = np.maximum(cut.dual_value, 0) / SCALE
            normal, slack = normal + self._cuts.T @ duals, slack + duals @ room
        step = Step(move, stated.multipliers(), normal, slack, packed, prices)
        optimum = self.judge(target, step)
        return optimum if (room >= -FEASIBLE).all() else replace(optimum, gap=math.inf)

    def judge(self, target: Target, step: Step) -> Optimum:
        """Turn a feasible step from the centre into an optimum, with its support and duality gap.

        The gap is the height of the point above its support's tangent, plus what the duals lack of
        complementary slackness.
        """
        q, move, nu = self.quadratic, step.move, step.multipliers
        means = q.means_at(move)
        # A multiplier below this is a solver's rendering of zero.
        nu = nu if multiplier_of(self.gaps, nu) > 1e-13 else 0 * nu
        multiplier, imbalance = multiplier_of(self.gaps, nu), self.gaps.imbalance(means)
        support = self._support(nu, step.normal, float(step.normal @ move + step.slack), means)
        excess = target.excess(imbalance)
        gap = q.loss(move) - support.loss - multiplier * (support.imbalance - imbalance)
        # Complementary slackness of the fairness term completes the duality gap.
        if target.bound is None:
            gap += (target.multiplier - multiplier) ** 2 * min(support.kappa, 1e6) / 4
        else:
            gap += multiplier * max(target.bound - imbalance, 0)
            gap += (target.multiplier - multiplier) * excess if excess > FEASIBLE else 0.0
        gap /= 1 + multiplier + q.loss(move)
        return Optimum(q.centre + move, replace(step, multipliers=nu), support, gap)

    def _support(self, nu: Floats, normal: Floats, offset: float, means: Floats) -> Support:
        """The curve under the frontier that these duals prove, however inexact they are.

        Every feasible move ``d`` has ``normal·d ≤ offset``. So by weak duality, the least value of
        ``L(d) + ν·means(d) + normal·d − offset`` over all ``d`` is a lower bound on ``L + λI``.
        That function is a quadratic, whose minimum has a closed form.
        """
        q, multiplier = self.quadratic, multiplier_of(self.gaps, nu)
        pull = q.means.T @ nu + normal
        move = -q.inverse(pull) / 2  # minimises the Lagrangian
        loss = q.loss(move) + float(normal @ move) - offset
        direction = nu / multiplier if multiplier else self.gaps.direction(means)
        imbalance = float(direction @ q.means_at(move))
        kappa = q.reach(q.means.T @ direction)
        # Where constraints resist, the folded one bends the curve more than the loss alone does.
        folded = q.reach(pull) / multiplier**2 if multiplier else math.inf
        if folded < kappa:
            imbalance, loss = imbalance + (loss - q.loss(move)) / multiplier, q.loss(move)
        return Support(imbalance, loss, multiplier, min(kappa, folded))


class _Whitened:
    """Minimises ``|u|²/2`` plus the fairness term of ``means + pull @ u``, within linear limits.

    Those are ``rows @ u ≤ room``; or, given restrictions, that ``room + rows @ u`` is a model that
    meets them. All its numbers are parameters, so one cvxpy problem serves every point and step.
    """

    def __init__(self, n_means: int, n_rows: int, size: int, limits: Restrictions | None) -> None:
        self.u = cp.Variable(size)
        self.means, self.pull = cp.Parameter(n_means), cp.Parameter((n_means, size))
        self.rows, self.room = cp.Parameter((n_rows, size)), cp.Parameter(n_rows)
        self.limits = [self.rows @ self.u <= self.room]
        if limits:
            self.limits = [self.room + self.rows @ self.u == limits.theta, *limits.constraints]
        self._stated: dict[tuple[Form, float], FairProblem] = {}

    def state(self, gaps: Gaps, target: Target, *numbers: Floats) -> FairProblem:
        """The problem for a target and these means, pull, rows and room. Spare rows are idle."""
        parameters = (self.means, 0.0), (self.pull, 0.0), (self.rows, 0.0), (self.room, 1.0)
        for (parameter, spare), values in zip(parameters, numbers, strict=True):
            whole = np.full(parameter.shape, spare)
            whole[tuple(map(slice, values.shape))] = values
            parameter.save_value(whole)  # skips cvxpy's checks, which cost as much as a small solve
        # A single gap's sign is part of the problem, and may change.
        if (key := (target.form, gaps.sign)) not in self._stated:
            cost, means = SCALE / 2 * cp.sum_squares(self.u), self.means + self.pull @ self.u
            self._stated[key] = FairProblem(gaps, target.form, cost, means, self.limits, False)
        self._stated[key].aim(target)
        return self._stated[key]

    def is_optimal(self, gaps: Gaps, target: Target, nu: Floats, duals: Floats) -> bool:
        """Whether the solver's ``u`` and these duals close the gap. It knows no restrictions."""
        u, means, pull = self.u.value, self.means.value, self.pull.value
        excess, multiplier = target.excess(gaps.imbalance(means + pull @ u)), gaps.multiplier(nu)
        primal = u @ u / 2 + (target.multiplier if abs(excess) > 1e-8 else multiplier) * excess
        force = duals @ self.rows.value + nu @ pull
        at_origin = nu @ means - multiplier * (target.bound or 0) - duals @ self.room.value
        dual = at_origin - force @ force / 2
        return bool(abs(primal - dual) <= 1e-9 * (1 + multiplier + abs(primal)))


class StepProgram:
    """Minimises a :class:`Local` quadratic plus the fairness term: one Newton step.

    A move ``d`` changes the model in the basis by ``to_theta @ d``, which is upper triangular.
    cvxpy gets the program in ``u = R (d − free move)``, in which the quadratic is ``|u|²/2``.
    """

    def __init__(
        self, to_theta: Floats, n_means: int, restrictions: Restrictions | None, solvers: Solvers
    ) -> None:
        self.restrictions, self._solvers, self._to_theta = restrictions, solvers, to_theta
        self.active_set, self._n_means = ActiveSet(to_theta, restrictions), n_means
        self._working: _Whitened | None = None

    def solve(self, gaps: Gaps, target: Target, local: Local, near: float = 0.0) -> Step:
        """The step from ``local.at``.

        A step whose decrement is under ``near`` may be the last, so it is cvxpy's. Others may be
        drafts.
        """
        self._solvers.check_time()
        step = self.active_set.solve(gaps, target, local)
        if step and local.decrement(step.move) < near and not self._solvers.draft:
            step = self.finish(gaps, target)
        if step:
            return step
        if self.restrictions:
            return self._restricted(gaps, target, local, self.restrictions)
        end = self._within(gaps, target, local, local.jacobian[:0], np.empty(0))
        return Step(end.move, end.multipliers, 0 * end.move)

    def finish(self, gaps: Gaps, target: Target) -> Step | None:
        """cvxpy's optimum within the last draft's working set; None if that does not serve."""
        try:
            return self.active_set.finish(partial(self._within, gaps, target))
        except (SolverError, InfeasibleError):
            self._solvers.check_time()
            return None

    def _within(
        self, gaps: Gaps, target: Target, local: Local, rows: Floats, room: Floats
    ) -> Vertex:
        """The optimum within ``rows @ d ≤ room``.

        Only the part of ``u`` that moves the means or the rows matters, so the program has one
        variable for each of those.
        """
        free, n_means, moved = local.free_move(), self._n_means, np.vstack([local.jacobian, rows])
        span, triangle = np.linalg.qr(solve_triangular(local.root, moved.T, transposed=True))
        pull, normals = np.split(triangle.T, [n_means])
        length = np.linalg.norm(normals, axis=1)
        limits = normals / length[:, None], (room - rows @ free) / length
        with LOCK:
            if self._working is None or len(room) > self._working.room.size:
                capacity = 3 * len(room) // 2 + 4  # with spare rows, so that it seldom has to grow
                self._working = _Whitened(n_means, capacity, n_means + capacity, None)
            program = self._working
            stated = program.state(gaps, target, local.means + local.jacobian @ free, pull, *limits)

            def accept(_: bool) -> Vertex | None:
                nu, duals = stated.multipliers(), program.limits[0].dual_value.clip(0) / SCALE
                move = free + solve_triangular(local.root, span @ program.u.value[: len(triangle)])
                broken = (rows @ move - room > FEASIBLE).any()
                if broken or not program.is_optimal(gaps, target, nu, duals):
                    return None
                return Vertex(move, duals[: len(room)] / length, normals.T, nu)

            return self._solvers.solve(stated.problem, accept)

    @cached_property
    def _whole(self) -> _Whitened:
        rank = len(self._to_theta)
        return _Whitened(self._n_means, rank, rank, self.restrictions)

    def _restricted(self, gaps: Gaps, target: Target, local: Local, limits: Restrictions) -> Step:
        """The optimum of the whole program, with every restriction."""
        free, moved = local.free_move(), np.vstack([local.jacobian, self._to_theta])
        whitened = solve_triangular(local.root, moved.T, transposed=True).T
        pull, stretch = np.split(whitened, [self._n_means])
        means, theta = local.means + local.jacobian @ free, self._to_theta @ (local.at + free)
        with LOCK:
            stated = self._whole.state(gaps, target, means, pull, stretch, theta)

            def accept(converged: bool) -> Step | None:
                if not converged or (values := limits.values()) is None:
                    return None
                move = free + solve_triangular(local.root, self._whole.u.value)
                return Step(move, stated.multipliers(), 0 * move, 0.0, values[1], limits.prices())

            try:
                return self._solvers.solve(stated.problem, accept)
            except InfeasibleError:
                raise limits.conflict([]) from None

    def prices(self, gaps: Gaps, local: Local, step: Step, cuts: Floats | None = None) -> Prices:
        """The one-sided prices at the end of a step, where these ``cuts`` are tight."""
        if self._solvers.draft or (step.packed is None and cuts is None):
            return step.prices
        gradient = local.gradient + local.root.T @ (local.root @ step.move)
        slopes = np.vstack([gradient, local.jacobian, local.jacobian[:0] if cuts is None else cuts])
        slopes = solve_triangular(self._to_theta, slopes.T, transposed=True).T
        means = local.means + local.jacobian @ step.move
        return one_sided(step, gaps, means, slopes, self.restrictions)
