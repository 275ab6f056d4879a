"""Invariants of the whole solver, over every class, notion and gain, weights and many groups."""

import itertools
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, softmax

import fairfront as ff
from benchmarks.exhaustive import boosted_limits
from fairfront.data.sample import read_sample
from fairfront.models.fitted import training_scores
from tests.oracles import STRATA, contrasts, log_loss, regression_contrasts, squared_loss

TOL = 1e-4
CLASSES = {
    "linear": ff.Linear(),
    "unbounded": ff.Linear(bounded=False),
    "logistic": ff.Logistic(),
    "tabular": ff.Tabular(),
    "mixture": ff.Mixture(),
    "around": ff.Around(0),
    "boosted": ff.Boosted(),
}
# Folds are dealt by row, so another order or a repeated row is another class.
FIXED = tuple(kind for kind in CLASSES if kind != "boosted")
CONVEX = ["linear", "unbounded", "tabular", "mixture", "around", "boosted"]
SOLVED = {}


def examples(count):
    """Every property meets the same problems, so that each is solved once as it stands."""
    # A smaller seed is no simpler a problem, and the search for one takes minutes.
    return lambda test: seed(0)(settings(max_examples=count, phases=[Phase.generate])(test))


@dataclass(frozen=True)
class Problem:
    X: np.ndarray
    A: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None
    kind: str
    notion: str
    gain: str
    gamma: float
    estimator: str | None = None  # for an A of probabilities

    @property
    def groups(self):
        return ff.GroupProbabilities(self.A, estimator=self.estimator) if self.estimator else self.A

    @property
    def solution(self):
        if (key := joblib.hash(self)) not in SOLVED:
            SOLVED[key] = self.solve()
        return SOLVED[key]

    def solve(self, **options):
        options = {"hypothesis": CLASSES[self.kind], **options}
        options |= {"notion": self.notion, "gain": self.gain}
        return ff.solve_gamma_fair(
            self.X, self.groups, self.y, self.gamma, sample_weight=self.weight, **options
        )

    def scores(self, model):
        if self.kind == "boosted":
            return training_scores([model], self.sample)[0]
        return model.predict_score(self.X, self.groups)

    @property
    def sample(self):
        return read_sample(self.X, self.groups, self.y, sample_weight=self.weight)


@st.composite
def problems(draw, kinds=tuple(CLASSES), estimators=(None, None, "weighted", "regression")):
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    kind, notion = draw(st.sampled_from(kinds)), draw(st.sampled_from(list(STRATA)))
    n, n_groups = 240, draw(st.sampled_from([2, 2, 4]))
    A = np.arange(n) % n_groups
    X = rng.normal(size=(n, 3)) + rng.normal(size=(n_groups, 3))[A] / 2
    y = (rng.random(n) < expit(X @ rng.normal(size=3))).astype(int)
    y[: 2 * n_groups] = np.repeat([0, 1], n_groups)
    if kind == "boosted":
        y[: 10 * n_groups] = np.repeat([0, 1], 5 * n_groups)
    # A score that ranks backwards would be refused.
    forwards = X * np.sign((y - y.mean()) @ X)
    if kind == "around":
        X[:, 0] = expit(forwards[:, 0] / 2)
    X = {"tabular": np.sign(X[:, :2]), "mixture": expit(forwards)}.get(kind, X)
    if estimator := draw(st.sampled_from(estimators)):
        member = np.eye(n_groups)[A]
        A = 0.7 * member + 0.3 / n_groups
        # A table of scores has a cell for each distinct row of probabilities, so those must repeat.
        if estimator == "regression" and kind != "tabular":
            A = softmax(2 * (2 * member + rng.normal(size=member.shape)), axis=1)
    weight = rng.integers(1, 4, n) if draw(st.booleans()) else None
    single = n_groups == 2 and notion != "equalized_odds"
    gain = draw(st.sampled_from(["directed", "absolute"] if single else ["absolute"]))
    gamma = draw(st.sampled_from([0.0003, 0.003, 0.03]))
    return Problem(X, A, y, weight, kind, notion, gain, gamma, estimator)


def assert_same(a, b):
    assert a.baseline.loss == pytest.approx(b.baseline.loss, abs=1e-9)
    assert a.imbalance == pytest.approx(b.imbalance, abs=2 * TOL)
    assert abs(a.loss - b.loss) <= 2 * TOL * a.shadow_prices["imbalance"] + 1e-8


