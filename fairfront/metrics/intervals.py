"""Weighted means with their standard errors, from sums that parts of a table can add up.

Weights are read as sampling weights: each row is one independent draw, however heavy, so
multiplying all weights by a constant changes nothing. A mean ``m = Σ aᵢvᵢ / Σ aᵢ`` then has the
linearised variance ``Σ aᵢ²(vᵢ − m)² / (Σ aᵢ)²``, where ``aᵢ`` is the row's weight times its
membership of the cell. Group probabilities put a row in several means, which then covary.

The intervals are as follows.

- loss, means, a single gap: normal, with a weighted mean's linearised variance.
- rates: Wilson's, at the unweighted size that gives the same variance.
- AUC: DeLong's with weights, symmetric in log-odds.
- approval ratio: normal on the log scale.
- widest gap, least ratio: Bonferroni over the pairs that could be extreme. The widest gap is biased
  upward, so see whether its lower end is 0.

Weights, estimated groups and shared ties give no counts. Their decisions get a normal test, or
Fisher's at the effective sizes if under 10 approvals or refusals are expected.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse as sp
from scipy.special import ndtri, stdtrit

from fairfront.data.groups import Attribute
from fairfront.errors import Note
from fairfront.linalg.matrix import Floats, Ints, Sparse, scale_rows
from fairfront.metrics.gaps import ZERO, Gaps
from fairfront.metrics.losses import Scaling

LEVEL = 0.05
_TAIL = LEVEL / 2  # on each side of a 95% interval
Z = float(ndtri(1 - _TAIL))

# Five people can all have one score by luck, and would then seem to have no variance at all.
_BORROWED_ROWS = 2
# One heavy row can be nearly all of a cell, and then nothing is known of its variance.
_MEASURED = 2


@dataclass(frozen=True)
class Estimate:
    """A figure with its standard error and 95% interval."""

    value: float
    se: float
    low: float
    high: float

    @classmethod
    def normal(cls, value: float, se: float) -> "Estimate":
        """Give a figure the interval of a normal distribution."""
        value, se = float(value), float(se)
        return cls(value, se, value - Z * se, value + Z * se)

    @property
    def triple(self) -> tuple[float, float, float]:
        return self.value, self.low, self.high

    def facing(self, direction: float) -> "Estimate":
        """The same estimate, but negated if ``direction`` is negative."""
        return Estimate(-self.value, self.se, -self.high, -self.low) if direction < 0 else self

    def times(self, factor: float) -> "Estimate":
        """In other units. The factor is positive."""
        return Estimate(*(factor * x for x in (self.value, self.se, self.low, self.high)))


@dataclass(frozen=True)
class Means:
    """Some means, and the effective number of rows ``(Σa)² / Σa²`` behind each.

    The mean of an empty cell is NaN. That of a single row has infinite variance.
    """

    value: Floats
    covariance: Floats
    effective_rows: Floats

    @property
    def se(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))

    @property
    def triples(self) -> Floats:
        """Three rows: the means, and the ends of their normal intervals."""
        return np.array([self.value, self.value - Z * self.se, self.value + Z * self.se])

    def differences(self, high: object, low: object) -> tuple[Floats, Floats]:
        """``value[high] − value[low]`` and its standard error, for positions or arrays of them."""
        i, j, cov = np.asarray(high), np.asarray(low), self.covariance
        variance = cov[i, i] + cov[j, j] - 2 * cov[i, j]
        return self.value[i] - self.value[j], np.sqrt(np.maximum(variance, 0))


@dataclass(frozen=True)
class Moments:
    """Sums of one value per row, by cell. Those of different rows add.

    With ``C`` the rows' weights by cell, ``products[k]`` is ``C' diag(vᵏ) C`` for k = 0, 1, 2.
    """

    weight: Floats
    total: Floats
    products: Floats

    @classmethod
    def of(cls, cells: Sparse, values: Floats) -> "Moments":
        """Sum one value for each row. ``cells`` is a block's: CSR, rows by cells."""
        across = cells.T.tocsr()
        scaled = (cells, scale_rows(cells, values), scale_rows(cells, values**2))
        products = np.array([(across @ matrix).toarray() for matrix in scaled])
        return cls(across.sum(axis=1), across @ values, products)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.weight + other.weight, self.total + other.total, self.products + other.products
        )

    def means(self, members: Floats) -> Means:
        """One mean for each row of ``members``, which marks its cells, as ``Gaps.members`` does."""
        weight = members @ self.weight
        with np.errstate(divide="ignore", invalid="ignore"):
            zeroth, first, second = members @ self.products @ members.T
            mean = members @ self.total / weight
            centred = second - first * np.add.outer(mean, mean) + zeroth * np.outer(mean, mean)
            rows = weight**2 / np.diag(zeroth)
            alone = rows < 1 + 1e-9
            # Bessel's correction, so that equal weights give the textbook var / n.
            factor = np.where(alone, 0, np.sqrt(rows / (rows - 1)) / weight)
            covariance = centred * np.outer(factor, factor)
        np.fill_diagonal(covariance, np.where(alone, np.inf, np.maximum(np.diag(covariance), 0)))
        return Means(mean, covariance, rows)

    def spread(self, mean_square: float) -> float:
        """The standard deviation over all rows, whose weights sum to 1."""
        return math.sqrt(max(mean_square - self.total.sum() ** 2, 0))

    def overall(self) -> Estimate:
        """The mean over all rows. An infinite mean has no interval."""
        if not np.isfinite(self.total).all():
            return Estimate(sum(self.total.tolist()), math.nan, math.nan, math.nan)
        whole = self.means(np.ones((1, len(self.weight))))
        return Estimate.normal(whole.value[0], whole.se[0])


