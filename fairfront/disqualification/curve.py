"""What the solved points say about the frontier between and beyond them."""

import math
from dataclasses import dataclass

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.disqualification.rule import Point, Rule, effective_unfairness
from fairfront.measures.notions import ZERO
from fairfront.measures.scalings import Scaling
from fairfront.measures.support import Support

# Costs below this are differences of nearly equal losses, and the duals give them better.
_TINY_COST = 1e-8


@dataclass(frozen=True, eq=False)
class Curve:
    """Real models, from the most accurate down in imbalance, and bounds under ``F``.

    Attributes
    ----------
    multiplier : the multiplier λ of each model.
    supports : what is proved of the whole class.
    optima_are_global : whether the models are global optima.
    end : no member has a lower imbalance. Proved.
    local_end : local search found no way lower.
    covers_class : if not, all the above speaks only of the members that the programs reach.
    """

    loss: Floats
    imbalance: Floats
    multiplier: Floats
    supports: tuple[Support, ...]
    optima_are_global: bool
    end: float
    local_end: float = -math.inf
    covers_class: bool = True

    def proved_floor(self, t: Floats) -> Floats:
        """No member with imbalance at most ``t`` has a lower loss. Non-increasing in ``t``."""
        floor = np.zeros(np.shape(t))
        for at, loss, multiplier, kappa in self.supports:
            step = at - t
            if kappa < math.inf:
                step = np.maximum(step, -multiplier * kappa / 2)
            np.maximum(floor, loss + step * (multiplier + step / kappa), out=floor)
        return np.where(t < self.end, np.inf, floor)

    def floor(self, t: Floats) -> Floats:
        """The same if the local optima are global. For a convex class it is the proved floor."""
        if self.optima_are_global:
            return self.proved_floor(t)
        at, loss, multiplier = self.imbalance[::-1], self.loss[::-1], self.multiplier[::-1]
        right = np.searchsorted(at, t).clip(max=len(at) - 1)
        left = (right - 1).clip(min=0)
        chord = (loss[left] - loss[right]) / np.maximum(at[right] - at[left], 1e-300)
        # Tangents are under the curve only where it is convex; elsewhere keep the lowest guess.
        from_left = loss[left] - multiplier[left] * (t - at[left])
        from_right = loss[right] + multiplier[right] * (at[right] - t)
        straight = loss[right] + chord * (at[right] - t)
        lowest = np.minimum(np.minimum(from_left, from_right), straight)
        convex = (multiplier[left] >= chord) & (chord >= multiplier[right]) | (left == right)
        local = np.maximum(np.where(convex, np.maximum(from_left, from_right), lowest), loss[right])
        local = np.maximum(np.where(t >= at[-1], loss[-1], local), self.proved_floor(t))
        return np.where(t < self.local_end, np.inf, local)

    def interpolate(self, t: Floats) -> Floats:
        """A guess at ``F`` between the points, from their losses and slopes. It proves nothing."""
        at, loss, multiplier = self.imbalance[::-1], self.loss[::-1], self.multiplier[::-1]
        right = np.searchsorted(at, t).clip(1, len(at) - 1)
        left = right - 1
        width = np.maximum(at[right] - at[left], 1e-300)
        u = (at[right] - t) / width
        rise = loss[left] - loss[right]
        near, far = multiplier[right] * width, multiplier[left] * width
        cubic = u * (near + u * (3 * rise - 2 * near - far + u * (near + far - 2 * rise)))
        return np.asarray(np.maximum(loss[right] + np.minimum(cubic, rise), self.floor(t)))

    def _costs(self, k: int) -> Floats:
        cost = self.loss - self.loss[k]
        by_duals = (self.imbalance[k] - self.imbalance) * (self.multiplier + self.multiplier[k]) / 2
        near = (np.abs(cost) < _TINY_COST) & (by_duals > 0) & (by_duals < 2 * _TINY_COST)
        return np.asarray(np.where(near, by_duals, cost))

    def unfairness(self, k: int, scaling: Scaling, directed: bool) -> tuple[float, int | None]:
        """The effective unfairness of point ``k`` that the other points witness."""
        point = Point(0.0, self.imbalance[k])
        return effective_unfairness(point, self._costs(k), self.imbalance, scaling, directed)

    def scan(self, rule: Rule) -> int | None:
        """The most accurate point that no other disqualifies."""
        for k in np.argsort(self.loss.round(12), kind="stable").tolist():
            if (rule.margins(0.0, self.imbalance[k], self._costs(k), self.imbalance) <= 0).all():
                return int(k)
        return None

    def is_end(self, k: int) -> bool:
        """Whether point ``k`` is as near to balance as the class gets, and is not balanced."""
        return bool(ZERO < self.imbalance[k] <= max(self.end, self.local_end) + 2 * ZERO)
