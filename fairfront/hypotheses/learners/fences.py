"""Limits for far-out values, so that one outlier cannot decide a coefficient."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Matrix
from fairfront.hypotheses.learners.records import Record, require

# The bulk of a column leaves out this share at each end, and at least one value.
_TRIMMED = 0.01
# Fences stand this many widths of the bulk outside it: 7 standard deviations if it is normal.
_REACH = 1.0


class FencesRecord(Record):
    low: list[float]
    high: list[float]


@dataclass(frozen=True, eq=False)
class Fences:
    low: Floats
    high: Floats

    @classmethod
    def of(cls, X: Matrix) -> Self:
        ends = np.empty((X.width, 2))
        for k, values in zip(X.dense_at, X.dense.T, strict=True):
            ends[k] = _ends(values)
        sparse = X.sparse.tocsc()
        for j, k in enumerate(X.sparse_at):
            stored = sparse.data[sparse.indptr[j] : sparse.indptr[j + 1]]
            # Zeros past a majority change neither the median nor the other values.
            ends[k] = _ends(np.pad(stored, (0, min(len(X) - len(stored), len(stored) + 1))))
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


def _ends(values: Floats) -> tuple[float, float]:
    """The bulk is that of values other than the median, so a mostly zero column keeps its range."""
    values = np.sort(values)
    median = values[len(values) // 2]
    others = values[values != median]
    trimmed = int(np.ceil(_TRIMMED * len(others)))
    bulk = np.append(others[trimmed:-trimmed] if len(others) > 2 else others, median)
    reach = _REACH * np.ptp(bulk)
    return bulk.min() - reach, bulk.max() + reach
