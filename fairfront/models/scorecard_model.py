"""Each column's bins, and the 0/1 features that a scorecard reads.

A number's features are steps, outwards from its middle bin. They span the same scores as one
feature for each bin, but a monotone column's chain of inequalities becomes one sign for each step,
and a limit on the norm pulls neighbouring bins together.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse as sp

from fairfront.data.columns import MISSING, RARE, Column
from fairfront.data.encoding import Encoder
from fairfront.errors import Message, Note, unusable
from fairfront.linalg.matrix import Floats, Ints, Matrix, Sparse
from fairfront.models.features import FeatureMap
from fairfront.models.learners.forest import misplaced
from fairfront.models.reasons import Reference
from fairfront.models.records import Record, require

UNSEEN = "<unseen>"


class Intervals(Record):
    """A number's bins ``[cut, next cut)``, and a last for missing values if training had any."""

    cuts: list[float]
    shares: list[float]  # of the training weight in each bin

    def check(self, column: Column) -> None:
        """Refuse saved bins that do not fit the column."""
        require(all(a < b for a, b in pairwise(self.cuts)), "cut points must rise")
        fits = len(self.shares) == len(self.cuts) + 1 + column.flags_missing
        require(fits and column.levels is None, f"the bins of {column.name!r} do not fit it")

    @property
    def directions(self) -> Ints:
        """For each step: +1 if it marks the values from its cut up, −1 if those below."""
        below = np.cumsum(self.shares[: len(self.cuts) + 1])
        return np.where(below[:-1] < below[-1] / 2, -1, 1)

    def design(self) -> Floats:
        """The 0/1 features of a row in each bin: bins by features."""
        n, out = len(self.cuts), np.zeros((len(self.shares), len(self.shares) - 1))
        out[: n + 1, :n] = (np.arange(n + 1)[:, None] > np.arange(n)) == (self.directions > 0)
        out[n + 1 :, n:] = 1
        return out

    def names(self, column: Column) -> list[str]:
        steps = zip(self.directions, map(_plain, self.cuts), strict=True)
        names = [f"{column.name}{'≥' if way > 0 else '<'}{cut}" for way, cut in steps]
        return names + column.features[1:]

    def signs(self, sign: int) -> Ints:
        """The sign that each feature's coefficient must have in a monotone column, or 0."""
        return np.pad(sign * self.directions, (0, len(self.shares) - 1 - len(self.cuts)))

    def look_up(self, features: Floats | Sparse, table: Any) -> Any:
        """For each row of the column's encoded features, the entry of ``table`` for its bin."""
        values, cuts = as_dense(features), np.array(self.cuts)[:, None]
        numbers = np.ascontiguousarray(values[:, 0])
        # A float32 counts as the number that it prints as.
        reached = (numbers >= cuts) ^ (numbers == misplaced(cuts, np.greater_equal))
        missing = values[:, 1:].any(axis=1)
        return table[np.where(missing, len(cuts) + 1, reached.sum(axis=0, dtype=np.uint16))]

    def listed(self, column: Column, values: Floats) -> list[tuple[str, float]]:
        """Each bin's label and value, so that any row finds its own."""
        ends = map(_plain, [-np.inf, *self.cuts, np.inf])
        labels = [*(f"[{low}, {high})" for low, high in pairwise(ends)), MISSING]
        filled = np.searchsorted(self.cuts, column.average[0], side="right")
        missing = values[-1 if column.flags_missing else filled]
        return list(zip(labels, [*values[: len(self.cuts) + 1], missing], strict=True))


class LevelSets(Record):
    """A category's bins, with the methods of :class:`Intervals`.

    An unseen level joins the pool of rare ones. With no pool, it is spread over the bins as the
    training rows were.
    """

    bins: list[int]  # of each level
    rare: list[bool]  # for each level: too few rows to be judged alone
    shares: list[float]

    def check(self, column: Column) -> None:
        fits = len(self.bins) == len(self.rare) == len(column.levels or ()) > 0
        used = set(self.bins) == set(range(len(self.shares)))
        require(fits and used, f"the bins of {column.name!r} do not fit it")

    @property
    def _first_feature(self) -> int:
        """The first bin that has a feature. Of two bins, the second says all; one says nothing."""
        return 1 if len(self.shares) <= 2 else 0

    def design(self) -> Floats:
        return np.eye(len(self.shares))[:, self._first_feature :]

    def names(self, column: Column) -> list[str]:
        """A rare level's name could point to a person, and these names go into reports."""
        levels = zip(column.levels or (), self.rare, strict=True)
        labels = self._labels([RARE if rare else level for level, rare in levels])
        return [f"{column.name}={label}" for label in labels[self._first_feature :]]

    def signs(self, sign: int) -> Ints:
        """Only a column of two levels can be monotone, in its second."""
        return np.full(self.design().shape[1], sign * (self.bins[-1] - self.bins[0]))

    def look_up(self, features: Floats | Sparse, table: Any) -> Any:
        if len(self.bins) == 2:
            second = as_dense(features)
            features = np.hstack([1 - second, second])
        return sp.csr_array(features) @ table[self.bins]

    def listed(self, column: Column, values: Floats) -> list[tuple[str, float]]:
        levels = list(column.levels or ())
        unseen = values[self.bins[levels.index(RARE)]] if RARE in levels else values @ self.shares
        return list(zip([*self._labels(levels), UNSEEN], [*values, float(unseen)], strict=True))

    def _labels(self, levels: list[str]) -> list[str]:
        """For each bin, the distinct names of its levels, joined."""
        sets: list[dict[str, None]] = [{} for _ in self.shares]
        for level, k in zip(levels, self.bins, strict=True):
            sets[k][level] = None
        return [" | ".join(members) for members in sets]


