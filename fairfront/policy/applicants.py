"""The rows as the search for a policy reads them, and what rules do on them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse as sp

from fairfront.data.passes import LocalRows, Rows, summed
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
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import Amounts, Prices, Stakes

# With ``confidence``, three of five folds fit the scores and two are held out.
FOLDS, _FITTING_FOLDS = 5, 3
HELD_OUT = 1 - _FITTING_FOLDS / FOLDS


@dataclass(frozen=True, eq=False)
class Applicants:
    """Rows with their mapped features and stakes. ``chance`` is the estimate of ``P(y = 1)``."""

    X: Matrix
    stakes: Stakes
    chance: Floats
    cells: Sparse
    weight: Floats
    positive: Floats

    @classmethod
    def of(
        cls,
        blocks: Sequence[Block],
        chance: LinearModel,
        amounts: Amounts,
        mapped: Callable[[Block], Matrix] | None = None,
    ) -> Self:
        """``mapped`` replaces the feature map of ``chance``."""
        inputs = chance.inputs
        X = Matrix.stack([mapped(b) if mapped else inputs.features.transform(b.X) for b in blocks])
        parts = [vars(amounts.of(inputs.encoder, block.X)) for block in blocks]
        stakes = {
            name: np.concatenate([part[name] for part in parts]) if isinstance(own, str) else own
            for name, own in vars(amounts).items()
        }
        return cls(
            X,
            Stakes(**stakes),
            chance.score_mapped(X),
            sp.vstack([block.cells for block in blocks], format="csr"),
            np.concatenate([block.weight for block in blocks]),
            np.concatenate([block.positive for block in blocks]),
        )

    @cached_property
    def worth(self) -> Floats:
        """The expected payoff of approving each row."""
        return self.stakes.worth(self.chance)

    @cached_property
    def cost(self) -> Floats:
        return np.broadcast_to(self.stakes.cost, self.weight.shape)

    @cached_property
    def across(self) -> Sparse:
        """Cells by rows."""
        return self.cells.T.tocsr()

    @cached_property
    def ledger(self) -> Floats:
        """Each row's part in the value, in the value by real labels, and in the spending."""
        realised = self.stakes.worth(self.positive / self.weight)
        return np.array([self.worth, realised, self.cost]) * self.weight


class RuleFamily:
    """Rules indexed by the prices of the selection's linear program.

    Attributes
    ----------
    chance : LinearModel
        The estimate of ``P(y = 1 | x)`` by which every rule is valued. All share its inputs.
    prices_cost : bool
        Whether a rule can charge each row for its cost. If not, a budget only moves the cut-off.
    margin_unit : float
        The payoff that one unit of a rule's margin stands for.
    out_of_fold : callable, optional
        The training rows' mapped features from learners that did not see them.
    given_score : str, optional
        The column that is taken as the chance, with no fit to the labels.
    """

    chance: LinearModel
    prices_cost = True
    margin_unit = 1.0
    out_of_fold: Callable[[Block], Matrix] | None = None
    given_score: str | None = None
    notes: tuple[Note, ...] = ()

    def rule(self, prices: Prices) -> DecisionModel:
        raise NotImplementedError

    def scores(self, multipliers: Floats, rows: Applicants) -> Floats:
        """The margins in units of payoff, before any price on approvals or spending."""
        return self.margin_unit * self.rule(Prices(multipliers)).margin_mapped(rows.X, rows.stakes)

    def contrasts(self, rows: Applicants) -> Floats:
        """Rows by rates: what a unit of each multiplier takes off a score, if no limit binds."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Weighted sums by cell. The first rule is the baseline.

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
        across = rows.across
        squares = [_products(rows, np.ones(len(rows.weight)))]
        approved, gained, ledger, declined = [], [], [], None
        for decided in decisions:
            chosen = decided.astype(np.float64)
            declined = 1 - chosen if declined is None else declined
            approved.append(across @ chosen)
            gained.append(across @ (chosen * declined))
            ledger.append(rows.ledger @ chosen)
            if variances:
                squares.append(_products(rows, chosen))
        sums = map(np.array, (approved, gained, ledger, squares))
        return cls(across.sum(axis=1), across @ (1 / rows.weight), *sums)

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def gaps(self, like: Gaps) -> Gaps:
        """The same notion and groups, among these rows."""
        share, n_rows = self.weight / self.weight.sum(), round(self.rows.sum())
        return Gaps.checked(
            like.notion, replace(like.counts, share=share, rows=self.rows, n_rows=n_rows)
        )

    def means(self, k: int, gaps: Gaps) -> Means:
        """One rule's rates, with their covariance."""
        return Moments(self.weight, self.approved[k], self.squares[[0, k + 1, k + 1]]).means(
            gaps.members
        )


