"""Two sets of scores for the same people: the change, its intervals, and what it hides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np
import pandas as pd
from scipy.special import logit, stdtrit

from fairfront.data.cohorts import EVERYONE, GroupCounts, over_positives
from fairfront.data.groups import group_name
from fairfront.data.passes import LocalRows
from fairfront.data.sample import Block, Sample
from fairfront.errors import Note, paragraphs
from fairfront.evaluation import cautions
from fairfront.evaluation.evaluate import (
    Evaluation,
    approval_ratio,
    backwards,
    group_lines,
    measure,
    rule_words,
    who,
    worse_ratios,
)
from fairfront.evaluation.grouping import among_large
from fairfront.evaluation.scores import (
    Scored,
    order_of,
    scores_of,
    with_scores,
)
from fairfront.frontier.points import Setting
from fairfront.linalg.matrix import Floats, Ints, Matrix
from fairfront.metrics.decisions import (
    RATES,
    DecisionRule,
    ScoreDistribution,
    least_approved,
    midranks,
)
from fairfront.metrics.gaps import (
    FEW,
    SMALL_CELL,
    ZERO,
    Gaps,
    format_gap,
    gap_spec,
    small_cell_notes,
    small_groups,
)
from fairfront.metrics.intervals import (
    Estimate,
    Means,
    bracket,
    imbalance,
    paired_means,
    weighted_mean,
)
from fairfront.metrics.losses import (
    Loss,
    Scaling,
    SquaredLoss,
    capped_losses,
    row_losses,
)
from fairfront.models.fitted import Model
from fairfront.text import number

LEVEL = 0.05
# One heavy row can be nearly all of a cell, and then nothing is known of its variance.
_MEASURED = 2

# The limits below are conventions for when to speak up, not tests of significance.
_SHRUNK = 0.1  # the share of the gap that must go before we ask how it went
_SAME_ORDER = 0.95  # rank correlation
_MINOR = 0.25  # a part this small of a change does not explain it
_FALL = 0.02  # in a rate


@dataclass(frozen=True)
class PairedComparison:
    """Confidence bounds on what a challenger gains and costs, from the same held-out rows.

    A gap is the difference of two means in one stratum, in either order, and the absolute imbalance
    is the largest gap. An upper bound on a largest gap needs no correction for their number: it
    fails only if it fails for the gap that is truly largest. A lower bound fails if it fails for
    any, so it is corrected (Bonferroni).

    ``means`` has the incumbent first. ``cost`` is the challenger's loss less the incumbent's.
    """

    gaps: Gaps
    means: Means
    cost: Estimate

    def _quantile(self, tail: float, rows: Floats | None = None) -> Floats:
        """Student's t, since a small cell's variance is uncertain. By default, the smallest's."""
        rows = self.means.effective_rows.min() if rows is None else rows
        return np.asarray(-stdtrit(np.maximum(rows - 1, 1), tail))

    @cached_property
    def _pairs(self) -> tuple[Ints, Ints]:
        """The positions of the two means of every gap: the incumbent's, and the challenger's."""
        once = self.gaps.pairs
        old = np.vstack([once, once[:, ::-1]])
        return old, old + len(self.gaps.share)

    def _least(self, terms: Ints, tail: float, rows: Floats | None = None) -> Floats:
        """Lower bounds on ``means[i] − means[j] + means[k] − ...``, one for each row of terms."""
        signs = (-1.0) ** np.arange(terms.shape[1])
        variance = self.means.covariance[terms[:, :, None], terms[:, None, :]] @ signs @ signs
        error = np.sqrt(np.maximum(variance, 0))
        return np.asarray(self.means.value[terms] @ signs - self._quantile(tail, rows) * error)

    def _least_fall(self, first: Ints, second: Ints, tail: float) -> float:
        """A lower bound on the first predictor's absolute imbalance less the second's.

        Every gap of the second must lie under some gap of the first. Two are tried: the one that
        looks widest, and the same gap, whose pairing removes most of the noise. They share the
        tail, and the first shares its half among all that could have looked widest.
        """
        single, mirrored = self.gaps.single, second[:, ::-1]
        # With a single gap the only choice is its sign, which ``has_gap`` has tested.
        each = tail if single else tail / 2 / (len(first) - 1)
        widest = np.broadcast_to(first[self._least(first, each).argmax()], first.shape)
        fall = self._least(np.hstack([widest, mirrored]), each)
        if not single:
            fall = np.maximum(fall, self._least(np.hstack([first, mirrored]), tail / 2))
        return float(fall.min())

    @property
    def imbalance(self) -> Estimate:
        """The challenger's imbalance, with its interval."""
        new, both = slice(len(self.gaps.share), None), self.means
        return imbalance(
            self.gaps, Means(both.value[new], both.covariance[new, new], both.effective_rows)
        )

    @property
    def gain_interval(self) -> tuple[float, float]:
        """A 95% interval for the fall in a single gap as ``gaps`` signs it, or in the widest."""
        (old, new), tail = self._pairs, LEVEL / 2
        if not self.gaps.single:
            return self._least_fall(old, new, tail), -self._least_fall(new, old, tail)
        # The second pair is the first reversed, so its lower bound is the first's upper one.
        low, high = self._least(np.hstack([old, new[:, ::-1]]), tail)[:: int(self.gaps.sign)]
        return float(low), -float(high)

    @property
    def has_gap(self) -> bool:
        """Whether the incumbent's imbalance differs from zero, at ``LEVEL`` over all its gaps."""
        old = self._pairs[0]
        # Each gap is judged by its own two cells, so that a tiny group hides no other's gap.
        rows = self.means.effective_rows[old].min(axis=1)
        clear = self._least(old, LEVEL / len(old), rows) > ZERO * self.gaps.counts.unit
        return bool(((rows >= _MEASURED) & clear).any())

    def gamma_lower_bound(self, scaling: Scaling, challengers: int) -> float:
        """The γ below which the least absolute gain still outweighs the greatest cost.

        ``LEVEL`` is shared among the given number of challengers.
        """
        tail = LEVEL / challengers
        gain = self._least_fall(*self._pairs, tail)
        measured = self.means.effective_rows.min() >= _MEASURED
        if not (measured and self.has_gap and gain > ZERO * self.gaps.counts.unit):
            return 0.0
        cost = self.cost.value + self._quantile(tail) * self.cost.se
        return scaling.least_gamma(np.array([gain]), np.array([cost]))[0]


