"""A policy's verdict, its summary in plain words, and the cautions that go with it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fairfront.data.cohorts import EVERYONE
from fairfront.data.groups import Group, group_name
from fairfront.errors import Note, Wording
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import ZERO, Gaps, opening
from fairfront.metrics.verdict import Verdict, introduced, summary, text_table
from fairfront.policy.figures import PathFigures, PolicySearch
from fairfront.policy.terms import Amount, Question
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
# A policy that keeps less than this share of the payoff has given up most of its point.
_COSTLY = 0.5
_BETTER = 0.1  # the share of its payoff by which an incumbent must lead, for a warning
# An attribute's ratio or gap that moves by less than this has not really changed.
_WORSE = 0.01
_BRIEF_ROWS = 6  # so that a summary fits one screen
# These notes are no warnings, but nobody should sign a policy without them.
_ALWAYS_SAID = ("correction_columns", "estimated_groups_in_policy", "missing_labels")


def verdict(search: PolicySearch) -> Verdict:
    """Whether the target holds, and what it costs.

    The code is "holds" on new people with the confidence asked for; "met_on_these_rows" only;
    "missed_on_validation"; or, under γ, "not_disqualified".
    """
    question, path, held, k = search.question, search.path, search.validation, search.chosen
    by, confidence = question.by, question.confidence
    figures: dict[str, Any] = {"target": question.target, "confidence": confidence}
    figures |= {"baseline": "incumbent" if path.incumbent else "no_target"}
    for prefix, rows in {"": path, "validation_": held}.items():
        if rows:
            for when, rule in {"before": 0, "after": k}.items():
                figures |= {f"{prefix}{n}_{when}": v for n, v in vars(rows.figures(rule)).items()}
    figures[f"expected_{by}"] = search.expected
    if path.gaps.counts.estimated:
        figures[f"weighted_{by}"] = getattr(path.weighted().figures(k), by)
    target = _target_words(question)
    if question.gamma is not None:
        code, finding = "not_disqualified", f"No rule found disqualifies this one at {target}"
    elif held and not question.limits(held.gaps).holds(held.rates[k]):
        code, finding = "missed_on_validation", f"The validation rows miss the target, {target}"
    elif confidence:
        code = "holds"
        finding = f"With {100 * confidence:g}% confidence, {target} holds on new people"
    else:
        code = "met_on_these_rows"
        finding = f"These rows show {target}, but new people may well not"
    before, after = (number(figures[f"{by}_{when}"], ".3f") for when in ("before", "after"))
    finding += f": the {by} of {RATES[path.gaps.notion]}s is {after} here, against {before} "
    finding += baseline_words(path)
    if held:
        finding += f", and {number(getattr(held.figures(k), by), '.3f')} on the validation rows"
    return Verdict(code, figures, (f"{finding}.", _cost(search)))


def baseline_words(path: PathFigures) -> str:
    return "today" if path.incumbent else "with no target"


def _target_words(question: Question) -> str:
    if (target := question.target) is None:
        return f"γ = {question.gamma:g}"
    limits = {None: target} if isinstance(target, float) else target
    listed = (f"{value:g}" + (f" for {name}" if name else "") for name, value in limits.items())
    bound = "a ratio of at least" if question.min_ratio else "a gap of at most"
    return f"{bound} {', '.join(listed)}"


def _cost(search: PolicySearch) -> str:
    """What the policy is worth beside the baseline."""
    path, held, k = search.path, search.validation, search.chosen
    before, after = path.value[[0, k]]
    cost = "On the fitted rows, which may flatter it, the expected payoff for each applicant is "
    cost += money(after)
    if not k:
        cost += ", and the target costs nothing"
    else:
        cost += f", against {money(before)} {baseline_words(path)}"
        if before > 0 and abs(after - before) <= 2 * before:  # or a percentage says nothing
            cost += f" ({percent(abs(after / before - 1))} {'less' if after < before else 'more'})"
    if held and held.labelled:
        cost += f". By the validation rows' outcomes it is {money(held.realised[k])}, against "
        cost += f"{money(held.realised[0])} {baseline_words(held)}"
    if any(0 < rows.labelled < 1 for rows in (path, held) if rows):
        cost += ". That takes people with no outcome to fare as their scores say"
    return f"{cost}."


def strongest_words(search: PolicySearch) -> str:
    """What happens to the strongest applicants. Format 2 did not record it."""
    if not len(shares := search.path.strongest_declined):
        return ""
    return (
        f"Of the strongest tenth, {percent(shares[search.chosen])} are declined, against "
        f"{percent(shares[0])} {baseline_words(search.path)}."
    )


def describe(
    search: PolicySearch, notes: Sequence[Note], more: list[str], wording: Wording, verbose: bool
) -> str:
    """The text of ``print(policy)``. If ``verbose``, it adds the path, ``more`` and every note."""
    gaps, path, k = search.path.gaps, search.path, search.chosen
    # In format 2, the figures may be of fewer rows than were given.
    rows = np.array([search.n_rows]) if search.source == "held_out" else gaps.counts.rows
    scope = opening(replace(gaps, counts=replace(gaps.counts, rows=rows)))
    if not path.labelled:
        scope = scope.partition(" The good outcome")[0]
    volume = f"The policy approves {percent(path.figures(k).approval_rate)}."
    for name, most in search.question.terms.most.items():
        used = path.used[name][k] * search.total_weight
        volume += f" It uses {money(used)} of {money(most)} in {name!r}."
    said = [note for note in notes if note.code in _ALWAYS_SAID and note.level != "warning"]
    volume = introduced(scope, f"{volume} {strongest_words(search)}", wording, verbose)
    lines = [*verdict(search).sentences, volume, *said]
    table = _groups(search, verbose) + (f"\n\n{_path(search)}" if verbose else "")
    others = [n for n in notes if n.level == "warning" or (verbose and n not in said)]
    return summary(lines, table, more, others, wording, verbose)


def _groups(search: PolicySearch, verbose: bool) -> str:
    """Each group's rates before and after, and the least ratio of those that a limit covers.

    A brief table has only a few groups that a limit covers: those with the least ratios, before
    or after.
    """
    path, k = search.path, search.chosen
    outcome, gaps = path.outcome(k, search.question), path.gaps
    columns = {"approval_rate_before": "approved before", "approval_rate_after": "after"}
    if path.labelled:
        columns |= {"bad_rate_before": "bad rate before", "bad_rate_after": "after"}
    if verbose:
        columns |= {"swapped_in": "swapped in", "swapped_out": "out"}
    table = outcome.by_group.join(outcome.swaps)
    before, ratios = _least_ratios(gaps, path.rates[0]), _least_ratios(gaps, path.rates[k])
    worst_first = sorted(ratios, key=lambda group: min(ratios[group], before.get(group, 1)))
    rows, groups = [], gaps.counts.groups
    shown = worst_first[:_BRIEF_ROWS] or groups
    for group in sorted(groups, key=lambda group: not verbose and group not in shown):
        row = table.iloc[groups.index(group)]
        name = group_name(group, gaps.counts.titles, brief=True)
        shares = ["" if math.isnan(share) else percent(share) for share in row[list(columns)]]
        ratio = f"{ratios[group]:.3f}" if group in ratios else ""
        rows.append([name, f"{row['rows']:,.0f}", *shares, ratio])
    return text_table(["group", "rows", *columns.values(), "ratio"], rows, verbose, len(shown))


def _least_ratios(gaps: Gaps, rates: Floats) -> dict[Group, float]:
    """Each group's least ratio to its reference, or else to the group with the highest rate."""
    ratios: dict[Group, float] = {}
    for _, means, reference in gaps.comparisons:
        top = rates[means].max() if reference is None else rates[reference]
        for mean in means if top > 0 else ():
            group = gaps.cohorts[mean].group
            ratios[group] = min(ratios.get(group, math.inf), rates[mean] / top)
    return ratios


