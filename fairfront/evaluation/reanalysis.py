"""The work behind a report: check that rows are a result's own, and test it on other rows.

Each ``reanalyse_...`` takes a result and a :class:`Request`, and gives plain results, which the
pages only render. A solution needs the most: it is solved for other γ, and then tested on the
validation rows, or else on five folds, or on one split if the rows are very many.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fairfront.data.column_roles import names_of
from fairfront.data.containers import as_features, as_frame
from fairfront.data.passes import running
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import as_sample, make_folds, sample_block
from fairfront.errors import FairfrontError, InputError, Message, Note
from fairfront.evaluation.audit import Audit
from fairfront.evaluation.before_after import BeforeAfter
from fairfront.evaluation.compare import Comparison
from fairfront.evaluation.cross_validate import Choices, Fitter, on_folds
from fairfront.evaluation.evaluate import Evaluation
from fairfront.evaluation.grouping import on_other_rows
from fairfront.evaluation.held_out import HeldOut, on_validation
from fairfront.evaluation.request import Request, check_counts, gap_options, known_options, mismatch
from fairfront.evaluation.scores import People, gather
from fairfront.frontier.points import Setting
from fairfront.frontier.result import USUAL_GAMMAS, Frontier, Solution, chosen_point
from fairfront.frontier.solve import Options
from fairfront.linalg.matrix import Bools, Floats
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.losses import SquaredLoss
from fairfront.models.fitted import LinearModel, Model, training_scores
from fairfront.solvers.backend import TimeLimitError

N_FOLDS = 5
# Past this many rows one split is as sure as five folds are of fewer, at a fraction of the work.
MANY_ROWS = 100_000
# A split keeps all of a cell that has no more rows than this.
_WHOLE_CELL = 4_000
# Shares of γ̂ to solve for. Under directed gain all the movement is just below γ̂, which round
# values of γ would step over. With a tiny cell it is far below them all.
_BELOW_UNFAIRNESS = (0.003, 0.03, 0.1, 0.3, 0.5, 0.7, 0.85)
# Two searches of one class agree on a loss to within this.
_SAME_LOSS = 1e-5
# Clipping a score that the solver left a hair outside [0, 1] moves a mean by less than this.
_SAME_FIGURE = 1e-7
_SLAB = 2048  # rows that are made dense at once


class FeatureSizes(NamedTuple):
    """In how many rows each feature is not zero, its standard deviation, and whether it is 0/1."""

    nonzero_rows: Floats
    spread: Floats
    binary: Bools


@dataclass(frozen=True)
class Reanalysis:
    """What a report learns of a solution.

    Attributes
    ----------
    choices : Choices
        The point that each of several γ chooses, the solution's own among them.
    in_sample : BeforeAfter or None
        The baseline and the chosen model on the fitted rows. None without the data.
    sizes : FeatureSizes or None
        Of a linear model's features, on those rows.
    tested_on : "folds", "split", "validation" or None
    tests : dict
        For each γ, the chosen model beside the most accurate, on the test rows.
    notes : sequence of Note
        On the test rows.
    fitted_rows : int
        How many rows a split's models were fitted to.
    obstacle : Message or None
        Why no test could be run on the data.
    """

    choices: Choices
    in_sample: BeforeAfter | None = None
    sizes: FeatureSizes | None = None
    tested_on: Literal["folds", "split", "validation"] | None = None
    tests: dict[float, BeforeAfter] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    fitted_rows: int = 0
    obstacle: Message | None = None


class Retest(NamedTuple):
    """Given scores or decisions measured again, beside any alternative, with notes on the rows."""

    evaluation: Evaluation
    change: BeforeAfter | None
    notes: list[Note]


def reanalyse_solution(result: Solution, request: Request) -> Reanalysis:
    """Find what other γ choose, and test those models on rows that they were not fitted to."""
    setting = result.setting
    request.check_options(known_options(setting))
    # Validation rows are read first, so that a fault in them is found before the long work.
    if (rows := request.validation_rows(setting.gaps)) is None:
        return _on_own_rows(result, request)
    encoded, analysis = rows.encode(result.model.inputs.encoder), _on_own_rows(result, request)
    models = analysis.choices.models
    tests = rows.compare_models(encoded, result.baseline.model, models, setting, request.rule)
    return replace(analysis, tested_on="validation", tests=tests, notes=rows.notes)


def distinct_gammas(*gammas: float) -> list[float]:
    """Sort values of γ. Of those that print alike, and so would look like one, the last stays."""
    return sorted({f"{gamma:.4g}": gamma for gamma in gammas}.values())


def slider_gammas(result: Solution) -> list[float]:
    """The values of γ that a report sets beside the solution's own."""
    most = result.frontier.effective_unfairness
    near = [float(f"{most * share:.2g}") for share in _BELOW_UNFAIRNESS if 0 < most < np.inf]
    if result.setting.gaps.counts.rows.sum() > MANY_ROWS:
        # Each γ takes several passes over all the rows.
        return distinct_gammas(0.0, *near[2::2], USUAL_GAMMAS[-1], result.gamma)
    return distinct_gammas(0.0, *USUAL_GAMMAS, *near, result.gamma)


