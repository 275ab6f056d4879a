"""Feature maps, which turn encoded rows into the columns that a model reads.

A user's rows pass through an ``Encoder`` and then a :class:`FeatureMap`; :class:`Inputs` is the
pair. :class:`Winsoriser` serves the maps that cap outliers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.encoding import Encoder
from fairfront.data.numerals import outwards
from fairfront.data.passes import Rows
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError, Message, Note, Option
from fairfront.linalg.matrix import Bools, Floats, Matrix, Sparse
from fairfront.models.reasons import Explanation, Reference, no_reasons, secants
from fairfront.models.records import Record, Recorded, require, saved_as_list

# Up to this many rows, it is better to hold them once mapped than to map them again.
_MOST_HELD = 500_000

# A column's bulk leaves out this share of its distinct values at each end, and at least one, but
# always spans these quantiles. An outlier lies beyond the bulk by more than the bulk's width: in a
# normal column, by seven standard deviations from the mean.
_TRIMMED = 0.01
_COMMON = (0.0501, 0.9499)


@dataclass(frozen=True)
class _MappedRows(Rows[Block]):
    """Rows in memory that are mapped anew in each pass, as those on Dask are.

    A basis keeps its own packed copy of them, and holding both would double a solve's memory.
    """

    encoded: Rows[Block]
    transform: Callable[[Block], Block]

    in_memory = True

    def fold(self, fn: Callable[[Block], Any], combine: Callable[[Any, Any], Any]) -> Any:
        return self.encoded.fold(lambda block: fn(self.transform(block)), combine)

    def derive(self, fn: Callable[[Block], Any]) -> Rows[Any]:
        return self.encoded.derive(lambda block: fn(self.transform(block)))


class FeatureMap(Recorded):
    """A fitted transformation of encoded rows, which all the models of a frontier share."""

    # What users should know of how it was fitted. They go with the result, not the map's record.
    notes: tuple[Note, ...] = ()

    def check(self, X: Any) -> None:
        """Refuse new rows for which the encoder's filling of missing values would not do."""

    def guesses(self, encoder: Encoder, X: Any) -> Iterator[tuple[Bools, str]]:
        """The new rows with a value of a kind that training never had, by reason."""
        return encoder.unfamiliar(X)

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        """The names of the columns that :meth:`transform` gives."""
        return encoder.feature_names

    def transform(self, X: Matrix) -> Matrix:
        """Map encoded rows that the map may not have been fitted on."""
        raise NotImplementedError

    def transform_training(self, sample: Sample) -> Sample:
        """Map the rows that it was fitted on. A cross-fitted map does so out of fold."""
        if sample.rows.in_memory and sample.counts.n_rows > _MOST_HELD:
            return sample.with_rows(_MappedRows(sample.rows, self._transform_block))
        return sample.with_rows(sample.rows.derive(self._transform_block))

    def _transform_block(self, block: Block) -> Block:
        return replace(block, X=self.transform(block.X))

    def points_table(
        self, coef: Floats, intercept: float, base: float, odds: float, double: float
    ) -> pd.DataFrame:
        """The table of ``LinearModel.points_table``, which only bins can give."""
        text = "Only a scorecard has a table of points. Solve with {option}."
        raise InputError(text, option=Option("hypothesis", "scorecard"))

    def reference(self, encoder: Encoder) -> Reference:
        """The mapped row that reasons are measured from: by default, the average one."""
        if encoder.use_group:
            raise no_reasons(self.kind)
        row = Matrix.of(average_row(encoder)[None])
        return Reference(self.transform(row), average_words(encoder))

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        """``(transform(X) − reference) @ coef``, split among the user's columns.

        The columns move from the reference to the row in turn, in order and then in reverse. That
        gives their Shapley values if they interact in pairs at most. A map may know a faster way.
        """
        values, average = X.toarray(), average_row(encoder)

        def value(moved: Floats) -> Floats:
            rows = np.where(moved[encoder.owners].T, values, average)
            return self.transform(Matrix.of(rows)).affine(np.append(0, coef))

        shape = len(encoder.columns), len(X)
        return secants(value, np.zeros(shape), np.ones(shape)).T


class Columns(FeatureMap):
    """The encoded columns as they are."""

    kind = "columns"

    @classmethod
    def from_params(cls, encoder: Encoder) -> Self:
        return cls()

    def transform(self, X: Matrix) -> Matrix:
        return X

    def transform_training(self, sample: Sample) -> Sample:
        return sample

    def reference(self, encoder: Encoder) -> Reference:
        row, words = average_row(encoder), average_words(encoder)
        if encoder.use_group:
            even = np.full(len(encoder.groups), 1 / len(encoder.groups))
            by_group = np.outer(even, row) if encoder.use_group == "interactions" else row
            row = np.append(by_group, even)
            words = Message("{row}, with the groups weighted equally", row=words)
        return Reference(Matrix.of(row[None]), words)

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        """Coefficient times distance. A model that reads the group has one more effect, for it."""
        average = average_row(encoder)
        if not encoder.use_group:
            return column_effects(encoder, X, coef, average)
        n_groups = len(encoder.groups)
        values, shares = np.hsplit(X.toarray(), [-n_groups])
        sets = n_groups if encoder.use_group == "interactions" else 1
        slopes = coef[:-n_groups].reshape(sets, len(average))
        # A column is priced as in the row's own group, and the group at the average row.
        in_set = shares if sets > 1 else np.ones((len(X), 1))
        moved = values.reshape(len(X), *slopes.shape) - in_set[:, :, None] * average
        of_columns = (moved * slopes).sum(axis=1) @ summing(encoder)
        levels = coef[-n_groups:] + slopes @ average
        return np.column_stack([of_columns, shares @ (levels - levels.mean())])


