"""Classes fitted by least squares: the linear class, mixtures, and the oracle that they share.

Holding every score in [0, 1] takes two constraints for each row, of which few bind. So the oracle
uses row generation: it solves with some of them, scans the rows for scores outside [0, 1], adds the
worst, and solves again. ``theta`` is always a model's coordinates in the basis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.basis import Basis, build_basis
from fairfront.data.passes import add
from fairfront.data.sample import Block
from fairfront.errors import InputError, Message, Note, Option, SolverError, unusable
from fairfront.linalg.basis import widen
from fairfront.linalg.matrix import Floats, Ints, Matrix
from fairfront.metrics.gaps import Gaps
from fairfront.models.base import ClassRecord, Hypothesis, Oracle, Problem, ScoreSums, Solved
from fairfront.models.features import Inputs
from fairfront.models.fitted import LinearModel, Link
from fairfront.models.limits import WithLimits
from fairfront.solvers.active_set import ActiveSet, Local
from fairfront.solvers.backend import FEASIBLE
from fairfront.solvers.programs import Optimum, Quadratic, QuadraticProgram
from fairfront.solvers.restrictions import Restrictions
from fairfront.solvers.target import Target

_MAX_ROUNDS = 200  # of adding rows and solving again
_LOGISTIC = Option("hypothesis", "logistic")
_STUCK = Message("Scores still left [0, 1] after many rounds. Try {option}.", option=_LOGISTIC)
_TOO_WIDE = (
    "There are as many independent columns as rows ({rows:,}), so the model can reproduce the "
    "labels and its figures say nothing of new people. Drop columns, or set {max_norm}."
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
_COST = (
    "Holding scores in [0, 1] gave up {share:.0%} of the variance that clipped least squares "
    "explains. {option} needs no such bounds and often ranks people better."
)
_COSTLY_BOUNDS = 0.25  # from this share on, that note is a warning
# Past this many dense columns a first-order solver is usually faster.
_WIDE = 100
# The rows that one scan may add, by whether they are in memory. A pass over a cluster's rows is
# costly, so each brings back many more of them.
_POOL_ROWS = {True: 400, False: 4000}
# From here on, reading the rows once for many points repays solving a few of them again.
_MANY_ROWS = 200_000


@dataclass(frozen=True)
class Scan:
    """A model's figures on some rows, and the rows that come nearest to breaking their bounds.

    It holds up to ``most`` rows, and none if no bound is broken. ``excess`` is how far each lies
    outside its range. The scans of blocks add up to that of the sample.
    """

    figures: ScoreSums
    rows: Matrix
    sides: Floats  # each row's value, times its side, must be at most its limit
    limits: Floats
    excess: Floats
    most: int

    @classmethod
    def of(
        cls, figures: ScoreSums, X: Matrix, values: Floats, low: Any, high: Any, most: int
    ) -> "Scan":
        """Scan rows whose ``values`` belong from ``low`` to ``high``: numbers, or one for each."""
        excess = np.maximum(values - high, low - values)
        rows = _worst(excess, most if excess.max(initial=0) > FEASIBLE else 0)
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


def _worst(excess: Floats, most: int) -> Ints:
    """Positions of the largest values, without the repeats that equal rows give."""
    some = min(len(excess), 4 * most)
    near = np.argpartition(-excess, some - 1)[:some] if some else np.arange(0)
    return near[np.unique(-excess[near], return_index=True)[1][:most]]


class ScoreBounds:
    """The pool of score bounds found so far, as ``cuts @ theta ≤ limits``. It only grows.

    ``look`` scans one block, given a model's linear values on it.
    """

    def __init__(self, basis: Basis, look: Callable[[Block, Floats], Scan]) -> None:
        self._basis, self._look = basis, look
        self.cuts, self.limits = np.empty((0, basis.rank)), np.empty(0)

    def scan(self, models: list[Floats]) -> tuple[Scan, ...]:
        """Scan any number of models, given as packed coefficients, in one pass over the rows."""
        look, packed = self._look, np.array(models).T

        def scan(block: Block) -> tuple[Scan, ...]:
            return tuple(look(block, z) for z in np.ascontiguousarray(block.X.affine(packed).T))

        return self._basis.rows.fold(scan, add)

    def excess(self, theta: Floats) -> Floats:
        """How far a model breaks each bound of the pool; negative where it has room."""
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
    """One number for each bound, by which a repeated bound is recognised."""
    return np.asarray(cuts @ np.cos(np.arange(cuts.shape[1])) + limits).round(10)


class LeastSquaresOracle(Oracle):
    """The oracle of a class that is linear in a basis, under squared loss.

    Bounds pass through three sets: those of all rows, a pool found by scans, and the few that the
    cvxpy program holds. A point solved within the pool already gives a true lower bound on the
    loss. It is a member of the class once a scan has found no score outside [0, 1]. On a small
    table that scan is made at once; otherwise points are provisional, and ``confirm`` scans them
    together.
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
        self.gaps, self.solvers, self.bounded = problem.gaps, problem.solvers, bounded
        self.inputs, self.basis, self.restrictions = inputs, basis, restrictions
        most = _POOL_ROWS[basis.rows.in_memory] if bounded else 0
        self.bounds = ScoreBounds(basis, partial(self._scan_block, most))
        self.quadratic = self._least_squares()
        self._program = QuadraticProgram(
            self.quadratic, self.gaps, restrictions, self.solvers, osqp_first=basis.n_dense > _WIDE
        )
        self._active_set = ActiveSet(np.eye(basis.rank), restrictions)
        self._cuts: Ints = np.arange(0)
        self._batch = max(50, min(basis.rank, 200))
        self._clipped_loss = np.nan  # of plain least squares, which is the first model scanned
        self._bounds_notes: list[Note] = []

    @staticmethod
    def _scan_block(most: int, block: Any, raw: Floats) -> Scan:
        """Scan one block, given a model's linear values on it. ``most`` is 0 if they are free."""
        scores = np.clip(raw, 0, 1) if most else raw
        figures = ScoreSums.squared(scores, block.cells, block.weight, block.positive)
        return Scan.of(figures, block.X, raw, 0.0, 1.0, most)

    def _least_squares(self) -> Quadratic:
        """The squared loss and the groups' mean scores, as functions of the basis's coordinates."""
        basis, gaps = self.basis, self.gaps
        inverse = partial(linalg.cho_solve, (basis.factor, False), check_finite=False)
        moment = basis.cell_sums[1::2].sum(axis=0)
        centre = inverse(moment)
        least = float(gaps.counts.share[1::2].sum() - moment @ centre)
        gram = sp.csc_array((basis.gram + basis.gram.T) / 2)
        return Quadratic(gram, inverse, centre, least, gaps.averaging @ basis.cell_sums)

    def _unclipped_figures(self, theta: Floats) -> ScoreSums:
        """A model's figures without a pass over the rows. They are right if no score is clipped."""
        q = self.quadratic
        square = float(theta @ (q.gram @ theta))
        return ScoreSums(q.loss(theta - q.centre), self.basis.cell_sums @ theta, square)

    def baseline(self) -> Solved:
        point = self._real_point(Target())
        self.gaps = self._program.gaps = self.gaps.oriented(self._means(point.figures))
        if self.gaps.sign < 0 and point.support:
            support = point.support._replace(imbalance=-point.support.imbalance)
            point = replace(point, imbalance=-point.imbalance, support=support)
        rate = self.gaps.counts.share[1::2].sum()
        if len(self.bounds.limits) and (explained := rate * (1 - rate) - self._clipped_loss) > 0:
            cost = max(float((point.loss - self._clipped_loss) / explained), 0.0)
            note = Note.warning if cost > _COSTLY_BOUNDS else Note
            self._bounds_notes = [note("cost_of_bounds", _COST, share=cost, option=_LOGISTIC)]
        return point

    def solve(self, target: Target) -> Solved:
        if self.basis.rows.in_memory and self.gaps.counts.n_rows < _MANY_ROWS:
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
        """Solve and scan in turn, until the optimum keeps every score in [0, 1]."""
        for _ in range(_MAX_ROUNDS):
            # Guesses are far cheaper than solves, so let them find the rows.
            guess = self._guess(target)
            figures = self._scan(guess) if guess else None
            if guess and not figures:
                continue
            optimum = self._within_pool(target, guess)
            if optimum is not guess:
                figures = self._scan(optimum)
            if figures:
                return self._point(target, optimum, figures)
        raise SolverError(_STUCK)

    def _guess(self, target: Target) -> Optimum | None:
        """The optimum within the pool by the active-set method, where that finds one."""
        self.solvers.check_time()
        q, cuts, zero = self.quadratic, self.bounds.cuts, np.zeros(self.basis.rank)
        local = Local(q.centre, np.sqrt(2) * self.basis.factor, zero, q.means_at(zero), q.means)
        step = self._active_set.solve(
            self.gaps, target, local, (cuts, -self.bounds.excess(q.centre))
        )
        return self._program.judge(target, step) if step else None

    def _within_pool(self, target: Target, guess: Optimum | None) -> Optimum:
        """The optimum within the pool: an exact guess, or else cvxpy's, by row generation.

        Giving cvxpy the whole pool is several times slower on many dense columns, or on Dask's
        larger pool.
        """
        if guess and guess.exact and not self.solvers.chosen:
            return guess
        if not np.isin(self._active_set.binding(), self._cuts).all():
            self._use(self._active_set.binding())
        for round_ in range(_MAX_ROUNDS):
            optimum = self._program.solve(target)
            excess = self.bounds.excess(optimum.theta)
            if not (excess > FEASIBLE).any():
                return optimum
            order = np.argsort(-excess)
            new = order[~np.isin(order, self._cuts)][: self._batch]
            if not (excess[new] > FEASIBLE).any():
                return optimum.checked()  # it broke its own cuts, so this raises
            # Dropping slack rows keeps the program small, but only adding is sure to end.
            staying = self._cuts if round_ else self._cuts[excess[self._cuts] > -1e-2]
            self._use(np.concatenate([staying, new]))
        raise SolverError(_STUCK)

    def _use(self, rows: Ints) -> None:
        """Give the cvxpy program these bounds of the pool."""
        self._cuts = rows
        self._program.set_cuts(sp.csr_array(self.bounds.cuts[rows]), self.bounds.limits[rows])

    def _scan(self, optimum: Optimum) -> ScoreSums | None:
        """A model's real figures; or None, having added the rows on which it leaves [0, 1]."""
        (scan,) = self.bounds.scan([self._packed(optimum)])
        if np.isnan(self._clipped_loss):
            self._clipped_loss = scan.figures.loss
        return None if self.bounds.add(scan, optimum.theta) else scan.figures

    def model(self, packed: Floats) -> LinearModel:
        """The fitted model with these packed coefficients."""
        link: Link = "clip" if self.bounded else "identity"
        model = LinearModel.unpack(self.inputs, self.basis.packing, packed, link)
        limits = self.restrictions
        return replace(model, coef=limits.clip(model.coef)) if limits else model

    def _packed(self, optimum: Optimum) -> Floats:
        return self.basis.to_packed @ optimum.theta if optimum.packed is None else optimum.packed

    def _means(self, figures: ScoreSums) -> Floats:
        return self.gaps.averaging @ figures.cell_sums

    def _point(self, target: Target, optimum: Optimum, figures: ScoreSums) -> Solved:
        imbalance = self.gaps.imbalance(self._means(figures))
        model = self.model(self._packed(optimum))
        multiplier, support, prices = optimum.checked().multiplier, optimum.support, optimum.prices
        return Solved(target, model, figures, imbalance, multiplier, support, prices, optimum)

    @property
    def notes(self) -> list[Note]:
        limits = self.restrictions.notes if self.restrictions else []
        basis = basis_notes(self.basis, self.gaps, self.inputs, self.restrictions)
        return limits + self._bounds_notes + self.solvers.notes + basis


