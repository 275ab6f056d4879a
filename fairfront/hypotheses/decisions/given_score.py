"""A given score as the chance of a positive label, with the group estimated from ``w·x``."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.encoding import Encoder
from fairfront.hypotheses.around.features import AroundColumns
from fairfront.hypotheses.decisions.learnt import chance_and_contrasts, rule_features
from fairfront.hypotheses.features import FeatureMap, average_row, summing
from fairfront.hypotheses.learners.effects import secants
from fairfront.hypotheses.learners.fitted import Estimates, learnt_groups
from fairfront.hypotheses.records import require, restore
from fairfront.measures.notions import NOTIONS


@dataclass(frozen=True, eq=False)
class GivenChances(FeatureMap):
    """``proxies`` holds a logistic model's intercept and coefficients for each learnt group."""

    columns: AroundColumns
    notion: str
    shares: Floats  # by stratum and group
    proxies: Floats

    kind = "given_chances"

    def check(self, X: Any) -> None:
        self.columns.check(X)

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return chance_and_contrasts(self.shares.size)

    def transform(self, X: Matrix) -> Matrix:
        return self._from_parts(self._parts(X))

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        """Each logit is a sum over the columns, and counts by the slope in it."""
        average, affine = Matrix.of(average_row(encoder)[None]), np.append(0, coef)
        slopes = secants(
            lambda at: self._from_parts(at).affine(affine), *map(self._parts, (average, X))
        )
        moved = self._regressors(X).toarray() - self._regressors(average).toarray()
        effects = moved * (slopes[1:].T @ self.proxies[:, 1:])
        scores = self.columns.scores(X) - self.columns.scores(average)
        effects[:, self.columns.score] += slopes[0] * scores
        return np.asarray(effects @ summing(encoder))

    def _regressors(self, X: Matrix) -> Matrix:
        return self.columns.regressors(self.columns.transform(X))

    def _parts(self, X: Matrix) -> Floats:
        """The score and then each proxy's logit, by rows."""
        return np.vstack([self.columns.scores(X), self._regressors(X).affine(self.proxies.T).T])

    def _from_parts(self, parts: Floats) -> Matrix:
        q = expit(np.clip(parts[1:].T, -30, 30))
        return rule_features(Estimates.of(parts[:1], q[None], self.notion, self.shares))

    def params(self) -> dict[str, Any]:
        return {
            "columns": self.columns.params(),
            "notion": self.notion,
            "shares": self.shares.ravel().tolist(),
            "proxies": self.proxies.ravel().tolist(),
        }

    @classmethod
    def from_params(
        cls,
        encoder: Encoder,
        /,
        columns: dict[str, Any],
        notion: str,
        shares: list[float],
        proxies: list[float],
    ) -> Self:
        require(notion in NOTIONS, "the notion is unknown")
        n_strata, n_groups = len(NOTIONS[notion]), len(encoder.groups)
        require(len(shares) == n_strata * n_groups and min(shares) > 0, "the shares are wrong")
        shape = n_strata * len(learnt_groups(n_groups)), 1 + len(encoder.feature_names)
        require(len(proxies) == np.prod(shape), "the proxies do not match the groups and features")
        own = restore(AroundColumns, encoder, AroundColumns.kind, columns)
        return cls(
            own, notion, np.reshape(shares, (n_strata, n_groups)), np.reshape(proxies, shape)
        )
