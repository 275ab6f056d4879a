"""Where things go on the chart, in percent of its width and height.

Percentages let the chart take any width while its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from fairfront.linalg.matrix import Floats
from fairfront.report.words import CostUnit, Figure, number

# The plot's width and height in pixels, on a phone and at most; and those of a label's letter.
_SIZES = np.array([[270, 224], [900, 304]])
_LETTER = np.array([8, 16])
_SAME_SPOT = 2.5  # percent


class Mark(NamedTuple):
    """A gap or a ratio and its cost, with the ends of their intervals if they have any.

    ``figures`` are shown beside the chart when the slider stops at the mark.
    """

    x: float
    cost: float
    box: tuple[float, float, float, float] | None = None  # x low, high; cost low, high
    figures: dict[str, Figure] | None = None

    @classmethod
    def of(cls, x: Sequence[float], cost: Sequence[float], unit: CostUnit) -> "Mark":
        """From two figures, each as value, low and high."""
        value, low, high = map(unit.of, cost)
        return cls(x[0], value, (x[1], x[2], low, high))

    @property
    def drawable(self) -> bool:
        return math.isfinite(self.x + self.cost)

    @property
    def corners(self) -> list[tuple[float, float]]:
        if self.box is None or not all(map(math.isfinite, self.box)):
            return []
        left, right, low, high = self.box
        return [(left, low), (right, low), (right, high), (left, high)]


class Axis:
    """A scale that is at least ``least`` long, so that residue looks flat."""

    def __init__(self, values: Sequence[float], least: float, *, flip: bool, share: bool) -> None:
        low = min(values)
        high = max(low + least, *values)
        margin = 0.07 * (high - low)
        self._low, self._high, self._flip, self._share = low - margin, high + margin, flip, share

    def __call__(self, value: float) -> float:
        share = (value - self._low) / (self._high - self._low)
        return round(100 * (1 - share if self._flip else share), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and the label of each round value."""
        values = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(self._low, self._high)
        digits = -math.floor(math.log10(values[1] - values[0]) + 1e-9)
        spec = f"z,.{max(0, digits - 2)}%" if self._share else f"z,.{max(0, digits)}f"
        return [(self(float(v)), number(v, spec)) for v in values if self._low <= v <= self._high]


class Chart:
    """Axes that hold some marks. ``goal`` is the x that a line marks: no gap, or a target."""

    def __init__(
        self, marks: Sequence[Mark], unit: CostUnit, goal: float = 0.0, x_unit: float = 1.0
    ) -> None:
        spots = [(goal, 0.0), *(p for m in marks if m.drawable for p in [m[:2], *m.corners])]
        least = 1e-4 if unit.relative else 1e-5 * unit.scale
        self.goal, self.unit = goal, unit
        self.x = Axis([x for x, _ in spots], 1e-3 * x_unit, flip=False, share=False)
        self.y = Axis([cost for _, cost in spots], least, flip=True, share=unit.relative)

    def _path(self, spots: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(x)},{self.y(cost)}" for x, cost in spots)

    def line(self, marks: Iterable[Mark]) -> str:
        return self._path(dict.fromkeys((m.x, m.cost) for m in marks if m.drawable))

    def band(self, marks: Iterable[Mark]) -> list[str]:
        """Polygons that cover each mark's box of intervals, and its sweep to the next."""
        boxes = [m.corners for m in marks if m.corners]
        sweeps = [[a[k - 1], a[k], b[k], b[k - 1]] for a, b in pairwise(boxes) for k in range(4)]
        return list(dict.fromkeys(self._path(shape) for shape in (*boxes, *sweeps)))

    def labels(self, named: Iterable[tuple[Mark | None, object]]) -> list[dict[str, Any]]:
        """Put each mark's label at a corner where it meets no other, at any width of the page.

        Marks on one spot share a label. One with no free corner has none, but is in the table.
        """
        spots: dict[tuple[float, float], list[str]] = {}
        for mark, text in named:
            if mark and mark.drawable:
                spot = self.x(mark.x), self.y(mark.cost)
                near = (other for other in spots if math.dist(spot, other) < _SAME_SPOT)
                spots.setdefault(next(near, spot), []).append(str(text))
        placed: list[dict[str, Any]] = []
        for (x, y), texts in spots.items():
            text = ", ".join(texts[:3]) + (", …" if texts[3:] else "")
            half = _LETTER * [len(text), 1] / 2
            for left, below in product((x > 50, x <= 50), (False, True)):
                offset = (half + 6) * [-1 if left else 1, 1 if below else -1]
                centres = _SIZES * [x, y] / 100 + offset
                if not any(_meet(centres - p["centres"], half + p["half"]) for p in placed):
                    label = {"x": x, "y": y, "text": text, "left": left, "below": below}
                    placed.append(label | {"centres": centres, "half": half})
                    break
        return placed


def _meet(apart: Floats, room: Floats) -> bool:
    """Whether two boxes may overlap, given how far apart their centres are at each size."""
    return bool(((apart.min(axis=0) < room) & (apart.max(axis=0) > -room)).all())
