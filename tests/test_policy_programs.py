"""The parts of a policy, each against a plainer route to the same number."""

import numpy as np
import pytest
from scipy import sparse as sp
from scipy.optimize import approx_fprime, linprog
from scipy.special import expit

from benchmarks import policy_exhaustive
from fairfront.policy.directions import clear_signs
from fairfront.policy.selection import Rankings, Selection, ledger
from fairfront.policy.terms import Limits


@pytest.mark.parametrize(
    ("n_groups", "ratio", "gap", "rate", "most"),
    [(2, 0.9, 0, None, []), (2, 1, 0.02, 0.4, []), (5, 0.8, 0, 0.3, [0.2, 0.25])],
)
def test_the_bound_is_the_optimum_of_the_row_by_row_program(n_groups, ratio, gap, rate, most):
    rng, n = np.random.default_rng(n_groups), 600
    group, weight = rng.integers(n_groups, size=n), rng.dirichlet(np.full(n, 3))
    payoff = 1e5 * (rng.normal(size=n) + group / n_groups - 0.5)
    use, rates = rng.exponential(size=(len(most), n)), np.eye(n_groups)[:, group] * weight
    rates /= rates.sum(axis=1, keepdims=True)
    low, high = np.nonzero(1 - np.eye(n_groups))
    limits, one = Limits(low, high, np.full(len(low), ratio), np.full(len(low), gap)), np.ones(1)
    people = weight, payoff, sp.csr_array(rates), limits, use, np.array(most), rate
    bound = Selection(Rankings(one, 0 * one, np.inf * one), payoff[:, None], *people).duals
    rows, ends = np.vstack([ratio * rates[high] - rates[low], use * weight]), [*limits.gap, *most]
    fixed = {} if rate is None else {"A_eq": [weight], "b_eq": [rate]}
    best = -linprog(-weight * payoff, rows, ends, bounds=(0, 1), **fixed).fun
    surplus = bound.surplus(ledger(weight, payoff, use, sp.csr_array(rates)))
    assert surplus + bound.allowance == pytest.approx(best, rel=1e-6)


def test_errors_and_slopes_of_the_slacks_agree_with_row_by_row_sums():
    rng, n = np.random.default_rng(0), 300
    index, shares = rng.normal(size=n), rng.dirichlet(np.full(3, 0.5), n).T
    shares /= shares.sum(axis=1, keepdims=True)
    ends = np.array([0.8, 1, 0.9]), np.array([0, 0.05, 0])
    limits, one = Limits(np.array([0, 1, 2]), np.array([1, 2, 0]), *ends), np.ones(1)
    people = np.full(n, 1 / n), index, sp.csr_array(shares), limits, np.zeros((0, n)), np.zeros(0)
    rule = Selection(Rankings(one, one, one), index[:, None], *people).measure(one, 0.7)
    by_rate = shares * ((index > 0.7) - rule.rates[:, None])
    influence = by_rate[limits.low] - limits.ratio[:, None] * by_rate[limits.high]
    unseen = 2 * (shares**2).sum(axis=1) ** 2
    variance = (influence**2).sum(axis=1) + unseen[limits.low]
    variance += limits.ratio**2 * unseen[limits.high]
    assert np.allclose(rule.error * limits.unit(rule.rates), np.sqrt(variance))
    assert np.allclose(rule.skew, (influence**3).sum(axis=1) / variance**1.5)
    assert np.allclose(limits.gradient(rule.rates), approx_fprime(rule.rates, limits.slack))


def test_trends_have_a_direction_and_noise_and_turns_have_none():
    rng, n = np.random.default_rng(0), 4000
    rising, falling, noise, turning = rng.normal(size=(4, n))
    years = rng.integers(4, size=n)  # the one-hot columns say the same
    label = rng.random(n) < expit(rising - (falling > 0) - turning**2 / 2 + years / 2)
    X = np.column_stack([rising, falling, noise, turning, years, np.eye(4)[years]])
    signs, turns = clear_signs(
        X, np.minimum(np.arange(9), 5), np.arange(5), 1.0 * label, np.ones(n)
    )
    assert (signs * ~turns).tolist() == [1, -1, 0, 0, 1]


def test_no_selection_of_a_dozen_rows_beats_the_bound_and_no_column_beats_the_policy():
    checks = [policy_exhaustive.check(seed) for seed in range(8)]
    assert [failure for check in checks for failure in check.failures] == []
    assert sum(check.feasible for check in checks) >= 4
