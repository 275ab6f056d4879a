"""Measure given scores: loss, gap, ranking and decisions, each with an interval."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairfront.data.cohorts import EVERYONE, POSITIVES, GroupCounts, group_index
from fairfront.data.groups import Group, group_name
from fairfront.data.passes import add
from fairfront.data.sample import Block
from fairfront.errors import Message, Note, paragraphs
from fairfront.evaluation import cautions
from fairfront.evaluation.scores import People, Ranking, Scored, order_of, scores_of
from fairfront.frontier.points import method_title
from fairfront.linalg.matrix import Floats
from fairfront.metrics.decisions import (
    Cut,
    DecisionRule,
    ScoreDistribution,
    approval_ratios,
    least_approved,
    rates,
)
from fairfront.metrics.gaps import (
    SMALL_CELL,
    ZERO,
    Gaps,
    among_whom,
    check_notion,
    eta_line,
    format_gap,
    opening,
    small_cell_notes,
)
from fairfront.metrics.intervals import Estimate, Moments, Z, bracket, imbalance
from fairfront.metrics.losses import Loss, read_loss, row_losses
from fairfront.text import number

_GROUPS_SHOWN = 8
INTERVALS = "Brackets hold 95% intervals for new people drawn as these were."
GAMMA = "γ is the rate at which accuracy is traded for a narrower gap; smaller is stricter."
RATE_WORDS = {
    "approval_rate": "approved",
    "true_positive_rate": "true positive rate",
    "false_positive_rate": "false positive rate",
    "bad_rate": "bad rate",
}

RowLosses = Callable[[Loss, Floats, Block], Floats]
_MEAN_SCORES = {"mean_score": (0, 1), "mean_score_positives": (1,), "mean_score_negatives": (0,)}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The loss, gap and decisions of one set of scores. Print it for a summary.

    Attributes
    ----------
    by_group : DataFrame
        A row for each group: ``rows``, ``effective_rows``, ``share``, ``base_rate``; then
        ``mean_score``, ``mean_score_positives``, ``mean_score_negatives`` and ``auc``; and with
        decisions ``approval_rate``, ``true_positive_rate``, ``false_positive_rate``, ``bad_rate``
        (the share of the approved who are negative) and ``approval_ratio`` (to the highest rate).
        From ``mean_score`` on, each has a 95% interval in ``<name>_low`` and ``<name>_high``.
        A share of nobody is NaN.
    notes : tuple of str
    """

    by_group: pd.DataFrame
    notes: tuple[Note, ...]
    # The rest is for the library's own use.
    figures: dict[str, Estimate]
    gaps: Gaps
    loss_function: Loss
    means: Floats  # of the scores, in the order of ``gaps``
    spread: float  # the scores' standard deviation
    rule: DecisionRule
    cut: Cut  # this and the approvals follow the usual rule, if none was given
    approvals: Moments

    @property
    def loss(self) -> float:
        return self.figures["loss"].value

    @property
    def imbalance(self) -> float:
        """The gap in mean score. With several gaps, the widest."""
        return self.figures["imbalance"].value

    @property
    def auc(self) -> float:
        return self.figures["auc"].value

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample. The summary names that cell."""
        return self.gaps.eta

    @property
    def lower_scored(self) -> Group:
        """The value of ``A`` on the lower side of the widest gap."""
        return self.gaps.cohorts[self.gaps.widest(self.means)[1]][0]

    @property
    def threshold(self) -> float | None:
        """The score at which approval starts, given or found. None without decisions."""
        return self.cut.score if self.rule.decides else None

    def to_frame(self) -> pd.DataFrame:
        """``value``, ``low`` and ``high`` of the loss, imbalance, AUC and least approval ratio."""
        rows = {name: e.triple for name, e in self.figures.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "low", "high"])

    def __repr__(self) -> str:
        figures, gaps = self.figures, self.gaps
        loss = bracket(figures["loss"], ".6g") if math.isfinite(self.loss) else "see the warning"
        lines = [
            opening(gaps),
            who(self),
            *(group_lines(self) if self.rule.decides else ()),
            f"Loss: {loss}. AUC: {bracket(figures['auc'], '.3f')}. {INTERVALS}",
            f"Method: {method_title(self.loss_function, gaps)}. {eta_line(gaps)}",
        ]
        return paragraphs(lines, self.notes)


def rule_words(rule: DecisionRule) -> str:
    """A decision rule as the start of a sentence."""
    if rule.approval_rate is None:
        return f"Approving scores of {rule.threshold:g} or more"
    return f"Approving the top {100 * rule.approval_rate:.3g}%"


def who(result: Evaluation) -> str:
    """Who is worse off: in approvals, and then in the scores that the notion compares."""
    gaps, gap, titles = result.gaps, result.figures["imbalance"], result.gaps.counts.titles
    rates = np.clip(result.approvals.means(gaps.counts.unmixed(EVERYONE)).value, 0, 1)
    sizes = gaps.counts.group_rows
    named = [
        group_name(group, titles) + (f" (only {size:.0f} people)" if size < SMALL_CELL else "")
        for group, size in zip(gaps.counts.groups, sizes, strict=True)
    ]
    low, high = least_approved(result.approvals, gaps)
    text = f"{rule_words(result.rule.or_usual(gaps.counts))}, "
    if rates[high] - rates[low] <= ZERO:
        text += f"every group has {rates[low]:.1%} approved. "
    else:
        text += (
            f"{named[low]} is approved least: {rates[low]:.1%}, against {rates[high]:.1%} for "
            f"{named[high]}, an approval ratio of {bracket(approval_ratio(result), '.2f')}. "
        )
    if abs(gap.value) <= ZERO:
        return f"{text}The groups' mean scores do not differ: the gap is {bracket(gap, 'z.4f')}."
    high, low = gaps.widest(result.means)
    higher, lower = (named[gaps.positions[k % gaps.n_groups]] for k in (high, low))
    return (
        f"{text}Among {among_whom(gaps, low)}, "
        f"{lower} is scored lower than {higher} on "
        f"average. The {'gap' if gaps.single else 'widest gap'} is {bracket(gap, '.4f')}."
    )


def approval_ratio(result: Evaluation) -> Estimate:
    """The lowest group's approval rate over the highest's, under the usual rule if none is set."""
    return approval_ratios(result.approvals, result.gaps)[1]


def effect(before: Evaluation, after: Evaluation) -> str:
    """What an alternative does and costs, as the rest of a sentence."""
    return (
        f"takes the approval ratio from {number(approval_ratio(before).value, '.2f')} to "
        f"{bracket(approval_ratio(after), '.2f')}, and the gap from "
        f"{format_gap(before.imbalance)} to {bracket(after.figures['imbalance'], 'z.4f')}. It has "
        f"{extra_error(before, after)}: the loss goes from {before.loss:.5g} to {after.loss:.5g}, "
        f"and AUC from {number(before.auc, '.3f')} to {number(after.auc, '.3f')}."
    )


def extra_error(before: Evaluation, after: Evaluation) -> str:
    """The change in loss in words, as a share of the old loss unless that is about 0."""
    rise = after.loss - before.loss
    relative = before.loss > ZERO * before.loss_function.scale
    size = f"{abs(rise) / before.loss:.2%}" if relative else f"{abs(rise):.2g}"
    return f"{size} {'less' if rise < 0 else 'more'} prediction error"


def group_lines(*results: Evaluation) -> list[str]:
    """A summary's line of decision rates for each group, with arrows between the results."""
    gaps, lines = results[0].gaps, []
    groups = gaps.counts.groups
    for g, group in enumerate(groups[:_GROUPS_SHOWN]):
        rates = [
            f"{words} " + " -> ".join(number(r.by_group[name].iloc[g], ".1%") for r in results)
            for name, words in RATE_WORDS.items()
        ]
        ratios = (number(r.by_group["approval_ratio"].iloc[g], ".2f") for r in results)
        rates.insert(1, f"ratio {' -> '.join(ratios)}")
        lines.append(f"  {group_name(group, gaps.counts.titles, brief=True)}: {', '.join(rates)}.")
    if (more := len(groups) - _GROUPS_SHOWN) > 0:
        lines.append(Message("  {by_group} has the other {n} group(s).", n=more))
    return lines


