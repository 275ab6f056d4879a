"""The speed of the learnt classes on mortgages, in fits of a default ``LGBMClassifier``.

Run ``python -m benchmarks.learnt_speed --data FOLDER``. The folder holds ``hmda.csv.gz``: US
mortgages as prepared by P. Hall (github.com/jphall663/GWU_rml, CC BY 4.0), with its group flags
joined into the columns ``race``, ``ethnicity``, ``sex`` and ``age``. All times are CPU times, with
the libraries held to one thread.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from threadpoolctl import threadpool_limits

import fairfront as ff
from benchmarks import page

_UNIT_FITS = 3  # before each job and after it, so that a slow spell slows both alike


def mortgages(folder: Path) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    """The features, race and label of the rows that have a race. A low price is positive."""
    table = pd.read_csv(folder / "hmda.csv.gz").dropna(subset="race").reset_index(drop=True)
    X = table.drop(columns=["race", "ethnicity", "sex", "age", "high_priced"])
    return X, table["race"], (1 - table["high_priced"]).rename("low_priced")


def jobs(X, race, y) -> dict:
    """Each job and its target. Approving 70% makes the ratio bind, with two groups or five."""
    two = race.where(race == "White", "not White")
    solve = partial(ff.solve_gamma_fair, gamma=0.005, hypothesis="boosted")
    policy = partial(ff.solve_policy, min_ratio=0.8, approval_rate=0.7)
    return {
        "boosted solve, two groups": (partial(solve, X, two, y), 8),
        "policy, two groups": (partial(policy, X, two, y, min_ratio=0.95), 8),
        "policy, five groups": (partial(policy, X, race, y), 15),
    }


def cpu_seconds(work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(folder: Path) -> page.Section:
    X, race, y = mortgages(folder)
    rows, failures = [], []

    def unit_fits() -> list[float]:
        model = LGBMClassifier(n_jobs=1, verbosity=-1)
        return [cpu_seconds(partial(model.fit, X, y)) for _ in range(_UNIT_FITS)]

    # Imports are no part of any job.
    small = ff.datasets.make_synthetic(500, 2)[:3]
    ff.solve_gamma_fair(*small, gamma=0.005, hypothesis="boosted")
    ff.solve_policy(*small, max_gap=0.5)
    after = unit_fits()
    for name, (work, target) in jobs(X, race, y).items():
        before, seconds, after = after, cpu_seconds(work), unit_fits()
        unit = np.median(before + after)
        rows.append([name, f"{seconds:.1f}", f"{unit:.2f}", f"{seconds / unit:.1f}", target])
        if seconds > target * unit:
            failures.append(f"{name}: {seconds / unit:.1f} fits, against a target of {target}")
    header = [f"job, on {len(X):,} rows", "CPU seconds", "one LightGBM fit", "fits", "target"]
    return page.Section(page.table(header, rows), tuple(failures))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learnt_speed", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER", required=True)
    with threadpool_limits(1):
        section = measure(parser.parse_args().data)
    print(f"On {page.hardware()}:\n\n{section.markdown}")
    for failure in section.failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return int(bool(section.failures))


if __name__ == "__main__":
    sys.exit(main())
