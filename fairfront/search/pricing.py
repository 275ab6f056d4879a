"""Shadow prices where constraints make the frontier end in a corner."""

from dataclasses import replace

from fairfront.hypotheses.oracle import Oracle, Solved
from fairfront.measures.notions import ZERO
from fairfront.programs.target import Target

# Far enough from the corner for solvers to tell, and near enough for the slope to be the corner's.
_INSIDE = 2 * ZERO


def priced(program: Oracle, points: list[Solved]) -> list[Solved]:
    """The points, with the least imbalanced one priced by what relaxing a limit saves.

    At a corner, every large enough multiplier is a valid dual, and the constraints' duals grow to
    offset it. Just inside the corner they are unique.
    """
    end = min(points, key=lambda point: abs(point.imbalance))
    if not end.prices or end.multiplier <= 0:
        return points
    bound = abs(end.imbalance) + _INSIDE
    (inside,) = program.solve_all([Target(bound, 2 * end.multiplier)])
    # Away from a corner the two agree, and the point's own prices are the more exact.
    if not isinstance(inside, Solved) or inside.multiplier > 0.99 * end.multiplier:
        return points
    # A logistic descent may skip so short a step, but its duals are those of the step's end.
    if abs(inside.imbalance - end.imbalance) > 2 * _INSIDE:
        return points
    corner = replace(end, multiplier=inside.multiplier, prices=inside.prices)
    return [corner if point is end else point for point in points]
