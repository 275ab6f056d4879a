"""Solve a Parquet table far larger than the workers' memory, on a local Dask cluster.

``python -m benchmarks.cluster`` writes 20,000,000 rows (8 GB) to a temporary folder; allow one to
two hours on two cores. ``--rows`` sets another size; ``--quick`` checks the path on a small table.
Workers get the advised ``MALLOC_`` settings. Without them (``--untuned``), the speed-up may fall.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import expit

import fairfront as ff
from benchmarks.speed import peak_bytes
from fairfront.data.dask_rows import DaskRows

WIDTH = 50
FILE_ROWS = 200_000
GAMMA = 0.02
MOST_PASSES = {"linear": 25, "logistic": 60}
# Workers that return each freed partition to the system spend half their time on page faults.
ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**28)}


def write(folder, files, rows):
    for k in range(files):
        X, A, y, _ = ff.datasets.make_synthetic(rows, WIDTH, seed=k)
        table = pd.DataFrame(X, columns=[f"x{j}" for j in range(WIDTH)]).assign(A=A, y=y)
        # Random numbers do not compress.
        table.to_parquet(folder / f"{k:04}.parquet", compression=None, use_dictionary=False)
    return sorted(map(str, folder.iterdir()))


def solve(files, workers):
    """For each class: seconds, passes, the workers' peak bytes, and the result."""
    options = {"threads_per_worker": 1, "memory_limit": "2GB", "silence_logs": logging.ERROR}
    found = {}
    with (
        LocalCluster(
            n_workers=workers, host="127.0.0.1", dashboard_address=None, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(peak_bytes)  # loads the libraries
        processes = client.run(os.getpid)
        table = dd.read_parquet(files)
        for name in MOST_PASSES:
            start = time.perf_counter()
            X, A, y = table.drop(columns=["A", "y"]), table["A"], table["y"]
            tasks = DaskRows._tasks
            with mock.patch.object(DaskRows, "_tasks", autospec=True, side_effect=tasks) as spy:
                result = ff.solve_gamma_fair(X, A, y, GAMMA, hypothesis=name, progress=False)
            passes = 1 + spy.call_count  # counting the partitions' rows is the first
            taken = time.perf_counter() - start
            found[name] = taken, passes, max(client.run(peak_bytes).values()), result
        if client.run(os.getpid) != processes:
            sys.exit("A worker was restarted, so its peak memory is unknown.")
    return found


def recount(files, name, result):
    """How far the reported loss, gap and score bounds are from a plain count, file by file."""
    sums, outside = [], 0.0
    for file in files:
        table = pd.read_parquet(file)
        A, y = table.pop("A").to_numpy(), table.pop("y").to_numpy()
        z = table.to_numpy() @ result.model.coef + result.model.intercept
        if name == "linear":
            scores, outside = z.clip(0, 1), max(outside, np.abs(z - 0.5).max() - 0.5)
            losses = (scores - y) ** 2
        else:
            scores, losses = expit(z), np.logaddexp(0, z) - y * z
        sums.append([losses.sum(), len(y), *np.bincount(A, y * scores), *np.bincount(A, y)])
    loss, rows, *cells = np.sum(sums, axis=0)
    gap = abs(cells[0] / cells[2] - cells[1] / cells[3])
    return max(abs(loss / rows - result.loss), abs(gap - abs(result.imbalance))), outside


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--untuned", action="store_true", help="keep Dask's allocator settings")
    given = parser.parse_args()
    if not given.untuned:
        os.environ.update(ALLOCATOR)  # the workers inherit it
    quick = given.quick
    if given.rows <= 0 or given.rows % (20 * FILE_ROWS):
        parser.error(
            f"--rows must be a multiple of {20 * FILE_ROWS:,}, so that two workers can share "
            "a tenth of the files evenly"
        )
    count, rows = (4, 5000) if quick else (given.rows // FILE_ROWS, FILE_ROWS)
    cases = [(count, 2)] if quick else [(count // 10, 2), (count, 2), (count, 1)]
    times, results, sound = {}, [], True
    print("| rows | workers | class | seconds | passes | worker peak | gap | max_violation |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        files = write(Path(folder), count, rows)
        for used, workers in cases:
            for name, (taken, passes, peak, result) in solve(files[:used], workers).items():
                times[name, used, workers] = taken
                results.append((files[:used], name, result))
                violation = result.certificate.max_violation
                # A small table's subsample is too noisy to save passes.
                sound &= violation <= 1e-4 and (quick or passes <= MOST_PASSES[name])
                print(
                    f"| {used * rows:,} | {workers} | {name} | {taken:.0f} | {passes} | "
                    f"{peak / 1e9:.2f} GB | {result.baseline.imbalance:.4f} → "
                    f"{result.imbalance:.4f} | {violation:.0e} |",
                    flush=True,
                )
        print(f"\nClient's peak: {peak_bytes() / 1e9:.2f} GB.", flush=True)
        error, outside = np.max([recount(*solved) for solved in results], axis=0)
    print(f"Recounted in NumPy, losses and gaps differ by at most {error:.0e}, ", end="")
    print(f"and linear scores leave [0, 1] by at most {outside:.0e}.")
    sound &= error <= 1e-9 and outside <= 1e-7
    for name in [] if quick else MOST_PASSES:
        tenth, two, one = (times[name, *case] for case in cases)
        print(f"{name}: ten times the rows took {two / tenth:.1f} times as long; ", end="")
        print(f"two workers were {one / two:.2f} times as fast as one.")
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
