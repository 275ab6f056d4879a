"""A pass over slabs, for many queries at once, gives the plain row-by-row derivatives."""

import itertools

import numpy as np
import pytest
from scipy import sparse as sp
from scipy.special import expit

import fairfront as ff
from fairfront.data.basis import build_basis
from fairfront.data.sample import read_sample
from fairfront.metrics.gaps import Gaps
from fairfront.models.logistic.bounds import RowTerms
from fairfront.models.logistic.derivatives import Evaluator, Query


def plain_terms(kind, z, y, mu):
    """Each row's loss and its slope, and the curvature of the loss plus ``mu`` times the score."""
    if kind == "envelope":
        return RowTerms(y, mu, envelope=True).at(z)
    s = expit(z)
    v = s * (1 - s)
    if kind == "squared":
        return (s - y) ** 2, 2 * (s - y) * v, 2 * v**2 + (2 * (s - y) + mu) * v * (1 - 2 * s)
    return np.logaddexp(0, z) - y * z, s - y, v + mu * v * (1 - 2 * s)


@pytest.mark.parametrize("weak", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_groups", [2, 3])
def test_slabs_and_batches_add_up_for_every_kind_of_query(monkeypatch, n_groups, sparse, weak):
    rng = np.random.default_rng(0)
    X, A, y, _ = ff.datasets.make_synthetic(500, 6, n_groups=n_groups)
    if sparse:
        X[:, 2:] *= rng.random((500, 4)) < 0.05
    if weak:
        X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    given = rng.uniform(0.5, 2, 500)
    sample = read_sample(sp.csr_array(X) if sparse else X, A, y, sample_weight=given)
    gaps, basis = Gaps.checked("equal_opportunity", sample.counts), build_basis(sample)
    (block,) = basis.rows.map(lambda block: block)
    assert (bool(block.X.sparse.nnz), bool(basis.extra.size)) == (sparse, weak)
    monkeypatch.setattr("fairfront.models.logistic.derivatives._SLAB", 0)
    monkeypatch.setattr("fairfront.models.logistic.derivatives._LEAST_ROWS", 64)
    evaluator = Evaluator(basis, gaps)
    kinds = list(itertools.product(["log", "squared", "envelope"], [False, True], [False, True]))
    queries = []
    for kind, hessian, far in kinds:
        origin, nu = rng.normal(size=7), rng.normal(size=n_groups)
        models = origin + rng.normal(size=7) * (10 if far else 0.1), origin
        flags = hessian, kind == "squared", kind == "envelope"
        queries.append(Query(*models, nu - nu.mean(), *flags))
    rows, weight = np.column_stack([np.ones(500), block.X.toarray()]), given / given.sum()
    Z, averaging = rows @ evaluator.to_packed, gaps.averaging @ block.cells.T

    for (kind, hessian, far), query, found in zip(kinds, queries, evaluator(queries), strict=True):
        z, before = rows @ query.packed, rows @ query.origin
        pressure = query.multipliers @ averaging
        loss, slope, curvature = plain_terms(kind, z, y, pressure / weight)
        assert found.figures.loss == pytest.approx(weight @ loss, abs=1e-11)
        assert found.gradient == pytest.approx(weight * slope @ Z, abs=1e-11)
        stride = np.max(np.abs(z - before) / (4 + 2 * np.abs(before)))
        assert (stride > 1) == far
        assert stride - 1e-12 <= found.stride <= max(stride, 1) + 1e-12
        if hessian and not far:
            assert found.hessian == pytest.approx(Z.T * weight * curvature @ Z, abs=1e-10)
        else:
            assert found.hessian is None
        if kind != "envelope":
            assert found.means == pytest.approx(averaging @ expit(z), abs=1e-12)
            pull = pressure * expit(z) * expit(-z) @ Z
            assert query.multipliers @ found.jacobian == pytest.approx(pull, abs=1e-11)
