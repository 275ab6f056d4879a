"""Judge the model chosen at each γ on rows that it was not fitted on.

A table of counts is refused. A tiny group fails no fold: a fit that would lack it keeps its rows.
The intervals omit the covariance between folds, and take rows as independent even under ``groups``.
Under directed gain the choice jumps over a narrow band of γ, where the folds' models can differ
from each other and from the whole fit.

Pooled scores that hardly vary would rank people by their fold. So the AUC is of each person's rank
within their fold, and for nearly constant scores so are approvals at a rate. The AUC's interval is
widened for the covariance, by up to 41% near chance. Folds of under 10 rows give it none.

- A category that the other folds lack scores as its column's average, with a note. With
  ``coef_bounds`` or ``constraints`` the fold keeps the whole table's features, so that names and
  positions hold.
- Under log loss a wrong 0 or 1 counts as a chance of 1 in 2n, with a warning, to keep losses
  comparable.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from numbers import Integral, Number
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fairfront.data.columns import is_text
from fairfront.data.containers import as_column, as_features, as_frame, take
from fairfront.data.encoding import Encoder, checked_features
from fairfront.data.groups import read_membership, split_groups
from fairfront.data.passes import Job, running
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import Split, check_seed, make_folds, read_clusters, read_splits
from fairfront.errors import InputError, Note, Option, Wording, unusable
from fairfront.evaluation import cautions
from fairfront.evaluation.before_after import BeforeAfter, prominent, worst_off
from fairfront.evaluation.evaluate import (
    GAMMA,
    INTERVALS,
    Evaluation,
    approval_ratio,
    extra_error,
)
from fairfront.evaluation.grouping import among_large, on_other_rows
from fairfront.evaluation.held_out import (
    HeldOut,
    errors_headed,
    on_validation,
    read_validation,
    score_models,
)
from fairfront.evaluation.scores import gather, people_inputs, read_people, refuse_for_amounts
from fairfront.frontier import plots
from fairfront.frontier.points import FrontierPoint, Setting
from fairfront.frontier.result import USUAL_GAMMAS, Frontier, tiny_groups
from fairfront.frontier.rule import ABSOLUTE, read_gamma
from fairfront.frontier.search import Certify
from fairfront.frontier.solve import Options, UserFunction, explore
from fairfront.linalg.matrix import Bools, Floats, Ints
from fairfront.metrics.decisions import DecisionRule, ScoreDistribution, midranks
from fairfront.metrics.gaps import Gaps, direction, eta_line, format_gap, gap_spec, is_flat, opening
from fairfront.metrics.intervals import Estimate, bracket
from fairfront.metrics.losses import Loss
from fairfront.metrics.verdict import summary
from fairfront.models.base import Hypothesis
from fairfront.models.fitted import Model, training_scores
from fairfront.models.learners.crossfit import refuse_counts
from fairfront.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LISTED = 12
_RANKED_ROWS = 10  # in smaller folds, a person's rank says too little
_WEAK_RANKING = 3.0  # standard errors above chance, within which a ranking may be all noise
_POOLED = " Read those: a gap closed in every fold pools to nearly 0 whatever the noise."
_FIGURES = {
    "imbalance": "gap in mean score",
    "loss": "loss",
    "loss_increase": "loss less the most accurate model's",
    "auc": "AUC",
    "approval_ratio": "lowest approval rate over highest",
    "prediction_gap": "size of the gap in mean prediction",
    "residual_gap": "size of the gap in mean residual",
}

_GROUPS = Option("groups")
_NOT_HELD_OUT = Note(
    "tiny_group_in_training",
    "Some fit would have had nobody from a tiny group, so it kept them. That group's own figures "
    "are not all held out.",
)
_CLUSTERED = Note(
    "clustered_rows",
    "Rows with one value of {groups} stayed together, but the intervals take rows as independent. "
    "They are too narrow if such rows are much alike.",
    groups=_GROUPS,
)


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """How the model chosen at each γ does on rows it was not fitted on. It holds no person's row.

    Attributes
    ----------
    decisions : dict
        For each γ, in rising order, the held-out ``.before`` (the most accurate model) and
        ``.after`` (the model chosen at γ), each as ``evaluate`` gives it; ``.by_group``, their
        tables together; and ``.notes`` on what the change hides.
    notes : tuple of str
    """

    decisions: dict[float, BeforeAfter]
    notes: tuple[Note, ...]
    # The rest is for the library's own use.
    in_sample: dict[float, dict[str, float]]
    setting: Setting
    n_folds: int  # 0 if the figures are of validation rows

    @property
    def baseline(self) -> Evaluation:
        """The most accurate model's held-out figures."""
        return next(iter(self.decisions.values())).before

    def to_frame(self) -> pd.DataFrame:
        """A row for each γ.

        ``imbalance``, ``loss``, ``loss_increase`` (over the most accurate model, paired), ``auc``
        and ``approval_ratio`` are held out, with 95% intervals in ``<name>_low`` and
        ``<name>_high``. ``<name>_in_sample`` is the figure of a fit to all rows, on those rows.
        A single gap is signed so that the most accurate such fit's is not negative. A continuous
        outcome has ``prediction_gap`` and ``residual_gap`` in place of the AUC and the ratio.
        """
        rows = []
        for gamma, change in self.decisions.items():
            figures = change.after.figures | {"loss_increase": change.loss_change}
            row = {"gamma": gamma}
            for name in filter(figures.__contains__, _FIGURES):
                row[name], row[f"{name}_low"], row[f"{name}_high"] = figures[name].triple
                row[f"{name}_in_sample"] = self.in_sample[gamma][name]
            rows.append(row)
        return pd.DataFrame(rows)

    def plot(self, ax: "Axes | None" = None, *, figure: str = "imbalance") -> "Axes":
        """Draw one of the table's figures against γ: held out with its band, and in sample."""
        table, setting = self.to_frame(), self.setting
        if figure not in (known := [name for name in _FIGURES if name in table]):
            raise InputError(f"figure={figure!r} is unknown. Use one of {', '.join(known)}.")
        ax = plots.axes(ax)
        at = gammas = table["gamma"].to_numpy()
        if gammas[0] > 0 and math.isfinite(gammas[-1]):
            ax.set_xscale("log")
        else:
            # A log axis has no place for 0 or infinity, so space the values evenly.
            at, ticks = np.arange(len(gammas)), _spaced(len(gammas))
            ax.set_xticks(ticks, [f"{gammas[k]:.3g}".replace("inf", "∞") for k in ticks])
        low, high = table[f"{figure}_low"], table[f"{figure}_high"]
        if len(at) > 1:
            ax.fill_between(at, low, high, color=plots.BLUE, alpha=0.18, lw=0, label="95% interval")
        else:
            ax.vlines(at, low, high, color=plots.BLUE, alpha=0.3, lw=8, label="95% interval")
        ax.plot(at, table[figure], "o-", color=plots.BLUE, markersize=4, label="held out")
        fitted = table[f"{figure}_in_sample"]
        ax.plot(at, fitted, "s--", color=plots.ORANGE, markersize=3.5, lw=1, label="in sample")
        if figure in ("imbalance", "loss_increase"):
            ax.axhline(0, color=plots.GREY, linewidth=0.6)
        name = plots.gap_label(setting.gaps) if figure == "imbalance" else _FIGURES[figure]
        return plots.caption(ax, "γ (smaller demands more fairness)", name, setting.title)

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, wording: Wording = str, verbose: bool = False) -> str:
        """The summary, without tiny groups; if ``verbose``, with the method and every note."""
        setting, gaps, folds = self.setting, self.baseline.gaps, self.n_folds
        # Neighbouring γ often choose the same models, and then share a line.
        outcomes = {g: (c, self.in_sample[g]["imbalance"]) for g, c in self.decisions.items()}
        runs = [list(run) for _, run in groupby(outcomes, outcomes.get)]
        headline = next(iter(self.decisions.values())).headline.before
        rows = f"Held out over {counted(folds, 'fold')}" if folds else "On validation rows"
        lines = [
            f"{rows}: {opening(gaps)}",
            f"The most accurate model has loss {self.baseline.loss:.5g}. {worst_off(headline)}",
            f"What the model chosen at each γ does instead. {direction(headline.gaps)}",
            *(self._line(runs[k]) for k in _spaced(len(runs))),
            *([f"  to_frame() has all {len(outcomes)} values of γ."] if runs[_LISTED:] else []),
            INTERVALS + _POOLED if folds > 1 else INTERVALS,
        ]
        method = f"Method: {setting.gain} gain, {setting.title}. {GAMMA} {eta_line(setting.gaps)}"
        notes = [*self.notes, *tiny_groups(setting)]
        if noted := [g for g, change in self.decisions.items() if set(change.notes) - set(notes)]:
            text = (
                "The decisions have notes of their own at {count} value(s) of γ: "
                "print(result.decisions[{gamma!r}]) shows the first."
            )
            notes.insert(0, Note("notes_on_decisions", text, count=len(noted), gamma=noted[0]))
        return summary(lines, "", [method], notes, wording, verbose)

    def _line(self, gammas: list[float]) -> str:
        """The summary's line for neighbouring γ that chose the same models."""
        first, change = gammas[0], self.decisions[gammas[0]].headline
        span = f"{first:.4g} to {gammas[-1]:.4g}" if len(gammas) > 1 else f"{first:.4g}"
        figures, cost = change.after.figures, extra_error(change.before, change.after)
        unit, name, spec = self.setting.unit, "approval_ratio", ".2f"
        if change.after.continuous:
            other = "prediction" if self.setting.gaps.of_residuals else "residual"
            name, spec = f"{other}_gap", gap_spec(unit)
        else:
            figures = figures | {name: approval_ratio(prominent(change.after))}
        return (
            f"  γ = {span}: gap {bracket(figures['imbalance'], gap_spec(unit))} "
            f"({format_gap(self.in_sample[first]['large_gap'], unit)} in sample), "
            f"{name.replace('_', ' ')} {bracket(figures[name], spec)}, {cost}."
        )


