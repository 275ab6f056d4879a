"""The convex programs of a class whose scores are linear in its parameters, under squared loss."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Sparse
from fairfront.errors import InfeasibleError, SolverError
from fairfront.measures.notions import Gaps
from fairfront.measures.support import Support
from fairfront.programs.active_set import Step
from fairfront.programs.fairness import SCALE, FairProblem, multiplier_of
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import FEASIBLE, LOCK, Solvers
from fairfront.programs.target import Form, Target

# The duality gap to aim for, and the most that is kept when no solver reaches that. The support is
# built from the duals, so whatever gap remains is charged to the certificate.
_AIM = (1e-11, 1e-9)
_USABLE_GAP = 1e-8


@dataclass(frozen=True)
class Quadratic:
    """``L(θ) = least + (θ − centre)' gram (θ − centre)``, and the means ``offset + means @ θ``."""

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
    theta: Floats
    packed: Floats | None  # the restricted coefficients, where there are restrictions
    multiplier: float
    support: Support
    prices: dict[str, float | Floats]
    gap: float  # the relative duality gap

    @property
    def exact(self) -> bool:
        """Where λ is small, an error δ in the loss hides a gain of up to sqrt(κδ)."""
        return bool(self.gap <= np.clip(1e-6 * self.multiplier, *_AIM))

    def checked(self) -> "Optimum":
        """An inexact optimum can still point to violated rows, but it cannot be an answer."""
        if not self.gap <= _USABLE_GAP:
            raise SolverError(
                f"Every solver's answer was inaccurate (duality gap {self.gap:.1e}). Try another "
                "solver, or constraints and columns of less extreme size."
            )
        return self


class QuadraticProgram:
    """Minimise the loss over ``cuts @ θ ≤ limits`` and the restrictions, for any target.

    Each form of the program is stated once for a set of cuts, and swept by its parameters.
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
        self._cuts, self._room = cuts, limits - cuts @ self.quadratic.centre
        self._stated: dict[Form, FairProblem] = {}
        with LOCK:
            self._cut = [cuts @ self._move <= self._room] if len(limits) else []

    def state(self, form: Form) -> FairProblem:
        if form not in self._stated:
            q, move, own = self.quadratic, self._move, self.restrictions
            limits = self._cut + self._link + (own.constraints if own else [])
            cost = cp.quad_form(move, SCALE * q.gram, assume_PSD=True)
            means = q.means_at(move)
            self._stated[form] = FairProblem(self.gaps, form, cost, means, limits, self.can_balance)
        return self._stated[form]

    def solve(self, target: Target) -> Optimum:
        with LOCK:
            (stated := self.state(target.form)).aim(target)
            near_misses: list[Optimum] = []

            def accept(converged: bool) -> Optimum | None:
                if (found := self._check(stated, target, converged)) is None:
                    return None
                near_misses.append(found)
                return found if found.exact else None

            try:
                return self._solvers.solve(stated.problem, accept, osqp_first=self._osqp_first)
            except SolverError:
                if not near_misses:
                    raise
                return min(near_misses, key=lambda found: found.gap)
            except InfeasibleError:
                if self.restrictions is None:
                    raise
                raise self.restrictions.conflict(self._cut and self._cut + self._link) from None

    def least_imbalance(self) -> float:
        """The least absolute imbalance within the cuts, or 0 if no solver can tell."""
        with LOCK, contextlib.suppress(SolverError):
            (stated := self.state(Form.BALANCED)).aim(Target(0.0))
            problem = cp.Problem(cp.Minimize(stated.excess), stated.problem.constraints)
            return self._solvers.solve(problem, lambda done: float(problem.value) if done else None)
        return 0.0

    def _check(self, stated: FairProblem, target: Target, converged: bool) -> Optimum | None:
        """The solver's answer, with the gap that its duals leave: infinite if it breaks a cut."""
        own, move, packed = self.restrictions, np.array(self._move.value), None
        normal, slack = np.zeros(len(move)), 0.0
        if own:
            if not converged or (values := own.values()) is None:
                return None
            move, packed = values[0] - self.quadratic.centre, values[1]
            normal, slack = self._link[0].dual_value / SCALE, own.slackness() / SCALE
        room = self._room - self._cuts @ move
        for cut in self._cut:
            duals = np.maximum(cut.dual_value, 0) / SCALE
            normal, slack = normal + self._cuts.T @ duals, slack + duals @ room
        step = Step(move, stated.multipliers(), normal, slack, packed, own.prices() if own else {})
        found = self.judge(target, step)
        return found if (room >= -FEASIBLE).all() else replace(found, gap=math.inf)

    def judge(self, target: Target, step: Step) -> Optimum:
        """A feasible step from the centre, with the support and the gap that its duals give."""
        q, move, nu = self.quadratic, step.move, step.multipliers
        means = q.means_at(move)
        # A multiplier below this is a solver's rendering of zero.
        nu = nu * (multiplier_of(self.gaps, nu) > 1e-13)
        multiplier, imbalance = multiplier_of(self.gaps, nu), self.gaps.imbalance(means)
        support = self._support(nu, step.normal, float(step.normal @ move + step.slack), means)
        excess = target.excess(imbalance)
        gap = q.loss(move) - support.loss - support.multiplier * (support.imbalance - imbalance)
        # Complementary slackness of the fairness term completes the duality gap.
        if target.bound is None:
            gap += (target.multiplier - multiplier) ** 2 * min(support.kappa, 1e6) / 4
        else:
            gap += multiplier * max(target.bound - imbalance, 0)
            gap += (target.multiplier - multiplier) * excess * (excess > FEASIBLE)
        gap /= 1 + multiplier + q.loss(move)
        return Optimum(q.centre + move, step.packed, multiplier, support, step.prices, gap)

    def _support(self, nu: Floats, normal: Floats, offset: float, means: Floats) -> Support:
        """The curve under the frontier that these duals prove, however inexact they are."""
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
