"""Confidence bounds on what a challenger gains and costs on new people.

A gap is the difference of two means in one stratum, in either order, and the absolute imbalance
is the largest gap. An upper bound on a largest gap needs no correction for their number: it fails
only if it fails for the gap that is truly largest. A lower bound fails if it fails for any, so it
is corrected (Bonferroni).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from fairfront.data.arrays import Floats, Ints
from fairfront.measures.notions import ZERO, Gaps
from fairfront.measures.paired import PairedMeans
from fairfront.measures.scalings import Scaling
from fairfront.measures.uncertainty import Estimate, Means, imbalance, pairs

LEVEL = 0.05
# One heavy row can be nearly all of a cell, and then nothing is known of its variance.
_MEASURED = 2


@dataclass(frozen=True)
class PairedComparison:
    """An incumbent and a challenger, measured on the same held-out rows.

    ``means`` has the incumbent first. ``cost`` is the challenger's loss less the incumbent's.
    """

    gaps: Gaps
    means: PairedMeans
    cost: Estimate

    def _quantile(self, tail: float, rows: Floats | None = None) -> Floats:
        """Student's, since a small cell's variance is itself uncertain: by default the smallest."""
        rows = self.means.rows.min() if rows is None else rows
        return np.asarray(-stdtrit(np.maximum(rows - 1, 1), tail))

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """The positions of the two means of every gap: the incumbent's, and the challenger's."""
        once = np.column_stack(pairs(len(self.gaps.strata), self.gaps.n_groups))
        old = np.vstack([once, once[:, ::-1]])
        return old, old + len(self.gaps.share)

    def _least(self, terms: Ints, tail: float, rows: Floats | None = None) -> Floats:
        """Lower bounds on ``means[i] − means[j] + means[k] − ...``, one for each row of terms."""
        signs = (-1.0) ** np.arange(terms.shape[1])
        variance = self.means.covariance[terms[:, :, None], terms[:, None, :]] @ signs @ signs
        error = np.sqrt(np.maximum(variance, 0))
        return np.asarray(self.means.value[terms] @ signs - self._quantile(tail, rows) * error)

    def _least_fall(self, first: Ints, second: Ints, tail: float) -> float:
        """A lower bound on the first predictor's absolute imbalance less the second's.

        Every gap of the second must lie under some gap of the first. Two are tried: the one that
        looks widest, and the same gap, whose pairing removes most of the noise. They share the
        tail, and the first shares its half among all that could have looked widest.
        """
        single, mirrored = self.gaps.single, second[:, ::-1]
        # With a single gap the only choice is its sign, which ``has_gap`` has tested.
        each = tail if single else tail / 2 / (len(first) - 1)
        widest = np.broadcast_to(first[self._least(first, each).argmax()], first.shape)
        fall = self._least(np.hstack([widest, mirrored]), each)
        if not single:
            fall = np.maximum(fall, self._least(np.hstack([first, mirrored]), tail / 2))
        return float(fall.min())

    @property
    def imbalance(self) -> Estimate:
        """The challenger's."""
        own = slice(len(self.gaps.share), None)
        return imbalance(
            self.gaps,
            Means(self.means.value[own], self.means.covariance[own, own], self.means.rows),
        )

    @property
    def gain_interval(self) -> tuple[float, float]:
        """A 95% interval for the fall in a single gap as ``gaps`` signs it, or in the widest."""
        (old, new), tail = self._pairs, LEVEL / 2
        if not self.gaps.single:
            return self._least_fall(old, new, tail), -self._least_fall(new, old, tail)
        # The second pair is the first reversed, so its lower bound is the first's upper one.
        low, high = self._least(np.hstack([old, new[:, ::-1]]), tail)[:: int(self.gaps.sign)]
        return float(low), -float(high)

    @property
    def has_gap(self) -> bool:
        """Whether the incumbent's imbalance differs from zero, at ``LEVEL`` over all its gaps."""
        old = self._pairs[0]
        # Each gap is judged by its own two cells, so that a tiny group hides no other's gap.
        rows = self.means.rows[old].min(axis=1)
        return bool(((rows >= _MEASURED) & (self._least(old, LEVEL / len(old), rows) > ZERO)).any())

    def gamma_lower_bound(self, scaling: Scaling, challengers: int) -> float:
        """The γ below which the least absolute gain still outweighs the greatest cost.

        ``LEVEL`` is shared among the given number of challengers.
        """
        tail = LEVEL / challengers
        gain = self._least_fall(*self._pairs, tail)
        if self.means.rows.min() < _MEASURED or not self.has_gap or gain <= ZERO:
            return 0.0
        cost = self.cost.value + self._quantile(tail) * self.cost.se
        return scaling.least_gamma(np.array([gain]), np.array([cost]))[0]
