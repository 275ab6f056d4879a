"""A pass that cuts its parts into slabs gives the sums of the whole parts."""

import itertools

import numpy as np
import pytest
from scipy import sparse as sp

import fairfront as ff
from fairfront.data.basis import build_basis
from fairfront.data.sample import read_sample
from fairfront.hypotheses.logistic import derivatives
from fairfront.measures.notions import Gaps


@pytest.mark.parametrize("n_extra", [0, 2])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("n_groups", [2, 3])
def test_slabs_add_up_to_the_part_for_every_kind_of_query(monkeypatch, n_groups, sparse, n_extra):
    rng = np.random.default_rng(0)
    X, A, y, _ = ff.datasets.make_synthetic(500, 6, n_groups=n_groups)
    if sparse:
        X = sp.csr_array(X * (rng.random(X.shape) < 0.05))
    sample = read_sample(X, A, y, sample_weight=rng.uniform(0.5, 2, 500))
    gaps = Gaps.checked("equal_opportunity", sample.census)
    (part,) = build_basis(sample).rows.map(lambda block: derivatives._prepare(gaps, False, block))
    assert bool(part.block.X.sparse.nnz) == sparse
    queries = [
        derivatives.Query(
            rng.normal(size=7),
            rng.normal(size=7) if moved else None,
            rng.normal(size=n_groups),
            hessian,
            squared=kind == "squared",
            envelope=kind == "envelope",
        )
        for kind, hessian, moved in itertools.product(
            ["log", "squared", "envelope"], [False, True], [False, True]
        )
    ]
    extra = rng.normal(size=(7, n_extra))
    monkeypatch.setattr(derivatives, "_SLAB", 64)

    for query, cut in zip(queries, derivatives._sums_of_all(queries, extra, part), strict=True):
        whole = derivatives._sums(query, extra, part)
        found, expected = (vars(sums) | vars(sums.figures) for sums in (cut, whole))
        for name in expected.keys() - {"figures"}:
            assert found[name] == pytest.approx(expected[name], abs=1e-12), name