def weighted_mean(weight: Floats, values: Floats) -> Estimate:
    """The mean over all rows. Pass each row's difference in loss for a paired comparison."""
    return Moments.of(sp.csr_array(weight[:, None]), values).overall()


def largest(values: Floats, se: Floats) -> Estimate:
    """The largest of several noisy differences and 0, with an interval for the true largest.

    The largest estimate is biased upward; and in a model fitted to close the gaps, the true largest
    is whichever the noise hid best. So both ends come from intervals that hold at once (Bonferroni)
    for all the differences that could be the largest. Near ties make it cover more than 95%.
    """
    reach = -ndtri(_TAIL / len(values)) * se
    contenders = values + reach >= (values - reach).max()
    reach = -ndtri(_TAIL / contenders.sum()) * se
    value, low, high = (max(float(x.max()), 0.0) for x in (values, values - reach, values + reach))
    return Estimate(value, float(se[values.argmax()]), low, high)


def imbalance(gaps: Gaps, means: Means) -> Estimate:
    """A single gap with the sign of ``gaps``, or the widest of several."""
    if gaps.single:
        value, se = means.differences(0, 1)
        return Estimate.normal(gaps.sign * float(value), float(se))
    values, se = means.differences(*gaps.pairs.T)
    return largest(np.abs(values), se)


