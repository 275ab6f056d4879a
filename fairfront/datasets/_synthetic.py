"""A seeded population whose Bayes predictor is known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fairfront.errors import InputError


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
