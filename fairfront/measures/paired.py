"""The groups' means under two sets of scores for the same rows, and how they vary together."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Sparse
from fairfront.measures.notions import Gaps

# Five people can all have one score by luck, and would then seem to have no variance at all.
_BORROWED_ROWS = 2


class PairedMeans(NamedTuple):
    """The first scores' means and then the second's, with their covariance."""

    value: Floats
    covariance: Floats
    rows: Floats  # the effective rows of each cell


def paired_means(
    gaps: Gaps, cells: Sparse, first: Floats, second: Floats, noise: Iterable[Floats] = ()
) -> PairedMeans:
    """``cells`` is a block's. Each vector of ``noise`` adds its covariance to the second's.

    The covariance is that of :mod:`fairfront.measures.uncertainty`, except that in place of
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
    own = np.arange(count)
    table = rows.reshape(len(gaps.strata), -1)
    for i, j in np.ndindex(2, 2):
        block = (own + i * count, own + j * count)
        pooled = (covariance[block].reshape(table.shape) * table**2).sum(axis=1) / table.sum(axis=1)
        covariance[block] += _BORROWED_ROWS * (pooled[:, None] / table**2).ravel()
    return PairedMeans(np.append(shares @ first, shares @ second), covariance, rows)
