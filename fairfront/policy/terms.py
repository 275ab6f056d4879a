"""The terms of a policy: what an approval pays and uses, how many to give, and the target."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import permutations
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from fairfront.data.columns import column_names
from fairfront.data.containers import as_column, as_numbers, check_aligned, is_dask, refuse
from fairfront.data.encoding import Encoder
from fairfront.errors import InputError, Option, unusable
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix
from fairfront.metrics.gaps import Gaps
from fairfront.models.base import ClassRecord
from fairfront.text import listing, suggestion

# A number, a column's name, an array with a value for each row given, or a list: the intercept and
# the slopes of a line in the encoded features, which stands for such an array on new rows.
Amount: TypeAlias = Any
Target: TypeAlias = float | dict[str, float] | None

BUDGET = "budget"  # the resource that ``cost`` and ``budget`` describe
_GIVE_NUMBERS = "Give every row a number."


class Stakes(NamedTuple):
    """What approving each row pays if it is a positive or a negative, and uses of each resource."""

    positive: Floats
    negative: Floats
    uses: Floats

    def expected_payoff(self, probability: Floats) -> Floats:
        """The mean payoff of approving rows that are positives with this probability."""
        return self.negative + (self.positive - self.negative) * probability


@dataclass(frozen=True)
class Amounts:
    """The two payoffs, and the use of each resource by its name."""

    positive: Amount = 1.0
    negative: Amount = -1.0
    uses: dict[str, Amount] = field(default_factory=dict)

    @property
    def listed(self) -> list[Amount]:
        return [self.positive, self.negative, *self.uses.values()]

    @property
    def names(self) -> list[str]:
        return [amount for amount in self.listed if isinstance(amount, str)]

    def each(self, change: Callable[[Amount], Amount]) -> "Amounts":
        positive, negative, *uses = map(change, self.listed)
        return Amounts(positive, negative, dict(zip(self.uses, uses, strict=True)))

    def lines(self, encoder: Encoder) -> Floats:
        """For each amount, its intercept and its slopes in the encoded features."""
        features = encoder.plain_features
        lines = np.zeros((len(self.listed), 1 + len(features)))
        for line, amount in zip(lines, self.listed, strict=True):
            if isinstance(amount, str):
                line[1 + features.index(amount)] = 1
            elif not isinstance(amount, np.ndarray):
                line[: np.size(amount)] = amount
        return lines

    def features(self, encoder: Encoder) -> Bools:
        """The encoded features of the columns that some amount is read from."""
        return np.isin(encoder.owners, encoder.owners[self.lines(encoder)[:, 1:].any(axis=0)])

    def of(self, encoder: Encoder, X: Matrix, index: Ints | slice = slice(None)) -> Stakes:
        """Look the amounts up for encoded rows, which stand at ``index`` in any arrays."""
        values = X.affine(self.lines(encoder).T).T
        for row, amount in zip(values, self.listed, strict=True):
            if isinstance(amount, np.ndarray):
                row[:] = amount[index]
        return Stakes(values[0], values[1], values[2:])

    def check(self, encoder: Encoder) -> None:
        """Refuse a name that is not that of a column with a number in every training row."""
        columns = {column.name: column for column in encoder.columns}
        options = ["payoffs", "payoffs", *("cost" if k == BUDGET else "limits" for k in self.uses)]
        for name, option in zip(self.listed, map(Option, options), strict=True):
            if not isinstance(name, str):
                continue
            if name not in columns:
                text = "{option} names {name!r}, which is not among the features.{hint}"
                hint = suggestion(name, columns) or f" Use {listing(columns)}."
                raise InputError(text, option=option, name=name, hint=hint)
            if not columns[name].had_only_numbers:
                text = "{option} names {name!r}, which has text or missing values. " + _GIVE_NUMBERS
                raise InputError(text, option=option, name=name)

    def refuse_unusable(self, table: Any) -> None:
        """Refuse new rows with a missing amount or a negative cost. Money is never guessed."""
        cost = self.uses.get(BUDGET)
        for k, name in enumerate(column_names(table) if isinstance(table, pd.DataFrame) else []):
            if name in self.names:
                missing = table.iloc[:, k].isna().to_numpy()
                refuse(missing, "The payoff or cost {name!r} is missing", _GIVE_NUMBERS, name=name)
            if isinstance(cost, str) and name == cost:
                costs = pd.to_numeric(table.iloc[:, k], errors="coerce").astype(float).to_numpy()
                problem = "The cost {name!r} is negative"
                refuse(costs < 0, problem, "Costs must be 0 or more.", name=name)


def is_number(value: object) -> bool:
    """Whether this is a finite real number, and not a boolean."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def per_row(values: Any, name: str, X: Any) -> pd.Series:
    """One value for each row of ``X``, in this process."""
    column = as_column(values.compute() if is_dask(values) else values, name)
    if not is_dask(X):
        check_aligned({"X": X, name: values}, {"X": np.empty((np.shape(X)[0], 0)), name: column})
    return column


