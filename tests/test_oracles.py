"""The solver's numbers, against routes that share nothing with it."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LinearRegression

import fairfront as ff
from benchmarks.speed import newton
from fairfront.data.sample import read_sample
from fairfront.frontier.solve import Options
from fairfront.metrics.gaps import Gaps
from fairfront.models.base import Problem
from fairfront.solvers.backend import Solvers
from fairfront.solvers.target import Target
from tests.oracles import STRATA, contrasts, log_loss, row_by_row, squared_loss

X, A, Y, _ = ff.datasets.make_synthetic(400, 3)
C, ETA = contrasts(A, Y)
C = -C  # group 1 is scored higher


def program(hypothesis, notion="equal_opportunity", solver=None):
    options, sample = Options.read(hypothesis, None, notion), read_sample(X, A, Y)
    gaps = Gaps.checked(notion, sample.counts)
    made = options.hypothesis.start(Problem(sample, gaps, options.loss, Solvers(solver), 1e-4))
    made.baseline()
    return made


@pytest.mark.parametrize("notion", STRATA)
@pytest.mark.parametrize("groups", ["two", "four", "probabilities"])
def test_linear_points_match_the_row_by_row_program(notion, groups):
    X, A, y, _ = ff.datasets.make_synthetic(300, 4, n_groups=4 if groups == "four" else 2, seed=3)
    rng = np.random.default_rng(0)
    weight = rng.integers(0, 4, len(y))
    if groups == "probabilities":
        A = 0.6 * np.eye(2)[A] + 0.4 * rng.dirichlet([1, 1], len(y))
    given = ff.GroupProbabilities(A, estimator="weighted") if A.ndim == 2 else A
    frontier = ff.trace_frontier(X, given, y, 6, notion=notion, sample_weight=weight)
    C, _ = contrasts(A, y, notion, weight)
    sign = np.sign(C @ frontier.baseline.model.predict_score(X))
    C = sign * C if len(C) == 1 else np.vstack([C, -C])
    assert len(frontier.points) == 6
    for point in frontier.points:
        expected = row_by_row(X, y, C, point.imbalance, weight=weight)
        assert point.loss == pytest.approx(expected, abs=1e-8)


def four_groups(notion):
    X, A, y, _ = ff.datasets.make_synthetic(400, 3, n_groups=4)
    weight = np.random.default_rng(0).integers(1, 4, 400)
    C, _ = contrasts(A, y, notion, weight)
    return X, A, y, weight, np.vstack([C, -C])


@pytest.mark.parametrize("notion", STRATA)
def test_tabular_points_match_the_row_by_row_program(notion):
    X, A, y, weight, C = four_groups(notion)
    cells = np.sign(X[:, :2])
    _, codes = np.unique(np.column_stack([cells, A]), axis=0, return_inverse=True)
    options = {"hypothesis": ff.Tabular(), "notion": notion, "sample_weight": weight}
    for point in ff.trace_frontier(cells, A, y, 4, **options).points:
        expected = row_by_row(np.eye(16)[codes], y, C, point.imbalance, weight=weight)
        assert point.loss == pytest.approx(expected, abs=1e-8)
    assert point.model.predict_score([[7, 7]], [0]) == pytest.approx(np.average(y, weights=weight))


@pytest.mark.parametrize("notion", STRATA)
def test_mixture_points_match_the_row_by_row_program(notion):
    X, A, y, weight, C = four_groups(notion)
    scores = np.column_stack([expit(X * [1, -1, 1]), np.full(400, 0.5)])

    def simplex(coef, intercept, _):
        return [coef >= 0, sum(coef) == 1, intercept == 0]

    options = {"hypothesis": ff.Mixture(), "notion": notion, "sample_weight": weight}
    for point in ff.trace_frontier(scores, A, y, 4, **options).points:
        expected = row_by_row(scores, y, C, point.imbalance + 1e-10, weight=weight, limits=simplex)
        assert point.loss == pytest.approx(expected, abs=1e-8)
        assert point.model.coef.min() >= 0
        assert point.model.coef.sum() == pytest.approx(1, abs=1e-9)


def test_a_mixture_that_cannot_balance_gives_its_least_imbalanced_member():
    scores = np.column_stack([expit(X[:, 0] - X[:, 1]), expit(X[:, 0] / 3)])
    result = ff.solve_gamma_fair(scores, A, Y, 0, hypothesis=ff.Mixture())
    assert result.imbalance == pytest.approx((C @ scores).min(), abs=1e-6)
    assert result.notes[0].code == "balance_out_of_reach"


@pytest.mark.parametrize("use_group", ["intercept", "interactions"])
def test_using_the_group_is_adding_its_columns(use_group):
    extra = A[:, None] * (np.column_stack([np.ones(400), X]) if use_group == "interactions" else 1)
    result = ff.solve_gamma_fair(X, A, Y, 0, hypothesis=ff.Linear(use_group=use_group))
    assert result.loss == pytest.approx(row_by_row(np.hstack([X, extra]), Y, C, 0), abs=1e-8)
    assert squared_loss(result.model.predict_score(X, A), Y) == pytest.approx(result.loss)


def test_the_unbounded_frontier_is_the_parabola():
    Z = np.column_stack([np.ones(400), X])
    fit = LinearRegression().fit(X, Y).predict(X)
    top, least = (C @ fit).item(), squared_loss(fit, Y)
    kappa = (C @ Z @ np.linalg.solve(Z.T @ Z / 400, (C @ Z).T)).item()
    unbounded, turn = ff.Linear(bounded=False), kappa * ETA / 2
    frontier = ff.trace_frontier(X, A, Y, hypothesis=unbounded)
    for point in frontier.points:
        assert point.loss == pytest.approx(least + (top - point.imbalance) ** 2 / kappa, rel=1e-9)
        assert point.multiplier == pytest.approx(
            2 * (top - point.imbalance) / kappa, rel=1e-6, abs=1e-9
        )
    assert frontier.effective_unfairness == pytest.approx(turn, rel=1e-4)

    def gap(gamma, gain):
        return ff.solve_gamma_fair(X, A, Y, gamma, hypothesis=unbounded, gain=gain).imbalance

    assert gap(0.999 * turn, "directed") == pytest.approx(0, abs=1e-9)
    assert gap(1.001 * turn, "directed") == pytest.approx(top)
    assert frontier.select(frontier.effective_unfairness).imbalance == pytest.approx(top)
    assert gap(turn / 3, "absolute") == pytest.approx(top / 2, abs=2e-4)


def test_the_accurate_end_is_scikit_learns_fit():
    weight = np.random.default_rng(0).exponential(size=400)
    fit = newton(tol=1e-12).fit(X, Y, weight)
    model = ff.solve_gamma_fair(X, A, Y, np.inf, hypothesis="logistic", sample_weight=weight).model
    np.testing.assert_allclose(model.coef, fit.coef_[0], atol=1e-5)
    assert model.intercept == pytest.approx(fit.intercept_[0], abs=1e-5)


@pytest.mark.parametrize(("name", "loss"), [("log", log_loss), ("squared", squared_loss)])
@pytest.mark.parametrize("notion", ["equal_opportunity", "equalized_odds"])
def test_logistic_points_match_a_general_optimiser(name, loss, notion):
    C, _ = contrasts(A, Y, notion)
    C = np.vstack([C, -C])
    options = {"hypothesis": "logistic", "loss": name, "notion": notion, "gain": "absolute"}
    for point in ff.trace_frontier(X, A, Y, 4, **options).points:
        found = minimize(
            lambda w: loss(expit(X @ w[1:] + w[0]), Y),
            np.zeros(4),
            method="SLSQP",
            constraints={
                "type": "ineq",
                "fun": lambda w, t=point.imbalance: abs(t) - C @ expit(X @ w[1:] + w[0]),
            },
            options={"ftol": 1e-13, "maxiter": 500},
        )
        assert point.loss == pytest.approx(found.fun, abs=1e-7)


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
@pytest.mark.parametrize("gain", ["directed", "absolute"])
def test_no_model_on_a_grid_beats_the_frontier_or_the_certificate(hypothesis, gain):
    x, y = X[:120, 0], Y[:120]
    C, eta = contrasts(A[:120], y)
    if hypothesis == "linear":
        ends = np.linspace(0, 1, 301)  # the scores of the lowest and the highest x
        low, high = (grid.reshape(-1, 1) for grid in np.meshgrid(ends, ends))
        scores = low + (high - low) * (x - x.min()) / np.ptp(x)
    else:
        b, w = (grid.reshape(-1, 1) for grid in np.meshgrid(*[np.linspace(-3, 3, 301)] * 2))
        scores = expit(b + w * x)
    loss, rate = (squared_loss, 2) if hypothesis == "linear" else (log_loss, 1)
    losses, gaps = loss(scores, y), scores @ -C[0]
    options = {"hypothesis": hypothesis, "gain": gain}
    frontier = ff.trace_frontier(x, A[:120], y, 12, **options)
    for point in frontier.points:
        assert losses[gaps <= point.imbalance].min(initial=np.inf) >= point.loss - 1e-8
    gamma = 0.7 * frontier.effective_unfairness
    result = ff.solve_gamma_fair(x, A[:120], y, gamma, **options)
    assert 0 < result.imbalance < result.baseline.imbalance
    gained = result.imbalance - (gaps if gain == "directed" else np.abs(gaps))
    excess = gained - np.sqrt(rate * gamma * (losses - result.loss).clip(0) / eta)
    assert -2e-3 < excess.max() <= result.certificate.max_violation


@pytest.mark.parametrize("notion", ["equal_opportunity", "equalized_odds"])
@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
def test_weighted_and_constrained_programs_agree(hypothesis, notion):
    (constrained,) = program(hypothesis, notion).solve_all([Target(0.02, 100.0)])
    (weighted,) = program(hypothesis, notion).solve_all([Target(multiplier=constrained.multiplier)])
    assert constrained.imbalance == pytest.approx(0.02, abs=1e-5)
    assert weighted.imbalance == pytest.approx(0.02, abs=1e-4)
    moved = constrained.multiplier * (constrained.imbalance - weighted.imbalance)
    assert weighted.loss == pytest.approx(constrained.loss + moved, abs=2e-8)


@pytest.mark.parametrize(
    "hypothesis", ["linear", ff.Logistic(max_norm=2)], ids=["linear", "logistic"]
)
def test_every_program_is_dpp(hypothesis, monkeypatch):
    compiled, compile_problem = {}, cp.Problem.get_problem_data

    def record(problem, *args, **kwargs):
        compiled[id(problem)] = problem
        return compile_problem(problem, *args, **kwargs)

    monkeypatch.setattr(cp.Problem, "get_problem_data", record)
    made = program(hypothesis, solver="CLARABEL")
    # The most accurate, the weighted, the constrained and the balanced program.
    for target in (Target(), Target(multiplier=0.01), Target(0.02, 100.0), Target(0.0, 100.0)):
        compiled.clear()
        made.solve_all([target])
        assert compiled
        assert all(problem.is_dpp() for problem in compiled.values())


def test_the_envelope_lies_under_every_logistic_model():
    made = program("logistic")
    points = made.solve_all([Target(multiplier=price) for price in (1.2 * ETA, 3 * ETA, 10 * ETA)])
    rng = np.random.default_rng(0)
    for point, line in zip(points, made.lower_bounds.supports(points), strict=True):
        own = np.append(point.model.intercept, point.model.coef)
        w = own + rng.normal(size=(5000, 4)) * 10 ** rng.uniform(-3, 1, (5000, 1))
        scores = expit(w[:, :1] + w[:, 1:] @ X.T).clip(1e-15, 1 - 1e-15)
        least = line.loss + line.multiplier * line.imbalance
        assert least <= (log_loss(scores, Y) + line.multiplier * scores @ C[0]).min()
        assert least == pytest.approx(envelope_minimum(line.multiplier), abs=1e-7)


def envelope_minimum(price):
    mu = price * 400 * C[0]
    low = np.where(mu < -1, 1 + 1 / np.minimum(mu, -1), 0)
    high = 1 / np.maximum(mu, 1)

    def objective(w):
        z = w[0] + X @ w[1:]
        p = expit(z).clip(low, high)
        touch = np.log(p / (1 - p))
        tangent = (p - Y + mu * p * (1 - p)) * (z - touch)
        return np.mean(np.logaddexp(0, touch) - Y * touch + mu * p + tangent)

    return minimize(objective, np.zeros(4), method="BFGS", options={"gtol": 1e-7}).fun


@pytest.mark.parametrize("hypothesis", ["linear", "logistic"])
@pytest.mark.parametrize("solver", ["OSQP", "ECOS"])
def test_solvers_agree(hypothesis, solver):
    if solver == "ECOS":
        pytest.importorskip("ecos")
    ours = ff.trace_frontier(X, A, Y, 4, hypothesis=hypothesis, gain="absolute")
    theirs = ff.trace_frontier(X, A, Y, 4, hypothesis=hypothesis, gain="absolute", solver=solver)
    np.testing.assert_allclose(theirs.to_frame()["loss"], ours.to_frame()["loss"], atol=1e-8)
    assert "solved_again" not in {note.code for note in theirs.notes}


@pytest.mark.parametrize(
    ("hypothesis", "loss", "gap", "balanced", "unfairness"),
    [
        ("linear", 0.121808, 0.0526, 0.122389, pytest.approx(0.1851, abs=5e-5)),
        (ff.Linear(bounded=False), 0.115583, 0.0631, 0.115967, pytest.approx(0.18752, abs=5e-6)),
        ("logistic", 0.317935, 0.0649, 0.319187, pytest.approx(0.129, abs=5e-4)),
    ],
)
def test_adult_reference_figures(adult, hypothesis, loss, gap, balanced, unfairness):
    result = ff.solve_gamma_fair(*adult, 0.02, hypothesis=hypothesis)
    assert (result.lower_scored, round(result.eta, 6)) == ("Female", 0.036219)
    assert round(result.baseline.loss, 6) == loss
    assert round(result.baseline.imbalance, 4) == gap
    assert round(result.loss, 6) == balanced
    assert abs(result.imbalance) < 1e-7
    assert result.frontier.effective_unfairness == unfairness


@pytest.mark.parametrize(
    ("gain", "gamma", "gap"),
    [
        ("directed", 0.05, 0),
        ("directed", 0.09, 0.0224),
        ("absolute", 0.01, 0.0115),
        ("absolute", 0.05, 0.0393),
    ],
)
def test_adult_linear_answers(adult, gain, gamma, gap):
    result = ff.solve_gamma_fair(*adult, gamma, gain=gain)
    assert result.imbalance == pytest.approx(gap, abs=2e-4)
    assert result.certificate.scope == "global"


def test_adult_by_race_and_sex_is_solved_at_the_first_attempt():
    X, A, y = ff.datasets.load_adult(group=["race", "sex"])
    result = ff.solve_gamma_fair(X, A, y, 0, notion="equalized_odds")
    C, eta = contrasts(A["race"] + A["sex"], y, "equalized_odds")
    assert np.abs(C @ result.model.predict_score(X)).max() < 1e-7
    assert result.eta == pytest.approx(eta)
    assert not {"solved_again", "failed_point"} & {note.code for note in result.notes}


def test_adult_logistic_is_proved_globally_under_absolute_gain(adult):
    result = ff.solve_gamma_fair(*adult, 0.02, hypothesis="logistic", gain="absolute")
    assert 0 < result.imbalance < result.baseline.imbalance
    assert result.certificate.scope == "global"
    assert result.certificate.global_violation <= 1e-4


def test_the_gap_has_no_price_where_a_limit_holds_it_anyway():
    cells = [(group == A) & (Y == 1) for group in (0, 1)]
    same = ff.Linear(constraints=lambda m: [m.mean_score(cells[0]) == m.mean_score(cells[1])])
    point = program(same).solve(Target(multiplier=0.5))
    assert point.multiplier == pytest.approx(0.5)
    assert point.prices["imbalance"] == pytest.approx(0, abs=1e-7)


def test_the_gaps_price_at_the_frontiers_end_is_the_slope_just_inside():
    end = program(ff.Linear()).solve(Target(multiplier=50.0))
    near, far = (row_by_row(X, Y, C, end.imbalance + room) for room in (1e-5, 2e-5))
    assert end.prices["imbalance"] == pytest.approx((near - far) / 1e-5, rel=1e-2)


@pytest.mark.parametrize("notion", STRATA)
def test_a_table_that_only_a_constant_balances_ranks_nobody(notion):
    rng = np.random.default_rng(0)
    groups, nothing = rng.integers(3, size=600), np.zeros((600, 1))
    labels = rng.random(600) < 0.3 + 0.15 * groups
    result = ff.solve_gamma_fair(nothing, groups, labels, 0, hypothesis="tabular", notion=notion)
    assert len(set(result.baseline.model.predict_score(nothing, groups))) == 3
    (score,) = set(result.model.predict_score(nothing, groups))
    assert score == pytest.approx(labels.mean(), abs=1e-7)
