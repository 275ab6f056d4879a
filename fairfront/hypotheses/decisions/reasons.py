"""A priced rule's margin as a sum over the user's columns."""

import numpy as np

from fairfront.data.arrays import Floats, Matrix
from fairfront.hypotheses.decisions.terms import Amounts
from fairfront.hypotheses.features import average_row
from fairfront.hypotheses.models import LinearModel
from fairfront.hypotheses.reasons import Explanation, sources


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
        kept = np.divide(change, unclipped, out=np.ones(len(X)), where=clipped)
        gain = (own.positive - own.negative + usual.positive - usual.negative) / 2
        found, midway = (gain * kept)[:, None] * moved, usual_chance + change / 2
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
