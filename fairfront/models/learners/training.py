"""Fit one probability in every fold, by ridge logistic regression and by LightGBM.

The ridge penalty and the number of trees are both chosen by the loss on the held-out folds. A
continuous outcome is standardised, and fitted in the same way under half its squared error.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import optimize
from scipy import sparse as sp
from scipy.special import expit, logit

from fairfront.data.columns import LEAST_ROWS
from fairfront.data.sampling import uniform
from fairfront.errors import FairfrontError
from fairfront.linalg.matrix import Floats, Ints, Matrix, Sparse
from fairfront.models.learners.estimates import FOLDS
from fairfront.models.learners.forest import LEAVES, Forest

# The penalty starts at the number of rows and falls by this factor, until the loss stops falling.
_STEP = 4.0
_WEAKEST = 0.01
# Differences in mean log loss below this are far smaller than its sampling error.
_NO_GAIN = 2e-5
# With this many rows of the rarer outcome for each coefficient, the best penalty would save under
# 0.2% of the loss. One mild penalty then serves, which only steadies the rare flags.
_AMPLE, _MILD = 200, 4.0
# With more than this share of values not zero, dense products are faster.
_SPARSE_SHARE = 0.3

_MOST_TREES = 1000
# Small steps average out noise, so the rate may grow as the noise falls: with the root of the rows
# of the rarer outcome, from this many on.
_SLOWEST, _FASTEST, _NOISY_ROWS = 0.08, 0.25, 2000
_PATIENCE = 1.6  # boosting stops when steps that add up to this gain nothing on held-out rows
# Each tree reads this share of the features, but no fewer than so many, or they could not interact.
_FEATURE_SHARE, _LEAST_FEATURES = 0.7, 8
# Rows outside a small group, for each row in it, that keep 5/6 of the information in all of them.
_CONTROLS, _LEAST_CONTROLS, _MOST_CONTROLS = 5, 10_000, 35_000
# A large task has more rows than this, and more of the rarer outcome. Its trees take steps this
# much longer, and its ridge model reads one control for each case. Held-out loss hardly moves.
_LARGE_ROWS, _LARGE_RARER, _HASTE = 50_000, 10_000, 1.8
_RIDGE_SEED = 0x51D6E  # far from the seeds by which rows are drawn
_SETTINGS = {
    "objective": "cross_entropy",  # log loss that also takes fractions as labels
    "num_leaves": LEAVES,
    "min_data_in_leaf": 30,
    "lambda_l2": 1.0,  # or a leaf with one member of a rare group takes a huge step
    "use_missing": False,  # encoding has filled and flagged them
    "feature_pre_filter": False,
    # The cores go to whole learners instead, so their number changes no result.
    "num_threads": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True, eq=False)
class Task:
    """One probability to learn: the rows and features that a learner sees, and its target.

    ``target``, ``weight`` and ``fold`` have an entry for each of ``rows``. ``on_pass`` is called
    after each pass over them, to show progress.
    """

    rows: Ints
    target: Floats  # in [0, 1]: fractions arise from group probabilities
    weight: Floats  # with mean 1
    fold: Ints
    features: Ints
    signs: Ints  # for each of those features: +1 rising, −1 falling, 0 free
    on_pass: Callable[[], object]
    continuous: bool = False  # the target is then any number, with a variance of 1

    @classmethod
    def of(
        cls,
        fold: Ints,
        signs: Ints,
        on_pass: Callable[[], object],
        part: Floats,
        whole: Floats,
        features: Ints,
    ) -> Self:
        """The task of learning the share that ``part`` is of each row's weight ``whole``.

        Rows with no weight are left out. ``fold`` covers all rows, and ``signs`` all features.
        """
        rows = np.flatnonzero(whole)
        target, weight = np.clip(part[rows] / whole[rows], 0, 1), whole[rows] / whole[rows].mean()
        return cls(rows, target, weight, fold[rows], features, signs[features], on_pass)

    @property
    def rarer_rows(self) -> float:
        """How many of the rows have the rarer outcome. Half, if it is continuous."""
        if self.continuous:
            return len(self.rows) / 2
        return float(min(self.target.sum(), (1 - self.target).sum()))

    @property
    def is_large(self) -> bool:
        return len(self.rows) > _LARGE_ROWS and self.rarer_rows > _LARGE_RARER

    def link(self, mean: Any) -> Any:
        """The learner's output that stands for this mean of the target."""
        return mean if self.continuous else logit(np.clip(mean, 1e-9, 1 - 1e-9))

    def losses(self, z: Floats, target: Floats) -> Floats:
        """The loss of each output."""
        if self.continuous:
            return (z - target) ** 2 / 2
        return np.asarray(np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - target * z)

    def thinned(self, seed: int, controls: float = _CONTROLS) -> Self:
        """The same task on fewer of the rows with the commoner outcome, which then weigh more.

        This is case-control sampling. It makes the learners of a small group quick to fit.
        """
        common = self.target == round(self.target.mean())
        most = max(self.rarer_rows, _MOST_CONTROLS)
        wanted = np.clip(controls * self.rarer_rows, _LEAST_CONTROLS, most)
        if common.sum() <= wanted:
            return self
        probability = np.where(common, wanted / common.sum(), 1)
        at = np.flatnonzero(uniform(self.rows, seed) < probability)
        weight = self.weight[at] / probability[at]
        rows, target, fold = self.rows[at], self.target[at], self.fold[at]
        return replace(self, rows=rows, target=target, weight=weight / weight.mean(), fold=fold)


