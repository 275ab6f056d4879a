"""How near the groups' rates of approval are, and what a sample shows of new people."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from fairfront.data.arrays import Floats
from fairfront.measures.uncertainty import Means

# Rates are ratios of sums of weights, so 4/5 of 1/2 may miss 2/5 by rounding.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Prices:
    """The duals: ``λ`` for each group's rate, ``τ`` for the approval rate, ``μ`` for spending."""

    multipliers: Floats
    approval: float = 0.0
    spending: float = 0.0


@dataclass(frozen=True)
class Parity:
    """The limit ``lowest ≥ ratio · highest − gap`` on the groups' rates, within each stratum.

    Rates come as a table, strata by groups.
    """

    ratio: float = 1.0
    gap: float = 0.0
    relative: bool = False  # a limit on the ratio, which approving nobody leaves undefined

    @classmethod
    def of_ratio(cls, ratio: float) -> "Parity":
        return cls(ratio, relative=True)

    def slack(self, rates: Floats) -> float:
        return float((rates.min(axis=1) - self.ratio * rates.max(axis=1)).min() + self.gap)

    def holds(self, rates: Floats) -> bool:
        return self.slack(rates) >= -_ROUNDING and not (self.relative and not rates.any())

    def unfairness(self, rates: Floats) -> float:
        """The figure that is limited, from 0 to 1: the widest gap, or 1 less the least ratio."""
        if not self.relative:
            return widest_gap(rates)
        return 1 - least_ratio(rates) if rates.any() else 1.0

    def most(self, multipliers: Floats) -> float:
        """The largest ``Σ multipliers · rates`` over all rates within the limit."""
        up, down = np.maximum(multipliers, 0).sum(axis=1), np.minimum(multipliers, 0).sum(axis=1)
        free = min(self.gap / self.ratio, 1)
        corners = np.array([(0, 0), (free, 0), (1, max(self.ratio - self.gap, 0)), (1, 1)])
        return float((corners @ np.array([up, down])).max(axis=0).sum())

    def least_slack(self, means: Means, n_groups: int, confidence: float) -> float:
        """The least, over ordered pairs of groups, of a one-sided bound on the pair's slack.

        The limit fails only if some pair does, and each pair must pass its own test, so the level
        needs no correction for their number (an intersection-union test). Each bound joins the two
        rates' own limits, as Newcombe's interval does. They are Jeffreys's, which keep their
        width at rates of 0 and 1.
        """
        rate, rows = np.clip(means.value, 0, 1), _binomial_rows(means)
        shapes = rate * rows + 0.5, (1 - rate) * rows + 0.5
        down = np.maximum(rate - betaincinv(*shapes, 1 - confidence), 0)
        up = self.ratio * np.maximum(betaincinv(*shapes, confidence) - rate, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            correlation = np.nan_to_num(means.covariance / np.outer(means.se, means.se))
        variance = np.add.outer(down**2, up**2) - 2 * correlation * np.outer(down, up)
        bound = np.subtract.outer(rate, self.ratio * rate) - np.sqrt(np.maximum(variance, 0))
        pairs = np.kron(np.eye(len(rate) // n_groups), 1 - np.eye(n_groups)) > 0
        return float(bound[pairs].min() + self.gap)


def _binomial_rows(means: Means) -> Floats:
    """The unweighted rows that would give each rate's variance, and at most its effective rows."""
    spread, rows = means.value * (1 - means.value), means.effective_rows
    with np.errstate(divide="ignore", invalid="ignore"):
        matched = spread / (means.se**2 * (1 - 1 / rows))
    return np.where(matched > 1, np.fmin(rows, matched), rows)


def least_ratio(rates: Floats) -> float:
    """The lowest rate over the highest, in the stratum where that is least. NaN if all are 0."""
    some = rates[rates.any(axis=1)]
    return float((some.min(axis=1) / some.max(axis=1)).min()) if len(some) else math.nan


def widest_gap(rates: Floats) -> float:
    return float(np.ptp(rates, axis=1).max())
