"""A model that corrects another model's scores."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fairfront.data.column_checks import warn
from fairfront.data.columns import Column, Reading
from fairfront.data.containers import as_column, as_features, refuse
from fairfront.errors import Message
from fairfront.evaluation.scores import read_scores
from fairfront.linalg.matrix import Floats
from fairfront.metrics.calibration import IS_CODE, Calibration
from fairfront.models.features import Inputs
from fairfront.models.fitted import Fitted, LinearModel, reasons_by_row
from fairfront.models.reasons import OLD_SCORE, Explanation, reasons_table
from fairfront.models.records import require, restore


@dataclass(frozen=True, eq=False, repr=False)
class CorrectedModel(Fitted):
    """``σ(score_coef · logit(s) + X @ coef + intercept)``, for an old score ``s``.

    It never reads the group, and holds no training rows. Score new rows with
    ``model.predict_score(X, scores=old_scores)``.

    Attributes
    ----------
    score_coef : float
        The weight on the old score's logit. At 1, with all else 0, nothing is corrected.
    score_limits : tuple of two floats
        Old scores are first clipped to this range, so that 0 and 1 have finite logits.
    """

    shift: LinearModel  # with the identity link
    score_coef: float
    score_limits: tuple[float, float]
    calibration: Calibration | None = None  # from the old scores as given to ``s``
    reference_logit: float = 0.0  # of ``s``, its mean in training; format 1 has none
    missing_codes: tuple[str, ...] = ()  # that the audit's file used for an old score

    kind = "correction"

    @classmethod
    def from_params(
        cls,
        inputs: Inputs,
        score_coefficient: float,
        lowest_score: float,
        highest_score: float,
        shift: dict[str, Any],
        calibration: dict[str, list[float]] | None = None,
        reference_logit: float = 0.0,
        missing_codes: list[str] | None = None,
    ) -> Self:
        require(0 <= lowest_score <= highest_score <= 1, "the scores' limits are out of order")
        linear = restore(LinearModel, inputs, LinearModel.kind, shift)
        points = None if calibration is None else Calibration.from_record(calibration)
        limits = lowest_score, highest_score
        codes = tuple(missing_codes or ())
        return cls(inputs, linear, score_coefficient, limits, points, reference_logit, codes)

    def params(self) -> dict[str, Any]:
        limits = dict(zip(("lowest_score", "highest_score"), self.score_limits, strict=True))
        params = {"score_coefficient": self.score_coef, **limits, "shift": self.shift.params()}
        params["reference_logit"] = self.reference_logit
        params |= {"missing_codes": list(self.missing_codes)} if self.missing_codes else {}
        return params | ({"calibration": self.calibration.record()} if self.calibration else {})

    @property
    def coef(self) -> Floats:
        """The change in the logit for one unit of each feature, in the units of ``X``."""
        return self.shift.coef

    @property
    def intercept(self) -> float:
        return self.shift.intercept

    def predict_score(self, X: Any, *, scores: Any) -> Floats:
        """Correct the old model's scores of some rows.

        Parameters
        ----------
        X : array, sparse array or table, shape (n, n_columns)
            A table's columns are matched by name, and others are ignored.
        scores : shape (n,)
            The audited model's scores of these rows: in [0, 1], or on their own scale if the
            audit calibrated them.

        Returns
        -------
        ndarray, shape (n,)
        """
        old = self._old_logits(X, scores)
        return np.asarray(expit(self.score_coef * old + self.shift.predict_score(X)))

    def reasons(self, X: Any, top: int = 4, *, scores: Any) -> Any:  # type: ignore[override]
        """As for any model. The old ``scores`` are one more reason, named "(old score)"."""
        old = {OLD_SCORE: self.score_coef * (self._old_logits(X, scores) - self.reference_logit)}
        return reasons_table(self.explanation(), self.inputs.encoder, X, None, top, old)

    def unfamiliar(self, X: Any, *, A: Any = None, scores: Any = None) -> pd.Series:
        """As for any model. The old ``scores``, if given, count as one more column."""
        guesses = [*self.guesses(X, A)]
        if scores is not None:
            column, values = self._old_column, as_column(scores, "scores")
            old = [*column.unfamiliar(values)]
            if self.calibration:
                old.append((self.calibration.is_code(column.numbers(values)[0]), IS_CODE))
            guesses += [(rows, f"the old score {why}") for rows, why in old]
        return reasons_by_row(as_features(X), guesses)

    @property
    def _old_column(self) -> Column:
        """The old scores as a column. Only points have a range that training fixed."""
        if self.calibration is None:
            return Column(OLD_SCORE)
        span = float(self.calibration.points[0]), float(self.calibration.points[-1])
        return Column(OLD_SCORE, (sum(span) / 2,), span=span)

    def explanation(self) -> Explanation:
        intercept = self.intercept + self.score_coef * self.reference_logit
        linear = self.inputs.explain(intercept, self.coef, "log odds")
        text = "{row} with an old score that stands for a probability of {old:.4g}"
        words = Message(text, row=linear.reference, old=expit(self.reference_logit))
        return replace(linear, reference=words)

    def _old_logits(self, X: Any, scores: Any) -> Floats:
        """Check the old scores, calibrate them if the audit did, and give their log-odds."""
        table = as_features(X)  # refuses a Dask collection
        rows = {"X": X if hasattr(X, "shape") else table}
        given = read_scores(scores, "scores", rows, points=self.calibration is not None)
        if self.missing_codes:
            coded = Reading(self.missing_codes).without_codes(pd.Series(given)).isna().to_numpy()
            refuse(coded, "scores holds the audit's code for a missing score", "Drop such rows.")
        if self.calibration:
            index = scores.index if isinstance(scores, pd.Series) else None
            if far := self._old_column.far_note(pd.Series(given, index)):
                warn(far)
            given = self.calibration(given)
        return np.asarray(logit(np.clip(given, *self.score_limits)))

    def __repr__(self) -> str:
        return f"<correction of given scores by {len(self.coef)} features>"
