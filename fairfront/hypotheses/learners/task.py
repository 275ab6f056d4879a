"""One probability to learn."""

from collections.abc import Callable
from dataclasses import dataclass

from fairfront.data.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Task:
    """Which rows and features a learner sees, and what it must predict."""

    rows: Ints
    target: Floats  # in [0, 1]: fractions arise from group probabilities
    weight: Floats  # with mean 1
    fold: Ints
    features: Ints
    signs: Ints  # for each of those features: +1 rising, −1 falling, 0 free
    on_pass: Callable[[], object]
