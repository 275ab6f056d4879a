"""Solve enough points to show the frontier, and to find the baseline's effective unfairness."""

import math

import numpy as np

from fairfront.disqualification.certificate import Violation, loosest
from fairfront.disqualification.rule import Point, Rule, effective_unfairness
from fairfront.measures.notions import ZERO
from fairfront.measures.scalings import Scaling
from fairfront.search.explorer import Explorer
from fairfront.search.restarts import MAX_SCOUTS, restart, scout

_DEFAULT_NEAR = 25
_DEFAULT_MOST = 60
_PEAK_POINTS = 12
_FAR = -100.0
# The effective unfairness is refined until the next point promises less than this share more.
_PEAK_PRECISION = 2e-4


def trace(explorer: Explorer, scaling: Scaling, directed: bool, n_points: int | None) -> None:
    """Even steps from the baseline to balance, then points where the bound is loosest."""
    explorer.balance()
    if len(explorer.points) == 1:
        return
    most = n_points or _DEFAULT_MOST
    near = _DEFAULT_NEAR if n_points is None else n_points // 2 if directed else n_points * 7 // 8
    top, bottom = explorer.points[0].imbalance, max(explorer.points[-1].imbalance, 0)
    for imbalance in np.linspace(top, bottom, max(near, 2))[1:-1].tolist():
        if len(explorer.points) < most:
            explorer.visit(imbalance, rough=True)
    find_peak(explorer, scaling, directed, most)
    _fill(explorer, scaling, directed, n_points)
    if explorer.program.optima_are_global:
        return
    # The farthest point is the likeliest to be caught in a poor optimum.
    restart(explorer, explorer.points[:0:-4] if n_points is None else explorer.points[-1:])
    for _ in range(MAX_SCOUTS):
        if not scout(explorer, directed):
            break
    _fill(explorer, scaling, directed, n_points)
    explorer.thin(most)
    if n_points is None and explorer.program.lower_bounds:
        explorer.add_supports(explorer.program.lower_bounds.supports(explorer.points[:0:-4]))


def _fill(explorer: Explorer, scaling: Scaling, directed: bool, n_points: int | None) -> None:
    most = n_points or _DEFAULT_MOST
    for _ in range(3 * most):
        if len(explorer.points) >= most:
            return
        loose = _loosest_for_any_gamma(explorer, scaling, directed)
        # Unbounded scores have no last point. One far witness serves for all beyond it.
        where = _FAR if loose.imbalance < -1 else loose.imbalance
        known = where == _FAR and explorer.points[-1].imbalance < _FAR / 2
        if loose.size > explorer.tol and not known and explorer.visit(where):
            continue
        if n_points is None or not _halve_widest(explorer):
            return


def find_peak(explorer: Explorer, scaling: Scaling, directed: bool, most: float = math.inf) -> None:
    """Solve where ``gain² / cost`` may peak for the baseline. It can peak in several places."""
    top = explorer.points[0].imbalance
    if top > 4 * explorer.tol and 1 < len(explorer.points) < most:
        # The limit at small gain is often the peak, and the multiplier there gives it.
        explorer.visit(top - max(top / 500, explorer.tol))
    for _ in range(_PEAK_POINTS):
        curve = explorer.curve
        known, _ = curve.unfairness(0, scaling, directed)
        if not 0 < known < math.inf or len(explorer.points) >= most:
            return
        baseline = Point(float(curve.loss[0]), float(curve.imbalance[0]))
        far = _far_peak(explorer, baseline, scaling, known) if directed else None
        if far is not None and explorer.visit(far):
            continue
        edges = curve.imbalance if directed else np.maximum(curve.imbalance, 0)
        at = (edges[:-1, None] + np.diff(edges)[:, None] * np.linspace(0.02, 0.98, 25)).ravel()
        at = at[(at < baseline.imbalance - max(top / 500, explorer.tol)) & (np.abs(at) > ZERO)]
        guess, k = effective_unfairness(baseline, curve.interpolate(at), at, scaling, directed)
        if k is None or guess <= known * (1 + _PEAK_PRECISION) or not explorer.visit(float(at[k])):
            return


def _far_peak(explorer: Explorer, baseline: Point, scaling: Scaling, known: float) -> float | None:
    """A place past the last point where the floor allows a clearly higher peak, if there is one."""
    curve = explorer.curve
    last = float(curve.imbalance[-1])
    span = baseline.imbalance - last
    at = last - span * np.geomspace(0.05, max(2 / span, 1), 60)
    least = curve.floor(at)
    at, least = at[least < np.inf], least[least < np.inf]
    allowed, k = effective_unfairness(baseline, least, at, scaling, directed=True)
    if k is None or allowed <= known * (1 + 5 * _PEAK_PRECISION):
        return None
    # While the ratio is still rising, stride out.
    rising = curve.unfairness(0, scaling, directed=True)[1] == len(curve.loss) - 1
    return min(float(at[k]), last - 1.5 * span) if rising or last > -ZERO else float(at[k])


def _loosest_for_any_gamma(explorer: Explorer, scaling: Scaling, directed: bool) -> Violation:
    """The loosest bound among a few points, each at the γ that would select it."""
    curve = explorer.curve
    count = int((curve.imbalance > ZERO).sum())
    found = [Violation(0.0, 0.0)]
    for k in sorted({0, count // 2, count - 1}):
        gamma, _ = curve.unfairness(k, scaling, directed)
        point = Point(float(curve.loss[k]), float(curve.imbalance[k]))
        found.append(loosest(curve, point, Rule(gamma, scaling, directed), curve.floor))
    return max(found)


def _halve_widest(explorer: Explorer) -> bool:
    known = np.maximum(explorer.curve.imbalance, 0)
    widest = np.argsort(np.diff(known), kind="stable")
    return any(explorer.visit(float(known[k] + known[k + 1]) / 2) for k in widest)