@dataclass(frozen=True, eq=False)
class Bins(FeatureMap):
    """The bins of every column. They are fixed once they are learnt."""

    encoder: Encoder
    columns: tuple[Intervals | LevelSets, ...]
    notes: tuple[Note, ...] = ()

    kind = "bins"

    @classmethod
    def from_params(cls, encoder: Encoder, columns: list[Intervals | LevelSets]) -> Self:
        fits = len(columns) == len(encoder.columns) and not encoder.use_group
        require(fits, "the bins do not match the columns")
        for bins, column in zip(columns, encoder.columns, strict=True):
            bins.check(column)
        return cls(encoder, tuple(columns))

    def params(self) -> dict[str, Any]:
        return {"columns": [bins.model_dump() for bins in self.columns]}

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        pairs = zip(self.columns, encoder.columns, strict=True)
        return tuple(name for bins, column in pairs for name in bins.names(column))

    def transform(self, X: Matrix) -> Matrix:
        pairs = zip(self.columns, split_columns(self.encoder, X), strict=True)
        mapped = [bins.look_up(part, sp.csr_array(bins.design())) for bins, part in pairs]
        return Matrix.of(sp.hstack(mapped, format="csr"))

    def values(self, coef: Floats) -> list[Floats]:
        """For each column, what each of its bins adds to the log odds, beyond the average."""
        values = []
        for bins in self.columns:
            design = bins.design()
            weights, coef = np.split(coef, [design.shape[1]])
            values.append(design @ weights - design @ weights @ bins.shares)
        return values

    def reference(self, encoder: Encoder) -> Reference:
        means = [bins.shares @ bins.design() for bins in self.columns]
        words = Message("each column's average points in training")
        return Reference(Matrix.of(np.concatenate(means)[None]), words)

    def effects(self, encoder: Encoder, X: Matrix, coef: Floats) -> Floats:
        parts = zip(self.columns, split_columns(encoder, X), self.values(coef), strict=True)
        return np.column_stack([bins.look_up(part, values) for bins, part, values in parts])

    def points_table(
        self, coef: Floats, intercept: float, base: float, odds: float, double: float
    ) -> pd.DataFrame:
        """Every column gets the same average points, so no constant is left to add."""
        columns = self.encoder.columns
        _check_scale("base", base, positive=False)
        _check_scale("odds", odds, positive=True)
        _check_scale("double", double, positive=True)
        factor = double / math.log(2)
        average = intercept + self.reference(self.encoder).mapped.toarray()[0] @ coef
        each = (base + factor * (average - math.log(odds))) / len(columns)
        rows = [
            (column.name, label, each + factor * value)
            for column, bins, values in zip(columns, self.columns, self.values(coef), strict=True)
            for label, value in bins.listed(column, values)
        ]
        return pd.DataFrame(rows, columns=["feature", "bin", "points"])


def _check_scale(name: str, value: Any, *, positive: bool) -> None:
    least = 0 if positive else -math.inf
    if isinstance(value, bool) or not (isinstance(value, Real) and least < float(value) < math.inf):
        raise unusable(name, value, f"Pass a {'positive' if positive else 'finite'} number.")


def split_columns(encoder: Encoder, X: Matrix) -> Iterator[Floats | Sparse]:
    """The encoded features of each of the user's columns in turn."""
    sparse, start = X.sparse.tocsc(), 0
    place = np.argsort(np.concatenate([X.dense_at, X.sparse_at]))
    for column in encoder.columns:
        at = place[start : start + len(column.features)]
        start += len(at)
        # A column's features are all dense or all sparse.
        dense = at[0] < len(X.dense_at)
        yield X.dense[:, at] if dense else sparse[:, at - len(X.dense_at)]


def as_dense(features: Floats | Sparse) -> Floats:
    return features if isinstance(features, np.ndarray) else np.asarray(features.toarray())


def _plain(number: float) -> str:
    """The shortest text that reads back as the number."""
    return repr(float(number) + 0.0).removesuffix(".0")
