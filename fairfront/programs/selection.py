"""The linear program of a selection, whose duals are a decision rule.

    maximise E[δ·worth] over 0 ≤ δ ≤ 1, under limits on the groups' rates, the approval rate
    and the mean spending.

At the optimum a row is approved when ``worth − contrasts·λ − τ − μ·cost > 0``. Rows far from that
cut need no variable of their own. So rows are pooled, and a pool is split whenever the duals put
its rows on both sides. Once none is, the duals are those of the program with a variable a row.
"""

from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Ints, Sparse
from fairfront.errors import SolverError
from fairfront.measures.parity import Parity, Prices
from fairfront.programs.solvers import LOCK, run

# Rows nearest the cut that start with a variable each.
_ALONE = 200
_MOST_ROUNDS = 60
# Among many rows, the duals of this many tell which are near the cut.
_TO_AIM = 20_000
# Limits may be broken at this price, in units of the mean worth, so that every pooling is feasible.
_PENALTY = 1e4
# An interior point's duals come first, since a vertex's put some rows exactly on the cut.
_ATTEMPTS: tuple[tuple[str, dict[str, Any]], ...] = (("CLARABEL", {}), ("HIGHS", {}))


@dataclass(frozen=True)
class Selection:
    """Rows to select from. Weights sum to 1, and ``budget`` limits ``E[δ·cost]``.

    ``contrasts`` is dense or sparse, rows by rates: ``E[δ·contrasts] + offsets`` are the rates.
    """

    weight: Floats
    worth: Floats
    contrasts: Floats | Sparse
    n_groups: int
    parity: Parity
    approval_rate: float | None = None
    cost: Floats | None = None
    budget: float | None = None
    offsets: Floats | float = 0.0

    def thinned(self, most: int) -> "Selection":
        """The same limits on evenly spaced rows."""
        some = slice(None, None, 1 + len(self.weight) // most)
        return replace(
            self,
            weight=self.weight[some] / self.weight[some].sum(),
            worth=self.worth[some],
            contrasts=self.contrasts[some],
            cost=None if self.cost is None else self.cost[some],
        )

    def margins(self, prices: Prices) -> Floats:
        margins = self.worth - self.contrasts @ prices.multipliers - prices.approval
        return np.asarray(margins if self.cost is None else margins - prices.spending * self.cost)

    def allowance(self, prices: Prices) -> float:
        """The most that the priced terms can add up to in any selection within the limits."""
        rates = self.parity.most(prices.multipliers.reshape(-1, self.n_groups))
        terms = prices.approval * (self.approval_rate or 0) + prices.spending * (self.budget or 0)
        return rates + terms - float(np.sum(prices.multipliers * self.offsets))

    def bound(self, prices: Prices) -> float:
        """No selection within the limits is worth more, whatever the prices (weak duality)."""
        return float(self.weight @ np.maximum(self.margins(prices), 0)) + self.allowance(prices)


def solve_selection(rows: Selection, start: Prices, tol: float = 1e-8) -> Prices:
    """Prices whose bound is within ``tol`` of the optimum, relative to the mean size of a worth."""
    unit = float(rows.weight @ np.abs(rows.worth)) or 1.0
    if len(rows.weight) > 2 * _TO_AIM:
        start = solve_selection(rows.thinned(_TO_AIM), start, tol=1e-5)
    pools = _first_pools(rows, rows.margins(start))
    best, least = start, np.inf
    for _ in range(_MOST_ROUNDS):
        prices, value = _solve_pooled(rows, pools, unit)
        if (bound := rows.bound(prices)) < least:
            best, least = prices, bound
        finer = pd.factorize(2 * pools + (rows.margins(prices) > 0))[0]
        if least - value <= tol * unit or finer.max() == pools.max():
            break
        pools = finer
    return best


def _first_pools(rows: Selection, margins: Floats) -> Ints:
    """Pools that double in size away from the cut, for each group that a row is likeliest in."""
    n = len(margins)
    rank = np.empty(n, dtype=np.intp)
    rank[np.argsort(np.abs(margins))] = np.arange(n)
    band = np.log2(np.maximum(rank, _ALONE) / _ALONE).astype(np.intp)
    if sp.issparse(rows.contrasts):
        group = (sp.csr_array(rows.contrasts).sign() @ np.arange(rows.contrasts.shape[1])).astype(
            np.intp
        )
    else:
        group = rows.contrasts.argmax(axis=1)
    pooled = _ALONE + (group * (band.max() + 1) + band) * 2 + (margins > 0)
    return np.asarray(pd.factorize(np.where(rank < _ALONE, rank, pooled))[0])


def _solve_pooled(rows: Selection, pools: Ints, unit: float) -> tuple[Prices, float]:
    """The duals and the optimal value when each pool's rows share one variable."""
    n = len(pools)
    # Sums over rows, not means, keep a single row's figures above the solvers' tolerances.
    adding = sp.csc_array((n * rows.weight, pools, np.arange(n + 1)))
    cost = np.zeros(n) if rows.cost is None else rows.cost
    cost_unit = float(rows.weight @ cost) or 1.0
    with LOCK:
        approved, excess = cp.Variable(adding.shape[0], bounds=[0, 1]), cp.Variable(2, nonneg=True)
        rates = cp.Variable(rows.contrasts.shape[1])
        lowest, highest = (cp.Variable(rates.size // rows.n_groups) for _ in range(2))
        stratum = np.arange(rates.size) // rows.n_groups
        limits: dict[str, Any] = {
            "rates": (adding @ rows.contrasts).T @ approved + n * rows.offsets == rates,
            "lowest": lowest[stratum] <= rates,
            "highest": rates <= highest[stratum],
            "parity": rows.parity.ratio * highest - lowest <= n * rows.parity.gap + excess[0],
        }
        if rows.approval_rate is not None:
            limits["approval"] = adding.sum(axis=1) @ approved == n * rows.approval_rate
        if rows.budget is not None:
            spent = (adding @ cost / cost_unit) @ approved
            limits["spending"] = spent <= n * rows.budget / cost_unit + excess[1]
        worth = (adding @ rows.worth / unit) @ approved
        problem = cp.Problem(cp.Maximize(worth - _PENALTY * cp.sum(excess)), [*limits.values()])
        if not any(run(problem, name, options) == cp.OPTIMAL for name, options in _ATTEMPTS):
            raise SolverError(
                "No solver could solve the selection's linear program. Use payoffs and costs of "
                "less extreme size."
            )
    duals = {name: unit * limit.dual_value for name, limit in limits.items()}
    spending = max(float(duals.get("spending", 0)), 0) / cost_unit
    prices = Prices(duals["rates"], float(duals.get("approval", 0)), spending)
    return prices, unit * problem.value / n
