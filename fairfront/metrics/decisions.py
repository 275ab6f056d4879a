"""From scores to decisions: ranks, AUC, cut-offs, and each group's rates with intervals."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse as sp
from scipy.special import expit, logit

from fairfront.data.containers import reachable
from fairfront.data.sample import Block, GroupCounts
from fairfront.errors import InputError, Option, read_number
from fairfront.linalg.matrix import Floats, Sparse
from fairfront.metrics.intervals import Estimate, Means, Moments, Z, largest, pairs, wilson

# Scores that are too many to keep apart are grouped into this many bins.
BINS = 16_384
# Beyond these log-odds, about 2e-9 from 0 or 1, scores share the end bins.
_FAR = 20.0

# The labels among whom each rate is the share approved.
RATES = {"approval_rate": (0, 1), "true_positive_rate": (1,), "false_positive_rate": (0,)}
# The usual least count of either outcome for a normal approximation.
_FEW_OUTCOMES = 10


@dataclass(frozen=True)
class ScoreBins:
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
        """Return the share of each person that is approved: 0, 1 or ``tied``."""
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
        """Return one group's two columns, negatives and positives. Group −1 is everyone."""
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
        """The probability that a positive outscores a negative, with ties counting half.

        It is NaN without both labels. The variance is DeLong's, with weights, and the interval is
        symmetric in log-odds. scikit-learn's AUC needs the rows, and gives no variance.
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


@dataclass(frozen=True)
class DecisionRule:
    """How scores become decisions: by a threshold, by an approval rate, or not at all."""

    threshold: float | None = None
    approval_rate: float | None = None

    @classmethod
    def read(cls, threshold: object, approval_rate: object) -> "DecisionRule":
        """Validate the user's two options."""
        if threshold is not None and approval_rate is not None:
            raise InputError(
                "Both {threshold} and {rate} were given. Pass only one.",
                rate=Option("approval_rate"),
            )
        cut = _share("threshold", threshold, "Pass a probability, from 0 to 1, even for points.")
        cut = None if cut is None else reachable(cut, np.asarray(threshold).dtype)
        return cls(cut, _share("approval_rate", approval_rate, "Pass a number from 0 to 1."))

    @property
    def decides(self) -> bool:
        return self.threshold is not None or self.approval_rate is not None

    def or_usual(self, counts: GroupCounts) -> "DecisionRule":
        """Return this rule or, if there is none, one that approves as many as are positive."""
        return self if self.decides else DecisionRule(None, counts.base_rate)


def _share(name: str, value: object, remedy: str) -> float | None:
    return None if value is None else read_number(name, value, remedy, 1)


def among(moments: Moments, labels: tuple[int, ...]) -> Means:
    """Each group's mean among the people with these labels."""
    members = np.kron(np.eye(len(moments.weight) // 2), [y in labels for y in (0, 1)])
    return moments.means(members.astype(np.float64))


def _proportion(rate: Floats, variance: Floats, rows: Floats) -> Floats:
    """Value, low and high, at the number of unweighted rows that would give this variance."""
    rate = np.clip(rate, 0, 1)
    spread = rate * (1 - rate)
    with np.errstate(divide="ignore", invalid="ignore"):
        matched = np.where((spread > 1e-12) & (variance > 0), spread / variance, rows)
    # With few of either outcome the variance is itself a guess, so it may only widen the interval.
    matched = np.where(spread * rows < _FEW_OUTCOMES, np.fmin(rows, matched), matched)
    return np.array([rate, *wilson(rate, matched)])


def rates(approvals: Moments) -> dict[str, Floats]:
    """Each rate as value, low and high by group; NaN where it is a share of nobody."""
    table = {}
    for name, labels in RATES.items():
        means = among(approvals, labels)
        rows = means.effective_rows
        # Wilson's interval wants the variance without Bessel's correction.
        variance = np.where(np.isinf(means.se), 0, means.se**2) * (1 - 1 / rows)
        table[name] = _proportion(means.value, variance, rows)
    bad, good = approvals.total.reshape(-1, 2).T
    bad_square, good_square = np.diag(approvals.products[2]).reshape(-1, 2).T
    with np.errstate(divide="ignore", invalid="ignore"):
        approved = bad + good
        rate = bad / approved
        variance = (bad_square * (1 - rate) ** 2 + good_square * rate**2) / approved**2
        table["bad_rate"] = _proportion(rate, variance, approved**2 / (bad_square + good_square))
    return table


def approval_ratios(approvals: Moments) -> tuple[Floats, Estimate]:
    """Each group's approval rate over the highest (value, low, high), and the least such ratio.

    Intervals are on the log scale, and allow for the highest and lowest being picked by the data.
    """
    means = among(approvals, (0, 1))
    count = len(means.value)
    if not means.value.any():
        return np.full((3, count), np.nan), Estimate(math.nan, math.nan, math.nan, math.nan)
    logs = _log_rates(means)
    ratios = means.value / means.value.max()
    table = np.empty((3, count))
    for g in range(count):
        others = np.delete(np.arange(count), g)
        table[:, g] = _ratio(ratios[g], largest(*logs.differences(others, g))).triple
    gap, se = logs.differences(*pairs(1, count))
    return table, _ratio(ratios.min(), largest(np.abs(gap), se))


def _log_rates(means: Means) -> Means:
    """Return the logarithms of rates, with their covariance by the delta method."""
    # Half a row each way keeps the log and its variance finite and positive at rates of 0 and 1.
    rows = means.effective_rows
    rate = (means.value * rows + 0.5) / (rows + 1)
    covariance = means.covariance.copy()
    variance, binomial = np.diag(covariance), rate * (1 - rate) / (rows + 1)
    certain = np.minimum(means.value, 1 - means.value) < 1e-12
    np.fill_diagonal(covariance, np.where(certain | np.isinf(variance), binomial, variance))
    return Means(np.log(rate), covariance / np.outer(rate, rate), rows)


def _ratio(value: float, log_gap: Estimate) -> Estimate:
    """Give a ratio the interval that follows from an estimate of ``−log(ratio)``."""
    value = float(value)
    low, high = math.exp(-log_gap.high), math.exp(-log_gap.low)
    return Estimate(value, value * log_gap.se, min(low, value), max(high, value))