def average_row(encoder: Encoder) -> Floats:
    """The encoded row with each number at its mean, and each category at its levels' shares."""
    parts = ((*c.average, 0.0) if c.flags_missing else c.average for c in encoder.columns)
    return np.array([value for part in parts for value in part])


def average_words(encoder: Encoder) -> Message:
    """What to call the average row. Format 1 saved no averages for an array's columns."""
    known = encoder.named or average_row(encoder).any()
    return Message("the average training row" if known else "a row of zeros")


def summing(encoder: Encoder) -> Sparse:
    """A 0/1 matrix of features by columns: a product with it adds up each column's features."""
    return sp.eye_array(len(encoder.columns), format="csr")[encoder.owners]


def column_effects(encoder: Encoder, X: Matrix, coef: Floats, centre: Floats) -> Floats:
    """``coef · (X − centre)`` within each of the user's columns: rows by columns."""
    sums, dense, sparse = sp.diags_array(coef) @ summing(encoder), X.dense_at, X.sparse_at
    effects = (X.dense - centre[dense]) @ sums[dense] + (X.sparse @ sums[sparse]).toarray()
    return np.asarray(effects - centre[sparse] @ sums[sparse])


@dataclass(frozen=True)
class Inputs:
    """The way from a user's rows to what a model reads: an encoder, then a feature map."""

    encoder: Encoder
    features: FeatureMap

    @property
    def names(self) -> tuple[str, ...]:
        return self.features.names(self.encoder)

    def explain(self, intercept: float, coef: Floats, unit: str) -> Explanation:
        """Split ``intercept + coef · mapped columns`` among the user's columns."""
        reference = self.features.reference(self.encoder)
        value = float(reference.mapped.affine(np.append(intercept, coef))[0])
        effects = partial(self.features.effects, self.encoder, coef=coef)
        return Explanation(effects, value, unit, reference.words)


class Winsoriser(Record):
    """Caps outliers, by holding each column between its ``low`` and its ``high``."""

    low: Annotated[Floats, saved_as_list()]
    high: Annotated[Floats, saved_as_list()]

    @classmethod
    def of(cls, X: Matrix, weight: Floats | None = None) -> Self:
        """Set each column's limits to the ends of its ordinary values in these rows."""
        weight = np.ones(len(X)) if weight is None else weight
        ends = np.empty((X.width, 2))
        for k, values in zip(X.dense_at, X.dense.T, strict=True):
            ends[k] = _whiskers(values, weight)
        sparse, total = X.sparse.tocsc(), weight.sum()
        for j, k in enumerate(X.sparse_at):
            stored = slice(sparse.indptr[j], sparse.indptr[j + 1])
            stored_weight = weight[sparse.indices[stored]]
            zeros = max(total - stored_weight.sum(), 1e-300) if len(stored_weight) < len(X) else 0
            ends[k] = _whiskers(np.append(sparse.data[stored], 0), np.append(stored_weight, zeros))
        return cls(low=ends[:, 0], high=ends[:, 1])

    def clip(self, X: Matrix) -> Matrix:
        """Move each value that lies beyond a limit of its column to that limit."""
        # A sparse column whose zeros are clipped becomes dense.
        if (filled := ((self.low > 0) | (self.high < 0))[X.sparse_at]).any():
            dense = np.hstack([X.dense, X.sparse[:, filled].toarray()])
            dense_at = np.concatenate([X.dense_at, X.sparse_at[filled]])
            X = Matrix(dense, X.sparse[:, ~filled], dense_at, X.sparse_at[~filled])
        at = X.sparse_at[X.sparse.indices]
        data = np.clip(X.sparse.data, self.low[at], self.high[at])
        sparse = sp.csr_array((data, X.sparse.indices, X.sparse.indptr), shape=X.sparse.shape)
        dense = np.clip(X.dense, self.low[X.dense_at], self.high[X.dense_at])
        return Matrix(dense, sparse, X.dense_at, X.sparse_at)

    @classmethod
    def read(cls, record: object, width: int) -> Self:
        """Check a saved winsoriser, for rows of ``width`` features."""
        saved = cls.model_validate(record)
        fits = len(saved.low) == len(saved.high) == width and (saved.low <= saved.high).all()
        require(fits, "the caps on outliers do not fit the features")
        return saved


def _whiskers(values: Floats, weight: Floats) -> tuple[float, float]:
    """The least and the greatest value that is no outlier, rounded outwards."""
    distinct, place = np.unique(values[weight > 0], return_inverse=True)
    # A category's 0/1 feature has a third value where a few rows count as the column's average.
    if len(distinct) == 3 and distinct[0] == 0 and distinct[-1] == 1:
        return 0.0, 1.0
    below = np.cumsum(np.bincount(place, weight[weight > 0])) / weight.sum()
    # Trimming distinct values keeps the range of a column that is mostly zero.
    trimmed = int(np.ceil(_TRIMMED * len(distinct)))
    bulk = np.append(distinct[trimmed:-trimmed], distinct[np.searchsorted(below, _COMMON)])
    reach = np.ptp(bulk) or np.inf
    ordinary = distinct[(distinct >= bulk.min() - reach) & (distinct <= bulk.max() + reach)]
    return outwards(ordinary[0], ordinary[-1])
