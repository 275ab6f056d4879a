"""Judge the model chosen at each γ on rows that it was not fitted on.

A table of counts is refused. A tiny group fails no fold: a fit that would lack it keeps its rows.
The intervals omit the covariance between folds, and take rows as independent even under ``groups``.
Under directed gain the choice jumps over a narrow band of γ, where the folds' models can differ
from each other and from the whole fit.

A category that the other folds lack scores as its column's average, with a note. With
``coef_bounds`` or ``constraints`` the fold keeps the whole table's features, so that names and
positions hold.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import groupby
from numbers import Integral, Number
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from fairfront.data.columns import column_names, is_text
from fairfront.data.containers import as_column, as_features, as_frame, take
from fairfront.data.encoding import Encoder, checked_features
from fairfront.data.groups import read_membership, split_groups
from fairfront.data.passes import Job, running
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import Split, check_seed, make_folds, read_clusters, read_splits
from fairfront.errors import InputError, Note, Option, Wording, unusable
from fairfront.evaluation import held_out
from fairfront.evaluation.before_after import BeforeAfter, extra_error, worst_off
from fairfront.evaluation.evaluate import Evaluation, other_gap, prominent
from fairfront.evaluation.grouping import on_other_rows
from fairfront.evaluation.held_out import HeldOut, errors_headed
from fairfront.evaluation.scores import gather, people_inputs, read_people, refuse_for_amounts
from fairfront.evaluation.tables import INTERVALS, method_line
from fairfront.frontier import plots
from fairfront.frontier.points import FrontierPoint, Setting
from fairfront.frontier.result import USUAL_GAMMAS, Frontier, with_tiny_groups
from fairfront.frontier.rule import ABSOLUTE, Rule, read_gamma
from fairfront.frontier.search import Certify
from fairfront.frontier.solve import Options, UserFunction, explore
from fairfront.linalg.matrix import Bools, Floats, Ints
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import Gaps, direction, format_gap, opening
from fairfront.metrics.intervals import Estimate, bracket
from fairfront.metrics.losses import Loss
from fairfront.metrics.verdict import summary, text_table
from fairfront.models.base import Hypothesis
from fairfront.models.fitted import Model, training_scores
from fairfront.models.learners.crossfit import refuse_counts
from fairfront.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TICKS, _LISTED = 12, 5  # values of γ on an axis, and in a summary that is not verbose
_POOLED = " Read the intervals: a gap closed in every fold pools to nearly 0 whatever the noise."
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
# For each γ, what chooses its model: that γ, or the limit that implied it, by the option's name.
Asked = Mapping[float, dict[str, float]]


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
    in_sample: dict[float, BeforeAfter]  # of the fit to all rows, on those rows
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
            figures, fitted = _figures(change), _figures(self.in_sample[gamma])
            row = {"gamma": gamma}
            for name in filter(figures.__contains__, _FIGURES):
                row[name], row[f"{name}_low"], row[f"{name}_high"] = figures[name].triple
                row[f"{name}_in_sample"] = fitted[name].value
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
            at, ticks = np.arange(len(gammas)), _spaced(len(gammas), _TICKS)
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
        setting, folds = self.setting, self.n_folds
        headline = next(iter(self.decisions.values())).headline.before
        rows = f"Held out over {counted(folds, 'fold')}" if folds else "On validation rows"
        lines = [
            f"{rows}: {opening(self.baseline.gaps)} The most accurate model has loss "
            f"{self.baseline.loss:.5g}. {worst_off(headline)}",
            f"The table is of the model chosen at each γ. {direction(headline.gaps)}"
            f"{_POOLED if folds > 1 else ''}",
        ]
        details = [INTERVALS, method_line(setting.loss, setting.gaps, setting.gain)]
        notes = with_tiny_groups(self.notes, setting)
        if noted := [g for g, c in self.decisions.items() if set(c.notes) - set(self.notes)]:
            text = "{count} value(s) of γ have their own notes, as in decisions[{gamma!r}].notes."
            notes.insert(0, Note("notes_on_decisions", text, count=len(noted), gamma=noted[0]))
        return summary(lines, self._table(verbose), details, notes, wording, verbose)

    def _table(self, verbose: bool) -> str:
        """The summary's table. Neighbouring γ often choose the same models, and share a row."""
        gaps, rows = self.setting.gaps, []
        runs = groupby(self.decisions, lambda gamma: (self.decisions[gamma], self.in_sample[gamma]))
        for (tested, fitted), (first, *others) in runs:
            after, cost = tested.headline.after, tested.loss_change.value
            other = other_gap(after) if after.continuous else prominent(after).least_ratio
            row = [
                f"{first:.3g} to {others[-1]:.3g}" if others else f"{first:.3g}",
                bracket(after.gap_estimate, gaps.spec),
                format_gap(fitted.headline.after.imbalance, gaps.counts.unit),
                bracket(other, gaps.spec if after.continuous else ".2f"),
                extra_error(tested.before, cost) if cost else "the same",
            ]
            rows.append(row)
        if not verbose:
            shown = [rows[k] for k in _spaced(len(rows), _LISTED)]
            rows = shown + [row for row in rows if row not in shown]
        name = f"{gaps.not_averaged} gap" if gaps.counts.continuous else "approval ratio"
        header = ["γ", "gap", "in sample", name, "prediction error"]
        return text_table(header, rows, verbose, _LISTED)


