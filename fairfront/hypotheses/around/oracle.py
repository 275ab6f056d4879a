"""Least squares for scores ``s + v·z``, where ``v = s(1 − s)`` and the shift ``z`` is linear.

The basis, the limits and the bounds all speak of ``z``. In terms of the score, the bounds of rows
with a small ``v`` would be too slight for a solver to see.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, scale_rows
from fairfront.data.basis import Basis, Frame, wide_gram
from fairfront.data.rows import add
from fairfront.data.sample import Block
from fairfront.hypotheses.around.features import AroundModel, corrected
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.least_squares.oracle import LeastSquaresOracle, least_squares, wide_note
from fairfront.hypotheses.least_squares.score_bounds import Scan, ScoreBounds, worst_rows
from fairfront.hypotheses.oracle import Figures
from fairfront.messages import Note
from fairfront.programs.quadratic import Quadratic
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import FEASIBLE

# The bounds alone would let a score of 1e-9 be shifted by 1e9.
_WIDEST_SHIFT = 100.0
# Keeps the Gram matrix definite if a feature varies only where v is 0. It moves no loss by 1e-10.
_RIDGE = 1e-14
_OWN = (
    "Your score {name!r}, uncorrected, has a loss of {loss:.6f} and a gap of {gap:.4f}. The "
    "certificate covers its corrections that are linear in X, within your limits, and no other "
    "model. If the score was trained on these rows, the figures flatter it."
)
_REVERSED = Note.warning(
    "reversed_score",
    "Your score is lower for positives than for negatives. If it is the probability of the other "
    "label, such as of default, pass 1 minus it.",
)


@dataclass(frozen=True)
class ScoredBlock(Block):
    score: Floats


class AroundOracle(LeastSquaresOracle):
    """``basis`` spans the shifts, and its rows are ``ScoredBlock``s."""

    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        basis: Basis,
        restrictions: Restrictions | None,
        name: str,
        notes: list[Note],
    ) -> None:
        frame, self._name, self._notes, self._scale = basis.frame, name, notes, problem.loss.scale
        self._own, gram, cell_sums, with_score = basis.rows.fold(partial(_moments, frame), add)
        self._with_score = with_score @ frame.mix
        # From here on the columns are v·Z.
        gram = frame.reduce(gram) + _RIDGE * basis.gram
        scaled = replace(basis, gram=gram, cell_sums=cell_sums @ frame.mix)
        super().__init__(problem, inputs, scaled, restrictions)

    def _score_bounds(self, most: int) -> ScoreBounds:
        return _ShiftBounds(self.basis, most, clip=True)

    def _least_squares(self) -> Quadratic:
        """The target is ``y − s``, and the score's own means are added."""
        plain = least_squares(self.basis, self.gaps)
        moment = self.basis.cell_sums[1::2].sum(axis=0) - self._with_score
        centre, offset = plain.inverse(moment), self.gaps.averaging @ self._own.cell_sums
        return replace(plain, centre=centre, least=self._own.loss - moment @ centre, offset=offset)

    def _unclipped_figures(self, theta: Floats) -> Figures:
        shift, own = super()._unclipped_figures(theta), self._own
        square = own.mean_square + 2 * float(self._with_score @ theta) + shift.mean_square
        return Figures(shift.loss, own.cell_sums + shift.cell_sums, square)

    def model(self, packed: Floats) -> AroundModel:
        return AroundModel.from_params(self.inputs, **super().model(packed).params())

    @property
    def notes(self) -> list[Note]:
        gap = self.gaps.imbalance(self.gaps.averaging @ self._own.cell_sums)
        own = Note("own_score", _OWN, name=self._name, loss=self._scale * self._own.loss, gap=gap)
        sums, rate = self._own.cell_sums, self.gaps.census.share[1::2].sum()
        backwards = [_REVERSED] * bool(sums[1::2].sum() < (1 - 1e-9) * rate * sums.sum())
        return [
            own,
            *backwards,
            *self._notes,
            *self.solvers.notes,
            *wide_note(self.basis, self.gaps),
        ]


def _moments(frame: Frame, block: Any) -> tuple[Any, ...]:
    s = block.score
    v = s * (1 - s)
    weights = sp.vstack([scale_rows(block.cells, v).T, (block.weight * v * s)[None]], "csr")
    sums = block.X.sums(weights)
    sums = np.hstack([sums, weights @ block.X.affine(frame.extra)])
    own = Figures.squared(s, block.cells, block.weight, block.positive)
    return own, wide_gram(block.X, frame.extra, block.weight * v**2), sums[:-1], sums[-1]


class _ShiftBounds(ScoreBounds):
    def _scanner(self, models: Floats) -> Callable[[Block], list[Scan]]:
        return partial(_scan, models, self._basis.frame, self._most)


def _scan(models: Floats, frame: Frame, most: int, block: Any) -> list[Scan]:
    """A score is in [0, 1] when ``−1/(1 − s) ≤ z ≤ 1/s``."""
    s, scans = block.score, []
    up, down = 1 / np.maximum([s, 1 - s], 1 / _WIDEST_SHIFT)
    for z in block.X.affine(models).T:
        figures = Figures.squared(corrected(s, z), block.cells, block.weight, block.positive)
        room = np.where(z > 0, up, down)
        excess = np.abs(z) - room
        rows = worst_rows(excess, most * (excess.max(initial=0) > FEASIBLE))
        cuts = frame.rows(block.X.take(rows), np.where(z[rows] > 0, 1.0, -1.0))
        scans.append(Scan(figures, cuts, room[rows], excess[rows]))
    return scans
