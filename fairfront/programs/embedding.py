"""Solve a user's own problem together with a class's constraints."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.settings import INFEASIBLE_OR_UNBOUNDED

from fairfront.data.arrays import Floats
from fairfront.errors import InputError, SolverError
from fairfront.programs.balancing import balance, is_only_of
from fairfront.programs.restrictions import Restrictions, check_numbers
from fairfront.programs.solvers import attempts_for, holds, is_feasible, run
from fairfront.programs.ties import Ties, pin_unseen


def _boosts(problem: Any, solver: str | None) -> list[float]:
    """Factors to try on the objective. Solvers' tolerances assume that its size is about 1.

    A large one is first left as it is, since shrinking it would blur its smaller terms.
    """
    name, _ = attempts_for(problem, solver)[0]
    try:
        with np.errstate(invalid="ignore"):
            data, _, _ = problem.get_problem_data(name, solver_opts={})
    except cp.SolverError as error:
        raise InputError(
            f"{name or 'The default solver'} cannot take this problem's cones or integers. Use "
            "Clarabel for cones. With integers, keep the problem linear, or install and name a "
            "solver such as SCIP."
        ) from error
    terms = [data[key] for key in ("P", "q", "c") if data.get(key) is not None]
    size = max((float(abs(term).max()) for term in terms if term.size), default=0.0)
    return [1.0, 1 / size] if size > 1 else [1 / (size or 1.0)]


class Embedding:
    """A user's problem, with the constraints of the class whether or not it lists them."""

    def __init__(
        self, problem: Any, own: list[Any], restrictions: Restrictions, solver: str | None
    ) -> None:
        check_numbers("The problem", problem)
        if not problem.is_dcp():
            raise InputError(
                "The problem is not convex by cvxpy's rules. Minimise a convex objective, and "
                "write each constraint as convex <= concave, or as affine == affine."
            )
        self._problem, self._restrictions, self._solver = problem, restrictions, solver
        self._standard = restrictions.coordinates.standard
        ours = {constraint.id for constraint in own}
        listed = enumerate(problem.constraints)
        self._listed = {f"problem.constraints[{k}]": c for k, c in listed if c.id not in ours}
        self._theirs = {name: balance(c, self._standard) for name, c in self._listed.items()}
        self._constraints = own + [limit.constraint for limit in self._theirs.values()]
        # The class's constraints define the model's scores, limit it, and box it, in that order.
        self._definition, *limits = self._constraints
        self._box = own[1 + len(restrictions.limits) :]
        self._pins = pin_unseen(self._standard, restrictions.null, [problem.objective, *limits])
        self._boosts = _boosts(cp.Problem(problem.objective, self._constraints), solver)

    def solve(self, rows: list[Any]) -> tuple[Floats, Floats]:
        """The model at the optimum, in the basis and as packed coefficients."""
        constraints, outcomes = self._constraints + self._pins + rows, []
        for boost in self._boosts:
            whole = cp.Problem(boost * self._problem.objective, constraints)
            for name, options in attempts_for(whole, self._solver):
                status = run(whole, name, options)
                if status == cp.OPTIMAL and all(holds(c) for c in constraints):
                    self._hand_back(whole, boost)
                    return self._restrictions.forms(self._settle())
                outcome = "inaccurate" if status == cp.OPTIMAL else status
                outcomes.append(f"{name or 'default'}: {outcome}")
        # A badly scaled objective can draw a false verdict, so ask again without it.
        if not is_feasible(constraints):
            always = [self._definition, *self._pins]
            raise self._restrictions.conflict(self._box + rows, self._theirs, always)
        if status in (cp.UNBOUNDED, INFEASIBLE_OR_UNBOUNDED):
            raise InputError("The problem is unbounded. Add the loss, or limits on its variables.")
        tried = "; ".join(dict.fromkeys(outcomes))
        raise SolverError(
            f"No solver reached the accuracy needed ({tried}). Rescale the problem's numbers, or "
            "name another solver."
        )

    def _hand_back(self, whole: Any, boost: float) -> None:
        """Give the user's problem its value and its duals, in their own units."""
        solution = whole.solution
        solution.opt_val /= boost
        solution.dual_vars = {k: v / boost for k, v in solution.dual_vars.items()}
        whole.unpack(solution)
        self._problem.unpack(solution)
        for label, (balanced, unit) in self._theirs.items():
            constraint = self._listed[label]
            if balanced is not constraint and balanced.dual_value is not None:
                dual = balanced.dual_value * unit
                constraint.dual_variables[0].save_value(np.reshape(dual, constraint.shape)[()])

    def _settle(self) -> Floats:
        """Of equivalent coefficients, the least that leave the rest of the solution as it is."""
        objective, restrictions = self._problem.objective, self._restrictions
        best = objective.value

        def usable() -> bool:
            same = abs(objective.value - best) <= 1e-10 * max(1 / self._boosts[0], abs(best))
            return same and all(holds(constraint) for constraint in self._constraints)

        alone = [c for c in self._constraints if is_only_of(c, self._standard)]
        settled = restrictions.settled(Ties(self._standard, restrictions.null, alone), usable)
        self._standard.save_value(settled)
        return settled
