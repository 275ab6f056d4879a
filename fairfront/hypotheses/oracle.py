"""What the search asks of a hypothesis class, and what it gets back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fairfront.data.arrays import Floats, Sparse
from fairfront.errors import SolverError
from fairfront.hypotheses.models import Model
from fairfront.measures.losses import SquaredLoss, loss_terms
from fairfront.measures.notions import Gaps
from fairfront.measures.support import Support
from fairfront.messages import Note
from fairfront.programs.target import Target

if TYPE_CHECKING:
    from fairfront.data.basis import Basis
    from fairfront.programs.restrictions import Restrictions


@dataclass(frozen=True, eq=False)
class Figures:
    """Sums over all rows of a model's real scores. The loss is before its ``scale``."""

    loss: float
    cell_sums: Floats
    mean_square: float

    @classmethod
    def squared(cls, scores: Floats, cells: Sparse, weight: Floats, positive: Floats) -> "Figures":
        """Under squared loss, for rows with these weights: by cell, in all, and with label 1."""
        loss = float(loss_terms(SquaredLoss(), scores, weight, positive).sum())
        return cls(loss, cells.T @ scores, float(np.einsum("i,i,i", weight, scores, scores)))

    def __add__(self, other: "Figures") -> "Figures":
        sums, square = self.cell_sums + other.cell_sums, self.mean_square + other.mean_square
        return Figures(self.loss + other.loss, sums, square)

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
    state: Any = None  # whatever the oracle needs to start from here
    provisional: bool = False  # not yet checked against all rows

    @property
    def loss(self) -> float:
        return self.figures.loss


class LocalSearch(Protocol):
    """Other starts, for an oracle whose optima may be local."""

    def baseline_from(self, start: Solved) -> Solved:
        """The baseline again, from a model that beats it. It sets the sign of the gaps anew."""

    def solve_again(self, points: Sequence[Solved], start: Solved | None = None) -> list[Solved]:
        """The same targets from another start (zero by default), where that gives better."""

    def random_restart(self, floor: Callable[[Floats], Floats], least: float) -> list[Solved]:
        """Optima reached from random models under the floor, at imbalances from ``least``."""


class LowerBounds(Protocol):
    """Global bounds near points that are only known to be local optima."""

    @property
    def can_tighten(self) -> bool:
        """Whether :meth:`supports` can give tighter bounds, at a higher cost."""

    def supports(self, points: Sequence[Solved], *, tight: bool = False) -> list[Support]:
        """A line under the whole frontier for each point that allows one."""


class Oracle:
    """The weighted and ε-constrained programs of one class on one sample."""

    gaps: Gaps
    optima_are_global = True
    # Whether scores stay in [0, 1], so that no gap exceeds 1.
    bounded = True
    # Beyond this λ, the loss is lost in the programs' rounding.
    max_multiplier = 1e5
    # Whether passes over the rows are worth saving at some cost in the global bound.
    costly_passes = False
    # The same programs on a subsample, whose points are good starts.
    subsample: "Oracle | None" = None
    local_search: LocalSearch | None = None
    lower_bounds: LowerBounds | None = None
    # For a class with coefficients: their coordinates, and the limits on them.
    basis: "Basis | None" = None
    restrictions: "Restrictions | None" = None

    @property
    def covers_class(self) -> bool:
        """Whether the programs reach every member. If not, nothing is proved of the whole class."""
        doubted = self.restrictions and self.restrictions.doubted
        return not (doubted or (self.basis and self.basis.lost))

    def baseline(self) -> Solved:
        """The most accurate model. It sets the sign of ``gaps``."""
        raise NotImplementedError

    def solve(self, target: Target) -> Solved:
        """The optimum of the weighted or the ε-constrained program, or a ``SolverError``."""
        raise NotImplementedError

    def solve_all(self, targets: Sequence[Target]) -> list[Solved | SolverError]:
        """A point for each target, or the reason for its absence."""
        points: list[Solved | SolverError] = []
        for target in targets:
            try:
                points.append(self.solve(target))
            except SolverError as error:
                points.append(error)
        return points

    def confirm(self, points: Sequence[Solved]) -> list[Solved | None]:
        """The points with figures from all rows; None for a provisional one that did not hold."""
        return list(points)

    def least_imbalance(self) -> float:
        """A proved lower bound on the absolute imbalance of every member."""
        return 0.0

    @property
    def notes(self) -> list[Note]:
        return []
