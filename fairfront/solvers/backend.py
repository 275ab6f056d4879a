"""Run a cvxpy problem until some solver's answer passes the caller's own check.

A solver's status is not enough to go by. An "inaccurate" answer may be good, and one at the limit
of iterations may be infeasible. So the caller judges each answer, and this module supplies the next
solver or settings to try.
"""

import functools
import signal
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import cvxpy as cp
import numpy as np
from cvxpy.settings import INFEASIBLE_OR_UNBOUNDED

from fairfront.errors import InfeasibleError, InputError, Note, Option, SolverError

T = TypeVar("T")

# cvxpy numbers its objects with an unlocked global counter. Hold this to build or solve anything.
LOCK = threading.RLock()
# The most by which an accepted answer may break a constraint whose sides are of size 1.
FEASIBLE = 1e-7
# Objectives are multiplied by this, and duals divided. Fairness often costs 1e-4 or less, and
# solvers' absolute tolerances suit numbers nearer 1.
SCALE = 100.0
_FALLBACK = "CLARABEL"


def _clarabel(gap: float, **more: Any) -> tuple[str, dict[str, Any]]:
    tolerances = {"tol_gap_abs": gap, "tol_gap_rel": gap, "tol_feas": max(gap, 1e-10)}
    # Cones often stall short of those, so hold "almost solved" to a standard that still serves.
    almost = {"reduced_tol_gap_abs": 1e-9, "reduced_tol_gap_rel": 1e-9, "reduced_tol_feas": 1e-8}
    return "CLARABEL", tolerances | almost | more


def _ecos(gap: float) -> tuple[str, dict[str, Any]]:
    return "ECOS", {"abstol": gap, "reltol": gap, "feastol": max(gap, 1e-10), "max_iters": 300}


def _osqp(gap: float, iterations: int) -> tuple[str, dict[str, Any]]:
    # Polishing prints to stdout when no constraint is active.
    return "OSQP", {"eps_abs": gap, "eps_rel": gap, "max_iter": iterations, "polishing": False}


# Each solver's settings, in the order that they are tried. A loss that is off by δ can hide a gain
# in fairness of sqrt(κδ), so the duality gap must be far below the square of the user's tolerance.
_ATTEMPTS = {
    "CLARABEL": [
        _clarabel(1e-12),
        _clarabel(1e-12, equilibrate_enable=False, static_regularization_constant=1e-11),
        _clarabel(1e-9, max_step_fraction=0.9),
        # On a cone, feasibility decays as the gap closes. Short steps stop while both are good.
        _clarabel(1e-9, max_step_fraction=0.7, tol_feas=1e-8),
    ],
    "ECOS": [_ecos(1e-11), _ecos(1e-9)],
    "OSQP": [_osqp(1e-10, 20_000)],
}
_QUICK_OSQP = _osqp(1e-9, 2_000)


@functools.cache
def _installed() -> frozenset[str]:
    return frozenset(cp.installed_solvers())


def read_solver(solver: object) -> str | None:
    """Check the user's ``solver`` option, and give cvxpy's name for it; None leaves it open."""
    if solver is None:
        return None
    name = str(solver).upper()
    if name not in _ATTEMPTS:
        text = "{option} is unknown. Use 'CLARABEL', 'OSQP' or 'ECOS'."
        raise InputError(text, option=Option("solver", solver))
    if name not in _installed():
        raise InputError(f"{name} is not installed. Install fairfront with the extra [ecos].")
    return name