def as_sparse(X: Matrix) -> Sparse:
    """The features as one canonical CSR array, so that the form they came in changes no result."""
    order = np.argsort(np.concatenate([X.dense_at, X.sparse_at]))
    whole = sp.hstack([sp.csr_array(X.dense), X.sparse], format="csr")[:, order]
    whole.eliminate_zeros()
    whole.sort_indices()
    return whole


class Standardised:
    """``[1, (X − centre) / scale]``. The centre is the median, so sparse columns stay sparse.

    A column of two values is scaled by their distance: scaling a rare flag by its spread would
    all but free it from the penalty.
    """

    def __init__(self, X: Sparse) -> None:
        n, self.centre, self.scale = X.shape[0], np.zeros(X.shape[1]), np.ones(X.shape[1])
        X, columns = X.tocsc(), [sp.csc_array(np.ones((n, 1)))]
        for k in range(X.shape[1]):
            values, stored = np.zeros(n), slice(X.indptr[k], X.indptr[k + 1])
            values[X.indices[stored]] = X.data[stored]
            self.centre[k] = np.partition(values, n // 2)[n // 2]
            if (values == self.centre[k]).sum() < LEAST_ROWS and len(np.unique(values)) > 2:
                self.centre[k] = values.mean()  # it is saved, so it must be no one person's value
            rows = np.flatnonzero(values != self.centre[k])
            moved = values[rows] - self.centre[k]
            if len(rows):
                self.scale[k] = size = np.abs(moved).max()
                if np.ptp(moved):
                    self.scale[k] *= np.std((values - self.centre[k]) / size)
            columns.append(sp.csc_array((moved / self.scale[k], rows, [0, len(rows)]), (n, 1)))
        self.values = sp.hstack(columns, format="csc").tocsr()


def fit_ridge(X: Standardised, task: Task) -> tuple[Floats, Floats]:
    """Ridge logistic regression in each fold, at the penalty with the least held-out loss.

    The penalties are tried from strong to weak, each fit starting from the last. Where rows
    are ample, a single mild one is used.

    Returns
    -------
    coef : shape (FOLDS, 1 + n_features)
        For ``[1, features − X.centre]``, in the features' own units.
    importance : shape (n_features,)
        The variance that each feature alone gives the logit.
    """
    columns = np.concatenate([[0], 1 + task.features])
    ample = task.rarer_rows > max(_AMPLE * len(columns), _NOISY_ROWS)
    if ample and task.is_large:
        task = task.thinned(_RIDGE_SEED, controls=1)
    folds = _RidgeFolds(X.values[task.rows][:, columns], task)
    coef = np.zeros((len(columns), FOLDS))
    coef[0] = task.link(task.target @ folds.weight / folds.weight.sum(axis=0))
    penalty = _MILD if ample else float(len(task.rows))
    best, least, losses = coef, np.inf, [np.inf]
    while penalty > _WEAKEST:
        coef = folds.fit(coef, penalty)
        losses.append(folds.held_out_loss(coef))
        if losses[-1] < least:
            best, least = coef, losses[-1]
        # Under a strong penalty the gains are small but growing, so one small gain is no end.
        gains = -np.diff(losses[-3:])
        if ample or (len(losses) > 3 and gains[1] < min(_NO_GAIN, gains[0])):
            break
        penalty /= _STEP
    whole, importance = np.zeros((FOLDS, 1 + len(X.scale))), np.zeros(len(X.scale))
    whole[:, columns] = best.T
    whole[:, 1:] /= X.scale
    importance[task.features] = (best.mean(axis=1) ** 2 * folds.variance)[1:]
    return whole, importance


class _RidgeFolds:
    """All the folds' problems as one, since a product with five columns costs little more.

    Coefficients have a column for each fold. A row's weight is 0 in the fold that holds it out.
    """

    def __init__(self, X: Sparse, task: Task) -> None:
        self._task, n = task, len(task.rows)
        self._mean = task.weight @ X / n
        self._mean[0] = 0
        self.variance = np.maximum(task.weight @ X.power(2) / n - self._mean**2, 0)
        self._X = X if X.nnz < _SPARSE_SHARE * np.prod(X.shape) else X.toarray()
        self.weight = task.weight[:, None] * (task.fold[:, None] != np.arange(FOLDS))
        self._penalised = (np.arange(X.shape[1]) > 0)[:, None]
        signs = np.repeat(np.concatenate([[0], task.signs]), FOLDS)
        ends = np.where(signs > 0, 0, -np.inf), np.where(signs < 0, 0, np.inf)
        self._bounds = optimize.Bounds(*ends) if signs.any() else None

    def fit(self, start: Floats, penalty: float) -> Floats:
        """Minimise the summed log loss plus ``penalty·|coef|²/2``, with the intercept free."""
        # Centred, and with about unit curvature in each variable, this takes few iterations.
        rate = float(self._task.weight @ self._task.target) / len(self.weight)
        continuous = self._task.continuous
        bend = 1.0 if continuous else max(rate * (1 - rate), 1e-6) / 2
        curvature = len(self.weight) * bend * self.variance[:, None]
        unit = 1 / np.sqrt(curvature + penalty * self._penalised)
        target = self._task.target[:, None]

        def coefficients(variables: Floats) -> Floats:
            coef = variables.reshape(start.shape) * unit
            coef[0] -= self._mean @ coef
            return np.asarray(coef)

        def objective(variables: Floats) -> tuple[float, Floats]:
            self._task.on_pass()
            coef = coefficients(variables)
            z, shrink = self._X @ coef, penalty * self._penalised * coef
            value = np.vdot(self.weight, self._task.losses(z, target)) + np.vdot(shrink, coef) / 2
            slope = self._X.T @ (self.weight * ((z if continuous else expit(z)) - target))
            slope += shrink - np.outer(self._mean, slope[0])
            return float(value), (slope * unit).ravel()

        centred = start.copy()
        centred[0] += self._mean @ start
        # A slope of 0.03 leaves a coefficient within some hundredths of its standard error.
        options = {"gtol": 0.03, "ftol": 0, "maxiter": 200}
        first = (centred / unit).ravel()
        result = optimize.minimize(
            objective, first, jac=True, method="L-BFGS-B", bounds=self._bounds, options=options
        )
        return coefficients(result.x)

    def held_out_loss(self, coef: Floats) -> float:
        """The mean log loss, with each row scored by the model that did not see it."""
        task = self._task
        z = (self._X @ coef)[np.arange(len(task.fold)), task.fold]
        return float(task.weight @ task.losses(z, task.target) / len(z))


def import_lightgbm() -> Any:
    """The module ``lightgbm``, or an error that says how to get it working."""
    try:
        import lightgbm
    except OSError as error:
        raise FairfrontError(
            "LightGBM could not load ({cause}). It needs the system's OpenMP runtime: run "
            "'brew install libomp' on macOS, 'apt-get install libgomp1' on Debian or Ubuntu, or "
            "'dnf install libgomp' on Fedora. The linear and logistic classes work without it.",
            cause=str(error).partition("\n")[0],
        ) from error
    return lightgbm


def fit_forests(X: Sparse, task: Task, seed: int) -> tuple[list[Forest], Floats]:
    """Each fold's forest, and each feature's gain. All folds stop at one number of trees."""
    gain, seen = np.zeros(X.shape[1]), X[task.rows][:, task.features]
    if not seen.nnz:
        return [_constant_forest(task, fold) for fold in range(FOLDS)], gain
    lightgbm = import_lightgbm()
    rate = float(np.clip(_SLOWEST * np.sqrt(task.rarer_rows / _NOISY_ROWS), _SLOWEST, _FASTEST))
    if task.is_large and not task.continuous:
        rate *= _HASTE
    varying = (seen.max(axis=0) - seen.min(axis=0)).count_nonzero()
    share = max(_FEATURE_SHARE, _LEAST_FEATURES / max(varying, _LEAST_FEATURES))
    settings = _SETTINGS | {"seed": seed % 2**31, "learning_rate": rate, "feature_fraction": share}
    if task.continuous:
        settings["objective"] = "l2"
    if task.signs.any():
        settings["monotone_constraints"] = task.signs.tolist()
    folds = [(np.flatnonzero(task.fold != k), np.flatnonzero(task.fold == k)) for k in range(FOLDS)]
    stopping = lightgbm.early_stopping(round(_PATIENCE / rate), verbose=False)
    callbacks = [stopping, lambda _: task.on_pass()]

    def boost() -> list[Forest]:
        data = lightgbm.Dataset(sp.csr_matrix(seen), task.target, weight=task.weight)
        fitted = lightgbm.cv(
            settings, data, _MOST_TREES, folds=folds, callbacks=callbacks, return_cvbooster=True
        )["cvbooster"]
        gain[task.features] = np.sum(fitted.feature_importance("gain"), axis=0)
        return [as_forest(booster.model_to_string(), task.features) for booster in fitted.boosters]

    # LightGBM's verbosity stays with the thread that set it, and cannot be read to be put back.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(boost).result(), gain


def _constant_forest(task: Task, fold: int) -> Forest:
    """One leaf at the fold's base rate, for a task whose features are all zero."""
    value = task.link(np.average(task.target, weights=task.weight * (task.fold != fold)))
    return as_forest(f"\nTree=0\nleaf_value={value}\nleaf_count=1", task.features)


def as_forest(text: str, features: Any) -> Forest:
    """The trees of LightGBM's model text, whose feature ``k`` is ``features[k]``."""
    trees = text.partition("end of trees")[0].split("\nTree=")[1:]
    parents = np.full((len(trees), LEAVES - 1), LEAVES)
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
    # As complex numbers, pairs of a feature and a threshold are quick to sort and match.
    distinct, tests = np.unique(splits.reshape(-1, 2) @ [1, 1j], return_inverse=True)
    return Forest(
        trees=len(trees),
        features=distinct.real.astype(np.intp),
        thresholds=distinct.imag.copy(),
        parents=parents,
        tests=tests.reshape(parents.shape),
        values=values.astype(np.float32).astype(float),  # as they are saved
        counts=counts.astype(np.intp),
    )
