"""Measure given scores: loss, gap, ranking and decisions, each with an interval.

:func:`measure` makes the passes over the rows. The :class:`Evaluation` that it returns keeps their
sums, and works out each figure from them when it is first read.
"""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fairfront.data.cohorts import EVERYONE, POSITIVES, GroupCounts, group_index
from fairfront.data.groups import Group, group_name
from fairfront.data.passes import add
from fairfront.data.sample import NO_OUTCOMES, Block
from fairfront.errors import InputError, Note, Option, Wording
from fairfront.evaluation import cautions
from fairfront.evaluation.grouping import group_notes, read_group_size, with_intersections
from fairfront.evaluation.scores import People, Scored, refuse_for_amounts, scores_of
from fairfront.evaluation.tables import INTERVALS, MEASURED, RATE_COLUMNS, group_table, method_line
from fairfront.linalg.matrix import Floats
from fairfront.metrics import decisions
from fairfront.metrics.calibration import backwards_note
from fairfront.metrics.decisions import Cut, DecisionRule
from fairfront.metrics.gaps import (
    AVERAGED,
    FEW,
    MIN_GROUP_SIZE,
    SMALL_CELL,
    ZERO,
    Gaps,
    among_whom,
    lower_than,
    opening,
    read_notion,
    small_groups,
)
from fairfront.metrics.intervals import Estimate, Moments, bracket, imbalance
from fairfront.metrics.losses import Loss, capped_losses, extreme_notes, read_loss, row_losses
from fairfront.metrics.verdict import introduced, summary
from fairfront.text import number

