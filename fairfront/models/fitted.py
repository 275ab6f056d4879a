"""Fitted models: what users score new rows with, and what ``save`` writes.

This module imports no solver, so that a program that only scores starts quickly.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd
from scipy.special import expit

from fairfront.data.containers import as_features, is_dask
from fairfront.data.groups import GroupProbabilities, split_groups
from fairfront.data.sample import Sample
from fairfront.linalg.basis import Packing
from fairfront.linalg.matrix import Bools, Floats, Matrix
from fairfront.models.features import Inputs
from fairfront.models.reasons import Explanation, lazy_reasons, no_reasons, reasons_table
from fairfront.models.records import Recorded, require

Link = Literal["clip", "identity", "logistic"]
_SLAB = 16_384  # rows scored at a time
# What users are offered. A model's other attributes serve the library, and may change.
_PUBLIC = {"feature_names", "predict_score", "reasons", "coef", "intercept", "points_table"}
_PUBLIC |= {"unfamiliar", "score_coef", "score_limits"}  # the last two of an audit's correction
# What ``X @ coef + intercept`` measures, under each link.
_UNITS = {"logistic": "log odds", "clip": "unclipped score", "identity": "score"}


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(Recorded):
    """Anything that reads users' rows and can be saved by itself. It holds no training rows."""

    inputs: Inputs

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the encoded features."""
        return self.inputs.names

    def reasons(self, X: Any, top: int = 4, *, A: Any = None) -> pd.DataFrame:
        """For each row, the columns that lowered its score most. This is not legal advice.

        Parameters
        ----------
        X : array, sparse array or table, shape (n, n_columns)
        top : int
            How many reasons to give, at most one for each column.
        A : optional
            The group, needed only by a model that uses it.

        Returns
        -------
        DataFrame
            ``reason_1``, ``effect_1``, ``reason_2``, … are a column's name and its negative effect,
            or missing once no more lowered the score. With ``other_effects``, they add up to the
            row's distance from ``attrs["reference"]``, in ``attrs["unit"]``. ``attrs["note"]``
            says what the reference is. Lazy if ``X`` is a Dask frame.
        """
        if is_dask(X):
            return lazy_reasons(partial(self.reasons, top=top), self.inputs.encoder, X)
        self._check(X)
        return reasons_table(self.explanation(), self.inputs.encoder, X, A, top)

    def unfamiliar(self, X: Any, *, A: Any = None) -> pd.Series:
        """For each row, why a decision on it would rest on a guess; empty text if it would not.

        The reasons are values of a kind that training never had: a blank, a category with no pool
        to join, another unit, or a number far outside the range. They quote no cell.

        Parameters
        ----------
        X : array, sparse array or table, shape (n, n_columns)
        A : optional
            The group, read only by a table of scores.

        Returns
        -------
        Series of str
            With the index of ``X``. Lazy if ``X`` is a Dask frame.
        """
        if is_dask(X) and hasattr(X, "columns") and A is None:
            return cast(pd.Series, X.map_partitions(self.unfamiliar, meta=("unfamiliar", object)))
        return reasons_by_row(as_features(X), self.guesses(X, A))

    def guesses(self, X: Any, A: Any) -> Iterator[tuple[Bools, str]]:
        """Each reason of :meth:`unfamiliar`, after the rows that it applies to."""
        return self.inputs.features.guesses(self.inputs.encoder, X)

    def _check(self, X: Any) -> None:
        """Refuse rows that cannot be scored, before they are encoded."""
        self.inputs.features.check(X)

    def explanation(self) -> Explanation:
        """The score as a sum over the user's columns. It is all that :meth:`reasons` needs."""
        raise no_reasons(self.kind)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name in _PUBLIC or name.startswith("_")]


