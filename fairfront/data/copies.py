"""Find the columns that are copies of the group or of the label, exactly or but for a few rows.

A column is a copy if its values sort the rows into the same two sides as the classes do, where the
classes are the groups or the labels. One side may hold several values, such as "Mrs" and "Miss",
and several groups, such as all the women of an intersection. Rows are counted, not their weights,
so that a few heavy rows cannot make a copy by chance. A quantity whose values lie at two ends, such
as a group's probability, counts as having those two values.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairfront.data.columns import MISSING
from fairfront.data.encoding import Encoder
from fairfront.data.passes import Rows
from fairfront.linalg.basis import Profile
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix, Sparse

# The rows that may disagree, as a share of the smaller side. Of two equal sides that is 2.5% of all
# rows: more than typing errors spoil, and far less than an honest predictor of people gets wrong.
_MISMATCH = 0.05
_LEAST_ROWS = 5  # on each side, and for a value to count apart from the other rare ones
_LEAST_SPLITS = 1e7  # ways to deal the rows into such sides, so that luck does not find this one
# Numbers with more values are a quantity, such as an age, of which only being zero or blank counts.
_MOST_CODES = 12
_FIRST_ROWS = 128  # which show cheaply that most quantities are not codes


class Copies(NamedTuple):
    """The positions of the columns that copy the label, and of those that copy the group."""

    of_label: list[int]
    of_group: list[int]


class _Counts(NamedTuple):
    """Rows by class: in all, where each feature is not zero, and at each value of a code.

    ``by_third`` counts a quantity's rows in each third of its range.
    """

    total: Floats
    nonzero: Floats
    by_value: dict[int, pd.DataFrame]
    by_third: dict[int, Floats]

    def merge(self, other: "_Counts") -> "_Counts":
        both = self.by_value.keys() & other.by_value.keys()
        sums = {k: self.by_value[k].add(other.by_value[k], fill_value=0) for k in both}
        codes = {k: table for k, table in sums.items() if len(table) <= _MOST_CODES}
        thirds = {k: table + other.by_third[k] for k, table in self.by_third.items()}
        return _Counts(self.total + other.total, self.nonzero + other.nonzero, codes, thirds)


def find_copies(
    rows: Rows[tuple[Matrix, Sparse]], attributes: list[Ints], encoder: Encoder, profile: Profile
) -> Copies:
    """Search every column, in one pass.

    Each part of ``rows`` holds the features, and each row's share in each class: the two labels,
    and then the groups. ``attributes`` gives the classes of each attribute's known groups.
    """
    numbers = np.flatnonzero((~profile.two_valued & (profile.filled > 0.5))[: len(encoder.owners)])
    counts = rows.fold(partial(_count, numbers, profile), _Counts.merge)
    copies = Copies([], [])
    # scikit-learn's checks fit a classifier to arrays whose labels lie in clusters far apart.
    for position, table in _tables(counts, encoder, at_ends=encoder.named):
        if position not in copies.of_label and _is_copy(table[:, :2]):
            copies.of_label.append(position)
    for position, table in _tables(counts, encoder, at_ends=True):
        if position not in copies.of_group and any(_is_copy(table[:, k]) for k in attributes):
            copies.of_group.append(position)
    return copies


def _count(numbers: Ints, profile: Profile, part: tuple[Matrix, Sparse]) -> _Counts:
    """Count one part's rows. ``numbers`` are the features that may be codes."""
    X, classes = part
    across = classes.T.tocsr()
    # Of only two values the lower counts as zero, so that a standardised flag is still a flag.
    zeros = np.where(profile.two_valued, profile.low, 0)
    total, zero = across.sum(axis=1), X.dense == zeros[X.dense_at]
    nonzero = np.tile(total, (X.width, 1))
    some = zero.any(axis=0)  # most quantities are never zero, and need no product
    nonzero[X.dense_at[some]] -= (across @ zero[:, some]).T
    nonzero[X.sparse_at] = (across @ (X.sparse != 0)).toarray().T
    first, by_value, by_third = X.take(slice(_FIRST_ROWS)).toarray(), {}, {}
    for k in numbers.tolist():
        feature, (low, high) = _feature(X, k), (profile.low[k], profile.high[k])
        above = np.column_stack([feature > low * (1 - t) + high * t for t in (1 / 3, 2 / 3)])
        by_third[k] = -np.diff((across @ above).T, axis=0, prepend=[total], append=0)
        if len(set(first[:, k].tolist())) <= _MOST_CODES:
            codes, values = pd.factorize(feature)
            if len(values) <= _MOST_CODES:
                by_value[k] = pd.DataFrame((across @ np.eye(len(values))[codes]).T, values)
    return _Counts(total, nonzero, by_value, by_third)


def _feature(X: Matrix, k: int) -> Floats:
    if k in X.dense_at:
        return np.asarray(X.dense[:, np.argmax(X.dense_at == k)])
    return np.asarray(X.sparse @ (X.sparse_at == k))


def _tables(counts: _Counts, encoder: Encoder, at_ends: bool) -> Iterator[tuple[int, Floats]]:
    """Yield each column's tables of values by classes. Blanks count once as a value, once not.

    With ``at_ends``, a quantity whose values lie at two ends counts as having two.
    """
    owners = encoder.owners
    for position, column in enumerate(encoder.columns):
        features = np.flatnonzero(owners == position)
        nonzero = counts.nonzero[features]
        if column.levels is not None:
            # Of two levels only the second is a feature.
            table = np.vstack([nonzero, counts.total - nonzero.sum(axis=0)])
            blank = np.array([name.endswith(f"={MISSING}") for name in column.features] + [False])
        elif (by_value := counts.by_value.get(features[0])) is not None:
            table = by_value.to_numpy()
            blank = (by_value.index == column.average[0]) & column.flags_missing
        else:
            yield from ((position, np.array([row, counts.total - row])) for row in nonzero)
            thirds = counts.by_third.get(features[0]) if at_ends else None
            if thirds is not None and thirds[1].sum() <= _MISMATCH * thirds[::2].sum(axis=1).min():
                yield position, thirds
            continue
        yield position, table
        if blank.any():
            yield position, table[~blank]


def _is_copy(table: Floats) -> bool:
    """Whether a table of values by classes falls into two blocks, but for a few rows."""
    rare = table.sum(axis=1) < _LEAST_ROWS
    table = np.vstack([table[~rare], table[rare].sum(axis=0)])
    by_class, n = table.sum(axis=0), table.sum()
    # Each value proposes one side: the classes in which it is commoner than among everyone.
    sides: Bools = table * n > np.outer(table.sum(axis=1), by_class)
    inside, outside = table @ sides.T, table @ ~sides.T
    smaller = np.minimum(inside.sum(axis=0), outside.sum(axis=0))
    close = np.minimum(inside, outside).sum(axis=0) <= _MISMATCH * smaller
    rows = round(smaller[close].max(initial=0))
    # Past 30 rows on a side there are always enough ways, and they would be slow to count.
    return rows >= _LEAST_ROWS and math.comb(round(n), min(rows, 30)) >= _LEAST_SPLITS
