"""The flags that name values in a table: ``--positive`` and ``--na``."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from fairfront.cli.files import Table
from fairfront.cli.files._column import Column
from fairfront.cli.files._text import fold, na_flag, spelt
from fairfront.data.wording import listed, quoted, suggestion
from fairfront.errors import InputError
from fairfront.messages import Note

_BINARY = (("0", "1"), ("no", "yes"), ("n", "y"), ("false", "true"))


def positive_value(labels: pd.Series, typed: str | None = None) -> str:
    """Return the positive value of a selected label column, which must hold two values.

    `typed` is what followed ``--positive``. Only 0/1, no/yes, n/y and false/true go without.
    """
    counts = labels.value_counts(sort=False)
    values = [str(value) for value in counts.index]
    start = f"The label {quoted(labels.name)} has the values {listed(values)}"
    if len(values) < 2:
        raise InputError(f"{start} only, and needs two.")
    if len(values) > 2:
        rarest = counts.idxmin()
        first = labels.index[np.argmax(labels == rarest)]
        raise InputError(
            f"{start}, and needs exactly two. The rarest, {quoted(rarest)}, is first on "
            f"{labels.index.name} {first}. If it means unknown, give "
            f"{na_flag(labels.name, rarest)} --drop-incomplete."
        )
    if typed is not None:
        if (value := spelt(typed, values)) in values:
            return value
        raise InputError(
            f"--positive {quoted(typed)} is not in column {quoted(labels.name)}."
            f"{suggestion(typed, values)} Its values are {listed(values)}."
        )
    values.sort(key=fold)
    if tuple(fold(value) for value in values) in _BINARY:
        return values[1]
    raise InputError(f"{start}. Say which is the good outcome with --positive.")


def idle_codes(table: Table) -> Iterator[Note]:
    """Warn of each ``--na`` that matches no cell."""
    types = {field.name: field.type for field in table.cells.schema}
    plain = [n for n, t in types.items() if not (pa.types.is_nested(t) or "binary" in str(t))]
    for typed in table.options.na:
        own, code = table.scoped(typed)
        columns = (Column.of(table, name, []) for name in ([own] if own else plain))
        if not any(column.holds([code]).any() for column in columns):
            hint = suggestion(typed.partition("=")[0], plain) * ("=" in typed and not own)
            text = "--na {code!r} matches no cell, so it changed nothing.{hint}"
            yield Note.warning("idle_code", text, code=typed, hint=hint)