_PARITY = "demographic_parity"
# The columns of the table by group that need outcomes begin with one of these.
_OF_OUTCOMES = ("base", "mean_score_pos", "mean_score_neg", "auc", "true", "false", "bad")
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

    notes: tuple[Note, ...]
    # The rest is for the library's own use.
    gaps: Gaps
    parity: Gaps  # between the groups whose approval rates are compared
    gap_estimate: Estimate
    loss_function: Loss
    mean_loss: Estimate | None  # None without outcomes
    scores: Moments  # less a continuous outcome's mean
    compared: Moments  # of what the notion averages: the scores, or their residuals
    residuals: Moments  # read only for a continuous outcome
    spread: float  # the scores' standard deviation
    graded: bool  # otherwise the scores are 0/1 decisions
    rule: DecisionRule
    cut: Cut  # this and the approvals follow the usual rule, if none was given
    approvals: Moments
    aucs: list[Estimate]  # each group's, and then everyone's; none for a continuous outcome

    @property
    def labelled(self) -> bool:
        """Whether outcomes were given."""
        return self.mean_loss is not None

    @property
    def continuous(self) -> bool:
        """Whether the outcome is. Nobody is then approved, and there is no AUC."""
        return self.gaps.counts.continuous

    @property
    def loss(self) -> float:
        """NaN without outcomes, as is the AUC."""
        return self.mean_loss.value if self.mean_loss else math.nan

    @property
    def imbalance(self) -> float:
        """The gap in mean score. With several gaps, the widest."""
        return self.gap_estimate.value

    @property
    def auc(self) -> float:
        return self.aucs[-1].value if self.aucs else math.nan

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample. The verbose summary names that cell."""
        return self.gaps.eta

    @property
    def means(self) -> Floats:
        """The means that the notion compares, in the order of ``gaps``."""
        origin = 0.0 if self.gaps.of_residuals else self.gaps.counts.origin
        return origin + self.compared.means(self.gaps.members).value

    @property
    def lower_scored(self) -> Group:
        """The value of ``A`` on the lower side of the widest gap."""
        return self.gaps.cohorts[self.gaps.widest(self.means)[1]].group

    @property
    def threshold(self) -> float | None:
        """The score at which approval starts, given or found. None without decisions."""
        return self.cut.score if self.rule.decides else None

    @property
    def least_ratio(self) -> Estimate:
        """The least approval ratio, under the usual rule if none was given."""
        return decisions.approval_ratios(self.approvals, self.parity)[1]

    def rates(self, labels: tuple[int, ...] = EVERYONE) -> Floats:
        """The share that is approved of each group's people with these labels."""
        return self.approvals.means(self.gaps.counts.unmixed(labels)).value.clip(0, 1)

    def among(self, gaps: Gaps) -> Self:
        """The same scores, measured by other gaps between the same people."""
        gap = imbalance(gaps, self.compared.means(gaps.members))
        return replace(self, gaps=gaps, gap_estimate=gap)

    @property
    def weighted(self) -> Self | None:
        """With groups weighted by their probabilities. None if all groups are known."""
        if not self.gaps.counts.products.size:
            return None
        counts = self.gaps.counts.weighted()
        gaps, parity = (replace(each, counts=counts) for each in (self.gaps, self.parity))
        return replace(self.among(gaps), parity=parity)

    @cached_property
    def figures(self) -> dict[str, Estimate]:
        """The overall figures that these scores have, by name."""
        figures = {"loss": self.mean_loss, "imbalance": self.gap_estimate}
        if self.continuous:
            for name, moments in zip(AVERAGED.values(), (self.scores, self.residuals), strict=True):
                means = moments.means(self.gaps.members)
                figures[f"{name}_gap"] = imbalance(self.gaps.oriented(means.value), means)
        figures["auc"] = self.aucs[-1] if self.aucs else None
        figures["approval_ratio"] = self.least_ratio if self.rule.decides else None
        if weighted := self.weighted:
            figures["imbalance_weighted"] = weighted.gap_estimate
            figures["approval_ratio_weighted"] = weighted.least_ratio if self.rule.decides else None
        return {name: figure for name, figure in figures.items() if figure}

    @cached_property
    def by_group(self) -> pd.DataFrame:
        return _by_group(self)

    @property
    def publishable(self) -> pd.DataFrame:
        """``by_group``, with NaN for every figure that is about fewer than 10 people."""
        table = self.by_group.copy()
        table.loc[small_groups(self.gaps), table.columns.str.startswith(_OF_OUTCOMES)] = np.nan
        table.loc[table["rows"] < FEW, table.columns[3:]] = np.nan
        return table

    def to_frame(self) -> pd.DataFrame:
        """``value``, ``low`` and ``high`` of the loss, imbalance, AUC and least approval ratio.

        For a continuous outcome the last two give way to the size of each notion's gap.
        """
        rows = {name: e.triple for name, e in self.figures.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "low", "high"])

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, wording: Wording = str, verbose: bool = False) -> str:
        """The finding, a table and the warnings; if ``verbose``, the method and every note too."""
        gaps, large = self.gaps, prominent(self).parity
        # The mean of decisions is the approval rate, which has its own column.
        repeated = ["mean_score"] if not self.graded and self.rule.threshold == 1 else []
        table = group_table([self.by_group.drop(columns=repeated)], large, MEASURED, verbose)
        details = [f"Each group is set against its reference, or else the highest. {INTERVALS}"]
        if self.mean_loss is None:
            scope = f"{gaps.counts.rows.sum():,.0f} people."
            lines = [introduced(scope, who(self), wording, verbose)]
            return summary(lines, table, details, self.notes, wording, verbose)
        loss = bracket(self.mean_loss, ".6g") if math.isfinite(self.loss) else "see the warning"
        if self.continuous:
            more = f"Gap in mean {gaps.not_averaged}: {bracket(other_gap(self), gaps.spec)}"
        else:
            more = f"AUC: {bracket(self.aucs[-1], '.3f')}"
        if verbose and self.rule.decides:
            table += "\n\n" + group_table([self.by_group], large, RATE_COLUMNS, verbose)
        details.append(method_line(self.loss_function, gaps))
        lines = [introduced(opening(gaps), who(self), wording, verbose), f"Loss: {loss}. {more}."]
        return summary(lines, table, details, self.notes, wording, verbose)