def _spaced(count: int) -> list[int]:
    """As many evenly spaced positions among ``count`` as a summary or an axis has room for."""
    return [round(k) for k in np.linspace(0, count - 1, min(count, _LISTED)).tolist()]


@dataclass(frozen=True)
class Choices:
    """A frontier, and the point that each γ chooses. A γ that disqualifies all is left out."""

    frontier: Frontier
    points: dict[float, FrontierPoint]

    @classmethod
    def among(cls, frontier: Frontier, setting: Setting, gammas: Sequence[float]) -> Self:
        """Choose among the points that are already solved."""
        places = {gamma: frontier.curve.scan(setting.rule(gamma)) for gamma in gammas}
        return cls(frontier, {g: frontier.points[k] for g, k in places.items() if k is not None})

    @classmethod
    def search(
        cls, options: Options, sample: Sample, setting: Setting, gammas: Sequence[float], job: Job
    ) -> Self:
        """Solve for every γ at once: the points solved for one bound the frontier for the next."""
        goal = Certify(tuple(map(setting.rule, gammas)), choices_only=True)
        return cls.among(explore(options, sample, setting, goal, job), setting, gammas)

    @property
    def baseline(self) -> Model:
        return self.frontier.baseline.model

    @property
    def models(self) -> dict[float, Model]:
        return {gamma: point.model for gamma, point in self.points.items()}


