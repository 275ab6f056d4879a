"""Audit given scores: look for a fairer correction, and judge it on rows that it has not seen.

The corrections shift the score's log odds by a linear function of those log odds and ``X``, with a
ridge penalty worth 50 rows. Three are fixed beforehand: remove 10% of the gap at the least cost;
remove 50%; and refit for accuracy, then remove 50%. A score of 0 or 1 is moved slightly inwards to
be corrected, but is measured as given.

The bound takes each correction's least plausible gain ``g`` and greatest plausible cost ``k``, with
no credit for passing zero. The rule then gives ``η·g² / (2k)``, or ``η·g² / k`` under log loss. The
bound is 0 unless both the gap and the gain are significant. The best correction counts, so the
three share the 5%. With several gaps the widest looks wider than it is, so the test is also
corrected for the number of pairs (Bonferroni), and every new gap must lie ``g`` under its old value
or under the old widest.

Standard errors are paired by row, with Student's quantile for the smallest cell. Each fold helps to
fit the others' corrections, so their errors are related, and a jackknife over the five fits allows
for that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairfront.data import column_roles
from fairfront.data.cohorts import GroupCounts
from fairfront.data.containers import as_features
from fairfront.data.groups import Titles, attribute_columns, group_name
from fairfront.data.passes import threads_over_parts
from fairfront.data.sample import Block, Sample, copied_columns, encode_sample
from fairfront.data.sampling import check_seed, make_folds
from fairfront.errors import InputError, Message, Note, Option, Wording
from fairfront.evaluation import cautions
from fairfront.evaluation.before_after import BeforeAfter, prominent, unmoved_decisions, worst_off
from fairfront.evaluation.correction import RECIPES, Corrector, Trial
from fairfront.evaluation.correction_model import CorrectedModel
from fairfront.evaluation.evaluate import (
    GAMMA,
    INTERVALS,
    RATE_WORDS,
    Evaluation,
    approval_ratio,
    backwards,
)
from fairfront.evaluation.grouping import MIN_GROUP_SIZE, left_out, read_group_size
from fairfront.evaluation.held_out import HeldOut, on_validation, read_validation
from fairfront.evaluation.scores import calibrate_scores, gather, people_inputs, read_scores
from fairfront.frontier.points import method_title
from fairfront.frontier.rule import read_gamma
from fairfront.linalg.matrix import Floats, Matrix
from fairfront.metrics.calibration import CALIBRATE, Calibration, check_calibrate
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import ZERO, Gaps, eta_line, opening, small_cell_notes
from fairfront.metrics.intervals import bracket
from fairfront.metrics.losses import Loss, read_loss, row_losses
from fairfront.metrics.verdict import Verdict, summary, text_table
from fairfront.models.learners.crossfit import refuse_counts
from fairfront.text import counted, listing, number, round_down

_MISCALIBRATED = "But the scores are badly calibrated, which affects the bound: see the warning."
_UNTESTED = (
    "The approval ratio is low, and has not been tested: an audit judges gaps in scores. "
    "To test it, run {solve_policy} with {Around} and {least}."
)
_LOW_RATIO = 0.8  # the four-fifths rule of thumb

N_FOLDS = 5  # for cross-fitting the corrections


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Whether a group-blind correction disqualifies given scores on held-out rows.

    Print it for a summary. It holds no person's row.

    Attributes
    ----------
    verdict : Verdict
        Its code is "disqualified_at_every_gamma" or "disqualified"; or, where that is not shown,
        "too_costly", "no_correction" or "no_gap_shown".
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
    has_gap: bool  # whether the given scores' gap differs from zero, by the audit's test
    calibrated: bool  # whether the scores were first turned into probabilities
    miscalibrated: bool  # whether they, or those probabilities, miss the real rates badly
    many_features: bool  # whether the search had few rows for each feature
    training: GroupCounts  # the rows that the corrections were fitted to

    @property
    def disqualified(self) -> bool | None:
        """Whether the bound exceeds ``gamma``; None without one. False means only "not shown"."""
        if self.gamma is None:
            return None
        # A gain at no cost disqualifies even at γ = ∞.
        return self.gamma_lower_bound > self.gamma or math.isinf(self.gamma_lower_bound)

    @property
    def verdict(self) -> Verdict:
        code, *sentences = _finding(self)
        ratio = approval_ratio(prominent(self.evaluation)).value
        figures = {"gamma": self.gamma, "gamma_lower_bound": self.gamma_lower_bound}
        figures |= {"gap_before": self.evaluation.imbalance, "approval_ratio": ratio}
        if (change := self.before_after) is not None:
            figures["gap_after"] = change.after.imbalance
            figures |= zip(
                ("cost", "cost_low", "cost_high"), change.loss_change.triple, strict=True
            )
        if self.miscalibrated:
            sentences.append(_MISCALIBRATED)
        if ratio < _LOW_RATIO:
            sentences.append(Message(_UNTESTED, least=Option("min_ratio", _LOW_RATIO)))
        return Verdict(code, figures, tuple(sentences))

    @property
    def by_group(self) -> pd.DataFrame:
        """Each group's scores and decisions. The column ``scores`` is "before" or "after"."""
        if self.before_after is not None:
            return self.before_after.by_group
        table = self.evaluation.by_group
        return table.assign(scores="before")[["scores", *table.columns]]

    def __repr__(self) -> str:
        return self.describe(str)

    def describe(self, wording: Wording = str, verbose: bool = False) -> str:
        """The verdict, a table and the warnings; if ``verbose``, the method and every note too."""
        given, change, gaps = self.evaluation, self.before_after, self.evaluation.gaps
        lines = [
            f"Audit{'' if self.n_folds else ' on validation rows'}: {opening(gaps)}",
            worst_off(given),
            *self.verdict.sentences,
        ]
        method = f"Method: {method_title(given.loss_function, gaps)}. {GAMMA} {eta_line(gaps)}"
        details, sides = [INTERVALS, _search_line(self), method], [given]
        if change is not None:
            effect = change.effect_words(f"The correction {self.chosen!r}")
            lines.append(f"{effect} {change.cost_words()}")
            details.insert(0, f"The change in loss is {bracket(change.loss_change, '+.2g')}.")
            sides.append(change.after)
        return summary(lines, _rate_table(sides, verbose), details, self.notes, wording, verbose)


