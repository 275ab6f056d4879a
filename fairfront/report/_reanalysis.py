"""Run the library's jobs on a solution's own rows, and on its validation rows."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from fairfront.data.folds import make_folds
from fairfront.data.sample import Sample
from fairfront.data.scores import gather
from fairfront.data.threads import threads_over_parts
from fairfront.data.validation import on_validation
from fairfront.errors import InfeasibleError, InputError, SolverError
from fairfront.hypotheses.models import Model, training_scores
from fairfront.jobs.before_after import Incumbent
from fairfront.jobs.cross_validate import cross_validate
from fairfront.jobs.options import Options
from fairfront.jobs.solve import explore
from fairfront.measures.notions import Gaps
from fairfront.report import _held_out
from fairfront.report._held_out import HeldOut, changes, validation_rows
from fairfront.report._inputs import Request, check_census, mismatch, solver_options
from fairfront.report._words import plain, stops
from fairfront.results.details import details
from fairfront.results.evaluation import BeforeAfter
from fairfront.results.frontier import USUAL_GAMMAS, Frontier, Solution, chosen_point
from fairfront.results.points import FrontierPoint, Setting
from fairfront.search.certifying import Certify
from fairfront.search.progress import counting

# Under directed gain all the movement is just below γ̂, which round values of γ would step over.
# With a tiny cell it is far below them all.
_BELOW_UNFAIRNESS = (0.003, 0.03, 0.1, 0.3, 0.5, 0.7, 0.85)
_SAME_LOSS = 1e-5


@dataclass(frozen=True)
class Reanalysis:
    """``chosen`` has the point of each γ. ``obstacle`` says why a test could not be run."""

    frontier: Frontier
    chosen: dict[float, FrontierPoint]
    sample: Sample | None = field(default=None, repr=False)
    in_sample: BeforeAfter | None = None
    held_out: HeldOut | None = None
    obstacle: str = ""


def slider_gammas(result: Solution) -> list[float]:
    most = result.frontier.effective_unfairness
    near = [float(f"{most * share:.2g}") for share in _BELOW_UNFAIRNESS if 0 < most < np.inf]
    if details(result).setting.gaps.census.rows.sum() > _held_out.MANY_ROWS:
        # Each γ takes several passes over all the rows.
        return stops(0.0, *near[2::2], USUAL_GAMMAS[-1], result.gamma)
    return stops(0.0, *USUAL_GAMMAS, *near, result.gamma)


def reanalyse(result: Solution, request: Request) -> Reanalysis:
    if request.validation is None:
        return _on_own_rows(result, request)
    # Validation rows are read first, so that a fault in them is found before the long work.
    setting = details(result).setting
    given, rows = validation_rows(request, setting.gaps)
    notes = list(given.notes)
    with on_validation(notes):
        matrix = result.model.inputs.encoder.transform(given.X, given.A)
    found = _on_own_rows(result, request)
    baseline, models = result.baseline.model, _models(found.chosen)
    tested = changes(rows, matrix, baseline, models, setting.loss, request.rule)
    return replace(found, held_out=HeldOut("validation", tested, notes))


def _on_own_rows(result: Solution, request: Request) -> Reanalysis:
    return _stored(result) if request.data is None else _solved(result, request.data, request)


def _models(chosen: dict[float, FrontierPoint]) -> dict[float, Model]:
    return {gamma: point.model for gamma, point in chosen.items()}


def _choices(
    frontier: Frontier, setting: Setting, gammas: list[float]
) -> dict[float, FrontierPoint]:
    """A γ at which every point is disqualified has nothing to show."""
    found = {gamma: details(frontier).curve.scan(setting.rule(gamma)) for gamma in gammas}
    return {gamma: frontier.points[k] for gamma, k in found.items() if k is not None}


def _own(result: Solution) -> dict[float, FrontierPoint]:
    return {result.gamma: chosen_point(result)}


def _stored(result: Solution) -> Reanalysis:
    setting = details(result).setting
    lost = getattr(setting.scaling, "function", True) is None
    chosen = _choices(result.frontier, setting, [] if lost else slider_gammas(result))
    return Reanalysis(result.frontier, chosen | _own(result))


def _search(
    options: Options, sample: Sample, setting: Setting, gammas: list[float], request: Request
) -> tuple[Frontier, dict[float, FrontierPoint]]:
    goal = Certify(tuple(map(setting.rule, gammas)), choices_only=True)
    with counting(request.progress, None, "points") as tick, threads_over_parts():
        frontier = explore(options, sample, setting, goal, tick)
    return frontier, _choices(frontier, setting, gammas)


def _solved(result: Solution, data: tuple[Any, Any, Any], request: Request) -> Reanalysis:
    known, gammas = details(result).setting, slider_gammas(result)
    given = solver_options(known, request.options)
    options, positive = Options.read(**given), request.positive(known.gaps.census)
    with threads_over_parts():
        sample, setting = options.prepare(*data, request.weight, positive)
    check_census(sample.census, known.gaps.census)
    in_sample = _reproduce(result, sample, request)
    frontier, chosen = _search(options, sample, setting, gammas, request)
    _check_class(result, frontier)
    found = Reanalysis(frontier, chosen | _own(result), sample, in_sample)
    if request.validation is not None:
        return found
    obstacle = "The sample is too small to cross-validate"
    try:
        make_folds(sample, known.gaps.strata, _held_out.N_FOLDS, request.seed)
        obstacle = "The test on held-out rows failed"
        if sample.census.rows.sum() > _held_out.MANY_ROWS:
            held_out = _one_split(
                options, sample, replace(setting, gaps=known.gaps), gammas, request
            )
        else:
            held_out = _folds(data, gammas, given | {"pos_label": positive}, request)
    except (InputError, InfeasibleError, SolverError) as error:
        return replace(found, obstacle=f"{obstacle}. {error.message.worded(plain)}")
    return replace(found, held_out=held_out)


def _folds(data: Any, gammas: list[float], options: dict[str, Any], request: Request) -> HeldOut:
    X, A, y = data
    options = options | asdict(request.rule) | {"sample_weight": request.weight}
    found = cross_validate(
        X,
        A,
        y,
        gammas,
        cv=_held_out.N_FOLDS,
        seed=request.seed,
        progress=request.progress,
        **options,
    )
    return HeldOut("folds", found.decisions, found.notes)


def _one_split(
    options: Options, sample: Sample, setting: Setting, gammas: list[float], request: Request
) -> HeldOut:
    fitting, rows = _held_out.split(sample, setting.gaps, request.seed)
    drawn = replace(setting, gaps=Gaps.checked(setting.gaps.notion, fitting.census))
    frontier, chosen = _search(options, fitting, drawn, gammas, request)
    if len(chosen) < len(gammas):
        raise InputError("Every model fitted to the drawn rows is disqualified at some γ.")
    baseline, models = frontier.baseline.model, _models(chosen)
    tested = changes(rows, rows.people.X, baseline, models, setting.loss, request.rule)
    return HeldOut("split", tested, fitted=round(fitting.census.rows.sum()))


def _reproduce(result: Solution, sample: Sample, request: Request) -> BeforeAfter:
    """The result's two models on these rows, which must give the figures that it holds."""
    setting = details(result).setting
    if sample.encoder.feature_names != result.model.inputs.encoder.feature_names:
        raise mismatch("its columns, their order or their categories differ")
    points = result.baseline, chosen_point(result)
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
