"""``Scorecard``: a logistic model over bins that are learnt one column at a time.

This module learns the bins. ``scorecard_model`` applies them, and makes the table of points.

The rules for the bins are these.

- numbers: At most ``max_bins`` intervals (6 by default), with round ends. The cuts that best
  separate the labels come first; then the largest bins are halved. A float32 takes the bin of the
  number that it prints as.
- categories: Rare levels are pooled. Levels are merged into at most ``max_bins``: by their rates if
  those differ beyond chance, and otherwise by size.
- size: A bin holds at least √n of the n rows (effective rows, with weights). A note names any
  column left with one bin.
- missing: One more bin, if training had 10 or more. Otherwise a missing number takes the bin of the
  column's mean.
- unseen levels: The points of ``<rare>``. If there is no such pool, the column's average points,
  with a warning.
- large data, Dask: Bins come from a draw of about 200,000 rows at most, which a note states. The
  points use all rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from scipy.special import chdtri, xlogy

from fairfront.data.column_roles import monotone_signs, read_monotone
from fairfront.data.columns import MAX_FEATURES, MISSING, Column
from fairfront.data.containers import widened
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block
from fairfront.errors import InputError, Note, Option, check_whole
from fairfront.linalg.matrix import Floats, Ints, Sparse
from fairfront.models.base import ClassRecord, Problem
from fairfront.models.features import Inputs
from fairfront.models.learners.crossfit import rows_to_learn_on
from fairfront.models.logistic import Logistic
from fairfront.models.scorecard_model import Bins, Intervals, LevelSets, as_dense, split_columns

_QUANTILES = np.linspace(0, 1, 101)
# The log likelihood that a cut must gain. The best of 100 cuts of noise gains this in about 5%.
_EVIDENCE = 5.0
# Shares are sums of many weights, whose rounding must not decide a comparison.
_ROUNDING = 1e-9

_MOST_BINS = 100
_SCOPE = (
    "The bins were learnt from these rows' labels and then fixed. The certificate covers other "
    "points for these {bins:,} bins, within the limits on them, and no other bins. Figures on "
    "these rows flatter the bins."
)
_NO_BINS = (
    "No column of {X} has enough rows with different values for two bins. Add rows or "
    "columns, or use {option}."
)
_TOO_MANY = (
    "The bins give {count:,} features, and the limit is {most:,}. Drop columns, or lower "
    "{max_bins}."
)
_UNUSED = "The score does not depend on {columns}: too few rows differ to fill a second bin."


class Binner:
    """Learns each column's bins from the labels of some rows.

    Weights are scaled to add up to the effective number of rows, so that their scale changes
    nothing.
    """

    def __init__(self, rows: Block, max_bins: int) -> None:
        scale = rows.weight.sum() / (rows.weight @ rows.weight)
        self.weight, self.positive = scale * rows.weight, scale * rows.positive
        self.max_bins = max_bins
        # The least weight of a bin. With √n, both its rows and the number of bins can grow with n.
        self.least = math.sqrt(self.weight.sum()) * (1 - _ROUNDING)

    def bins(self, column: Column, features: Floats | Sparse, sign: int) -> Intervals | LevelSets:
        """The bins of one column, from its encoded features. ``sign`` is its direction, or 0."""
        if column.levels:
            return self._level_sets(column, features)
        return self._intervals(as_dense(features), sign)

    def _intervals(self, features: Floats, sign: int) -> Intervals:
        """Bin a number. A second feature, if there is one, flags its missing values."""
        known = ~features[:, 1:].any(axis=1)
        values, weight = features[known, 0], self.weight[known]
        # Cuts go between the numbers as they print, which for a float32 is not as they are stored.
        if np.abs(values).max(initial=0) < 1e38 and (values.astype(np.float32) == values).all():
            values = widened(values, np.dtype(np.float32))
        places = _candidate_cuts(values, weight)
        codes = np.searchsorted(places, values, side="right")
        sums = [np.bincount(codes, w, len(places) + 1) for w in (weight, self.positive[known])]
        ends = self._split(np.array(sums), sign, _EVIDENCE)
        sizes = [*np.add.reduceat(sums[0], ends[:-1]), self.weight[~known].sum()]
        shares = np.array(sizes[: len(ends) - 2 + features.shape[1]]) / self.weight.sum()
        return Intervals(cuts=[float(places[k - 1]) for k in ends[1:-1]], shares=shares.tolist())

    def _level_sets(self, column: Column, features: Floats | Sparse) -> LevelSets:
        """Bin a category: pool the rare levels, order the levels by rate or size, and split."""
        levels = np.array(column.levels, dtype=object)
        both = np.array([self.weight, self.positive])
        sums = both @ features
        if len(levels) == 2:
            sums = np.column_stack([both.sum(axis=1) - sums[:, 0], sums])
        missing = levels == MISSING
        rare = (sums[0] < self.least) & ~missing
        bins = np.zeros(len(levels), dtype=np.intp)
        if not missing.all():
            pool_of = np.where(rare, -1, np.arange(len(levels)))
            _, pools = np.unique(pool_of[~missing], return_inverse=True)
            pooled = np.array([np.bincount(pools, w[~missing]) for w in sums], dtype=float)
            # Grouping like rates would find a pattern in noise, which no later step could see.
            by_rate = pooled.shape[1] <= self.max_bins or _rates_differ(pooled)
            key = pooled[1] / np.maximum(pooled[0], _ROUNDING) if by_rate else pooled[0]
            order = np.argsort(np.round(key, 6), kind="stable")
            ends = self._split(pooled[:, order], 0, 0.0 if by_rate else math.inf)
            bins[~missing] = np.searchsorted(ends[1:], np.argsort(order), side="right")[pools]
            bins[missing] = len(ends) - 1
        shares = np.bincount(bins, column.shares).tolist()
        return LevelSets(bins=bins.tolist(), rare=rare.tolist(), shares=shares)

    def _split(self, sums: Floats, sign: int, evidence: float) -> list[int]:
        """The ends of the bins, for ordered slices with these weights: in all, and positive.

        Cuts are taken best first while the labels give ``evidence`` for one. The largest bins are
        then halved, since a column that says little alone may say more beside the others.
        """
        running = np.column_stack([np.zeros(2), np.cumsum(sums, axis=1)])
        ends = [0, sums.shape[1]]
        while len(ends) <= self.max_bins:
            at = np.setdiff1d(np.arange(ends[-1]), ends)
            after = np.searchsorted(ends, at)
            left = running[:, at] - running[:, np.take(ends, after - 1)]
            right = running[:, np.take(ends, after)] - running[:, at]
            smaller = np.minimum(left[0], right[0])
            if not (fits := smaller >= self.least).any():
                break
            at, left, right, smaller = at[fits], left[:, fits], right[:, fits], smaller[fits]
            gain = _likelihood(left) + _likelihood(right) - _likelihood(left + right)
            gain[sign * (right[1] / right[0] - left[1] / left[0]) < 0] = 0
            merit = gain if gain.max() > evidence else smaller
            best = np.argmax(merit >= merit.max() * (1 - _ROUNDING))
            ends = sorted([*ends, int(at[best])])
        return ends


def _likelihood(sums: Floats) -> Floats:
    """The binomial log likelihood of bins, each at its own rate."""
    rate = np.clip(sums[1] / sums[0], 0, 1)
    return np.asarray(sums[0] * (xlogy(rate, rate) + xlogy(1 - rate, 1 - rate)))


def _rates_differ(sums: Floats) -> bool:
    """Whether the levels' rates differ by more than noise: a likelihood-ratio test at 5%."""
    sums = sums[:, sums[0] > 0]
    gain = _likelihood(sums).sum() - _likelihood(sums.sum(axis=1))
    return bool(2 * gain > chdtri(sums.shape[1] - 1, 0.05))


