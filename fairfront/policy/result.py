"""A decision policy, with what it does to each group and what it costs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairfront.errors import Note, Wording
from fairfront.frontier.plots import BLUE, GREY, ORANGE, axes
from fairfront.linalg.matrix import Bools, Floats
from fairfront.models.fitted import LinearModel
from fairfront.policy import summary
from fairfront.policy.figures import PolicyOutcome, PolicySearch
from fairfront.policy.rule import CutoffRule

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Policy(PolicyOutcome):
    """A deterministic, group-blind rule for approving people.

    Figures are of the rows given; with ``confidence``, of the 40% of them that were held out.

    Attributes
    ----------
    ratio, gap : float
        The lowest group's rate over the highest's, and their difference, under the notion.
    approval_rate : float
    value, realised_value, spending : float
        Means over all applicants: the expected payoff, the payoff by real labels, and the cost.
    baseline : PolicyFigures
        The same figures for the most valuable rule under the same terms, with no target.
    by_group, swaps : DataFrame
        Rates before and after, and the people whose decision changes.
    upper_bound : float
        No selection of these rows within the target and the terms has a higher ``value``, even
        one that reads the group.
    shadow_prices : dict
        The value gained for each unit that the target is relaxed or the approval rate raised, and
        the payoff gained for each further unit of budget.
    validation : PolicyOutcome or None
        The figures and tables on the validation rows.
    notes : tuple of Note
    """

    upper_bound: float
    shadow_prices: dict[str, float]
    notes: tuple[Note, ...]
    search: PolicySearch = field(repr=False)

    @property
    def validation(self) -> PolicyOutcome | None:
        search = self.search
        return None if search.validation is None else search.validation.outcome(search.chosen)

    @property
    def model(self) -> LinearModel | None:
        """For a class with coefficients, the model whose score must exceed ``cutoff``."""
        return rule.model if isinstance(rule := self.search.rule, CutoffRule) else None

    @property
    def cutoff(self) -> float | None:
        return rule.cutoff if isinstance(rule := self.search.rule, CutoffRule) else None

    def unfamiliar(self, X: Any) -> pd.Series:
        """For each row, why :meth:`decide` would refuse it; empty text if it would not."""
        return self.search.rule.unfamiliar(X)

    def margin(self, X: Any) -> Floats:
        """How far each row is above the cut; see :meth:`decide`."""
        return self.search.rule.margin(X)

    def decide(self, X: Any) -> Bools:
        """Approve or decline each row, by itself and without its group.

        Rows with a value of a kind that training never had are refused: see :meth:`unfamiliar`.

        Parameters
        ----------
        X : array, sparse array or table, shape (n, n_columns)
            A table's columns are matched by name, and others are ignored.

        Returns
        -------
        ndarray of bool, shape (n,)
            True where the margin is above 0. Lazy if ``X`` is a Dask collection.
        """
        return self.margin(X) > 0

    def reasons(self, X: Any, top: int = 4) -> pd.DataFrame:
        """For each row, the columns that lowered its margin most, as a model's ``reasons`` does."""
        return self.search.rule.reasons(X, top)

    def to_frame(self) -> pd.DataFrame:
        """The path, from the baseline to the fairest rule: what each ratio and gap costs."""
        search = self.search
        table = search.path.to_frame()
        table.insert(4, "value_lost", table["value"].iloc[0] - table["value"])
        table["multiplier"] = search.multipliers
        table["chosen"] = np.arange(len(table)) == search.chosen
        if search.validation is None:
            return table
        return table.join(search.validation.to_frame().add_prefix("validation_"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the value against the ratio, or against the gap if the target is on that."""
        ax, table, question = axes(ax), self.to_frame(), self.search.question
        name, target = "gap", question.max_gap
        if question.min_ratio is not None:
            name, target = "ratio", question.min_ratio
        ax.plot(table[name], table["value"], "o-", color=BLUE, markersize=3, label="rules")
        before, after = getattr(self.baseline, name), getattr(self, name)
        ax.plot(before, self.baseline.value, "s", color=GREY, markersize=7, label="no target")
        ax.plot(after, self.value, "*", color=ORANGE, markersize=14, label="this policy")
        if target is not None:
            ax.axvline(target, color=GREY, linewidth=0.8, linestyle="--", label="target")
            ax.plot(target, self.upper_bound, "v", color=GREY, label="bound on any selection")
        ax.set_xlabel(f"{name} of {summary.RATES[self.search.path.gaps.notion]}s")
        ax.set_ylabel("expected payoff for each applicant")
        ax.ticklabel_format(useOffset=False)
        ax.legend(frameon=False)
        return ax

    def __str__(self) -> str:
        return self.describe(str)

    def describe(self, wording: Wording) -> str:
        """The summary, with options named as one interface names them."""
        return summary.summary(self.search, self.upper_bound, self.notes, wording)

    def __dir__(self) -> list[str]:
        """Users are not offered what only serves the library."""
        return [name for name in super().__dir__() if name not in ("search", "describe")]

    def __repr__(self) -> str:
        return (
            f"<Policy: ratio {self.ratio:.3f}, gap {self.gap:.4f}, approves "
            f"{self.approval_rate:.1%}, value {self.value:.6g}>"
        )


def make_policy(
    search: PolicySearch, bound: float, prices: dict[str, float], notes: tuple[Note, ...]
) -> Policy:
    """Derive a policy's figures and tables from its search, whether just run or loaded."""
    shown = vars(search.path.outcome(search.chosen))
    return Policy(**shown, upper_bound=bound, shadow_prices=prices, notes=notes, search=search)
