"""The search against fake oracles whose frontiers are parabolas, so that answers are closed forms.

On ``F(t) = LOSS + (TOP − t)²`` with ``f = sqrt(γ·cost)``, a gain ``g`` from ``t`` costs
``g·(g + 2·(TOP − t))``. The strongest challenger is therefore the farthest one.
"""

import io
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console

from fairfront import SolverError
from fairfront.data.passes import running
from fairfront.errors import Option
from fairfront.frontier.certificate import certify
from fairfront.frontier.rule import Rule
from fairfront.frontier.search import Certify, Trace, search
from fairfront.metrics.losses import RootScaling
from fairfront.models.base import Oracle, ScoreSums, Solved
from fairfront.solvers.target import Support, Target

LOSS, TOP, TOL, ROOT = 0.1, 0.5, 1e-4, RootScaling(1.0)


def fairest(gamma, farthest=0.0):
    """The highest imbalance that a challenger at ``farthest`` does not disqualify."""
    return min(max((2 * gamma * TOP + farthest * (1 - gamma)) / (1 + gamma), farthest, 0), TOP)


class Parabola(Oracle):
    """``F(t) = LOSS + bend·(TOP − t)²`` down to ``end``, where a constraint binds."""

    gaps = SimpleNamespace(single=True, counts=SimpleNamespace(products=np.empty(0)))

    def __init__(self, end=-1.0, bend=1.0):
        self.end, self.bend, self.asked = end, bend, []

    def baseline(self):
        return self.point(Target())

    def solve(self, target):
        self.asked.append(target)
        return self.point(target)

    def least_imbalance(self):
        return max(self.end, 0)

    def point(self, target):
        bound = -np.inf if target.bound is None else target.bound
        t = max(TOP - target.multiplier / (2 * self.bend), bound, self.end)
        loss, slope = LOSS + self.bend * (TOP - t) ** 2, 2 * self.bend * (TOP - t)
        dual = slope if t == bound else target.multiplier
        support = Support(t, loss, dual) if self.optima_are_global else None
        prices = {"limit": dual - slope} if self.end > 0 else {}
        return Solved(target, None, ScoreSums(loss, np.zeros(4), 0.0), t, dual, support, prices)


def solved(oracle, gamma, *, directed=False, **goal):
    rule = Rule(gamma, ROOT, directed)
    found = search(oracle, Certify((rule,), **goal), TOL, lambda: None)
    k = found.curve.scan(rule)
    return found.points[k], certify(found.curve, k, rule, TOL, 1.0, 1.0), found


def traced(oracle, n_points, *, directed=False):
    return search(oracle, Trace(ROOT, directed, n_points), TOL, lambda: None)


def assert_answer(point, exact):
    assert exact - 2 * TOL <= point.imbalance <= exact + 2 * TOL
    assert point.loss == pytest.approx(LOSS + (TOP - point.imbalance) ** 2, abs=1e-12)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("gamma", [0, 0.05, 0.3, 0.6, 0.9, 2])
def test_a_convex_frontier_gives_the_closed_form(gamma, directed):
    point, certificate, found = solved(Parabola(), gamma, directed=directed)
    assert_answer(point, fairest(gamma, -1 if directed else 0))
    assert certificate.scope == "global"
    assert certificate.max_violation <= TOL
    assert found.curve.unfairness(0, ROOT, directed)[0] == pytest.approx(1)


def test_one_search_serves_many_rules_with_fewer_solves_than_one_each():
    rules = tuple(Rule(gamma, ROOT, False) for gamma in (0.1, 0.3, 0.6))
    together, apart = Parabola(), Parabola()
    found = search(together, Certify(rules, choices_only=True), TOL, lambda: None)
    for rule in rules:
        assert_answer(found.points[found.curve.scan(rule)], fairest(rule.gamma))
        solved(apart, rule.gamma, choices_only=True)
    assert len(together.asked) < len(apart.asked)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("n_points", [2, 7, 40])
