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
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fairfront.data import column_roles
from fairfront.data.cohorts import GroupCounts
from fairfront.data.column_checks import protected_notes
from fairfront.data.containers import as_features
from fairfront.data.groups import Titles, attribute_columns
from fairfront.data.passes import threads_over_parts
from fairfront.data.sample import Block, Sample, copied_columns, encode_sample
from fairfront.data.sampling import check_seed, make_folds
from fairfront.errors import InputError, Message, Note, Option, Wording
from fairfront.evaluation import cautions
from fairfront.evaluation.before_after import BeforeAfter, effect, unmoved_decisions, worst_off
from fairfront.evaluation.correction import RECIPES, Corrector, Trial
from fairfront.evaluation.correction_model import CorrectedModel
from fairfront.evaluation.evaluate import Evaluation, backwards, prominent
from fairfront.evaluation.grouping import left_out, read_group_size
from fairfront.evaluation.held_out import HeldOut, on_validation, read_validation
from fairfront.evaluation.scores import people_inputs, read_scores
from fairfront.evaluation.tables import INTERVALS, RATE_COLUMNS, group_table, method_line
from fairfront.frontier.rule import read_gamma
from fairfront.linalg.matrix import Floats, Matrix
from fairfront.metrics.calibration import CALIBRATE, check_calibrate
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import MIN_GROUP_SIZE, Gaps, opening, small_cell_notes
from fairfront.metrics.intervals import bracket, estimation_notes
from fairfront.metrics.losses import Loss, read_loss
from fairfront.metrics.verdict import Verdict, introduced, summary
from fairfront.models.learners.crossfit import refuse_counts
from fairfront.text import counted, listing, round_down

N_FOLDS = 5  # for cross-fitting the corrections
_LOW_RATIO = 0.8  # the four-fifths rule of thumb
_GROUPS_SHOWN = 4  # in a summary that is not verbose
# A handful of features is not worth thinning, however few rows.
_ROWS_PER_FEATURE, _FEW_FEATURES = 100, 20

_MISCALIBRATED = "But the scores are badly calibrated, which affects the bound: see the warning."
_UNTESTED = (
    "The low approval ratio has not been tested: an audit judges scores. "
    "To test it, run {solve_policy} with {Around}, {least} and {rate}."
)
_SHIFTED = (
    "Calibrated on the training rows, the scores miss the real rate of the positive outcome "
    "in {validation} by about {error:.2f}. Check that both use one scale. If they do, the "
    "people or the score have changed, and the figures and the verdict reflect that too."
)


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
        ratio = prominent(self.evaluation).least_ratio.value
        figures = {"gamma": self.gamma, "gamma_lower_bound": self.gamma_lower_bound}
        figures |= {"gap_before": self.evaluation.imbalance, "approval_ratio": ratio}
        if (change := self.before_after) is not None:
            figures["gap_after"] = change.after.imbalance
            figures["cost"], figures["cost_low"], figures["cost_high"] = change.loss_change.triple
        if self.miscalibrated:
            sentences.append(_MISCALIBRATED)
        if ratio < _LOW_RATIO:
            rate = Option("approval_rate", float(f"{self.evaluation.approvals.total.sum():.3g}"))
            sentences.append(Message(_UNTESTED, least=Option("min_ratio", _LOW_RATIO), rate=rate))
        return Verdict(code, figures, tuple(sentences))

    @property
    def by_group(self) -> pd.DataFrame:
        """Each group's scores and decisions. The column ``scores`` is "before" or "after"."""
        if self.before_after is not None:
            return self.before_after.by_group
        table = self.evaluation.by_group
        return table.assign(scores="before")[["scores", *table.columns]]

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, wording: Wording = str, verbose: bool = False) -> str:
        """The verdict, a table and the warnings; if ``verbose``, the method and every note too."""
        given, change, gaps = self.evaluation, self.before_after, self.evaluation.gaps
        who = introduced(opening(gaps), worst_off(given), wording, verbose)
        lines = [self.verdict.paragraph(wording), who]
        method = method_line(given.loss_function, gaps, "absolute")
        details, sides = [INTERVALS, _search_line(self), method], [given.by_group]
        if change is not None:
            name = f"The correction {self.chosen!r}"
            does = change.effect_words(name) if verbose else f"{name} {effect(given, change.after)}"
            lines.append(f"{does} {change.cost_words()}")
            details.insert(0, f"The change in loss is {bracket(change.loss_change, '+.2g')}.")
            sides.append(change.after.by_group)
        columns = {k: v for k, v in RATE_COLUMNS.items() if verbose or k != "bad_rate"}
        table = group_table(sides, prominent(given).parity, columns, verbose, _GROUPS_SHOWN)
        return summary(lines, table, details, self.notes, wording, verbose)


