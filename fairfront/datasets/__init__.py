"""Data to try fairfront on. Nothing is downloaded."""

from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from fairfront.errors import InputError

__all__ = ["load_adult", "make_synthetic"]

_GROUPS = ("sex", "race")


class Dataset(NamedTuple):
    """Features, groups and labels. Unpacks as ``X, A, y``."""

    X: pd.DataFrame
    A: pd.Series | pd.DataFrame
    y: pd.Series


def load_adult(*, group: str | Sequence[str] = "sex", raw: bool = False) -> Dataset:
    """Load all 48,842 rows of Adult.

    Credit: B. Becker and R. Kohavi (1996), UCI Machine Learning Repository,
    doi:10.24432/C5XW20, CC BY 4.0.

    Parameters
    ----------
    group : "sex", "race" or a list of both
        What to return as ``A``. Neither is ever a feature, nor is the census weight.
    raw : bool
        Keep text columns as text. By default they are one-hot, with ``?`` as a level.

    Returns
    -------
    X, A, y
        ``y`` is 1 where income exceeds $50,000.
    """
    names = [group] if isinstance(group, str) else list(group)
    if not names or not set(names) <= set(_GROUPS):
        raise InputError(f"group={group!r} is unknown. Use 'sex', 'race' or a list of both.")
    with resources.files("fairfront.datasets").joinpath("adult.csv.xz").open("rb") as file:
        table = pd.read_csv(file, compression="xz")
    X = table.drop(columns=[*_GROUPS, "fnlwgt", "income"])
    return Dataset(
        X if raw else pd.get_dummies(X, prefix_sep="=", dtype=float),
        table[group if isinstance(group, str) else names],
        (table["income"] == ">50K").astype(int),
    )


class Synthetic(NamedTuple):
    """A sample and its true probabilities. Unpacks as ``X, A, y, bayes``."""

    X: NDArray[np.float64]
    A: NDArray[np.int64]
    y: NDArray[np.int64]
    bayes: NDArray[np.float64]


def make_synthetic(
    n_rows: int = 2000,
    n_features: int = 5,
    *,
    n_groups: int = 2,
    shift: float = 0.8,
    seed: int = 0,
) -> Synthetic:
    """Draw rows from a logistic model with a proxy for the group.

    Groups ``0 .. n_groups - 1`` are equally likely. Features are standard normal, and the first
    is raised by ``shift * A / (n_groups - 1)``. The Bayes predictor is
    ``P(y = 1 | X, A) = σ(w·X - 0.5)``, with ``w ∝ (1, -1/√2, 1/√3, ...)`` of length 1.5.
    The seed changes the rows and not the population.
    """
    if n_rows < 1 or n_features < 1 or n_groups < 2:
        raise InputError("make_synthetic needs n_rows ≥ 1, n_features ≥ 1 and n_groups ≥ 2.")
    rng = np.random.default_rng(seed)
    A = rng.integers(n_groups, size=n_rows)
    X = rng.standard_normal((n_rows, n_features))
    X[:, 0] += shift * A / (n_groups - 1)
    w = (-1.0) ** np.arange(n_features) / np.sqrt(1.0 + np.arange(n_features))
    bayes = expit(X @ (1.5 * w / np.linalg.norm(w)) - 0.5)
    return Synthetic(X, A, (rng.random(n_rows) < bayes).astype(np.int64), bayes)
