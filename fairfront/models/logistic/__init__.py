"""Scores ``σ(w·x + b)``. The imbalance is not convex in ``w``, so points are local optima."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from fairfront.data.basis import Basis, build_basis
from fairfront.data.passes import Rows
from fairfront.data.sample import Block
from fairfront.errors import InputError, Message, Note, Option, SolverError
from fairfront.linalg.matrix import Bools, Floats, stack_triangles
from fairfront.metrics.gaps import Gaps
from fairfront.models.base import Oracle, Problem, Solved
from fairfront.models.features import Inputs
from fairfront.models.least_squares import basis_notes
from fairfront.models.limits import WithLimits
from fairfront.models.logistic.bounds import tighten
from fairfront.models.logistic.descent import Iterate, Run
from fairfront.models.logistic.restarts import HIGH_MULTIPLIER, Landscape, Restarts, improves
from fairfront.solvers.restrictions import Restrictions
from fairfront.solvers.target import Support, Target

# A row is settled when its weighted error is this small beside the mean weight.
_SETTLED = 1e-2
_ROUNDING = 1e-12
_SLAB = 8192

_SEPARATED = 1e-6
_EXTREME, _JOINTLY_EXTREME, _TOO_EXTREME = 1e6, 1e8, 1e9
_SATURATING = 1e-2
# From here on, a search on a subsample repays itself in memory too.
_MANY_ROWS = 400_000
# Distinct rows times rank. Tightening passes over them hundreds of times.
_MOST_TIGHTENED = 5_000_000


# How far some rows lie outside the rest, as with 999999999 for "unknown".
#
# The measure is the rows that a logistic model leaves *open*; the others it has *settled*.


def extremeness(rows: Rows[Block], packed: Floats) -> Floats:
    """For each feature, its range over its range in the open rows."""
    ends: Floats = rows.fold(partial(_ends, packed), np.maximum)
    low, high, open_low, open_high = ends
    ordinary = open_high + open_low
    # A feature that is constant in the open rows only separates the others, which is harmless.
    varies = ordinary > _ROUNDING * np.maximum(np.abs(open_low), np.abs(open_high))
    return np.asarray(np.where(varies, (high + low) / np.where(varies, ordinary, 1), 1))


def joint_extremeness(rows: Rows[Block], packed: Floats, dense: Bools) -> Floats:
    """Roughly the same for the worst combination of dense features, such as two dates' difference.

    Each feature gets that figure times its part in the combination, of which the largest is 1.
    """
    columns = np.eye(len(packed))[:, np.append(True, dense)]
    open_rows, settled = rows.fold(partial(_triangles, packed, columns), stack_triangles)
    scale = np.linalg.norm(open_rows, axis=0)
    scale[scale == 0] = 1
    _, values, vectors = np.linalg.svd(open_rows / scale)
    varies, ratios = values > _ROUNDING, np.zeros(len(packed) - 1)
    if varies.any():
        # Each direction has a mean square of 1 in the open rows, which the intercept counts.
        directions = scale[0] * vectors[varies].T / values[varies]
        _, reach, mixes = np.linalg.svd(settled / scale @ directions)
        parts = np.abs(directions @ mixes[0])[1:]
        ratios[dense] = reach[0] * parts / parts.max(initial=1e-300)
    return ratios


def _is_open(packed: Floats, block: Block) -> Bools:
    error = np.abs(block.weight * expit(block.X.affine(packed)) - block.positive)
    return np.asarray(error * len(error) > _SETTLED * block.weight.sum())


def _triangles(packed: Floats, columns: Floats, block: Block) -> Floats:
    """QR factors of the open and the settled rows. Squares would lose what is looked for."""
    is_open, both = _is_open(packed, block), np.zeros((2, columns.shape[1], columns.shape[1]))
    for start in range(0, len(is_open), _SLAB):
        rows = slice(start, start + _SLAB)
        values, chosen = block.X.take(rows).affine(columns), is_open[rows]
        both[0] = stack_triangles(both[0], values[chosen])
        both[1] = stack_triangles(both[1], values[~chosen])
    return both


def _ends(packed: Floats, block: Block) -> Floats:
    open_rows = block.X.take(np.flatnonzero(_is_open(packed, block)))
    return np.vstack([block.X.reach(), open_rows.reach()])


class LogisticOracle(Oracle):
    optima_are_global = False
    max_multiplier = 1e3
    local_search: Restarts

    def __init__(self, landscape: Landscape, *, is_subsample: bool = False) -> None:
        self._landscape, self._is_subsample = landscape, is_subsample
        self.basis, self.restrictions = landscape.basis, landscape.restrictions
        many = not is_subsample and landscape.gaps.counts.n_rows >= _MANY_ROWS
        self.costly_passes = many or not landscape.basis.rows.in_memory
        small = landscape.on_subsample() if self.costly_passes else None
        self.subsample = LogisticOracle(small, is_subsample=True) if small else None
        self.local_search = Restarts(landscape, small)
        # A bound on a subsample proves nothing of all the rows.
        self.lower_bounds = None if is_subsample else self

    @property
    def gaps(self) -> Gaps:  # type: ignore[override]
        return self._landscape.gaps

    def baseline(self) -> Solved:
        landscape = self._landscape
        runs = [self.local_search.from_zero(Target())]
        if landscape.squared:
            runs.append(self._through_log_loss())
        best = self.local_search.most_accurate(runs)
        if not self._is_subsample:
            landscape.doubt = self._check_extremes(best)
        return landscape.keep(Target(), best)

    def _through_log_loss(self) -> Run:
        """Squared loss is not convex, and the convex log-loss fit is a good second start."""
        descent = self._landscape.descent(Target())
        fit = yield from replace(descent, squared=False).start(*self._landscape.zero)
        return (yield from descent.start(fit.at, fit.packed, fit.multipliers))

    def _check_extremes(self, fit: Iterate) -> Message | None:
        """A saturated row far outside the others hides their curvature from the decrement."""
        rows, names = self._landscape.basis.rows, self._landscape.inputs.names
        ratios = extremeness(rows, fit.packed)
        if (worst := ratios.max(initial=1)) > _EXTREME:
            doubt = _doubt(f"Feature {names[ratios.argmax()]!r}", worst)
            if worst > _TOO_EXTREME:
                raise InputError(doubt)
            return doubt
        if np.linalg.eigvalsh(fit.hessian)[0] < _SATURATING:
            ratios = joint_extremeness(rows, fit.packed, ~self._landscape.basis.packing.sparse)
            if (worst := ratios.max(initial=1)) > _JOINTLY_EXTREME:
                involved = " and ".join(repr(names[k]) for k in np.argsort(-ratios)[:2])
                return _doubt(f"A combination of features, chiefly {involved},", worst)
        return None

    def solve_all(self, targets: Sequence[Target]) -> list[Solved | SolverError]:
        """Side by side, so that the descents share each pass over the rows."""
        landscape = self._landscape
        ends = landscape.drive([self._first_sound(t, self._starts(t)) for t in targets])
        return [
            end if isinstance(end, SolverError) else landscape.keep(target, end)
            for target, end in zip(targets, ends, strict=True)
        ]

    def _starts(self, target: Target) -> list[Run]:
        """Descents from the nearest point, the nearest above the bound, and zero."""

        def distance(point: Solved) -> float:
            if target.bound is None:
                return abs(point.multiplier - target.multiplier)
            return abs(point.imbalance - target.bound)

        descent, known = self._landscape.descent(target), self._landscape.points
        nearest = min(known, key=distance)
        restarts = self.local_search
        warm = min(restarts.warm_starts, key=distance, default=None)
        if warm and distance(warm) < distance(nearest) and restarts.beats(warm, nearest):
            runs = [restarts.from_subsample(descent, warm, nearest.state.at)]
        else:
            runs = [descent.resume(nearest.state)]
        above = [p for p in known if target.bound is not None and p.imbalance > target.bound]
        if above and (before := min(above, key=distance)) is not nearest:
            runs.append(descent.resume(before.state))
        return [*runs, descent.start(*self._landscape.zero)]

    def _first_sound(self, target: Target, runs: list[Run]) -> Run:
        """Try starts in turn until one ends on the bound, below every fairer model's loss."""
        best: Solved | None = None
        landscape = self._landscape
        for run in runs:
            try:
                point = landscape.point(target, (yield from run))
            except SolverError:
                if best is None and run is runs[-1]:
                    raise
                continue
            best = point if best is None or improves(point, best) else best
            below = best.imbalance - landscape.tol
            least = min((p.loss for p in landscape.points if p.imbalance < below), default=np.inf)
            ended = best.multiplier >= 0.99 * target.multiplier > HIGH_MULTIPLIER
            if best.multiplier > 1e-9 and not ended and best.loss <= least:
                break
        assert best is not None
        end: Iterate = best.state
        return end

    @property
    def can_tighten(self) -> bool:
        landscape = self._landscape
        few = landscape.evaluator.n_distinct * landscape.basis.rank <= _MOST_TIGHTENED
        return landscape.provable and not landscape.restrictions and few

    def supports(self, points: Sequence[Solved], *, tight: bool = False) -> list[Support]:
        """The lines given by lower bounds on ``L + λI``, from each row's convex envelope."""
        landscape, lines, descent = self._landscape, [], self._landscape.descent(Target())
        points = [p for p in points if landscape.provable and not p.support and p.multiplier]
        starts = [(p.state.at, p.state.packed, p.state.multipliers) for p in points]
        runs = [replace(descent, envelope=start[2]).start(*start) for start in starts]
        for point, end in zip(points, landscape.drive(runs), strict=True):
            if isinstance(end, Iterate):
                least = end.derivatives.figures.loss
                if tight:
                    terms = landscape.evaluator.row_terms(point.state.multipliers)
                    least = max(least, tighten(*terms, point.state.at, end.at))
                loss = least - end.decrement - point.multiplier * point.imbalance
                lines.append(Support(point.imbalance, loss, point.multiplier))
        return lines

    @property
    def notes(self) -> list[Note]:
        landscape = self._landscape
        basis = basis_notes(landscape.basis, self.gaps, landscape.inputs, self.restrictions)
        notes = landscape.solvers.notes + basis
        notes += self.restrictions.notes if self.restrictions else []
        if doubt := landscape.doubt:
            notes.append(
                Note.warning("extreme_values", "nothing global is proved. {why}", why=doubt)
            )
        if landscape.points and landscape.points[0].loss < _SEPARATED:
            text = (
                "The features separate the labels perfectly, so no finite model is the most "
                "accurate and the coefficients' size is arbitrary. Look for a column that leaks "
                "the label, or set {option}."
            )
            notes.append(Note.warning("separated", text, option=Option("max_norm")))
        return notes


def _doubt(subject: str, ratio: float) -> Message:
    return Message(
        f"{subject} has a range {ratio:.0e} times its ordinary range, which a logistic fit "
        "cannot resolve reliably. Mark a placeholder such as 999999999 as missing, cap the values, "
        "or take logarithms."
    )


@dataclass(frozen=True, kw_only=True)
class Logistic(WithLimits):
    """Scores ``σ(w·x + b)``, under log loss or squared loss.

    Points are local optima. Under log loss the certificate adds a global bound. The parameters
    are those of :class:`Linear`, without ``bounded`` and ``m.mean_score``.
    """

    _name = "logistic"
    _losses = ("log", "squared")

    def oracle(self, problem: Problem, inputs: Inputs) -> LogisticOracle:
        basis = build_basis(inputs.features.transform_training(problem.sample))
        limits = self.restrictions(problem, inputs, basis, linear=False)
        return self.oracle_in(problem, inputs, basis, limits)

    def oracle_in(
        self, problem: Problem, inputs: Inputs, basis: Basis, limits: Restrictions | None
    ) -> LogisticOracle:
        return LogisticOracle(Landscape(problem, inputs, basis, limits))
