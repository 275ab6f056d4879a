"""Least squares for scores ``s + v·z``, where ``v = s(1 − s)`` and the shift ``z`` is linear.

The basis, the limits and the bounds all speak of ``z``. In terms of the score, the bounds of rows
with a small ``v`` would be too slight for a solver to see.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fairfront.data.arrays import Floats, scale_rows
from fairfront.data.basis import Basis, widen
from fairfront.data.rows import add
from fairfront.data.sample import Block
from fairfront.hypotheses.around.features import AroundModel, corrected
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.least_squares.oracle import LeastSquaresOracle, basis_notes, least_squares
from fairfront.hypotheses.least_squares.score_bounds import Scan, ScoreBounds
from fairfront.hypotheses.oracle import Figures
from fairfront.messages import Note
from fairfront.programs.quadratic import Quadratic
from fairfront.programs.restrictions import Restrictions

# The bounds alone would let a score of 1e-9 be shifted by 1e9.
_WIDEST_SHIFT = 100.0
# Keeps the Gram matrix definite if a feature varies only where v is 0. It moves no loss by 1e-10.
_RIDGE = 1e-14
_OWN = (
    "Your score {name!r}, uncorrected, has a loss of {loss:.6f} and a gap of {gap:.4f}. The "
    "certificate covers its corrections that are linear in {X}, within your limits, and no other "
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
        mix, self._name, self._notes, self._scale = basis.mix, name, notes, problem.loss.scale
        self._own, gram, cell_sums, with_score = basis.rows.fold(
            partial(_moments, basis.extra), add
        )
        self._with_score = with_score @ mix
        # From here on the columns are v·Z.
        gram = mix.T @ gram @ mix + _RIDGE * basis.gram
        scaled = replace(basis, gram=gram, cell_sums=cell_sums @ mix)
        super().__init__(problem, inputs, scaled, restrictions)

    def _score_bounds(self, most: int) -> ScoreBounds:
        return ScoreBounds(self.basis, most, _scan)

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
        # A feature that is excluded or constant gets no rounding error for a coefficient.
        packed = packed * np.append(True, ~self.basis.packing.constant)
        return AroundModel.from_params(self.inputs, **super().model(packed).params())

    @property
    def notes(self) -> list[Note]:
        gap = self.gaps.imbalance(self.gaps.averaging @ self._own.cell_sums)
        own = Note("own_score", _OWN, name=self._name, loss=self._scale * self._own.loss, gap=gap)
        sums, rate = self._own.cell_sums, self.gaps.census.base_rate
        backwards = [_REVERSED] * bool(sums[1::2].sum() < (1 - 1e-9) * rate * sums.sum())
        return [
            own,
            *backwards,
            *self._notes,
            *self.solvers.notes,
            *basis_notes(self.basis, self.gaps, self.inputs, self.restrictions),
        ]


def _moments(extra: Floats, block: Any) -> tuple[Any, ...]:
    s, X = block.score, widen(block.X, extra)
    v = s * (1 - s)
    own = Figures.squared(s, block.cells, block.weight, block.positive)
    by_cell, with_score = scale_rows(block.cells, v).T.tocsr(), (block.weight * v * s)[None]
    return own, X.gram(block.weight * v**2), X.sums(by_cell), X.sums(with_score)[0]


def _scan(most: int, block: Any, z: Floats) -> Scan:
    """A score is in [0, 1] when ``−1/(1 − s) ≤ z ≤ 1/s``."""
    s = block.score
    up, down = 1 / np.maximum([s, 1 - s], 1 / _WIDEST_SHIFT)
    figures = Figures.squared(corrected(s, z), block.cells, block.weight, block.positive)
    return Scan.of(figures, block.X, z, -down, up, most)
