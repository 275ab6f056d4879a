"""Guard against poor local optima, which warm starts hand on from point to point."""

from collections.abc import Sequence

from fairfront.hypotheses.program import Solved
from fairfront.search.explorer import Explorer


def restart(explorer: Explorer, points: Sequence[Solved]) -> bool:
    """Solve the points again from zero, and pass each improvement along the frontier."""
    pending = explorer.program.solve_again(points)
    improved = bool(pending)
    while pending:
        better = pending.pop()
        before = explorer.points[1:]
        explorer.improve([better])
        above = [p for p in before if p.imbalance > better.imbalance and p.target != better.target]
        below = [p for p in before if p.imbalance < better.imbalance and p.target != better.target]
        pending += explorer.program.solve_again(above[-1:] + below[:1], start=better)
    return improved
