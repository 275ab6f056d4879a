"""Solve a user's own problem together with a class's constraints."""

from typing import Any

import cvxpy as cp

from fairfront.data.arrays import Floats
from fairfront.errors import InfeasibleError, InputError, SolverError
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import attempts_for, holds, run


def solve_own(
    problem: Any, added: list[Any], restrictions: Restrictions, solver: str | None
) -> tuple[Floats, Floats]:
    """The model at the optimum, in the basis and as packed coefficients."""
    if not problem.is_dcp():
        raise InputError(
            "The problem is not convex by cvxpy's rules. Minimise a convex objective, and write "
            "each constraint as convex <= concave, or as affine == affine."
        )
    listed = {constraint.id for constraint in problem.constraints}
    whole = cp.Problem(
        problem.objective, problem.constraints + [c for c in added if c.id not in listed]
    )
    outcomes = []
    for name, options in attempts_for(whole, solver):
        status = run(whole, name, options)
        if status == cp.INFEASIBLE:
            raise InfeasibleError(
                "The problem's constraints and the class's cannot all hold. Relax or drop one."
            )
        if status == cp.UNBOUNDED:
            raise InputError("The problem is unbounded. Add the loss, or limits on its variables.")
        values = restrictions.values() if status == cp.OPTIMAL else None
        if values is not None and all(holds(c) for c in whole.constraints):
            problem.unpack(whole.solution)
            return values
        outcomes.append(f"{name or 'default'}: {'inaccurate' if status == cp.OPTIMAL else status}")
    raise SolverError(
        f"No solver reached the accuracy needed ({'; '.join(outcomes)}). "
        "Rescale the problem's numbers, or name a solver that takes its cones."
    )