def _on_own_rows(result: Solution, request: Request) -> Reanalysis:
    """Solve again on the data, and hold some of it out unless there are validation rows.

    Without the data, choose among the stored points.
    """
    known, gammas = result.setting, {gamma: {"gamma": gamma} for gamma in slider_gammas(result)}
    # On other rows the γ that a limit implied can choose quite another model, so the limit stays.
    gammas[result.gamma] = result.limit or gammas[result.gamma]
    solved = {result.gamma: chosen_point(result)}
    if request.data is None:
        scaling_lost = getattr(known.scaling, "function", True) is None
        choices = Choices.among(result.frontier, known, {} if scaling_lost else gammas)
        return Reanalysis(replace(choices, points=choices.points | solved))
    options = Options.read(**request.solver_options(known))
    data, positive = (*request.data, request.weight), request.positive(known.gaps.counts)
    with running(request.progress) as job:
        fitter = Fitter.of(data, positive, options, gammas, job)
        in_sample = _reproduce(result, fitter.whole, request.rule)
        _check_class(result, fitter.choices.frontier)
        choices = replace(fitter.choices, points=fitter.choices.points | solved)
        analysis = Reanalysis(choices, in_sample, _feature_sizes(result.model, fitter.whole))
        return analysis if request.validation else _held_out(analysis, fitter, known, request)


def _held_out(analysis: Reanalysis, fitter: Fitter, known: Setting, request: Request) -> Reanalysis:
    """Add a test on folds or on one split, or else the reason why there is none."""
    obstacle = "The sample is too small to cross-validate"
    try:
        make_folds(fitter.whole, known.gaps.preferring_large().cohorts, N_FOLDS, request.seed)
        obstacle = "The test on held-out rows failed"
        if fitter.whole.counts.rows.sum() > MANY_ROWS:
            tests, n_rows = _on_split(fitter, known, request)
            return replace(analysis, tested_on="split", tests=tests, fitted_rows=n_rows)
        folds = on_folds(fitter, N_FOLDS, None, request.seed, request.rule)
    except TimeLimitError:
        raise
    except FairfrontError as error:
        why = Message("{what}. {why}", what=obstacle, why=error.message)
        return replace(analysis, obstacle=why)
    return replace(analysis, tested_on="folds", tests=folds.decisions, notes=folds.notes)


