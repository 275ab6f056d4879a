"""One free score for each distinct row of features and group: the class of all predictors."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.basis import NOISE
from fairfront.data.cohorts import over_positives
from fairfront.data.sample import Block, merge_equal
from fairfront.errors import InputError, Note
from fairfront.linalg.matrix import Floats
from fairfront.models.base import ClassRecord, Hypothesis, Oracle, Problem, ScoreSums, Solved
from fairfront.models.features import Inputs
from fairfront.models.tabular_model import Cells, TableModel, row_keys
from fairfront.solvers.programs import Quadratic, QuadraticProgram
from fairfront.solvers.target import Target

MAX_CELLS = 10_000
# With fewer rows than this for each score, on average, a table mostly memorises its sample.
_FEW_ROWS = 10
_THIN = (
    "The table has {scores:,} scores, from {rows:.1f} rows each on average, "
    "so it mostly memorises the sample. Use coarser bins."
)


@dataclass(frozen=True)
class Tabular(Hypothesis):
    """One free score for each distinct row of ``X`` in each group, under squared loss.

    This is the class of all predictors, so it uses the group. It suits discrete or binned
    features, up to 10,000 distinct rows. A row unseen in training gets the training base rate.
    """

    _name = "tabular"

    def record(self) -> ClassRecord:
        return replace(super().record(), use_group="intercept")

    def start(self, problem: Problem) -> "TabularOracle":
        table = problem.sample.rows.fold(_tabulate, _join)
        cells = Cells(np.array([np.frombuffer(key) for key in table.index]))
        return TabularOracle(problem, Inputs(problem.sample.encoder, cells), table.to_numpy())


def _tabulate(block: Block) -> pd.DataFrame:
    """The weight of each distinct row of features, in each cell of group and label."""
    merged = merge_equal(block)
    _check_size(len(merged.X))
    return _join(pd.DataFrame(merged.cells.toarray(), row_keys(merged.X.toarray())))


def _join(*tables: pd.DataFrame) -> pd.DataFrame:
    joined = pd.concat(tables).groupby(level=0).sum()
    _check_size(len(joined))
    return joined


def _check_size(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(
            f"The features and the group have at least {count:,} distinct rows, and Tabular takes "
            f"{MAX_CELLS:,}. Bin continuous columns, or drop some."
        )


class TabularOracle(Oracle):
    """Least squares for one score in [0, 1] for each distinct row.

    ``cells`` holds each such row's weight in each cell of group and label. The variables are the
    scores times the root of their weight, so the Gram matrix is the identity.
    """

    def __init__(self, problem: Problem, inputs: Inputs, cells: Floats) -> None:
        self.gaps, self._solvers = problem.gaps, problem.solvers
        self._inputs, self._cells = inputs, cells
        self._weight, self._positive = cells.sum(axis=1), over_positives(cells.T)
        self._root = np.sqrt(self._weight)
        centre, gram = self._positive / self._root, sp.eye_array(len(cells), format="csc")
        least = float(self._positive.sum() - centre @ centre)
        means = self.gaps.averaging @ cells.T / self._root
        quadratic = Quadratic(gram, np.asarray, centre, least, means)
        self._program = QuadraticProgram(quadratic, self.gaps, None, self._solvers)
        to_scores = sp.diags_array(1 / self._root)
        limits = np.repeat([1.0, 0.0], len(cells))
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
        # Scores that differ only by the solver's error would still decide who is approved.
        if np.ptp(scores) <= NOISE:
            scores = np.full(len(scores), np.clip(self._weight @ scores, 0, 1))
        figures = ScoreSums.squared(scores, self._cells, self._weight, self._positive)
        model = TableModel(self._inputs, scores, float(self._positive.sum()))
        imbalance, support = self.gaps.imbalance(self._means(scores)), optimum.support
        return Solved(target, model, figures, imbalance, support.multiplier, support)

    @property
    def notes(self) -> list[Note]:
        per_cell = float(self.gaps.counts.rows.sum() / len(self._cells))
        thin = Note.warning("thin_table", _THIN, scores=len(self._cells), rows=per_cell)
        return [*self._solvers.notes, thin] if per_cell < _FEW_ROWS else list(self._solvers.notes)
