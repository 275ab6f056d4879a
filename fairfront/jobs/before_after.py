"""What a change of scores does to decisions, and what the change in the gap hides."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.rows import LocalRows
from fairfront.data.sample import Block, Sample
from fairfront.data.scores import gather, order_of, read_people, read_scores, scores_of, with_scores
from fairfront.data.storing import storing
from fairfront.disqualification.held_out import PairedComparison
from fairfront.hypotheses.models import Model
from fairfront.jobs.evaluate import measure
from fairfront.jobs.scored import Scored
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import (
    Loss,
    SquaredLoss,
    capped_losses,
    read_loss,
    row_losses,
)
from fairfront.measures.notions import ZERO, Gaps
from fairfront.measures.paired import paired_means
from fairfront.measures.ranking import ScoreDistribution, midranks
from fairfront.measures.uncertainty import Estimate, weighted_mean
from fairfront.messages import Note
from fairfront.results import cautions
from fairfront.results.details import details
from fairfront.results.evaluation import BeforeAfter, BeforeAfterDetails, Evaluation
from fairfront.results.points import Setting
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
    old, new = read_scores(before, "before", {"y": y}), read_scores(after, "after", {"y": y})
    sample = read_people(A, y, sample_weight, pos_label)
    gaps, people = Gaps.checked(notion, sample.census), gather(sample)
    gaps = gaps.oriented(gaps.averaging @ (old[people.index] @ people.cells))
    change = Incumbent(people, old, gaps, chosen, rule).against(new)
    notes = (
        *cautions.backwards(change.before, "The scores before"),
        *cautions.backwards(change.after, "The scores after"),
        *change.notes,
        *cautions.estimated_groups(A),
    )
    return replace(change, notes=notes)


def lazy_evaluations(
    models: Sequence[Model], sample: Sample, setting: Setting, rule: DecisionRule
) -> list[Evaluation]:
    """Of the scores behind a frontier's figures, on training rows that are not in memory."""
    found = []
    with storing():
        mapped = models[0].inputs.features.transform_training(sample)
        for model in models:
            own = mapped.with_rows(mapped.rows.derive(partial(_scored_by, model)))
            assert own.cell_sums is not None
            gaps = setting.gaps.oriented(setting.gaps.averaging @ own.cell_sums[:, 0])
            found.append(measure(Scored.binned(own), gaps, setting.loss, rule))
    return found


def _scored_by(model: Model, block: Block) -> Block:
    return replace(block, X=Matrix.of(model.score_mapped(block.X)[:, None]))


class Incumbent:
    """Scores to set others beside. Score vectors have one entry for each row of the input."""

    def __init__(
        self, people: Block, scores: Floats, gaps: Gaps, loss: Loss, rule: DecisionRule
    ) -> None:
        self._block = with_scores(people, scores)
        self._ranks = _percentiles(self._block)
        self.evaluation = _measure(self._block, gaps, loss, rule.or_usual(gaps.census))

    def against(self, scores: Floats, paired: PairedComparison | None = None) -> BeforeAfter:
        """``paired`` supplies the gap's and the cost's intervals, if they allow for a fit."""
        before, old = self.evaluation, self._block
        gaps, loss, new = details(before).gaps, details(before).loss, with_scores(old, scores)
        after = _measure(new, gaps, loss, details(before).rule)
        if paired is None:
            paired = _paired(gaps, loss, old, new)
        else:
            details(after).figures["imbalance"] = paired.imbalance
        notes = (
            *self._squeezed(after, new),
            *cautions.levelling_down(before, after),
            *cautions.proxy(_group_aucs(old, new), gaps),
            *(note.about("Before") for note in before.notes if note not in after.notes),
            *(note if note in before.notes else note.about("After") for note in after.notes),
            *small_cell_notes(gaps),
        )
        # The audit's test of a gain. At no cost, any gain that it shows gives a positive bound.
        free, scaling = replace(paired, cost=Estimate.normal(0, 0)), SquaredLoss().scaling(gaps.eta)
        narrowed = free.gamma_lower_bound(scaling, 1) > 0
        kept = BeforeAfterDetails(paired.cost.times(loss.scale), narrowed)
        return BeforeAfter(before, after, notes, kept)

    def _squeezed(self, after: Evaluation, new: Block) -> list[Note]:
        gaps, ranks = details(after).gaps, np.array([self._ranks, _percentiles(new)])
        old_gap, new_gap = (gaps.imbalance(gaps.averaging @ (row @ new.cells)) for row in ranks)
        products = (ranks - 0.5) * new.weight @ (ranks - 0.5).T
        spread = np.sqrt(products[0, 0] * products[1, 1])
        correlation = float(products[0, 1] / spread) if spread > 0 else 0.0
        return cautions.squeezed(self.evaluation, after, (old_gap, new_gap), correlation)


def _measure(block: Block, gaps: Gaps, loss: Loss, rule: DecisionRule) -> Evaluation:
    """One certain mistake would make a log loss infinite, and hide every difference from it."""
    found = measure(Scored(LocalRows([block]), gaps.census), gaps, loss, rule, capped_losses)
    wrong = int(np.isinf(row_losses(loss, scores_of(block), block)).sum())
    return replace(found, notes=(*found.notes, *cautions.capped_loss(wrong, len(block.weight))))


def _paired(gaps: Gaps, loss: Loss, old: Block, new: Block) -> PairedComparison:
    first, second = scores_of(old), scores_of(new)
    extra = capped_losses(loss, second, old) - capped_losses(loss, first, old)
    means = paired_means(gaps, old.cells, first, second)
    return PairedComparison(gaps, means, weighted_mean(old.weight, extra))


def _percentiles(block: Block) -> Floats:
    place = np.unique(order_of(block), return_inverse=True)[1]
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
        by_cell = [midranks(distribution.weights()) @ distribution.mass, distribution.mass.sum(0)]
        sums, share = np.reshape(by_cell, (2, -1, 2)).sum(axis=2)[:, :-1]
        # Mann and Whitney: the AUC follows from the group's mean rank among everyone.
        with np.errstate(divide="ignore", invalid="ignore"):
            best = np.fmax(best, 0.5 + np.abs(sums / share - 0.5) / (1 - share))
    return best
