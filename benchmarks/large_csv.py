"""Peak memory of the command line on a CSV file of 1,000,000 rows.

    python -m benchmarks.large_csv [--quick]

The rows are Adult's, drawn at random, with noise on the age so that none merge. The peak is the
resident memory of the whole command. The script fails if a peak reaches 2 GB.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import fairfront as ff

LIMIT = 2e9
SOLVE = "solve table.csv --label income --group sex --gamma 0.02 --gain absolute"
COMMANDS = {
    "`solve`, logistic": f"{SOLVE} --out model.json",
    "`solve --class linear`": f"{SOLVE} --class linear",
    "`solve --report`, logistic": f"{SOLVE} --report report.html",
    "`predict`, to CSV": "predict model.json table.csv --out scored.csv",
}


def write(path, n_rows):
    X, A, y = ff.datasets.load_adult(raw=True)
    rng = np.random.default_rng(0)
    table = X.assign(sex=A, income=y).sample(n_rows, replace=True, random_state=rng)
    table["age"] = (table["age"] + rng.random(n_rows)).round(6)
    table.to_csv(path, index=False)


def measure(command, folder):
    """Seconds, peak bytes, and the command's JSON."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "fairfront", *command.split(), "--json"]
    with (folder / "stderr").open("w") as log:
        process = subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, stderr=log)
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "stderr").read_text())
    # macOS counts bytes, and Linux kibibytes.
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak, json.loads(output)


def main():
    parser = argparse.ArgumentParser(description="Peak memory on a large CSV file.")
    parser.add_argument("--quick", action="store_true", help="20,000 rows, to try the script")
    n_rows, sound = 20_000 if parser.parse_args().quick else 1_000_000, True
    with tempfile.TemporaryDirectory() as name:
        table = Path(name) / "table.csv"
        # A child starts with its parent's peak, so this process must stay small.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write, table, n_rows).result()
        print(f"{n_rows:,} rows, {table.stat().st_size / 1e6:.0f} MB\n")
        print("| command | seconds | peak |\n|---|---|---|")
        for title, command in COMMANDS.items():
            seconds, peak, record = measure(command, table.parent)
            sound &= peak < LIMIT and record.get("input", record)["rows"] == n_rows
            sound &= "certificate" not in record or record["certificate"]["max_violation"] <= 1e-4
            print(f"| {title} | {seconds:.0f} | {peak / 1e9:.2f} GB |", flush=True)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
