"""The rows as the search for a policy reads them, and what rules do on them.

``PolicyRows`` says which rows fit the rules and which judge them. ``Applicants`` are rows that have
been scored, a ``RuleFamily`` decides them, and ``Outcomes`` adds up its decisions.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from fairfront.data.cohorts import Cohort
from fairfront.data.passes import LocalRows, Rows
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import (
    as_sample,
    assign_folds,
    max_sampled_rows,
    portion,
    rows_where,
    uniform,
)
from fairfront.errors import Note
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix, Sparse, scale_rows
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.intervals import Means, Moments
from fairfront.models.fitted import LinearModel
from fairfront.policy.figures import PathFigures
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import Amounts, Prices, Stakes

# With ``confidence``, three of five folds fit the scores and two are held out.
FOLDS, _FITTING_FOLDS = 5, 3
HELD_OUT = 1 - _FITTING_FOLDS / FOLDS


@dataclass(frozen=True, eq=False)
class Applicants(Block):
    """Rows with their stakes and estimated ``P(y = 1)``. ``X`` holds their mapped features."""

    stakes: Stakes
    probability: Floats

    @classmethod
    def of(
        cls,
        model: LinearModel,
        amounts: Amounts,
        *blocks: Block,
        mapped: Callable[[Block], Matrix] | None = None,
    ) -> Self:
        """Score encoded rows by ``model``. If given, ``mapped`` replaces its feature map."""
        encoder, transform = model.inputs.encoder, model.inputs.features.transform
        rows = Block.stack(*(replace(b, X=mapped(b) if mapped else transform(b.X)) for b in blocks))
        stakes = Stakes(*np.hstack([amounts.of(encoder, block.X) for block in blocks]))
        return cls(**vars(rows), stakes=stakes, probability=model.score_mapped(rows.X))

    @cached_property
    def payoff(self) -> Floats:
        """The expected payoff of approving each row."""
        return self.stakes.expected_payoff(self.probability)

    @cached_property
    def across(self) -> Sparse:
        """The weights, cells by rows, so that ``across @ values`` sums values by cell."""
        return self.cells.T.tocsr()

    @cached_property
    def ledger(self) -> Floats:
        """Shape (3, n): each row's part in the value, the value by real labels and the spending."""
        realised = self.stakes.expected_payoff(self.positive / self.weight)
        return np.array([self.payoff, realised, self.stakes.cost]) * self.weight


class RuleFamily:
    """The rules that a policy is chosen from: one for each set of ``Prices``.

    Attributes
    ----------
    outcome_model : LinearModel
        The estimate of ``P(y = 1 | x)`` by which every rule is valued. All share its inputs.
    prices_cost : bool
        Whether a rule can charge each row for its cost. If not, a budget only moves the cut-off.
    margin_unit : float
        The payoff that one unit of a rule's margin stands for.
    out_of_fold : callable, optional
        The training rows' mapped features from learners that did not see them.
    given_score : str, optional
        The column that is taken as the probability, with no fit to the labels.
    """

    outcome_model: LinearModel
    prices_cost = True
    margin_unit = 1.0
    out_of_fold: Callable[[Block], Matrix] | None = None
    given_score: str | None = None
    notes: tuple[Note, ...] = ()

    def rule(self, prices: Prices) -> DecisionModel:
        """The rule that these prices pick, ready to deploy."""
        raise NotImplementedError

    def scores(self, multipliers: Floats, rows: Applicants) -> Floats:
        """The margins in units of payoff, before any price on approvals or spending."""
        return self.margin_unit * self.rule(Prices(multipliers)).margin_mapped(rows.X, rows.stakes)

    def contrasts(self, rows: Applicants) -> Floats:
        """Rows by rates: what a unit of each multiplier takes off a score, if no limit binds."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What some rules do, as weighted sums that add over parts of the rows.

    The first rule is the baseline.

    Attributes
    ----------
    weight, rows : shape (n_cells,)
    approved, gained : shape (n_rules, n_cells)
        Over the rows that each rule approves, and over those of them that the baseline declines.
    ledger : shape (n_rules, 3)
        The expected payoff, the payoff by real labels, and the spending.
    squares : shape (1 + n_rules, n_cells, n_cells)
        Products of the cells' weights over all rows, then over each rule's approvals, if asked for.
    """

    weight: Floats
    rows: Floats
    approved: Floats
    gained: Floats
    ledger: Floats
    squares: Floats

    @classmethod
    def of(cls, decisions: Iterable[Bools], rows: Applicants, variances: bool) -> "Outcomes":
        """Add up each rule's decisions, one rule at a time, since all may not fit in memory."""
        squares = [_products(rows, np.ones(len(rows.weight)))]
        approved, gained, ledger, declined = [], [], [], None
        for decided in decisions:
            chosen = decided.astype(np.float64)
            declined = 1 - chosen if declined is None else declined
            approved.append(rows.across @ chosen)
            gained.append(rows.across @ (chosen * declined))
            ledger.append(rows.ledger @ chosen)
            if variances:
                squares.append(_products(rows, chosen))
        sums = map(np.array, (approved, gained, ledger, squares))
        return cls(rows.across.sum(axis=1), rows.across @ (1 / rows.weight), *sums)

    @classmethod
    def of_rules(cls, rules: Sequence[DecisionModel], rows: Applicants) -> "Outcomes":
        """Decide these rows by every rule. The rules share the mapped features."""
        decisions = (rule.margin_mapped(rows.X, rows.stakes) > 0 for rule in rules)
        return cls.of(decisions, rows, variances=True)

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def figures(self, like: Gaps) -> PathFigures:
        """Turn the sums into shares of these rows, for the notion and the groups of ``like``."""
        total, n_rows = self.weight.sum(), round(self.rows.sum())
        counts = replace(like.counts, share=self.weight / total, rows=self.rows, n_rows=n_rows)
        gaps = Gaps.checked(like.notion, counts)
        return PathFigures(gaps, self.approved / total, self.gained / total, self.ledger / total)

    def means(self, k: int, gaps: Gaps) -> Means:
        """One rule's rates, with their covariance. A decision is its own square."""
        moments = Moments(self.weight, self.approved[k], self.squares[[0, k + 1, k + 1]])
        return moments.means(gaps.members)


