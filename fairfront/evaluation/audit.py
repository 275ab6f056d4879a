"""Audit given scores: look for a fairer correction, and judge it on rows that it has not seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairfront.data.column_roles import (
    columns_named,
    excluded_positions,
    group_recodings,
    label_recodings,
    names_of,
)
from fairfront.data.containers import as_features, as_frame
from fairfront.data.groups import GroupProbabilities
from fairfront.data.passes import threads_over_parts
from fairfront.data.sample import Block, GroupCounts, Sample, read_sample
from fairfront.data.sampling import check_seed, make_folds
from fairfront.errors import InputError, Message, Note, Option, Wording, paragraphs
from fairfront.evaluation import cautions
from fairfront.evaluation.before_after import BeforeAfter, Incumbent, unmoved_decisions
from fairfront.evaluation.correction import RECIPES, Corrector, Trial
from fairfront.evaluation.correction_model import CorrectedModel
from fairfront.evaluation.evaluate import (
    GAMMA,
    INTERVALS,
    Evaluation,
    backwards,
    effect,
    group_lines,
    who,
)
from fairfront.evaluation.held_out import Validation, on_validation, read_validation
from fairfront.evaluation.scores import gather, people_inputs, read_scores
from fairfront.frontier.points import method_title
from fairfront.frontier.rule import read_gamma
from fairfront.linalg.matrix import Floats, Ints
from fairfront.metrics.calibration import (
    Calibration,
    calibrate,
    calibration_error,
    check_calibrate,
    residual_sums,
)
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import ZERO, Gaps, eta_line, opening, small_cell_notes
from fairfront.metrics.intervals import bracket
from fairfront.metrics.losses import Loss, read_loss, row_losses
from fairfront.text import counted, listing

_DOUBT = "But the scores are badly calibrated, which alone can decide this: see the warning."

N_FOLDS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Whether a group-blind correction disqualifies given scores on held-out rows.

    Print it for a summary. It holds no person's row.

    Attributes
    ----------
    gamma : float or None
        The exchange rate that was asked about.
    gamma_lower_bound : float
        An approximate 95% lower confidence bound on the scores' effective unfairness: they are
        disqualified at every smaller γ. It is 0 if nothing was shown, and infinite if a
        correction was shown to be both fairer and no less accurate.
    alternative : CorrectedModel or None
        The candidate that sets the bound, fitted again on all rows but any validation rows. Apply
        it with ``predict_score(X, scores=old_scores)``. None if none was shown to be fairer.
    chosen : str or None
        The alternative's row in ``candidates``.
    candidates : DataFrame
        Each candidate's held-out ``imbalance``, ``gain`` (the fall in imbalance) and ``cost``
        (the rise in loss), with 95% intervals in ``<name>_low`` and ``<name>_high``, and its own
        ``gamma_lower_bound``. A single gap is signed so that the given scores' is not negative.
    evaluation : Evaluation
        The given scores' loss, gap and decisions.
    before_after : BeforeAfter or None
        Those beside the alternative's, whose scores are all held out.
    searched, excluded : tuple of str
        The columns of ``X`` that corrections could read, and could not.
    n_folds, seed : int
        There are 0 folds if the figures are of validation rows.
    notes : tuple of str
    """

    gamma: float | None
    gamma_lower_bound: float
    alternative: CorrectedModel | None
    chosen: str | None
    candidates: pd.DataFrame
    evaluation: Evaluation
    before_after: BeforeAfter | None
    searched: tuple[str, ...]
    excluded: tuple[str, ...]
    n_folds: int
    seed: int
    notes: tuple[Note, ...]
    # The rest is for the library's own use.
    has_gap: bool
    training: GroupCounts  # the rows that the corrections were fitted to

    @property
    def disqualified(self) -> bool | None:
        """Whether the bound exceeds ``gamma``; None without one. False means only "not shown"."""
        if self.gamma is None:
            return None
        # A gain at no cost disqualifies even at γ = ∞.
        return self.gamma_lower_bound > self.gamma or math.isinf(self.gamma_lower_bound)

    @property
    def by_group(self) -> pd.DataFrame:
        """Each group's scores and decisions. The column ``scores`` is "before" or "after"."""
        if self.before_after is not None:
            return self.before_after.by_group
        table = self.evaluation.by_group
        return table.assign(scores="before")[["scores", *table.columns]]

    def __repr__(self) -> str:
        return self.describe(str)

    def describe(self, wording: Wording) -> str:
        """The summary, with options named as one interface names them."""
        given, change = self.evaluation, self.before_after
        gaps = given.gaps
        rows = "held-out" if self.n_folds else "validation"
        lines = [
            f"Audit{'' if self.n_folds else ' on validation rows'}: {opening(gaps)}",
            who(given),
        ]
        if change is None:
            lines.append("No fairer alternative was shown.")
        else:
            lines += [
                f"On {rows} rows, a correction that never reads the group ({self.chosen!r}) "
                f"{effect(given, change.after)} The change in loss is "
                f"{bracket(change.loss_change, '+.2g')}.",
                *group_lines(given, change.after),
            ]
        doubted = any(note.code == "uncalibrated" for note in self.notes)
        lines += [
            " ".join([*verdict(self), *[_DOUBT] * doubted]),
            INTERVALS,
            search(self),
            f"Method: {method_title(given.loss_function, gaps)}. {GAMMA} {eta_line(gaps)}",
        ]
        return paragraphs(lines, self.notes, wording)


