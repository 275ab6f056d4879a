"""Run a cvxpy problem until some solver's answer passes the caller's own check.

A solver's status is not enough to go by. An "inaccurate" answer may be good, and one at the limit
of iterations may be infeasible. So the caller judges each answer, and this module supplies the next
solver or settings to try.
"""

import copy
import functools
import logging
import math
import re
import signal
import threading
import time
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, Self, TypeVar

import cvxpy as cp
import numpy as np
from cvxpy.settings import INF_OR_UNB, INFEASIBLE_OR_UNBOUNDED, SOLUTION_PRESENT

from fairfront.errors import (
    InfeasibleError,
    InputError,
    Note,
    Option,
    SolverError,
    read_number,
    unusable,
)

T = TypeVar("T")
Attempt = tuple[str | None, dict[str, Any]]  # a solver, or cvxpy's choice, and its settings

# cvxpy numbers its objects with an unlocked global counter. Hold this to build or solve anything.
LOCK = threading.RLock()
# The most by which an accepted answer may break a constraint whose sides are of size 1.
FEASIBLE = 1e-7
# Objectives are multiplied by this, and duals divided. Fairness often costs 1e-4 or less, and
# solvers' absolute tolerances suit numbers nearer 1.
SCALE = 100.0
_FALLBACK = "CLARABEL"
_LOG = logging.getLogger("fairfront")
# What each solver calls its limit in seconds. Any other solver is only stopped between solves.
_TIME_OPTIONS = dict.fromkeys(("CLARABEL", "OSQP", "HIGHS"), "time_limit")
_TIME_OPTIONS |= {"SCS": "time_limit_secs", "GUROBI": "TimeLimit"}


class TimeLimitError(SolverError):
    """The time limit passed. Unlike other failures of a solver, it ends the whole job."""


def _clarabel(gap: float, **more: Any) -> Attempt:
    tolerances = {"tol_gap_abs": gap, "tol_gap_rel": gap, "tol_feas": max(gap, 1e-10)}
    # Cones often stall short of those, so hold "almost solved" to a standard that still serves.
    almost = {"reduced_tol_gap_abs": 1e-9, "reduced_tol_gap_rel": 1e-9, "reduced_tol_feas": 1e-8}
    # A matrix that is a parameter is stored whole, though most of it may be zeros.
    return "CLARABEL", tolerances | almost | {"input_sparse_dropzeros": True} | more


def _ecos(gap: float) -> Attempt:
    return "ECOS", {"abstol": gap, "reltol": gap, "feastol": max(gap, 1e-10), "max_iters": 300}


def _osqp(gap: float, iterations: int) -> Attempt:
    # Polishing prints to stdout when no constraint is active.
    return "OSQP", {"eps_abs": gap, "eps_rel": gap, "max_iter": iterations, "polishing": False}