def _by_group(result: Evaluation) -> pd.DataFrame:
    """The table that ``Evaluation.by_group`` describes."""
    counts, everyone = result.gaps.counts, result.gaps.counts.unmixed(EVERYONE)
    scores, share = result.scores.means(everyone), everyone @ counts.share
    table = pd.DataFrame({"rows": counts.group_rows.round(6)}, group_index(counts.groups))
    table["effective_rows"], table["share"] = scores.effective_rows.round(6), share
    if result.continuous:
        residuals = result.residuals.means(everyone)
        table["mean_outcome"] = counts.origin + scores.value - residuals.value
        columns = {"mean_score": counts.origin + scores.triples, "mean_residual": residuals.triples}
    else:
        table["base_rate"] = np.clip(counts.unmixed(POSITIVES) @ counts.share / share, 0, 1)
        columns = {name: _mean_scores(result, labels) for name, labels in _MEAN_SCORES.items()}
    if result.aucs:
        columns["auc"] = np.transpose([auc.triple for auc in result.aucs[:-1]])
    if result.rule.decides:
        columns |= decisions.rates(result.approvals, counts)
        columns["approval_ratio"] = decisions.approval_ratios(result.approvals, result.parity)[0]
    for name, triples in columns.items():
        table[name], table[f"{name}_low"], table[f"{name}_high"] = triples
    table[["p_value", "standardised_difference"]] = _differences(result)
    if weighted := result.weighted:
        table.loc[[g in counts.weak_groups for g in counts.groups], table.columns[3:]] = np.nan
        members = counts.members(EVERYONE)
        table["mean_score_weighted"] = counts.origin + result.scores.means(members).value
        if result.rule.decides:
            ratios, _ = decisions.approval_ratios(result.approvals, weighted.parity)
            table["approval_rate_weighted"] = weighted.rates()
            table["approval_ratio_weighted"] = ratios[0]
    return table if result.labelled else table.loc[:, ~table.columns.str.startswith(_OF_OUTCOMES)]


def _mean_scores(result: Evaluation, labels: tuple[int, ...]) -> Floats:
    """Each group's mean score among its people with these labels: value, low and high."""
    triples = result.scores.means(result.gaps.counts.unmixed(labels)).triples
    clipped = triples.clip(0, 1) if result.labelled else triples
    # An estimate may leave [0, 1] by chance, and an unbounded linear model by right.
    value = clipped[0] if result.gaps.counts.estimated else triples[0]
    return np.array([value, np.minimum(clipped[1], value), np.maximum(clipped[2], value)])


def _differences(result: Evaluation) -> Floats:
    """Each group's p-value and standardised difference. The test is of decisions, if any."""
    counts, spread = result.gaps.counts, result.spread
    means = result.compared.means(counts.unmixed(EVERYONE))
    tested = result.approvals.means(counts.unmixed(EVERYONE)) if result.rule.decides else means
    test = partial(decisions.mean_p_value, tested)
    if result.rule.decides or not result.graded:
        test = partial(decisions.rate_p_value, tested, counts.group_rows)
    if result.gaps.of_residuals:
        spread = result.residuals.spread(result.loss / result.loss_function.scale)
    # Equal scores leave a spread that is only rounding.
    unit = spread if spread > ZERO * np.abs(means.value).max() else math.inf
    table = np.full((len(counts.groups), 2), np.nan)
    for g, base in enumerate(decisions.references(tested.value, result.parity).tolist()):
        if base >= 0:
            p_value = np.nan if g == base else test([g, base])
            table[g] = p_value, (means.value[g] - means.value[base]) / unit
    return table


def rule_words(rule: DecisionRule) -> str:
    """A decision rule as the start of a sentence."""
    if rule.threshold == "median":
        return "Approving scores above the median"
    if rule.approval_rate is None:
        return f"Approving scores of {rule.threshold:g} or more"
    return f"Approving the top {100 * rule.approval_rate:.3g}%"


def other_gap(result: Evaluation) -> Estimate:
    """The size of the gap that a continuous outcome's notion does not compare."""
    return result.figures[f"{result.gaps.not_averaged}_gap"]


def prominent(result: Evaluation) -> Evaluation:
    """The same figures, but with no approval ratio from a small group that sets no gap.

    A large group stays even if it has too few of one outcome for the gap.
    """
    parity = result.parity
    large = parity.only({*result.gaps.groups, *compress(parity.groups, parity.rows >= SMALL_CELL)})
    return replace(result, parity=large) if large.groups else result


