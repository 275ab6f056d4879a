"""Policies on more rows than are drawn. Every figure is recomputed from the decisions."""

import numpy as np
import pytest
from scipy.optimize import linprog

import fairfront as ff
from fairfront.data.sample import Block, read_sample
from fairfront.policy.applicants import Facts, PolicyRows
from fairfront.policy.terms import Amounts
from tests.test_policy import AROUND, codes, people, rates, ratio, solve

dd = pytest.importorskip("dask.dataframe")
CLASSES = pytest.mark.parametrize("hypothesis", [AROUND, "logistic"], ids=["around", "logistic"])


@pytest.fixture(autouse=True)
def small_draws(monkeypatch):
    monkeypatch.setattr("fairfront.data.sampling.MOST_ROWS", 1500)


def on_dask(X, A, y, **options):
    table = dd.from_pandas(X.assign(A=A, y=y), npartitions=2)
    return solve(table[list(X.columns)], table["A"], table["y"], **options)


def optimum(X, A, approval_rate=None, cost=None, budget=None):
    """The most that any selection of all the rows is worth at a ratio of 0.8."""
    a, b = ((g == A) / np.mean(g == A) for g in "ab")
    rows, ends = [0.8 * a - b, 0.8 * b - a], [0, 0]
    if cost:
        rows, ends = [*rows, X[cost]], [*ends, budget]
    fixed = {"A_eq": [np.ones(len(X))], "b_eq": [approval_rate * len(X)]} if approval_rate else {}
    return -linprog(1 - 2 * X["s"], rows, ends, bounds=(0, 1), **fixed).fun / len(X)


@pytest.mark.parametrize("hypothesis", [AROUND, "boosted"], ids=["around", "boosted"])
def test_rows_that_fit_in_the_draw_give_the_policy_of_rows_in_memory(hypothesis):
    X, A, y = people(1200)
    options = {"min_ratio": 0.8, "hypothesis": hypothesis, "approval_rate": 0.4}
    found, local = on_dask(X, A, y, **options), solve(X, A, y, **options)
    assert np.array_equal(found.decide(dd.from_pandas(X, npartitions=3)).compute(), local.decide(X))
    for figure in "ratio", "realised_value", "upper_bound":
        assert getattr(found, figure) == pytest.approx(getattr(local, figure))
    assert codes(found) == codes(local)


def test_a_blank_label_names_the_option_that_keeps_its_row():
    X, A, y = people(300)
    with pytest.raises(ff.InputError, match=r"row 7\b.*missing_labels"):
        on_dask(X, A, np.where(X.index == 7, np.nan, y), min_ratio=0.8, hypothesis=AROUND)


def test_figures_are_of_all_rows():
    X, A, y = people(6000)
    options = {"min_ratio": 0.8, "hypothesis": AROUND}
    found = on_dask(X, A, y, **options)
    assert "policy_subsample" in codes(found)
    assert 0.8 <= found.ratio == pytest.approx(ratio(found.decide(X), A))
    exact = optimum(X, A)
    assert exact - 1e-8 <= found.upper_bound < 1.005 * exact


@CLASSES
@pytest.mark.parametrize("terms", [{"approval_rate": 0.3}, {"cost": "amount", "budget": 9000}])
@pytest.mark.parametrize("confidence", [None, 0.9])
def test_a_limit_is_met_to_within_a_row_on_all_rows(terms, hypothesis, confidence):
    X, A, y = people(6000)
    found = on_dask(X, A, y, min_ratio=0.6, hypothesis=hypothesis, confidence=confidence, **terms)
    approved = found.decide(X)
    if "budget" in terms:
        assert 9000 - X.amount.max() < X.amount[approved].sum() <= 9000
    else:
        assert approved.sum() == 1800
    assert ratio(approved, A) >= 0.6
    assert "ties_at_cut" not in codes(found)


def test_a_rate_too_small_for_the_draw_to_see_is_kept():
    X, A, y = people(20_000)
    found = on_dask(X, A, y, max_gap=0.01, hypothesis=AROUND, approval_rate=0.0003)
    assert found.decide(X).sum() == 6


