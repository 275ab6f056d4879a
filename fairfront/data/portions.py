"""Some of a sample's rows as a sample of their own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fairfront.data.arrays import Bools, Ints
from fairfront.data.rows import LocalRows, Rows
from fairfront.data.sample import Block, Sample


def rows_where(rows: Rows[Block], wanted: Callable[[Ints], Bools]) -> Rows[Block]:
    """The rows whose positions in the input are wanted, with their weights unchanged."""
    return rows.derive(partial(_take, wanted))


def _take(wanted: Callable[[Ints], Bools], block: Block) -> Block:
    return block.take(np.flatnonzero(wanted(block.index)))


def portion(sample: Sample, wanted: Callable[[Ints], Bools]) -> Sample:
    """The wanted rows, in this process, with weights that sum to 1 again."""
    taken = [b for b in sample.rows.map(partial(_take, wanted)) if len(b.index)]
    total = sum(block.weight.sum() for block in taken)
    blocks = [
        replace(b, cells=b.cells / total, weight=b.weight / total, positive=b.positive / total)
        for b in taken
    ]
    share = np.sum([block.cells.sum(axis=0) for block in blocks], axis=0)
    counts = np.sum([(1 / block.weight) @ block.cells for block in blocks], axis=0)
    census = replace(sample.census, share=share, rows=counts)
    return replace(sample.with_rows(LocalRows(blocks)), census=census)
