"""Columns that must not be read, labels that sound like harms, and how groups are given."""

from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp

import fairfront as ff
from fairfront.data import passes
from fairfront.data.sample import read_sample

N = 1000
FEATURES, A, y, BAYES = ff.datasets.make_synthetic(N, 2)
X, ROW = pd.DataFrame(FEATURES, columns=["income", "debt"]), np.arange(N)

RECODINGS = {
    "flag": lambda v: v,
    "numbers": lambda v: 2 - v,
    "typos": lambda v: np.where(v ^ (ROW < 10), "M", "F"),
    "misspelt": lambda v: np.where(ROW < 6, "mael", np.where(v, "male", "female")),
    "two values a side": lambda v: np.array(["Mrs", "Miss", "Mr", "Sir"])[2 * v + ROW % 2],
    "a middle code": lambda v: np.where(v, 5, np.array([1, 3, 8])[ROW % 3]),
    "blank numbers": lambda v: np.where(ROW % 4, v, np.nan),
    "blank text": lambda v: pd.Series(np.where(v, "M", "F")).mask(ROW % 4 == 0),
    "an amount or zero": lambda v: v * (ROW + 0.5),
    "an amount or blank": lambda v: np.where(v, ROW + 0.5, np.nan),
}
JOBS = {
    "solve": lambda X: ff.solve_gamma_fair(X, A, y, 0.1, hypothesis="boosted"),
    "trace": lambda X: ff.trace_frontier(X, A, y),
    "policy": lambda X: ff.solve_policy(X, A, y, min_ratio=0.8),
    "formulate": lambda X: ff.formulate(X, A, y),
    "cross_validate": lambda X: ff.cross_validate(X, A, y),
    "classifier": lambda X: ff.GammaFairClassifier().fit(X, y, sensitive_features=A),
    "dask": lambda X: ff.solve_gamma_fair(dd.from_pandas(X, npartitions=3), A, y, 0.1),
}


@pytest.mark.parametrize("recoding", RECODINGS)
@pytest.mark.parametrize(("role", "values"), [("group", A), ("label", y)])
def test_a_copy_is_known_however_it_is_written(recoding, role, values):
    with pytest.raises(ff.InputError, match=rf"the {role}.*'copy'"):
        read_sample(X.assign(copy=RECODINGS[recoding](values)), A, y)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(("role", "values"), [("group", A), ("label", y)])
def test_every_job_refuses_a_copy(job, role, values):
    with pytest.raises(ff.InputError, match=rf"the {role}.*'copy'"):
        JOBS[job](X.assign(copy=values ^ (ROW < 3)))


@pytest.mark.parametrize("use", ["intercept", "interactions"])
def test_use_group_admits_a_copy_of_the_group_but_not_of_the_label(use):
    assert read_sample(X.assign(copy=A), A, y, use_group=use).counts.n_rows == N
    with pytest.raises(ff.InputError, match=r"label.*'copy'"):
        read_sample(X.assign(copy=y), A, y, use_group=use)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("between", "copied"), [(24, True), (25, False)])
def test_no_order_of_the_rows_hides_a_blurred_copy(form, between, copied):
    # The rows between the two ends are all among those that are looked at first.
    group = ROW // 8 % 2
    values = group - 0.9 + ROW / 1e5
    values[: 8 * between : 8] = -0.4
    refused = pytest.raises(ff.InputError, match=r"group.*'x1'")
    with refused if copied else nullcontext():
        read_sample(form(np.column_stack([X["debt"], values])), group, y)


def test_a_copy_that_around_excludes_is_not_read():
    table, kind = X.assign(s=BAYES, copy=A), ff.Around("s", exclude=["copy"])
    policy = ff.solve_policy(table, A, y, min_ratio=0.8, hypothesis=kind)
    np.testing.assert_array_equal(policy.margin(table), policy.margin(table.assign(copy=1 - A)))
    with pytest.raises(ff.InputError, match=r"group.*'copy'"):
        ff.solve_policy(table, A, y, min_ratio=0.8, hypothesis=kind, payoffs=("copy", -1))


def test_strong_predictors_and_proxies_are_no_copies():
    wrong = ROW % 20 == 0
    table = X.assign(test=y ^ wrong, hint=A ^ wrong, age=20 + 30 * A + ROW % 30)
    assert len(read_sample(table, A, y).encoder.columns) == 5
    assert len(read_sample(*ff.datasets.load_adult(group=["race", "sex"])).counts.groups) == 10


@pytest.mark.parametrize("seed", range(5))
def test_a_few_rows_of_a_very_rare_level_make_no_copy(seed):
    # Such rows are encoded as the column's average, and so have a part in every level's feature.
    table, race, income = ff.datasets.load_adult(group="race", raw=True)
    rows = table.sample(1000, random_state=seed).index
    sample = read_sample(table.loc[rows], race[rows], income[rows])
    assert any(column.seldom for column in sample.encoder.columns)


def test_a_very_rare_level_hides_no_copy():
    title = np.array(["Mrs", "Miss", "Mr", "Sir"])[2 * A + ROW % 2]
    with pytest.raises(ff.InputError, match=r"group.*'title'"):
        read_sample(X.assign(title=np.where(ROW < 9, "Dr", title)), A, y)


@pytest.mark.parametrize(("n", "rare"), [(8, 4), (16, 8), (40, 2), (500, 1)])
def test_few_rows_make_no_copy_by_luck(n, rare):
    rng = np.random.default_rng(n)
    flags, group = rng.random((n, 500)) < rare / n, np.arange(n) < rare
    assert read_sample(flags, group, np.arange(n) % 2).counts.n_rows == n


@pytest.mark.parametrize(
    "name", ["default", "isFraud", "BAD", "SeriousDlqin2yrs", "two_year_recid", "Charged Off"]
)
def test_a_harm_needs_its_good_value(name):
    label = pd.Series(y, name=name)
    with pytest.raises(ff.InputError, match=rf"{name}.*pos_label=0"):
        ff.evaluate(BAYES, A, label)
    with pytest.raises(ff.InputError, match=name):
        ff.solve_policy(X, A, label, min_ratio=0.8)
    assert [read_sample(X, A, label, pos_label=v).counts.labels[1] for v in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    "name", ["badge", "no_default", "nonFraud", "never_late", "default_free", "plate", "repaid"]
)
def test_an_innocent_name_needs_none(name):
    assert read_sample(X, A, pd.Series(y, name=name)).counts.labels == (0, 1)


def test_probabilities_may_be_rounded_but_not_lack_a_group():
    exact = np.random.default_rng(0).dirichlet(np.ones(6), N)
    rounded = exact.round(2)
    assert np.abs(rounded.sum(axis=1) - 1).max() > 0.015
    shares = ff.evaluate(BAYES, ff.GroupProbabilities(rounded), y).by_group["share"]
    np.testing.assert_allclose(shares, exact.mean(axis=0), atol=5e-4)
    with pytest.raises(ff.InputError, match="sum to 1"):
        ff.evaluate(BAYES, ff.GroupProbabilities(rounded[:, 1:]), y)


@pytest.mark.parametrize(("limit", "cores"), [("", 8), ("3", 3)])
def test_the_cores_are_used_where_no_blas_is_seen(monkeypatch, limit, cores):
    unseen = passes.ThreadpoolController().select(user_api="none")
    monkeypatch.setattr(passes, "_blas", lambda: unseen)
    monkeypatch.setattr(passes.os, "cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    with passes.threads_over_parts():
        assert cores == passes._CORES.count
