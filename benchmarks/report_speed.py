"""What a logistic report costs, in solves of the same data.

python -m benchmarks.report_speed [ROWS,FEATURES ...]
"""

import sys
import tempfile
import time
from pathlib import Path

import fairfront as ff


def measure(rows: int, features: int) -> str:
    X, A, y, _ = ff.datasets.make_synthetic(rows, features)
    start = time.process_time()
    result = ff.solve_gamma_fair(X, A, y, 0.01, hypothesis="logistic")
    solved = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        ff.write_report(result, Path(folder) / "report.html", data=(X, A, y))
    solve, report = solved - start, time.process_time() - solved
    return (
        f"{rows:,} × {features}: solve {solve:.1f} s, report {report:.1f} s, "
        f"or {report / solve:.1f} solves"
    )


if __name__ == "__main__":
    measure(300, 2)  # imports are not timed
    for size in sys.argv[1:] or ["1000,10", "1000,12", "1000000,50"]:
        print(measure(*map(int, size.split(","))), flush=True)
