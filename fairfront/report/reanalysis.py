"""Run the library's jobs on a solution's own rows, and on its validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from fairfront.data.passes import running, threads_over_parts
from fairfront.data.sample import Block, GroupCounts, Sample
from fairfront.data.sampling import as_sample, make_folds
from fairfront.errors import InfeasibleError, InputError, Note, SolverError
from fairfront.evaluation.before_after import BeforeAfter, Incumbent
from fairfront.evaluation.cross_validate import cross_validate
from fairfront.evaluation.held_out import Validation, on_validation, read_validation
from fairfront.evaluation.scores import gather, people_inputs, read_scores
from fairfront.frontier.points import FrontierPoint, Setting
from fairfront.frontier.result import USUAL_GAMMAS, Frontier, Solution, chosen_point
from fairfront.frontier.search import Certify
from fairfront.frontier.solve import Options, explore
from fairfront.linalg.matrix import Floats, Matrix
from fairfront.metrics.calibration import Calibration
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import Loss
from fairfront.models.fitted import Model, training_scores
from fairfront.report.inputs import Request, check_counts, mismatch, solver_options
from fairfront.report.words import committee_wording, stops

N_FOLDS = 5
# Past this many rows one split is as sure as five folds are of fewer, at a fraction of the work.
MANY_ROWS = 100_000
# A draw keeps all of a cell that has no more rows than this.
_WHOLE_CELL = 4_000

# Under directed gain all the movement is just below γ̂, which round values of γ would step over.
# With a tiny cell it is far below them all.
_BELOW_UNFAIRNESS = (0.003, 0.03, 0.1, 0.3, 0.5, 0.7, 0.85)
_SAME_LOSS = 1e-5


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
    def of(cls, people: Block, counts: GroupCounts, like: Gaps) -> Self:
        return cls(people, replace(Gaps.checked(like.notion, counts), sign=like.sign))

    def beside(self, scores: Floats, loss: Loss, rule: DecisionRule) -> Incumbent:
        return Incumbent(self.people, scores, self.gaps, loss, rule)


def validation_rows(
    request: Request, like: Gaps, *, scored: bool = False
) -> tuple[Validation, OtherRows]:
    own = request.data and (request.data[0], request.data[2], request.weight)
    given = read_validation(request.validation, own, like.counts, scored=scored)
    with on_validation([]):
        return given, OtherRows.of(given.people, given.counts, like)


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
    counts = sample.counts
    rate = MANY_ROWS / counts.rows.sum()
    by_cell = np.clip(_WHOLE_CELL / np.maximum(counts.rows, 1), min(rate, 1), 1)
    luck = np.random.default_rng(seed).random(counts.n_rows)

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
    return fitting, OtherRows.of(people, testing.counts, gaps)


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
    if result.setting.gaps.counts.rows.sum() > MANY_ROWS:
        # Each γ takes several passes over all the rows.
        return stops(0.0, *near[2::2], USUAL_GAMMAS[-1], result.gamma)
    return stops(0.0, *USUAL_GAMMAS, *near, result.gamma)


def reanalyse(result: Solution, request: Request) -> Reanalysis:
    if request.validation is None:
        return _on_own_rows(result, request)
    # Validation rows are read first, so that a fault in them is found before the long work.
    setting = result.setting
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
    found = {gamma: frontier.curve.scan(setting.rule(gamma)) for gamma in gammas}
    return {gamma: frontier.points[k] for gamma, k in found.items() if k is not None}


def _own(result: Solution) -> dict[float, FrontierPoint]:
    return {result.gamma: chosen_point(result)}


def _stored(result: Solution) -> Reanalysis:
    setting = result.setting
    lost = getattr(setting.scaling, "function", True) is None
    chosen = _choices(result.frontier, setting, [] if lost else slider_gammas(result))
    return Reanalysis(result.frontier, chosen | _own(result))


def _search(
    options: Options, sample: Sample, setting: Setting, gammas: list[float], request: Request
) -> tuple[Frontier, dict[float, FrontierPoint]]:
    goal = Certify(tuple(map(setting.rule, gammas)), choices_only=True)
    with running(request.progress) as job:
        frontier = explore(options, sample, setting, goal, job)
    return frontier, _choices(frontier, setting, gammas)


def _solved(result: Solution, data: tuple[Any, Any, Any], request: Request) -> Reanalysis:
    known, gammas = result.setting, slider_gammas(result)
    given = solver_options(known, request.options)
    options, positive = Options.read(**given), request.positive(known.gaps.counts)
    with threads_over_parts():
        sample, setting = options.prepare(*data, request.weight, positive)
    check_counts(sample.counts, known.gaps.counts)
    in_sample = _reproduce(result, sample, request)
    frontier, chosen = _search(options, sample, setting, gammas, request)
    _check_class(result, frontier)
    found = Reanalysis(frontier, chosen | _own(result), sample, in_sample)
    if request.validation is not None:
        return found
    obstacle = "The sample is too small to cross-validate"
    try:
        make_folds(sample, known.gaps.strata, N_FOLDS, request.seed)
        obstacle = "The test on held-out rows failed"
        if sample.counts.rows.sum() > MANY_ROWS:
            held_out = _one_split(
                options, sample, replace(setting, gaps=known.gaps), gammas, request
            )
        else:
            held_out = _folds(data, gammas, given | {"pos_label": positive}, request)
    except (InputError, InfeasibleError, SolverError) as error:
        return replace(found, obstacle=f"{obstacle}. {error.message.worded(committee_wording)}")
    return replace(found, held_out=held_out)


def _folds(data: Any, gammas: list[float], options: dict[str, Any], request: Request) -> HeldOut:
    X, A, y = data
    options = options | asdict(request.rule) | {"sample_weight": request.weight}
    found = cross_validate(
        X,
        A,
        y,
        gammas,
        cv=N_FOLDS,
        seed=request.seed,
        progress=request.progress,
        **options,
    )
    return HeldOut("folds", found.decisions, found.notes)


def _one_split(
    options: Options, sample: Sample, setting: Setting, gammas: list[float], request: Request
) -> HeldOut:
    fitting, rows = split(sample, setting.gaps, request.seed)
    drawn = replace(setting, gaps=Gaps.checked(setting.gaps.notion, fitting.counts))
    frontier, chosen = _search(options, fitting, drawn, gammas, request)
    if len(chosen) < len(gammas):
        raise InputError("Every model fitted to the drawn rows is disqualified at some γ.")
    baseline, models = frontier.baseline.model, _models(chosen)
    tested = changes(rows, rows.people.X, baseline, models, setting.loss, request.rule)
    return HeldOut("split", tested, fitted=round(fitting.counts.rows.sum()))


def _reproduce(result: Solution, sample: Sample, request: Request) -> BeforeAfter:
    """The result's two models on these rows, which must give the figures that it holds."""
    setting = result.setting
    if sample.encoder.feature_names != result.model.inputs.encoder.feature_names:
        raise mismatch("its columns, their order or their categories differ")
    points = result.baseline, chosen_point(result)
    old, new = training_scores([point.model for point in points], sample)
    change = Incumbent(gather(sample), old, setting.gaps, setting.loss, request.rule).against(new)
    for found, point in zip((change.before, change.after), points, strict=True):
        now = [found.loss / setting.loss.scale, *found.means]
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
    ours, theirs = result.frontier.curve, traced.curve
    tol = result.setting.tol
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
