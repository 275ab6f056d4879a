"""The search: which points of the frontier to solve, and when to stop.

The steps are numbered as under "The search" in ``docs/method.md``, which also defines the floor
and the scan. :func:`search` does steps 1 and 6, and leaves the rest to its goal: :class:`Certify`
for given values of γ or a limit, or :class:`Trace` for the whole frontier.

A limit in place of γ changes step 3. Under ``max_gap`` the candidate is solved just inside the
limit. Under ``max_loss_increase`` it is solved where the points suggest that the loss reaches the
limit, again and again, until the floor leaves no allowed model a gap lower by ``tol/2``, or failing
that by ``2·tol``. The γ is the least at which no solved point disqualifies the candidate, and it
rises if step 4 finds a stronger challenger. Where optima are local, so is the claim that no better
model meets the limit.

``trace_frontier`` has no γ to prove. It spaces points evenly, and adds more where the floor is
loosest.
"""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fairfront.errors import Option, SolverError
from fairfront.frontier.certificate import PASSING, Curve, estimate_violation, fair_limit, violation
from fairfront.frontier.explorer import SAME_IMBALANCE, Explorer, add_global_bounds
from fairfront.frontier.limit import Limit, implied_rule
from fairfront.frontier.rule import Point, Rule, effective_unfairness
from fairfront.metrics.gaps import ZERO
from fairfront.metrics.losses import Scaling
from fairfront.models.base import Oracle, Solved
from fairfront.solvers.backend import TimeLimitError
from fairfront.text import counted

_LOG = logging.getLogger("fairfront")
_MAX_CONFIRMATIONS = 100
_MAX_RANDOM_STARTS = 8

# Step 2: the peak of the baseline's effective unfairness.
_MAX_PEAK_POINTS = 12
_SMALL_GAIN = 1 / 500  # of the baseline's imbalance
_PRECISION = 2e-4  # a place is solved if it promises a peak higher by this share
_FLOOR_PRECISION = 5 * _PRECISION  # the floor overstates every peak, so more is asked of it
_INSIDE_A_STEP = np.linspace(0.02, 0.98, 25)  # the ends are solved already
_SHORTEST, _STRIDE = 0.05, 1.5  # moves past the last point, as shares of the span so far

# Steps 3 and 4. Distances are under the highest imbalance that may be fair, in units of tol.
_CLOSE, _PROMISED = 0.5, 2  # where a candidate needs no better, and the most that the docs allow
_CANDIDATES = (0.2, 0.4, 1.5)  # two tries that are close, then one that keeps the promise
_INSIDE_LIMIT = (0.002, 0.04, *_CANDIDATES)  # the first only allows for the solver's error
_MAX_STEPS = 400
_MAX_HALVINGS = 14  # which take a distance of 1 to under the default tol

# Tracing.
_DEFAULT_EVEN, _DEFAULT_MOST = 25, 60
_SPOT_CHECKS = slice(None, 0, -4)  # every fourth point from the far end, where optima are poorest
_TRIES_PER_POINT = 3  # a solve can fail, or displace a point
_FAR = -100.0  # unbounded scores have no last point, so one point here serves for all past −1


class Certify(NamedTuple):
    """The goal that the choice holds to within ``tol`` under each of these rules or limits."""

    questions: tuple[Rule | Limit, ...]
    choices_only: bool = False  # skips step 2 and the global bounds, which only a report shows

    def pursue(self, explorer: Explorer) -> None:
        """Do steps 2 to 5, or raise ``SolverError``."""
        for question in self.questions:
            if not self.choices_only:
                judge = question if isinstance(question, Rule) else question.judge
                _find_peak(explorer, judge.scaling, judge.directed)
            k, rule = _answer(explorer, question)
            if _is_proved(explorer, k, rule):
                continue
            for _ in range(_MAX_RANDOM_STARTS):
                if not explorer.restart_at_random(rule.directed):
                    break
                k, rule = _answer(explorer, question)
            while explorer.restart_choice(k, rule):
                k, rule = _answer(explorer, question)
            if explorer.oracle.lower_bounds and not self.choices_only:
                add_global_bounds(explorer, explorer.oracle.lower_bounds, k, rule)
                _answer(explorer, question)