@dataclass(frozen=True, eq=False, repr=False)
class BeforeAfter:
    """Two sets of scores for the same people, under one decision rule.

    Attributes
    ----------
    before, after : Evaluation
        A single gap has the same orientation in both, so ``after.imbalance`` may be negative.
    notes : tuple of str
        What the change in the gap hides, if anything.
    """

    before: Evaluation
    after: Evaluation
    notes: tuple[Note, ...]
    # The rest is for the library's own use.
    loss_change: Estimate  # after less before, with a paired interval
    narrowed: bool  # whether a paired test at about the 5% level shows a smaller absolute gap
    among_large: "BeforeAfter | None" = None  # the same without tiny groups, if any is compared

    @property
    def headline(self) -> "BeforeAfter":
        """The change that a summary or a page opens with, which no tiny group sets."""
        return self.among_large or self

    @property
    def by_group(self) -> pd.DataFrame:
        """Both tables by group, one above the other, told apart by the column ``scores``."""
        tables = {"before": self.before.by_group, "after": self.after.by_group}
        table = pd.concat([part.assign(scores=name) for name, part in tables.items()])
        return table[["scores", *self.before.by_group.columns]]

    @property
    def backwards_notes(self) -> list[Note]:
        """A warning for each side whose scores rank the outcome backwards."""
        before = backwards(self.before, "The scores before")
        return before + backwards(self.after, "The scores after")

    def cost_words(self) -> str:
        """The change in loss as a sentence, which is no surer than its interval."""
        before, cost = self.before, self.loss_change
        relative = before.loss > ZERO * before.loss_function.scale * before.gaps.counts.unit**2

        def amount(rise: float) -> str:
            size = f"{abs(rise) / before.loss:.2%}" if relative else f"{abs(rise):.2g}"
            size = "under 0.01%" if size == "0.00%" else size
            return f"{size} {'less' if rise < 0 else 'more'}"

        if not np.isfinite(cost.high - cost.low):
            return f"It has {amount(cost.value)} prediction error, with no interval."
        ends = f"{amount(cost.low)} to {amount(cost.high)}"
        if cost.low < 0 < cost.high:
            best = f"The best guess is {amount(cost.value)}."
            return f"The cost is uncertain: from {ends} prediction error. {best}"
        return f"It has {amount(cost.value)} prediction error [{ends}]."

    def effect_words(self, model: str) -> str:
        """What the new scores, called ``model``, do to the large groups' gap and approvals."""
        before, after = self.headline.before, self.headline.after
        counts, gap = before.gaps.counts, after.figures["imbalance"]
        gap = _reversed(gap) if before.imbalance < 0 else gap
        spec = gap_spec(counts.unit)
        text = (
            f"{model} takes the gap from {abs(before.imbalance):{spec}} to {bracket(gap, spec)}"
            f"{', the other way' if format(gap.value, spec).startswith('-') else ''}."
        )
        if before.continuous:
            other = "prediction" if before.gaps.of_residuals else "residual"
            old, new = (side.figures[f"{other}_gap"].value for side in (before, after))
            return f"{text} The other gap, in mean {other}, goes from {old:{spec}} to {new:{spec}}."
        before, after = prominent(before), prominent(after)
        if after.parity.rows.min().round(6) < FEW:
            return text
        rates = np.clip(after.approvals.means(counts.unmixed(EVERYONE)).value, 0, 1)
        pair = least_approved(after.approvals, after.parity)
        shares = (
            f"{rates[g]:.1%} of {group_name(counts.groups[g], counts.titles, brief=True)}"
            for g in dict.fromkeys(pair)
        )
        ratio, was = approval_ratio(after), number(approval_ratio(before).value, ".2f")
        text += f" It approves {' and '.join(shares)}, "
        text += f"a ratio of {bracket(ratio, '.2f')} ({was} before)."
        sums = [side.approvals.total for side in (after, before)]
        if all(total.sum() for total in sums):
            new, old = (1 - over_positives(total) / total.sum() for total in sums)
            text += f" Of all those approved, {new:.1%} have the bad outcome ({old:.1%} before)."
        return text

    def __repr__(self) -> str:
        lines = [f"{self.effect_words('The change')} {self.cost_words()}"]
        if not self.before.continuous:
            rule = f"{rule_words(self.before.rule)}, before -> after:"
            lines += [rule, *group_lines(self.before, self.after)]
        return paragraphs(lines, self.notes)