def _on_split(
    fitter: Fitter, known: Setting, request: Request
) -> tuple[dict[float, BeforeAfter], int]:
    """Fit on one random sample and test on another. Also gives the number of rows fitted to.

    The two are disjoint and of about equal size. Small cells are sampled more often, and weights
    make each sample stand for all rows.
    """
    # A search finds the gap's direction for itself, and starts from unsigned gaps.
    sample, counts, gaps = fitter.whole, fitter.whole.counts, replace(known.gaps, sign=1.0)
    by_cell = np.clip(_WHOLE_CELL / np.maximum(counts.rows, 1), MANY_ROWS / counts.rows.sum(), 1)
    uniform = np.random.default_rng(request.seed).random(counts.n_rows)

    def half(k: int) -> Sample:
        """The rows whose random number lies from ``k`` to ``k + 1`` times their probability."""
        blocks = []
        for block in sample.blocks():
            probability = block.cells @ by_cell / block.weight / 2
            random = (uniform[block.index] - k * probability) % 1
            blocks.append(sample_block(block, probability, random))
        return as_sample(sample, [Block.stack(*blocks)])

    fitting, testing = half(0), half(1)
    rows = HeldOut.renumbered(testing.blocks()[0], on_other_rows(gaps, testing.counts))
    sampled = replace(fitter.setting, gaps=on_other_rows(gaps, fitting.counts))
    choices = fitter.search(fitting, sampled)
    if len(choices.points) < len(fitter.gammas):
        raise InputError("Every model fitted to the drawn rows is disqualified at some γ.")
    baseline, models = choices.baseline, choices.models
    tests = rows.compare_models(rows.people.X, baseline, models, known, request.rule)
    return tests, round(fitting.counts.rows.sum())


def on_training_rows(result: Solution, sample: Sample, rule: DecisionRule) -> BeforeAfter:
    """A solution's baseline beside its chosen model, on the rows in memory that gave them."""
    # Not predict_score, by which a cross-fitted model would flatter the rows that it learnt from.
    old, new = training_scores([result.baseline.model, result.model], sample)
    rows = HeldOut(gather(sample), result.setting.gaps)
    return rows.incumbent(old, result.setting.loss, rule).against(new)


def _reproduce(result: Solution, sample: Sample, rule: DecisionRule) -> BeforeAfter:
    """As :func:`on_training_rows`, but refuse rows that do not give the result's own figures."""
    setting = result.setting
    check_counts(sample.counts, setting.gaps.counts)
    if sample.encoder.feature_names != result.model.inputs.encoder.feature_names:
        raise mismatch("its columns, their order or their categories differ")
    change = on_training_rows(result, sample, rule)
    for side, point in (change.before, result.baseline), (change.after, chosen_point(result)):
        same = np.allclose(side.means, setting.means(point), 1e-12, _SAME_FIGURE * setting.unit)
        if not (same and abs(side.loss - point.loss) <= _SAME_FIGURE * setting.loss_unit):
            raise mismatch(
                f"on it the model's loss is {side.loss:.7g} and its gap {side.imbalance:.7g}, "
                f"against {point.loss:.7g} and {point.imbalance:.7g}"
            )
    return change


def _check_class(result: Solution, traced: Frontier) -> None:
    """Refuse options that trace another class. A result does not keep the values of its limits."""
    ours, theirs, tol = result.frontier.curve, traced.curve, result.setting.tol
    # Within one class, no point of either search lies under what the other has proved.
    if abs(ours.loss[0] - theirs.loss[0]) > _SAME_LOSS or any(
        (one.loss < other.proved_floor(one.imbalance + tol) - _SAME_LOSS).any()
        for one, other in ((ours, theirs), (theirs, ours))
    ):
        raise InputError(
            "These options trace another frontier than this result's. Pass the class with the "
            "same limits as when it was solved, as options={'hypothesis': ...}."
        )


def _feature_sizes(model: Model, sample: Sample) -> FeatureSizes | None:
    """Measure the features of a linear model that reads some of the user's own."""
    plain = sample.encoder.feature_names
    if not isinstance(model, LinearModel) or set(plain).isdisjoint(model.feature_names):
        return None
    if model.feature_names != plain:
        sample = model.inputs.features.transform_training(sample)
    nonzero, ones, variance = np.zeros((3, len(sample.profile.mean)))
    for block in sample.blocks():
        for rows, slab in block.X.slabs(_SLAB):
            values = slab.toarray()
            nonzero += np.count_nonzero(values, axis=0)
            ones += np.count_nonzero(values == 1, axis=0)
            variance += block.weight[rows] @ (values - sample.profile.mean) ** 2
    return FeatureSizes(nonzero, np.sqrt(variance), ones == nonzero)