class _Fold(NamedTuple):
    """The models fitted without some rows, and their scores of those rows."""

    test: Bools
    choices: Choices
    scores: dict[Model, Floats]
    unseen: list[str]  # the columns in which those rows have a value that the fit lacked


@dataclass(frozen=True)
class _Fitter:
    """Solves one question on all rows, or without a fold.

    ``X`` and every mask have the input's rows, and ``people`` those of positive weight.
    """

    X: Any
    A: Any
    y: Any
    options: Options
    gammas: tuple[float, ...]
    whole: Sample
    people: Block
    job: Job

    def solve(self, sample: Sample, setting: Setting) -> Choices:
        choices = Choices.search(self.options, sample, setting, self.gammas, self.job)
        if len(choices.points) < len(self.gammas):
            raise InputError("Every solved model is disqualified at some γ. Try {g}.", g=ABSOLUTE)
        return choices

    def weights(self, rows: Bools) -> Floats:
        """Weights that drop all other rows, yet leave them where constraints expect them."""
        weight = np.zeros(self.whole.counts.n_rows)
        weight[self.people.index] = self.people.weight
        return weight * rows

    def fold(self, split: Split) -> _Fold:
        """Fit on a split's training rows, and score its test rows."""
        weight, positive = self.weights(split.train), self.whole.counts.pos_label
        sample, setting = self.options.prepare(self.X, self.A, self.y, weight, positive)
        same = sample.encoder.feature_names == self.whole.encoder.feature_names
        if not same and setting.hypothesis.constrained:
            # A level that the fold lacks would shift or remove the coefficients that are limited.
            encoder = replace(self.whole.encoder, use_group=None)
            encoded = encoder.encode(self.X, None)[0].toarray()
            table = pd.DataFrame(encoded, self.X.index, encoder.plain_features)
            return replace(self, X=table).fold(split)
        choices = self.solve(sample, setting)
        rows, (values, layout) = np.flatnonzero(split.test), split_groups(self.A)
        shares = None
        if sample.encoder.use_group:
            shares = read_membership(as_frame(values, "A").iloc[rows], layout).among(
                sample.counts.groups
            )
        features = checked_features(take(self.X, rows), 0)
        matrix, unseen = sample.encoder.encode(features, shares)
        scores = score_models([choices.baseline, *choices.models.values()], matrix)
        return _Fold(split.test, choices, scores, list(unseen))


