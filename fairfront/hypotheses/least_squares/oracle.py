"""Scores linear in the features. The [0, 1] bounds are added only for rows that need them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Ints
from fairfront.data.basis import Basis
from fairfront.errors import SolverError
from fairfront.hypotheses.base import Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.least_squares.score_bounds import ScoreBounds
from fairfront.hypotheses.models import LinearModel, Link
from fairfront.hypotheses.oracle import Figures, Oracle, Solved
from fairfront.measures.notions import Gaps
from fairfront.messages import Message, Note, Option
from fairfront.programs.active_set import ActiveSet, Local
from fairfront.programs.quadratic import Optimum, Quadratic, QuadraticProgram
from fairfront.programs.restrictions import Restrictions
from fairfront.programs.solvers import FEASIBLE
from fairfront.programs.target import Target

_MAX_ROUNDS = 200
_LOGISTIC = Option("hypothesis", "logistic")
_STUCK = Message("Scores still left [0, 1] after many rounds. Try {option}.", option=_LOGISTIC)
_TOO_WIDE = (
    "There are as many independent columns as rows ({rows:,}), so the model can reproduce the "
    "labels and its figures say nothing of new people. Drop columns, or set {option}."
)
_WIDE_BUT_LIMITED = (
    "There are as many independent columns as rows ({rows:,}), so only the class's limits keep the "
    "model from reproducing the labels, and its figures flatter it. Judge it on held-out rows."
)
_UNRESOLVED = (
    "A combination of {columns} varies by under 1e-10 of their spread, too little to be fitted. "
    "Models that use it were left out, so nothing is proved of the whole class. If it matters, as "
    "the time between two dates may, put it in a column of its own in place of one of them. If it "
    "is only rounding, drop one of them."
)
_COSTLY_BOUNDS = 0.25
# Past this many dense columns a first-order solver is usually faster.
_WIDE = 100
# A pass over a cluster's rows is costly, so each brings back many more of them.
_POOL_ROWS = {True: 400, False: 4000}
# From here on, reading the rows once for many points repays solving a few of them again.
_MANY_ROWS = 200_000


def least_squares(basis: Basis, gaps: Gaps) -> Quadratic:
    inverse = partial(linalg.cho_solve, (basis.factor, False), check_finite=False)
    moment = basis.cell_sums[1::2].sum(axis=0)
    centre = inverse(moment)
    least = float(gaps.census.share[1::2].sum() - moment @ centre)
    gram = sp.csc_array((basis.gram + basis.gram.T) / 2)
    return Quadratic(gram, inverse, centre, least, gaps.averaging @ basis.cell_sums)


class LeastSquaresOracle(Oracle):
    """Rows pass through three sets: all of them, a pool found by scans, and a program's own cuts.

    A point solved within the pool already gives a true bound. It is a real model once a scan has
    found no row outside [0, 1]. On a small table that scan is made at once; otherwise points
    wait, and ``confirm`` scans them together.
    """

    basis: Basis

    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        basis: Basis,
        restrictions: Restrictions | None,
        *,
        bounded: bool = True,
    ) -> None:
        gaps, solvers = problem.gaps, problem.solvers
        self.gaps, self.bounded, self.inputs = gaps, bounded, inputs
        self.basis, self.restrictions, self.solvers = basis, restrictions, solvers
        self.bounds = self._score_bounds(_POOL_ROWS[basis.rows.in_memory] * bounded)
        self.quadratic = self._least_squares()
        self._program = QuadraticProgram(
            self.quadratic, gaps, restrictions, solvers, osqp_first=basis.n_dense > _WIDE
        )
        self._active_set = ActiveSet(np.eye(basis.rank), restrictions)
        self._cuts: Ints = np.arange(0)
        self._batch = max(50, min(basis.rank, 200))
        self._clipped_loss = np.nan  # of plain least squares, which is the first model scanned
        self._bounds_notes: list[Note] = []

    def _score_bounds(self, most: int) -> ScoreBounds:
        return ScoreBounds(self.basis, most)

    def _least_squares(self) -> Quadratic:
        return least_squares(self.basis, self.gaps)

    def _unclipped_figures(self, theta: Floats) -> Figures:
        q = self.quadratic
        square = float(theta @ (q.gram @ theta))
        return Figures(q.loss(theta - q.centre), self.basis.cell_sums @ theta, square)

    def baseline(self) -> Solved:
        point = self._real_point(Target())
        self.gaps = self._program.gaps = self.gaps.oriented(self._means(point.figures))
        if self.gaps.sign < 0 and point.support:
            support = point.support._replace(imbalance=-point.support.imbalance)
            point = replace(point, imbalance=-point.imbalance, support=support)
        rate = self.gaps.census.share[1::2].sum()
        if len(self.bounds.limits) and (explained := rate * (1 - rate) - self._clipped_loss) > 0:
            cost = float((point.loss - self._clipped_loss) / explained)
            self._bounds_notes = [_bounds_note(max(cost, 0.0))]
        return point

    def solve(self, target: Target) -> Solved:
        if self.basis.rows.in_memory and self.gaps.census.n_rows < _MANY_ROWS:
            return self._real_point(target)
        optimum = self._within_pool(target, self._guess(target))
        figures = self._unclipped_figures(optimum.theta)
        return replace(self._point(target, optimum, figures), provisional=True)

    def confirm(self, points: Sequence[Solved]) -> list[Solved | None]:
        waiting = [point for point in points if point.provisional]
        scans = self.bounds.scan([self._packed(p.state) for p in waiting]) if waiting else ()
        checked: dict[Solved, Solved | None] = {}
        for point, scan in zip(waiting, scans, strict=True):
            left = self.bounds.add(scan, point.state.theta)
            checked[point] = None if left else self._point(point.target, point.state, scan.figures)
        return [checked.get(point, point) for point in points]

    def least_imbalance(self) -> float:
        # The cuts that the last and fairest point needed are a relaxation, nearly always exact.
        return 0.0 if self._program.can_balance else self._program.least_imbalance()

    def _real_point(self, target: Target) -> Solved:
        for _ in range(_MAX_ROUNDS):
            # Guesses are far cheaper than solves, so let them find the rows.
            guess = self._guess(target)
            figures = self._scan(guess) if guess else None
            if guess and not figures:
                continue
            optimum = self._within_pool(target, guess)
            if figures := figures if optimum is guess else self._scan(optimum):
                return self._point(target, optimum, figures)
        raise SolverError(_STUCK)

    def _guess(self, target: Target) -> Optimum | None:
        """The optimum within the pool by the active-set method, where that finds one."""
        q, cuts, zero = self.quadratic, self.bounds.cuts, np.zeros(self.basis.rank)
        local = Local(q.centre, np.sqrt(2) * self.basis.factor, zero, q.means_at(zero), q.means)
        step = self._active_set.solve(
            self.gaps, target, local, (cuts, -self.bounds.excess(q.centre))
        )
        return self._program.judge(target, step) if step else None

    def _within_pool(self, target: Target, guess: Optimum | None) -> Optimum:
        """An exact guess; or row generation between the program's cuts and the pool."""
        if guess and guess.exact and not self.solvers.chosen:
            return guess
        if not np.isin(self._active_set.binding(), self._cuts).all():
            self._use(self._active_set.binding())
        for round_ in range(_MAX_ROUNDS):
            found = self._program.solve(target)
            excess = self.bounds.excess(found.theta)
            if not (excess > FEASIBLE).any():
                return found
            order = np.argsort(-excess)
            new = order[~np.isin(order, self._cuts)][: self._batch]
            if not (excess[new] > FEASIBLE).any():
                return found.checked()  # it broke its own cuts, so this raises
            # Dropping slack rows keeps the program small, but only adding is sure to end.
            kept = self._cuts if round_ else self._cuts[excess[self._cuts] > -1e-2]
            self._use(np.concatenate([kept, new]))
        raise SolverError(_STUCK)

    def _use(self, rows: Ints) -> None:
        self._cuts = rows
        self._program.set_cuts(sp.csr_array(self.bounds.cuts[rows]), self.bounds.limits[rows])

    def _scan(self, optimum: Optimum) -> Figures | None:
        """A model's real figures; or None, having added the rows on which it leaves [0, 1]."""
        (scan,) = self.bounds.scan([self._packed(optimum)])
        if np.isnan(self._clipped_loss):
            self._clipped_loss = scan.figures.loss
        return None if self.bounds.add(scan, optimum.theta) else scan.figures

    def model(self, packed: Floats) -> LinearModel:
        link: Link = "clip" if self.bounded else "identity"
        model = LinearModel.unpack(self.inputs, self.basis.packing, packed, link)
        limits = self.restrictions
        return replace(model, coef=limits.clip(model.coef)) if limits else model

    def _packed(self, optimum: Optimum) -> Floats:
        return self.basis.to_packed @ optimum.theta if optimum.packed is None else optimum.packed

    def _means(self, figures: Figures) -> Floats:
        return self.gaps.averaging @ figures.cell_sums

    def _point(self, target: Target, optimum: Optimum, figures: Figures) -> Solved:
        imbalance = self.gaps.imbalance(self._means(figures))
        model = self.model(self._packed(optimum))
        multiplier, support = optimum.checked().multiplier, optimum.support
        return Solved(
            target, model, figures, imbalance, multiplier, support, optimum.prices, optimum
        )

    @property
    def notes(self) -> list[Note]:
        limits = self.restrictions.notes if self.restrictions else []
        basis = basis_notes(self.basis, self.gaps, self.inputs, self.restrictions)
        return limits + self._bounds_notes + self.solvers.notes + basis


def _bounds_note(share: float) -> Note:
    return (Note.warning if share > _COSTLY_BOUNDS else Note)(
        "cost_of_bounds",
        "Holding scores in [0, 1] gave up {share:.0%} of the variance that clipped least squares "
        "explains. {option} needs no such bounds and often ranks people better.",
        share=share,
        option=_LOGISTIC,
    )


def basis_notes(
    basis: Basis, gaps: Gaps, inputs: Inputs, limits: Restrictions | None
) -> list[Note]:
    rows, lost = round(gaps.census.rows.sum()), [inputs.names[k] for k in basis.lost]
    text = _WIDE_BUT_LIMITED if limits and limits.radius else _TOO_WIDE
    wide = Note.warning("too_many_columns", text, rows=rows, option=Option("max_norm"))
    unresolved = Note.warning("unresolved_columns", _UNRESOLVED, columns=lost)
    return [wide] * (basis.rank >= rows) + [unresolved] * bool(lost)
