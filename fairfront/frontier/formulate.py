"""A convex class as plain cvxpy parts, for a user's own larger problem."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import failure_solution
from cvxpy.settings import INFEASIBLE_OR_UNBOUNDED
from scipy import sparse as sp

from fairfront.data.column_checks import warn_of_columns
from fairfront.data.groups import Group
from fairfront.errors import FairfrontError, InputError, Note, SolverError
from fairfront.frontier.solve import Options
from fairfront.linalg.matrix import Floats
from fairfront.metrics.losses import Loss
from fairfront.models.around import Around
from fairfront.models.base import Hypothesis, Problem
from fairfront.models.fitted import LinearModel
from fairfront.models.least_squares import LeastSquaresOracle
from fairfront.solvers.backend import (
    LOCK,
    Solvers,
    TimeLimitError,
    attempts_for,
    holds,
    is_feasible,
    read_solver,
)
from fairfront.solvers.coefficients import Coefficients, Coordinates, Ties, pin_unseen
from fairfront.solvers.constraint_scaling import is_only_of, rescale
from fairfront.solvers.restrictions import Restrictions, check_numbers

_LOG = logging.getLogger("fairfront")
_MAX_ROUNDS = 200  # of adding the rows whose scores leave [0, 1]


def _solver_and_scales(problem: Any, solver: str | None) -> tuple[str | None, list[float]]:
    """The solver, named if cvxpy chooses it for integers, and factors to try on the objective.

    Solvers' tolerances assume that the objective's size is about 1. A large one is first left as it
    is, since shrinking it would blur its smaller terms.
    """
    name, _ = attempts_for(problem, solver)[0]
    try:
        with np.errstate(invalid="ignore"):
            data, chain, _ = problem.get_problem_data(name, solver_opts={})
    except cp.SolverError as error:
        raise InputError(
            f"{name or 'The default solver'} cannot take this problem's cones or integers. Use "
            "Clarabel for cones. With integers, keep the problem linear, or install and name a "
            "solver such as SCIP."
        ) from error
    terms = [data[key] for key in ("P", "q", "c") if data.get(key) is not None]
    size = max((float(abs(term).max()) for term in terms if term.size), default=0.0)
    scales = [1.0, 1 / size] if size > 1 else [1 / (size or 1.0)]
    return solver if name else chain.solver.name(), scales


class Embedding:
    """A user's problem, prepared for solving.

    It gets the ``required`` constraints of the class whether or not it lists them. Its other
    constraints and its objective are rescaled for the solver, and the answer is scaled back.
    ``controls`` holds the ``solver``, ``solver_options`` and ``time_limit``.
    """

    def __init__(
        self,
        problem: Any,
        required: list[Any],
        restrictions: Restrictions,
        controls: dict[str, Any],
    ) -> None:
        check_numbers("The problem", problem)
        if not problem.is_dcp():
            raise InputError(
                "The problem is not convex by cvxpy's rules. Minimise a convex objective, and "
                "write each constraint as convex <= concave, or as affine == affine."
            )
        self._problem, self._restrictions = problem, restrictions
        self._verdict: str | None = None  # cvxpy's status, if there is proved to be no optimum
        self._standard = restrictions.coordinates.standard
        class_ids = {constraint.id for constraint in required}
        listed = enumerate(problem.constraints)
        self._listed = {f"problem.constraints[{k}]": c for k, c in listed if c.id not in class_ids}
        self._rescaled = {name: rescale(c, self._standard) for name, c in self._listed.items()}
        self._constraints = required + [limit.constraint for limit in self._rescaled.values()]
        # The class's constraints define the model's scores, limit it, and box it, in that order.
        self._definition, *limits = self._constraints
        self._box = required[1 + len(restrictions.limits) :]
        self._pins = pin_unseen(self._standard, restrictions.null, [problem.objective, *limits])
        whole = cp.Problem(problem.objective, self._constraints)
        solver, self._scales = _solver_and_scales(whole, controls["solver"])
        self._solvers = Solvers(solver, controls["solver_options"], controls["time_limit"])

    def solve(self, rows: list[Any]) -> tuple[Floats, Floats]:
        """Solve with these bounds on rows' scores too.

        Returns the optimal model in the basis, and as packed coefficients.
        """
        constraints, outcomes = self._constraints + self._pins + rows, []
        for scale in self._scales:
            whole = cp.Problem(scale * self._problem.objective, constraints)
            attempts = attempts_for(whole, self._solvers.chosen)
            for name, options in self._solvers.with_options(attempts):
                status = self._solvers.run(whole, name, options)
                if status == cp.OPTIMAL and all(holds(c) for c in constraints):
                    self._write_back(whole, scale)
                    return self._restrictions.forms(self._least_equivalent())
                outcome = "inaccurate" if status == cp.OPTIMAL else status
                outcomes.append(f"{name or 'default'}: {outcome}")
        # A badly scaled objective can cause a false verdict, so ask again without it.
        if not is_feasible(constraints):
            self._verdict = cp.INFEASIBLE
            always = [self._definition, *self._pins]
            raise self._restrictions.conflict(self._box + rows, self._rescaled, always)
        if status in (cp.UNBOUNDED, INFEASIBLE_OR_UNBOUNDED):
            self._verdict = cp.UNBOUNDED
            raise InputError("The problem is unbounded. Add the loss, or limits on its variables.")
        tried = "; ".join(dict.fromkeys(outcomes))
        raise SolverError(f"No solver was accurate ({tried}). Rescale the problem, or try another.")

    def mark_failed(self) -> None:
        """Leave no value of an earlier round or trial behind, where it could pass for an answer."""
        for variable in cp.Problem(self._problem.objective, self._constraints).variables():
            variable.save_value(None)
        self._problem._clear_solution()  # noqa: SLF001 (cvxpy has no public way)
        if self._verdict:
            failure = failure_solution(self._verdict)
            if isinstance(self._problem.objective, cp.Maximize):
                failure.opt_val = -failure.opt_val
            self._problem.unpack(failure)

    def _write_back(self, whole: Any, scale: float) -> None:
        """Give the user's problem its value and its duals, in their own units."""
        solution = whole.solution
        solution.opt_val /= scale
        solution.dual_vars = {k: v / scale for k, v in solution.dual_vars.items()}
        whole.unpack(solution)
        self._problem.unpack(solution)
        for label, (rescaled, unit) in self._rescaled.items():
            constraint = self._listed[label]
            if rescaled is not constraint and rescaled.dual_value is not None:
                dual = rescaled.dual_value * unit
                constraint.dual_variables[0].save_value(np.reshape(dual, constraint.shape)[()])

    def _least_equivalent(self) -> Floats:
        """Of the coefficients that give the same scores, the least that keep the solution valid."""
        objective, restrictions = self._problem.objective, self._restrictions
        best = objective.value

        def usable() -> bool:
            same = abs(objective.value - best) <= 1e-10 * max(1 / self._scales[0], abs(best))
            return same and all(holds(constraint) for constraint in self._constraints)

        alone = [c for c in self._constraints if is_only_of(c, self._standard)]
        settled = restrictions.settled(Ties(self._standard, restrictions.null, alone), usable)
        self._standard.save_value(settled)
        return settled