def reach(bound: float) -> str:
    """The values of γ at which a lower bound disqualifies."""
    if math.isinf(bound):
        return "every γ"
    return f"every γ below {rounded_down(bound):.3g}" if bound > 0 else "no γ"


def verdict(audit: Audit) -> tuple[str, str]:
    """The finding, and its reason."""
    bound, gamma = audit.gamma_lower_bound, audit.gamma
    at = "" if gamma is None else f" at γ = {gamma:.4g}"
    span = reach(bound)
    if audit.disqualified or (gamma is None and bound > 0):
        how = "at no cost in accuracy" if math.isinf(bound) else "cheaply enough"
        why = f"On held-out rows a group-blind correction narrows the gap {how}"
        if at:
            return f"Verdict: disqualified{at}.", f"{why}, which holds at {span}."
        return f"Verdict: disqualified at {span}.", f"{why}."
    if bound > 0:
        why = f"The evidence disqualifies the scores only at {span}"
    elif audit.has_gap:
        why = "There is a gap, but no correction was shown to narrow it"
    else:
        why = "These rows cannot tell the gap from zero"
    codes = {note.code for note in audit.notes}
    remedy = "fewer features" if "many_features" in codes else "a wider search"
    if "small_cells" in codes and len(audit.evaluation.by_group) > 2:
        remedy = "merging the small groups"
    return f"Verdict: not shown{at}.", f"{why}; more rows or {remedy} might show more."


def search(audit: Audit) -> Message:
    """What was searched."""
    columns = "{width} of {X} ({searched:4})" if audit.searched else "no column of {X}"
    barred = f" Excluded: {listing(audit.excluded)}." if audit.excluded else ""
    how = f"cross-fitted on {audit.n_folds} folds with seed {audit.seed}"
    if not audit.n_folds:
        how = f"fitted on {audit.training.rows.sum():,.0f} other rows"
        if audit.chosen:
            how += ". The validation rows chose among them, which the verdict allows for"
    return Message(
        f"Searched: {len(audit.candidates)} corrections to the score's log-odds, linear in those "
        f"log-odds and {columns}, {how}."
        "{barred} The verdict is a statistical test at about the 5% level, not a legal finding.",
        width=counted(len(audit.searched), "column"),
        searched=list(audit.searched),
        barred=barred,
    )


def rounded_down(bound: float) -> float:
    """To three digits, so that the printed claim is never stronger than the bound."""
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2) if bound > 0 else 1.0
    return math.floor(bound / unit) * unit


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
        gaps = Gaps.checked(notion, search.sample.counts)
        folds = make_folds(search.sample, gaps.strata, N_FOLDS, seed)
        given, found = _calibrated(given, search.sample, folds) if calibrate else (given, None)
        scores = given[:, 0] if calibrate else given
        corrector = Corrector(search.sample, scores, folds, gaps, chosen, search.fixed)
        _refuse_infinite(chosen, corrector.given, corrector.block)
        if validation is None:
            trial, given = Trial.cross_fitted(corrector), given[corrector.block.index]
        else:
            rows = read_validation(validation, (X, y, sample_weight), gaps.counts, scored=True)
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
    notes = cautions.crowded({names[k]: widths[names[k]] for k in kept}, sample.counts)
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
    found, *columns = calibrate(points[rows], people.weight, people.positive, folds[rows])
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
        gaps = Gaps.checked(corrector.gaps.notion, rows.counts)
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
    sums = residual_sums(trial.given, trial.people.weight, trial.people.positive)
    return calibration_error(sums)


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
    for fault in backwards(evaluation):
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
        notes += [*unmoved_decisions(change), *change.notes]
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
        has_gap=has_gap,
        training=corrector.gaps.counts,
    )
