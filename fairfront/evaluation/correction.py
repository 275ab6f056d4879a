"""The search for a group-blind correction ``σ(logit s + w·[1, X, logit s])`` of given scores.

Each candidate is one Gauss–Newton step from ``w = 0`` and a line search. The curvature at
``w = 0`` is a sum over rows, so one pass serves every fold.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg
from scipy import sparse as sp
from scipy.special import expit, logit

from fairfront.data.passes import add
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError
from fairfront.evaluation.cautions import infinite_loss
from fairfront.evaluation.correction_model import CorrectedModel
from fairfront.evaluation.held_out import HeldOut, on_validation
from fairfront.evaluation.scores import calibrate_scores, gather
from fairfront.linalg.basis import Packing
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix, scale_rows
from fairfront.metrics.calibration import calibration_error, residual_sums
from fairfront.metrics.gaps import ZERO, Gaps
from fairfront.metrics.intervals import Estimate, PairedComparison, paired_means, weighted_mean
from fairfront.metrics.losses import Loss, SquaredLoss, row_losses, unscaled_scaling
from fairfront.models.features import Columns, Inputs
from fairfront.models.fitted import LinearModel
from fairfront.solvers.active_set import Local
from fairfront.solvers.backend import Solvers
from fairfront.solvers.programs import StepProgram
from fairfront.solvers.target import Target

# The ridge on standardised coefficients weighs as much as this many average rows.
RIDGE_ROWS = 50
# No step pays more loss than this for a unit of imbalance: it could show no useful γ.
_MAX_MULTIPLIER = 10.0
# How far scores of exactly 0 and 1 are moved inwards, at least and at most.
_LEAST_SCORE, _MOST_PULL = 1e-6, 0.05
_TRIALS = 8  # of step sizes, in a line search

_FIGURES = [name + end for name in ("imbalance", "gain", "cost") for end in ("", "_low", "_high")]


class Recipe(NamedTuple):
    """A candidate correction, fixed before any data is seen.

    It aims to remove the share ``removes`` of the gap, after a step for accuracy if it ``refits``.
    """

    name: str
    removes: float
    refits: bool


RECIPES = (
    Recipe("remove 10%", 0.1, refits=False),
    Recipe("remove 50%", 0.5, refits=False),
    Recipe("refit, remove 50%", 0.5, refits=True),
)


class Correction(NamedTuple):
    """Packed coefficients of ``[1, X, logit s]``, and what they give.

    ``logits`` and ``scores`` are of every row, and ``means`` of the groups on the training rows.
    """

    packed: Floats
    logits: Floats
    scores: Floats
    means: Floats


def score_limits(scores: Floats) -> tuple[float, float]:
    """What 0 and 1 are read as: halfway to the next score, so that the ranking is kept."""

    def pull(distance: Floats) -> float:
        nearest = distance[distance > 0].min(initial=1.0) if (distance == 0).any() else 0.0
        return float(np.clip(nearest / 2, _LEAST_SCORE, _MOST_PULL))

    return pull(scores), 1 - pull(1 - scores)


class Corrector:
    """Fits corrections on some folds of a sample that is in memory.

    ``scores`` and ``folds`` have an entry for each row of the input. ``barred`` gives the
    positions of encoded features whose coefficient must stay 0. If ``calibrate``, the scores are
    points, and are first turned into probabilities.
    """

    def __init__(
        self,
        sample: Sample,
        scores: Floats,
        folds: Ints,
        gaps: Gaps,
        loss: Loss,
        barred: Sequence[int] = (),
        calibrate: bool = False,
    ) -> None:
        self.block = block = gather(sample)
        self.folds, self.calibration = folds[block.index], None
        if calibrate:
            scores, self.calibration = calibrate_scores(scores, block, self.folds)
        # A second column of calibrated scores gives their order.
        self.columns = scores.reshape(len(scores), -1)[block.index]
        self.given = self.columns[:, 0]
        _refuse_infinite(loss, self.given, block)
        self.members = sp.csr_array(gaps.members) @ block.cells.T.tocsr()  # means by rows
        self.gaps, self.loss = gaps.oriented(self.members @ self.given / gaps.share), loss
        self._inputs, self._packing = Inputs(sample.encoder, Columns()), Packing.of(sample.profile)
        self._limits = score_limits(self.given)
        self.logits: Floats = logit(np.clip(self.given, *self._limits))
        features = Matrix.stack(sample.rows.map(lambda part: self._packing.pack(part.X)))
        self.design = Matrix.join([features, Matrix.of(self.logits[:, None])])
        self._rows = [np.flatnonzero(self.folds == fold) for fold in range(folds.max() + 1)]
        self._sums = [self._fold_sums(rows) for rows in self._rows]
        fixed = np.append(self._packing.constant, False)
        fixed[list(barred)] = True
        self.standard = _standardiser(self.design, block.weight, fixed)

    def _fold_sums(self, rows: Ints) -> tuple[Floats, ...]:
        """The loss's Gauss–Newton curvature and gradient, and the slopes of the cells' sums."""
        X, weight = self.design.take(rows), self.block.weight[rows]
        start = expit(self.logits[rows])
        slope = start * (1 - start)
        factor = 2 * slope if isinstance(self.loss, SquaredLoss) else 1.0
        residual = factor * (weight * start - self.block.positive[rows])
        cells = X.sums(scale_rows(self.block.cells[rows], slope).T)
        return X.gram(weight * factor * slope), X.sums(residual[None])[0], self.gaps.members @ cells

    @cached_property
    def program(self) -> StepProgram:
        identity = np.eye(self.standard.shape[1])
        return StepProgram(identity, len(self.gaps.share), None, Solvers(None))

    def fit(self, held_out: int | None, recipes: Sequence[Recipe] = RECIPES) -> list[Correction]:
        """One correction for each recipe, from the rows outside a fold, or from all rows."""
        sums = reduce(add, (sums for k, sums in enumerate(self._sums) if k != held_out))
        training = _Training(self, self.folds != (-1 if held_out is None else held_out), *sums)
        return [training.follow(recipe) for recipe in recipes]

    def model(self, correction: Correction) -> CorrectedModel:
        """A correction as a model for new rows."""
        packed = correction.packed
        shift = LinearModel.unpack(self._inputs, self._packing, packed[:-1], "identity")
        slope, mean = 1 + float(packed[-1]), float(self.block.weight @ self.logits)
        return CorrectedModel(self._inputs, shift, slope, self._limits, self.calibration, mean)

    def alternative(self, recipe: Recipe) -> CorrectedModel | None:
        """A candidate fitted on all rows, provided that it too has the smaller absolute gap."""
        (correction,), gaps = self.fit(None, [recipe]), self.gaps
        means = (self.members @ scores / gaps.share for scores in (self.given, correction.scores))
        before, after = (abs(gaps.imbalance(each)) for each in means)
        return self.model(correction) if after < before - ZERO else None


def _refuse_infinite(loss: Loss, scores: Floats, people: Block) -> None:
    for fault in infinite_loss(row_losses(loss, scores, people).sum()):
        raise InputError(fault)


def _standardiser(design: Matrix, weight: Floats, fixed: Bools) -> Floats:
    """The map from coefficients of standardised columns to packed ones. It reads no label."""
    mean = design.sums(weight[None])[0, 1:]
    squares = Matrix(design.dense**2, design.sparse**2, design.dense_at, design.sparse_at)
    mean_square = squares.sums(weight[None])[0, 1:]
    variance = mean_square - mean**2
    live = np.flatnonzero((variance > 1e-10 * mean_square) & ~fixed)
    spread = np.sqrt(variance[live])
    standard = np.zeros((1 + design.width, 1 + len(live)))
    standard[0] = [1, *(-mean[live] / spread)]
    standard[1 + live, 1 + np.arange(len(live))] = 1 / spread
    return standard


class _Training:
    """The quadratic model of the loss on the training rows, and steps in it."""

    def __init__(
        self, whole: Corrector, rows: Bools, curvature: Floats, gradient: Floats, slopes: Floats
    ) -> None:
        self._whole, self._mask = whole, rows.astype(float)
        self._share = whole.members @ self._mask
        self._weight = weight = whole.block.weight * self._mask
        standard = whole.standard
        total = weight.sum()
        hessian = standard.T @ curvature @ standard / total
        # Entry (0, 0) is an average row's curvature. Unequal weights count as fewer rows.
        ridge = RIDGE_ROWS * hessian[0, 0] * (weight @ weight) / total**2
        self._root = linalg.cholesky(hessian + ridge * np.eye(len(hessian)))
        self._newton = -linalg.cho_solve((self._root, False), gradient @ standard / total)
        self._jacobian = slopes @ standard / self._share[:, None]
        self._reach = linalg.cho_solve((self._root, False), self._jacobian.T)
        self._start = self._at(np.zeros(len(standard)), whole.logits)
        self._gap = abs(whole.gaps.imbalance(self._means(whole.given)))

    def _means(self, scores: Floats) -> Floats:
        return np.asarray(self._whole.members @ (scores * self._mask) / self._share)

    def _at(self, packed: Floats, logits: Floats) -> Correction:
        scores = expit(logits)
        return Correction(packed, logits, scores, self._means(scores))

    def _line(self, start: Correction, move: Floats) -> Callable[[float], Correction]:
        """The corrections along a move in standardised coefficients, by the size of the step."""
        packed = self._whole.standard @ move
        change = self._whole.design.affine(packed)
        return lambda size: self._at(start.packed + size * packed, start.logits + size * change)

    def follow(self, recipe: Recipe) -> Correction:
        """Fit the correction that a recipe describes."""
        start = self._refit() if recipe.refits else self._start
        return self._narrow(start, (1 - recipe.removes) * self._gap)

    def _loss(self, point: Correction) -> float:
        losses = row_losses(self._whole.loss, point.scores, self._whole.block)
        return float(self._weight @ np.where(self._mask, losses, 0))

    def _refit(self) -> Correction:
        """The step for accuracy alone, halved for as long as that lowers the loss."""
        line = self._line(self._start, self._newton)
        best, least = self._start, self._loss(self._start)
        for halvings in range(_TRIALS):
            point = line(0.5**halvings)
            if (loss := self._loss(point)) < least:
                best, least = point, loss
            elif best is not self._start:
                break
        return best

    def _narrow(self, start: Correction, bound: float) -> Correction:
        """Move until the real imbalance, not the linearised one, is near the bound."""
        gaps = self._whole.gaps.oriented(start.means)
        wanted = gaps.imbalance(start.means) - bound
        if wanted <= 0:
            return start
        line = self._line(start, self._cheapest(gaps, start.means, bound))
        best, least, size = start, wanted, 1.0
        short, long = 0.0, 4.0
        for _ in range(_TRIALS):
            point = line(size)
            excess = gaps.imbalance(point.means) - bound
            if abs(excess) < least:
                best, least = point, abs(excess)
            if least <= 0.02 * wanted:
                break
            # A step that helps less than a shorter one has gone too far, as has an overshoot.
            short, long = (size, long) if excess > 0 and best is point else (short, size)
            guess = size * wanted / (wanted - excess) if excess < wanted else 0.0
            size = guess if short < guess < long else (short + long) / 2
        return best

    def _cheapest(self, gaps: Gaps, means: Floats, bound: float) -> Floats:
        """The move of least curvature that brings the linearised imbalance down to the bound."""
        direction = gaps.direction(means)
        way = self._reach @ direction
        kappa, wanted = direction @ self._jacobian @ way, direction @ means - bound
        multiplier = wanted / kappa if wanted < _MAX_MULTIPLIER * kappa else _MAX_MULTIPLIER
        move: Floats = -way * multiplier
        after = means + self._jacobian @ move
        # Narrowing the widest gap alone is optimal if no other gap then overtakes it.
        if gaps.imbalance(after) <= direction @ after + 1e-12:
            return move
        zero, target = np.zeros(len(move)), Target(bound, _MAX_MULTIPLIER)
        local = Local(zero, self._root, zero, means, self._jacobian)
        return self._whole.program.solve(gaps, target, local).move


@dataclass(frozen=True)
class Trial:
    """Given scores and each candidate's, on rows that the candidates were not fitted to.

    ``held_out`` is candidates by rows. ``fits`` is candidates by fits by rows: the score that
    each fold's fit gives to every row. A single fit, judged on other rows, is its only entry.
    """

    people: Block
    given: Floats
    held_out: Floats
    fits: Floats
    gaps: Gaps
    loss: Loss

    @classmethod
    def cross_fitted(cls, corrector: Corrector) -> "Trial":
        """Score each fold by the candidates that were fitted to the other folds."""
        folds, given = corrector.folds, corrector.given
        fits = np.array([[c.scores for c in corrector.fit(k)] for k in range(folds.max() + 1)])
        held_out, fits = fits[folds, :, np.arange(len(folds))].T, fits.swapaxes(0, 1)
        return cls(corrector.block, given, held_out, fits, corrector.gaps, corrector.loss)

    @classmethod
    def on_rows(cls, corrector: Corrector, rows: HeldOut) -> "Trial":
        """Fit each candidate on all training rows, and score the validation rows."""
        people, models = rows.people, list(map(corrector.model, corrector.fit(None)))
        with on_validation(rows.notes):
            scores = np.array([m.predict_score(rows.X, scores=rows.scores) for m in models])
            given = rows.probabilities(rows.scores, corrector.calibration)[people.index]
            _refuse_infinite(corrector.loss, given, people)
        gaps = rows.gaps.oriented(rows.gaps.means(given @ people.cells))
        scores = scores[:, people.index]
        return cls(people, given, scores, scores[:, None], gaps, corrector.loss)

    @property
    def calibration_error(self) -> float:
        """How far the given scores miss the real rate of the positive label."""
        people = self.people
        return calibration_error(residual_sums(self.given, people.weight, people.positive))

    def comparison(self, k: int) -> PairedComparison:
        """The given scores against one candidate's.

        Two rows of different folds each help to fit the other's score, so their errors covary,
        and a variance taken row by row leaves that out. It is at most the variance that the fits'
        own noise adds to the rows, which the jackknife over the folds measures. For a refit of
        scores that are already good, it is nearly half of the cost's whole variance.
        """
        people, scores, fits = self.people, self.held_out[k], self.fits[k]
        extra = row_losses(self.loss, scores, people) - row_losses(self.loss, self.given, people)
        cost = weighted_mean(people.weight, extra)
        losses = row_losses(self.loss, fits, people)
        noise = losses - losses.mean(axis=0)
        shared = np.square((noise - (noise @ people.weight)[:, None]) * people.weight).sum()
        means = paired_means(self.gaps, people.cells, self.given, scores, fits - fits.mean(axis=0))
        cost = Estimate.normal(cost.value, math.sqrt(cost.se**2 + shared))
        return PairedComparison(self.gaps, means, cost)

    def judge(self) -> tuple[pd.DataFrame, bool]:
        """The table that ``Audit.candidates`` describes, and whether the scores have a gap."""
        scaling, rows = unscaled_scaling(self.loss, self.gaps.eta), []
        for paired in map(self.comparison, range(len(RECIPES))):
            left, paid = paired.imbalance, paired.cost.times(self.loss.scale)
            gain = self.gaps.imbalance(paired.means.value[: len(self.gaps.share)]) - left.value
            bound = paired.gamma_lower_bound(scaling, len(RECIPES))
            rows.append((*left.triple, gain, *paired.gain_interval, *paid.triple, bound))
        names = pd.Index([recipe.name for recipe in RECIPES], name="candidate")
        return pd.DataFrame(rows, names, [*_FIGURES, "gamma_lower_bound"]), paired.has_gap
