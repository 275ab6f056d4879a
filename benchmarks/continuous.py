"""Held-out squared error for continuous outcomes: Boosted, against peers and two simple repairs.

Run ``python -m benchmarks.continuous --data FOLDER``. The folder holds ``wages.csv.gz``, which is
CPS1988 of the R package AER. Without it, only Adult's hours are used.

The peer is the better of RidgeCV and LightGBM on each split's test rows, which favours it. Its
columns are dropped until its gap has halved. Shrinking and Boosted are then set to that same gap.
"""

import argparse
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairfront as ff

SPLITS, TARGET = 5, 1.01


def tables(folder):
    if folder:
        wages = pd.read_csv(folder / "wages.csv.gz")
        yield "wages", wages.drop(columns=["wage", "ethnicity"]), wages["ethnicity"], wages["wage"]
    X, A, _ = ff.datasets.load_adult(raw=True)
    yield "hours", X.drop(columns="hours-per-week"), A, X["hours-per-week"]


def ridge(X, y):
    return make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 5, 15))).fit(X, y).predict


def trees(X, y):
    X, X_stop, y, y_stop = train_test_split(X, y, test_size=0.15, random_state=0)
    settings = {"objective": "l2", "learning_rate": 0.05, "verbosity": -1, "num_threads": 1}
    stop = {"valid_sets": [lightgbm.Dataset(X_stop, y_stop)]}
    stop["callbacks"] = [lightgbm.early_stopping(30, verbose=False)]
    return lightgbm.train(settings, lightgbm.Dataset(X, y), 2000, **stop).predict


def contrast(A):
    """The vector whose product with predictions is the gap between two groups' means."""
    first = np.asarray(min(A) == A)
    return first / first.sum() - ~first / (~first).sum()


def drops(Z, owners, y, c):
    """Yield masks of ever fewer columns. Each step most narrows a linear fit's training gap."""
    Z = StandardScaler().fit_transform(Z)
    gram, moment, pull = Z.T @ Z + np.eye(Z.shape[1]), Z.T @ y, c @ Z
    kept = np.ones(len(owners), dtype=bool)

    def gap(mask):
        return abs(pull[mask] @ np.linalg.solve(gram[np.ix_(mask, mask)], moment[mask]))

    while len(left := np.unique(owners[kept])) > 1:
        kept = min((kept & (owners != column) for column in left), key=gap)
        yield kept


def split(X, A, y, seed):
    """One split's held-out losses, and the gaps before and after."""
    train, test = train_test_split(np.arange(len(y)), test_size=0.3, random_state=seed, stratify=A)
    encoded = pd.get_dummies(X, prefix_sep="=", dtype=float)
    Z, owners = encoded.to_numpy(float), encoded.columns.str.partition("=").get_level_values(0)
    c, outcomes = contrast(A.iloc[test]), y.to_numpy(float)

    def loss(predictions):
        return np.mean((predictions - outcomes[test]) ** 2)

    fits = {fit: fit(Z[train], outcomes[train])(Z[test]) for fit in (ridge, trees)}
    peer = min(fits, key=lambda fit: loss(fits[fit]))
    c *= np.sign(c @ fits[peer])
    for kept in drops(Z[train], owners.to_numpy(), outcomes[train], contrast(A.iloc[train])):
        dropped = peer(Z[train][:, kept], outcomes[train])(Z[test][:, kept])
        if (gap := abs(c @ dropped)) <= c @ fits[peer] / 2:
            break
    mean = outcomes[train].mean()
    shrunk = mean + (fits[peer] - mean) * gap / (c @ fits[peer])
    options = {"outcome": "continuous", "notion": "demographic_parity", "hypothesis": "boosted"}
    frontier = ff.trace_frontier(X.iloc[train], A.iloc[train], y.iloc[train], 16, **options)
    inputs = frontier.baseline.model.inputs
    mapped = inputs.features.transform(inputs.encoder.transform(X.iloc[test], None))
    ours = np.array([point.model.score_mapped(mapped) for point in frontier.points])
    # The class is convex, so it holds the blend of two neighbours that has exactly this gap.
    k = int(np.flatnonzero(ours @ c <= gap)[0])
    share = (gap - ours[k] @ c) / ((ours[k - 1] - ours[k]) @ c) if k else 0.0
    return {
        "RidgeCV": loss(fits[ridge]),
        "LightGBM": loss(fits[trees]),
        "Boosted": loss(ours[0]),
        "gap": c @ fits[peer],
        "cut to": gap,
        "dropping": loss(dropped),
        "shrinking": loss(shrunk),
        "Boosted, cut": loss(ours[k] + share * (ours[k - 1] - ours[k])),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    rows = {
        f"{name} {seed + 1}": split(X, A, y, seed)
        for name, X, A, y in tables(parser.parse_args().data)
        for seed in range(SPLITS)
    }
    table = pd.DataFrame(rows).T
    print("| split |", " | ".join(table), "|\n" + "|---" * (1 + table.shape[1]) + "|")
    for name, row in table.iterrows():
        figures = (f"{value:,.0f}" if value > 1000 else f"{value:.2f}" for value in row)
        print(f"| {name} |", " | ".join(figures), "|")
    missed = table["Boosted"] > TARGET * table[["RidgeCV", "LightGBM"]].min(axis=1)
    missed |= table["Boosted, cut"] >= table[["dropping", "shrinking"]].min(axis=1)
    if missed.any():
        raise SystemExit(f"A target is missed on {', '.join(table.index[missed])}.")


if __name__ == "__main__":
    main()
