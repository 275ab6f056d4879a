"""Measure given scores: loss, gap, ranking and decisions, each with an interval."""

import math
import operator
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from fairfront.data.cohorts import EVERYONE, POSITIVES, GroupCounts, group_index, is_known
from fairfront.data.groups import Group, group_name
from fairfront.data.passes import add
from fairfront.data.sample import NO_OUTCOMES, Block
from fairfront.errors import InputError, Message, Note, Option, Wording, paragraphs
from fairfront.evaluation import cautions
from fairfront.evaluation.grouping import (
    MIN_GROUP_SIZE,
    left_out,
    read_group_size,
    with_intersections,
)
from fairfront.evaluation.scores import (
    People,
    Ranking,
    Scored,
    order_of,
    refuse_for_amounts,
    scores_of,
)
from fairfront.frontier.points import method_title
from fairfront.linalg.matrix import Floats
from fairfront.metrics.decisions import (
    Cut,
    DecisionRule,
    ScoreDistribution,
    approval_ratios,
    least_approved,
    mean_p_value,
    rate_p_value,
    rates,
    references,
)
from fairfront.metrics.gaps import (
    AVERAGED,
    FEW,
    SMALL_CELL,
    ZERO,
    Gaps,
    among_whom,
    eta_line,
    format_gap,
    gap_spec,
    lower_than,
    opening,
    read_notion,
    small_cell_notes,
    small_groups,
)
from fairfront.metrics.intervals import Estimate, Moments, Z, bracket, imbalance
from fairfront.metrics.losses import Loss, extreme_notes, read_loss, row_losses
from fairfront.text import number

_GROUPS_SHOWN = 20
_PARITY = "demographic_parity"
_WORSE = 0.01  # a smaller fall in a ratio may not show when it is printed
# The columns of the table by group that need outcomes begin with one of these.
_OF_OUTCOMES = ("base", "mean_score_pos", "mean_score_neg", "auc", "true", "false", "bad")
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
        (the share of the approved who are negative) and ``approval_ratio`` (to the reference, or
        else the highest rate). From ``mean_score`` on, each has a 95% interval in ``<name>_low``
        and ``<name>_high``. Then come ``p_value`` and ``standardised_difference``, against that
        same group. A share of nobody is NaN. Without outcomes, what needs them is absent. A
        continuous outcome has ``mean_outcome``, ``mean_score`` and ``mean_residual``, and no rates.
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
    parity: Gaps  # between the groups whose approval rates are compared
    graded: bool = True  # otherwise the scores are 0/1 decisions

    @property
    def labelled(self) -> bool:
        """Whether outcomes were given."""
        return "loss" in self.figures

    @property
    def continuous(self) -> bool:
        """Whether the outcome is. Nobody is then approved, and there is no AUC."""
        return self.gaps.counts.continuous

    @property
    def publishable(self) -> pd.DataFrame:
        """``by_group``, with NaN for every figure that is about fewer than 10 people."""
        table = self.by_group.copy()
        table.loc[small_groups(self.gaps), table.columns.str.startswith(_OF_OUTCOMES)] = np.nan
        table.loc[table["rows"] < FEW, table.columns[3:]] = np.nan
        return table

    @property
    def loss(self) -> float:
        """NaN without outcomes, as is the AUC."""
        return self.figures["loss"].value if self.labelled else math.nan

    @property
    def imbalance(self) -> float:
        """The gap in mean score. With several gaps, the widest."""
        return self.figures["imbalance"].value

    @property
    def auc(self) -> float:
        return self.figures["auc"].value if "auc" in self.figures else math.nan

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
        """``value``, ``low`` and ``high`` of the loss, imbalance, AUC and least approval ratio.

        For a continuous outcome the last two give way to the size of each notion's gap.
        """
        rows = {name: e.triple for name, e in self.figures.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "low", "high"])

    def __repr__(self) -> str:
        return self.describe(str)

    def describe(self, wording: Wording) -> str:
        """The summary, with options named as one interface names them."""
        figures, gaps = self.figures, self.gaps
        lines = [who(self), *(group_lines(self) if self.rule.decides else ())]
        if not self.labelled:
            people = f"{gaps.counts.rows.sum():,.0f} people."
            return paragraphs([people, *lines, INTERVALS], self.notes, wording)
        loss = bracket(figures["loss"], ".6g") if math.isfinite(self.loss) else "see the warning"
        more = both_gaps(self) if self.continuous else f"AUC: {bracket(figures['auc'], '.3f')}"
        lines += [
            f"Loss: {loss}. {more}. {INTERVALS}",
            f"Method: {method_title(self.loss_function, gaps)}. {eta_line(gaps)}",
        ]
        return paragraphs([opening(gaps), *lines], self.notes, wording)


