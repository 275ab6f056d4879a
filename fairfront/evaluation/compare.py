"""Judge given models against each other by the rule."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairfront.data.cohorts import over_positives
from fairfront.data.containers import as_frame, is_dask
from fairfront.errors import InputError, Message, Note, Option, Wording
from fairfront.evaluation import before_after, cautions
from fairfront.evaluation.evaluate import Evaluation, measure, weighted_notes
from fairfront.evaluation.grouping import group_notes, read_group_size
from fairfront.evaluation.scores import People, Scored, scores_of
from fairfront.evaluation.tables import INTERVALS, method_line
from fairfront.frontier import plots
from fairfront.frontier.points import method_title
from fairfront.frontier.rule import (
    ABSOLUTE,
    Point,
    Rule,
    effective_unfairness,
    read_gain,
    read_gamma,
)
from fairfront.frontier.solve import UserFunction
from fairfront.linalg.matrix import Bools, Floats
from fairfront.metrics.calibration import Calibration, refuse_backwards
from fairfront.metrics.decisions import DecisionRule
from fairfront.metrics.gaps import (
    MIN_GROUP_SIZE,
    ZERO,
    Gaps,
    direction,
    format_gap,
    opening,
    read_notion,
)
from fairfront.metrics.losses import Loss, Scaling, extreme_notes, read_loss, unscaled_scaling
from fairfront.metrics.verdict import Verdict, introduced, summary, text_table
from fairfront.text import counted, listing, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Equal losses summed in another order differ by less than this share. Left unequal, they would
# turn an infinite effective unfairness into 1e14, for one of the two and by the order of the rows.
_SAME = 1e-12

_NONE_CHOSEN = Note.warning("none_chosen", "Every model is disqualified, so none is chosen.")
_LISTED = 4  # models in a summary that is not verbose
_LABELLED = 20  # models named in a plot


class Standings:
    """Each predictor's verdict. Predictors are named by position, and None is no predictor.

    Losses are given before their scale. They and the gaps are in the outcome's own units, and the
    rule is applied to them in multiples of ``unit``.

    Attributes
    ----------
    unfairness
        The effective unfairness.
    witness
        The challenger that sets the effective unfairness, and so disqualifies at every smaller γ.
    fairer
        The same among challengers of smaller absolute imbalance.
    disqualified
        At the given γ; without one, at every γ.
    order, listed
        By effective unfairness, then loss, then size of imbalance. The second has the best first.
    best, best_absolute
        The choice, and the one that absolute gain would make.
    most_accurate, choice
        The two that a summary sets side by side. The second is the best, or failing that the first.
    """

    def __init__(
        self, loss: Floats, gaps: Floats, unit: float, rate: Scaling, gain: str, gamma: float | None
    ) -> None:
        self.loss, self.imbalance, self.gain = _merge_ties(loss), gaps, gain
        cost, gap, directed = self.loss / unit**2, gaps / unit, gain == "directed"
        size = _merge_ties(np.abs(gap))
        self.unfairness, self.witness = _challenge(cost, gap, rate, directed)
        self.order = np.lexsort((size, cost, _merge_ties(self.unfairness)))
        self.disqualified: Bools = np.isinf(self.unfairness)
        preferred = self.order
        if gamma is not None:
            rule, points = Rule(gamma, rate, directed), zip(cost, gap, strict=True)
            self.disqualified = np.array([rule.margins(*p, cost, gap).max() > 0 for p in points])
            preferred = np.lexsort((size, cost))
        self.best = next((int(k) for k in preferred if not self.disqualified[k]), None)
        self.listed = sorted(self.order.tolist(), key=lambda k: k != self.best)
        self.most_accurate = int(np.lexsort((np.abs(gap), cost))[0])
        self.choice = self.most_accurate if self.best is None else self.best
        self.fairer, self.best_absolute = self.witness, self.best
        if directed:
            self.fairer = _challenge(cost, gap, rate, directed, only_smaller=True)[1]
            self.best_absolute = Standings(loss, gaps, unit, rate, "absolute", gamma).best


def _challenge(
    loss: Floats, imbalance: Floats, scaling: Scaling, directed: bool, only_smaller: bool = False
) -> tuple[Floats, tuple[int | None, ...]]:
    """Each predictor's effective unfairness and its witness, one row of the pairs at a time."""
    size = np.abs(imbalance)
    # Of equally strong challengers the first is named, so put the most accurate first.
    everyone = np.lexsort((size, loss))
    gammas, witnesses = [], []
    for value, gap in zip(loss.tolist(), imbalance.tolist(), strict=True):
        among = everyone[size[everyone] < abs(gap) - ZERO] if only_smaller else everyone
        point = Point(value, gap)
        gamma, k = effective_unfairness(point, loss[among], imbalance[among], scaling, directed)
        gammas.append(gamma)
        witnesses.append(None if k is None or not gamma else int(among[k]))
    return np.array(gammas), tuple(witnesses)


