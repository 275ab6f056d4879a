"""The bounded linear class over the learnt columns."""

from fairfront.data.arrays import Floats
from fairfront.data.basis import Basis
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.boosted.features import BoostedModel, LearntColumns
from fairfront.hypotheses.boosted.monotone import slack
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.least_squares.oracle import LeastSquaresOracle
from fairfront.messages import Note
from fairfront.programs.restrictions import Restrictions


class BoostedOracle(LeastSquaresOracle):
    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        basis: Basis,
        restrictions: Restrictions,
        notes: list[Note],
    ) -> None:
        super().__init__(problem, inputs, basis, restrictions)
        self._notes = notes

    def model(self, packed: Floats) -> BoostedModel:
        linear, features = super().model(packed), self.inputs.features
        params = linear.params()
        if isinstance(features, LearntColumns) and features.ranges is not None:
            # A solver meets the condition only to its tolerance. More of s makes up the rest.
            params["coefficients"][0] -= min(float(slack(features, linear.coef).min()), 0)
        return BoostedModel.from_params(self.inputs, **params)

    @property
    def notes(self) -> list[Note]:
        # The linear class's note on what its bounds cost would send users to a weaker class.
        return self._notes + self.solvers.notes
