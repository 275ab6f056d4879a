"""What the user calls the group and the outcome, so that a result can say "white = 0"."""

import re
from dataclasses import dataclass
from typing import Any, Self

from fairfront.data.groups import Group, spoken
from fairfront.messages import Note, Option

_ADVERSE = re.compile(
    r"(?i)default|delinq|dlq|fraud|recid|bad|charge.?off|churn|reject|denied|fail"
)


@dataclass(frozen=True)
class Titles:
    """The names of the columns of ``A`` and ``y``. Arrays and group probabilities have none."""

    groups: tuple[str, ...] = ()
    outcome: str | None = None

    @classmethod
    def of(cls, A: Any, y: Any) -> Self:
        return cls(_column_names(A), next(iter(_column_names(y)), None))

    def group(self, group: Group) -> str:
        values = group if isinstance(group, tuple) and len(self.groups) > 1 else (group,)
        if len(values) != len(self.groups):
            return spoken(group)
        return " & ".join(f"{name} = {v}" for name, v in zip(self.groups, values, strict=True))

    def label(self, value: object) -> str:
        return f"{self.outcome or 'outcome'} = {value}"


def assumed_outcome(label: str, positive: object, other: object) -> Note:
    """That the good outcome was assumed. It is a warning if the name suggests a bad one."""
    return (Note.warning if _ADVERSE.search(label) else Note)(
        "positive_assumed",
        "It was assumed that {label} = {positive} is the good outcome, which decides whose "
        "gap is measured. If it is the bad one, give {other}.",
        label=label,
        positive=positive,
        other=Option("pos_label", other),
    )


def _column_names(values: Any) -> tuple[str, ...]:
    # A table also answers to the name of any of its columns, so its type is asked.
    if hasattr(type(values), "column_names"):
        names = values.column_names
    elif hasattr(type(values), "columns"):
        names = values.columns
    else:
        names = [getattr(values, "name", None)] if hasattr(values, "to_frame") else []
    return tuple(names) if all(isinstance(name, str) and name for name in names) else ()
