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
from fairfront.data.rows import add
from fairfront.data.sample import Block
from fairfront.data.scores import order_of, scores_of
from fairfront.jobs.scored import People, Ranking, Scored
from fairfront.measures import decisions, uncertainty
from fairfront.measures.decisions import DecisionRule
from fairfront.measures.losses import Loss, read_loss, row_losses
from fairfront.measures.notions import Gaps, check_notion
from fairfront.measures.ranking import Cut, ScoreDistribution
from fairfront.measures.uncertainty import Moments, Z
from fairfront.results import cautions
from fairfront.results.evaluation import Evaluation, EvaluationDetails
from fairfront.results.summaries import small_cell_notes

RowLosses = Callable[[Loss, Floats, Block], Floats]
_MEAN_SCORES = {"mean_score": (0, 1), "mean_score_positives": (1,), "mean_score_negatives": (0,)}


def evaluate(
    scores: Any,
    A: Any,
    y: Any,
    *,
    calibrate: bool = False,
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
        Probabilities of the positive label, or 0/1 decisions. They may be on Dask.
    A : shape (n,) or (n, k), or GroupProbabilities
        Each row's group. Several columns give their intersections.
    y : shape (n,)
        Labels with two values.
    calibrate : bool
        Read the scores as points on any scale that rises or falls with the chance of the positive
        label, and map them to probabilities first. No row's loss or gap uses its own label for
        that. A ``threshold`` is then a probability.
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
    scored = People(A, y, sample_weight, pos_label).scored(scores, "scores", calibrate)
    gaps = Gaps.checked(notion, scored.census)
    _, sums, error = scored.totals(chosen)
    found = measure(scored, gaps.oriented(gaps.averaging @ sums), chosen, rule)
    notes = (
        # Not in measure: pooled folds of a model that knows nothing also fall under 0.5.
        *(cautions.backwards(found) or cautions.uncalibrated(error, gaps)),
        *cautions.calibrated(scored.calibration, gaps),
        *found.notes,
        *small_cell_notes(gaps),
        *cautions.estimated_groups(A),
        *([] if scored.rows.in_memory else [cautions.BINNED]),
    )
    return replace(found, notes=notes)


def measure(
    scored: Scored, gaps: Gaps, loss: Loss, rule: DecisionRule, each: RowLosses = row_losses
) -> Evaluation:
    """``gaps`` keeps its sign. Without a rule, only the summary speaks of approvals."""
    rows, rank = scored.rows, scored.rank
    scores, losses, square = rows.fold(partial(_sums, loss, each), add)
    distribution = ranked(scored)
    means = scores.means(gaps.members)
    figures = {
        "loss": losses.overall().times(loss.scale),
        "imbalance": uncertainty.imbalance(gaps, means),
        "auc": distribution.auc(),
    }
    columns = _score_columns(scores, distribution)
    if (rate := rule.or_usual(gaps.census).approval_rate) is not None:
        cut = distribution.cut(rate)
    else:
        # A given threshold needs no order, so it is exact even where the ranking is binned.
        cut, rank = Cut(rule.threshold or 0.0), np.asarray
    approvals = rows.fold(partial(_approvals, cut, rank), operator.add)
    if rule.decides:
        columns |= decisions.rates(approvals)
        columns["approval_ratio"], figures["approval_ratio"] = decisions.approval_ratios(approvals)
    spread = math.sqrt(max(square - scores.total.sum() ** 2, 0))
    found = (
        *cautions.flat_scores(spread, gaps),
        *cautions.infinite_loss(figures["loss"].value),
        *(cautions.ties(cut, distribution) if rule.decides else ()),
    )
    kept = EvaluationDetails(figures, gaps, loss, means.value, spread, rule, cut, approvals)
    return Evaluation(_table(gaps, scores, columns), found, kept)


def ranked(scored: Scored) -> ScoreDistribution:
    return scored.rows.fold(partial(_distribution, scored.rank), ScoreDistribution.__add__)


def _sums(loss: Loss, each: RowLosses, block: Block) -> tuple[Any, ...]:
    scores = scores_of(block)
    losses = Moments.of(block.cells, each(loss, scores, block))
    return Moments.of(block.cells, scores), losses, float(block.weight @ scores**2)


def _distribution(rank: Ranking, block: Block) -> ScoreDistribution:
    return ScoreDistribution.of(block, rank(order_of(block)))


def _approvals(cut: Cut, rank: Ranking, block: Block) -> Moments:
    return Moments.of(block.cells, cut.approvals(rank(order_of(block))))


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
        "rows": census.group_rows.round(6),
        "effective_rows": decisions.among(scores, (0, 1)).effective_rows.round(6),
        "share": share.sum(axis=1),
        "base_rate": share[:, 1] / share.sum(axis=1),
    }
    for name, (value, low, high) in columns.items():
        table |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(table, index=pd.Index(census.groups, name="group", tupleize_cols=False))