def _reversed(gap: Estimate) -> Estimate:
    return Estimate(-gap.value, gap.se, -gap.high, -gap.low)


def prominent(result: Evaluation) -> Evaluation:
    """The same figures, but with no approval ratio from a small group that sets no gap.

    A large group stays even if it has too few of one outcome for the gap.
    """
    parity = result.parity
    large = {*result.gaps.groups, *compress(parity.groups, parity.rows >= SMALL_CELL)}
    return replace(result, parity=parity.only(large)) if parity.only(large).groups else result


def worst_off(result: Evaluation) -> str:
    """Who is worst off among the large groups, as a summary and a page both open."""
    shown, gap = prominent(result), result.figures["imbalance"]
    if min(shown.gaps.rows.min(), shown.parity.rows.min()).round(6) < FEW:
        return "Withheld: a group is so small that its figures would describe individuals."
    if gap.value < 0:
        shown = replace(shown, figures=shown.figures | {"imbalance": _reversed(gap)})
    text = who(shown)
    if gap.low <= 0 <= gap.high and abs(gap.value) > ZERO * result.gaps.counts.unit:
        text += " That gap may be chance."
    if shown.parity.groups != result.parity.groups:
        ratio = number(approval_ratio(result).value, ".2f")
        if ratio != number(approval_ratio(shown).value, ".2f"):
            text += f" Counting smaller groups too, the approval ratio is {ratio}."
    return text


def _squeezed(before: Evaluation, after: Evaluation, ranks: Floats, people: Block) -> list[Note]:
    """Warn if the gap shrank only because the scores drew together, in much the same order.

    ``ranks`` has two rows: each person's percentile before, and after.
    """
    gaps, gap = before.gaps, abs(before.imbalance)
    products = (ranks - 0.5) * people.weight @ (ranks - 0.5).T
    spread = np.sqrt(products[0, 0] * products[1, 1])
    correlation = float(products[0, 1] / spread) if spread > 0 else 0.0
    if before.continuous:  # its predictions are used as amounts, and not as a ranking
        return []
    if gap <= ZERO or not (after.spread < before.spread and correlation >= _SAME_ORDER):
        return []
    removed = 1 - abs(after.imbalance) / gap
    old, new = (abs(gaps.imbalance(gaps.averaging @ (row @ people.cells))) for row in ranks)
    if removed < _SHRUNK or old - new > _MINOR * removed * old:
        return []
    text = (
        f"The gap shrank from {format_gap(before.imbalance)} to {format_gap(after.imbalance)} "
        "mainly because the scores were squeezed together. The ranking is nearly the same (rank "
        "correlation {correlation:.3f}; gap in mean percentile from {before:.1f} to {after:.1f}), "
        "so at a fixed approval rate much the same people are approved."
    )
    figures = {"correlation": correlation, "before": 100 * old, "after": 100 * new}
    return [Note.warning("squeezed", text, **figures, gaps=[before.imbalance, after.imbalance])]


