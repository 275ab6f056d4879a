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

import numpy as np
from scipy import sparse as sp
from scipy.special import ndtri

from fairfront.data.groups import Attribute
from fairfront.errors import Note
from fairfront.linalg.matrix import Floats, Sparse, scale_rows
from fairfront.metrics.gaps import Gaps

_TAIL = 0.025  # on each side of a 95% interval
Z = float(ndtri(1 - _TAIL))

# Five people can all have one score by luck, and would then seem to have no variance at all.
_BORROWED_ROWS = 2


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
