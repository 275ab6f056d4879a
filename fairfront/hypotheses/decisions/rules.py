"""Fitted decision rules. A row is approved when its margin is above 0."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self, cast

import numpy as np
from scipy.special import expit

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.containers import as_features, is_dask
from fairfront.hypotheses.decisions.reasons import explain_margin
from fairfront.hypotheses.decisions.terms import Amounts, Stakes
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.models import Fitted, LinearModel, in_slabs
from fairfront.hypotheses.reasons import Explanation
from fairfront.hypotheses.records import require, restore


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
            from fairfront.data.cluster import lazy_scores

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