def _for_folds(X: Any, people: dict[str, Any], encoder: Encoder) -> Any:
    """Text columns as the categories or numbers that all the rows show, whatever a fold holds."""
    if not isinstance(X, pd.DataFrame):
        return X
    table = X.copy(deep=False)
    # The rows are known to line up, but a table from another library has just been given an index.
    table.index = next((v.index for v in people.values() if hasattr(v, "iloc")), X.index)
    for k, (column, (_, values)) in enumerate(zip(encoder.columns, X.items(), strict=True)):
        if is_text(values, column.name):
            read = values.astype("category") if column.levels else column.numbers(values)[0]
            table.isetitem(k, read)
    return table


def cross_validate(
    X: Any,
    A: Any,
    y: Any,
    gammas: Iterable[float] | None = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    validation: tuple[Any, ...] | None = None,
    seed: int = 0,
    threshold: float | None = None,
    approval_rate: float | None = None,
    hypothesis: str | Hypothesis = "linear",
    loss: str | Loss | None = None,
    outcome: str = "binary",
    notion: str | None = None,
    gain: str | None = None,
    scaling: UserFunction | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    tol: float = 1e-4,
    solver: str | None = None,
    solver_options: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """For each γ, the gap, loss, AUC and decisions on held-out rows, beside the in-sample ones.

    Each fold is scored by the model that ``solve_gamma_fair`` chooses on the other folds, and the
    scores are pooled; the AUC pools each person's rank within their fold. The 95% intervals are for
    the average of those models on new people.

    Parameters
    ----------
    gammas : iterable of float, optional
        By default ten values from 0.001 to 1. They are sorted, and repeats are dropped.
    cv : int, scikit-learn splitter, or pairs of training and test positions
        A number gives folds stratified by group and label, and each cell but a tiny
        group's needs as many rows. A row that several splits hold out is judged in the first.
    groups : shape (n,), optional
        As in scikit-learn: rows with one value, such as a borrower's loans, stay together.
    validation : (X, A, y), optional
        Instead of folds, judge the fit to all rows on these others. Any weights come last.
    seed : int
        It sets the folds.
    threshold, approval_rate : float, optional
        How scores become decisions, as in :func:`evaluate`. By default the share approved is the
        share of positives.

    The other parameters are those of :func:`solve_gamma_fair`. ``time_limit`` is for all the fits
    together. The intervals read ``sample_weight`` as sampling weights: a row is one observation
    however heavy it is.

    Raises
    ------
    InputError, InfeasibleError, SolverError
    """
    values, rule = _read_gammas(gammas), DecisionRule.read(threshold, approval_rate)
    if isinstance(cv, Number | str | None) and not (isinstance(cv, Integral) and int(cv) >= 2):
        raise unusable("cv", cv, "Pass a whole number of folds, 2 or more.")
    check_seed(seed)
    if validation is not None and not (groups is None and isinstance(cv, int) and cv == 5):
        raise InputError("{validation} replaces the folds. Leave out {cv} and {g}.", g=_GROUPS)
    options = Options.read(
        hypothesis, loss, notion, gain, scaling, tol, solver, solver_options, time_limit, outcome
    )
    refuse_for_amounts(options.continuous, **asdict(rule))
    # These two refuse what is not in memory, before any pass over it.
    features, given = as_features(X), people_inputs(A, y, sample_weight)
    with running(progress) as job:
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label)
        table = _for_folds(features, given, sample.encoder)
        fitter = _Fitter(table, A, y, options, values, sample, gather(sample), job)
        if validation is None:
            splits, rows = _splits(fitter, setting.gaps, cv, groups, seed)
            whole = fitter.solve(sample, setting)
            decisions = _on_folds(fitter, splits, rows, whole.frontier.setting, rule)
        else:
            splits, rows = [], read_validation(validation, (X, y, sample_weight), setting.gaps)
            encoded, whole = rows.encode(sample.encoder), fitter.solve(sample, setting)
            with on_validation(rows.notes):
                models, setting = whole.models, whole.frontier.setting
                decisions = rows.compare_models(encoded, whole.baseline, models, setting, rule)
        in_sample = _in_sample(fitter, whole, decisions[values[0]].before.rule)
    weighted = (note for note in decisions[values[0]].notes if note.code == "weighted_estimate")
    notes = (*whole.frontier.notes, *cautions.estimated_groups(A), *rows.notes)
    notes = tuple(dict.fromkeys([*notes, *(n.about(f"At γ = {values[0]:.4g}") for n in weighted)]))
    return CrossValidation(decisions, notes, in_sample, whole.frontier.setting, len(splits))