class Trace(NamedTuple):
    """The goal of a frontier that serves every γ."""

    scaling: Scaling
    directed: bool
    n_points: int | None = None  # by default, as many as the floor needs

    def pursue(self, explorer: Explorer) -> None:
        """Space points evenly down to balance, then add more where the floor is loosest."""
        if len(explorer.points) == 1:
            return
        most = self.n_points or _DEFAULT_MOST
        share = 1 / 2 if self.directed else 7 / 8  # directed gain needs points past zero too
        even = max(int(most * share), 2) if self.n_points else _DEFAULT_EVEN
        top, bottom = explorer.points[0].imbalance, max(explorer.points[-1].imbalance, 0)
        for imbalance in np.linspace(top, bottom, even)[1:-1].tolist():
            if len(explorer.points) < most:
                explorer.solve_near(imbalance, rough=True)
        _find_peak(explorer, self.scaling, self.directed, most)
        self._fill(explorer, most)
        if explorer.oracle.local_search:
            explorer.restart(explorer.points[slice(-1, None) if self.n_points else _SPOT_CHECKS])
            for _ in range(_MAX_RANDOM_STARTS):
                if not explorer.restart_at_random(self.directed):
                    break
            self._fill(explorer, most)
            explorer.thin(most)
        if (bounds := explorer.oracle.lower_bounds) and not self.n_points:
            explorer.add_supports(bounds.supports(explorer.points[_SPOT_CHECKS]))

    def _fill(self, explorer: Explorer, most: int) -> None:
        """Solve where the floor is loosest. If points are still owed, halve the widest step."""
        for _ in range(_TRIES_PER_POINT * most):
            if len(explorer.points) >= most:
                return
            size, place = self._loosest(explorer.curve)
            endless = place < -1 and explorer.curve.end == -math.inf
            served = endless and explorer.points[-1].imbalance < _FAR / 2
            wanted = _FAR if endless else place
            if size > explorer.tol and not served and explorer.solve_near(wanted):
                continue
            known = np.maximum(explorer.curve.imbalance, 0)
            middles = (known[:-1] + known[1:])[np.argsort(np.diff(known), kind="stable")] / 2
            if not self.n_points or not any(map(explorer.solve_near, middles.tolist())):
                return

    def _loosest(self, curve: Curve) -> tuple[float, float]:
        """The size and place of the worst violation that the floor allows.

        The first, middle and last unbalanced points stand for all, each judged at the least γ
        that would choose it.
        """
        count = int((curve.imbalance > ZERO).sum())
        worst = (0.0, 0.0)
        for k in {0, count // 2, count - 1}:
            gamma, _ = curve.unfairness(k, self.scaling, self.directed)
            rule = Rule(gamma, self.scaling, self.directed)
            worst = max(worst, estimate_violation(curve, curve.point(k), rule, curve.floor))
        return worst


def search(
    oracle: Oracle,
    goal: Certify | Trace,
    tol: float,
    tick: Callable[[], object],
    check_time: Callable[[], object] = lambda: None,
) -> Explorer:
    """Solve points until the goal is met on all rows.

    ``tick`` is called as they come in. So is ``check_time``, which may raise ``TimeLimitError``.
    """
    explorer = None
    try:
        plan = _plan(oracle.subsample, goal, tol, check_time) if oracle.subsample else []
        explorer = Explorer(oracle, tol, lambda: (tick(), check_time()))
        explorer.follow(plan)
        for _ in range(_MAX_CONFIRMATIONS):
            explorer.solve_balanced()
            goal.pursue(explorer)
            if explorer.confirm():
                explorer.refine_end_prices()
                check_time()  # or a step that was cut short could pass for one that found nothing
                _LOG.info("The search is done, with %d points", len(explorer.points))
                return explorer
    except TimeLimitError as error:
        raise out_of_time(error, explorer) from error
    raise SolverError(
        "Models fitted to some of the rows still failed on the others after many passes. "
        "Cap extreme values of the features, or load the rows into memory."
    )


def _plan(
    subsample: Oracle, goal: Certify | Trace, tol: float, check_time: Callable[[], object]
) -> list[Solved]:
    """The points that meet the goal on a subsample. They only save passes, so they may fail."""
    _LOG.info("Planning the search on a subsample")
    try:
        trial = Explorer(subsample, tol, check_time)
        trial.solve_balanced()
        goal.pursue(trial)
    except SolverError:
        check_time()
        return []
    return trial.points


def out_of_time(error: TimeLimitError, explorer: Explorer | None) -> TimeLimitError:
    """The same error, saying how far the search got. The count is its field ``points``."""
    progress, points = "The most accurate model was not yet found", 0
    if explorer is not None:
        points = len(explorer.points)
        top, low = explorer.oracle.gaps.counts.unit * explorer.curve.imbalance[[0, -1]]
        progress = f"The search had {counted(points, 'point')}, with gaps {top:z.4f} to {low:z.4f}"
    text = "{why} {progress}, and nothing is certified. Allow more time, or a larger {tol}."
    return TimeLimitError(text, why=error.message, progress=progress, points=points)


def _find_peak(explorer: Explorer, scaling: Scaling, directed: bool, most: float = np.inf) -> None:
    """Step 2: add points where the baseline's effective unfairness may peak.

    Under the built-in scalings that is the peak of ``gain² / cost``, which can have several.
    """
    top = explorer.points[0].imbalance
    small = max(top * _SMALL_GAIN, explorer.tol)
    if small < top / 4 and 1 < len(explorer.points) < most:
        # The limit at small gain is often the peak, and the multiplier there gives it.
        explorer.solve_near(top - small)
    for _ in range(_MAX_PEAK_POINTS):
        known, witness = explorer.curve.unfairness(0, scaling, directed)
        if len(explorer.points) >= most or not 0 < known < math.inf:
            return
        far = _peak_beyond(explorer.curve, scaling, known, witness) if directed else None
        if far is None or not explorer.solve_near(far):
            near = _peak_between(explorer.curve, scaling, directed, small)
            if near is None or not explorer.solve_near(near):
                return


def _peak_between(curve: Curve, scaling: Scaling, directed: bool, small: float) -> float | None:
    """An imbalance between the points where interpolation suggests a higher peak, if any.

    Gains under ``small`` are passed over.
    """
    known, _ = curve.unfairness(0, scaling, directed)
    if not 0 < known < math.inf:
        return None
    edges = curve.imbalance if directed else np.maximum(curve.imbalance, 0)
    at = (edges[:-1, None] + np.diff(edges)[:, None] * _INSIDE_A_STEP).ravel()
    at = at[(at < curve.imbalance[0] - small) & (np.abs(at) > ZERO)]
    guess, k = effective_unfairness(curve.point(0), curve.interpolate(at), at, scaling, directed)
    return None if k is None or guess <= known * (1 + _PRECISION) else float(at[k])


def _peak_beyond(curve: Curve, scaling: Scaling, known: float, witness: int | None) -> float | None:
    """An imbalance past the last point where the floor allows a higher peak of directed gain.

    ``known`` is the highest peak so far, and ``witness`` is the position of its point.
    """
    last = curve.imbalance[-1]
    span = curve.imbalance[0] - last
    # Without an end, each probe looks at least as far again as the points already reach.
    reach = max(2, span, last - curve.end if curve.end > -math.inf else 0)
    at = last - np.geomspace(_SHORTEST * span, reach, 60)
    least = curve.floor(at)
    at, least = at[least < np.inf], least[least < np.inf]
    allowed, k = effective_unfairness(curve.point(0), least, at, scaling, directed=True)
    if k is None or allowed <= known * (1 + _FLOOR_PRECISION):
        return None
    still_rising = witness == len(curve.loss) - 1 or last > -ZERO
    return float(min(at[k], last - _STRIDE * span) if still_rising else at[k])


def _answer(explorer: Explorer, question: Rule | Limit) -> tuple[int, Rule]:
    """Do steps 3 and 4. Gives the choice's position, and the rule that it is certified under."""
    if isinstance(question, Rule):
        _find_answer(explorer, question)
        return explorer.curve.scan(question) or 0, question
    tol = explorer.tol
    for _ in range(_MAX_STEPS):
        curve = explorer.curve
        k, (likely, furthest) = question.choose(curve), question.reach(curve)
        choice, rule = curve.point(k), implied_rule(curve, k, question.judge)
        if (short := abs(furthest - choice.imbalance)) > _CLOSE * tol:
            # Solve just inside the limit. Failing that, raise the floor where it allows better.
            inward = math.copysign(tol, choice.imbalance - furthest)
            places = [likely + share * inward for share in _INSIDE_LIMIT]
            if any(map(explorer.solve_near, [*places, (furthest + choice.imbalance) / 2])):
                continue
            if short > _PROMISED * tol and curve.optima_are_global:
                break
        size, place = _challenge(curve, choice, rule, tol)
        if size <= tol:
            return k, rule
        if not _solve_around(explorer, place, choice):
            break
    raise _uncertified(explorer)


def _find_answer(explorer: Explorer, rule: Rule) -> None:
    """Steps 3 and 4: add points until no possible gain on the scan's choice exceeds the rule.

    Step 3 finds the imbalance above which the solved points disqualify everything, and solves just
    under it for a candidate. Step 4 solves where the floor allows the strongest challenger, which
    either disqualifies the candidate or raises the floor.
    """
    tol = explorer.tol
    for _ in range(_MAX_STEPS):
        curve = explorer.curve
        k, limit = curve.scan(rule), fair_limit(curve, rule, curve.floor, tol)
        choice = curve.point(k or 0)
        if k is None or choice.imbalance < limit - _CLOSE * tol:
            # Challenge the best candidate that the floor allows, before spending a solve on one.
            best = Point(float(curve.floor(np.array([limit]))[0]), limit)
            size, place = estimate_violation(curve, best, rule, curve.floor)
            if size > _CLOSE * tol and explorer.solve_near(place):
                continue
            if any(explorer.solve_near(limit - under * tol) for under in _CANDIDATES):
                continue
            if k is None:
                break
        size, place = _challenge(curve, choice, rule, tol)
        as_promised = choice.imbalance >= limit - _PROMISED * tol or not curve.optima_are_global
        if size <= tol and as_promised:
            return
        # Where every descent stops at one local optimum, only a new start can find the challenger.
        moved = _solve_around(explorer, place, choice) or explorer.restart_at_random(rule.directed)
        if not moved:
            break
    raise _uncertified(explorer)


def _challenge(curve: Curve, choice: Point, rule: Rule, tol: float) -> tuple[float, float]:
    """A bound on the violation that the floor allows, and where the worst may lie.

    The bound is infinite if a quick estimate already shows that it could not pass.
    """
    size, place = estimate_violation(curve, choice, rule, curve.floor)
    if size > PASSING * tol:
        return math.inf, place
    return violation(curve, choice, rule, curve.floor, tol)


def _solve_around(explorer: Explorer, place: float, choice: Point) -> bool:
    """Solve at a place. If it has been tried, move from it towards the points on either side."""
    away = explorer.curve.imbalance - place
    above = away[away > SAME_IMBALANCE].min(initial=choice.imbalance - place)
    sides = [above, *away[away < -SAME_IMBALANCE][:1]]
    steps = (side * (1 - 0.5**n) for n in range(_MAX_HALVINGS) for side in sides)
    return any(explorer.solve_near(float(place + step)) for step in steps)


def _uncertified(explorer: Explorer) -> SolverError:
    text = "No model could be certified to within {tol}. Raise it, or move γ or the limit a little."
    if why := next(reversed(explorer.failures.values()), None):
        text += " The last failure: {why}"
    return SolverError(text, tol=Option("tol", explorer.tol), why=why)


def _is_proved(explorer: Explorer, k: int, rule: Rule) -> bool:
    """Whether point ``k`` is a global optimum that nothing disqualifies, so step 5 cannot help."""
    curve = explorer.curve
    if curve.optima_are_global:
        return True
    size, _ = estimate_violation(curve, curve.point(k), rule, curve.proved_floor)
    return bool(explorer.points[k].support) and size <= PASSING * explorer.tol
