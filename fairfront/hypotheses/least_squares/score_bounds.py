"""Find the rows whose linear scores leave [0, 1], and keep them as cuts."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Ints, Matrix, Sparse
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
    scores: Floats
    most: int

    def __add__(self, other: "Scan") -> "Scan":
        scores = np.concatenate([self.scores, other.scores])
        rows, keep = Matrix.stack([self.rows, other.rows]), _worst(scores, self.most)
        return Scan(self.figures + other.figures, rows.take(keep), scores[keep], self.most)


def _worst(scores: Floats, most: int) -> Ints:
    """Positions of the scores farthest from ½, without the repeats that equal rows give."""
    some, excess = min(len(scores), 4 * most), np.abs(scores - 0.5)
    near = np.argpartition(-excess, some - 1)[:some] if some else np.arange(0)
    return near[np.unique(-excess[near], return_index=True)[1][:most]]


def _scan_block(models: Floats, most: int, block: Block) -> tuple[Scan, ...]:
    scans = []
    for raw in block.X.affine(models).T:
        scores = np.clip(raw, 0, 1) if most else raw
        figures = Figures.squared(scores, block.cells, block.weight, block.positive)
        rows = _worst(raw, most) if np.abs(raw - scores).max(initial=0) > FEASIBLE else np.arange(0)
        scans.append(Scan(figures, block.X.take(rows), raw[rows], most))
    return tuple(scans)


class ScoreBounds:
    """The pool of rows found so far whose scores may need holding in [0, 1]. It only grows.

    Each scan may add ``most`` rows; with ``most`` of 0 scores are unbounded.
    """

    def __init__(self, basis: Basis, most: int) -> None:
        self._basis, self._most = basis, most
        self.cuts, self.limits = sp.csr_array((0, basis.rank)), np.empty(0)

    def scan(self, models: list[Floats]) -> tuple[Scan, ...]:
        """One pass for any number of models, given as packed coefficients."""
        return self._basis.rows.fold(partial(_scan_block, np.array(models).T, self._most), add)

    def excess(self, theta: Floats) -> Floats:
        return np.asarray(self.cuts @ theta - self.limits)

    def add(self, scan: Scan, theta: Floats) -> bool:
        """Add the scan's rows if the model left [0, 1]; say whether it did."""
        basis, limits = self._basis, (scan.scores > 0.5).astype(float)
        cuts = (2 * limits - 1)[:, None] * widen(scan.rows, basis.extra).affine(basis.mix)
        # Judged in the basis, so that rounding in a row already added cannot add it again.
        if not (cuts @ theta - limits > FEASIBLE).any():
            return False
        new = ~np.isin(_signature(cuts, limits), _signature(self.cuts, self.limits))
        self.cuts = sp.vstack([self.cuts, sp.csr_array(cuts[new])], format="csr")
        self.limits = np.concatenate([self.limits, limits[new]])
        return True


def _signature(cuts: Sparse, limits: Floats) -> Floats:
    return np.asarray(cuts @ np.cos(np.arange(cuts.shape[1])) + limits).round(10)
