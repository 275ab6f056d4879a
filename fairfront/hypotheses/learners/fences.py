"""Limits for far-out values, so that one outlier cannot decide a coefficient."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Matrix
from fairfront.hypotheses.learners.records import Record
from fairfront.hypotheses.records import require

# A column's bulk leaves out this share of its distinct values at each end, and at least one, but
# always spans these quantiles. An outlier lies beyond the bulk by more than the bulk's width: in a
# normal column, by seven standard deviations from the mean.
_TRIMMED = 0.01
_COMMON = (0.0501, 0.9499)


class FencesRecord(Record):
    low: list[float]
    high: list[float]


@dataclass(frozen=True, eq=False)
class Fences:
    low: Floats
    high: Floats

    @classmethod
    def of(cls, X: Matrix, weight: Floats | None = None) -> Self:
        weight = np.ones(len(X)) if weight is None else weight
        ends = np.empty((X.width, 2))
        for k, values in zip(X.dense_at, X.dense.T, strict=True):
            ends[k] = _ends(values, weight)
        sparse, total = X.sparse.tocsc(), weight.sum()
        for j, k in enumerate(X.sparse_at):
            stored = slice(sparse.indptr[j], sparse.indptr[j + 1])
            own = weight[sparse.indices[stored]]
            zeros = max(total - own.sum(), 1e-300) * (len(own) < len(X))
            ends[k] = _ends(np.append(sparse.data[stored], 0), np.append(own, zeros))
        return cls(ends[:, 0], ends[:, 1])

    def clip(self, X: Matrix) -> Matrix:
        """Each value, moved to its fence if it lies beyond."""
        if (filled := ((self.low > 0) | (self.high < 0))[X.sparse_at]).any():
            dense = np.hstack([X.dense, X.sparse[:, filled].toarray()])
            dense_at = np.concatenate([X.dense_at, X.sparse_at[filled]])
            X = Matrix(dense, X.sparse[:, ~filled], dense_at, X.sparse_at[~filled])
        at = X.sparse_at[X.sparse.indices]
        data = np.clip(X.sparse.data, self.low[at], self.high[at])
        sparse = sp.csr_array((data, X.sparse.indices, X.sparse.indptr), shape=X.sparse.shape)
        dense = np.clip(X.dense, self.low[X.dense_at], self.high[X.dense_at])
        return Matrix(dense, sparse, X.dense_at, X.sparse_at)

    def record(self) -> FencesRecord:
        return FencesRecord(low=self.low.tolist(), high=self.high.tolist())

    @classmethod
    def read(cls, record: FencesRecord, width: int) -> Self:
        low, high = np.array(record.low), np.array(record.high)
        require(len(low) == len(high) == width and (low <= high).all(), "the fences do not fit")
        return cls(low, high)


def _ends(values: Floats, weight: Floats) -> tuple[float, float]:
    """The least and the greatest value that is no outlier, as a box plot's whiskers are."""
    distinct, place = np.unique(values[weight > 0], return_inverse=True)
    below = np.cumsum(np.bincount(place, weight[weight > 0])) / weight.sum()
    # Trimming distinct values keeps the range of a column that is mostly zero.
    trimmed = int(np.ceil(_TRIMMED * len(distinct)))
    bulk = np.append(distinct[trimmed:-trimmed], distinct[np.searchsorted(below, _COMMON)])
    reach = np.ptp(bulk) or np.inf
    kept = distinct[(distinct >= bulk.min() - reach) & (distinct <= bulk.max() + reach)]
    return kept[0], kept[-1]
