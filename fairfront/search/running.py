"""Run a search with as few passes over the rows as the program allows."""

import contextlib
from collections.abc import Callable

from fairfront.errors import SolverError
from fairfront.hypotheses.oracle import Oracle, Solved
from fairfront.search.explorer import Explorer

_MAX_CONFIRMATIONS = 100


def run_search(
    program: Oracle, tol: float, search: Callable[[Explorer], None], tick: Callable[[], object]
) -> Explorer:
    """Rehearse on a subsample if there is one; search; and check provisional points on all rows."""
    plan = _rehearse(program, tol, search)
    if program.local_search:
        program.local_search.warm_start(plan)
    explorer = Explorer(program, tol, tick)
    explorer.follow(plan)
    for _ in range(_MAX_CONFIRMATIONS):
        search(explorer)
        if explorer.confirm():
            return explorer
    raise SolverError("Scores still left [0, 1] after many passes. Try hypothesis='logistic'.")


def _rehearse(program: Oracle, tol: float, search: Callable[[Explorer], None]) -> list[Solved]:
    if not program.local_search or (small := program.local_search.subsample()) is None:
        return []
    points: list[Solved] = []
    # A rehearsal only saves passes, so its failure costs nothing else.
    with contextlib.suppress(SolverError):
        explorer = Explorer(small, tol, lambda: None)
        points = explorer.points
        search(explorer)
        points = explorer.points
    return points