def _rate_table(sides: list[Evaluation], verbose: bool) -> str:
    """Each group's rates of decisions, with arrows from the given scores to any alternative."""
    counts = sides[0].gaps.counts
    shown = [name for name in RATE_WORDS if verbose or name != "bad_rate"]
    rows = (
        [
            group_name(group, counts.titles, brief=True),
            f"{counts.group_rows[g]:,.0f}",
            *(
                " -> ".join(number(s.by_group[name].iloc[g], ".1%") for s in sides)
                for name in shown
            ),
        ]
        for g, group in enumerate(counts.groups)
    )
    return text_table(["group", "rows", *map(RATE_WORDS.__getitem__, shown)], rows, verbose)


def _finds(audit: Audit) -> bool:
    """Whether the scores are disqualified: at the γ that was asked about, or else at some γ."""
    return audit.gamma_lower_bound > 0 if audit.gamma is None else bool(audit.disqualified)


def _finding(audit: Audit) -> tuple[str, str, str]:
    """The verdict's code, its finding and its reason."""
    bound, gamma = audit.gamma_lower_bound, audit.gamma
    at = "" if gamma is None else f" at γ = {gamma:.4g}"
    rows = "held-out" if audit.n_folds else "validation"
    narrows = f"On {rows} rows a group-blind correction narrows the gap"
    if math.isinf(bound):
        finding = f"Verdict: disqualified{at and at + ', and'} at every γ."
        return "disqualified_at_every_gamma", finding, f"{narrows} at no cost in accuracy."
    span = f"every γ below {round_down(bound):.3g}" if bound else ""
    if _finds(audit):
        finding = f"Verdict: disqualified{at and at + ', and'} at {span}."
        return "disqualified", finding, f"{narrows} cheaply enough."
    if bound > 0:
        code, why = "too_costly", f"The evidence disqualifies the scores only at {span}"
    elif audit.has_gap:
        code, why = "no_correction", "There is a gap, but no correction was shown to narrow it"
    else:
        code, why = "no_gap_shown", "These rows cannot tell the gap from zero, by the audit's test"
    remedy = "fewer features" if audit.many_features else "a wider search"
    if small_cell_notes(audit.evaluation.gaps) and audit.evaluation.gaps.n_groups > 2:
        remedy = "merging the small groups"
    finding = f"Verdict: not shown to be disqualified{at}, which does not clear the scores."
    return code, finding, f"{why}; more rows or {remedy} might show more."