def _merge_ties(values: Floats) -> Floats:
    """Values that are not negative, with those equal but for rounding made equal."""
    order = np.argsort(values, kind="stable")
    rising = values[order]
    new = np.append(True, rising[:-1] < rising[1:] * (1 - _SAME))
    merged = np.empty_like(values)
    merged[order] = rising[new][np.cumsum(new) - 1]
    return merged


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models ranked by effective unfairness. Print it for a summary.

    Attributes
    ----------
    verdict : Verdict
        Its code is "most_accurate_chosen", "fairer_chosen" or "none_chosen"; or "ranked", if some
        model is fair at some γ and none was given.
    """

    gamma: float | None
    notes: tuple[Note, ...]
    # The rest is for the library's own use.
    names: tuple[Hashable, ...]
    standings: Standings
    gaps: Gaps
    loss_function: Loss
    evaluations: dict[int, Evaluation]  # of the most accurate model and the choice
    calibrations: tuple[Calibration | None, ...]
    miscalibrated: tuple[bool, ...]  # whether each model's scores miss the real rates badly

    def name(self, k: int | None) -> Hashable | None:
        return None if k is None else self.names[k]

    @property
    def best(self) -> Hashable | None:
        """The name of the most accurate model that none disqualifies at γ, or None if none is fair.

        Without γ, the first in the ranking, unless every model is disqualified at every γ.
        Ties go to the smaller loss, then the smaller gap, then the model that was given first.
        """
        return self.name(self.standings.best)

    @property
    def verdict(self) -> Verdict:
        standings, (code, *sentences) = self.standings, _finding(self)
        figures = {"gamma": self.gamma, "best": self.best}
        figures["most_accurate"] = self.names[standings.most_accurate]
        for when, k in ("before", standings.most_accurate), ("after", standings.best):
            if k is not None:
                figures[f"gap_{when}"] = float(standings.imbalance[k])
                figures[f"loss_{when}"] = float(standings.loss[k] * self.loss_function.scale)
        return Verdict(code, figures, tuple(sentences))

    @cached_property
    def effective_unfairness(self) -> dict[Hashable, float]:
        """For each model, the least γ at which no other disqualifies it, in rising order.

        It is 0 if none gains on it, and infinite if one does at no cost.
        """
        return self._ranked(self.standings.unfairness.tolist())

    @cached_property
    def witness(self) -> dict[Hashable, Hashable | None]:
        """For each model, the one that disqualifies it at every smaller γ, or None.

        Under directed gain a witness may have a larger gap, in the other direction.
        """
        return self._ranked([*map(self.name, self.standings.witness)])

    def _ranked(self, values: Sequence[Any]) -> dict[Hashable, Any]:
        return {self.names[k]: values[k] for k in self.standings.order}

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample. The summary names that cell."""
        return self.gaps.eta

    def to_frame(self) -> pd.DataFrame:
        """A row for each model, in order of effective unfairness.

        ``imbalance`` is signed so that the most accurate model's is not negative.
        ``fairer_alternative`` is the strongest challenger among those with a smaller absolute gap.
        With γ there are also ``disqualified`` and ``best``.
        """
        standings, name = self.standings, self.name
        columns: dict[str, Any] = {
            "loss": standings.loss * self.loss_function.scale,
            "imbalance": standings.imbalance,
            "effective_unfairness": standings.unfairness,
            "witness": pd.Series(map(name, standings.witness), dtype=object),
            "fairer_alternative": pd.Series(map(name, standings.fairer), dtype=object),
        }
        if self.gamma is not None:
            columns["disqualified"] = standings.disqualified
            columns["best"] = [k == standings.best for k in range(len(self.names))]
        index = pd.Index(self.names, name="model", tupleize_cols=False)
        return pd.DataFrame(columns).set_axis(index).iloc[standings.order]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's loss against its gap, on new axes unless some are given."""
        ax, standings = plots.axes(ax), self.standings
        gap, loss = standings.imbalance, standings.loss * self.loss_function.scale
        out, names = standings.disqualified, ("fair at some γ", "disqualified at every γ")
        if self.gamma is not None:
            names = f"fair at γ = {self.gamma:.3g}", "disqualified"
        few = len(gap) <= _LABELLED
        size = 6 if few else 3
        styles = ((out, names[1], "x", plots.GREY), (~out, names[0], "o", plots.BLUE))
        for which, name, marker, colour in styles:
            if which.any():
                ax.plot(gap[which], loss[which], marker, color=colour, ms=size, label=name)
        if (best := standings.best) is not None:
            name = "least effective unfairness" if self.gamma is None else "best"
            ax.plot(gap[best], loss[best], "*", color=plots.ORANGE, markersize=15, label=name)
        for k in (k for k in range(len(gap)) if few or k == best):
            name, at = printable(str(self.names[k])), (gap[k], loss[k])
            ax.annotate(
                name, at, (6, 6), textcoords="offset points", size="small", parse_math=False
            )
        ax.axvline(0, color=plots.GREY, linewidth=0.6)
        ax.margins(0.12)
        ax.ticklabel_format(useOffset=False)
        heading = method_title(self.loss_function, self.gaps), direction(self.gaps)
        return plots.caption(ax, plots.gap_label(self.gaps), "loss", *heading)

    def __repr__(self) -> str:
        return self.describe()

    def describe(self, wording: Wording = str, verbose: bool = False) -> str:
        """The verdict, a table and the warnings; if ``verbose``, the method and every note too."""
        standings, gaps = self.standings, self.gaps
        before, after = (self.evaluations[k] for k in (standings.most_accurate, standings.choice))
        scope = f"{counted(len(self.names), 'model')} on {opening(gaps)}"
        who = f"Under {self.names[standings.most_accurate]!r}: {before_after.worst_off(before)}"
        lines = [self.verdict.paragraph(wording), introduced(scope, who, wording, verbose)]
        if after is not before:
            cost = before_after.extra_error(before, after.loss - before.loss)
            effect = before_after.effect(before, after) + before_after.approvals(before, after)
            lines.append(f"In its place, {self.best!r} {effect} It has {cost} prediction error.")
        details = [
            f"{INTERVALS} The verdict is no test: it holds among these models, on these rows.",
            f"{direction(gaps)} {method_line(self.loss_function, gaps, standings.gain)}",
        ]
        header = ["model", "loss", "gap", "disqualified at", "by", "fairer alternative"]
        table = text_table(
            header, (_model_row(self, k) for k in standings.listed), verbose, _LISTED
        )
        return summary(lines, table, details, self.notes, wording, verbose)


