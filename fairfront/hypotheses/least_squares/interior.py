"""Linear scores that stay strictly inside (0, 1)."""

from dataclasses import dataclass

import numpy as np

from fairfront.data.arrays import Floats, Matrix
from fairfront.hypotheses.models import LinearModel

# Keeps every log loss finite, and moves no score further than the solvers' own tolerance.
MARGIN = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class InteriorModel(LinearModel):
    """A linear model of a feature map's columns, clipped to just inside (0, 1)."""

    kind = "interior"

    def score_mapped(self, X: Matrix) -> Floats:
        return np.clip(super().score_mapped(X), MARGIN, 1 - MARGIN)

    def __repr__(self) -> str:
        return f"<{self.inputs.features.kind} model of {len(self.inputs.encoder.columns)} columns>"
