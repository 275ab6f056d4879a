"""Given scores beside the people whom they score, in memory or on Dask."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from fairfront.data.arrays import Floats
from fairfront.data.containers import is_dask
from fairfront.data.groups import split
from fairfront.data.rows import LocalRows, Rows, add
from fairfront.data.sample import Block, Census, Sample
from fairfront.data.scores import (
    CALIBRATE,
    check_calibrate,
    gather,
    people_inputs,
    read_lazy_scores,
    read_people,
    read_scores,
    scores_of,
    with_scores,
)
from fairfront.errors import InputError
from fairfront.measures.calibration import Calibration, calibrate, calibration_error, residual_sums
from fairfront.measures.losses import Loss, loss_terms
from fairfront.measures.ranking import Bins

Ranking = Callable[[Floats], Floats]  # scores as they are ranked: exactly, or in bins


@dataclass(frozen=True)
class Scored:
    """Rows whose feature is the score."""

    rows: Rows[Block]
    census: Census
    rank: Ranking = np.asarray
    calibration: Calibration | None = None

    @classmethod
    def binned(cls, sample: Sample) -> Self:
        """Ranked in bins, for rows that are too many to sort."""
        bins = Bins(float(sample.profile.low[0]), float(sample.profile.high[0]))
        return cls(sample.rows, sample.census, bins)

    def totals(self, loss: Loss) -> tuple[float, Floats, float]:
        """The unscaled loss, the scores' sums by cell, and the error in their calibration."""
        total, sums, residuals = self.rows.fold(partial(_totals, loss), add)
        return total, sums, 0.0 if self.calibration else calibration_error(residuals)


def _totals(loss: Loss, block: Block) -> tuple[Any, ...]:
    scores, weight, positive = scores_of(block), block.weight, block.positive
    total = float(loss_terms(loss, scores, weight, positive).sum())
    return total, scores @ block.cells, residual_sums(scores, weight, positive)


@dataclass(frozen=True)
class People:
    """Groups and labels, to which any number of score vectors can be attached in turn."""

    A: Any
    y: Any
    weight: Any
    pos_label: Any

    @cached_property
    def _in_memory(self) -> tuple[dict[str, Any], Census, Block]:
        given = people_inputs(self.A, self.y, self.weight)
        sample = read_people(self.A, self.y, self.weight, self.pos_label)
        return given, sample.census, gather(sample)

    def scored(self, scores: Any, name: str, calibrated: bool) -> Scored:
        check_calibrate(calibrated)
        if any(map(is_dask, (scores, split(self.A)[0], self.y, self.weight))):
            if calibrated:
                raise InputError(
                    "{calibrate} ranks the rows, so it needs them in memory and not on Dask. Pass "
                    "a sample of them, or probabilities.",
                    calibrate=CALIBRATE,
                )
            people = self.A, self.y, self.weight, self.pos_label
            return Scored.binned(read_lazy_scores(scores, name, *people))
        given, census, block = self._in_memory
        values, found = read_scores(scores, name, given, points=calibrated), None
        if calibrated:
            found, *columns = calibrate(values[block.index], block.weight, block.positive)
            values = np.zeros((census.n_rows, 2))
            values[block.index] = np.column_stack(columns)
        return Scored(LocalRows([with_scores(block, values)]), census, calibration=found)
