"""Judge the model chosen at each γ on rows that it was not fitted on."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from numbers import Integral, Number
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from fairfront.data.columns import column_names, is_text
from fairfront.data.containers import as_column, as_features, as_frame, take
from fairfront.data.encoding import checked_features
from fairfront.data.groups import read_membership, split_groups
from fairfront.data.passes import Job, running
from fairfront.data.sample import Block, Sample
from fairfront.data.sampling import Split, check_seed, make_folds, read_clusters, read_splits
from fairfront.errors import FairfrontError, InputError, Note, Option, paragraphs, unusable
from fairfront.evaluation import cautions
from fairfront.evaluation.before_after import BeforeAfter, Incumbent
from fairfront.evaluation.evaluate import GAMMA, INTERVALS, Evaluation, extra_error, who
from fairfront.evaluation.held_out import Validation, on_validation, read_validation
from fairfront.evaluation.scores import gather, people_inputs, read_people
from fairfront.frontier import plots
from fairfront.frontier.points import Setting
from fairfront.frontier.result import USUAL_GAMMAS, Frontier
from fairfront.frontier.rule import ABSOLUTE, read_gamma
from fairfront.frontier.search import Certify
from fairfront.frontier.solve import Options, UserFunction, explore
from fairfront.linalg.matrix import Bools, Floats
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import Gaps, direction, eta_line, format_gap, opening
from fairfront.metrics.intervals import bracket
from fairfront.metrics.losses import Loss
from fairfront.models.base import Hypothesis
from fairfront.models.fitted import Model, training_scores
from fairfront.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LISTED = 12
_POOLED = " Read those: a gap closed in every fold pools to nearly 0 whatever the noise."
_FIGURES = {
    "imbalance": "gap in mean score",
    "loss": "loss",
    "loss_increase": "loss less the most accurate model's",
    "auc": "AUC",
    "approval_ratio": "lowest approval rate over highest",
}

_GROUPS = Option("groups")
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
        A single gap is signed so that the most accurate such fit's is not negative.
        """
        rows = []
        for gamma, change in self.decisions.items():
            found = change.after.figures | {"loss_increase": change.loss_change}
            row = {"gamma": gamma}
            for name in _FIGURES:
                row[name], row[f"{name}_low"], row[f"{name}_high"] = found[name].triple
                row[f"{name}_in_sample"] = self.in_sample[gamma][name]
            rows.append(row)
        return pd.DataFrame(rows)

    def plot(self, ax: "Axes | None" = None, *, figure: str = "imbalance") -> "Axes":
        """Draw one of the table's figures against γ: held out with its band, and in sample."""
        if not isinstance(figure, str) or figure not in _FIGURES:
            raise InputError(f"figure={figure!r} is unknown. Use one of {', '.join(_FIGURES)}.")
        return _draw(self, figure, plots.axes(ax))

    def __repr__(self) -> str:
        setting = self.setting
        # Neighbouring γ often choose the same models, and then share a line.
        runs = [list(run) for _, run in groupby(self.decisions, self._outcome)]
        shown = [runs[k] for k in _spaced(len(runs))]
        gaps, folds = self.baseline.gaps, self.n_folds
        rows = f"Held out over {counted(folds, 'fold')}" if folds else "On validation rows"
        lines = [
            f"{rows}: {opening(gaps)}",
            f"The most accurate model has loss {self.baseline.loss:.5g}. {who(self.baseline)}",
            f"What the model chosen at each γ does instead. {direction(gaps)}",
            *(_line(_span(run), self.decisions[run[0]], self.in_sample[run[0]]) for run in shown),
            *[f"  to_frame() has all {len(self.decisions)} values of γ."] * (len(runs) > _LISTED),
            INTERVALS + _POOLED * (folds > 1),
            f"Method: {setting.gain} gain, {setting.title}. {GAMMA} {eta_line(setting.gaps)}",
        ]
        return paragraphs(lines, (*self._pointer(), *self.notes))

    def _outcome(self, gamma: float) -> tuple[BeforeAfter, float]:
        return self.decisions[gamma], self.in_sample[gamma]["imbalance"]

    def _pointer(self) -> list[Note]:
        noted = [
            gamma for gamma, change in self.decisions.items() if set(change.notes) - set(self.notes)
        ]
        if not noted:
            return []
        text = (
            "The decisions have notes of their own at {count} value(s) of γ: "
            "print(result.decisions[{gamma!r}]) shows the first."
        )
        return [Note("notes_on_decisions", text, count=len(noted), gamma=noted[0])]