def _path(search: PolicySearch) -> str:
    """What each ratio costs, for each applicant."""
    names = {0: "today", search.unlimited: "no target", search.chosen: "this policy"}
    rows = []
    for k, lost in enumerate(search.path.value[0] - search.path.value):
        rule = search.path.figures(k)
        rates = number(rule.ratio, ".3f"), f"{rule.gap:.3f}", percent(rule.approval_rate)
        rows.append([names.get(k, ""), *rates, money(rule.value), money(lost)])
    return text_table(["rule", "ratio", "gap", "approved", "value", "value lost"], rows)


def _amount_words(amount: Amount) -> str:
    if isinstance(amount, list):
        return "the amount given"
    return repr(amount) if isinstance(amount, str) else f"{amount:g}"


def details(search: PolicySearch, bound: float, prices: dict[str, float]) -> list[str]:
    """What a verbose summary says of the method, the proof and the directions that are kept."""
    question, path = search.question, search.path
    good, bad = map(_amount_words, question.terms.amounts.listed[:2])
    listed = ", ".join(f"{name} {money(price)}" for name, price in prices.items())
    lines = [
        f"Class: {question.hypothesis}. An approval is worth {good} with the good outcome and "
        f"{bad} without.",
        f"This is the best rule found. By these scores, no selection of these rows that meets the "
        f"target and the terms is worth more than {money(bound)}, even one that reads the group.",
        f"What one more unit of each limit is worth: {listed}.",
    ]
    for sign, way in {1: "More", -1: "Less"}.items():
        if names := [repr(name) for name, kept in search.directions.items() if kept == sign]:
            lines.append(f"{way} of these never loses an approval: {', '.join(names)}.")
    if path.labelled:
        before, after = map(money, path.realised[[0, search.chosen]])
        lines.append(f"By the real outcomes the payoff is {after}, against {before}.")
    if search.expected is not None:
        lines.append(f"On new people, expect a {question.by} of about {search.expected:.2f}.")
    if search.assured is not None:
        ratio, gap = rounded_outwards(*search.assured)
        lines.append(
            f"The validation rows alone show, at 95% each, a ratio of at least {ratio:.3f} and a "
            f"gap of at most {gap:.3f}."
        )
    return lines


