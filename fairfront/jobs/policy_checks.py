"""Warnings that a policy's rows do not bear out what it was given: score, payoffs and terms."""

import numpy as np

from fairfront.data.sample import Block
from fairfront.data.scores import CALIBRATE
from fairfront.hypotheses.decisions.family import Applicants, Quota
from fairfront.measures.calibration import calibration_error, residual_sums
from fairfront.measures.notions import Gaps
from fairfront.measures.ranking import ScoreDistribution
from fairfront.messages import Note, Option
from fairfront.results import cautions
from fairfront.search.policy_cuts import Cutoff

# Enough rows to see any fault in a score that matters.
_ROWS = 50_000
_TIED = (
    "The next rows tie, and tied rows that do not all fit are all declined. Finer features break "
    "ties."
)


def of_score(rows: Applicants, name: str | None, gaps: Gaps) -> list[Note]:
    """Nothing else compares a given score with the labels, so a risk score would pass unseen."""
    if name is None:
        return []
    n = len(rows.weight)
    some = np.sort(np.random.default_rng(0).choice(n, min(n, _ROWS), replace=False))
    people = Block(rows.X, rows.cells, rows.weight, rows.positive, np.arange(n)).take(some)
    scores, total = rows.chance[some], people.weight.sum()
    auc = ScoreDistribution.of(people, scores).auc()
    if backwards := cautions.under_chance(auc, gaps, f"The scores in {name!r}"):
        return backwards
    error = calibration_error(residual_sums(scores, people.weight / total, people.positive / total))
    if not cautions.uncalibrated(error, gaps):
        return []
    text = (
        "The scores in {name!r} miss the real rate of the good outcome by about {error:.2f}, so "
        "the expected payoffs, and which approvals pay, are off too. {calibrate} corrects that."
    )
    fields = {"name": name, "error": error, "calibrate": CALIBRATE}
    return [Note.warning("uncalibrated", text, **fields)]


def of_payoffs(rows: Applicants) -> list[Note]:
    backwards = np.broadcast_to(rows.stakes.negative > rows.stakes.positive, rows.weight.shape)
    if (share := float(rows.weight @ backwards)) <= 0.5:
        return []
    text = (
        "For {share:.0%} of people, approving a bad outcome is worth more than approving a good "
        "one, so the rule favours the riskiest. Check {payoffs}, where a loss is a negative number."
    )
    return [Note.warning("payoffs_backwards", text, share=share, payoffs=Option("payoffs"))]


def of_ties(rows: Applicants, quota: Quota, cutoff: Cutoff) -> list[Note]:
    prices, rate, spending = cutoff
    if quota.is_short(rate, rows.weight):
        text = "Only {rate:.1%} of these rows are approved, though {option}. " + _TIED
        option = Option("approval_rate", quota.approval_rate)
        return [Note.warning("ties_at_cut", text, rate=rate, option=option)]
    if quota.budget and quota.is_unspent(prices, spending, rows.ledger[2]):
        text = "Only {spent:.1%} of the budget is spent, though more approvals would pay. " + _TIED
        return [Note.warning("ties_at_cut", text, spent=spending / quota.budget)]
    return []