def backwards(result: Evaluation, scores: str = "The scores") -> list[Note]:
    """Warn if the scores rank the outcome backwards. ``scores`` is what the warning calls them."""
    return cautions.under_chance(result.figures["auc"], result.gaps, scores)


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
    gaps = Gaps.checked(notion, scored.counts)
    _, sums, error = scored.totals(chosen)
    result = measure(scored, gaps.oriented(gaps.averaging @ sums), chosen, rule)
    # Not in measure: pooled folds of a model that knows nothing also fall under 0.5.
    inverted = backwards(result)
    notes = (
        *inverted,
        # That scores which run backwards are badly calibrated goes without saying.
        *cautions.calibration_notes(scored.calibration, 0 if inverted else error, gaps),
        *result.notes,
        *small_cell_notes(gaps),
        *cautions.estimated_groups(A),
        *([] if scored.rows.in_memory else [cautions.BINNED]),
    )
    return replace(result, notes=notes)


def measure(
    scored: Scored, gaps: Gaps, loss: Loss, rule: DecisionRule, each: RowLosses = row_losses
) -> Evaluation:
    """Evaluate scored rows, in three passes. Every job's figures come from here.

    ``gaps`` keeps its sign, and ``each`` gives the rows' losses. Without a rule, only the summary
    speaks of approvals.
    """
    rows, rank = scored.rows, scored.rank
    scores, losses, square = rows.fold(partial(_sums, loss, each), add)
    distribution = ranked(scored)
    means = scores.means(gaps.members)
    figures = {
        "loss": losses.overall().times(loss.scale),
        "imbalance": imbalance(gaps, means),
        "auc": distribution.auc(),
    }
    columns = _score_columns(scores, distribution, gaps.counts)
    if (rate := rule.or_usual(gaps.counts).approval_rate) is not None:
        cut = distribution.cut(rate)
    else:
        # A given threshold needs no order, so it is exact even where the ranking is binned.
        cut, rank = Cut(rule.threshold or 0.0), np.asarray
    approvals = rows.fold(
        lambda b: Moments.of(b.cells, cut.approvals(rank(order_of(b)))), operator.add
    )
    if rule.decides:
        columns |= rates(approvals, gaps.counts)
        columns["approval_ratio"], figures["approval_ratio"] = approval_ratios(approvals, gaps)
    spread = math.sqrt(max(square - scores.total.sum() ** 2, 0))
    notes = (
        *cautions.flat_scores(spread, gaps),
        *cautions.infinite_loss(figures["loss"].value),
        *(cautions.ties(cut, distribution) if rule.decides else ()),
    )
    table = _table(gaps, scores, columns)
    return Evaluation(table, notes, figures, gaps, loss, means.value, spread, rule, cut, approvals)


