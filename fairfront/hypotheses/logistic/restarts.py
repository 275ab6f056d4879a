"""Other starts for the logistic class: zero, a subsample's optima, and random models."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Floats
from fairfront.errors import SolverError
from fairfront.hypotheses.logistic.descent import Descent, Guess, Iterate, Run
from fairfront.hypotheses.logistic.landscape import BETTER, Landscape, Start, improves
from fairfront.hypotheses.oracle import Solved
from fairfront.measures.losses import logit_losses
from fairfront.programs.target import Target

HIGH_MULTIPLIER = 100.0
_FLAT = 1e-5
_ALIKE = 2.0  # the most by which curvatures may differ, as a ratio
# A random model costs a score for every distinct row, and is less likely to help the more
# dimensions it has. So their number tapers off with both, until too few are left to try.
_MOST_WORK = 12_000_000  # models times rows times rank
_MODELS = (30, 3000)
_IN_CACHE = 2**14  # scores at a time


class _Drawn(NamedTuple):
    models: Floats
    losses: Floats
    imbalances: Floats
    known: int  # points, when they were drawn


class Restarts:
    """``small`` is the same class on a subsample, where that saves costly passes."""

    def __init__(self, landscape: Landscape, small: Landscape | None) -> None:
        self._landscape, self._small = landscape, small
        self._rng = np.random.default_rng(0)
        self._drawn: _Drawn | None = None
        self._work: float = _MOST_WORK

    @property
    def warm_starts(self) -> list[Solved]:
        small = self._small
        return small.points if small and small.gaps.sign == self._landscape.gaps.sign else []

    def beats(self, warm: Solved, real: Solved) -> bool:
        """Whether a subsample's point is a better start than a step from a real one.

        A Newton step about squares the decrement, and the baselines show the subsample's error.
        """
        decrement = (warm.multiplier - real.multiplier) * (warm.imbalance - real.imbalance)
        baseline: Iterate = self._landscape.points[0].state
        error = self.warm_starts[0].state.at - baseline.at
        return bool(decrement**2 > error @ baseline.hessian @ error)

    def _is_alike(self) -> bool:
        """Whether at the baselines, the subsample's curvature is near the real one every way."""
        if not (self._landscape.points and self.warm_starts):
            return False
        real, small = (p[0].state.hessian for p in (self._landscape.points, self.warm_starts))
        gaps = _ALIKE * real - small, _ALIKE * small - real
        return all(np.linalg.eigvalsh(gap)[0] > 0 for gap in gaps)

    def from_subsample(self, descent: Descent, warm: Solved, real: Floats) -> Run:
        """From a subsample's optimum. It cannot judge rare levels, so they are as in ``real``."""
        end: Iterate = warm.state
        at, packed = end.at, end.packed
        if not self._landscape.restrictions:
            values, vectors = np.linalg.eigh(end.hessian)
            flat = vectors[:, np.abs(values) < _FLAT]
            at = at - flat @ (flat.T @ (at - real))
            packed = self._landscape.evaluator.to_packed @ at
        # A support is a proof that rests on the decrement, so it gets a Hessian of all the rows.
        guess = Guess(end.hessian, trusted=warm.support is None and self._is_alike())
        return descent.start(at, packed, end.multipliers, guess)

    def _on_subsample(self, target: Target, start: Start) -> Solved | None:
        if (small := self._small) is None:
            return None
        (end,) = small.drive(
            [replace(small.descent(target), gaps=self._landscape.gaps).start(*start)]
        )
        return self._landscape.point(target, end) if isinstance(end, Iterate) else None

    def from_zero(self, target: Target, known: Solved | None = None) -> Run:
        """A descent from zero. Where passes are costly, the subsample takes the first steps.

        If on the subsample a ``known`` optimum leads to the same place as zero, that is the end.
        """
        descent, zero = self._landscape.descent(target), self._landscape.zero
        if (cold := self._on_subsample(target, zero)) is None:
            return (yield from descent.start(*zero))
        if known:
            end: Iterate = known.state
            warm = self._on_subsample(target, (end.at, end.packed, end.multipliers))
            if warm and not improves(cold, warm) and not improves(warm, cold):
                return end
        return (yield from self.from_subsample(descent, cold, zero[0]))

    def most_accurate(self, runs: Sequence[Run]) -> Iterate:
        """The best end of some descents. It orients the gaps, which voids earlier points."""
        landscape, ends = self._landscape, self._landscape.drive(runs)
        if not (found := [end for end in ends if isinstance(end, Iterate)]):
            raise next(end for end in ends if isinstance(end, SolverError))
        best = min(found, key=lambda end: end.derivatives.figures.loss)
        landscape.gaps, landscape.points = landscape.gaps.oriented(best.derivatives.means), []
        self._drawn = None
        return best

    def baseline_from(self, start: Solved) -> Solved:
        best = self.most_accurate([self._landscape.descent(Target()).resume(start.state)])
        return self._landscape.keep(Target(), best)

    def solve_again(self, points: Sequence[Solved], start: Solved | None = None) -> list[Solved]:
        landscape, points = self._landscape, [point for point in points if point.support is None]
        runs = [
            landscape.descent(p.target).resume(start.state)
            if start
            else self.from_zero(p.target, p)
            for p in points
        ]
        better = []
        for old, end in zip(points, landscape.drive(runs), strict=True):
            if isinstance(end, Iterate) and improves(landscape.point(old.target, end), old):
                landscape.points = [point for point in landscape.points if point is not old]
                better.append(landscape.keep(old.target, end))
        return better

    def random_restart(self, floor: Callable[[Floats], Floats], least: float) -> list[Solved]:
        landscape = self._landscape
        size = landscape.evaluator.n_distinct * landscape.basis.rank
        if landscape.restrictions or _MOST_WORK / size < _MODELS[0]:
            return []
        # A draw serves every γ, until it leads somewhere or the known points have doubled.
        if self._drawn is None or len(landscape.points) > 2 * self._drawn.known:
            # Each draw that led nowhere halves the next.
            self._work = self._work / 2 if self._drawn else _MOST_WORK
            self._drawn = self._scored(self._draw(int(np.clip(self._work / size, *_MODELS))))
        models, losses, widths, _ = self._drawn
        widths = np.maximum(widths, least)
        # The floor is infinite past where local search ended. Rank those models by their gap.
        lead = np.minimum(floor(widths), losses + 1 - widths) - losses
        if lead[best := int(lead.argmax())] <= BETTER:
            return []
        self._drawn = None
        target = Target(float(widths[best]), HIGH_MULTIPLIER)
        start = models[best], landscape.evaluator.to_packed @ models[best], landscape.zero[2]
        (end,) = landscape.drive([landscape.descent(target).start(*start)])
        return [landscape.keep(target, end)] if isinstance(end, Iterate) else []

    def _scored(self, models: Floats) -> _Drawn:
        landscape, gaps = self._landscape, self._landscape.gaps
        block = landscape.evaluator.distinct_rows()
        packed, by_cell = models @ landscape.evaluator.to_packed.T, block.cells.T
        losses, sums = np.empty(len(models)), np.empty((len(gaps.census.share), len(models)))
        step = max(_IN_CACHE // len(block.X), 1)
        for some in (slice(k, k + step) for k in range(0, len(models), step)):
            scores = expit(z := block.X.logits(packed[some]))
            terms = logit_losses(z, scores, block.weight, block.positive, landscape.squared)
            losses[some], sums[:, some] = terms.sum(axis=1), by_cell @ scores.T
        means = (gaps.averaging @ sums).T.reshape(len(models), -1, gaps.n_groups)
        widths = np.ptp(means, axis=2).max(axis=1)
        if gaps.single:
            widths = gaps.sign * (means[:, 0, 0] - means[:, 0, 1])
        return _Drawn(models, losses, widths, len(landscape.points))

    def _draw(self, count: int) -> Floats:
        """Rival optima are mostly steeper or flatter tilts of known ones, so sizes vary widely."""
        rng, shape = self._rng, (count, 1)
        known = np.array([point.state.at for point in self._landscape.points])
        base = known[rng.integers(len(known), size=count)]
        size = np.linalg.norm(base, axis=1, keepdims=True).clip(1, 30)
        base *= np.minimum(1, size / np.linalg.norm(base, axis=1, keepdims=True).clip(1e-300))
        tilt = rng.standard_normal(base.shape) / np.sqrt(base.shape[1])
        tilted = base + size * 10 ** rng.uniform(-1.3, 0.5, shape) * tilt
        return np.asarray(tilted * 10 ** rng.uniform(-0.7, 1, shape))