def read_amount(value: Any, name: str, X: Any) -> Amount:
    """Check a payoff or a use that the option ``name`` gives for the rows ``X``."""
    if isinstance(value, str):
        return str(value)
    if is_number(value):
        return float(value)
    if np.isscalar(value) or value is None:
        raise unusable(name, value, "Pass a number, a column's name, or a number for each row.")
    return as_numbers(per_row(value, name, X), name)


def read_limits(limits: Any, X: Any) -> tuple[dict[str, Amount], dict[str, float]]:
    """Each resource's use, and the most that may be used, from ``{name: (use, most)}``."""
    uses, most = {}, {}
    given: Mapping[Any, Any] = limits if isinstance(limits, Mapping) else {None: limits}
    for name, pair in given.items():
        paired = isinstance(pair, tuple | list) and len(pair) == 2 and is_number(pair[1])
        if not (paired and isinstance(name, str)):
            raise InputError(
                "{option} needs a name for each resource, with what each approval uses of it and "
                "the most that all may use, such as {example}.",
                option=Option("limits"),
                example="{'hours': ('hours_needed', 400)}",
            )
        uses[name], most[name] = read_amount(pair[0], "limits", X), float(pair[1])
    return uses, most


@dataclass(frozen=True)
class Terms:
    """The amounts, the share to approve, and the most of each resource that all may use."""

    amounts: Amounts
    approval_rate: float | None
    most: dict[str, float]

    @classmethod
    def read(cls, X: Any, payoffs: Any, cost: Any, budget: Any, limits: Any, rate: Any) -> Self:
        """Check the user's options, and gather them."""
        pair = isinstance(payoffs, tuple | list | np.ndarray) and len(payoffs) == 2
        if not pair or any(isinstance(a, Real) and not is_number(a) for a in payoffs):
            raise unusable(
                "payoffs",
                payoffs,
                "Pass what approving a positive and a negative are worth: two numbers, such as 1 "
                "and -5, or names of columns.",
            )
        if rate is not None and not (is_number(rate) and 0 < rate < 1):
            raise unusable("approval_rate", rate, "Pass a share between 0 and 1, such as 0.7.")
        if (cost is None) != (budget is None):
            raise InputError(
                "{cost} and {budget} go together: what each approval uses, and the most that all "
                "may use. Pass both or neither.",
                cost=Option("cost"),
            )
        uses, most = read_limits({} if limits is None else limits, X)
        taken = {"min_ratio", "max_gap", "approval_rate", None if cost is None else BUDGET}
        if names := [name for name in most if name in taken]:
            raise InputError("{limits} has {names}, which is an option. Rename it.", names=names)
        if cost is not None:
            if not (is_number(budget) and budget > 0):
                remedy = "Pass a positive number: the total for these rows."
                raise unusable("budget", budget, remedy)
            if is_number(cost) and cost <= 0:
                raise unusable("cost", cost, "Pass a positive number, or the name of a column.")
            uses[BUDGET], most[BUDGET] = read_amount(cost, "cost", X), float(budget)
        # The budget comes last, as it does from a saved file.
        most = dict(sorted(most.items(), key=lambda limit: limit[0] == BUDGET))
        uses = {name: uses[name] for name in most}
        positive, negative = (read_amount(payoff, "payoffs", X) for payoff in payoffs)
        return cls(Amounts(positive, negative, uses), rate and float(rate), most)


