"""Fitted decision rules. A row is approved when its margin is above 0.

A ``CutoffRule`` is one model and one cut-off. A ``PricedRule`` charges each row's expected payoff
for its estimated group. It reads a feature map whose first column is the probability of a positive
label, and whose others estimate the *contrasts*: how much a row counts in each group's rate.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from scipy.special import expit

from fairfront.data.containers import as_features, is_dask
from fairfront.data.encoding import Encoder
from fairfront.linalg.matrix import Bools, Floats, Matrix
from fairfront.metrics.gaps import NOTIONS
from fairfront.models.around_model import AroundColumns
from fairfront.models.features import FeatureMap, Inputs, average_row, require, restore, summing
from fairfront.models.fitted import Fitted, LinearModel, in_slabs
from fairfront.models.learners.estimates import (
    Estimates,
    Learners,
    LearntFeatures,
    learnt_groups,
    secants,
)
from fairfront.models.reasons import Explanation, sources
from fairfront.policy.terms import Amounts, Stakes


def _feature_names(n_rates: int) -> tuple[str, ...]:
    return ("chance", *(f"contrast {k}" for k in range(n_rates)))


@dataclass(frozen=True, eq=False)
class LearntEstimates(LearntFeatures):
    """The probability and the contrasts, both from cross-fitted learners."""

    kind = "learnt_chances"

    @classmethod
    def from_params(cls, encoder: Encoder, /, learners: dict[str, Any]) -> Self:
        return cls(Learners.read(learners, len(encoder.feature_names)))

    def params(self) -> dict[str, Any]:
        return {"learners": self.learners.record()}

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return _feature_names(self.learners.shares.size)

    def columns(self, estimates: Estimates) -> Matrix:
        return rule_features(estimates)


def rule_features(estimates: Estimates) -> Matrix:
    """The columns that a priced rule reads: the probability, then each rate's contrast."""
    return Matrix.of(np.column_stack([estimates.s, estimates.d()]))


@dataclass(frozen=True, eq=False)
class GivenEstimates(FeatureMap):
    """The user's score as the probability, with contrasts from logistic models of the group.

    ``proxies`` holds a logistic model's intercept and coefficients for each learnt group.
    """

    columns: AroundColumns
    notion: str
    shares: Floats  # by stratum and group
    proxies: Floats

    kind = "given_chances"

    def check(self, X: Any) -> None:
        self.columns.check(X)

    def guesses(self, encoder: Encoder, X: Any) -> Iterator[tuple[Bools, str]]:
        return self.columns.guesses(encoder, X)

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return _feature_names(self.shares.size)

    def transform(self, X: Matrix) -> Matrix:
        return self._from_parts(self._parts(X))

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        """Each logit is a sum over the columns, and counts by the slope in it."""
        average, affine = Matrix.of(average_row(encoder)[None]), np.append(0, coef)
        ends = self._parts(average), self._parts(X)
        slopes = secants(lambda parts: self._from_parts(parts).affine(affine), *ends)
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
        around = restore(AroundColumns, encoder, AroundColumns.kind, columns)
        return cls(around, notion, np.reshape(shares, (n_strata, -1)), np.reshape(proxies, shape))


