"""Given scores as a sample whose one feature is the score."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.containers import (
    as_column,
    as_frame,
    as_numbers,
    check_aligned,
    is_dask,
    refuse,
)
from fairfront.data.groups import split
from fairfront.data.sample import Block, Sample, read_sample
from fairfront.errors import InputError, unusable
from fairfront.messages import Hint, Message, Option

CALIBRATE = Option("calibrate", True)
_RANGE_REMEDY = Message(
    "Pass probabilities or 0/1 decisions. Points, deciles and logits need {calibrate}.",
    calibrate=CALIBRATE,
)


def check_calibrate(value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise unusable("calibrate", value, "Pass True or False.")


def read_scores(scores: Any, name: str, people: dict[str, Any], *, points: bool = False) -> Floats:
    """Scores, in [0, 1] unless they are ``points``, lined up with the other inputs by name."""
    frame = as_frame(scores, name)
    if frame.shape[1] != 1:
        raise InputError(
            f"{name} has {frame.shape[1]} columns. Pass one score per person, "
            "such as predict_proba(X)[:, 1]."
        )
    # Only lengths and indexes are compared, so the other inputs need no second conversion.
    sized = {key: v if hasattr(v, "shape") else as_frame(v, key) for key, v in people.items()}
    check_aligned(people | {name: scores}, sized | {name: frame})
    values = _widened(as_numbers(frame.iloc[:, 0], name), frame.dtypes.iloc[0])
    if not points:
        refuse((values < 0) | (values > 1), f"{name} is outside [0, 1]", _RANGE_REMEDY)
    return values


def _narrow(dtype: Any) -> bool:
    return bool(dtype.kind == "f" and dtype.itemsize < 8)


def _widened(values: Floats, dtype: Any) -> Floats:
    """Narrow floats as the decimals that they stand for, so that float32's 0.7 reaches 0.7."""
    if not _narrow(dtype):
        return values
    kind, shortest = np.dtype(f"f{dtype.itemsize}"), values
    for places in range(12, 0, -1):
        rounded = values.round(places)
        shortest = np.where(rounded.astype(kind) == values, rounded, shortest)
    return shortest


def reachable(threshold: float, dtype: Any) -> float:
    """A threshold taken from narrow scores, lowered as far as widening lowers those scores."""
    kind = dtype if _narrow(dtype) else np.dtype("f4")  # float() hides a float32, but not its value
    if float(kind.type(threshold)) != threshold:
        return threshold
    return min(threshold, float(_widened(np.array(threshold), kind)))


def _widened_block(dtype: Any, block: Block) -> Block:
    return replace(block, X=Matrix.of(_widened(block.X.toarray(), dtype)))


def people_inputs(A: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """What scores must line up with. Pandas objects keep their index, and others become arrays."""
    given = {"y": y, "A": split(A)[0]}
    if sample_weight is not None:
        given["sample_weight"] = sample_weight
    frames = {name: as_frame(values, name) for name, values in given.items()}
    check_aligned(given, frames)
    return {
        name: values if isinstance(values, pd.Series | pd.DataFrame) else frames[name].to_numpy()
        for name, values in given.items()
    }


def read_lazy_scores(
    scores: Any, name: str, A: Any, y: Any, sample_weight: Any, pos_label: Any
) -> Sample:
    """Validate scores, groups and labels that are Dask collections."""
    if not is_dask(scores):
        as_frame(scores, name)  # refuses other containers by this name
    if getattr(scores, "ndim", None) == 1:
        scores = scores.to_frame() if hasattr(scores, "to_frame") else scores[:, None]
    try:
        sample = read_sample(scores, A, y, sample_weight=sample_weight, pos_label=pos_label)
    except InputError as error:
        # The scores stood in for X, whose hints on filling and encoding do not hold for them.
        parts = (part for part in error.message.parts if not isinstance(part, Hint))
        renamed = tuple(Option(name) if part == Option("X") else part for part in parts)
        raise InputError(Message.of(renamed, {})) from None
    column, *others = sample.encoder.columns
    if others or column.levels is not None:
        raise InputError(f"{name} is not one column of numbers. Pass one score per person.")
    if column.flags_missing:
        raise InputError(f"{name} has missing values. Fill them, or drop those rows.")
    low, high = sample.profile.low[0], sample.profile.high[0]
    if low < 0 or high > 1:
        text = "{name} is outside [0, 1], from {low:g} to {high:g}. {remedy}"
        raise InputError(text, name=name, low=low, high=high, remedy=_RANGE_REMEDY)
    dtype = scores.dtypes.iloc[0] if hasattr(scores, "columns") else scores.dtype
    if not _narrow(dtype):
        return sample
    return sample.with_rows(sample.rows.derive(partial(_widened_block, dtype)))


def read_people(A: Any, y: Any, sample_weight: Any, pos_label: Any) -> Sample:
    """Groups and labels in memory, to which any number of score vectors can be attached."""
    blank = np.zeros((len(as_column(y, "y")), 1))
    return read_sample(blank, A, y, sample_weight=sample_weight, pos_label=pos_label)


def gather(sample: Sample) -> Block:
    """All rows of a sample that is in memory, as one block without features."""
    bare = (replace(block, X=Matrix.of(np.empty((len(block.X), 0)))) for block in sample.blocks())
    return Block.stack(*bare)


def with_scores(block: Block, scores: Floats) -> Block:
    """The block with its own rows of ``scores``, which has one for each row of the input.

    Cross-fitted scores may have a second column, which gives their order in place of the first.
    """
    return replace(block, X=Matrix.of(scores.reshape(len(scores), -1)[block.index]))


def scores_of(block: Block) -> Floats:
    return block.X.toarray()[:, 0]


def order_of(block: Block) -> Floats:
    """The scores by which people are ranked and approved."""
    return block.X.toarray()[:, -1]
