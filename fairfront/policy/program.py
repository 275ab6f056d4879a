"""The linear program of a selection, whose duals are a decision rule.

    maximise E[δ·payoff] over 0 ≤ δ ≤ 1, under limits on the groups' rates, the approval rate
    and the mean spending.

At the optimum a row is approved when ``payoff − contrasts·λ − τ − μ·cost > 0``. Rows far from that
cut need no variable of their own. So rows are pooled, and a pool is split whenever the duals put
its rows on both sides. Once none is, the duals are those of the program with a variable a row.
Given to HiGHS whole, the program is as quick on 2,000 rows, but about seven times slower on
200,000 even with its interior point method and no presolve.

``Nearest`` is the policy's other program, which brings a model back within its class's limits.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.errors import SolverError
from fairfront.linalg.matrix import Floats, Ints, Sparse
from fairfront.policy.terms import Parity, Prices, Terms
from fairfront.solvers.backend import LOCK, Solvers, holds, run
from fairfront.solvers.coefficients import Coordinates
from fairfront.solvers.restrictions import Restrictions

# In each round, this many rows nearest the cut get a variable each.
_ALONE = 120
_MOST_ROUNDS = 60
# Among many rows, the duals of this many tell which are near the cut.
_TO_AIM = 20_000
# Limits may be broken at this price, in mean payoffs, so that every pooling is feasible.
_PENALTY = 1e4
# An interior point's duals come first, since a vertex's put some rows exactly on the cut.
_SOLVERS = "CLARABEL", "HIGHS"


@dataclass(frozen=True)
class Selection:
    """Rows to select from. Weights sum to 1, and ``terms.budget`` limits ``E[δ·cost]``.

    ``contrasts`` is dense or sparse, rows by rates: ``E[δ·contrasts] + offsets`` are the rates.
    """

    weight: Floats
    payoff: Floats
    cost: Floats
    contrasts: Floats | Sparse
    n_groups: int
    parity: Parity
    terms: Terms
    offsets: Floats | float = 0.0

    def every(self, stride: int) -> "Selection":
        """The same limits on evenly spaced rows."""
        weight = self.weight[::stride] / self.weight[::stride].sum()
        rows = {name: getattr(self, name)[::stride] for name in ("payoff", "cost", "contrasts")}
        return replace(self, weight=weight, **rows)

    def margins(self, prices: Prices) -> Floats:
        """Each row's payoff less what the prices charge it.

        Only a limit that is set can have a price. Any other would make ``bound`` too low.
        """
        margins = self.payoff - self.contrasts @ prices.multipliers
        if self.terms.approval_rate is not None:
            margins -= prices.approval
        if self.terms.budget is not None:
            margins -= prices.spending * self.cost
        return np.asarray(margins)

    def allowance(self, prices: Prices) -> float:
        """The most that the priced terms can add up to in any selection within the limits."""
        rates = self.parity.most(prices.multipliers.reshape(-1, self.n_groups))
        approvals = prices.approval * (self.terms.approval_rate or 0)
        spending = prices.spending * (self.terms.budget or 0)
        return rates + approvals + spending - float(np.sum(prices.multipliers * self.offsets))

    def bound(self, prices: Prices) -> float:
        """No selection within the limits is worth more, whatever the prices (weak duality)."""
        return float(self.weight @ np.maximum(self.margins(prices), 0)) + self.allowance(prices)


def solve_selection(rows: Selection, start: Prices, tol: float = 1e-8) -> Prices:
    """Prices whose bound is within ``tol`` of the optimum, relative to a payoff's mean size."""
    unit = float(rows.weight @ np.abs(rows.payoff)) or 1.0
    if len(rows.weight) > 2 * _TO_AIM:
        start = solve_selection(rows.every(1 + len(rows.weight) // _TO_AIM), start, tol=1e-5)
    pools = _first_pools(rows, rows.margins(start))
    best, least = start, np.inf
    for _ in range(_MOST_ROUNDS):
        prices, value = _solve_pooled(rows, pools, unit)
        if (bound := rows.bound(prices)) < least:
            best, least = prices, bound
        if least - value <= tol * unit:
            break
        margins = rows.margins(prices)
        finer = pd.factorize(2 * pools + (margins > 0))[0]
        if finer.max() == pools.max():
            break
        near = np.argpartition(np.abs(margins), min(_ALONE, len(margins) - 1))[:_ALONE]
        finer[near] = -1 - np.arange(len(near))
        pools = pd.factorize(finer)[0]
    return best


def _first_pools(rows: Selection, margins: Floats) -> Ints:
    """Pools that double in size away from the cut, for each group that a row is likeliest in."""
    n = len(margins)
    rank = np.empty(n, dtype=np.intp)
    rank[np.argsort(np.abs(margins))] = np.arange(n)
    band = np.log2(np.maximum(rank, _ALONE) / _ALONE).astype(np.intp)
    if sp.issparse(rows.contrasts):
        group = sp.csr_array(rows.contrasts).sign() @ np.arange(rows.contrasts.shape[1])
    else:
        group = rows.contrasts.argmax(axis=1)
    pooled = _ALONE + (group * (band.max() + 1) + band) * 2 + (margins > 0)
    return np.asarray(pd.factorize(np.where(rank < _ALONE, rank, pooled))[0])


@lru_cache(maxsize=8)
class _PooledProgram:
    """The program for some number of pools. Compiling takes longer than solving, so it is kept."""

    def __init__(self, pools: int, rates: int, n_groups: int, fixed: bool, budgeted: bool) -> None:
        # Each pool's payoff; its part in each rate, in the approvals and in the spending.
        self.payoff, self.uses = cp.Parameter(pools), cp.Parameter((rates + 2, pools))
        self.sides, self.ratio, self.gap = cp.Parameter(rates + 2), cp.Parameter(), cp.Parameter()
        approved, excess = cp.Variable(pools), cp.Variable(2)
        used, slack = self.uses @ approved - self.sides, cp.Variable(rates + 2)
        lowest, highest = (cp.Variable(rates // n_groups) for _ in range(2))
        stratum = np.arange(rates) // n_groups
        self.priced = used == slack
        limits = [
            self.priced,
            approved >= 0,
            approved <= 1,
            excess >= 0,
            lowest[stratum] <= slack[:rates],
            slack[:rates] <= highest[stratum],
            self.ratio * highest - lowest <= self.gap + excess[0],
        ]
        if fixed:
            limits.append(slack[-2] == 0)
        if budgeted:
            limits.append(slack[-1] <= excess[1])
        objective = cp.Maximize(self.payoff @ approved - _PENALTY * cp.sum(excess))
        self.problem = cp.Problem(objective, limits)


def _solve_pooled(rows: Selection, pools: Ints, unit: float) -> tuple[Prices, float]:
    """The duals and the optimal value when each pool's rows share one variable."""
    n, rates = rows.contrasts.shape
    fixed, budgeted = rows.terms.approval_rate is not None, rows.terms.budget is not None
    # Empty pools fill the program up to one of a few sizes.
    size = 2 ** int(max(pools.max(), 2 * _ALONE)).bit_length()
    # Sums over rows, not means, keep a single row's figures above the solvers' tolerances.
    adding = sp.csc_array((n * rows.weight, pools, np.arange(n + 1)), shape=(size, n))
    cost = rows.cost if budgeted else np.zeros(n)
    cost_unit = float(rows.weight @ cost) or 1.0
    parts = adding @ rows.contrasts
    parts = parts.toarray() if sp.issparse(parts) else parts
    limits = rows.terms.approval_rate or 0, (rows.terms.budget or 0) / cost_unit
    with LOCK:
        program = _PooledProgram(size, rates, rows.n_groups, fixed, budgeted)
        program.payoff.value = adding @ rows.payoff / unit
        program.uses.value = np.vstack([parts.T, adding.sum(axis=1), adding @ cost / cost_unit])
        program.sides.value = n * np.append(np.zeros(rates) - rows.offsets, limits)
        program.ratio.value, program.gap.value = rows.parity.ratio, n * rows.parity.gap
        if not any(run(program.problem, solver, {}) == cp.OPTIMAL for solver in _SOLVERS):
            raise SolverError(
                "No solver could solve the selection's linear program. Use payoffs and costs of "
                "less extreme size."
            )
        duals, value = unit * program.priced.dual_value, unit * program.problem.value / n
    spending = max(float(duals[-1]), 0) / cost_unit if budgeted else 0.0
    return Prices(duals[:rates], float(duals[-2]) if fixed else 0.0, spending), value


class Nearest:
    """Minimise ``(θ − wanted)' metric (θ − wanted)`` over standardised coefficients in limits."""

    def __init__(
        self,
        metric: Floats,
        coordinates: Coordinates,
        restrictions: Restrictions | None,
        solvers: Solvers,
    ) -> None:
        self._metric, self._standard = (metric + metric.T) / 2, coordinates.standard
        self._restrictions, self._solvers = restrictions, solvers
        self._limits = list(restrictions.limits) if restrictions else []
        self._bounded = np.empty((0, len(metric)))
        with LOCK:
            self._pull, self._curvature = cp.Parameter(len(metric)), cp.Parameter(nonneg=True)
            square = cp.quad_form(self._standard, self._metric, assume_PSD=True)
            objective = cp.Minimize(self._curvature * square - 2 * self._pull @ self._standard)
            self._problem: Any = cp.Problem(objective, self._limits)

    def bound_scores(self, rows: Floats) -> None:
        """From now on, also hold ``rows @ θ`` in [0, 1]."""
        self._bounded = np.vstack([self._bounded, rows])
        with LOCK:
            scores = self._bounded @ self._standard
            limits = [*self._limits, scores >= 0, scores <= 1]
            self._problem = cp.Problem(self._problem.objective, limits)

    def solve(self, wanted: Floats) -> Floats:
        if not self._problem.constraints:
            return wanted
        with LOCK:
            # Far from the class, the objective is scaled down to stay within the solver's range.
            pull = self._metric @ wanted
            self._curvature.value = 1 / max(1.0, float(np.abs(pull).max()))
            self._pull.value = pull * self._curvature.value
            return self._solvers.solve(self._problem, self._accept)

    def _accept(self, converged: bool) -> Floats | None:
        # The rule is judged by its real decisions, so only membership of the class matters here.
        if not all(holds(limit) for limit in self._problem.constraints):
            return None
        return self._restrictions.solved() if self._restrictions else self._standard.value
