"""Where things go on the chart, in percent of its width and height.

Percentages let the chart take any width while its text keeps its size.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.ticker import MaxNLocator

from fairfront.report._words import number


class Mark(NamedTuple):
    """A gap and a cost, with the ends of their intervals if they have any."""

    gap: float
    cost: float
    box: tuple[float, float, float, float] | None = None  # gap low, high; cost low, high

    @property
    def drawable(self) -> bool:
        return math.isfinite(self.gap + self.cost)

    @property
    def corners(self) -> list[tuple[float, float]]:
        if self.box is None or not all(map(math.isfinite, self.box)):
            return []
        left, right, low, high = self.box
        return [(left, low), (right, low), (right, high), (left, high)]


class Axis:
    """A scale that includes zero. It is at least ``least`` long, so that residue looks flat."""

    def __init__(self, values: Sequence[float], least: float, *, flip: bool) -> None:
        low, high = min([0, *values]), max([least, *values])
        margin = 0.07 * (high - low)
        self._low, self._high, self._flip = low - margin, high + margin, flip

    def __call__(self, value: float) -> float:
        share = (value - self._low) / (self._high - self._low)
        return round(100 * (1 - share if self._flip else share), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(self._low, self._high)
        digits = max(0, -math.floor(math.log10(values[1] - values[0]) + 1e-9))
        return [
            (self(float(v)), number(v, f"z.{digits}f"))
            for v in values
            if self._low <= v <= self._high
        ]


class Chart:
    def __init__(self, marks: Sequence[Mark], loss_scale: float) -> None:
        spots = [p for m in marks if m.drawable for p in [(m.gap, m.cost), *m.corners]]
        self.x = Axis([gap for gap, _ in spots], 1e-3, flip=False)
        self.y = Axis([cost for _, cost in spots], 1e-5 * loss_scale, flip=True)

    def _path(self, spots: Sequence[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(gap)},{self.y(cost)}" for gap, cost in spots)

    def line(self, marks: Sequence[Mark]) -> str:
        return self._path([(m.gap, m.cost) for m in marks if m.drawable])

    def band(self, marks: Sequence[Mark]) -> list[str]:
        """Polygons that cover each mark's box of intervals, and its sweep to the next."""
        boxes = [m.corners for m in marks if m.corners]
        sweeps = [[a[k - 1], a[k], b[k], b[k - 1]] for a, b in pairwise(boxes) for k in range(4)]
        return list(dict.fromkeys(self._path(shape) for shape in (*boxes, *sweeps)))

    def place(self, mark: Mark | None) -> dict[str, Any] | None:
        if mark is None or not mark.drawable:
            return None
        ends = [(self.x(gap), self.y(cost)) for gap, cost in mark.corners[::2]]
        return {"x": self.x(mark.gap), "y": self.y(mark.cost), "ends": ends}