@examples(20)
@given(problems())
def test_multiplying_the_loss_changes_nothing(problem):
    c = 10 ** np.random.default_rng(np.flatnonzero(problem.y)).uniform(-4, 4)
    kind = ff.LogLoss if problem.kind == "logistic" else ff.SquaredLoss
    plain, scaled = problem.solution, problem.solve(loss=kind(scale=c))
    np.testing.assert_array_equal(problem.scores(scaled.model), problem.scores(plain.model))
    assert scaled.loss == pytest.approx(c * plain.loss, rel=1e-12)
    assert scaled.certificate.loss_gap == pytest.approx(c * plain.certificate.loss_gap, rel=1e-9)
    assert scaled.frontier.effective_unfairness == plain.frontier.effective_unfairness


def test_a_scaling_fixed_in_advance_changes_the_model():
    X, A, y, _ = ff.datasets.make_synthetic(500)
    own = ff.solve_gamma_fair(X, A, y, 0.005, gain="absolute")

    def solve(c):
        fixed = ff.SquaredLoss().scaling(own.eta)
        loss = ff.SquaredLoss(scale=c)
        return ff.solve_gamma_fair(X, A, y, 0.005, gain="absolute", loss=loss, scaling=fixed)

    assert solve(1).imbalance == pytest.approx(own.imbalance, abs=2 * TOL)
    assert solve(100).imbalance > own.imbalance + 0.01


@examples(20)
@given(problems())
def test_gamma_of_one_clears_the_most_accurate_model(problem):
    result = replace(problem, gamma=1).solve()
    assert result.loss == result.baseline.loss
    assert result.frontier.effective_unfairness <= 1 + 1e-6
    assert result.certificate.scope == "global"
    assert result.certificate.global_violation <= TOL


@examples(10)
@given(problems(estimators=["regression"]))
def test_the_anchor_and_the_certificate_hold_under_the_regression_estimate(problem):
    test_gamma_of_one_clears_the_most_accurate_model.hypothesis.inner_test(problem)
    test_no_sampled_member_breaks_the_certificate.hypothesis.inner_test(problem)


def test_the_anchor_is_tight_under_the_regression_estimate():
    # Scores can follow the gap's own coefficients here, so no smaller γ clears every model.
    p = np.tile([0.3, 0.7], 2)
    A, y = ff.GroupProbabilities(np.column_stack([1 - p, p])), [0, 0, 1, 1]
    options = {"notion": "demographic_parity", "sample_weight": [60, 40, 40, 60]}
    frontier = ff.trace_frontier(np.array([[0.0], [1], [0], [1]]), A, y, **options)
    assert frontier.baseline.imbalance == pytest.approx((0.6 - 0.4) / (0.7 - 0.3))
    assert frontier.effective_unfairness == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.99])
def test_the_bayes_predictor_approaches_the_anchor(rate):
    # In each of two equal groups, one cell holds every positive, at the given rate.
    rates = np.array([rate, rate - 0.005])
    X, A, y = [[1], [1], [0]] * 2, np.repeat([0, 1], 3), [1, 0, 0] * 2
    weight = np.concatenate([[1, 1 / r - 1, 5 - 1 / r] for r in rates])
    frontier = ff.trace_frontier(X, A, y, hypothesis=ff.Tabular(), sample_weight=weight)
    assert frontier.baseline.imbalance == pytest.approx(0.005)
    assert frontier.effective_unfairness == pytest.approx(rates.mean(), rel=1e-4)


@examples(10)
@given(problems())
def test_loss_never_rises_with_gamma(problem):
    results = [replace(problem, gamma=g).solve() for g in (0, 0.001, 0.01, 0.1, np.inf)]
    for strict, lax in itertools.pairwise(results):
        assert lax.loss <= strict.loss + lax.certificate.loss_gap + 1e-9
    assert results[-1].loss == results[-1].baseline.loss
    least = min(abs(point.imbalance) for r in results for point in r.frontier.points)
    assert abs(results[0].imbalance) <= least + 1e-6


@examples(20)
@given(problems(FIXED))
def test_names_order_and_units_change_nothing(problem):
    rng = np.random.default_rng(0)
    order = rng.permutation(len(problem.y))
    units = 1 if problem.kind == "mixture" else np.array([1e-7, -3, 1e9])[: problem.X.shape[1]]
    units = [1, -3, 1e9] if problem.kind == "around" else units
    A = problem.A[:, ::-1] if problem.A.ndim == 2 else np.array(list("dcba"))[problem.A]
    weight = None if problem.weight is None else 1e5 * problem.weight[order]
    changed = replace(
        problem, X=problem.X[order] * units, A=A[order], y=problem.y[order], weight=weight
    )
    assert_same(changed.solve(), problem.solution)


