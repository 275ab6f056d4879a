"""The matrix's products equal the plain ones."""

import numpy as np
import pytest
from scipy import sparse as sp

from fairfront.linalg.matrix import Matrix


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(0, 3), (5, 0), (25_000, 50), (2500, 600)])
def test_gram_over_several_slabs_with_weights_of_both_signs(shape, order):
    rng = np.random.default_rng(0)
    X, weights = np.asarray(rng.normal(size=shape), order=order), rng.normal(size=shape[0])
    wide = np.column_stack([np.ones(len(X)), X])
    np.testing.assert_allclose(Matrix.of(X).gram(weights), wide.T * weights @ wide, atol=1e-9)


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("n_rows", [0, 5, 128, 333])
def test_reach_counts_a_zero_only_where_a_column_has_one(n_rows, form):
    X = np.random.default_rng(0).normal(size=(n_rows, 5)) + np.array([9, -9, 9, -9, 0])
    X[:1, 2:4] = 0
    expected = [(sign * X).max(axis=0, initial=-np.inf) for sign in (-1, 1)]
    np.testing.assert_array_equal(Matrix.of(form(X)).reach(), expected)
