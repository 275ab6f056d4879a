"""The results, :class:`Frontier` and :class:`Solution`, with their tables and printed summaries."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairfront.data.cohorts import group_index
from fairfront.data.groups import Group, group_name
from fairfront.errors import InputError, Note, Option, Wording
from fairfront.frontier import plots
from fairfront.frontier.certificate import Certificate, Curve, certify, fair_limit
from fairfront.frontier.limit import implied_rule, read_choice
from fairfront.frontier.points import FrontierPoint, Setting, choice_notes, method_title
from fairfront.frontier.rule import (
    ABSOLUTE,
    DIRECTED,
    Point,
    Rule,
    effective_unfairness,
    read_gain,
    read_gamma,
    read_point,
)
from fairfront.metrics.gaps import (
    ZERO,
    Gaps,
    among_whom,
    eta_line,
    format_gap,
    gap_spec,
    lower_than,
    opening,
    small_groups,
)
from fairfront.metrics.losses import unscaled_scaling
from fairfront.metrics.verdict import Verdict, summary, text_table
from fairfront.models.fitted import Model
from fairfront.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_GAMMAS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_LOCAL = Note(
    "local_certificate",
    "For a proof that covers a whole class, use {boosted}, or {Around} on a score that you have.",
    boosted=Option("hypothesis", "boosted"),
)
_COARSE = (
    "The stored points are far apart here: the exact choice may have a gap near {gap:.4f}. "
    "Use {solve_gamma_fair} with {asked}, or trace more points."
)
_UNCHANGED = ("baseline_chosen", "no_fairer_model")  # the notes that open a summary


@dataclass(frozen=True, eq=False, repr=False)
class Frontier:
    """The trade-off between loss and imbalance in one class, on one sample.

    Attributes
    ----------
    points : tuple of FrontierPoint
        From the most accurate model down in imbalance. Under directed gain they go past zero.
    effective_unfairness : float
        The baseline's γ̂: a larger γ changes nothing. It is what the stored points witness, so it
        errs low, and with very few points it may be far too low.
    own_score : Point or None
        The loss and imbalance of the score that the class is ``Around``.
    notes : tuple of str
        What to know about the data and the solving, including any point that failed.
    """

    points: tuple[FrontierPoint, ...]
    effective_unfairness: float
    notes: tuple[Note, ...]
    # The rest is for the library's own use.
    setting: Setting
    curve: Curve
    own_score: Point | None
    radius: float | None  # of the class's ball, if it has one

    @property
    def baseline(self) -> FrontierPoint:
        """The most accurate point."""
        return self.points[0]

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample."""
        return self.setting.gaps.eta

    def select(
        self,
        gamma: float | None = None,
        *,
        max_gap: float | None = None,
        max_loss_increase: float | None = None,
        gain: str | None = None,
        scaling: Callable[[float, float], float] | None = None,
    ) -> "Solution":
        """Choose among the stored points, by exactly one of the first three arguments.

        No data is needed and nothing is solved, so the certificate is only as tight as the points
        are close; ``solve_gamma_fair`` takes the same three, and makes it tight.

        Parameters
        ----------
        gamma : float
            The most accurate point that no other disqualifies.
        max_gap : float
            The most accurate point whose absolute imbalance is at most this.
        max_loss_increase : float
            The least imbalanced point whose loss exceeds the baseline's by at most this.
            With either limit, the solution's ``gamma`` is the least at which no stored point
            disqualifies the choice.
        gain, scaling : optional
            Judge by another gain or scaling than the frontier was traced with.
        """
        choice = read_choice(gamma, max_gap, max_loss_increase)
        setting, curve = self._setting_with(gain, scaling), self.curve
        question, asked = setting.question(choice), Option(*next(iter(choice.items())))
        if isinstance(question, Rule):
            if (k := curve.scan(question)) is None:
                raise InputError("Every stored point is disqualified. Try {other}.", other=ABSOLUTE)
            rule, exact_gap = question, fair_limit(curve, question, curve.floor, setting.tol)
        else:
            k, (exact_gap, _) = question.choose(curve), question.reach(curve)
            rule = implied_rule(curve, k, question.judge)
        unit = setting.unit
        if (least := abs(self.points[k].imbalance)) > choice.get("max_gap", math.inf) + ZERO * unit:
            raise InputError(
                "{asked} is out of reach: the least imbalanced model has {least:.6g}. "
                "Allow that much, or widen the class.",
                asked=asked,
                least=least,
            )
        proved = certify(curve, k, rule, setting.tol, setting.loss_unit)
        excess = unit * proved.max_violation, unit * proved.global_violation
        certificate = Certificate(proved.scope, *excess, proved.loss_gap)
        notes = list(choice_notes(setting, curve, self.points[k], k, asked, certificate))
        if abs(exact_gap - curve.imbalance[k]) > max(curve.imbalance[0] / 15, 1e-3):
            notes.append(Note("coarse_frontier", _COARSE, gap=float(unit * exact_gap), asked=asked))
        if certificate.scope == "local":
            notes.append(_LOCAL)
        limit = {} if "gamma" in choice else choice
        return Solution(self, rule.gamma, certificate, (*notes, *self.notes), k, setting, limit)

    def effective_unfairness_of(self, point: Point, *, gain: str | None = None) -> float:
        """The least γ at which no model of the class disqualifies a model of your own.

        It is infinite if the class has a fairer model that is no less accurate. As with
        ``effective_unfairness``, it is what the stored points witness, so it errs low: ask a
        frontier from ``trace_frontier``, which has many.

        Parameters
        ----------
        point : Point or Evaluation
            Your model's loss and imbalance, on the frontier's rows and under its loss and notion.
            A ``Point``'s imbalance is positive if it runs the baseline's way. The result of
            ``evaluate`` is given that sign for you.
        gain : "directed" or "absolute", optional
            By default the frontier's own.
        """
        setting, curve = self._setting_with(gain, None), self.curve
        given = read_point("point", point)
        imbalance = (
            given.imbalance if setting.gaps.single else abs(given.imbalance)
        ) / setting.unit
        if isinstance(gaps := getattr(point, "gaps", None), Gaps):
            loss = getattr(point, "loss_function", setting.loss)
            if (gaps.notion, loss) != (setting.gaps.notion, setting.loss):
                title = method_title(setting.loss, setting.gaps)
                raise InputError(f"point has another loss or notion. Evaluate it under {title}.")
            imbalance *= gaps.sign * setting.gaps.sign if gaps.single else 1
        at, losses = curve.imbalance[::-1], curve.loss[::-1]
        if curve.optima_are_global:
            # A convex class holds the blend of two points, which may be fairer at no cost.
            blend = np.clip(imbalance - math.copysign(2 * ZERO, imbalance), at[0], at[-1])
            at, losses = np.append(at, blend), np.append(losses, np.interp(blend, at, losses))
        own = Point(given.loss / setting.loss_unit, imbalance)
        return effective_unfairness(own, losses, at, setting.scaling, setting.directed)[0]

    def _setting_with(self, gain: str | None, scaling: object) -> Setting:
        """The frontier's setting, with the gain and the scaling replaced where they are given."""
        setting = self.setting
        if gain is not None:
            setting = replace(setting, gain=read_gain(gain, setting.gaps.single))
        if setting.directed and not self.setting.directed:
            raise InputError(
                "This frontier stops at zero, and directed gain needs the points past it. "
                "Trace it again with {directed}.",
                directed=DIRECTED,
            )
        if scaling is not None:
            checked = unscaled_scaling(setting.loss, setting.gaps.eta, scaling, setting.unit)
            setting = replace(setting, scaling=checked)
        return setting

    def gamma_table(self, gammas: Iterable[float] | None = None) -> pd.DataFrame:
        """The gap and loss that each γ selects: under both gains, if traced with directed gain."""
        gammas = USUAL_GAMMAS if gammas is None else gammas
        values = list(map(read_gamma, gammas if isinstance(gammas, Iterable) else [gammas]))
        rows = []
        for gain in dict.fromkeys([self.setting.gain, "absolute"]):
            for gamma in values:
                k = self.curve.scan(self._setting_with(gain, None).rule(gamma))
                point = self.points[k or 0]
                gap, loss = (math.nan,) * 2 if k is None else (point.imbalance, point.loss)
                gap = 0.0 if abs(gap) <= ZERO * self.setting.unit else gap
                rows.append((gain, gamma, gap, loss, loss - self.baseline.loss))
        return pd.DataFrame(rows, columns=["gain", "gamma", "imbalance", "loss", "loss_increase"])

    def to_frame(self) -> pd.DataFrame:
        """Each point's loss, imbalance and multiplier, and each group's mean score.

        A continuous outcome adds the size of both notions' gaps.
        """
        setting, gaps = self.setting, self.setting.gaps
        names = [f"mean score, {gaps.describe(k)}" for k in range(len(gaps.share))]
        rows = [(p.loss, p.imbalance, p.multiplier, *setting.mean_scores(p)) for p in self.points]
        table = pd.DataFrame(rows, columns=["loss", "imbalance", "multiplier", *names])
        return table.assign(**pd.DataFrame(map(setting.both_gaps, self.points)))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw loss against imbalance, on new axes unless some are given."""
        return plots.draw_frontier(self.setting, self.curve, self.own_score, ax)

    def __repr__(self) -> str:
        return self.describe(str)

    def describe(self, wording: Wording = str, verbose: bool = False) -> str:
        """The summary; if ``verbose``, with the method and every note."""
        setting, baseline = self.setting, self.baseline
        fairest = min(self.points, key=lambda point: abs(point.imbalance))
        outcome = _verdict(setting, baseline, fairest, "The fairest model", self.curve).sentences
        lines = [*outcome, _unfairness(self.effective_unfairness)]
        size = counted(len(self.points), "point")
        method = f"Method: a frontier of {size}; {setting.title}, {setting.gain} gain."
        return _summary(self, lines, "", [method], wording, verbose)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A chosen model, with what it cost and what is proved about it. Print it for a summary.

    Attributes
    ----------
    frontier : Frontier
        The points that were solved.
    gamma : float
        The γ that was asked for. If a limit chose the model, it is the γ that the limit implies:
        the least at which the model is not disqualified.
    verdict : Verdict
        What the choice does on the fitted rows, among groups of 30 or more. Its code is "closed",
        "narrowed", "reversed", "not_narrowed", "unchanged", "no_fairer_model" or "no_gap".
    certificate : Certificate
    notes : tuple of str
    """

    frontier: Frontier
    gamma: float
    certificate: Certificate
    notes: tuple[Note, ...]
    # The rest is for the library's own use.
    index: int
    setting: Setting
    limit: dict[str, float]  # max_gap or max_loss_increase, if one chose the point in place of γ

    @property
    def verdict(self) -> Verdict:
        point, curve = chosen_point(self), self.frontier.curve
        return _verdict(self.setting, self.baseline, point, "The chosen model", curve)

    @property
    def model(self) -> Model:
        return chosen_point(self).model

    @property
    def loss(self) -> float:
        return chosen_point(self).loss

    @property
    def imbalance(self) -> float:
        """Signed so that the baseline's is not negative. With several gaps, the widest."""
        return chosen_point(self).imbalance

    @property
    def baseline(self) -> FrontierPoint:
        """The most accurate point, to show what fairness cost."""
        return self.frontier.baseline

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample. The summary names that cell."""
        return self.frontier.eta

    @property
    def lower_scored(self) -> Group:
        """The value of ``A`` on the lower side of the baseline's widest gap."""
        gaps = self.setting.gaps
        return gaps.cohorts[gaps.widest(self.setting.means(self.baseline))[1]][0]

    @property
    def shadow_prices(self) -> dict[str, object]:
        """The loss saved per unit of slack: in ``"imbalance"``, and in each constraint by label."""
        return {"imbalance": chosen_point(self).multiplier} | dict(chosen_point(self).shadow_prices)

    @property
    def by_group(self) -> pd.DataFrame:
        """Each compared cell's size, and its mean score before and after, with any mean outcome."""
        gaps = self.setting.gaps
        cells = range(len(gaps.share))
        groups = group_index([gaps.cohorts[k][0] for k in cells])
        columns = {
            "among": [gaps.people(k) for k in cells],
            "rows": gaps.rows.round(6),
            "share": gaps.share,
            "mean_score_before": self.setting.mean_scores(self.baseline),
            "mean_score_after": self.setting.mean_scores(chosen_point(self)),
        }
        if gaps.counts.continuous:
            columns["mean_outcome"] = self.setting.mean_outcomes
        return pd.DataFrame(columns, index=groups)

    def to_frame(self) -> pd.DataFrame:
        """The frontier's table, with the chosen point marked."""
        table = self.frontier.to_frame()
        table.insert(3, "chosen", table.index == self.index)
        return table

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the frontier, the chosen point, and the curve that no model may cross."""
        curve, own_score = self.frontier.curve, self.frontier.own_score
        return plots.draw_choice(self.setting, curve, own_score, self.index, self.gamma, ax)

    def __repr__(self) -> str:
        return self.describe(str)

    def describe(self, wording: Wording = str, verbose: bool = False, table: bool = True) -> str:
        """The verdict, a table and the warnings; if ``verbose``, the method and every note too."""
        setting, curve = self.setting, self.frontier.curve
        implied = "that this choice implies " if self.limit else ""
        details = [
            f"Method: {setting.title}. The exchange rate between gap and error {implied}is "
            f"γ = {self.gamma:.4g} (smaller demands more fairness), with {setting.gain} gain.",
            f"The loss goes from {self.baseline.loss:.6g} to {self.loss:.6g}.",
        ]
        proof = _proof(self.certificate, curve) + _proof_of_limit(self)
        lines = [*self.verdict.sentences, proof if verbose else _brief_proof(self)]
        means = _mean_table(self, verbose) if table else ""
        return _summary(self, lines, means, details, wording, verbose)


def chosen_point(solution: Solution) -> FrontierPoint:
    return solution.frontier.points[solution.index]


def _summary(
    result: Frontier | Solution,
    findings: list[str],
    table: str,
    details: list[str],
    wording: Wording,
    verbose: bool,
) -> str:
    """Put a result's own paragraphs among those that both kinds of summary have."""
    setting, first = result.setting, [note for note in result.notes if note.code in _UNCHANGED]
    lines = [*first, opening(setting.gaps), lower_scored(setting, result.baseline), *findings]
    notes = [*(note for note in result.notes if note not in first), *tiny_groups(setting)]
    tested = "New people may differ from the fitted rows. A report tests on held-out rows."
    details = [*details, eta_line(setting.gaps), tested]
    return summary(lines, table, details, notes, wording, verbose)


