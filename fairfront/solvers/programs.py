"""The weighted and the ε-constrained program, for least squares and for one Newton step.

    weighted:       minimise L + λ·I
    ε-constrained:  minimise L  subject to  I ≤ ε

:class:`FairProblem` states both in cvxpy, for a convex quadratic ``L`` and means that are affine in
the variables. The other classes supply those. :class:`WorkingSetProgram` holds only the limits that
bind, and solves most points. Where no working set is found, :class:`QuadraticProgram` is the whole
problem of a class under squared loss, and :class:`StepProgram` that of one step of a logistic fit.
Their sizes depend on the columns, and not on the rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.errors import InfeasibleError, SolverError
from fairfront.linalg.matrix import Floats, Sparse
from fairfront.metrics.gaps import Gaps
from fairfront.solvers.active_set import ActiveSet, Local, Step
from fairfront.solvers.backend import FEASIBLE, LOCK, SCALE, Solvers, TimeLimitError
from fairfront.solvers.prices import Prices, Slopes, one_sided
from fairfront.solvers.restrictions import Restrictions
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


def multiplier_of(gaps: Gaps, multipliers: Floats) -> float:
    """The ``λ`` with ``multipliers·means ≤ λ·I``. It is negative only for a signed gap."""
    if gaps.single:
        return float(gaps.sign * multipliers[0])
    return gaps.multiplier(multipliers)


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
    packed : shape (1 + n_features,) or None
        Its coefficients, where restrictions choose among those with the same scores.
    multiplier : float
        The dual λ of the imbalance: the frontier's slope there is −λ.
    support : Support
        The curve under the frontier that the duals prove.
    prices : dict
        The shadow price of each restriction, by its label.
    gap : float
        The duality gap, relative to ``1 + λ + L``.
    """

    theta: Floats
    packed: Floats | None
    multiplier: float
    support: Support
    prices: dict[str, float | Floats]
    gap: float

    @property
    def exact(self) -> bool:
        """Whether the duality gap is small enough to stop trying other solvers.

        The demand is strictest where λ is small, since an error δ in the loss then hides a gain in
        fairness of up to ``sqrt(κδ)``.
        """
        return bool(self.gap <= np.clip(1e-6 * self.multiplier, *_AIM))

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
        gap = q.loss(move) - support.loss - support.multiplier * (support.imbalance - imbalance)
        # Complementary slackness of the fairness term completes the duality gap.
        if target.bound is None:
            gap += (target.multiplier - multiplier) ** 2 * min(support.kappa, 1e6) / 4
        else:
            gap += multiplier * max(target.bound - imbalance, 0)
            gap += (target.multiplier - multiplier) * excess if excess > FEASIBLE else 0.0
        gap /= 1 + multiplier + q.loss(move)
        return Optimum(q.centre + move, step.packed, multiplier, support, step.prices, gap)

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


