"""Peak memory of a certified solve on a sparse one-hot matrix of 200,000 rows by 1,000 columns.

    python -m benchmarks.sparse_memory [--quick]

Each class runs in a new process. The peak is that process's resident memory, with Python, the
imports and the data. The script fails if a peak reaches 1 GB; a dense copy alone takes 1.6 GB.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse as sp
from scipy.special import expit

import fairfront as ff

LIMIT = 1e9
VARIABLES = 10
GAMMA = 0.02


class Measured(NamedTuple):
    peak: int
    seconds: float
    points: int
    gap_before: float
    gap_after: float
    violation: float


def one_hot(n_rows: int, n_columns: int) -> tuple[Any, Any, Any]:
    """Ten categorical variables. The first is a proxy for the group."""
    rng = np.random.default_rng(0)
    levels = n_columns // VARIABLES
    A = rng.integers(2, size=n_rows)
    codes = rng.integers(levels, size=(n_rows, VARIABLES))
    codes[:, 0] = np.where(
        A, np.maximum(codes[:, 0], rng.integers(levels, size=n_rows)), codes[:, 0]
    )
    effect = rng.normal(0, 0.3, n_columns)
    effect[:levels] = np.linspace(-1, 1, levels)
    columns = (codes + levels * np.arange(VARIABLES)).ravel()
    starts = np.arange(0, len(columns) + 1, VARIABLES)
    X = sp.csr_array((np.ones(len(columns)), columns, starts), shape=(n_rows, n_columns))
    return X, A, (rng.random(n_rows) < expit(X @ effect - 0.5)).astype(int)


def measure(hypothesis: str, n_rows: int, n_columns: int) -> Measured:
    X, A, y = one_hot(n_rows, n_columns)
    solve = ff.solve_gamma_fair  # loads cvxpy before the clock starts
    start = time.perf_counter()
    result = solve(X, A, y, GAMMA, hypothesis=hypothesis, gain="absolute", progress=False)
    seconds = time.perf_counter() - start
    scores = result.model.predict_score(X)
    gap = abs(scores[(A == 1) & (y == 1)].mean() - scores[(A == 0) & (y == 1)].mean())
    if abs(gap - abs(result.imbalance)) > 1e-9:
        raise AssertionError(f"The scores have gap {gap}, and the result says {result.imbalance}.")
    # macOS counts bytes, and Linux kibibytes.
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    points, before = len(result.frontier.points), result.baseline.imbalance
    return Measured(peak, seconds, points, before, gap, result.certificate.max_violation)


def main() -> None:
    parser = argparse.ArgumentParser(description="Peak memory on sparse one-hot input.")
    parser.add_argument("--quick", action="store_true", help="20,000 × 100, to try the script")
    shape = (20_000, 100) if parser.parse_args().quick else (200_000, 1_000)
    print(f"{shape[0]:,} × {shape[1]:,}, γ = {GAMMA}, absolute gain\n")
    print("| class | peak | time | points | gap | max_violation |\n|---|---|---|---|---|---|")
    for hypothesis in ("linear", "logistic"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            m = pool.submit(measure, hypothesis, *shape).result()
        print(
            f"| {hypothesis} | {m.peak / 1e6:.0f} MB | {m.seconds:.1f} s | {m.points} "
            f"| {m.gap_before:.4f} → {m.gap_after:.4f} | {m.violation:.0e} |",
            flush=True,
        )
        if m.peak >= LIMIT:
            sys.exit(f"The {hypothesis} class reached the limit of 1 GB.")


if __name__ == "__main__":
    main()
