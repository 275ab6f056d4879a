"""Where logistic descents start, so that they reach the best local optima.

A new target starts from the nearest known point, since the frontier is mostly continuous. But a
branch of local optima can be overtaken by another, so the search also asks for restarts: from the
constant model, from a better point, and from random models. On a large table, any long way is
first travelled on a subsample.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
from scipy.special import expit

from fairfront.data.basis import Basis
from fairfront.errors import Message, SolverError
from fairfront.linalg.matrix import Floats
from fairfront.metrics.losses import SquaredLoss, logit_losses
from fairfront.models.base import Problem, Solved
from fairfront.models.features import Inputs
from fairfront.models.limits import BasisOracle
from fairfront.models.logistic.derivatives import Evaluator, Query
from fairfront.models.logistic.descent import Descent, Iterate, Run, Start, drive
from fairfront.solvers.active_set import Local, multiplier_of
from fairfront.solvers.programs import StepProgram
from fairfront.solvers.restrictions import Restrictions
from fairfront.solvers.target import Support, Target

# Two runs to one optimum differ by about the stopping decrement. More is another optimum.
_BETTER = 1e-7
# Imbalances this close count as the same bound, met to within a descent's tolerance.
_ON_BOUND = 1e-5
# A multiplier that few bounds need. A point that reaches it is at the frontier's end.
HIGH_MULTIPLIER = 100.0
# A subsample says nothing of a direction in which it has less curvature than this.
_FLAT = 1e-5
_ALIKE = 2.0  # the most by which curvatures may differ, as a ratio
# A random model costs a score for every distinct row, and is less likely to help the more
# dimensions it has. So their number tapers off with both, until too few are left to try.
_MOST_WORK = 12_000_000  # models times rows times rank
_MODELS = (30, 3000)  # the fewest worth trying, and the most
_IN_CACHE = 2**14  # scores at a time


def improves(new: Solved, old: Solved) -> bool:
    """Whether ``new`` is a better optimum than ``old`` for the same target, beyond rounding."""
    missed = new.target.excess(new.imbalance) - old.target.excess(old.imbalance)
    # Two descents meet one bound only to a tolerance. That difference is priced at the bound's own
    # dual, since the target's high penalty would make rounding look like a better optimum.
    if abs(apart := new.imbalance - old.imbalance) <= _ON_BOUND and old.target.bound:
        missed = apart
    near = old.target.bound is not None and abs(missed) <= _ON_BOUND
    return new.loss + (old if near else old.target).multiplier * missed < old.loss - _BETTER


def _distance(target: Target, point: Solved) -> float:
    """How far a point is from a target: in imbalance, or else in the multiplier."""
    if target.bound is None:
        return abs(point.multiplier - target.multiplier)
    return abs(point.imbalance - target.bound)


class _Candidates(NamedTuple):
    """Random models, one to a row in orthonormal coordinates, with their figures."""

    models: Floats
    losses: Floats
    imbalances: Floats
    n_points: int  # how many points were known when these were sampled


class LocalOracle(BasisOracle):
    """Finds local optima of the logistic class on one sample. It is its own ``local_search``.

    Attributes
    ----------
    zero : Start
        The start that knows nothing: the constant model, or the nearest within the restrictions.
    points : list of Solved
        The local optima so far, the baseline first. Each one's ``state`` is its :class:`Iterate`.
    extreme_values : Message or None
        Why a small decrement cannot be trusted to mean an optimum, if it cannot.
    """

    optima_are_global = False
    max_multiplier = 1e3
    subsample: "LocalOracle | None" = None

    def __init__(
        self, problem: Problem, inputs: Inputs, basis: Basis, restrictions: Restrictions | None
    ) -> None:
        super().__init__(problem, inputs, basis, restrictions)
        gaps, solvers = problem.gaps, problem.solvers
        self.squared = isinstance(problem.loss, SquaredLoss)
        # A looser tolerance would save a step or two, and stop early on columns with outliers.
        self.tol = min(problem.tol, 1e-4)
        self.evaluator = Evaluator(basis, gaps)
        self._steps = StepProgram(self.evaluator.to_theta, len(gaps.share), restrictions, solvers)
        self.zero = self._nearest_to_constant()
        self.points: list[Solved] = []
        self.extreme_values: Message | None = None
        self.local_search = self
        self._rng = np.random.default_rng(0)
        self._candidates: _Candidates | None = None
        self._work: float = _MOST_WORK

    @property
    def provable(self) -> bool:
        """Whether any global bound can be had. It needs log loss, and a decrement to trust."""
        return not (self.squared or self.extreme_values)

    def _nearest_to_constant(self) -> Start:
        """The member of the class that is closest to scoring everyone at the base rate."""
        rank, n_means = self.basis.rank, len(self.gaps.share)
        rate, none = self.gaps.counts.base_rate, np.zeros(n_means)
        at = np.log(rate / (1 - rate)) * self.basis.factor[:, 0]
        local = Local(at, np.eye(rank), np.zeros(rank), none, np.zeros((n_means, rank)))
        step = self._steps.solve(self.gaps, Target(), local)
        at = at + step.move
        packed = self.evaluator.to_packed @ at if step.packed is None else step.packed
        return Start(at, packed, none)

    def descent(self, target: Target) -> Descent:
        return Descent(self.evaluator, self._steps, self.gaps, target, self.squared, self.tol)

    def _keep(self, target: Target, end: Iterate) -> Solved:
        """Add a descent's end to the known points, and give that point."""
        self.points.append(point := self._point(target, end))
        return point

    def _point(self, target: Target, end: Iterate) -> Solved:
        """A descent's end as a point of the frontier."""
        measured, packed = end.derivatives, self.basis.without_noise(end.packed)
        model = self.linear_model(packed, "logistic")
        if (packed != end.packed).any():  # the figures must be those of the model that is given
            query = Query(packed, packed, end.multipliers, hessian=False, squared=self.squared)
            (measured,) = self.evaluator([query])
        figures, imbalance = measured.figures, self.gaps.imbalance(measured.means)
        multiplier = max(0.0, multiplier_of(self.gaps, end.multipliers))
        support = self._support(end, multiplier) if self.provable else None
        return Solved(target, model, figures, imbalance, multiplier, support, end.prices, end)

    def _support(self, end: Iterate, multiplier: float) -> Support | None:
        """The curve under the frontier that this optimum proves, if it is surely global.

        Under log loss the Lagrangian is convex while no mean's multiplier exceeds its cell's share
        of the sample. The decrement is taken off the loss, to allow for inexact convergence.
        """
        loss, means = end.derivatives.figures.loss - end.decrement, end.derivatives.means
        imbalance = self.gaps.imbalance(means)
        if not end.multipliers.any():
            # By Pinsker's inequality, moving the gap by Δ costs at least Δ²/κ.
            kappa = float(self.gaps.mean_square(*self.gaps.widest(means))) / 2
            return Support(imbalance - (kappa * end.decrement) ** 0.5, loss, 0.0, kappa)
        if multiplier and self.gaps.largest_coefficient(end.multipliers) <= 1:
            least = loss + float(end.multipliers @ means)
            return Support(imbalance, least - multiplier * imbalance, multiplier)
        return None

    def baseline(self) -> Solved:
        runs = [self._from_zero(Target())]
        best = self._most_accurate([*runs, self._through_log_loss()] if self.squared else runs)
        self._check_extremes(best)
        return self._keep(Target(), best)

    def _check_extremes(self, fit: Iterate) -> None:
        """Set ``extreme_values``, if there are any. A subsample proves nothing, so need not."""

    def _through_log_loss(self) -> Run:
        """Squared loss is not convex, and the convex log-loss fit is a good second start."""
        descent = self.descent(Target())
        fit = yield from replace(descent, squared=False).start(self.zero)
        return (yield from descent.start(fit))

    def _most_accurate(self, runs: Sequence[Run]) -> Iterate:
        """The best end of some descents. It orients the gaps, which voids earlier points."""
        ends = drive(self.evaluator, runs)
        if not (optima := [end for end in ends if isinstance(end, Iterate)]):
            raise next(end for end in ends if isinstance(end, SolverError))
        best = min(optima, key=lambda end: end.derivatives.figures.loss)
        self.gaps, self.points = self.gaps.oriented(best.derivatives.means), []
        self._candidates = None
        return best

    def baseline_from(self, start: Solved) -> Solved:
        """Solve for the baseline again, from a point that has a lower loss."""
        best = self._most_accurate([self.descent(Target()).resume(start.state)])
        return self._keep(Target(), best)

    def solve_all(self, targets: Sequence[Target]) -> list[Solved | SolverError]:
        """Solve the targets side by side, so that their descents share each pass over the rows."""
        ends = drive(self.evaluator, [self._first_sound(target) for target in targets])
        return [
            end if isinstance(end, SolverError) else self._keep(target, end)
            for target, end in zip(targets, ends, strict=True)
        ]

    def _first_sound(self, target: Target) -> Run:
        """Descend from the nearest point, the nearest above the bound, and zero, in turn.

        It stops once the best end looks like a point of the frontier: its bound binds, its
        multiplier is short of a high penalty, and no known model is both fairer and more accurate.
        """
        known = sorted(self.points, key=partial(_distance, target))
        above = [p for p in known if target.bound is not None and p.imbalance > target.bound]
        best: Solved | None = None
        descent, efficient = self.descent(target), False
        for start in dict.fromkeys([known[0], *above[:1], None]):
            try:
                if start is None:
                    # An end that is surely poor is not left to the subsample's judgement.
                    run = self._from_zero(target, best) if efficient else descent.start(self.zero)
                elif start is known[0] and (warm := self._head_start(target, start)):
                    run = self._from_subsample(target, warm, start.state.at)
                else:
                    run = descent.resume(start.state)
                point = self._point(target, (yield from run))
            except SolverError:
                self.solvers.check_time()
                if best is None and start is None:
                    raise
                continue
            best = point if best is None or improves(point, best) else best
            below = best.imbalance - self.tol
            least = min((p.loss for p in known if p.imbalance < below), default=np.inf)
            ended = best.multiplier >= 0.99 * target.multiplier > HIGH_MULTIPLIER
            efficient = best.multiplier > 1e-9 and best.loss <= least
            if efficient and not ended:
                break
        assert best is not None
        return cast(Iterate, best.state)

    def solve_again(self, points: Sequence[Solved], start: Solved | None = None) -> list[Solved]:
        """Solve unproved points again from ``start`` or from zero, and give those that improve."""
        points = [point for point in points if point.support is None]
        if start:
            runs = [self.descent(point.target).resume(start.state) for point in points]
        else:
            runs = [self._from_zero(point.target, point) for point in points]
        better = []
        for old, end in zip(points, drive(self.evaluator, runs), strict=True):
            if isinstance(end, Iterate) and improves(self._point(old.target, end), old):
                self.points = [point for point in self.points if point is not old]
                better.append(self._keep(old.target, end))
        return better

    def _from_zero(self, target: Target, known: Solved | None = None) -> Run:
        """A descent from zero. Where passes are costly, the subsample takes the first steps.

        If on the subsample a ``known`` optimum leads to the same place as zero, that is the end.
        """
        cold = self._pilot if target == Target() else self._on_subsample(target, self.zero)
        if cold is None:
            return (yield from self.descent(target).start(self.zero))
        warm = self._on_subsample(target, known.state) if known else None
        if known and warm and not improves(cold, warm) and not improves(warm, cold):
            return cast(Iterate, known.state)
        return (yield from self._from_subsample(target, cold, self.zero.at))

    def _on_subsample(self, target: Target, start: Start) -> Solved | None:
        """The end of a descent on the subsample; None if there is no subsample, or it fails."""
        if (small := self.subsample) is None:
            return None
        descent = replace(small.descent(target), gaps=self.gaps)
        (end,) = drive(small.evaluator, [descent.start(start)])
        return self._point(target, end) if isinstance(end, Iterate) else None

    @cached_property
    def _pilot(self) -> Solved | None:
        """The subsample's baseline, which beside the real one shows how far it can be trusted."""
        return self._on_subsample(Target(), self.zero)

    def _head_start(self, target: Target, nearest: Solved) -> Solved | None:
        """An optimum of the subsample, if that is a better start than a step from a real point.

        A Newton step about squares the decrement, and the baselines show the subsample's error.
        """
        if not (self.subsample and self._pilot):
            return None
        baseline: Iterate = self.points[0].state
        error = self._pilot.state.at - baseline.at
        if self.descent(target).decrement(nearest.state) ** 2 <= error @ baseline.hessian @ error:
            return None
        # The search was planned on the subsample, so one of its points usually lies near.
        planned = self.subsample.points if self.subsample.gaps.sign == self.gaps.sign else []
        start = min([nearest, *planned], key=partial(_distance, target))
        return self._on_subsample(target, start.state) if start is nearest else start

    def _from_subsample(self, target: Target, warm: Solved, real: Floats) -> Run:
        """A descent on all the rows, from a subsample's optimum and with its Hessian.

        A subsample cannot judge rare levels, so in its flat directions the start is taken from the
        model ``real``.
        """
        start: Iterate = warm.state
        if not self.restrictions:
            values, vectors = np.linalg.eigh(start.hessian)
            flat = vectors[:, np.abs(values) < _FLAT]
            at = start.at - flat @ (flat.T @ (start.at - real))
            start = replace(start, at=at, packed=self.evaluator.to_packed @ at)
        # A support is a proof that rests on the decrement, so it gets a Hessian of all the rows.
        trusted = warm.support is None and self._is_alike()
        return self.descent(target).start(start, start.hessian, trusted)

    def _is_alike(self) -> bool:
        """Whether the subsample's Hessian at the baseline is near the real one every way."""
        if not (self.points and self._pilot):
            return False
        real, small = self.points[0].state.hessian, self._pilot.state.hessian
        differences = _ALIKE * real - small, _ALIKE * small - real
        return all(np.linalg.eigvalsh(matrix)[0] > 0 for matrix in differences)

    def random_restart(self, floor: Callable[[Floats], Floats], least: float) -> list[Solved]:
        """Descend from the random model that lies furthest under the floor, if any does.

        ``floor`` gives the least loss believed possible at each imbalance, so a model under it
        shows that a better optimum was missed. Imbalances below ``least`` count as ``least``. The
        list holds the new point, or is empty.
        """
        size = self.evaluator.n_distinct * self.basis.rank
        limits = self.restrictions
        if (limits and (limits.bounds or limits.general)) or _MOST_WORK / size < _MODELS[0]:
            return []
        # One sample serves every γ, until it leads somewhere or the known points have doubled.
        if self._candidates is None or len(self.points) > 2 * self._candidates.n_points:
            # Each sample that led nowhere halves the next.
            self._work = self._work / 2 if self._candidates else _MOST_WORK
            count = int(np.clip(self._work / size, *_MODELS))
            self._candidates = self._scored(self._random_models(count))
        models, losses, widths, _ = self._candidates
        widths = np.maximum(widths, least)
        # The floor is infinite past where local search ended. Rank those models by their gap.
        lead = np.minimum(floor(widths), losses + 1 - widths) - losses
        if lead[best := int(lead.argmax())] <= _BETTER:
            return []
        self._candidates = None
        target = Target(float(widths[best]), HIGH_MULTIPLIER)
        at = models[best]
        packed = self.evaluator.to_packed @ at
        if limits:  # of collinear columns' coefficients, only the least are sure to be in the ball
            _, packed = limits.forms(limits.from_theta() @ self.evaluator.to_theta @ at)
        start = Start(at, packed, self.zero.multipliers)
        (end,) = drive(self.evaluator, [self.descent(target).start(start)])
        return [self._keep(target, end)] if isinstance(end, Iterate) else []

    def _random_models(self, count: int) -> Floats:
        """Random tilts and multiples of the known optima.

        Rival optima are mostly steeper or flatter tilts of known ones, so the sizes vary widely.
        """
        rng, shape = self._rng, (count, 1)
        known = np.array([point.state.at for point in self.points])
        base = known[rng.integers(len(known), size=count)]
        size = np.linalg.norm(base, axis=1, keepdims=True).clip(1, 30)
        base *= np.minimum(1, size / np.linalg.norm(base, axis=1, keepdims=True).clip(1e-300))
        tilt = rng.standard_normal(base.shape) / np.sqrt(base.shape[1])
        tilted = base + size * 10 ** rng.uniform(-1.3, 0.5, shape) * tilt
        models: Floats = tilted * 10 ** rng.uniform(-0.7, 1, shape)
        if (limits := self.restrictions) and limits.radius:
            # Shrink each into the ball. The first coordinate is the mean logit, which is free.
            to_coef = (limits.from_theta() @ self.evaluator.to_theta)[limits.coordinates.varying]
            norms = np.linalg.norm(models @ to_coef.T, axis=1, keepdims=True)
            models[:, 1:] /= np.maximum(norms / limits.radius, 1)
        return models

    def _scored(self, models: Floats) -> _Candidates:
        """The loss and imbalance of many models, without derivatives."""
        gaps, block = self.gaps, self.evaluator.distinct_rows()
        packed, by_cell = models @ self.evaluator.to_packed.T, block.cells.T
        losses, sums = np.empty(len(models)), np.empty((len(gaps.counts.share), len(models)))
        step = max(_IN_CACHE // len(block.X), 1)
        for some in (slice(k, k + step) for k in range(0, len(models), step)):
            scores = expit(z := block.X.logits(packed[some]))
            terms = logit_losses(z, scores, block.weight, block.positive, self.squared)
            losses[some], sums[:, some] = terms.sum(axis=1), by_cell @ scores.T
        means = gaps.averaging @ sums
        widths = np.max([np.ptp(means[band], axis=0) for band in gaps.bands], axis=0)
        if gaps.single:
            widths = gaps.sign * (means[0] - means[1])
        return _Candidates(models, losses, widths, len(self.points))
