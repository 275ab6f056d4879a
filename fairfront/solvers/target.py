"""Which point of the frontier to solve for, and what its solution proves of the others."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple


class Form(enum.Enum):
    """The shape of a program. Targets of one form differ only in numbers, so share a problem."""

    ACCURATE = "min L"
    WEIGHTED = "min L + λ·I"
    CONSTRAINED = "min L subject to I ≤ bound"
    BALANCED = "min L subject to |I| ≤ 0"


@dataclass(frozen=True)
class Target:
    """A point of the frontier to solve for: the minimiser of ``L + multiplier·excess(I)``.

    Without a bound that is the weighted program, at λ = ``multiplier``. With a bound it is the
    constrained program written as an exact penalty: the bound holds whenever ``multiplier`` exceeds
    its dual. A bound beyond the frontier's end then gives the weighted program's point, and not an
    infeasible problem.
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

    def in_units(self, of_gap: float, of_loss: float) -> "Target":
        """The same target, as it reads once gaps and losses are multiplied by these units."""
        return Target(self.bound and of_gap * self.bound, of_loss / of_gap * self.multiplier)

    def excess(self, imbalance: float) -> float:
        """The part of an imbalance that is charged: all of it, or what lies beyond the bound."""
        if self.bound is None:
            return imbalance
        return abs(imbalance) if self.bound == 0 else max(imbalance - self.bound, 0.0)


class Support(NamedTuple):
    """A curve under the frontier ``F(t) = min {L(h) : I(h) ≤ t}``, from one point's duals.

        F(t) ≥ loss + multiplier·Δ + Δ²/kappa,    where Δ = imbalance − t.

    The line is weak duality, and the square comes from the loss's strong convexity: with infinite
    ``kappa`` there is none. Past its lowest point the curve stays flat.
    """

    imbalance: float
    loss: float
    multiplier: float
    kappa: float = math.inf
