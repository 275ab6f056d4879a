"""Find the rows whose linear scores leave [0, 1], and keep them as cuts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fairfront.data.arrays import Floats, Ints, Matrix
from fairfront.data.basis import Basis, widen
from fairfront.data.rows import add
from fairfront.data.sample import Block
from fairfront.hypotheses.oracle import Figures
from fairfront.programs.solvers import FEASIBLE


@dataclass(frozen=True)
class Scan:
    """A model's figures on all rows and, if it left [0, 1], the rows farthest out or nearest."""

    figures: Figures
    rows: Matrix
    sides: Floats  # each row's value, times its side, must be at most its limit
    limits: Floats
    excess: Floats
    most: int

    @classmethod
    def of(
        cls, figures: Figures, X: Matrix, values: Floats, low: Any, high: Any, most: int
    ) -> "Scan":
        """For rows whose linear values belong in a range: one for all, or one for each."""
        excess = np.maximum(values - high, low - values)
        rows = _worst(excess, most * (excess.max(initial=0) > FEASIBLE))
        low, high = (np.broadcast_to(end, len(X))[rows] for end in (low, high))
        sides = np.where(2 * values[rows] > low + high, 1.0, -1.0)
        limits = np.where(sides > 0, high, -low)
        return cls(figures, X.take(rows), sides, limits, excess[rows], most)

    def __add__(self, other: "Scan") -> "Scan":
        if not len(other.excess):
            return replace(self, figures=self.figures + other.figures)
        both = np.hstack([[scan.sides, scan.limits, scan.excess] for scan in (self, other)])
        sides, limits, excess = both[:, keep := _worst(both[2], self.most)]
        rows = Matrix.stack([self.rows, other.rows]).take(keep)
        return Scan(self.figures + other.figures, rows, sides, limits, excess, self.most)


Look = Callable[[int, Any, Floats], Scan]


def _worst(excess: Floats, most: int) -> Ints:
    """Positions of the largest values, without the repeats that equal rows give."""
    some = min(len(excess), 4 * most)
    near = np.argpartition(-excess, some - 1)[:some] if some else np.arange(0)
    return near[np.unique(-excess[near], return_index=True)[1][:most]]


def _scan(most: int, block: Block, raw: Floats) -> Scan:
    scores = np.clip(raw, 0, 1) if most else raw
    figures = Figures.squared(scores, block.cells, block.weight, block.positive)
    return Scan.of(figures, block.X, raw, 0.0, 1.0, most)


class ScoreBounds:
    """The pool of rows found so far whose scores may need holding in [0, 1]. It only grows.

    Each scan may add ``most`` rows; with ``most`` of 0 scores are unbounded. ``look`` scans
    a block, given ``most`` and a model's linear values on it.
    """

    def __init__(self, basis: Basis, most: int, look: Look = _scan) -> None:
        self._basis, self._look = basis, partial(look, most)
        self.cuts, self.limits = np.empty((0, basis.rank)), np.empty(0)

    def scan(self, models: list[Floats]) -> tuple[Scan, ...]:
        """One pass for any number of models, given as packed coefficients."""
        look, packed = self._look, np.array(models).T

        def scan(block: Block) -> tuple[Scan, ...]:
            return tuple(look(block, z) for z in np.ascontiguousarray(block.X.affine(packed).T))

        return self._basis.rows.fold(scan, add)

    def excess(self, theta: Floats) -> Floats:
        return np.asarray(self.cuts @ theta - self.limits)

    def add(self, scan: Scan, theta: Floats) -> bool:
        """Add the scan's rows if the model left [0, 1]; say whether it did."""
        basis, limits = self._basis, scan.limits
        cuts = scan.sides[:, None] * widen(scan.rows, basis.extra).affine(basis.mix)
        # Judged in the basis, so that rounding in a row already added cannot add it again.
        if not (cuts @ theta - limits > FEASIBLE).any():
            return False
        new = ~np.isin(_signature(cuts, limits), _signature(self.cuts, self.limits))
        self.cuts = np.vstack([self.cuts, cuts[new]])
        self.limits = np.concatenate([self.limits, limits[new]])
        return True


def _signature(cuts: Floats, limits: Floats) -> Floats:
    return np.asarray(cuts @ np.cos(np.arange(cuts.shape[1])) + limits).round(10)