def reach_words(unfairness: float) -> str:
    """The values of γ at which a model with this effective unfairness is disqualified."""
    if 0 < unfairness < math.inf:
        return f"γ below {unfairness:.4g}"
    return "every γ" if unfairness else "no γ"


def _finding(result: Comparison) -> tuple[str, str, str]:
    """The verdict's code, its finding and its reason."""
    standings, best = result.standings, result.best
    first = standings.most_accurate
    at = "every γ" if result.gamma is None else f"γ = {result.gamma:.4g}"
    if standings.best is None:
        text = (
            "Their gaps run in opposite directions, and a rival gets credit for going past a gap "
            "of zero. Without that credit, {absolute} chooses {other!r}."
        )
        why = Message(text, absolute=ABSOLUTE, other=result.name(standings.best_absolute))
        return "none_chosen", f"No model is chosen: at {at}, each is disqualified by another.", why
    reach = reach_words(standings.unfairness[first])
    accurate = f"The most accurate, {result.names[first]!r}, is disqualified at {reach}."
    if result.gamma is None:
        text = "{best!r} is disqualified at the fewest γ. Give {gamma} to choose a model."
        return "ranked", Message(text, best=best), accurate
    if standings.best == first:
        stands = f"No other model disqualifies it at {at}."
        return "most_accurate_chosen", f"{best!r}, the most accurate model, is chosen.", stands
    finding = f"{best!r} is chosen: of the models that none disqualifies at {at}, it errs least."
    return "fairer_chosen", finding, accurate


