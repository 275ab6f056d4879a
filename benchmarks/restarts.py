"""How often the logistic class misses an optimum, on each of the paths that tables take.

Exhaustive search needs tiny problems, which get thousands of random starts and tightened bounds.
The other rows put the same problems through what larger tables get instead.
"""

import sys
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from benchmarks import page, problems
from benchmarks.accuracy import unless_refused
from benchmarks.judge import TARGET
from fairfront.data import sampling as subsample
from fairfront.models import logistic as oracle
from fairfront.models.logistic import restarts

_DRAWN = 40_000


def _resampled(block, _rate, _random):
    """The subsample of a huge table in which each of these rows is repeated equally often."""
    size = len(block.weight)
    counts = np.random.default_rng(0).multinomial(_DRAWN, np.full(size, 1 / size))
    return block.reweighted(counts).take(np.flatnonzero(counts))


_LARGE = [(restarts, "_MOST_WORK", 0), (oracle, "_MOST_TIGHTENED", 0)]
PATHS = {
    "small: random starts and tightening": [],
    "large: neither": _LARGE,
    "400,000 rows or Dask: neither, and a subsample first": [
        *_LARGE,
        (oracle, "_COSTLY_ROWS", 0),
        (subsample, "sample_block", _resampled),
    ],
}


def on_path(path):
    stack = ExitStack()
    for change in PATHS[path]:
        stack.enter_context(patch.object(*change))
    return stack


def main(quick):
    names = [name for name in problems.names(quick, None) if name.startswith("logistic")]
    rows, broken = [], 0
    for path in PATHS:
        with on_path(path):
            judged = [unless_refused(problems.build(name), quick) for name in names]
        verdicts = [verdict for verdict in judged if verdict]
        missed = sum(bool((verdict.errors > TARGET).any()) for verdict in verdicts)
        findings = [finding for verdict in verdicts for finding in verdict.findings]
        found = sum(bool(verdict.findings) for verdict in verdicts)
        # The answers of solve_gamma_fair whose local certificate a grid model refutes.
        wrong = sum(
            len({f.where for f in v.findings if f.where.startswith("solve")}) for v in verdicts
        )
        answers = f"{wrong} of {sum(len(verdict.choices) for verdict in verdicts)}"
        promises = sum(finding.promised for finding in findings)
        rows.append((path, len(verdicts), missed, found, answers, promises))
        broken += promises
    header = "path", "problems", "frontier missed", "any miss", "answers refuted", "promises broken"
    print(page.table(header, rows))
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main("--quick" in sys.argv))
