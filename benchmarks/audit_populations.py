"""Populations whose true figures are known, for the audit's simulation.

Nothing here uses the package. True figures are integrals over the Gaussian features, taken on
Sobol points with the label and the group summed out.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, ndtri, softmax
from scipy.stats import qmc

# The intercept, then five features. The last says nothing of the label: it is the proxy.
BAYES = np.array([-0.5, 1.0, -0.7, 0.6, -0.5, 0.0])
PENALTY = np.array([-0.75, 0.0, 0.0, 0.0, 0.0, 1.0])
_TWO = np.array([[0, 0, 0, 0, 0], [0.8, 0, 0, 0, 1.5]])
_FOUR = np.array([_TWO[0], [0.3, 0, 0, 0.4, 0.5], [0.4, -0.4, 0, 0, 1.0], _TWO[1]])


def score(coef, X):
    return expit(coef[0] + X @ coef[1:])


@dataclass(frozen=True)
class Population:
    """Equally likely groups, whose features are standard normal about the group's own centre."""

    n_groups: int = 2
    notion: str = "equal_opportunity"
    weighted: bool = False
    # The audit is given probabilities, and not the group. They are those under which its estimator
    # is right: P(group | X) for "weighted", and P(group | a clue that X lacks) for "regression".
    estimator: str | None = None

    @property
    def centres(self):
        return _TWO if self.n_groups == 2 else _FOUR

    @property
    def several_gaps(self):
        return len(self._contrasts) > 1

    def _mean_weight(self, X):
        return np.exp(0.4 * X[:, 2]) if self.weighted else np.ones(len(X))

    def draw(self, n, rng):
        """``X``, the group or its probabilities, ``y`` and the weights."""
        A = rng.integers(self.n_groups, size=n)
        X = rng.standard_normal((n, 5)) + self.centres[A]
        y = (rng.random(n) < score(BAYES, X)).astype(int)
        weight = self._mean_weight(X) * rng.uniform(0.25, 1.75, n) if self.weighted else None
        if self.estimator:
            clue = X
            if self.estimator == "regression":
                clue = rng.standard_normal((n, 5)) + self.centres[A]
            A = softmax(clue @ self.centres.T - (self.centres**2).sum(axis=1) / 2, axis=1)
        return X, A, y, weight

    @cached_property
    def points(self):
        normal = ndtri(qmc.Sobol(5, rng=0).random_base2(13))
        return np.vstack([normal + centre for centre in self.centres])

    @cached_property
    def _mass(self):
        weight = self._mean_weight(self.points)
        return weight / weight.sum()

    @cached_property
    def _bayes(self):
        return score(BAYES, self.points)

    @cached_property
    def _cells(self):
        """The mass of each point in each cell: strata by groups by points."""
        member = np.repeat(np.eye(self.n_groups), len(self.points) // self.n_groups, axis=1)
        chances = [self._bayes, 1 - self._bayes][: 1 + (self.notion == "equalized_odds")]
        return np.array([member * self._mass * chance for chance in chances])

    @cached_property
    def _contrasts(self):
        means = self._cells / self._cells.sum(axis=2, keepdims=True)
        return np.array([b - a for own in means for a, b in itertools.combinations(own, 2)])

    def gaps(self, scores):
        """Every gap of scores that are given at ``points``."""
        return self._contrasts @ scores

    def loss(self, scores):
        """The squared loss, less that of the Bayes predictor."""
        return self._mass @ (scores - self._bayes) ** 2

    def nearest(self, aim, bound):
        """The logistic model nearest to ``aim`` whose gaps are all within the bound."""
        rows = np.column_stack([np.ones(len(self.points)), self.points])
        wanted = score(aim, self.points)
        # At zero, the first gaps of each stratum imply the rest, and SLSQP needs them independent.
        pairs = self._contrasts.reshape(len(self._cells), -1, len(rows))
        sides = np.vstack([*pairs, *-pairs] if bound else pairs[:, : self.n_groups - 1])

        def slopes(coef):
            scores = expit(rows @ coef)
            return rows * (scores * (1 - scores))[:, None]

        def distance(coef):
            error = expit(rows @ coef) - wanted
            return 100 * self._mass @ error**2, 200 * (self._mass * error) @ slopes(coef)

        within = {
            "type": "ineq" if bound else "eq",
            "fun": lambda coef: bound - sides @ expit(rows @ coef),
            "jac": lambda coef: -sides @ slopes(coef),
        }
        options = {"ftol": 1e-12, "maxiter": 300}
        end = minimize(distance, aim, jac=True, method="SLSQP", constraints=within, options=options)
        if not end.success:
            raise RuntimeError(end.message)
        return end.x

    def imbalance(self, coef):
        return np.abs(self.gaps(score(coef, self.points))).max()

    def effective_unfairness(self, coef):
        """γ̂ under absolute gain, against the logistic models: the class that the audit searches.

        It is taken on a grid of the frontier, so it errs low, which is against the audit.
        """
        eta, gap = self._cells.sum(axis=2).min(), self.imbalance(coef)
        own = self.loss(score(coef, self.points))
        ratios = []
        for kept in (0.98, 0.9, 0.7, 0.5, 0.3, 0.1, 0.0):
            rival = self.nearest(BAYES, kept * gap)
            cost = self.loss(score(rival, self.points)) - own
            ratios.append(eta * (gap - self.imbalance(rival)) ** 2 / (2 * cost))
        return max(ratios)


POPULATIONS = {
    "two groups": Population(),
    "weights": Population(weighted=True),
    "four groups": Population(n_groups=4),
    "equalized odds": Population(notion="equalized_odds"),
    "weighted estimate": Population(estimator="weighted"),
    "regression estimate": Population(estimator="regression"),
}
