"""What one solved program proves about the whole frontier."""

import math
from typing import NamedTuple


class Support(NamedTuple):
    """A curve under ``F(t) = min {L(h) : I(h) ≤ t}``.

    ``F(t) ≥ loss + multiplier·Δ + Δ²/kappa``, where ``Δ = imbalance − t``. Past its lowest point
    the curve stays flat. With infinite ``kappa`` it is a line.
    """

    imbalance: float
    loss: float
    multiplier: float
    kappa: float = math.inf