def ranked(scored: Scored) -> ScoreDistribution:
    """The distinct scores in order, with each cell's weight at each."""
    return scored.rows.fold(
        partial(_distribution, scored.rank, scored.counts), ScoreDistribution.__add__
    )


def _distribution(rank: Ranking, counts: GroupCounts, block: Block) -> ScoreDistribution:
    return ScoreDistribution.of(block, rank(order_of(block)), counts)


def _sums(loss: Loss, each: RowLosses, block: Block) -> tuple[Any, ...]:
    """The moments by cell of the scores and of the losses, and the scores' sum of squares."""
    scores = scores_of(block)
    losses = Moments.of(block.cells, each(loss, scores, block))
    return Moments.of(block.cells, scores), losses, float(block.weight @ scores**2)


def _score_columns(
    scores: Moments, distribution: ScoreDistribution, counts: GroupCounts
) -> dict[str, Floats]:
    """Each group's mean scores and AUC, as rows of value, low and high."""
    columns = {}
    for name, labels in _MEAN_SCORES.items():
        means = scores.means(counts.unmixed(labels))
        ends = np.clip([means.value - Z * means.se, means.value + Z * means.se], 0, 1)
        # An estimate may leave [0, 1] by chance, and an unbounded linear model by right.
        value = np.clip(means.value, 0, 1) if counts.estimated else means.value
        low, high = np.minimum(ends[0], value), np.maximum(ends[1], value)
        columns[name] = np.array([value, low, high])
    aucs = [distribution.auc(group).triple for group in range(len(counts.groups))]
    return columns | {"auc": np.array(aucs).T}


def _table(gaps: Gaps, scores: Moments, columns: dict[str, Floats]) -> pd.DataFrame:
    """The table that ``Evaluation.by_group`` describes."""
    counts = gaps.counts
    everyone = counts.unmixed(EVERYONE)
    share = everyone @ counts.share
    table = {
        "rows": counts.group_rows.round(6),
        "effective_rows": scores.means(everyone).effective_rows.round(6),
        "share": share,
        "base_rate": np.clip(counts.unmixed(POSITIVES) @ counts.share / share, 0, 1),
    }
    for name, (value, low, high) in columns.items():
        table |= {name: value, f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(table, index=group_index(counts.groups))