def rule_words(rule: DecisionRule) -> str:
    """A decision rule as the start of a sentence."""
    if rule.threshold == "median":
        return "Approving scores above the median"
    if rule.approval_rate is None:
        return f"Approving scores of {rule.threshold:g} or more"
    return f"Approving the top {100 * rule.approval_rate:.3g}%"


def both_gaps(*results: Evaluation) -> str:
    """The size of a continuous outcome's two gaps, with arrows between the results."""
    spec = gap_spec(results[0].gaps.counts.unit)
    of_predictions, of_residuals = (
        " -> ".join(bracket(result.figures[f"{name}_gap"], spec) for result in results)
        for name in AVERAGED.values()
    )
    return f"Gap in mean prediction: {of_predictions}; in mean residual: {of_residuals}"


def who(result: Evaluation) -> str:
    """Who is worse off: in approvals, and then in the scores that the notion compares."""
    gaps, gap, titles = result.gaps, result.figures["imbalance"], result.gaps.counts.titles
    if result.continuous:
        size = bracket(gap, gap_spec(gaps.counts.unit))
        return f"On average the model {lower_than(gaps, result.means)}. The gap is {size}."
    rates = np.clip(result.approvals.means(gaps.counts.unmixed(EVERYONE)).value, 0, 1)
    sizes = gaps.counts.group_rows
    named = [
        group_name(group, titles) + (f" (only {size:.0f} people)" if size < SMALL_CELL else "")
        for group, size in zip(gaps.counts.groups, sizes, strict=True)
    ]
    low, high = least_approved(result.approvals, result.parity)
    text = f"{rule_words(result.rule.or_usual(gaps.counts))}, "
    given = not (result.labelled or result.graded) and result.rule.threshold == 1
    text = "In these decisions, " if given else text
    if not (result.labelled or result.rule.decides):
        text = ""  # without outcomes there is no usual rule
    elif np.ptp(rates[result.parity.positions]) <= ZERO:
        text += f"every group has {rates[low]:.1%} approved. "
    elif rates[high] - rates[low] <= ZERO:
        text += "no group is approved less than its reference. "
    else:
        text += (
            f"{named[low]} is approved least: {rates[low]:.1%}, against {rates[high]:.1%} for "
            f"{named[high]}, an approval ratio of {bracket(approval_ratio(result), '.2f')}. "
        )
    if given:
        return f"{text}The widest gap in approval rates is {bracket(gap, 'z.4f')}."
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
    return approval_ratios(result.approvals, result.parity)[1]


def worse_ratios(before: Evaluation, after: Evaluation) -> list[Note]:
    """With several attributes, warn of each whose least approval ratio falls."""
    gaps, notes = before.parity, list[Note]()
    if len(gaps.counts.attributes) == 1 or before.continuous:
        return notes
    text = "The approval ratio by {attribute} gets worse: it goes from {before:.2f} to {after:.2f}."
    ratios = np.array([approval_ratios(side.approvals, gaps)[0][0] for side in (before, after)])
    for attribute, members, _ in gaps.comparisons:
        old, new = ratios[:, gaps.positions[members]].min(axis=1)
        if new <= old - _WORSE:
            fields = {"attribute": attribute.name, "before": old, "after": new}
            notes.append(Note.warning("ratio_worsens", text, **fields))
    return notes


