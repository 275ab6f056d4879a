"""Find the columns that are copies of the group or of the label, exactly or but for a few rows.

A column is a copy if its values sort the rows into the same two sides as the classes do, where the
classes are the groups or the labels. One side may hold several values, such as "Mrs" and "Miss",
and several groups, such as all the women of an intersection. Rows are counted, not their weights,
so that a few heavy rows cannot make a copy by chance. A quantity whose values lie at two ends, such
as a group's probability, counts as having those two values.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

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
    """Rows by cell: in all, by feature, and at each value of a code.

    ``by_feature`` counts each feature's rows at one value, and beyond one and two thirds of its
    range. That value is zero for a number, and 1 for a category's level.
    """

    total: Floats
    by_feature: Floats
    by_value: dict[int, pd.DataFrame]

    def merge(self, other: "_Counts") -> "_Counts":
        both = self.by_value.keys() & other.by_value.keys()
        sums = {k: self.by_value[k].add(other.by_value[k], fill_value=0) for k in both}
        codes = {k: table for k, table in sums.items() if len(table) <= _MOST_CODES}
        return _Counts(self.total + other.total, self.by_feature + other.by_feature, codes)


def find_copies(
    rows: Rows[_Part], people: GroupCounts, encoder: Encoder, profile: Profile
) -> Copies:
    """Search every column of a sample whose features do not use the group."""
    numeric = np.array([c.levels is None for c in encoder.columns], dtype=bool)[encoder.owners]
    suspects = numbers = numeric & ~profile.two_valued & (profile.filled > 0.5)
    thirds = np.array([profile.low * (1 - t) + profile.high * t for t in (1 / 3, 2 / 3)])
    if rows.in_memory:
        # A copy has at most this many of all its rows in the middle third, so none is missed.
        in_middle = np.sum(rows.map(partial(_drawn_in_middle, thirds)), axis=0)
        suspects = numbers & (in_middle <= _MISMATCH * people.rows.sum() / 2)
    # Of only two values the lower counts as zero, so that a standardised flag is still a flag.
    zeros = np.where(profile.two_valued, profile.low, 0)
    # A level's rows are those at 1, since a row of a very rare level has a part in every feature.
    marks, thirds = np.where(numeric, zeros, 1), np.where(suspects, thirds, np.inf)
    counts = rows.fold(partial(_count, np.flatnonzero(numbers), marks, thirds), _Counts.merge)
    groups, known = people.members(EVERYONE), np.array(list(map(is_known, people.groups)))
    attributes = [groups[at[known[at]]].T for at in map(people.of_attribute, people.attributes)]
    labels = np.column_stack([people.members((label,)).any(axis=0) for label in EVERYONE])
    of_label, of_group = np.zeros((2, len(encoder.columns)), dtype=bool)
    for columns, tables, at_ends in _tables(counts, encoder):
        for classes in attributes:
            of_group[columns[_are_copies(tables @ classes)]] = True
        # scikit-learn's checks fit a classifier to arrays whose labels lie in clusters far apart.
        if not people.continuous and (encoder.named or not at_ends):
            of_label[columns[_are_copies(tables @ labels)]] = True
    # They also fit a regressor to one of an array's columns.
    if people.continuous and encoder.named:
        of_label[encoder.owners[_follows_outcome(rows)]] = True
    return Copies(np.flatnonzero(of_label).tolist(), np.flatnonzero(of_group).tolist())


def _drawn_in_middle(thirds: Floats, part: _Part) -> Ints:
    """Count each dense feature's values in the middle third of its range, in some of the rows."""
    X, counts = part[0], np.zeros(thirds.shape[1], dtype=np.intp)
    drawn, (low, high) = X.dense[::_DRAWN], thirds[:, X.dense_at]
    counts[X.dense_at] = np.count_nonzero((drawn > low) & (drawn <= high), axis=0)
    return counts