def wilson(rate: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """Wilson's 95% interval for a proportion, which keeps its width at 0 and 1."""
    centre = rate + Z**2 / (2 * rows)
    reach = Z * np.sqrt(rate * (1 - rate) / rows + (Z / (2 * rows)) ** 2)
    low, high = (centre + np.array([-reach, reach])) / (1 + Z**2 / rows)
    return np.clip(low, 0, rate), np.clip(high, rate, 1)


def paired_means(
    gaps: Gaps, cells: Sparse, first: Floats, second: Floats, noise: Iterable[Floats] = ()
) -> Means:
    """Return the means of two sets of scores on the same rows, with their joint covariance.

    ``cells`` is a block's. Each vector of ``noise`` adds its covariance to the second set's.
    The covariance is that of :meth:`Moments.means`, except that in place of
    Bessel's correction each cell borrows two rows with the average variance of its stratum.
    """
    shares = sp.csr_array(gaps.averaging) @ cells.T.tocsr()
    count = len(gaps.share)
    owner = np.repeat(np.arange(count), np.diff(shares.indptr))

    def influence(scores: Floats) -> Sparse:
        data = shares.data * (scores[shares.indices] - (shares @ scores)[owner])
        return sp.csr_array((data, shares.indices, shares.indptr), shape=shares.shape)

    stacked = sp.vstack([influence(first), influence(second)], format="csr")
    covariance = (stacked @ stacked.T).toarray()
    for more in map(influence, noise):
        covariance[count:, count:] += (more @ more.T).toarray()
    rows = 1 / np.bincount(owner, shares.data**2)
    positions = np.arange(count)
    table = rows.reshape(len(gaps.strata), -1)
    for i, j in np.ndindex(2, 2):
        block = (positions + i * count, positions + j * count)
        pooled = (covariance[block].reshape(table.shape) * table**2).sum(axis=1) / table.sum(axis=1)
        covariance[block] += _BORROWED_ROWS * (pooled[:, None] / table**2).ravel()
    return Means(np.append(shares @ first, shares @ second), covariance, rows)


@dataclass(frozen=True)
class PairedComparison:
    """Confidence bounds on what a challenger gains and costs, from the same held-out rows.

    A gap is the difference of two means in one stratum, in either order, and the absolute imbalance
    is the largest gap. An upper bound on a largest gap needs no correction for their number: it
    fails only if it fails for the gap that is truly largest. A lower bound fails if it fails for
    any, so it is corrected (Bonferroni).

    ``means`` has the incumbent first. ``cost`` is the challenger's loss less the incumbent's.
    """

    gaps: Gaps
    means: Means
    cost: Estimate

    def _quantile(self, tail: float, rows: Floats | None = None) -> Floats:
        """Student's t, since a small cell's variance is uncertain. By default, the smallest's."""
        rows = self.means.effective_rows.min() if rows is None else rows
        return np.asarray(-stdtrit(np.maximum(rows - 1, 1), tail))

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """The positions of the two means of every gap: the incumbent's, and the challenger's."""
        once = self.gaps.pairs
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
        """The challenger's imbalance, with its interval."""
        new, both = slice(len(self.gaps.share), None), self.means
        means = Means(both.value[new], both.covariance[new, new], both.effective_rows)
        return imbalance(self.gaps, means)

    @property
    def gain_interval(self) -> tuple[float, float]:
        """A 95% interval for the fall in a single gap as ``gaps`` signs it, or in the widest."""
        old, new = self._pairs
        if not self.gaps.single:
            return self._least_fall(old, new, _TAIL), -self._least_fall(new, old, _TAIL)
        # The second pair is the first reversed, so its lower bound is the first's upper one.
        low, high = self._least(np.hstack([old, new[:, ::-1]]), _TAIL)[:: int(self.gaps.sign)]
        return float(low), -float(high)

    @property
    def has_gap(self) -> bool:
        """Whether the incumbent's imbalance differs from zero, at ``LEVEL`` over all its gaps."""
        old = self._pairs[0]
        # Each gap is judged by its own two cells, so that a tiny group hides no other's gap.
        rows = self.means.effective_rows[old].min(axis=1)
        clear = self._least(old, LEVEL / len(old), rows) > ZERO * self.gaps.counts.unit
        return bool(((rows >= _MEASURED) & clear).any())

    def least_gain(self, tail: float = LEVEL) -> float:
        """A lower bound on the fall in absolute imbalance. It is 0 unless a fall is shown."""
        gain = self._least_fall(*self._pairs, tail)
        measured = self.means.effective_rows.min() >= _MEASURED
        return gain if measured and self.has_gap and gain > ZERO * self.gaps.counts.unit else 0.0

    def gamma_lower_bound(self, scaling: Scaling, challengers: int) -> float:
        """The γ below which the least absolute gain still outweighs the greatest cost.

        ``LEVEL`` is shared among the given number of challengers.
        """
        tail = LEVEL / challengers
        if not (gain := self.least_gain(tail)):
            return 0.0
        cost = self.cost.value + self._quantile(tail) * self.cost.se
        return scaling.least_gamma(np.array([gain]), np.array([cost]))[0]


def estimation_notes(attributes: Iterable[Attribute]) -> list[Note]:
    """What the figures of estimated groups assume, in one sentence for each estimator in use."""
    assumptions = {
        "regression": "Groups are estimated by regression on their probabilities, which assumes "
        "that those are calibrated, and say nothing more of a score or an outcome once the group "
        "is known.",
        "weighted": "Groups are estimated by counting each person in each by their probability, "
        "which usually hides much of the gap between the true groups.",
    }
    used = {attribute.estimator for attribute in attributes}
    return [Note.warning("estimated_groups", text) for e, text in assumptions.items() if e in used]


def bracket(estimate: Estimate, spec: str) -> str:
    """Write an estimate as "value [low, high]", with the format ``spec``."""
    if math.isnan(estimate.value):
        return "undefined"
    if not math.isfinite(estimate.high - estimate.low):
        return f"{estimate.value:{spec}} [no interval]"
    return f"{estimate.value:{spec}} [{estimate.low:{spec}}, {estimate.high:{spec}}]"
