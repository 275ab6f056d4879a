"""From the user's ``X`` and ``A`` to the features of a model, in training and afterwards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.column_checks import SHRUNK, warn
from fairfront.data.columns import MAX_FEATURES, Column, check_finite, column_names
from fairfront.data.containers import as_features, as_frame, as_numbers, check_aligned, refuse
from fairfront.data.groups import Group, group_name, read_membership, split_groups
from fairfront.errors import InputError, Note
from fairfront.linalg.matrix import Bools, Ints, Matrix, Sparse
from fairfront.text import listing


def check_width(count: int) -> None:
    """Refuse more features than ``MAX_FEATURES``."""
    if count > MAX_FEATURES:
        text = (
            "{X} gives {count:,} features once encoded, and the limit is {most:,}. "
            "Drop columns, merge rare categories or reduce the dimension first."
        )
        raise InputError(text, count=count, most=MAX_FEATURES)


def checked_features(X: Any, start: int) -> Any:
    """A part of ``X`` as finite floats, or as a data frame with no infinite value."""
    if isinstance(X, pd.DataFrame):
        check_finite(X, start)
        return X
    if not sp.issparse(X):
        return as_numbers(X, "X", start)
    if X.dtype.kind == "c":
        raise InputError("X is complex. Convert it to real numbers.")
    X = X.astype(np.float64, copy=not X.has_canonical_format)
    X.sum_duplicates()
    bad = sp.csr_array((~np.isfinite(X.data), X.indices, X.indptr), X.shape)
    refuse(bad, "X is missing or infinite", "Fill or drop it.", start)
    return X


def _series(frame: pd.DataFrame) -> list[pd.Series]:
    return [values for _, values in frame.items()]


def refuse_guesses(unfamiliar: Iterable[tuple[Bools, str]]) -> None:
    """Refuse to decide if any row is marked, for the reason beside the marks."""
    remedy = (
        "A decision would rest on a guess. Correct the value, fit again on rows that have its "
        "like, or set aside the rows that unfamiliar(X) names."
    )
    for rows, why in unfamiliar:
        refuse(rows, "Column {why},", remedy, why=why)


@dataclass(frozen=True)
class Encoder:
    """The columns that a model reads, and its use of the group.

    ``named`` says that the columns came from a data frame and are found by name. If some
    were left out as attributes, ``given`` names all that training was given. It is not saved.
    """

    columns: tuple[Column, ...]
    named: bool
    groups: tuple[Group, ...]
    use_group: str | None = None
    given: tuple[str, ...] = field(default=(), compare=False)

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [column.name for column in self.columns]

    @property
    def plain_features(self) -> list[str]:
        """The features before any use of the group."""
        return [name for column in self.columns for name in column.features]

    @property
    def owners(self) -> Ints:
        """For each plain feature, the position of its column."""
        widths = [len(column.features) for column in self.columns]
        return np.repeat(np.arange(len(widths)), widths)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of all the features, with any that are made from the group."""
        names = self.plain_features
        flags = [f"group={group_name(group)}" for group in self.groups]
        if self.use_group == "interactions":
            names = [f"{name} × {flag}" for flag in flags for name in names]
        return tuple(names + flags if self.use_group else names)

    def encode(self, X: Any, shares: Sparse | None) -> tuple[Matrix, dict[str, int]]:
        """The features of checked rows, and how many rows of each column hold unseen values."""
        unseen: dict[str, int] = {}
        if not isinstance(X, pd.DataFrame):
            matrix = Matrix.of(X)
        elif (numbers := self._as_plain_numbers(X)) is not None:
            matrix = Matrix.of(numbers)
        else:
            parts, counts = zip(*map(Column.encode, self.columns, _series(X)), strict=True)
            matrix = Matrix.join(list(parts))
            unseen = {name: count for name, count in zip(self.names, counts, strict=True) if count}
        return matrix if shares is None else self.with_group(matrix, shares), unseen

    def with_group(self, matrix: Matrix, shares: Sparse) -> Matrix:
        """Add to the plain features any that are made from the rows' shares in the groups."""
        parts = [matrix]
        if self.use_group == "interactions":
            parts = [matrix.times(share) for share in shares.T.toarray()]
        return Matrix.join([*parts, Matrix.of(shares)]) if self.use_group else matrix

    def _as_plain_numbers(self, X: pd.DataFrame) -> Any:
        """The frame as one array, usually without a copy, if there is nothing to encode."""
        simple = all(c.levels is None and not c.flags_missing for c in self.columns)
        if not simple or not all(isinstance(t, np.dtype) and t.kind in "biuf" for t in X.dtypes):
            return None
        numbers = X.to_numpy(dtype=np.float64)
        return None if np.isnan(numbers).any() else numbers

    def transform(self, X: Any, A: Any = None, *, deciding: bool = False) -> Matrix:
        """The features of new rows.

        A value of a kind that training never had is refused if ``deciding``, and else warned of.
        """
        table = self.read(X)
        shares = None
        if self.use_group:
            if A is None:
                raise InputError("This model uses the group. Pass A as well as X.")
            values, names = split_groups(A)
            frame = as_frame(values, "A")
            check_aligned({"X": X, "A": values}, {"X": table, "A": frame})
            shares = read_membership(frame, names).among(self.groups)
        table = checked_features(table, 0)
        matrix, unseen = self.encode(table, shares)
        notes = [note for c, values in self._suspects(table) if (note := c.far_note(values))]
        if where := ", ".join(f"{name!r} in {count:,} row(s)" for name, count in unseen.items()):
            text = (
                "{X} has missing values or categories that training did not see: {where}. "
                "They are scored as the column's training average, or with its rare categories."
            )
            notes.insert(0, Note.warning("unseen_in_training", text, where=where))
        if notes and deciding:
            refuse_guesses(self.unfamiliar(X))
        for note in notes:
            warn(note)
        return matrix

    def unfamiliar(self, X: Any) -> Iterator[tuple[Bools, str]]:
        """For each column and kind of value that training never had, the rows and the reason."""
        for column, values in self._suspects(self.read(X)):
            for rows, why in column.unfamiliar(values):
                yield rows, f"{column.name!r} {why}"

    def read(self, X: Any) -> Any:
        """Training's columns of new rows, with its codes for a missing value as blanks."""
        X = self._training_columns(as_features(X))
        coded = [k for k, column in enumerate(self.columns) if column.reading.recodes]
        if not coded or sp.issparse(X):
            return X
        frame = pd.DataFrame(X).copy(deep=False)
        for k in coded:
            frame.isetitem(k, self.columns[k].reading.without_codes(frame.iloc[:, k]))
        return frame

    def _suspects(self, X: Any) -> Iterator[tuple[Column, pd.Series]]:
        """Each column with its values, except those of an array that keep to their range."""
        if isinstance(X, pd.DataFrame):
            yield from zip(self.columns, _series(X), strict=True)
            return
        # Taking a column out of an array is slow, so its ends are looked at first.
        X = X.astype(np.float64, copy=False)
        lows, highs = Matrix.of(X).reach() * [[-1], [1]]
        for k, column in enumerate(self.columns):
            if (span := column.span) and (
                lows[k] < span[0] or not column.average[0] / SHRUNK <= highs[k] <= span[1]
            ):
                yield column, pd.Series(Matrix.of(X[:, [k]]).toarray()[:, 0])

    def _training_columns(self, X: Any) -> Any:
        """Pick out the columns that training had, in its order."""
        names = self.names
        if self.named and isinstance(X, pd.DataFrame):
            if indexed := [n for n in X.index.names if n in names and n not in X.columns]:
                X = X.reset_index(indexed)
            where = pd.Index(column_names(X)).get_indexer(names)
            if absent := [name for name, k in zip(names, where, strict=True) if k < 0]:
                text = "{X} lacks the column(s) {absent}. Pass every column used in training."
                raise InputError(text, absent=absent)
            return X.iloc[:, where]
        if X.shape[1] != len(names):
            raise InputError(
                f"X has {X.shape[1]} column(s), but the model was fitted on {len(names)}. "
                "Pass the same columns in the same order, one row per person."
            )
        if isinstance(X, pd.DataFrame):
            return as_numbers(X, "X")
        if len(self.plain_features) != len(names) or any(c.levels for c in self.columns):
            raise InputError(
                "This model was fitted on a table with text or missing values. "
                f"Pass X as a data frame with the columns {listing(names)}."
            )
        return X
