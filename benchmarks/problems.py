"""Small problems that a grid can search whole. A problem's name is enough to rebuild it."""

import zlib
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import fairfront as ff
from benchmarks import data
from benchmarks.definition import Grouping

CLASSES = {
    "linear": {"hypothesis": ff.Linear()},
    "unbounded": {"hypothesis": ff.Linear(bounded=False)},
    "tabular": {"hypothesis": ff.Tabular()},
    "mixture": {"hypothesis": ff.Mixture()},
    "logistic": {"hypothesis": ff.Logistic(max_norm=None)},
    "logistic-squared": {"hypothesis": ff.Logistic(max_norm=None), "loss": "squared"},
    "around": {"hypothesis": ff.Around(0, max_norm=None)},
    "boosted": {"hypothesis": ff.Boosted()},
}
SHAPES = ("plain", "rare", "separable", "opposite", "nonconvex", "several")
# Tabular has a score for each group, so it meets neither of these.
BLIND_SHAPES = ("attributes", "estimated")
MAX_FEATURES, MAX_CELLS, MAX_MIXED = 3, 6, 4

_SEEDS = 6
_FOLDS = 5
_PROJECTIONS = {
    "Adult": ("education-num", "marital-status=Married-civ-spouse", "hours-per-week"),
    "COMPAS": ("priors_count", "age", "c_charge_degree=F"),
    "German": ("duration", "housing=A152", "amount"),
}
_load = cache(data.load)


@dataclass(frozen=True)
class Problem:
    name: str
    kind: str
    X: np.ndarray
    A: np.ndarray | ff.Attributes | ff.GroupProbabilities
    y: np.ndarray
    weight: np.ndarray | None = None
    notion: str = "equal_opportunity"
    groupings: list[Grouping] | None = None  # A again, unless it is a plain column

    @property
    def people(self) -> tuple:
        """What ``Cells.count`` takes after the features."""
        return self.groupings or [Grouping.of(self.A)], self.y, self.weight, self.notion

    @property
    def options(self) -> dict:
        return CLASSES[self.kind] | {"sample_weight": self.weight, "notion": self.notion}


def names(quick: bool, folder: Path | None) -> list[str]:
    """``class/shape/seed`` for seeded problems, and ``class/data set/columns`` for real ones."""
    if quick:
        pairs = product(enumerate(CLASSES), enumerate(SHAPES))
        seeded = [f"{kind}/{shape}/{j % 3}" for (i, kind), (j, shape) in pairs if (i + j) % 3 == 0]
        blind = ["linear/attributes/1", "logistic/attributes/4", "logistic/estimated/0"]
        return [*seeded, *blind, "linear/Adult/2", "logistic/Adult/2"]
    seeded = product(CLASSES, SHAPES, range(_SEEDS))
    blind = product([kind for kind in CLASSES if kind != "tabular"], BLIND_SHAPES, range(_SEEDS))
    real = product(CLASSES, data.available(folder), (2,))
    return ["/".join(map(str, parts)) for parts in (*seeded, *real, *blind)]


def build(name: str, folder: Path | None = None) -> Problem:
    kind, source, number = [*name.split("/", 2), "", ""][:3]
    sources = (*SHAPES, *_PROJECTIONS, *(() if kind == "tabular" else BLIND_SHAPES))
    if kind not in CLASSES or source not in sources or not number.isdigit():
        raise ValueError(f"{name!r} is not a problem. Names look like logistic/rare/3.")
    if source in _PROJECTIONS:
        return _projection(name, kind, _load(source, folder), _PROJECTIONS[source][: int(number)])
    return _seeded(name, kind, source, int(number))


