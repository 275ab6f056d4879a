"""The results, :class:`Frontier` and :class:`Solution`, with their tables and printed summaries."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from fairfront.data.cohorts import group_index
from fairfront.data.groups import Group, group_name
from fairfront.errors import InputError, Note, Option, Wording
from fairfront.frontier import plots
from fairfront.frontier.certificate import Certificate, Curve, certify, fair_limit
from fairfront.frontier.limit import GapLimit, LossLimit, implied_rule, read_choice
from fairfront.frontier.points import FrontierPoint, Setting, choice_notes, method_title
from fairfront.frontier.rule import (
    ABSOLUTE,
    Point,
    Rule,
    effective_unfairness,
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
    small_cell_notes,
    small_groups,
)
from fairfront.metrics.intervals import Estimate
from fairfront.metrics.verdict import Verdict, introduced, summary, text_table
from fairfront.models.fitted import Model
from fairfront.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USUAL_GAMMAS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
_UNCHANGED = ("baseline_chosen", "no_fairer_model")  # the notes that open a summary
_BRIEF_ROWS = 5  # so that a summary fits one screen


class Validation(NamedTuple):
    """The gap between the large groups on rows not fitted to, before the choice and after it."""

    before: float
    after: Estimate
    narrowed: bool  # whether a paired test shows that it fell
    name: str = "the validation rows"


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
        setting, curve = self.setting.judged_by(gain, scaling), self.curve
        question, asked = setting.question(choice), Option(*next(iter(choice.items())))
        if isinstance(question, Rule):
            if (k := curve.scan(question)) is None:
                raise InputError("Every stored point is disqualified. Try {other}.", other=ABSOLUTE)
            rule, exact_gap = question, fair_limit(curve, question, curve.floor, setting.tol)
        else:
            k, (exact_gap, _) = question.choose(curve), question.reach(curve)
            rule = implied_rule(curve, k, question.judge)
        point = self.points[k]
        if abs(point.imbalance) > choice.get("max_gap", math.inf) + ZERO * setting.unit:
            text = "{asked} is out of reach: allow a gap of {least:.6g}, or widen the class"
            text += ", as a larger {max_norm} may." if self.radius else "."
            raise InputError(text, asked=asked, least=abs(point.imbalance))
        proved = certify(curve, k, rule, setting.tol, setting.loss_unit, setting.unit)
        notes = list(choice_notes(setting, curve, point, k, asked, proved))
        if abs(exact_gap - curve.imbalance[k]) > max(curve.imbalance[0] / 15, 1e-3):
            text = (
                "The stored points are far apart here: the exact choice may have a gap near "
                "{gap:.4f}. Use {solve_gamma_fair} with {asked}, or trace more points."
            )
            notes.append(Note("coarse_frontier", text, gap=setting.unit * exact_gap, asked=asked))
        limit = {} if "gamma" in choice else choice
        return Solution(self, rule.gamma, proved, (*notes, *self.notes), k, setting, limit)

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
        setting, curve = self.setting.judged_by(gain), self.curve
        given = read_point("point", point)
        imbalance = given.imbalance / setting.unit
        if isinstance(gaps := getattr(point, "gaps", None), Gaps):
            loss = getattr(point, "loss_function", setting.loss)
            if (gaps.notion, loss) != (setting.gaps.notion, setting.loss):
                title = method_title(setting.loss, setting.gaps)
                raise InputError(f"point has another loss or notion. Evaluate it under {title}.")
            imbalance *= gaps.sign * setting.gaps.sign if gaps.single else 1
        imbalance = imbalance if setting.gaps.single else abs(imbalance)
        at, losses = curve.imbalance[::-1], curve.loss[::-1]
        if curve.optima_are_global:
            # A convex class holds the blend of two points, which may be fairer at no cost.
            blend = np.clip(imbalance - math.copysign(2 * ZERO, imbalance), at[0], at[-1])
            at, losses = np.append(at, blend), np.append(losses, np.interp(blend, at, losses))
        own = Point(given.loss / setting.loss_unit, imbalance)
        return effective_unfairness(own, losses, at, setting.scaling, setting.directed)[0]

    def gamma_table(self, gammas: Iterable[float] | None = None) -> pd.DataFrame:
        """The gap and loss that each γ selects: under both gains, if traced with directed gain."""
        gammas = USUAL_GAMMAS if gammas is None else gammas
        values = list(map(read_gamma, gammas if isinstance(gammas, Iterable) else [gammas]))
        rows = []
        for gain in dict.fromkeys([self.setting.gain, "absolute"]):
            for gamma in values:
                k = self.curve.scan(self.setting.judged_by(gain).rule(gamma))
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
        return self.describe()

    def describe(self, wording: Wording = str, verbose: bool = False) -> str:
        """The summary; if ``verbose``, with the method and every note."""
        fairest = min(self.points, key=lambda point: abs(point.imbalance))
        unfairness = (
            f"Effective unfairness: {self.effective_unfairness:.4g}, as far as these points show. "
            "Below that exchange rate γ between gap and error, the most accurate model is unfair."
        )
        lines = [*_verdict(self, fairest, "The fairest model").sentences, unfairness]
        size = counted(len(self.points), "point")
        method = f"Method: a frontier of {size}; {self.setting.title}, {self.setting.gain} gain."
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
        If a command or a report has validation rows, ``figures["validation"]`` says whether the
        result stands there: "not_shown" if a new model shows no fall in the gap, else "wider" if
        the gap is clearly wider than on the fitted rows, else "holds".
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
    tested: Validation | None = None  # on validation rows, which a saved file leaves out

    @property
    def verdict(self) -> Verdict:
        fitted = _verdict(self.frontier, chosen_point(self), "The chosen model")
        return _validated(fitted, self.tested, self) if self.tested else fitted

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
        columns = {
            "among": [gaps.people(k) for k in range(len(gaps.cohorts))],
            "rows": gaps.rows.round(6),
            "share": gaps.share,
            "mean_score_before": self.setting.mean_scores(self.baseline),
            "mean_score_after": self.setting.mean_scores(chosen_point(self)),
        }
        if gaps.counts.continuous:
            columns["mean_outcome"] = self.setting.mean_outcomes
        return pd.DataFrame(columns, index=group_index([cohort.group for cohort in gaps.cohorts]))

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
        return self.describe()

    def describe(self, wording: Wording = str, verbose: bool = False, table: bool = True) -> str:
        """The verdict, a table and the warnings; if ``verbose``, the method and every note too."""
        setting = self.setting
        implied = "that this choice implies " if self.limit else ""
        details = [
            f"Method: {setting.title}. The exchange rate between gap and error {implied}is "
            f"γ = {self.gamma:.4g} (smaller demands more fairness), with {setting.gain} gain.",
            f"The loss goes from {self.baseline.loss:.6g} to {self.loss:.6g}.",
            " ".join(_further_bounds(self)),
        ]
        means = _mean_table(self, verbose) if table else ""
        # On one screen, a test on other rows takes the place of the proof.
        proof = [_proof(self)] if verbose or not self.tested else []
        lines = [self.verdict.paragraph(wording), *proof]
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
    who = lower_scored(setting, result.baseline)
    lines = [*first, introduced(opening(setting.gaps), who, wording, verbose), *findings]
    notes = with_tiny_groups((note for note in result.notes if note not in first), setting)
    tested = "New people may differ from the fitted rows. A report tests on held-out rows."
    details = [*details, eta_line(setting.gaps), tested]
    return summary(lines, table, details, notes, wording, verbose)


def with_tiny_groups(notes: Iterable[Note], setting: Setting) -> list[Note]:
    """Add a warning on the groups that the search counted, and the verdict does not.

    The warning on small cells would say the same of them. So it becomes a plain note, and a new
    one covers any large groups.
    """
    gaps = setting.gaps
    tiny = [group for group in gaps.groups if group not in setting.large.groups]
    if not tiny:
        return list(notes)
    text = (
        "The gaps shown leave out {groups}: they, or those they are compared with, are too few. "
        "But their noise may have set the model. Merge or drop the small groups, and solve again."
    )
    warning = Note.warning("small_groups", text, groups=list(map(gaps.name, tiny)))
    quiet = {n: Note.make(n.code, "information", n.parts, n.fields) for n in small_cell_notes(gaps)}
    return [*(quiet.get(note, note) for note in notes), *small_cell_notes(setting.large), warning]


def _mean_table(solution: Solution, verbose: bool) -> str:
    """The means that the notion compares, under the baseline and under the choice.

    A brief table has room for a few large cohorts: those at the ends of each model's widest gap,
    and then the largest.
    """
    setting, gaps, large = solution.setting, solution.setting.gaps, solution.setting.large
    points = solution.baseline, chosen_point(solution)
    ends = [k for point in points for k in large.widest(setting.large_means(point))]
    ranked = list(dict.fromkeys([*ends, *np.argsort(-large.rows, kind="stable")]))
    shown = gaps.cohorts if verbose else [large.cohorts[k] for k in ranked[:_BRIEF_ROWS]]
    spec = gap_spec(setting.unit)
    rows = [
        [gaps.describe(k, titled=True), f"{gaps.rows[k]:,.0f}", f"{old:{spec}}", f"{new:{spec}}"]
        for k, (old, new) in enumerate(zip(*map(setting.means, points), strict=True))
    ]
    order = sorted(range(len(rows)), key=lambda k: gaps.cohorts[k] not in shown)
    header = [f"mean {gaps.averaged} of", "rows", "most accurate", "chosen"]
    return text_table(header, (rows[k] for k in order), verbose, len(shown))


def _verdict(frontier: Frontier, point: FrontierPoint, model: str) -> Verdict:
    """What a point does to the gap between the large groups, and for how much."""
    setting, baseline = frontier.setting, frontier.baseline
    old, new = (setting.large_gap(each, baseline) for each in (baseline, point))
    was, size = format_gap(old, setting.unit), format_gap(abs(new), setting.unit)
    figures = {"gap_before": old, "gap_after": new}
    figures |= {"loss_before": baseline.loss, "loss_after": point.loss}
    if point is baseline:
        code, why = "unchanged", "the most accurate model already meets the standard that was set"
        if was == "0":
            code, why = "no_gap", "the most accurate model has no gap"
        elif len(frontier.points) == 1:
            code, why = "no_fairer_model", "no fairer model was found"
        finding = "No change is proposed"
        if frontier.own_score:
            finding = "Your score is corrected only for accuracy"
        return Verdict(code, figures, (f"{finding}: {why}.",))
    if size == "0" != was:
        code, does = "closed", f"closes the gap of {was}"
    elif new < 0:
        code, does = "reversed", f"reverses the gap of {was}, to {size} the other way"
    elif new < old and size != was:
        code, does = "narrowed", f"narrows the gap to {size} from {was}"
    else:
        code, does = "not_narrowed", f"does not narrow the gap, which goes from {was} to {size}"
    rise = point.loss - baseline.loss
    if baseline.loss <= ZERO * setting.loss_unit:
        more = f"{rise:.2g}"
    else:
        more = f"{rise / baseline.loss:.2%}" if rise >= 1e-4 * baseline.loss else "under 0.01%"
    sentences = [f"{model} {does}, for {more} more prediction error on the fitted rows."]
    # With a continuous outcome, closing one notion's gap can widen the other's.
    if setting.gaps.counts.continuous:
        other = setting.gaps.not_averaged
        ends = (setting.both_gaps(each)[f"{other}_gap"] for each in (baseline, point))
        start, end = (format_gap(gap, setting.unit) for gap in ends)
        sentences.append(f"The other gap, in mean {other}, goes from {start} to {end}.")
    return Verdict(code, figures, tuple(sentences))


def _validated(fitted: Verdict, rows: Validation, solution: Solution) -> Verdict:
    """Add whether the result holds on validation rows, as far as their intervals can tell."""
    unit, least = solution.setting.unit, max(rows.after.low, -rows.after.high)
    was, size = (format_gap(abs(gap), unit) for gap in (rows.before, rows.after.value))
    if solution.index and (size == was or not rows.narrowed):
        code, finding = "not_shown", f"no improvement is shown: the gap is {size}, against {was}"
    elif least > abs(fitted.figures["gap_after"]) + ZERO * unit:
        code = "wider"
        finding = f"the gap is {size}, which is wider than on the fitted rows"
        finding += f", though down from {was}" if solution.index else ""
    elif solution.index:
        code = "holds"
        finding = f"the gap narrows to {size} from {was}, so an improvement should hold"
    else:
        code, finding = "holds", f"the gap is {size}, not clearly wider than on the fitted rows"
    figures = fitted.figures | {"validation": code, "validation_gap_before": abs(rows.before)}
    figures["validation_gap_after"] = abs(rows.after.value)
    return Verdict(fitted.code, figures, (*fitted.sentences, f"On {rows.name} {finding}."))


def lower_scored(setting: Setting, baseline: FrontierPoint) -> str:
    """Say whom the most accurate model scores lower, and by how much, among the large groups."""
    gaps, titles = setting.large, setting.gaps.counts.titles
    if (size := format_gap(setting.large_gap(baseline, baseline), setting.unit)) == "0":
        return "The most accurate model has no gap between the groups."
    high, low = gaps.widest(means := setting.large_means(baseline))
    higher, lower = (group_name(gaps.cohorts[k].group, titles) for k in (high, low))
    among = among_whom(gaps, low)
    who = f"Among {among}, the most accurate model scores {lower} lower than {higher}"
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


def _proof(solution: Solution) -> str:
    """Put the certificate's main promise into words."""
    excess = solution.certificate.max_violation
    if excess == np.inf:
        return "Nothing is proved: the stored points do not bound what a challenger can gain."
    rows = "the fitted rows" if solution.tested else "these rows"
    proved = solution.certificate.scope == "global"
    how = f"Proved on {rows}" if proved else f"Shown on {rows}, {reach(solution.frontier.curve)}"
    margin = f", to within {excess:.1e}" if excess else ""
    return f"{how}: no model in the class disqualifies it at γ = {solution.gamma:.4g}{margin}."


def _further_bounds(solution: Solution) -> Iterator[str]:
    """The certificate's other promises, and how much better a model within the limit could be."""
    proved, curve, setting = solution.certificate, solution.frontier.curve, solution.setting
    yield f"By the same proof, no exactly fair model saves more than {proved.loss_gap:.1e} of loss."
    question = setting.question(solution.limit) if solution.limit else None
    if isinstance(question, GapLimit):
        saving = solution.loss - setting.loss_unit * curve.floor(np.array([question.most]))[0]
        yield f"Within the limit, none has a loss more than {max(saving, 0):.1e} lower."
    elif isinstance(question, LossLimit):
        narrower = solution.imbalance - setting.unit * question.reach(curve)[1]
        yield f"Within the limit, none has a gap more than {narrower:.1e} narrower."
    if proved.scope != "global":
        yield f"For the whole class, the excess gain is at most {proved.global_violation:.1e}."
