"""How often ``evaluate``'s interval covers the true approval ratio, when groups are estimated.

A fifth of people are in the minority. A clue, such as a name and an address, is normal about a mean
that depends on the group, and the probabilities follow from it by Bayes' rule. A person is approved
if their index is positive. The index is normal too, so the true ratio is known exactly.
"""

import argparse
import sys
from itertools import product

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

import fairfront as ff
from benchmarks import page

TARGET = 0.93
_RUNS = {1000: 2000, 5000: 500}  # by rows; small samples come closest to the target
_MINORITY = 0.2
_RATES = np.array([0.5, 0.3])  # approved, of the majority and the minority
_TRUTH = _RATES[1] / _RATES[0]
# The correlation of the index with the clue, within a group. The estimate assumes that it is 0.
_READINGS = {"no": 0.0, "against the minority": -0.15, "in its favour": 0.15}


def sample(n: int, auc: float, reading: float, rng) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Decisions, probabilities of the two groups, and labels."""
    member, separation = rng.random(n) < _MINORITY, np.sqrt(2) * ndtri(auc)
    noise, merit = rng.normal(size=(2, n))
    p = expit(logit(_MINORITY) + separation * (noise + separation * member) - separation**2 / 2)
    index = ndtri(_RATES)[1 * member] + np.sqrt(1 - reading**2) * merit + reading * noise
    return 1.0 * (index > 0), np.column_stack([1 - p, p]), rng.random(n) < ndtr(merit)


def ratios(n: int, auc: float, reading: float, runs: int, estimator="regression") -> np.ndarray:
    """For each sample, the minority's approval ratio and the ends of its interval."""
    rng, rows = np.random.default_rng([n, round(100 * auc)]), []
    for _ in range(runs):
        approved, p, y = sample(n, auc, reading, rng)
        race = ff.GroupProbabilities(p, ["majority", "minority"], estimator=estimator)
        A = ff.Attributes({"race": race}, reference={"race": "majority"})
        result = ff.evaluate(approved, A, y, threshold=0.5, notion="demographic_parity")
        row = result.by_group.loc["race", "minority"]
        rows.append([row[f"approval_ratio{end}"] for end in ("", "_low", "_high")])
    return np.array(rows)


def covered(estimates: np.ndarray) -> float:
    return float(np.mean((estimates[:, 1] <= _TRUTH) & (estimates[:, 2] >= _TRUTH)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fifth of the runs, and no verdict")
    quick = parser.parse_args().quick
    rows, missed = [], False
    for (reads, reading), auc, n in product(_READINGS.items(), (0.85, 0.95), _RUNS):
        if reading and n < 5000:
            continue
        runs = (100 if reading else _RUNS[n]) // (5 if quick else 1)
        regression = ratios(n, auc, reading, runs)
        weighted = ratios(n, auc, reading, min(runs, 100), "weighted")
        figures = [f"{e[:, 0].mean():.2f} ({covered(e):.1%})" for e in (regression, weighted)]
        rows.append([reads, auc, f"{n:,}", *figures])
        missed |= not reading and covered(regression) < TARGET
    print(f"The mean estimate of a ratio of {_TRUTH:.2f}, and the intervals that cover it.\n")
    print(page.table(["the model reads the clue", "AUC", "rows", "regression", "weighted"], rows))
    return int(missed and not quick)


if __name__ == "__main__":
    sys.exit(main())
