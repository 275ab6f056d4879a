"""What a policy remembers: the question, the chosen rule, and what each rule on the path does.

All of its figures are derived from each rule's sums by group and label, which are what is saved.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from fairfront.data.cohorts import group_index
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import Gaps
from fairfront.models.base import ClassRecord
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import Parity, Terms, least_ratio, widest_gap

# Which scores of which rows a path's figures come from.
Source = Literal["training", "out_of_fold", "held_out"]


@dataclass(frozen=True, eq=False)
class PolicyFigures:
    """One rule on some rows. The last three are means over all applicants."""

    ratio: float
    gap: float
    approval_rate: float
    value: float
    realised_value: float
    spending: float


@dataclass(frozen=True, eq=False, repr=False)
class PolicyOutcome(PolicyFigures):
    """A policy on some rows, beside its baseline."""

    baseline: PolicyFigures
    by_group: pd.DataFrame
    swaps: pd.DataFrame


@dataclass(frozen=True)
class Question:
    """What was asked. One of the three targets is set."""

    hypothesis: ClassRecord
    terms: Terms
    min_ratio: float | None
    max_gap: float | None
    gamma: float | None
    confidence: float | None

    @property
    def parity(self) -> Parity:
        """With γ, exact balance: the end that the path is traced to."""
        if self.min_ratio is not None:
            return Parity.of_ratio(self.min_ratio)
        return Parity(gap=self.max_gap or 0.0)

    @property
    def options(self) -> dict[str, Any]:
        """The targets and terms, by their names in ``solve_policy``."""
        amounts = self.terms.amounts
        return {
            "min_ratio": self.min_ratio,
            "max_gap": self.max_gap,
            "gamma": self.gamma,
            "confidence": self.confidence,
            "payoffs": [amounts.positive, amounts.negative],
            "cost": amounts.cost or None,
            "approval_rate": self.terms.approval_rate,
            "budget": self.terms.budget,
        }


@dataclass(frozen=True, eq=False)
class PathFigures:
    """Every rule of the path on some rows, as in ``Outcomes``, with weights that sum to 1."""

    gaps: Gaps
    approved: Floats
    gained: Floats
    ledger: Floats

    @property
    def rates(self) -> Floats:
        """By rule, stratum and group."""
        rates = self.approved @ self.gaps.averaging.T
        return rates.reshape(len(rates), -1, self.gaps.n_groups)

    def figures(self, k: int) -> PolicyFigures:
        rates, totals = self.rates[k], (float(self.approved[k].sum()), *self.ledger[k].tolist())
        return PolicyFigures(least_ratio(rates), widest_gap(rates), *totals)

    def outcome(self, k: int) -> PolicyOutcome:
        tables = {"by_group": self._by_group(k), "swaps": self._swaps(k)}
        return PolicyOutcome(**vars(self.figures(k)), baseline=self.figures(0), **tables)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([vars(self.figures(k)) for k in range(len(self.approved))])

    def _table(self, columns: dict[str, Floats]) -> pd.DataFrame:
        groups = group_index(list(self.gaps.counts.groups))
        return pd.DataFrame(columns, index=groups)

    def _by_group(self, k: int) -> pd.DataFrame:
        """Each group's rates under the baseline and under rule ``k``."""
        negatives, positives = self.gaps.counts.share.reshape(-1, 2).T
        # Each has a row for the baseline and a row for the rule.
        bad, good = self.approved[[0, k], 0::2], self.approved[[0, k], 1::2]
        columns = {"rows": self.gaps.counts.group_rows.round(6)}
        for name, (before, after) in {
            "approval_rate": _share(bad + good, negatives + positives),
            "true_positive_rate": _share(good, positives),
            "false_positive_rate": _share(bad, negatives),
            "bad_rate": _share(bad, bad + good),
        }.items():
            columns |= {f"{name}_before": before, f"{name}_after": after}
        return self._table(columns)

    def swapped(self, k: int) -> dict[str, Floats]:
        """The shares of all applicants that a rule swaps in and out, by group and label."""
        lost = self.approved[0] - self.approved[k] + self.gained[k]
        # What is left of a difference of sums, where nobody was swapped, is rounding.
        lost = np.where(lost > 1e-12 * self.approved[0], lost, 0)
        return {"in": self.gained[k].reshape(-1, 2), "out": lost.reshape(-1, 2)}

    def _swaps(self, k: int) -> pd.DataFrame:
        """Each group's share whose decision rule ``k`` changes, and the bad rate among them."""
        columns, share = {}, self.gaps.counts.share.reshape(-1, 2).sum(axis=1)
        for way, cells in self.swapped(k).items():
            columns[f"swapped_{way}"] = _share(cells.sum(axis=1), share)
            columns[f"bad_rate_{way}"] = _share(cells[:, 0], cells.sum(axis=1))
        return self._table(columns)


def _share(part: Floats, whole: Floats) -> Floats:
    """``part / whole``, or NaN where the whole is 0."""
    return np.asarray(np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0))


@dataclass(frozen=True, eq=False)
class PolicySearch:
    """Everything that a policy's figures, summary and report are derived from.

    Attributes
    ----------
    rule : DecisionModel
        The rule that is deployed, which is number ``chosen`` on the path. Number 0 is the baseline.
    n_rows, total_weight
        Of all the rows given, even if ``source`` says that ``path`` is of only some.
    path, validation : PathFigures
        Every rule on the rows given, and on any validation rows.
    multipliers : shape (n_rules,)
        The price that each rule pays for parity.
    """

    rule: DecisionModel
    question: Question
    n_rows: int
    total_weight: float
    source: Source
    path: PathFigures
    multipliers: Floats
    chosen: int
    validation: PathFigures | None
    # One-sided 95% bounds from the validation rows: the least ratio and the largest gap.
    assured: tuple[float, float] | None
