"""Compare fairfront with other packages on held-out rows, by scores and by decisions."""

import logging
import time
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks import data, page
from benchmarks.peer_methods import METHODS, Outcome, Rows, learner

_SPLITS = 5
# Two peers state a constraint or a cone for each row, so every method gets at most this many.
_MOST_ROWS = 3000
_MEASURES = ("squared loss", "score gap", "error", "decision gap")
_OURS = "fairfront logistic"


def run(quick: bool, folder: Path | None) -> page.Section:
    """Figures are arrays by split, share and measure."""
    figures, effort = {}, {}
    # scikit-lego logs at every fit that it ignores an option of its own.
    logging.getLogger().addFilter(lambda record: "max_iters" not in record.getMessage())
    for name in data.available(folder):
        splits = list(_splits(data.load(name, folder), quick))
        figures[name] = {}
        for method, sweep in METHODS.items():
            start = time.process_time()
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                figures[name][method] = np.array(
                    [[_measure(o, test) for o in sweep(train, test)] for train, test in splits]
                )
            inaccurate = sum("inaccurate" in str(warning.message) for warning in caught)
            effort[name, method] = f"{(time.process_time() - start) / len(splits):.2f}", inaccurate
    versions = ", ".join(f"{p} {version(p)}" for p in ("fairlearn", "scikit-lego", "oxonfair"))
    parts = [f"With {versions}."]
    if not quick:
        parts += [_plot(figures, 0, "peers-scores"), _plot(figures, 2, "peers-decisions")]
        parts += ["### Where fairfront loses", _losses(figures)]
    return page.Section(
        "\n\n".join([*parts, "### At the fairest setting", _table(figures, effort)])
    )


def _splits(source: data.Data, quick: bool):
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
        if k == 0 and Rows(X, A, y).gap(learner().fit(scaled, y).predict_proba(scaled)[:, 1]) < 0:
            A = 1 - A
        scaled = scaled[:, np.ptp(X[train], axis=0) > 0]
        yield tuple(Rows(scaled[rows], A[rows], y[rows]) for rows in (train, test))


def _measure(outcome: Outcome, test: Rows) -> list[float]:
    scores = np.full(len(test.y), np.nan) if outcome.scores is None else outcome.scores
    error = np.abs(outcome.decisions - test.y).mean()
    return [np.mean((scores - test.y) ** 2), test.gap(scores), error, test.gap(outcome.decisions)]


def _plot(figures: dict, cost: int, file: str) -> str:
    figure = Figure(figsize=(11.5, 4.5), layout="constrained")
    axes = figure.subplots(1, len(figures), squeeze=False)[0]
    for ax, (name, methods) in zip(axes, figures.items(), strict=True):
        ax.axvline(0, color="0.8", linewidth=1)
        for k, (method, values) in enumerate(methods.items()):
            mean = values.mean(axis=0)
            if not np.isnan(mean[0, cost]):
                line = "-" if method.startswith("fairfront") else ":"
                style = {"color": page.COLOURS[k], "marker": page.MARKERS[k], "label": method}
                ax.plot(mean[:, cost + 1], mean[:, cost], line, **style)
        ax.locator_params(axis="x", nbins=5)
        ax.set(title=name, xlabel=f"held-out {_MEASURES[cost + 1]}")
    axes[0].set_ylabel(f"held-out {_MEASURES[cost]}")
    handles = axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
    return page.picture(figure, file, f"{_MEASURES[cost]} against the {_MEASURES[cost + 1]}")


def _fairest(values: np.ndarray) -> np.ndarray:
    """By split and measure, at the setting whose mean gap is nearest zero.

    That is not always the tightest, which can overshoot. Scores and decisions each have their own.
    Gaps then count by size, so that they cannot cancel over splits.
    """
    nearest = np.abs(values.mean(axis=0)).argmin(axis=0)[[1, 1, 3, 3]]
    return np.abs(values[:, nearest, range(len(_MEASURES))])


def _table(figures: dict, effort: dict) -> str:
    rows = []
    for name, methods in figures.items():
        for method, values in methods.items():
            splits = _fairest(values).T
            cells = ["" if np.isnan(v[0]) else f"{v.mean():.4f} ± {v.std():.4f}" for v in splits]
            rows.append([name, method, *cells, *effort[name, method]])
    return page.table(
        ["data", "method", *_MEASURES, "CPU seconds a sweep", "inaccuracy warnings"], rows
    )


def _losses(figures: dict) -> str:
    rows = []
    for name, methods in figures.items():
        ours = _fairest(methods[_OURS])
        peers = {m: _fairest(v) for m, v in methods.items() if not m.startswith("fairfront")}
        for k, measure in enumerate(_MEASURES):
            ahead = [
                f"{method} ({v[:, k].mean():.4f}; {(v[:, k] < ours[:, k]).sum()} of {len(v)})"
                for method, v in peers.items()
                if v[:, k].mean() < ours[:, k].mean()
            ]
            rows.append([name, measure, f"{ours[:, k].mean():.4f}", ", ".join(ahead) or "none"])
    header = ["data", "at the fairest setting", _OURS, "peers with a lower mean (splits won)"]
    return page.table(header, rows)
