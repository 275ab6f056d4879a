"""Classes fitted by least squares: the linear class, mixtures, and the oracle that they share.

Holding every score in [0, 1] takes two constraints for each row, of which few bind. So the oracle
uses row generation: it solves with some of them, scans the rows for scores outside [0, 1], adds the
worst, and solves again. ``theta`` is always a model's coordinates in the basis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg
from scipy import sparse as sp

from fairfront.data.basis import Basis
from fairfront.data.cohorts import GroupCounts, over_positives
from fairfront.data.passes import add
from fairfront.data.sample import Block
from fairfront.data.sampling import sample_rows
from fairfront.errors import InputError, Message, Note, Option, SolverError, unusable
from fairfront.linalg.basis import widen
from fairfront.linalg.matrix import Floats, Ints, Matrix
from fairfront.metrics.calibration import ranking_auc, refuse_backwards
from fairfront.metrics.gaps import ZERO
from fairfront.metrics.losses import extreme_notes
from fairfront.models.base import ClassRecord, Hypothesis, Oracle, Problem, ScoreSums, Solved
from fairfront.models.features import Inputs
from fairfront.models.fitted import LinearModel
from fairfront.models.limits import BasisOracle, WithLimits
from fairfront.solvers.active_set import Local
from fairfront.solvers.backend import FEASIBLE
from fairfront.solvers.programs import Optimum, Quadratic, QuadraticProgram, StepProgram
from fairfront.solvers.restrictions import Restrictions
from fairfront.solvers.target import Target

_MAX_ROUNDS = 200  # of adding rows and solving again
_SAME_MODEL = 1e-10  # scores this close, in root mean square, need no second scan
_LOGISTIC = Option("hypothesis", "logistic")
_STUCK = Message("Scores still left [0, 1] after many rounds. Try {option}.", option=_LOGISTIC)
_COST = (
    "Holding scores in [0, 1] gave up {share:.0%} of the variance that clipped least squares "
    "explains. "
)
_MISSED = (
    "At a cut of 0.5 the most accurate model catches {caught:.0%} of the rarer outcome, where a "
    "logistic one can catch {possible:.0%} with fewer errors. "
)
_REMEDY = "{option} needs no such bounds and often ranks people better."
_PERFECT = Note.warning(
    "perfect_fit",
    "The most accurate model reproduces the outcome, or nearly. Check that no column was recorded "
    "after it, or computed from it.",
)
_FEW_CAUGHT = 0.05  # a share of the rarer label that is too small to warn of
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

    It holds up to ``most`` rows: if none breaks a bound, those on one. ``excess`` is how far each
    lies outside its range. The scans of blocks add up to that of the sample.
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
        broken = excess.max(initial=0) > FEASIBLE
        rows = _worst(X, excess, most) if broken else _worst(X, excess, most, -FEASIBLE)
        low, high = (np.broadcast_to(end, len(X))[rows] for end in (low, high))
        sides = np.where(2 * values[rows] > low + high, 1.0, -1.0)
        limits = np.where(sides > 0, high, -low)
        return cls(figures, X.take(rows), sides, limits, excess[rows], most)

    def __add__(self, other: "Scan") -> "Scan":
        if not len(other.excess):
            return replace(self, figures=self.figures + other.figures)
        both = np.hstack([[scan.sides, scan.limits, scan.excess] for scan in (self, other)])
        rows = Matrix.stack([self.rows, other.rows])
        sides, limits, excess = both[:, keep := _worst(rows, both[2], self.most)]
        return Scan(self.figures + other.figures, rows.take(keep), sides, limits, excess, self.most)


def _worst(X: Matrix, excess: Floats, most: int, least: float = -np.inf) -> Ints:
    """Positions of the largest values above ``least``, without the repeats that equal rows give."""
    near = np.flatnonzero(excess > least)
    if len(near) > 4 * most:
        near = near[np.argpartition(-excess[near], 4 * most)[: 4 * most]]
    # Different rows can tie, as when a bound holds a coefficient at 0. Prices need them all.
    signature = X.take(near).affine(np.cos(np.arange(1 + X.width))) + excess[near]
    near = near[np.unique(signature, return_index=True)[1]]
    return near[np.argsort(-excess[near])[:most]]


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

    def cuts_of(self, scan: Scan) -> Floats:
        """The bounds of a scan's rows, in the basis."""
        return scan.sides[:, None] * widen(scan.rows, self._basis.extra).affine(self._basis.mix)

    def add(self, scan: Scan, theta: Floats) -> bool:
        """Add the scan's rows if the model left [0, 1]; say whether it did."""
        cuts, limits = self.cuts_of(scan), scan.limits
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


