"""The terms of a policy: what an approval pays and costs, how many to give, and the target."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from fairfront.data.columns import column_names
from fairfront.data.containers import refuse
from fairfront.data.encoding import Encoder
from fairfront.data.sample import Sample
from fairfront.errors import InputError, Option, unusable
from fairfront.linalg.matrix import Floats, Matrix
from fairfront.metrics.intervals import Means
from fairfront.text import listing, suggestion

# Rates are ratios of sums of weights, so 4/5 of 1/2 may miss 2/5 by rounding.
_RATE_ROUNDING = 1e-12
# A sum of weights or costs may pass a limit on volume by this factor, which is only rounding.
ROUNDING = 1 + 1e-10

_GIVE_NUMBERS = "Give every row a number."


class Stakes(NamedTuple):
    """For each row, what approving it pays if it is a positive or a negative, and what it costs."""

    positive: Floats
    negative: Floats
    cost: Floats

    def expected_payoff(self, probability: Floats) -> Floats:
        """The mean payoff of approving rows that are positives with this probability."""
        return self.negative + (self.positive - self.negative) * probability


@dataclass(frozen=True)
class Amounts:
    """The payoffs and the cost as the user gave them: each a number, or a column's name."""

    positive: float | str = 1.0
    negative: float | str = -1.0
    cost: float | str = 0.0

    @property
    def columns(self) -> list[str]:
        return [amount for amount in vars(self).values() if isinstance(amount, str)]

    def check(self, sample: Sample) -> None:
        """Refuse a column that does not give every training row a usable number.

        Payoffs that favour the bad outcome are refused too.
        """
        columns = {column.name: column for column in sample.encoder.columns}
        for name in self.columns:
            option = Option("cost" if name == self.cost else "payoffs")
            if name not in columns:
                text = "{option} names {name!r}, which is not among the features.{hint}"
                hint = suggestion(name, columns) or f" Use {listing(columns)}."
                raise InputError(text, option=option, name=name, hint=hint)
            if not columns[name].had_only_numbers:
                text = "{option} names {name!r}, which has text or missing values. " + _GIVE_NUMBERS
                raise InputError(text, option=option, name=name)
        if isinstance(self.cost, str):
            least = float(sample.profile.low[sample.encoder.plain_features.index(self.cost)])
            if least < 0:
                raise InputError(
                    "{cost} falls to {least:g}. Costs must be 0 or more; put income in {payoffs}.",
                    cost=Option("cost", self.cost),
                    least=least,
                )
        mean = self.of(sample.encoder, Matrix.of(sample.profile.mean[None]))
        if mean.negative[0] > mean.positive[0]:
            raise InputError(
                "With these {payoffs}, approving a bad outcome is worth more than approving a good "
                "one, so the rule would favour the riskiest. Write a loss as a negative number, "
                "and check {pos_label}.",
                payoffs=Option("payoffs"),
            )

    def refuse_unusable(self, table: Any) -> None:
        """Refuse new rows with a missing amount or a negative cost.

        A feature that is missing on a new row is filled in, but money is never guessed.
        """
        names = column_names(table) if isinstance(table, pd.DataFrame) else []
        for k, name in enumerate(names):
            if name in self.columns:
                missing = table.iloc[:, k].isna().to_numpy()
                refuse(missing, "The payoff or cost {name!r} is missing", _GIVE_NUMBERS, name=name)
            if name == self.cost:
                costs = pd.to_numeric(table.iloc[:, k], errors="coerce").astype(float).to_numpy()
                problem = "The cost {name!r} is negative"
                refuse(costs < 0, problem, "Costs must be 0 or more.", name=name)

    def of(self, encoder: Encoder, X: Matrix) -> Stakes:
        """Look the amounts up for each of these encoded rows."""

        def values(amount: float | str) -> Floats:
            if not isinstance(amount, str):
                return np.full(len(X), amount, dtype=np.float64)
            k = encoder.plain_features.index(amount)
            return np.asarray(X.dense[:, X.dense_at == k].sum(1) + X.sparse @ (X.sparse_at == k))

        return Stakes(values(self.positive), values(self.negative), values(self.cost))


@dataclass(frozen=True)
class Terms:
    """The business terms: the amounts, the share to approve and the most to spend.

    ``budget`` limits the weighted sum of the approved rows' costs. The user gives it for the user's
    own weights. The search scales weights to sum to 1, and there it is a mean for each applicant.
    """

    amounts: Amounts = Amounts()
    approval_rate: float | None = None
    budget: float | None = None

    @classmethod
    def read(cls, payoffs: Any, cost: object, approval_rate: Any, budget: Any) -> Self:
        """Check the user's options, and gather them."""
        pair = isinstance(payoffs, tuple | list | np.ndarray) and len(payoffs) == 2
        if not pair or not all(isinstance(a, str) or is_number(a) for a in payoffs):
            raise unusable(
                "payoffs",
                payoffs,
                "Pass what approving a positive and a negative are worth: two numbers, such as 1 "
                "and -5, or names of columns.",
            )
        if approval_rate is not None and not (is_number(approval_rate) and 0 < approval_rate < 1):
            remedy = "Pass a share between 0 and 1, such as 0.7."
            raise unusable("approval_rate", approval_rate, remedy)
        if (cost is None) != (budget is None):
            raise InputError(
                "{cost} and {budget} go together: what each approval uses, and the most that all "
                "may use. Pass both or neither.",
                cost=Option("cost"),
            )
        if not (cost is None or isinstance(cost, str) or _is_positive(cost)):
            raise unusable("cost", cost, "Pass a positive number, or the name of a column.")
        if not (budget is None or _is_positive(budget)):
            raise unusable("budget", budget, "Pass a positive number: the total for these rows.")
        numbers_or_names: list[Any] = [*payoffs, 0 if cost is None else cost]
        amounts = Amounts(*(str(a) if isinstance(a, str) else float(a) for a in numbers_or_names))
        return cls(amounts, approval_rate and float(approval_rate), budget and float(budget))

    @property
    def limits_volume(self) -> bool:
        """Whether an approval rate or a budget sets the cut-off."""
        return self.approval_rate is not None or self.budget is not None

    def affords(self, spending: float) -> bool:
        return self.budget is None or spending <= self.budget * ROUNDING

    def is_short(self, approval_rate: float, weight: Floats) -> bool:
        """Whether a fixed approval rate is missed by more than half a point, and by a whole row."""
        missing = (self.approval_rate or 0) - approval_rate
        return missing > max(0.005, float(weight.max()) * (1 - 1e-9))

    def is_unspent(self, cutoff: "Cutoff", spending_by_row: Floats) -> bool:
        """Whether the budget sets the cut, yet over 0.5% of it, and any row's cost, is left."""
        prices = cutoff.prices
        if self.budget is None or self.approval_rate or not (prices.approval or prices.spending):
            return False
        dearest = float(spending_by_row.max()) * (1 - 1e-9)
        return self.budget - cutoff.spending > max(0.005 * self.budget, dearest)


