"""A policy in plain words, and the cautions that go with it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairfront.data.groups import group_name
from fairfront.errors import Note, Option, Wording, paragraphs
from fairfront.metrics.gaps import ZERO, Gaps, opening
from fairfront.policy.figures import PathFigures, PolicyFigures, PolicySearch, Question
from fairfront.text import money, number, percent

RATES = {
    "demographic_parity": "approval rate",
    "equal_opportunity": "true positive rate",
    "predictive_equality": "false positive rate",
    "equalized_odds": "true or false positive rate",
}
# An approval rate above this is nearly everyone, and a rise of this much is many more people.
_NEARLY_ALL = 0.9
_MUCH_MORE = 0.1
# Levelling down: the groups that gain get less than this share of the approvals that others lose.
_LEVELLED = 0.25


def summary(
    search: PolicySearch, upper_bound: float, notes: Sequence[Note], wording: Wording
) -> str:
    """The text of ``print(policy)``: warnings, then the findings, then the other notes."""
    policy = "That rule is the policy: the target changes nothing."
    if search.chosen:
        policy = f"This policy {_approvals(search, search.chosen)}."
    lines = [_asked(search), f"With no target, the best rule {_approvals(search, 0)}.", policy]
    lines += [*_cost(search, upper_bound), _on_new_people(search), *_on_validation(search)]
    warnings = [note for note in notes if note.level == "warning"]
    others = [note for note in notes if note.level != "warning"]
    parts = paragraphs([], warnings, wording), paragraphs(lines, others, wording)
    return "\n".join(filter(None, parts))


def _target(question: Question) -> str:
    if question.min_ratio is not None:
        return f"a ratio of at least {question.min_ratio:g}"
    if question.max_gap is not None:
        return f"a gap of at most {question.max_gap:g}"
    return f"γ = {question.gamma:g}"


def _asked(search: PolicySearch) -> str:
    """Whose rows these are, and what was asked for."""
    question, gaps = search.question, search.path.gaps
    # The figures may be of fewer rows than were given.
    everyone = replace(gaps, counts=replace(gaps.counts, rows=np.array([search.n_rows])))
    terms, amounts = question.terms, vars(question.terms.amounts).values()
    good, bad, cost = (repr(a) if isinstance(a, str) else f"{a:g}" for a in amounts)
    wanted = [f"{_target(question)} between the groups' {RATES[gaps.notion]}s"]
    if terms.approval_rate is not None:
        wanted.append(f"approving {100 * terms.approval_rate:g}%")
    if terms.budget is not None:
        wanted.append(f"a budget of {money(terms.budget)} at a cost of {cost} for each approval")
    return (
        f"{opening(everyone)} An approval is worth {good} with it and {bad} without. "
        f"Asked for: {', '.join(wanted)}. Class: {question.hypothesis}."
    )


def _people(gaps: Gaps, mean: int) -> str:
    """Name the people whom one rate is of."""
    (group, labels), titles = gaps.cohorts[mean], gaps.counts.titles
    among = f" with {titles.label(gaps.counts.labels[labels[0]])}" if len(labels) == 1 else ""
    return f"{group_name(group, titles)}{among}"


def _approvals(search: PolicySearch, k: int) -> str:
    """Whom a rule approves least and most, in the stratum that is furthest from the target."""
    gaps, rates, figures = search.path.gaps, search.path.rates[k], search.path.figures(k)
    if not figures.approval_rate:
        return "approves nobody"
    parity = search.question.parity
    worst = np.argmax([parity.unfairness(row[None]) if row.any() else 0 for row in rates])
    ends = np.argsort(rates[worst], kind="stable")[[0, -1]] + worst * gaps.n_groups
    low, high = (f"{percent(rates.flat[end])} of {_people(gaps, end)}" for end in ends)
    overall = percent(figures.approval_rate)
    return f"approves {low} and {high}: {_standing(figures)}, with {overall} of everyone approved"


def _standing(figures: PolicyFigures) -> str:
    return f"ratio {number(figures.ratio, '.3f')}, gap {figures.gap:.3f}"


def _cost(search: PolicySearch, upper_bound: float) -> list[str]:
    """What the policy is worth beside the baseline, and the bound on any selection."""
    before, after = search.path.figures(0), search.path.figures(search.chosen)
    lost = before.value - after.value
    share = f"{lost / before.value:.2%}, or " if before.value > 0 else ""
    swaps = [
        f"{cells.sum():.1%} are swapped {way}"
        + (f" (bad rate {cells[:, 0].sum() / cells.sum():.1%})" if cells.any() else "")
        for way, cells in search.path.swapped(search.chosen).items()
    ]
    value = f"The expected payoff for each applicant is {money(after.value)}"
    real = f"By the real outcomes it is {money(after.realised_value)}"
    if search.chosen:
        cost = f"a cost of {share}{money(lost * search.total_weight)} over all these people"
        value += f", against {money(before.value)}: {cost if lost > 0 else 'no cost'}"
        real += f", against {money(before.realised_value)}. Of everyone, {' and '.join(swaps)}"
    rows = "the held-out rows" if search.source == "held_out" else "these rows"
    return [
        f"{value}. {real}.{_spent(search)}",
        f"By these scores, no selection of {rows} that meets the target and the terms is "
        f"worth more than {money(upper_bound)}, even one that reads the group.",
    ]


def _spent(search: PolicySearch) -> str:
    if search.question.terms.budget is None:
        return ""
    spent = money(search.path.figures(search.chosen).spending * search.total_weight)
    if search.source != "held_out":
        return f" It spends {spent}."
    return (
        f" Its cut-off is set to meet the budget. Scaled up from the held-out rows alone, it would "
        f"spend {spent}."
    )


def _on_new_people(search: PolicySearch) -> str:
    """How sure it is that the target holds on new people."""
    if (confidence := search.question.confidence) is not None:
        return (
            f"With {100 * confidence:g}% confidence, the target holds on new people from "
            f"the same population. The figures above are of the {search.path.gaps.counts.n_rows:,} "
            "rows that were held out to show it."
        )
    if search.question.gamma is not None:
        return "No rule on the path disqualifies this one on these rows. New people may differ."
    scores = ", by out-of-fold scores" if search.source == "out_of_fold" else ""
    if not search.chosen:
        return f"The target is met on these rows{scores}. Nothing is shown about new people."
    return (
        f"The target is met on these rows{scores}. On new people it is about as likely as not to "
        "hold, and less likely with many groups or features."
    )


def _on_validation(search: PolicySearch) -> list[str]:
    if search.validation is None or search.assured is None:
        return []
    before, after = search.validation.figures(0), search.validation.figures(search.chosen)
    ratio, gap = rounded_outwards(*search.assured)
    return [
        f"On {search.validation.gaps.counts.n_rows:,} validation rows: {_standing(after)}, "
        f"{after.approval_rate:.1%} approved, and a real payoff of {money(after.realised_value)} "
        f"for each applicant against {money(before.realised_value)} with no target. They show, at "
        f"95% each, a ratio of at least {ratio:.3f} and a gap of at most {gap:.3f}.",
    ]


def rounded_outwards(least_ratio: float, widest_gap: float) -> tuple[float, float]:
    """Round two bounds to three places, so that neither claims more than was shown."""
    return math.floor(1000 * least_ratio) / 1000, math.ceil(1000 * widest_gap) / 1000


def cautions(search: PolicySearch) -> list[Note]:
    """The notes that follow from the path's figures alone."""
    notes = [*_volume(search.path, search.chosen), *_levelling(search), *_missed(search)]
    if search.source == "out_of_fold":
        text = (
            "The figures are of out-of-fold scores, as new people would get. Deciding these same "
            "rows again gives other figures, since the learners have seen them."
        )
        notes.append(Note("out_of_fold_figures", text))
    if search.source != "held_out" and search.question.gamma is None:
        text = "Give {option} to leave a margin, so that the target holds on new people."
        notes.append(Note("no_confidence", text, option=Option("confidence", 0.95)))
    return notes


