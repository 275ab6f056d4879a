"""The points solved so far, and how to get another at a wanted imbalance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fairfront.disqualification.curve import Curve
from fairfront.disqualification.rule import Point, Rule
from fairfront.errors import SolverError
from fairfront.hypotheses.oracle import Oracle, Solved
from fairfront.measures.notions import ZERO
from fairfront.measures.support import Support
from fairfront.programs.target import Target

# Beyond these prices per unit of imbalance, the loss is lost in the programs' rounding.
_TOP_PRICE = {True: 1e5, False: 1e3}
# Balance is worth more effort: some classes only approach it as their coefficients grow.
_BALANCE_PRICE = 1e6
_MAX_NEW_BASELINES = 5


class Explorer:
    """Holds the efficient points, from the baseline down in imbalance."""

    def __init__(self, program: Oracle, tol: float, tick: Callable[[], object]) -> None:
        self.program, self.tol, self._tick = program, tol, tick
        self.failures: list[tuple[Target, str]] = []
        self.restarted: list[Solved] = []  # another γ would only repeat these restarts
        self._new_baselines = 0
        self._begin(program.baseline())

    def _begin(self, baseline: Solved) -> None:
        self.points = [baseline]
        self._supports = [baseline.support] if baseline.support else []
        self._asked = [baseline.imbalance]
        self._top_price = _TOP_PRICE[self.program.optima_are_global]
        self._end = (
            0.0 if not self.program.gaps.single else -1 if self.program.bounded else -math.inf
        )
        self._local_end = -math.inf
        self._dearest = 0.0  # the highest price that the weighted program has been given
        self._changed()

    def _changed(self) -> None:
        loss, gap, slope = np.array([(p.loss, p.imbalance, p.multiplier) for p in self.points]).T
        supports, convex = tuple(self._supports), self.program.optima_are_global
        self.curve = Curve(loss, gap, slope, supports, convex, self._end, self._local_end)
        self._tick()

    def choice(self, rule: Rule) -> tuple[int | None, Point]:
        """The scan's choice so far, with its figures; or None, with the baseline's."""
        k = self.curve.scan(rule)
        return k, Point(self.points[k or 0].loss, self.points[k or 0].imbalance)

    def nearest(self, imbalance: float) -> Solved:
        return min(self.points, key=lambda point: abs(point.imbalance - imbalance))

    def balance(self) -> None:
        """Solve for the balanced point, or failing that for the least imbalanced."""
        if self.points[0].imbalance <= ZERO or 0.0 in self._asked:
            return
        self._asked.append(0.0)
        if any(abs(point.imbalance) <= ZERO / 2 for point in self.points):
            return
        price, least = 1.0, math.inf
        while price < _BALANCE_PRICE:
            price *= 10
            if (point := self._solve(Target(0.0, price))) is None:
                continue
            stalled, least = least - point.imbalance < ZERO / 100, abs(point.imbalance)
            if least <= ZERO / 2:
                return
            if stalled or price >= _BALANCE_PRICE:
                if (proved := self.program.least_imbalance()) > ZERO / 2:
                    self._end = proved - 1e-9
                    self._changed()
                if least <= max(self._end, self._local_end) + ZERO:
                    return
        if least == math.inf:
            raise SolverError(f"The balanced model could not be found. {self.failures[-1][1]}")

    def visit(self, imbalance: float, *, rough: bool = False) -> bool:
        """Solve at or near an imbalance. False if that could teach nothing new."""
        lowest = self.points[-1]
        if imbalance <= max(self.tol / 4, self._end) and 0.0 not in self._asked:
            self.balance()
            return True
        if abs(imbalance) <= self.tol / 4 or imbalance >= self.points[0].imbalance:
            return False
        if imbalance < lowest.imbalance <= ZERO and (price := self._price_for(imbalance)):
            if self._dearest > 1.01 * lowest.multiplier:  # that price found nothing lower
                price = min(max(price, 3 * self._dearest), self._top_price)
            if price > self._dearest:
                self._dearest = price
                return self._solve(Target(multiplier=price)) is not None
        if min(abs(imbalance - asked) for asked in self._asked) < self.tol / 16:
            return False
        target = replace(self._constrained(imbalance), rough=rough)
        point = self._solve(target)
        # A point that stopped short of its bound has raised the price for the next try.
        short = (
            point in self.points
            and point is not None
            and point.multiplier > 0.99 * target.multiplier
        )
        if not short or target.multiplier >= self._top_price:
            self._asked.append(imbalance)
        return point is not None

    def follow(self, plan: Sequence[Solved]) -> None:
        """Solve for a rehearsal's points together, stretched to the real baseline's imbalance."""
        top = self.points[0].imbalance
        if len(plan) < 2 or min(top, plan[0].imbalance) <= self.tol:
            return
        targets = [
            replace(target, bound=target.bound * top / plan[0].imbalance)
            if target.bound
            else target
            for target in (point.target for point in plan[1:])
        ]
        self._asked += [target.bound for target in targets if target.bound]
        self._solve_all(targets)

    def confirm(self) -> bool:
        """Check provisional points on all rows. Those that fail are solved again, provisionally."""
        before, checked = self.points, self.program.confirm(self.points)
        self.points = [point for point in checked if point is not None]
        self._changed()
        failed = [old.target for old, new in zip(before, checked, strict=True) if new is None]
        self._solve_all(failed)
        return not failed

    def _constrained(self, imbalance: float) -> Target:
        # Where the frontier is not convex, it can be steeper above the bound than just below.
        k = sum(p.imbalance > imbalance for p in self.points)
        price = 10 * max(0.1, *(p.multiplier for p in self.points[max(k - 1, 0) : k + 1]))
        return Target(float(imbalance), min(price, self._top_price))

    def _price_for(self, imbalance: float) -> float | None:
        """Past zero the frontier may end anywhere, so ask by the slope that it would have there."""
        if len(self.points) < 2:
            return None
        before, last = self.points[-2:]
        bend = (last.multiplier - before.multiplier) / max(before.imbalance - last.imbalance, 1e-12)
        if not bend > 0 or not last.multiplier:
            return None
        price = last.multiplier + bend * (last.imbalance - imbalance)
        return min(max(price, 1.2 * last.multiplier), max(30 * last.multiplier, 1), self._top_price)

    def _solve(self, target: Target) -> Solved | None:
        failed_before = any(target == failed for failed, _ in self.failures)
        return None if failed_before else self._solve_all([target])[0]

    def _solve_all(self, targets: Sequence[Target]) -> list[Solved | None]:
        outcomes = self.program.solve_all(targets)
        for target, outcome in zip(targets, outcomes, strict=True):
            if isinstance(outcome, SolverError):
                self.failures.append((target, str(outcome)))
            else:
                self.add(outcome)
        return [outcome if isinstance(outcome, Solved) else None for outcome in outcomes]

    def add(self, point: Solved) -> None:
        local, beaten = self.program.local_search, point.loss < self.points[0].loss - 1e-7
        if local and beaten and self._new_baselines < _MAX_NEW_BASELINES:
            # The baseline was only a local optimum. Start again from the better model.
            self._new_baselines += 1
            self._begin(local.baseline_from(point))
            return self.balance()
        self._supports += [point.support] if point.support else []
        if not self.program.optima_are_global and point.multiplier >= self._top_price * 0.99:
            self._local_end = min(point.imbalance, self.points[-1].imbalance) - 1e-9
        self._local_end = min(self._local_end, point.imbalance - 1e-9)
        self.points = _efficient(self.points[0], [*self.points[1:], point])
        return self._changed()

    def improve(self, better: Sequence[Solved]) -> None:
        """Put better optima in the place of those with the same targets."""
        for point in better:
            self.points = self.points[:1] + [p for p in self.points[1:] if p.target != point.target]
            self.add(point)
            # What was tried from the poorer start is worth trying again from this one.
            self._asked, self._dearest = [0.0, *(p.imbalance for p in self.points)], 0.0

    def thin(self, most: int) -> None:
        """Drop the most crowded points until few enough remain. The baseline and balance stay."""
        while len(self.points) > most:
            gaps = self.curve.imbalance
            room = np.append(gaps[:-2] - gaps[2:], 3)
            del self.points[1 + int(np.where(np.abs(gaps[1:]) <= ZERO, np.inf, room).argmin())]
            self._changed()

    def add_supports(self, supports: Sequence[Support]) -> None:
        self._supports += supports
        self._changed()


def _efficient(baseline: Solved, others: list[Solved]) -> list[Solved]:
    """The baseline, then the points that no other beats in both loss and imbalance."""
    kept: list[Solved] = []
    for point in sorted(others, key=lambda p: (p.imbalance, -p.multiplier)):
        if point.imbalance >= baseline.imbalance - 1e-9:
            break
        if kept and point.imbalance - kept[-1].imbalance < 1e-9:
            better = point.loss < kept[-1].loss - 1e-7
            kept[-1] = point if better else kept[-1]
        # The rule treats a balanced model specially, so it stays even if overshooting is cheaper.
        elif (
            not kept
            or point.loss < min(p.loss for p in kept) + 1e-10
            or abs(point.imbalance) <= ZERO
        ):
            kept.append(point)
    return [baseline, *reversed(kept)]
