"""One probability to learn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Ints, Matrix, Sparse


@dataclass(frozen=True, eq=False)
class Task:
    """Which rows and features a learner sees, and what it must predict."""

    rows: Ints
    target: Floats  # in [0, 1]: fractions arise from group probabilities
    weight: Floats  # with mean 1
    fold: Ints
    features: Ints
    signs: Ints  # for each of those features: +1 rising, −1 falling, 0 free
    on_pass: Callable[[], object]

    @classmethod
    def of(
        cls,
        fold: Ints,
        signs: Ints,
        on_pass: Callable[[], object],
        part: Floats,
        whole: Floats,
        features: Ints,
    ) -> Self:
        """Learn the share that ``part`` is of each row's weight ``whole``."""
        rows = np.flatnonzero(whole)
        target, weight = np.clip(part[rows] / whole[rows], 0, 1), whole[rows] / whole[rows].mean()
        return cls(rows, target, weight, fold[rows], features, signs[features], on_pass)


def as_sparse(X: Matrix) -> Sparse:
    """The same form however the features came, so that their container changes no result."""
    order = np.argsort(np.concatenate([X.dense_at, X.sparse_at]))
    whole = sp.hstack([sp.csr_array(X.dense), X.sparse], format="csr")[:, order]
    whole.eliminate_zeros()
    whole.sort_indices()
    return whole