def _model_row(result: Comparison, k: int) -> list[str]:
    """The summary's row for model ``k``: its figures, and which model disqualifies it."""
    standings = result.standings
    witness, fairer = standings.witness[k], standings.fairer[k]
    by = "" if witness is None else str(result.names[witness])
    return [
        str(result.names[k]),
        f"{standings.loss[k] * result.loss_function.scale:.6g}",
        format_gap(standings.imbalance[k], result.gaps.counts.unit),
        reach_words(standings.unfairness[k]),
        # A reader must not take a witness that overshoots for a fairer model.
        by if witness == fairer else f"{by} (gap reversed)",
        "" if fairer is None else str(result.names[fairer]),
    ]


def compare(
    scores: Mapping[Any, Any] | pd.DataFrame,
    A: Any,
    y: Any,
    gamma: float | None = None,
    *,
    calibrate: bool = False,
    threshold: float | None = None,
    approval_rate: float | None = None,
    loss: str | Loss | None = None,
    outcome: str = "binary",
    notion: str | None = None,
    min_group_size: float = MIN_GROUP_SIZE,
    gain: str | None = None,
    scaling: UserFunction | None = None,
    sample_weight: Any = None,
    pos_label: Any = None,
) -> Comparison:
    """Rank models by effective unfairness and, given γ, choose the most accurate fair one.

    A model's effective unfairness is the least γ at which none of the others disqualifies it.
    The verdicts speak of these models on these rows, so use rows that none was trained on.

    Parameters
    ----------
    scores : dict or data frame
        Each model's name, and its probabilities or 0/1 decisions for the same rows.
    gamma : float, optional
        The exchange rate, from 0 to infinity. Smaller demands more fairness.
    threshold, approval_rate : float, optional
        How scores become the decisions that the summary speaks of, as in :func:`evaluate`. By
        default the share approved is the share of positives. Neither changes a verdict.
    gain, scaling : optional
        As in :func:`solve_gamma_fair`. "zero_one" loss has no scaling of its own, so it needs one.

    The other parameters are those of :func:`evaluate`.

    Raises
    ------
    InputError
        Also if a model clearly ranks the outcome backwards, since its verdict would be of a slip.
    """
    gamma = None if gamma is None else read_gamma(gamma)
    notion, continuous = read_notion(notion, outcome)
    rule = DecisionRule.read(threshold, approval_rate, points=continuous)
    chosen, models = read_loss(loss, continuous=continuous), _read_models(scores)
    people = People(A, y, sample_weight, pos_label, continuous=continuous)
    least = read_group_size(min_group_size)

    def read(name: Hashable) -> Scored:
        """One model is converted at a time, so memory does not grow with their number."""
        return people.scored(models[name], f"scores[{name!r}]", calibrate)

    names = tuple(models)
    first = read(names[0])
    gaps = Gaps.of(notion, first.counts).preferring_large(least).on(first.counts)
    unit = gaps.counts.unit
    gain, rate = read_gain(gain, gaps.single), unscaled_scaling(chosen, gaps.eta, scaling, unit)
    scored = zip(names, chain([first], map(read, names[1:])), strict=True)
    totals = [_totals(name, each, gaps, chosen, len(names)) for name, each in scored]
    losses, means, scales, notes = zip(*totals, strict=True)
    gaps = gaps.oriented(means[np.argmin(losses)])
    imbalances = np.array([gaps.imbalance(row) for row in means])
    standings = Standings(np.array(losses), imbalances, unit, rate, gain, gamma)
    shown = {k: read(names[k]) for k in {standings.most_accurate, standings.choice}}
    figures = {k: measure(each, gaps, chosen, rule, least) for k, each in shown.items()}
    poor = tuple(any(note.level == "warning" for note in each) for each in notes)
    result = Comparison(gamma, (), names, standings, gaps, chosen, figures, scales, poor)
    return replace(result, notes=_notes(result, notes, shown))


