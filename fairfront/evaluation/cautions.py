"""Notes on what a small gap in scores can hide. Most functions give one note or none."""

import math

import numpy as np

from fairfront.data.cohorts import GroupCounts
from fairfront.data.groups import group_name, split_groups
from fairfront.data.numerals import outwards
from fairfront.errors import Note, Option
from fairfront.linalg.matrix import Floats
from fairfront.metrics.calibration import CALIBRATE, Calibration
from fairfront.metrics.decisions import BINS, Cut, ScoreDistribution
from fairfront.metrics.gaps import SMALL_CELL, Gaps, is_flat
from fairfront.metrics.intervals import Estimate, bracket, estimation_notes

# These limits are conventions for when to speak up, not tests of significance.
_MISCALIBRATED = 0.15  # as a share of the labels' standard deviation
_PROXY = 0.8  # AUC
_MANY_TIED = 0.01  # share of the weight
# A handful of features is not worth thinning, however few rows.
_ROWS_PER_FEATURE, _FEW_FEATURES = 100, 20

BINNED = Note(
    "binned_scores",
    "The rows were not sorted: AUC and any {approval_rate} use {bins:,} bins of the scores, and "
    "count scores in one bin as tied.",
    bins=BINS,
)
BINNED_CUT = Note(
    "binned_scores",
    "The rows were not sorted: {approval_rate} counts scores in one of {bins:,} bins as tied.",
    bins=BINS,
)
NO_ALTERNATIVE = Note(
    "no_alternative",
    "Fitted again on all rows, the best correction did not narrow the gap, so none is given.",
)


def flat_scores(spread: float, gaps: Gaps) -> list[Note]:
    """Warn if the scores, whose standard deviation is ``spread``, are nearly constant."""
    if not is_flat(spread, gaps):
        return []
    text = (
        "The scores are nearly constant (standard deviation {spread:.2g}), so any gap in them "
        "is small. Decisions can still differ widely between groups."
    )
    return [Note.warning("flat_scores", text, spread=spread)]


def under_chance(auc: Estimate, gaps: Gaps, scores: str) -> list[Note]:
    """Warn if the AUC's whole interval lies under 0.5, as for a risk score of the other outcome.

    ``scores`` is what the sentence calls them.
    """
    if not auc.high < 0.5:
        return []
    text = (
        "{scores} rank the outcome backwards (AUC {shown}): they are lower for the positive "
        "label, {positive!r}, than for {negative!r}. If they predict {negative!r}, use 1 - score, "
        "or make that the positive label."
    )
    more = dict(zip(("negative", "positive"), gaps.counts.labels, strict=True), auc=auc.value)
    return [Note.warning("backwards", text, scores=scores, shown=bracket(auc, ".3f"), **more)]


def uncalibrated(
    error: float, gaps: Gaps, scores: str = "The scores", **more: object
) -> list[Note]:
    """Warn if given scores miss the real rates badly. ``error`` is a ``calibration_error``."""
    text = (
        "{scores} are badly calibrated: they miss the real rate of the positive outcome by about "
        "{error:.2f}. Their loss and gap, and any verdict, then reflect their scale as well as "
        "how they rank people. If they are points or ranks, use {calibrate}."
    )
    return _miscalibrated(text, error, gaps, scores=scores, calibrate=CALIBRATE, **more)


def shifted(error: float, gaps: Gaps) -> list[Note]:
    """Warn if the training rows' calibration misses the validation rows' rates by ``error``."""
    text = (
        "Calibrated on the training rows, the scores miss the real rate of the positive outcome "
        "in {validation} by about {error:.2f}. Check that both use one scale. If they do, the "
        "people or the score have changed, and the figures and the verdict reflect that too."
    )
    return _miscalibrated(text, error, gaps, validation=Option("validation"))


def _miscalibrated(text: str, error: float, gaps: Gaps, **fields: object) -> list[Note]:
    rate = gaps.counts.base_rate
    bad = error > _MISCALIBRATED * math.sqrt(rate * (1 - rate))
    return [Note.warning("uncalibrated", text, error=error, **fields)] if bad else []


