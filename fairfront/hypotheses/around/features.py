"""The columns of the class around a score, and its model."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import logit

from fairfront.data.arrays import Floats, Ints, Matrix
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError
from fairfront.hypotheses.features import FeatureMap, Inputs
from fairfront.hypotheses.learners.fences import Fences, FencesRecord
from fairfront.hypotheses.least_squares.interior import MARGIN
from fairfront.hypotheses.models import LinearModel
from fairfront.hypotheses.records import require

# The bounds on a row's score limit w·logit s however small v is, so a few scores of 1e-15 would
# forbid any recalibration. Beyond this the logit is held still.
_SUREST = 1e-3


@dataclass(frozen=True, eq=False)
class AroundColumns(FeatureMap):
    """``v`` times each fenced feature, with ``logit s`` in the score's place; then ``v`` and ``s``.

    An excluded feature has both fences at 0. Keeping its place keeps every position as in ``X``.
    """

    score: int
    name: str
    fences: Fences

    kind = "around"

    def names(self, encoder: Encoder) -> tuple[str, ...]:
        return (*encoder.feature_names, "(shift)", "(score)")

    @property
    def centre(self) -> Floats:
        """Far from zero, as a year is, ``v·x`` would be all but a multiple of ``v``."""
        return np.clip(0, self.fences.low, self.fences.high)

    def scores(self, X: Matrix) -> Floats:
        pick = np.zeros(1 + X.width)
        pick[1 + self.score] = 1
        s = X.affine(pick)
        if len(s):
            check_range(self.name, s.min(), s.max())
        return s

    def regressors(self, X: Matrix) -> Matrix:
        """The features with the logit in the score's place, before any fence."""
        z = logit(np.clip(self.scores(X), _SUREST, 1 - _SUREST))
        dense, sparse = X.dense_at != self.score, X.sparse_at != self.score
        at: Ints = np.append(X.dense_at[dense], self.score)
        values = np.column_stack([X.dense[:, dense], z])
        return Matrix(values, X.sparse[:, sparse], at, X.sparse_at[sparse])

    def transform(self, X: Matrix) -> Matrix:
        s, fenced = self.scores(X), self.fences.clip(self.regressors(X))
        # A feature whose fences leave out zero is dense by now, and no other is moved.
        centred = replace(fenced, dense=fenced.dense - self.centre[fenced.dense_at])
        v = s * (1 - s)
        return Matrix.join([centred.times(v), Matrix.of(np.column_stack([v, s]))])

    def params(self) -> dict[str, Any]:
        return {"score": self.score} | self.fences.record().model_dump()

    @classmethod
    def from_params(  # type: ignore[override]
        cls, encoder: Encoder, /, score: int, low: list[float], high: list[float]
    ) -> Self:
        names = encoder.feature_names
        require(0 <= score < len(names), "the score is not one of the features")
        return cls(score, names[score], Fences.read(FencesRecord(low=low, high=high), len(names)))


def check_range(name: str, low: float, high: float) -> None:
    if low < 0 or high > 1:
        raise InputError(
            "The score {name!r} runs from {low:g} to {high:g}, but must be the probability of the "
            "positive label. Turn points or percentages into probabilities first.",
            name=name,
            low=low,
            high=high,
        )


@dataclass(frozen=True, eq=False, repr=False)
class AroundModel(LinearModel):
    """``s + s(1 − s)·(intercept + coef·x)``, where the score's own place in ``x`` holds its logit.

    ``coef`` is in the units of ``X``. To first order, ``intercept + coef·x`` shifts the log odds.
    """

    kind = "around_model"

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.inputs.encoder.feature_names

    def params(self) -> dict[str, Any]:
        return {"coefficients": self.coef.tolist(), "value_at_centre": self._offset}

    @classmethod
    def from_params(  # type: ignore[override]
        cls, inputs: Inputs, coefficients: list[float], value_at_centre: float
    ) -> Self:
        features = inputs.features
        require(isinstance(features, AroundColumns), "a correction lacks its score")
        assert isinstance(features, AroundColumns)
        require(len(coefficients) == len(features.centre), "the coefficients do not match X")
        return cls(inputs, np.array(coefficients), features.centre, value_at_centre, "clip")

    @classmethod
    def of(cls, model: LinearModel) -> Self:
        """From a linear model of all the map's columns, whose last two are ``v`` and ``s``."""
        return cls.from_params(model.inputs, model.coef[:-2].tolist(), float(model.coef[-2]))

    def score_mapped(self, X: Matrix) -> Floats:
        coef = np.concatenate([[0], self.coef, [self._offset, 1]])
        return np.clip(X.affine(coef), MARGIN, 1 - MARGIN)

    def __repr__(self) -> str:
        return f"<correction of a score by {np.count_nonzero(self.coef)} features>"
