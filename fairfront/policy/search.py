"""The search for a policy: an index, linear in a few columns, with signs, and a cut-off.

Arrays come in, and arrays go out. The linear program of the selection, which may read the group,
gives a start and a bound. The weights are then fitted on decisions smoothed by a sigmoid. Every
figure and verdict is of the hard rule.

A limit's *room* is its ratio less the target, or the gap allowed less the gap. Its *flattery* is
the optimism of the fit: the part of the room that new people are not expected to show.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.settings import SOLUTION_PRESENT
from scipy import linalg, optimize
from scipy import sparse as sp
from scipy.special import expit, ndtr, ndtri

from fairfront.errors import SolverError
from fairfront.linalg.matrix import Bools, Floats, Ints, Sparse
from fairfront.policy.terms import Limits
from fairfront.solvers.backend import LOCK, run

_ALLOWANCE = 0.15  # standard errors added to the margin, fixed by simulation
_HARD = 1.8  # a hard rule is flattered 1.5 times as much as a smooth one; the rest by simulation
_WIDTH = 0.8  # of the sigmoid, in spreads of the index, times (columns / rows) ** (1/3)
_FIT_ROWS, _PROGRAM_ROWS = 20_000, 5_000  # only aim the search, which all rows then judge
_SEED = 0x5EED_FA12  # not 0, which would draw in step with a user's simulated groups
_ROUNDS, _HALVINGS = 8, 8
_PENALTY = 30.0  # mean payoffs for a unit of room missed, so that every program is feasible
_CLOSE = 0.002  # a rule with less room to spare than this is not refitted
_TIE = 1e-9  # differences below this, beside a spread, are rounding
_SPARE_ROWS = 1.2  # at the bare number of rows, half of all samples would still be refused
_IDLE = 1e-5  # a resource that costs less than this share of the payoffs has no price
_SOLVERS = "CLARABEL", "HIGHS"


@dataclass(frozen=True, eq=False)
class Selection:
    """Approve when ``columns @ coef > cutoff``. ``score`` must be within the class's limits."""

    columns: Floats  # rows by columns, just as the deployed rule computes them
    score: Floats  # the coefficients of the class's own score
    lower: Floats  # bounds on the coefficients: 0 for a sign, infinite for none
    upper: Floats
    weight: Floats  # sums to 1
    payoff: Floats  # the expected payoff of approving each row
    rates: Sparse  # rates by rows: ``rates @ approved``. Each of its rows sums to 1
    limits: Limits
    use: Floats  # resources by rows: ``use @ (weight * approved) <= most``
    most: Floats
    approval_rate: float | None = None
    project: Callable[[Floats], Floats] | None = None  # Euclidean, onto all the (convex) limits
    unseen: Floats | None = None  # the same columns out of fold, if they were learnt
    steady: bool = False  # hold the index's spread, so that a pinned column keeps its weight
    corrective: Bools | None = None  # the columns that only a target may move from ``score``


@dataclass(frozen=True, eq=False)
class Candidate:
    """A hard rule and its figures on all the rows. From ``room`` on, one for each limit."""

    coef: Floats
    cutoff: float
    value: float
    approval_rate: float
    used: Floats
    rates: Floats
    room: Floats
    error: Floats  # the room's standard error
    skew: Floats  # the skewness of its estimate
    flattery: Floats  # how much of it the fit is expected to owe to these rows
    prices: Floats | None = None  # if it was fitted; see ``Search.prices``


class Bound(NamedTuple):
    """The duals of the linear program, which may read the group.

    ``prices`` weigh the rows of a :func:`ledger`. By weak duality they bound the value of any
    selection, among these rows or others: see :meth:`surplus`.
    """

    prices: Floats
    allowance: float

    def surplus(self, sums: Sparse) -> float:
        """What the rows of a ledger pay at these prices. With the allowance, the bound."""
        return float(np.maximum(self.prices @ sums, 0).sum())


class Fit(NamedTuple):
    """The optimum of the smoothed problem, and whether it reached its aim."""

    coef: Floats
    cutoff: float
    flattery: Floats
    prices: Floats
    reached: bool


