"""Feature maps: from the encoded columns of ``X`` to the columns that a class's models read."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse as sp

from fairfront.data.arrays import Floats, Matrix, Sparse
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block, Sample
from fairfront.hypotheses.reasons import Explanation, Reference, no_reasons
from fairfront.hypotheses.records import Recorded
from fairfront.messages import Message, Note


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