@pytest.mark.parametrize("rate", [None, 0.3])
def test_a_few_very_costly_rows_neither_break_the_budget_nor_waste_it(rate):
    X, A, y = people(6000)
    X["amount"] = np.exp(2 * np.random.default_rng(2).normal(size=len(X)))
    budget = 0.1 * X.amount.sum()
    options = {"min_ratio": 0.8, "hypothesis": AROUND, "cost": "amount", "budget": budget}
    found = on_dask(X, A, y, approval_rate=rate, **options)
    approved = found.decide(X)
    assert 0.9 * budget < X.amount[approved].sum() <= budget
    assert rate is None or approved.sum() == 1800
    assert found.value > 0.97 * solve(X, A, y, approval_rate=rate, **options).value


def test_tied_rows_are_decided_alike_on_all_rows():
    X, A, y = people(6000)
    X = X[["s"]].round(1).clip(0.1, 0.9)
    found = on_dask(X, A, y, max_gap=1, hypothesis=AROUND, approval_rate=0.3)
    from_top = X.s.value_counts().sort_index(ascending=False).cumsum()
    assert found.decide(X).sum() == from_top[from_top <= 1800].max() < 1750
    assert "ties_at_cut" in codes(found)


@CLASSES
def test_a_rare_group_gets_its_share(hypothesis):
    X, A, y = people(30_000)
    A[:40] = "c"
    found = on_dask(X, A, y, min_ratio=0.5, hypothesis=hypothesis)
    assert 0.5 <= found.ratio == pytest.approx(ratio(found.decide(X), A))


def test_ties_are_broken_as_finely_as_in_memory():
    X, A, y = people(12_000)
    X["s"] = X.s.round(1).clip(0.1, 0.9)
    found = on_dask(X, A, y, max_gap=0.9, hypothesis=AROUND, cost=1, budget=3000)
    assert 2995 <= found.decide(X).sum() <= 3000
    assert "ties_at_cut" not in codes(found)


def test_the_draw_holds_rare_groups_and_heavy_rows_and_stands_for_the_rest():
    X, A, y = people(6000)
    A[:40] = "c"
    weight = np.where(np.arange(len(X)) % 100, 1.0, 100.0)
    sample = read_sample(dd.from_pandas(X, npartitions=1), A, y, sample_weight=weight)
    drawn = Block.stack(*PolicyRows.of(sample, Facts(Amounts()), seed=0).local.blocks())
    heavy = drawn.index % 100 == 0
    assert heavy.sum() == 60
    assert (drawn.index < 40).sum() == 40
    assert drawn.weight[heavy].sum() == pytest.approx(6000 / weight.sum(), abs=0.02)
    assert len(drawn.index) <= 1500


@pytest.mark.parametrize("seed", range(3))
def test_a_target_tighter_than_the_error_of_the_draw_is_reached(seed):
    X, A, y = people(12_000, seed=seed)
    found = on_dask(X, A, y, max_gap=0.004, hypothesis=AROUND)
    assert np.ptp(rates(found.decide(X), A)) <= 0.004


@pytest.mark.parametrize("seed", range(3))
def test_the_bound_stays_of_use_when_the_terms_are_out_of_reach_on_the_draw(seed):
    X, A, y = people(12_000)
    terms = {
        "approval_rate": 0.3,
        "cost": "amount",
        "budget": 1.01 * X.amount.nsmallest(3600).sum(),
    }
    found = on_dask(X, A, y, min_ratio=0.8, hypothesis=AROUND, seed=seed, **terms)
    exact = optimum(X, A, **terms)
    assert exact - 1e-8 <= found.upper_bound < 1.5 * exact


def test_the_bound_holds_under_a_budget_alone():
    X, A, y = people(12_000)
    options = {"min_ratio": 0.8, "hypothesis": "logistic", "cost": "amount", "budget": 6000}
    found = on_dask(X, A, y, **options)
    assert found.value <= found.upper_bound
    # The chances are fitted on the draw, so they differ a little.
    assert found.upper_bound == pytest.approx(optimum(X, A, None, "amount", 6000), rel=0.1)