def tiny_groups(setting: Setting) -> list[Note]:
    """Warn of the groups that the search counted, and the verdict does not."""
    gaps = setting.gaps
    tiny = [group for group in gaps.groups if group not in setting.large.groups]
    names = [group_name(group, gaps.counts.titles, brief=True) for group in tiny]
    text = (
        "The gaps shown leave out {groups}, as too small. But the search and its proof count "
        "every group, so their noise may have set the model. Merge or drop them, and solve again."
    )
    return [Note.warning("small_groups", text, groups=names)] if tiny else []


def _mean_table(solution: Solution, verbose: bool) -> str:
    """The means that the notion compares, under the baseline and under the choice."""
    setting, gaps = solution.setting, solution.setting.gaps
    means = np.transpose([setting.means(p) for p in (solution.baseline, chosen_point(solution))])
    spec = gap_spec(setting.unit)
    rows = (
        [
            gaps.describe(k, titled=True),
            f"{gaps.rows[k]:,.0f}",
            format(old, spec),
            format(new, spec),
        ]
        for k, (old, new) in enumerate(means)
    )
    return text_table(
        [f"mean {gaps.averaged} of", "rows", "most accurate", "chosen"], rows, verbose
    )


def _verdict(
    setting: Setting, baseline: FrontierPoint, point: FrontierPoint, model: str, curve: Curve
) -> Verdict:
    """What a point does to the gap between the large groups, and for how much."""
    old, new = (setting.large_gap(each, baseline) for each in (baseline, point))
    was, size = format_gap(old, setting.unit), format_gap(abs(new), setting.unit)
    figures = {"gap_before": old, "gap_after": new}
    figures |= {"loss_before": baseline.loss, "loss_after": point.loss}
    if point is baseline:
        code, why = "unchanged", "the most accurate model already meets the standard that was set"
        if was == "0":
            code, why = "no_gap", "the most accurate model has no gap"
        elif len(curve.loss) == 1:
            code, why = "no_fairer_model", "no fairer model was found"
        kept = f"The gap stays at {was} on the fitted rows."
        return Verdict(code, figures, (f"No change is proposed: {why}.", kept))
    if size == "0" != was:
        code, does = "closed", "closes the gap"
    elif new < 0:
        code, does = "reversed", f"reverses the gap, to {size} the other way"
    elif new < old and size != was:
        code, does = "narrowed", f"narrows the gap to {size}"
    else:
        code, does = "not_narrowed", f"does not narrow the gap, which is {size}"
    rise = point.loss - baseline.loss
    if baseline.loss <= ZERO * setting.loss_unit:
        more = f"{rise:.2g}"
    else:
        more = f"{rise / baseline.loss:.2%}" if rise >= 1e-4 * baseline.loss else "under 0.01%"
    finding = f"{model} {does}, for {more} more prediction error on the fitted rows."
    before = f"The most accurate model's gap on those rows is {was}."
    return Verdict(code, figures, (finding, _both_gaps(setting, baseline, point) or before))