def _count(numbers: Ints, marks: Floats, thirds: Floats, part: _Part) -> _Counts:
    """Count one part's rows. ``numbers`` are the features that may be codes."""
    X, shares, _ = part
    above = [_count_where(X, np.greater, third, shares) for third in thirds]
    by_feature = np.array([_count_where(X, np.equal, marks, shares), *above])
    first, by_value = X.take(slice(_FIRST_ROWS)).toarray(), {}
    for k in numbers.tolist():
        if len(set(first[:, k].tolist())) <= _MOST_CODES:
            codes, values = pd.factorize(X.column(k))
            if len(values) <= _MOST_CODES:
                by_value[k] = pd.DataFrame((shares.T @ np.eye(len(values))[codes]).T, values)
    return _Counts(shares.sum(axis=0), by_feature, by_value)


def _count_where(X: Matrix, compare: np.ufunc, levels: Floats, shares: Sparse) -> Floats:
    """Features by cells: count the rows in which ``compare(value, level)`` holds; none for ∞."""
    counts, level = np.zeros((X.width, shares.shape[1])), levels[X.sparse_at]
    if np.isfinite(level).any():
        # Count as if every sparse value were zero, and correct that for the stored ones.
        at_zero, stored = compare(0, level).astype(np.float64), X.sparse.copy()
        stored.data = compare(stored.data, level[stored.indices]) - at_zero[stored.indices]
        counts[X.sparse_at] = np.outer(at_zero, shares.sum(axis=0)) + (stored.T @ shares).toarray()
    asked = np.isfinite(levels[X.dense_at])
    values, at = X.dense if asked.all() else X.dense.compress(asked, axis=1), X.dense_at[asked]
    holds = compare(values, levels[at])
    some = holds.any(axis=0)  # most quantities are never zero, and need no product
    counts[at[some]] = (shares.T @ holds.compress(some, axis=1)).T
    return counts


def _tables(counts: _Counts, encoder: Encoder) -> Iterator[tuple[Ints, Floats, bool]]:
    """Yield some columns' positions, their tables of values by cells, and if the values are ends.

    Blanks count once as a value, and once not.
    """
    owners, total, (marked, upper, top) = encoder.owners, counts.total, counts.by_feature
    quantity = np.ones(len(owners), dtype=bool)
    for position, column in enumerate(encoder.columns):
        features = np.flatnonzero(owners == position)
        if column.levels is not None:
            # The last row is for the very rare levels, and for the first of only two.
            table = np.vstack([marked[features], total - marked[features].sum(axis=0)])
            blank = np.array([name.endswith(f"={MISSING}") for name in column.features] + [False])
        elif (by_value := counts.by_value.get(features[0])) is not None:
            table = by_value.to_numpy()
            blank = (by_value.index == column.average[0]) & column.flags_missing
        else:
            continue
        quantity[features] = False
        yield np.array([position] * 2), np.array([table, table * ~blank[:, None]]), False
    yield owners[quantity], np.stack([marked, total - marked], axis=1)[quantity], False
    thirds = np.stack([total - upper, upper - top, top], axis=1)
    low, middle, high = thirds.sum(axis=2).round(_PLACES).T
    at_ends = quantity & (middle <= _MISMATCH * np.minimum(low, high))
    yield owners[at_ends], thirds[at_ends], True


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


def _are_copies(tables: Floats) -> Bools:
    """Mark the tables of values by classes that fall into two blocks, but for a few rows."""
    tables = tables.round(_PLACES)
    rare = tables.sum(axis=2, keepdims=True) < _LEAST_ROWS
    tables = np.hstack([tables * ~rare, (tables * rare).sum(axis=1, keepdims=True)])
    by_value, by_class = tables.sum(axis=2, keepdims=True), tables.sum(axis=1, keepdims=True)
    n = by_class.sum(axis=2, keepdims=True)
    # Each value proposes one side: the classes in which it is commoner than among everyone.
    sides = (tables * n > by_value * by_class).mT
    inside, outside = tables @ sides, tables @ ~sides
    smaller = np.minimum(inside.sum(axis=1), outside.sum(axis=1))
    close = np.minimum(inside, outside).sum(axis=1) <= _MISMATCH * smaller
    rows = (smaller * close).max(axis=1).round()
    # Past 30 rows on a side there are always enough ways, and their number would overflow.
    ways = special.comb(n.ravel().round(), np.minimum(rows, 30))
    return np.asarray((rows >= _LEAST_ROWS) & (ways >= _LEAST_SPLITS))