class LeastSquaresOracle(BasisOracle):
    """The oracle of a class that is linear in a basis, under squared loss.

    Bounds pass through three sets: those of all rows, a pool found by scans, and the few that the
    cvxpy program holds. A point solved within the pool already gives a true lower bound on the
    loss. It is a member of the class once a scan has found no score outside [0, 1]. On a small
    table that scan is made at once; otherwise points are provisional, and ``confirm`` scans them
    together.
    """

    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        basis: Basis,
        restrictions: Restrictions | None,
        *,
        bounded: bool = True,
    ) -> None:
        super().__init__(problem, inputs, basis, restrictions)
        self.bounded = bounded and not self.gaps.counts.continuous
        most = _POOL_ROWS[basis.rows.in_memory] if self.bounded else 0
        self.bounds = ScoreBounds(basis, partial(self._scan_block, self.gaps.counts, most))
        self.quadratic = q = self._least_squares()
        zero = np.zeros(basis.rank)
        self._local = Local(q.centre, np.sqrt(2) * basis.factor, zero, q.means_at(zero), q.means)
        self._program = QuadraticProgram(
            q, self.gaps, restrictions, self.solvers, osqp_first=basis.n_dense > _WIDE
        )
        self._steps = StepProgram(np.eye(basis.rank), len(q.means), restrictions, self.solvers)
        self._cuts: Ints = np.arange(0)
        self._batch = max(50, min(basis.rank, 200))
        # The first model that is scanned knows no score bounds. The baseline is judged against it.
        self._unbounded: tuple[Optimum, ScoreSums] | None = None
        self._baseline: Solved | None = None

    @staticmethod
    def _scan_block(counts: GroupCounts, most: int, block: Any, raw: Floats) -> Scan:
        """Scan one block, given a model's linear values on it. ``most`` is 0 if they are free."""
        scores = np.clip(raw, 0, 1) if most else raw
        return Scan.of(ScoreSums.of(scores, block, counts), block.X, raw, 0.0, 1.0, most)

    def _least_squares(self) -> Quadratic:
        """The squared loss and the groups' mean scores, as functions of the basis's coordinates."""
        basis, gaps = self.basis, self.gaps
        inverse = partial(linalg.cho_solve, (basis.factor, False), check_finite=False)
        moment = gaps.counts.cell_outcomes @ basis.cell_sums
        centre = inverse(moment)
        mean_square = 1.0 if gaps.counts.continuous else gaps.counts.base_rate
        least = float(mean_square - moment @ centre)
        gram = sp.csc_array((basis.gram + basis.gram.T) / 2)
        return Quadratic(
            gram, inverse, centre, least, gaps.averaging @ basis.cell_sums, gaps.offset
        )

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
        self._baseline = point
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
            checked[point] = (
                None if left else self._point(point.target, point.state, scan.figures, scan)
            )
        return [checked.get(point, point) for point in points]

    def least_imbalance(self) -> float:
        if self._program.can_balance:
            return 0.0
        # The pool holds what the fairest point needed, so it is a relaxation, nearly always exact.
        self._use(np.arange(len(self.bounds.limits)))
        return self._program.least_imbalance()

    def _real_point(self, target: Target) -> Solved:
        """Solve and scan in turn, until the optimum keeps every score in [0, 1]."""
        for _ in range(_MAX_ROUNDS):
            # Guesses are far cheaper than solves, so let them find the rows.
            guess = self._guess(target)
            scan = self._scan(guess) if guess else None
            if guess and not scan:
                continue
            optimum = self._within_pool(target, guess)
            if not guess or np.linalg.norm(optimum.theta - guess.theta) > _SAME_MODEL:
                scan = self._scan(optimum)
            if scan:
                return self._point(target, optimum, scan.figures, scan)
        raise SolverError(_STUCK)

    def _guess(self, target: Target) -> Optimum | None:
        """The optimum within the pool by the active-set method, where that finds one."""
        self.solvers.check_time()
        cuts = self.bounds.cuts, -self.bounds.excess(self.quadratic.centre)
        step = self._steps.active_set.solve(self.gaps, target, self._local, cuts)
        return self._program.judge(target, step) if step else None

    def _within_pool(self, target: Target, guess: Optimum | None) -> Optimum:
        """The optimum within the pool, by cvxpy: in the last guess's working set, if that serves.

        Otherwise the whole program finds its rows by row generation. Giving it the whole pool is
        several times slower on many dense columns, or on Dask's larger pool.
        """
        if guess and guess.exact and self.solvers.draft:
            return guess
        step = self._steps.finish(self.gaps, target) if guess else None
        if step and (optimum := self._program.judge(target, step)).exact:
            return optimum
        if not np.isin(binding := self._steps.active_set.binding(), self._cuts).all():
            self._use(binding)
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

    def _scan(self, optimum: Optimum) -> Scan | None:
        """A model's scan; or None, having added the rows on which it leaves [0, 1]."""
        (scan,) = self.bounds.scan([self._packed(optimum)])
        self._unbounded = self._unbounded or (optimum, scan.figures)
        return None if self.bounds.add(scan, optimum.theta) else scan

    def model(self, packed: Floats) -> LinearModel:
        """The fitted model with these packed coefficients."""
        return self.linear_model(packed, "clip" if self.bounded else "identity")

    def _packed(self, optimum: Optimum) -> Floats:
        packed = optimum.step.packed
        return self.basis.to_packed @ optimum.theta if packed is None else packed

    def _means(self, figures: ScoreSums) -> Floats:
        return self.gaps.averaging @ figures.cell_sums + self.gaps.offset

    def _point(
        self, target: Target, optimum: Optimum, figures: ScoreSums, scan: Scan | None = None
    ) -> Solved:
        """The point of an optimum. Its prices are final once a scan shows the tight bounds."""
        solved = self._packed(optimum)
        packed = self.basis.without_noise(solved)
        if (packed != solved).any():  # the figures must be those of this model
            figures = self.bounds.scan([packed])[0].figures
        model, gap = self.model(packed), self.gaps.imbalance(self._means(figures))
        support, prices = optimum.checked().support, optimum.step.prices
        if scan:
            tight = self.bounds.cuts_of(scan)[scan.excess > -FEASIBLE]
            prices = self._steps.prices(self.gaps, self._local, optimum.step, tight)
        return Solved(target, model, figures, gap, support.multiplier, support, prices, optimum)

    @cached_property
    def _bounds_notes(self) -> list[Note]:
        """What the bounds cost the baseline: in variance, or else in cases of the rarer label.

        A few extreme rows can flatten every score, so that hardly any crosses ½. That costs little
        variance, yet changes most decisions on the rarer label.
        """
        if not (self._baseline and self._unbounded and len(self.bounds.limits)):
            return []
        (unbounded, clipped), rate = self._unbounded, self.gaps.counts.base_rate
        if (explained := rate * (1 - rate) - clipped.loss) <= 0:
            return []
        share = max(float((self._baseline.loss - clipped.loss) / explained), 0.0)
        cost: dict[str, Any] = {"share": share, "option": _LOGISTIC}
        if share > _COSTLY_BOUNDS:
            return [Note.warning("cost_of_bounds", _COST + _REMEDY, **cost)]
        # Fisher's discriminant is a logistic model of the unbounded values, and needs no fit.
        figures = self._unclipped_figures(unbounded.theta)
        positives = over_positives(figures.cell_sums)
        low, high = (figures.cell_sums.sum() - positives) / (1 - rate), positives / rate
        within = figures.mean_square - (1 - rate) * low**2 - rate * high**2
        half = (low + high) / 2 - np.log(rate / (1 - rate)) * within / max(high - low, 1e-300)
        packed = np.array([self._packed(self._baseline.state), self._packed(unbounded)]).T
        flag = partial(_flagged, packed, np.array([0.5, half]), rate > 0.5)
        flagged: Floats = self.basis.rows.fold(flag, np.add)
        hits, misses = flagged
        caught, possible = hits / min(rate, 1 - rate)
        # Flagging more is no gain if most of those added are of the other label.
        if possible > 2 * caught + _FEW_CAUGHT and np.diff(hits) > np.diff(misses):
            text = _COST + _MISSED + _REMEDY
            return [Note.warning("cost_of_bounds", text, caught=caught, possible=possible, **cost)]
        return [Note("cost_of_bounds", _COST + _REMEDY, **cost)]

    @staticmethod
    def _predict(origin: float, packed: Floats, block: Any) -> Floats:
        """A continuous outcome's predictions, for a block of the basis's rows."""
        return np.asarray(origin + block.X.affine(packed))

    @cached_property
    def outcome_notes(self) -> list[Note]:
        """Warnings on the baseline's errors, for a continuous outcome."""
        if not (self._baseline and self.gaps.counts.continuous):
            return []
        if self._baseline.loss < ZERO:
            return [_PERFECT]
        packed = self.basis.unit * self._packed(self._baseline.state)
        predict = partial(self._predict, self.basis.origin, packed)
        return extreme_notes(self.basis.rows, predict, self._baseline.loss * self.basis.unit**2)

    @property
    def notes(self) -> list[Note]:
        limits = self.restrictions.notes if self.restrictions else []
        notes = limits + self._bounds_notes + self.outcome_notes + self.solvers.notes
        return notes + self.basis_notes