def _levelling_down(before: Evaluation, after: Evaluation) -> list[Note]:
    """Warn if the widest gap in a compared rate narrowed mainly by the higher rate falling."""
    gaps = before.gaps
    for name in (
        name for name, labels in RATES.items() if labels in gaps.strata and name in before.by_group
    ):
        old, new = before.by_group[name].to_numpy(), after.by_group[name].to_numpy()
        high, low = gaps.positions[
            list(replace(gaps, notion="demographic_parity").widest(old[gaps.positions]))
        ]
        fall, rise = old[high] - new[high], new[low] - old[low]
        narrowed = abs(new[high] - new[low]) <= (1 - _SHRUNK) * (old[high] - old[low])
        if high != low and narrowed and fall >= _FALL and rise < _MINOR * fall:
            groups, small = gaps.counts.groups, small_groups(gaps)
            # A report withholds a small group's rates, and shows this note.
            higher, lower = (
                group_name(groups[high], gaps.counts.titles, brief=True),
                group_name(groups[low], gaps.counts.titles, brief=True),
            )
            fields: dict[str, object] = {"higher": higher, "lower": lower}
            text = "The gap in {rate} narrowed by levelling down: {higher} fell"
            if not small[high]:
                text += " from {higher_before:.1%} to {higher_after:.1%}"
                fields |= {"higher_before": old[high], "higher_after": new[high]}
            if small[low]:
                text += ", while {lower} gained little or nothing."
            else:
                text += ", while {lower} went from {lower_before:.1%} to {lower_after:.1%}."
                fields |= {"lower_before": old[low], "lower_after": new[low]}
            return [Note.warning("levelling_down", text, rate=name.replace("_", " "), **fields)]
    return []


def unmoved_decisions(change: BeforeAfter) -> list[Note]:
    """A note if the gap in scores fell by a quarter, and that in decisions by a quarter as much."""
    before, after = change.before, change.after
    rates = [name for name, labels in RATES.items() if labels in before.gaps.strata]
    tables = (side.by_group[rates].to_numpy()[before.gaps.positions] for side in (before, after))
    old, new = (abs(before.gaps.imbalance(table.T.ravel())) for table in tables)
    removed = 1 - abs(after.imbalance) / before.imbalance
    if removed < 0.25 or old - new >= 0.25 * removed * old:
        return []
    words = " or ".join(name.replace("_", " ") for name in rates)
    # With the other groups' rates, the range would give away a small group's.
    hidden = small_groups(before.gaps).any()
    text = "Decisions gain little: the gap in scores fell by {fall:.0%}, but at this cut the gap "
    text += "in {rate} "
    text += "fell far less, if at all." if hidden else "went from {before:.1%} to {after:.1%}."
    shown = {} if hidden else {"before": old, "after": new}
    return [Note.warning("unmoved_decisions", text, fall=removed, rate=words, **shown)]


def lazy_evaluations(
    models: Sequence[Model], sample: Sample, setting: Setting, rule: DecisionRule
) -> list[Evaluation]:
    """Evaluate a frontier's models on their training rows, when those are not in memory."""
    evaluations = []
    mapped = models[0].inputs.features.transform_training(sample)
    for model in models:
        scored = mapped.with_rows(mapped.rows.derive(partial(_scored_by, model)))
        gaps = setting.gaps.oriented(setting.gaps.means(scored.cell_sums[:, 0]))
        evaluations.append(measure(Scored.binned(scored), gaps, setting.loss, rule))
    return evaluations


def _scored_by(model: Model, block: Block) -> Block:
    return replace(block, X=Matrix.of(model.score_mapped(block.X)[:, None]))