class WorkingSetProgram:
    """Minimises a :class:`Local` quadratic plus the fairness term, within ``rows @ d ≤ room``.

    With ``u = R d + R⁻ᵀ g`` the quadratic is ``|u|²/2`` and a constant. Only the part of ``u`` that
    moves the means or the rows matters, so the program has one variable for each of those. All its
    numbers are parameters, so one cvxpy problem serves every point and every Newton step.
    """

    def __init__(self, solvers: Solvers) -> None:
        self._solvers, self._capacity = solvers, -1
        self._stated: dict[tuple[Form, float], FairProblem] = {}

    def _state(self, gaps: Gaps, form: Form, n_rows: int) -> FairProblem:
        """The cvxpy problem of one form, with spare rows so that it seldom has to grow."""
        if n_rows > self._capacity:
            self._capacity, self._stated = 3 * n_rows // 2 + 4, {}
            n_means, capacity = len(gaps.share), self._capacity
            self._u = u = cp.Variable(n_means + capacity)
            self._means, self._pull = cp.Parameter(n_means), cp.Parameter((n_means, n_means))
            self._rows, self._room = cp.Parameter((capacity, u.size)), cp.Parameter(capacity)
            self._limit = self._rows @ u <= self._room
        if (key := (form, gaps.sign)) not in self._stated:
            cost = SCALE / 2 * cp.sum_squares(self._u)
            means = self._means + self._pull @ self._u[: len(gaps.share)]
            self._stated[key] = FairProblem(gaps, form, cost, means, [self._limit], False)
        return self._stated[key]

    def solve(
        self, gaps: Gaps, target: Target, local: Local, rows: Floats, room: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The optimal move, the duals of the rows, and the multipliers of the means."""
        back = partial(linalg.solve_triangular, local.root, check_finite=False)
        # Without the fairness term and the limits, the move would be `free`.
        free = -back(back(local.gradient, trans="T"))
        span, triangle = np.linalg.qr(back(np.vstack([local.jacobian, rows]).T, trans="T"))
        pull, normals = np.split(triangle.T, [n_means := len(local.means)])
        length = np.linalg.norm(normals, axis=1)
        with LOCK:
            (stated := self._state(gaps, target.form, len(room))).aim(target)
            _fill(self._means, local.means + local.jacobian @ free, 0)
            _fill(self._pull, pull[:, :n_means], 0)
            _fill(self._rows, normals / length[:, None], 0)
            _fill(self._room, (room - rows @ free) / length, 1)

            def accept(_: bool) -> tuple[Floats, Floats, Floats] | None:
                nu, duals = stated.multipliers(), np.maximum(self._limit.dual_value, 0) / SCALE
                move = free + back(span @ self._u.value[: len(triangle)])
                if (rows @ move - room > FEASIBLE).any() or not self._is_optimal(
                    gaps, target, nu, duals
                ):
                    return None
                return move, duals[: len(room)] / length, nu

            return self._solvers.solve(stated.problem, accept)

    def _is_optimal(self, gaps: Gaps, target: Target, nu: Floats, duals: Floats) -> bool:
        """Whether the solver's ``u`` and these duals close the duality gap."""
        u, means, pull = self._u.value, self._means.value, self._pull.value
        excess = target.excess(gaps.imbalance(means + pull @ u[: len(nu)]))
        multiplier = gaps.multiplier(nu)
        primal = u @ u / 2 + (target.multiplier if abs(excess) > 1e-8 else multiplier) * excess
        force = duals @ self._rows.value
        force[: len(nu)] += nu @ pull
        dual = (
            nu @ means
            - multiplier * (target.bound or 0)
            - duals @ self._room.value
            - force @ force / 2
        )
        return bool(abs(primal - dual) <= 1e-9 * (1 + multiplier + abs(primal)))

    def finish(self, gaps: Gaps, target: Target, active_set: ActiveSet) -> Step | None:
        """The optimum within the working set of the last draft; None if that does not serve."""
        try:
            return active_set.finish(partial(self.solve, gaps, target))
        except (SolverError, InfeasibleError):
            self._solvers.check_time()
            return None


def _fill(parameter: Any, values: Floats, spare: float) -> None:
    """Set a parameter to these values, and to ``spare`` beyond them."""
    whole = np.full(parameter.shape, float(spare))
    whole[tuple(map(slice, values.shape))] = values
    parameter.save_value(whole)  # skips cvxpy's checks, which cost as much as a small solve


class StepProgram:
    """One Newton step: minimises ``g·d + |R d|²/2`` plus the fairness term of ``means + J d``.

    A move ``d`` changes the model in the basis by ``to_theta @ d``. The whole program, with every
    restriction, is stated in the ``u`` of :class:`WorkingSetProgram`, so it too serves every step.
    """

    def __init__(
        self, to_theta: Floats, n_means: int, restrictions: Restrictions | None, solvers: Solvers
    ) -> None:
        self.restrictions, self._solvers, self._to_theta = restrictions, solvers, to_theta
        self._active_set = ActiveSet(to_theta, restrictions)
        self._working = WorkingSetProgram(solvers)
        rank = len(to_theta)
        self._stated: dict[tuple[Form, float], FairProblem] = {}
        with LOCK:
            self._u = cp.Variable(rank)
            self._means, self._pull = cp.Parameter(n_means), cp.Parameter((n_means, rank))
            self._theta, self._stretch = cp.Parameter(rank), cp.Parameter((rank, rank))

    def solve(self, gaps: Gaps, target: Target, local: Local, near: float = 0.0) -> Step:
        """The step from ``local.at``, where ``local.root`` is ``R``.

        A step with ``|R d|² < near`` may be the last, so it is cvxpy's. Others may be drafts.
        """
        self._solvers.check_time()
        step = self._active_set.solve(gaps, target, local)
        if step and np.sum((local.root @ step.move) ** 2) < near and not self._solvers.draft:
            step = self._working.finish(gaps, target, self._active_set)
        if step:
            return step
        if self.restrictions:
            return self._restricted(gaps, target, local, self.restrictions)
        move, _, nu = self._working.solve(gaps, target, local, local.jacobian[:0], np.empty(0))
        return Step(move, nu, 0 * move)

    def _restricted(self, gaps: Gaps, target: Target, local: Local, limits: Restrictions) -> Step:
        at, root, gradient, means, jacobian = local
        back = partial(linalg.solve_triangular, root, check_finite=False)
        whitened = back(np.column_stack([gradient, jacobian.T]), trans="T")
        # Without the fairness term and limits, R d would be `free`. The means move by `pull @ u`.
        free, pull = -whitened[:, 0], whitened[:, 1:].T
        with LOCK:
            self._means.value, self._pull.value = means + pull @ free, pull
            self._stretch.value = back(self._to_theta.T, trans="T").T
            self._theta.value = self._to_theta @ (at + back(free))
            # A single gap's sign is part of the problem, and may change.
            if (key := (target.form, gaps.sign)) not in self._stated:
                cost = cp.quad_form(self._u, SCALE / 2 * np.eye(self._u.size), assume_PSD=True)
                moved = self._means + self._pull @ self._u
                rest = [self._theta + self._stretch @ self._u == limits.theta, *limits.constraints]
                self._stated[key] = FairProblem(gaps, target.form, cost, moved, rest, False)
            (stated := self._stated[key]).aim(target)

            def accept(converged: bool) -> Step | None:
                if not converged or (values := limits.values()) is None:
                    return None
                move = back(free + self._u.value)
                return Step(move, stated.multipliers(), 0 * move, 0.0, values[1], limits.prices())

            try:
                return self._solvers.solve(stated.problem, accept)
            except InfeasibleError:
                raise limits.conflict([]) from None

    def prices(self, gaps: Gaps, local: Local, step: Step) -> Prices:
        """The one-sided prices at the end of a step."""
        if step.packed is None or self._solvers.draft:
            return step.prices
        gradient = local.gradient + local.root.T @ (local.root @ step.move)
        slopes = linalg.solve(self._to_theta.T, np.vstack([gradient, local.jacobian]).T).T
        means, multiplier = (
            local.means + local.jacobian @ step.move,
            multiplier_of(gaps, step.multipliers),
        )
        end = Slopes(slopes[0], means, slopes[1:], slopes[:0])
        return one_sided(step.prices, multiplier, gaps, end, self.restrictions, step.packed)
