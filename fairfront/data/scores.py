"""Given scores as a sample whose one feature is the score."""

from dataclasses import replace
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
from fairfront.errors import InputError
from fairfront.messages import Hint, Message, Option

_RANGE_REMEDY = "Pass probabilities or 0/1 decisions; rescale points or logits to [0, 1] first."


def read_scores(scores: Any, name: str, people: dict[str, Any]) -> Floats:
    """Scores in [0, 1], lined up with ``people``: the user's other inputs, by name."""
    frame = as_frame(scores, name)
    if frame.shape[1] != 1:
        raise InputError(
            f"{name} has {frame.shape[1]} columns. Pass one score per person, "
            "such as predict_proba(X)[:, 1]."
        )
    # Only lengths and indexes are compared, so the other inputs need no second conversion.
    sized = {key: v if hasattr(v, "shape") else as_frame(v, key) for key, v in people.items()}
    check_aligned(people | {name: scores}, sized | {name: frame})
    values = as_numbers(frame.iloc[:, 0], name)
    refuse((values < 0) | (values > 1), f"{name} is outside [0, 1]", _RANGE_REMEDY)
    return values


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


def read_scored(scores: Any, A: Any, y: Any, sample_weight: Any, pos_label: Any) -> Sample:
    """Validate scores, groups and labels, which may be Dask collections."""
    if not any(map(is_dask, (scores, split(A)[0], y, sample_weight))):
        scores = read_scores(scores, "scores", people_inputs(A, y, sample_weight))
    elif not is_dask(scores):
        as_frame(scores, "scores")  # refuses other containers by this name
    if getattr(scores, "ndim", None) == 1:
        scores = scores.to_frame() if hasattr(scores, "to_frame") else scores[:, None]
    try:
        sample = read_sample(scores, A, y, sample_weight=sample_weight, pos_label=pos_label)
    except InputError as error:
        # The scores stood in for X, whose hints on filling and encoding do not hold for them.
        parts = (part for part in error.message.parts if not isinstance(part, Hint))
        renamed = tuple(Option("scores") if part == Option("X") else part for part in parts)
        raise InputError(Message.of(renamed, {})) from None
    # Scores that were not in memory could not be checked above.
    column, *others = sample.encoder.columns
    if others or column.levels is not None:
        raise InputError("scores is not one column of numbers. Pass one score per person.")
    if column.flags_missing:
        raise InputError("scores has missing values. Fill them, or drop those rows.")
    low, high = sample.profile.low[0], sample.profile.high[0]
    if low < 0 or high > 1:
        raise InputError(f"scores is outside [0, 1], from {low:g} to {high:g}. {_RANGE_REMEDY}")
    return sample


def read_people(A: Any, y: Any, sample_weight: Any, pos_label: Any) -> Sample:
    """Groups and labels in memory, to which any number of score vectors can be attached."""
    blank = np.zeros((len(as_column(y, "y")), 1))
    return read_sample(blank, A, y, sample_weight=sample_weight, pos_label=pos_label)


def gather(sample: Sample) -> Block:
    """All rows of a sample that is in memory, as one block without features."""
    bare = (replace(block, X=Matrix.of(np.empty((len(block.X), 0)))) for block in sample.blocks())
    return Block.stack(*bare)


def with_scores(block: Block, scores: Floats) -> Block:
    """The block with its own rows of ``scores``, which has one for each row of the input."""
    return replace(block, X=Matrix.of(scores[block.index, None]))


def scores_of(block: Block) -> Floats:
    return block.X.toarray()[:, 0]
