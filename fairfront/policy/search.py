"""The search for a policy: an index, linear in a few columns, with signs, and a cut-off.

Arrays come in, and arrays go out. The linear program of the selection, which may read the group,
gives a start and a bound. The weights are then fitted on decisions smoothed by a sigmoid. Every
figure and verdict is of the hard rule.

A limit's *slack* is its ratio less the target, or the gap allowed less the gap. The fit's
*optimism* is the part of the slack that new people are not expected to show.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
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
_HARD = 1.8  # a hard rule has 1.5 times the optimism of a smooth one; the rest by simulation
_WIDTH = 0.8  # of the sigmoid, in spreads of the index, times (columns / rows) ** (1/3)
_FIT_ROWS, _PROGRAM_ROWS = 20_000, 5_000  # only aim the search, which all rows then judge
_SEED = 0x5EED_FA12  # not 0, which would draw in step with a user's simulated groups
_ROUNDS, _HALVINGS = 8, 8
_PENALTY = 30.0  # mean payoffs for a unit of slack missed, so that every program is feasible
_CLOSE = 0.002  # a rule with less slack to spare than this is not refitted
_PATH_STEP = 0.02  # in slack. Between fitted rules further apart, a path has mixes of them
_TIE = 1e-9  # differences below this, beside a spread, are rounding
_SPARE_ROWS = 1.1  # at the bare number of rows, half of all samples would still be refused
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
    fixed_scale: bool = False  # hold the index's spread, so that a pinned column keeps its weight
    corrective: Bools | None = None  # the columns that only a target may move from ``score``
    highest_prices: Floats | None = None  # of the uses that follow the first column, in its units


@dataclass(frozen=True, eq=False)
class Candidate:
    """A hard rule and its figures on all the rows. From ``slack`` on, one for each limit."""

    coef: Floats
    cutoff: float
    value: float
    approval_rate: float
    used: Floats
    rates: Floats
    slack: Floats
    error: Floats  # the slack's standard error
    skew: Floats  # the skewness of its estimate
    optimism: Floats  # how much of it the fit is expected to owe to these rows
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
    optimism: Floats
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


def _subsample(ledger: Sparse, most: int) -> tuple[Ints, Sparse]:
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
        self._rows, self._drawn = _subsample(self._ledger, _FIT_ROWS)
        self._centred = np.asfortranarray(centred[self._rows])
        rarity = max(float(p.weight @ p.weight), 1 / _FIT_ROWS)  # 1 / effective rows
        self._width = _WIDTH * (max(movable.sum(), 1) * rarity) ** (1 / 3)
        self._scale = self._spread(p.score) if p.score @ self._cov @ p.score > 0 else 1.0
        # The optimiser's steps are whitened, so collinear columns cost it nothing.
        correlation = self._cov / np.outer(self._sd, self._sd) + 0.01 * np.eye(len(p.score))
        self._step = linalg.inv(linalg.cholesky(correlation)) * self._scale / self._sd[:, None]
        eye, ends = np.eye(len(p.score)), np.append(-p.lower, p.upper)
        bounds = np.column_stack([np.vstack([eye, -eye]), ends])
        self._halfspaces = bounds[np.isfinite(ends) & np.tile(movable, 2)]
        self._highest = np.zeros(0) if p.highest_prices is None else p.highest_prices
        self._capped = np.flatnonzero(np.isfinite(self._highest))
        for k in self._capped:
            cap = np.append(self._highest[k] * eye[0] + eye[1 + k], 0)
            self._halfspaces = np.vstack([self._halfspaces, cap])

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
            rules += [start, *self._refit(start, lambda rule: rule.slack - np.inf)]
            rules += [self.cut(coef) for coef in self._single_columns]
        return max(rules, key=lambda rule: (self.affordable(rule), self._objective(rule)))

    def solve(self, confidence: float | None = 0.95) -> Answer:
        """The most valuable rule found that meets the limits, on new people if ``confidence``."""
        need = partial(self._need, confidence=confidence)
        if self._spare(self.baseline, need) >= 0:
            return Answer(self.baseline, True, True, None)
        if self.problem.approval_rate is None and not self.baseline.approval_rate:
            return Answer(self.baseline, False, self.affordable(self.baseline), None)
        rules = [self.baseline, *self._refit(self.cut(self._nearest(self.bound)), need)]
        if self._spare(self._best(rules, need), need) < 0:
            rules += self._refit(self.baseline, need)
        best = self._best(rules, need)
        if self._spare(best, need) < 0 and self.problem.approval_rate is None:
            # More approvals narrow every ratio and its error.
            everyone = self.cut(best.coef, near=self._levels(best.coef)[2][-1])
            everyone = replace(everyone, optimism=best.optimism)
            wider = self._between(best, everyone, need)
            # To lose money for the sake of the margin alone is worse than to ask for more rows.
            loses = wider.value < 0 < best.value
            if not (confidence and loses and self._rows_needed([best], confidence)):
                best = self._best([best, wider], need)
        best = self._or_single_column(best, confidence)
        if self._spare(best, need) >= 0:
            return Answer(self._polished(best, rules, need), True, True, None)
        affordable = self.affordable(best)
        tried = [rule for rule in (best, *rules) if self.affordable(rule)]
        rows = self._rows_needed(tried, confidence) if confidence and affordable else None
        return Answer(best, False, affordable, rows)

    def _or_single_column(self, best: Candidate, confidence: float | None) -> Candidate:
        """This rule, or the ranking by one column that does better."""
        need = partial(self._need, confidence=confidence)
        for coef in self._single_columns:
            # Under the rule's own margin the best cut may move, so cut again.
            wanted = need(best)
            for _ in range(1 + (self.problem.approval_rate is None)):
                floor = self._objective(best) if self._spare(best, need) >= 0 else -np.inf
                if self._most_value(coef) <= floor:
                    break
                wanted = need(rule := self.cut(coef, wanted))
                if not (confidence and self._better_to_refuse(rule, best, confidence)):
                    best = self._best([best, rule], need)
        return best

    def _better_to_refuse(self, rule: Candidate, nearest: Candidate, confidence: float) -> bool:
        """Whether, for the margin alone, a rule loses money, or most of what more rows keep."""
        if nearest.value <= 0 or rule.value >= nearest.value / 2:
            return False
        return rule.value < 0 or self._rows_needed([nearest], confidence) is not None

    def _polished(
        self, best: Candidate, rules: list[Candidate], need: Callable[[Candidate], Floats]
    ) -> Candidate:
        """Use up what a passing rule leaves of its slack and of the resources."""
        better = [rule for rule in rules if self._objective(rule) > self._objective(best)]
        if better and (self._spare(best, need) > _CLOSE or len(self._most)):
            best = self._between(self._best(better, need), best, need)
        if len(self._most) and self.problem.approval_rate is None:
            fullest = self.cut(best.coef, near=self._levels(best.coef)[2][-1])
            fullest = replace(fullest, optimism=best.optimism, prices=best.prices)
            best = self._best([best, fullest], need)
        return best

    def path(self, steps: int, chosen: Candidate | None = None) -> list[Candidate]:
        """From the baseline to the fairest found, each fairer than the last, and ``chosen``."""
        first, parity = self.baseline, self.problem.limits.parity

        def left(rule: Candidate) -> float:
            return max(float((parity - rule.slack).max()), 0)

        def need(level: float) -> Callable[[Candidate], Floats]:
            return lambda rule: parity - level

        rules, least = [first], left(first)
        for level in np.linspace(least, 0, steps + 1)[1:] if least else ():
            rules.append(self._best(list(self._refit(rules[-1], need(level), 2)), need(level)))
            if left(rules[-1]) > level + 2 * least / steps:
                break
        for one, other in pairwise(rules.copy()):
            pieces = round(abs(left(one) - left(other)) / _PATH_STEP)
            rules += [self._mix(one, other, k / pieces) for k in range(1, pieces)]
        rules += [self.cut(coef) for coef in self._single_columns]
        path = [first]
        for rule in sorted([chosen or first, *rules], key=self._objective, reverse=True):
            fairer = left(rule) < least - _CLOSE and self.affordable(rule)
            if rule is not first and (rule is chosen or fairer):
                path, least = [*path, rule], min(left(rule), least)
        return path

    def best(self, rules: list[Candidate], confidence: float | None) -> Candidate:
        """The most valuable of these rules that meets the limits. The first wins a tie."""
        return self._best(rules, partial(self._need, confidence=confidence))

    def prices(self, rule: Candidate, confidence: float | None = None) -> Floats:
        """The value of one more unit of the approval rate, of each resource and of each slack."""
        if rule.prices is not None:
            return rule.prices
        aim = np.minimum(self._need(rule, confidence), rule.slack)
        aim = np.full(len(aim), -9.0) if rule is self.baseline else aim
        return self._fit(rule, aim.clip(-9), np.zeros(len(self._most))).prices

    def resource_prices(self) -> Floats:
        """Each resource's higher price in the linear programs with the target and without."""
        prices = -np.minimum(self._unlimited.prices, self.bound.prices)[self._uses]
        return np.where(prices < _IDLE * self._size[0] / self._size[self._uses], 0, prices)

    def reserve(self, rule: Candidate, confidence: float | None) -> Floats:
        """The slack that a rule keeps in each limit against chance."""
        needed = np.minimum(self._need(rule, confidence), rule.slack)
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
        error, slack = np.sqrt(variance) / p.limits.unit(rates), p.limits.slack(rates)
        figures = float(sums[0]), float(sums[1]), sums[self._uses], rates, slack, error, skew
        return Candidate(coef, cutoff, *figures, self._fold_optimism(coef, cutoff, rates))

    # The linear program

    def _program(self, contrast: Floats, gap: Floats) -> Bound:
        """Solve the linear program on some of the rows. Any prices give a bound on all."""
        rate, uses = self.problem.approval_rate, self._size[self._uses]
        # Rows of ``terms @ sums + ends >= 0``: an approval rate is a limit on each side.
        sides = np.zeros((2, 1)) if rate is None else np.array([[-1.0], [1.0]])
        terms = linalg.block_diag(np.zeros((0, 1)), sides, -np.diag(1 / uses), contrast)
        ends = np.concatenate([-sides[:, 0] * (rate or 0), self._most / uses, gap])
        rows, drawn = _subsample(self._ledger, _PROGRAM_ROWS)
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
        coef, at = np.clip(coef, p.lower, p.upper), self._capped
        coef[1 + at] = np.maximum(coef[1 + at], -self._highest[at] * coef[0])
        return coef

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
        """A quick ceiling on the objective of any cut of this ranking."""
        p, order = self.problem, np.argsort(-(self.problem.columns @ coef))
        mass, value = np.cumsum(p.weight[order]), np.cumsum((p.weight * p.payoff)[order])
        if p.approval_rate is not None:
            value = value[np.abs(mass - p.approval_rate) <= self._unfilled + _TIE]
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
            keys.append((p.limits.slack(sums[:, self._rates]) - need).min(axis=1).clip(max=0))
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
    def _unfilled(self) -> float:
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
        return bool(missing <= self._unfilled + _TIE and (self._unused(rule.used) >= 0).all())

    def _objective(self, rule: Candidate) -> float:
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
        spare = float((rule.slack - need(rule)).min()) + 1e-12
        if self.affordable(rule):
            return spare
        return min(spare, 0) - 1e3 * (1 - float(self._unused(rule.used).min(initial=0)))

    def _best(self, rules: list[Candidate], need: Callable[[Candidate], Floats]) -> Candidate:
        return max(rules, key=lambda rule: (min(self._spare(rule, need), 0), self._objective(rule)))

    def _mix(self, one: Candidate, other: Candidate, t: float) -> Candidate:
        """A rule on the line between two. The class's limits are convex, so they hold on it."""
        cutoff = (1 - t) * one.cutoff + t * other.cutoff
        rule = self.cut((1 - t) * one.coef + t * other.coef, near=cutoff)
        if one.prices is not None and other.prices is not None:
            rule = replace(rule, prices=(1 - t) * one.prices + t * other.prices)
        return replace(rule, optimism=np.maximum(one.optimism, other.optimism))

    def _between(
        self, bad: Candidate, good: Candidate, need: Callable[[Candidate], Floats]
    ) -> Candidate:
        """Bisect the line between a rule that fails and one that passes."""
        rules, low, high = [good], 0.0, 1.0
        for _ in range(_HALVINGS):
            t = (low + high) / 2
            rules.append(rule := self._mix(bad, good, t))
            low, high = (low, t) if self._spare(rule, need) >= 0 else (t, high)
        return self._best(rules, need)

    # Confidence

    def _z_scores(self, rule: Candidate, confidence: float, factor: float = 1.0) -> Floats:
        """Each slack in standard errors, less optimism and skew, at ``factor`` times the rows."""
        parity, first = self.problem.limits.parity, self.baseline.slack
        # Noise between folds looks like fairness, so a group that began behind gains none by it.
        # The other side may gain one error at most, since the optimism is itself an estimate.
        optimism = np.maximum(rule.optimism, np.where(first < parity, 0, -rule.error))
        # Pushing a group past equal rates earns nothing, or any sample could be made to pass.
        slack = np.minimum(rule.slack - optimism / factor, np.maximum(parity, first))
        skew = np.maximum(-rule.skew, 0) * (2 * ndtri(confidence) ** 2 + 1) / 6  # Cornish–Fisher
        root = np.sqrt(factor)
        return np.asarray(slack * root / rule.error - skew / root - _ALLOWANCE)

    def _need(self, rule: Candidate, confidence: float | None) -> Floats:
        """The slack at which the limits' chances of failing add up to ``1 - confidence``."""
        if confidence is None:
            return np.zeros(len(rule.slack))
        shown = self._z_scores(rule, confidence)
        above = shown - shown.min()
        z = optimize.brentq(lambda z: ndtr(-z - above).sum() - (1 - confidence), -9, 9)
        return np.asarray(rule.slack + (z - shown) * rule.error).clip(0)

    def _rows_needed(self, rules: list[Candidate], confidence: float) -> int | None:
        """About how many rows it would take for one of these rules, fitted again, to pass."""
        parity, refitted = self.problem.limits.parity, []
        for rule in rules:
            # Where equal rates are within reach, more rows would land on them.
            reached = np.maximum(rule.slack + rule.error / 4, self.baseline.slack) >= parity
            slack = np.maximum(rule.slack, np.where(reached, parity, -np.inf))
            refitted.append(replace(rule, slack=slack, optimism=rule.optimism * ~reached))
        for factor in 1.05 ** np.arange(142):  # up to a thousand times the rows
            risks = (ndtr(-self._z_scores(rule, confidence, factor)).sum() for rule in refitted)
            if min(risks) <= 1 - confidence:
                return int(float(f"{_SPARE_ROWS * factor * len(self.problem.weight):.2g}"))
        return None

    def _fold_optimism(self, coef: Floats, cutoff: float, rates: Floats) -> Floats:
        """The slack that is lost when each row's columns come from learners that never saw it."""
        p = self.problem
        if p.unseen is None:
            return np.zeros(len(p.limits.low))
        width = self._width * self._spread(coef)
        seen, unseen = (expit((each @ coef - cutoff) / width) for each in (p.columns, p.unseen))
        return p.limits.slack(rates) - p.limits.slack(rates - p.rates @ (seen - unseen))

    # The fit

    def _refit(
        self, rule: Candidate, need: Callable[[Candidate], Floats], rounds: int = _ROUNDS
    ) -> Iterator[Candidate]:
        """Fit on smoothed decisions, shift the sums onto the hard rule's, and fit again."""
        push, passed, n = np.zeros(len(rule.slack) + len(self._most)), False, len(rule.slack)
        missed = 0

        def aim(rule: Candidate) -> Floats:
            return np.clip(need(rule), -9, self.problem.limits.parity + rule.optimism.clip(0))

        for k in range(rounds):
            # Aim a little inside, so that whole rows fit, and further each time that they do not.
            inside = aim(rule) + _CLOSE / 4 + push[:n]
            fit = self._fit(rule, inside, push[n:])
            rule = self.cut(fit.coef, near=fit.cutoff)
            prices = fit.prices if fit.reached else None
            yield (rule := replace(rule, optimism=rule.optimism + fit.optimism, prices=prices))
            spare, missed = self._spare(rule, need), 0 if fit.reached else missed + 1
            passed |= spare >= 0
            unspent = self._unused(rule.used)[fit.prices[1 : 1 + len(self._most)] > 0]
            tight = 0 <= spare < _CLOSE or (passed and k >= rounds // 2)
            if (tight and (unspent < _CLOSE / 2).all()) or (missed > 2 and not passed):
                return
            # Even the nearest rule to a target out of reach must keep within the resources.
            push[n:] += (1 + missed) * np.maximum(-self._unused(rule.used), 0)
            if k > 1 and not passed:
                short = np.append(aim(rule) - rule.slack, -self._unused(rule.used))
                push += np.maximum(short, 0) * k / 2

    def _smooth(self, coef: Floats, level: float) -> tuple[Floats, Floats, Floats]:
        """The standardised index less the cut, the smoothed decisions, and their slopes."""
        above = self._centred @ (coef / self._spread(coef)) - level
        soft = expit(above / self._width)
        return above, soft, soft * (1 - soft) / self._width

    def _fit(self, rule: Candidate, aim: Floats, keep: Floats) -> Fit:
        """Maximise the smoothed value, with ``aim`` in each slack and ``keep`` of each resource.

        The variables are a whitened step from the rule, a move of its cut, and what the resources
        and the slacks fall short by.
        """
        p, size, n = self.problem, len(rule.coef), len(aim)
        origin = rule.coef if self._spread(rule.coef) > 1e-50 else self._scale / self._sd
        level = float(np.clip((rule.cutoff - self._mean @ origin) / self._spread(origin), -9, 9))
        hard = np.concatenate([[rule.value, rule.approval_rate], rule.used, rule.rates])
        offset = hard - self._drawn @ self._smooth(origin, level)[1]
        fixed, known = p.approval_rate is not None, dict[bytes, Any]()

        def at(x: Floats) -> Any:
            """The objective, the approval rate, then each slack; their gradients; their terms."""
            if (key := x.tobytes()) not in known:
                coef = origin + self._step @ x[:size]
                above, soft, slope = self._smooth(coef, level + x[size])
                sums, spread = self._drawn @ soft + offset, self._spread(coef)
                slack, unit = p.limits.slack(rates := sums[self._rates]), p.limits.unit(rates)
                high = np.eye(len(rates))[p.limits.high] * (slack * (p.limits.gap == 0))[:, None]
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
                values = np.concatenate([first, self._unused(sums[self._uses]) - keep, slack - aim])
                values += slopes[:, -2:] @ x[-2:]
                # The rule has no scale, so a faint pull holds it near the class's own.
                drift, pull = np.log(spread / self._scale), 1.0 if p.fixed_scale else 0.01
                values[0] -= pull * drift**2 + x[-2:].sum()
                slopes[0] -= np.append(2 * pull * drift * grow @ self._step, [0, 1, 1])
                known.clear()
                known[key] = values, slopes, terms
            return known[key]

        x, coef, active = self._maximise(at, origin)
        values, slopes, terms = at(x)
        # The multipliers of what binds give each row's priced payoff.
        binding = np.append([False, fixed], values[2:] < 1e-4)
        held = np.vstack([slopes[binding], active])[:, : size + 1]
        prices = linalg.lstsq(held.T, -slopes[0, : size + 1])[0] if len(held) else np.zeros(0)
        priced = (terms[0] + prices[: binding.sum()] @ terms[binding]) @ self._drawn
        pull = self._self_influence(coef, level + x[size], priced, held)
        optimism = terms[-n:] @ (self._drawn @ pull) * len(pull) / len(p.weight)
        cutoff = float(self._mean @ coef + (level + x[size]) * self._spread(coef))
        duals = np.zeros(len(values))
        duals[binding] = prices[: binding.sum()] * self._size[0]
        duals[1 : len(self._size)] /= self._size[1:]
        duals = np.append(-duals[1], duals[2:].clip(0))
        return Fit(coef, cutoff, optimism, duals, bool(x[-2:].sum() < 1e-3))

    def _maximise(
        self, at: Callable[[Floats], Any], origin: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The optimum of ``at``, its coefficients, and the normals of the class's limits that bind.

        Curved limits become cutting planes.
        """

        def holding(kind: str, part: slice) -> dict[str, Any]:
            return {"type": kind, "fun": lambda x: at(x)[0][part], "jac": lambda x: at(x)[1][part]}

        p, size = self.problem, len(origin)
        x = np.zeros(size + 3)
        for _ in range(_ROUNDS):
            normals = np.pad(self._halfspaces[:, :-1] @ self._step, ((0, 0), (0, 3)))
            length = np.maximum(linalg.norm(normals, axis=1), 1e-300)
            normals, ends = (
                normals / length[:, None],
                self._halfspaces @ np.append(origin, 1) / length,
            )
            limits: list[Any] = [holding("ineq", slice(2, None))]
            if p.approval_rate is not None:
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
            self._halfspaces = np.vstack([self._halfspaces, np.append(back, -back @ coef)])
        return x, coef, normals[normals @ x + ends < 1e-5]

    def _self_influence(self, coef: Floats, level: float, priced: Floats, held: Floats) -> Floats:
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
