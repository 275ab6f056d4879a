"""Fitted models."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from scipy.special import expit

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.containers import is_dask
from fairfront.data.encoding import Encoder
from fairfront.data.groups import GroupProbabilities, split
from fairfront.data.profile import Packing

Link = Literal["clip", "identity", "logistic"]
_SLAB = 16_384


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted predictor. It holds no training rows."""

    _encoder: Encoder

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the encoded features."""
        return self._encoder.feature_names

    def predict_score(self, X: Any, A: Any = None) -> Floats:
        """Score rows.

        Parameters
        ----------
        X : array, sparse array or table, shape (n, n_columns)
            A table's columns are matched by name, and others are ignored.
        A : optional
            The group, needed only by a model that uses it.

        Returns
        -------
        ndarray, shape (n,)
            A lazy Dask array or series if ``X`` is a Dask collection.
        """
        if is_dask(X):
            from fairfront.data.cluster import lazy_scores

            values, names = split(A)
            given = {"X": X} | ({"A": values} if self._encoder.use_group and A is not None else {})
            return cast(Floats, lazy_scores(partial(self._score_piece, names), given))
        matrix = self._encoder.transform(X, A)
        starts = range(0, max(len(matrix), 1), _SLAB)
        return np.concatenate([self._score(matrix.take(slice(k, k + _SLAB))) for k in starts])

    def _score_piece(self, names: Any, X: Any, A: Any) -> Floats:
        return self.predict_score(
            X, A if names is None or A is None else GroupProbabilities(A, names)
        )

    def _score(self, X: Matrix) -> Floats:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(Model):
    """``link(X @ coef + intercept)``, with ``coef`` in the units of ``X``."""

    coef: Floats
    # Scores are computed about a centre, so that a column far from zero loses no digits.
    _centre: Floats
    _offset: float
    _link: Link

    def __post_init__(self) -> None:
        # A certificate speaks of these very numbers.
        self.coef.flags.writeable = False

    @classmethod
    def _unpack(
        cls, encoder: Encoder, packing: Packing, packed: Floats, link: Link
    ) -> "LinearModel":
        return cls(encoder, packed[1:] / packing.unit, packing.shift, float(packed[0]), link)

    @property
    def intercept(self) -> float:
        return self._offset - float(self._centre @ self.coef)

    def _raw(self, X: Matrix) -> Floats:
        """The value before the link."""
        centre, own = self._centre[X.dense_at], X.sparse_at
        dense = X.dense - centre if centre.any() else X.dense
        offset = self._offset - self._centre[own] @ self.coef[own]
        return np.asarray(dense @ self.coef[X.dense_at] + X.sparse @ self.coef[own] + offset)

    def _score(self, X: Matrix) -> Floats:
        raw = self._raw(X)
        if self._link == "logistic":
            return np.asarray(expit(raw))
        return np.clip(raw, 0, 1) if self._link == "clip" else raw

    def __repr__(self) -> str:
        kind = "logistic" if self._link == "logistic" else "linear"
        return f"<{kind} model of {len(self.coef)} features>"


@dataclass(frozen=True, eq=False, repr=False)
class TableModel(Model):
    """One score for each distinct row of features and group; the base rate for any other."""

    _cells: Floats
    _scores: Floats
    _base_rate: float

    def _score(self, X: Matrix) -> Floats:
        found = pd.Index(row_keys(self._cells)).get_indexer(row_keys(X.toarray()))
        return np.asarray(np.append(self._scores, self._base_rate)[found])

    def __repr__(self) -> str:
        return f"<table of {len(self._scores):,} scores>"


def row_keys(values: Floats) -> list[bytes]:
    """Equal keys for equal rows. Adding 0.0 turns −0.0 into 0.0."""
    return [row.tobytes() for row in np.ascontiguousarray(values + 0.0)]
