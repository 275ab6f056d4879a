"""One free score for each distinct row of features and group: the class of all predictors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse as sp

from fairfront.errors import Note
from fairfront.linalg.matrix import Floats
from fairfront.models.base import ClassRecord, Hypothesis, Oracle, Problem, ScoreSums, Solved
from fairfront.models.features import Inputs
from fairfront.models.tabular_model import Cells, TableModel
from fairfront.solvers.programs import Quadratic, QuadraticProgram
from fairfront.solvers.target import Target


@dataclass(frozen=True)
class Tabular(Hypothesis):
    """One free score for each distinct row of ``X`` in each group, under squared loss.

    This is the class of all predictors, so it uses the group. It suits discrete or binned
    features, up to 10,000 distinct rows. A row unseen in training gets the training base rate.
    """

    _name = "tabular"

    def record(self) -> ClassRecord:
        return replace(super().record(), use_group="intercept")

    def feature_map(self, problem: Problem) -> Cells:
        return Cells.fit(problem.sample)

    def oracle(self, problem: Problem, inputs: Inputs) -> "TabularOracle":
        return TabularOracle(problem, inputs)


class TabularOracle(Oracle):
    """The parameters are the scores times the root of their weight, so the Gram matrix is I."""

    def __init__(self, problem: Problem, inputs: Inputs) -> None:
        cells, gaps, solvers = inputs.features, problem.gaps, problem.solvers
        assert isinstance(cells, Cells)
        assert cells.weights is not None
        self.gaps, self._solvers, self._cells = gaps, solvers, cells.weights
        self._inputs = replace(inputs, features=Cells(cells.rows))
        self._weight, self._positive = self._cells.sum(axis=1), self._cells[:, 1::2].sum(axis=1)
        self._root = np.sqrt(self._weight)
        centre = self._positive / self._root
        quadratic = Quadratic(
            sp.eye_array(len(self._cells), format="csc"),
            np.asarray,
            centre,
            float(self._positive.sum() - centre @ centre),
            gaps.averaging @ self._cells.T / self._root,
        )
        self._program = QuadraticProgram(quadratic, gaps, None, solvers)
        to_scores = sp.diags_array(1 / self._root)
        limits = np.repeat([1.0, 0.0], len(self._cells))
        self._program.set_cuts(sp.vstack([to_scores, -to_scores], format="csr"), limits)

    def baseline(self) -> Solved:
        # Each cell's own rate is optimal and in range, so the bounds can wait.
        rates = self._positive / self._weight
        self.gaps = self._program.gaps = self.gaps.oriented(self._means(rates))
        free = QuadraticProgram(self._program.quadratic, self.gaps, None, self._solvers)
        return self._point(Target(), free)

    def solve(self, target: Target) -> Solved:
        return self._point(target, self._program)

    def _means(self, scores: Floats) -> Floats:
        return self.gaps.averaging @ (scores @ self._cells)

    def _point(self, target: Target, program: QuadraticProgram) -> Solved:
        optimum = program.solve(target).checked()
        scores = np.clip(optimum.theta / self._root, 0, 1)
        figures = ScoreSums.squared(scores, self._cells, self._weight, self._positive)
        model = TableModel(self._inputs, scores, float(self._positive.sum()))
        imbalance = self.gaps.imbalance(self._means(scores))
        return Solved(target, model, figures, imbalance, optimum.multiplier, optimum.support)

    @property
    def notes(self) -> list[Note]:
        per_cell = float(self.gaps.counts.rows.sum() / len(self._cells))
        thin = Note.warning(
            "thin_table",
            "The table has {scores:,} scores, from {rows:.1f} rows each on average, "
            "so it mostly memorises the sample. Use coarser bins.",
            scores=len(self._cells),
            rows=per_cell,
        )
        return self._solvers.notes + [thin] * (per_cell < 10)
