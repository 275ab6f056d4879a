"""Find the rows whose linear scores leave [0, 1], and keep them as cuts."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Ints, Sparse
from fairfront.data.basis import Basis, Frame
from fairfront.data.sample import Block
from fairfront.hypotheses.oracle import Figures
from fairfront.programs.solvers import FEASIBLE


@dataclass(frozen=True)
class Scan:
    """A model's figures on all rows and, if it left [0, 1], the rows farthest out or nearest."""

    figures: Figures
    cuts: Sparse  # each such row obeys cuts @ θ ≤ limits if its score is in range
    limits: Floats
    excess: Floats

    def merge(self, other: "Scan", most: int) -> "Scan":
        figures = self.figures + other.figures
        if not len(other.excess):
            return Scan(figures, self.cuts, self.limits, self.excess)
        excess = np.concatenate([self.excess, other.excess])
        keep = _worst(excess, most)
        cuts = sp.vstack([self.cuts, other.cuts], format="csr")[keep]
        return Scan(figures, cuts, np.concatenate([self.limits, other.limits])[keep], excess[keep])


def _worst(excess: Floats, most: int) -> Ints:
    """Positions of the largest values, without the repeats that equal rows give."""
    some = min(len(excess), 4 * most)
    near = np.argpartition(-excess, some - 1)[:some] if some else np.arange(0)
    return near[np.unique(-excess[near], return_index=True)[1][:most]]


def _scan_block(models: Floats, frame: Frame, most: int, clip: bool, block: Block) -> list[Scan]:
    scans = []
    for raw in block.X.affine(models).T:
        scores = np.clip(raw, 0, 1) if clip else raw
        figures = Figures.squared(scores, block.cells, block.weight, block.positive)
        if not most or max(-raw.min(initial=0), raw.max(initial=1) - 1) <= FEASIBLE:
            scans.append(Scan(figures, sp.csr_array((0, frame.mix.shape[1])), *np.empty((2, 0))))
            continue
        excess = np.abs(raw - 0.5) - 0.5
        rows = _worst(excess, most)
        high = raw[rows] > 0.5
        cuts = frame.rows(block.X.take(rows), np.where(high, 1.0, -1.0))
        scans.append(Scan(figures, cuts, high.astype(float), excess[rows]))
    return scans


def _merge_scans(most: int, a: list[Scan], b: list[Scan]) -> list[Scan]:
    return [x.merge(y, most) for x, y in zip(a, b, strict=True)]


class ScoreBounds:
    """The pool of rows found so far whose scores may need holding in [0, 1]. It only grows.

    Each scan may add ``most`` rows; with ``most`` of 0 it only computes the figures.
    """

    def __init__(self, basis: Basis, most: int, *, clip: bool) -> None:
        self._basis, self._most, self._clip = basis, most, clip
        self.cuts, self.limits = sp.csr_array((0, basis.rank)), np.empty(0)

    def scan(self, models: list[Floats]) -> list[Scan]:
        """One pass for any number of models, given as packed coefficients."""
        look = partial(_scan_block, np.array(models).T, self._basis.frame, self._most, self._clip)
        return self._basis.rows.fold(look, partial(_merge_scans, self._most))

    def excess(self, theta: Floats) -> Floats:
        return np.asarray(self.cuts @ theta - self.limits)

    def add(self, scan: Scan, theta: Floats) -> bool:
        """Add the scan's rows if the model left [0, 1]; say whether it did."""
        # Judged in the basis, so that rounding in a row already added cannot add it again.
        broken = scan.cuts @ theta - scan.limits > FEASIBLE
        if not broken.any():
            return False
        known = np.isin(_signature(scan.cuts, scan.limits), _signature(self.cuts, self.limits))
        self.cuts = sp.vstack([self.cuts, scan.cuts[~known]], format="csr")
        self.limits = np.concatenate([self.limits, scan.limits[~known]])
        return True


def _signature(cuts: Sparse, limits: Floats) -> Floats:
    return np.asarray(cuts @ np.cos(np.arange(cuts.shape[1])) + limits).round(10)
