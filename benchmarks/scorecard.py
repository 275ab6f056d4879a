"""Held-out AUC of the scorecard's most accurate model, beside the plain logistic class's."""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit

import fairfront as ff
from benchmarks import data, page
from fairfront.errors import UnseenValuesWarning

SPLITS = {"Adult": 3, "COMPAS": 5, "German": 10}
LEAST_ON_ADULT, MOST_BEHIND_ON_GERMAN = 0.912, 0.01


def held_out(hypothesis, X, A, y, n_splits: int) -> np.ndarray:
    """For each split: the AUC on the 40% of rows left out, and the CPU seconds of the fit."""
    found = []
    for train, test in StratifiedShuffleSplit(n_splits, test_size=0.4, random_state=0).split(X, y):
        start = time.process_time()
        fit = ff.solve_gamma_fair(X.iloc[train], A[train], y[train], np.inf, hypothesis=hypothesis)
        seconds = time.process_time() - start
        with warnings.catch_warnings(action="ignore", category=UnseenValuesWarning):
            found.append([roc_auc_score(y[test], fit.model.predict_score(X.iloc[test])), seconds])
    return np.array(found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="holds COMPAS and German")
    parser.add_argument("--quick", action="store_true", help="one split of each")
    given = parser.parse_args()
    rows, missed = [], []
    for name in data.available(given.data):
        X, A, y = data.load(name, given.data)
        n_splits = 1 if given.quick else SPLITS[name]
        plain, card = (
            held_out(own, X, A, y, n_splits) for own in (ff.Logistic(max_norm="cv"), ff.Scorecard())
        )
        (before, plain_time), (after, card_time) = plain.mean(axis=0), card.mean(axis=0)
        gains = (card - plain)[:, 0]
        spread = f"{gains.min():+.3f} to {gains.max():+.3f}"
        times = f"{card_time / plain_time:.1f}"
        rows.append([name, n_splits, f"{before:.4f}", f"{after:.4f}", spread, times])
        if after < {"Adult": LEAST_ON_ADULT, "German": before - MOST_BEHIND_ON_GERMAN}.get(name, 0):
            missed.append(name)
    header = ["data", "splits", "logistic", "scorecard", "difference by split", "ratio of CPU time"]
    print(page.table(header, rows))
    for name in missed:
        print(f"The target on {name} is missed.", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