def _read_gammas(gammas: object) -> tuple[float, ...]:
    if gammas is None:
        return USUAL_GAMMAS
    listed = gammas if isinstance(gammas, Iterable) and not isinstance(gammas, str) else ()
    values = {read_gamma(gamma) for gamma in listed}
    if not values:
        raise unusable("gammas", gammas, "Pass a list, such as [0.01, 0.1].")
    return tuple(sorted(values))


def _splits(
    fitter: _Fitter, gaps: Gaps, cv: Any, groups: Any, seed: int
) -> tuple[list[Split], HeldOut]:
    """The splits, and all their test rows. No row is tested twice, so intervals count it once."""
    y = as_column(fitter.y, "y").to_numpy()
    people = people_inputs(fitter.A, fitter.y, None)
    clusters = None if groups is None else read_clusters(groups, people)
    refuse_counts(Block.stack(*fitter.whole.blocks()), "Cross-validation")
    if isinstance(cv, Integral):
        folds = make_folds(fitter.whole, among_large(gaps).cohorts, int(cv), seed, clusters)
        given = [Split(folds != k, folds == k) for k in range(int(cv))]
    else:
        given = read_splits(cv, fitter.X, y, groups, clusters)
    waiting, splits = fitter.weights(np.ones(len(y), dtype=bool)) > 0, []
    for train, test in given:
        if (test & waiting).any():
            splits.append(Split(train, test & waiting))
        waiting = waiting & ~test
    if not splits:
        raise InputError("{cv} holds out no row. Pass splits that do.", cv=Option("cv"))
    notes = [] if clusters is None else [_CLUSTERED]
    splits = [_with_every_cohort(split, fitter.people, gaps, notes) for split in splits]
    if (np.sum([test for _, test in given], axis=0) > 1).any():
        text = "Some rows are held out in several splits. Each is judged once, in the first."
        notes.append(Note("repeated_splits", text))
    if left := int(waiting.sum()):
        text = "{rows:,} row(s) are in no test set, so the held-out figures are of the others."
        notes.append(Note("never_held_out", text, rows=left))
    tested = fitter.weights(np.any([split.test for split in splits], axis=0))
    with errors_headed("Among the held-out rows"):
        judged = read_people(
            fitter.A, fitter.y, tested, gaps.counts.pos_label, gaps.counts.continuous
        )
        if set(among_large(gaps).groups) - set(judged.counts.groups):
            raise InputError("A group is absent. Use splits that hold out some of each.")
        return splits, HeldOut(gather(judged), on_other_rows(gaps, judged.counts), notes)


