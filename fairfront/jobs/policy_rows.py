"""Which rows a policy is fitted on, and which give its figures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from fairfront.data.arrays import Bools, Floats, Ints, Matrix
from fairfront.data.drawing import as_sample, draw_size, portion, rows_where, uniform
from fairfront.data.folds import deal_rows
from fairfront.data.rows import LocalRows, Rows
from fairfront.data.sample import Block, Sample
from fairfront.hypotheses.decisions.terms import Amounts

# With ``confidence``, three of five folds fit the scores and two are held out.
FOLDS, _FITTING_FOLDS = 5, 3
HELD_OUT = 1 - _FITTING_FOLDS / FOLDS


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
        if round(sample.census.rows.sum()) <= draw_size(sample):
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
        folds = deal_rows(self.local.census, self.local.blocks(), strata, FOLDS, seed)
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
    rows = sample.census.rows
    by_cell = block.cells @ (1 / np.maximum(rows, 1)) / block.weight / np.count_nonzero(rows)
    by_cost = amounts.of(sample.encoder, block.X).cost / mean_cost if np.all(mean_cost) else 1.0
    # A little short, so that the learners seldom draw again from the draw.
    size = 0.98 * draw_size(sample)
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
