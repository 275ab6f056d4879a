"""Two sets of scores for the same people: the change in words, and what it hides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy.special import logit

from fairfront.data.cohorts import EVERYONE, over_positives
from fairfront.data.sample import Block, Sample
from fairfront.errors import Note, paragraphs
from fairfront.evaluation import evaluate
from fairfront.evaluation.evaluate import Evaluation, prominent
from fairfront.evaluation.scores import Scored, order_of, scores_of
from fairfront.evaluation.tables import RATE_COLUMNS, group_table
from fairfront.frontier.points import Setting
from fairfront.frontier.result import Solution, Validation
from fairfront.linalg.matrix import Matrix
from fairfront.metrics import decisions
from fairfront.metrics.gaps import FEW, SMALL_CELL, ZERO, Gaps, small_cell_notes, small_groups
from fairfront.metrics.intervals import Estimate, bracket
from fairfront.models.fitted import Model
from fairfront.text import number

# These limits are conventions for when to speak up, not tests of significance.
_SHRUNK = 0.1  # the share of the gap that must go before we ask how it went
_SAME_ORDER = 0.95  # rank correlation
_MINOR = 0.25  # a part this small of a change does not explain it
_FALL = 0.02  # in a rate
_WORSE = 0.01  # a smaller fall in a ratio may not show when it is printed
_PROXY = 0.8  # AUC
_UNCHECKED = Note(
    "change_unchecked",
    "The rows are not in memory, so it was not checked whether the new scores only squeeze the old "
    "together, or stand in for the group. A sample of them in one table would show that.",
)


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
    large: Gaps  # the same gaps without any tiny group
    narrowed: bool  # whether a paired test at about the 5% level shows those to be smaller

    @cached_property
    def headline(self) -> "BeforeAfter":
        """The change that a summary or a page opens with, which no tiny group sets."""
        if self.large.groups == self.before.gaps.groups:
            return self
        before, after = self.before.among(self.large), self.after.among(self.large)
        return replace(self, before=before, after=after)

    def validating(self, solution: Solution, rows: str = "the validation rows") -> Solution:
        """The solution, with a verdict that covers these rows too, and calls them ``rows``."""
        before, after = self.headline.before.imbalance, self.headline.after.figures["imbalance"]
        if self.large.groups != solution.setting.large.groups:
            rows += ", where a different set of groups is large enough to count,"
        return replace(solution, tested=Validation(before, after, self.narrowed, rows))

    @property
    def by_group(self) -> pd.DataFrame:
        """Both tables by group, one above the other, told apart by the column ``scores``."""
        tables = {"before": self.before.by_group, "after": self.after.by_group}
        table = pd.concat([part.assign(scores=name) for name, part in tables.items()])
        return table[["scores", *self.before.by_group.columns]]

    @property
    def backwards_notes(self) -> list[Note]:
        """A warning for each side whose scores rank the outcome backwards."""
        before = evaluate.backwards(self.before, "The score before")
        return before + evaluate.backwards(self.after, "The score after")

    def cost_words(self) -> str:
        """The change in loss as a sentence, which is no surer than its interval."""
        cost = self.loss_change
        value, low, high = (extra_error(self.before, rise) for rise in cost.triple)
        if not np.isfinite(cost.high - cost.low):
            return f"It has {value} prediction error, with no interval."
        if cost.low < 0 < cost.high:
            ends = f"from {low} to {high} prediction error"
            return f"The cost is uncertain: {ends}. The best guess is {value}."
        return f"It has {value} prediction error [{low} to {high}]."

    def effect_words(self, model: str) -> str:
        """What the new scores, called ``model``, do to the large groups' gap and approvals."""
        before, after = self.headline.before, self.headline.after
        return f"{model} {effect(before, after)}{approvals(before, after)}"

    def __repr__(self) -> str:
        text = paragraphs([f"{self.effect_words('The change')} {self.cost_words()}"], self.notes)
        if self.before.continuous:
            return text
        sides = self.before.by_group, self.after.by_group
        table = group_table(sides, self.large, RATE_COLUMNS, verbose=True)
        return f"{text}\n{evaluate.rule_words(self.before.rule)}, before -> after:\n{table}"


def extra_error(before: Evaluation, rise: float) -> str:
    """A rise in loss, as in "2.50% more". It is a share of the old loss unless that is about 0."""
    relative = before.loss > ZERO * before.loss_function.scale * before.gaps.counts.unit**2
    size = f"{abs(rise) / before.loss:.2%}" if relative else f"{abs(rise):.2g}"
    return f"{'under 0.01%' if size == '0.00%' else size} {'less' if rise < 0 else 'more'}"


def effect(before: Evaluation, after: Evaluation) -> str:
    """What new scores do to the gap and the approval ratio, as the rest of a sentence."""
    spec, gap = before.gaps.spec, after.gap_estimate.facing(before.imbalance)
    text = f"takes the gap from {abs(before.imbalance):{spec}} to {bracket(gap, spec)}"
    text += ", the other way." if format(gap.value, spec).startswith("-") else "."
    if before.continuous:
        old, new = (format(evaluate.other_gap(side).value, spec) for side in (before, after))
        text += f" The other gap, in mean {before.gaps.not_averaged}, goes from {old} to {new}."
    return text