def _with_every_cohort(split: Split, people: Block, gaps: Gaps, notes: list[Note]) -> Split:
    """Train also on any tiny cohort that the split lacks, since a fit keeps every group."""
    train, large = split.train.copy(), among_large(gaps).groups
    for cohort, cells in zip(gaps.cohorts, gaps.mixed_members, strict=True):
        if cohort.group not in large:
            rows = people.index[people.cells @ cells > 0]
            if not train[rows].any():
                train[rows] = True
                notes.extend({_NOT_HELD_OUT} - set(notes))
    return Split(train, split.test)


def _on_folds(
    fitter: _Fitter, splits: list[Split], rows: HeldOut, setting: Setting, rule: DecisionRule
) -> dict[float, BeforeAfter]:
    """Fit without each fold in turn, and compare the pooled scores. Adds to ``rows.notes``."""
    folds = []
    for k, split in enumerate(splits):
        with errors_headed(f"With fold {k + 1} of {len(splits)} held out"):
            folds.append(fitter.fold(split))
    rows.notes.extend(_fold_notes(folds, setting.gaps))

    def pooled(models: tuple[Model, ...]) -> Floats:
        scores = np.zeros(rows.gaps.counts.n_rows)
        for fold, model in zip(folds, models, strict=True):
            scores[fold.test] = fold.scores[model]
        return scores

    people = rows.people
    fold_of = np.argmax([fold.test for fold in folds], axis=0)[people.index]

    def ordered(models: tuple[Model, ...]) -> Floats:
        """The scores, with an order in which each fold approves its share if they hardly vary."""
        scores = pooled(models)
        order, judged = scores.copy(), scores[people.index]
        if rule.threshold in (None, "median") and is_flat(float(judged.std()), rows.gaps):
            order[people.index] = np.quantile(judged, _fold_ranks(judged, people.weight, fold_of))
        return np.column_stack([scores, order])

    baselines = tuple(fold.choices.baseline for fold in folds)
    chosen = {g: tuple(fold.choices.models[g] for fold in folds) for g in fitter.gammas}
    changes = rows.compare(ordered, baselines, chosen, setting, rule)
    if len(folds) == 1 or rows.gaps.counts.continuous:
        return changes
    evaluations = {models: changes[gamma].after for gamma, models in chosen.items()}
    for models, evaluation in [*evaluations.items(), (baselines, changes[fitter.gammas[0]].before)]:
        _set_aucs(evaluation, people, pooled(models)[people.index], fold_of)
    return changes


def _can_rank(fold_of: Ints) -> bool:
    return len(fold_of) >= _RANKED_ROWS * len(np.unique(fold_of))


