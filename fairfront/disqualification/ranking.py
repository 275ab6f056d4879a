"""The rule applied to every pair in a finite set of predictors."""

from dataclasses import dataclass

import numpy as np

from fairfront.data.arrays import Bools, Floats, Ints
from fairfront.disqualification.rule import Point, Rule, effective_unfairness
from fairfront.measures.notions import ZERO
from fairfront.measures.scalings import Scaling

# Equal losses summed in another order differ by less than this share. Left unequal, they would
# turn an infinite effective unfairness into 1e14, for one of the two and by the order of the rows.
_SAME = 1e-12


@dataclass(frozen=True)
class Standings:
    """Each predictor's verdict. Predictors are named by position, and None is no predictor.

    Attributes
    ----------
    witness
        The challenger that sets the effective unfairness, and so disqualifies at every smaller γ.
    fairer
        The same among challengers of smaller absolute imbalance.
    disqualified
        At the given γ; None without one.
    order
        By effective unfairness, then loss, then size of imbalance.
    best, best_absolute
        The choice, and the one that absolute gain would make.
    """

    loss: Floats
    imbalance: Floats
    directed: bool
    unfairness: Floats
    witness: tuple[int | None, ...]
    fairer: tuple[int | None, ...]
    disqualified: Bools | None
    order: Ints
    best: int | None
    best_absolute: int | None

    @property
    def most_accurate(self) -> int:
        return int(np.lexsort((np.abs(self.imbalance), self.loss))[0])

    @property
    def choice(self) -> int:
        """The best, or failing that the first in the order."""
        return int(self.order[0]) if self.best is None else self.best

    @classmethod
    def of(
        cls, loss: Floats, imbalance: Floats, scaling: Scaling, directed: bool, gamma: float | None
    ) -> "Standings":
        loss = _merge_ties(loss)
        unfairness, witness = _challenge(loss, imbalance, scaling, directed)
        disqualified = None
        if gamma is not None:
            rule = Rule(gamma, scaling, directed)
            points = zip(loss, imbalance, strict=True)
            disqualified = np.array([rule.margins(*p, loss, imbalance).max() > 0 for p in points])
        size = _merge_ties(np.abs(imbalance))
        order = np.lexsort((size, loss, _merge_ties(unfairness)))
        if disqualified is None:
            best = int(order[0]) if unfairness.min() < np.inf else None
        else:
            best = next((int(k) for k in np.lexsort((size, loss)) if not disqualified[k]), None)
        fairer, absolute = witness, best
        if directed:
            fairer = _challenge(loss, imbalance, scaling, directed, only_smaller=True)[1]
            absolute = cls.of(loss, imbalance, scaling, False, gamma).best
        verdicts = (unfairness, witness, fairer, disqualified, order, best, absolute)
        return cls(loss, imbalance, directed, *verdicts)


def _challenge(
    loss: Floats, imbalance: Floats, scaling: Scaling, directed: bool, only_smaller: bool = False
) -> tuple[Floats, tuple[int | None, ...]]:
    """Each predictor's effective unfairness and its witness, one row of the pairs at a time."""
    size = np.abs(imbalance)
    # Of equally strong challengers the first is named, so put the most accurate first.
    everyone = np.lexsort((size, loss))
    gammas, witnesses = [], []
    for own, gap in zip(loss.tolist(), imbalance.tolist(), strict=True):
        among = everyone[size[everyone] < abs(gap) - ZERO] if only_smaller else everyone
        gamma, k = effective_unfairness(
            Point(own, gap), loss[among], imbalance[among], scaling, directed
        )
        gammas.append(gamma)
        witnesses.append(None if k is None or not gamma else int(among[k]))
    return np.array(gammas), tuple(witnesses)


def _merge_ties(values: Floats) -> Floats:
    """Values that are not negative, with those equal but for rounding made equal."""
    order = np.argsort(values, kind="stable")
    rising = values[order]
    new = np.append(True, rising[:-1] < rising[1:] * (1 - _SAME))
    merged = np.empty_like(values)
    merged[order] = rising[new][np.cumsum(new) - 1]
    return merged
