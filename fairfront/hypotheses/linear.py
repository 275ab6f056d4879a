"""Scores linear in the features. The [0, 1] bounds are added only for rows that need them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Sparse
from fairfront.data.basis import Basis, Frame
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block
from fairfront.errors import SolverError
from fairfront.hypotheses.models import LinearModel, Link
from fairfront.hypotheses.program import Figures, Program, Solved
from fairfront.measures.losses import SquaredLoss
from fairfront.measures.notions import Gaps
from fairfront.programs.fairness import Target
from fairfront.programs.quadratic import Optimum, Quadratic, QuadraticProgram
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import FEASIBLE, Solvers

_MAX_ROUNDS = 200
# Past this many dense columns a first-order solver is usually faster.
_WIDE = 100


@dataclass(frozen=True)
class Scan:
    """A model's figures on all rows, and the rows nearest to leaving [0, 1] or farthest out."""

    figures: Figures
    cuts: Sparse  # each such row obeys cuts @ θ ≤ limits if its score is in range
    limits: Floats
    excess: Floats

    def merge(self, other: "Scan", most: int) -> "Scan":
        a, b = self.figures, other.figures
        figures = Figures(a.loss + b.loss, a.cell_sums + b.cell_sums, a.mean_square + b.mean_square)
        excess = np.concatenate([self.excess, other.excess])
        keep = _worst(excess, most)
        cuts = sp.vstack([self.cuts, other.cuts], format="csr")[keep]
        return Scan(figures, cuts, np.concatenate([self.limits, other.limits])[keep], excess[keep])


def _worst(excess: Floats, most: int) -> np.ndarray:
    """Positions of the largest values, without the repeats that equal rows give."""
    some = min(len(excess), 8 * most)
    near = np.argpartition(-excess, some - 1)[:some] if some else np.arange(0)
    return near[np.unique(-excess[near], return_index=True)[1][:most]]


def _scan_block(models: list[Floats], frame: Frame, most: int, block: Block) -> list[Scan]:
    scans = []
    for packed in models:
        raw = block.X.affine(packed)
        scores = np.clip(raw, 0, 1) if most else raw
        loss = SquaredLoss()._terms(scores, block.weight, block.positive).sum()
        square = np.einsum("i,i,i", block.weight, scores, scores)
        figures = Figures(float(loss), block.cells.T @ scores, float(square))
        excess = np.abs(raw - 0.5) - 0.5
        rows = _worst(excess, most if excess.max(initial=0) > FEASIBLE else 0)
        high = raw[rows] > 0.5
        cuts = frame.rows(block.X.take(rows), np.where(high, 1.0, -1.0))
        scans.append(Scan(figures, cuts, high.astype(float), excess[rows]))
    return scans


def _merge_scans(most: int, a: list[Scan], b: list[Scan]) -> list[Scan]:
    return [x.merge(y, most) for x, y in zip(a, b, strict=True)]


class ScoreBounds:
    """The rows found so far whose scores must be held in [0, 1]."""

    def __init__(self, basis: Basis, bounded: bool) -> None:
        self._basis = basis
        self._most = max(50, min(basis.rank, 200)) if bounded else 0
        self.cuts, self.limits = sp.csr_array((0, basis.rank)), np.empty(0)

    def scan(self, models: list[Floats]) -> list[Scan]:
        """One pass for any number of models, given as packed coefficients."""
        look = partial(_scan_block, models, self._basis.frame, self._most)
        return self._basis.rows.fold(look, partial(_merge_scans, self._most))

    def add(self, scan: Scan, theta: Floats) -> bool:
        """Add the scan's rows if the model left [0, 1]; say whether it did."""
        # Judged in the basis, so that rounding in a row already added cannot add it again.
        if not (scan.cuts @ theta - scan.limits > FEASIBLE).any():
            return False
        new = ~np.isin(_signature(scan.cuts, scan.limits), _signature(self.cuts, self.limits)) | (
            scan.cuts @ theta - scan.limits > FEASIBLE
        )
        self.cuts = sp.vstack([self.cuts, scan.cuts[new]], format="csr")
        self.limits = np.concatenate([self.limits, scan.limits[new]])
        return True


def _signature(cuts: Sparse, limits: Floats) -> Floats:
    return np.asarray(cuts @ np.cos(np.arange(cuts.shape[1])) + limits).round(10)


