"""Random samples and folds of the rows. They go by position, so partitioning changes neither.

Every sample is made by :func:`sample_block`, and every set of folds by :func:`stratified_folds`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse as sp

from fairfront.data.cohorts import EVERYONE, Cohort, GroupCounts, over_positives
from fairfront.data.containers import as_column, check_aligned, factorize, refuse
from fairfront.data.passes import LocalRows, Rows, add
from fairfront.data.sample import Block, Sample, outcome_moments, range_and_spread
from fairfront.errors import InputError, Message, check_whole
from fairfront.linalg.matrix import Bools, Floats, Ints, Sparse

# The most rows, and the most stored entries, that a learner is given in this process.
MOST_ROWS = 200_000
_MOST_NUMBERS = 20_000_000

# The same for the much smaller sample on which starting points are screened.
_SUBSAMPLE_ROWS = 40_000
_SUBSAMPLE_NUMBERS = 2_000_000


def uniform(index: Ints, seed: int) -> Floats:
    """Return a random number in [0, 1) for each position, which depends on no other position.

    This stream is part of the saved format and must not change: see :func:`assign_folds`.
    """
    salt = np.random.default_rng(seed).integers(2**62)
    return np.asarray((pd.util.hash_array(index + salt) >> 11) / 2.0**53)


def sample_block(block: Block, probability: Floats, random: Floats) -> Block:
    """Keep each row with its probability, and divide its weight by that to keep sums unbiased.

    A row is kept if its number in ``random``, such as :func:`uniform` gives, is below its
    ``probability``. Both have one entry for each row of the block.
    """
    rows = np.flatnonzero(random < probability)
    return block.take(rows).reweighted(1 / probability[rows])


def stratified_folds(strata: NDArray[Any], n_folds: int, shuffled: Ints) -> Ints:
    """Return each row's fold, dealing the rows out like cards, one stratum after another.

    ``strata`` holds a value for each row, and ``shuffled`` is a random order of the rows. One deal
    through all the strata keeps both the strata and the folds even to within a row.
    """
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    return np.argsort(order) % n_folds


def max_sampled_rows(sample: Sample) -> float:
    """The most rows to bring into this process."""
    return min(MOST_ROWS, _MOST_NUMBERS / max(float(sample.profile.filled.sum()), 1.0))


def sample_rows(
    sample: Sample, seed: int, most: float = np.inf, least_in_cell: float = 200
) -> Block:
    """Return one block in this process: all the rows, or a weighted sample of very many.

    About ``most`` rows are taken, and small cells give about ``least_in_cell`` even if that is more
    than their share. The random stream is part of the saved format and must not change: see
    :func:`assign_folds`.
    """
    counts = sample.counts.rows
    share = min(max_sampled_rows(sample), most) / round(counts.sum())
    by_cell = np.minimum(np.maximum(share, least_in_cell / np.maximum(counts, 1)), 1)

    def sampled(block: Block) -> Block:
        if (by_cell == 1).all():
            return block
        return sample_block(block, block.cells @ by_cell / block.weight, uniform(block.index, seed))

    return Block.stack(*sample.checked_map(sampled))


def as_sample(whole: Sample, taken: list[Block]) -> Sample:
    """Make blocks taken from ``whole`` a sample of their own, with weights that sum to 1 again."""
    total = sum(block.weight.sum() for block in taken)
    blocks = [block.reweighted(1 / total) for block in taken if len(block.index)]
    with_products = bool(whole.counts.products.size)
    share, rows, products = reduce(add, (block.cell_sizes(with_products) for block in blocks))
    counts = replace(whole.counts, share=share, rows=rows, products=products)
    if counts.continuous:
        moments = (outcome_moments(block.outcomes, block.weight) for block in blocks)
        counts = replace(counts, spread=range_and_spread(reduce(list.__add__, moments))[1])
    return replace(whole.with_rows(LocalRows(blocks)), counts=counts)


def subsample(rows: Rows[Block], counts: GroupCounts, width: int) -> Rows[Block] | None:
    """A tenth of the rows at most, reweighted to the cells' true shares; None if one is missed."""
    size = min(_SUBSAMPLE_ROWS, _SUBSAMPLE_NUMBERS / max(width, 1), counts.n_rows / 10)
    rate = size / counts.n_rows

    def sampled(block: Block) -> Block:
        random = pd.util.hash_array(block.index) / 2.0**64
        return sample_block(block, np.full(len(random), rate), random)

    block = rows.fold(sampled, Block.stack)
    sums = block.cells.sum(axis=0)
    if ((sums == 0) & (counts.share > 0)).any():
        return None
    cells = sp.csr_array(block.cells * (counts.share / np.where(sums > 0, sums, 1)))
    weight, positive = cells.sum(axis=1), over_positives(cells.T)
    return LocalRows([Block(block.X, cells, weight, positive, block.index)])


class Split(NamedTuple):
    """Masks over the input's rows."""

    train: Bools
    test: Bools


def check_seed(seed: object) -> None:
    check_whole("seed", seed, "Pass a whole number, 0 or more.", 0)


