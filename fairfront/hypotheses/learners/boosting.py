"""LightGBM in every fold, stopped by out-of-fold loss. Only this module imports LightGBM."""

from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.special import logit

from fairfront.data.arrays import Floats, Sparse
from fairfront.errors import FairfrontError
from fairfront.hypotheses.learners.fitted import FOLDS
from fairfront.hypotheses.learners.forest import LEAVES, Forest
from fairfront.hypotheses.learners.task import Task

_MOST_TREES = 1000
_PATIENCE = 20
_SETTINGS = {
    "objective": "cross_entropy",  # log loss that also takes fractions as labels
    "learning_rate": 0.08,
    "num_leaves": LEAVES,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.7,
    "lambda_l2": 1.0,  # or a leaf with one member of a rare group takes a huge step
    "use_missing": False,  # encoding has filled and flagged them
    "feature_pre_filter": False,
    # The cores go to whole learners instead, so their number changes no result.
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}


def import_lightgbm() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise FairfrontError(
            "LightGBM could not load ({cause}). It needs the system's OpenMP runtime: run "
            "'brew install libomp' on macOS, 'apt-get install libgomp1' on Debian or Ubuntu, or "
            "'dnf install libgomp' on Fedora. The linear and logistic classes work without it.",
            cause=str(error).partition("\n")[0],
        ) from error
    except ImportError as error:
        raise FairfrontError("LightGBM is not installed. Run 'pip install lightgbm'.") from error
    return lightgbm


def fit_forests(X: Sparse, task: Task, seed: int) -> tuple[tuple[Forest, ...], Floats]:
    """Each fold's forest, and each feature's gain. All folds stop at one number of trees."""
    gain, own = np.zeros(X.shape[1]), X[task.rows][:, task.features]
    if not own.nnz:
        return tuple(_constant(task, fold) for fold in range(FOLDS)), gain
    lightgbm = import_lightgbm()
    settings = _SETTINGS | {"seed": seed % 2**31}
    if task.signs.any():
        settings["monotone_constraints"] = task.signs.tolist()
    found = lightgbm.cv(
        settings,
        lightgbm.Dataset(sp.csr_matrix(own), task.target, weight=task.weight),
        _MOST_TREES,
        folds=[
            (np.flatnonzero(task.fold != k), np.flatnonzero(task.fold == k)) for k in range(FOLDS)
        ],
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False), lambda _: task.on_pass()],
        return_cvbooster=True,
    )["cvbooster"]
    gain[task.features] = np.sum(found.feature_importance("gain"), axis=0)
    return tuple(as_forest(b.model_to_string(), task.features) for b in found.boosters), gain


def _constant(task: Task, fold: int) -> Forest:
    rate = np.average(task.target, weights=task.weight * (task.fold != fold))
    value = logit(np.clip(rate, 1e-9, 1 - 1e-9))
    return as_forest(f"\nTree=0\nleaf_value={value}\nleaf_count=1", task.features)


def as_forest(text: str, features: Any) -> Forest:
    """The trees of LightGBM's model text, whose feature ``k`` is ``features[k]``."""
    trees = text.partition("end of trees")[0].split("\nTree=")[1:]
    parents = np.full((len(trees), LEAVES - 1), LEAVES, dtype=np.uint8)
    splits = np.zeros((len(trees), LEAVES - 1, 2))
    values, counts = np.zeros((2, len(trees), LEAVES))
    for t, tree in enumerate(trees):
        fields = dict(line.split("=") for line in tree.splitlines() if "=" in line)
        n = len(leaves := fields["leaf_value"].split())
        values[t, :n], counts[t, :n] = leaves, fields["leaf_count"].split() or 1
        if n == 1:
            continue
        splits[t, : n - 1, 0] = features[list(map(int, fields["split_feature"].split()))]
        splits[t, : n - 1, 1] = fields["threshold"].split()
        # The left side keeps the number of the leaf that was split. Leaf j is written as ~j.
        for k, child in reversed(list(enumerate(map(int, fields["left_child"].split())))):
            parents[t, k] = ~child if child < 0 else parents[t, child]
    distinct, tests = np.unique(splits.reshape(-1, 2) @ [1, 1j], return_inverse=True)
    return Forest(
        distinct.real.astype(np.intp),
        distinct.imag.copy(),
        parents,
        tests.reshape(parents.shape),
        values.astype(np.float32).astype(float),  # as they are saved
        counts,
    )