class Formulation(Coefficients):
    """A model's parts as cvxpy expressions. Made by :func:`formulate`.

    Attributes
    ----------
    coef, intercept : affine expressions, in the units of ``X``
        For ``Around`` they are those of the correction, and for ``Boosted`` of its learnt columns.
    feature_names : tuple of str
    loss : convex expression
    gaps : affine expression, shape (n_gaps,)
        One difference of mean scores for each pair of groups in each stratum, signed so that the
        most accurate model's is not negative. The imbalance is ``cp.max(cp.abs(gaps))``.
    gap_names : tuple of (higher group, lower group, among whom)
    constraints : list
        Those of the class. :meth:`solve` imposes them whether or not a problem lists them.
    notes : tuple of str
        What to know about the data and the class, such as what ``Boosted`` learnt of the group.
    """

    def __init__(self, oracle: LeastSquaresOracle, fit: Problem, controls: dict[str, Any]) -> None:
        self._oracle, self._controls = oracle, controls
        quadratic, basis = oracle.quadratic, oracle.basis
        means = oracle.gaps.averaging @ oracle.baseline().figures.cell_sums + oracle.gaps.offset
        pairs = [(a, b) if means[a] >= means[b] else (b, a) for a, b in oracle.gaps.pairs.tolist()]
        cohorts = oracle.gaps.cohorts
        self.gap_names: tuple[tuple[Group, Group, str], ...] = tuple(
            (cohorts[a].group, cohorts[b].group, oracle.gaps.people(a)) for a, b in pairs
        )
        with LOCK:
            self._restrictions = oracle.restrictions or Restrictions(
                Coordinates(basis, oracle.inputs.names, fit.sample.counts.n_rows, linear=True)
            )
            super().__init__(self._restrictions.coordinates)
            theta = self._theta = cp.Variable(basis.rank)
            distance = cp.sum_squares(basis.factor @ (theta - quadratic.centre))
            self.loss = fit.loss.scale * basis.unit**2 * (quadratic.least + distance)
            high, low = np.array(pairs).T
            start = quadratic.means_at(-quadratic.centre)  # not 0 if the class corrects a score
            contrasts = quadratic.means[high] - quadratic.means[low]
            self.gaps = basis.unit * (contrasts @ theta + (start[high] - start[low]))
            self._required = [theta == self._restrictions.theta, *self._restrictions.limits]
            if oracle.bounded:
                # Scores in [0, 1] imply this box, which keeps a linear objective bounded at first.
                box = np.sqrt(np.diag(quadratic.inverse(np.eye(basis.rank)))) + 1
                self._required += [theta <= box, theta >= -box]
        # A copy, so that what a user appends for one problem is not imposed on the next.
        self.constraints = list(self._required)
        self.notes: tuple[Note, ...] = (*fit.sample.notes, *oracle.notes)

    def solve(
        self,
        problem: Any,
        *,
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
        time_limit: float | None = None,
    ) -> LinearModel:
        """Solve a problem built on these parts, adding rows whose scores leave [0, 1].

        Afterwards the problem's variables, duals, ``value`` and ``status`` are set as by
        ``problem.solve()``. After an error there are no values, and the status is "infeasible",
        "unbounded" or None. There is no certificate of γ-fairness.

        Parameters
        ----------
        problem : cvxpy.Problem
        solver : str, optional
            Any installed cvxpy solver. By default Clarabel, or cvxpy's choice for integers.
        solver_options : dict, optional
        time_limit : float, optional
            Seconds for this call. All three default to those given to :func:`formulate`.
        """
        if not isinstance(problem, cp.Problem):
            raise InputError("Pass a cvxpy Problem, such as cp.Problem(cp.Minimize(p.loss)).")
        given = {"solver": solver, "solver_options": solver_options, "time_limit": time_limit}
        controls = self._controls | {name: v for name, v in given.items() if v is not None}
        with LOCK:
            embedding = Embedding(problem, self._required, self._restrictions, controls)
        try:
            return self._generate_rows(embedding)
        except FairfrontError:
            with LOCK:
                embedding.mark_failed()
            raise

    def _generate_rows(self, embedding: Embedding) -> LinearModel:
        """Solve and add the rows whose scores leave [0, 1], until there are none."""
        bounds = self._oracle.bounds
        for done in range(_MAX_ROUNDS):
            _LOG.info("Round %d, with %d bounds on rows' scores", done + 1, len(bounds.limits))
            with LOCK:
                cuts = sp.csr_array(bounds.cuts)
                rows = [cuts @ self._theta <= bounds.limits] if len(bounds.limits) else []
                try:
                    theta, packed = embedding.solve(rows)
                except TimeLimitError as error:
                    text = "{why} After {rounds} round(s), no answer had every score in [0, 1]."
                    raise TimeLimitError(text, why=error.message, rounds=done) from error
            if not bounds.add(bounds.scan([packed])[0], theta):
                return self._oracle.model(self._oracle.basis.without_noise(packed))
        raise SolverError("Scores still left [0, 1] after many rounds. Try another solver.")