def _volume(path: PathFigures, k: int) -> list[Note]:
    """Warn if far more people are approved, or if the baseline approves all or none."""
    before, after = path.figures(0).approval_rate, path.figures(k).approval_rate
    rates = {"before": before, "after": after}
    if after - before > (0.02 if after > _NEARLY_ALL else _MUCH_MORE):
        text = (
            "The target was reached by approving {how_many}: {before:.0%} became {after:.0%}. "
            "{approval_rate} holds the volume fixed."
        )
        how_many = "nearly everyone" if after > _NEARLY_ALL else "many more people"
        return [Note.warning("approves_nearly_all", text, how_many=how_many, **rates)]
    if not ZERO < before < 1 - ZERO:
        text = (
            "Even with no target, the best rule approves {before:.0%} of people. Check {payoffs}, "
            "where a loss is a negative number, or set {approval_rate}."
        )
        return [Note.warning("trivial_baseline", text, **rates)]
    return []


def _levelling(search: PolicySearch) -> list[Note]:
    """Warn if the gap was closed mostly by approving fewer people in the better-off groups."""
    approved = search.path.approved
    change = (approved[search.chosen] - approved[0]).reshape(-1, 2).sum(axis=1)
    gained, lost = change[change > 0].sum(), -change[change < 0].sum()
    if lost < 0.005 or gained >= _LEVELLED * lost:
        return []
    text = (
        "The target was reached mostly by levelling down. Groups lose approvals amounting to "
        "{lost:.1%} of all applicants, while the others gain {gained:.1%}."
    )
    return [Note.warning("levelling_down", text, lost=float(lost), gained=float(gained))]


def _missed(search: PolicySearch) -> list[Note]:
    """Warn if the target does not hold on the validation rows."""
    question, path, k = search.question, search.validation, search.chosen
    if path is None or question.gamma is not None or question.parity.holds(path.rates[k]):
        return []
    text = "The policy misses {target} on the validation rows: {standing}."
    standing = _standing(path.figures(k))
    return [Note.warning("missed_on_validation", text, target=_target(question), standing=standing)]
