"""Held-out log loss of ``Logistic(max_norm="cv")``, against LogisticRegressionCV."""

import time
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairfront as ff
from benchmarks import data, page

MOST_ROWS, TARGET = 8000, 1.01


def _ours(hypothesis):
    def fit(X, A, y):
        return ff.solve_gamma_fair(X, A, y, np.inf, hypothesis=hypothesis).model.predict_score

    return fit


def _theirs(X, A, y):
    peer = LogisticRegressionCV(Cs=20, scoring="neg_log_loss", solver="newton-cholesky")
    with warnings.catch_warnings(action="ignore"):  # of defaults that later releases change
        model = make_pipeline(StandardScaler(), peer).fit(X, y)
    return lambda new: model.predict_proba(new)[:, 1]


METHODS = (_ours(ff.Logistic(max_norm=None)), _ours(ff.Logistic(max_norm="cv")), _theirs)


def _split(table, seed):
    """Each method's held-out log loss and CPU seconds."""
    size = min(MOST_ROWS, int(0.6 * len(table.y)))
    parts = train_test_split(*table, train_size=size, random_state=seed, stratify=table.y)
    X, _, y = parts[1::2]
    for fit in METHODS:
        start = time.process_time()
        score = fit(*parts[::2])
        seconds = time.process_time() - start
        yield log_loss(y, score(X)), seconds


def run(quick, folder):
    rows, failures = [], []
    for name in data.available(folder):
        table = data.load(name, folder)
        found = np.array([list(_split(table, seed)) for seed in range(1 if quick else 5)])
        (plain, ours, theirs), seconds = found.mean(axis=0).T
        worst = (found[:, 1, 0] / found[:, 2, 0]).max()
        losses = (f"{loss:.4f}" for loss in (plain, ours, theirs))
        ratios = f"{ours / theirs:.4f} ({worst:.4f})", f"{seconds[1] / seconds[2]:.1f}"
        rows.append((name, *losses, *ratios))
        if ours > TARGET * theirs:
            failures.append(f"{name}: {ours / theirs:.4f} times the peer's loss")
    header = "data", "no limit", '`"cv"`', "peer", "ratio (worst split)", "ratio of CPU times"
    method = (
        "Held-out log loss of the most accurate `Logistic` model, over five splits that train on "
        f"60% of the rows or {MOST_ROWS:,}. The peer is `LogisticRegressionCV` on standardised "
        f"columns, with 20 strengths scored by log loss. The target is a ratio of at most {TARGET}."
    )
    return page.Section(f"{method}\n\n{page.table(header, rows)}", tuple(failures))