def _fold_ranks(scores: Floats, weight: Floats, fold_of: Ints) -> Floats:
    """Each person's share of their fold's weight below them. Tiny folds are ranked together.

    Each fold has its own model. Where scores vary little, pooled ones rank people by their fold.
    """
    ranks, fold_of = np.empty(len(scores)), fold_of if _can_rank(fold_of) else 0 * fold_of
    for within in (fold_of == k for k in np.unique(fold_of)):
        place = np.unique(scores[within], return_inverse=True)[1]
        ranks[within] = midranks(np.bincount(place, weight[within]).astype(float))[place]
    return ranks.round(12)  # so that equal ranks in two folds tie


def _set_aucs(result: Evaluation, people: Block, scores: Floats, fold_of: Ints) -> None:
    """Replace an evaluation's AUCs by those of the ranks in each fold, with wider intervals."""
    distribution = ScoreDistribution.of(people, _fold_ranks(scores, people.weight, fold_of))
    overall = distribution.auc()
    # Each fold helps to fit the others' models. That doubles the variance if they fit only noise.
    noise, signal = _WEAK_RANKING * overall.se, abs(overall.value - 0.5)
    stretch = math.sqrt(1 + (noise / signal) ** 2 if signal > noise else 2)

    def widened(auc: Estimate) -> Estimate:
        if not _can_rank(fold_of) and math.isfinite(auc.value):
            return Estimate(auc.value, math.inf, 0.0, 1.0)
        low, high = np.clip(auc.value + stretch * (np.array(auc.triple[1:]) - auc.value), 0, 1)
        return Estimate(auc.value, stretch * auc.se, float(low), float(high))

    result.figures["auc"] = widened(overall)
    by_group = [widened(distribution.auc(group)).triple for group in range(len(result.by_group))]
    result.by_group[["auc", "auc_low", "auc_high"]] = by_group


def _in_sample(
    fitter: _Fitter, whole: Choices, rule: DecisionRule
) -> dict[float, dict[str, float]]:
    """For each γ, the figures of the fit to all rows, on those same rows."""
    setting, figures = whole.frontier.setting, {}
    rows, models = HeldOut(fitter.people, setting.gaps), [*{whole.baseline, *whole.models.values()}]
    for model, scores in zip(models, training_scores(models, fitter.whole), strict=True):
        estimates = rows.incumbent(scores, setting.loss, rule).evaluation.figures
        figures[model] = {name: estimate.value for name, estimate in estimates.items()}
    least = figures[whole.baseline]["loss"]
    return {
        gamma: figures[point.model]
        | {
            "loss_increase": figures[point.model]["loss"] - least,
            "large_gap": setting.large_gap(point, whole.frontier.baseline),
        }
        for gamma, point in whole.points.items()
    }


def _fold_notes(folds: list[_Fold], gaps: Gaps) -> list[Note]:
    """Warnings on how the folds' fits went. ``gaps`` are those of the fit to all rows."""
    notes, fits = [], [fold.choices.frontier for fold in folds]
    if unseen := list(dict.fromkeys(name for fold in folds for name in fold.unseen)):
        text = (
            "Some held-out rows have a value in {columns} that the other folds lack. "
            "It was scored as the column's training average."
        )
        notes.append(Note.warning("unseen_values", text, columns=unseen))
    if failed := [note for fit in fits for note in fit.notes if note.code == "failed_point"]:
        text = "{points} point(s) failed in the folds. The first: {first}"
        notes.append(Note.warning("failed_in_folds", text, points=len(failed), first=failed[0]))
    if flipped := sum(fit.setting.gaps.sign != gaps.sign for fit in fits):
        text = (
            "In {flipped} of {folds} folds the most accurate model's gap ran the other way, "
            "so its direction may be noise. All figures keep the direction of the fit to all rows."
        )
        notes.append(Note.warning("direction_varies", text, flipped=flipped, folds=len(fits)))
    return notes
