"""Rates of approval and of error in each group, with intervals that take the cut as fixed."""

import math
from dataclasses import dataclass

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.sample import Census
from fairfront.data.scores import reachable
from fairfront.errors import InputError, read_number
from fairfront.measures.uncertainty import Estimate, Means, Moments, largest, pairs, wilson
from fairfront.messages import Option

# The labels among whom each rate is the share approved.
RATES = {"approval_rate": (0, 1), "true_positive_rate": (1,), "false_positive_rate": (0,)}
_FEW_OUTCOMES = 10


@dataclass(frozen=True)
class DecisionRule:
    """How scores become decisions: by at most one of the two."""

    threshold: float | None = None
    approval_rate: float | None = None

    @classmethod
    def read(cls, threshold: object, approval_rate: object) -> "DecisionRule":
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

    def or_usual(self, census: Census) -> "DecisionRule":
        """If none was given, as many are approved as are positive."""
        return self if self.decides else DecisionRule(None, census.base_rate)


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
    found = {}
    for name, labels in RATES.items():
        means = among(approvals, labels)
        rows = means.effective_rows
        # Wilson's interval wants the variance without Bessel's correction.
        variance = np.where(np.isinf(means.se), 0, means.se**2) * (1 - 1 / rows)
        found[name] = _proportion(means.value, variance, rows)
    bad, good = approvals.total.reshape(-1, 2).T
    bad_square, good_square = np.diag(approvals.products[2]).reshape(-1, 2).T
    with np.errstate(divide="ignore", invalid="ignore"):
        approved = bad + good
        rate = bad / approved
        variance = (bad_square * (1 - rate) ** 2 + good_square * rate**2) / approved**2
        found["bad_rate"] = _proportion(rate, variance, approved**2 / (bad_square + good_square))
    return found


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
    each = [
        _ratio(ratios[g], largest(*logs.differences(np.delete(np.arange(count), g), g)))
        for g in range(count)
    ]
    gap, se = logs.differences(*pairs(1, count))
    table = np.array([ratio.triple for ratio in each]).T
    return table, _ratio(ratios.min(), largest(np.abs(gap), se))


def _log_rates(means: Means) -> Means:
    # Half a row each way keeps the log and its variance finite and positive at rates of 0 and 1.
    rows = means.effective_rows
    rate = (means.value * rows + 0.5) / (rows + 1)
    covariance = means.covariance.copy()
    own, binomial = np.diag(covariance), rate * (1 - rate) / (rows + 1)
    certain = np.minimum(means.value, 1 - means.value) < 1e-12
    np.fill_diagonal(covariance, np.where(certain | np.isinf(own), binomial, own))
    return Means(np.log(rate), covariance / np.outer(rate, rate), rows)


def _ratio(value: float, log_gap: Estimate) -> Estimate:
    value = float(value)
    low, high = math.exp(-log_gap.high), math.exp(-log_gap.low)
    return Estimate(value, value * log_gap.se, min(low, value), max(high, value))
