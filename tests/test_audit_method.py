"""The audit's search and bounds, each by a second route."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

import fairfront as ff
from fairfront.data.sample import read_sample
from fairfront.data.sampling import make_folds
from fairfront.evaluation.correction import Corrector, Recipe, Trial
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.intervals import Estimate, Means, PairedComparison, paired_means
from tests import oracles


def search(s, X, A, y, notion="equal_opportunity", weight=None, folds=None):
    sample = read_sample(X, A, y, sample_weight=weight)
    gaps = Gaps.checked(notion, sample.counts)
    folds = make_folds(sample, gaps.cohorts, 5, 0) if folds is None else folds
    return Corrector(sample, s, folds, gaps, ff.SquaredLoss())


@pytest.mark.parametrize("flip", [False, True])
def test_the_bound_is_the_textbook_formula(flip):
    X, A, y, s = ff.datasets.make_synthetic(20_000)
    A = A ^ flip
    table = ff.audit(s, X, A, y).candidates
    high, low = ((y == 1) & (group == A) for group in (1 ^ flip, 0 ^ flip))
    eta, z = min(high.mean(), low.mean()), 2.128

    def gap(v):
        se = np.sqrt(v[high].var(ddof=1) / high.sum() + v[low].var(ddof=1) / low.sum())
        return v[high].mean() - v[low].mean(), se

    trial = Trial.cross_fitted(search(s, X, A, y))
    for h, fits, (_, row) in zip(trial.held_out, trial.fits, table.iterrows(), strict=True):
        extra, losses = (h - y) ** 2 - (s - y) ** 2, (fits - y) ** 2
        # The jackknife over the folds' fits, for the covariance between folds.
        shared = np.linalg.norm([gap(v)[1] for v in fits - fits.mean(axis=0)])
        left, fall, over = ((v, np.hypot(se, shared)) for v, se in map(gap, (h, s - h, s + h)))
        cost = extra.mean(), np.linalg.norm(stats.sem([extra, *losses - losses.mean(0)], axis=1))
        for name, (value, se) in {"imbalance": left, "gain": fall, "cost": cost}.items():
            assert row[name] == pytest.approx(value)
            # Student's quantile and the borrowed rows each widen these by under 0.1% here.
            assert row[f"{name}_high"] - value == pytest.approx(1.96 * se, rel=2e-3)
            assert value - row[f"{name}_low"] == pytest.approx(1.96 * se, rel=2e-3)
        g, k = min(value - z * se for value, se in (fall, over)), cost[0] + z * cost[1]
        assert row["gamma_lower_bound"] == pytest.approx(eta * g**2 / (2 * k), rel=2e-3)


def test_the_cost_of_refitting_noise_has_its_stated_error():
    """With nothing to learn, half of the variance lies between the folds."""
    rng, errors = np.random.default_rng(0), []
    for _ in range(150):
        X, A, y = rng.normal(size=(300, 8)), rng.integers(2, size=300), rng.integers(2, size=300)
        corrector = search(0.5 + 1e-6 * A, X, A, y, "demographic_parity", None, np.arange(300) % 5)
        corrector.fit = partial(corrector.fit, recipes=[Recipe("refit", -1e9, refits=True)])
        trial = Trial.cross_fitted(corrector)
        cost = trial.comparison(0).cost
        errors.append((cost.value - np.mean((trial.fits - 0.5) ** 2), cost.se))
    error, stated = np.sqrt(np.mean(np.square(errors), axis=0))
    assert 0.85 < error / stated < 1.15


def test_no_held_out_score_depends_on_its_own_fold():
    X, A, y, s = ff.datasets.make_synthetic(1000)
    folds = np.arange(1000) % 5
    own = folds == 2
    first = Trial.cross_fitted(search(s, X, A, y, folds=folds)).held_out
    second = Trial.cross_fitted(search(s, X, A ^ own, y ^ own, folds=folds)).held_out
    np.testing.assert_allclose(first[:, own], second[:, own], rtol=1e-12)
    assert (np.abs(first - second)[:, ~own].max(axis=1) > 1e-3).all()


@pytest.mark.parametrize(
    ("notion", "n_groups"), [("equal_opportunity", 2), ("equalized_odds", 2), ("equalized_odds", 4)]
)
def test_each_step_is_the_cheapest_and_reaches_its_target(notion, n_groups):
    X, A, y, s = ff.datasets.make_synthetic(2000, n_groups=n_groups)
    X[:, 1] += 0.5 * (A == 1)
    weight = np.random.default_rng(0).uniform(0.2, 2, len(y))
    corrector = search(s, X, A, y, notion, weight)
    C, _ = oracles.contrasts(A, y, notion, weight)
    share, slope, gap = weight / weight.sum(), s * (1 - s), np.abs(C @ s).max()
    D = np.column_stack([X, logit(s)])
    D -= share @ D
    D = np.column_stack([np.ones(len(y)), D / np.sqrt(share @ D**2)])
    ridge = 50 * (share @ share) * (share @ slope**2)
    corrections = corrector.fit(None)
    for kept, correction in zip((0.9, 0.5), corrections, strict=False):
        w = cp.Variable(D.shape[1])
        change = (slope[:, None] * D) @ w
        cost = share @ cp.square(change) + ridge * cp.sum_squares(w)
        within = cp.abs(C @ (s + change)) <= kept * gap
        cp.Problem(cp.Minimize(1e4 * cost), [within]).solve(solver="CLARABEL")
        h = corrector.model(correction).predict_score(X, scores=s)
        np.testing.assert_allclose(h, correction.scores, atol=1e-12)
        ours, theirs = logit(h) - logit(s), D @ w.value
        assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) > 1 - 1e-6
        assert gap - np.abs(C @ h).max() == pytest.approx((1 - kept) * gap, rel=0.02)
    assert np.abs(C @ corrections[2].scores).max() <= 0.52 * gap


def test_the_refit_recovers_most_of_the_lost_accuracy():
    X, A, y, bayes = ff.datasets.make_synthetic(5000)
    s = expit(logit(bayes) + X[:, 0])
    refit = Trial.cross_fitted(search(s, X, A, y)).held_out[2]
    given, best, ours = (oracles.squared_loss(scores, y) for scores in (s, bayes, refit))
    assert ours - best < 0.25 * (given - best)


def test_the_joint_covariance_matches_the_jackknife():
    rng = np.random.default_rng(0)
    X, _, y, s = ff.datasets.make_synthetic(1500)
    P, weight, h = rng.dirichlet([1, 1, 1], 1500), rng.uniform(0.2, 2, 1500), expit(X[:, 0])
    corrector = search(
        s, X, ff.GroupProbabilities(P, estimator="weighted"), y, "equalized_odds", weight
    )
    ours = paired_means(corrector.gaps, corrector.block.cells, s, h)
    mass = np.hstack([P * (weight * (y == label))[:, None] for label in (1, 0)])
    without = np.hstack([(v @ mass - v[:, None] * mass) / (mass.sum(0) - mass) for v in (s, h)])
    expected = np.cov(without.T) * (len(y) - 1) ** 2 / len(y)
    np.testing.assert_allclose(ours.value, without.mean(axis=0), rtol=1e-4)
    # The two differ at order 1 / rows, and a cell has about 400 effective rows.
    np.testing.assert_allclose(ours.covariance, expected, rtol=0.01, atol=1e-12)


def comparison_of(before, after, covariance):
    A, y = np.tile(np.arange(len(before)), 2), np.repeat([0, 1], len(before))
    gaps = Gaps.checked("equal_opportunity", read_sample(0 * y[:, None], A, y).counts)
    free = Estimate.normal(-1.0, 0.0)
    return lambda noise: PairedComparison(
        gaps, Means(np.r_[before, after] + noise, covariance, np.full(len(before), 1e9)), free
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([0, 0.2], [0.2, 0]),  # overshoots to the same size
        ([0] * 8, [0] * 8),  # every gap ties for the widest, at zero
        ([0] * 4 + [0.2] * 4, [0] * 4 + [0.2] * 4),
        ([0] * 4 + [0.2] * 4, [0.1] * 6 + [0, 0.2]),  # another gap becomes the widest
    ],
)
def test_no_gain_is_rarely_mistaken_for_one(before, after):
    size, runs = 2 * len(before), 1500
    comparison, scaling = (
        comparison_of(before, after, 1e-4 * np.eye(size)),
        ff.SquaredLoss().scaling(0.1),
    )
    draws = np.random.default_rng(0).normal(scale=0.01, size=(runs, size))
    alarms = sum(comparison(noise).gamma_lower_bound(scaling, 1) > 0 for noise in draws)
    assert stats.binomtest(alarms, runs, 0.05, alternative="greater").pvalue > 0.01


@pytest.mark.parametrize(("n_groups", "z"), [(2, 1.96), (4, 2.638), (10, 3.261)])
def test_the_gap_must_stand_out_among_all_pairs(n_groups, z):
    last = np.eye(n_groups)[-1] * z * 0.01
    covariance = 1e-4 / 2 * np.eye(2 * n_groups)
    assert comparison_of(1.001 * last, 0 * last, covariance)(0).has_gap
    assert not comparison_of(0.999 * last, 0 * last, covariance)(0).has_gap


def test_a_small_paired_gain_is_shown_though_gaps_tie():
    before = np.array([0, 0, 0.2, 0.2])
    covariance = 1e-4 * np.kron(np.outer([1, 0.9], [1, 0.9]), np.eye(4))
    low, high = comparison_of(before, 0.9 * before, covariance)(0).gain_interval
    assert 0.015 < low < 0.02 < high < 0.025


def test_five_people_who_agree_by_luck_raise_few_alarms():
    rng, alarms, runs = np.random.default_rng(0), 0, 100
    A, y = np.repeat([0, 1], [400, 10]), np.arange(410) % 2
    for _ in range(runs):
        corrector = search(1.0 * (rng.random(410) < 0.75), rng.normal(size=(410, 1)), A, y)
        alarms += Trial.cross_fitted(corrector).judge()[0].gamma_lower_bound.max() > 0
    assert alarms <= 0.05 * runs