def who(result: Evaluation) -> str:
    """Who is worst off: in approvals, and then in the scores that the notion compares."""
    gaps, gap = result.gaps, result.gap_estimate.facing(result.imbalance)
    size, level = bracket(gap, gaps.spec), gap.value <= ZERO * gaps.counts.unit
    doubt = " That gap may be chance." if gap.low <= 0 and not level else ""
    if result.continuous:
        return f"On average the model {lower_than(gaps, result.means)}. The gap is {size}.{doubt}"
    # Without outcomes there is no usual rule.
    approved = _least_approved(result) if result.labelled or result.rule.decides else ""
    if _given_decisions(result):
        return f"{approved}The widest gap in approval rates is {size}.{doubt}"
    if level:
        return f"{approved}The groups' mean scores do not differ: the gap is {size}."
    high, low = gaps.widest(result.means)
    higher, lower = (_named(gaps, gaps.positions[k % gaps.n_groups]) for k in (high, low))
    return (
        f"{approved}Among {among_whom(gaps, low)}, {lower} is scored lower than {higher} on "
        f"average. The {'gap' if gaps.single else 'widest gap'} is {size}.{doubt}"
    )


def _given_decisions(result: Evaluation) -> bool:
    """Whether the scores are themselves the decisions, and no outcome is known."""
    return not (result.labelled or result.graded) and result.rule.threshold == 1


def _named(gaps: Gaps, g: int) -> str:
    """The name of the sample's group ``g``, with its size if that is small."""
    name, size = group_name(gaps.counts.groups[g], gaps.counts.titles), gaps.counts.group_rows[g]
    return f"{name} (only {size:.0f} people)" if size < SMALL_CELL else name


def _least_approved(result: Evaluation) -> str:
    """The sentences on the least approval ratio, each followed by a space."""
    gaps, shown, rates = result.gaps, prominent(result), result.rates()
    low, high = decisions.least_approved(rates, shown.parity)
    rule = rule_words(result.rule.or_usual(gaps.counts))
    text = "In these decisions, " if _given_decisions(result) else f"{rule}, "
    if np.ptp(rates[shown.parity.positions]) <= ZERO:
        text += f"every group has {rates[low]:.1%} approved. "
    elif rates[high] - rates[low] <= ZERO:
        text += "no group is approved less than its reference. "
    else:
        text += (
            f"{_named(gaps, low)} is approved least: {rates[low]:.1%}, against {rates[high]:.1%} "
            f"for {_named(gaps, high)}, an approval ratio of {bracket(shown.least_ratio, '.2f')}. "
        )
    overall, named = (number(side.least_ratio.value, ".2f") for side in (result, shown))
    if overall != named:
        least = result.parity.rows.min()
        text += f"Counting groups as small as {least:,.0f} people, the ratio is {overall}. "
    return text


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
        asked["notion"] = None if notion == _PARITY else notion
        if given := [Option(name, value) for name, value in asked.items() if value is not None]:
            raise InputError("{option} needs outcomes. Pass {y}, or leave it out.", option=given[0])
    people = People(A, NO_OUTCOMES if y is None else y, sample_weight, pos_label, continuous)
    scored = people.scored(scores, "scores", calibrate)
    gaps = Gaps.of(notion, scored.counts).preferring_large(least).on(scored.counts)
    _, sums, error = scored.totals(chosen)
    result = measure(scored, gaps.oriented(gaps.means(sums)), chosen, rule, least)
    notes = [*result.notes, *group_notes(gaps)]
    if continuous:
        notes += extreme_notes(scored.rows, scores_of, result.loss / chosen.scale)
    elif y is not None:
        # Not in measure: pooled folds of a model that knows nothing also fall under 0.5.
        inverted = backwards(result)
        # That scores which run backwards are badly calibrated goes without saying.
        scale = cautions.calibration_notes(scored.calibration, 0 if inverted else error, gaps)
        notes = [*inverted, *scale, *notes]
    if not scored.rows.in_memory and (result.aucs or rule.approval_rate is not None):
        notes.append(cautions.binned(result.labelled))
    return replace(result, notes=tuple(notes))


