"""The scorecard class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from fairfront.data.arrays import Ints
from fairfront.data.basis import Basis
from fairfront.data.columns import MAX_FEATURES, MISSING
from fairfront.data.drawing import draw_rows
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError, unusable
from fairfront.hypotheses.base import ClassRecord, Problem
from fairfront.hypotheses.features import Inputs
from fairfront.hypotheses.learners.columns import monotone_signs, read_monotone
from fairfront.hypotheses.logistic.hypothesis import Logistic
from fairfront.hypotheses.scorecard.bins import Bins
from fairfront.hypotheses.scorecard.cutting import Cutter
from fairfront.messages import Note, Option
from fairfront.programs.coefficients import Coefficients
from fairfront.programs.restrictions import Restrictions

_MOST_BINS = 100
_FEW_ROWS = 20
_SCOPE = (
    "The bins were learnt from these rows' labels and then fixed. The certificate covers other "
    "points for these {bins:,} bins, within the limits on them, and no other bins. Figures on "
    "these rows flatter the bins. A level that training did not see gets its column's average."
)
_DRAWN = (
    "The bins were learnt on {drawn:,} of the {rows:,} rows, drawn at random within each group and "
    "label. The points, the figures and the certificate use all rows."
)
_UNUSED = "The score does not depend on {columns}: too few rows differ to fill a second bin."
_THIN = (
    "Fewer than {few} rows set the points for missing values in {columns}. Check them before use, "
    "or fill those values."
)


@dataclass(frozen=True, kw_only=True)
class Scorecard(Logistic):
    """:class:`Logistic` over bins, whose models have a ``points_table``. It is group-blind.

    The bins are learnt from the labels, and then fixed: the certificate covers other points for
    these bins, and no other bins.

    Parameters
    ----------
    monotone : dict, optional
        ``{column: +1 or -1}``. The score never falls, or never rises, as that column alone grows.
        This binds the challengers too. The bin for missing values stays free.
    max_bins : int
        For each column, beside one for missing values.
    max_norm : "cv", float or None
        A limit on the norm of the standardised coefficients; by default, from cross-validation.
    """

    monotone: Mapping[Any, int] | None = None
    max_bins: int = 6
    max_norm: float | Literal["cv"] | None = "cv"
    # Bins change with the rows, so their coefficients have no names that a limit could use.
    use_group: None = field(default=None, init=False, repr=False)
    coef_bounds: None = field(default=None, init=False, repr=False)
    constraints: Callable[[Coefficients], Any] | None = field(default=None, init=False, repr=False)

    _name = "scorecard"

    def __post_init__(self) -> None:
        super().__post_init__()
        read_monotone(self.monotone)
        if not (isinstance(self.max_bins, Integral) and 2 <= self.max_bins <= _MOST_BINS):
            remedy = f"Pass a whole number from 2 to {_MOST_BINS}."
            raise unusable("max_bins", self.max_bins, remedy)

    def record(self) -> ClassRecord:
        directions = [list(pair) for pair in read_monotone(self.monotone).items()]
        params = self._recorded_params("monotone") | {"monotone": directions}
        limits = f"at most {self.max_bins} bins a column{', monotone' * bool(directions)}"
        return ClassRecord(self._name, params, f"scorecard (group-blind, {limits})")

    def feature_map(self, problem: Problem) -> Bins:
        sample, signs = problem.sample, self._signs(problem.sample.encoder)
        drawn = draw_rows(sample, 0)
        bins = Cutter.of(drawn, self.max_bins).bins(sample.encoder, drawn.X, signs)
        _check_width(len(bins.names(sample.encoder)))
        return replace(bins, notes=_notes(bins, len(drawn.index), round(sample.census.rows.sum())))

    def restrictions(
        self, problem: Problem, inputs: Inputs, basis: Basis, *, linear: bool, always: bool = False
    ) -> Restrictions | None:
        assert isinstance(inputs.features, Bins)
        signs = inputs.features.signs(self._signs(inputs.encoder))
        bounds = {int(k): (0, None) if signs[k] > 0 else (None, 0) for k in np.flatnonzero(signs)}
        plain = Logistic(max_norm=self.max_norm, coef_bounds=bounds)
        return plain.restrictions(problem, inputs, basis, linear=linear, always=always)

    def _signs(self, encoder: Encoder) -> Ints:
        """Each column's monotone direction, or 0."""
        signs = monotone_signs(encoder, read_monotone(self.monotone))
        return np.bincount(encoder.owners, signs, len(encoder.columns)).astype(np.intp)


def _check_width(count: int) -> None:
    if not count:
        raise InputError(
            "No column of {X} has enough rows with different values for two bins. Add rows or "
            "columns, or use {option}.",
            option=Option("hypothesis", "logistic"),
        )
    if count > MAX_FEATURES:
        raise InputError(
            "The bins give {count:,} features, and the limit is {most:,}. Drop columns, or lower "
            "{max_bins}.",
            count=count,
            most=MAX_FEATURES,
        )


def _notes(bins: Bins, drawn: int, rows: int) -> tuple[Note, ...]:
    pairs = list(zip(bins.encoder.columns, bins.columns, strict=True))
    unused = [column.name for column, own in pairs if np.count_nonzero(own.shares) == 1]
    thin = [
        column.name
        for column, own in pairs
        if (column.flags_missing or MISSING in (column.levels or ()))
        and round(own.shares[-1] * rows, 6) < _FEW_ROWS
    ]
    return (
        Note("scorecard_scope", _SCOPE, bins=sum(len(own.shares) for own in bins.columns)),
        *[Note("bins_subsample", _DRAWN, drawn=drawn, rows=rows)] * (drawn < rows),
        *[Note("single_bin", _UNUSED, columns=unused)] * bool(unused),
        *[Note.warning("few_missing", _THIN, few=_FEW_ROWS, columns=thin)] * bool(thin),
    )