def formulate(
    X: Any,
    A: Any,
    y: Any,
    *,
    hypothesis: str | Hypothesis = "linear",
    loss: str | Loss | None = None,
    outcome: str = "binary",
    notion: str | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    solver: str | None = None,
    solver_options: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
) -> Formulation:
    """State a convex class in cvxpy, at a size set by the columns and not the rows.

    The parameters are those of :func:`solve_gamma_fair`. ``hypothesis`` is ``Linear``, ``Around``,
    ``Boosted`` or ``Mixture``. ``solver`` and ``solver_options`` are for your own problems.
    ``time_limit`` is for this call, and anew for each :meth:`Formulation.solve`.

    Returns
    -------
    Formulation
    """
    options = Options.read(hypothesis, loss, notion, time_limit=time_limit, outcome=outcome)
    if isinstance(family := options.hypothesis, Around):
        # A ball that nobody asked for would keep the user's problem from linear solvers.
        options = replace(options, hypothesis=replace(family, max_norm=family.given_norm))
    controls = {"solver": read_solver(solver), "solver_options": solver_options}
    sample, setting = options.prepare(X, A, y, sample_weight, pos_label)
    warn_of_columns(sample.notes)
    problem = Problem(sample, setting.gaps, options.loss, options.solvers, options.tol)
    oracle = options.hypothesis.start(problem) if options.loss.name == "squared" else None
    if not isinstance(oracle, LeastSquaresOracle):
        raise InputError(
            f"formulate needs scores that are linear in a few coefficients, and the class "
            f"{setting.hypothesis} has none. Use Linear, Around, Boosted or Mixture, or give "
            "constraints to the class and call solve_gamma_fair."
        )
    return Formulation(oracle, problem, controls | {"time_limit": time_limit})
