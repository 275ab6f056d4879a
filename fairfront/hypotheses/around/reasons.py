"""A corrected score as a sum over the user's columns."""

from typing import TYPE_CHECKING

import numpy as np

from fairfront.data.arrays import Floats, Matrix
from fairfront.hypotheses.features import column_effects, summing
from fairfront.hypotheses.models import LinearModel
from fairfront.hypotheses.reasons import Explanation

if TYPE_CHECKING:
    from fairfront.hypotheses.around.features import AroundColumns


def explain_correction(model: LinearModel, features: "AroundColumns") -> Explanation:
    """Of ``s + v·shift``. The product of the two factors' changes is shared evenly between them."""
    encoder = model.inputs.encoder
    reference = features.reference(encoder)
    usual = features.regressors(reference.mapped).toarray()[0]
    usual_s = float(features.scores(reference.mapped)[0])
    usual_v, usual_shift = usual_s * (1 - usual_s), model.intercept + float(usual @ model.coef)
    own_column = summing(encoder).indices[features.score]

    def effects(X: Matrix) -> Floats:
        mapped = features.transform(X)
        s = features.scores(mapped)
        v, shifts = (
            s * (1 - s),
            column_effects(encoder, features.regressors(mapped), model.coef, usual),
        )
        found = (v + usual_v)[:, None] / 2 * shifts
        found[:, own_column] += s - usual_s + (v - usual_v) * (usual_shift + shifts.sum(axis=1) / 2)
        return np.asarray(found)

    return Explanation(effects, usual_s + usual_v * usual_shift, "unclipped score", reference.words)