def approvals(before: Evaluation, after: Evaluation) -> str:
    """Whom the new scores approve, in sentences that follow others. A handful get none."""
    before, after, gaps = prominent(before), prominent(after), after.gaps
    if after.continuous or after.parity.rows.min().round(6) < FEW:
        return ""
    rates = after.rates()
    pair = dict.fromkeys(decisions.least_approved(rates, after.parity))
    shares = " and ".join(f"{rates[g]:.1%} of {gaps.name(gaps.counts.groups[g])}" for g in pair)
    ratio, was = bracket(after.least_ratio, ".2f"), number(before.least_ratio.value, ".2f")
    text = f" It approves {shares}, a ratio of {ratio} ({was} before)."
    sums = [side.approvals.total for side in (after, before)]
    if all(total.sum() for total in sums):
        new, old = (1 - over_positives(total) / total.sum() for total in sums)
        text += f" Of all those approved, {new:.1%} have the bad outcome ({old:.1%} before)."
    return text


def worst_off(result: Evaluation) -> str:
    """Who is worst off, for a page or a summary that must not describe individuals."""
    if min(result.gaps.rows.min(), prominent(result).parity.rows.min()).round(6) < FEW:
        return "Withheld: a group is so small that its figures would describe individuals."
    return evaluate.who(result)


def change_warnings(
    before: Evaluation, after: Evaluation, large: Gaps, blocks: Sequence[Block]
) -> list[Note]:
    """What the change hides. ``blocks`` hold the old and the new scores, if they are in memory."""
    of_rates = _levelling_down(before, after, large) + _worse_ratios(before, after)
    if not blocks:
        return [*of_rates, _UNCHECKED]
    return _squeezed(before, after, *blocks) + of_rates + _proxy(before.gaps, *blocks)


def side_notes(before: Evaluation, after: Evaluation) -> tuple[Note, ...]:
    """The notes on each set of scores, and on the people."""
    return (
        *(note.about("Before") for note in before.notes if note not in after.notes),
        *(note if note in before.notes else note.about("After") for note in after.notes),
        *small_cell_notes(before.gaps),
    )


def new_kinds(notes: Iterable[Note], known: Iterable[Note], where: str) -> list[Note]:
    """The notes whose codes are not among the known ones, headed by where they were found."""
    codes = {note.code for note in known}
    return [note.about(where) for note in notes if note.code not in codes]


def _squeezed(before: Evaluation, after: Evaluation, old: Block, new: Block) -> list[Note]:
    """Warn if the gap shrank only because the scores drew together, in much the same order."""
    gaps, gap = before.gaps, abs(before.imbalance)
    removed = 1 - abs(after.imbalance) / gap if gap > ZERO else 0.0
    # A continuous outcome's predictions are used as amounts, and not as a ranking.
    if before.continuous or removed < _SHRUNK or after.spread >= before.spread:
        return []
    ranks = np.array([decisions.percentiles(order_of(side), old.weight) for side in (old, new)])
    products = (ranks - 0.5) * old.weight @ (ranks - 0.5).T
    spread = np.sqrt(products[0, 0] * products[1, 1])
    correlation = float(products[0, 1] / spread) if spread > 0 else 0.0
    first, last = (abs(gaps.imbalance(gaps.averaging @ (row @ old.cells))) for row in ranks)
    if correlation < _SAME_ORDER or first - last > _MINOR * removed * first:
        return []
    text = (
        "The gap shrank mainly because the scores were squeezed together (rank correlation "
        "{correlation:.3f}). At a fixed approval rate, much the same people are approved."
    )
    figures = {"correlation": correlation, "before": 100 * first, "after": 100 * last}
    return [Note.warning("squeezed", text, **figures, gaps=[before.imbalance, after.imbalance])]


def _levelling_down(before: Evaluation, after: Evaluation, gaps: Gaps) -> list[Note]:
    """Warn if the widest gap in a compared rate narrowed mainly by the higher rate falling."""
    small = small_groups(gaps)
    for rate, labels in decisions.RATES.items():
        if before.continuous or labels not in gaps.strata:
            continue
        old, new = before.rates(labels), after.rates(labels)
        pair = replace(gaps, notion="demographic_parity").widest(old[gaps.positions])
        high, low = gaps.positions[list(pair)]
        fall, rise = old[high] - new[high], new[low] - old[low]
        narrowed = abs(new[high] - new[low]) <= (1 - _SHRUNK) * (old[high] - old[low])
        if high == low or not narrowed or fall < _FALL or rise >= _MINOR * fall:
            continue
        fields: dict[str, object] = {"rate": rate.replace("_", " ")}
        for side, g in ("higher", high), ("lower", low):
            fields[side] = gaps.name(gaps.counts.groups[g])
            if not small[g]:  # a report withholds a small group's rates, and shows this note
                fields |= {f"{side}_before": old[g], f"{side}_after": new[g]}
        fell = "fell" if small[high] else "fell from {higher_before:.1%} to {higher_after:.1%}"
        went = "went from {lower_before:.1%} to {lower_after:.1%}."
        text = "The gap in {rate} narrowed by levelling down: {higher} " + fell + ", while {lower} "
        text += "gained little or nothing." if small[low] else went
        return [Note.warning("levelling_down", text, **fields)]
    return []


