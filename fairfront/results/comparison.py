"""Given models, judged against each other."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairfront.data.wording import counted
from fairfront.disqualification.ranking import Standings
from fairfront.disqualification.rule import ABSOLUTE
from fairfront.errors import printable
from fairfront.measures.calibration import Calibration
from fairfront.measures.losses import Loss
from fairfront.measures.notions import ZERO, Gaps
from fairfront.messages import Message, Note
from fairfront.results import plots
from fairfront.results.details import Detailed, details
from fairfront.results.evaluation import GAMMA, INTERVALS, Evaluation, effect, who
from fairfront.results.points import title
from fairfront.results.summaries import direction, eta_line, number, opening, paragraphs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LISTED = 8
_LABELLED = 20


@dataclass(frozen=True)
class ComparisonDetails:
    names: tuple[Hashable, ...]
    standings: Standings
    gaps: Gaps
    loss: Loss
    evaluations: dict[int, Evaluation]  # of the most accurate model and the choice
    calibrations: tuple[Calibration | None, ...]

    def name(self, k: int | None) -> Hashable | None:
        return None if k is None else self.names[k]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Detailed[ComparisonDetails]):
    """Models ranked by effective unfairness. Print it for a summary."""

    gamma: float | None
    notes: tuple[Note, ...]
    _details: ComparisonDetails

    @property
    def best(self) -> Hashable | None:
        """The name of the most accurate model that none disqualifies at γ, or None if none is fair.

        Without γ, the first in the ranking, unless every model is disqualified at every γ.
        Ties go to the smaller loss, then the smaller gap, then the model that was given first.
        """
        return self._details.name(self._details.standings.best)

    @cached_property
    def effective_unfairness(self) -> dict[Hashable, float]:
        """For each model, the least γ at which no other disqualifies it, in rising order.

        It is 0 if none gains on it, and infinite if one does at no cost.
        """
        return self._ranked(self._details.standings.unfairness.tolist())

    @cached_property
    def witness(self) -> dict[Hashable, Hashable | None]:
        """For each model, the one that disqualifies it at every smaller γ, or None.

        Under directed gain a witness may have a larger gap, in the other direction.
        """
        return self._ranked([*map(self._details.name, self._details.standings.witness)])

    def _ranked(self, values: Sequence[Any]) -> dict[Hashable, Any]:
        return {self._details.names[k]: values[k] for k in self._details.standings.order}

    @property
    def eta(self) -> float:
        """The smallest cell's share of the sample. The summary names that cell."""
        return self._details.gaps.eta

    def to_frame(self) -> pd.DataFrame:
        """A row for each model, in order of effective unfairness.

        ``imbalance`` is signed so that the most accurate model's is not negative.
        ``fairer_alternative`` is the strongest challenger among those with a smaller absolute gap.
        With γ there are also ``disqualified`` and ``best``.
        """
        standings, name = self._details.standings, self._details.name
        columns: dict[str, Any] = {
            "loss": standings.loss * self._details.loss.scale,
            "imbalance": standings.imbalance,
            "effective_unfairness": standings.unfairness,
            "witness": pd.Series(map(name, standings.witness), dtype=object),
            "fairer_alternative": pd.Series(map(name, standings.fairer), dtype=object),
        }
        if standings.disqualified is not None:
            columns["disqualified"] = standings.disqualified
            columns["best"] = [k == standings.best for k in range(len(self._details.names))]
        index = pd.Index(self._details.names, name="model", tupleize_cols=False)
        return pd.DataFrame(columns).set_axis(index).iloc[standings.order]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's loss against its gap, on new axes unless some are given."""
        return _draw(self, plots.axes(ax))

    def __repr__(self) -> str:
        standings, count = self._details.standings, len(self._details.names)
        shown = standings.order[:_LISTED].tolist()
        if standings.best is not None and standings.best not in shown:
            shown[-1] = standings.best
        lines = [
            *findings(self),
            f"In order of effective unfairness. {direction(self._details.gaps)}",
            *(_model_line(self._details, k) for k in shown),
            *[f"  to_frame() has the other {count - _LISTED:,}."] * (count > _LISTED),
            closing(self),
        ]
        return paragraphs(lines, self.notes)