def rounded_outwards(least_ratio: float, widest_gap: float) -> tuple[float, float]:
    """Round two bounds to three places, so that neither claims more than was shown."""
    return math.floor(1000 * least_ratio) / 1000, math.ceil(1000 * widest_gap) / 1000


def cautions(search: PolicySearch) -> list[Note]:
    """The notes that follow from the path's figures alone."""
    checks = _payoff, _better_today, _volume, _levelling, _other_attributes, _assumptions
    return [note for check in checks for note in check(search)]


def missed(question: Question, held: PathFigures, k: int, clear: bool) -> Note:
    """The warning that the validation rows miss the target, by more than chance if ``clear``."""
    limits = question.limits(held.gaps)
    worst = (slack := limits.slack(held.rates[k])).argmin()
    return Note.warning(
        "missed_on_validation",
        "The policy misses its target on the validation rows, {how}: the {by} is {figure:.3f} for "
        "{group}.",
        how="by more than chance explains" if clear else "though within their sampling error",
        by=question.by,
        figure=limits.figure(slack)[worst],
        group=held.gaps.describe(limits.low[worst], titled=True),
        clear=clear,
    )


def _payoff(search: PolicySearch) -> list[Note]:
    """Warn if a profit became a loss, or if the target takes most of it."""
    path, held, k = search.path, search.validation, search.chosen
    before, after = path.value[[0, k]]
    text = "A profit became a loss: {where}, the payoff for each applicant is {loss}, not {profit}."
    where, profit, loss = "on these rows", before, after
    if held and held.labelled and held.realised[k] < 0 < max(held.realised[0], after):
        where, loss = "on the validation rows", held.realised[k]
        profit = held.realised[0] if held.realised[0] > 0 else after
    if loss < 0 < profit:
        figures = {"where": where, "loss": money(loss), "profit": money(profit)}
        return [Note.warning("profit_to_loss", text, **figures)]
    if 0 <= after < _COSTLY * (best := path.value[search.unlimited]):
        text = "The target takes {share:.0%} of the payoff that the best rule without it earns."
        return [Note.warning("costly_target", text, share=1 - after / best)]
    return []


