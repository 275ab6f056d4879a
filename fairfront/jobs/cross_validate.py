"""Judge the model chosen at each γ on rows that it was not fitted on."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fairfront.data.arrays import Floats, Ints
from fairfront.data.containers import as_features
from fairfront.data.folds import check_folding, make_folds
from fairfront.data.rows import LocalRows
from fairfront.data.scores import gather, people_inputs, with_scores
from fairfront.data.threads import threads_over_parts
from fairfront.disqualification.rule import read_gamma
from fairfront.errors import FairfrontError, InputError
from fairfront.hypotheses.base import Hypothesis
from fairfront.jobs.before_after import Incumbent
from fairfront.jobs.evaluate import measure
from fairfront.jobs.fold_fits import Fit, Fitter, for_folds
from fairfront.jobs.options import Options, UserFunction
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import Loss
from fairfront.messages import Note
from fairfront.results import cautions
from fairfront.results.details import details
from fairfront.results.evaluation import BeforeAfter
from fairfront.results.frontier import USUAL_GAMMAS
from fairfront.results.validation import CrossValidation, CrossValidationDetails
from fairfront.search.progress import counting


def cross_validate(
    X: Any,
    A: Any,
    y: Any,
    gammas: Iterable[float] | None = None,
    *,
    cv: int = 5,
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
    cv : int
        The number of folds, stratified by group and label. Each compared cell needs as many rows.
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
    check_folding(cv, seed)
    options = Options.read(hypothesis, loss, notion, gain, scaling, tol, solver)
    # These two refuse what is not in memory, before any pass over it.
    features, given = as_features(X), people_inputs(A, y, sample_weight)
    with counting(progress, None, "points") as tick, threads_over_parts():
        sample, setting = options.prepare(X, A, y, sample_weight, pos_label)
        people = gather(sample)
        folds = make_folds(sample, setting.gaps.strata, cv, seed)
        fitter = Fitter(for_folds(features, given), A, y, options, values, sample, people, tick)
        whole = fitter.on_all(setting)
        fits = [_without(fitter, folds[people.index], fold) for fold in range(cv)]
    decisions = _held_out(fitter, whole, fits, folds, rule)
    in_sample = _in_sample(fitter, whole, details(decisions[values[0]].before).rule)
    notes = [*whole.notes, *cautions.estimated_groups(A), *_fold_notes(fits, whole)]
    kept = CrossValidationDetails(in_sample, whole.setting, int(cv))
    return CrossValidation(decisions, tuple(notes), kept)


def _read_gammas(gammas: object) -> tuple[float, ...]:
    if gammas is None:
        return USUAL_GAMMAS
    listed = gammas if isinstance(gammas, Iterable) and not isinstance(gammas, str) else ()
    values = {read_gamma(gamma) for gamma in listed}
    if not values:
        raise InputError(f"gammas={gammas!r} is not usable. Pass a list, such as [0.01, 0.1].")
    return tuple(sorted(values))


def _without(fitter: Fitter, folds: Ints, fold: int) -> Fit:
    try:
        return fitter.without(folds == fold)
    except FairfrontError as error:
        text = "With fold {k} of {n} held out: {why}"
        raise type(error)(text, k=fold + 1, n=folds.max() + 1, why=error.message) from error


def _held_out(
    fitter: Fitter, whole: Fit, fits: list[Fit], folds: Ints, rule: DecisionRule
) -> dict[float, BeforeAfter]:
    def pooled(points: Iterable[int]) -> Floats:
        scores = np.zeros(len(folds))
        for fold, (fit, k) in enumerate(zip(fits, points, strict=True)):
            scores[folds == fold] = fit.scores[k]
        return scores

    gaps, loss, baseline = whole.setting.gaps, whole.setting.loss, pooled([0] * len(fits))
    incumbent = Incumbent(fitter.people, baseline, gaps, loss, rule)
    chosen = list(zip(*(fit.choices for fit in fits), strict=True))
    changes = {points: incumbent.against(pooled(points)) for points in set(chosen)}
    return {gamma: changes[points] for gamma, points in zip(fitter.gammas, chosen, strict=True)}


def _in_sample(fitter: Fitter, whole: Fit, rule: DecisionRule) -> dict[float, dict[str, float]]:
    figures = {}
    for k, scores in whole.scores.items():
        rows = LocalRows([with_scores(fitter.people, scores)])
        found = measure(rows, whole.setting.gaps, whole.setting.loss, rule)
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
