"""What the search asks of a hypothesis class, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fairfront.data.arrays import Floats
from fairfront.errors import SolverError
from fairfront.hypotheses.models import Model
from fairfront.measures.notions import Gaps
from fairfront.measures.support import Support
from fairfront.programs.fairness import Target


@dataclass(frozen=True, eq=False)
class Figures:
    """Sums over all rows of a model's real scores. The loss is before its ``scale``."""

    loss: float
    cell_sums: Floats
    mean_square: float

    @property
    def spread(self) -> float:
        return float(max(self.mean_square - self.cell_sums.sum() ** 2, 0) ** 0.5)


@dataclass(frozen=True, eq=False)
class Solved:
    """A point of the frontier. ``support`` is what it proves of the whole class, if anything."""

    target: Target
    model: Model
    figures: Figures
    imbalance: float
    multiplier: float
    support: Support | None
    prices: dict[str, float | Floats] = field(default_factory=dict)
    state: Any = None  # whatever the program needs to start from here
    provisional: bool = False  # not yet checked against all rows

    @property
    def loss(self) -> float:
        return self.figures.loss


class Program:
    """The weighted and ε-constrained programs of one class on one sample."""

    # Whether every solved point is a global optimum.
    convex: ClassVar[bool] = True
    # Whether scores stay in [0, 1], so that no gap exceeds 1.
    bounded: bool = True
    # Whether passes over the rows are worth saving at some cost in the global bound.
    dear_passes: bool = False
    gaps: Gaps

    def baseline(self, start: Solved | None = None) -> Solved:
        """The most accurate model. It sets the sign of ``gaps``."""
        raise NotImplementedError

    def solve(self, targets: Sequence[Target]) -> list[Solved | SolverError]:
        """A point for each target, or the reason for its absence."""
        raise NotImplementedError

    def rehearsal(self) -> "Program | None":
        """The same programs on a subsample, where passes are dear and good starts save them."""
        return None

    def take_hints(self, points: Sequence[Solved]) -> None:
        """Keep a rehearsal's points to start from."""

    def confirm(self, points: Sequence[Solved]) -> list[Solved | None]:
        """The points with figures from all rows; None for a provisional one that did not hold."""
        return list(points)

    def least_imbalance(self) -> float:
        """A proved lower bound on the absolute imbalance of every member."""
        return 0.0

    def solve_again(self, points: Sequence[Solved], start: Solved | None = None) -> list[Solved]:
        """The same targets from another start (zero by default), where that gives better."""
        return []

    def scout(self, floor: Callable[[Floats], Floats], least: float) -> list[Solved]:
        """Optima reached from models found under the floor, at imbalances from ``least``."""
        return []

    @property
    def can_tighten(self) -> bool:
        """Whether :meth:`prove` can give tighter bounds, at a higher cost."""
        return False

    def prove(self, points: Sequence[Solved], *, tight: bool = False) -> list[Support]:
        """Global bounds near points that are only known to be local optima."""
        return []

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def bounds_cost(self) -> float | None:
        """The share of explained variance that holding scores in [0, 1] gave up."""
        return None