@dataclass(frozen=True, eq=False, repr=False)
class Model(Fitted):
    """A fitted predictor. A subclass supplies :meth:`score_mapped`."""

    def predict_score(self, X: Any, A: Any = None) -> Floats:
        """Score rows.

        Parameters
        ----------
        X : array, sparse array or table, shape (n, n_columns)
            A table's columns are matched by name, and others are ignored. The score of a row that
            :meth:`unfamiliar` names is a guess, and comes with a warning.
        A : optional
            The group, needed only by a model that uses it.

        Returns
        -------
        ndarray, shape (n,)
            A lazy Dask array or series if ``X`` is a Dask collection.
        """
        if is_dask(X):
            from fairfront.data.dask_rows import lazy_scores

            values, (attribute, *_) = split_groups(A)
            names = attribute.probabilities or None
            grouped = self.inputs.encoder.use_group and A is not None
            columns = {"X": X} | ({"A": values} if grouped else {})
            return cast(Floats, lazy_scores(partial(self._score_piece, names), columns))
        self._check(X)
        return self.score_encoded(self.inputs.encoder.transform(X, A))

    def score_encoded(self, X: Matrix) -> Floats:
        """The scores of rows that are encoded, but not yet mapped."""
        return in_slabs(lambda rows: self.score_mapped(self.inputs.features.transform(rows)), X)

    def _score_piece(self, names: Any, X: Any, A: Any) -> Floats:
        """Score one Dask partition. ``names`` marks ``A`` as probabilities of those groups."""
        groups = A if names is None or A is None else GroupProbabilities(A, names)
        return self.predict_score(X, groups)

    def score_mapped(self, X: Matrix) -> Floats:
        """The scores of rows that the feature map has transformed."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class LinearModel(Model):
    """``link(X @ coef + intercept)``, with ``coef`` in the units of ``X``."""

    coef: Floats
    # Scores are computed about a centre, so that a column far from zero loses no digits.
    _centre: Floats
    _offset: float
    link: Link

    kind = "linear"

    def __post_init__(self) -> None:
        # A certificate speaks of these very numbers.
        self.coef.flags.writeable = False

    @classmethod
    def unpack(cls, inputs: Inputs, packing: Packing, packed: Floats, link: Link) -> Self:
        """The model with ``packed`` as its intercept and slopes, in the units of ``packing``."""
        coef = packed[1:] / packing.unit
        centre = np.array(list(map(_round_centre, packing.shift.tolist(), coef.tolist())))
        return cls(inputs, coef, centre, float(packed[0] + (centre - packing.shift) @ coef), link)

    @classmethod
    def from_params(
        cls,
        inputs: Inputs,
        link: Link,
        coefficients: list[float],
        centre: list[float],
        value_at_centre: float,
    ) -> Self:
        width = len(inputs.names)
        fits = len(coefficients) == len(centre) == width
        require(fits, f"coefficients and centre must hold {width} numbers each")
        return cls(inputs, np.array(coefficients), np.array(centre), value_at_centre, link)

    def params(self) -> dict[str, Any]:
        return {
            "link": self.link,
            "coefficients": self.coef.tolist(),
            "centre": self._centre.tolist(),
            "value_at_centre": self._offset,
        }

    @property
    def intercept(self) -> float:
        return self._offset - float(self._centre @ self.coef)

    def linear_part(self, X: Matrix) -> Floats:
        """``X @ coef + intercept``, before the link."""
        centre, sparse_at = self._centre[X.dense_at], X.sparse_at
        dense = X.dense - centre if centre.any() else X.dense
        offset = self._offset - self._centre[sparse_at] @ self.coef[sparse_at]
        return np.asarray(dense @ self.coef[X.dense_at] + X.sparse @ self.coef[sparse_at] + offset)

    def score_mapped(self, X: Matrix) -> Floats:
        raw = self.linear_part(X)
        if self.link == "logistic":
            return np.asarray(expit(raw))
        return np.clip(raw, 0, 1) if self.link == "clip" else raw

    def explanation(self) -> Explanation:
        return self.inputs.explain(self.intercept, self.coef, _UNITS[self.link])

    def points_table(self, base: float = 600, odds: float = 50, double: float = 20) -> pd.DataFrame:
        """A scorecard's ``feature``, ``bin`` and ``points``. A row takes one bin of each feature.

        Its points add up to ``base + double · log2(score / (1 − score) / odds)``.

        Parameters
        ----------
        base, odds : float
            A total of ``base`` stands for odds of ``odds`` to 1 on the positive label.
        double : float
            The points that double the odds.
        """
        return self.inputs.features.points_table(self.coef, self.intercept, base, odds, double)

    def __repr__(self) -> str:
        kind = "logistic" if self.link == "logistic" else "linear"
        return f"<{kind} model of {len(self.coef)} features>"


def _round_centre(shift: float, coef: float) -> float:
    """A column's least value is one person's. Round it as far as costs the score no digit."""
    if shift in (0, 1):
        return shift
    return round(shift, math.floor(math.log10(abs(coef)))) if 0 < abs(coef) < math.inf else 0.0


def reasons_by_row(table: Any, guesses: Iterable[tuple[Bools, str]]) -> pd.Series:
    """Join the reasons that apply to each row of a table."""
    reasons = np.full(table.shape[0], "", dtype=object)
    for rows, why in guesses:
        reasons[rows] = [f"{before}; {why}" if before else why for before in reasons[rows]]
    return pd.Series(reasons, getattr(table, "index", None), object, "unfamiliar")


def in_slabs(score: Callable[[Matrix], Floats], X: Matrix) -> Floats:
    """Score some rows at a time, since mapped features can be far wider than ``X``."""
    return np.concatenate([score(rows) for _, rows in X.slabs(_SLAB)])


def training_scores(models: Sequence[Model], sample: Sample) -> Floats:
    """The scores behind a frontier's figures, as models by the input's rows.

    They are out of fold if the feature map is cross-fitted, and 0 for a row of weight zero.
    """
    scores = np.zeros((len(models), sample.counts.n_rows))
    for block in models[0].inputs.features.transform_training(sample).blocks():
        scores[:, block.index] = [model.score_mapped(block.X) for model in models]
    return scores