# Each solver's settings, in the order that they are tried. A loss that is off by δ can hide a gain
# in fairness of sqrt(κδ), so the duality gap must be far below the square of the user's tolerance.
_ATTEMPTS: dict[str, list[Attempt]] = {
    "CLARABEL": [
        _clarabel(1e-12),
        _clarabel(1e-12, equilibrate_enable=False, static_regularization_constant=1e-11),
        _clarabel(1e-9, max_step_fraction=0.9),
        # On a cone, feasibility decays as the gap closes. Short steps stop while both are good.
        _clarabel(1e-9, max_step_fraction=0.7, tol_feas=1e-8),
    ],
    "ECOS": [_ecos(1e-11), _ecos(1e-9)],
    "OSQP": [_osqp(1e-10, 20_000)],
    "SCS": [("SCS", {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iters": 20_000})],
}
_QUICK_OSQP = _osqp(1e-9, 2_000)


@functools.cache
def _installed() -> frozenset[str]:
    return frozenset(cp.installed_solvers())


def read_solver(solver: object) -> str | None:
    """Check the user's ``solver`` option, and give cvxpy's name for it; None leaves it open."""
    if solver is None:
        return None
    if (name := str(solver).upper()) not in _installed():
        text = "{option} is unknown to cvxpy or not installed. Use one of {names:30}."
        raise InputError(text, option=Option("solver", solver), names=sorted(_installed()))
    return name


class Solvers:
    """The solvers to try in turn, a job's clock, and a record of the retries.

    Parameters
    ----------
    chosen : str, optional
        Any installed cvxpy solver. Clarabel is the default, and steps in if another is inaccurate.
    options : dict, optional
        Settings of the chosen solver, or else of Clarabel. They override ours, except in the retry.
    time_limit : float, optional
        The seconds allowed, from now.
    """

    def __init__(
        self,
        chosen: str | None = None,
        options: Mapping[str, Any] | None = None,
        time_limit: float | None = None,
    ) -> None:
        self.chosen, self.time_limit = read_solver(chosen), math.inf
        if time_limit is not None:
            self.time_limit = read_number("time_limit", time_limit, "Pass a number of seconds.")
        self._deadline = time.monotonic() + self.time_limit
        self.options = _read_options(self.chosen or _FALLBACK, options)
        self.retries: list[str] = []
        self.draft = False

    def fresh(self, *, draft: bool = False) -> Self:
        """The same settings and clock, with no record of retries.

        ``draft`` marks an inner loop whose models are never reported, so need no cvxpy solve.
        """
        fresh = copy.copy(self)
        fresh.retries, fresh.draft = [], draft
        return fresh

    def check_time(self) -> float:
        """Give the seconds that are left, or raise :class:`TimeLimitError` if there are none."""
        if (left := self._deadline - time.monotonic()) <= 0:
            limit = Option("time_limit", self.time_limit)
            raise TimeLimitError("{limit} was reached.", limit=limit)
        return left

    def with_options(self, attempts: list[Attempt]) -> list[Attempt]:
        """These attempts, with the user's options in those of the solver that they are for."""
        owner = self.chosen or _FALLBACK
        return [(name, ours | self.options if name == owner else ours) for name, ours in attempts]

    def run(self, problem: Any, name: str | None, options: dict[str, Any]) -> str:
        """As :func:`run`, within the time that is left."""
        if (left := self.check_time()) < math.inf and (key := _TIME_OPTIONS.get(name or "")):
            options = options | {key: min(left, options.get(key) or left)}
        status = run(problem, name, options)
        self.check_time()
        return status

    def check_cones(self, constraints: list[Any]) -> None:
        """Refuse constraints that the chosen solver cannot take."""
        problem = cp.Problem(cp.Minimize(0), constraints)
        if problem.is_mixed_integer():
            raise InputError("constraints use integer variables, so are not convex. Use formulate.")
        if not problem.is_qp():
            self._check_takes(problem, "the cone that {max_norm} or a constraint needs")

    def _check_takes(self, problem: Any, what: str) -> None:
        """Refuse a problem that is not of a kind that the chosen solver takes."""
        name = self.chosen or _FALLBACK
        try:
            problem.get_problem_data(name, solver_opts={})
        except cp.SolverError as error:
            text = "{chosen} cannot take " + what + ". Use {other}."
            chosen, other = Option("solver", name), Option("solver", _FALLBACK)
            raise InputError(text, chosen=chosen, other=other) from error

    def solve(
        self, problem: Any, accept: Callable[[bool], T | None], *, osqp_first: bool = False
    ) -> T:
        """Try each solver and setting in turn, and give the first answer that ``accept`` returns.

        Parameters
        ----------
        problem : cvxpy.Problem
        accept : callable
            Reads the variables and duals, and returns an answer, or None to ask for another try.
            It is told whether the solver claims to have converged, at tolerances that serve.
        osqp_first : bool
            Begin with a short try by OSQP, which suits wide dense quadratic programs. It has no
            effect if the user chose a solver.
        """
        first = self.chosen or _FALLBACK
        theirs: list[Attempt] = []
        if first != _FALLBACK or self.options:
            theirs = self.with_options(_ATTEMPTS.get(first, [(first, {})]))
        quick = [_QUICK_OSQP] if osqp_first and not theirs and problem.is_qp() else []
        outcomes: list[str] = []
        for k, (name, options) in enumerate(quick + theirs + _ATTEMPTS[_FALLBACK]):
            status = self.run(problem, name, options)
            # Some proofs rest on the solver's word, which is worth nothing at a loose tolerance.
            trusted = k >= len(theirs) or not _is_loose(self.options)
            if status == cp.SOLVER_ERROR and name == self.chosen:
                self._check_takes(problem, "a quadratic program with these constraints")
            if status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE, cp.USER_LIMIT):
                if (answer := accept(trusted and status == cp.OPTIMAL)) is not None:
                    # The quick try often fails, which is not worth a note.
                    self.retries += outcomes[len(quick) :][:1]
                    return answer
                status = "inaccurate"
            if status == cp.INFEASIBLE and name == _FALLBACK and trusted:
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
        count = len(self.retries)
        return [Note("solved_again", text, count=count, first=self.retries[0])] if count else []


def _is_loose(options: Mapping[str, Any]) -> bool:
    """Whether these settings, or those nested in them, hold a tolerance above ``FEASIBLE``."""
    numbers = {key: value for key, value in options.items() if isinstance(value, Real)}
    if any(re.search("tol|eps", key, re.I) and float(numbers[key]) > FEASIBLE for key in numbers):
        return True
    return any(_is_loose(value) for value in options.values() if isinstance(value, Mapping))


def _read_options(name: str, options: object) -> dict[str, Any]:
    """Check the user's ``solver_options``, by giving them to the solver with a trivial problem."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise unusable("solver_options", options, "Pass a dict of the solver's own settings.")
    with LOCK:
        x = cp.Variable()
        problem = cp.Problem(cp.Minimize(x), [x >= 0])
        try:
            _call(problem, name, dict(options))
        except Exception as error:  # each solver raises its own kinds
            remedy = f"{name} refused them: {str(error).rstrip('.')}. See that solver's manual."
            raise unusable("solver_options", options, remedy) from error
    return dict(options)


def run(problem: Any, name: str | None, options: dict[str, Any]) -> str:
    """Solve once and give the status. Unlike ``Problem.solve``, this never warns or fails."""
    start = time.perf_counter()
    try:
        solution = _call(problem, name, options)
    except cp.SolverError:
        solution = None
    status = str(cp.SOLVER_ERROR)
    # cvxpy refuses to unpack any other status, such as HiGHS's "unknown".
    if solution is not None and solution.status in (*SOLUTION_PRESENT, *INF_OR_UNB):
        problem.unpack(solution)
        almost = solution.status == cp.OPTIMAL_INACCURATE and "reduced_tol_feas" in options
        status = str(cp.OPTIMAL if almost else solution.status)
    _LOG.debug("%s: %s in %.3g s", name or "cvxpy's choice", status, time.perf_counter() - start)
    return status


def _call(problem: Any, name: str | None, options: dict[str, Any]) -> Any:
    """Compile the problem if it is new, and give the solver's solution."""
    # Clarabel's pool of threads does not survive a fork, and a worker would wait on it for ever.
    options = ({"max_threads": 1} if name == "CLARABEL" else {}) | options
    verbose = options.pop("verbose", False)  # cvxpy passes this one apart from the others
    # For HiGHS, cvxpy multiplies variables' infinite bounds by zeros, harmlessly.
    with np.errstate(invalid="ignore"):
        data, chain, inverse = problem.get_problem_data(name, solver_opts={})
    # Clarabel keeps the last call's options when it is warm started.
    raw = chain.solve_via_data(
        problem, data, warm_start=False, verbose=verbose, solver_opts=options
    )
    if _was_interrupted(raw):
        signal.raise_signal(signal.SIGINT)
        raise cp.SolverError("The solver was interrupted.")
    try:
        return chain.invert(raw, inverse)
    except KeyError as error:
        raise cp.SolverError(f"cvxpy does not know the solver's status, {error}.") from error


def _was_interrupted(raw: Any) -> bool:
    """OSQP, ECOS and SCS catch Ctrl-C themselves, and only say so in their status."""
    info = raw.get("info") if isinstance(raw, dict) else getattr(raw, "info", None)
    if isinstance(info, dict):
        return "interrupt" in f"{info.get('status')} {info.get('infostring')}".lower()
    return "interrupt" in str(getattr(info, "status", "")).lower()


def attempts_for(problem: Any, solver: str | None) -> list[Attempt]:
    """The solvers and settings for a user's own problem, which may have any cone or integers."""
    if solver is None and problem.is_mixed_integer():
        return [(None, {})]
    name = read_solver(solver) or _FALLBACK
    # The simplex method is not troubled by numbers of very different sizes.
    simplex = solver is None and "HIGHS" in _installed() and problem.is_lp()
    attempts: list[Attempt] = [*_ATTEMPTS.get(name, []), (name, {})]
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