class Solvers:
    """The solvers to try in turn, and a record of each time the first was not enough."""

    def __init__(self, chosen: str | None) -> None:
        self.chosen = chosen
        self._retries: list[str] = []

    def check_cones(self, constraints: list[Any]) -> None:
        """Refuse constraints that the chosen solver cannot take."""
        problem = cp.Problem(cp.Minimize(0), constraints)
        name = self.chosen or _FALLBACK
        if problem.is_mixed_integer():
            raise InputError("constraints use integer variables, so are not convex. Use formulate.")
        if problem.is_qp():
            return
        try:
            problem.get_problem_data(name)
        except cp.SolverError as error:
            raise InputError(
                "{chosen} cannot take the cone that {max_norm} or a constraint needs. Use {other}.",
                chosen=Option("solver", name),
                other=Option("solver", _FALLBACK),
            ) from error

    def solve(
        self, problem: Any, accept: Callable[[bool], T | None], *, osqp_first: bool = False
    ) -> T:
        """Try each solver and setting in turn, and give the first answer that ``accept`` returns.

        Parameters
        ----------
        problem : cvxpy.Problem
        accept : callable
            Reads the variables and duals, and returns an answer, or None to ask for another try.
            It is told whether the solver itself claims to have converged.
        osqp_first : bool
            Begin with a short try by OSQP, which suits wide dense quadratic programs. It has no
            effect if the user chose a solver.
        """
        attempts = list(_ATTEMPTS[self.chosen or _FALLBACK])
        if self.chosen not in (None, _FALLBACK):
            attempts += _ATTEMPTS[_FALLBACK]
        quick = [_QUICK_OSQP] if osqp_first and self.chosen is None and problem.is_qp() else []
        outcomes: list[str] = []
        for name, options in quick + attempts:
            status = run(problem, name, options)
            if status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE, cp.USER_LIMIT):
                if (answer := accept(status == cp.OPTIMAL)) is not None:
                    # The quick try often fails, which is not worth a note.
                    self._retries += outcomes[len(quick) :][:1]
                    return answer
                status = "inaccurate"
            if status == cp.INFEASIBLE and name == _FALLBACK:
                raise InfeasibleError("No model meets the constraints.")
            outcomes.append(f"{name}: {status}")
        raise SolverError(
            "No solver reached the accuracy needed ({outcomes}). Try another solver, "
            "a larger {tol}, or constraints and columns of less extreme size.",
            outcomes="; ".join(outcomes),
        )

    @property
    def notes(self) -> list[Note]:
        text = (
            "{count} program(s) failed the accuracy check at the first attempt ({first}) and were "
            "solved again by Clarabel or with other settings."
        )
        count = len(self._retries)
        return [Note("solved_again", text, count=count, first=self._retries[0])] if count else []


def run(problem: Any, name: str | None, options: dict[str, Any]) -> str:
    """Solve once and give the status. Unlike ``Problem.solve``, this never warns or fails."""
    # Clarabel's pool of threads does not survive a fork, and a worker would wait on it for ever.
    options = options | ({"max_threads": 1} if name == "CLARABEL" else {})
    try:
        # For HiGHS, cvxpy multiplies variables' infinite bounds by zeros, harmlessly.
        with np.errstate(invalid="ignore"):
            data, chain, inverse = problem.get_problem_data(name, solver_opts={})
        # Clarabel keeps the last call's options when it is warm started.
        raw = chain.solve_via_data(problem, data, warm_start=False, solver_opts=options)
        if _was_interrupted(raw):
            signal.raise_signal(signal.SIGINT)
            return str(cp.SOLVER_ERROR)
        solution = chain.invert(raw, inverse)
    except cp.SolverError:
        return str(cp.SOLVER_ERROR)
    if solution.status != cp.SOLVER_ERROR:
        problem.unpack(solution)
    almost = solution.status == cp.OPTIMAL_INACCURATE and "reduced_tol_feas" in options
    return str(cp.OPTIMAL if almost else solution.status)


def _was_interrupted(raw: Any) -> bool:
    """OSQP, ECOS and SCS catch Ctrl-C themselves, and only say so in their status."""
    info = raw.get("info") if isinstance(raw, dict) else getattr(raw, "info", None)
    if isinstance(info, dict):
        return "interrupt" in f"{info.get('status')} {info.get('infostring')}".lower()
    return "interrupt" in str(getattr(info, "status", "")).lower()


def attempts_for(problem: Any, solver: str | None) -> list[tuple[str | None, dict[str, Any]]]:
    """The solvers and settings for a user's own problem, which may have any cone or integers."""
    if solver is None and problem.is_mixed_integer():
        return [(None, {})]
    name = str(solver or _FALLBACK).upper()
    if name not in _installed():
        raise InputError(f"solver={solver!r} is not installed. Use one of {sorted(_installed())}.")
    # The simplex method is not troubled by numbers of very different sizes.
    simplex = solver is None and "HIGHS" in _installed() and problem.is_lp()
    attempts: list[tuple[str | None, dict[str, Any]]] = [*_ATTEMPTS.get(name, []), (name, {})]
    return [*attempts, ("HIGHS", {})] if simplex else attempts


def holds(constraint: Any) -> bool:
    """Whether the variables' values meet a constraint, relative to the size of its sides."""
    size = max(np.abs(side.value).max(initial=1) for side in constraint.args)
    with np.errstate(all="ignore"):
        return bool(np.max(constraint.violation()) <= FEASIBLE * size)


def is_feasible(constraints: list[Any]) -> bool:
    """False only if a solver finds that the constraints cannot hold together."""
    problem = cp.Problem(cp.Minimize(0), constraints)
    status = run(problem, None if problem.is_mixed_integer() else _FALLBACK, {})
    # With no objective, nothing is unbounded.
    return status not in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE, INFEASIBLE_OR_UNBOUNDED)
