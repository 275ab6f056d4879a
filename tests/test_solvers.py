"""Solvers in the company of other processes and of signals."""

import os
import signal
import subprocess
import sys
import threading

import cvxpy as cp
import numpy as np
import pytest

from fairfront.solvers.backend import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and signals")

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


def test_a_forked_child_solves_after_its_parent():
    env = os.environ | {"RAYON_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", FORK], env=env, check=True)


def test_ctrl_c_reaches_python_through_osqp():
    x, rows = cp.Variable(60), np.random.default_rng(0).normal(size=(200, 60))
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - 1)), [rows @ x <= 1])
    endless = {"eps_abs": 1e-300, "eps_rel": 1e-300, "max_iter": 10**9, "time_limit": 20}
    run(problem, "OSQP", {"max_iter": 1})  # so that the signal finds the solver, not its compiler
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run(problem, "OSQP", endless)
