"""What depends on the order of the scores: AUC, and the cut that approves a given share."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse as sp
from scipy.special import expit, logit

from fairfront.data.arrays import Floats, Sparse
from fairfront.data.sample import Block
from fairfront.measures.uncertainty import Estimate, Z, wilson

BINS = 16_384
# Beyond these log-odds, about 2e-9 from 0 or 1, scores share the end bins.
_FAR = 20.0


@dataclass(frozen=True)
class Bins:
    """Even steps in log-odds from the least score to the greatest, so rare events keep detail."""

    low: float
    high: float

    def __call__(self, scores: Floats) -> Floats:
        """The lower edge of each score's bin."""
        start, end = np.clip(logit([self.low, self.high]), -_FAR, _FAR)
        step = max(end - start, 1e-12) / BINS
        steps = np.floor((np.clip(logit(scores), start, end) - start) / step)
        return np.where(steps > 0, expit(start + step * steps), self.low)


@dataclass(frozen=True)
class Cut:
    """Approve scores above ``score``, and the share ``tied`` of each person exactly at it."""

    score: float
    tied: float = 1.0

    def approvals(self, scores: Floats) -> Floats:
        return np.where(scores == self.score, self.tied, scores > self.score)


@dataclass(frozen=True)
class ScoreDistribution:
    """The distinct scores in rising order, with the weight at each. Those of different rows add.

    ``mass`` and ``square`` sum weights and squared weights, levels by cells. Two last columns hold
    all negatives and all positives, as if everyone were one more group.
    """

    levels: Floats
    mass: Sparse
    square: Sparse

    @classmethod
    def of(cls, block: Block, scores: Floats) -> Self:
        everyone = sp.csr_array(np.column_stack([block.weight - block.positive, block.positive]))
        mass = sp.hstack([block.cells, everyone], format="csr")
        return cls._tally(scores, mass, mass.power(2))

    @classmethod
    def _tally(cls, scores: Floats, mass: Sparse, square: Sparse) -> Self:
        levels, place = np.unique(scores, return_inverse=True)
        n = len(scores)
        onto = sp.csc_array((np.ones(n), place, np.arange(n + 1)), shape=(len(levels), n))
        return cls(levels, onto @ mass.tocsc(), onto @ square.tocsc())

    def __add__(self, other: Self) -> Self:
        mass, square = sp.vstack([self.mass, other.mass]), sp.vstack([self.square, other.square])
        return self._tally(np.append(self.levels, other.levels), mass, square)

    def weights(self) -> Floats:
        """Everyone's weight at each level."""
        return np.asarray(self._labels(self.mass, -1).sum(axis=1))

    def _labels(self, sums: Sparse, group: int) -> Floats:
        first = 2 * group % sums.shape[1]
        return np.asarray(sums[:, first : first + 2].toarray())

    def cut(self, rate: float) -> Cut:
        """The cut that approves exactly this share of the weight."""
        weight = self.weights()[::-1]
        reached = np.cumsum(weight)
        wanted = rate * reached[-1]
        # Rounding in the running sum must not reach into the next level, or split this one.
        slack = 1e-11 * wanted
        k = min(int(np.searchsorted(reached, wanted - slack)), len(weight) - 1)
        excess = reached[k] - wanted
        tied = 1.0 if excess <= slack else max(1 - excess / weight[k], 0.0)
        return Cut(float(self.levels[-1 - k]), float(tied))

    def auc(self, group: int = -1) -> Estimate:
        """The chance that a positive outscores a negative, ties counting half; NaN without both.

        The variance is DeLong's, with weights, and the interval is symmetric in log-odds.
        """
        mass, square = self._labels(self.mass, group), self._labels(self.square, group)
        totals = mass.sum(axis=0)
        if not totals.all():
            return Estimate(math.nan, math.nan, math.nan, math.nan)
        mass, square = mass / totals, square / totals**2
        beaten = np.column_stack([1 - midranks(mass[:, 1]), midranks(mass[:, 0])])
        value = float(np.clip(mass[:, 1] @ beaten[:, 1], 0, 1))
        rows = 1 / square.sum(axis=0)
        if rows.min() < 1 + 1e-9:
            return Estimate(value, math.inf, 0.0, 1.0)
        se = math.sqrt((square * (beaten - value) ** 2).sum(axis=0) @ (rows / (rows - 1)))
        if min(value, 1 - value) < 1e-12:
            # DeLong's variance is 0 here. No AUC varies more than a proportion of the rarer label.
            low, high = wilson(np.array(value), np.array(rows.min()))
        else:
            low, high = expit(logit(value) + np.array([-Z, Z]) * se / (value * (1 - value)))
        return Estimate(value, se, float(low), float(high))


def midranks(weight: Floats) -> Floats:
    """For levels in rising order, the share of the weight below each, with half of its own."""
    return np.asarray((np.cumsum(weight) - weight / 2) / weight.sum())
