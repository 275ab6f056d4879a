"""Test models on rows that they were not fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.drawing import as_sample
from fairfront.data.sample import Block, Census, Sample
from fairfront.data.scores import people_inputs, read_scores
from fairfront.data.validation import Validation, on_validation, read_validation
from fairfront.hypotheses.models import Model
from fairfront.jobs.before_after import Incumbent
from fairfront.measures.calibration import Calibration
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import Loss
from fairfront.measures.notions import Gaps
from fairfront.messages import Note
from fairfront.report._inputs import Request
from fairfront.results.evaluation import BeforeAfter

N_FOLDS = 5
# Past this many rows one split is as sure as five folds are of fewer, at a fraction of the work.
MANY_ROWS = 100_000
# A draw keeps all of a cell that has no more rows than this.
_WHOLE_CELL = 4_000


@dataclass(frozen=True)
class HeldOut:
    """For each γ, the chosen model beside the most accurate. ``fitted`` counts a split's rows."""

    how: Literal["folds", "split", "validation"]
    changes: dict[float, BeforeAfter]
    notes: Sequence[Note] = ()
    fitted: int = 0


@dataclass(frozen=True)
class OtherRows:
    """People apart from a result's, with its groups, its labels and its direction of the gap."""

    people: Block
    gaps: Gaps

    @classmethod
    def of(cls, people: Block, census: Census, like: Gaps) -> Self:
        return cls(people, replace(Gaps.checked(like.notion, census), sign=like.sign))

    def beside(self, scores: Floats, loss: Loss, rule: DecisionRule) -> Incumbent:
        return Incumbent(self.people, scores, self.gaps, loss, rule)


def validation_rows(
    request: Request, like: Gaps, *, scored: bool = False
) -> tuple[Validation, OtherRows]:
    own = request.data and (request.data[0], request.data[2], request.weight)
    given = read_validation(request.validation, own, like.census, scored=scored)
    with on_validation([]):
        return given, OtherRows.of(given.people, given.census, like)


def lined_up(scores: Any, A: Any, y: Any, *, points: bool = False) -> Floats:
    return read_scores(scores, "scores", people_inputs(A, y, None), points=points)


def probabilities(scores: Any, rows: Validation, calibration: Calibration | None) -> Floats:
    """Scores of validation rows, through the calibration that the result's own rows gave."""
    values = lined_up(scores, rows.A, rows.y, points=calibration is not None)
    return values if calibration is None else calibration(values)


def changes(
    rows: OtherRows,
    X: Matrix,
    baseline: Model,
    chosen: dict[float, Model],
    loss: Loss,
    rule: DecisionRule,
) -> dict[float, BeforeAfter]:
    """``X`` holds the encoded rows, which ``rows.people`` indexes."""
    mapped: dict[int, Matrix] = {}

    def scores(model: Model) -> Floats:
        # The models of one search share their feature map, which may be dear.
        if (key := id(features := model.inputs.features)) not in mapped:
            mapped[key] = features.transform(X)
        return model.score_mapped(mapped[key])

    incumbent = rows.beside(scores(baseline), loss, rule)
    found = {model: incumbent.against(scores(model)) for model in set(chosen.values())}
    return {gamma: found[model] for gamma, model in chosen.items()}


def split(sample: Sample, gaps: Gaps, seed: int) -> tuple[Sample, OtherRows]:
    """Two disjoint draws of equal size, to fit on and to test on, weighted to stand for all."""
    census = sample.census
    rate = MANY_ROWS / census.rows.sum()
    by_cell = np.clip(_WHOLE_CELL / np.maximum(census.rows, 1), min(rate, 1), 1)
    luck = np.random.default_rng(seed).random(census.n_rows)

    def half(wanted: Callable[[Floats], Any]) -> Sample:
        blocks = []
        for block in sample.blocks():
            chance = block.cells @ by_cell / block.weight
            kept = np.flatnonzero(wanted(luck[block.index] / chance))
            blocks.append(block.take(kept).reweighted(1 / chance[kept]))
        return as_sample(sample, [Block.stack(*blocks)])

    fitting, testing = half(lambda u: u < 0.5), half(lambda u: (u >= 0.5) & (u < 1))
    (people,) = testing.blocks()
    people = replace(people, index=np.arange(len(people.index)))
    return fitting, OtherRows.of(people, testing.census, gaps)
