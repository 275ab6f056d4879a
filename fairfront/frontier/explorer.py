"""The points solved so far, and how to get another at a wanted imbalance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fairfront.errors import Message, SolverError
from fairfront.frontier.certificate import PASSING, Curve, loosest
from fairfront.frontier.rule import Point, Rule
from fairfront.metrics.gaps import ZERO
from fairfront.models.base import LocalSearch, LowerBounds, Oracle, Solved
from fairfront.solvers.target import Support, Target

SAME_LOSS, SAME_IMBALANCE = 1e-7, 1e-9  # smaller differences are the solvers' error
_ROUNDING = 1e-10  # of a mean loss
_BALANCED, _STALLED = ZERO / 2, ZERO / 100  # safely zero; and too small a step towards it
_AT_ZERO, _REPEAT = 1 / 4, 1 / 16  # a place this many tol from zero, or an old place, is not new
# Some classes only approach balance as their coefficients grow, so it gets higher multipliers.
_BALANCE_MULTIPLIERS = (1e1, 1e2, 1e3, 1e4, 1e5, 1e6)
_HEADROOM = 10  # a bound's penalty over its neighbours' multipliers, so that the bound holds
_MIN_GROWTH, _MAX_GROWTH = 1.2, 30  # of λ past zero: enough to move on, without leaping a peak
_RETRY_GROWTH = 3  # of a λ that found nothing lower
_MAX_NEW_BASELINES = 5

MAX_RANDOM_STARTS = 8
_MAX_BOUNDS = 12
_MAX_COSTLY_BOUNDS = {"absolute": 3, "directed": 1}  # far past zero, a bound proves little
_HOPELESS = 0.1  # a violation this large, and above the imbalance itself, will not reach tol
_STALLED_BOUND = 0.8  # a plain bound that leaves this share of the violation has stopped helping
_STALLED_TIGHT, _MAX_STALLS = 0.95, 3  # tight bounds build on each other, so get more patience


def reaches(multiplier: float, limit: float) -> bool:
    """Whether a dual is at its limit. Duals are trusted to 1%."""
    return multiplier >= 0.99 * limit


class Explorer:
    """Holds the efficient points, from the baseline down in imbalance."""

    def __init__(self, oracle: Oracle, tol: float, tick: Callable[[], object]) -> None:
        self.oracle, self.tol, self._tick = oracle, tol, tick
        self.failures: dict[Target, Message] = {}
        self._deciders: list[Solved] = []
        self._new_baselines = 0
        self._begin(oracle.baseline())

    def _begin(self, baseline: Solved) -> None:
        self.points, self._asked = [baseline], [baseline.imbalance]
        self._supports = [baseline.support] if baseline.support else []
        self._end = 0.0 if not self.oracle.gaps.single else -1 if self.oracle.bounded else -math.inf
        self._local_end = -math.inf
        self._highest = 0.0  # the highest multiplier that the weighted program has been given
        self._changed()

    def _changed(self) -> None:
        figures = np.array([(p.loss, p.imbalance, p.multiplier) for p in self.points]).T
        proof = tuple(self._supports), self.oracle.optima_are_global, self._end, self._local_end
        self.curve = Curve(figures[0], figures[1], figures[2], *proof, self.oracle.covers_class)
        self._tick()

    def choice(self, rule: Rule) -> tuple[int | None, Point]:
        """The scan's choice so far, with its figures; or None, with the baseline's."""
        k = self.curve.scan(rule)
        return k, Point(self.points[k or 0].loss, self.points[k or 0].imbalance)

    def new_deciders(self, rule: Rule) -> list[Solved]:
        """The choice and its strongest challenger, unless they have been given out before."""
        k = self.curve.scan(rule) or 0
        _, witness = self.curve.unfairness(k, rule.scaling, rule.directed)
        new = [self.points[j] for j in (k, witness) if j and self.points[j] not in self._deciders]
        self._deciders += new
        return new

    def nearest(self, imbalance: float) -> Solved:
        return min(self.points, key=lambda point: abs(point.imbalance - imbalance))

    def balance(self) -> None:
        """Solve for the balanced point, or failing that for the least imbalanced."""
        if self.points[0].imbalance <= ZERO or 0.0 in self._asked:
            return
        self._asked.append(0.0)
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
                    self._changed()
                if least <= max(self._end, self._local_end) + ZERO:
                    return
        if least == math.inf:
            why = self.failures[Target(0.0, multiplier)]
            raise SolverError("The balanced model could not be found. {why}", why=why)

    def visit(self, imbalance: float, *, rough: bool = False) -> bool:
        """Solve at or near an imbalance. False if that could teach nothing new."""
        if imbalance <= max(_AT_ZERO * self.tol, self._end) and 0.0 not in self._asked:
            self.balance()
            return True
        if abs(imbalance) <= _AT_ZERO * self.tol or imbalance >= self.points[0].imbalance:
            return False
        if (multiplier := self._multiplier_past_zero(imbalance)) > self._highest:
            self._highest = multiplier
            return self._solve(Target(multiplier=multiplier)) is not None
        if min(abs(imbalance - asked) for asked in self._asked) < _REPEAT * self.tol:
            return False
        # Where the frontier is not convex, it can be steeper above the bound than just below.
        k = sum(point.imbalance > imbalance for point in self.points)
        steepest = float(self.curve.multiplier[k - 1 : k + 1].max())
        penalty = min(max(_HEADROOM * steepest, 1.0), self.oracle.max_multiplier)
        point = self._solve(Target(float(imbalance), penalty, rough))
        past_end = imbalance < self.points[-1].imbalance and not self.oracle.optima_are_global
        if past_end and point and point not in self.points:
            # On a plateau at the end, no point is kept to raise the next try's penalty.
            penalty = self.oracle.max_multiplier
            point = self._solve(Target(float(imbalance), penalty, rough))
        # A point that stopped short of its bound raises the next try's penalty, so allow that try.
        short = point is not None and point in self.points and reaches(point.multiplier, penalty)
        if not short or penalty == self.oracle.max_multiplier:
            self._asked.append(imbalance)
        return point is not None

    def _multiplier_past_zero(self, imbalance: float) -> float:
        """There the frontier may end anywhere, so extrapolate λ for the weighted program; or 0."""
        if len(self.points) < 2 or not imbalance < self.points[-1].imbalance <= ZERO:
            return 0.0
        before, last = self.points[-2:]
        if not last.multiplier > max(before.multiplier, 0):
            return 0.0
        steps = (last.imbalance - imbalance) / (before.imbalance - last.imbalance)
        guess = last.multiplier + steps * (last.multiplier - before.multiplier)
        guess = min(
            max(guess, _MIN_GROWTH * last.multiplier), max(_MAX_GROWTH * last.multiplier, 1)
        )
        if not reaches(last.multiplier, self._highest):
            guess = max(guess, _RETRY_GROWTH * self._highest)
        return min(guess, self.oracle.max_multiplier)

    def follow(self, plan: Sequence[Solved]) -> None:
        """Solve for a subsample's points together, stretched to the real baseline's imbalance."""
        if len(plan) > 1 and min(top := self.points[0].imbalance, plan[0].imbalance) > self.tol:
            stretch, targets = top / plan[0].imbalance, [point.target for point in plan[1:]]
            targets = [replace(t, bound=t.bound and t.bound * stretch) for t in targets]
            self._asked += [target.bound for target in targets if target.bound]
            self._solve_all(targets)

    def confirm(self) -> bool:
        """Check provisional points on all rows. Those that fail are solved again, provisionally."""
        before, checked = self.points, self.oracle.confirm(self.points)
        self.points = [point for point in checked if point is not None]
        self._changed()
        failed = [old.target for old, new in zip(before, checked, strict=True) if new is None]
        self._solve_all(failed)
        return not failed

    def _solve(self, target: Target) -> Solved | None:
        return None if target in self.failures else self._solve_all([target])[0]

    def _solve_all(self, targets: Sequence[Target]) -> list[Solved | None]:
        outcomes = self.oracle.solve_all(targets)
        for target, outcome in zip(targets, outcomes, strict=True):
            if isinstance(outcome, SolverError):
                self.failures[target] = outcome.message
            else:
                self._add(outcome)
        return [outcome if isinstance(outcome, Solved) else None for outcome in outcomes]

    def _add(self, point: Solved) -> None:
        oracle, beaten = self.oracle, point.loss < self.points[0].loss - SAME_LOSS
        if oracle.local_search and beaten and self._new_baselines < _MAX_NEW_BASELINES:
            # The baseline was only a local optimum. Start again from the better model.
            self._new_baselines += 1
            self._begin(oracle.local_search.baseline_from(point))
            return self.balance()
        self._supports += [point.support] if point.support else []
        if not oracle.optima_are_global and reaches(point.multiplier, oracle.max_multiplier):
            self._local_end = self.points[-1].imbalance - SAME_IMBALANCE
        self._local_end = min(self._local_end, point.imbalance - SAME_IMBALANCE)
        self.points = _efficient(self.points[0], [*self.points[1:], point])
        return self._changed()

    def improve(self, better: Solved) -> None:
        """Put a better optimum in the place of the one with the same target."""
        self.points = self.points[:1] + [p for p in self.points[1:] if p.target != better.target]
        self._add(better)
        # What was tried from the poorer start is worth trying again from this one.
        self._asked, self._highest = [0.0, *(point.imbalance for point in self.points)], 0.0

    def thin(self, most: int) -> None:
        """Drop the most crowded points until few enough remain. The baseline and balance stay."""
        while len(self.points) > most:
            at = self.curve.imbalance
            room = np.append(at[:-2] - at[2:], np.finfo(float).max)  # the far end goes last
            del self.points[1 + int(np.where(np.abs(at[1:]) <= ZERO, np.inf, room).argmin())]
            self._changed()

    def add_supports(self, supports: Sequence[Support]) -> None:
        self._supports += supports
        self._changed()


def _efficient(baseline: Solved, others: list[Solved]) -> list[Solved]:
    """The baseline, then the points that no other beats in both loss and imbalance."""
    kept: list[Solved] = []
    for point in sorted(others, key=lambda p: (p.imbalance, -p.multiplier)):
        if point.imbalance >= baseline.imbalance - SAME_IMBALANCE:
            break
        # The rule treats a balanced model specially, so it stays even if overshooting is cheaper.
        balanced = abs(point.imbalance) <= ZERO
        if kept and point.imbalance - kept[-1].imbalance < SAME_IMBALANCE:
            kept[-1] = point if point.loss < kept[-1].loss - SAME_LOSS else kept[-1]
        elif balanced or all(point.loss < fairer.loss + _ROUNDING for fairer in kept):
            kept.append(point)
    return [baseline, *reversed(kept)]


def is_proved(explorer: Explorer, rule: Rule) -> bool:
    """Whether the choice is a global optimum that no model disqualifies, so no restart can help."""
    (k, choice), curve = explorer.choice(rule), explorer.curve
    if curve.optima_are_global:
        return True
    loose = loosest(curve, choice, rule, curve.proved_floor)
    return bool(explorer.points[k or 0].support) and loose.size <= PASSING * explorer.tol


def restart(explorer: Explorer, points: list[Solved]) -> bool:
    """Solve the points again from a cold start. Says whether any improved."""
    local = explorer.oracle.local_search
    return bool(local and points and _spread(explorer, local, local.solve_again(points)))


def restart_at_random(explorer: Explorer, directed: bool) -> bool:
    """Descend from random models that beat the frontier. Says whether there were any."""
    local, floor = explorer.oracle.local_search, explorer.curve.floor
    least = -math.inf if directed else 0.0
    return bool(local and _spread(explorer, local, local.random_restart(floor, least)))


def _spread(explorer: Explorer, local: LocalSearch, pending: list[Solved]) -> bool:
    """Take in better optima, and let each be a start for its neighbours."""
    improved = bool(pending)
    while pending:
        better = pending.pop()
        others = [point for point in explorer.points[1:] if point.target != better.target]
        explorer.improve(better)
        above = [point for point in others if point.imbalance > better.imbalance]
        below = [point for point in others if point.imbalance < better.imbalance]
        pending += local.solve_again(above[-1:] + below[:1], start=better)
    return improved


def prove(explorer: Explorer, bounds: LowerBounds, rule: Rule) -> None:
    """Add global bounds where the proof is loosest, for as long as they help."""
    (k, choice), tol = explorer.choice(rule), explorer.tol
    done, wanted, before = [], explorer.points[k or 0], math.inf
    if explorer.oracle.costly_passes and rule.directed:
        # The one bound that is afforded cannot lie above the choice's own tangent.
        tangent = Support(wanted.imbalance, wanted.loss, wanted.multiplier)
        best = replace(explorer.curve, supports=(*explorer.curve.supports, tangent))
        if loosest(best, choice, rule, best.proved_floor).size > _HOPELESS:
            return
    most = _MAX_COSTLY_BOUNDS["directed" if rule.directed else "absolute"]
    for _ in range(most if explorer.oracle.costly_passes else _MAX_BOUNDS):
        done.append(wanted)
        explorer.add_supports(bounds.supports([wanted]))
        floor = explorer.curve.proved_floor
        loose = loosest(explorer.curve, choice, rule, floor)
        # No new line can remove much of the violation at a point that already has its own.
        at = np.array([point.imbalance for point in done if point.imbalance < choice.imbalance])
        lasting = rule.margins(choice.loss, choice.imbalance, floor(at), at).max(initial=0)
        stalled = lasting > max(tol, loose.size / 2) and loose.size > _STALLED_BOUND * before
        if loose.size <= PASSING * tol or stalled or lasting > max(choice.imbalance, _HOPELESS):
            break
        wanted, before = explorer.nearest(loose.imbalance), loose.size
        if wanted in done or wanted.support:
            if lasting > tol or not explorer.visit(loose.imbalance):
                break
            wanted = explorer.nearest(loose.imbalance)
    # Far past zero, where directed gain looks, the plain bound is too loose to start from.
    if not rule.directed and bounds.can_tighten:
        _tighten(explorer, bounds, rule)


def _tighten(explorer: Explorer, bounds: LowerBounds, rule: Rule) -> None:
    (_, choice), tol = explorer.choice(rule), explorer.tol
    done, stalls, before = list[Solved](), 0, math.inf
    for _ in range(_MAX_BOUNDS):
        floor = explorer.curve.proved_floor
        size, place = loosest(explorer.curve, choice, rule, floor)
        stalls, before = stalls + 1 if size > _STALLED_TIGHT * before else 0, size
        if size <= PASSING * tol or stalls == _MAX_STALLS:
            return
        if (wanted := explorer.nearest(place)) in done or wanted.support:
            if floor(np.array([wanted.imbalance]))[0] <= wanted.loss - SAME_LOSS:
                # Tightening works best at low multipliers, so go halfway to the last proved point.
                above = [point.imbalance for point in done if point.imbalance > place + tol]
                place = (place + min([*above, choice.imbalance])) / 2
            explorer.visit(place)
            if (wanted := explorer.nearest(place)) in done:
                return
        done.append(wanted)
        explorer.add_supports(bounds.supports([wanted], tight=True))