def _figures(change: BeforeAfter) -> dict[str, Estimate]:
    return change.after.figures | {"loss_increase": change.loss_change}


def _spaced(count: int, most: int) -> list[int]:
    """At most ``most`` evenly spaced positions among ``count``."""
    return [round(k) for k in np.linspace(0, count - 1, min(count, most)).tolist()]


@dataclass(frozen=True)
class Choices:
    """A frontier, and the point that each γ chooses. A γ that disqualifies all is left out."""

    frontier: Frontier
    points: dict[float, FrontierPoint]

    @classmethod
    def among(cls, frontier: Frontier, setting: Setting, asked: Asked) -> Self:
        """Choose among the points that are already solved."""
        points, curve = {}, frontier.curve
        for gamma, choice in asked.items():
            question = setting.question(choice)
            k = curve.scan(question) if isinstance(question, Rule) else question.choose(curve)
            if k is not None:
                points[gamma] = frontier.points[k]
        return cls(frontier, points)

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
class Fitter:
    """Solves one question on all rows, or without a fold.

    ``X`` and every mask have the input's rows, and ``people`` those of positive weight.
    """

    X: Any
    A: Any
    y: Any
    options: Options
    gammas: Asked
    whole: Sample
    setting: Setting  # of the whole sample, whose gaps are not yet signed
    people: Block
    job: Job

    @classmethod
    def of(cls, data: Any, pos_label: Any, options: Options, asked: Asked, job: Job) -> Self:
        """Read ``data``, which is ``(X, A, y, sample_weight)``."""
        X, A, y, weight = data
        sample, setting = options.prepare(X, A, y, weight, pos_label)
        table = _for_folds(as_features(X), people_inputs(A, y, weight), sample.encoder)
        return cls(table, A, y, options, asked, sample, setting, gather(sample), job)

    def search(self, sample: Sample, setting: Setting) -> Choices:
        """Solve for every γ at once: the points solved for one bound the frontier for the next."""
        goal = Certify(tuple(map(setting.question, self.gammas.values())), choices_only=True)
        frontier = explore(self.options, sample, setting, goal, self.job)
        return Choices.among(frontier, setting, self.gammas)

    @cached_property
    def choices(self) -> Choices:
        """The fit to all rows."""
        return self.search(self.whole, self.setting)

    def complete(self, choices: Choices) -> Choices:
        """Refuse a fit in which some γ has no choice."""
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
            encoded = encoder.encode(self.X.iloc[:, _places(self.X, encoder)], None)[0].toarray()
            table = pd.DataFrame(encoded, self.X.index, encoder.plain_features)
            return replace(self, X=table).fold(split)
        choices = self.complete(self.search(sample, setting))
        rows, (values, layout) = np.flatnonzero(split.test), split_groups(self.A)
        shares = None
        if sample.encoder.use_group:
            membership = read_membership(as_frame(values, "A").iloc[rows], layout)
            shares = membership.among(sample.counts.groups)
        X = take(self.X, rows)
        if sample.encoder.given:
            X = X.iloc[:, _places(X, sample.encoder)]
        matrix, unseen = sample.encoder.encode(checked_features(X, 0), shares)
        scores = held_out.score_models([choices.baseline, *choices.models.values()], matrix)
        return _Fold(split.test, choices, scores, list(unseen))


