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

from fairfront.data.cohorts import EVERYONE, GroupCounts, is_known
from fairfront.data.columns import MISSING
from fairfront.data.encoding import Encoder
from fairfront.data.passes import Rows
from fairfront.linalg.basis import Profile
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix, Sparse

# Some rows' features, their shares in the cells, and their outcomes.
_Part = tuple[Matrix, Sparse, Floats]

# The rows that may disagree, as a share of the smaller side. Of two equal sides that is 2.5% of all
# rows: more than typing errors spoil, and far less than an honest predictor of people gets wrong.
_MISMATCH = 0.05
_LEAST_ROWS = 5  # on each side, and for a value to count apart from the other rare ones
_LEAST_SPLITS = 1e7  # ways to deal the rows into such sides, so that luck does not find this one
# Numbers with more values are a quantity, such as an age, of which only being zero or blank counts.
_MOST_CODES = 12
_PLACES = 6  # of a count that was summed from shares, whose rounding must not move it past a limit
_FIRST_ROWS = 128  # which show cheaply that most quantities are not codes
_DRAWN = 8  # one row in so many shows that most quantities do not lie at two ends
# Of each part, so many rows show whether a column is in the order of a continuous outcome.
_ORDERED_ROWS = 200
_ORDERED_VALUES = 20  # with fewer values in that order, the column may be an honest grade


class Copies(NamedTuple):
    """The positions of the columns that copy the label, and of those that copy the group."""

    of_label: list[int]
    of_group: list[int]


class _Counts(NamedTuple):
    """Rows by cell: in all, where each feature is zero, and at each value of a code.

    ``above`` counts a quantity's rows beyond one third of its range, and beyond two.
    """

    total: Floats
    zero: Floats
    above: Floats
    by_value: dict[int, pd.DataFrame]

    def merge(self, other: "_Counts") -> "_Counts":
        both = self.by_value.keys() & other.by_value.keys()
        sums = {k: self.by_value[k].add(other.by_value[k], fill_value=0) for k in both}
        codes = {k: table for k, table in sums.items() if len(table) <= _MOST_CODES}
        return _Counts(
            self.total + other.total, self.zero + other.zero, self.above + other.above, codes
        )


def find_copies(
    rows: Rows[_Part], people: GroupCounts, encoder: Encoder, profile: Profile
) -> Copies:
    """Search every column of a sample whose features do not use the group."""
    numeric = np.array([column.levels is None for column in encoder.columns], dtype=bool)
    numbers = np.flatnonzero(numeric[encoder.owners] & ~profile.two_valued & (profile.filled > 0.5))
    thirds = np.array([profile.low * (1 - t) + profile.high * t for t in (1 / 3, 2 / 3)])
    suspects = numbers
    if rows.in_memory:
        # A copy has at most this many of all its rows in the middle third, so none is missed.
        in_middle = np.sum(rows.map(partial(_drawn_in_middle, thirds)), axis=0)
        suspects = numbers[in_middle[numbers] <= _MISMATCH * people.n_rows / 2]
    # Of only two values the lower counts as zero, so that a standardised flag is still a flag.
    zeros = np.where(profile.two_valued, profile.low, 0)
    counts = rows.fold(partial(_count, zeros, numbers, suspects, thirds), _Counts.merge)
    groups, known = people.members(EVERYONE), np.array(list(map(is_known, people.groups)))
    positions = map(people.of_attribute, people.attributes)
    attributes = [groups[at[known[at]]].T for at in positions]
    labels = np.column_stack([people.members((label,)).any(axis=0) for label in EVERYONE])
    of_label, of_group = set(), set()
    for position, table, at_ends in _tables(counts, encoder):
        if any(_is_copy(table @ classes) for classes in attributes):
            of_group.add(position)
        # scikit-learn's checks fit a classifier to arrays whose labels lie in clusters far apart.
        if not people.continuous and (encoder.named or not at_ends) and _is_copy(table @ labels):
            of_label.add(position)
    # They also fit a regressor to one of an array's columns.
    if people.continuous and encoder.named:
        of_label.update(encoder.owners[_follows_outcome(rows)].tolist())
    return Copies(sorted(of_label), sorted(of_group))