def _search_line(audit: Audit) -> Message:
    """The summary's line on which corrections were tried, and on which rows."""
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
        "{barred} The verdict is a statistical test at about the 5% level, not a legal finding. "
        "It assumes rows that the model was not trained on, drawn from everyone it scores.",
        width=counted(len(audit.searched), "column"),
        searched=list(audit.searched),
        barred=barred,
    )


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
    min_group_size: float = MIN_GROUP_SIZE,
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
    A : shape (n,) or (n, k), GroupProbabilities or Attributes
        A column of ``X`` is excluded if it has the name of a column of ``A``, or is a copy of
        the group, exactly or nearly.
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
    min_group_size : float
        A group with fewer rows among those whom the notion compares is shown, and named in a
        warning, but sets no verdict.

    The other parameters are those of :func:`evaluate`, but 0/1 loss is refused.

    Raises
    ------
    InputError
        Also if no two groups are large enough; if the rows are a table of counts; if a finding
        would rest on 0/1 decisions or on bad calibration alone; if a column that is not
        excluded is a copy of ``y``; or if the scores rank the outcome backwards: the 95% interval
        of their AUC lies wholly under 0.5.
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
    least = read_group_size(min_group_size)
    table = as_features(X)
    others = people_inputs(A, y, sample_weight)
    others |= {"X": X if hasattr(X, "shape") else table}
    given = read_scores(scores, "scores", others, points=calibrate)
    with threads_over_parts():
        search = _read_columns(X, A, y, exclude, sample_weight, pos_label)
        gaps = Gaps.checked(notion, search.sample.counts, least)
        if validation is None and sample_weight is not None:
            block = Block.stack(*search.sample.blocks())
            seen = Matrix.join([block.X, Matrix.of(given[block.index, None])])
            refuse_counts(replace(block, X=seen), "An audit")
        folds = make_folds(search.sample, gaps.cohorts, N_FOLDS, seed)
        calibration = None
        if calibrate:
            people = gather(search.sample)
            given, calibration = calibrate_scores(given, people, folds[people.index])
        probabilities = given[:, 0] if calibrate else given
        corrector = Corrector(search.sample, probabilities, folds, gaps, chosen, search.fixed)
        _refuse_infinite(chosen, corrector.given, corrector.block)
        if validation is None:
            trial, given = Trial.cross_fitted(corrector), given[corrector.block.index]
            shift_notes = []
        else:
            rows = read_validation(validation, (X, y, sample_weight), gaps, scored=True)
            with on_validation(rows.notes):
                large = Gaps.checked(notion, rows.gaps.counts, least).only(gaps.groups)
                rows = replace(rows, gaps=large if large.groups else rows.gaps)
            trial = _on_validation(corrector, calibration, rows, search.notes)
            given, error = trial.given, trial.calibration_error
            shift_notes = cautions.shifted(error, trial.gaps) if calibration else []
        incumbent = HeldOut.renumbered(trial.people, trial.gaps).incumbent(
            given, chosen, rule, least
        )
        # Every correction would win by undoing the mistake, and the gap would name the wrong group.
        for fault in backwards(incumbent.evaluation):
            raise InputError(fault)
        candidates, has_gap = trial.judge()
        bounds = candidates["gamma_lower_bound"].to_numpy()
        # Several bounds can be infinite. The candidate that leaves the least gap is then the best.
        best = int(np.lexsort((candidates["imbalance"].abs(), -bounds))[0])
        alternative = _alternative(corrector, best, calibration) if bounds[best] > 0 else None
    scale_notes = cautions.calibration_notes(calibration, trial.calibration_error, trial.gaps)
    if alternative is None:
        change = None
        notes = [*incumbent.evaluation.notes, *small_cell_notes(trial.gaps)]
        notes += [cautions.NO_ALTERNATIVE] if bounds[best] > 0 else []
    else:
        change = incumbent.against(trial.held_out[best], trial.comparison(best))
        notes = [*unmoved_decisions(change), *change.notes]
    notes += [*left_out(trial.gaps), *search.notes, *shift_notes]
    result = Audit(
        gamma=gamma,
        gamma_lower_bound=float(bounds[best]),
        alternative=alternative,
        chosen=None if alternative is None else RECIPES[best].name,
        candidates=candidates,
        evaluation=incumbent.evaluation,
        before_after=change,
        searched=search.searched,
        excluded=search.excluded,
        n_folds=N_FOLDS if validation is None else 0,
        seed=int(seed),
        notes=(*scale_notes, *notes),
        has_gap=has_gap,
        calibrated=calibration is not None,
        miscalibrated=any(note.level == "warning" for note in scale_notes + shift_notes),
        many_features=search.many_features,
        training=gaps.counts,
    )
    if _finds(result) and not calibrate:
        options: dict[str, Any] = {"validation": validation, "exclude": exclude, "seed": seed}
        options |= {"loss": loss, "notion": notion, "min_group_size": least}
        options |= {"sample_weight": sample_weight, "pos_label": pos_label}
        calibrated = partial(audit, scores, X, A, y, gamma, calibrate=True, **options)
        _refuse_finding_of_scale(trial, calibrated)
    return result


class _Search(NamedTuple):
    """The columns that corrections may read. ``fixed`` features must keep the coefficient 0."""

    sample: Sample
    fixed: list[int]
    searched: tuple[str, ...]
    excluded: tuple[str, ...]
    many_features: bool
    notes: list[Note]


