"""Each method as a sweep from no constraint down to no gap, tuned on the training rows alone.

A sweep gives one ``Outcome`` on the held-out rows for each of ``SHARES``: the share of the
unconstrained gap that it may keep, in the method's own measure of the gap.
"""

from typing import NamedTuple

import cvxpy as cp
import numpy as np
import oxonfair
from fairlearn.reductions import ExponentiatedGradient, GridSearch, TruePositiveRateParity
from sklearn.linear_model import LogisticRegression
from sklego.linear_model import EqualOpportunityClassifier

import fairfront as ff

SHARES = (1.0, 2 / 3, 1 / 3, 0.0)


class Rows(NamedTuple):
    X: np.ndarray
    A: np.ndarray  # 1 for the group whose positives the plain logistic fit scores higher
    y: np.ndarray

    def gap(self, values):
        high, low = ((group == self.A) & (self.y == 1) for group in (1, 0))
        return (high / high.sum() - low / low.sum()) @ values


class Outcome(NamedTuple):
    scores: np.ndarray | None  # None from a method that gives only decisions
    decisions: np.ndarray  # each row's chance of a positive decision


def learner() -> LogisticRegression:
    return LogisticRegression(solver="newton-cholesky")


def _thresholded(scores: np.ndarray) -> Outcome:
    return Outcome(scores, scores > 0.5)


def _chance(model, X: np.ndarray) -> np.ndarray:
    """The chance of a 1, also from the constant models that fairlearn falls back on."""
    return model.predict_proba(X) @ model.classes_


def _fairfront(hypothesis: str | ff.Logistic):
    def sweep(train: Rows, test: Rows) -> list[Outcome]:
        frontier = ff.trace_frontier(*train, 12, hypothesis=hypothesis, gain="absolute")
        chosen = [frontier.select(max_gap=s * frontier.baseline.imbalance) for s in SHARES]
        return [_thresholded(solution.model.predict_score(test.X)) for solution in chosen]

    return sweep


def _fairfront_in_a_ball(train: Rows, test: Rows) -> list[Outcome]:
    """Regularised, like the peers: the ball is as large as their learner's own coefficients."""
    norm = np.linalg.norm(learner().fit(train.X, train.y).coef_[0] * train.X.std(axis=0))
    return _fairfront(ff.Logistic(max_norm=float(norm)))(train, test)


def _plain_cvxpy(train: Rows, test: Rows) -> list[Outcome]:
    """fairfront's linear class, stated row by row."""
    coef, intercept, limit = cp.Variable(train.X.shape[1]), cp.Variable(), cp.Parameter(nonneg=True)
    scores = cp.Variable(len(train.y))
    constraints = [scores == train.X @ coef + intercept, scores >= 0, scores <= 1]
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(scores - train.y) / len(train.y)),
        [*constraints, cp.abs(train.gap(scores)) <= limit],
    )
    outcomes, whole = [], 1.0
    for share in SHARES:
        limit.value = share * whole
        problem.solve(solver="CLARABEL")
        whole = abs(train.gap(scores.value)) if share == 1 else whole
        outcomes.append(_thresholded(np.clip(test.X @ coef.value + intercept.value, 0, 1)))
    return outcomes


def _grid_search(train: Rows, test: Rows) -> list[Outcome]:
    # Useful multipliers are about the smaller cell's share. The default range steps over them.
    eta = min(np.mean((group == train.A) & (train.y == 1)) for group in (0, 1))
    search = GridSearch(learner(), TruePositiveRateParity(), grid_size=41, grid_limit=4 * eta)
    search.fit(train.X, train.y, sensitive_features=train.A)
    decisions = np.array([model.predict(train.X) for model in search.predictors_])
    gap, error = np.abs(train.gap(decisions.T)), (decisions != train.y).mean(axis=1)
    whole = abs(train.gap(learner().fit(train.X, train.y).predict(train.X)))
    best = [np.where(gap <= max(s * whole, gap.min()), error, np.inf).argmin() for s in SHARES]
    return [_thresholded(_chance(search.predictors_[k], test.X)) for k in best]


def _exponentiated_gradient(train: Rows, test: Rows) -> list[Outcome]:
    moment = TruePositiveRateParity()
    moment.load_data(train.X, train.y, sensitive_features=train.A)
    whole = moment.gamma(learner().fit(train.X, train.y).predict).max()
    outcomes = []
    for share in SHARES:
        parity = TruePositiveRateParity(difference_bound=share * whole)
        mix = ExponentiatedGradient(learner(), parity)
        mix.fit(train.X, train.y, sensitive_features=train.A)
        used = [(w, mix.predictors_[k]) for k, w in mix.weights_.items() if w > 0]
        scores = sum(w * _chance(model, test.X) for w, model in used)
        outcomes.append(Outcome(scores, sum(w * model.predict(test.X) for w, model in used)))
    return outcomes


def _scikit_lego(train: Rows, test: Rows) -> list[Outcome]:
    own, new = (np.column_stack([rows.A, rows.X]) for rows in (train, test))
    positive = train.y == 1
    outcomes, whole = [], None
    for share in SHARES:
        limit = None if whole is None else float(share * whole)
        model = EqualOpportunityClassifier(
            covariance_threshold=limit, positive_target=1, sensitive_cols=[0], penalty="l2"
        ).fit(own, train.y)
        if whole is None:
            # The quantity that its constraint bounds.
            logits = model.decision_function(own).ravel()[positive]
            whole = abs(logits @ (train.A[positive] - train.A.mean())) / positive.sum()
        outcomes.append(_thresholded(model.predict_proba(new)[:, 1]))
    return outcomes


def _oxonfair(train: Rows, test: Rows) -> list[Outcome]:
    """Thresholds by inferred group, so that it is as group-blind as the others."""
    plain = learner().fit(train.X, train.y)
    fair = oxonfair.FairPredictor(
        plain,
        oxonfair.DataDict(train.y, train.X, train.A),
        inferred_groups=learner().fit(train.X, train.A),
    )
    whole, outcomes = abs(train.gap(plain.predict(train.X))), []
    for share in SHARES:
        # Thresholds move the gap in steps, so a limit of exactly 0 leaves only constant decisions.
        limit = max(share * whole, 0.005)
        fair.fit(oxonfair.group_metrics.accuracy, oxonfair.group_metrics.equal_opportunity, limit)
        decisions = fair.predict(oxonfair.DataDict(test.y, test.X))
        outcomes.append(Outcome(None, np.asarray(decisions, dtype=float)))
    return outcomes


METHODS = {
    "fairfront logistic": _fairfront("logistic"),
    "fairfront linear": _fairfront("linear"),
    "GridSearch": _grid_search,
    "ExponentiatedGradient": _exponentiated_gradient,
    "scikit-lego": _scikit_lego,
    "OxonFair": _oxonfair,
    "plain cvxpy": _plain_cvxpy,
    "fairfront logistic, max_norm": _fairfront_in_a_ball,
}
