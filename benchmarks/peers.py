"""Compare fairfront with other packages by the held-out Brier score at equal held-out gap."""

import itertools
import time
from importlib.metadata import version
from pathlib import Path

import lightgbm
import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedShuffleSplit

from benchmarks import data, page
from benchmarks.peer_methods import FAIRGBM_PYTHON, OURS, PEERS, PLAIN, Rows, Split, fit_grid, trace
from fairfront.frontier.result import USUAL_GAMMAS

_SPLITS = 5
_MOST_ROWS = 8000
(_BOOSTED,) = OURS
_BRIER, _GAP = range(2)
_ALLOWED = 0.01


def run(quick: bool, folder: Path | None) -> page.Section:
    """Figures are held by data set and method, as one array of settings by measures a split."""
    methods = OURS | PLAIN | {m: f for m, f in PEERS.items() if FAIRGBM_PYTHON or m != "FairGBM"}
    figures, timings = {}, []
    for name in data.available(folder):
        own = list(splits(data.load(name, folder), quick))
        figures[name] = {
            m: [measure(sweep, split) for split in own] for m, sweep in methods.items()
        }
        timings.append([name, *_speed_and_proofs(own)])
    versions = ", ".join(f"{p} {version(p)}" for p in ("lightgbm", "fairlearn"))
    absent = " FairGBM was left out, since FAIRGBM_PYTHON is not set." * (not FAIRGBM_PYTHON)
    header = ["data", "`Boosted`", "`GridSearch`, tuned trees", "ratio", "default trees", "ratio"]
    tables = [
        "### At equal held-out gap",
        _at_equal_gap(figures),
        "### CPU seconds for a frontier, and its certificates",
        page.table([*header, "global certificates"], timings),
    ]
    title, detail = "Each peer at equal held-out gap, and CPU times", "\n\n".join(tables)
    parts = [
        f"With {versions}.{absent}",
        *([] if quick else [_plot(figures)]),
        "### The most accurate model",
        _accuracy(figures),
        detail if quick else page.appendix("peers", title, detail),
    ]
    return page.Section("\n\n".join(parts))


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
    """For each setting: the held-out Brier score and gap."""
    scores, y = np.array(list(sweep(split))), split.test.y
    return np.column_stack([((scores - y) ** 2).mean(axis=1), split.test.gap(scores)])


def _speed_and_proofs(own: list[Split]) -> list[str]:
    """Times are of the first split. Ours includes all tuning; the peer is tuned beforehand."""
    seconds, scopes = [], []
    for split in own[::-1]:
        start = time.process_time()
        frontier = trace(split.train)
        seconds = [time.process_time() - start]
        for gamma, gain in itertools.product(USUAL_GAMMAS, ("directed", "absolute")):
            scopes.append(frontier.select(gamma, gain=gain).certificate.scope)
    for learner in own[0].trees(), lightgbm.LGBMClassifier(verbosity=-1, n_jobs=1):
        start = time.process_time()
        fit_grid(learner, own[0].train, 15)
        taken = time.process_time() - start
        seconds += [taken, seconds[0] / taken]
    return [*(f"{value:.2f}" for value in seconds), f"{scopes.count('global')} of {len(scopes)}"]


def _accuracy(figures: dict) -> str:
    rows = []
    for name, methods in figures.items():
        brier = np.array([[v[0, _BRIER] for v in methods[m]] for m in (_BOOSTED, *PLAIN)])
        mean = brier.mean(axis=1)
        better = 1 + mean[1:].argmin()
        excess = mean[0] / mean[better] - 1, (brier[0] / brier[better]).max() - 1
        rows.append([name, *(f"{v:.4f}" for v in mean), *(f"{e:+.1%}" for e in excess)])
    header = ["held-out Brier score", "`Boosted`", *PLAIN, "against the better", "worst split"]
    return page.table(header, rows)


def brier_at(ours: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Our Brier score where our path first falls to each gap. A gap past zero counts as zero."""
    wanted = np.maximum(gaps, 0) if ours[0, _GAP] > 0 else np.full(len(gaps), np.inf)
    if (ours[:, _GAP].min() > wanted).any():
        raise ValueError("Our frontier does not reach a peer's gap.")
    last = (ours[:, _GAP] <= wanted[:, None]).argmax(axis=1)
    paths = (ours[[k, max(k - 1, 0)]] for k in last)
    return np.array(
        [np.interp(w, p[:, _GAP], p[:, _BRIER]) for w, p in zip(wanted, paths, strict=True)]
    )


def _best_settings(values: list[np.ndarray]) -> np.ndarray:
    """Those that no other beats in both mean Brier score and mean gap."""
    mean = np.mean(values, axis=0)
    gap = np.maximum(mean[:, _GAP], 0)
    order = np.lexsort((gap, mean[:, _BRIER]))
    return order[np.append(True, gap[order][1:] < np.minimum.accumulate(gap[order])[:-1])]


def _at_equal_gap(figures: dict) -> str:
    rows = []
    for name, methods in figures.items():
        for peer in (method for method in methods if method in PEERS):
            theirs = np.array(methods[peer])[:, _best_settings(methods[peer])]
            pairs = zip(methods[_BOOSTED], theirs[:, :, _GAP], strict=True)
            ours = np.array([brier_at(*pair) for pair in pairs])
            single = ours / theirs[:, :, _BRIER] - 1
            excess = ours.mean(axis=0) / theirs[:, :, _BRIER].mean(axis=0) - 1
            gaps = theirs[:, :, _GAP].mean(axis=0)
            lost = gaps[excess > 0]
            where = f", at gaps of {lost.max():.3f} to {lost.min():.3f}" if len(lost) else ""
            rows.append(
                [
                    name,
                    peer,
                    f"{gaps.max():.3f} to {gaps.min():.3f}",
                    f"{excess.mean():+.1%}",
                    f"{len(lost)} of {len(gaps)}{where}; worst {excess.max():+.2%}",
                    f"{(single > _ALLOWED).sum()} of {single.size}; worst {single.max():+.1%}",
                ]
            )
    header = [
        "data",
        "peer",
        "its gaps",
        "our Brier score",
        "settings that beat ours",
    ]
    return page.table([*header, "single splits lost by over 1%"], rows)


def _plot(figures: dict) -> str:
    figure = Figure(figsize=(11.5, 4.5), layout="constrained")
    axes = figure.subplots(1, len(figures), squeeze=False)[0]
    for ax, (name, methods) in zip(axes, figures.items(), strict=True):
        ax.axvline(0, color="0.8", linewidth=1)
        # Each split's curve is read at the same shares of its own gap.
        starts = np.array([v[0, _GAP] for v in methods[_BOOSTED]])
        gaps = np.linspace(starts, np.minimum(starts, 0), 30).T
        ours = np.mean([brier_at(v, g) for v, g in zip(methods[_BOOSTED], gaps, strict=True)], 0)
        ax.plot(gaps.mean(axis=0), ours, color=page.COLOURS[0], linewidth=2.5, label=_BOOSTED)
        for k, peer in enumerate(method for method in methods if method in PEERS):
            mean = np.mean(methods[peer], axis=0)[_best_settings(methods[peer])]
            style = {"color": page.COLOURS[k + 2], "marker": page.MARKERS[k], "markersize": 5}
            ax.plot(mean[:, _GAP], mean[:, _BRIER], ":", label=peer, **style)
        ax.locator_params(axis="x", nbins=5)
        ax.set(title=name, xlabel="held-out gap in mean score")
    axes[0].set_ylabel("held-out Brier score (lower is better)")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return page.picture(figure, "peers-scores", "Brier score against the gap, on held-out rows")