def basis_notes(
    basis: Basis, gaps: Gaps, inputs: Inputs, limits: Restrictions | None
) -> list[Note]:
    """Warnings of too many columns for the rows, and of columns too collinear to be fitted."""
    notes = []
    if basis.rank >= (rows := round(gaps.counts.rows.sum())):
        text = _WIDE_BUT_LIMITED if limits and limits.radius else _TOO_WIDE
        notes.append(Note.warning("too_many_columns", text, rows=rows))
    if lost := [inputs.names[k] for k in basis.lost]:
        notes.append(Note.warning("unresolved_columns", _UNRESOLVED, columns=lost))
    return notes


@dataclass(frozen=True, kw_only=True)
class Linear(WithLimits):
    """Scores ``w·x + b`` under squared loss. Every certificate is global.

    Parameters
    ----------
    bounded : bool
        Hold every training row's score in [0, 1], and clip on new rows. If false, this is plain
        least squares and scores are never clipped.
    use_group : None, "intercept" or "interactions"
        Give each group its own intercept, or all its own coefficients. Using the group at
        decision time is unlawful in many settings.
    max_norm : float or "cv", optional
        A limit on the Euclidean norm of the standardised coefficients. "cv" picks it once, by
        cross-validating the most accurate model.
    coef_bounds : dict, optional
        ``{feature: (low, high)}``, by name or position, in the units of ``X``. None is no limit.
    constraints : callable, optional
        Takes ``m``, with ``m.coef``, ``m.coef_of(name)``, ``m.intercept`` and
        ``m.mean_score(weights=None)``. Returns a list or a dict of convex cvxpy constraints.
    """

    bounded: bool = True
    _name = "linear"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.bounded, bool | np.bool_):
            raise unusable("bounded", self.bounded, "Pass True or False.")

    def record(self) -> ClassRecord:
        record = super().record()
        if self.bounded:
            return record
        return replace(record, title=f"unbounded {record}", bounded=False)

    def oracle(self, problem: Problem, inputs: Inputs, expose: bool = False) -> LeastSquaresOracle:
        """With ``expose``, the coefficients are cvxpy variables even if nothing limits them."""
        basis = build_basis(inputs.features.transform_training(problem.sample))
        limits = self.restrictions(problem, inputs, basis, linear=True, always=expose)
        return self.oracle_in(problem, inputs, basis, limits)

    def oracle_in(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> LeastSquaresOracle:
        return LeastSquaresOracle(problem, inputs, basis, limits, bounded=bool(self.bounded))


@dataclass(frozen=True)
class Mixture(Hypothesis):
    """Convex combinations of the columns of ``X``, which are models' scores, under squared loss."""

    _name = "mixture"

    def oracle(self, problem: Problem, inputs: Inputs) -> LeastSquaresOracle:
        sample = problem.sample
        for column in sample.encoder.columns:
            if column.levels is not None or column.flags_missing:
                raise InputError(
                    f"Column {column.name!r} has text or missing values. "
                    "Mixture needs every model's score for every row."
                )
        names, low, high = sample.encoder.feature_names, sample.profile.low, sample.profile.high
        for k in np.flatnonzero((low < 0) | (high > 1)):
            raise InputError(
                f"Column {names[k]!r} runs from {low[k]:g} to {high[k]:g}. "
                "Mixture needs scores in [0, 1]: pass probabilities, or rescale them."
            )
        simplex = Linear(
            coef_bounds=dict.fromkeys(range(len(names)), (0, None)),
            constraints=lambda m: {"sum": cp.sum(m.coef) == 1, "intercept": m.intercept == 0},
        )
        return simplex.oracle(problem, inputs)

    def shadow_prices(self, prices: dict[str, Any]) -> dict[str, Any]:
        return {}