def least_squares(basis: Basis, gaps: Gaps) -> Quadratic:
    inverse = partial(linalg.cho_solve, (basis.factor, False), check_finite=False)
    moment = basis.cell_sums[1::2].sum(axis=0)
    centre = inverse(moment)
    least = float(gaps.census.share[1::2].sum() - moment @ centre)
    gram = sp.csc_array((basis.gram + basis.gram.T) / 2)
    return Quadratic(gram, inverse, centre, least, gaps.averaging @ basis.cell_sums)


class LinearProgram(Program):
    def __init__(
        self,
        basis: Basis,
        encoder: Encoder,
        gaps: Gaps,
        restrictions: Restrictions | None,
        solvers: Solvers,
        *,
        link: Link,
        generate_rows: bool,
    ) -> None:
        self.gaps, self.bounded = gaps, link == "clip"
        self.basis, self.restrictions, self.solvers = basis, restrictions, solvers
        self._encoder, self._link = encoder, link
        self.bounds = ScoreBounds(basis, generate_rows)
        self.quadratic = least_squares(basis, gaps)
        self._program = QuadraticProgram(
            self.quadratic, gaps, restrictions, solvers, osqp_first=basis.n_dense > _WIDE
        )
        self._clipped_loss: float | None = None
        self._bounds_cost: float | None = None

    def baseline(self, start: Solved | None = None) -> Solved:
        (point,) = self.solve([Target()])
        if isinstance(point, SolverError):
            raise point
        self.gaps = self._program.gaps = self.gaps.oriented(self._means(point.figures))
        if self.gaps.sign < 0 and point.support:
            support = point.support._replace(imbalance=-point.support.imbalance)
            point = replace(point, imbalance=-point.imbalance, support=support)
        if len(self.bounds.limits) and self._clipped_loss is not None:
            rate = self.gaps.census.share[1::2].sum()
            explained = rate * (1 - rate) - self._clipped_loss
            if explained > 0:
                self._bounds_cost = max(float((point.loss - self._clipped_loss) / explained), 0.0)
        return point

    def solve(self, targets: Sequence[Target]) -> list[Solved | SolverError]:
        done: dict[int, Solved | SolverError] = {}
        for _ in range(_MAX_ROUNDS):
            optima = {}
            for k in set(range(len(targets))) - set(done):
                try:
                    optima[k] = self._program.solve(targets[k])
                except SolverError as error:
                    done[k] = error
            scans = self.bounds.scan([self._packed(o) for o in optima.values()]) if optima else []
            for (k, optimum), scan in zip(optima.items(), scans, strict=True):
                if self._clipped_loss is None:
                    self._clipped_loss = scan.figures.loss
                if not self._add_rows(scan, optimum.theta):
                    done[k] = self._point(targets[k], optimum, scan.figures)
            if len(done) == len(targets):
                break
        stuck = SolverError("Scores still left [0, 1] after many rounds. Try 'logistic'.")
        return [done.get(k, stuck) for k in range(len(targets))]

    def least_imbalance(self) -> float:
        for _ in range(_MAX_ROUNDS):
            least, theta = self._program.least_imbalance()
            if not self._add_rows(self.bounds.scan([self.basis.to_packed @ theta])[0], theta):
                break
        return least

    def model(self, packed: Floats) -> LinearModel:
        model = LinearModel.unpack(self._encoder, self.basis.packing, packed, self._link)
        return (
            replace(model, coef=self.restrictions.clip(model.coef)) if self.restrictions else model
        )

    def _add_rows(self, scan: Scan, theta: Floats) -> bool:
        if added := self.bounds.add(scan, theta):
            self._program.set_cuts(self.bounds.cuts, self.bounds.limits)
        return added

    def _packed(self, optimum: Optimum) -> Floats:
        return self.basis.to_packed @ optimum.theta if optimum.packed is None else optimum.packed

    def _means(self, figures: Figures) -> Floats:
        return self.gaps.averaging @ figures.cell_sums

    def _point(self, target: Target, optimum: Optimum, figures: Figures) -> Solved:
        imbalance = self.gaps.imbalance(self._means(figures))
        model = self.model(self._packed(optimum))
        return Solved(
            target, model, figures, imbalance, optimum.multiplier, optimum.support, optimum.prices
        )

    @property
    def notes(self) -> list[str]:
        return self.solvers.notes + wide_note(self.basis, self.gaps)

    @property
    def bounds_cost(self) -> float | None:
        return self._bounds_cost


def wide_note(basis: Basis, gaps: Gaps) -> list[str]:
    rows = round(gaps.census.rows.sum())
    if basis.rank < rows:
        return []
    return [
        f"There are as many independent columns as rows ({rows:,}), so the model can reproduce "
        "the labels and its figures say nothing of new people. Drop columns, or set max_norm."
    ]
