"""Merge rows with equal features. Every model scores them alike, so no sum changes."""

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.sample import Block


def merge_equal(block: Block) -> Block:
    """The block with one row for each distinct row of features."""
    X, n = block.X, len(block.X)
    codes, found = pd.factorize(_fingerprint(X))
    if len(found) == n:
        return block
    first = np.empty(len(found), dtype=np.intp)
    first[codes[::-1]] = np.arange(n)[::-1]
    # Equal fingerprints only suggest equal rows. A row that differs stays on its own.
    twins = X.take(first[codes])
    differs = (twins.dense != X.dense).any(axis=1) | (
        np.diff((twins.sparse != X.sparse).indptr) > 0
    )
    alone = np.flatnonzero(differs)
    codes[alone] = len(first) + np.arange(len(alone))
    first = np.concatenate([first, alone])
    gather = sp.csr_array((np.ones(n), (codes, np.arange(n))), shape=(len(first), n))
    return Block(
        X.take(first),
        gather @ block.cells,
        gather @ block.weight,
        gather @ block.positive,
        block.index[first],
    )


def _fingerprint(X: Matrix) -> Floats:
    direction = np.random.default_rng(0).uniform(1, 2, X.width)
    size = np.abs(X.dense[:1024]).max(axis=0, initial=0)
    # einsum, unlike BLAS, rounds every row in the same way.
    dense = np.einsum("ij,j->i", X.dense, direction[X.dense_at] / np.where(size > 0, size, 1))
    return np.asarray(dense + X.sparse @ direction[X.sparse_at])
