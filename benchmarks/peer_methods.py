"""Each method as a sweep: one row of held-out scores for each of its settings."""

import itertools
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from fairlearn.reductions import ExponentiatedGradient, GridSearch, TruePositiveRateParity
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

import fairfront as ff

# An interpreter that has FairGBM, which needs Linux and NumPy 1.
FAIRGBM_PYTHON = os.environ.get("FAIRGBM_PYTHON")
# LightGBM's defaults, the trees of Boosted, and smaller ones.
_TREES = (
    {"learning_rate": 0.1, "num_leaves": 31, "min_child_samples": 20, "colsample_bytree": 1.0},
    {"learning_rate": 0.08, "num_leaves": 12, "min_child_samples": 30, "colsample_bytree": 0.7},
    {"learning_rate": 0.08, "num_leaves": 5, "min_child_samples": 10, "colsample_bytree": 0.5},
)
_QUIET = {"verbosity": -1, "n_jobs": 1, "random_state": 0}


class Rows(NamedTuple):
    X: np.ndarray
    A: np.ndarray  # 1 for the group whose positives a plain logistic fit scores higher
    y: np.ndarray

    def gap(self, scores):
        high, low = ((group == self.A) & (self.y == 1) for group in (1, 0))
        return scores @ (high / high.sum() - low / low.sum())


@dataclass
class Split:
    """Training and held-out rows, with the peers' learners tuned on the training rows alone."""

    train: Rows
    test: Rows

    @cached_property
    def _strength(self) -> float:
        search = LogisticRegressionCV(
            Cs=np.logspace(-3, 2, 11),
            l1_ratios=(0,),
            scoring="neg_log_loss",
            solver="newton-cholesky",
            use_legacy_attributes=False,
        )
        return float(search.fit(self.train.X, self.train.y).C_)

    @cached_property
    def tree_settings(self) -> dict:
        """The best of three shapes of tree, each stopped early by five-fold log loss."""
        found = []
        for shape in _TREES:
            losses = lightgbm.cv(
                {"objective": "binary", **shape, **_QUIET},
                lightgbm.Dataset(self.train.X, self.train.y),
                1000,
                callbacks=[lightgbm.early_stopping(20, verbose=False)],
            )["valid binary_logloss-mean"]
            found.append((losses[-1], shape | {"n_estimators": len(losses)}))
        return min(found, key=lambda pair: pair[0])[1]

    def logistic(self):
        return LogisticRegression(C=self._strength, solver="newton-cholesky")

    def trees(self):
        return lightgbm.LGBMClassifier(**self.tree_settings, **_QUIET)


def _chance(model, X: np.ndarray) -> np.ndarray:
    """The chance of a 1, also from the constant models that fairlearn falls back on."""
    return model.predict_proba(X) @ model.classes_


def _plain(learner):
    return lambda split: [_chance(learner(split).fit(split.train.X, split.train.y), split.test.X)]


def fit_grid(learner, train: Rows, size: int) -> GridSearch:
    """Only multipliers that raise the lower group. The default grid steps over the useful ones."""
    moment = TruePositiveRateParity()
    moment.load_data(train.X, train.y, sensitive_features=train.A)
    grid = pd.DataFrame(0.0, moment.index, range(size))
    # At the share of positives, the higher group's positives have no weight left.
    grid.loc["-", "label=1", 0] = train.y.mean() * np.append(0, np.geomspace(0.02, 3, size - 1))
    search = GridSearch(learner, TruePositiveRateParity(), grid=grid)
    search.fit(train.X, train.y, sensitive_features=train.A)
    return search


def _grid_search(learner):
    def sweep(split: Split):
        search = fit_grid(learner(split), split.train, 19)
        return [_chance(model, split.test.X) for model in search.predictors_]

    return sweep


def _exponentiated_gradient(learner):
    """A mixture's score is the mean of its members' probabilities, not of their decisions."""

    def sweep(split: Split):
        X, A, y = split.train
        moment = TruePositiveRateParity()
        moment.load_data(X, y, sensitive_features=A)
        whole = moment.gamma(learner(split).fit(X, y).predict).max()
        for share in (0.75, 0.5, 0.25, 0.0):
            parity = TruePositiveRateParity(difference_bound=share * whole)
            mix = ExponentiatedGradient(learner(split), parity).fit(X, y, sensitive_features=A)
            used = [(w, mix.predictors_[k]) for k, w in mix.weights_.items() if w > 0]
            yield sum(w * _chance(model, split.test.X) for w, model in used)

    return sweep


def _fairgbm(split: Split):
    """Tuned trees, and twice as many at half the rate, which gives its multipliers more steps."""
    tuned = split.tree_settings
    slower = {
        "n_estimators": 2 * tuned["n_estimators"],
        "learning_rate": tuned["learning_rate"] / 2,
    }
    settings = [
        trees | {"multiplier_learning_rate": rate, "constraint_fnr_tolerance": slack}
        for trees, rate, slack in itertools.product(
            (tuned, tuned | slower), (0.003, 0.01, 0.03, 0.1, 0.3, 1.0), (0.0, 0.03)
        )
    ]
    with tempfile.TemporaryDirectory() as folder:
        rows, scores = Path(folder, "rows.npz"), Path(folder, "scores.npy")
        np.savez(rows, **split.train._asdict(), new=split.test.X)
        script = Path(__file__).with_name("fairgbm_fits.py")
        command = [FAIRGBM_PYTHON, "-I", script, rows, scores, json.dumps(settings)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return np.load(scores)


def trace(train: Rows) -> ff.Frontier:
    return ff.trace_frontier(*train, hypothesis="boosted")


def _boosted(split: Split):
    """The frontier's models, from the most accurate on, and on past zero."""
    models = [point.model for point in trace(split.train).points]
    # The models share their learners, which need read the rows only once.
    inputs = models[0].inputs
    columns = inputs.features.transform(inputs.encoder.transform(split.test.X))
    return [model.score_mapped(columns) for model in models]


OURS = {"fairfront Boosted": _boosted}
PLAIN = {"LogisticRegressionCV": _plain(Split.logistic), "LightGBM": _plain(Split.trees)}
PEERS = {
    "FairGBM": _fairgbm,
    "GridSearch, LightGBM": _grid_search(Split.trees),
    "GridSearch, logistic": _grid_search(Split.logistic),
    "ExponentiatedGradient, LightGBM": _exponentiated_gradient(Split.trees),
    "ExponentiatedGradient, logistic": _exponentiated_gradient(Split.logistic),
}
