import gc
import json
import multiprocessing
import shlex
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import fairfront as ff
from fairfront.cli import main

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all the imported libraries again


@pytest.fixture(scope="session")
def adult():
    return ff.datasets.load_adult()


@pytest.fixture
def cluster():
    """Two worker processes on loopback."""
    distributed, dask = pytest.importorskip("distributed"), pytest.importorskip("dask")
    method = "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
    # Without a dashboard the scheduler still takes port 8787, which parallel tests would share.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"multiprocessing-method": method, "profile.enabled": False}
    with dask.config.set({f"distributed.worker.{key}": value for key, value in options.items()}):
        if method == "forkserver":
            # Imports are most of a worker's cost. Forked from one server, all workers share them.
            preloaded = ["distributed", "fairfront.data.dask_rows", "fairfront.frontier.solve"]
            distributed.utils.get_mp_context().set_forkserver_preload(preloaded)
        with distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler
        ) as started:
            yield started


@pytest.fixture
def loans(tmp_path, monkeypatch):
    """A table, which is also loans.csv in the working folder."""
    X, A, y, bayes = ff.datasets.make_synthetic(1500, 3)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(X.round(3), columns=["income", "debt", "years"]).assign(
        town=rng.choice(["Bern", "Graz", "Linz"], len(y)),
        sex=np.where(A, "M", "F"),
        repaid=np.where(y, "yes", "no"),
        old=(bayes * np.where(X[:, 0] < 0, 0.6, 1)).round(4),
        true=bayes.round(4),
        weight=rng.integers(0, 3, len(y)),
        id=[f"{k:06}" for k in range(len(y))],
    )
    monkeypatch.chdir(tmp_path)
    table.to_csv("loans.csv", index=False)
    return table


@pytest.fixture
def run(capsys):
    """Run a command line in this process. With --json, its output is parsed strictly."""

    def command(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        record = json.loads(out, parse_constant=pytest.fail) if "--json" in line and out else None
        return SimpleNamespace(out=out, err=err, json=record)

    return command
