"""Run a search with as few passes over the rows as the program allows."""

import contextlib
from collections.abc import Callable

from fairfront.errors import SolverError
from fairfront.hypotheses.program import Program, Solved
from fairfront.search.explorer import Explorer

_MAX_CONFIRMATIONS = 100


def run_search(
    program: Program, tol: float, search: Callable[[Explorer], None], tick: Callable[[], object]
) -> Explorer:
    """Rehearse on a subsample if there is one; search; and check provisional points on all rows."""
    plan = _rehearse(program, tol, search)
    program.take_hints(plan)
    explorer = Explorer(program, tol, tick)
    explorer.follow(plan)
    for _ in range(_MAX_CONFIRMATIONS):
        search(explorer)
        if explorer.confirm():
            return explorer
    raise SolverError("Scores still left [0, 1] after many passes. Try hypothesis='logistic'.")


def _rehearse(program: Program, tol: float, search: Callable[[Explorer], None]) -> list[Solved]:
    if (small := program.rehearsal()) is None:
        return []
    points: list[Solved] = []
    # A rehearsal only saves passes, so its failure costs nothing else.
    with contextlib.suppress(SolverError):
        explorer = Explorer(small, tol, lambda: None)
        points = explorer.points
        search(explorer)
        points = explorer.points
    return points
