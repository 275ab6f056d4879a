"""Folds for judging a model on rows that it was not fitted on."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fairfront.data.arrays import Bools, Floats, Ints, Sparse
from fairfront.data.containers import as_column, check_aligned, factorize, refuse
from fairfront.data.sample import Block, Census, Sample
from fairfront.errors import InputError, unusable
from fairfront.messages import Message


class Split(NamedTuple):
    """Masks over the input's rows."""

    train: Bools
    test: Bools


def check_seed(seed: object) -> None:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or int(seed) < 0:
        raise unusable("seed", seed, "Pass a whole number, 0 or more.")


def make_folds(
    sample: Sample,
    strata: Sequence[tuple[int, ...]],
    n_folds: int,
    seed: int,
    clusters: Ints | None = None,
) -> Ints:
    """Each input row's fold, as :func:`deal_rows` gives it; −1 for a row of weight zero."""
    census, blocks = sample.census, sample.blocks()
    folds = np.full(census.n_rows, -1, dtype=np.intp)
    index = np.concatenate([block.index for block in blocks])
    folds[index] = deal_rows(census, blocks, strata, n_folds, seed, clusters)
    return folds


def deal_rows(
    census: Census,
    blocks: Sequence[Block],
    strata: Sequence[tuple[int, ...]],
    n_folds: int,
    seed: int,
    clusters: Ints | None = None,
) -> Ints:
    """The fold of each of these blocks' rows, stratified by group and label.

    ``strata`` holds the sets of labels among whom groups are compared, as ``Gaps.strata`` does.
    Each such cell needs a row for every fold. With group probabilities its rows are counted in
    expectation, and a row is dealt with the group in which it weighs most. The rows of one of
    the ``clusters`` go where its first row is dealt.
    """
    _check_cells(census, strata, n_folds)
    per_share = 1 / np.where(census.share > 0, census.share, 1)
    cell = np.concatenate([_heaviest(block.cells, per_share) for block in blocks])
    index = np.concatenate([block.index for block in blocks])
    own = index if clusters is None else clusters[index]
    _, first, cluster = np.unique(own, return_index=True, return_inverse=True)
    if len(first) < n_folds:
        text = "{groups} has {count} distinct value(s), and {n} folds need at least {n}."
        raise InputError(text, count=len(first), n=n_folds)
    shuffled = np.random.default_rng(seed).permutation(len(first))
    # One deal through all the cells keeps both the cells and the folds even to within a row.
    order = shuffled[np.argsort(cell[first][shuffled], kind="stable")]
    return np.asarray(np.argsort(order) % n_folds)[cluster]


def read_clusters(groups: Any, people: dict[str, Any]) -> Ints:
    """A number for each distinct value of ``groups``, which lines up with the other inputs."""
    column = as_column(groups, "groups")
    check_aligned(people | {"groups": groups}, people | {"groups": column})
    codes, _ = factorize(column, "groups")
    refuse(codes < 0, "groups is missing", "Give each such row a value of its own.")
    return np.asarray(codes)


def read_splits(cv: Any, X: Any, y: Any, groups: Any, clusters: Ints | None) -> list[Split]:
    """Those of a scikit-learn splitter, or of a list of pairs of positions."""
    rows, splits = np.arange(len(y)), []
    try:
        for train, test in cv.split(X, y, groups) if hasattr(cv, "split") else cv:
            splits.append(Split(np.isin(rows, rows[train]), np.isin(rows, rows[test])))
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            "{cv} could not split the rows ({why}). Pass a number of folds, a scikit-learn "
            "splitter, or pairs of training and test positions.",
            why=str(error),
        ) from error
    who, what = (rows, "a row") if clusters is None else (clusters, "rows of one of the groups")
    for k, split in enumerate(splits):
        if np.isin(who[split.test], who[split.train]).any():
            raise InputError(
                "Split {k} of {cv} has {what} on both sides. Use a splitter that keeps them "
                "apart, such as GroupKFold.",
                k=k + 1,
                what=what,
            )
    return splits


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
