"""The matrix's products equal the plain ones."""

import numpy as np
import pytest

from fairfront.data.arrays import Matrix


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(0, 3), (5, 0), (25_000, 50), (2500, 600)])
def test_gram_over_several_slabs_with_weights_of_both_signs(shape, order):
    rng = np.random.default_rng(0)
    X, weights = np.asarray(rng.normal(size=shape), order=order), rng.normal(size=shape[0])
    wide = np.column_stack([np.ones(len(X)), X])
    np.testing.assert_allclose(Matrix.of(X).gram(weights), wide.T * weights @ wide, atol=1e-9)
