"""Audit given scores: look for a fairer correction, and judge it on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairfront.data.arrays import Floats, Ints
from fairfront.data.containers import as_features, as_frame
from fairfront.data.exclusion import columns_named, excluded_positions, names_of
from fairfront.data.folds import check_seed, make_folds
from fairfront.data.groups import GroupProbabilities
from fairfront.data.recodings import group_recodings, label_recodings
from fairfront.data.sample import Block, Sample, read_sample
from fairfront.data.scores import check_calibrate, gather, people_inputs, read_scores
from fairfront.data.threads import threads_over_parts
from fairfront.data.validation import Validation, on_validation, read_validation
from fairfront.disqualification.rule import read_gamma
from fairfront.errors import InputError
from fairfront.hypotheses.correction.fitting import RECIPES, Corrector
from fairfront.hypotheses.correction.model import CorrectedModel
from fairfront.jobs.before_after import Incumbent
from fairfront.jobs.candidates import Trial
from fairfront.measures import calibration
from fairfront.measures.calibration import Calibration
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import Loss, read_loss, row_losses
from fairfront.measures.notions import ZERO, Gaps
from fairfront.messages import Note, Option, listing
from fairfront.results import cautions
from fairfront.results.audit import Audit, AuditDetails
from fairfront.results.summaries import small_cell_notes

N_FOLDS = 5


def audit(
    scores: Any,
    X: Any,
    A: Any,
    y: Any,
    gamma: float | None = None,
    *,
    calibrate: bool = False,
    validation: tuple[Any, ...] | None = None,
    exclude: str | int | Sequence[str | int] = (),
    seed: int = 0,
    threshold: float | None = None,
    approval_rate: float | None = None,
    loss: str | Loss | None = None,
    notion: str = "equal_opportunity",
    sample_weight: Any = None,
    pos_label: Any = None,
) -> Audit:
    """Test whether a group-blind correction disqualifies a model's scores on new people.

    Three corrections ``σ(logit s + w·[1, logit s, X])`` are fitted on four fifths of the rows
    and scored on the other fifth, in turn. A lower confidence bound on each one's absolute gain
    and an upper one on its cost give a lower bound on the scores' effective unfairness.

    Parameters
    ----------
    scores : shape (n,)
        The model's probabilities of the positive label, in [0, 1], on rows that it was not
        trained on. Include the people whom it turned down.
    X : array, sparse array or table, shape (n, n_columns)
        What a correction may read. It need not be what the model read, but must have been known
        before the outcome.
    A : shape (n,) or (n, k), or GroupProbabilities
        A column of ``X`` is excluded if it has the name of a column of ``A``, or is a recoding of
        the group.
    gamma : float, optional
        The exchange rate to give a verdict at. It does not change the search.
    calibrate : bool
        As in :func:`evaluate`. The alternative then takes scores on their own scale.
    validation : (scores, X, A, y), optional
        Other rows, with any weights last. The corrections are then fitted once, on all the first
        rows, and every figure and the verdict are of these. They also choose which correction is
        the alternative, which the verdict allows for, but change no coefficient or calibration.
    exclude : str, int or a sequence of them
        Columns of ``X`` that no correction may read, by name or by position from 0. A name also
        covers one-hot columns called ``name=level``.
    seed : int
        Deals the rows into folds. Fix it beforehand: trying several voids the error rate.
    threshold, approval_rate : float, optional
        How scores become decisions in the table by group, as in :func:`evaluate`. By default
        the share approved is the share of positives. Neither changes the verdict.

    The other parameters are those of :func:`evaluate`, but 0/1 loss is refused.

    Raises
    ------
    InputError
        Also if a cell has fewer rows than there are folds, if a column that is not excluded is a
        recoding of ``y``, or if the scores rank the outcome backwards: the 95% interval of their
        AUC lies wholly under 0.5.
    """
    gamma = None if gamma is None else read_gamma(gamma)
    rule = DecisionRule.read(threshold, approval_rate)
    if (chosen := read_loss(loss)).name == "zero_one":
        raise InputError(
            "0/1 loss has no anchored scaling, and is accepted only by compare and evaluate. "
            "Use loss='squared'."
        )
    check_seed(seed)
    check_calibrate(calibrate)
    table = as_features(X)
    others = people_inputs(A, y, sample_weight)
    others |= {"X": X if hasattr(X, "shape") else table}
    given = read_scores(scores, "scores", others, points=calibrate)
    with threads_over_parts():
        search = _read_columns(X, A, y, exclude, sample_weight, pos_label)
        gaps = Gaps.checked(notion, search.sample.census)
        folds = make_folds(search.sample, gaps.strata, N_FOLDS, seed)
        given, found = _calibrated(given, search.sample, folds) if calibrate else (given, None)
        scores = given[:, 0] if calibrate else given
        corrector = Corrector(search.sample, scores, folds, gaps, chosen, search.fixed)
        _refuse_infinite(chosen, corrector.given, corrector.block)
        if validation is None:
            trial, given = Trial.cross_fitted(corrector), given[corrector.block.index]
        else:
            rows = read_validation(validation, (X, y, sample_weight), gaps.census, scored=True)
            trial = _on_validation(corrector, found, rows, search.notes)
            given = trial.given
        # Rows of weight zero are gone, so the rest are numbered afresh.
        people = replace(trial.people, index=np.arange(len(given)))
        incumbent = Incumbent(people, given, trial.gaps, chosen, rule)
        result = _conclude(corrector, found, trial, incumbent, search)
    n_folds = N_FOLDS if validation is None else 0
    return replace(result, gamma=gamma, n_folds=n_folds, seed=int(seed))


class _Search(NamedTuple):
    """The columns that corrections may read. ``fixed`` features must keep the coefficient 0."""

    sample: Sample
    fixed: list[int]
    searched: tuple[str, ...]
    excluded: tuple[str, ...]
    notes: list[Note]


def _read_columns(X: Any, A: Any, y: Any, exclude: object, weight: Any, pos_label: Any) -> _Search:
    table = as_features(X)
    names, named = names_of(table), isinstance(table, pd.DataFrame)

    def read(barred: set[int]) -> tuple[Sample, list[int]]:
        """The sample, and the place in ``X`` of each of its columns."""
        # A table's columns are found by name, so the barred ones need be neither valid nor present
        # later. An array must keep its width, so they stay with coefficient 0.
        places = [k for k in range(len(names)) if not (named and k in barred)]
        columns = table.set_axis(names, axis=1).iloc[:, places] if named and barred else X
        return read_sample(columns, A, y, sample_weight=weight, pos_label=pos_label), places

    asked = set(excluded_positions(exclude, names))
    own = _named_as_group(names, A)
    sample, places = read(asked | own)
    recoded = {places[k] for k in group_recodings(sample)}
    own |= recoded
    if named and recoded:
        sample, places = read(asked | own)
    barred = sorted(asked | own)
    kept = [k for k in range(len(names)) if k not in barred]
    _refuse_label([names[places[k]] for k in label_recodings(sample) if places[k] in kept])
    widths = {c.name: len(c.features) for c in sample.encoder.columns}
    notes = cautions.crowded({names[k]: widths[names[k]] for k in kept}, sample.census)
    if found := [names[k] for k in sorted(own - asked)]:
        text = "{X} holds the group, as {columns}. Corrections may not read it."
        notes.insert(0, Note("group_excluded", text, columns=found))
    searched, excluded = (tuple(names[k] for k in which) for which in (kept, barred))
    notes += [*cautions.estimated_groups(A), *sample.notes]
    return _Search(sample, [] if named else barred, searched, excluded, notes)


def _named_as_group(names: list[str], A: Any) -> set[int]:
    titles = () if isinstance(A, GroupProbabilities) else as_frame(A, "A").columns
    return {k for title in titles if isinstance(title, str) for k in columns_named(title, names)}


def _refuse_label(names: list[str]) -> None:
    if names:
        also = f" The same goes for {listing(names[1:])}." if names[1:] else ""
        raise InputError(
            "Column {name!r} of {X} is a recoding of the label, and a correction that reads "
            "the outcome beats any model. Drop it, or pass {exclude}.{also}",
            name=names[0],
            exclude=Option("exclude", names[0]),
            also=also,
        )


def _calibrated(points: Floats, sample: Sample, folds: Ints) -> tuple[Floats, Calibration]:
    """For each row of the input, the cross-fitted probability and the one that keeps the order."""
    people, both = gather(sample), np.full((len(points), 2), 0.5)
    rows = people.index
    found, *columns = calibration.calibrate(
        points[rows], people.weight, people.positive, folds[rows]
    )
    both[rows] = np.column_stack(columns)
    return both, found


def _refuse_infinite(loss: Loss, scores: Floats, people: Block) -> None:
    for fault in cautions.infinite_loss(row_losses(loss, scores, people).sum()):
        raise InputError(fault)


def _on_validation(
    corrector: Corrector, found: Calibration | None, rows: Validation, notes: list[Note]
) -> Trial:
    people, loss = rows.people, corrector.loss
    models = [replace(corrector.model(fit), calibration=found) for fit in corrector.fit(None)]
    with on_validation(notes):
        gaps = Gaps.checked(corrector.gaps.notion, rows.census)
        scores = np.array([model.predict_score(rows.X, scores=rows.scores) for model in models])
        given = read_scores(rows.scores, "scores", {}, points=found is not None)[people.index]
        given, scores = found(given) if found else given, scores[:, people.index]
        _refuse_infinite(loss, given, people)
    notes += rows.notes
    gaps = gaps.oriented(gaps.averaging @ (given @ people.cells))
    trial = Trial(people, given, scores, scores[:, None], gaps, loss)
    notes += cautions.shifted(_error(trial), gaps) if found else []
    return trial


def _error(trial: Trial) -> float:
    """In the calibration of the given scores."""
    sums = calibration.residual_sums(trial.given, trial.people.weight, trial.people.positive)
    return calibration.calibration_error(sums)


def _alternative(corrector: Corrector, k: int, found: Calibration | None) -> CorrectedModel | None:
    """A candidate fitted on all rows, provided that it too has the smaller absolute imbalance."""
    (correction,) = corrector.fit(None, RECIPES[k : k + 1])
    gaps = corrector.gaps
    before, after = (
        abs(gaps.imbalance(corrector.members @ scores / gaps.share))
        for scores in (corrector.given, correction.scores)
    )
    return (
        replace(corrector.model(correction), calibration=found) if after < before - ZERO else None
    )


def _conclude(
    corrector: Corrector, found: Calibration | None, trial: Trial, old: Incumbent, search: _Search
) -> Audit:
    """The result, but for the options that it only repeats."""
    evaluation, gaps = old.evaluation, trial.gaps
    # Every correction would win by undoing the mistake, and the gap would name the wrong group.
    for fault in cautions.backwards(evaluation):
        raise InputError(fault)
    table, has_gap = trial.judge()
    bounds = table["gamma_lower_bound"].to_numpy()
    # Several bounds can be infinite. The candidate that leaves the least gap is then the best.
    best = int(np.lexsort((table["imbalance"].abs(), -bounds))[0])
    alternative = _alternative(corrector, best, found) if bounds[best] > 0 else None
    change = (
        None if alternative is None else old.against(trial.held_out[best], trial.comparison(best))
    )
    notes = cautions.calibrated(found, gaps) or cautions.uncalibrated(_error(trial), gaps)
    if change is None:
        notes += [*evaluation.notes, *small_cell_notes(gaps)]
        notes += [cautions.NO_ALTERNATIVE] if bounds[best] > 0 else []
    else:
        notes += [*cautions.unmoved_decisions(change), *change.notes]
    return Audit(
        gamma=None,
        gamma_lower_bound=float(bounds[best]),
        alternative=alternative,
        chosen=None if alternative is None else RECIPES[best].name,
        candidates=table,
        evaluation=evaluation,
        before_after=change,
        searched=search.searched,
        excluded=search.excluded,
        n_folds=N_FOLDS,
        seed=0,
        notes=(*notes, *search.notes, *cautions.binary_scores(trial.given), cautions.HIDDEN_GAPS),
        _details=AuditDetails(has_gap, corrector.gaps.census),
    )
