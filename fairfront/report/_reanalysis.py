"""Run the library's jobs on a solution's own rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fairfront.data.arrays import Bools, Floats
from fairfront.data.folds import make_folds
from fairfront.data.sample import Sample
from fairfront.data.scores import gather
from fairfront.errors import InfeasibleError, InputError, SolverError
from fairfront.hypotheses.models import training_scores
from fairfront.jobs.before_after import Incumbent
from fairfront.jobs.cross_validate import cross_validate
from fairfront.jobs.options import Options
from fairfront.jobs.solve import trace_frontier
from fairfront.report._inputs import Request, check_census, mismatch, solver_options
from fairfront.report._words import plain, stops
from fairfront.results.details import details
from fairfront.results.evaluation import BeforeAfter
from fairfront.results.frontier import USUAL_GAMMAS, Frontier, Solution
from fairfront.results.validation import CrossValidation

N_FOLDS = 5
# Under directed gain all the movement is just below γ̂, which round values of γ would step over.
# With a tiny cell it is far below them all.
_BELOW_UNFAIRNESS = (0.003, 0.03, 0.1, 0.3, 0.5, 0.7, 0.85)
_SLAB = 2048
_SAME_LOSS = 1e-5


@dataclass(frozen=True)
class Reanalysis:
    """``obstacle`` says why ``held_out`` is None. The arrays have an entry for each feature."""

    frontier: Frontier
    in_sample: BeforeAfter
    held_out: CrossValidation | None
    obstacle: str
    nonzero_rows: Floats
    spread: Floats
    binary: Bools


def slider_gammas(result: Solution) -> list[float]:
    most = result.frontier.effective_unfairness
    near = [float(f"{most * share:.2g}") for share in _BELOW_UNFAIRNESS if 0 < most < np.inf]
    return stops(0.0, *USUAL_GAMMAS, *near, result.gamma)


def reanalyse(result: Solution, data: tuple[Any, Any, Any], request: Request) -> Reanalysis:
    setting = details(result).setting
    options = solver_options(setting, request.options)
    positive = request.positive(setting.gaps.census)
    sample, _ = Options.read(**options).prepare(*data, request.weight, positive)
    check_census(sample.census, setting.gaps.census)
    in_sample = _reproduce(result, sample, request)
    options |= {"sample_weight": request.weight, "pos_label": positive}
    frontier = trace_frontier(*data, **options, progress=request.progress)
    _check_class(result, frontier)
    held_out, obstacle = None, "The sample is too small to cross-validate"
    try:
        make_folds(sample, setting.gaps.strata, N_FOLDS, request.seed)
        obstacle = "Cross-validation failed"
        held_out = cross_validate(
            *data,
            slider_gammas(result),
            cv=N_FOLDS,
            seed=request.seed,
            threshold=request.rule.threshold,
            approval_rate=request.rule.approval_rate,
            progress=request.progress,
            **options,
        )
        obstacle = ""
    except (InputError, InfeasibleError, SolverError) as error:
        obstacle = f"{obstacle}, so every figure here is in sample. {error.message.worded(plain)}"
    sizes = _feature_sizes(result.model.inputs.features.transform_training(sample))
    return Reanalysis(frontier, in_sample, held_out, obstacle, *sizes)


def _reproduce(result: Solution, sample: Sample, request: Request) -> BeforeAfter:
    """The result's two models on these rows, which must give the figures that it holds."""
    setting = details(result).setting
    if sample.encoder.feature_names != result.model.inputs.encoder.feature_names:
        raise mismatch("its columns, their order or their categories differ")
    points = result.baseline, result.frontier.points[details(result).index]
    old, new = training_scores([point.model for point in points], sample)
    change = Incumbent(gather(sample), old, setting.gaps, setting.loss, request.rule).against(new)
    for found, point in zip((change.before, change.after), points, strict=True):
        now = [found.loss / setting.loss.scale, *details(found).means]
        then = [point.loss / setting.loss.scale, *setting.means(point)]
        # Clipping a score that the solver left a hair outside [0, 1] moves a mean this little.
        if not np.allclose(now, then, rtol=0, atol=1e-7):
            raise mismatch(
                f"on it the model's loss is {found.loss:.7g} and its gap {found.imbalance:.7g}, "
                f"against {point.loss:.7g} and {point.imbalance:.7g}"
            )
    return change


def _check_class(result: Solution, traced: Frontier) -> None:
    """A description omits the values of a class's limits, so compare what the limits allow."""
    ours, theirs = details(result.frontier).curve, details(traced).curve
    tol = details(result).setting.tol
    # Within one class, no point of either search lies under what the other has proved.
    differs = abs(ours.loss[0] - theirs.loss[0]) > _SAME_LOSS or any(
        (one.loss < other.proved_floor(one.imbalance + tol) - _SAME_LOSS).any()
        for one, other in ((ours, theirs), (theirs, ours))
    )
    if differs:
        raise InputError(
            "These options trace another frontier than this result's. Pass the class with the "
            "same limits as when it was solved, as options={'hypothesis': ...}."
        )


def _feature_sizes(sample: Sample) -> tuple[Floats, Floats, Bools]:
    """In how many rows each feature is not zero, its standard deviation, and whether it is 0/1."""
    count, ones, variance = np.zeros((3, len(sample.profile.mean)))
    for block in sample.blocks():
        for start in range(0, len(block.weight), _SLAB):
            rows = slice(start, start + _SLAB)
            values = block.X.take(rows).toarray()
            count += np.count_nonzero(values, axis=0)
            ones += np.count_nonzero(values == 1, axis=0)
            variance += block.weight[rows] @ (values - sample.profile.mean) ** 2
    return count, np.sqrt(variance), ones == count
