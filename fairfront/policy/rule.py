"""Fitted decision rules. A row is approved when its margin is above 0."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self, cast

import numpy as np
from scipy.special import expit

from fairfront.data.containers import as_features, is_dask
from fairfront.data.encoding import Encoder
from fairfront.linalg.matrix import Floats, Matrix
from fairfront.metrics.gaps import NOTIONS
from fairfront.models.around_model import AroundColumns
from fairfront.models.features import FeatureMap, Inputs, average_row, require, restore, summing
from fairfront.models.fitted import Fitted, LinearModel, in_slabs
from fairfront.models.learners.estimates import (
    Estimates,
    Learners,
    LearntEffects,
    learnt_groups,
    secants,
)
from fairfront.models.reasons import Explanation, Reference, sources
from fairfront.policy.terms import Amounts, Stakes


def chance_and_contrasts(n_rates: int) -> tuple[str, ...]:
    return ("chance", *(f"contrast {k}" for k in range(n_rates)))


@dataclass(frozen=True, eq=False)
class LearntChances(FeatureMap):
    """Both estimates from cross-fitted learners."""

    learners: Learners

    kind = "learnt_chances"

    @classmethod
    def from_params(cls, encoder: Encoder, /, learners: dict[str, Any]) -> Self:
        return cls(Learners.read(learners, len(encoder.feature_names)))

    def params(self) -> dict[str, Any]:
        return {"learners": self.learners.record()}

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return chance_and_contrasts(self.learners.shares.size)

    def transform(self, X: Matrix) -> Matrix:
        return rule_features(self.learners.predict(X))

    def reference(self, encoder: Encoder) -> Reference:
        return LearntEffects(self.learners, encoder, rule_features).reference()

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        return LearntEffects(self.learners, encoder, rule_features).effects(X, coef)


def rule_features(estimates: Estimates) -> Matrix:
    return Matrix.of(np.column_stack([estimates.s, estimates.d()]))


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


def explain_margin(
    chance: LinearModel, charges: Floats, amounts: Amounts, spending_price: float
) -> Explanation:
    """Of ``worth(chance) − charges·[1, mapped columns] − spending_price·cost``.

    A payoff or cost that is a column adds to that column's effect. The product of a payoff's change
    and the chance's is shared evenly between them.
    """
    inputs, encoder = chance.inputs, chance.inputs.encoder
    usual = amounts.of(encoder, Matrix.of(average_row(encoder)[None]))
    usual_chance = chance.score_mapped(inputs.features.reference(encoder).mapped)
    of_chance, charged = chance.explanation(), inputs.explain(charges[0], charges[1:], "margin")

    def effects(X: Matrix) -> Floats:
        own, moved = amounts.of(encoder, X), of_chance.effects(X)
        unclipped, change = moved.sum(axis=1), chance.score_encoded(X) - usual_chance
        # Where the chance is clipped, its effects shrink in proportion.
        clipped = np.abs(change - unclipped) > 1e-9
        search = np.divide(change, unclipped, out=np.ones(len(X)), where=clipped)
        gain = (own.positive - own.negative + usual.positive - usual.negative) / 2
        found, midway = (gain * search)[:, None] * moved, usual_chance + change / 2
        for amount, effect in (
            (amounts.positive, (own.positive - usual.positive) * midway),
            (amounts.negative, (own.negative - usual.negative) * (1 - midway)),
            (amounts.cost, (usual.cost - own.cost) * spending_price),
        ):
            if isinstance(amount, str):
                found[:, sources(encoder).index(amount)] += effect
        return np.asarray(found - charged.effects(X) if charges[1:].any() else found)

    value = usual.worth(usual_chance) - spending_price * usual.cost - charged.value
    return Explanation(effects, float(value[0]), "margin", charged.reference)


@dataclass(frozen=True, eq=False, repr=False)
class DecisionModel(Fitted):
    """A deterministic rule that reads ``X`` alone."""

    @property
    def amounts(self) -> Amounts:
        """The payoffs and cost that the rule reads."""
        return Amounts()

    def margin(self, X: Any) -> Floats:
        """How far each row is above the cut. Lazy if ``X`` is a Dask collection."""
        if is_dask(X):
            from fairfront.data.dask_rows import lazy_scores

            return cast(Floats, lazy_scores(self._margin_piece, {"X": X}))
        self._check(table := as_features(X))
        return self.margin_encoded(self.inputs.encoder.transform(table))

    def _check(self, X: Any) -> None:
        self.inputs.features.check(table := as_features(X))
        self.amounts.refuse_unusable(table)

    def _margin_piece(self, X: Any, A: Any) -> Floats:
        return self.margin(X)

    def margin_encoded(self, X: Matrix) -> Floats:
        return in_slabs(self._margin_slab, X)

    def _margin_slab(self, X: Matrix) -> Floats:
        stakes = self.amounts.of(self.inputs.encoder, X)
        return self.margin_mapped(self.inputs.features.transform(X), stakes)

    def margin_mapped(self, X: Matrix, stakes: Stakes) -> Floats:
        """The margins of rows that the feature map has transformed."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class PricedRule(DecisionModel):
    """``worth(chance) − penalties·features − spending_price·cost − approval_price``."""

    chance: LinearModel
    penalties: Floats
    stakes_from: Amounts
    approval_price: float
    spending_price: float

    kind = "priced_rule"

    @property
    def amounts(self) -> Amounts:
        return self.stakes_from

    def margin_mapped(self, X: Matrix, stakes: Stakes) -> Floats:
        margins = stakes.worth(self.chance.score_mapped(X))
        margins -= X.affine(np.append(self.approval_price, self.penalties))
        return margins - self.spending_price * stakes.cost if self.spending_price else margins

    def explanation(self) -> Explanation:
        charges = np.append(self.approval_price, self.penalties)
        return explain_margin(self.chance, charges, self.amounts, self.spending_price)

    def params(self) -> dict[str, Any]:
        return {
            "chance": self.chance.record(),
            "penalties": self.penalties.tolist(),
            **asdict(self.stakes_from),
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
        model = _restored(inputs, chance)
        return cls(inputs, model, np.array(penalties), amounts, approval_price, spending_price)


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
        return replace(self.model, link="identity").score_mapped(X) - self.index_cutoff

    def explanation(self) -> Explanation:
        own = self.model.explanation()
        return replace(own, value=own.value - self.index_cutoff, unit="margin")

    def params(self) -> dict[str, Any]:
        return {"model": self.model.record(), "index_cutoff": self.index_cutoff}

    @classmethod
    def from_params(cls, inputs: Inputs, model: dict[str, Any], index_cutoff: float) -> Self:
        return cls(inputs, _restored(inputs, model), index_cutoff)


def _restored(inputs: Inputs, record: dict[str, Any]) -> LinearModel:
    shaped = isinstance(record.get("kind"), str) and isinstance(record.get("params"), dict)
    require(shaped, "the rule's model needs a kind and params")
    return restore(LinearModel, inputs, record["kind"], record["params"])