def make_folds(
    sample: Sample,
    compared: Sequence[Cohort],
    n_folds: int,
    seed: int,
    clusters: Ints | None = None,
) -> Ints:
    """Each input row's fold, as :func:`assign_folds` gives it; −1 for a row of weight zero.

    Each of the ``compared`` cohorts needs a row for every fold, in expectation if it is estimated.
    """
    check_fold_sizes(sample.counts, compared, n_folds)
    counts, blocks = sample.counts, sample.blocks()
    folds = np.full(counts.n_rows, -1, dtype=np.intp)
    index = np.concatenate([block.index for block in blocks])
    folds[index] = assign_folds(counts, blocks, n_folds, seed, clusters)
    return folds


def assign_folds(
    counts: GroupCounts, blocks: list[Block], n_folds: int, seed: int, clusters: Ints | None = None
) -> Ints:
    """The fold of each of these blocks' rows, stratified by group and label.

    With group probabilities, a row is dealt with the group in which it weighs most. The rows of one
    of the ``clusters`` go where its first row is dealt.

    A saved boosted model holds only a seed, from which its rows and folds are made again. So the
    random streams of this function, :func:`sample_rows` and :func:`uniform` are part of the saved
    format, and must not change.
    """
    share, cells = counts.share, [block.cells for block in blocks]
    if counts.continuous:
        # By group alone, so that the outcome's sign and unit change no fold.
        groups = sp.csr_array(counts.members(EVERYONE).T)
        share, cells = share @ groups, [part @ groups for part in cells]
    cell = np.concatenate([_heaviest(part, 1 / np.where(share > 0, share, 1)) for part in cells])
    index = np.concatenate([block.index for block in blocks])
    unit = index if clusters is None else clusters[index]
    _, first, cluster = np.unique(unit, return_index=True, return_inverse=True)
    if len(first) < n_folds:
        text = "{groups} has {count} distinct value(s), and {n} folds need at least {n}."
        raise InputError(text, count=len(first), n=n_folds)
    shuffled = np.random.default_rng(seed).permutation(len(first))
    return stratified_folds(cell[first], n_folds, shuffled)[cluster]


def read_clusters(groups: Any, people: dict[str, Any]) -> Ints:
    """A number for each distinct value of ``groups``, which lines up with the other inputs."""
    column = as_column(groups, "groups")
    check_aligned(people | {"groups": groups}, people | {"groups": column})
    codes, _ = factorize(column, "groups")
    refuse(codes < 0, "groups is missing", "Give each such row a value of its own.")
    return np.asarray(codes)


def read_splits(cv: Any, X: Any, y: Any, groups: Any, clusters: Ints | None) -> list[Split]:
    """Return the splits of a scikit-learn splitter, or of a list of pairs of positions."""
    rows, splits = np.arange(len(y)), []
    try:
        for train, test in cv.split(X, y, groups) if hasattr(cv, "split") else cv:
            splits.append(Split(np.isin(rows, rows[train]), np.isin(rows, rows[test])))
    except (ValueError, TypeError, IndexError) as error:
        text = (
            "{cv} could not split the rows ({why}). Pass a number of folds, a scikit-learn "
            "splitter, or pairs of training and test positions."
        )
        raise InputError(text, why=str(error)) from error
    who, what = (rows, "a row") if clusters is None else (clusters, "rows of one of the groups")
    for k, split in enumerate(splits):
        if np.isin(who[split.test], who[split.train]).any():
            text = "Split {k} of {cv} has {what} on both sides. Use a splitter such as GroupKFold."
            raise InputError(text, k=k + 1, what=what)
    return splits


def _heaviest(cells: Sparse, per_share: Floats) -> Ints:
    """Each row's largest cell. SciPy's sparse argmax loops over the rows in Python."""
    row = np.repeat(np.arange(cells.shape[0]), np.diff(cells.indptr))
    order = np.lexsort((-cells.data * per_share[cells.indices], row))
    return np.asarray(cells.indices[order[cells.indptr[:-1]]])


def check_fold_sizes(counts: GroupCounts, compared: Sequence[Cohort], n_folds: int) -> None:
    """Refuse folds if a compared cell, or a label, has fewer rows than there are folds."""
    rows = dict(zip(counts.groups, counts.by_label(counts.rows), strict=True))
    cells = [
        (rows[group][list(labels)].sum(), Message("Group {group!r} of {A}", group=group), labels)
        for group, labels in compared
    ]
    cells += [(counts.label_rows[y], Message("The sample"), (y,)) for y in (0, 1)]
    count, who, stratum = min(cells, key=lambda cell: round(cell[0], 6))
    if round(count, 6) < n_folds:
        wanted = " or ".join(repr(counts.labels[y]) for y in stratum)
        has = "too few rows" if counts.continuous else "{count:.4g} row(s) with {y} = {wanted}"
        text = "{who} has " + has + ", and {n} folds need at least {n}. Add rows, or merge groups."
        raise InputError(text, who=who, count=count, wanted=wanted, n=n_folds)
