"""Notes on one set of scores. Most functions give one note or none."""

import math

import numpy as np

from fairfront.data.numerals import outwards
from fairfront.errors import Note, Option
from fairfront.metrics.calibration import CALIBRATE, Calibration
from fairfront.metrics.decisions import BINS, Cut, ScoreDistribution
from fairfront.metrics.gaps import Gaps, is_flat

# These limits are conventions for when to speak up, not tests of significance.
_MISCALIBRATED = 0.15  # as a share of the labels' standard deviation
_MANY_TIED = 0.01  # share of the weight


def binned(labelled: bool) -> Note:
    """Say that the scores were ranked in bins. Only ``labelled`` rows have an AUC."""
    users = "the AUC and any {approval_rate}" if labelled else "{approval_rate}"
    text = f"The rows were not sorted. For {users}, scores in one of {{bins:,}} bins count as tied."
    return Note("binned_scores", text, bins=BINS)


def flat_scores(spread: float, gaps: Gaps) -> list[Note]:
    """Warn if the scores, whose standard deviation is ``spread``, are nearly constant."""
    if not is_flat(spread, gaps):
        return []
    text = (
        "The scores are nearly constant (standard deviation {spread:.2g}), so any gap in them "
        "is small. Decisions can still differ widely between groups."
    )
    return [Note.warning("flat_scores", text, spread=spread)]


def miscalibrated(text: str, error: float, gaps: Gaps, **fields: object) -> list[Note]:
    """Give this warning if a ``calibration_error`` is large."""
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
        text = (
            "{scores} miss the real rate of the positive outcome by about {error:.2f}, so any loss,"
            " gap or verdict reflects their scale. If they are points or ranks, use {calibrate}."
        )
        return miscalibrated(text, error, gaps, scores=scores, calibrate=CALIBRATE, **more)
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
    return [note, *miscalibrated(misfit, scale.error, gaps, scores=scores, **more)]


def infinite_loss(loss: float) -> list[Note]:
    text = (
        "The log loss is infinite, because a score of exactly 0 or 1 is wrong. "
        "Clip the scores, or use {squared}."
    )
    note = Note.warning("infinite_loss", text, squared=Option("loss", "squared"))
    return [] if math.isfinite(loss) else [note]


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