@examples(20)
@given(problems(FIXED))
def test_a_weight_is_the_row_repeated(problem):
    counts = np.random.default_rng(1).integers(0, 3, len(problem.y))
    counts[:8] = 2
    rows = np.repeat(np.arange(len(counts)), counts)
    repeated = replace(
        problem, X=problem.X[rows], A=problem.A[rows], y=problem.y[rows], weight=None
    )
    # The default radius of Logistic is chosen by the number of rows, so it is another class.
    fixed = {"hypothesis": ff.Logistic(max_norm=None)} if problem.kind == "logistic" else {}
    assert_same(replace(problem, weight=counts).solve(**fixed), repeated.solve(**fixed))


def saved(model):
    with tempfile.TemporaryDirectory() as folder:
        ff.save(model, path := Path(folder) / "model.json")
        return json.loads(path.read_text("utf-8"))["content"]


def members(problem, result, rng):
    """Scores of members of the class: mixtures of the frontier's models, disturbed."""
    models = [point.model for point in result.frontier.points]
    mix = rng.dirichlet(np.full(len(models), 0.1), 3000)
    size = 10.0 ** rng.uniform(-5, -0.5, (3000, 1))
    if problem.kind == "tabular":
        _, cell = np.unique(np.column_stack([problem.X, problem.A]), axis=0, return_inverse=True)
        noise = size * rng.normal(size=(3000, cell.max() + 1))
        return (mix @ [problem.scores(m) for m in models] + noise[:, cell]).clip(0, 1)
    coef = mix @ [[m.intercept, *m.coef] for m in models]
    coef += size * rng.normal(size=coef.shape)
    if problem.kind == "mixture":
        shares = np.abs(coef[:, 1:])
        return shares / shares.sum(axis=1, keepdims=True) @ problem.X.T
    X = problem.X
    if problem.kind == "boosted":
        X = models[0].inputs.features.transform_training(problem.sample).blocks()[0].X.toarray()
        coef[:, 1:] = coef[:, 1:].clip(*boosted_limits(*X.shape))
    if problem.kind == "around":
        ranges = saved(models[0])["inputs"]["features"]["params"]
        X = np.column_stack([logit(X[:, 0]), X[:, 1:]]).clip(ranges["low"], ranges["high"])
    raw = coef[:, :1] + coef[:, 1:] @ X.T
    if problem.kind == "around":
        s = problem.X[:, 0]
        return s + s * (1 - s) * raw / np.maximum(raw * s, raw * (s - 1)).max(axis=1)[:, None].clip(
            1
        )
    if problem.kind in ("linear", "boosted"):
        return 0.5 + (raw - 0.5) / np.abs(2 * raw - 1).max(axis=1, keepdims=True).clip(1)
    return expit(raw).clip(1e-15, 1 - 1e-15) if problem.kind == "logistic" else raw


@examples(50)
@given(problems())
def test_no_sampled_member_breaks_the_certificate(problem):
    result = problem.solution
    oracle = regression_contrasts if problem.estimator == "regression" else contrasts
    C, eta = oracle(problem.A, problem.y, problem.notion, problem.weight)
    loss, rate = (log_loss, 1) if problem.kind == "logistic" else (squared_loss, 2)
    own = problem.scores(result.model)
    assert result.eta == pytest.approx(eta, rel=1e-12)
    assert result.loss == pytest.approx(loss(own, problem.y, problem.weight), abs=1e-10)
    assert abs(result.imbalance) == pytest.approx(np.abs(C @ own).max(), abs=1e-10)
    assert result.certificate.max_violation <= TOL
    if abs(result.imbalance) <= 1e-6:
        return
    others = members(problem, result, np.random.default_rng(2))
    gaps = others @ C.T
    left = (
        np.sign(C @ own)[0] * gaps[:, 0] if problem.gain == "directed" else np.abs(gaps).max(axis=1)
    )
    cost = (loss(others, problem.y, problem.weight) - result.loss).clip(0)
    excess = abs(result.imbalance) - left - np.sqrt(rate * problem.gamma * cost / eta)
    assert excess.max() <= result.certificate.max_violation + 1e-9


@examples(20)
@given(problems(CONVEX))
def test_a_convex_frontier_is_convex_with_its_multipliers_as_slopes(problem):
    table = problem.solution.to_frame()
    rise, run = np.diff(table["loss"]), -np.diff(table["imbalance"])
    assert (rise >= table["multiplier"][:-1] * run - 1e-8).all()
    assert (rise <= table["multiplier"][1:] * run + 1e-8).all()


@pytest.mark.parametrize("kind", ["around", "boosted"])
def test_the_mapped_classes_surely_meet_the_two_main_properties(kind):
    """The draws above spread over many classes, and might miss these."""

    @examples(3)
    @given(problems([kind]))
    def check(problem):
        test_multiplying_the_loss_changes_nothing.hypothesis.inner_test(problem)
        test_no_sampled_member_breaks_the_certificate.hypothesis.inner_test(problem)

    check()
