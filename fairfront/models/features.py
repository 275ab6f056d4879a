"""Models and feature maps as ``{kind, params}``. Each owns its record."""

from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, validate_call
from scipy import sparse as sp

from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block, Sample
from fairfront.errors import InputError, Message, Note, Option
from fairfront.linalg.matrix import Floats, Matrix, Sparse
from fairfront.models import RECORDS
from fairfront.models.reasons import Explanation, Reference, no_reasons

STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True)
T = TypeVar("T", bound="Recorded")
_KINDS: dict[str, type["Recorded"]] = {}

# A column's bulk leaves out this share of its distinct values at each end, and at least one, but
# always spans these quantiles. An outlier lies beyond the bulk by more than the bulk's width: in a
# normal column, by seven standard deviations from the mean.
_TRIMMED = 0.01
_COMMON = (0.0501, 0.9499)


class UnknownKind(InputError):
    """A record's class is not defined in this process."""


class Recorded:
    """Defining a subclass with a ``kind`` is all that saving and loading it takes.

    ``from_params(context, **params)`` is a class method that undoes :meth:`params`. Its annotations
    are the record's schema, and it raises ``ValueError`` for values that do not fit together.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            register(cls, cls.kind, _KINDS, RECORDS)

    def params(self) -> dict[str, Any]:
        """Values that JSON can hold."""
        return {}

    def record(self) -> dict[str, Any]:
        if _KINDS.get(getattr(self, "kind", "")) is not type(self):
            # It would load as another class, and give other scores.
            raise InputError(
                f"Cannot save this {type(self).__name__}. Give its class its own kind."
            )
        return {"kind": self.kind, "params": self.params()}


def register(cls: type, name: str, known: dict[str, Any], built_in: dict[str, str]) -> None:
    if name in built_in and cls.__module__ != f"fairfront.{built_in[name]}":
        raise InputError(f"{cls.__name__} takes the built-in name {name!r}. Give it another.")
    known[name] = cls


def restore(base: type[T], context: object, kind: str, params: dict[str, Any]) -> T:
    if kind in RECORDS:
        import_module(f"fairfront.{RECORDS[kind]}")
    found: Any = _KINDS.get(kind)
    if found is None:
        raise UnknownKind(
            f"it holds a part of kind {kind!r}, which is not defined here. Import the module that "
            "defines it, or upgrade fairfront."
        )
    require(issubclass(found, base), f"a part of kind {kind!r} is out of place")
    part: T = validate_call(config=STRICT)(partial(found.from_params, context))(**params)
    return part


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


class Record(BaseModel):
    model_config = STRICT


class FeatureMap(Recorded):
    """It is fitted once, by the class, and all the models of a frontier share it."""

    # What users should know of how it was fitted. They go with the result, not the map's record.
    notes: tuple[Note, ...] = ()

    def check(self, X: Any) -> None:
        """Refuse new rows for which the encoder's filling of missing values would not do."""

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return encoder.feature_names

    def transform(self, X: Matrix) -> Matrix:
        raise NotImplementedError

    def transform_training(self, sample: Sample) -> Sample:
        """The rows that it was fitted on. A cross-fitted map gives their out-of-fold columns."""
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
        """What reasons are measured from."""
        if encoder.use_group:
            raise no_reasons(self.kind)
        row = Matrix.of(average_row(encoder)[None])
        return Reference(self.transform(row), average_words(encoder))

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        """``(transform(X) − reference) @ coef``, split among the user's columns.

        The columns move from the reference to the row in turn, in order and then in reverse. That
        gives their Shapley values if they interact in pairs at most. A map may know a faster way.
        """
        values, effects = X.toarray(), np.zeros((len(X), len(encoder.columns)))
        owners, affine = encoder.owners, np.append(0, coef)
        for way in (1, -1):
            at = np.tile(average_row(encoder), (len(X), 1))
            before = self.transform(Matrix.of(at)).affine(affine)
            for k in range(len(encoder.columns))[::way]:
                at[:, owners == k] = values[:, owners == k]
                after = self.transform(Matrix.of(at)).affine(affine)
                effects[:, k] += (after - before) / 2
                before = after
        return effects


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
            row = np.append(
                np.outer(even, row) if encoder.use_group == "interactions" else row, even
            )
            words = Message("{row}, with the groups weighted equally", row=words)
        return Reference(Matrix.of(row[None]), words)

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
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
        own = (moved * slopes).sum(axis=1) @ summing(encoder)
        levels = coef[-n_groups:] + slopes @ average
        return np.column_stack([own, shares @ (levels - levels.mean())])


