"""From scores to decisions: ranks, AUC, cut-offs, and each group's rates with intervals."""

import math
from dataclasses import dataclass
from itertools import combinations
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse as sp
from scipy.special import expit, logit, ndtr, stdtr

from fairfront.data.cohorts import EVERYONE, NEGATIVES, POSITIVES, GroupCounts, is_known
from fairfront.data.containers import reachable
from fairfront.data.sample import Block
from fairfront.errors import InputError, Option, read_number, unusable
from fairfront.linalg.matrix import Floats, Ints, Sparse
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.intervals import Estimate, Means, Moments, Z, largest, wilson

# Scores that are too many to keep apart are grouped into this many bins.
BINS = 16_384
# Beyond these log-odds, about 2e-9 from 0 or 1, scores share the end bins.
_FAR = 20.0

# The labels among whom each rate is the share approved.
RATES = {"approval_rate": (0, 1), "true_positive_rate": (1,), "false_positive_rate": (0,)}
# The usual least count of either outcome for a normal approximation.
_FEW_OUTCOMES = 10
_SHARE = "Pass a number from 0 to 1."
_PROBABILITY = "Pass a probability, from 0 to 1, even for points; or 'median'."


@dataclass(frozen=True)
class ScoreBins:
    """Even steps in log-odds from the least score to the greatest, so rare events keep detail."""

    low: float
    high: float

    def __call__(self, scores: Floats) -> Floats:
        """The lower edge of each score's bin. Scores outside [0, 1] take even steps instead."""
        if self.low < 0 or self.high > 1:
            width = (self.high - self.low) / BINS or 1.0
            return np.asarray(self.low + width * np.floor((scores - self.low) / width))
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

    ``mass`` and ``square`` sum weights and squared weights, by level. Each group has two columns,
    for its negatives and its positives, and everyone comes last as one more group.
    """

    levels: Floats
    mass: Sparse
    square: Sparse

    @classmethod
    def of(cls, block: Block, scores: Floats, counts: GroupCounts | None = None) -> Self:
        """Tally a block's scores: for everyone, and for each group if ``counts`` are given."""
        mass = sp.csr_array(np.column_stack([block.weight - block.positive, block.positive]))
        if counts is not None:
            by_label = np.stack([counts.unmixed(NEGATIVES), counts.unmixed(POSITIVES)], axis=1)
            groups = block.cells @ sp.csr_array(np.vstack(list(by_label)).T)
            mass = sp.hstack([groups, mass], format="csr")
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
        return np.asarray(self.mass[:, -2:].sum(axis=1))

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

    def above_median(self) -> Cut:
        """The cut that approves the scores above the median, and none that equals it."""
        half = self.cut(0.5)
        return Cut(half.score, float(half.tied == 1))

    def aucs(self) -> list[Estimate]:
        """The AUC of each group that was tallied, and then everyone's."""
        return [self._auc(slice(k, k + 2)) for k in range(0, self.mass.shape[1], 2)]

    def auc(self) -> Estimate:
        """Everyone's AUC."""
        return self._auc(slice(-2, None))

    def _auc(self, columns: slice) -> Estimate:
        """The probability that a positive outscores a negative, with ties counting half.

        It is NaN without both labels. The variance is DeLong's, with weights, and the interval is
        symmetric in log-odds. scikit-learn's AUC needs the rows, and gives no variance.
        """
        mass, square = self.mass[:, columns].toarray(), self.square[:, columns].toarray()
        totals = mass.sum(axis=0)
        if (totals <= 0).any():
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


def percentiles(scores: Floats, weight: Floats) -> Floats:
    """Each person's share of the weight below them, with ties counted as half."""
    place = np.unique(scores, return_inverse=True)[1]
    return midranks(np.bincount(place, weight).astype(np.float64))[place]


@dataclass(frozen=True)
class DecisionRule:
    """How scores become decisions: by a threshold, by an approval rate, or not at all."""

    threshold: float | Literal["median"] | None = None
    approval_rate: float | None = None

    @classmethod
    def read(cls, threshold: object, approval_rate: object, *, points: bool = False) -> Self:
        """Validate the user's two options. A threshold on ``points`` may be any number."""
        if threshold is not None and approval_rate is not None:
            text = "Both {threshold} and {rate} were given. Pass only one."
            raise InputError(text, rate=Option("approval_rate"))
        if approval_rate is not None:
            return cls(None, read_number("approval_rate", approval_rate, _SHARE, 1))
        if threshold is None:
            return cls()
        if isinstance(threshold, str) and threshold == "median":
            return cls("median")
        if not points:
            read_number("threshold", threshold, _PROBABILITY, 1)
        cut: Any = threshold
        if isinstance(cut, bool) or not isinstance(cut, Real) or not math.isfinite(cut):
            raise unusable("threshold", cut, "Pass a score, or 'median'.")
        return cls(reachable(float(cut), np.asarray(cut).dtype))

    @property
    def decides(self) -> bool:
        return self.threshold is not None or self.approval_rate is not None

    def or_usual(self, counts: GroupCounts) -> "DecisionRule":
        """Return this rule or, if there is none, one that approves as many as are positive."""
        return self if self.decides else DecisionRule(None, counts.base_rate)


def _proportion(rate: Floats, variance: Floats, rows: Floats) -> Floats:
    """Value, low and high, at the number of unweighted rows that would give this variance."""
    rate = np.clip(rate, 0, 1)
    spread = rate * (1 - rate)
    with np.errstate(divide="ignore", invalid="ignore"):
        matched = np.where((spread > 1e-12) & (variance > 0), spread / variance, rows)
    # With few of either outcome the variance is itself a guess, so it may only widen the interval.
    matched = np.where(spread * rows < _FEW_OUTCOMES, np.fmin(rows, matched), matched)
    return np.array([rate, *wilson(rate, matched)])