def _notes(
    result: Comparison, by_model: Sequence[list[Note]], shown: dict[int, Scored]
) -> tuple[Note, ...]:
    """A comparison's notes. Of the badly calibrated models, all but the first share a warning."""
    standings, gaps, figures = result.standings, result.gaps, result.evaluations
    notes, first = [note for each in by_model for note in each], standings.most_accurate
    poor = [note for note in notes if note.level == "warning"]
    if names := [note.fields["model"] for note in poor[1:]]:
        text = "{models:,} more model(s) are badly calibrated: {names}."
        poor[1:] = [Note.warning("more_uncalibrated", text, models=len(names), names=names)]
    notes = poor + [note for note in notes if note.level != "warning"]
    if (choice := standings.choice) != first:
        sides = shown[first], shown[choice]
        in_memory = all(side.rows.in_memory for side in sides)
        blocks = [side.as_block() for side in sides] if in_memory else []
        notes += before_after.change_warnings(figures[first], figures[choice], gaps, blocks)
    if gaps.counts.continuous:
        notes += extreme_notes(shown[first].rows, scores_of, standings.loss[first])
    notes += group_notes(gaps)
    for k, evaluation in figures.items():
        notes += [note.about(f"For {result.names[k]!r}") for note in weighted_notes(evaluation)]
    return (_NONE_CHOSEN, *notes) if standings.best is None else tuple(notes)


def _read_models(scores: Any) -> dict[Hashable, Any]:
    """Each model's scores by its name, from a dict or a table. The scores are not yet checked."""
    if not isinstance(scores, Mapping):
        if not hasattr(scores, "columns"):
            raise InputError(
                f"scores is a {type(scores).__name__}, which names no models. Pass a dict such as "
                "{'old': s1, 'new': s2}, or a data frame with one column for each model."
            )
        scores = scores if is_dask(scores) else as_frame(scores, "scores")
        if len(repeated := scores.columns[scores.columns.duplicated()].unique()):
            raise InputError(f"scores repeats the name {listing(repeated)}. Name each model once.")
    models = {name: scores[name] for name in getattr(scores, "columns", scores)}
    if not models:
        raise InputError("scores holds no model. Pass each model's scores under its name.")
    if None in models:
        raise InputError("A model is named None, which results use for no model. Rename it.")
    return models


def _totals(
    name: Hashable, scored: Scored, gaps: Gaps, loss: Loss, n_models: int
) -> tuple[float, Floats, Calibration | None, list[Note]]:
    """A model's unscaled loss, its groups' means, its calibration and the notes on it."""
    total, sums, error = scored.totals(loss)
    if np.isinf(total):
        text = (
            "The model {name!r} has infinite log loss, because a score of exactly 0 or 1 is "
            "wrong. Clip the scores, or use {squared}."
        )
        raise InputError(text, name=name, squared=Option("loss", "squared"))
    # Sorting every model would take most of the time, so only those are ranked whose mean
    # among positives is no higher than among everyone.
    if not gaps.counts.continuous and over_positives(sums) <= gaps.counts.base_rate * sums.sum():
        refuse_backwards(scored.distribution.auc(), f"The model {name!r}", gaps.counts, n_models)
    whose = f"The scores of {name!r}"
    notes = cautions.calibration_notes(scored.calibration, error, gaps, whose, model=name)
    return total, gaps.means(sums), scored.calibration, notes
