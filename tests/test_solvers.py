"""The calls to cvxpy: what they solve, their controls, and other processes and signals."""

import logging
import os
import signal
import subprocess
import sys
import threading
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import fairfront as ff
from fairfront.solvers import backend
from fairfront.solvers.backend import Solvers, TimeLimitError, run
from fairfront.solvers.programs import FairProblem, StepProgram

X, A, Y, _ = ff.datasets.make_synthetic(400, 3)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals")

FORK = f"""
import os, signal, cvxpy as cp, numpy as np
from {run.__module__} import {run.__name__} as run

def solve():
    x, rows = cp.Variable(250), np.random.default_rng(0).normal(size=(250, 250))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [rows @ x <= 1])
    assert run(problem, "CLARABEL", dict(max_iter=2)) == "user_limit"

solve()
if not (child := os.fork()):
    signal.alarm(30)
    solve()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@on_linux
def test_a_forked_child_solves_after_its_parent():
    env = os.environ | {"RAYON_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORK], env=env, check=True)


@on_linux
def test_ctrl_c_reaches_python_through_osqp(request):
    # A shell starts its background jobs with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))
    x, rows = cp.Variable(60), np.random.default_rng(0).normal(size=(200, 60))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [rows @ x <= 1])
    endless = {"eps_abs": 1e-300, "eps_rel": 1e-300, "max_iter": 10**9, "time_limit": 20}
    run(problem, "OSQP", {"max_iter": 1})  # so that the signal finds the solver, not its compiler
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(problem, "OSQP", endless)


SCORES = 1 / (1 + np.exp(-X))
CLASSES = {
    "linear": (X, ff.Linear()),
    "ball": (X, ff.Linear(max_norm=0.05, coef_bounds={0: (0, None)})),
    "logistic": (X, ff.Logistic()),
    "scorecard": (X, ff.Scorecard()),
    "tabular": (X > 0, ff.Tabular()),
    "mixture": (np.where(np.corrcoef(Y, X.T)[0, 1:] > 0, SCORES, 1 - SCORES), ff.Mixture()),
    "around": (np.column_stack([(0.3 + 0.2 * Y + 0.4 * SCORES[:, 0]), X]), ff.Around(0)),
    "boosted": (X, ff.Boosted()),
}


@pytest.mark.parametrize("name", CLASSES)
def test_every_point_has_the_duals_of_a_cvxpy_solve(name, monkeypatch, caplog):
    problems, multipliers, read = [], [], FairProblem.multipliers

    def recorded(stated):
        problems.append(stated.problem)
        multipliers.append(np.maximum(duals := read(stated), 0).sum())
        return duals

    monkeypatch.setattr(FairProblem, "multipliers", recorded)
    features, hypothesis = CLASSES[name]
    with caplog.at_level(logging.DEBUG, "fairfront"):
        points = ff.trace_frontier(features, A, Y, 10, hypothesis=hypothesis).points
    assert len(caplog.records) >= len(problems) >= len(points) > 3
    assert len(set(problems)) < len(problems)
    assert all(problem.is_dpp() for problem in set(problems))
    for point in points[:-1]:  # the far end is a kink, whose price is its least dual
        assert np.abs(np.subtract(multipliers, point.multiplier)).min() < 1e-12


def nearest_to_one():
    x = cp.Variable(2)
    return cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [x <= 0.5])


def test_a_loose_tol_still_leaves_each_logistic_point_to_cvxpy(monkeypatch):
    exact, solve = [], StepProgram.solve

    def recorded(program, gaps, target, local, near=0.0):
        step = solve(program, gaps, target, local, near)
        exact.append(np.sum((local.root @ step.move) ** 2) < near)
        return step

    ends = []
    monkeypatch.setattr(StepProgram, "solve", recorded)
    monkeypatch.setattr(StepProgram, "prices", lambda *_: ends.append(exact[-1]) or {})
    ff.trace_frontier(X, A, Y, 10, hypothesis="logistic", gain="absolute", tol=0.1)
    assert len(ends) > 1
    assert all(ends)


@pytest.mark.parametrize("kind", ["linear", "logistic", "tabular"])
@pytest.mark.parametrize("name", ["highs", "SCS", "osqp"])
def test_any_solver_of_quadratic_programs_gives_the_same_answer(name, kind):
    solve = partial(ff.solve_gamma_fair, CLASSES[kind][0], A, Y, 0, hypothesis=kind)
    assert solve(solver=name).loss == pytest.approx(solve().loss, abs=1e-8)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("OSQP", {"eps_abs": 1e-2, "eps_rel": 1e-2}),
        (None, {"tol_gap_abs": 0.1, "tol_gap_rel": 0.1, "tol_feas": 0.1}),
        (None, {"max_iter": 1}),
    ],
)
def test_poor_options_cannot_spoil_an_answer(name, options):
    limited = ff.Logistic(constraints=lambda m: [cp.norm1(m.coef) <= 0.5])
    solve = partial(ff.solve_gamma_fair, X, A, Y, 0, hypothesis=limited, gain="absolute")
    result = solve(solver=name, solver_options=options)
    assert result.loss == pytest.approx(solve().loss, abs=1e-8)
    assert "solved_again" in {note.code for note in result.notes}


def test_formulate_refuses_an_unknown_solver_at_once():
    with pytest.raises(ff.InputError, match="solver"):
        ff.formulate(X, A, Y, solver="no such")


def test_a_solver_of_linear_programs_is_refused():
    with pytest.raises(ff.InputError, match=r"SCIPY.*quadratic"):
        ff.solve_gamma_fair(X, A, Y, 0, solver="SCIPY")


@pytest.mark.parametrize("options", [{"no_such": 1}, {"max_iter": "many"}, [1], {1: 2}])
@pytest.mark.parametrize("name", [None, "OSQP", "HIGHS"])
def test_bad_options_are_refused_at_once(name, options):
    with pytest.raises(ff.InputError, match="solver_options"):
        Solvers(name, options)


def test_a_solver_gets_the_time_that_is_left(monkeypatch):
    given = []
    monkeypatch.setattr(backend, "run", lambda *args: given.append(args[2]) or run(*args))
    for name in ("CLARABEL", "OSQP", "HIGHS", "SCS"):
        assert Solvers(name, None, 60).fresh().run(nearest_to_one(), name, {}) == cp.OPTIMAL
        (left,) = given.pop().values()
        assert 0 < left < 60
    with pytest.raises(TimeLimitError):
        Solvers(time_limit=0).fresh().solve(nearest_to_one(), bool)


@pytest.mark.parametrize("rarer", [0, 1])
def test_bounds_that_hide_the_rarer_outcome_get_a_warning(rarer):
    rng = np.random.default_rng(0)
    late = rng.choice([0, 2, 3, 7], 6000, p=[0.85, 0.12, 0.027, 0.003])
    features = np.column_stack([late, rng.normal(size=6000)])
    rare = rng.random(6000) < np.where(late > 0, 0.66, 0.14)
    result = ff.solve_gamma_fair(features, rng.integers(2, size=6000), rare == rarer, np.inf)
    (note,) = [note for note in result.notes if note.code == "cost_of_bounds"]
    flagged = (result.model.predict_score(features) > 0.5) == rarer
    assert note.level == "warning"
    assert note.fields["share"] < 0.25
    assert note.fields["caught"] == pytest.approx(flagged[rare].mean())
    logistic = LogisticRegression().fit(features, rare).predict(features)
    assert note.fields["possible"] == pytest.approx(logistic[rare].mean(), abs=0.02)
