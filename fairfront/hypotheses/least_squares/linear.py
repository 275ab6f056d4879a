"""The linear class."""

from dataclasses import dataclass, replace

import numpy as np

from fairfront.data.basis import Basis, build_basis
from fairfront.errors import unusable
from fairfront.hypotheses.base import ClassRecord, Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.least_squares.oracle import LeastSquaresOracle
from fairfront.hypotheses.limits import WithLimits
from fairfront.programs.restrictions import Restrictions


@dataclass(frozen=True, kw_only=True)
class Linear(WithLimits):
    """Scores ``w·x + b`` under squared loss. Every certificate is global.

    Parameters
    ----------
    bounded : bool
        Hold every training row's score in [0, 1], and clip on new rows. If false, this is plain
        least squares and scores are never clipped.
    use_group : None, "intercept" or "interactions"
        Give each group its own intercept, or all its own coefficients. Using the group at
        decision time is unlawful in many settings.
    max_norm : float or "cv", optional
        A limit on the Euclidean norm of the standardised coefficients. "cv" picks it once, by
        cross-validating the most accurate model.
    coef_bounds : dict, optional
        ``{feature: (low, high)}``, by name or position, in the units of ``X``. None is no limit.
    constraints : callable, optional
        Takes ``m``, with ``m.coef``, ``m.coef_of(name)``, ``m.intercept`` and
        ``m.mean_score(weights=None)``. Returns a list or a dict of convex cvxpy constraints.
    """

    bounded: bool = True
    _name = "linear"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.bounded, bool | np.bool_):
            raise unusable("bounded", self.bounded, "Pass True or False.")

    def record(self) -> ClassRecord:
        own = super().record()
        return own if self.bounded else replace(own, title=f"unbounded {own}", bounded=False)

    def oracle(self, problem: Problem, inputs: Inputs, expose: bool = False) -> LeastSquaresOracle:
        """With ``expose``, the coefficients are cvxpy variables even if nothing limits them."""
        basis = build_basis(inputs.features.transform_training(problem.sample))
        limits = self.restrictions(problem, inputs, basis, linear=True, always=expose)
        return self.oracle_in(problem, inputs, basis, limits)

    def oracle_in(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> LeastSquaresOracle:
        return LeastSquaresOracle(problem, inputs, basis, limits, bounded=bool(self.bounded))
