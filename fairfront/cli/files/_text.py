"""Text values: which spellings are one value, and which words mean that there is none."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from fairfront.data.wording import listed, quoted, suggestion
from fairfront.errors import InputError

MISSING = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
# In a text feature these can be answers in their own right, so they stay levels there.
MISSING_VALUE = MISSING | {"?"}
MISSING_NUMBER = MISSING_VALUE | {"-", "–", "—", ".", "none", "n.a."}

_BINARY = (("0", "1"), ("no", "yes"), ("n", "y"), ("false", "true"))
_INVISIBLE = dict.fromkeys([0x00, 0x200B, 0xFEFF])
# "1.0" is 1 and "yes." is yes, but "1.000" may be a thousand.
_IDLE_ENDING = re.compile(r"^(-?\d+)[.,](?:00?|0{4,})$|(?<=[^\W\d_])\.$")


def tidy(text: str) -> str:
    """Remove differences that a reader cannot see."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def fold(text: str) -> str:
    """Return the key that all spellings of one name or value share."""
    key = tidy(unicodedata.normalize("NFKC", text)).casefold()
    return _IDLE_ENDING.sub(r"\1", key)


def merged_levels(spellings: Sequence[str], counts: Iterable[int]) -> list[str]:
    """Return, for each spelling, the commonest spelling of the same value.

    Ties go to the first in code-point order, so the order of the rows does not matter.
    """
    totals: Counter[str] = Counter()
    for spelling, count in zip(spellings, counts, strict=True):
        totals[tidy(spelling)] += count
    ranked = sorted(totals, key=lambda spelling: (-totals[spelling], spelling))
    chosen = {fold(spelling): spelling for spelling in reversed(ranked)}
    return [chosen[fold(spelling)] for spelling in spellings]


def known_levels(spellings: Sequence[str], known: Sequence[Hashable]) -> list[Hashable | None]:
    """Return, for each spelling, the known level that it stands for, or `None`."""
    # A model fitted in Python may tell "a" from "A", so an exact match comes first.
    exact = {str(level): level for level in known}
    folded = {fold(str(level)): level for level in reversed(known)}
    return [exact.get(spelling, folded.get(fold(spelling))) for spelling in spellings]


def spelt(typed: str, names: Sequence[str]) -> str:
    """Return the name that the user meant, or what they typed if there is none."""
    return str(known_levels([typed], names)[0] or typed)


def na_flag(name: str, value: str) -> str:
    """The flag that makes a value missing in one column, and leaves the others alone."""
    return f"--na {shlex.quote(f'{name}={value}')}"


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