def backwards(result: Evaluation, name: str = "The score") -> list[Note]:
    """Warn if the AUC's whole interval lies under 0.5. ``name`` is what to call the score."""
    if result.aucs and result.aucs[-1].high < 0.5:
        return [backwards_note(result.auc, name, result.gaps.counts)]
    return []


def measure(
    scored: Scored,
    gaps: Gaps,
    loss: Loss,
    rule: DecisionRule,
    min_group_size: float = MIN_GROUP_SIZE,
    capped: bool = False,
) -> Evaluation:
    """Evaluate scored rows, in three passes. Every job's figures come from here.

    ``gaps`` keeps its sign. If ``capped``, a certain mistake has a finite log loss. Without a
    rule, only the summary speaks of approvals.
    """
    counts, labelled = gaps.counts, scored.labelled
    refuse_for_amounts(counts.continuous, **asdict(rule))
    sums = scored.rows.fold(partial(_sums, counts, loss, capped), add)
    scores, residuals, losses, square, graded = sums
    if not (labelled or rule.decides or graded):
        rule = DecisionRule(threshold=1.0)  # the scores are decisions already
    if counts.continuous:
        cut, approvals = Cut(math.inf), replace(scores, total=0 * scores.total)
    else:
        cut, approvals = scored.decide(rule.or_usual(counts))
    # A group with too few of one outcome for the gap may still have an approval rate to compare.
    everyone = gaps if gaps.strata == (EVERYONE,) else Gaps.of(_PARITY, counts)
    compared = residuals if gaps.of_residuals else scores
    result = Evaluation(
        notes=(),
        gaps=gaps,
        parity=everyone.preferring_large(min_group_size),
        gap_estimate=imbalance(gaps, compared.means(gaps.members)),
        loss_function=loss,
        mean_loss=losses.overall().times(loss.scale) if labelled else None,
        scores=scores,
        compared=compared,
        residuals=residuals,
        spread=scores.spread(square),
        graded=bool(graded),
        rule=rule,
        cut=cut,
        approvals=approvals,
        aucs=scored.distribution.aucs() if labelled and not counts.continuous else [],
    )
    notes = []
    if result.aucs:
        notes += cautions.flat_scores(result.spread, gaps) + cautions.infinite_loss(result.loss)
    if rule.decides:
        notes += cautions.ties(cut, scored.distribution)
    return replace(result, notes=(*notes, *weighted_notes(result)))


def _sums(counts: GroupCounts, loss: Loss, capped: bool, block: Block) -> tuple[Any, ...]:
    """A block's part of the sums that :func:`measure` needs.

    They are the moments of the centred scores, of any residuals and of the losses; the first's
    mean square; and how many scores are not decisions.
    """
    scores = scores_of(block)
    centred = Moments.of(block.cells, scores - counts.origin)
    residuals = Moments.of(block.cells, scores - block.outcomes) if counts.continuous else centred
    losses = Moments.of(block.cells, (capped_losses if capped else row_losses)(loss, scores, block))
    graded = np.count_nonzero(((scores != 0) & (scores != 1)) | counts.continuous)
    return centred, residuals, losses, block.weight @ (scores - counts.origin) ** 2, graded


def weighted_notes(result: Evaluation) -> list[Note]:
    """Say what weighting by the groups' probabilities gives, in place of regression."""
    if not (weighted := result.weighted):
        return []
    text = "Weighting by the probabilities gives a gap of {weighted:.4f}, not {gap:.4f}"
    fields = {"weighted": weighted.imbalance, "gap": result.imbalance}
    if result.aucs or result.rule.decides:
        text += ", and an approval ratio of {weighted_ratio:.2f}, not {ratio:.2f}"
        fields |= {"weighted_ratio": weighted.least_ratio.value, "ratio": result.least_ratio.value}
    text += ". If the scores read what the probabilities came from, neither can be trusted."
    return [Note("weighted_estimate", text, **fields)]
