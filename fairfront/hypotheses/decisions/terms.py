"""What an approval is worth and costs, and how many may be given."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from fairfront.data.arrays import Floats, Matrix
from fairfront.data.columns import column_names
from fairfront.data.containers import refuse
from fairfront.data.encoding import Encoder
from fairfront.data.wording import suggestion
from fairfront.errors import InputError, unusable
from fairfront.messages import Option, listing

# A number, or the name of a column of X.
Amount: TypeAlias = float | str


@dataclass(frozen=True)
class Stakes:
    """The payoff of approving a positive and a negative, and the cost: numbers, or one a row."""

    positive: Floats | float
    negative: Floats | float
    cost: Floats | float

    def worth(self, chance: Floats) -> Floats:
        return self.negative + (self.positive - self.negative) * chance


@dataclass(frozen=True)
class Amounts:
    """Where each row's stakes come from."""

    positive: Amount = 1.0
    negative: Amount = -1.0
    cost: Amount = 0.0

    @property
    def columns(self) -> list[str]:
        return [own for own in (self.positive, self.negative, self.cost) if isinstance(own, str)]

    def check(self, encoder: Encoder) -> None:
        columns = {column.name: column for column in encoder.columns}
        for name in self.columns:
            option = Option("cost" if name == self.cost else "payoffs")
            if name not in columns:
                raise InputError(
                    "{option} names {name!r}, which is not among the features.{hint}",
                    option=option,
                    name=name,
                    hint=suggestion(name, columns) or f" Use {listing(columns)}.",
                )
            if columns[name].levels is not None or columns[name].flags_missing:
                raise InputError(
                    "{option} names {name!r}, which has text or missing values. "
                    "Give every row a number.",
                    option=option,
                    name=name,
                )

    def refuse_unusable(self, table: Any) -> None:
        """A feature that is missing on a new row is filled in, but money is never guessed."""
        names = column_names(table) if isinstance(table, pd.DataFrame) else []
        for k, name in enumerate(names):
            if name in self.columns:
                problem, remedy = (
                    "The payoff or cost {name!r} is missing",
                    "Give every row a number.",
                )
                refuse(table.iloc[:, k].isna().to_numpy(), problem, remedy, name=name)
            if name == self.cost:
                costs = pd.to_numeric(table.iloc[:, k], errors="coerce").astype(float).to_numpy()
                problem = "The cost {name!r} is negative"
                refuse(costs < 0, problem, "Costs must be 0 or more.", name=name)

    def of(self, encoder: Encoder, X: Matrix) -> Stakes:
        def values(amount: Amount) -> Floats | float:
            if not isinstance(amount, str):
                return amount
            k = encoder.plain_features.index(amount)
            return np.asarray(X.dense[:, X.dense_at == k].sum(1) + X.sparse @ (X.sparse_at == k))

        return Stakes(values(self.positive), values(self.negative), values(self.cost))


@dataclass(frozen=True)
class Terms:
    """The business terms. ``budget`` is a total over the rows given, with their weights."""

    amounts: Amounts = Amounts()
    approval_rate: float | None = None
    budget: float | None = None

    @classmethod
    def read(cls, payoffs: Any, cost: object, approval_rate: Any, budget: Any) -> Self:
        pair = isinstance(payoffs, tuple | list | np.ndarray) and len(payoffs) == 2
        if not pair or not all(isinstance(own, str) or is_number(own) for own in payoffs):
            raise unusable(
                "payoffs",
                payoffs,
                "Pass what approving a positive and a negative are worth: two numbers, such as 1 "
                "and -5, or names of columns.",
            )
        if approval_rate is not None and not (is_number(approval_rate) and 0 < approval_rate < 1):
            raise unusable(
                "approval_rate", approval_rate, "Pass a share between 0 and 1, such as 0.7."
            )
        if (cost is None) != (budget is None):
            raise InputError(
                "{cost} and {budget} go together: what each approval uses, and the most that all "
                "may use. Pass both or neither.",
                cost=Option("cost"),
                budget=Option("budget"),
            )
        if not (cost is None or isinstance(cost, str) or _is_positive(cost)):
            raise unusable("cost", cost, "Pass a positive number, or the name of a column.")
        if not (budget is None or _is_positive(budget)):
            raise unusable("budget", budget, "Pass a positive number: the total for these rows.")
        given: list[Any] = [*payoffs, 0 if cost is None else cost]
        amounts = Amounts(*(str(own) if isinstance(own, str) else float(own) for own in given))
        return cls(amounts, approval_rate and float(approval_rate), budget and float(budget))


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _is_positive(value: Any) -> bool:
    return is_number(value) and value > 0
