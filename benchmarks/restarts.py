"""How often the logistic class misses an optimum with random starts, and without them.

Exhaustive search needs tiny problems, which get thousands of random starts. Large tables get none,
so the second row is the path that they take.
"""

import sys
from contextlib import nullcontext
from unittest.mock import patch

from benchmarks import page, problems
from benchmarks.judge import GAMMAS, TARGET, judge
from fairfront.hypotheses.logistic.restarts import Restarts


def main(quick):
    names = [name for name in problems.names(quick, None) if name.startswith("logistic")]
    paths = {
        "with": nullcontext(),
        "without": patch.object(Restarts, "random_restart", return_value=[]),
    }
    rows, broken = [], 0
    for path, context in paths.items():
        with context:
            verdicts = [
                judge(problems.build(name), GAMMAS[1:3] if quick else GAMMAS) for name in names
            ]
        missed = sum(bool((verdict.errors > TARGET).any()) for verdict in verdicts)
        found = sum(bool(verdict.findings) for verdict in verdicts)
        promises = sum(finding.promised for verdict in verdicts for finding in verdict.findings)
        rows.append((path, len(verdicts), missed, found, promises))
        broken += promises
    header = "random starts", "problems", "frontier missed", "any miss", "promises broken"
    print(page.table(header, rows))
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main("--quick" in sys.argv))
