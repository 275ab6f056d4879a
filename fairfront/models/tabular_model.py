"""A table of scores: the distinct rows that are its cells, and the model that looks them up."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from fairfront.data.column_checks import heard_by
from fairfront.data.encoding import Encoder
from fairfront.linalg.matrix import Bools, Floats, Matrix
from fairfront.models.features import FeatureMap, Inputs
from fairfront.models.fitted import Model
from fairfront.models.records import require


def row_keys(values: Floats) -> list[bytes]:
    """Equal keys for equal rows. Adding 0.0 turns −0.0 into 0.0."""
    return [row.tobytes() for row in np.ascontiguousarray(values + 0.0)]


@dataclass(frozen=True, eq=False)
class Cells(FeatureMap):
    """Maps a row to one column: its position among the distinct training ``rows``, or −1."""

    rows: Floats

    kind = "cells"

    @classmethod
    def from_params(cls, encoder: Encoder, cells: list[list[float]]) -> Self:
        width = len(encoder.feature_names)
        require(all(len(c) == width for c in cells), f"each table cell needs {width} numbers")
        require(len(set(map(tuple, cells))) == len(cells), "a table cell is repeated")
        return cls(np.array(cells))

    def params(self) -> dict[str, Any]:
        return {"cells": self.rows.tolist()}

    def transform(self, X: Matrix) -> Matrix:
        positions = pd.Index(row_keys(self.rows)).get_indexer(row_keys(X.toarray()))
        return Matrix.of(positions[:, None].astype(float))


@dataclass(frozen=True, eq=False, repr=False)
class TableModel(Model):
    """One score for each distinct row of features and group; the base rate for any other."""

    _scores: Floats
    _base_rate: float

    kind = "table"

    @classmethod
    def from_params(cls, inputs: Inputs, scores: list[float], default: float) -> Self:
        count = len(inputs.features.rows) if isinstance(inputs.features, Cells) else 0
        require(0 < count == len(scores), "scores and cells differ in length")
        require(all(0 <= score <= 1 for score in [*scores, default]), "a score is outside [0, 1]")
        return cls(inputs, np.array(scores), default)

    def params(self) -> dict[str, Any]:
        return {"scores": self._scores.tolist(), "default": self._base_rate}

    def guesses(self, X: Any, A: Any) -> Iterator[tuple[Bools, str]]:
        yield from super().guesses(X, A)
        if A is not None:
            with heard_by(lambda _: None):  # what it would warn of is named above
                cells = self.inputs.features.transform(self.inputs.encoder.transform(X, A))
            yield cells.dense[:, 0] < 0, "values together match no row of the table"

    def score_mapped(self, X: Matrix) -> Floats:
        return np.append(self._scores, self._base_rate)[X.dense[:, 0].astype(np.intp)]

    def __repr__(self) -> str:
        return f"<table of {len(self._scores):,} scores>"