def rates(approvals: Moments, counts: GroupCounts) -> dict[str, Floats]:
    """Each rate as value, low and high by group; NaN where it is a share of nobody."""
    table = {}
    for name, labels in RATES.items():
        means = approvals.means(counts.unmixed(labels))
        rows = means.effective_rows
        # Wilson's interval wants the variance without Bessel's correction.
        variance = np.where(np.isinf(means.se), 0, means.se**2) * (1 - 1 / rows)
        table[name] = _proportion(means.value, variance, rows)
    parts = [counts.unmixed(labels) for labels in (NEGATIVES, POSITIVES)]
    bad, good = (part @ approvals.total for part in parts)
    bad_square, good_square = (np.diag(part @ approvals.products[2] @ part.T) for part in parts)
    with np.errstate(divide="ignore", invalid="ignore"):
        approved = bad + good
        rate = bad / approved
        variance = (bad_square * (1 - rate) ** 2 + good_square * rate**2) / approved**2
        table["bad_rate"] = _proportion(rate, variance, approved**2 / (bad_square + good_square))
    return table


def approval_ratios(approvals: Moments, gaps: Gaps) -> tuple[Floats, Estimate]:
    """Each group's approval ratio (value, low, high), and the least among the groups compared.

    A ratio is to the attribute's reference, or else to its highest rate. Intervals are on the log
    scale, and allow for the highest and lowest being picked by the data. Here and below,
    ``gaps`` must compare everyone, as demographic parity does.
    """
    means = approvals.means(gaps.counts.unmixed(EVERYONE))
    rate, logs = np.clip(means.value, 0, 1), _log_rates(means)
    table, log_gaps = np.full((3, len(rate)), np.nan), []
    bases = references(rate, gaps)
    for attribute, members, reference in gaps.comparisons:
        compared = gaps.positions[members]
        if not rate[top := bases[compared[0]]]:
            continue
        for g in gaps.counts.of_attribute(attribute):
            if bases[g] < 0:
                continue
            if reference is None and g in compared:
                log_gap = largest(*logs.differences(compared[compared != g], g))
            else:
                log_gap = Estimate.normal(*map(float, logs.differences(top, g)))
            table[:, g] = _ratio(rate[g] / rate[top], log_gap).triple
        if reference is None:
            gap, se = logs.differences(*np.transpose(list(combinations(compared, 2))))
            log_gaps.append((np.abs(gap), se))
        else:
            log_gaps.append(logs.differences(top, compared[compared != top]))
    if not log_gaps:
        return table, Estimate(math.nan, math.nan, math.nan, math.nan)
    return table, _ratio(np.nanmin(table[0, gaps.positions]), largest(*np.hstack(log_gaps)))


def references(values: Floats, gaps: Gaps) -> Ints:
    """For each group, the position of the one it is measured against; −1 if there is none.

    That is the attribute's reference, or else its compared group with the highest value.
    """
    counts, bases = gaps.counts, np.full(len(values), -1)
    for attribute, members, reference in gaps.comparisons:
        compared = gaps.positions[members]
        highest = compared[values[compared].argmax()]
        top = highest if reference is None else gaps.positions[reference]
        bases[counts.of_attribute(attribute)] = top
    return np.where(list(map(is_known, counts.groups)), bases, -1)


def least_approved(rate: Floats, gaps: Gaps) -> tuple[int, int]:
    """The positions of the two groups behind the least approval ratio: the lower, the higher."""
    bases = references(rate, gaps)
    low = min(gaps.positions, key=lambda g: rate[g] / rate[bases[g]] if rate[bases[g]] else 1)
    return int(low), int(bases[low])


def rate_p_value(rates: Means, rows: Floats, pair: list[int]) -> float:
    """The two-sided test that two groups have one rate. ``rows`` counts each group's.

    It is Fisher's exact test of plain counts. Weights, estimated groups and shared ties give no
    counts, so they get a normal test, or Fisher's at their effective sizes if those are small.
    """
    # This takes long to import, and scoring a saved model does not need it.
    from scipy.stats import fisher_exact

    rate, size = np.clip(rates.value[pair], 0, 1), rates.effective_rows[pair]
    table, pooled = np.array([rate * size, (1 - rate) * size]), rate @ size / size.sum()
    plain = np.allclose([*table.flat, *size], [*table.round().flat, *rows[pair]], 1e-9, 1e-6)
    if plain or min(pooled, 1 - pooled) * size.min() < _FEW_OUTCOMES:
        return float(fisher_exact(table.round().astype(np.int64)).pvalue)
    difference, se = rates.differences(*pair)
    # A rate near 0 or 1 understates its own variance, so the pooled one is a floor.
    error = max(float(se), math.sqrt(pooled * (1 - pooled) * (1 / size).sum()))
    return float(2 * ndtr(-abs(difference) / error))


def mean_p_value(means: Means, pair: list[int]) -> float:
    """Welch's two-sided test that two groups have one mean. It is NaN without any variance."""
    (difference, se), variance = means.differences(*pair), means.se[pair] ** 2
    if not 0 < se < math.inf:
        return math.nan
    freedom = variance.sum() ** 2 / (variance**2 / (means.effective_rows[pair] - 1)).sum()
    return float(2 * stdtr(freedom, -abs(difference) / se))


def _log_rates(means: Means) -> Means:
    """Return the logarithms of rates, with their covariance by the delta method."""
    # Half a row each way keeps the log and its variance finite and positive at rates of 0 and 1.
    rows = means.effective_rows
    rate = (np.clip(means.value, 0, 1) * rows + 0.5) / (rows + 1)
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
