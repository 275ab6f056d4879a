"""Some of a sample's rows as a sample of their own, and new rows read as a sample's were."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Bools, Ints
from fairfront.data.containers import listing
from fairfront.data.encoding import Encoder
from fairfront.data.parts import Part, checked_parts
from fairfront.data.rows import LocalRows, Rows
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError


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


def read_like(sample: Sample, X: Any, A: Any, y: Any) -> Rows[Block]:
    """New rows in the sample's features, groups and labels. Each has weight 1."""
    return checked_parts(X, A, y, None).derive(partial(_like, sample.encoder, sample.census.labels))


def _like(encoder: Encoder, labels: tuple[Any, Any], part: Part) -> Block:
    if unknown := [label for label in part.labels if label not in labels]:
        raise InputError(
            "y holds {unknown}, and the training rows {known}. Code both alike.",
            unknown=listing(unknown),
            known=listing(labels),
        )
    shares = part.A.among(encoder.groups)
    y = np.array([label == labels[1] for label in part.labels], dtype=bool)[part.y]
    cell = 2 * shares.indices + np.repeat(y, np.diff(shares.indptr))
    cells = sp.csr_array((shares.data, cell, shares.indptr), (len(y), 2 * len(encoder.groups)))
    return Block(encoder.transform(part.X), cells, part.weight, part.weight * y, part.index)