def _both_gaps(setting: Setting, baseline: FrontierPoint, point: FrontierPoint) -> str:
    """For a continuous outcome, a sentence on both gaps, since closing one can widen the other."""
    if not setting.gaps.counts.continuous:
        return ""
    old, new = (
        [format_gap(gap, setting.unit) for gap in setting.both_gaps(each).values()]
        for each in (baseline, point)
    )
    return (
        f"The gap in mean prediction goes from {old[0]} to {new[0]}, and that in mean residual "
        f"(prediction less outcome) from {old[1]} to {new[1]}."
    )


def lower_scored(setting: Setting, baseline: FrontierPoint) -> str:
    """Say whom the most accurate model scores lower, and by how much, among the large groups."""
    gaps, titles = setting.large, setting.gaps.counts.titles
    if (size := format_gap(setting.large_gap(baseline, baseline), setting.unit)) == "0":
        return "The most accurate model has no gap between the groups."
    high, low = gaps.widest(means := setting.large_means(baseline))
    who = (
        f"Among {among_whom(gaps, low)}, the most accurate model scores "
        f"{group_name(gaps.cohorts[low][0], titles)} lower than "
        f"{group_name(gaps.cohorts[high][0], titles)}"
    )
    if gaps.counts.continuous:
        who = f"The most accurate model {lower_than(gaps, means)}"
    people = f"{gaps.rows[low]:,.0f} against {gaps.rows[high]:,.0f} people"
    # A page shows this too, and withholds a small group's counts by label.
    if small_groups(gaps)[gaps.positions[[low % gaps.n_groups, high % gaps.n_groups]]].any():
        people = "one group has very few people of some outcome"
    return f"{who} by {size} on average{'' if gaps.single else ', its widest gap'} ({people})."


