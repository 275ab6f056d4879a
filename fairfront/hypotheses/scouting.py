"""Look for other basins of a small logistic problem, by scoring many random models at once."""

from functools import partial

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Floats
from fairfront.data.basis import Basis
from fairfront.data.merging import merge_equal
from fairfront.data.rows import add
from fairfront.data.sample import Block

# Random models find nothing in many dimensions, and each costs a score for every distinct row.
_MOST_RANK = 12
_MOST_SCORES = 3_000_000
_MODELS = (150, 3000)


class Scout:
    def __init__(self, basis: Basis, to_packed: Floats, *, squared: bool) -> None:
        self._to_packed, self._squared = to_packed, squared
        self._rng = np.random.default_rng(0)
        self.count = 0
        if basis.rows.in_memory and basis.rank <= _MOST_RANK:
            self._rows = basis.rows.derive(merge_equal)
            count = _MOST_SCORES // sum(self._rows.map(lambda block: len(block.X)))
            self.count = min(count, _MODELS[1]) * (count >= _MODELS[0])

    def draw(self, known: Floats) -> tuple[Floats, Floats, Floats]:
        """Models near the known ones and far from them, with their losses and cell sums.

        Rival optima are mostly steeper or flatter versions of a tilted model, so sizes vary widely.
        """
        rng, shape = self._rng, (self.count, 1)
        base = known[rng.integers(len(known), size=self.count)]
        size = np.linalg.norm(base, axis=1, keepdims=True).clip(1, 30)
        base *= np.minimum(1, size / np.linalg.norm(base, axis=1, keepdims=True).clip(1e-300))
        tilt = rng.standard_normal(base.shape) / np.sqrt(base.shape[1])
        models = (base + size * 10 ** rng.uniform(-1.3, 0.5, shape) * tilt) * 10 ** rng.uniform(
            -0.7, 1, shape
        )
        losses, sums = self._rows.fold(
            partial(_figures, self._to_packed @ models.T, self._squared), add
        )
        return models, losses, sums.T


def _figures(packed: Floats, squared: bool, block: Block) -> tuple[Floats, Floats]:
    z = block.X.affine(packed)
    scores = expit(z)
    if squared:
        losses = block.weight @ scores**2 - 2 * block.positive @ scores + block.positive.sum()
    else:
        softplus = np.maximum(z, 0) - np.log(np.maximum(scores, 1 - scores))
        losses = block.weight @ softplus - block.positive @ z
    return losses, block.cells.T @ scores