def _candidate_cuts(values: Floats, weight: Floats) -> Floats:
    """Round numbers at which a cut may fall, about one for each percentile.

    Percentiles of the distinct values are added, for a column that is mostly one value.
    """
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) > len(_QUANTILES):
        below = np.cumsum(np.bincount(codes, weight)) / weight.sum()
        by_weight = np.searchsorted(below, _QUANTILES - _ROUNDING)
        by_rank = np.round(_QUANTILES * (len(distinct) - 1)).astype(np.intp)
        distinct = distinct[np.union1d(by_weight, by_rank)]
    return np.array([_roundest(low, high) for low, high in pairwise(distinct.tolist())])


def _roundest(low: float, high: float) -> float:
    """A number with the fewest digits in ``(low, high]``."""
    if low < 0 <= high:
        return 0.0
    middle = low / 2 + high / 2
    rounded = (float(f"{near:.{digits}e}") for digits in range(17) for near in (middle, high))
    return next(number for number in rounded if low < number <= high)


@dataclass(frozen=True, kw_only=True)
class Scorecard(Logistic):
    """:class:`Logistic` over bins, whose models have a ``points_table``. It is group-blind.

    The bins are learnt from the labels, and then fixed: the certificate covers other points for
    these bins, and no other bins.

    Parameters
    ----------
    monotone : dict, optional
        ``{column: +1 or -1}``. The score never falls, or never rises, as that column alone grows.
        This binds the challengers too. The bin for missing values stays free.
    max_bins : int
        For each column, beside one for missing values.
    max_norm : "cv", float or None
        A limit on the norm of the standardised coefficients; by default, from cross-validation.
    """

    monotone: Mapping[Any, int] | None = None
    max_bins: int = 6
    max_norm: float | Literal["cv"] | None = "cv"
    # Bins change with the rows, so their coefficients have no names that a limit could use.
    use_group: None = field(default=None, init=False, repr=False)
    coef_bounds: None = field(default=None, init=False, repr=False)
    constraints: None = field(default=None, init=False, repr=False)

    _name = "scorecard"

    def __post_init__(self) -> None:
        super().__post_init__()
        read_monotone(self.monotone)
        remedy = f"Pass a whole number from 2 to {_MOST_BINS}."
        check_whole("max_bins", self.max_bins, remedy, 2, _MOST_BINS)

    def record(self) -> ClassRecord:
        directions = [list(pair) for pair in read_monotone(self.monotone).items()]
        params = self._recorded_params("monotone") | {"monotone": directions}
        limits = f"at most {self.max_bins} bins a column{', monotone' if directions else ''}"
        return ClassRecord(self._name, params, f"scorecard (group-blind, {limits})")

    def feature_map(self, problem: Problem) -> Bins:
        encoder, signs = problem.sample.encoder, self._signs(problem.sample.encoder)
        rows, notes = rows_to_learn_on(problem.sample, 0, "The bins", "bins_subsample")
        parts = encoder.columns, split_columns(encoder, rows.X), signs
        bins = Bins(encoder, tuple(map(Binner(rows, self.max_bins).bins, *parts)))
        if not (count := len(bins.names(encoder))):
            raise InputError(_NO_BINS, option=Option("hypothesis", "logistic"))
        if count > MAX_FEATURES:
            raise InputError(_TOO_MANY, count=count, most=MAX_FEATURES)
        shares = [binned.shares for binned in bins.columns]
        pairs = zip(encoder.columns, shares, strict=True)
        if unused := [column.name for column, share in pairs if np.count_nonzero(share) == 1]:
            notes.append(Note("single_bin", _UNUSED, columns=unused))
        scope = Note("scorecard_scope", _SCOPE, bins=sum(map(len, shares)))
        return replace(bins, notes=(scope, *notes))

    def bounds_on(self, inputs: Inputs) -> dict[int, tuple[float | None, float | None]]:
        """A column is monotone if each of its steps has the right sign."""
        assert isinstance(inputs.features, Bins)
        columns = zip(inputs.features.columns, self._signs(inputs.encoder), strict=True)
        signs = np.concatenate([bins.signs(sign) for bins, sign in columns])
        return {int(k): (0, None) if signs[k] > 0 else (None, 0) for k in np.flatnonzero(signs)}

    def _signs(self, encoder: Encoder) -> Ints:
        """Each column's monotone direction, or 0."""
        signs = monotone_signs(encoder, read_monotone(self.monotone))
        return np.bincount(encoder.owners, signs, len(encoder.columns)).astype(np.intp)