def _finds(audit: Audit) -> bool:
    """Whether the scores are disqualified: at the γ that was asked about, or else at some γ."""
    return audit.gamma_lower_bound > 0 if audit.gamma is None else bool(audit.disqualified)


def _finding(audit: Audit) -> tuple[str, str, str]:
    """The verdict's code, its finding and its reason."""
    bound, gamma = audit.gamma_lower_bound, audit.gamma
    at = "" if gamma is None else f" at γ = {gamma:.4g}"
    rows = "held-out" if audit.n_folds else f"{audit.evaluation.gaps.counts.n_rows:,} validation"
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
    why += "" if audit.n_folds else ", on validation rows"
    return code, finding, f"{why}; more rows or {remedy} might show more."


def _search_line(audit: Audit) -> Message:
    """The summary's line on which corrections were tried, and on which rows."""
    how = f"cross-fitted on {audit.n_folds} folds with seed {audit.seed}"
    if not audit.n_folds:
        how = f"fitted on {audit.training.rows.sum():,.0f} other rows"
        if audit.chosen:
            how += ". The validation rows chose among them, which the verdict allows for"
    columns = counted(len(audit.searched), "column") + " of {X}"
    columns += " ({searched:4})" if audit.searched else ""
    how += ". Excluded: {excluded}" if audit.excluded else ""
    text = (
        f"Searched: {len(audit.candidates)} corrections to the score's log-odds, linear in those "
        f"log-odds and {columns}, {how}. The verdict is a statistical test at about the 5% level, "
        "not a legal finding. It assumes rows that the model was not trained on, drawn from "
        "everyone it scores."
    )
    return Message(text, searched=list(audit.searched), excluded=list(audit.excluded))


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
        raise InputError("0/1 loss has no anchored scaling, so no audit. Use loss='squared'.")
    check_seed(seed)
    check_calibrate(calibrate)
    least = read_group_size(min_group_size)
    table = as_features(X)  # refuses a Dask collection
    inputs = people_inputs(A, y, sample_weight) | {"X": X if hasattr(X, "shape") else table}
    given = read_scores(scores, "scores", inputs, points=calibrate)
    with threads_over_parts():
        columns = _read_columns(X, A, y, exclude, sample_weight, pos_label)
        gaps, rows = Gaps.checked(notion, columns.sample.counts, least), None
        if validation is not None:
            rows = _validation_rows(validation, (X, y, sample_weight), gaps, least)
        elif sample_weight is not None:
            _refuse_counts(columns.sample, given)
        job = _Job(given, columns, gaps, rows, gamma, chosen, rule, least, int(seed))
        return job.run(calibrate)


def _validation_rows(
    given: object, training: tuple[Any, Any, Any], gaps: Gaps, least: float
) -> HeldOut:
    """Read the validation rows. Their gaps are between the groups that are large in both sets."""
    rows = read_validation(given, training, gaps, scored=True)
    with on_validation(rows.notes):
        large = Gaps.checked(gaps.notion, rows.gaps.counts, least).only(gaps.groups)
    return replace(rows, gaps=large) if large.groups else rows


def _refuse_counts(sample: Sample, scores: Floats) -> None:
    block = Block.stack(*sample.blocks())
    seen = Matrix.join([block.X, Matrix.of(scores[block.index, None])])
    refuse_counts(replace(block, X=seen), "An audit")


class _Columns(NamedTuple):
    """The columns that corrections may read. ``fixed`` features must keep the coefficient 0."""

    sample: Sample
    fixed: list[int]
    searched: tuple[str, ...]
    excluded: tuple[str, ...]
    many_features: bool
    notes: list[Note]


def _read_columns(X: Any, A: Any, y: Any, exclude: object, weight: Any, pos_label: Any) -> _Columns:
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
    crowded = _many_features({names[k]: widths[names[k]] for k in allowed}, sample.counts)
    notes = [*crowded, *estimation_notes(sample.counts.attributes), *sample.notes]
    notes += protected_notes(names[k] for k in allowed)
    if unasked := [names[k] for k in sorted(of_group - asked)]:
        text = "{X} holds the group, as {columns}. Corrections may not read it."
        notes.insert(0, Note("group_excluded", text, columns=unasked))
    searched, excluded = (tuple(names[k] for k in which) for which in (allowed, barred))
    return _Columns(sample, [] if named else barred, searched, excluded, bool(crowded), notes)