def test_a_trace_has_the_points_asked_for_and_a_floor_under_the_frontier(n_points, directed):
    curve = traced(Parabola(), n_points, directed=directed).curve
    assert len(curve.loss) == n_points
    assert curve.imbalance[0] == TOP
    assert 0 in curve.imbalance
    assert (np.diff(curve.imbalance) < 0).all()
    t = np.linspace(-1, TOP, 301)
    assert (curve.proved_floor(t) <= LOSS + (TOP - t) ** 2 + 1e-12).all()


@pytest.mark.parametrize("gamma", [0, 0.3])
def test_balance_out_of_reach_ends_at_the_least_imbalance(gamma):
    point, certificate, found = solved(Parabola(end=0.1), gamma)
    assert_answer(point, fairest(gamma, 0.1))
    assert certificate.max_violation <= TOL
    assert found.curve.is_end(len(found.points) - 1)


def test_a_corner_gets_the_duals_from_just_inside_it():
    found = traced(Parabola(end=0.1), 5)
    assert found.curve.multiplier[-1] >= 10  # valid, but only the penalty that was asked for
    assert found.points[-1].multiplier == pytest.approx(2 * (TOP - 0.1), abs=1e-5)
    assert found.points[-1].prices == {"limit": 0}


class Failing(Parabola):
    def __init__(self, low, high):
        super().__init__()
        self.low, self.high = low, high

    def solve(self, target):
        if self.low <= (point := super().solve(target)).imbalance <= self.high:
            raise SolverError("Try {option}.", option=Option("solver", "OSQP"))
        return point


def test_failed_points_are_reported_and_not_tried_again():
    oracle = Failing(0.2, 0.3)
    found = traced(oracle, 12)
    assert len(found.points) == 12
    failed = [t for t in oracle.asked if t.bound is not None and 0.2 <= t.bound <= 0.3]
    assert list(found.failures) == failed != []


def test_failures_away_from_the_answer_do_not_change_it():
    point, certificate, found = solved(Failing(0.49, 0.5), 0.3)
    assert found.failures
    assert_answer(point, fairest(0.3))
    assert certificate.max_violation <= TOL


@pytest.mark.parametrize(("low", "high", "cause"), [(0.2, 0.3, "--tol"), (-1, 0, "balanced")])
def test_failures_at_the_answer_raise_with_the_oracles_reason(low, high, cause):
    with pytest.raises(SolverError) as caught:
        solved(Failing(low, high), 0.3)
    worded = caught.value.message.worded(lambda option: f"--{option.name}")
    assert cause in worded
    assert worded.endswith("Try --solver.")


class Trapped(Parabola):
    """Descents stay on a steeper branch until the named kind of restart finds the true one."""

    optima_are_global = False

    def __init__(self, escape=None, small=None):
        super().__init__(bend=4.0 if escape else 1.0)
        self.local_search, self.escape, self.subsample = self, escape, small

    def solve_again(self, points, start=None):
        self.bend = 1.0 if self.escape == "cold" else self.bend
        again = [(self.point(point.target), point) for point in points]
        return [new for new, old in again if new.loss < old.loss - 1e-9]

    def random_restart(self, floor, least):
        if self.escape != "random" or self.bend == 1:
            return []
        self.bend = 1.0
        return [self.point(Target(0.25, 10.0))]


@pytest.mark.parametrize("escape", ["cold", "random"])
def test_a_restart_repairs_a_local_optimum(escape):
    assert solved(Trapped("never"), 0.3)[0].imbalance == TOP
    point, certificate, _ = solved(Trapped(escape), 0.3)
    assert_answer(point, fairest(0.3))
    assert certificate.scope == "local"
    curve = traced(Trapped(escape), 9).curve
    np.testing.assert_allclose(curve.loss, LOSS + (TOP - curve.imbalance) ** 2)


class Overshooting(Trapped):
    """Until a random restart, every descent towards a middling gap runs on to one poor model."""

    stuck = True

    def solve(self, target):
        found = super().solve(target)
        if not (self.stuck and -0.2 < found.imbalance < 0.45):
            return found
        return replace(found, figures=ScoreSums(5.0, None, 0.0), imbalance=-0.2, multiplier=0.0)

    def random_restart(self, floor, least):
        stuck, self.stuck = self.stuck, False
        return [self.point(Target(0.25, 10.0))] if stuck else []