def _seeded(name: str, kind: str, shape: str, seed: int) -> Problem:
    rng = np.random.default_rng([zlib.crc32(shape.encode()), seed])
    n_groups, notion = 2, "equal_opportunity"
    if shape == "several":
        n_groups, notion = (3, notion) if seed % 2 else (2, "equalized_odds")
    elif shape == "attributes":
        n_groups, notion = 6, (notion, notion, "demographic_parity")[seed % 3]
    elif shape == "estimated":
        n_groups = 3 if seed in (3, 4) else 2
        notion = (notion, "demographic_parity", notion, notion, notion, "equalized_odds")[seed % 6]
    elif shape == "plain":
        notion = (notion, "demographic_parity", "predictive_equality")[seed // 2 % 3]
    width = 1 + seed % MAX_FEATURES
    if kind == "tabular":
        places = rng.normal(size=(min(2 + seed % 2, MAX_CELLS // n_groups), 1))
    else:
        places = rng.normal(size=(6 + 4 * width, width))
    while True:
        where, A, y = _draw(shape, places, n_groups, rng, 1000 if kind == "boosted" else 400)
        cells = np.bincount(2 * A + y, minlength=2 * n_groups)
        if cells.min() >= (_FOLDS if kind == "boosted" else 1):
            break
    X = places[where]
    if kind == "mixture":
        X = _scores_to_mix(X, y, 1 + width, rng)
    if kind == "around":
        # The score knows something of each place that the features do not.
        known = np.column_stack([X, rng.normal(size=len(places))[where]])
        X = np.column_stack([_scores_to_mix(known, y, 1, rng), X[:, :2]])
    if shape == "attributes":
        A, groupings = _two_attributes(A, seed, rng)
        return Problem(name, kind, X, A, y, None, notion, groupings)
    if shape == "estimated":
        shares = _probabilities(A, rng)
        weight = rng.uniform(0.5, 2, len(y)) if seed == 2 and kind != "boosted" else None
        A = ff.GroupProbabilities(shares)
        return Problem(name, kind, X, A, y, weight, notion, [Grouping(shares)])
    return Problem(name, kind, X, A, y, notion=notion)


def _probabilities(group: np.ndarray, rng) -> np.ndarray:
    """Calibrated probabilities of equal groups, from noisy evidence of each row's group."""
    member = Grouping.of(group).shares
    return softmax(1.3 * (1.3 * member + rng.normal(size=member.shape)), axis=1)


def _two_attributes(crossed: np.ndarray, seed: int, rng) -> tuple[ff.Attributes, list[Grouping]]:
    """Two groups by three. Odd seeds have references, and from 4 on the three are estimated.

    From seed 2 on, 15% of each attribute is blank.
    """
    columns, groupings, reference = {}, [], 1 if seed % 2 else None
    for name, group in (("sex", crossed % 2), ("race", crossed // 2)):
        blank = (rng.random(len(group)) < 0.15) & (seed >= 2)
        if name == "race" and seed >= 4:
            shares = _probabilities(group, rng)
            columns[name] = ff.GroupProbabilities(np.where(blank[:, None], np.nan, shares))
        else:
            shares, columns[name] = Grouping.of(group).shares, np.where(blank, None, group)
        groupings.append(Grouping(shares * ~blank[:, None], reference))
    return ff.Attributes(columns, reference=dict.fromkeys(columns, reference)), groupings


def _draw(shape: str, places: np.ndarray, n_groups: int, rng, n: int):
    """Rows that repeat a few distinct places, which keeps the grid cheap."""
    if shape == "nonconvex":
        # Groups and labels clump with no trend, so the ways to close the gap lie far apart.
        shares = rng.dirichlet(np.full(len(places) * 4, 0.35))
        return np.unravel_index(rng.choice(len(shares), n, p=shares), (len(places), 2, 2))
    A = (rng.random(n) < 0.02).astype(int) if shape == "rare" else rng.integers(n_groups, size=n)
    lean = places @ rng.normal(size=(places.shape[1], n_groups))
    where = (lean.T[A] + rng.gumbel(size=(n, len(places)))).argmax(axis=1)
    signal = places @ rng.normal(size=places.shape[1])
    signal = ((signal - signal.mean()) / signal.std())[where]
    logit = {"separable": 12 * signal, "opposite": signal + 5 * (A - 0.5)}.get(
        shape, 1.5 * signal + rng.normal(size=n_groups)[A]
    )
    chance = np.clip(expit(logit), 0.005, 0.995)
    return where, A, (rng.random(n) < chance).astype(int)


def _scores_to_mix(X: np.ndarray, y: np.ndarray, count: int, rng, weight=None) -> np.ndarray:
    """Noisy copies of a least-squares fit, as the scores of rival models."""
    design = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])
    fit = np.linalg.lstsq(design, 4 * y - 2.0)[0]
    logits = design @ (fit[:, None] + rng.normal(size=(len(fit), count)))
    # A model that ranks the outcome backwards would be refused.
    auc = np.array([roc_auc_score(y, column, sample_weight=weight) for column in logits.T])
    return expit(np.where(auc < 0.5, -logits, logits)).round(6)


def _projection(name: str, kind: str, source: data.Data, columns: tuple[str, ...]) -> Problem:
    """Every row, on a few binned columns, with equal rows merged into weights."""
    bins = MAX_CELLS // 2 if kind == "tabular" else 6
    table = source.X[list(columns[:1] if kind == "tabular" else columns)].copy()
    for column, values in table.items():
        if values.nunique() > bins:
            binned = pd.qcut(values, bins, duplicates="drop", labels=False)
            table[column] = values.groupby(binned).transform("mean")
    counts = table.assign(A=source.A, y=source.y).value_counts().sort_index().reset_index()
    X, y = counts[table.columns].to_numpy(), counts["y"].to_numpy()
    weight = counts["count"].to_numpy(float)
    if kind == "mixture":
        X = _scores_to_mix(X, y, 3, np.random.default_rng(0), weight)
    if kind == "around":
        X = np.column_stack([_scores_to_mix(X**2, y, 1, np.random.default_rng(0), weight), X])
    if kind == "boosted":
        # Folds are dealt by row, so rows stay apart.
        return Problem(name, kind, table.to_numpy(), source.A, source.y)
    return Problem(name, kind, X, counts["A"].to_numpy(str), y, weight)
