"""How far each feature's range exceeds its ordinary spread, as with 999999999 for "unknown"."""

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.rows import Rows
from fairfront.data.sample import Block

_LOOK = 1024


def extremeness(rows: Rows[Block]) -> Floats:
    """For each feature, its range over its ordinary spread. About 1 to 1,000 in most data."""
    return rows.fold(_of_block, np.maximum)


def _of_block(block: Block) -> Floats:
    X, ratios = block.X, np.ones(block.X.width)
    for k, values in zip(X.dense_at, X.dense.T, strict=True):
        ratios[k] = _ratio(values)
    if (X.sparse.data != 1).any():
        columns = X.sparse.tocsc()
        for k, values in zip(
            X.sparse_at, np.split(columns.data, columns.indptr[1:-1]), strict=False
        ):
            ratios[k] = _ratio(np.append(values, 0))
    return ratios


def _ratio(values: Floats) -> float:
    # Steps between distinct values, since the extreme value may fill most of the rows.
    distinct = np.unique(values[:: max(len(values) // _LOOK, 1)])
    steps = np.diff(distinct)
    steps = np.sort(steps[steps > 1e-12 * np.abs(distinct[1:])])
    return (
        float(np.ptp(values) / (steps[(len(steps) - 1) // 2] * len(steps))) if len(steps) else 1.0
    )
