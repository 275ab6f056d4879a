"""Measure given scores: loss, gap, ranking and decisions, each with an interval."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.arrays import Floats
from fairfront.data.rows import LocalRows, Rows, add
from fairfront.data.sample import Block
from fairfront.data.scores import read_scored, scores_of
from fairfront.measures import decisions, uncertainty
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import Loss, read_loss, row_losses
from fairfront.measures.notions import Gaps, check_notion
from fairfront.measures.ranking import BINS, Bins, Cut, ScoreDistribution
from fairfront.measures.uncertainty import Moments, Z
from fairfront.messages import Note
from fairfront.results import cautions
from fairfront.results.evaluation import Evaluation, EvaluationDetails
from fairfront.results.summaries import small_cell_notes

Ranking = Callable[[Floats], Floats]  # scores as they are ranked: exactly, or in bins
_MEAN_SCORES = {"mean_score": (0, 1), "mean_score_positives": (1,), "mean_score_negatives": (0,)}


def evaluate(
    scores: Any,
    A: Any,
    y: Any,
    *,
    threshold: float | None = None,
    approval_rate: float | None = None,
    loss: str | Loss | None = None,
    notion: str = "equal_opportunity",
    sample_weight: Any = None,
    pos_label: Any = None,
) -> Evaluation:
    """Measure any model's scores, overall and in each group, with 95% intervals.

    Parameters
    ----------
    scores : shape (n,)
        Probabilities of the positive label, or 0/1 decisions.
    A : shape (n,) or (n, k), or GroupProbabilities
        Each row's group. Several columns give their intersections.
    y : shape (n,)
        Labels with two values.
    threshold : float, optional
        Also report decisions, approving every score of at least this.
    approval_rate : float, optional
        Or approve this share of the weight, from the highest score down. People tied at the cut
        each count as the same fraction of an approval, so the order of the rows does not matter.
        The intervals take the cut as fixed where it was found.
    loss : "squared", "log", "zero_one", SquaredLoss or LogLoss, optional
        Squared by default. "zero_one" is the mean of ``|score − y|``.
    notion : str
        "equal_opportunity", "predictive_equality", "equalized_odds" or "demographic_parity".
    sample_weight : shape (n,), optional
        In the figures a weight of 2 is the row twice, and 0 drops it. The intervals read weights
        as sampling weights: a row is one observation however heavy it is.
    pos_label : optional
        The positive label. Needed unless the labels are 0/1, −1/+1 or booleans.
    """
    rule, chosen = DecisionRule.read(threshold, approval_rate), read_loss(loss)
    check_notion(notion)
    sample = read_scored(scores, A, y, sample_weight, pos_label)
    gaps = Gaps.checked(notion, sample.census)
    rank: Ranking = np.asarray
    notes = small_cell_notes(gaps) + cautions.estimated_groups(A)
    if not sample.rows.in_memory:
        rank = Bins(float(sample.profile.low[0]), float(sample.profile.high[0]))
        text = (
            "The rows were not sorted: AUC and any {approval_rate} use {bins:,} bins of the "
            "scores, and count scores in one bin as tied."
        )
        notes.append(Note("binned_scores", text, bins=BINS))
    rows, sums = sample.rows, sample.cell_sums
    if sums is None:
        # Exact distributions grow with the rows: adding them by parts would take quadratic time.
        block = Block.stack(*sample.blocks())
        rows, sums = LocalRows([block]), scores_of(block) @ block.cells
    found = measure(rows, gaps.oriented(gaps.averaging @ sums.ravel()), chosen, rule, rank)
    # Not in measure: pooled folds of a model that knows nothing also fall under 0.5.
    return replace(found, notes=(*cautions.backwards(found), *found.notes, *notes))


def measure(
    rows: Rows[Block], gaps: Gaps, loss: Loss, rule: DecisionRule, rank: Ranking = np.asarray
) -> Evaluation:
    """Evaluate rows whose one feature is the score. ``gaps`` keeps its sign."""
    scores, losses, square = rows.fold(partial(_sums, loss), add)
    distribution = rows.fold(partial(_distribution, rank), operator.add)
    means = scores.means(gaps.members)
    figures = {
        "loss": losses.overall().times(loss.scale),
        "imbalance": uncertainty.imbalance(gaps, means),
        "auc": distribution.auc(),
    }
    columns = _score_columns(scores, distribution)
    cut = None if rule.threshold is None else Cut(rule.threshold)
    if rule.approval_rate is not None:
        cut = distribution.cut(rule.approval_rate)
    approvals = None
    if cut is not None:
        # A given threshold needs no order, so it is exact even where the ranking is binned.
        rounding = rank if rule.threshold is None else np.asarray
        approvals = rows.fold(partial(_approvals, cut, rounding), operator.add)
        columns |= decisions.rates(approvals)
        columns["approval_ratio"], figures["approval_ratio"] = decisions.approval_ratios(approvals)
    spread = math.sqrt(max(square - scores.total.sum() ** 2, 0))
    found = (
        *cautions.flat_scores(spread, gaps),
        *cautions.infinite_loss(figures["loss"].value),
        *cautions.ties(cut, distribution),
    )
    kept = EvaluationDetails(figures, gaps, loss, means.value, spread, rule, cut, approvals)
    return Evaluation(_table(gaps, scores, columns), found, kept)


def _sums(loss: Loss, block: Block) -> tuple[Any, ...]:
    scores = scores_of(block)
    losses = Moments.of(block.cells, row_losses(loss, scores, block))
    return Moments.of(block.cells, scores), losses, float(block.weight @ scores**2)


def _distribution(rank: Ranking, block: Block) -> ScoreDistribution:
    return ScoreDistribution.of(block, rank(scores_of(block)))


def _approvals(cut: Cut, rank: Ranking, block: Block) -> Moments:
    return Moments.of(block.cells, cut.approvals(rank(scores_of(block))))


def _score_columns(scores: Moments, distribution: ScoreDistribution) -> dict[str, Floats]:
    columns = {}
    for name, labels in _MEAN_SCORES.items():
        means = decisions.among(scores, labels)
        ends = np.clip([means.value - Z * means.se, means.value + Z * means.se], 0, 1)
        # Only an unbounded linear model can have a mean outside [0, 1].
        low, high = np.minimum(ends[0], means.value), np.maximum(ends[1], means.value)
        columns[name] = np.array([means.value, low, high])
    aucs = [distribution.auc(group).triple for group in range(len(scores.weight) // 2)]
    return columns | {"auc": np.array(aucs).T}


def _table(gaps: Gaps, scores: Moments, columns: dict[str, Floats]) -> pd.DataFrame:
    census = gaps.census
    share = census.share.reshape(-1, 2)
    table = {
        "rows": census.rows.reshape(-1, 2).sum(axis=1).round(6),
        "effective_rows": decisions.among(scores, (0, 1)).effective_rows.round(6),
        "share": share.sum(axis=1),
        "base_rate": share[:, 1] / share.sum(axis=1),
    }
    for name, (value, low, high) in columns.items():
        table |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(table, index=pd.Index(census.groups, name="group", tupleize_cols=False))
