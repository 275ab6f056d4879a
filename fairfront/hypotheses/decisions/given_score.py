"""A given score as the chance of a positive label, with the group estimated from ``w·x``."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.encoding import Encoder
from fairfront.hypotheses.around.features import AroundColumns
from fairfront.hypotheses.decisions.learnt import as_columns, chance_and_contrasts
from fairfront.hypotheses.features import FeatureMap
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

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return chance_and_contrasts(self.shares.size)

    def transform(self, X: Matrix) -> Matrix:
        logits = self.columns.regressors(self.columns.transform(X)).affine(self.proxies.T)
        q = expit(np.clip(logits, -30, 30)).reshape(
            len(X), len(self.shares), len(self.proxies) // len(self.shares)
        )
        q = np.concatenate([1 - q, q], axis=-1) if q.shape[-1] == 1 else q
        q /= q.sum(axis=-1, keepdims=True)
        s = self.columns.scores(X)
        return as_columns(Estimates(s[None], q[None], NOTIONS[self.notion], self.shares))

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
