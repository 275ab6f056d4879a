"""The convex programs of a class whose scores are linear in its parameters, under squared loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Sparse
from fairfront.errors import InfeasibleError, SolverError
from fairfront.measures.notions import Gaps
from fairfront.measures.support import Support
from fairfront.programs.fairness import FairnessTerm, multiplier_of
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import FEASIBLE, LOCK, Solvers
from fairfront.programs.target import Form, Target

# Fairness often costs 1e-4 or less. Solvers' absolute tolerances suit numbers nearer 1.
_SCALE = 100.0
# The duality gap to aim for, and the most that is kept when no solver reaches that. The support is
# built from the duals, so whatever gap remains is charged to the certificate.
_AIM = (1e-11, 1e-9)
_USABLE_GAP = 1e-8


@dataclass(frozen=True)
class Quadratic:
    """``L(θ) = least + (θ − centre)' gram (θ − centre)``, and the means ``means @ θ``."""

    gram: Sparse
    inverse: Callable[[Floats], Floats]
    centre: Floats
    least: float
    means: Floats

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

    def checked(self) -> "Optimum":
        """An inexact optimum can still point to violated rows, but it cannot be an answer."""
        if not self.gap <= _USABLE_GAP:
            raise SolverError(
                f"Every solver's answer was inaccurate (duality gap {self.gap:.1e}). Try another "
                "solver, or constraints and columns of less extreme size."
            )
        return self


@dataclass(frozen=True)
class _Stated:
    problem: Any
    term: FairnessTerm | None
    cut: Any
    link: Any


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
        self.set_cuts(sp.csr_array((0, len(quadratic.centre))), np.empty(0))

    def set_cuts(self, cuts: Sparse, limits: Floats) -> None:
        self._cuts, self._room = cuts, limits - cuts @ self.quadratic.centre
        self._stated: dict[Form, _Stated] = {}

    def state(self, form: Form) -> _Stated:
        if form not in self._stated:
            q, move = self.quadratic, self._move
            cut = self._cuts @ move <= self._room if len(self._room) else None
            link = self.restrictions and (q.centre + move == self.restrictions.theta)
            constraints = [c for c in (cut, link) if c is not None]
            constraints += self.restrictions.constraints if self.restrictions else []
            objective, term = cp.quad_form(move, _SCALE * q.gram, assume_PSD=True), None
            if form is not Form.ACCURATE:
                means = q.means @ q.centre + q.means @ move
                term = FairnessTerm(self.gaps, form, means, can_balance=not self.restrictions)
                objective, constraints = objective + term.cost, constraints + term.constraints
            problem = cp.Problem(cp.Minimize(objective), constraints)
            self._stated[form] = _Stated(problem, term, cut, link)
        return self._stated[form]

    def solve(self, target: Target) -> Optimum:
        with LOCK:
            stated = self.state(target.form)
            if stated.term:
                stated.term.aim(Target(target.bound, target.multiplier * _SCALE))
            near_misses: list[Optimum] = []

            def accept(converged: bool) -> Optimum | None:
                found = self._check(stated, target, converged)
                near_misses.extend([found] if found else [])
                # Where λ is small, an error δ in the loss hides a gain of up to sqrt(κδ).
                return (
                    found
                    if found and found.gap <= np.clip(1e-6 * found.multiplier, *_AIM)
                    else None
                )

            try:
                return self._solvers.solve(stated.problem, accept, osqp_first=self._osqp_first)
            except SolverError:
                if not near_misses:
                    raise
                return min(near_misses, key=lambda found: found.gap)
            except InfeasibleError:
                if self.restrictions is None:
                    raise
                bounds = [stated.cut, stated.link] if stated.cut is not None else []
                raise self.restrictions.conflict(bounds) from None

    def least_imbalance(self) -> float:
        """The least absolute imbalance within the cuts, or 0 if no solver can tell."""
        with LOCK:
            stated = self.state(Form.BALANCED)
            assert stated.term is not None
            stated.term.aim(Target(0.0, 1.0))
            problem = cp.Problem(cp.Minimize(stated.term.excess), stated.problem.constraints)
            try:
                return self._solvers.solve(
                    problem, lambda done: float(problem.value) if done else None
                )
            except SolverError:
                return 0.0

    def _meets_cuts(self, move: Floats) -> bool:
        return bool((self._cuts @ move - self._room <= FEASIBLE).all())

    def _check(self, stated: _Stated, target: Target, converged: bool) -> Optimum | None:
        """The solver's answer, with the gap that its duals leave: infinite if it breaks a cut."""
        q, packed = self.quadratic, None
        move = np.array(self._move.value)
        # The duals fold all constraints into one that H obeys: normal·move ≤ offset.
        normal, offset = np.zeros(len(move)), 0.0
        if self.restrictions:
            if not converged or (values := self.restrictions.values()) is None:
                return None
            move, packed = values[0] - q.centre, values[1]
            normal = stated.link.dual_value / _SCALE
            offset = normal @ move + self.restrictions.slackness() / _SCALE
        if stated.cut is not None:
            duals = np.maximum(stated.cut.dual_value, 0) / _SCALE
            normal, offset = normal + self._cuts.T @ duals, offset + duals @ self._room
        means = q.means @ (q.centre + move)
        nu = stated.term.multipliers(_SCALE) if stated.term else np.zeros(len(means))
        # A slope below this is a solver's rendering of zero.
        nu = nu * (multiplier_of(self.gaps, nu) > 1e-13)
        multiplier, imbalance = multiplier_of(self.gaps, nu), self.gaps.imbalance(means)
        support = self._support(nu, normal, float(offset), means)
        excess = target.excess(imbalance)
        gap = q.loss(move) - _height(support, imbalance)
        # Complementary slackness of the fairness term completes the duality gap.
        if target.bound is None:
            gap += (target.multiplier - multiplier) ** 2 * min(support.kappa, 1e6) / 4
        else:
            gap += multiplier * max(target.bound - imbalance, 0)
            gap += (target.multiplier - multiplier) * excess * (excess > FEASIBLE)
        prices = self.restrictions.prices(_SCALE) if self.restrictions else {}
        gap = gap / (1 + multiplier + q.loss(move)) if self._meets_cuts(move) else math.inf
        return Optimum(q.centre + move, packed, multiplier, support, prices, gap)

    def _support(self, nu: Floats, normal: Floats, offset: float, means: Floats) -> Support:
        """The curve under the frontier that these duals prove, however inexact they are."""
        q, multiplier = self.quadratic, multiplier_of(self.gaps, nu)
        pull = q.means.T @ nu + normal
        move = -q.inverse(pull) / 2  # minimises the Lagrangian
        loss = q.loss(move) + float(normal @ move) - offset
        direction = nu / multiplier if multiplier else self.gaps.direction(means)
        imbalance = float(direction @ (q.means @ (q.centre + move)))
        kappa = q.reach(q.means.T @ direction)
        # Where constraints resist, the folded one bends the curve more than the loss alone does.
        folded = q.reach(pull) / multiplier**2 if multiplier else math.inf
        if folded < kappa:
            return Support(
                imbalance + (loss - q.loss(move)) / multiplier, q.loss(move), multiplier, folded
            )
        return Support(imbalance, loss, multiplier, kappa)


def _height(support: Support, imbalance: float) -> float:
    return support.loss + support.multiplier * (support.imbalance - imbalance)
