"""Folds for judging a model on rows that it was not fitted on."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

from fairfront.data.arrays import Floats, Ints, Sparse
from fairfront.data.sample import Census, Sample
from fairfront.errors import InputError, unusable
from fairfront.messages import Message


def check_folding(n_folds: object, seed: object) -> None:
    if not isinstance(n_folds, Integral) or int(n_folds) < 2:
        raise unusable("cv", n_folds, "Pass a whole number of folds, 2 or more.")
    if isinstance(seed, bool) or not isinstance(seed, Integral) or int(seed) < 0:
        raise unusable("seed", seed, "Pass a whole number, 0 or more.")


def make_folds(sample: Sample, strata: Sequence[tuple[int, ...]], n_folds: int, seed: int) -> Ints:
    """Each input row's fold, stratified by group and label; −1 for a row of weight zero.

    ``strata`` holds the sets of labels among whom groups are compared, as ``Gaps.strata`` does.
    Each such cell needs a row for every fold. With group probabilities its rows are counted in
    expectation, and a row is dealt with the group in which it weighs most.
    """
    census = sample.census
    _check_cells(census, strata, n_folds)
    blocks = sample.blocks()
    per_share = 1 / np.where(census.share > 0, census.share, 1)
    cell = np.concatenate([_heaviest(block.cells, per_share) for block in blocks])
    index = np.concatenate([block.index for block in blocks])
    shuffled = np.random.default_rng(seed).permutation(len(index))
    # One deal through all the cells keeps both the cells and the folds even to within a row.
    order = shuffled[np.argsort(cell[shuffled], kind="stable")]
    folds = np.full(census.n_rows, -1, dtype=np.intp)
    folds[index[order]] = np.arange(len(index)) % n_folds
    return folds


def _heaviest(cells: Sparse, per_share: Floats) -> Ints:
    """Each row's largest cell. SciPy's sparse argmax loops over the rows in Python."""
    row = np.repeat(np.arange(cells.shape[0]), np.diff(cells.indptr))
    order = np.lexsort((-cells.data * per_share[cells.indices], row))
    return np.asarray(cells.indices[order[cells.indptr[:-1]]])


def _check_cells(census: Census, strata: Sequence[tuple[int, ...]], n_folds: int) -> None:
    rows = census.rows.reshape(-1, 2)
    cells = [
        (rows[g, list(stratum)].sum(), Message("Group {group!r} of {A}", group=group), stratum)
        for stratum in strata
        for g, group in enumerate(census.groups)
    ]
    cells += [(rows[:, y].sum(), Message("The sample"), (y,)) for y in (0, 1)]
    count, who, stratum = min(cells, key=lambda cell: round(cell[0], 6))
    if round(count, 6) < n_folds:
        wanted = " or ".join(repr(census.labels[y]) for y in stratum)
        raise InputError(
            "{who} has {count:.4g} row(s) with {y} = {wanted}, and {n} folds need at least {n}. "
            "Add rows, or merge small groups.",
            who=who,
            count=count,
            wanted=wanted,
            n=n_folds,
        )
