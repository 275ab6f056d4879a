"""The problem that a policy solves, as arrays: whom a ranking approves, and what that achieves.

A rule approves the rows where ``columns @ coef > cutoff``. All that matters of it is a few sums
over those rows, which a *ledger* holds row by row: the value, the approval rate, each resource's
use, and each group's rate. A limit's *slack* is its ratio less the target, or the gap allowed less
the gap. A fit's *optimism* is the part of the slack that new people are not expected to show.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.settings import SOLUTION_PRESENT
from scipy import linalg
from scipy import sparse as sp
from scipy.special import expit

from fairfront.errors import SolverError
from fairfront.linalg.matrix import Floats, Ints, Sparse
from fairfront.policy.terms import Limits
from fairfront.solvers.backend import LOCK, run

PENALTY = 30.0  # mean payoffs for a unit of slack missed, so that every program is feasible
_WIDTH = 0.8  # of the sigmoid, in spreads of the index, times (columns / rows) ** (1/3)
_FIT_ROWS, _PROGRAM_ROWS = 20_000, 5_000  # only aim the search, which all rows then judge
_SEED = 0x5EED_FA12  # not 0, which would draw in step with a user's simulated groups
_TIE = 1e-9  # differences below this, beside a spread, are rounding
_IDLE = 1e-5  # a resource that costs less than this share of the payoffs has no price


@dataclass(frozen=True, eq=False)
class Rankings:
    """The coefficients that a class allows. ``score`` is its own most accurate ranking."""

    score: Floats
    lower: Floats  # bounds on the coefficients: 0 for a sign, infinite for none
    upper: Floats
    priced: bool = False  # whether the columns begin with the expected payoff and each use
    project: Callable[[Floats], Floats] | None = None  # Euclidean, onto all the (convex) limits
    fixed_scale: bool = False  # hold the index's spread, so that a pinned column keeps its weight


@dataclass(frozen=True, eq=False)
class Candidate:
    """A rule and its figures on all the rows. From ``slack`` on, there is one for each limit."""

    coef: Floats
    cutoff: float
    value: float
    approval_rate: float
    used: Floats
    rates: Floats
    slack: Floats
    error: Floats  # the slack's standard error
    skew: Floats  # the skewness of its estimate
    optimism: Floats
    prices: Floats | None = None  # if it was fitted; see ``Search.prices``


class Duals(NamedTuple):
    """The prices that the linear program puts on a ledger's sums, and on the limits' ends.

    By weak duality, the allowance plus the surplus bounds the value of any selection, among these
    rows or others, even one that reads the group.
    """

    prices: Floats
    allowance: float

    def surplus(self, sums: Sparse) -> float:
        """What the rows of a ledger pay at these prices, if only those who pay are approved."""
        return float(np.maximum(self.prices @ sums, 0).sum())


def ledger(weight: Floats, payoff: Floats, use: Floats, rates: Sparse) -> Sparse:
    """Each row's part in the value, the approval rate, each use and each rate: sums by rows."""
    totals = np.vstack([payoff, np.ones(len(weight)), use]) * weight
    return sp.vstack([sp.csr_array(totals), rates], format="csr")


def _subsample(ledger: Sparse, most: int) -> tuple[Ints, Sparse]:
    """About ``most`` rows, drawn by their part in the sums, and a ledger that stands for all."""
    if ledger.shape[1] <= most:
        return np.arange(ledger.shape[1]), ledger
    size = (1 / np.maximum(abs(ledger).sum(axis=1), 1e-300)) @ abs(ledger)
    inclusion = np.minimum(most * size / size.sum(), 1)
    rows = np.flatnonzero(np.random.default_rng(_SEED).random(len(size)) < inclusion)
    return rows, sp.csr_array(ledger[:, rows].multiply(1 / inclusion[rows]))


