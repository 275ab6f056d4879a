"""Compare fairfront with other packages by the held-out Brier score at equal held-out gap."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks import data
from benchmarks.peer_methods import Rows, Split

_SPLITS = 5
_MOST_ROWS = 8000


def splits(source: data.Data, quick: bool):
    X, y = source.X.to_numpy(), source.y
    A = np.unique(source.A, return_inverse=True)[1]
    size = 500 if quick else min(_MOST_ROWS, len(y) * 7 // 10)
    splitter = StratifiedShuffleSplit(
        1 if quick else _SPLITS, train_size=size, test_size=len(y) - size, random_state=0
    )
    numeric = (source.X.nunique() > 2).to_numpy()
    for k, (train, test) in enumerate(splitter.split(X, 2 * A + y)):
        # Standardised for the peers' penalties. 0/1 columns stay sparse.
        scaled = X.copy()
        scaled[:, numeric] -= X[train][:, numeric].mean(axis=0)
        scaled[:, numeric] /= X[train][:, numeric].std(axis=0).clip(1e-12)
        if k == 0:
            plain = LogisticRegression(solver="newton-cholesky").fit(scaled[train], y[train])
            A = A if Rows(X, A, y).gap(plain.predict_proba(scaled)[:, 1]) > 0 else 1 - A
        scaled = scaled[:, np.ptp(X[train], axis=0) > 0]
        yield Split(*(Rows(scaled[rows], A[rows], y[rows]) for rows in (train, test)))


def measure(sweep, split: Split) -> np.ndarray:
    """For each setting: the held-out Brier score, gap and log loss."""
    scores, y = np.array(list(sweep(split))), split.test.y
    log_loss = -np.log(np.where(y, scores, 1 - scores).clip(1e-15)).mean(axis=1)
    return np.column_stack([((scores - y) ** 2).mean(axis=1), split.test.gap(scores), log_loss])