def effect(before: Evaluation, after: Evaluation) -> str:
    """What an alternative does and costs, as the rest of a sentence."""
    if before.continuous:
        losses = f"the loss goes from {before.loss:.6g} to {after.loss:.6g}"
        return f"has {extra_error(before, after)}: {losses}. {both_gaps(before, after)}."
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
    relative = before.loss > ZERO * before.loss_function.scale * before.gaps.counts.unit**2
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
            if name in results[0].by_group
        ]
        ratios = (number(r.by_group["approval_ratio"].iloc[g], ".2f") for r in results)
        if is_known(group):
            rates.insert(1, f"ratio {' -> '.join(ratios)}")
        lines.append(f"  {group_name(group, gaps.counts.titles, brief=True)}: {', '.join(rates)}.")
    if (more := len(groups) - _GROUPS_SHOWN) > 0:
        lines.append(Message("  {by_group} has the other {n} group(s).", n=more))
    return lines


def backwards(result: Evaluation, scores: str = "The scores") -> list[Note]:
    """Warn if the scores rank the outcome backwards. ``scores`` is what the warning calls them."""
    if result.continuous:
        return []
    return cautions.under_chance(result.figures["auc"], result.gaps, scores)


def evaluate(
    scores: Any,
    A: Any,
    y: Any = None,
    *,
    calibrate: bool = False,
    threshold: float | Literal["median"] | None = None,
    approval_rate: float | None = None,
    loss: str | Loss | None = None,
    outcome: str = "binary",
    notion: str | None = None,
    intersections: bool = False,
    min_group_size: float = MIN_GROUP_SIZE,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> Evaluation:
    """Measure any model's scores, overall and in each group, with 95% intervals.

    Parameters
    ----------
    scores : shape (n,)
        Probabilities of the positive label, or 0/1 decisions. They may be on Dask. Without ``y``
        they may be on any scale, and higher is better.
    A : shape (n,) or (n, k), GroupProbabilities or Attributes
        Each row's group. Several columns give their intersections.
    y : shape (n,), optional
        Labels with two values. Without them, only rates and mean scores are compared.
    calibrate : bool
        Read the scores as points on any scale that rises or falls with the chance of the positive
        label, and map them to probabilities first. No row's loss or gap uses its own label for
        that. A ``threshold`` is then a probability.
    threshold : float or "median", optional
        Also report decisions, approving every score of at least this, or above the median.
    approval_rate : float, optional
        Or approve this share of the weight, from the highest score down. People tied at the cut
        each count as the same fraction of an approval, so the order of the rows does not matter.
        The intervals take the cut as fixed where it was found.
    loss : "squared", "log", "zero_one", SquaredLoss or LogLoss, optional
        Squared by default. "zero_one" is the mean of ``|score − y|``.
    outcome : "binary" or "continuous"
        If continuous, ``y`` holds amounts and the scores predict them. Nobody is approved, and
        ``notion`` must be "demographic_parity" or "mean_residual".
    notion : str, optional
        "equal_opportunity" (the default), "predictive_equality", "equalized_odds" or
        "demographic_parity" (the only one without ``y``).
    intersections : bool
        Add each pair of the known ``Attributes`` as one more, such as "sex & race".
    min_group_size : float
        Groups with fewer rows are shown, but set no overall figure, unless no two are that large.
        An estimated group counts for as many rows of a known one as would be equally precise.
    sample_weight : shape (n,), optional
        In the figures a weight of 2 is the row twice, and 0 drops it. The intervals read weights
        as sampling weights: a row is one observation however heavy it is.
    pos_label : optional
        The positive label. Needed unless the labels are 0/1, −1/+1 or booleans.
    """
    notion, continuous = read_notion(_PARITY if notion is None and y is None else notion, outcome)
    rule = DecisionRule.read(threshold, approval_rate, points=y is None or continuous)
    chosen, least = read_loss(loss, continuous=continuous), read_group_size(min_group_size)
    A = with_intersections(A) if intersections else A
    if y is None:
        asked = {"calibrate": calibrate or None, "loss": loss, "pos_label": pos_label}
        asked["outcome"] = outcome if continuous else None
        for name, value in (asked | {"notion": None if notion == _PARITY else notion}).items():
            if value is not None:
                text = "{option} needs outcomes. Pass {y}, or leave it out."
                raise InputError(text, option=Option(name, value))
    people = People(A, NO_OUTCOMES if y is None else y, sample_weight, pos_label, continuous)
    scored = people.scored(scores, "scores", calibrate)
    gaps = Gaps.of(notion, scored.counts).preferring_large(least).on(scored.counts)
    _, sums, error = scored.totals(chosen) if people.labelled else (0, _cell_sums(scored), 0)
    result = measure(scored, gaps.oriented(gaps.means(sums)), chosen, rule, least)
    notes = [*result.notes, *left_out(gaps), *small_cell_notes(gaps), *cautions.estimated_groups(A)]
    if continuous:
        notes += extreme_notes(scored.rows, scores_of, result.loss / chosen.scale)
        return replace(result, notes=tuple(notes))
    if people.labelled:
        # Not in measure: pooled folds of a model that knows nothing also fall under 0.5.
        inverted = backwards(result)
        # That scores which run backwards are badly calibrated goes without saying.
        scale = cautions.calibration_notes(scored.calibration, 0 if inverted else error, gaps)
        notes = [*inverted, *scale, *notes]
    if not scored.rows.in_memory and (people.labelled or rule.approval_rate is not None):
        notes.append(cautions.BINNED if people.labelled else cautions.BINNED_CUT)
    return replace(result, notes=tuple(notes))


def _cell_sums(scored: Scored) -> Floats:
    return np.asarray(scored.rows.fold(lambda block: scores_of(block) @ block.cells, operator.add))


def measure(
    scored: Scored,
    gaps: Gaps,
    loss: Loss,
    rule: DecisionRule,
    min_group_size: float = MIN_GROUP_SIZE,
    each: RowLosses = row_losses,
) -> Evaluation:
    """Evaluate scored rows, in three passes. Every job's figures come from here.

    ``gaps`` keeps its sign, and ``each`` gives the rows' losses. Without a rule, only the summary
    speaks of approvals.
    """
    rows, counts = scored.rows, gaps.counts
    if counts.continuous:
        refuse_for_amounts(True, **asdict(rule))
        return _measure_amounts(scored, gaps, loss)
    scores, losses, square, graded = rows.fold(partial(_sums, loss, each), add)
    if not (scored.labelled or rule.decides or graded):
        rule = DecisionRule(threshold=1.0)  # the scores are decisions already
    distribution = ranked(scored)
    cut, rank = _find_cut(scored, distribution, rule.or_usual(counts))
    approvals = rows.fold(
        lambda b: Moments.of(b.cells, cut.approvals(rank(order_of(b)))), operator.add
    )
    # A group with too few of one outcome for the gap may still have an approval rate to compare.
    everyone = gaps if gaps.notion == _PARITY else Gaps.of(_PARITY, counts)
    parity, means = everyone.preferring_large(min_group_size), scores.means(gaps.members)
    spread = math.sqrt(max(square - scores.total.sum() ** 2, 0))
    figures, notes = {"imbalance": imbalance(gaps, means)}, []
    if scored.labelled:
        figures = {"loss": losses.overall().times(loss.scale), **figures, "auc": distribution.auc()}
        notes = cautions.flat_scores(spread, gaps) + cautions.infinite_loss(figures["loss"].value)
    columns = _score_columns(scores, distribution, counts, scored.labelled)
    if rule.decides:
        columns |= rates(approvals, counts)
        columns["approval_ratio"], figures["approval_ratio"] = approval_ratios(approvals, parity)
        notes += cautions.ties(cut, distribution)
    table = _table(gaps, scores, columns)
    decisions = approvals if rule.decides else None if graded else scores
    table[["p_value", "standardised_difference"]] = _differences(scores, decisions, parity, spread)
    if not scored.labelled:
        table = table.loc[:, ~table.columns.str.startswith(_OF_OUTCOMES)]
    decided = rule, cut, approvals, parity, bool(graded)
    result = Evaluation(table, tuple(notes), figures, gaps, loss, means.value, spread, *decided)
    return _beside_weighted(result, scores, scores)


def _measure_amounts(scored: Scored, gaps: Gaps, loss: Loss) -> Evaluation:
    """:func:`measure` for a continuous outcome, which has two gaps and no decisions."""
    counts = gaps.counts
    scores, residuals, losses, square = scored.rows.fold(partial(_amount_sums, counts.origin), add)
    compared = residuals if gaps.of_residuals else scores
    means = compared.means(gaps.members)
    figures = {"loss": losses.overall().times(loss.scale), "imbalance": imbalance(gaps, means)}
    columns = {}
    for name, moments in zip(AVERAGED.values(), (scores, residuals), strict=True):
        own = moments.means(gaps.members)
        figures[f"{name}_gap"] = imbalance(gaps.oriented(own.value), own)
        each = moments.means(counts.unmixed(EVERYONE))
        columns[name] = np.array([each.value, each.value - Z * each.se, each.value + Z * each.se])
    predicted = counts.origin + columns["prediction"]
    table = _table(gaps, scores, {"mean_score": predicted, "mean_residual": columns["residual"]})
    table = table.rename(columns={"base_rate": "mean_outcome"})
    table["mean_outcome"] = predicted[0] - columns["residual"][0]
    spread = math.sqrt(max(square - scores.total.sum() ** 2, 0))
    of_errors = math.sqrt(max(losses.total.sum() - residuals.total.sum() ** 2, 0))
    size = of_errors if gaps.of_residuals else spread
    table[["p_value", "standardised_difference"]] = _differences(compared, None, gaps, size)
    values = means.value + counts.origin * (not gaps.of_residuals)
    nobody = DecisionRule(), Cut(math.inf), replace(scores, total=0 * scores.total)
    result = Evaluation(table, (), figures, gaps, loss, values, spread, *nobody, gaps)
    return _beside_weighted(result, scores, compared)


def _amount_sums(origin: float, block: Block) -> tuple[Any, ...]:
    """The moments by cell of the centred scores, residuals and losses; and the first's square."""
    scores, residuals = scores_of(block) - origin, scores_of(block) - block.outcomes
    moments = (Moments.of(block.cells, values) for values in (scores, residuals, residuals**2))
    return *moments, float(block.weight @ scores**2)


def _find_cut(
    scored: Scored, distribution: ScoreDistribution, rule: DecisionRule
) -> tuple[Cut, Ranking]:
    """The rule's cut, and the ranking to which it applies."""
    if rule.approval_rate is not None:
        return distribution.cut(rule.approval_rate), scored.rank
    if rule.threshold != "median":
        # A given threshold needs no order, so it is exact even where the ranking is binned.
        return Cut(rule.threshold or 0.0), np.asarray
    if not scored.rows.in_memory:
        # One more pass sorts the bin that holds the median, and no other.
        within = partial(_within_bin, scored.rank, distribution.cut(0.5).score)
        distribution = ranked(replace(scored, rank=within))
    return distribution.above_median(), np.asarray


def _within_bin(rank: Ranking, edge: float, scores: Floats) -> Floats:
    side = rank(scores) - edge
    return np.where(side == 0, scores, np.copysign(np.inf, side))


def _differences(scores: Moments, decisions: Moments | None, gaps: Gaps, spread: float) -> Floats:
    """Each group's p-value and standardised difference. The test is of decisions, if any."""
    counts, everyone = gaps.counts, gaps.counts.unmixed(EVERYONE)
    means, tested = scores.means(everyone), (decisions or scores).means(everyone)
    test = partial(mean_p_value, tested)
    if decisions is not None:
        test = partial(rate_p_value, tested, counts.group_rows)
    table = np.full((len(counts.groups), 2), np.nan)
    # Equal scores leave a spread that is only rounding.
    unit = spread if spread > ZERO * np.abs(means.value).max() else math.inf
    for g, base in enumerate(references(tested.value, gaps).tolist()):
        if base >= 0:
            p_value = np.nan if g == base else test([g, base])
            table[g] = p_value, (means.value[g] - means.value[base]) / unit
    return table


def _beside_weighted(result: Evaluation, scores: Moments, compared: Moments) -> Evaluation:
    """Add the figures that weighting by the groups' probabilities gives, in place of regression.

    A weak group has no other figures. ``compared`` is of what the notion averages.
    """
    if not result.gaps.counts.products.size:
        return result
    counts = result.gaps.counts.weighted()
    gaps, members = replace(result.gaps, counts=counts), counts.members(EVERYONE)
    gap = imbalance(gaps, compared.means(gaps.members))
    figures = {"imbalance_weighted": gap}
    columns = {"mean_score_weighted": counts.origin + scores.means(members).value}
    text = "Weighting by the probabilities gives a gap of {weighted:.4f}, not {gap:.4f}"
    fields = {"weighted": gap.value, "gap": result.imbalance}
    if (result.labelled or result.rule.decides) and not result.continuous:
        ratios, least = approval_ratios(result.approvals, replace(result.parity, counts=counts))
        text += ", and an approval ratio of {weighted_ratio:.2f}, not {ratio:.2f}"
        fields |= {"weighted_ratio": least.value, "ratio": approval_ratio(result).value}
        if result.rule.decides:
            figures["approval_ratio_weighted"] = least
            columns["approval_rate_weighted"] = result.approvals.means(members).value
            columns["approval_ratio_weighted"] = ratios[0]
    text += ". If the scores read what the probabilities came from, neither can be trusted."
    notes = (*result.notes, Note("weighted_estimate", text, **fields))
    table = result.by_group.assign(**columns)
    weak = [group in result.gaps.counts.weak_groups for group in counts.groups]
    table.loc[weak, result.by_group.columns[3:]] = np.nan
    return replace(result, by_group=table, notes=notes, figures=result.figures | figures)


def ranked(scored: Scored) -> ScoreDistribution:
    """The distinct scores in order, with each cell's weight at each."""
    return scored.rows.fold(
        partial(_distribution, scored.rank, scored.counts), ScoreDistribution.__add__
    )


def _distribution(rank: Ranking, counts: GroupCounts, block: Block) -> ScoreDistribution:
    return ScoreDistribution.of(block, rank(order_of(block)), counts)


def _sums(loss: Loss, each: RowLosses, block: Block) -> tuple[Any, ...]:
    """The moments by cell of the scores and of the losses, the scores' sum of squares, and how
    many scores are neither 0 nor 1."""
    scores = scores_of(block)
    losses = Moments.of(block.cells, each(loss, scores, block))
    graded = np.count_nonzero((scores != 0) & (scores != 1))
    return Moments.of(block.cells, scores), losses, float(block.weight @ scores**2), graded


def _score_columns(
    scores: Moments, distribution: ScoreDistribution, counts: GroupCounts, probabilities: bool
) -> dict[str, Floats]:
    """Each group's mean scores and AUC, as rows of value, low and high."""
    columns, span = {}, (0, 1) if probabilities else (-np.inf, np.inf)
    for name, labels in _MEAN_SCORES.items():
        means = scores.means(counts.unmixed(labels))
        ends = np.clip([means.value - Z * means.se, means.value + Z * means.se], *span)
        # An estimate may leave [0, 1] by chance, and an unbounded linear model by right.
        value = np.clip(means.value, *span) if counts.estimated else means.value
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
