"""What a policy remembers: the question, the chosen rule, and what each rule on the path does.

All of its figures are derived from each rule's sums by group and label, which are what is saved.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from fairfront.data.cohorts import group_index
from fairfront.linalg.matrix import Floats
from fairfront.metrics.gaps import Gaps
from fairfront.metrics.intervals import Means
from fairfront.policy.rule import DecisionModel
from fairfront.policy.terms import BUDGET, Limits, Question, target_of

# Which scores of which rows a path's figures come from. Only format 2 has the last two.
Source = Literal["training", "out_of_fold", "held_out"]

ONE_SIDED = 1.645  # standard errors, at 95%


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
    by_attribute: pd.DataFrame
    swaps: pd.DataFrame


@dataclass(frozen=True, eq=False)
class PathFigures:
    """Every rule of the path on some rows, with weights that sum to 1. The first is the baseline.

    Attributes
    ----------
    gaps : Gaps
        Among the groups that the target limits.
    approved, gained : shape (n_rules, n_cells)
        The weight that each rule approves, and the part of it that the baseline declines.
    value, realised, used
        For each rule: the expected payoff, the payoff by the labels, and each resource's use.
    strongest_declined : shape (n_rules,)
        The share of the strongest tenth that each rule declines. It is empty in format 2.
    labelled : float
        The share of the weight that has a label.
    incumbent : bool
        Whether the baseline is today's decisions.
    """

    gaps: Gaps
    approved: Floats
    gained: Floats
    value: Floats
    realised: Floats
    used: dict[str, Floats]
    strongest_declined: Floats
    labelled: float
    incumbent: bool

    @property
    def rates(self) -> Floats:
        """By rule, the means of ``gaps``."""
        return np.asarray(self.approved @ self.gaps.averaging.T)

    def figures(self, k: int) -> PolicyFigures:
        standing = Limits.of(self.gaps).standing(self.rates[k])
        realised = float(self.realised[k]) if self.labelled else math.nan
        totals = float(self.approved[k].sum()), float(self.value[k]), realised
        spending = float(self.used[BUDGET][k]) if BUDGET in self.used else 0.0
        return PolicyFigures(*standing, *totals, spending)

    def fair_to_incumbent(self, optimism: float = 0.0) -> "PathFigures":
        """The same, with any incumbent's value raised as far as the labels put it ahead.

        Our scores favour our own rules, and miss whatever else today's decisions knew. The labels
        favour the rule with no target too, by its ``optimism``. The lesser favour counts.
        """
        if not self.incumbent:
            return self
        lead = self.realised[0] - (self.realised[1] - optimism)
        today = max(self.value[0], self.value[1] + lead)
        return replace(self, value=np.append(today, self.value[1:]))

    def weighted(self) -> "PathFigures":
        """The same, with each row counted in every estimated group by its probability."""
        return replace(self, gaps=self.gaps.on(self.gaps.counts.weighted()))

    def outcome(self, k: int, question: Question) -> PolicyOutcome:
        return PolicyOutcome(
            **vars(self.figures(k)),
            baseline=self.figures(0),
            by_group=self._by_group(k),
            by_attribute=self._by_attribute(k, question),
            swaps=self._swaps(k),
        )

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([vars(self.figures(k)) for k in range(len(self.approved))])

    def _by_label(self, cell_sums: Floats) -> Floats:
        """Each group's sums over its negatives, and over its positives."""
        return np.array([self.gaps.counts.unmixed((y,)) @ cell_sums for y in (0, 1)])

    def _table(self, columns: dict[str, Floats]) -> pd.DataFrame:
        """A table by group. With no labels, what rests on them is NaN."""
        table = pd.DataFrame(columns, index=group_index(self.gaps.counts.groups))
        if not self.labelled:
            table[table.filter(regex="positive|bad").columns] = np.nan
        return table

    def _by_group(self, k: int) -> pd.DataFrame:
        """Each group's rates under the baseline and under rule ``k``."""
        negatives, positives = self._by_label(self.gaps.counts.share)
        # Each has a row for the baseline and a row for the rule.
        bad, good = self._by_label(self.approved[[0, k]].T).transpose(0, 2, 1)
        columns = {"rows": self.gaps.counts.group_rows.round(6)}
        for name, (before, after) in {
            "approval_rate": _share(bad + good, negatives + positives),
            "true_positive_rate": _share(good, positives),
            "false_positive_rate": _share(bad, negatives),
            "bad_rate": _share(bad, bad + good),
        }.items():
            columns |= {f"{name}_before": before, f"{name}_after": after}
        return self._table(columns)

    def _by_attribute(self, k: int, question: Question) -> pd.DataFrame:
        """Each attribute's ratio and gap among its large groups, whether or not it is limited."""
        counts, table = self.gaps.counts, {}
        large = Gaps.of(self.gaps.notion, counts).large(max(question.min_group_size, 1e-6))
        for attribute in counts.attributes:
            among = self.gaps if any(map(attribute.holds, self.gaps.groups)) else large
            if (gaps := among.only(set(filter(attribute.holds, among.groups)))).groups:
                before, after = map(replace(self, gaps=gaps).figures, (0, k))
                target = target_of(question.target, attribute.name)
                name = attribute.name or " & ".join(counts.titles.groups) or "group"
                table[name] = target, before.ratio, after.ratio, before.gap, after.gap
        names = ["target", "ratio_before", "ratio_after", "gap_before", "gap_after"]
        return pd.DataFrame.from_dict(table, "index", float, names).rename_axis("attribute")

    def _swaps(self, k: int) -> pd.DataFrame:
        """Each group's share whose decision rule ``k`` changes, and the bad rate among them."""
        lost = self.approved[0] - self.approved[k] + self.gained[k]
        # What is left of a difference of sums, where nobody was swapped, is rounding.
        lost = np.where(lost > 1e-12 * self.approved[0], lost, 0)
        columns, share = {}, self._by_label(self.gaps.counts.share).sum(axis=0)
        for way, cells in {"in": self.gained[k], "out": lost}.items():
            bad, good = self._by_label(cells)
            columns[f"swapped_{way}"] = _share(bad + good, share)
            columns[f"bad_rate_{way}"] = _share(bad, bad + good)
        return self._table(columns)