def _products(rows: Applicants, chosen: Floats) -> Floats:
    if rows.cells.nnz == len(chosen):  # each row is in one cell
        return np.diag(rows.across @ (rows.weight * chosen))
    return np.asarray((rows.across @ scale_rows(rows.cells, chosen)).toarray())


def outcomes_on(tables: Iterable[Rows[Applicants]], rules: Sequence[DecisionModel]) -> Outcomes:
    """One pass, in which the rules share each part's mapped features."""
    return summed(tables, partial(_of_part, rules))


def _of_part(rules: Sequence[DecisionModel], rows: Applicants) -> Outcomes:
    decisions = (rule.margin_mapped(rows.X, rows.stakes) > 0 for rule in rules)
    return Outcomes.of(decisions, rows, variances=True)


@dataclass(frozen=True)
class PolicyRows:
    """The parts that a sample's rows play.

    Attributes
    ----------
    local : Sample
        In this process: all the rows, or a draw whose weights make up for the rest.
    fitting : Sample
        The local rows that the scores and the path are fitted on.
    unseen, others : Rows, optional
        Rows that fitted nothing, and all the rest, with their own weights. There are none if
        every row is fitted on.
    n_drawn : int
        0 if every row is local.
    """

    local: Sample
    fitting: Sample
    unseen: Rows[Block] | None = None
    others: Rows[Block] | None = None
    n_drawn: int = 0

    @classmethod
    def of(cls, sample: Sample, amounts: Amounts, seed: int) -> Self:
        if sample.rows.in_memory:
            return cls(sample, sample)
        if round(sample.counts.rows.sum()) <= max_sampled_rows(sample):
            local = portion(sample, partial(np.ones_like, dtype=bool))
            return cls(local, local)
        mean_cost = amounts.of(sample.encoder, Matrix.of(sample.profile.mean[None])).cost
        chances = partial(_chances, replace(sample, rows=LocalRows([])), amounts, mean_cost)
        drawn = sample.checked_map(partial(_drawn, chances, seed + 2))
        local = as_sample(sample, [block.reweighted(1 / chances(block)) for block in drawn])
        index = _positions(local)
        unseen = rows_where(sample.rows, partial(np.isin, test_elements=index, invert=True))
        return cls(local, local, unseen, LocalRows([Block.stack(*drawn)]), len(index))

    def holding_out(self, sample: Sample, strata: tuple[tuple[int, ...], ...], seed: int) -> Self:
        """Every row has the same chance to be held out, drawn or not, so that the test is fair."""
        index = _positions(self.local)
        folds = assign_folds(self.local.counts, self.local.blocks(), strata, FOLDS, seed)
        held = partial(_is_held_out, index, index[folds >= _FITTING_FOLDS], seed)
        rows = sample.rows if self.n_drawn else self.local.rows
        return replace(
            self,
            fitting=portion(self.local, partial(_is_not, held)),
            unseen=rows_where(rows, held),
            others=rows_where(rows, partial(_is_not, held)),
        )


def _chances(sample: Sample, amounts: Amounts, mean_cost: Floats | float, block: Block) -> Floats:
    """Half of the draw goes by weight, a quarter by cost, and a quarter evenly to the cells.

    An even draw would miss a rare group, and the few rows that decide whether a budget is kept.
    """
    rows = sample.counts.rows
    by_cell = block.cells @ (1 / np.maximum(rows, 1)) / block.weight / np.count_nonzero(rows)
    by_cost = amounts.of(sample.encoder, block.X).cost / mean_cost if np.all(mean_cost) else 1.0
    # A little short, so that the learners seldom draw again from the draw.
    size = 0.98 * max_sampled_rows(sample)
    return np.asarray(np.minimum(size * (block.weight * (2 + by_cost) + by_cell) / 4, 1))


def _drawn(chances: Callable[[Block], Floats], seed: int, block: Block) -> Block:
    return block.take(np.flatnonzero(uniform(block.index, seed) < chances(block)))


def _positions(local: Sample) -> Ints:
    return np.concatenate([block.index for block in local.blocks()])


def _is_held_out(local: Ints, dealt_out: Ints, seed: int, index: Ints) -> Bools:
    by_chance = uniform(index, seed + 3) < HELD_OUT
    return np.where(np.isin(index, local), np.isin(index, dealt_out), by_chance)


def _is_not(wanted: Callable[[Ints], Bools], index: Ints) -> Bools:
    return ~wanted(index)