def ledger(weight: Floats, payoff: Floats, use: Floats, rates: Sparse) -> Sparse:
    """Each row's part in the value, the approval rate, each use and each rate: sums by rows."""
    totals = np.vstack([payoff, np.ones(len(weight)), use]) * weight
    return sp.vstack([sp.csr_array(totals), rates], format="csr")


class Answer(NamedTuple):
    """If not ``met``, ``rule`` is the nearest found; it may even break a resource limit."""

    rule: Candidate
    met: bool
    affordable: bool
    rows_needed: int | None  # when only the margin is missing, and more rows would give it


def _thin(ledger: Sparse, most: int) -> tuple[Ints, Sparse]:
    """About ``most`` rows, drawn by their part in the sums, and a ledger that stands for all."""
    if ledger.shape[1] <= most:
        return np.arange(ledger.shape[1]), ledger
    size = (1 / np.maximum(abs(ledger).sum(axis=1), 1e-300)) @ abs(ledger)
    inclusion = np.minimum(most * size / size.sum(), 1)
    rows = np.flatnonzero(np.random.default_rng(_SEED).random(len(size)) < inclusion)
    return rows, sp.csr_array(ledger[:, rows].multiply(1 / inclusion[rows]))


class Search:
    """The rules of one problem. All but ``baseline`` need at least one limit on the rates."""

    def __init__(self, problem: Selection) -> None:
        self.problem = p = problem
        self._most, self._ledger = p.most, ledger(p.weight, p.payoff, p.use, p.rates)
        self._uses, self._rates = slice(2, 2 + len(p.most)), slice(2 + len(p.most), None)
        self._size = np.maximum(abs(self._ledger[: self._uses.stop]).sum(axis=1), 1e-300)
        self._contrast = p.limits.matrix(p.rates.shape[0])
        self._squares = p.rates.multiply(p.rates).sum(axis=1)  # 1 / effective rows
        self._mean = p.weight @ p.columns
        centred = p.columns - self._mean
        self._cov = centred.T @ (centred * p.weight[:, None])
        self._sd = np.sqrt(np.diag(self._cov))
        constant = np.ptp(p.columns, axis=0) <= 1e-12 * np.abs(self._mean)
        self._sd[constant | (p.lower == p.upper)] = np.inf  # so that such a column never moves
        movable = np.isfinite(self._sd)
        self._rows, self._drawn = _thin(self._ledger, _FIT_ROWS)
        self._centred = np.asfortranarray(centred[self._rows])
        rarity = max(float(p.weight @ p.weight), 1 / _FIT_ROWS)  # 1 / effective rows
        self._width = _WIDTH * (max(movable.sum(), 1) * rarity) ** (1 / 3)
        self._scale = self._spread(p.score) if p.score @ self._cov @ p.score > 0 else 1.0
        # The optimiser's steps are whitened, so collinear columns cost it nothing.
        correlation = self._cov / np.outer(self._sd, self._sd) + 0.01 * np.eye(len(p.score))
        self._step = linalg.inv(linalg.cholesky(correlation)) * self._scale / self._sd[:, None]
        eye, ends = np.eye(len(p.score)), np.append(-p.lower, p.upper)
        walls = np.column_stack([np.vstack([eye, -eye]), ends])
        self._walls = walls[np.isfinite(ends) & np.tile(movable, 2)]

    @cached_property
    def bound(self) -> Bound:
        """The linear program under all the limits."""
        return self._program(self._contrast, self.problem.limits.gap)

    @cached_property
    def baseline(self) -> Candidate:
        """The best rule with no target: the class's own score, unless a resource needs a price."""
        p, rules = self.problem, [self._plain]
        if len(self._most) and not self.affordable(self._best_cut):
            if p.corrective is not None:
                lower, upper = (np.where(p.corrective, p.score, end) for end in (p.lower, p.upper))
                return Search(replace(p, lower=lower, upper=upper, corrective=None)).baseline
            start = self.cut(self._nearest(self._unlimited))
            rules += [start, *self._pursue(start, lambda rule: rule.room - np.inf)]
            rules += [self.cut(coef) for coef in self._single_columns]
        return max(rules, key=lambda rule: (self.affordable(rule), self._merit(rule)))

    def solve(self, confidence: float | None = 0.95) -> Answer:
        """The most valuable rule found that meets the limits, on new people if ``confidence``."""
        need = partial(self._need, confidence=confidence)
        if self._spare(self.baseline, need) >= 0:
            return Answer(self.baseline, True, True, None)
        if self.problem.approval_rate is None and not self.baseline.approval_rate:
            return Answer(self.baseline, False, self.affordable(self.baseline), None)
        rules = [self.baseline, *self._pursue(self.cut(self._nearest(self.bound)), need)]
        if self._spare(self._best(rules, need), need) < 0:
            rules += self._pursue(self.baseline, need)
        best = self._best(rules, need)
        if self._spare(best, need) < 0 and self.problem.approval_rate is None:
            # More approvals narrow every ratio and its error.
            everyone = self.cut(best.coef, near=self._levels(best.coef)[2][-1])
            everyone = replace(everyone, flattery=best.flattery)
            best = self._best([best, self._between(best, everyone, need)], need)
        for coef in self._single_columns:
            # Under the rule's own margin the best cut may move, so cut again.
            wanted = need(best)
            for _ in range(1 + (self.problem.approval_rate is None)):
                floor = self._merit(best) if self._spare(best, need) >= 0 else -np.inf
                if self._most_value(coef) <= floor:
                    break
                wanted = need(rule := self.cut(coef, wanted))
                # To lose money for the sake of the margin alone is worse than to ask for more rows.
                if not (confidence and rule.value < 0 < best.value):
                    best = self._best([best, rule], need)
        if self._spare(best, need) >= 0:
            better = [rule for rule in rules if self._merit(rule) > self._merit(best)]
            if better and self._spare(best, need) > _CLOSE:
                best = self._between(self._best(better, need), best, need)
            return Answer(best, True, True, None)
        affordable = self.affordable(best)
        rows = self._rows_needed(best, confidence) if confidence and affordable else None
        return Answer(best, False, affordable, rows)

    def path(self, steps: int, chosen: Candidate | None = None) -> list[Candidate]:
        """From the baseline to the fairest found, each fairer net of flattery, and ``chosen``."""
        first, parity = self.baseline, self.problem.limits.parity

        def left(rule: Candidate) -> float:
            return max(float((parity + rule.flattery - rule.room).max()), 0)

        def need(level: float) -> Callable[[Candidate], Floats]:
            return lambda rule: parity + rule.flattery - level

        rules, least = [first], left(first)
        for level in np.linspace(least, 0, steps + 1)[1:] if least else ():
            rules.append(self._best(list(self._pursue(rules[-1], need(level), 2)), need(level)))
            if left(rules[-1]) > level + 2 * least / steps:
                break
        rules += [self.cut(coef) for coef in self._single_columns]
        path = [first]
        for rule in sorted([chosen or first, *rules], key=self._merit, reverse=True):
            fairer = left(rule) < least - _CLOSE and self.affordable(rule)
            if rule is not first and (rule is chosen or fairer):
                path, least = [*path, rule], min(left(rule), least)
        return path

    def best(self, rules: list[Candidate], confidence: float | None) -> Candidate:
        """The most valuable of these rules that meets the limits. The first wins a tie."""
        return self._best(rules, partial(self._need, confidence=confidence))

    def prices(self, rule: Candidate, confidence: float | None = None) -> Floats:
        """The value of one more unit of the approval rate, of each resource and of each room."""
        if rule.prices is not None:
            return rule.prices
        aim = np.minimum(self._need(rule, confidence), rule.room)
        aim = np.full(len(aim), -9.0) if rule is self.baseline else aim
        return self._fit(rule, aim.clip(-9), np.zeros(len(self._most))).prices

    def idle_resources(self) -> Bools:
        """The resources that have no price in the linear program, with the target or without."""
        prices = np.minimum(self._unlimited.prices, self.bound.prices)
        return np.asarray(prices[self._uses] > -_IDLE * self._size[0] / self._size[self._uses])

    def reserve(self, rule: Candidate, confidence: float | None) -> Floats:
        """The room that a rule keeps in each limit against chance."""
        needed = np.minimum(self._need(rule, confidence), rule.room)
        return np.asarray(np.clip(needed, 0, self.problem.limits.parity))

    def measure(self, coef: Floats, cutoff: float) -> Candidate:
        """The figures of any rule. Errors come from each row's influence on each limit."""
        p = self.problem
        approved = (p.columns @ coef > cutoff).astype(float)
        sums = self._ledger @ approved
        rates, influence = sums[self._rates], self._ledger[self._rates]
        residual = approved[influence.indices] - np.repeat(rates, np.diff(influence.indptr))
        influence.data = influence.data * residual
        influence = sp.csr_array(self._contrast) @ influence
        # Two unseen rows in each group keep the error above 0 where all are decided alike.
        variance = influence.power(2).sum(axis=1) + 2 * self._contrast**2 @ self._squares**2
        skew = influence.power(2).multiply(influence).sum(axis=1) / variance**1.5
        error, room = np.sqrt(variance) / p.limits.unit(rates), p.limits.room(rates)
        figures = float(sums[0]), float(sums[1]), sums[self._uses], rates, room, error, skew
        return Candidate(coef, cutoff, *figures, self._leak(coef, cutoff, rates))

    # The linear program

    def _program(self, contrast: Floats, gap: Floats) -> Bound:
        """Solve the linear program on some of the rows. Any prices give a bound on all."""
        rate, uses = self.problem.approval_rate, self._size[self._uses]
        # Rows of ``terms @ sums + ends >= 0``: an approval rate is a limit on each side.
        sides = np.zeros((2, 1)) if rate is None else np.array([[-1.0], [1.0]])
        terms = linalg.block_diag(np.zeros((0, 1)), sides, -np.diag(1 / uses), contrast)
        ends = np.concatenate([-sides[:, 0] * (rate or 0), self._most / uses, gap])
        rows, drawn = _thin(self._ledger, _PROGRAM_ROWS)
        size = np.ones(drawn.shape[0])
        size[: len(self._size)] = self._size
        with LOCK:
            share, sums = cp.Variable(len(rows), bounds=[0, 1]), cp.Variable(len(size))
            short = cp.Variable(len(ends), nonneg=True)
            limit = (terms * size) @ sums + len(rows) * ends + short >= 0
            adding = sp.diags_array(len(rows) / size) @ drawn @ share == sums
            program = cp.Problem(cp.Maximize(sums[0] - _PENALTY * cp.sum(short)), [adding, limit])
            if not any(run(program, name, {}) in SOLUTION_PRESENT for name in _SOLVERS):
                raise SolverError(
                    "No solver could solve the selection's linear program. Use payoffs and costs "
                    "of less extreme size."
                )
        prices = np.maximum(limit.dual_value, 0) * self._size[0]
        return Bound(np.eye(len(size))[0] + prices @ terms, float(prices @ ends))

    @cached_property
    def _unlimited(self) -> Bound:
        return self._program(self._contrast[:0], np.zeros(0))

    def _nearest(self, bound: Bound) -> Floats:
        """The regression of the priced payoff on the columns, within the class's limits."""
        p, priced = self.problem, bound.prices @ self._ledger
        moments = priced @ p.columns - priced.sum() * self._mean
        inverse = linalg.pinvh(self._cov / np.outer(self._sd, self._sd), rtol=1e-8)
        coef = inverse @ (moments / self._sd) / self._sd
        coef = self._allowed(coef * self._scale / self._spread(coef))
        return coef if self._spread(coef) > 1e-3 * self._scale else p.score

    # Hard rules

    def _spread(self, coef: Floats) -> float:
        return float(np.sqrt(np.maximum(coef @ self._cov @ coef, 1e-200)))

    def _allowed(self, coef: Floats) -> Floats:
        p = self.problem
        coef = p.project(coef) if p.project else coef
        # What the optimiser leaves of a zero would split ties by rounding.
        coef = np.where(np.abs(coef) < 1e-7 * self._spread(coef) / self._sd, 0, coef)
        return np.clip(coef, p.lower, p.upper)

    @cached_property
    def _single_columns(self) -> list[Floats]:
        """Each ranking by one column that the class allows."""
        units = np.diag(self._scale / self._sd)
        allowed = map(self._allowed, np.vstack([units, -units]))
        return [coef for coef in allowed if np.count_nonzero(coef) == 1]

    def _levels(self, coef: Floats) -> tuple[Ints, Ints, Floats]:
        """The rows from best to worst; each number that can be approved; a cut-off for each."""
        index = self.problem.columns @ coef
        order = np.argsort(-index)
        step = self._spread(coef) if np.ptp(index) else 1.0
        index = np.concatenate([[index.max() + step], index[order], [index.min() - step]])
        counts = np.flatnonzero(-np.diff(index) > _TIE * step)
        return order, counts, (index[counts] + index[counts + 1]) / 2

    def _most_value(self, coef: Floats) -> float:
        """A quick ceiling on the merit of any cut of this ranking."""
        p, order = self.problem, np.argsort(-(self.problem.columns @ coef))
        mass, value = np.cumsum(p.weight[order]), np.cumsum((p.weight * p.payoff)[order])
        if p.approval_rate is not None:
            value = value[np.abs(mass - p.approval_rate) <= self._slack + _TIE]
        return float(value.max(initial=-np.inf)) + _TIE * float(self._size[0])

    def cut(self, coef: Floats, need: Floats | None = None, near: float | None = None) -> Candidate:
        """At the approval rate; else as ``near`` as resources allow; else where it pays most."""
        p, (order, counts, cutoffs) = self.problem, self._levels(coef)
        if p.approval_rate is not None:
            mass = np.append(0, np.cumsum(p.weight[order]))[counts]
            return self.measure(coef, float(cutoffs[mass <= p.approval_rate + _TIE][-1]))
        wanted = self._ledger[: self._uses.stop] if need is None else self._ledger
        sums = np.pad(np.cumsum(wanted.toarray().T[order], axis=0), ((1, 0), (0, 0)))[counts]
        keys = [sums[:, 0] if near is None else -np.abs(cutoffs - near)]
        if need is not None:
            keys.append((p.limits.room(sums[:, self._rates]) - need).min(axis=1).clip(max=0))
        keys.append(self._unused(sums[:, self._uses]).min(axis=1, initial=0))
        return self.measure(coef, float(cutoffs[np.lexsort(keys)[-1]]))

    @cached_property
    def _plain(self) -> Candidate:
        return self.cut(self.problem.score)

    @property
    def _best_cut(self) -> Candidate:
        """The class's own score where it pays most, whatever that uses."""
        if self.problem.approval_rate is not None:
            return self._plain
        order, counts, cutoffs = self._levels(self.problem.score)
        values = np.append(0, np.cumsum((self.problem.weight * self.problem.payoff)[order]))
        return self.measure(self.problem.score, float(cutoffs[values[counts].argmax()]))

    @cached_property
    def _slack(self) -> float:
        """How much of the approval rate ties may leave unfilled."""
        p = self.problem
        anyhow = np.random.default_rng(_SEED).random(len(p.score)) / self._sd
        order, counts, _ = self._levels(anyhow + p.score / self._scale)
        tie = float(np.add.reduceat(p.weight[order], counts[:-1]).max())
        return max(tie, (p.approval_rate or 0) - self._plain.approval_rate, 0.002)

    def _unused(self, used: Floats) -> Floats:
        return np.asarray((self._most - used) / self._size[self._uses] + 1e-12)

    def affordable(self, rule: Candidate) -> bool:
        missing = (self.problem.approval_rate or 0) - rule.approval_rate
        return bool(missing <= self._slack + _TIE and (self._unused(rule.used) >= 0).all())

    def _merit(self, rule: Candidate) -> float:
        """Where the last approvals lose money, leaving some of the quota empty earns no credit."""
        missing = max((self.problem.approval_rate or 0) - rule.approval_rate, 0)
        return rule.value + missing * self._last_payoff

    @cached_property
    def _last_payoff(self) -> float:
        p = self.problem
        level = 1 - (p.approval_rate or 0)
        return min(float(np.quantile(p.payoff, level, weights=p.weight, method="inverted_cdf")), 0)

    def _spare(self, rule: Candidate, need: Callable[[Candidate], Floats]) -> float:
        """At least 0 if the rule will do, and otherwise how far it is from that."""
        spare = float((rule.room - need(rule)).min()) + 1e-12
        if self.affordable(rule):
            return spare
        return min(spare, 0) - 1e3 * (1 - float(self._unused(rule.used).min(initial=0)))

    def _best(self, rules: list[Candidate], need: Callable[[Candidate], Floats]) -> Candidate:
        return max(rules, key=lambda rule: (min(self._spare(rule, need), 0), self._merit(rule)))

    def _between(
        self, bad: Candidate, good: Candidate, need: Callable[[Candidate], Floats]
    ) -> Candidate:
        """Bisect the line between two rules. The class's limits are convex, so they hold on it."""
        rules, low, high = [good], 0.0, 1.0
        for _ in range(_HALVINGS):
            t = (low + high) / 2
            cutoff = (1 - t) * bad.cutoff + t * good.cutoff
            rule = self.cut((1 - t) * bad.coef + t * good.coef, near=cutoff)
            rules.append(rule := replace(rule, flattery=np.maximum(bad.flattery, good.flattery)))
            low, high = (low, t) if self._spare(rule, need) >= 0 else (t, high)
        return self._best(rules, need)

    # Confidence

    def _shown(self, rule: Candidate, confidence: float, factor: float = 1.0) -> Floats:
        """Each room in standard errors, less flattery and skew, at ``factor`` times the rows."""
        parity, first = self.problem.limits.parity, self.baseline.room
        # Noise between folds looks like fairness, so a group that began behind gains none by it.
        # The other side may gain one error at most, since the flattery is itself an estimate.
        flattery = np.maximum(rule.flattery, np.where(first < parity, 0, -rule.error))
        # Pushing a group past equal rates earns nothing, or any sample could be made to pass.
        room = np.minimum(rule.room - flattery / factor, np.maximum(parity, first))
        skew = np.maximum(-rule.skew, 0) * (2 * ndtri(confidence) ** 2 + 1) / 6  # Cornish–Fisher
        root = np.sqrt(factor)
        return np.asarray(room * root / rule.error - skew / root - _ALLOWANCE)

    def _need(self, rule: Candidate, confidence: float | None) -> Floats:
        """The room at which the limits' chances of failing add up to ``1 - confidence``."""
        if confidence is None:
            return np.zeros(len(rule.room))
        shown = self._shown(rule, confidence)
        above = shown - shown.min()
        z = optimize.brentq(lambda z: ndtr(-z - above).sum() - (1 - confidence), -9, 9)
        return np.asarray(rule.room + (z - shown) * rule.error).clip(0)

    def _rows_needed(self, rule: Candidate, confidence: float) -> int | None:
        for factor in 1.05 ** np.arange(142):  # up to a thousand times the rows
            if ndtr(-self._shown(rule, confidence, factor)).sum() <= 1 - confidence:
                return int(float(f"{_SPARE_ROWS * factor * len(self.problem.weight):.2g}"))
        return None

    def _leak(self, coef: Floats, cutoff: float, rates: Floats) -> Floats:
        """The room that is lost when each row's columns come from learners that never saw it."""
        p = self.problem
        if p.unseen is None:
            return np.zeros(len(p.limits.low))
        width = self._width * self._spread(coef)
        seen, unseen = (expit((each @ coef - cutoff) / width) for each in (p.columns, p.unseen))
        return p.limits.room(rates) - p.limits.room(rates - p.rates @ (seen - unseen))

    # The fit

    def _pursue(
        self, rule: Candidate, need: Callable[[Candidate], Floats], rounds: int = _ROUNDS
    ) -> Iterator[Candidate]:
        """Fit on smoothed decisions, shift the sums onto the hard rule's, and fit again."""
        push, passed, n = np.zeros(len(rule.room) + len(self._most)), False, len(rule.room)
        missed = 0

        def aim(rule: Candidate) -> Floats:
            return np.clip(need(rule), -9, self.problem.limits.parity + rule.flattery.clip(0))

        for k in range(rounds):
            # Aim a little inside, so that whole rows fit, and further each time that they do not.
            inside = aim(rule) + _CLOSE / 4 + push[:n]
            fit = self._fit(rule, inside, push[n:])
            rule = self.cut(fit.coef, near=fit.cutoff)
            prices = fit.prices if fit.reached else None
            yield (rule := replace(rule, flattery=rule.flattery + fit.flattery, prices=prices))
            spare, missed = self._spare(rule, need), 0 if fit.reached else missed + 1
            passed |= spare >= 0
            unspent = self._unused(rule.used)[fit.prices[1 : 1 + len(self._most)] > 0]
            tight = 0 <= spare < _CLOSE and (unspent < _CLOSE / 2).all()
            if tight or (passed and k >= rounds // 2) or (missed > 2 and not passed):
                return
            if k > 1 and not passed:
                short = np.append(aim(rule) - rule.room, -self._unused(rule.used))
                push += np.maximum(short, 0) * k / 2

    def _smooth(self, coef: Floats, level: float) -> tuple[Floats, Floats, Floats]:
        """The standardised index less the cut, the smoothed decisions, and their slopes."""
        above = self._centred @ (coef / self._spread(coef)) - level
        soft = expit(above / self._width)
        return above, soft, soft * (1 - soft) / self._width

    def _fit(self, rule: Candidate, aim: Floats, keep: Floats) -> Fit:
        """Maximise the smoothed value, with ``aim`` in each room and ``keep`` of each resource.

        The variables are a whitened step from the rule, a move of its cut, and what the resources
        and the rooms fall short by.
        """
        p, size, n = self.problem, len(rule.coef), len(aim)
        origin = rule.coef if self._spread(rule.coef) > 1e-50 else self._scale / self._sd
        level = float(np.clip((rule.cutoff - self._mean @ origin) / self._spread(origin), -9, 9))
        hard = np.concatenate([[rule.value, rule.approval_rate], rule.used, rule.rates])
        offset = hard - self._drawn @ self._smooth(origin, level)[1]
        fixed, known = p.approval_rate is not None, dict[bytes, Any]()

        def at(x: Floats) -> Any:
            """The objective, the approval rate, then each room; their gradients; their terms."""
            if (key := x.tobytes()) not in known:
                coef = origin + self._step @ x[:size]
                above, soft, slope = self._smooth(coef, level + x[size])
                sums, spread = self._drawn @ soft + offset, self._spread(coef)
                room, unit = p.limits.room(rates := sums[self._rates]), p.limits.unit(rates)
                high = np.eye(len(rates))[p.limits.high] * (room * (p.limits.gap == 0))[:, None]
                top = np.diag(np.append([1, 1], -np.ones(len(keep))) / self._size)
                terms = linalg.block_diag(top, (self._contrast - high) / unit[:, None])
                pulled, grow = self._drawn.multiply(slope[None]), self._cov @ coef / spread**2
                moves = pulled @ self._centred / spread
                moves -= np.outer(pulled @ (above + level + x[size]), grow)
                slopes = np.zeros((len(terms), len(x)))
                slopes[:, : size + 1] = terms @ np.c_[moves @ self._step, -pulled.sum(axis=1)]
                slopes[2 + len(keep) :, -1] = 1 / _PENALTY
                slopes[2 : 2 + len(keep), -2] = 0.1 / _PENALTY
                first = sums[0] / self._size[0], sums[1] - (p.approval_rate or 0)
                values = np.concatenate([first, self._unused(sums[self._uses]) - keep, room - aim])
                values += slopes[:, -2:] @ x[-2:]
                # The rule has no scale, so a faint pull holds it near the class's own.
                drift, pull = np.log(spread / self._scale), 1.0 if p.steady else 0.01
                values[0] -= pull * drift**2 + x[-2:].sum()
                slopes[0] -= np.append(2 * pull * drift * grow @ self._step, [0, 1, 1])
                known.clear()
                known[key] = values, slopes, terms
            return known[key]

        def holding(kind: str, part: slice) -> dict[str, Any]:
            return {"type": kind, "fun": lambda x: at(x)[0][part], "jac": lambda x: at(x)[1][part]}

        x = np.zeros(size + 3)
        for _ in range(_ROUNDS):
            normals = np.pad(self._walls[:, :-1] @ self._step, ((0, 0), (0, 3)))
            length = np.maximum(linalg.norm(normals, axis=1), 1e-300)
            normals, ends = normals / length[:, None], self._walls @ np.append(origin, 1) / length
            limits: list[Any] = [holding("ineq", slice(2, None))]
            if fixed:
                limits.append(holding("eq", slice(1, 2)))
            if len(ends):
                limits.append(optimize.LinearConstraint(normals, -ends))
            x = optimize.minimize(
                lambda x: -at(x)[0][0], x, jac=lambda x: -at(x)[1][0], method="SLSQP",
                bounds=[(-9, 9)] * (size + 1) + [(0, None)] * 2, constraints=limits,
                options={"maxiter": 60, "ftol": 1e-6},
            ).x  # fmt: skip
            x = x if np.isfinite(x).all() else np.zeros(size + 3)
            wanted = origin + self._step @ x[:size]
            back = (coef := self._allowed(wanted)) - wanted
            if not p.project or self._spread(back) < 1e-3 * self._spread(wanted):
                break
            self._walls = np.vstack([self._walls, np.append(back, -back @ coef)])
        values, slopes, terms = at(x)
        # The multipliers of what binds give each row's priced payoff.
        binding = np.append([False, fixed], values[2:] < 1e-4)
        held = np.vstack([slopes[binding], normals[normals @ x + ends < 1e-5]])[:, : size + 1]
        prices = linalg.lstsq(held.T, -slopes[0, : size + 1])[0] if len(held) else np.zeros(0)
        priced = (terms[0] + prices[: binding.sum()] @ terms[binding]) @ self._drawn
        pull = self._self_pull(coef, level + x[size], priced, held)
        flattery = terms[-n:] @ (self._drawn @ pull) * len(pull) / len(p.weight)
        cutoff = float(self._mean @ coef + (level + x[size]) * self._spread(coef))
        duals = np.zeros(len(values))
        duals[binding] = prices[: binding.sum()] * self._size[0]
        duals[1 : len(self._size)] /= self._size[1:]
        duals = np.append(-duals[1], duals[2:].clip(0))
        return Fit(coef, cutoff, flattery, duals, bool(x[-2:].sum() < 1e-3))

    def _self_pull(self, coef: Floats, level: float, priced: Floats, held: Floats) -> Floats:
        """How far each row moved its own decision: leaving it out, to first order.

        The fit is locally a regression of the priced payoff on the columns, among rows near the
        cut, in the directions that no binding limit holds.
        """
        above, _, slope = self._smooth(coef, level)
        near, spread = self._drawn[[1]].toarray()[0] * slope, self._spread(coef)
        free = linalg.null_space(np.vstack([held, np.append(self._cov @ coef @ self._step, 0)]))
        moves = np.c_[self._centred @ self._step / spread, -np.ones(len(above))] @ free
        gram = moves.T @ (moves * near[:, None]) + 1e-6 * np.eye(free.shape[1])
        leverage = ((moves @ linalg.inv(gram)) * moves).sum(axis=1)
        centred = above - near @ above / (near.sum() + 1e-300)
        # A gradient that is pure noise would give a rise of this size, so none can be less.
        noise = np.sqrt((priced * slope) ** 2 @ leverage / (near.sum() + 1e-300))
        rise = max((priced * slope) @ centred / (near @ centred**2 + 1e-300), noise, 1e-300)
        return np.asarray(np.clip(_HARD * slope**2 * leverage * priced / rise, -0.5, 0.5))
