"""Reasons: the columns that lowered each row's score most, against a reference.

A model states its score as a sum in an :class:`Explanation`, and :func:`reasons_table` ranks the
terms of that sum for each row.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.encoding import Encoder
from fairfront.errors import InputError, Message, Note, Option, check_whole
from fairfront.linalg.matrix import Floats, Matrix

GROUP, OLD_SCORE = "(group)", "(old score)"
# Effects at a time, so that memory does not grow with rows times columns.
_SLAB = 2**21
# An effect this small, alone or beside the row's largest, is rounding or a solver's tolerance.
_ROUNDING, _NEGLIGIBLE = 1e-12, 1e-7
# A secant over a shorter step than this would be mostly rounding.
_LEAST_STEP = 1e-8
_STATED = (
    "Reasons are the columns that lowered a row most, against {reference}. Effects are in {unit}, "
    "in which the reference has {value:.6g}. They describe the model, not causes, and are not "
    "legal advice."
)


@dataclass(frozen=True)
class Reference:
    """What rows are compared with: one row of a feature map's columns, and its description."""

    mapped: Matrix
    words: Message


@dataclass(frozen=True)
class Explanation:
    """A model's value in ``unit``, as the reference's ``value`` plus an effect for each source.

    ``effects`` takes encoded rows, and gives one column for each of the user's columns, and then
    one for the group if the model reads it.
    """

    effects: Callable[[Matrix], Floats]
    value: float
    unit: str
    reference: Message

    @property
    def note(self) -> Note:
        """What a reader of the reasons must be told."""
        return Note("reasons", _STATED, reference=self.reference, unit=self.unit, value=self.value)


def no_reasons(what: str) -> InputError:
    """The error for a model or a feature map, of kind ``what``, that cannot be explained."""
    return InputError(
        "A model of kind {what!r} has no {reasons}: its score is not a sum of one part for each "
        "column. Use a class that has them, such as {option}.",
        what=what,
        option=Option("hypothesis", "scorecard"),
    )


def reasons_table(
    explanation: Explanation,
    encoder: Encoder,
    X: Any,
    A: Any,
    top: int,
    others: Mapping[str, Floats] | None = None,
) -> pd.DataFrame:
    """The table of ``Model.reasons``. ``others`` are the effects of inputs outside ``X``."""
    check_whole("top", top, "Pass the number of reasons for each row, 1 or more.", 1)
    encoded, others = encoder.transform(X, A), others or {}
    if not encoder.named and not any(column.average[0] for column in encoder.columns):
        text = "This model carries no training averages, so reasons are against a row of zeros."
        warnings.warn(f"{text} Fit it again to compare with the average row.", stacklevel=3)
    group = [GROUP] if encoder.use_group else []
    names, ranked = [*encoder.names, *group, *others], []
    for rows, slab in encoded.slabs(max(_SLAB // max(len(names), 1), 1)):
        effects = [explanation.effects(slab), *(values[rows] for values in others.values())]
        ranked.append(_ranked(np.column_stack(effects), top))
    places, effects_shown, rest = map(np.concatenate, zip(*ranked, strict=True))
    columns: dict[str, Any] = {}
    labels = pd.array([*names, None], dtype="string")
    for k in range(places.shape[1]):
        columns |= {f"reason_{k + 1}": labels[places[:, k]], f"effect_{k + 1}": effects_shown[:, k]}
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
    table = pd.DataFrame(columns | {"other_effects": rest}, index)
    table.attrs = {"unit": explanation.unit, "reference": explanation.value}
    table.attrs["note"] = explanation.note
    return table


def _ranked(effects: Floats, top: int) -> tuple[Any, Floats, Floats]:
    """The lowest effects' places (−1 for none) and sizes, and the sum of all the others."""
    order = np.argsort(effects, axis=1, kind="stable")[:, :top]
    lowest = np.take_along_axis(effects, order, axis=1)
    least = _ROUNDING + _NEGLIGIBLE * np.abs(effects).max(axis=1, initial=0, keepdims=True)
    shown = np.where(lowest < -least, lowest, np.nan)
    rest = effects.sum(axis=1) - np.nansum(shown, axis=1)
    return np.where(np.isnan(shown), -1, order), shown, rest


def lazy_reasons(reasons: Callable[[Any], pd.DataFrame], encoder: Encoder, X: Any) -> Any:
    """Apply ``reasons`` to each partition of a Dask frame, lazily."""
    if encoder.use_group or not hasattr(X, "columns"):
        raise InputError(
            "Reasons are lazy only for a Dask data frame and a group-blind model. "
            "Ask for one partition at a time, or call .compute() first."
        )
    from dask.dataframe.dispatch import make_meta

    return X.map_partitions(reasons, meta=reasons(make_meta(X)))


def lengthened(step: Floats) -> Floats:
    """The steps, with any too short to divide by made just long enough."""
    return np.where(np.abs(step) < _LEAST_STEP, _LEAST_STEP, step)


def secants(value: Callable[[Floats], Floats], start: Floats, end: Floats) -> Floats:
    """The slopes of ``value`` in each input, as the inputs move one by one from start to end.

    The slopes times the moves add up to the whole change in ``value``. They are the mean over one
    order of the inputs and its reverse. The last axis is the rows, and the others are the inputs.
    """
    step, slopes = lengthened(end - start), np.zeros_like(end)
    inputs = list(np.ndindex(end.shape[:-1]))
    for order in (inputs, inputs[::-1]):
        at = np.broadcast_to(start, end.shape).copy()
        before = value(at)
        for k in order:
            at[k] += step[k]
            after = value(at)
            slopes[k] += (after - before) / step[k] / 2
            before = after
    return slopes
