"""A decision policy, with what it does to each group and what it costs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from fairfront.errors import Note, Wording
from fairfront.frontier.plots import BLUE, GREY, ORANGE, axes, caption
from fairfront.linalg.matrix import Bools, Floats
from fairfront.metrics.verdict import Verdict
from fairfront.models.fitted import LinearModel
from fairfront.policy import summary
from fairfront.policy.figures import PolicyOutcome, PolicySearch
from fairfront.policy.rule import CutoffRule

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fairfront.policy.batch import Program


@dataclass(frozen=True, eq=False, repr=False)
class Policy(PolicyOutcome):
    """A deterministic, group-blind rule for approving people.

    Figures are those of :meth:`decide` on the rows given.

    Attributes
    ----------
    verdict : Verdict
        A ``code``, the ``figures`` behind it, and the ``sentences`` that every output opens with.
    ratio, gap : float
        The lowest group's rate over the reference's or the highest, and their difference.
    approval_rate : float
    value, realised_value, spending : float
        Means over all applicants: the expected payoff, the payoff by real labels, and the cost.
    baseline : PolicyFigures
        The same figures for the incumbent, or else for the best rule found with no target.
    by_group, by_attribute, swaps : DataFrame
        Rates and ratios before and after, and the people whose decision changes.
    directions : dict
        +1 for each column in which more never loses an approval, and −1 where less never does.
    strongest_declined : float
        The share that is declined among the tenth likeliest to have the good outcome.
    limits : DataFrame
        For each resource: the ``most`` allowed, what is ``used``, and its ``price``.
    upper_bound : float
        No selection of these rows within the target and the terms has a higher ``value``, even
        one that reads the group.
    shadow_prices : dict
        The value gained for each unit that the target is relaxed or the approval rate raised, and
        the payoff gained for each further unit of a resource.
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
        rows, search = self.search.validation, self.search
        return None if rows is None else rows.outcome(search.chosen, search.question)

    @property
    def verdict(self) -> Verdict:
        return summary.verdict(self.search)

    @property
    def directions(self) -> dict[str, int]:
        return dict(self.search.directions)

    @property
    def strongest_declined(self) -> float | None:
        shares = self.search.path.strongest_declined
        return float(shares[self.search.chosen]) if len(shares) else None

    @property
    def limits(self) -> pd.DataFrame:
        search, prices = self.search, self.shadow_prices
        table = {
            name: (most, search.path.used[name][search.chosen] * search.total_weight, prices[name])
            for name, most in search.question.terms.most.items()
        }
        columns = ["most", "used", "price"]
        return pd.DataFrame.from_dict(table, "index", float, columns).rename_axis("limit")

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

    def select(self, X: Any, count: int | None = None, limits: Any = None) -> Bools:
        """Choose the best of a batch together, under hard limits, with no group and no label.

        The groups' estimated rates are held at the target as far as the limits allow. Unlike
        :meth:`decide`, it may split equal rows, and pass over a better row that uses more.

        Parameters
        ----------
        X : array, sparse array or table, shape (n, n_columns)
        count : int, optional
            Approve exactly this many. By default, the policy's approval rate if it has one and the
            limits allow it, and otherwise whoever pays.
        limits : dict, optional
            ``{name: (use, most)}`` for this batch, or ``{name: most}`` for one of the policy's own
            resources. By default those, in proportion to the batch's size.

        Returns
        -------
        ndarray of bool, shape (n,)

        Raises
        ------
        InfeasibleError
            If no selection is found within the count and the limits.
        """
        from fairfront.policy.batch import select

        return select(self.search, X, count, limits)

    def program(self, X: Any, count: int | None = None, limits: Any = None) -> "Program":
        """The problem of :meth:`select` in parts, for your own cvxpy model.

        The result has ``approve``, ``value`` and ``constraints``. It holds a count or a limit on a
        resource only if that is passed here.
        """
        from fairfront.policy.batch import Batch

        return Batch(self.search, X, count, {} if limits is None else limits).program(count)

    def reasons(self, X: Any, top: int = 4) -> pd.DataFrame:
        """For each row, the columns that lowered its margin most, against the rows at the cut."""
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
        name, target, table = question.by, question.target, table[self.search.unlimited :]
        ax.plot(table[name], table["value"], "o-", color=BLUE, markersize=3, label="rules")
        before, after = getattr(self.baseline, name), getattr(self, name)
        label = "today" if self.search.path.incumbent else "no target"
        ax.plot(before, self.baseline.value, "s", color=GREY, markersize=7, label=label)
        ax.plot(after, self.value, "*", color=ORANGE, markersize=14, label="this policy")
        if isinstance(target, float):
            ax.axvline(target, color=GREY, linewidth=0.8, linestyle="--", label="target")
            ax.plot(target, self.upper_bound, "v", color=GREY, label="bound on any selection")
        ax.ticklabel_format(useOffset=False)
        rate = summary.RATES[self.search.path.gaps.notion]
        return caption(ax, f"{name} of {rate}s", "expected payoff for each applicant")

    def __str__(self) -> str:
        return self.describe(str)

    def describe(self, wording: Wording = str, verbose: bool = False) -> str:
        """The verdict, a table and the warnings; ``verbose`` adds the path, method and notes."""
        more = summary.details(self.search, self.upper_bound, self.shadow_prices)
        return summary.describe(self.search, self.notes, more, wording, verbose)

    def __dir__(self) -> list[str]:
        """Users are not offered what only serves the library."""
        return [name for name in super().__dir__() if name != "search"]

    def __repr__(self) -> str:
        return (
            f"<Policy: ratio {self.ratio:.3f}, gap {self.gap:.4f}, approves "
            f"{self.approval_rate:.1%}, value {self.value:.6g}>"
        )


def make_policy(
    search: PolicySearch, bound: float, prices: dict[str, float], notes: tuple[Note, ...]
) -> Policy:
    """Derive a policy's figures and tables from its search, whether just run or loaded."""
    shown = vars(search.path.outcome(search.chosen, search.question))
    return Policy(**shown, upper_bound=bound, shadow_prices=prices, notes=notes, search=search)
