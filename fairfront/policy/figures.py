"""The figures of a policy's path, all derived from each rule's sums by group and label."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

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
        rates, approval_rate = self.rates[k], float(self.approved[k].sum())
        return PolicyFigures(
            least_ratio(rates), widest_gap(rates), approval_rate, *self.ledger[k].tolist()
        )

    def outcome(self, k: int) -> PolicyOutcome:
        tables = {"by_group": self._by_group(k), "swaps": self._swaps(k)}
        return PolicyOutcome(**vars(self.figures(k)), baseline=self.figures(0), **tables)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([vars(self.figures(k)) for k in range(len(self.approved))])

    def _table(self, columns: dict[str, Floats]) -> pd.DataFrame:
        groups = pd.Index(list(self.gaps.counts.groups), name="group", tupleize_cols=False)
        return pd.DataFrame(columns, index=groups)

    def _by_group(self, k: int) -> pd.DataFrame:
        counts = self.gaps.counts
        negatives, positives = counts.share.reshape(-1, 2).T
        columns = {"rows": counts.group_rows.round(6)}
        rules = {"before": self.approved[0], "after": self.approved[k]}
        found = {}
        for when, approved in rules.items():
            bad, good = approved.reshape(-1, 2).T
            found[when] = {
                "approval_rate": _share(bad + good, negatives + positives),
                "true_positive_rate": _share(good, positives),
                "false_positive_rate": _share(bad, negatives),
                "bad_rate": _share(bad, bad + good),
            }
        for rate in found["before"]:
            columns |= {f"{rate}_{when}": found[when][rate] for when in rules}
        return self._table(columns)

    def swapped(self, k: int) -> dict[str, Floats]:
        """The shares of all applicants that a rule swaps in and out, by group and label."""
        lost = self.approved[0] - self.approved[k] + self.gained[k]
        # What is left of a difference of sums, where nobody was swapped, is rounding.
        lost = np.where(lost > 1e-12 * self.approved[0], lost, 0)
        return {"in": self.gained[k].reshape(-1, 2), "out": lost.reshape(-1, 2)}

    def _swaps(self, k: int) -> pd.DataFrame:
        columns, share = {}, self.gaps.counts.share.reshape(-1, 2).sum(axis=1)
        for way, cells in self.swapped(k).items():
            columns[f"swapped_{way}"] = _share(cells.sum(axis=1), share)
            columns[f"bad_rate_{way}"] = _share(cells[:, 0], cells.sum(axis=1))
        return self._table(columns)


def _share(part: Floats, whole: Floats) -> Floats:
    return np.asarray(np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0))


@dataclass(frozen=True, eq=False)
class PolicySearch:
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
