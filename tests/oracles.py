"""Second routes to the solver's numbers. Nothing here uses the package."""

import itertools

import cvxpy as cp
import numpy as np

STRATA = {
    "equal_opportunity": [(1,)],
    "predictive_equality": [(0,)],
    "equalized_odds": [(1,), (0,)],
    "demographic_parity": [(0, 1)],
}


def contrasts(A, y, notion="equal_opportunity", weight=None):
    """One row c for each gap c·h, and η. A is a column of groups, or rows of probabilities."""
    A, y = np.asarray(A), np.asarray(y)
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, dtype=float)
    member = A.T if A.ndim == 2 else np.array([group == A for group in np.unique(A[weight > 0])])
    rows, shares = [], []
    for labels in STRATA[notion]:
        cells = member * weight * np.isin(y, labels)
        shares += list(cells.sum(axis=1) / weight.sum())
        rows += [a / a.sum() - b / b.sum() for a, b in itertools.combinations(cells, 2)]
    return np.array(rows), min(shares)


def regression_contrasts(P, y, notion="equal_opportunity", weight=None):
    """The same under the regression estimate, from rows of probabilities.

    A group's mean is the ratio of its coefficients in two regressions on the probabilities: of the
    score times the mark of those compared, and of that mark alone.
    """
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, dtype=float)
    weight = weight / weight.sum()
    coefficients = np.linalg.pinv(P * np.sqrt(weight)[:, None]) * np.sqrt(weight)
    rows, shares = [], []
    for labels in STRATA[notion]:
        cells = coefficients * np.isin(y, labels)
        shares += list(cells.sum(axis=1) * (weight @ P))
        rows += [a / a.sum() - b / b.sum() for a, b in itertools.combinations(cells, 2)]
    C = np.array(rows)
    return C, min(*shares, *(2 / (C**2 / weight).sum(axis=1)))


def squared_loss(scores, y, weight=None):
    return np.average((scores - y) ** 2, weights=weight, axis=-1)


def log_loss(scores, y, weight=None):
    return np.average(-np.log(np.where(y == 1, scores, 1 - scores)), weights=weight, axis=-1)


def row_by_row(X, y, C, bound, *, weight=None, bounded=True, limits=None):
    """The least squared loss with C @ scores <= bound, with one constraint for every row.

    Pass np.vstack([C, -C]) for absolute gaps. limits(coef, intercept, scores) adds constraints.
    """
    weight = np.ones(len(y)) if weight is None else np.asarray(weight, dtype=float)
    coef, intercept = cp.Variable(X.shape[1]), cp.Variable()
    scores = X @ coef + intercept
    held = scores[np.flatnonzero(weight)]
    constraints = [held >= 0, held <= 1] if bounded else []
    constraints += [] if bound is None else [C @ scores <= bound]
    constraints += limits(coef, intercept, scores) if limits else []
    loss = cp.sum_squares(cp.multiply(np.sqrt(weight / weight.sum()), scores - y))
    problem = cp.Problem(cp.Minimize(loss), constraints)
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-9)
    return problem.value
