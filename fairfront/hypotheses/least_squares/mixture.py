"""The class of convex combinations of given models."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from fairfront.errors import InputError
from fairfront.hypotheses.base import Hypothesis, Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.least_squares.linear import Linear
from fairfront.hypotheses.least_squares.oracle import LeastSquaresOracle


@dataclass(frozen=True)
class Mixture(Hypothesis):
    """Convex combinations of the columns of ``X``, which are models' scores, under squared loss."""

    _name = "mixture"

    def oracle(self, problem: Problem, inputs: Inputs) -> LeastSquaresOracle:
        sample = problem.sample
        for column in sample.encoder.columns:
            if column.levels is not None or column.flags_missing:
                raise InputError(
                    f"Column {column.name!r} has text or missing values. "
                    "Mixture needs every model's score for every row."
                )
        names, low, high = sample.encoder.feature_names, sample.profile.low, sample.profile.high
        for k in np.flatnonzero((low < 0) | (high > 1)):
            raise InputError(
                f"Column {names[k]!r} runs from {low[k]:g} to {high[k]:g}. "
                "Mixture needs scores in [0, 1]: pass probabilities, or rescale them."
            )
        simplex = Linear(
            coef_bounds=dict.fromkeys(range(len(names)), (0, None)),
            constraints=lambda m: {"sum": cp.sum(m.coef) == 1, "intercept": m.intercept == 0},
        )
        return simplex.oracle(problem, inputs)

    def shadow_prices(self, prices: dict[str, Any]) -> dict[str, Any]:
        return {}
