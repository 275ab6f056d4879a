"""Loss, imbalance and disqualification, written out again from their definitions.

Nothing here or in ``exhaustive`` may import fairfront: a shared mistake would go unseen.
"""

from dataclasses import dataclass
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

ZERO = 1e-6  # the documented size below which an imbalance or a gain counts as none

# The labels of the rows whose mean scores each notion compares.
_COMPARED = {
    "equal_opportunity": [(1,)],
    "predictive_equality": [(0,)],
    "equalized_odds": [(1,), (0,)],
    "demographic_parity": [(0, 1)],
}
NOTIONS = tuple(_COMPARED)


class Grouping(NamedTuple):
    """One attribute: rows by groups, and the reference's column. A blank's row is all zero."""

    shares: np.ndarray
    reference: int | None = None

    @classmethod
    def of(cls, column: np.ndarray) -> "Grouping":
        return cls(1.0 * (column[:, None] == np.unique(column)))


def _unmixed(shares: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Groups by rows: each row's part in each coefficient of a regression on ``shares``.

    A group's parts are scaled to its size, so that shares of 0 and 1 come back as they were.
    """
    root = np.sqrt(weight)
    return (weight @ shares)[:, None] * np.linalg.pinv(shares * root[:, None]) / root


@dataclass(frozen=True)
class Cells:
    """The distinct rows of a sample, with the share of it that each holds under each label."""

    X: np.ndarray
    group: np.ndarray | None  # of each cell, if the class reads it
    negative: np.ndarray
    positive: np.ndarray
    contrasts: np.ndarray  # one row for each gap
    eta: float
    convex_to: float  # the multiplier up to which log loss plus the weighted gap is convex

    @classmethod
    def count(cls, X, groupings: list[Grouping], y, weight, notion: str, group=None) -> "Cells":
        """Work out each gap row by row. With ``group``, rows of different groups stay apart."""
        weight = np.ones(len(y)) / len(y) if weight is None else weight / weight.sum()
        gaps, sizes = [], []  # a gap is the mean over the rows of c · score
        for (shares, reference), labels in product(groupings, _COMPARED[notion]):
            members = _unmixed(shares, weight) * np.isin(y, labels)
            sizes += list(members @ weight)
            means = members / (members @ weight)[:, None]
            pairs = combinations(range(len(means)), 2)
            gaps += [means[s] - means[t] for s, t in pairs if reference in (None, s, t)]
        c = np.array(gaps)
        code = np.zeros(len(y)) if group is None else np.unique(group, return_inverse=True)[1]
        keys = np.column_stack([X, code])
        _, first, cell = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        sums = np.array([np.bincount(cell.ravel(), weight * part) for part in (1 - y, y, *c)])
        eta = float(min(*sizes, *(2 / (c**2 @ weight))))
        group = None if group is None else group[first]
        return cls(X[first], group, sums[0], sums[1], sums[2:], eta, 1 / np.abs(c).max())

    @property
    def single(self) -> bool:
        return len(self.contrasts) == 1

    def imbalance(self, scores: np.ndarray) -> np.ndarray:
        """For each column of scores: the signed gap, or the widest of several."""
        gaps = self.contrasts @ scores
        return gaps[0] if self.single else np.abs(gaps).max(axis=0)

    def squared_loss(self, scores: np.ndarray) -> np.ndarray:
        weight = self.negative + self.positive
        return weight @ scores**2 - 2 * self.positive @ scores + self.positive.sum()

    def log_loss(self, logits: np.ndarray) -> np.ndarray:
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.minimum(np.abs(logits), 40)))
        return (self.negative + self.positive) @ softplus - self.positive @ logits


@dataclass(frozen=True)
class Definition:
    """``h'`` disqualifies ``h`` when its gain exceeds ``sqrt(γ · rate · cost)``."""

    gamma: float
    rate: float  # 2/η under squared loss, and 1/η under log loss
    directed: bool

    def excess(self, loss, imbalance, losses, imbalances) -> np.ndarray:
        """By how much challengers exceed the rule, pair by pair. Positive disqualifies."""
        theirs = np.where(np.abs(imbalances) > ZERO, imbalances, 0)
        gain = np.abs(imbalance) - (np.sign(imbalance) * theirs if self.directed else abs(theirs))
        cost = np.maximum(losses - loss, 0)
        allowed = np.sqrt(np.where(cost > 0, self.gamma, 0) * self.rate * cost)  # γ may be ∞
        counts = (np.abs(imbalance) > ZERO) & (gain > ZERO)
        return np.where(counts, gain - allowed, 0)

    def most_accurate_fair(self, loss, imbalance, losses, imbalances) -> int | None:
        """The position of the best incumbent that survives every challenger."""
        order = np.argsort(loss, kind="stable")
        while len(order):
            best, order = order[0], order[1:]
            excess = self.excess(loss[best], imbalance[best], losses, imbalances)
            if excess[k := excess.argmax()] <= 0:
                return int(best)
            # One witness usually removes many incumbents, which then need no other.
            order = order[self.excess(loss[order], imbalance[order], losses[k], imbalances[k]) <= 0]
        return None
