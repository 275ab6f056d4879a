"""One convex step of the logistic class: a quadratic model of the loss, with linearised means."""

from functools import partial

import cvxpy as cp
import numpy as np
from scipy import linalg

from fairfront.data.arrays import Floats
from fairfront.errors import InfeasibleError
from fairfront.measures.notions import Gaps
from fairfront.programs.active_set import ActiveSet, Local, Step
from fairfront.programs.fairness import SCALE, FairProblem
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import LOCK, Solvers
from fairfront.programs.target import Form, Target


class StepProgram:
    """Minimise ``g·d + |R d|²/2`` plus the fairness term of ``means + J d``.

    With ``u = R d + R⁻ᵀ g`` the objective is ``|u|²/2``. Without restrictions only the part of
    ``u`` that moves the means matters, so the program has one variable for each mean.
    """

    def __init__(
        self, to_theta: Floats, n_means: int, restrictions: Restrictions | None, solvers: Solvers
    ) -> None:
        self.restrictions, self._solvers, self._to_theta = restrictions, solvers, to_theta
        self._active_set = ActiveSet(to_theta, restrictions)
        rank = len(to_theta)
        size = rank if restrictions else min(rank, n_means)
        self._stated: dict[tuple[Form, float], FairProblem] = {}
        with LOCK:
            self._u = cp.Variable(size)
            self._means, self._pull = cp.Parameter(n_means), cp.Parameter((n_means, size))
            self._theta, self._stretch = cp.Parameter(rank), cp.Parameter((rank, rank))

    def state(self, gaps: Gaps, form: Form) -> FairProblem:
        if (key := (form, gaps.sign)) not in self._stated:
            cost = cp.quad_form(self._u, SCALE / 2 * np.eye(self._u.size), assume_PSD=True)
            means = self._means + self._pull @ self._u
            own, theta = self.restrictions, self._theta
            limits = [theta + self._stretch @ self._u == own.theta, *own.constraints] if own else []
            self._stated[key] = FairProblem(gaps, form, cost, means, limits, False)
        return self._stated[key]

    def solve(
        self,
        gaps: Gaps,
        target: Target,
        at: Floats,
        root: Floats,
        gradient: Floats,
        means: Floats,
        jacobian: Floats,
    ) -> Step:
        """The step from ``at``. ``root`` is the upper Cholesky factor ``R`` of the curvature."""
        local = Local(at, root, gradient, means, jacobian)
        # With no limit and no bound, the program is one linear system, which needs no solver.
        direct = not self._solvers.chosen or (target.bound is None and not self.restrictions)
        if direct and (step := self._active_set.solve(gaps, target, local)):
            return step
        back = partial(linalg.solve_triangular, root, check_finite=False)
        whitened = back(np.column_stack([gradient, jacobian.T]), trans="T")
        free, pull = -whitened[:, 0], whitened[:, 1:].T
        with LOCK:
            self._means.value = means + pull @ free
            if self.restrictions:
                span = np.eye(len(at))
                self._stretch.value = back(self._to_theta.T, trans="T").T
                self._theta.value = self._to_theta @ (at + back(free))
            else:
                span = np.linalg.qr(pull.T)[0]
            self._pull.value = pull @ span
            (stated := self.state(gaps, target.form)).aim(target)

            def accept(converged: bool) -> Step | None:
                nu, move = stated.multipliers(), back(free + span @ self._u.value)
                if not self.restrictions:
                    fits = self._is_optimal(gaps, target, nu)
                    return Step(move, nu, 0 * move) if fits else None
                if not converged or (values := self.restrictions.values()) is None:
                    return None
                return Step(move, nu, 0 * move, 0.0, values[1], self.restrictions.prices())

            try:
                return self._solvers.solve(stated.problem, accept)
            except InfeasibleError:
                if self.restrictions is None:
                    raise
                raise self.restrictions.conflict([]) from None

    def _is_optimal(self, gaps: Gaps, target: Target, nu: Floats) -> bool:
        """Whether the duality gap is closed."""
        u, means, pull = self._u.value, self._means.value, self._pull.value
        excess = target.excess(gaps.imbalance(means + pull @ u))
        multiplier = float(np.maximum(nu, 0).sum())
        primal = u @ u / 2 + (target.multiplier if abs(excess) > 1e-8 else multiplier) * excess
        dual = nu @ means - multiplier * (target.bound or 0) - np.sum((nu @ pull) ** 2) / 2
        return bool(abs(primal - dual) <= 1e-9 * (1 + multiplier + abs(primal)))
