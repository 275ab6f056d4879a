"""The condition under which a score rises with each learner's probability.

Monotone features reach the score only through the two probabilities, and each of those is monotone
in them. The score is a cubic in their mean ``s``, plus ``c`` times their difference, so it rises
with both if its slope in ``s`` is at least ``2|c|``: for every ``s``, and every value of the proxy.
That slope is a quadratic, which is no lower than the least of its Bézier control points.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from fairfront.data.arrays import Floats
from fairfront.hypotheses.boosted.features import CALIBRATION, N_PLAIN, TERMS, LearntColumns

# Control points lie within 1/512 of the slope's second derivative of the slope itself.
_PIECES = 8


def _control_points(shape: Polynomial) -> Floats:
    slope, knots = shape.deriv(), np.linspace(0, 1, _PIECES + 1)
    between = slope(knots[:-1]) + slope.deriv()(knots[:-1]) / (2 * _PIECES)
    return np.concatenate([slope(knots), between])


def slack(features: LearntColumns, coef: Any, absolute: Callable[[Any], Any] = np.abs) -> Any:
    """Values, concave in ``coef``, that prove the score monotone if none is negative."""
    assert features.ranges is not None
    middle, half = features.ranges.mean(axis=0), np.diff(features.ranges, axis=0)[0] / 2
    plain = np.column_stack([_control_points(shape) for shape in CALIBRATION])
    least = plain @ coef[: N_PLAIN - 1] - 2 * absolute(coef[N_PLAIN - 1])
    # One row for each contrast, since one cvxpy expression for each would be slow to compile.
    proxies = coef[N_PLAIN:].reshape((len(features.contrasts), len(TERMS)), order="C")
    strata = np.array([contrast.stratum for contrast in features.contrasts])
    for rows in (np.flatnonzero(strata == stratum) for stratum in np.unique(strata)):
        within = features.contrasts[rows[0]].within
        points = np.array([_control_points(term.shape * within) for term in TERMS])
        for learner in (0, 1):
            slopes = proxies[rows] @ (points * [[term.mix[learner]] for term in TERMS])
            least = least + middle[learner, rows] @ slopes - half[learner, rows] @ absolute(slopes)
    return least
