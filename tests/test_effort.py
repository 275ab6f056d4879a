"""Work that is saved changes no answer, and restarts go where nothing is proved."""

from collections import Counter

import numpy as np
import pytest

import fairfront as ff
from benchmarks import problems
from benchmarks.judge import judge
from benchmarks.restarts import PATHS, on_path
from fairfront.data.sample import read_sample
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import LogLoss
from fairfront.models import logistic as oracle
from fairfront.models.base import Problem, ScoreSums, Solved
from fairfront.models.logistic.derivatives import Evaluator
from fairfront.models.logistic.restarts import LocalOracle, improves
from fairfront.solvers.backend import Solvers
from fairfront.solvers.target import Target


def test_linear_points_that_wait_for_one_scan_give_the_same_answer(monkeypatch):
    X, A, y, _ = ff.datasets.make_synthetic(3000, 6)
    at_once = ff.solve_gamma_fair(X, A, y, 0.01, gain="absolute")
    monkeypatch.setattr("fairfront.models.least_squares._MANY_ROWS", 0)
    monkeypatch.setattr("fairfront.models.least_squares._POOL_ROWS", {True: 3})
    waiting = ff.solve_gamma_fair(X, A, y, 0.01, gain="absolute")
    assert waiting.imbalance == pytest.approx(at_once.imbalance, abs=2e-4)
    assert waiting.loss == pytest.approx(at_once.loss, abs=2e-5)
    for point in waiting.frontier.points:
        scores = X @ point.model.coef + point.model.intercept
        assert np.abs(scores - 0.5).max() <= 0.5 + 1e-6
        assert point.loss == pytest.approx(np.mean((scores - y) ** 2), abs=1e-7)


@pytest.mark.parametrize("width", [3, 30])
@pytest.mark.parametrize(("gamma", "restarted"), [(np.inf, False), (0.001, True)])
def test_random_starts_are_tried_at_any_rank_unless_the_choice_is_proved(
    monkeypatch, width, gamma, restarted
):
    calls, draw = [], LocalOracle._random_models
    monkeypatch.setattr(
        LocalOracle, "_random_models", lambda *args: calls.append(args) or draw(*args)
    )
    X, A, y, _ = ff.datasets.make_synthetic(400, width)
    result = ff.solve_gamma_fair(X, A, y, gamma, hypothesis="logistic", gain="absolute")
    assert bool(calls) == restarted
    assert restarted or result.certificate.scope == "global"


def test_random_starts_stay_in_the_ball(monkeypatch):
    logits, score = [], LocalOracle._scored

    def recorded(oracle, models):
        rows = oracle.evaluator.distinct_rows()
        logits.append(rows.X.logits(models @ oracle.evaluator.to_packed.T))
        return score(oracle, models)

    monkeypatch.setattr(LocalOracle, "_scored", recorded)
    X, A, y, _ = ff.datasets.make_synthetic(400, 1)
    ff.trace_frontier(X, A, y, 5, hypothesis=ff.Logistic(max_norm=0.3))
    # With one feature, the standardised coefficient is the spread of the logits.
    assert np.vstack(logits).std(axis=1).max() == pytest.approx(0.3)


def spy(monkeypatch, owner, name):
    """The arguments and the result of each call."""
    calls, real = [], getattr(owner, name)

    def recorded(*args):
        calls.append((args, result := real(*args)))
        return result

    monkeypatch.setattr(owner, name, recorded)
    return calls


@pytest.mark.parametrize("rare", [False, True])
def test_a_subsample_saves_hessians_and_its_own_serve_only_if_it_is_alike(monkeypatch, rare):
    X, A, y, _ = ff.datasets.make_synthetic(30_000, 4)
    X = np.column_stack([X, np.arange(len(X))[:, None] % 5000 == np.arange(6 * rare)])
    monkeypatch.setattr("fairfront.models.logistic.restarts._MOST_WORK", 0)
    passes, alike = (
        spy(monkeypatch, Evaluator, "__call__"),
        spy(monkeypatch, LocalOracle, "_is_alike"),
    )

    def solve():
        passes.clear()
        result = ff.solve_gamma_fair(X, A, y, 0.02, hypothesis="logistic")
        whole = [queries for (evaluator, queries), _ in passes if evaluator.n_distinct == len(X)]
        return result, sum(query.hessian for queries in whole for query in queries)

    plain, plain_hessians = solve()
    monkeypatch.setattr(oracle, "_COSTLY_ROWS", 0)
    guided, hessians = solve()
    assert any(result for _, result in alike) != rare
    assert rare or hessians < plain_hessians / 2
    assert guided.imbalance == pytest.approx(plain.imbalance, abs=2e-4)
    # Each point is stationary on all the rows, whichever Hessian led to it.
    rows, cells = np.column_stack([np.ones(len(X)), X]), [(g == A) & (y == 1) for g in np.unique(A)]
    contrast = cells[0] / cells[0].sum() - cells[1] / cells[1].sum()
    contrast *= np.sign(contrast @ guided.baseline.model.predict_score(X))
    for point in guided.frontier.points:
        s, pressure = point.model.predict_score(X), point.multiplier * contrast
        gradient = ((s - y) / len(X) + pressure * s * (1 - s)) @ rows
        hessian = rows.T * (s * (1 - s) * (1 / len(X) + pressure * (1 - 2 * s))) @ rows
        assert (
            abs(gradient @ np.linalg.solve(hessian + 1e-9 * np.eye(len(hessian)), gradient)) < 3e-8
        )