def reach(curve: Curve) -> str:
    """Say why a certificate does not cover the whole class."""
    causes = {
        "from local optima only": not curve.optima_are_global,
        "for part of the class only": not curve.covers_class,
    }
    return " and ".join(words for words, holds in causes.items() if holds)


def _brief_proof(solution: Solution) -> str:
    certificate, curve = solution.certificate, solution.frontier.curve
    if certificate.max_violation == np.inf:
        return _proof(certificate, curve)
    how = (
        f"Shown on these rows, {reach(curve)}"
        if certificate.scope != "global"
        else "Proved on these rows"
    )
    margin = f", to within {certificate.max_violation:.1e}" if certificate.max_violation else ""
    return f"{how}: no model in the class disqualifies it at γ = {solution.gamma:.4g}{margin}."


def _proof(certificate: Certificate, curve: Curve) -> str:
    """Put the certificate into words."""
    if certificate.max_violation == np.inf:
        return "Nothing is proved: the stored points do not bound what a challenger can gain."
    excess, saving = certificate.max_violation, certificate.loss_gap
    promise = (
        "gains more than the exchange rate allows"
        + (f" plus {excess:.1e}" if excess else "")
        + ", and no exactly fair one has a "
        + (f"loss more than {saving:.1e} lower." if saving else "lower loss.")
    )
    if certificate.scope == "global":
        return f"Proved on these rows: no model in the class {promise}"
    return (
        f"Shown on these rows, {reach(curve)}: no model {promise} For the whole class, "
        f"the proved bound on the excess gain is {certificate.global_violation:.1e}."
    )


def _proof_of_limit(solution: Solution) -> str:
    """How much better a model within the limit could be, under the same proof."""
    curve, setting, limit = solution.frontier.curve, solution.setting, solution.limit
    if not limit or isinstance(question := setting.question(limit), Rule):
        return ""
    if "max_gap" in limit:
        least = setting.loss_unit * curve.floor(np.array([question.most]))[0]
        better = f"a loss more than {max(solution.loss - least, 0):.1e} lower"
    else:
        least = setting.unit * question.reach(curve)[1]
        better = f"a gap more than {solution.imbalance - least:.1e} narrower"
    return f" Within the limit, none has {better}."


def _unfairness(gamma: float) -> str:
    if gamma == np.inf:
        return "Effective unfairness: infinite, since a point is fairer at no cost in error."
    return (
        f"Effective unfairness: {gamma:.4g}. Below that exchange rate γ between gap and error, one "
        "of these points disqualifies the most accurate model. More points could only raise it."
    )
