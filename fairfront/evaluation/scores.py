"""Read given scores, and attach them to the people whom they score, in memory or on Dask.

A score travels as the only feature of a ``Block``, so that one pass over rows serves both cases.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from fairfront.data.cohorts import GroupCounts
from fairfront.data.containers import (
    as_column,
    as_frame,
    as_numbers,
    check_aligned,
    is_dask,
    is_narrow_float,
    refuse,
    widened,
)
from fairfront.data.groups import split_groups
from fairfront.data.passes import LocalRows, Rows, add
from fairfront.data.sample import CONTINUOUS, NO_OUTCOMES, Block, Sample, encode_sample
from fairfront.errors import Hint, InputError, Message, Option
from fairfront.linalg.matrix import Floats, Ints, Matrix
from fairfront.metrics.calibration import (
    CALIBRATE,
    Calibration,
    calibrate,
    calibration_error,
    check_calibrate,
    residual_sums,
)
from fairfront.metrics.decisions import Cut, DecisionRule, ScoreBins, ScoreDistribution
from fairfront.metrics.intervals import Moments
from fairfront.metrics.losses import Loss, row_losses

_RANGE_REMEDY = Message(
    "Pass probabilities or 0/1 decisions. Points, deciles and logits need {calibrate}.",
    calibrate=CALIBRATE,
)

Ranking = Callable[[Floats], Floats]  # scores as they are ranked: exactly, or in bins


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
    values = widened(as_numbers(frame.iloc[:, 0], name), frame.dtypes.iloc[0])
    if not points:
        refuse((values < 0) | (values > 1), f"{name} is outside [0, 1]", _RANGE_REMEDY)
    return values


def refuse_for_amounts(continuous: bool, **options: object) -> None:
    """Refuse any of these options that is given with a continuous outcome."""
    if continuous and (given := [name for name, value in options.items() if value is not None]):
        text = "{given} is for probabilities, and does not go with {option}. Leave it out."
        raise InputError(text, given=Option(given[0]), option=CONTINUOUS)


def people_inputs(A: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """What scores must line up with. Pandas objects keep their index, and others become arrays."""
    given = {} if y is None or y is NO_OUTCOMES else {"y": y}
    given["A"] = split_groups(A)[0]
    if sample_weight is not None:
        given["sample_weight"] = sample_weight
    frames = {name: as_frame(values, name) for name, values in given.items()}
    check_aligned(given, frames)
    return {
        name: values if isinstance(values, pd.Series | pd.DataFrame) else frames[name].to_numpy()
        for name, values in given.items()
    }


def read_people(
    A: Any, y: Any, sample_weight: Any, pos_label: Any, continuous: bool = False
) -> Sample:
    """Groups and labels in memory, to which any number of score vectors can be attached."""
    rows = as_frame(split_groups(A)[0], "A") if y is NO_OUTCOMES else as_column(y, "y")
    blank = np.zeros((len(rows), 1))
    return encode_sample(blank, A, y, sample_weight, pos_label, continuous=continuous)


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
    """The scores that :func:`with_scores` attached, for losses and gaps."""
    return block.X.toarray()[:, 0]


def order_of(block: Block) -> Floats:
    """The scores by which people are ranked and approved."""
    return block.X.toarray()[:, -1]


@dataclass(frozen=True)
class Scored:
    """Rows whose only feature is the score, with how to rank it and how it was calibrated."""

    rows: Rows[Block]
    counts: GroupCounts
    rank: Ranking = np.asarray
    calibration: Calibration | None = None
    labelled: bool = True  # otherwise everyone counts as positive

    @classmethod
    def binned(cls, sample: Sample, labelled: bool = True) -> Self:
        """Ranked in bins, for rows that are too many to sort."""
        bins = ScoreBins(float(sample.profile.low[0]), float(sample.profile.high[0]))
        return cls(sample.rows, sample.counts, bins, labelled=labelled)

    def as_block(self) -> Block:
        """All the rows, brought into this process."""
        return self.rows.fold(lambda block: block, Block.stack)

    def totals(self, loss: Loss) -> tuple[float, Floats, float]:
        """The unscaled loss, the scores' sums by cell, and the error in their calibration."""
        total, sums, residuals = self.rows.fold(partial(_totals, loss, self.counts), add)
        return total, sums, 0.0 if self.counts.continuous else calibration_error(residuals)

    @cached_property
    def distribution(self) -> ScoreDistribution:
        """The distinct scores in order, with each cell's weight at each."""
        rank, counts = self.rank, self.counts  # a Dask task must not carry the rows themselves
        return self.rows.fold(
            lambda block: ScoreDistribution.of(block, rank(order_of(block)), counts),
            ScoreDistribution.__add__,
        )

    def decide(self, rule: DecisionRule) -> tuple[Cut, Moments]:
        """The rule's cut, and the moments of the approvals that it gives."""
        # A threshold needs no order, so it is exact even where the ranking is binned.
        rank: Ranking = np.asarray
        if rule.approval_rate is not None:
            cut, rank = self.distribution.cut(rule.approval_rate), self.rank
        elif rule.threshold != "median":
            cut = Cut(rule.threshold or 0.0)
        elif self.rows.in_memory:
            cut = self.distribution.above_median()
        else:
            # One more pass sorts the bin that holds the median, and no other.
            within = partial(_within_bin, self.rank, self.distribution.cut(0.5).score)
            cut = replace(self, rank=within).distribution.above_median()
        return cut, self.rows.fold(
            lambda block: Moments.of(block.cells, cut.approvals(rank(order_of(block)))),
            operator.add,
        )


