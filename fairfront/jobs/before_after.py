"""What a change of scores does to decisions, and what the change in the gap hides."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse as sp
from scipy.special import logit

from fairfront.data.arrays import Floats
from fairfront.data.rows import LocalRows
from fairfront.data.sample import Block
from fairfront.data.scores import (
    gather,
    people_inputs,
    read_people,
    read_scores,
    scores_of,
    with_scores,
)
from fairfront.disqualification.held_out import PairedComparison
from fairfront.jobs.evaluate import measure, row_losses
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import Loss, SquaredLoss, read_loss, unscaled_scaling
from fairfront.measures.notions import ZERO, Gaps
from fairfront.measures.paired import paired_means
from fairfront.measures.ranking import ScoreDistribution, midranks
from fairfront.measures.uncertainty import Estimate, weighted_mean
from fairfront.messages import Note
from fairfront.results import cautions
from fairfront.results.details import details
from fairfront.results.evaluation import BeforeAfter, BeforeAfterDetails, Evaluation
from fairfront.results.summaries import small_cell_notes


def before_after(
    before: Any,
    after: Any,
    A: Any,
    y: Any,
    *,
    threshold: float | None = None,
    approval_rate: float | None = None,
    loss: str | Loss | None = None,
    notion: str = "equal_opportunity",
    sample_weight: Any = None,
    pos_label: Any = None,
) -> BeforeAfter:
    """Evaluate two score vectors for the same people, and note what the change hides.

    The options are those of ``evaluate``. With neither ``threshold`` nor ``approval_rate``, the
    share approved is the share of positives. The result holds no person's row.
    """
    rule, chosen = DecisionRule.read(threshold, approval_rate), read_loss(loss)
    given = people_inputs(A, y, sample_weight)
    old, new = read_scores(before, "before", given), read_scores(after, "after", given)
    sample = read_people(A, y, sample_weight, pos_label)
    gaps = Gaps.checked(notion, sample.census)
    notes = cautions.estimated_groups(A)
    change = Incumbent(gather(sample), old, gaps, chosen, rule, notes=notes).against(new)
    warnings = (
        *cautions.backwards(details(change.before).figures["auc"], gaps, "The scores before"),
        *cautions.backwards(details(change.after).figures["auc"], gaps, "The scores after"),
    )
    return replace(change, notes=(*warnings, *change.notes))


class Incumbent:
    """Scores to set others beside. Score vectors have one entry for each row of the input."""

    def __init__(
        self,
        people: Block,
        scores: Floats,
        gaps: Gaps,
        loss: Loss,
        rule: DecisionRule,
        *,
        orient: bool = True,
        notes: list[Note] | None = None,
    ) -> None:
        if not rule.decides:
            rule = DecisionRule(approval_rate=float(gaps.census.share[1::2].sum()))
        self._block = with_scores(people, scores)
        self._ranks = _percentiles(self._block)
        self._notes = small_cell_notes(gaps) + (notes or [])
        self.evaluation = measure(LocalRows([self._block]), gaps, loss, rule, orient=orient)

    def against(self, scores: Floats) -> BeforeAfter:
        before, old = self.evaluation, self._block
        gaps, loss, new = details(before).gaps, details(before).loss, with_scores(old, scores)
        after = measure(LocalRows([new]), gaps, loss, details(before).rule, orient=False)
        with np.errstate(invalid="ignore"):  # a log loss can be infinite on both sides
            extra = row_losses(loss, new) - row_losses(loss, old)
        rows = gaps.census.rows.reshape(-1, 2).sum(axis=1)
        notes = (
            *self._squeezed(after, new),
            *cautions.levelling_down(before, after),
            *cautions.proxy(_group_aucs(old, new), rows, gaps.census.groups),
            *(note.about("Before") for note in before.notes if note not in after.notes),
            *(note if note in before.notes else note.about("After") for note in after.notes),
            *self._notes,
        )
        cost = weighted_mean(old.weight, extra).times(loss.scale)
        return BeforeAfter(
            before, after, notes, BeforeAfterDetails(cost, _narrowed(gaps, old, new))
        )

    def _squeezed(self, after: Evaluation, new: Block) -> list[Note]:
        gaps, ranks = details(after).gaps, np.array([self._ranks, _percentiles(new)])
        old_gap, new_gap = (gaps.imbalance(gaps.averaging @ (row @ new.cells)) for row in ranks)
        products = (ranks - 0.5) * new.weight @ (ranks - 0.5).T
        spread = np.sqrt(products[0, 0] * products[1, 1])
        correlation = float(products[0, 1] / spread) if spread > 0 else 0.0
        return cautions.squeezed(self.evaluation, after, (old_gap, new_gap), correlation)


def _narrowed(gaps: Gaps, old: Block, new: Block) -> bool:
    """The audit's test of a gain. At no cost, any gain that it shows gives a positive bound."""
    members = sp.csr_array(gaps.members) @ old.cells.T.tocsr()
    means = paired_means(gaps, members, scores_of(old), scores_of(new))
    comparison = PairedComparison(gaps, means, Estimate.normal(0, 0))
    return comparison.gamma_lower_bound(unscaled_scaling(SquaredLoss(), gaps.eta), 1) > 0


def _percentiles(block: Block) -> Floats:
    place = np.unique(scores_of(block), return_inverse=True)[1]
    return midranks(np.bincount(place, block.weight).astype(np.float64))[place]


def _group_aucs(old: Block, new: Block) -> Floats:
    """How well the change tells each group from the rest, in either direction.

    A correction may be added to the scores or to their log-odds, so the clearer of the two counts.
    """
    scores = np.array([scores_of(old), scores_of(new)])
    best = np.full(old.cells.shape[1] // 2, 0.5)
    for scale in (scores, logit(np.clip(scores, ZERO, 1 - ZERO))):
        # Rounded, so that floating-point residue ranks nobody.
        distribution = ScoreDistribution.of(old, (scale[1] - scale[0]).round(6))
        sums = (
            (midranks(distribution.weights()) @ distribution.mass)[:-2].reshape(-1, 2).sum(axis=1)
        )
        share = distribution.mass.sum(axis=0)[:-2].reshape(-1, 2).sum(axis=1)
        # Mann and Whitney: the AUC follows from the group's mean rank among everyone.
        with np.errstate(divide="ignore", invalid="ignore"):
            best = np.fmax(best, 0.5 + np.abs(sums / share - 0.5) / (1 - share))
    return best
