"""The points solved so far, and how to get another at a wanted imbalance.

``search.py`` decides where the frontier must be known better. This module turns such a wish into
a program for the oracle, keeps the efficient points, tries other starts where optima may be
local, and adds global bounds. The terms are those of ``docs/method.md``.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fairfront.errors import Message, SolverError
from fairfront.frontier.certificate import PASSING, Curve, estimate_violation
from fairfront.frontier.rule import Point, Rule
from fairfront.metrics.gaps import ZERO
from fairfront.models.base import LocalSearch, LowerBounds, Oracle, Solved
from fairfront.solvers.backend import TimeLimitError
from fairfront.solvers.target import Support, Target

_LOG = logging.getLogger("fairfront")
SAME_LOSS, SAME_IMBALANCE = 1e-7, 1e-9  # smaller differences are the solvers' error
_ROUNDING = 1e-10  # of a mean loss
_BALANCED, _STALLED = ZERO / 2, ZERO / 100  # safely zero; and too small a step towards it
_INSIDE = 2 * ZERO  # the least step from a corner that solvers tell from none
# An imbalance within this many tol of zero, or of one that was tried, is not worth a solve.
_AT_ZERO, _REPEAT = 1 / 4, 1 / 16

# Some classes only approach balance as their coefficients grow, so it gets higher multipliers.
_BALANCE_MULTIPLIERS = (1e1, 1e2, 1e3, 1e4, 1e5, 1e6)
_HEADROOM = 10  # a bound's penalty over its neighbours' multipliers, so that the bound holds
_MIN_GROWTH, _MAX_GROWTH = 1.2, 30  # of λ past zero: enough to move on, without skipping a peak
_RETRY_GROWTH = 3  # of a λ that found no lower imbalance
_MAX_NEW_BASELINES = 5

# Global bounds for local optima. On large data each costs many passes, so few are computed.
_MAX_BOUNDS = 12
_MAX_COSTLY_BOUNDS = 3
_HOPELESS = 0.1  # a violation this large, and above the imbalance itself, will not reach tol
_STALLED_BOUND = 0.8  # a plain bound that leaves this share of the violation has stopped helping
_STALLED_TIGHT, _MAX_STALLS = 0.95, 3  # tight bounds build on each other, so get more patience


def _reaches(multiplier: float, limit: float) -> bool:
    """Whether a dual is at its limit. Duals are trusted to 1%."""
    return multiplier >= 0.99 * limit


class Explorer:
    """The state of one search: what has been solved, proved and tried.

    Attributes
    ----------
    points : list of Solved
        The efficient points, from the baseline down in imbalance.
    curve : Curve
        The figures of those points, with the floor under the frontier.
    failures : dict
        The reason for each target that the oracle could not solve.
    """

    def __init__(self, oracle: Oracle, tol: float, tick: Callable[[], object]) -> None:
        self.oracle, self.tol, self._tick = oracle, tol, tick
        self.failures: dict[Target, Message] = {}
        self._restarted: list[Solved] = []
        self._new_baselines = 0
        self._begin(oracle.baseline())

    def _begin(self, baseline: Solved) -> None:
        _LOG.info("Most accurate: loss %.8g, gap %.6g", baseline.loss, baseline.imbalance)
        self.points, self._tried = [baseline], [baseline.imbalance]
        self._supports = [baseline.support] if baseline.support else []
        # The widest of several gaps is never negative, and scores in [0, 1] keep a gap above −1.
        # An estimated gap E[c·score] can go down to −E|c|/2, which is at least −√E[c²]/2.
        gaps = self.oracle.gaps
        reach = math.sqrt(gaps.mean_square(0, 1)) / 2 if gaps.counts.products.size else 1
        self._end = 0.0 if not gaps.single else -reach if self.oracle.bounded else -math.inf
        self._local_end = -math.inf
        self._highest = 0.0  # the highest multiplier that the weighted program has been given
        self._update_curve()

    def _update_curve(self) -> None:
        figures = np.array([(p.loss, p.imbalance, p.multiplier) for p in self.points]).T
        proof = tuple(self._supports), self.oracle.optima_are_global, self._end, self._local_end
        self.curve = Curve(figures[0], figures[1], figures[2], *proof, self.oracle.covers_class)
        self._tick()

    def nearest(self, imbalance: float) -> Solved:
        return min(self.points, key=lambda point: abs(point.imbalance - imbalance))

    def solve_balanced(self) -> None:
        """Solve for the balanced point, or failing that for the least imbalanced."""
        if self.points[0].imbalance <= ZERO or 0.0 in self._tried:
            return
        self._tried.append(0.0)
        if abs(self.nearest(0.0).imbalance) <= _BALANCED:
            return
        least = math.inf
        for multiplier in _BALANCE_MULTIPLIERS:
            if (point := self._solve(Target(0.0, multiplier))) is None:
                continue
            stalled, least = least - point.imbalance < _STALLED, abs(point.imbalance)
            if least <= _BALANCED:
                return
            if stalled or multiplier == _BALANCE_MULTIPLIERS[-1]:
                if (proved := self.oracle.least_imbalance()) > _BALANCED:
                    self._end = proved - SAME_IMBALANCE
                    self._update_curve()
                if least <= max(self._end, self._local_end) + ZERO:
                    return
        if least == math.inf:
            why = self.failures[Target(0.0, multiplier)]
            raise SolverError("The balanced model could not be found. {why}", why=why)

    def solve_near(self, imbalance: float, *, rough: bool = False) -> bool:
        """Solve at or near an imbalance. False if that fails, or could teach nothing new."""
        if imbalance <= max(_AT_ZERO * self.tol, self._end) and 0.0 not in self._tried:
            self.solve_balanced()
            return True
        if abs(imbalance) <= _AT_ZERO * self.tol or imbalance >= self.points[0].imbalance:
            return False
        if (multiplier := self._multiplier_past_zero(imbalance)) > self._highest:
            self._highest = multiplier
            return self._solve(Target(multiplier=multiplier)) is not None
        if min(abs(imbalance - tried) for tried in self._tried) < _REPEAT * self.tol:
            return False
        # Where the frontier is not convex, it can be steeper above the bound than just below.
        k = sum(point.imbalance > imbalance for point in self.points)
        steepest = float(self.curve.multiplier[k - 1 : k + 1].max())
        penalty = min(max(_HEADROOM * steepest, 1.0), self.oracle.max_multiplier)
        point = self._solve(Target(float(imbalance), penalty, rough))
        past_end = imbalance < self.points[-1].imbalance and not self.oracle.optima_are_global
        if past_end and point and point not in self.points:
            # The result was not efficient, so its multiplier will not raise the next try's penalty.
            penalty = self.oracle.max_multiplier
            point = self._solve(Target(float(imbalance), penalty, rough))
        # A point that stopped short of its bound raises the next try's penalty, so allow that try.
        short = point is not None and point in self.points and _reaches(point.multiplier, penalty)
        if not short or penalty == self.oracle.max_multiplier:
            self._tried.append(imbalance)
        return point is not None

    def _multiplier_past_zero(self, imbalance: float) -> float:
        """The λ to try for a negative imbalance beyond the last point, or else 0.

        The frontier may end anywhere past zero, so a bound there may be out of reach. The weighted
        program always has a solution, and its λ is extrapolated from the last two points.
        """
        if len(self.points) < 2 or not imbalance < self.points[-1].imbalance <= ZERO:
            return 0.0
        before, last = self.points[-2:]
        if not last.multiplier > max(before.multiplier, 0):
            return 0.0
        steps = (last.imbalance - imbalance) / (before.imbalance - last.imbalance)
        guess = last.multiplier + steps * (last.multiplier - before.multiplier)
        highest = max(_MAX_GROWTH * last.multiplier, 1)
        guess = min(max(guess, _MIN_GROWTH * last.multiplier), highest)
        if not _reaches(last.multiplier, self._highest):
            guess = max(guess, _RETRY_GROWTH * self._highest)
        return min(guess, self.oracle.max_multiplier)

    def follow(self, plan: Sequence[Solved]) -> None:
        """Solve for a subsample's points together, stretched to the real baseline's imbalance."""
        if len(plan) > 1 and min(top := self.points[0].imbalance, plan[0].imbalance) > self.tol:
            stretch, targets = top / plan[0].imbalance, [point.target for point in plan[1:]]
            targets = [replace(t, bound=t.bound and t.bound * stretch) for t in targets]
            self._tried += [target.bound for target in targets if target.bound]
            self._solve_all(targets)

    def confirm(self) -> bool:
        """Check provisional points on all rows, solve any that fail again, and say if all held."""
        before, checked = self.points, self.oracle.confirm(self.points)
        self.points = [point for point in checked if point is not None]
        self._update_curve()
        failed = [old.target for old, new in zip(before, checked, strict=True) if new is None]
        self._solve_all(failed)
        return not failed

    def _solve(self, target: Target) -> Solved | None:
        return None if target in self.failures else self._solve_all([target])[0]

    def _solve_all(self, targets: Sequence[Target]) -> list[Solved | None]:
        outcomes = self.oracle.solve_all(targets)
        for target, outcome in zip(targets, outcomes, strict=True):
            if isinstance(outcome, TimeLimitError):
                raise outcome
            if isinstance(outcome, SolverError):
                _LOG.info("Failed at %s: %s", target, outcome)
                self.failures[target] = outcome.message
            else:
                _LOG.info("At %s: loss %.8g, gap %.6g", target, outcome.loss, outcome.imbalance)
                self._add(outcome)
        return [outcome if isinstance(outcome, Solved) else None for outcome in outcomes]

    def _add(self, point: Solved) -> None:
        """Record what a solved point proves, and keep the point if it is efficient."""
        oracle, beaten = self.oracle, point.loss < self.points[0].loss - SAME_LOSS
        if oracle.local_search and beaten and self._new_baselines < _MAX_NEW_BASELINES:
            # The baseline was only a local optimum. Start again from the better model.
            self._new_baselines += 1
            self._begin(oracle.local_search.baseline_from(point))
            return self.solve_balanced()
        if not oracle.optima_are_global and _reaches(point.multiplier, oracle.max_multiplier):
            self._local_end = self.points[-1].imbalance - SAME_IMBALANCE
        self._local_end = min(self._local_end, point.imbalance - SAME_IMBALANCE)
        self.points = _efficient(self.points[0], [*self.points[1:], point])
        return self.add_supports([point.support] if point.support else [])

    def add_supports(self, supports: Sequence[Support]) -> None:
        """Raise the floor by these lower bounds."""
        self._supports += supports
        self._update_curve()

    def thin(self, most: int) -> None:
        """Drop the most crowded points until few enough remain. The baseline and balance stay."""
        while len(self.points) > most:
            at = self.curve.imbalance
            room = np.append(at[:-2] - at[2:], np.finfo(float).max)  # the far end goes last
            del self.points[1 + int(np.where(np.abs(at[1:]) <= ZERO, np.inf, room).argmin())]
            self._update_curve()

    def restart(self, points: list[Solved]) -> bool:
        """Solve the points again from zero, and say whether any improved."""
        local = self.oracle.local_search
        return bool(local and points and self._adopt(local, local.solve_again(points)))

    def restart_choice(self, k: int, rule: Rule) -> bool:
        """Restart the chosen point and its strongest challenger, each at most once."""
        _, witness = self.curve.unfairness(k, rule.scaling, rule.directed)
        new = [self.points[j] for j in (k, witness) if j and self.points[j] not in self._restarted]
        self._restarted += new
        return self.restart(new)

    def restart_at_random(self, directed: bool) -> bool:
        """Descend from random models that lie under the floor, and say whether there were any."""
        local, least = self.oracle.local_search, -math.inf if directed else 0.0
        return bool(local and self._adopt(local, local.random_restart(self.curve.floor, least)))

    def _adopt(self, local: LocalSearch, pending: list[Solved]) -> bool:
        """Put better optima in the place of the old, and restart their neighbours from them."""
        improved = bool(pending)
        while pending:
            better = pending.pop()
            others = [point for point in self.points[1:] if point.target != better.target]
            self.points = [self.points[0], *others]
            self._add(better)
            # What was tried from the poorer start is worth trying again from this one.
            self._tried, self._highest = [0.0, *(point.imbalance for point in self.points)], 0.0
            above = [point for point in others if point.imbalance > better.imbalance]
            below = [point for point in others if point.imbalance < better.imbalance]
            pending += local.solve_again(above[-1:] + below[:1], start=better)
        return improved

    def refine_end_prices(self) -> None:
        """Give the fairest point the shadow prices of a point just inside the frontier's end.

        At a corner of the frontier any large multiplier is a valid dual, so the solver's is
        arbitrary. The curve keeps it, since it is as good for the proof. ``solvers/prices.py``
        cannot settle that where a constraint has variables of its own, or is a raw cone.
        """
        end = self.nearest(0.0)
        if not end.prices or end.multiplier <= 0:
            return
        target = Target(abs(end.imbalance) + _INSIDE, 2 * end.multiplier)
        (inside,) = self.oracle.solve_all([target])
        # With an equal multiplier there is no corner, and the end's own duals are more exact.
        if isinstance(inside, SolverError) or _reaches(inside.multiplier, end.multiplier):
            return
        if abs(inside.imbalance - end.imbalance) <= 2 * _INSIDE:
            corner = replace(end, multiplier=inside.multiplier, prices=inside.prices)
            self.points[self.points.index(end)] = corner


def _efficient(baseline: Solved, others: list[Solved]) -> list[Solved]:
    """The baseline, then the points that no other beats in both loss and imbalance."""
    fairer: list[Solved] = []
    for point in sorted(others, key=lambda p: (p.imbalance, -p.multiplier)):
        if point.imbalance >= baseline.imbalance - SAME_IMBALANCE:
            break
        # The rule treats a balanced model specially, so it stays even if overshooting is cheaper.
        balanced = abs(point.imbalance) <= ZERO
        if fairer and point.imbalance - fairer[-1].imbalance < SAME_IMBALANCE:
            fairer[-1] = point if point.loss < fairer[-1].loss - SAME_LOSS else fairer[-1]
        elif balanced or all(point.loss < other.loss + _ROUNDING for other in fairer):
            fairer.append(point)
    return [baseline, *reversed(fairer)]


def add_global_bounds(explorer: Explorer, bounds: LowerBounds, k: int, rule: Rule) -> None:
    """Raise the proved floor where it allows the strongest challenger, for as long as that helps.

    Each bound is computed at a solved point, the chosen point ``k`` first. See "Logistic models,
    globally" in ``docs/method.md``.
    """
    choice, point, tol = explorer.curve.point(k), explorer.points[k], explorer.tol
    costly, most = explorer.oracle.costly_passes, _MAX_BOUNDS
    if costly:
        most = 1 if rule.directed else _MAX_COSTLY_BOUNDS  # far past zero a bound proves little
    if rule.directed and (costly or explorer.oracle.subsample):
        # The choice's bound cannot lie above its tangent, so skip all if that would prove nothing.
        tangent = Support(point.imbalance, point.loss, point.multiplier)
        best = replace(explorer.curve, supports=(*explorer.curve.supports, tangent))
        if estimate_violation(best, choice, rule, best.proved_floor).size > _HOPELESS:
            return
    done, before = [], math.inf
    for _ in range(most):
        done.append(point)
        explorer.add_supports(bounds.supports([point]))
        floor = explorer.curve.proved_floor
        size, place = estimate_violation(explorer.curve, choice, rule, floor)
        # No new line can remove much of the violation at a point that already has its own.
        at = np.array([other.imbalance for other in done if other.imbalance < choice.imbalance])
        lasting = rule.margins(choice.loss, choice.imbalance, floor(at), at).max(initial=0)
        stalled = lasting > max(tol, size / 2) and size > _STALLED_BOUND * before
        if size <= PASSING * tol or stalled or lasting > max(choice.imbalance, _HOPELESS):
            break
        point, before = explorer.nearest(place), size
        if point in done or point.support:
            if lasting > tol or not explorer.solve_near(place):
                break
            point = explorer.nearest(place)
    # Far past zero, where directed gain looks, the plain bound is too loose to start from.
    if not rule.directed and bounds.can_tighten:
        _add_tight_bounds(explorer, bounds, choice, rule)


def _add_tight_bounds(explorer: Explorer, bounds: LowerBounds, choice: Point, rule: Rule) -> None:
    """The same with the costlier bounds, each of which starts from those before it."""
    tol, done, stalls, before = explorer.tol, list[Solved](), 0, math.inf
    for _ in range(_MAX_BOUNDS):
        floor = explorer.curve.proved_floor
        size, place = estimate_violation(explorer.curve, choice, rule, floor)
        stalls, before = stalls + 1 if size > _STALLED_TIGHT * before else 0, size
        if size <= PASSING * tol or stalls == _MAX_STALLS:
            return
        if (point := explorer.nearest(place)) in done or point.support:
            if floor(np.array([point.imbalance]))[0] <= point.loss - SAME_LOSS:
                # Tightening works best at low multipliers, so go halfway to the last proved point.
                above = [other.imbalance for other in done if other.imbalance > place + tol]
                place = (place + min([*above, choice.imbalance])) / 2
            explorer.solve_near(place)
            if (point := explorer.nearest(place)) in done:
                return
        done.append(point)
        explorer.add_supports(bounds.supports([point], tight=True))