def _within_bin(rank: Ranking, edge: float, scores: Floats) -> Floats:
    side = rank(scores) - edge
    return np.where(side == 0, scores, np.copysign(np.inf, side))


def _totals(loss: Loss, counts: GroupCounts, block: Block) -> tuple[Any, ...]:
    scores, weight, positive = scores_of(block), block.weight, block.positive
    residuals = 0 if counts.continuous else residual_sums(scores, weight, positive)
    return float(weight @ row_losses(loss, scores, block)), scores @ block.cells, residuals


@dataclass(frozen=True)
class People:
    """Groups and labels, to which any number of score vectors can be attached in turn."""

    A: Any
    y: Any
    weight: Any
    pos_label: Any
    continuous: bool = False

    @property
    def labelled(self) -> bool:
        """Whether there are outcomes. Without them, scores may be on any scale."""
        return self.y is not NO_OUTCOMES

    @cached_property
    def _in_memory(self) -> tuple[dict[str, Any], GroupCounts, Block]:
        """What scores must line up with, the cells' sizes, and the rows. They are read once."""
        inputs = people_inputs(self.A, self.y, self.weight)
        sample = read_people(self.A, self.y, self.weight, self.pos_label, self.continuous)
        return inputs, sample.counts, gather(sample)

    def scored(self, scores: Any, name: str, calibrated: bool) -> Scored:
        """These people with the given scores, which errors call ``name``."""
        check_calibrate(calibrated)
        refuse_for_amounts(self.continuous, calibrate=calibrated or None)
        if not any(map(is_dask, (scores, split_groups(self.A)[0], self.y, self.weight))):
            inputs, counts, block = self._in_memory
            points = calibrated or self.continuous or not self.labelled
            values, calibration = read_scores(scores, name, inputs, points=points), None
            if calibrated:
                values, calibration = calibrate_scores(values, block, name=name)
            rows = LocalRows([with_scores(block, values)])
            return Scored(rows, counts, calibration=calibration, labelled=self.labelled)
        if calibrated:
            raise InputError(
                "{calibrate} ranks the rows, so it needs them in memory and not on Dask. Pass "
                "a sample of them, or probabilities.",
                calibrate=CALIBRATE,
            )
        return Scored.binned(_read_lazy_scores(scores, name, self), self.labelled)


def calibrate_scores(
    points: Floats, people: Block, folds: Ints | None = None, name: str = "scores"
) -> tuple[Floats, Calibration]:
    """Turn points into two columns of probabilities, as :func:`with_scores` takes them.

    The first is cross-fitted, for losses and gaps. The second keeps the order of the points.
    ``points`` and the result have a row for each row of the input; ``folds``, for each person.
    """
    given = points[people.index]
    calibration, *columns = calibrate(given, people.weight, people.positive, folds, name)
    probabilities = np.full((len(points), 2), 0.5)
    probabilities[people.index] = np.column_stack(columns)
    return probabilities, calibration


def _read_lazy_scores(scores: Any, name: str, people: People) -> Sample:
    """Validate scores, groups and labels that are Dask collections."""
    if not is_dask(scores):
        as_frame(scores, name)  # refuses other containers by this name
    if getattr(scores, "ndim", None) == 1:
        scores = scores.to_frame() if hasattr(scores, "to_frame") else scores[:, None]
    A, y, weight = people.A, people.y, people.weight
    try:
        sample = encode_sample(scores, A, y, weight, people.pos_label, continuous=people.continuous)
    except InputError as error:
        # The scores stood in for X, whose hints on filling and encoding do not hold for them.
        parts = (part for part in error.message.parts if not isinstance(part, Hint))
        renamed = tuple(Option(name) if part == Option("X") else part for part in parts)
        raise InputError(Message.of(renamed, {})) from None
    column, *others = sample.encoder.columns
    if others or column.levels is not None:
        raise InputError(f"{name} is not one column of numbers. Pass one score per person.")
    if not column.had_only_numbers:
        raise InputError(f"{name} has missing values. Fill them, or drop those rows.")
    low, high = sample.profile.low[0], sample.profile.high[0]
    if people.labelled and not people.continuous and (low < 0 or high > 1):
        text = "{name} is outside [0, 1], from {low:g} to {high:g}. {remedy}"
        raise InputError(text, name=name, low=low, high=high, remedy=_RANGE_REMEDY)
    dtype = scores.dtypes.iloc[0] if hasattr(scores, "columns") else scores.dtype
    if not is_narrow_float(dtype):
        return sample
    return sample.with_rows(sample.rows.derive(partial(_widened_block, dtype)))


def _widened_block(dtype: Any, block: Block) -> Block:
    return replace(block, X=Matrix.of(widened(block.X.toarray(), dtype)))