def reanalyse_audit(audit: Audit, request: Request) -> Retest | None:
    """Test an audit's scores and its alternative on validation rows, unless it had its own."""
    audited, alternative = audit.evaluation, audit.alternative
    loss, gaps = audited.loss_function, audited.gaps
    request.check_options({"loss": loss, "notion": gaps.notion, "gain": "absolute"}, "An audit")
    if request.rule.decides and request.rule != audited.rule:
        raise InputError(
            "This audit made its decisions by another threshold or approval_rate. "
            "Pass yours to audit(), or leave it out here."
        )
    request.check_people(audit.training)
    if request.data is not None:
        table = as_features(request.data[0])
        if table.shape[0] != audit.training.n_rows:
            raise mismatch(f"X has {table.shape[0]:,} rows, not {audit.training.n_rows:,}")
        if missing := sorted(set(audit.searched) - set(names_of(table))):
            raise mismatch(f"X has no column {missing[0]!r}")
    if (rows := request.validation_rows(gaps, scored=True)) is None:
        return None
    if not audit.n_folds:
        check_counts(rows.gaps.counts, gaps.counts, "validation")
        return None
    if audit.calibrated and alternative is None:
        raise InputError(
            "This audit found no alternative, so it kept no calibration for other rows. "
            "Pass validation to audit() itself."
        )
    with on_validation(rows.notes):
        scores = rows.probabilities(rows.scores, alternative.calibration if alternative else None)
        incumbent, change = rows.incumbent(scores, loss, audited.rule), None
        if alternative is not None:
            change = incumbent.against(alternative.predict_score(rows.X, scores=rows.scores))
    return Retest(incumbent.evaluation, change, rows.notes)


def reanalyse_comparison(result: Comparison, request: Request) -> Retest | None:
    """Set the most accurate model beside the choice: on validation rows, or else the data."""
    standings, loss, gaps = result.standings, result.loss_function, result.gaps
    known = {"loss": loss, "gain": standings.gain, **gap_options(gaps)}
    request.check_options(known, "A comparison")
    request.check_people(counts := gaps.counts)
    pair, maps, retest = (standings.most_accurate, standings.choice), result.calibrations, None

    def column(scores: Any, k: int) -> Any:
        table, name = as_frame(scores, "scores"), result.names[k]
        if name not in table:
            raise InputError("scores has no model {name!r}. Pass each model's scores.", name=name)
        return table[name]

    def compared(rows: HeldOut, old: Floats, new: Floats) -> BeforeAfter:
        # Scores of 0 and 1 are decisions already.
        decided = not counts.continuous and np.isin([old, new], (0, 1)).all()
        rule = DecisionRule(threshold=1.0) if decided and not request.rule.decides else request.rule
        return rows.incumbent(old, loss, rule).against(new)

    if request.data is not None:
        scores, A, y = request.data
        people = People(A, y, request.weight, request.positive(counts), counts.continuous)
        scored = [people.scored(column(scores, k), "scores", bool(maps[k])) for k in pair]
        blocks = [each.as_block() for each in scored]
        change = compared(HeldOut.renumbered(blocks[0], gaps), *(b.X.toarray() for b in blocks))
        room = _SAME_FIGURE * counts.unit ** np.array([2, 1])
        for side, k in zip((change.before, change.after), pair, strict=True):
            then = standings.loss[k], standings.imbalance[k]
            if not np.allclose((side.loss / loss.scale, side.imbalance), then, 0, room):
                raise mismatch(f"the scores of {result.names[k]!r} have another loss or gap")
        retest = Retest(change.before, change, [])
    if rows := request.validation_rows(gaps):
        with on_validation(rows.notes):
            change = compared(rows, *(rows.probabilities(column(rows.X, k), maps[k]) for k in pair))
        retest = Retest(change.before, change, rows.notes)
    return retest


def retest_decisions(decide: Callable[[Any], Bools], gaps: Gaps, request: Request) -> Retest | None:
    """Evaluate a rule's decisions on any validation rows, as scores of 0 and 1."""
    if (rows := request.validation_rows(gaps)) is None:
        return None
    with on_validation(rows.notes):
        approved = decide(rows.X).astype(float)
    incumbent = rows.incumbent(approved, SquaredLoss(), DecisionRule(threshold=0.5))
    return Retest(incumbent.evaluation, None, rows.notes)
