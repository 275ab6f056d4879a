"""The member of a class that is nearest to some wanted coefficients."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg

from fairfront.data.arrays import Floats
from fairfront.programs.coefficients import Coordinates
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import LOCK, Solvers, holds


class Nearest:
    """Minimise ``(θ − wanted)' metric (θ − wanted)`` over standardised coefficients in limits."""

    def __init__(
        self,
        metric: Floats,
        coordinates: Coordinates,
        restrictions: Restrictions | None,
        solvers: Solvers,
    ) -> None:
        self._root, self._standard = linalg.cholesky(metric), coordinates.standard
        self._restrictions, self._solvers = restrictions, solvers
        self._limits = list(restrictions.limits) if restrictions else []
        self._bounded = np.empty((0, len(metric)))
        self._problem: Any = None

    def bound_scores(self, rows: Floats) -> None:
        """From now on, also hold ``rows @ θ`` in [0, 1]."""
        self._bounded, self._problem = np.vstack([self._bounded, rows]), None

    def solve(self, wanted: Floats) -> Floats:
        if not (self._limits or len(self._bounded)):
            return wanted
        with LOCK:
            if self._problem is None:
                self._build()
            # Far from the class, the objective is scaled down to stay within the solver's range.
            pull = self._root.T @ (self._root @ wanted)
            self._curvature.value = 1 / max(1.0, float(np.abs(pull).max()))
            self._pull.value = pull * self._curvature.value
            return self._solvers.solve(self._problem, self._accept)

    def _build(self) -> None:
        theta = self._standard
        self._pull, self._curvature = cp.Parameter(theta.size), cp.Parameter(nonneg=True)
        square = cp.quad_form(theta, self._root.T @ self._root, assume_PSD=True)
        limits = list(self._limits)
        if len(self._bounded):
            limits += [self._bounded @ theta >= 0, self._bounded @ theta <= 1]
        objective = cp.Minimize(self._curvature * square - 2 * self._pull @ theta)
        self._problem = cp.Problem(objective, limits)

    def _accept(self, converged: bool) -> Floats | None:
        # The rule is judged by its real decisions, so only membership of the class matters here.
        if not all(holds(limit) for limit in self._problem.constraints):
            return None
        return self._restrictions.solved() if self._restrictions else self._standard.value