def _drawn_in_middle(thirds: Floats, part: _Part) -> Ints:
    """Count each dense feature's values in the middle third of its range, in some of the rows."""
    X, counts = part[0], np.zeros(thirds.shape[1], dtype=np.intp)
    drawn, (low, high) = X.dense[::_DRAWN], thirds[:, X.dense_at]
    counts[X.dense_at] = np.count_nonzero((drawn > low) & (drawn <= high), axis=0)
    return counts


def _count(zeros: Floats, numbers: Ints, suspects: Ints, thirds: Floats, part: _Part) -> _Counts:
    """Count one part's rows. The ``numbers`` may be codes, and the ``suspects`` lie at two ends."""
    X, by_cell = part[0], part[1].T
    total, is_zero = by_cell.sum(axis=1), X.dense == zeros[X.dense_at]
    zero, above = np.zeros((X.width, len(total))), np.zeros((2, X.width, len(total)))
    some = is_zero.any(axis=0)  # most quantities are never zero, and need no product
    zero[X.dense_at[some]] = (by_cell @ is_zero.compress(some, axis=1)).T
    zero[X.sparse_at] = total - (by_cell @ (X.sparse != 0)).toarray().T
    values = X.columns(suspects)
    above[:, suspects] = [(by_cell @ (values > third)).T for third in thirds[:, suspects]]
    first, by_value = X.take(slice(_FIRST_ROWS)).toarray(), {}
    few = np.array([k for k in numbers if len(set(first[:, k].tolist())) <= _MOST_CODES], np.intp)
    for k, feature in zip(few, X.columns(few).T, strict=True):
        codes, distinct = pd.factorize(feature)
        if len(distinct) <= _MOST_CODES:
            by_value[k] = pd.DataFrame((by_cell @ np.eye(len(distinct))[codes]).T, distinct)
    return _Counts(total, zero, above, by_value)


def _tables(counts: _Counts, encoder: Encoder) -> Iterator[tuple[int, Floats, bool]]:
    """Yield each column's position and tables of values by cells, and if the values are ends.

    Blanks count once as a value, and once not.
    """
    owners, total = encoder.owners, counts.total
    for position, column in enumerate(encoder.columns):
        features = np.flatnonzero(owners == position)
        nonzero = total - counts.zero[features]
        if column.levels is not None:
            # Of two levels only the second is a feature.
            table = np.vstack([nonzero, total - nonzero.sum(axis=0)])
            blank = np.array([name.endswith(f"={MISSING}") for name in column.features] + [False])
        elif (by_value := counts.by_value.get(features[0])) is not None:
            table = by_value.to_numpy()
            blank = (by_value.index == column.average[0]) & column.flags_missing
        else:
            yield from ((position, np.array([row, total - row]), False) for row in nonzero)
            upper, top = counts.above[:, features[0]]
            thirds = np.array([total - upper, upper - top, top])
            low, middle, high = thirds.sum(axis=1).round(_PLACES)
            if high and middle <= _MISMATCH * min(low, high):
                yield position, thirds, True
            continue
        yield position, table, False
        if blank.any():
            yield position, table[~blank], False


def _follows_outcome(rows: Rows[_Part]) -> Bools:
    """Mark the features that rise or fall with a continuous outcome throughout, as its log does."""

    def drawn(part: _Part) -> Floats:
        X, _, y = part
        some = slice(None, None, len(y) // _ORDERED_ROWS + 1)
        return np.column_stack([y[some], X.take(some).toarray()])

    table = np.vstack(rows.map(drawn))
    steps = np.diff(table[np.argsort(table[:, 0]), 1:], axis=0)
    fewer, more = np.sort([(steps > 0).sum(axis=0), (steps < 0).sum(axis=0)], axis=0)
    # Rows with equal outcomes may be in order for another reason, as when the file is sorted.
    varied = len(np.unique(table[:, 0])) >= _ORDERED_VALUES
    return np.asarray((fewer == 0) & (more >= _ORDERED_VALUES) & varied)


def _is_copy(table: Floats) -> bool:
    """Whether a table of values by classes falls into two blocks, but for a few rows."""
    table = table.round(_PLACES)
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