def calibration_notes(
    scale: Calibration | None, error: float, gaps: Gaps, scores: str = "The scores", **more: object
) -> list[Note]:
    """Say how points became probabilities, and warn if no monotone map fits them.

    Without a ``scale`` the scores were given as probabilities, and ``error`` is what they miss by.
    """
    if scale is None:
        return uncalibrated(error, gaps, scores, **more)
    text = (
        "{scores} were calibrated: a higher score means a {direction} chance of the positive "
        "label, {positive!r}, from {first:.1%} at {least:g} to {last:.1%} at {most:g}. Gaps, "
        "losses and thresholds are in those probabilities."
    )
    (least, most), positive = outwards(*scale.points[[0, -1]]), gaps.counts.labels[1]
    first, last = scale(scale.points[[0, -1]])
    fields = {"least": least, "most": most, "first": first, "last": last, "positive": positive}
    direction = "higher" if scale.rising else "lower"
    misfit = (
        "{scores} still miss the real rate of the positive outcome by about {error:.2f} once "
        "calibrated, which can decide a verdict. The rate may not move one way with them: look "
        'for codes, such as 0 or 9999 for "no score", and judge those rows apart.'
    )
    note = Note("calibrated", text, scores=scores, direction=direction, **fields)
    return [note, *_miscalibrated(misfit, scale.error, gaps, scores=scores, **more)]


def capped_loss(wrong: int, rows: int) -> list[Note]:
    """Warn that ``wrong`` certain mistakes among ``rows`` were given a finite loss."""
    text = (
        "{rows:,} score(s) of exactly 0 or 1 were wrong, which would make the log loss infinite. "
        "In the loss, each counts as having given the outcome a chance of 1 in {odds:,}."
    )
    return [Note.warning("capped_loss", text, rows=wrong, odds=2 * rows)] if wrong else []


def infinite_loss(loss: float) -> list[Note]:
    text = (
        "The log loss is infinite, because a score of exactly 0 or 1 is wrong. "
        "Clip the scores, or use {squared}."
    )
    note = Note.warning("infinite_loss", text, squared=Option("loss", "squared"))
    return [] if math.isfinite(loss) else [note]


def estimated_groups(A: object) -> list[Note]:
    return estimation_notes(split_groups(A)[1])


def ties(cut: Cut, distribution: ScoreDistribution) -> list[Note]:
    """Say so if many people have exactly the score at which approval starts."""
    if cut.tied in (0, 1):
        return []
    k = int(np.searchsorted(distribution.levels, cut.score))
    share = distribution.weights()[k]
    # A level's squared weight equals its sum of squares only if it holds a single row.
    alone = share**2 < (1 + 1e-9) * distribution.square[[k], -2:].sum()
    if alone or share < _MANY_TIED:
        return []
    text = (
        "{share:.1%} of people are tied at the cut, {cut:.4g}. Each counts as {tied:.3g} of an "
        "approval, as in a lottery among them."
    )
    return [Note("ties", text, share=share, cut=cut.score, tied=cut.tied)]


def proxy(aucs: Floats, gaps: Gaps) -> list[Note]:
    """Warn if the change in score reveals a group. ``aucs`` says how well, for each group."""
    rows, groups = gaps.counts.group_rows, gaps.counts.groups
    # Half of a small cell keeps the chance of reaching the limit by luck negligible.
    enough = np.minimum(rows, rows.sum() - rows) >= SMALL_CELL / 2
    aucs = np.where(enough, aucs, 0.5).round(9)
    if aucs.max() < _PROXY:
        return []
    text = (
        "The correction is a proxy for the group: the change in score alone tells {group} from "
        "the rest with AUC {auc:.2f}. Where using the group is barred, this may be too."
    )
    return [
        Note.warning(
            "proxy",
            text,
            group=group_name(groups[aucs.argmax()], gaps.counts.titles, brief=True),
            auc=aucs.max(),
        )
    ]


def many_features(widths: dict[str, int], counts: GroupCounts) -> list[Note]:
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