def findings(result: Comparison) -> list[str]:
    found, standings = details(result), details(result).standings
    first, accurate = standings.most_accurate, found.evaluations[standings.most_accurate]
    lines = [
        f"{counted(len(found.names), 'model')} on {opening(found.gaps)}",
        f"The most accurate is {found.names[first]!r}. {who(accurate)}",
        _verdict(result),
    ]
    if standings.best not in (None, first):
        change = effect(accurate, found.evaluations[standings.choice])
        lines.append(f"In place of the most accurate, {result.best!r} {change}")
    return [
        *lines,
        f"{INTERVALS} The verdicts are not tests: they hold among these models, on these rows.",
    ]


def closing(result: Comparison) -> str:
    found = details(result)
    return (
        f"Method: {'directed' if found.standings.directed else 'absolute'} gain, "
        f"{title(found.loss, found.gaps)}. {GAMMA} A model's effective unfairness is the least γ "
        f"at which no other disqualifies it. {eta_line(found.gaps)}"
    )


def unfairness_words(unfairness: float) -> str:
    return f"{unfairness:.4g}" if math.isfinite(unfairness) else "beyond every γ"


def _verdict(result: Comparison) -> str:
    standings = details(result).standings
    if standings.best is not None and result.gamma is None:
        return Message(
            "{best!r} has the least effective unfairness. Pass {gamma} to choose a model.",
            best=result.best,
        )
    at = "any γ" if result.gamma is None else f"γ = {result.gamma:.4g}"
    if standings.best is not None:
        return f"Best: {result.best!r}, the most accurate model that no other disqualifies at {at}."
    other = details(result).name(standings.best_absolute)
    return Message(
        f"No model is fair at {at}. Their gaps run in "
        "opposite directions, and directed gain credits passing zero, so even the least imbalanced "
        "is disqualified. {absolute} chooses {other!r}.",
        absolute=ABSOLUTE,
        other=other,
    )


def _model_line(found: ComparisonDetails, k: int) -> str:
    standings = found.standings
    unfairness, witness, fairer = standings.unfairness[k], standings.witness[k], standings.fairer[k]
    line = (
        f"  {found.names[k]!r}: loss {standings.loss[k] * found.loss.scale:.6g}, "
        f"gap {number(standings.imbalance[k])}, effective unfairness {unfairness_words(unfairness)}"
    )
    if witness is None:
        return line + "."
    fails = standings.disqualified is not None and standings.disqualified[k]
    line += f"; {'disqualified' if fails else 'set'} by {found.names[witness]!r}"
    if abs(standings.imbalance[witness]) < abs(standings.imbalance[k]) - ZERO:
        return line + "."
    line += ", whose gap is reversed and no smaller."
    return line if fairer is None else f"{line} A fairer alternative is {found.names[fairer]!r}."


def _draw(result: Comparison, ax: "Axes") -> "Axes":
    found, standings = details(result), details(result).standings
    gap, loss = standings.imbalance, standings.loss * found.loss.scale
    if standings.disqualified is None:
        out, names = np.isinf(standings.unfairness), ("fair at some γ", "disqualified at every γ")
    else:
        out, names = standings.disqualified, (f"fair at γ = {result.gamma:.3g}", "disqualified")
    few = len(gap) <= _LABELLED
    styles = ((out, names[1], "x", plots.GREY), (~out, names[0], "o", plots.BLUE))
    for which, name, marker, colour in styles:
        if which.any():
            ax.plot(gap[which], loss[which], marker, color=colour, ms=6 if few else 3, label=name)
    if (best := standings.best) is not None:
        name = "least effective unfairness" if result.gamma is None else "best"
        ax.plot(gap[best], loss[best], "*", color=plots.ORANGE, markersize=15, label=name)
    for k in (k for k in range(len(gap)) if few or k == best):
        place = (gap[k], loss[k])
        name = printable(str(details(result).names[k]))
        ax.annotate(name, place, (6, 6), textcoords="offset points", size="small", parse_math=False)
    ax.axvline(0, color=plots.GREY, linewidth=0.6)
    ax.margins(0.12)
    ax.ticklabel_format(useOffset=False)
    heading = title(found.loss, found.gaps), direction(found.gaps)
    return plots.caption(ax, plots.gap_label(found.gaps), "loss", *heading)
