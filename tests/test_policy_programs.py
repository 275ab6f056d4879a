"""The parts of a policy, each against a plainer route to the same number."""

from bisect import bisect_left
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from scipy.optimize import linprog
from scipy.special import expit
from scipy.stats import binom

import fairfront as ff
from benchmarks import policy_exhaustive
from fairfront.metrics.intervals import Means
from fairfront.policy.cutoffs import cut, threshold
from fairfront.policy.program import Selection, solve_selection
from fairfront.policy.terms import Parity, Prices, Terms


def row_by_row(weight, payoff, averaging, n_groups, parity, rate, cost, budget):
    """The optimum with a variable for each row and a constraint for each pair of groups."""
    strata = averaging.reshape(-1, n_groups, len(payoff))
    rows = [parity.ratio * high - low for own in strata for high, low in product(own, own)]
    sides = [parity.gap] * len(rows)
    if budget is not None:
        rows, sides = [*rows, weight * cost], [*sides, budget]
    fixed = {} if rate is None else {"A_eq": [weight], "b_eq": [rate]}
    return -linprog(-weight * payoff, rows, sides, bounds=(0, 1), **fixed).fun


@pytest.mark.parametrize(
    ("n_groups", "n_strata", "parity", "rate", "budget"),
    [
        (2, 1, Parity.of_ratio(0.9), None, None),
        (2, 2, Parity(gap=0.02), 0.4, None),
        (5, 1, Parity.of_ratio(0.8), 0.3, 0.2),
        (3, 2, Parity(gap=0.0), None, 0.1),
    ],
)
def test_pooled_program_equals_the_row_by_row_one(n_groups, n_strata, parity, rate, budget):
    rng, n = np.random.default_rng(n_groups), 1200
    cell, weight = rng.integers(n_groups * n_strata, size=n), rng.dirichlet(np.full(n, 3))
    payoff, cost = 1e5 * (rng.normal(size=n) + cell / n_groups - 0.5), rng.exponential(size=n)
    contrasts = sp.csr_array((1 / np.bincount(cell, weight)[cell], cell, np.arange(n + 1)))
    terms = Terms(approval_rate=rate, budget=budget)
    rows = Selection(weight, payoff, cost, contrasts, n_groups, parity, terms)
    averaging = contrasts.T.toarray() * weight
    best = row_by_row(weight, payoff, averaging, n_groups, parity, rate, cost, budget)
    prices = solve_selection(rows, Prices(np.zeros(n_groups * n_strata)))
    assert rows.bound(prices) == pytest.approx(best, rel=1e-6)
    for _ in range(20):
        other = prices.multipliers + 1e3 * rng.normal(size=n_groups * n_strata)
        assert rows.bound(Prices(other, prices.approval, prices.spending)) >= best


@pytest.mark.parametrize("n", [7, 1999, 30_000])
@pytest.mark.parametrize("levels", [3, 200, None])
def test_threshold_takes_the_most_whole_ties_that_fit(n, levels):
    rng = np.random.default_rng(n)
    scores = rng.normal(size=n) if levels is None else rng.integers(levels, size=n) - 1.0
    mass = rng.exponential(size=n) ** 4
    by_score = pd.Series(mass).groupby(scores).sum().iloc[::-1].cumsum()
    for share in (1e-6, 0.03, 0.5, 0.97):
        limit = share * mass.sum()
        fitting = by_score.index[by_score <= limit]
        assert np.array_equal(scores > threshold(scores, mass, limit), np.isin(scores, fitting))


@pytest.mark.parametrize("rate", [None, 0.3])
def test_a_priced_budget_is_within_two_rows_of_the_linear_program(rate):
    rng, n = np.random.default_rng(0), 1500
    cost, weight = rng.exponential(size=n) * (rng.random(n) > 0.05), np.full(n, 1 / n)
    payoff = cost * rng.normal(size=n) + 0.1 * rng.normal(size=n)
    approval, spending = cut(
        payoff, weight, cost, Terms(approval_rate=rate, budget=0.2), prices_cost=True
    )
    chosen = payoff - spending * cost > approval
    fixed = {} if rate is None else {"A_eq": [weight], "b_eq": [rate]}
    program = linprog(-weight * payoff, [weight * cost], [0.2], bounds=(0, 1), **fixed)
    assert (weight * cost) @ chosen <= 0.2
    assert rate is None or chosen.mean() == rate
    assert np.sum(chosen != (program.x > 0.5)) <= 2
    assert spending == pytest.approx(-program.ineqlin.marginals[0], rel=0.01)


@pytest.mark.parametrize(
    ("rate", "rows"), [(0.3, (500, 2000)), (0.8, (400, 60)), (0.1, (3000, 3000))]
)
def test_the_bound_passes_a_rule_on_the_limit_about_one_time_in_twenty(rate, rows):
    """Exactly, by adding up the binomial chances of every pair of counts that passes."""
    rows = np.array(rows, dtype=float)
    low_counts = range(round(rows[0] * rate))
    highs = np.arange(*binom.ppf([1e-4, 1 - 1e-4], rows[1], rate) + np.array([0, 1]))

    def passes(high, low):
        seen = np.array([low, high]) / rows
        means = Means(seen, np.diag(seen * (1 - seen) / (rows - 1)), rows)
        return Parity.of_ratio(0.8).least_slack(means, 2, 0.95) >= 0

    least = [bisect_left(low_counts, True, key=partial(passes, high)) for high in highs]
    passing = binom.sf(np.array(least) - 1, rows[0], 0.8 * rate)
    assert 0.04 < binom.pmf(highs, rows[1], rate) @ passing < 0.055


@pytest.mark.parametrize("seed", range(8))
def test_exhaustive_search_agrees(seed):
    assert policy_exhaustive.check(seed).failures == ()


def test_upper_bound_is_the_row_by_row_program_with_the_true_groups():
    rng, n = np.random.default_rng(1), 900
    group, x = rng.integers(3, size=n), rng.normal(size=n)
    X = pd.DataFrame({"proxy": group + 0.4 * rng.normal(size=n), "s": expit(x + 0.6 * group - 0.5)})
    X["amount"] = rng.uniform(1, 9, n)
    y, weight = rng.random(n) < X["s"], rng.integers(1, 4, n)
    policy = ff.solve_policy(
        X, group, y, max_gap=0.1, notion="equal_opportunity", hypothesis=ff.Around("s"),
        payoffs=("amount", -6), cost="amount", budget=3000, sample_weight=weight,
    )  # fmt: skip
    cells = np.array([weight * y * (group == g) for g in range(3)])
    payoff = (X["s"] * X["amount"] - 6 * (1 - X["s"])).to_numpy()
    best = row_by_row(
        weight / weight.sum(), payoff, cells / cells.sum(axis=1, keepdims=True), 3,
        Parity(gap=0.1), None, X["amount"].to_numpy(), 3000 / weight.sum(),
    )  # fmt: skip
    assert policy.upper_bound == pytest.approx(best, rel=1e-6)
    assert 0.97 * best < policy.value <= policy.upper_bound
