"""Policies that correct each row's expected payoff by an estimate of its group.

The feature map gives the chance of a positive label, then the estimated contrast of each rate.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block
from fairfront.hypotheses.decisions.family import Applicants, RuleFamily
from fairfront.hypotheses.decisions.rules import PricedRule
from fairfront.hypotheses.decisions.terms import Amounts
from fairfront.hypotheses.features import FeatureMap, Inputs
from fairfront.hypotheses.learners.effects import LearntEffects
from fairfront.hypotheses.learners.fitted import Estimates, Learners
from fairfront.hypotheses.models import LinearModel
from fairfront.hypotheses.reasons import Reference
from fairfront.measures.parity import Prices
from fairfront.messages import Note, Option

if TYPE_CHECKING:
    from fairfront.hypotheses.learners.crossfit import CrossFit

_NOT_MONOTONE = Note.warning(
    "monotone_chance_only",
    "{option} binds the chance of a good outcome. The decisions are sure to follow it only under "
    "demographic parity, with payoffs and cost that are numbers. A class with coefficients always "
    "keeps its limits.",
    option=Option("monotone"),
)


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


class PricedFamily(RuleFamily):
    """Approve when ``worth − contrasts·λ − μ·cost > τ``: the linear program's own dual rule."""

    def __init__(self, inputs: Inputs, amounts: Amounts) -> None:
        first = np.eye(len(inputs.names))[0]
        self.chance, self._amounts = LinearModel(inputs, first, 0 * first, 0.0, "identity"), amounts

    def rule(self, prices: Prices) -> PricedRule:
        penalties, chance = np.append(0, prices.multipliers), self.chance
        return PricedRule(
            chance.inputs, chance, penalties, self._amounts, prices.approval, prices.spending
        )

    def scores(self, multipliers: Floats, rows: Applicants) -> Floats:
        return np.asarray(rows.worth - rows.X.dense @ np.append(0, multipliers))

    def contrasts(self, rows: Applicants) -> Floats:
        return rows.X.dense[:, 1:]


def boosted_family(
    encoder: Encoder, fit: "CrossFit", amounts: Amounts, monotone: bool
) -> PricedFamily:
    family = PricedFamily(Inputs(encoder, LearntChances(fit.learners)), amounts)
    family.out_of_fold, family.notes = partial(_out_of_fold, fit), fit.notes
    if monotone and (fit.learners.notion != "demographic_parity" or amounts.columns):
        family.notes = (_NOT_MONOTONE, *fit.notes)
    return family


def _out_of_fold(fit: "CrossFit", block: Block) -> Matrix:
    return rule_features(fit.out_of_fold(block))
