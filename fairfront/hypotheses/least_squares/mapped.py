"""The bounded linear class over the columns of a feature map, with that class's own model."""

from collections.abc import Callable, Sequence

from fairfront.data.arrays import Floats
from fairfront.data.basis import Basis
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.least_squares.oracle import LeastSquaresOracle, wide_note
from fairfront.hypotheses.models import LinearModel
from fairfront.measures.notions import Gaps
from fairfront.messages import Note
from fairfront.programs.restrictions import Restrictions


class MappedOracle(LeastSquaresOracle):
    """``finish`` turns a linear model of the columns into the model that users get.

    ``notes`` gets the gaps once the baseline has set their sign.
    """

    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        basis: Basis,
        restrictions: Restrictions | None,
        finish: Callable[[LinearModel], LinearModel],
        notes: Callable[[Gaps], list[Note]],
    ) -> None:
        super().__init__(problem, inputs, basis, restrictions)
        self._finish, self._notes = finish, notes

    def model(self, packed: Floats) -> LinearModel:
        return self._finish(super().model(packed))

    @property
    def notes(self) -> list[Note]:
        # The linear class's note on what its bounds cost would send users to a weaker class.
        return self._notes(self.gaps) + self.solvers.notes + wide_note(self.basis, self.gaps)