def _places(X: pd.DataFrame, encoder: Encoder) -> list[int]:
    """Where the encoder's columns are in its training table, which may hold attributes too."""
    return list(map(column_names(X).index, encoder.names))


def _for_folds(X: Any, people: dict[str, Any], encoder: Encoder) -> Any:
    """Text columns as the categories or numbers that all the rows show, whatever a fold holds."""
    if not isinstance(X, pd.DataFrame):
        return X
    table = X.copy(deep=False)
    # The rows are known to line up, but a table from another library has just been given an index.
    table.index = next((v.index for v in people.values() if hasattr(v, "iloc")), X.index)
    for k, column in zip(_places(X, encoder), encoder.columns, strict=True):
        if is_text(values := X.iloc[:, k], column.name):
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
    asked = {gamma: {"gamma": gamma} for gamma in values}
    with running(progress) as job:
        # These two refuse what is not in memory, before any pass over it.
        as_features(X)
        people_inputs(A, y, sample_weight)
        fitter = Fitter.of((X, A, y, sample_weight), pos_label, options, asked, job)
        # The rows are read first, so that a fault in them is found before the long work.
        if validation is None:
            return on_folds(fitter, cv, groups, seed, rule)
        rows = held_out.read_validation(validation, (X, y, sample_weight), fitter.setting.gaps)
        return _on_validation(fitter, rows, rule)


def _read_gammas(gammas: object) -> tuple[float, ...]:
    if gammas is None:
        return USUAL_GAMMAS
    listed = gammas if isinstance(gammas, Iterable) and not isinstance(gammas, str) else ()
    values = {read_gamma(gamma) for gamma in listed}
    if not values:
        raise unusable("gammas", gammas, "Pass a list, such as [0.01, 0.1].")
    return tuple(sorted(values))


def _splits(fitter: Fitter, cv: Any, groups: Any, seed: int) -> tuple[list[Split], list[Note]]:
    """The splits, with notes on them. No row is tested twice, so intervals count it once."""
    y, gaps = as_column(fitter.y, "y").to_numpy(), fitter.setting.gaps
    people = people_inputs(fitter.A, fitter.y, None)
    clusters = None if groups is None else read_clusters(groups, people)
    refuse_counts(Block.stack(*fitter.whole.blocks()), "Cross-validation")
    if isinstance(cv, Integral):
        folds = make_folds(fitter.whole, gaps.preferring_large().cohorts, int(cv), seed, clusters)
        given = [Split(folds != k, folds == k) for k in range(int(cv))]
    else:
        given = read_splits(cv, fitter.X, y, groups, clusters)
    waiting, splits, notes = fitter.weights(np.ones(len(y), dtype=bool)) > 0, [], []
    if clusters is not None:
        text = (
            "Rows with one value of {groups} stayed together, but the intervals take rows as "
            "independent. They are too narrow if such rows are much alike."
        )
        notes.append(Note("clustered_rows", text, groups=_GROUPS))
    tiny = _tiny_cohorts(fitter.people, gaps)
    for train, test in given:
        if (test & waiting).any():
            splits.append(Split(train.copy(), test & waiting))
        waiting = waiting & ~test
    for train, _ in splits:
        # A fit keeps every group, so it trains also on any tiny cohort that it would lack.
        for rows in (rows for rows in tiny if not train[rows].any()):
            train[rows] = True
            text = "Some fit had to keep a tiny group's rows, so its figures are not all held out."
            notes.append(Note("tiny_group_in_training", text))
    if not splits:
        raise InputError("{cv} holds out no row. Pass splits that do.", cv=Option("cv"))
    if (np.sum([test for _, test in given], axis=0) > 1).any():
        text = "Some rows are held out in several splits. Each is judged once, in the first."
        notes.append(Note("repeated_splits", text))
    if left := int(waiting.sum()):
        text = "{rows:,} row(s) are in no test set, so the held-out figures are of the others."
        notes.append(Note("never_held_out", text, rows=left))
    return splits, notes


