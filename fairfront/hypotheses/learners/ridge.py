"""Ridge logistic regression in every fold, with its strength chosen by out-of-fold loss."""

import numpy as np
from scipy import optimize
from scipy import sparse as sp
from scipy.special import expit, logit

from fairfront.data.arrays import Floats, Sparse
from fairfront.hypotheses.learners.fitted import FOLDS
from fairfront.hypotheses.learners.task import Task

# The penalty starts at the number of rows and falls by this factor, until the loss stops falling.
_STEP = 4.0
_WEAKEST = 0.01
# Differences in mean log loss below this are far smaller than its sampling error.
_NO_GAIN = 2e-5
_SPARSE_SHARE = 0.3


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
            rows = np.flatnonzero(values != self.centre[k])
            moved = values[rows] - self.centre[k]
            if len(rows):
                self.scale[k] = size = np.abs(moved).max()
                if np.ptp(moved):
                    self.scale[k] *= np.std((values - self.centre[k]) / size)
            columns.append(sp.csc_array((moved / self.scale[k], rows, [0, len(rows)]), (n, 1)))
        self.values = sp.hstack(columns, format="csc").tocsr()


def fit_ridge(X: Standardised, task: Task) -> tuple[Floats, Floats]:
    """Each fold's coefficients in the units of the features, and each feature's importance."""
    columns = np.concatenate([[0], 1 + task.features])
    folds = _Folds(X.values[task.rows][:, columns], task)
    coef = np.zeros((len(columns), FOLDS))
    coef[0] = logit(np.clip(task.target @ folds.weight / folds.weight.sum(axis=0), 1e-9, 1 - 1e-9))
    best, least, penalty = coef, np.inf, float(len(task.rows))
    losses = [np.inf]
    while penalty > _WEAKEST:
        coef = folds.fit(coef, penalty)
        losses.append(folds.held_out_loss(coef))
        if losses[-1] < least:
            best, least = coef, losses[-1]
        # Under a strong penalty the gains are small but growing, so one small gain is no end.
        gains = -np.diff(losses[-3:])
        if len(losses) > 3 and gains[1] < min(_NO_GAIN, gains[0]):
            break
        penalty /= _STEP
    whole, importance = np.zeros((FOLDS, 1 + len(X.scale))), np.zeros(len(X.scale))
    whole[:, columns] = best.T
    whole[:, 1:] /= X.scale
    importance[task.features] = (best.mean(axis=1) ** 2 * folds.variance)[1:]
    return whole, importance


class _Folds:
    """All the folds' problems as one, since a product with five columns costs little more."""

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
        # Centred, and with about unit curvature in each variable, this takes few iterations.
        rate = float(self._task.weight @ self._task.target) / len(self.weight)
        curvature = len(self.weight) * max(rate * (1 - rate), 1e-6) / 2 * self.variance[:, None]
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
            value = np.vdot(self.weight, _log_loss(z, target)) + np.vdot(shrink, coef) / 2
            slope = self._X.T @ (self.weight * (expit(z) - target))
            slope += shrink - np.outer(self._mean, slope[0])
            return float(value), (slope * unit).ravel()

        centred = start.copy()
        centred[0] += self._mean @ start
        # A slope of 0.03 leaves a coefficient within some hundredths of its standard error.
        options = {"gtol": 0.03, "ftol": 0, "maxiter": 200}
        found = optimize.minimize(
            objective,
            (centred / unit).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=self._bounds,
            options=options,
        )
        return coefficients(found.x)

    def held_out_loss(self, coef: Floats) -> float:
        task = self._task
        z = (self._X @ coef)[np.arange(len(task.fold)), task.fold]
        return float(task.weight @ _log_loss(z, task.target) / len(z))


def _log_loss(z: Floats, target: Floats) -> Floats:
    return np.asarray(np.log1p(np.exp(-np.abs(z))) + np.maximum(z, 0) - target * z)
