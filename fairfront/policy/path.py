"""The path of rules from the most valuable one to the fairest.

A rule sees only estimated contrasts. Where it stands on the path is judged by the true groups.

The path starts as a few rules, along one ray of multipliers if there is a single gap, and otherwise
at the duals of the linear program. Rules are then added between neighbours, where they matter.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from fairfront.linalg.matrix import Bools, Floats
from fairfront.metrics.gaps import Gaps
from fairfront.policy.applicants import Applicants, RuleFamily
from fairfront.policy.cutoffs import decide
from fairfront.policy.program import Selection, solve_selection
from fairfront.policy.terms import Cutoff, Parity, Terms, widest_gap

# Up to this many rows, every rule between two others is found.
_FEW_ROWS = 100
_MOST_SPLITS = 400
# Multipliers along a ray, as multiples of the size at which they matter as much as the payoff.
_RAY = 2.0 ** np.array([-6, -4, -3, -2, -1, 0, 1, 2, 3, 5, 7, 10, 14])
# A correction this small, beside the payoff, only orders rows that tie.
_TIE_BREAK = 1e-7
# With several gaps, the program is solved at this many limits.
_LEVELS = 8
# The linear programs only aim the multipliers, which this many rows do well enough.
_PROGRAM_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Step(Cutoff):
    """One rule, and what it does on the rows that the path is traced on."""

    # Its decisions, eight to a byte.
    packed: NDArray[np.uint8]
    rates: Floats
    # Which of two rules is better: the one less short of the approval rate, then the more valuable.
    merit: tuple[float, float]
    # The mean over approved rows of the score at no multipliers, then of each contrast.
    estimates: Floats
    within_limits: bool


class Tracer:
    """Traces a family's path on some rows, calling ``tick`` for each rule that it tries."""

    def __init__(
        self,
        family: RuleFamily,
        rows: Applicants,
        gaps: Gaps,
        terms: Terms,
        parity: Parity,
        tick: Callable[[], object],
        errors: Floats | float = 0.0,
    ) -> None:
        """``errors`` are added to every rule's rates, where these rows stand for many more."""
        self._errors = errors
        self._family, self._rows, self._gaps = family, rows, gaps
        self._terms, self._parity, self._tick = terms, parity, tick
        self._zero = np.zeros(len(gaps.share))
        self._base, self._contrasts = family.scores(self._zero, rows), family.contrasts(rows)
        self._estimating = np.vstack([self._base, self._contrasts.T]) * rows.weight
        self._exhaustive = len(rows.weight) <= _FEW_ROWS

    def trace(self, n_steps: int) -> list[Step]:
        """Rules that are each fairer than the last: ``n_steps`` or so, and more at the limit."""
        first = self._baseline()
        steps = self._ray(first) if self._gaps.single else self._levels(first)
        spacing = self._unfairness(first) / n_steps
        remaining = partial(self._remaining, first)
        self._split(steps, 3 * n_steps, lambda _, a, b: abs(remaining(a) - remaining(b)) > spacing)
        self._split(steps, 6, lambda _, a, b: self._may_hold(Parity(), a, b))
        splits = max(25, min(_MOST_SPLITS, 2_000_000 // len(self._base)))
        self._split(steps, splits, self._may_do_better)
        steps[1:] = filter(self._fills_rate, steps[1:])
        affordable = [step for step in steps if self._terms.affords(step.spending)]
        # Where a rule cannot price cost, a fairer one may be the first that the budget allows.
        first = affordable[0] if affordable else min(steps, key=lambda step: step.spending)
        path = [first]
        for step in affordable:
            if self._unfairness(step) < self._unfairness(path[-1]) - 1e-12:
                path.append(step)
        # Ties and whole rows can leave the best rule within the limits behind a fairer one.
        meeting = (step for step in steps if step.within_limits)
        best = max(meeting, key=lambda step: step.merit, default=first)
        if first.within_limits or best in path:
            return path
        return [first, *sorted([*path[1:], best], key=self._unfairness, reverse=True)]

    def _fills_rate(self, step: Step) -> bool:
        """Whether a rule comes near enough to the approval rate to stay on the path.

        Rows that tie with no correction excuse a shortfall. Ties from clipping a correction do not.
        """
        return not (self._is_short(step) and self._is_short(step, excused=self._largest_tie))

    def _is_short(self, rule: Cutoff, excused: float = 0.0) -> bool:
        return self._terms.is_short(rule.approval_rate + excused, self._rows.weight)

    @cached_property
    def _largest_tie(self) -> float:
        """The weight of the largest set of rows that share a score, with no correction."""
        rounded = np.round(self._base / (np.abs(self._base).mean() or 1), 9)
        tie = np.unique(rounded, return_inverse=True)[1]
        return float(np.bincount(tie, self._rows.weight).max())

    def approved(self, step: Step) -> Bools:
        """A rule's decisions on the traced rows."""
        return np.unpackbits(step.packed, count=len(self._base)).view(bool)

    def _step(self, multipliers: Floats) -> Step:
        """Try the rule with these multipliers."""
        cutoff, approved = decide(self._family, self._rows, multipliers, self._terms)
        self._tick()
        chosen = approved.astype(np.float64)
        rates, estimates = self._rates(chosen), self._estimating @ chosen
        merit = self._merit(cutoff, value=float(self._rows.ledger[0] @ chosen))
        meets = self._terms.affords(cutoff.spending) and self._parity.holds(rates)
        used = cutoff.approval_rate, cutoff.spending
        return Step(cutoff.prices, *used, np.packbits(approved), rates, merit, estimates, meets)

    def _merit(self, rule: Cutoff, value: float) -> tuple[float, float]:
        missing = (self._terms.approval_rate or rule.approval_rate) - rule.approval_rate
        short = missing if self._is_short(rule) else 0.0
        # Where the last approvals lose money, leaving some out earns no credit.
        return -round(short, 12), value + min(rule.prices.approval, 0) * missing

    def _rates(self, chosen: Floats) -> Floats:
        """The groups' rates, strata by groups, under decisions of 0 and 1."""
        rates = self._gaps.averaging @ (self._rows.across @ chosen)
        return np.asarray(rates.reshape(-1, self._gaps.n_groups) + self._errors)

    def _unfairness(self, step: Step) -> float:
        return self._parity.unfairness(step.rates)

    def _baseline(self) -> Step:
        """The most valuable rule. If ties in payoff leave it short, the correction breaks them."""
        first = self._step(self._zero)
        if not (self._is_short(first) or self._terms.is_unspent(first, self._rows.ledger[2])):
            return first
        untied = self._step(_TIE_BREAK * self._direction(first))
        return untied if untied.approval_rate > first.approval_rate else first

    def _direction(self, step: Step) -> Floats:
        """Multipliers against the widest gap, of a size that moves scores as much as they vary."""
        # Where nobody or everybody is approved, the scores tell who would be next.
        scores = self._gaps.averaging @ (self._base @ self._rows.cells)
        direction = self._zero.copy()
        rates = step.rates.ravel() if widest_gap(step.rates) > 1e-12 else scores
        direction[list(self._gaps.widest(rates))] = self._parity.ratio, -1
        moved, size = (self._size(values) for values in (self._contrasts @ direction, self._base))
        return direction * size / moved

    def _size(self, scores: Floats) -> float:
        """How much scores vary: their mean distance from the level that changes no decision."""
        # At a fixed approval rate, adding the same to every score changes nothing.
        level = np.median(scores) if self._terms.approval_rate else 0
        size = float(np.abs(scores - level).mean())
        return size if size > 1e-9 * abs(level) else 1.0

    def _ray(self, first: Step) -> list[Step]:
        """A single gap has one multiplier, so its program's duals all lie on one ray."""
        steps, direction = [first], self._direction(first)
        for size in _RAY:
            steps.append(last := self._step(size * direction))
            passed = np.sign(direction) @ last.rates.ravel() < 0
            if passed and not self._exhaustive:
                break
        return steps

    def _levels(self, first: Step) -> list[Step]:
        """With several gaps, the duals of the program at tighter and tighter limits."""
        parity, steps = self._parity, [first]
        wanted = 1 - parity.ratio if parity.relative else parity.gap
        start = self._unfairness(first)
        levels = {*np.linspace(0, start, _LEVELS, endpoint=False).tolist(), min(wanted, start)}
        for level in sorted(levels - {start}, reverse=True):
            limit = Parity.of_ratio(1 - level) if parity.relative else Parity(gap=level)
            steps.append(self._aim(limit, steps[-1], 8 if level in (wanted, 0) else 2))
        return steps

    def _aim(self, limit: Parity, step: Step, rounds: int) -> Step:
        """Solve the program, shift its estimated rates onto the true ones, and solve again."""
        rows, stride = self._rows, 1 + len(self._base) // _PROGRAM_ROWS
        terms = self._terms if self._family.prices_cost else replace(self._terms, budget=None)
        columns = rows.weight, self._base, rows.stakes.cost, self._contrasts
        program = Selection(*columns, self._gaps.n_groups, limit, terms).every(stride)

        def error(step: Step) -> Floats:
            estimated = (program.weight * self.approved(step)[::stride]) @ program.contrasts
            return np.asarray(step.rates.ravel() - estimated)

        offsets, gain, last, tried = error(step), 1.0, np.inf, []
        for _ in range(rounds):
            if self._terms.budget and not terms.limits_volume:
                # The budget has moved the cut-off, which the program takes as given.
                program = replace(program, payoff=self._base[::stride] - step.prices.approval)
            prices = solve_selection(replace(program, offsets=offsets), step.prices, tol=1e-4)
            step = self._step(prices.multipliers)
            change = error(step) - offsets
            tried.append((size := float(np.abs(change).max()), step))
            if size < 3e-4:
                break
            if size >= last:
                gain /= 2
            offsets, last = offsets + gain * change, size
        return min(tried, key=lambda pair: pair[0])[1]

    def _remaining(self, first: Step, step: Step) -> float:
        """The unfairness that is left. A single gap that has changed its sign counts as none."""
        if self._gaps.single and np.diff(first.rates).item() * np.diff(step.rates).item() <= 0:
            return 0.0
        return self._unfairness(step)

    def _may_hold(self, parity: Parity, a: Step, b: Step) -> bool:
        """Whether the limit could hold if only the rows that differ were decided anew."""
        either = np.unpackbits(a.packed | b.packed, count=len(self._base))
        most = self._rates(either.astype(np.float64))
        least = a.rates + b.rates - most
        return bool((most.min(1) - parity.ratio * least.max(1)).min() + parity.gap >= -1e-12)

    def _may_do_better(self, earlier: list[Step], a: Step, b: Step) -> bool:
        """Whether a rule between these two could be the first to meet the target."""
        met = any(step.within_limits for step in earlier)
        return self._exhaustive or (not met and self._may_hold(self._parity, a, b))

    def _split(
        self, steps: list[Step], most: int, wanted: Callable[[list[Step], Step, Step], bool]
    ) -> None:
        """Add rules between neighbours, from the fairer end. ``wanted`` also sees those before."""
        k = len(steps) - 2
        while k >= 0 and most:
            a, b = steps[k : k + 2]
            if not np.array_equal(a.packed, b.packed) and wanted(steps[: k + 1], a, b):
                most -= 1
                if (middle := self._between(a, b)) is not None:
                    steps.insert(k + 1, middle)
                    k += 2
            k -= 1

    def _between(self, a: Step, b: Step) -> Step | None:
        """The rule where these two are equally good. If it is no other, none lies between."""
        ends = np.array([a.prices.multipliers, b.prices.multipliers])
        change = b.estimates - a.estimates
        approvals, spending = b.approval_rate - a.approval_rate, b.spending - a.spending
        paid = [p.approval * approvals + p.spending * spending for p in (a.prices, b.prices)]
        at_a, at_b = change[0] - ends @ change[1:] - paid
        share = at_a / (at_a - at_b) if at_a < 0 < at_b else 0.5
        step = self._step(ends[0] + share * (ends[1] - ends[0]))
        known = [a.packed, b.packed]
        if self._terms.limits_volume:
            # Rows that swap places tie just there, and are then both declined.
            known.append(a.packed & b.packed)
        return None if any(np.array_equal(step.packed, packed) for packed in known) else step