def _tiny_cohorts(people: Block, gaps: Gaps) -> list[Ints]:
    """The input's rows in each cohort of a tiny group."""
    large = gaps.preferring_large().groups
    tiny = gaps.mixed_members[[cohort.group not in large for cohort in gaps.cohorts]]
    return [people.index[people.cells @ cells > 0] for cells in tiny]


def _test_rows(fitter: Fitter, splits: list[Split]) -> HeldOut:
    """All the rows that some split holds out."""
    gaps, tests = fitter.setting.gaps, np.array([split.test for split in splits])
    weight, continuous = fitter.weights(np.any(tests, axis=0)), gaps.counts.continuous
    with errors_headed("Among the held-out rows"):
        judged = read_people(fitter.A, fitter.y, weight, gaps.counts.pos_label, continuous)
        if set(gaps.preferring_large().groups) - set(judged.counts.groups):
            raise InputError("A group is absent. Use splits that hold out some of each.")
        people, gaps = gather(judged), on_other_rows(gaps, judged.counts)
    ranked_by_fold = len(splits) > 1 and not continuous
    folds = tests.argmax(axis=0)[people.index]
    return HeldOut(people, gaps, folds=folds if ranked_by_fold else None)


def on_folds(
    fitter: Fitter, cv: Any, groups: Any, seed: int, rule: DecisionRule
) -> CrossValidation:
    """Fit without each fold in turn, and compare the pooled scores."""
    splits, notes = _splits(fitter, cv, groups, seed)
    rows, whole, folds = _test_rows(fitter, splits), fitter.complete(fitter.choices), []
    for k, split in enumerate(splits):
        with errors_headed(f"With fold {k + 1} of {len(splits)} held out"):
            folds.append(fitter.fold(split))

    def pooled(models: tuple[Model, ...]) -> Floats:
        scores = np.zeros(rows.gaps.counts.n_rows)
        for fold, model in zip(folds, models, strict=True):
            scores[fold.test] = fold.scores[model]
        return scores

    setting, baselines = whole.frontier.setting, tuple(fold.choices.baseline for fold in folds)
    chosen = {g: tuple(fold.choices.models[g] for fold in folds) for g in fitter.gammas}
    decisions = rows.compare(pooled, baselines, chosen, setting, rule)
    return _result(fitter, decisions, notes + _fold_notes(folds, setting.gaps), len(folds))


def _on_validation(fitter: Fitter, rows: HeldOut, rule: DecisionRule) -> CrossValidation:
    """Fit once, on all rows, and judge the models on the validation rows."""
    encoded, whole = rows.encode(fitter.whole.encoder), fitter.complete(fitter.choices)
    with held_out.on_validation(rows.notes):
        setting = whole.frontier.setting
        decisions = rows.compare_models(encoded, whole.baseline, whole.models, setting, rule)
    return _result(fitter, decisions, rows.notes, 0)


def _result(
    fitter: Fitter, decisions: dict[float, BeforeAfter], notes: list[Note], n_folds: int
) -> CrossValidation:
    """Set the held-out figures beside those of the fit to all rows, on those same rows."""
    whole = fitter.choices
    setting, gamma = whole.frontier.setting, min(fitter.gammas)
    models = list({whole.baseline, *whole.models.values()})
    scores = dict(zip(models, training_scores(models, fitter.whole), strict=True))
    rows, rule = HeldOut(fitter.people, setting.gaps), decisions[gamma].before.rule
    in_sample = rows.compare(scores.__getitem__, whole.baseline, whole.models, setting, rule)
    notes = [*whole.frontier.notes, *notes]
    weighted = (note for note in decisions[gamma].notes if note.code == "weighted_estimate")
    notes += [note.about(f"At γ = {gamma:.4g}") for note in weighted]
    return CrossValidation(decisions, tuple(dict.fromkeys(notes)), in_sample, setting, n_folds)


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