def test_only_a_long_way_is_travelled_on_the_subsample(monkeypatch):
    X, A, y, _ = ff.datasets.make_synthetic(30_000, 4)
    sample = read_sample(X, A, y)
    gaps = Gaps.checked("equal_opportunity", sample.counts)
    problem = Problem(sample, gaps, LogLoss(), Solvers(), 1e-4)
    plain = ff.Logistic().start(problem)
    monkeypatch.setattr(oracle, "_MANY_ROWS", 0)
    guided, passes = ff.Logistic().start(problem), spy(monkeypatch, Evaluator, "__call__")
    near = Target(0.99 * plain.baseline().imbalance, 1.0)
    guided.baseline()

    def solve(solver, target):
        passes.clear()
        (point,) = solver.solve_all([target])
        return point, Counter(evaluator.n_distinct == len(X) for (evaluator, _), _ in passes)

    assert not solve(guided, near)[1][False]
    # So high a multiplier is also tried from zero, which the subsample shows to be needless.
    (expected, before), (point, after) = (solve(s, Target(None, 110.0)) for s in (plain, guided))
    assert after[True] < before[True] / 2
    objectives = [p.loss + 110 * p.imbalance for p in (point, expected)]
    assert objectives[0] == pytest.approx(objectives[1], abs=1e-7)


@pytest.mark.parametrize(("gain", "gamma"), [("directed", 0.025), ("absolute", 0.015)])
def test_a_large_table_pays_for_no_bound_that_could_prove_nothing(monkeypatch, gain, gamma):
    data, options = ff.datasets.make_synthetic(30_000, 4)[:3], {"hypothesis": "logistic"}
    monkeypatch.setattr("fairfront.models.logistic.restarts._MOST_WORK", 0)
    monkeypatch.setattr(oracle, "_MOST_TIGHTENED", 0)
    plain = ff.solve_gamma_fair(*data, gamma, gain=gain, **options)
    monkeypatch.setattr(oracle, "_COSTLY_ROWS", 0)
    passes = spy(monkeypatch, Evaluator, "__call__")
    large = ff.solve_gamma_fair(*data, gamma, gain=gain, **options)
    bounded = {evaluator.n_distinct for (evaluator, queries), _ in passes if queries[0].envelope}
    assert bounded == ({30_000} if gain == "absolute" else set())
    assert gain == "absolute" or plain.certificate.global_violation > 0.1
    assert large.imbalance == pytest.approx(plain.imbalance, abs=2e-4)


def test_two_ends_beside_one_bound_differ_only_by_more_than_its_price():
    def end(imbalance, saving=0.0):
        figures = ScoreSums(0.5 - 2 * imbalance - saving, np.zeros(4), 0.0)
        return Solved(Target(0.03, 20.0), None, figures, imbalance, 2.0, None)

    under, on = end(0.03 - 4e-6), end(0.03)
    assert not improves(on, under)
    assert not improves(under, on)
    assert improves(end(0.03, saving=1e-6), under)


@pytest.mark.parametrize(
    ("path", "expected"),
    [*zip(PATHS, [(True, True, False), (False, False, False), (False, False, True)], strict=True)],
)
def test_the_benchmark_of_restarts_takes_each_path(monkeypatch, path, expected):
    used = (LocalOracle, "_random_models"), (oracle, "tighten"), (LocalOracle, "_from_subsample")
    calls = [spy(monkeypatch, *place) for place in used]
    X, A, y, _ = ff.datasets.make_synthetic(400, 3)
    with on_path(path):
        ff.solve_gamma_fair(X, A, y, 0.02, hypothesis="logistic", gain="absolute")
    assert tuple(map(bool, calls)) == expected


def test_a_descent_does_not_stop_while_one_of_two_binding_gaps_is_slack():
    # From the subsample's optimum, the first step on all the rows is already very short.
    problem = problems.build("logistic/attributes/2")
    with on_path(list(PATHS)[-1]):
        verdict = judge(problem, gammas=())
    assert verdict.errors.max() < 2e-7