def test_a_challenger_that_no_descent_reaches_is_sought_from_random_starts():
    assert_answer(solved(Overshooting(), 0.3)[0], fairest(0.3))


def test_a_beaten_baseline_is_replaced():
    oracle = Trapped()
    oracle.baseline = lambda: replace(oracle.point(Target()), figures=ScoreSums(1.0, None, 0.0))
    oracle.baseline_from = lambda start: oracle.point(Target())
    point, _, found = solved(oracle, 0.3)
    assert found.points[0].loss == LOSS
    assert_answer(point, fairest(0.3))


@pytest.mark.parametrize(
    ("can_tighten", "choices_only", "scope"),
    [(True, False, "global"), (False, False, "local"), (True, True, "local")],
)
def test_only_tight_lower_bounds_make_a_local_optimum_global(can_tighten, choices_only, scope):
    def supports(points, tight=False):
        return [Support(p.imbalance, p.loss - 0.05 * (not tight), p.multiplier) for p in points]

    oracle = Trapped()
    oracle.lower_bounds = SimpleNamespace(can_tighten=can_tighten, supports=supports)
    point, certificate, _ = solved(oracle, 0.3, choices_only=choices_only)
    assert_answer(point, fairest(0.3))
    assert certificate.scope == scope


def test_a_subsample_plans_the_points_and_its_failure_is_harmless():
    oracle = Trapped(small=Parabola())
    assert_answer(solved(oracle, 0.3)[0], fairest(0.3))
    assert oracle.asked
    assert set(oracle.asked) <= set(oracle.subsample.asked)
    point, _, found = solved(Trapped(small=Failing(-1, 0)), 0.3)
    assert_answer(point, fairest(0.3))
    assert not found.failures


class Provisional(Parabola):
    """Points come from a flatter relaxation, until a check on all rows has refuted one."""

    def __init__(self, learns=True):
        super().__init__(bend=0.5)
        self.learns = learns

    def solve(self, target):
        return replace(super().solve(target), provisional=True, state=self.bend)

    def confirm(self, points):
        self.bend = 1.0 if self.learns else self.bend
        return [None if p.state == 0.5 else replace(p, provisional=False) for p in points]


def test_provisional_points_are_never_returned():
    point, certificate, found = solved(Provisional(), 0.3)
    assert_answer(point, fairest(0.3))
    assert certificate.max_violation <= TOL
    assert not any(point.provisional for point in found.points)
    with pytest.raises(SolverError, match="passes"):
        traced(Provisional(learns=False), 2)


class Terminal(io.StringIO):
    def isatty(self):
        return True


TWO_POINTS_ONE_PASS = re.compile(r"\b2 points\D+1 pass")


def work(shown):
    with running(shown, 3, "points") as job:
        job.tick()
        job.on_pass()
        job.tick()


@pytest.mark.parametrize(
    ("shown", "stream", "quiet", "drawn"),
    [
        (True, io.StringIO, 60, True),
        (None, Terminal, 0, True),
        (None, Terminal, 60, False),
        (None, io.StringIO, 0, False),
        (False, Terminal, 0, False),
    ],
)
def test_a_bar_shows_when_asked_or_for_long_work(monkeypatch, shown, stream, quiet, drawn):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr("fairfront.data.passes._QUIET_SECONDS", quiet)
    work(shown)
    text = sys.stderr.getvalue()
    assert TWO_POINTS_ONE_PASS.search(text) if drawn else not text


def test_a_bar_leaves_a_spinner_and_other_threads_alone(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr("fairfront.data.passes._QUIET_SECONDS", 0)
    with Console(stderr=True, force_terminal=True).status("busy"):
        work(None)
        assert "points" not in terminal.getvalue()
        work(True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [True] * 8))
    assert sys.stderr is terminal
    assert len(TWO_POINTS_ONE_PASS.findall(terminal.getvalue())) >= 9


def test_rich_is_not_imported_without_a_bar():
    code = (
        f"import sys; from {running.__module__} import running\n"
        "with running(None, 1, 'points') as job: job.tick()\n"
        "sys.exit('rich.progress' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
