"""Some of a sample's rows. They are drawn by position, so the partitioning changes no draw."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from fairfront.data.arrays import Bools, Floats, Ints
from fairfront.data.rows import LocalRows, Rows
from fairfront.data.sample import Block, Sample

MOST_ROWS = 200_000
_MOST_NUMBERS = 20_000_000


def uniform(index: Ints, seed: int) -> Floats:
    """A number in [0, 1) for each position."""
    salt = np.random.default_rng(seed).integers(2**62)
    return np.asarray((pd.util.hash_array(index + salt) >> 11) / 2.0**53)


def draw_size(sample: Sample) -> float:
    """The most rows to bring into this process."""
    return min(MOST_ROWS, _MOST_NUMBERS / max(float(sample.profile.filled.sum()), 1.0))


def draw_rows(sample: Sample, seed: int, most: float = np.inf, least_in_cell: float = 200) -> Block:
    """One block in this process: all the rows, or a draw from very many.

    Small cells give more than their share, and weights make up for the rows that were not drawn.
    """
    counts = sample.census.rows
    share = min(draw_size(sample), most) / round(counts.sum())
    chances = np.minimum(np.maximum(share, least_in_cell / np.maximum(counts, 1)), 1)
    return Block.stack(*sample.checked_map(partial(_draw, chances, seed)))


def _draw(chances: Floats, seed: int, block: Block) -> Block:
    if (chances == 1).all():
        return block
    chance = block.cells @ chances / block.weight
    rows = np.flatnonzero(uniform(block.index, seed) < chance)
    return block.take(rows).reweighted(1 / chance[rows])


def rows_where(rows: Rows[Block], wanted: Callable[[Ints], Bools]) -> Rows[Block]:
    """The rows whose positions in the input are wanted, with their weights unchanged."""
    return rows.derive(partial(_take, wanted))


def _take(wanted: Callable[[Ints], Bools], block: Block) -> Block:
    return block.take(np.flatnonzero(wanted(block.index)))


def portion(sample: Sample, wanted: Callable[[Ints], Bools]) -> Sample:
    """The wanted rows, in this process."""
    return as_sample(sample, sample.checked_map(partial(_take, wanted)))


def as_sample(whole: Sample, taken: list[Block]) -> Sample:
    """Some of its rows as a sample of their own, with weights that sum to 1 again."""
    total = sum(block.weight.sum() for block in taken)
    blocks = [block.reweighted(1 / total) for block in taken if len(block.index)]
    share = np.sum([block.cells.sum(axis=0) for block in blocks], axis=0)
    counts = np.sum([(1 / block.weight) @ block.cells for block in blocks], axis=0)
    census = replace(whole.census, share=share, rows=counts)
    return replace(whole.with_rows(LocalRows(blocks)), census=census)
