"""Loss, imbalance and disqualification, written out again from their definitions.

Nothing here or in ``exhaustive`` may import fairfront: a shared mistake would go unseen.
"""

from dataclasses import dataclass
from itertools import combinations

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


@dataclass(frozen=True)
class Cells:
    """The distinct rows of a sample, with the share of it that each holds under each label."""

    X: np.ndarray
    group: np.ndarray  # of one row in each cell
    negative: np.ndarray
    positive: np.ndarray
    contrasts: np.ndarray  # one row for each gap
    eta: float

    @classmethod
    def count(cls, X, A, y, weight, notion: str, *, by_group: bool) -> "Cells":
        groups, code = np.unique(A, return_inverse=True)
        keys = np.column_stack([X, code]) if by_group else X
        _, first, cell = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        share = np.zeros((len(groups), 2, len(first)))
        np.add.at(share, (code, y, cell.ravel()), 1.0 if weight is None else weight)
        share /= share.sum()
        contrasts, sizes = [], []
        for labels in _COMPARED[notion]:
            members = share[:, labels].sum(axis=1)
            sizes += list(members.sum(axis=1))
            contrasts += [s / s.sum() - t / t.sum() for s, t in combinations(members, 2)]
        return cls(X[first], A[first], *share.sum(axis=0), np.array(contrasts), float(min(sizes)))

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
