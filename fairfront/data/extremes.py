"""How far some rows lie outside the rest, as with 999999999 for "unknown".

The measure is the rows that a logistic model leaves *open*; the others it has *settled*.
"""

from functools import partial

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Bools, Floats, stack_triangles
from fairfront.data.rows import Rows
from fairfront.data.sample import Block

# A row is settled when its weighted error is this small beside the mean weight.
_SETTLED = 1e-2
_ROUNDING = 1e-12
_SLAB = 8192


def extremeness(rows: Rows[Block], packed: Floats) -> Floats:
    """For each feature, its range over its range in the open rows."""
    ends: Floats = rows.fold(partial(_ends, packed), np.maximum)
    low, high, open_low, open_high = ends
    ordinary = open_high + open_low
    # A feature that is constant in the open rows only separates the others, which is harmless.
    varies = ordinary > _ROUNDING * np.maximum(np.abs(open_low), np.abs(open_high))
    return np.asarray(np.where(varies, (high + low) / np.where(varies, ordinary, 1), 1))


def joint_extremeness(rows: Rows[Block], packed: Floats, dense: Bools) -> Floats:
    """Roughly the same for the worst combination of dense features, such as two dates' difference.

    Each feature gets that figure times its part in the combination, of which the largest is 1.
    """
    columns = np.eye(len(packed))[:, np.append(True, dense)]
    open_rows, settled = rows.fold(partial(_triangles, packed, columns), stack_triangles)
    scale = np.linalg.norm(open_rows, axis=0)
    scale[scale == 0] = 1
    _, values, vectors = np.linalg.svd(open_rows / scale)
    varies, ratios = values > _ROUNDING, np.zeros(len(packed) - 1)
    if varies.any():
        # Each direction has a mean square of 1 in the open rows, which the intercept counts.
        directions = scale[0] * vectors[varies].T / values[varies]
        _, reach, mixes = np.linalg.svd(settled / scale @ directions)
        parts = np.abs(directions @ mixes[0])[1:]
        ratios[dense] = reach[0] * parts / parts.max(initial=1e-300)
    return ratios


def _is_open(packed: Floats, block: Block) -> Bools:
    error = np.abs(block.weight * expit(block.X.affine(packed)) - block.positive)
    return np.asarray(error * len(error) > _SETTLED * block.weight.sum())


def _triangles(packed: Floats, columns: Floats, block: Block) -> Floats:
    """QR factors of the open and the settled rows. Squares would lose what is looked for."""
    is_open, both = _is_open(packed, block), np.zeros((2, columns.shape[1], columns.shape[1]))
    for start in range(0, len(is_open), _SLAB):
        rows = slice(start, start + _SLAB)
        values, chosen = block.X.take(rows).affine(columns), is_open[rows]
        both[0] = stack_triangles(both[0], values[chosen])
        both[1] = stack_triangles(both[1], values[~chosen])
    return both


def _ends(packed: Floats, block: Block) -> Floats:
    open_rows = block.X.take(np.flatnonzero(_is_open(packed, block)))
    return np.vstack([block.X.reach(), open_rows.reach()])
