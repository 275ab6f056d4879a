"""Solve enough points to show the frontier, and to find the baseline's effective unfairness."""

import math
from typing import NamedTuple

import numpy as np

from fairfront.disqualification.certificate import loosest_for_any_gamma
from fairfront.disqualification.peaks import peak_between, peak_beyond
from fairfront.measures.scalings import Scaling
from fairfront.search.explorer import Explorer
from fairfront.search.local_optima import MAX_RANDOM_STARTS, restart, restart_at_random

_DEFAULT_EVEN, _DEFAULT_MOST = 25, 60
_EVEN_SHARE = {"absolute": 7 / 8, "directed": 1 / 2}  # directed gain needs points past zero too
_SPOT_CHECKS = slice(None, 0, -4)  # every fourth point from the far end, where poor optima lurk
_TRIES_PER_POINT = 3  # a solve can fail, or displace a point
_MAX_PEAK_POINTS = 12
_SMALL_GAIN = 1 / 500  # of the baseline's imbalance
_FAR = -100.0  # unbounded scores have no last point, so one witness here serves for all past −1


class Trace(NamedTuple):
    scaling: Scaling
    directed: bool
    n_points: int | None = None  # by default, as many as the bounds need


def trace(explorer: Explorer, goal: Trace) -> None:
    """Even steps from the baseline to balance, then points where the bound is loosest."""
    scaling, directed, n_points = goal
    most, share = n_points or _DEFAULT_MOST, _EVEN_SHARE["directed" if directed else "absolute"]
    even = max(int(n_points * share), 2) if n_points else _DEFAULT_EVEN
    top, bottom = explorer.points[0].imbalance, max(explorer.points[-1].imbalance, 0)
    for imbalance in np.linspace(top, bottom, even)[1:-1].tolist():
        if len(explorer.points) < most:
            explorer.visit(imbalance, rough=True)
    find_peak(explorer, scaling, directed, most)
    _fill(explorer, goal, most)
    if explorer.oracle.local_search:
        restart(explorer, explorer.points[-1:] if n_points else explorer.points[_SPOT_CHECKS])
        for _ in range(MAX_RANDOM_STARTS):
            if not restart_at_random(explorer, directed):
                break
        _fill(explorer, goal, most)
        explorer.thin(most)
    if explorer.oracle.lower_bounds and not n_points:
        explorer.add_supports(explorer.oracle.lower_bounds.supports(explorer.points[_SPOT_CHECKS]))


def _fill(explorer: Explorer, goal: Trace, most: int) -> None:
    """Solve where the bound is loosest; once it is tight, halve the widest step if asked to."""
    for _ in range(_TRIES_PER_POINT * most):
        if len(explorer.points) >= most:
            return
        size, place = loosest_for_any_gamma(explorer.curve, goal.scaling, goal.directed)
        served = place < -1 and explorer.points[-1].imbalance < _FAR / 2
        if size > explorer.tol and not served and explorer.visit(_FAR if place < -1 else place):
            continue
        known = np.maximum(explorer.curve.imbalance, 0)
        middles = (known[:-1] + known[1:])[np.argsort(np.diff(known), kind="stable")] / 2
        if not goal.n_points or not any(map(explorer.visit, middles.tolist())):
            return


def find_peak(explorer: Explorer, scaling: Scaling, directed: bool, most: float = math.inf) -> None:
    """Solve where ``gain² / cost`` may peak for the baseline. It can peak in several places."""
    top = explorer.points[0].imbalance
    small = max(top * _SMALL_GAIN, explorer.tol)
    if small < top / 4 and 1 < len(explorer.points) < most:
        # The limit at small gain is often the peak, and the multiplier there gives it.
        explorer.visit(top - small)
    for _ in range(_MAX_PEAK_POINTS):
        if len(explorer.points) >= most:
            return
        far = peak_beyond(explorer.curve, scaling) if directed else None
        if far is None or not explorer.visit(far):
            near = peak_between(explorer.curve, scaling, directed, least_gain=small)
            if near is None or not explorer.visit(near):
                return