def _flagged(packed: Floats, cuts: Floats, below: bool, block: Block) -> Floats:
    """For each model, the weight past its cut of the rarer label, and of the other."""
    flagged = (block.X.affine(packed) > cuts) != below
    labels = np.array([block.positive, block.weight - block.positive])
    return np.asarray(labels[:: -1 if below else 1] @ flagged)


@dataclass(frozen=True, kw_only=True)
class Linear(WithLimits):
    """Scores ``w·x + b`` under squared loss. Every certificate is global.

    Parameters
    ----------
    bounded : bool
        Hold every training row's score in [0, 1], and clip on new rows. If false, this is plain
        least squares and scores are never clipped, as is always so for a continuous outcome.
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
    _continuous = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.bounded, bool | np.bool_):
            raise unusable("bounded", self.bounded, "Pass True or False.")

    def record(self) -> ClassRecord:
        record = super().record()
        if self.bounded:
            return record
        return replace(record, title=f"unbounded {record}", bounded=False)

    def oracle_in(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> LeastSquaresOracle:
        return LeastSquaresOracle(problem, inputs, basis, limits, bounded=bool(self.bounded))


@dataclass(frozen=True)
class Mixture(Hypothesis):
    """Convex combinations of the columns of ``X``, which are models' scores, under squared loss."""

    _name = "mixture"
    shows_prices = False

    def oracle(self, problem: Problem, inputs: Inputs) -> Oracle:
        sample = problem.sample
        for column in sample.encoder.columns:
            if not column.had_only_numbers:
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
        rows = sample_rows(sample, 0, most=20_000)  # plenty to tell which way up a score is
        for name, scores in zip(names, rows.X.toarray().T, strict=True):
            auc = ranking_auc(scores, rows)
            refuse_backwards(auc, f"The model {name!r}", sample.counts, len(names))
        simplex = Linear(
            coef_bounds=dict.fromkeys(range(len(names)), (0, None)),
            constraints=lambda m: {"sum": cp.sum(m.coef) == 1, "intercept": m.intercept == 0},
        )
        return simplex.oracle(problem, inputs)