def _span(gammas: list[float]) -> str:
    return f"γ = {gammas[0]:.4g}" + f" to {gammas[-1]:.4g}" * (len(gammas) > 1)


def _spaced(count: int) -> list[int]:
    return [round(k) for k in np.linspace(0, count - 1, min(count, _LISTED)).tolist()]


def _line(name: str, change: BeforeAfter, in_sample: dict[str, float]) -> str:
    figures = change.after.figures
    return (
        f"  {name}: gap {bracket(figures['imbalance'], 'z.4f')} "
        f"({format_gap(in_sample['imbalance'])} in sample), approval ratio "
        f"{bracket(figures['approval_ratio'], '.2f')}, {extra_error(change.before, change.after)}."
    )


def _draw(result: CrossValidation, figure: str, ax: "Axes") -> "Axes":
    table, setting = result.to_frame(), result.setting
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


@dataclass(frozen=True)
class Fit:
    """The scores that the models of one fit give to some rows.

    ``choices`` holds the point that each γ selects, and ``scores`` those points' and point 0's.
    """

    choices: tuple[int, ...]
    scores: dict[int, Floats]
    setting: Setting
    notes: tuple[Note, ...]
    unseen: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fitter:
    """``X`` and every mask have the input's rows, and ``people`` those of positive weight."""

    X: Any
    A: Any
    y: Any
    options: Options
    gammas: tuple[float, ...]
    whole: Sample
    people: Block
    job: Job

    def on_all(self, setting: Setting) -> tuple[Fit, dict[int, Model]]:
        frontier, choices = self._solve(self.whole, setting)
        models = {k: frontier.points[k].model for k in {0, *choices}}
        scores = dict(zip(models, training_scores([*models.values()], self.whole), strict=True))
        return Fit(choices, scores, frontier.setting, frontier.notes), models

    def weights(self, rows: Bools) -> Floats:
        """The other rows get weight zero and stay in place, where constraints expect them."""
        weight = np.zeros(self.whole.counts.n_rows)
        weight[self.people.index] = self.people.weight
        return weight * rows

    def on_split(self, held: Split) -> Fit:
        weight = self.weights(held.train)
        positive = self.whole.counts.labels[1]
        sample, setting = self.options.prepare(self.X, self.A, self.y, weight, positive)
        same = sample.encoder.feature_names == self.whole.encoder.feature_names
        if not same and setting.hypothesis.constrained:
            # A level that the fold lacks would shift or remove the coefficients that are limited.
            return replace(self, X=self._encoded()).on_split(held)
        frontier, choices = self._solve(sample, setting)
        rows, (values, names) = np.flatnonzero(held.test), split_groups(self.A)
        membership = read_membership(as_frame(values, "A").iloc[rows], names)
        features = checked_features(take(self.X, rows), 0)
        matrix, unseen = sample.encoder.encode(features, membership.among(sample.counts.groups))
        mapped = frontier.baseline.model.inputs.features.transform(matrix)
        scores = {k: frontier.points[k].model.score_mapped(mapped) for k in {0, *choices}}
        return Fit(choices, scores, frontier.setting, frontier.notes, tuple(unseen))

    def _solve(self, sample: Sample, setting: Setting) -> tuple[Frontier, tuple[int, ...]]:
        """One search serves all γ: the points solved for one bound the frontier for the next."""
        rules = [setting.rule(gamma) for gamma in self.gammas]
        goal = Certify(tuple(rules), choices_only=True)  # no certificate is reported
        frontier = explore(self.options, sample, setting, goal, self.job)
        choices = [frontier.curve.scan(rule) for rule in rules]
        if None in choices:
            raise InputError("Every solved model is disqualified at some γ. Try {g}.", g=ABSOLUTE)
        return frontier, tuple(k for k in choices if k is not None)

    def _encoded(self) -> pd.DataFrame:
        encoder = replace(self.whole.encoder, use_group=None)
        return pd.DataFrame(
            encoder.encode(self.X, None)[0].toarray(), self.X.index, encoder.plain_features
        )


