"""What a class offers to the search for a policy, and the rows as that search reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Matrix, Sparse
from fairfront.data.sample import Block
from fairfront.hypotheses.decisions.rules import DecisionModel
from fairfront.hypotheses.decisions.terms import Amounts, Stakes
from fairfront.hypotheses.models import LinearModel
from fairfront.measures.parity import Prices
from fairfront.messages import Note


@dataclass(frozen=True)
class Quota:
    """Limits on volume: a share of the weight, and the mean spending for each applicant."""

    approval_rate: float | None = None
    budget: float | None = None

    def is_short(self, approval_rate: float, weight: Floats) -> bool:
        """Whether a fixed approval rate is missed by more than half a point, and by a whole row."""
        missing = (self.approval_rate or 0) - approval_rate
        return missing > max(0.005, float(weight.max()) * (1 - 1e-9))

    def is_unspent(self, prices: Prices, spending: float, by_row: Floats) -> bool:
        """Whether the budget sets the cut, yet over 0.5% of it, and any row's cost, is left."""
        if self.budget is None or self.approval_rate or not (prices.approval or prices.spending):
            return False
        return self.budget - spending > max(0.005 * self.budget, float(by_row.max()) * (1 - 1e-9))


@dataclass(frozen=True, eq=False)
class Applicants:
    """Rows with their mapped features and stakes. ``chance`` is the estimate of ``P(y = 1)``."""

    X: Matrix
    stakes: Stakes
    chance: Floats
    cells: Sparse
    weight: Floats
    positive: Floats

    @classmethod
    def of(
        cls,
        blocks: Sequence[Block],
        chance: LinearModel,
        amounts: Amounts,
        mapped: Callable[[Block], Matrix] | None = None,
    ) -> Self:
        """``mapped`` replaces the feature map of ``chance``."""
        inputs = chance.inputs
        X = Matrix.stack([mapped(b) if mapped else inputs.features.transform(b.X) for b in blocks])
        parts = [vars(amounts.of(inputs.encoder, block.X)) for block in blocks]
        stakes = {
            name: np.concatenate([part[name] for part in parts]) if isinstance(own, str) else own
            for name, own in vars(amounts).items()
        }
        return cls(
            X,
            Stakes(**stakes),
            chance.score_mapped(X),
            sp.vstack([block.cells for block in blocks], format="csr"),
            np.concatenate([block.weight for block in blocks]),
            np.concatenate([block.positive for block in blocks]),
        )

    @cached_property
    def worth(self) -> Floats:
        """The expected payoff of approving each row."""
        return self.stakes.worth(self.chance)

    @cached_property
    def cost(self) -> Floats:
        return np.broadcast_to(self.stakes.cost, self.weight.shape)

    @cached_property
    def across(self) -> Sparse:
        """Cells by rows."""
        return self.cells.T.tocsr()

    @cached_property
    def ledger(self) -> Floats:
        """Each row's part in the value, in the value by real labels, and in the spending."""
        realised = self.stakes.worth(self.positive / self.weight)
        return np.array([self.worth, realised, self.cost]) * self.weight


class RuleFamily:
    """Rules indexed by the prices of the selection's linear program.

    Attributes
    ----------
    chance : LinearModel
        The estimate of ``P(y = 1 | x)`` by which every rule is valued. All share its inputs.
    prices_cost : bool
        Whether a rule can charge each row for its cost. If not, a budget only moves the cut-off.
    margin_unit : float
        The payoff that one unit of a rule's margin stands for.
    out_of_fold : callable, optional
        The training rows' mapped features from learners that did not see them.
    given_score : str, optional
        The column that is taken as the chance, with no fit to the labels.
    """

    chance: LinearModel
    prices_cost = True
    margin_unit = 1.0
    out_of_fold: Callable[[Block], Matrix] | None = None
    given_score: str | None = None
    notes: tuple[Note, ...] = ()

    def rule(self, prices: Prices) -> DecisionModel:
        raise NotImplementedError

    def scores(self, multipliers: Floats, rows: Applicants) -> Floats:
        """The margins in units of payoff, before any price on approvals or spending."""
        return self.margin_unit * self.rule(Prices(multipliers)).margin_mapped(rows.X, rows.stakes)

    def contrasts(self, rows: Applicants) -> Floats:
        """Rows by rates: what a unit of each multiplier takes off a score, if no limit binds."""
        raise NotImplementedError