def _share(part: Floats, whole: Floats) -> Floats:
    """``part / whole``, or NaN where the whole is 0. An estimate is held within [0, 1]."""
    shares = np.divide(part, whole, out=np.full(part.shape, np.nan), where=whole > 0)
    return np.asarray(shares.clip(0, 1))


def assured(means: Means, gaps: Gaps, errors: float = ONE_SIDED) -> tuple[float, float]:
    """One-sided bounds for a fixed rule on new people: the least ratio, and the largest gap.

    The target fails only if some pair of groups does, and each pair has its own bound, so the level
    needs no correction for their number (an intersection-union test).
    """
    pairs, rows = Limits.of(gaps), means.effective_rows
    # A row each way keeps the error above 0 at rates of 0 and 1.
    rate = (means.value.clip(0, 1) * rows + 1) / (rows + 2)
    covariance = means.covariance + np.diag(2 / rows**2)
    gap, gap_error = Means(rate, covariance, rows).differences(pairs.high, pairs.low)
    logs = Means(np.log(rate), covariance / np.outer(rate, rate), rows)
    log_ratio, error = logs.differences(pairs.low, pairs.high)
    least, most = np.exp((log_ratio - errors * error).min()), (gap + errors * gap_error).max()
    return float(least), float(min(most, 1))


@dataclass(frozen=True, eq=False)
class RateModel:
    """What a policy keeps to estimate a batch's rates with no group and no label.

    Attributes
    ----------
    coef : shape (n_regressors, n_rates)
        Of each rate's contrast on a constant, the margin, each use and the mapped features.
    offsets : shape (n_rates,)
        Each rate less its estimate on the training rows, for each unit of approvals.
    reserve : shape (n_limits,)
        The slack that the policy keeps in each limit against chance.
    """

    coef: Floats
    offsets: Floats
    reserve: Floats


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
    assured : pair of float, optional
        One-sided 95% bounds from the validation rows: the least ratio and the largest gap.
    expected : float, optional
        The target's figure, less the optimism of the fit. It and ``rates`` are None in format 2.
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
    assured: tuple[float, float] | None
    directions: dict[str, int]
    expected: float | None
    rates: RateModel | None

    @property
    def unlimited(self) -> int:
        """The place on the path of the best rule found with no target."""
        return int(self.path.incumbent)