def average_row(encoder: Encoder) -> Floats:
    """Each number at its training mean and not missing; each category at its levels' shares."""
    parts = ((*own.average, *[0.0] * own.flags_missing) for own in encoder.columns)
    return np.array([value for part in parts for value in part])


def average_words(encoder: Encoder) -> Message:
    known = encoder.named or average_row(encoder).any()
    return Message("the average training row" if known else "a row of zeros")


def summing(encoder: Encoder) -> Sparse:
    """Features by columns: a product with it adds up each column's features."""
    return sp.eye_array(len(encoder.columns), format="csr")[encoder.owners]


def column_effects(encoder: Encoder, X: Matrix, coef: Floats, centre: Floats) -> Floats:
    """``coef · (X − centre)`` within each column's features."""
    sums, dense, sparse = sp.diags_array(coef) @ summing(encoder), X.dense_at, X.sparse_at
    effects = (X.dense - centre[dense]) @ sums[dense] + (X.sparse @ sums[sparse]).toarray()
    return np.asarray(effects - centre[sparse] @ sums[sparse])


@dataclass(frozen=True)
class Inputs:
    """The way from a user's rows to what a model reads."""

    encoder: Encoder
    features: FeatureMap

    @property
    def names(self) -> tuple[str, ...]:
        return self.features.names(self.encoder)

    def explain(self, intercept: float, coef: Floats, unit: str) -> Explanation:
        """Of ``intercept + coef · mapped columns``."""
        reference = self.features.reference(self.encoder)
        value = float(reference.mapped.affine(np.append(intercept, coef))[0])
        effects = partial(self.features.effects, self.encoder, coef=coef)
        return Explanation(effects, value, unit, reference.words)


class WinsoriserRecord(Record):
    low: list[float]
    high: list[float]


@dataclass(frozen=True, eq=False)
class Winsoriser:
    low: Floats
    high: Floats

    @classmethod
    def of(cls, X: Matrix, weight: Floats | None = None) -> Self:
        weight = np.ones(len(X)) if weight is None else weight
        ends = np.empty((X.width, 2))
        for k, values in zip(X.dense_at, X.dense.T, strict=True):
            ends[k] = _ends(values, weight)
        sparse, total = X.sparse.tocsc(), weight.sum()
        for j, k in enumerate(X.sparse_at):
            stored = slice(sparse.indptr[j], sparse.indptr[j + 1])
            own = weight[sparse.indices[stored]]
            zeros = max(total - own.sum(), 1e-300) * (len(own) < len(X))
            ends[k] = _ends(np.append(sparse.data[stored], 0), np.append(own, zeros))
        return cls(ends[:, 0], ends[:, 1])

    def clip(self, X: Matrix) -> Matrix:
        """Each value, moved to its fence if it lies beyond."""
        if (filled := ((self.low > 0) | (self.high < 0))[X.sparse_at]).any():
            dense = np.hstack([X.dense, X.sparse[:, filled].toarray()])
            dense_at = np.concatenate([X.dense_at, X.sparse_at[filled]])
            X = Matrix(dense, X.sparse[:, ~filled], dense_at, X.sparse_at[~filled])
        at = X.sparse_at[X.sparse.indices]
        data = np.clip(X.sparse.data, self.low[at], self.high[at])
        sparse = sp.csr_array((data, X.sparse.indices, X.sparse.indptr), shape=X.sparse.shape)
        dense = np.clip(X.dense, self.low[X.dense_at], self.high[X.dense_at])
        return Matrix(dense, sparse, X.dense_at, X.sparse_at)

    def record(self) -> WinsoriserRecord:
        return WinsoriserRecord(low=self.low.tolist(), high=self.high.tolist())

    @classmethod
    def read(cls, record: WinsoriserRecord, width: int) -> Self:
        low, high = np.array(record.low), np.array(record.high)
        require(len(low) == len(high) == width and (low <= high).all(), "the fences do not fit")
        return cls(low, high)


def _ends(values: Floats, weight: Floats) -> tuple[float, float]:
    """The least and the greatest value that is no outlier, as a box plot's whiskers are."""
    distinct, place = np.unique(values[weight > 0], return_inverse=True)
    below = np.cumsum(np.bincount(place, weight[weight > 0])) / weight.sum()
    # Trimming distinct values keeps the range of a column that is mostly zero.
    trimmed = int(np.ceil(_TRIMMED * len(distinct)))
    bulk = np.append(distinct[trimmed:-trimmed], distinct[np.searchsorted(below, _COMMON)])
    reach = np.ptp(bulk) or np.inf
    kept = distinct[(distinct >= bulk.min() - reach) & (distinct <= bulk.max() + reach)]
    return kept[0], kept[-1]