class Incumbent:
    """Scores that are evaluated once, and then set beside any number of challengers.

    Get one from ``HeldOut.incumbent``. Score vectors have one entry for each row of the input.
    A group of fewer than ``least`` rows sets no approval ratio or headline.
    """

    def __init__(
        self,
        people: Block,
        scores: Floats,
        gaps: Gaps,
        loss: Loss,
        rule: DecisionRule,
        least: float,
    ) -> None:
        self._block, self._least, self._large = with_scores(people, scores), least, None
        self._ranks = _percentiles(self._block)
        rule = rule if gaps.counts.continuous else rule.or_usual(gaps.counts)
        self.evaluation = _measure(self._block, gaps, loss, rule, least)
        if (large := among_large(gaps, least)).groups != gaps.groups:
            large = large.oriented(large.means(scores_of(self._block) @ people.cells))
            self._large = Incumbent(people, scores, large, loss, rule, least)

    def against(self, scores: Floats, paired: PairedComparison | None = None) -> BeforeAfter:
        """Compare with a challenger's scores.

        ``paired`` supplies the intervals of the gap and the cost, if they must allow for a fit.
        """
        before, old = self.evaluation, self._block
        gaps, loss, new = before.gaps, before.loss_function, with_scores(old, scores)
        after = _measure(new, gaps, loss, before.rule, self._least)
        if paired is None:
            paired = _paired(gaps, loss, old, new)
        else:
            after.figures["imbalance"] = paired.imbalance
        notes = (
            *_squeezed(before, after, np.array([self._ranks, _percentiles(new)]), new),
            *_levelling_down(before, after),
            *worse_ratios(before, after),
            *cautions.proxy(_group_aucs(old, new, gaps.counts), gaps),
            *(note.about("Before") for note in before.notes if note not in after.notes),
            *(note if note in before.notes else note.about("After") for note in after.notes),
            *small_cell_notes(gaps),
        )
        # The audit's test of a gain. At no cost, any gain that it shows gives a positive bound.
        free, scaling = replace(paired, cost=Estimate.normal(0, 0)), SquaredLoss().scaling(gaps.eta)
        narrowed = free.gamma_lower_bound(scaling, 1) > 0
        large = self._large.against(scores) if self._large else None
        return BeforeAfter(before, after, notes, paired.cost.times(loss.scale), narrowed, large)


def _measure(block: Block, gaps: Gaps, loss: Loss, rule: DecisionRule, least: float) -> Evaluation:
    """Evaluate with capped losses, since one certain mistake makes a log loss infinite."""
    result = measure(
        Scored(LocalRows([block]), gaps.counts), gaps, loss, rule, least, capped_losses
    )
    wrong = int(np.isinf(row_losses(loss, scores_of(block), block)).sum())
    return replace(result, notes=(*result.notes, *cautions.capped_loss(wrong, len(block.weight))))


def _paired(gaps: Gaps, loss: Loss, old: Block, new: Block) -> PairedComparison:
    """The comparison of two fixed sets of scores, with variances taken row by row."""
    first, second = scores_of(old), scores_of(new)
    extra = capped_losses(loss, second, old) - capped_losses(loss, first, old)
    means = paired_means(gaps, old.cells, gaps.values(first, old), gaps.values(second, old))
    return PairedComparison(gaps, means, weighted_mean(old.weight, extra))


def _percentiles(block: Block) -> Floats:
    """Each person's share of the weight below them, with ties counted as half."""
    place = np.unique(order_of(block), return_inverse=True)[1]
    return midranks(np.bincount(place, block.weight).astype(np.float64))[place]


def _group_aucs(old: Block, new: Block, counts: GroupCounts) -> Floats:
    """How well the change tells each group from the rest, in either direction.

    A correction may be added to the scores or to their log-odds, so the clearer of the two counts.
    """
    scores = counts.standardised(np.array([scores_of(old), scores_of(new)]))
    old = replace(old, positive=0 * old.weight) if counts.continuous else old
    best = np.full(len(counts.groups), 0.5)
    for scale in (scores, logit(np.clip(scores, ZERO, 1 - ZERO)))[: 1 if counts.continuous else 2]:
        # Rounded, so that floating-point residue ranks nobody.
        distribution = ScoreDistribution.of(old, (scale[1] - scale[0]).round(6), counts)
        by_cell = [midranks(distribution.weights()) @ distribution.mass, distribution.mass.sum(0)]
        sums, share = np.reshape(by_cell, (2, -1, 2)).sum(axis=2)[:, :-1]
        # Mann and Whitney: the AUC follows from the group's mean rank among everyone.
        with np.errstate(divide="ignore", invalid="ignore"):
            best = np.fmax(best, 0.5 + np.abs(sums / share - 0.5) / (1 - share))
    return best
