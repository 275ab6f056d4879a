"""Guard against poor local optima, which warm starts hand on from point to point."""

import math
from collections.abc import Sequence

from fairfront.hypotheses.oracle import LocalSearch, Solved
from fairfront.search.explorer import Explorer

MAX_SCOUTS = 8


def restart(explorer: Explorer, points: Sequence[Solved]) -> bool:
    """Solve the points again from zero. Says whether any improved."""
    local = explorer.program.local_search
    return local is not None and _pass_on(explorer, local, local.solve_again(points))


def scout(explorer: Explorer, directed: bool) -> bool:
    """Descend from a random model that beats the frontier, if one can be found."""
    least = -math.inf if directed else 0.0
    local = explorer.program.local_search
    return local is not None and _pass_on(
        explorer, local, local.random_restart(explorer.curve.floor, least)
    )


def _pass_on(explorer: Explorer, local: LocalSearch, pending: list[Solved]) -> bool:
    """Take in better optima, and let each be a start for its neighbours."""
    improved = bool(pending)
    while pending:
        better = pending.pop()
        others = [point for point in explorer.points[1:] if point.target != better.target]
        explorer.improve([better])
        above = [point for point in others if point.imbalance > better.imbalance]
        below = [point for point in others if point.imbalance < better.imbalance]
        pending += local.solve_again(above[-1:] + below[:1], start=better)
    return improved