@dataclass(frozen=True, eq=False, repr=False)
class DecisionModel(Fitted):
    """A deterministic rule that reads ``X`` alone, with the payoffs and cost in ``amounts``."""

    amounts: Amounts = field(default=Amounts(), kw_only=True)

    def margin(self, X: Any) -> Floats:
        """How far each row is above the cut. Lazy if ``X`` is a Dask collection.

        Rows that :meth:`unfamiliar` names are refused, since a margin's sign is a decision.
        """
        if is_dask(X):
            from fairfront.data.dask_rows import lazy_scores

            return cast(Floats, lazy_scores(self._margin_piece, {"X": X}))
        self._check(table := as_features(X))
        return in_slabs(self._margin_slab, self.inputs.encoder.transform(table, deciding=True))

    def validation_margin(self, X: Any) -> Floats:
        """The margins of validation rows. Nobody is decided, so a guess only brings a warning."""
        self._check(table := as_features(X))
        return in_slabs(self._margin_slab, self.inputs.encoder.transform(table))

    def _check(self, X: Any) -> None:
        self.inputs.features.check(table := as_features(X))
        self.amounts.refuse_unusable(table)

    def _margin_piece(self, X: Any, A: Any) -> Floats:
        return self.margin(X)

    def _margin_slab(self, X: Matrix) -> Floats:
        stakes = self.amounts.of(self.inputs.encoder, X)
        return self.margin_mapped(self.inputs.features.transform(X), stakes)

    def margin_mapped(self, X: Matrix, stakes: Stakes) -> Floats:
        """The margins of rows that the feature map has transformed."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class PricedRule(DecisionModel):
    """The margin is ``payoff − penalties·features − spending_price·cost − approval_price``.

    The payoff is the one expected at the probability that ``outcome_model`` gives.
    """

    outcome_model: LinearModel
    penalties: Floats
    approval_price: float
    spending_price: float

    kind = "priced_rule"

    def margin_mapped(self, X: Matrix, stakes: Stakes) -> Floats:
        margins = stakes.expected_payoff(self.outcome_model.score_mapped(X))
        margins -= X.affine(np.append(self.approval_price, self.penalties))
        return margins - self.spending_price * stakes.cost if self.spending_price else margins

    def explanation(self) -> Explanation:
        """Split the margin over the user's columns.

        A payoff or cost that is a column adds to that column's effect. The product of a payoff's
        change and the probability's is shared evenly between them.
        """
        model, amounts, encoder = self.outcome_model, self.amounts, self.inputs.encoder
        usual = amounts.of(encoder, Matrix.of(average_row(encoder)[None]))
        usual_probability = model.score_mapped(self.inputs.features.reference(encoder).mapped)
        of_probability = model.explanation()
        charged = self.inputs.explain(self.approval_price, self.penalties, "margin")

        def effects(X: Matrix) -> Floats:
            row, moved = amounts.of(encoder, X), of_probability.effects(X)
            unclipped, change = moved.sum(axis=1), model.score_encoded(X) - usual_probability
            # Where the probability is clipped, its effects shrink in proportion.
            clipped = np.abs(change - unclipped) > 1e-9
            shrink = np.divide(change, unclipped, out=np.ones(len(X)), where=clipped)
            gain = (row.positive - row.negative + usual.positive - usual.negative) / 2
            total, midway = (gain * shrink)[:, None] * moved, usual_probability + change / 2
            for amount, effect in (
                (amounts.positive, (row.positive - usual.positive) * midway),
                (amounts.negative, (row.negative - usual.negative) * (1 - midway)),
                (amounts.cost, (usual.cost - row.cost) * self.spending_price),
            ):
                if isinstance(amount, str):
                    total[:, sources(encoder).index(amount)] += effect
            return np.asarray(total - charged.effects(X) if self.penalties.any() else total)

        net = usual.expected_payoff(usual_probability) - self.spending_price * usual.cost
        return Explanation(effects, float(net[0] - charged.value), "margin", charged.reference)

    def params(self) -> dict[str, Any]:
        return {
            "chance": self.outcome_model.record(),
            "penalties": self.penalties.tolist(),
            **asdict(self.amounts),
            "approval_price": self.approval_price,
            "spending_price": self.spending_price,
        }

    @classmethod
    def from_params(
        cls,
        inputs: Inputs,
        chance: dict[str, Any],
        penalties: list[float],
        positive: float | str,
        negative: float | str,
        cost: float | str,
        approval_price: float,
        spending_price: float,
    ) -> Self:
        require(len(penalties) == len(inputs.names), "the penalties do not match the features")
        amounts = Amounts(positive, negative, cost)
        known = set(amounts.columns) <= set(inputs.encoder.plain_features)
        require(known, "a payoff or cost is not among the columns")
        prices = approval_price, spending_price
        return cls(inputs, _restored(inputs, chance), np.array(penalties), *prices, amounts=amounts)


@dataclass(frozen=True, eq=False, repr=False)
class CutoffRule(DecisionModel):
    """One model and one cut-off. The margin is taken before the link, where no score saturates."""

    model: LinearModel
    index_cutoff: float

    kind = "cutoff_rule"

    @property
    def cutoff(self) -> float:
        """The score that a row must exceed."""
        logistic = self.model.link == "logistic"
        return float(expit(self.index_cutoff)) if logistic else self.index_cutoff

    def margin_mapped(self, X: Matrix, stakes: Stakes) -> Floats:
        return self.model.linear_part(X) - self.index_cutoff

    def explanation(self) -> Explanation:
        of_model = self.model.explanation()
        return replace(of_model, value=of_model.value - self.index_cutoff, unit="margin")

    def params(self) -> dict[str, Any]:
        return {"model": self.model.record(), "index_cutoff": self.index_cutoff}

    @classmethod
    def from_params(cls, inputs: Inputs, model: dict[str, Any], index_cutoff: float) -> Self:
        return cls(inputs, _restored(inputs, model), index_cutoff)


def _restored(inputs: Inputs, record: dict[str, Any]) -> LinearModel:
    """Read the model inside a saved rule."""
    shaped = isinstance(record.get("kind"), str) and isinstance(record.get("params"), dict)
    require(shaped, "the rule's model needs a kind and params")
    return restore(LinearModel, inputs, record["kind"], record["params"])
