"""How a model's coefficients should move to narrow the gaps in its decisions.

Only rows near the cut change their decision. Moving the model's index by ``Δ·x`` there loses value
in proportion to ``E[k·(Δ·x)²]`` and moves each group's rate by ``E[k·c·Δ·x]``, for a kernel ``k``
about the cut and the rate's true contrast ``c``. So the best move for given multipliers is the
kernel-weighted regression of the priced contrast on ``x``, brought back within the class's limits.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from fairfront.data.arrays import Floats, Matrix, scale_rows
from fairfront.data.basis import Basis
from fairfront.errors import SolverError
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.models import LinearModel
from fairfront.messages import Note, Option
from fairfront.programs.coefficients import Coordinates
from fairfront.programs.nearest import Nearest
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import FEASIBLE, LOCK

_MOST_ROUNDS = 100
_ROWS_A_ROUND = 100
MOVED = Note(
    "moved_by_group",
    "The group is not an input, but the coefficients are moved by a regression of the group on the "
    "features, which then act as a proxy for it.",
)


class Moves:
    """The model that each set of multipliers leads to from ``start``, whose mean index is given.

    ``gain`` is how much each row's worth rises with its index. If ``bounded``, the index is held in
    [0, 1] on the training rows.
    """

    def __init__(
        self,
        problem: Problem,
        basis: Basis,
        restrictions: Restrictions | None,
        start: LinearModel,
        mean_index: float,
        kernel: Floats,
        gain: Floats,
        bounded: bool = False,
    ) -> None:
        self._blocks, self._packing = basis.rows.map(lambda block: block), basis.packing
        self._like, self._restrictions, self._bounded = start, restrictions, bounded
        with LOCK:
            names, n_rows = start.inputs.names, problem.sample.census.n_rows
            own = (
                restrictions.coordinates
                if restrictions
                else Coordinates(basis, names, n_rows, False)
            )
        self._start, self._to_packed = np.append(mean_index, start.coef * own.unit), own.to_packed
        metric, cell_sums = self._local_sums(kernel, gain)
        moments = problem.gaps.averaging @ cell_sums
        self._direction = -linalg.solve(metric, moments.T, assume_a="pos")
        self._nearest = Nearest(metric, own, restrictions, problem.solvers)
        self._known: dict[bytes, LinearModel] = {}

    def _local_sums(self, kernel: Floats, gain: Floats) -> tuple[Floats, Floats]:
        """The regression's Gram matrix and its sums by cell, for standardised coefficients."""
        weight = np.concatenate([block.weight for block in self._blocks])
        unit = float((weight * kernel) @ gain**2) or 1.0
        grams, sums, end = [], [], 0
        for block in self._blocks:
            rows = slice(end, end := end + len(block.index))
            pull = kernel[rows] * gain[rows] / unit
            grams.append(block.X.gram(block.weight * pull * gain[rows]))
            sums.append(block.X.sums(scale_rows(block.cells, pull).T.tocsr()))
        # One row of prior for each coefficient keeps the regression from fitting noise.
        width, effective_rows = len(self._start), (weight @ kernel) ** 2 / (weight**2 @ kernel**2)
        ridge = np.diag(np.append(1e-9, np.full(width - 1, width / effective_rows)))
        return self._to_packed.T @ sum(grams) @ self._to_packed + ridge, sum(sums) @ self._to_packed

    def per_multiplier(self, X: Matrix) -> Floats:
        """Rows by rates: how a unit of each multiplier moves the index, if no limit binds."""
        return self._packing.pack(X).affine(self._to_packed @ self._direction)

    def model(self, multipliers: Floats) -> LinearModel:
        if (key := multipliers.tobytes()) not in self._known:
            standard, like = (
                self._within_limits(self._start + self._direction @ multipliers),
                self._like,
            )
            model = like.unpack(like.inputs, self._packing, self._to_packed @ standard, like.link)
            if self._restrictions:
                model = replace(model, coef=self._restrictions.clip(model.coef))
            self._known[key] = model
        return self._known[key]

    def _within_limits(self, wanted: Floats) -> Floats:
        for _ in range(_MOST_ROUNDS):
            standard = self._nearest.solve(wanted)
            if not self._bounded or not len(outside := self._outside(standard)):
                return standard
            self._nearest.bound_scores(outside)
        text = "Scores still left [0, 1] after many rounds. Try {option}."
        raise SolverError(text, option=Option("hypothesis", "logistic"))

    def _outside(self, standard: Floats) -> Floats:
        """The standardised rows whose scores are furthest outside [0, 1]."""
        found = []
        for block in self._blocks:
            excess = np.abs(block.X.affine(self._to_packed @ standard) - 0.5) - 0.5
            rows = np.flatnonzero(excess > 10 * FEASIBLE)
            rows = rows[np.argsort(-excess[rows])[:_ROWS_A_ROUND]]
            found.append(np.column_stack([np.ones(len(rows)), block.X.take(rows).toarray()]))
        return np.asarray(np.unique(np.vstack(found), axis=0) @ self._to_packed)


def nearness(margins: Floats, weight: Floats) -> Floats:
    """A kernel with mean 1 that is widest at a margin of 0, and has long tails for long moves."""
    low, high = np.quantile(margins, [0.25, 0.75])
    width = 0.4 * (high - low) or float(np.std(margins)) or 1.0
    kernel = 1 / (1 + (margins / width) ** 2)
    return np.asarray(kernel / (weight @ kernel))