def for_folds(X: Any, people: dict[str, Any]) -> Any:
    """Text columns as categories, so that one stays text in a fold where it is all missing."""
    if not isinstance(X, pd.DataFrame):
        return X
    table = X.copy(deep=False)
    # The rows are known to line up, but a table from another library has just been given an index.
    table.index = next((v.index for v in people.values() if hasattr(v, "iloc")), X.index)
    for k, (name, (_, values)) in enumerate(zip(column_names(X), X.items(), strict=True)):
        if is_text(values, name):
            table.isetitem(k, values.astype("category"))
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
    notion: str = "equal_opportunity",
    gain: str | None = None,
    scaling: UserFunction | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    tol: float = 1e-4,
    solver: str | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """For each γ, the gap, loss, AUC and decisions on held-out rows, beside the in-sample ones.

    Each fold is scored by the model that ``solve_gamma_fair`` chooses on the other folds, and the
    scores are pooled. The 95% intervals are for the average of those models on new people.

    Parameters
    ----------
    gammas : iterable of float, optional
        By default ten values from 0.001 to 1. They are sorted, and repeats are dropped.
    cv : int, scikit-learn splitter, or pairs of training and test positions
        A number gives folds stratified by group and label, and each compared cell needs as many
        rows. A row that several splits hold out is judged in the first.
    groups : shape (n,), optional
        As in scikit-learn: rows with one value, such as a borrower's loans, stay together.
    validation : (X, A, y), optional
        Instead of folds, judge the fit to all rows on these others. Any weights come last.
    seed : int
        It sets the folds.
    threshold, approval_rate : float, optional
        How scores become decisions, as in :func:`evaluate`. By default the share approved is the
        share of positives.

    The other parameters are those of :func:`solve_gamma_fair`. The intervals read
    ``sample_weight`` as sampling weights: a row is one observation however heavy it is.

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
    options = Options.read(hypothesis, loss, notion, gain, scaling, tol, solver)
    # These two refuse what is not in memory, before any pass over it.
    features, given = as_features(X), people_inputs(A, y, sample_weight)
    with running(progress) as job:
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label)
        table = for_folds(features, given)
        fitter = Fitter(table, A, y, options, values, sample, gather(sample), job)
        if validation is None:
            whole, held = _on_folds(fitter, setting, *_splits(fitter, setting, cv, groups, seed))
        else:
            rows = read_validation(validation, (X, y, sample_weight), sample.counts)
            whole, held = _on_validation(fitter, setting, rows)
    decisions = _decisions(held, whole.setting, values, rule)
    in_sample = _in_sample(fitter, whole, decisions[values[0]].before.rule)
    notes = (*whole.notes, *cautions.estimated_groups(A), *held.notes)
    n_folds = len(held.fits) if validation is None else 0
    return CrossValidation(decisions, notes, in_sample, whole.setting, n_folds)


class _HeldOut(NamedTuple):
    """The rows that are judged. Each fit has scored those that its mask marks."""

    people: Block
    gaps: Gaps
    fits: list[tuple[Bools, Fit]]
    notes: list[Note]


def _read_gammas(gammas: object) -> tuple[float, ...]:
    if gammas is None:
        return USUAL_GAMMAS
    listed = gammas if isinstance(gammas, Iterable) and not isinstance(gammas, str) else ()
    values = {read_gamma(gamma) for gamma in listed}
    if not values:
        raise unusable("gammas", gammas, "Pass a list, such as [0.01, 0.1].")
    return tuple(sorted(values))


def _splits(
    fitter: Fitter, setting: Setting, cv: Any, groups: Any, seed: int
) -> tuple[list[Split], list[Note]]:
    """Splits that hold out each row at most once, so that the intervals count it once."""
    y = as_column(fitter.y, "y").to_numpy()
    people = people_inputs(fitter.A, fitter.y, None)
    clusters = None if groups is None else read_clusters(groups, people)
    if isinstance(cv, Integral):
        folds = make_folds(fitter.whole, setting.gaps.strata, int(cv), seed, clusters)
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
    if (np.sum([test for _, test in given], axis=0) > 1).any():
        text = "Some rows are held out in several splits. Each is judged once, in the first."
        notes.append(Note("repeated_splits", text))
    if left := int(waiting.sum()):
        text = "{rows:,} row(s) are in no test set, so the held-out figures are of the others."
        notes.append(Note("never_held_out", text, rows=left))
    return splits, notes


def _on_folds(
    fitter: Fitter, setting: Setting, splits: list[Split], notes: list[Note]
) -> tuple[Fit, _HeldOut]:
    tested = fitter.weights(np.any([split.test for split in splits], axis=0))
    with _saying("Among the held-out rows"):
        judged = read_people(fitter.A, fitter.y, tested, fitter.whole.counts.labels[1])
        if judged.counts.groups != fitter.whole.counts.groups:
            raise InputError("A group is absent. Use splits that hold out some of each.")
        gaps = Gaps.checked(setting.gaps.notion, judged.counts)
    whole, fits = fitter.on_all(setting)[0], []
    for k, split in enumerate(splits):
        with _saying(f"With fold {k + 1} of {len(splits)} held out"):
            fits.append((split.test, fitter.on_split(split)))
    notes = notes + _fold_notes([fit for _, fit in fits], whole)
    return whole, _HeldOut(gather(judged), gaps, fits, notes)


@contextmanager
def _saying(where: str) -> Iterator[None]:
    try:
        yield
    except FairfrontError as error:
        raise type(error)("{where}: {why}", where=where, why=error.message) from error


def _on_validation(fitter: Fitter, setting: Setting, rows: Validation) -> tuple[Fit, _HeldOut]:
    notes = list(rows.notes)
    with on_validation(notes):
        gaps = Gaps.checked(setting.gaps.notion, rows.counts)
        encoded = fitter.whole.encoder.transform(rows.X, rows.A)
    whole, models = fitter.on_all(setting)
    with on_validation(notes):
        fit = replace(whole, scores={k: m.score_encoded(encoded) for k, m in models.items()})
    everyone = np.ones(rows.counts.n_rows, dtype=bool)
    return whole, _HeldOut(rows.people, gaps, [(everyone, fit)], notes)


def _decisions(
    held: _HeldOut, setting: Setting, gammas: tuple[float, ...], rule: DecisionRule
) -> dict[float, BeforeAfter]:
    def pooled(points: Iterable[int]) -> Floats:
        scores = np.zeros(held.gaps.counts.n_rows)
        for (rows, fit), k in zip(held.fits, points, strict=True):
            scores[rows] = fit.scores[k]
        return scores

    gaps = replace(held.gaps, sign=setting.gaps.sign)
    incumbent = Incumbent(held.people, pooled([0] * len(held.fits)), gaps, setting.loss, rule)
    chosen = list(zip(*(fit.choices for _, fit in held.fits), strict=True))
    changes = {points: incumbent.against(pooled(points)) for points in set(chosen)}
    return {gamma: changes[points] for gamma, points in zip(gammas, chosen, strict=True)}


def _in_sample(fitter: Fitter, whole: Fit, rule: DecisionRule) -> dict[float, dict[str, float]]:
    figures, gaps, loss = {}, whole.setting.gaps, whole.setting.loss
    for k, scores in whole.scores.items():
        found = Incumbent(fitter.people, scores, gaps, loss, rule).evaluation
        figures[k] = {name: estimate.value for name, estimate in found.figures.items()}
    return {
        gamma: figures[k] | {"loss_increase": figures[k]["loss"] - figures[0]["loss"]}
        for gamma, k in zip(fitter.gammas, whole.choices, strict=True)
    }


def _fold_notes(fits: list[Fit], whole: Fit) -> list[Note]:
    notes = []
    if unseen := list(dict.fromkeys(name for fit in fits for name in fit.unseen)):
        text = (
            "Some held-out rows have a value in {columns} that the other folds lack. "
            "It was scored as the column's training average, as it would be for new people."
        )
        notes.append(Note.warning("unseen_values", text, columns=unseen))
    if failed := [note for fit in fits for note in fit.notes if note.code == "failed_point"]:
        text = "{points} point(s) failed in the folds. The first: {first}"
        notes.append(Note.warning("failed_in_folds", text, points=len(failed), first=failed[0]))
    if flipped := sum(fit.setting.gaps.sign != whole.setting.gaps.sign for fit in fits):
        text = (
            "In {flipped} of {folds} folds the most accurate model's gap ran the other way, "
            "so its direction may be noise. All figures keep the direction of the fit to all rows."
        )
        notes.append(Note.warning("direction_varies", text, flipped=flipped, folds=len(fits)))
    return notes
