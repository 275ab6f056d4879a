"""A convex objective with the fairness term of the weighted or the ε-constrained program."""

from typing import Any

import cvxpy as cp
import numpy as np

from fairfront.data.arrays import Floats
from fairfront.measures.notions import Gaps
from fairfront.programs.target import Form, Target

# Fairness often costs 1e-4 or less. Solvers' absolute tolerances suit numbers nearer 1.
SCALE = 100.0


class FairProblem:
    """Minimise ``cost``, which is times ``SCALE``, plus the fairness term of some means."""

    def __init__(
        self, gaps: Gaps, form: Form, cost: Any, means: Any, limits: list[Any], can_balance: bool
    ) -> None:
        self._gaps, self._signed = gaps, gaps.single and form is not Form.BALANCED
        self._bound, self._multiplier = cp.Parameter(), cp.Parameter(nonneg=True)
        self.excess = cp.Variable()
        width = self._bound + self.excess
        if form is Form.ACCURATE:
            self._sides = []
        elif self._signed:
            self._sides = [gaps.direction(gaps.share) @ means <= width]
        else:
            # One band per stratum needs two rows for each mean, where all pairs would need many.
            stratum = np.repeat(np.eye(len(gaps.strata)), gaps.n_groups, axis=0)
            low = stratum @ cp.Variable(len(gaps.strata))
            self._sides = [means <= low + width, low <= means]
            if form is Form.BALANCED and can_balance:
                # A band of no width has no unique duals, which costs solvers their accuracy.
                self._sides = [means - low == 0]
        cost = cost + self._multiplier * self.excess if self._sides else cost
        floor = [self.excess >= 0] * (form in (Form.CONSTRAINED, Form.BALANCED))
        self.problem = cp.Problem(cp.Minimize(cost), limits + self._sides + floor)

    def aim(self, target: Target) -> None:
        self._bound.value, self._multiplier.value = target.bound or 0.0, SCALE * target.multiplier

    def multipliers(self) -> Floats:
        """Duals ``ν`` on the means that sum to 0 in each stratum, so that ``ν·means ≤ λ·|I|``."""
        gaps, duals = self._gaps, zip((1, -1), self._sides, strict=False)
        net = sum((sign * side.dual_value / SCALE for sign, side in duals), 0 * gaps.share)
        if self._signed:
            return np.asarray(np.maximum(net, 0) * gaps.direction(gaps.share))
        table = net.reshape(len(gaps.strata), -1)
        return np.asarray(table - table.mean(axis=1, keepdims=True)).ravel()


def multiplier_of(gaps: Gaps, multipliers: Floats) -> float:
    """The ``λ`` with ``multipliers·means ≤ λ·I``. It is negative only for a signed gap."""
    if gaps.single:
        return float(gaps.sign * multipliers[0])
    return float(np.maximum(multipliers, 0).sum())
