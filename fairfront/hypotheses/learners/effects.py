"""Each column's effect on a score that is made from the learners' estimates.

Every learner's logit is a sum over the columns: exactly for ridge, and by LightGBM's contributions
for trees. Each sum is then multiplied by the score's slope in that logit, between the reference and
the row. The slopes are secants, so the effects add up to the score's whole change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.encoding import Encoder
from fairfront.hypotheses.features import average_row, column_effects, summing
from fairfront.hypotheses.learners.fitted import FOLDS, Estimates, Learners, Pair
from fairfront.hypotheses.learners.shapley import contributions, expected_logit
from fairfront.hypotheses.reasons import Reference
from fairfront.messages import Message

# A secant over a shorter step than this would be mostly rounding.
_LEAST_STEP = 1e-8


@dataclass(frozen=True)
class LearntEffects:
    """``columns`` makes a feature map's columns from the estimates."""

    learners: Learners
    encoder: Encoder
    columns: Callable[[Estimates], Matrix]

    def reference(self) -> Reference:
        words = Message("every learner at its average log odds in training")
        return Reference(self._mapped(expit(self._start).mean(axis=2)), words)

    def effects(self, X: Matrix, coef: Floats) -> Floats:
        fenced, features = self.learners.fences.clip(X), X.toarray().T.copy()
        logits = np.array([self._logits(pair, X, fenced) for pair in self._pairs])
        start, end = expit(self._start).mean(axis=2), expit(logits).mean(axis=2)
        by_chance = secants(lambda at: self._mapped(at).affine(np.append(0, coef)), start, end)
        step = _lengthened(logits - self._start)
        slopes = by_chance[:, :, None] * (expit(self._start + step) - expit(self._start)) / step
        ridge, trees = np.zeros((len(X), len(self.encoder.columns))), np.zeros_like(features)
        for pair, (of_ridge, of_trees) in zip(self._pairs, slopes / FOLDS, strict=True):
            for k, forest in enumerate(pair.forests if of_ridge.any() or of_trees.any() else ()):
                own = column_effects(self.encoder, fenced, pair.ridge[k, 1:], self._average)
                ridge += of_ridge[k, :, None] * own
                trees += of_trees[k] * contributions(forest, features)
        return np.asarray(ridge + trees.T @ summing(self.encoder))

    @cached_property
    def _pairs(self) -> list[Pair]:
        return [self.learners.outcome, *self.learners.proxies]

    @cached_property
    def _average(self) -> Floats:
        fences = self.learners.fences
        return np.clip(average_row(self.encoder), fences.low, fences.high)

    @cached_property
    def _start(self) -> Floats:
        """The reference's logits, by pair, learner and fold, for one row."""
        at = np.append(1, self._average - self.learners.centre)
        logits = [[p.ridge @ at, list(map(expected_logit, p.forests))] for p in self._pairs]
        return np.array(logits)[..., None]

    def _logits(self, pair: Pair, X: Matrix, fenced: Matrix) -> list[object]:
        centre = self.learners.centre
        ridge = pair.ridge[:, :1] + pair.ridge[:, 1:] @ (fenced.toarray() - centre).T
        return [ridge, [forest.logit(X) for forest in pair.forests]]

    def _mapped(self, chances: Floats) -> Matrix:
        """From probabilities by pair, learner and row."""
        return self.columns(self.learners.estimates(chances[0], np.moveaxis(chances[1:], 0, -1)))


def _lengthened(step: Floats) -> Floats:
    return np.where(np.abs(step) < _LEAST_STEP, _LEAST_STEP, step)


def secants(value: Callable[[Floats], Floats], start: Floats, end: Floats) -> Floats:
    """The slope in each input as they move to ``end`` in turn. The last axis is the rows.

    It is the mean over an order of the inputs and its reverse.
    """
    step, slopes = _lengthened(end - start), np.zeros_like(end)
    inputs = list(np.ndindex(end.shape[:-1]))
    for order in (inputs, inputs[::-1]):
        at = np.broadcast_to(start, end.shape).copy()
        before = value(at)
        for k in order:
            at[k] += step[k]
            after = value(at)
            slopes[k] += (after - before) / step[k] / 2
            before = after
    return slopes
