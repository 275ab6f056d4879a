"""The rows that learners are fitted on: all of them, or a stated draw from very many."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Ints, Matrix, Sparse
from fairfront.data.sample import Block, Sample

MOST_ROWS = 200_000
_MOST_NUMBERS = 20_000_000
# A draw keeps about this many rows of even the smallest cell, if it has them.
_LEAST_IN_CELL = 200


def uniform(index: Ints, seed: int) -> Floats:
    """A number in [0, 1) for each position, whatever the partitioning."""
    salt = np.random.default_rng(seed).integers(2**62)
    return np.asarray((pd.util.hash_array(index + salt) >> 11) / 2.0**53)


def draw_rows(sample: Sample, seed: int) -> Block:
    """One block in this process. Weights make up for the rows that were not drawn."""
    counts = sample.census.rows
    filled = max(float(sample.profile.filled.sum()), 1.0)
    share = min(MOST_ROWS, _MOST_NUMBERS / filled) / round(counts.sum())
    chances = np.minimum(np.maximum(share, _LEAST_IN_CELL / np.maximum(counts, 1)), 1)
    blocks = sample.rows.map(partial(_draw, chances, seed))
    return Block(
        Matrix.stack([block.X for block in blocks]),
        sp.vstack([block.cells for block in blocks], "csr"),
        np.concatenate([block.weight for block in blocks]),
        np.concatenate([block.positive for block in blocks]),
        np.concatenate([block.index for block in blocks]),
    )


def _draw(chances: Floats, seed: int, block: Block) -> Block:
    if (chances == 1).all():
        return block
    chance = block.cells @ chances / block.weight
    rows = np.flatnonzero(uniform(block.index, seed) < chance)
    kept, factor = block.take(rows), 1 / chance[rows]
    cells = sp.csr_array(kept.cells * factor[:, None])
    return Block(kept.X, cells, kept.weight * factor, kept.positive * factor, kept.index)


def as_sparse(X: Matrix) -> Sparse:
    """The same form however the features came, so that their container changes no result."""
    order = np.argsort(np.concatenate([X.dense_at, X.sparse_at]))
    whole = sp.hstack([sp.csr_array(X.dense), X.sparse], format="csr")[:, order]
    whole.eliminate_zeros()
    whole.sort_indices()
    return whole
