"""The linear class as plain cvxpy parts, for a user's own larger problem."""

import itertools
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse as sp

from fairfront.data.doubts import warn_of_columns
from fairfront.data.groups import Group
from fairfront.errors import InputError, SolverError
from fairfront.hypotheses.base import Hypothesis, Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.least_squares.linear import Linear
from fairfront.hypotheses.least_squares.oracle import LeastSquaresOracle
from fairfront.hypotheses.models import LinearModel
from fairfront.jobs.options import Options
from fairfront.measures.losses import Loss
from fairfront.programs.coefficients import Coefficients
from fairfront.programs.embedding import Embedding
from fairfront.programs.solvers import LOCK, Solvers

_MAX_ROUNDS = 200


class Formulation(Coefficients):
    """A linear model's parts as cvxpy expressions. Made by :func:`formulate`.

    Attributes
    ----------
    coef, intercept : affine expressions, in the units of ``X``
    feature_names : tuple of str
    loss : convex expression
    gaps : affine expression, shape (n_gaps,)
        One difference of mean scores for each pair of groups in each stratum, signed so that the
        most accurate model's is not negative. The imbalance is ``cp.max(cp.abs(gaps))``.
    gap_names : tuple of (higher group, lower group, among whom)
    constraints : list
        Those of the class. :meth:`solve` imposes them whether or not a problem lists them.
    """

    def __init__(self, oracle: LeastSquaresOracle, scale: float) -> None:
        assert oracle.restrictions is not None
        self._oracle, self._restrictions = oracle, oracle.restrictions
        quadratic, basis = oracle.quadratic, oracle.basis
        means = oracle.gaps.averaging @ oracle.baseline().figures.cell_sums
        strata = np.arange(len(means)).reshape(-1, oracle.gaps.n_groups)
        pairs = [
            (a, b) if means[a] >= means[b] else (b, a)
            for stratum in strata.tolist()
            for a, b in itertools.combinations(stratum, 2)
        ]
        cell = oracle.gaps.cell
        self.gap_names: tuple[tuple[Group, Group, str], ...] = tuple(
            (cell(a)[0], cell(b)[0], oracle.gaps.people(a)) for a, b in pairs
        )
        with LOCK:
            super().__init__(self._restrictions.coordinates)
            theta = self._theta = cp.Variable(basis.rank)
            distance = cp.sum_squares(basis.factor @ (theta - quadratic.centre))
            self.loss = scale * (quadratic.least + distance)
            self.gaps = (
                np.array([quadratic.means[a] - quadratic.means[b] for a, b in pairs]) @ theta
            )
            self._own = [theta == self._restrictions.theta, *self._restrictions.limits]
            if oracle.bounded:
                # Scores in [0, 1] imply this box, which keeps a linear objective bounded at first.
                box = np.sqrt(np.diag(quadratic.inverse(np.eye(basis.rank)))) + 1
                self._own += [theta <= box, theta >= -box]
        # A copy, so that what a user appends for one problem is not imposed on the next.
        self.constraints = list(self._own)

    def solve(self, problem: Any, *, solver: str | None = None) -> LinearModel:
        """Solve a problem built on these parts, adding rows whose scores leave [0, 1].

        Afterwards the problem's variables, duals, ``value`` and ``status`` are set as by
        ``problem.solve()``. There is no certificate of γ-fairness.

        Parameters
        ----------
        problem : cvxpy.Problem
        solver : str, optional
            Any installed cvxpy solver. By default Clarabel, or cvxpy's choice for integers.
        """
        if not isinstance(problem, cp.Problem):
            raise InputError(
                "Pass a cvxpy Problem, such as cp.Problem(cp.Minimize(p.loss), [...])."
            )
        bounds = self._oracle.bounds
        with LOCK:
            embedding = Embedding(problem, self._own, self._restrictions, solver)
        for _ in range(_MAX_ROUNDS):
            with LOCK:
                cuts = sp.csr_array(bounds.cuts)
                rows = [cuts @ self._theta <= bounds.limits] if len(bounds.limits) else []
                theta, packed = embedding.solve(rows)
            if not bounds.add(bounds.scan([packed])[0], theta):
                return self._oracle.model(packed)
        raise SolverError("Scores still left [0, 1] after many rounds. Try another solver.")


def formulate(
    X: Any,
    A: Any,
    y: Any,
    *,
    hypothesis: str | Hypothesis = "linear",
    loss: str | Loss | None = None,
    notion: str = "equal_opportunity",
    sample_weight: Any = None,
    pos_label: Any = None,
) -> Formulation:
    """State the linear class in cvxpy, at a size set by the columns and not the rows.

    The parameters are those of :func:`solve_gamma_fair`; ``hypothesis`` must be linear.

    Returns
    -------
    Formulation
    """
    options = Options.read(hypothesis, loss, notion)
    if not isinstance(options.hypothesis, Linear):
        raise InputError(
            "formulate takes the linear class only: a logistic model's gaps are not convex in its "
            "coefficients. Use Linear(...), or Logistic(constraints=...) with solve_gamma_fair."
        )
    sample, setting = options.prepare(X, A, y, sample_weight, pos_label)
    warn_of_columns(sample.notes)
    problem = Problem(sample, setting.gaps, options.loss, Solvers(None), options.tol)
    inputs = Inputs(sample.encoder, options.hypothesis.feature_map(problem))
    return Formulation(options.hypothesis.oracle(problem, inputs, expose=True), options.loss.scale)
