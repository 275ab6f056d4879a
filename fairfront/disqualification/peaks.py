"""Where an unsolved model may show the baseline more unfair than the solved ones do."""

import math

import numpy as np

from fairfront.disqualification.curve import Curve
from fairfront.disqualification.rule import Point, effective_unfairness
from fairfront.measures.notions import ZERO
from fairfront.measures.scalings import Scaling

_PRECISION = 2e-4  # a peak counts if it promises this share more than is known
_FLOOR_PRECISION = 5 * _PRECISION  # the floor always promises too much, so it must promise more
_INSIDE_A_STEP = np.linspace(0.02, 0.98, 25)  # the ends are solved already
_SHORTEST, _STRIDE = 0.05, 1.5  # moves past the last point, as shares of the span so far


def peak_between(curve: Curve, scaling: Scaling, directed: bool, least_gain: float) -> float | None:
    """The imbalance at which interpolation suggests a higher peak, if there is one."""
    known, _ = curve.unfairness(0, scaling, directed)
    if not 0 < known < math.inf:
        return None
    baseline = Point(float(curve.loss[0]), float(curve.imbalance[0]))
    edges = curve.imbalance if directed else np.maximum(curve.imbalance, 0)
    at = (edges[:-1, None] + np.diff(edges)[:, None] * _INSIDE_A_STEP).ravel()
    at = at[(at < baseline.imbalance - least_gain) & (np.abs(at) > ZERO)]
    guess, k = effective_unfairness(baseline, curve.interpolate(at), at, scaling, directed)
    return None if k is None or guess <= known * (1 + _PRECISION) else float(at[k])


def peak_beyond(curve: Curve, scaling: Scaling) -> float | None:
    """An imbalance past the last point where the floor allows a higher peak of directed gain."""
    known, witness = curve.unfairness(0, scaling, directed=True)
    if not 0 < known < math.inf:
        return None
    baseline, last = Point(float(curve.loss[0]), float(curve.imbalance[0])), curve.imbalance[-1]
    span = baseline.imbalance - last
    at = last - span * np.geomspace(_SHORTEST, max(2 / span, 1), 60)  # gaps lie in [−1, 1]
    least = curve.floor(at)
    at, least = at[least < np.inf], least[least < np.inf]
    allowed, k = effective_unfairness(baseline, least, at, scaling, directed=True)
    if k is None or allowed <= known * (1 + _FLOOR_PRECISION):
        return None
    still_rising = witness == len(curve.loss) - 1 or last > -ZERO
    return float(min(at[k], last - _STRIDE * span) if still_rising else at[k])
