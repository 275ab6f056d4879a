"""Judge the model chosen at each γ on rows that it was not fitted on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np

from fairfront.data.arrays import Bools, Floats
from fairfront.data.containers import as_column, as_features
from fairfront.data.folds import Split, check_seed, make_folds, read_clusters, read_splits
from fairfront.data.sample import Block
from fairfront.data.scores import gather, people_inputs, read_people
from fairfront.data.threads import threads_over_parts
from fairfront.data.validation import Validation, on_validation, read_validation
from fairfront.disqualification.rule import read_gamma
from fairfront.errors import FairfrontError, InputError, unusable
from fairfront.hypotheses.base import Hypothesis
from fairfront.jobs.before_after import Incumbent
from fairfront.jobs.fold_fits import Fit, Fitter, for_folds
from fairfront.jobs.options import Options, UserFunction
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import Loss
from fairfront.measures.notions import Gaps
from fairfront.messages import Note, Option
from fairfront.results import cautions
from fairfront.results.details import details
from fairfront.results.evaluation import BeforeAfter
from fairfront.results.frontier import USUAL_GAMMAS
from fairfront.results.points import Setting
from fairfront.results.validation import CrossValidation, CrossValidationDetails
from fairfront.search.progress import counting

_GROUPS = Option("groups")
_CLUSTERED = Note(
    "clustered_rows",
    "Rows with one value of {groups} stayed together, but the intervals take rows as independent. "
    "They are too narrow if such rows are much alike.",
    groups=_GROUPS,
)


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
    with counting(progress, None, "points") as tick, threads_over_parts():
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label)
        table = for_folds(features, given)
        fitter = Fitter(table, A, y, options, values, sample, gather(sample), tick)
        if validation is None:
            whole, held = _on_folds(fitter, setting, *_splits(fitter, setting, cv, groups, seed))
        else:
            rows = read_validation(validation, (X, y, sample_weight), sample.census)
            whole, held = _on_validation(fitter, setting, rows)
    decisions = _decisions(held, whole.setting, values, rule)
    in_sample = _in_sample(fitter, whole, details(decisions[values[0]].before).rule)
    notes = (*whole.notes, *cautions.estimated_groups(A), *held.notes)
    n_folds = len(held.fits) if validation is None else 0
    return CrossValidation(
        decisions, notes, CrossValidationDetails(in_sample, whole.setting, n_folds)
    )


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
        judged = read_people(fitter.A, fitter.y, tested, fitter.whole.census.labels[1])
        if judged.census.groups != fitter.whole.census.groups:
            raise InputError("A group is absent. Use splits that hold out some of each.")
        gaps = Gaps.checked(setting.gaps.notion, judged.census)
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
        gaps = Gaps.checked(setting.gaps.notion, rows.census)
        encoded = fitter.whole.encoder.transform(rows.X, rows.A)
    whole, models = fitter.on_all(setting)
    with on_validation(notes):
        fit = replace(whole, scores={k: m.score_encoded(encoded) for k, m in models.items()})
    everyone = np.ones(rows.census.n_rows, dtype=bool)
    return whole, _HeldOut(rows.people, gaps, [(everyone, fit)], notes)


def _decisions(
    held: _HeldOut, setting: Setting, gammas: tuple[float, ...], rule: DecisionRule
) -> dict[float, BeforeAfter]:
    def pooled(points: Iterable[int]) -> Floats:
        scores = np.zeros(held.gaps.census.n_rows)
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
        figures[k] = {name: estimate.value for name, estimate in details(found).figures.items()}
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
