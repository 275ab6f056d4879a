"""The figures of given scores, and of two sets of scores side by side."""

import math
from dataclasses import dataclass

import pandas as pd

from fairfront.data.arrays import Floats
from fairfront.data.groups import Group
from fairfront.measures.decisions import DecisionRule, among, approval_ratios
from fairfront.measures.losses import Loss
from fairfront.measures.notions import ZERO, Gaps
from fairfront.measures.ranking import Cut
from fairfront.measures.uncertainty import Estimate, Moments
from fairfront.messages import Message, Note
from fairfront.results.details import Detailed, details
from fairfront.results.points import title
from fairfront.results.summaries import (
    SMALL_CELL,
    among_whom,
    defined,
    eta_line,
    number,
    opening,
    paragraphs,
)

_GROUPS_SHOWN = 8
INTERVALS = "Brackets hold 95% intervals for new people drawn as these were."
GAMMA = "γ is the rate at which accuracy is traded for a narrower gap; smaller is stricter."
RATE_WORDS = {
    "approval_rate": "approved",
    "true_positive_rate": "true positive rate",
    "false_positive_rate": "false positive rate",
    "bad_rate": "bad rate",
}


@dataclass(frozen=True)
class EvaluationDetails:
    figures: dict[str, Estimate]
    gaps: Gaps
    loss: Loss
    means: Floats
    spread: float
    rule: DecisionRule
    cut: Cut  # this and the approvals follow the usual rule, if none was given
    approvals: Moments


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Detailed[EvaluationDetails]):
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
    _details: EvaluationDetails

    @property
    def loss(self) -> float:
        return self._details.figures["loss"].value

    @property
    def imbalance(self) -> float:
        """The gap in mean score. With several gaps, the widest."""
        return self._details.figures["imbalance"].value

    @property
    def auc(self) -> float:
        return self._details.figures["auc"].value

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample. The summary names that cell."""
        return self._details.gaps.eta

    @property
    def lower_scored(self) -> Group:
        """The value of ``A`` on the lower side of the widest gap."""
        return self._details.gaps.cell(self._details.gaps.widest(self._details.means)[1])[0]

    @property
    def threshold(self) -> float | None:
        """The score at which approval starts, given or found. None without decisions."""
        return self._details.cut.score if self._details.rule.decides else None

    def to_frame(self) -> pd.DataFrame:
        """``value``, ``low`` and ``high`` of the loss, imbalance, AUC and least approval ratio."""
        rows = {name: e.triple for name, e in self._details.figures.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "low", "high"])

    def __repr__(self) -> str:
        figures, gaps = self._details.figures, self._details.gaps
        loss = bracket(figures["loss"], ".6g") if math.isfinite(self.loss) else "see the warning"
        lines = [
            opening(gaps),
            who(self),
            *(group_lines(self) if self._details.rule.decides else ()),
            f"Loss: {loss}. AUC: {bracket(figures['auc'], '.3f')}. {INTERVALS}",
            f"Method: {title(self._details.loss, gaps)}. {eta_line(gaps)}",
        ]
        return paragraphs(lines, self.notes)


@dataclass(frozen=True)
class BeforeAfterDetails:
    loss_change: Estimate  # after less before, with a paired interval
    narrowed: bool  # whether a paired test at about the 5% level shows a smaller absolute gap


@dataclass(frozen=True, eq=False, repr=False)
class BeforeAfter(Detailed[BeforeAfterDetails]):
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
    _details: BeforeAfterDetails

    @property
    def by_group(self) -> pd.DataFrame:
        """Both tables by group, one above the other, told apart by the column ``scores``."""
        tables = {"before": self.before.by_group, "after": self.after.by_group}
        table = pd.concat([part.assign(scores=name) for name, part in tables.items()])
        return table[["scores", *self.before.by_group.columns]]

    def __repr__(self) -> str:
        rule = f"{rule_words(details(self.before).rule)}, before -> after:"
        lines = [f"The change {effect(self.before, self.after)}", rule]
        return paragraphs([*lines, *group_lines(self.before, self.after)], self.notes)


def bracket(estimate: Estimate, spec: str) -> str:
    if math.isnan(estimate.value):
        return "undefined"
    if not math.isfinite(estimate.high - estimate.low):
        return f"{estimate.value:{spec}} [no interval]"
    return f"{estimate.value:{spec}} [{estimate.low:{spec}}, {estimate.high:{spec}}]"


def rule_words(rule: DecisionRule) -> str:
    if rule.approval_rate is None:
        return f"Approving scores of {rule.threshold:g} or more"
    return f"Approving the top {100 * rule.approval_rate:.3g}%"


def who(result: Evaluation) -> str:
    """Who is worse off: in approvals, and then in the scores that the notion compares."""
    found, gap = details(result), details(result).figures["imbalance"]
    gaps, rates = found.gaps, among(found.approvals, (0, 1)).value
    sizes = gaps.census.group_rows
    named = [
        gaps.census.titles.group(group) + f" (only {size:.0f} people)" * bool(size < SMALL_CELL)
        for group, size in zip(gaps.census.groups, sizes, strict=True)
    ]
    low, high = int(rates.argmin()), int(rates.argmax())
    text = f"{rule_words(found.rule.or_usual(gaps.census))}, "
    if rates[high] - rates[low] <= ZERO:
        text += f"every group has {rates[low]:.1%} approved. "
    else:
        text += (
            f"{named[low]} is approved least: {rates[low]:.1%}, against {rates[high]:.1%} for "
            f"{named[high]}, an approval ratio of {bracket(approval_ratio(result), '.2f')}. "
        )
    if abs(gap.value) <= ZERO:
        return f"{text}The groups' mean scores do not differ: the gap is {bracket(gap, 'z.4f')}."
    high, low = gaps.widest(found.means)
    return (
        f"{text}Among {among_whom(gaps, low)}, "
        f"{named[low % gaps.n_groups]} is scored lower than {named[high % gaps.n_groups]} on "
        f"average. The {'gap' if gaps.single else 'widest gap'} is {bracket(gap, '.4f')}."
    )


def approval_ratio(result: Evaluation) -> Estimate:
    """The lowest group's approval rate over the highest's, under the usual rule if none is set."""
    return approval_ratios(details(result).approvals)[1]


def effect(before: Evaluation, after: Evaluation) -> str:
    """What an alternative does and costs, as the rest of a sentence."""
    return (
        f"takes the approval ratio from {defined(approval_ratio(before).value, '.2f')} to "
        f"{bracket(approval_ratio(after), '.2f')}, and the gap from {number(before.imbalance)} to "
        f"{bracket(details(after).figures['imbalance'], 'z.4f')}. It has "
        f"{extra_error(before, after)}: the loss goes from {before.loss:.5g} to {after.loss:.5g}, "
        f"and AUC from {defined(before.auc, '.3f')} to {defined(after.auc, '.3f')}."
    )


def extra_error(before: Evaluation, after: Evaluation) -> str:
    rise = after.loss - before.loss
    relative = before.loss > ZERO * details(before).loss.scale
    size = f"{abs(rise) / before.loss:.2%}" if relative else f"{abs(rise):.2g}"
    return f"{size} {'less' if rise < 0 else 'more'} prediction error"


def group_lines(*results: Evaluation) -> list[str]:
    gaps, lines = details(results[0]).gaps, []
    groups = gaps.census.groups
    for g, group in enumerate(groups[:_GROUPS_SHOWN]):
        rates = [
            f"{words} " + " -> ".join(defined(r.by_group[name].iloc[g], ".1%") for r in results)
            for name, words in RATE_WORDS.items()
        ]
        ratios = (defined(r.by_group["approval_ratio"].iloc[g], ".2f") for r in results)
        rates.insert(1, f"ratio {' -> '.join(ratios)}")
        lines.append(f"  {gaps.name(group)}: {', '.join(rates)}.")
    if (more := len(groups) - _GROUPS_SHOWN) > 0:
        lines.append(Message("  {by_group} has the other {n} group(s).", n=more))
    return lines
