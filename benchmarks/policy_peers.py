"""Other packages' group-blind decisions on held-out rows, to set policies beside."""

import warnings

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import StratifiedShuffleSplit, train_test_split

from benchmarks import data

SPLITS = 5
_MOST_ROWS = 6000
# What each peer is asked for: a least ratio of approval rates, and a largest gap.
ASKED = {"demographic_parity": 0.9, "equal_opportunity": 0.02}


def splits(source: data.Data):
    """Training and test rows, with numbers standardised for the peers' penalties."""
    X, A, y = source.X.to_numpy(), np.unique(source.A, return_inverse=True)[1], source.y
    size = min(_MOST_ROWS, len(y) * 6 // 10)
    splitter = StratifiedShuffleSplit(
        SPLITS, train_size=size, test_size=len(y) - size, random_state=0
    )
    numeric = (source.X.nunique() > 2).to_numpy()
    for train, test in splitter.split(X, 2 * A + y):
        scaled = X.copy()
        scaled[:, numeric] -= X[train][:, numeric].mean(axis=0)
        scaled[:, numeric] /= X[train][:, numeric].std(axis=0).clip(1e-12)
        yield tuple(data.Data(scaled[rows], A[rows], y[rows]) for rows in (train, test))


def _ridge(X, y):
    search = LogisticRegressionCV(
        Cs=7, l1_ratios=(0,), scoring="neg_log_loss", solver="newton-cholesky"
    ).fit(X, y)
    return LogisticRegression(C=float(np.ravel(search.C_)[0]), solver="newton-cholesky")


def _trees(X, y):
    """As many trees as early stopping picks, with the settings that ``Boosted`` has."""
    settings = {"learning_rate": 0.08, "num_leaves": 12, "min_child_samples": 30}
    settings |= {"colsample_bytree": 0.7, "n_jobs": 1, "verbose": -1, "random_state": 0}
    fit_X, stop_X, fit_y, stop_y = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    trial = LGBMClassifier(n_estimators=1000, early_stopping_round=30, **settings)
    trial.fit(fit_X, fit_y, eval_set=[(stop_X, stop_y)])
    return LGBMClassifier(n_estimators=trial.best_iteration_, **settings)


def _exponentiated_gradient(learner):
    def decide(train, new, notion):
        from fairlearn import reductions

        if notion == "demographic_parity":
            parity = reductions.DemographicParity(ratio_bound=ASKED[notion])
        else:
            # Its bound is on each group's distance from the overall rate.
            parity = reductions.TruePositiveRateParity(difference_bound=ASKED[notion] / 2)
        mix = reductions.ExponentiatedGradient(learner(train.X, train.y), parity)
        mix.fit(train.X, train.y, sensitive_features=train.A)
        return sum(w * mix.predictors_[k].predict(new) for k, w in mix.weights_.items() if w > 0)

    return decide


def _oxonfair(train, new, notion):
    """Models on 70% of the rows and thresholds on the rest, since trees flatter their own rows."""
    import oxonfair

    X, tune_X, A, tune_A, y, tune_y = train_test_split(
        *train, test_size=0.3, stratify=2 * train.A + train.y, random_state=0
    )
    fair = oxonfair.FairPredictor(
        _trees(X, y).fit(X, y),
        oxonfair.DataDict(tune_y, tune_X, tune_A),
        inferred_groups=_trees(X, A).fit(X, A),
        use_fast="hybrid",  # the default fails on a new row whose likeliest group no other had
    )
    metrics = oxonfair.group_metrics
    limit = (
        metrics.disparate_impact if notion == "demographic_parity" else metrics.equal_opportunity
    )
    fair.fit(metrics.accuracy, limit, ASKED[notion])
    return np.asarray(fair.predict(oxonfair.DataDict(np.zeros(len(new)), new)), dtype=float)


PEERS = {
    "fairlearn, ridge": _exponentiated_gradient(_ridge),
    "fairlearn, LightGBM": _exponentiated_gradient(_trees),
    "OxonFair, inferred groups": _oxonfair,
}


def held_out(peer: str, train: data.Data, test: data.Data, notion: str) -> list[float]:
    """The expected error, then each group's rate, of a peer's perhaps random decisions."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        chance = PEERS[peer](train, test.X, notion)
    among = test.y >= (notion == "equal_opportunity")
    rates = [float(chance[among & (group == test.A)].mean()) for group in (0, 1)]
    return [float(np.abs(chance - test.y).mean()), *rates]
