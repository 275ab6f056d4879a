"""Time and memory of each job on a Parquet folder, at two sizes, on Dask's local scheduler.

``python -m benchmarks.scale`` writes 20,000,000 rows (4 GB) to a temporary folder, and takes
about an hour. Each job has a process of its own, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.callbacks import Callback
from scipy.special import expit, logit

import fairfront as ff
from benchmarks import page
from benchmarks.speed import peak_bytes

FILE_ROWS = 100_000
FEATURES = [*(f"x{j}" for j in range(19)), "region"]
GAMMA = 0.02
MOST_GROWTH = 1.5  # in peak memory, for ten times the rows


class Run(NamedTuple):
    seconds: float
    peak: int
    disk: int
    figures: tuple[float, float]  # loss and gap; for a policy, value and ratio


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
    data = table[FEATURES], table["A"], table["y"]
    policy = ff.solve_policy(*data, min_ratio=0.9, confidence=None, progress=False)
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
    """No ``threads`` means in memory."""
    table, disk = (dd if threads else pd).read_parquet(files), [0]
    with tempfile.TemporaryDirectory() as scratch:

        def on_pass(*_):
            disk.append(sum(file.stat().st_size for file in Path(scratch).glob("*/*")))

        Callback(finish=on_pass).register()
        start = time.process_time()
        with dask.config.set(scheduler="threads", num_workers=threads, temporary_directory=scratch):
            figures = JOBS[name](table)
    return Run(time.process_time() - start, peak_bytes(), max(disk), figures)


def apart(*job):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *job).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="check the path on a small table")
    parser.add_argument("--files", type=int, default=200, help=f"each of {FILE_ROWS:,} rows")
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    count, rows = (10, 2000) if given.quick else (given.files, FILE_ROWS)
    print(f"{given.threads} thread(s), on {page.hardware()}.\n")
    print("| job | rows | where | CPU seconds | peak GB | temporary GB | figures |")
    print("|---" * 7 + "|")
    sound = True
    with tempfile.TemporaryDirectory() as folder:
        files = write(Path(folder), count, rows)
        tenth = files[: max(count // 10, 1)]
        for name in given.jobs or JOBS:
            runs = []
            for used, threads in (tenth, None), (tenth, given.threads), (files, given.threads):
                runs.append(run := apart(name, used, threads))
                print(
                    f"| {name} | {len(used) * rows:,} | {'Dask' if threads else 'memory'} | "
                    f"{run.seconds:.0f} | {run.peak / 1e9:.2f} | "
                    f"{run.disk / 1e9:.2f} | {', '.join(f'{v:.9f}' for v in run.figures)} |",
                    flush=True,
                )
            local, small, large = runs
            # A policy in memory traces its path on all rows, and on Dask on a draw.
            allowed = 0.01 if name == "solve_policy" else 2e-4
            sound &= np.allclose(local.figures, small.figures, rtol=0, atol=allowed)
            sound &= given.quick or large.peak <= MOST_GROWTH * small.peak
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