def _read_columns(X: Any, A: Any, y: Any, exclude: object, weight: Any, pos_label: Any) -> _Search:
    """Read ``X`` without the columns that the user excluded or that hold the group."""
    table = as_features(X)
    names, named = column_roles.names_of(table), isinstance(table, pd.DataFrame)

    def read(barred: set[int]) -> tuple[Sample, list[int]]:
        """The sample, and the place in ``X`` of each of its columns."""
        # A table's columns are found by name, so the barred ones need be neither valid nor present
        # later. An array must keep its width, so they stay with coefficient 0.
        places = [k for k in range(len(names)) if not (named and k in barred)]
        columns = table.set_axis(names, axis=1).iloc[:, places] if named and barred else X
        return encode_sample(columns, A, y, weight, pos_label), places

    asked = set(column_roles.excluded_positions(exclude, names))
    titles = Titles.of(A, None).groups
    of_group = {k for title in titles for k in column_roles.columns_named(title, names)}
    of_group.update(attribute_columns(table, A))
    sample, places = read(asked | of_group)
    copies = copied_columns(sample)
    of_label, recoded = ([places[k] for k in columns] for columns in copies)
    of_group.update(recoded)
    if named and recoded:
        sample, places = read(asked | of_group)
    barred = sorted(asked | of_group)
    allowed = [k for k in range(len(names)) if k not in barred]
    if leaks := [names[k] for k in of_label if k in allowed]:
        also = f" The same goes for {listing(leaks[1:])}." if leaks[1:] else ""
        text = (
            "Column {name!r} of {X} is a copy of the label, or nearly, and a correction that "
            "reads the outcome beats any model. Drop it, or pass {exclude}.{also}"
        )
        raise InputError(text, name=leaks[0], exclude=Option("exclude", leaks[0]), also=also)
    widths = {c.name: len(c.features) for c in sample.encoder.columns}
    crowded = cautions.many_features({names[k]: widths[names[k]] for k in allowed}, sample.counts)
    notes = [*crowded, *cautions.estimated_groups(A), *sample.notes]
    if unasked := [names[k] for k in sorted(of_group - asked)]:
        text = "{X} holds the group, as {columns}. Corrections may not read it."
        notes.insert(0, Note("group_excluded", text, columns=unasked))
    searched, excluded = (tuple(names[k] for k in which) for which in (allowed, barred))
    return _Search(sample, [] if named else barred, searched, excluded, bool(crowded), notes)


def _refuse_infinite(loss: Loss, scores: Floats, people: Block) -> None:
    for fault in cautions.infinite_loss(row_losses(loss, scores, people).sum()):
        raise InputError(fault)


def _refuse_finding_of_scale(trial: Trial, calibrated: Callable[[], Audit]) -> None:
    """Refuse a finding that rescaling gives, without changing anyone's rank or decision.

    Real bias also spoils calibration, so the finding stands if the ``calibrated`` audit agrees.
    """
    if np.isin(trial.given, (0, 1)).all():
        raise InputError(
            "The scores are all 0 or 1, and merely softening such decisions would disqualify them. "
            "Audit the probabilities behind them, pass {calibrate}, or measure them with evaluate.",
            calibrate=CALIBRATE,
        )
    if cautions.uncalibrated(trial.calibration_error, trial.gaps) and not _finds(calibrated()):
        raise InputError(
            "The scores miss the real rate of the positive outcome by about {error:.2f}, and that "
            "alone would disqualify them. Pass {calibrate}, to judge how they rank people.",
            error=trial.calibration_error,
            calibrate=CALIBRATE,
        )


def _on_validation(
    corrector: Corrector, calibration: Calibration | None, rows: HeldOut, notes: list[Note]
) -> Trial:
    """Fit each candidate on all training rows, and score the validation rows. Adds to ``notes``."""
    people, loss = rows.people, corrector.loss
    models = [corrector.model(correction, calibration) for correction in corrector.fit(None)]
    with on_validation(notes):
        scores = np.array([m.predict_score(rows.X, scores=rows.scores) for m in models])
        given = read_scores(rows.scores, "scores", {}, points=calibration is not None)[people.index]
        given, scores = calibration(given) if calibration else given, scores[:, people.index]
        _refuse_infinite(loss, given, people)
    notes += rows.notes
    gaps = rows.gaps.oriented(rows.gaps.averaging @ (given @ people.cells))
    return Trial(people, given, scores, scores[:, None], gaps, loss)


def _alternative(corrector: Corrector, k: int, scale: Calibration | None) -> CorrectedModel | None:
    """Candidate ``k`` fitted on all rows, provided that it too has the smaller absolute gap."""
    (correction,) = corrector.fit(None, RECIPES[k : k + 1])
    gaps = corrector.gaps
    before, after = (
        abs(gaps.imbalance(corrector.members @ scores / gaps.share))
        for scores in (corrector.given, correction.scores)
    )
    return corrector.model(correction, scale) if after < before - ZERO else None
