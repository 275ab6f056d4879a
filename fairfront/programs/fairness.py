"""The fairness term of the weighted and the ε-constrained program."""

from typing import Any

import cvxpy as cp
import numpy as np

from fairfront.data.arrays import Floats
from fairfront.measures.notions import Gaps
from fairfront.programs.target import Form, Target


class FairnessTerm:
    """``excess`` and its constraints, for means given as a cvxpy expression."""

    def __init__(self, gaps: Gaps, form: Form, means: Any, *, can_balance: bool = False) -> None:
        self._gaps = gaps
        self._bound, self._multiplier = cp.Parameter(), cp.Parameter(nonneg=True)
        self.excess = cp.Variable()
        self.cost = self._multiplier * self.excess
        width = self._bound + self.excess
        self._signed = gaps.single and form is not Form.BALANCED
        if self._signed:
            self._sides = [gaps.direction(gaps.share) @ means <= width]
        else:
            # One band per stratum needs two rows for each mean, where all pairs would need many.
            stratum = np.repeat(np.eye(len(gaps.strata)), gaps.n_groups, axis=0)
            low = stratum @ cp.Variable(len(gaps.strata))
            self._sides = [means <= low + width, low <= means]
            if form is Form.BALANCED and can_balance:
                # A band of no width has no unique duals, which costs solvers their accuracy.
                self._sides = [means - low == 0]
        self.constraints = self._sides + [self.excess >= 0] * (form is not Form.WEIGHTED)

    def aim(self, target: Target) -> None:
        self._bound.value, self._multiplier.value = target.bound or 0.0, target.multiplier

    def multipliers(self, scale: float) -> Floats:
        """Duals ``ν`` on the means that sum to 0 in each stratum, so that ``ν·means ≤ λ·|I|``."""
        if self._signed:
            dual = max(float(self._sides[0].dual_value), 0.0) / scale
            return dual * self._gaps.direction(self._gaps.share)
        net = (
            sum(s * side.dual_value for s, side in zip((1, -1), self._sides, strict=False)) / scale
        )
        table = np.reshape(net, (len(self._gaps.strata), -1))
        return np.asarray(table - table.mean(axis=1, keepdims=True)).ravel()


def multiplier_of(gaps: Gaps, multipliers: Floats) -> float:
    """The ``λ`` with ``multipliers·means ≤ λ·I``. It is negative only for a signed gap."""
    if gaps.single:
        return float(gaps.sign * multipliers[0])
    return float(np.maximum(multipliers, 0).sum())
