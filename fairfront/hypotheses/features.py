"""Feature maps: from the encoded columns of ``X`` to the columns that a class's models read."""

from dataclasses import dataclass, replace
from typing import Self

from fairfront.data.arrays import Matrix
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Block, Sample
from fairfront.hypotheses.records import Recorded


class FeatureMap(Recorded):
    """It is fitted once, by the class, and all the models of a frontier share it."""

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return encoder.feature_names

    def transform(self, X: Matrix) -> Matrix:
        raise NotImplementedError

    def transform_training(self, sample: Sample) -> Sample:
        """The rows that it was fitted on. A cross-fitted map gives their out-of-fold columns."""
        return sample.with_rows(sample.rows.derive(self._transform_block))

    def _transform_block(self, block: Block) -> Block:
        return replace(block, X=self.transform(block.X))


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


@dataclass(frozen=True)
class Inputs:
    """The way from a user's rows to what a model reads."""

    encoder: Encoder
    features: FeatureMap

    @property
    def names(self) -> tuple[str, ...]:
        return self.features.names(self.encoder)
