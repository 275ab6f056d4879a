"""A small stand-in for rows that are costly to pass over."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.rows import LocalRows, Rows
from fairfront.data.sample import Block, Census

_MOST_ROWS = 40_000
_MOST_NUMBERS = 2_000_000


def subsample(rows: Rows[Block], census: Census, width: int) -> Rows[Block] | None:
    """A tenth of the rows at most, reweighted to the cells' true shares; None if one is missed."""
    size = min(_MOST_ROWS, _MOST_NUMBERS / max(width, 1), census.n_rows / 10)
    block = rows.fold(partial(_draw, size / census.n_rows), Block.stack)
    found = block.cells.sum(axis=0)
    if ((found == 0) & (census.share > 0)).any():
        return None
    cells = sp.csr_array(block.cells * (census.share / np.where(found > 0, found, 1)))
    weight, positive = cells.sum(axis=1), cells[:, 1::2].sum(axis=1)
    return LocalRows([Block(block.X, cells, weight, positive, block.index)])


def _draw(share: float, block: Block) -> Block:
    # Drawn by position, so that the partitioning does not change the draw.
    return block.take(np.flatnonzero(pd.util.hash_array(block.index) < share * 2.0**64))