def is_number(value: object) -> bool:
    """Whether this is a finite real number, and not a boolean."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_positive(value: Any) -> bool:
    return is_number(value) and value > 0


@dataclass(frozen=True, eq=False)
class Prices:
    """The dual variables of the selection's linear program, which pick one rule of a family.

    ``multipliers`` holds ``λ`` for each group's rate, ``approval`` is ``τ`` and ``spending`` is
    ``μ``. A row is approved when ``payoff − contrasts·λ − μ·cost > τ``.
    """

    multipliers: Floats
    approval: float = 0.0
    spending: float = 0.0


@dataclass(frozen=True, eq=False)
class Cutoff:
    """The prices that set a rule's cut-off, with the share it then approves and what it spends."""

    prices: Prices
    approval_rate: float
    spending: float


@dataclass(frozen=True)
class Parity:
    """The limit ``lowest ≥ ratio · highest − gap`` on the groups' rates, within each stratum.

    Rates come as a table, strata by groups.
    """

    ratio: float = 1.0
    gap: float = 0.0
    relative: bool = False  # a limit on the ratio, which approving nobody leaves undefined

    @classmethod
    def of_ratio(cls, ratio: float) -> "Parity":
        return cls(ratio, relative=True)

    def holds(self, rates: Floats) -> bool:
        slack = float((rates.min(axis=1) - self.ratio * rates.max(axis=1)).min() + self.gap)
        return slack >= -_RATE_ROUNDING and not (self.relative and not rates.any())

    def unfairness(self, rates: Floats) -> float:
        """The figure that is limited, from 0 to 1: the widest gap, or 1 less the least ratio."""
        if not self.relative:
            return widest_gap(rates)
        return 1 - least_ratio(rates) if rates.any() else 1.0

    def most(self, multipliers: Floats) -> float:
        """The largest ``Σ multipliers · rates`` over all rates within the limit."""
        up, down = np.maximum(multipliers, 0).sum(axis=1), np.minimum(multipliers, 0).sum(axis=1)
        free = min(self.gap / self.ratio, 1)
        corners = np.array([(0, 0), (free, 0), (1, max(self.ratio - self.gap, 0)), (1, 1)])
        return float((corners @ np.array([up, down])).max(axis=0).sum())

    def least_slack(self, means: Means, n_groups: int, confidence: float) -> float:
        """The least, over ordered pairs of groups, of a one-sided bound on the pair's slack.

        The limit fails only if some pair does, and each pair must pass its own test, so the level
        needs no correction for their number (an intersection-union test). Each bound joins the two
        rates' own limits, as Newcombe's interval does. They are Jeffreys's, which keep their
        width at rates of 0 and 1.
        """
        rate, rows = np.clip(means.value, 0, 1), _binomial_rows(means)
        shapes = rate * rows + 0.5, (1 - rate) * rows + 0.5
        down = np.maximum(rate - betaincinv(*shapes, 1 - confidence), 0)
        up = self.ratio * np.maximum(betaincinv(*shapes, confidence) - rate, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            correlation = np.nan_to_num(means.covariance / np.outer(means.se, means.se))
        variance = np.add.outer(down**2, up**2) - 2 * correlation * np.outer(down, up)
        bound = np.subtract.outer(rate, self.ratio * rate) - np.sqrt(np.maximum(variance, 0))
        pairs = np.kron(np.eye(len(rate) // n_groups), 1 - np.eye(n_groups)) > 0
        return float(bound[pairs].min() + self.gap)


def _binomial_rows(means: Means) -> Floats:
    """The unweighted rows that would give each rate's variance, and at most its effective rows."""
    spread, rows = means.value * (1 - means.value), means.effective_rows
    with np.errstate(divide="ignore", invalid="ignore"):
        matched = spread / (means.se**2 * (1 - 1 / rows))
    return np.where(matched > 1, np.fmin(rows, matched), rows)


def least_ratio(rates: Floats) -> float:
    """The lowest rate over the highest, in the stratum where that is least. NaN if all are 0."""
    some = rates[rates.any(axis=1)]
    return float((some.min(axis=1) / some.max(axis=1)).min()) if len(some) else math.nan


def widest_gap(rates: Floats) -> float:
    """The highest rate less the lowest, in the stratum where that is most."""
    return float(np.ptp(rates, axis=1).max())