def _levels(index: Floats) -> tuple[Ints, Ints, Floats]:
    """The rows from best to worst; each number that can be approved; a cut-off for each."""
    order, step = np.argsort(-index), index.std() if np.ptp(index) else 1.0
    index = np.concatenate([[index.max() + step], index[order], [index.min() - step]])
    counts = np.flatnonzero(-np.diff(index) > _TIE * step)
    return order, counts, (index[counts] + index[counts + 1]) / 2


@dataclass(eq=False)
class Selection:
    """Choose among these rows by one of the ``rankings``, within the limits and the resources."""

    rankings: Rankings
    columns: Floats  # rows by columns, just as the deployed rule computes them
    weight: Floats  # sums to 1
    payoff: Floats  # the expected payoff of approving each row
    rates: Sparse  # rates by rows: ``rates @ approved``. Each of its rows sums to 1
    limits: Limits
    use: Floats  # resources by rows: ``use @ (weight * approved) <= most``
    most: Floats
    approval_rate: float | None = None
    unseen: Floats | None = None  # the same columns out of fold, if they were learnt
    price_caps: dict[int, float] = field(default_factory=dict)  # by column, in the first's units

    def __post_init__(self) -> None:
        self.ledger = ledger(self.weight, self.payoff, self.use, self.rates)
        self._totals = self.ledger[: 2 + len(self.most)].toarray()
        self.size = np.maximum(np.abs(self._totals).sum(axis=1), 1e-300)  # of each total
        self.contrast = self.limits.matrix(self.rates.shape[0])
        self.mean = self.weight @ self.columns
        centred = self.columns - self.mean
        self.cov = centred.T @ (centred * self.weight[:, None])
        constant = np.ptp(self.columns, axis=0) <= 1e-12 * np.abs(self.mean)
        self.movable = ~constant & (self.rankings.lower != self.rankings.upper)
        self.sd = np.where(self.movable, np.sqrt(np.diag(self.cov)), np.inf)
        score = self.rankings.score
        self.scale = self.spread(score) if score @ self.cov @ score > 0 else 1.0
        # Smoothed decisions are fitted on a draw, with a sigmoid of this width.
        rows, drawn = _subsample(self.ledger, _FIT_ROWS)
        self.drawn_ledger, self.drawn_columns = drawn.toarray(), np.asfortranarray(centred[rows])
        rarity = max(float(self.weight @ self.weight), 1 / _FIT_ROWS)  # 1 / effective rows
        self.width = _WIDTH * (max(self.movable.sum(), 1) * rarity) ** (1 / 3)

    # Rankings

    def spread(self, coef: Floats) -> float:
        """The standard deviation of an index."""
        return float(np.sqrt(np.maximum(coef @ self.cov @ coef, 1e-200)))

    def allowed(self, coef: Floats) -> Floats:
        """The nearest coefficients within the class's limits and the caps on prices."""
        coef = self.rankings.project(coef) if self.rankings.project else coef
        # What the optimiser leaves of a zero would split ties by rounding.
        coef = np.where(np.abs(coef) < 1e-7 * self.spread(coef) / self.sd, 0, coef)
        coef = np.clip(coef, self.rankings.lower, self.rankings.upper)
        for k, cap in self.price_caps.items():
            coef[k] = max(coef[k], -cap * coef[0])
        return coef

    @cached_property
    def halfspaces(self) -> list[Floats]:
        """The same limits, each as ``h @ [coef, 1] >= 0``. Fits add tangents to any curved ones."""
        eye, ends = np.eye(len(self.sd)), np.append(-self.rankings.lower, self.rankings.upper)
        bounds = np.c_[np.vstack([eye, -eye]), ends][np.isfinite(ends) & np.tile(self.movable, 2)]
        caps = (np.append(cap * eye[0] + eye[k], 0) for k, cap in self.price_caps.items())
        return [*bounds, *caps]

    @cached_property
    def plain(self) -> Candidate:
        """The ranking by the class's own score."""
        return self.cut(self.rankings.score)

    @cached_property
    def single_columns(self) -> list[Candidate]:
        """Each ranking by one column that the class allows."""
        units = np.diag(self.scale / self.sd)
        allowed = map(self.allowed, np.vstack([units, -units]))
        return [self.cut(coef) for coef in allowed if np.count_nonzero(coef) == 1]

    # Rules and their figures

    def cut(self, coef: Floats, need: Floats | None = None, near: float | None = None) -> Candidate:
        """The rule that ranks by these coefficients, with the :meth:`cutoff` that suits them."""
        return self.measure(coef, self.cutoff(self.columns @ coef, self._totals, near, need))

    def cutoff(
        self, index: Floats, totals: Floats, near: float | None, need: Floats | None = None
    ) -> float:
        """Where to cut an index, whose rows have these parts in the value, the rate and the uses.

        An approval rate settles it. Otherwise the resources come first, then any slack that is
        needed, and last the value or, if it is given, the distance from ``near``.
        """
        order, counts, cutoffs = _levels(index)

        def approving(parts: Floats) -> Floats:
            return np.pad(np.cumsum(parts.T[order], axis=0), ((1, 0), (0, 0)))[counts]

        if self.approval_rate is not None:
            return float(cutoffs[approving(totals[1:2])[:, 0] <= self.approval_rate + _TIE][-1])
        sums = approving(totals)
        keys = [sums[:, 0] if near is None else -np.abs(cutoffs - max(near, cutoffs[-1]))]
        if need is not None:
            slack = self.limits.slack(approving(self.rates.toarray()))
            keys.append((slack - need).min(axis=1).clip(max=0))
        keys.append(self.unused(sums[:, 2:]).min(axis=1, initial=0))
        return float(cutoffs[np.lexsort(keys)[-1]])

    def measure(self, coef: Floats, cutoff: float) -> Candidate:
        """The figures of any rule."""
        index, optimism = self.columns @ coef, np.zeros(len(self.contrast))
        approved = (index > cutoff).astype(float)
        sums, rates = self._totals @ approved, self.rates @ approved
        slack = self.limits.slack(rates)
        if self.unseen is not None:
            # The slack that is lost when each row's columns come from learners that never saw it.
            width = self.width * self.spread(coef)
            lost = expit((index - cutoff) / width) - expit((self.unseen @ coef - cutoff) / width)
            optimism = slack - self.limits.slack(rates - self.rates @ lost)
        figures = sums[0], sums[1], sums[2:], rates, slack
        return Candidate(coef, cutoff, *figures, *self._errors(approved, rates), optimism)

    def _errors(self, approved: Floats, rates: Floats) -> tuple[Floats, Floats]:
        """Each slack's standard error and skewness, from each row's influence on the rates."""
        influence, c = self.rates.copy(), self.contrast
        influence.data *= approved[influence.indices] - np.repeat(rates, np.diff(influence.indptr))
        by_row = influence.T.tocsr()
        squares, cubes = (influence @ by_row).toarray(), (influence.power(2) @ by_row).toarray()
        # Two unseen rows in each group keep the error above 0 where all are decided alike.
        variance = (c @ squares * c).sum(axis=1) + 2 * c**2 @ self.rates.power(2).sum(axis=1) ** 2
        # A limit compares two rates, and (a + b)³ = 3(a² + b²)(a + b) − 2(a³ + b³).
        third = 3 * (c**2 @ cubes * c).sum(axis=1) - 2 * c**3 @ cubes.diagonal()
        return np.sqrt(variance) / self.limits.unit(rates), third / variance**1.5

    def unused(self, used: Floats) -> Floats:
        """What is left of each resource, as a share of what approving everyone would use."""
        return np.asarray((self.most - used) / self.size[2:] + 1e-12)

    def affordable(self, rule: Candidate) -> bool:
        """Whether a rule keeps within the resources, and fills the quota as far as ties allow."""
        missing = (self.approval_rate or 0) - rule.approval_rate
        return bool(missing <= self._unfilled + _TIE and (self.unused(rule.used) >= 0).all())

    def objective(self, rule: Candidate) -> float:
        """The value. Where the last approvals lose money, an unfilled quota earns no credit."""
        missing = max((self.approval_rate or 0) - rule.approval_rate, 0)
        return rule.value + missing * min(self._last_payoff, 0)

    @cached_property
    def _unfilled(self) -> float:
        """How much of the approval rate ties may leave unfilled."""
        anyhow = np.random.default_rng(_SEED).random(len(self.sd)) / self.sd
        order, counts, _ = _levels(self.columns @ (anyhow + self.rankings.score / self.scale))
        tie = float(np.add.reduceat(self.weight[order], counts[:-1]).max())
        return max(tie, (self.approval_rate or 0) - self.plain.approval_rate, 0.002)

    @cached_property
    def _last_payoff(self) -> float:
        level = 1 - (self.approval_rate or 0)
        return float(np.quantile(self.payoff, level, weights=self.weight, method="inverted_cdf"))

    # The linear program, which may read the group

    @cached_property
    def duals(self) -> Duals:
        return self._program(self.contrast, self.limits.gap)

    @cached_property
    def duals_without_target(self) -> Duals:
        return self._program(self.contrast[:0], np.zeros(0))

    def _program(self, contrast: Floats, gap: Floats) -> Duals:
        """Solve the linear program on some of the rows. Any prices give a bound on all."""
        rate, uses = self.approval_rate, self.size[2:]
        # Rows of ``terms @ sums + ends >= 0``: an approval rate is a limit on each side.
        sides = np.zeros((2, 1)) if rate is None else np.array([[-1.0], [1.0]])
        terms = linalg.block_diag(np.zeros((0, 1)), sides, -np.diag(1 / uses), contrast)
        ends = np.concatenate([-sides[:, 0] * (rate or 0), self.most / uses, gap])
        rows, drawn = _subsample(self.ledger, _PROGRAM_ROWS)
        size = np.append(self.size, np.ones(contrast.shape[1]))
        with LOCK:
            share, sums = cp.Variable(len(rows), bounds=[0, 1]), cp.Variable(len(size))
            short = cp.Variable(len(ends), nonneg=True)
            limit = (terms * size) @ sums + len(rows) * ends + short >= 0
            adding = sp.diags_array(len(rows) / size) @ drawn @ share == sums
            program = cp.Problem(cp.Maximize(sums[0] - PENALTY * cp.sum(short)), [adding, limit])
            if not any(run(program, by, {}) in SOLUTION_PRESENT for by in ("CLARABEL", "HIGHS")):
                text = "The selection's linear program failed. Use less extreme payoffs and costs."
                raise SolverError(text)
        prices = np.maximum(limit.dual_value, 0) * size[0]
        return Duals(np.eye(len(size))[0] + prices @ terms, float(prices @ ends))

    def resource_prices(self) -> Floats:
        """Each resource's higher price in the linear programs with the target and without."""
        prices = -np.minimum(self.duals_without_target.prices, self.duals.prices)
        prices = prices[2 : len(self.size)]
        return np.where(prices < _IDLE * self.size[0] / self.size[2:], 0, prices)

    def start(self, duals: Duals) -> Candidate:
        """The ranking nearest to the program's: its priced payoff, regressed on the columns."""
        priced = duals.prices @ self.ledger
        moments = priced @ self.columns - priced.sum() * self.mean
        inverse = linalg.pinvh(self.cov / np.outer(self.sd, self.sd), rtol=1e-8)
        coef = inverse @ (moments / self.sd) / self.sd
        coef = self.allowed(coef * self.scale / self.spread(coef))
        return self.cut(coef) if self.spread(coef) > 1e-3 * self.scale else self.plain