def _products(rows: Applicants, chosen: Floats) -> Floats:
    """``C' diag(chosen) C``, for the rows' weights by cell ``C``."""
    if rows.cells.nnz == len(chosen):  # each row is in one cell
        return np.diag(rows.across @ (rows.weight * chosen))
    return np.asarray((rows.across @ scale_rows(rows.cells, chosen)).toarray())


@dataclass(frozen=True)
class PolicyRows:
    """The parts that a sample's rows play.

    Attributes
    ----------
    local : Sample
        In this process: all the rows, or a random subsample whose weights make up for the rest.
    fitting : Sample
        The local rows that the scores and the path are fitted on.
    unseen, others : Rows, optional
        Rows that fitted nothing, and all the rest, with their own weights. There are none if
        every row is fitted on.
    n_drawn : int
        The size of the subsample, or 0 if every row is local.
    """

    local: Sample
    fitting: Sample
    unseen: Rows[Block] | None = None
    others: Rows[Block] | None = None
    n_drawn: int = 0

    @classmethod
    def of(cls, sample: Sample, amounts: Amounts, seed: int) -> Self:
        """Bring the rows into this process, or a subsample of them if they are too many."""
        if sample.rows.in_memory:
            return cls(sample, sample)
        if round(sample.counts.rows.sum()) <= max_sampled_rows(sample):
            local = portion(sample, partial(np.ones_like, dtype=bool))
            return cls(local, local)
        inclusion = partial(_inclusion, replace(sample, rows=LocalRows([])), amounts)
        drawn = sample.checked_map(partial(_subsample, inclusion, seed + 2))
        local = as_sample(sample, [block.reweighted(1 / inclusion(block)) for block in drawn])
        index = _positions(local)
        unseen = rows_where(sample.rows, partial(np.isin, test_elements=index, invert=True))
        return cls(local, local, unseen, LocalRows([Block.stack(*drawn)]), len(index))

    def holding_out(self, sample: Sample, compared: list[Cohort], seed: int) -> Self:
        """Set 40% of the rows aside, to show the target with confidence.

        Every row is as likely to be held out, in the subsample or not, so that the test is fair.
        """
        local = _positions(self.local)
        folds = assign_folds(self.local.counts, self.local.blocks(), compared, FOLDS, seed)
        local_held_out = local[folds >= _FITTING_FOLDS]

        def held_out(index: Ints) -> Bools:
            by_fold = np.isin(index, local_held_out)
            return np.where(np.isin(index, local), by_fold, uniform(index, seed + 3) < HELD_OUT)

        def to_fit(index: Ints) -> Bools:
            return ~held_out(index)

        rows = sample.rows if self.n_drawn else self.local.rows
        unseen, others = rows_where(rows, held_out), rows_where(rows, to_fit)
        return replace(self, fitting=portion(self.local, to_fit), unseen=unseen, others=others)


def _inclusion(sample: Sample, amounts: Amounts, block: Block) -> Floats:
    """Each row's probability of being in the subsample.

    Half of the subsample goes by weight, a quarter by cost, and a quarter evenly to the cells. A
    uniform one would miss a rare group, and the few rows that decide whether a budget is kept.
    """
    rows = sample.counts.rows
    by_cell = block.cells @ (1 / np.maximum(rows, 1)) / block.weight / np.count_nonzero(rows)
    mean_cost = amounts.of(sample.encoder, Matrix.of(sample.profile.mean[None])).cost
    by_cost = amounts.of(sample.encoder, block.X).cost / mean_cost if mean_cost.all() else 1.0
    # A little short, so that the learners seldom subsample the subsample.
    size = 0.98 * max_sampled_rows(sample)
    return np.asarray(np.minimum(size * (block.weight * (2 + by_cost) + by_cell) / 4, 1))


def _subsample(inclusion: Callable[[Block], Floats], seed: int, block: Block) -> Block:
    return block.take(np.flatnonzero(uniform(block.index, seed) < inclusion(block)))


def _positions(local: Sample) -> Ints:
    """Where these rows stand in the user's input."""
    return np.concatenate([block.index for block in local.blocks()])