def _many_features(widths: dict[str, int], counts: GroupCounts) -> list[Note]:
    """A note if there are few rows for each feature. ``widths`` counts each column's features."""
    count, n_rows = sum(widths.values()), round(counts.rows.sum())
    if count <= max(_FEW_FEATURES, n_rows / _ROWS_PER_FEATURE):
        return []
    widest = max(widths, key=widths.__getitem__)
    source = ", {width:,} of them from {column!r}" if widths[widest] > 2 else ""
    text = (
        "The search has many features for its rows: {features:,} once encoded" + source + ", for "
        "{rows:,} rows. Each adds noise to the corrections, which can hide a finding. Merge "
        "rare levels, or bar the columns that are unlikely to matter with {exclude}."
    )
    fields = {"features": count, "rows": n_rows, "column": widest, "width": widths[widest]}
    return [Note.warning("many_features", text, **fields)]


@dataclass(frozen=True)
class _Job:
    """An audit's checked inputs. ``scores`` has an entry for each row of the input."""

    scores: Floats
    columns: _Columns
    gaps: Gaps
    validation: HeldOut | None
    gamma: float | None
    loss: Loss
    rule: DecisionRule
    min_group_size: float
    seed: int

    def run(self, calibrate: bool) -> Audit:
        """Fit the corrections, and judge them on held-out rows."""
        sample, fixed, rows = self.columns.sample, self.columns.fixed, self.validation
        folds = make_folds(sample, self.gaps.cohorts, N_FOLDS, self.seed)
        corrector = Corrector(sample, self.scores, folds, self.gaps, self.loss, fixed, calibrate)
        trial = Trial.on_rows(corrector, rows) if rows else Trial.cross_fitted(corrector)
        result = self._judge(corrector, trial)
        if calibrate or not _finds(result):
            return result
        # Rescaling alone can give a finding, without changing anyone's rank or decision.
        if not result.evaluation.graded:
            raise InputError(
                "The scores are all 0 or 1, and merely softening such decisions would disqualify "
                "them. Audit the probabilities behind them, pass {calibrate}, or measure them with "
                "evaluate.",
                calibrate=CALIBRATE,
            )
        # Real bias also spoils calibration, so the finding stands if a calibrated audit agrees.
        if result.miscalibrated and not _finds(self.run(calibrate=True)):
            text = (
                "The scores miss the real rate of the positive outcome by about {error:.2f}, and "
                "that alone would disqualify them. Pass {calibrate}, to judge how they rank people."
            )
            raise InputError(text, error=trial.calibration_error, calibrate=CALIBRATE)
        return result

    def _judge(self, corrector: Corrector, trial: Trial) -> Audit:
        rows, gaps, scale = self.validation, trial.gaps, corrector.calibration
        given = trial.given if rows else corrector.columns
        tested = HeldOut.renumbered(trial.people, gaps)
        incumbent = tested.incumbent(given, self.loss, self.rule, self.min_group_size)
        # Every correction would win by undoing the mistake, and the gap would name the wrong group.
        for fault in backwards(incumbent.evaluation):
            raise InputError(fault)
        candidates, has_gap = trial.judge()
        bounds = candidates["gamma_lower_bound"].to_numpy()
        # Several bounds can be infinite. The candidate that leaves the least gap is then the best.
        best = int(np.lexsort((candidates["imbalance"].abs(), -bounds))[0])
        change, notes = None, [*incumbent.evaluation.notes, *small_cell_notes(gaps)]
        alternative = corrector.alternative(RECIPES[best]) if bounds[best] > 0 else None
        if alternative:
            change = incumbent.against(trial.held_out[best], trial.comparison(best))
            notes = [*unmoved_decisions(change.before, change.after), *change.notes]
        elif bounds[best] > 0:
            text = "Fitted again on all rows, the best correction did not narrow the gap."
            notes.append(Note("no_alternative", f"{text} So none is given."))
        notes += [*left_out(gaps), *self.columns.notes, *(rows.notes if rows else ())]
        of_scale = cautions.calibration_notes(scale, trial.calibration_error, gaps)
        if rows and scale:
            of_scale += cautions.miscalibrated(_SHIFTED, trial.calibration_error, gaps)
        return Audit(
            gamma=self.gamma,
            gamma_lower_bound=float(bounds[best]),
            alternative=alternative,
            chosen=RECIPES[best].name if alternative else None,
            candidates=candidates,
            evaluation=incumbent.evaluation,
            before_after=change,
            searched=self.columns.searched,
            excluded=self.columns.excluded,
            n_folds=0 if rows else N_FOLDS,
            seed=self.seed,
            notes=(*of_scale, *notes),
            has_gap=has_gap,
            calibrated=scale is not None,
            miscalibrated=any(note.level == "warning" for note in of_scale),
            many_features=self.columns.many_features,
            training=self.gaps.counts,
        )
