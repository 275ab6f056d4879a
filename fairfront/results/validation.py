"""Figures on held-out rows, for each γ."""

import math
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fairfront.data.wording import counted
from fairfront.errors import InputError
from fairfront.messages import Note
from fairfront.results import plots
from fairfront.results.details import Detailed, details
from fairfront.results.evaluation import (
    GAMMA,
    INTERVALS,
    BeforeAfter,
    Evaluation,
    bracket,
    extra_error,
    who,
)
from fairfront.results.points import Setting
from fairfront.results.summaries import direction, eta_line, number, opening, paragraphs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LISTED = 12
_POOLED = " Read those: a gap closed in every fold pools to nearly 0 whatever the noise."
_FIGURES = {
    "imbalance": "gap in mean score",
    "loss": "loss",
    "loss_increase": "loss less the most accurate model's",
    "auc": "AUC",
    "approval_ratio": "lowest approval rate over highest",
}


@dataclass(frozen=True)
class CrossValidationDetails:
    in_sample: dict[float, dict[str, float]]
    setting: Setting
    n_folds: int  # 0 if the figures are of validation rows


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Detailed[CrossValidationDetails]):
    """How the model chosen at each γ does on rows it was not fitted on. It holds no person's row.

    Attributes
    ----------
    decisions : dict
        For each γ, in rising order, the held-out ``.before`` (the most accurate model) and
        ``.after`` (the model chosen at γ), each as ``evaluate`` gives it; ``.by_group``, their
        tables together; and ``.notes`` on what the change hides.
    notes : tuple of str
    """

    decisions: dict[float, BeforeAfter]
    notes: tuple[Note, ...]
    _details: CrossValidationDetails

    @property
    def baseline(self) -> Evaluation:
        """The most accurate model's held-out figures."""
        return next(iter(self.decisions.values())).before

    def to_frame(self) -> pd.DataFrame:
        """A row for each γ.

        ``imbalance``, ``loss``, ``loss_increase`` (over the most accurate model, paired), ``auc``
        and ``approval_ratio`` are held out, with 95% intervals in ``<name>_low`` and
        ``<name>_high``. ``<name>_in_sample`` is the figure of a fit to all rows, on those rows.
        A single gap is signed so that the most accurate such fit's is not negative.
        """
        rows = []
        for gamma, change in self.decisions.items():
            found = details(change.after).figures | {"loss_increase": details(change).loss_change}
            row = {"gamma": gamma}
            for name in _FIGURES:
                row[name], row[f"{name}_low"], row[f"{name}_high"] = found[name].triple
                row[f"{name}_in_sample"] = self._details.in_sample[gamma][name]
            rows.append(row)
        return pd.DataFrame(rows)

    def plot(self, ax: "Axes | None" = None, *, figure: str = "imbalance") -> "Axes":
        """Draw one of the table's figures against γ: held out with its band, and in sample."""
        if not isinstance(figure, str) or figure not in _FIGURES:
            raise InputError(f"figure={figure!r} is unknown. Use one of {', '.join(_FIGURES)}.")
        return _draw(self, figure, plots.axes(ax))

    def __repr__(self) -> str:
        setting = self._details.setting
        # Neighbouring γ often choose the same models, and then share a line.
        runs = [list(run) for _, run in groupby(self.decisions, self._outcome)]
        shown = [runs[k] for k in _spaced(len(runs))]
        gaps, folds = details(self.baseline).gaps, self._details.n_folds
        rows = f"Held out over {counted(folds, 'fold')}" if folds else "On validation rows"
        lines = [
            f"{rows}: {opening(gaps)}",
            f"The most accurate model has loss {self.baseline.loss:.5g}. {who(self.baseline)}",
            f"What the model chosen at each γ does instead. {direction(gaps)}",
            *(
                _line(_span(run), self.decisions[run[0]], self._details.in_sample[run[0]])
                for run in shown
            ),
            *[f"  to_frame() has all {len(self.decisions)} values of γ."] * (len(runs) > _LISTED),
            INTERVALS + _POOLED * (folds > 1),
            f"Method: {setting.gain} gain, {setting.title}. {GAMMA} {eta_line(setting.gaps)}",
        ]
        return paragraphs(lines, (*self._pointer(), *self.notes))

    def _outcome(self, gamma: float) -> tuple[BeforeAfter, float]:
        return self.decisions[gamma], self._details.in_sample[gamma]["imbalance"]

    def _pointer(self) -> list[Note]:
        noted = [
            gamma for gamma, change in self.decisions.items() if set(change.notes) - set(self.notes)
        ]
        if not noted:
            return []
        text = (
            "The decisions have notes of their own at {count} value(s) of γ: "
            "print(result.decisions[{gamma!r}]) shows the first."
        )
        return [Note("notes_on_decisions", text, count=len(noted), gamma=noted[0])]


def _span(gammas: list[float]) -> str:
    return f"γ = {gammas[0]:.4g}" + f" to {gammas[-1]:.4g}" * (len(gammas) > 1)


def _spaced(count: int) -> list[int]:
    return [round(k) for k in np.linspace(0, count - 1, min(count, _LISTED)).tolist()]


def _line(name: str, change: BeforeAfter, in_sample: dict[str, float]) -> str:
    figures = details(change.after).figures
    return (
        f"  {name}: gap {bracket(figures['imbalance'], 'z.4f')} "
        f"({number(in_sample['imbalance'])} in sample), approval ratio "
        f"{bracket(figures['approval_ratio'], '.2f')}, {extra_error(change.before, change.after)}."
    )


def _draw(result: CrossValidation, figure: str, ax: "Axes") -> "Axes":
    table, setting = result.to_frame(), details(result).setting
    at = gammas = table["gamma"].to_numpy()
    if gammas[0] > 0 and math.isfinite(gammas[-1]):
        ax.set_xscale("log")
    else:
        # A log axis has no place for 0 or infinity, so space the values evenly.
        at, ticks = np.arange(len(gammas)), _spaced(len(gammas))
        ax.set_xticks(ticks, [f"{gammas[k]:.3g}".replace("inf", "∞") for k in ticks])
    low, high = table[f"{figure}_low"], table[f"{figure}_high"]
    if len(at) > 1:
        ax.fill_between(at, low, high, color=plots.BLUE, alpha=0.18, lw=0, label="95% interval")
    else:
        ax.vlines(at, low, high, color=plots.BLUE, alpha=0.3, lw=8, label="95% interval")
    ax.plot(at, table[figure], "o-", color=plots.BLUE, markersize=4, label="held out")
    fitted = table[f"{figure}_in_sample"]
    ax.plot(at, fitted, "s--", color=plots.ORANGE, markersize=3.5, lw=1, label="in sample")
    if figure in ("imbalance", "loss_increase"):
        ax.axhline(0, color=plots.GREY, linewidth=0.6)
    name = plots.gap_label(setting.gaps) if figure == "imbalance" else _FIGURES[figure]
    return plots.caption(ax, "γ (smaller demands more fairness)", name, setting.title)