def _better_today(search: PolicySearch) -> list[Note]:
    """Warn if today's decisions meet the target and pay more, or far outdo every rule found."""
    path, question = search.path, search.question
    today, best, chosen = path.value[[0, search.unlimited, search.chosen]]
    met = question.target is not None and question.limits(path.gaps).holds(path.rates[0])
    if path.incumbent and met and today - chosen > ZERO * abs(today):
        text = (
            "Today's decisions already meet the target on these rows, and pay more than this "
            "policy. Unless they break your terms, consider keeping them."
        )
        return [Note.warning("incumbent_pays_more", text)]
    if today - best <= _BETTER * abs(today):
        return []
    text = (
        "Today's decisions pay about {lead} more for each applicant than the best rule with no "
        "target. They may break your terms, such as a budget. If not, they rest on more rows, or "
        "on something that {X} lacks: add those, or correct today's own score."
    )
    return [Note.warning("incumbent_pays_more", text, lead=money(today - best))]


def _volume(search: PolicySearch) -> list[Note]:
    """Warn if far more people are approved, or if the baseline approves all or none."""
    before, after = search.path.approved[[search.unlimited, search.chosen]].sum(axis=1).tolist()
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
    approved, counts = search.path.approved, search.path.gaps.counts
    moved = approved[search.chosen] - approved[search.unlimited]
    change = counts.unmixed(EVERYONE) @ moved / len(counts.attributes)
    gained, lost = change[change > 0].sum(), -change[change < 0].sum()
    if lost < 0.005 or gained >= _LEVELLED * lost:
        return []
    text = (
        "The target was reached mostly by levelling down. Groups lose approvals amounting to "
        "{lost:.1%} of all applicants, while the others gain {gained:.1%}."
    )
    return [Note.warning("levelling_down", text, lost=float(lost), gained=float(gained))]


def _other_attributes(search: PolicySearch) -> list[Note]:
    """Warn of each attribute with no limit whose ratio falls."""
    if not isinstance(search.question.target, dict):
        return []
    table = search.path.outcome(search.chosen, search.question).by_attribute
    fell = table["ratio_after"] < table["ratio_before"].clip(upper=1) - _WORSE
    text = "{name!r} has no limit, and its ratio falls from {before:.3f} to {after:.3f}."
    return [
        Note.warning(
            "ratio_worsens", text, name=name, before=row["ratio_before"], after=row["ratio_after"]
        )
        for name, row in table[fell & table["target"].isna()].iterrows()
    ]


def _assumptions(search: PolicySearch) -> list[Note]:
    """What the figures assume of estimated groups, and of rows with no label."""
    path, by, notes = search.path, search.question.by, []
    estimators = {attribute.estimator for attribute in path.gaps.counts.attributes}
    fields = {"by": by, "weighted": getattr(path.weighted().figures(search.chosen), by)}
    if "regression" in estimators:
        text = (
            "Groups are estimated by regression, which assumes that their probabilities are "
            "calibrated and say nothing more of a decision once the group is known. Weighting rows "
            "by them, which hides some of any gap, gives a {by} of {weighted:.3f}."
        )
        notes.append(Note("estimated_groups_in_policy", text, **fields))
    if "weighted" in estimators:
        text = (
            "Rows are weighted by their probabilities of each group, so the true groups are "
            "probably further apart than the {by} of {weighted:.3f} says."
        )
        notes.append(Note.warning("estimated_groups_in_policy", text, **fields))
    if path.labelled < 1:
        text = (
            "{share:.0%} of these people have no outcome. Approval rates count everyone. Payoffs "
            "and other rates assume that those people fare as their scores say, which fails if "
            "earlier decisions used facts that are not in {X}, or declined everyone like them."
        )
        notes.append(Note("missing_labels", text, share=1 - path.labelled))
    return notes
