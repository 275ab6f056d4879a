"""Which point of the frontier to solve for, and what its solution proves of the others."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple


class Form(enum.Enum):
    ACCURATE = "min L"
    WEIGHTED = "min L + λ·I"
    CONSTRAINED = "min L subject to I ≤ bound"
    BALANCED = "min L subject to |I| ≤ 0"


@dataclass(frozen=True)
class Target:
    """A point to solve for.

    Without a bound it is the weighted program's, at λ = ``multiplier``. A bound may be broken at
    ``multiplier`` per unit. That is exact whenever it exceeds the bound's own λ, and a bound
    beyond the frontier's end then gives the weighted program's point, not an infeasible problem.
    """

    bound: float | None = None
    multiplier: float = 0.0
    rough: bool = False  # any optimum near the bound will do

    @property
    def form(self) -> Form:
        if self.bound is None:
            return Form.WEIGHTED if self.multiplier else Form.ACCURATE
        return Form.BALANCED if self.bound == 0 else Form.CONSTRAINED

    def __str__(self) -> str:
        return f"λ = {self.multiplier:.3g}" if self.bound is None else f"imbalance {self.bound:.4g}"

    def excess(self, imbalance: float) -> float:
        """The amount that is charged at the multiplier."""
        if self.bound is None:
            return imbalance
        return abs(imbalance) if self.bound == 0 else max(imbalance - self.bound, 0.0)


class Support(NamedTuple):
    """A curve under ``F(t) = min {L(h) : I(h) ≤ t}``.

    ``F(t) ≥ loss + multiplier·Δ + Δ²/kappa``, where ``Δ = imbalance − t``. Past its lowest point
    the curve stays flat. With infinite ``kappa`` it is a line.
    """

    imbalance: float
    loss: float
    multiplier: float
    kappa: float = math.inf
