"""One free score for each distinct row of features and group: the class of all predictors."""

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats
from fairfront.data.merging import merge_equal
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError
from fairfront.hypotheses.models import TableModel, row_keys
from fairfront.hypotheses.oracle import Figures, Oracle, Solved
from fairfront.measures.losses import SquaredLoss, loss_terms
from fairfront.measures.notions import Gaps
from fairfront.messages import Note
from fairfront.programs.quadratic import Quadratic, QuadraticProgram
from fairfront.programs.solvers import Solvers
from fairfront.programs.target import Target

MAX_CELLS = 10_000
_Table = dict[bytes, Floats]  # a row of features, and its weight in each cell of group and label


def _check_size(count: int) -> None:
    if count > MAX_CELLS:
        raise InputError(
            f"X and A have at least {count:,} distinct rows, and Tabular takes {MAX_CELLS:,}. "
            "Bin continuous columns, for example with pandas.qcut, or drop some."
        )


def _tabulate(block: Block) -> _Table:
    merged = merge_equal(block)
    _check_size(len(merged.X))
    table: _Table = {}
    for key, weights in zip(row_keys(merged.X.toarray()), merged.cells.toarray(), strict=True):
        table[key] = table.get(key, 0) + weights
    return table


def _join(a: _Table, b: _Table) -> _Table:
    joined = a | {key: a.get(key, 0) + weights for key, weights in b.items()}
    _check_size(len(joined))
    return joined


class TabularOracle(Oracle):
    """The parameters are the scores times the root of their weight, so the Gram matrix is I."""

    def __init__(self, sample: Sample, gaps: Gaps, solvers: Solvers) -> None:
        self.gaps, self._encoder, self._solvers = gaps, sample.encoder, solvers
        table = sample.rows.fold(_tabulate, _join)
        keys = sorted(table)
        self._rows = np.array([np.frombuffer(key) for key in keys])
        self._cells = np.array([table[key] for key in keys])
        self._weight, self._positive = self._cells.sum(axis=1), self._cells[:, 1::2].sum(axis=1)
        self._root = np.sqrt(self._weight)
        centre = self._positive / self._root
        quadratic = Quadratic(
            sp.eye_array(len(keys), format="csc"),
            np.asarray,
            centre,
            float(self._positive.sum() - centre @ centre),
            gaps.averaging @ self._cells.T / self._root,
        )
        self._program = QuadraticProgram(quadratic, gaps, None, solvers)
        to_scores = sp.diags_array(1 / self._root)
        limits = np.repeat([1.0, 0.0], len(keys))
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
        loss = float(loss_terms(SquaredLoss(), scores, self._weight, self._positive).sum())
        figures = Figures(loss, scores @ self._cells, float(self._weight @ scores**2))
        model = TableModel(self._encoder, self._rows, scores, float(self._positive.sum()))
        imbalance = self.gaps.imbalance(self._means(scores))
        return Solved(target, model, figures, imbalance, optimum.multiplier, optimum.support)

    @property
    def notes(self) -> list[Note]:
        per_cell = float(self.gaps.census.rows.sum() / len(self._rows))
        thin = Note.warning(
            "thin_table",
            "The table has {scores:,} scores, from {rows:.1f} rows each on average, "
            "so it mostly memorises the sample. Use coarser bins.",
            scores=len(self._rows),
            rows=per_cell,
        )
        return self._solvers.notes + [thin] * (per_cell < 10)
