"""The feature map and the model of ``Around``, which corrects a score that the user has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy.special import logit

from fairfront.data.columns import Column, column_names
from fairfront.data.containers import as_features, refuse
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError, Note
from fairfront.linalg.matrix import Bools, Floats, Matrix
from fairfront.metrics.calibration import CALIBRATE, IS_CODE, Calibration
from fairfront.models.features import FeatureMap, Winsoriser, column_effects
from fairfront.models.fitted import LinearModel
from fairfront.models.learners.estimates import interior
from fairfront.models.reasons import Explanation
from fairfront.models.records import require

_CALIBRATED = (
    "{name!r} was turned into probabilities by a monotone map fitted to these rows: more means a "
    "{direction} chance of the positive label. The figures are in those probabilities."
)


@dataclass(frozen=True, eq=False)
class AroundColumns(FeatureMap):
    """Winsorises each feature, and leaves the user's score as it is.

    ``score`` is the position of the score among the features, and ``name`` its name. The
    winsoriser's limits at that position are those of its logit. An excluded feature has both limits
    at 0, so that every position stays as in ``X``. If ``continuous``, the score predicts an amount:
    it stands in for its own logit, and the shift is simply added to it.
    """

    score: int
    name: str
    winsoriser: Winsoriser
    calibration: Calibration | None = None
    continuous: bool = False

    kind = "around"

    def check(self, X: Any) -> None:
        table = as_features(X)
        names = column_names(table) if isinstance(table, pd.DataFrame) else []
        if self.name in names:
            numbers, unreadable = Column(self.name).numbers(table.iloc[:, names.index(self.name)])
            absent = np.isnan(numbers) & ~unreadable
            remedy = "There is nothing to correct: score those rows first, or leave them out."
            refuse(absent, "The score {name!r} is missing", remedy, name=self.name)

    def guesses(self, encoder: Encoder, X: Any) -> Iterator[tuple[Bools, str]]:
        yield from encoder.unfamiliar(X)
        if self.calibration:
            k, table = encoder.owners[self.score], encoder.read(X)
            if not isinstance(table, pd.DataFrame):
                table = pd.DataFrame(Matrix.of(table).toarray())
            points = encoder.columns[k].numbers(table.iloc[:, k])[0]
            yield self.calibration.is_code(points), f"{self.name!r} {IS_CODE}"

    def transform(self, X: Matrix) -> Matrix:
        low, high = self.winsoriser.low.copy(), self.winsoriser.high.copy()
        low[self.score], high[self.score] = -np.inf, np.inf
        return Winsoriser(low=low, high=high).clip(X)

    @property
    def calibration_notes(self) -> tuple[Note, ...]:
        """A note that the score was calibrated, if it was."""
        if self.calibration is None:
            return ()
        way = "higher" if self.calibration.rising else "lower"
        return (Note("calibrated_score", _CALIBRATED, name=self.name, direction=way),)

    def raw_scores(self, X: Matrix) -> Floats:
        """The user's scores as they came."""
        return X.affine(np.eye(1, 1 + X.width, 1 + self.score)[0])

    def scores(self, X: Matrix) -> Floats:
        """The user's scores as probabilities or as predictions, ``s``."""
        s = self.raw_scores(X) if self.calibration is None else self.calibration(self.raw_scores(X))
        if len(s) and not self.continuous:
            check_range(self.name, s.min(), s.max())
        return s

    def reach(self, s: Any) -> Any:
        """``v``, by which a shift of 1 moves each score."""
        return np.ones_like(s) if self.continuous else s * (1 - s)

    def regressors(self, X: Matrix) -> Matrix:
        """What the shift is linear in: mapped rows, with the capped logit in the score's place."""
        low, high = self.winsoriser.low[self.score], self.winsoriser.high[self.score]
        s = self.scores(X)
        logits = np.clip(s if self.continuous else logit(s), low, high)
        dense, sparse = X.dense_at != self.score, X.sparse_at != self.score
        values = np.column_stack([X.dense[:, dense], logits])
        at = np.append(X.dense_at[dense], self.score)
        return Matrix(values, X.sparse[:, sparse], at, X.sparse_at[sparse])

    def params(self) -> dict[str, Any]:
        calibration = self.calibration.record() if self.calibration else None
        params = {"score": self.score, "calibration": calibration, "continuous": self.continuous}
        return params | self.winsoriser.model_dump()

    @classmethod
    def from_params(
        cls,
        encoder: Encoder,
        /,
        score: int,
        low: list[float],
        high: list[float],
        calibration: dict[str, list[float]] | None,
        continuous: bool = False,
    ) -> Self:
        names = encoder.feature_names
        require(0 <= score < len(names), "the score is not one of the features")
        winsoriser = Winsoriser.read({"low": low, "high": high}, len(names))
        to_probability = None if calibration is None else Calibration.from_record(calibration)
        return cls(score, names[score], winsoriser, to_probability, continuous)


def check_range(name: str, low: float, high: float) -> None:
    """Refuse a score whose least or greatest value is no probability."""
    if low < 0 or high > 1:
        raise InputError(
            "The score {name!r} runs from {low:g} to {high:g}, but must be the probability of the "
            "positive label. For points, ranks or percentages, fit with {calibrate}.",
            name=name,
            low=low,
            high=high,
            calibrate=CALIBRATE,
        )


@dataclass(frozen=True, eq=False, repr=False)
class AroundModel(LinearModel):
    """``s + s(1 − s)·(intercept + coef·x)``, where the score's own place in ``x`` holds its logit.

    ``coef`` is in the units of ``X``. To first order, ``intercept + coef·x`` shifts the log odds.
    For a continuous outcome the model is ``s + intercept + coef·x``, with ``s`` itself in ``x``.
    """

    kind = "around_model"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(isinstance(self._columns, AroundColumns), "the model has no score to correct")

    @property
    def _columns(self) -> AroundColumns:
        return cast(AroundColumns, self.inputs.features)

    def _unclipped(self, mapped: Matrix) -> Floats:
        s, shift = self._columns.scores(mapped), self.linear_part(self._columns.regressors(mapped))
        return np.asarray(s + self._columns.reach(s) * shift)

    def score_mapped(self, X: Matrix) -> Floats:
        return self._unclipped(X) if self._columns.continuous else interior(self._unclipped(X))

    def explanation(self) -> Explanation:
        """Shapley values of ``s + v·shift``, in which only the score interacts with other columns.

        Each other column's shift counts at the mean of the row's ``v`` and the reference's. The
        rest of the change is the score's own.
        """
        encoder, features = self.inputs.encoder, self._columns
        reference = features.reference(encoder)
        usual = features.regressors(reference.mapped).toarray()[0]
        usual_v = features.reach(features.scores(reference.mapped))
        value = float(self._unclipped(reference.mapped)[0])

        def effects(X: Matrix) -> Floats:
            mapped = features.transform(X)
            v = features.reach(features.scores(mapped))
            shifts = column_effects(encoder, features.regressors(mapped), self.coef, usual)
            parts: Floats = (v + usual_v)[:, None] / 2 * shifts
            rest = self._unclipped(mapped) - value - parts.sum(axis=1)
            parts[:, encoder.owners[features.score]] += rest
            return parts

        unit = "score" if features.continuous else "unclipped score"
        return Explanation(effects, value, unit, reference.words)

    def __repr__(self) -> str:
        return f"<correction of a score, from {len(self.coef)} features>"
