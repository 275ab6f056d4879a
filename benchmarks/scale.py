"""Time and memory of each job on a Parquet folder, at two sizes, on Dask's local scheduler.

``python -m benchmarks.scale`` writes 20,000,000 rows (3.4 GB) to a temporary folder, and takes
about half an hour. Each job has a process of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.special import expit, logit

import fairfront as ff
from benchmarks import page
from benchmarks.speed import peak_bytes
from fairfront.data.rows import ON_PASS

FILE_ROWS = 100_000
FEATURES = [*(f"x{j}" for j in range(19)), "region"]
GAMMA = 0.02


def write(folder, files, rows):
    """Nineteen numbers, a category, and two models' scores. The truth is not linear."""
    for k in range(files):
        X, A, _, linear = ff.datasets.make_synthetic(rows, 19, seed=k)
        rng = np.random.default_rng([k, 1])
        region = rng.integers(8, size=rows)
        truth = expit(logit(linear) + 0.5 * X[:, 1] * X[:, 2] + 0.1 * (region - 4))
        table = pd.DataFrame(X, columns=FEATURES[:-1]).assign(
            region=np.array(list("abcdefgh"))[region],
            old=linear,
            new=truth,
            A=A,
            y=(rng.random(rows) < truth).astype(int),
        )
        table.to_parquet(folder / f"{k:04}.parquet")
    return sorted(map(str, folder.iterdir()))


def _solve(hypothesis, *more):
    def job(table):
        data = table[[*FEATURES, *more]], table["A"], table["y"]
        result = ff.solve_gamma_fair(*data, GAMMA, hypothesis=hypothesis, progress=False)
        if result.certificate.max_violation > 1e-4:
            raise AssertionError("A timed solve was not certified.")
        return result.loss, result.imbalance

    return job


def _policy(table):
    policy = ff.solve_policy(table[FEATURES], table["A"], table["y"], min_ratio=0.9, progress=False)
    return policy.value, policy.ratio


def _evaluate(table):
    found = ff.evaluate(table["old"], table["A"], table["y"], threshold=0.5)
    return found.loss, found.imbalance


def _compare(table):
    found = ff.compare(table[["old", "new"]], table["A"], table["y"], GAMMA).to_frame()
    return found.loc["new", "loss"], found.loc["new", "imbalance"]


JOBS = {
    "evaluate": _evaluate,
    "compare": _compare,
    "Around": _solve(ff.Around("old"), "old"),
    "Boosted": _solve("boosted"),
    "Scorecard": _solve("scorecard"),
    "solve_policy": _policy,
}


def measure(name, files, threads):
    """Seconds, passes, peak bytes and two of the job's figures. No ``threads`` means in memory."""
    passes = [None]  # counting the partitions' rows is the first
    table = (dd if threads else pd).read_parquet(files)
    if threads:
        ON_PASS.set(lambda: passes.append(None))
    start = time.perf_counter()
    with dask.config.set(scheduler="threads", num_workers=threads):
        figures = JOBS[name](table)
    return time.perf_counter() - start, len(passes), peak_bytes(), figures