def _worse_ratios(before: Evaluation, after: Evaluation) -> list[Note]:
    """With several attributes, warn of each whose least approval ratio falls."""
    gaps, notes = before.parity, list[Note]()
    if len(gaps.counts.attributes) == 1 or before.continuous:
        return notes
    text = "The approval ratio by {attribute} gets worse: it goes from {before:.2f} to {after:.2f}."
    ratios = np.array([decisions.approval_ratios(s.approvals, gaps)[0][0] for s in (before, after)])
    for attribute, members, _ in gaps.comparisons:
        old, new = ratios[:, gaps.positions[members]].min(axis=1)
        if new <= old - _WORSE:
            fields = {"attribute": attribute.name, "before": old, "after": new}
            notes.append(Note.warning("ratio_worsens", text, **fields))
    return notes


def _proxy(gaps: Gaps, old: Block, new: Block) -> list[Note]:
    """Warn if the change in score tells some group from the rest, in either direction.

    A correction may be added to the scores or to their log-odds, so the clearer of the two counts.
    """
    counts, rows = gaps.counts, gaps.counts.group_rows
    scales = [counts.standardised(np.array([scores_of(old), scores_of(new)]))]
    if not counts.continuous:
        scales.append(logit(np.clip(scales[0], ZERO, 1 - ZERO)))
    members, aucs = counts.unmixed(EVERYONE), np.full(len(rows), 0.5)
    share = members @ counts.share
    for first, second in scales:
        # Rounded, so that floating-point residue ranks nobody.
        sums = members @ (decisions.percentiles((second - first).round(6), old.weight) @ old.cells)
        # Mann and Whitney: the AUC follows from the group's mean rank among everyone.
        with np.errstate(divide="ignore", invalid="ignore"):
            aucs = np.fmax(aucs, 0.5 + np.abs(sums / share - 0.5) / (1 - share))
    # Half of a small cell keeps the chance of reaching the limit by luck negligible.
    aucs = np.where(np.minimum(rows, rows.sum() - rows) >= SMALL_CELL / 2, aucs, 0.5).round(9)
    text = (
        "The change in score is a proxy for the group: it alone tells {group} from the rest with "
        "AUC {auc:.2f}. Where using the group is barred, this may be too."
    )
    group, auc = gaps.name(counts.groups[aucs.argmax()]), aucs.max()
    return [Note.warning("proxy", text, group=group, auc=auc)] if auc >= _PROXY else []


def unmoved_decisions(before: Evaluation, after: Evaluation) -> list[Note]:
    """Warn if the gap in scores fell by a quarter, and that in decisions by a quarter as much."""
    gaps = before.gaps
    rates = (side.approvals.means(gaps.members).value.clip(0, 1) for side in (before, after))
    old, new = (abs(gaps.imbalance(each)) for each in rates)
    removed = 1 - abs(after.imbalance) / before.imbalance
    if removed < _MINOR or old - new >= _MINOR * removed * old:
        return []
    names = [rate for rate, labels in decisions.RATES.items() if labels in gaps.strata]
    words = " or ".join(names).replace("_", " ")
    # With the other groups' rates, the range would give away a small group's.
    shown = {} if small_groups(gaps).any() else {"before": old, "after": new}
    text = "Decisions gain little: the gap in scores fell by {fall:.0%}, but at this cut the gap "
    text += "in {rate} "
    text += "went from {before:.1%} to {after:.1%}." if shown else "fell far less, if at all."
    return [Note.warning("unmoved_decisions", text, fall=removed, rate=words, **shown)]


def lazy_evaluations(
    models: Sequence[Model], sample: Sample, setting: Setting, rule: decisions.DecisionRule
) -> list[Evaluation]:
    """Evaluate a frontier's models on their training rows, when those are not in memory."""
    evaluations = []
    mapped = models[0].inputs.features.transform_training(sample)
    for model in models:
        scored = mapped.with_rows(mapped.rows.derive(partial(_scored_by, model)))
        gaps = setting.gaps.oriented(setting.gaps.means(scored.cell_sums[:, 0]))
        evaluations.append(evaluate.measure(Scored.binned(scored), gaps, setting.loss, rule))
    return evaluations


def _scored_by(model: Model, block: Block) -> Block:
    return replace(block, X=Matrix.of(model.score_mapped(block.X)[:, None]))