@dataclass(frozen=True, eq=False)
class Limits:
    """``rate[low] >= ratio * rate[high] - gap``, with one entry for each limit.

    Rates are the means of some ``Gaps``. A limit with no gap is on the ratio.
    """

    low: Ints
    high: Ints
    ratio: Floats
    gap: Floats

    @classmethod
    def of(cls, gaps: Gaps, min_ratio: Target = None, max_gap: Target = None) -> Self:
        """Each group against its attribute's reference, or else every ordered pair of groups.

        With no target, the limits allow any gap.
        """
        entries = []
        for attribute, means, reference in gaps.comparisons:
            ratio, gap = (target_of(each, attribute.name) for each in (min_ratio, max_gap))
            ends = (ratio, 0) if ratio else (1, 1 if gap is None else max(gap, 1e-12))
            pairs = permutations(means.tolist(), 2)
            entries += [(*pair, *ends) for pair in pairs if reference in (None, pair[1])]
        low, high, ratios, widths = np.array(entries, dtype=float).reshape(-1, 4).T
        return cls(low.astype(np.intp), high.astype(np.intp), ratios, widths)

    def matrix(self, n_rates: int) -> Floats:
        eye = np.eye(n_rates)
        return np.asarray(eye[self.low] - self.ratio[:, None] * eye[self.high])

    def unit(self, rates: Floats) -> Floats:
        """Slack is in points of the ratio where there is no gap, and else in points of the rate."""
        return np.where(self.gap == 0, np.maximum(rates[..., self.high], 1e-9), 1.0)

    def slack(self, rates: Floats) -> Floats:
        """The ratio less its target, or the gap allowed less the gap. 0 / 0 is a ratio of 0."""
        unit = self.unit(rates)
        high = np.where(self.gap == 0, unit, rates[..., self.high])
        return np.asarray((rates[..., self.low] - self.ratio * high + self.gap) / unit)

    def gradient(self, rates: Floats) -> Floats:
        """Limits by rates: the slope of each slack."""
        ratio = self.ratio + self.slack(rates) * (self.gap == 0)
        return replace(self, ratio=ratio).matrix(len(rates)) / self.unit(rates)[:, None]

    def holds(self, rates: Floats) -> bool:
        """Rates are ratios of sums of weights, so 4/5 of 1/2 may miss 2/5 by rounding."""
        return bool(self.slack(rates).min() >= -1e-11)

    @property
    def parity(self) -> Floats:
        """The slack at equal rates."""
        return np.asarray(1 - self.ratio + self.gap)

    def tightened(self, slack: Floats) -> "Limits":
        """The limits that leave this much slack in these."""
        relative = self.gap == 0
        gap = np.where(relative, 0, np.maximum(self.gap - slack, 1e-12))
        return replace(self, ratio=self.ratio + slack * relative, gap=gap)

    def figure(self, slack: Floats) -> Floats:
        """The ratio or the gap at which each limit has this slack."""
        return np.where(self.gap == 0, self.ratio + slack, self.gap - slack)

    def standing(self, rates: Floats) -> tuple[float, float]:
        """The least ratio, which is NaN if nobody is approved, and the widest gap."""
        low, high = rates[self.low], rates[self.high]
        ratios = low[high > 0] / high[high > 0]
        return float(ratios.min()) if len(ratios) else math.nan, float((high - low).max())


def target_of(target: Target, attribute: str | None) -> float | None:
    """One attribute's part of a target."""
    return target.get(str(attribute)) if isinstance(target, dict) else target


@dataclass(frozen=True)
class Question:
    """What was asked. One of the three targets is set."""

    hypothesis: ClassRecord
    terms: Terms
    min_ratio: Target
    max_gap: Target
    gamma: float | None
    confidence: float | None
    min_group_size: float

    @property
    def by(self) -> str:
        """The figure that the target is on."""
        return "gap" if self.min_ratio is None else "ratio"

    @property
    def target(self) -> Target:
        return self.max_gap if self.min_ratio is None else self.min_ratio

    @property
    def option(self) -> Option:
        return Option("max_gap" if self.min_ratio is None else "min_ratio", self.target)

    def limits(self, gaps: Gaps) -> Limits:
        return Limits.of(gaps, self.min_ratio, self.max_gap)

    @property
    def options(self) -> dict[str, Any]:
        """The targets and terms, by their names in ``solve_policy``."""
        amounts, most = self.terms.amounts, self.terms.most
        return {
            "min_ratio": self.min_ratio,
            "max_gap": self.max_gap,
            "gamma": self.gamma,
            "confidence": self.confidence,
            "payoffs": [amounts.positive, amounts.negative],
            "cost": amounts.uses.get(BUDGET),
            "approval_rate": self.terms.approval_rate,
            "budget": most.get(BUDGET),
            "limits": {k: {"use": amounts.uses[k], "most": most[k]} for k in most if k != BUDGET},
            "min_group_size": self.min_group_size,
        }
