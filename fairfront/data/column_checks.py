"""Warnings about columns that can be fitted or scored, but may not mean what the user thinks."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fairfront.data import numerals
from fairfront.errors import Note, UnseenValuesWarning
from fairfront.linalg.matrix import Bools, Floats

_LISTENER: ContextVar[Callable[[Note], object] | None] = ContextVar("listener", default=None)
_HOLDERS = "account|acct|applicant|application|client|customer|loan|member|person|record|row|user"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|no|nr|num|number|ssn)\W*$|^id[\W_]|^index$|"
    rf"({_HOLDERS})[\W_]?(id|key|index|no|nr|num|number|#)$)|[a-z](ID|Id)$"
)
# The codes of the notes that say a column may have been misread.
_OF_COLUMNS = {"identifier_feature", "numbers_as_text", "several_spellings", "stored_index"}
_FIRST_VALUES = 4096  # of each part, which are enough to tell whether values repeat
_FEW_ROWS = 20  # too few to show a pattern
# In widths of the training range. A long tail seldom goes so far; another unit or a 9999 does.
_FAR = 3
# Among many new rows, a skewed amount does go so far in one row, or about this share.
_TAIL_SHARE = 1 / 500
_FARTHEST = 30  # widths of the training range, which no tail is trusted to pass


@contextmanager
def heard_by(listener: Callable[[Note], object] | None) -> Iterator[None]:
    """Within the block, warnings about new rows go to `listener`, and not to Python's."""
    before = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(before)


def warn(note: Note) -> None:
    """Give a warning about new rows to the current listener, or else to Python's warnings."""
    if (listener := _LISTENER.get()) is not None:
        listener(note)
    else:
        warnings.warn(note.worded(), UnseenValuesWarning, stacklevel=4)


def warn_of_columns(notes: Iterable[Note]) -> None:
    """Raise the notes on misread columns as Python warnings, for a fit that shows no notes."""
    for note in notes:
        if note.code in _OF_COLUMNS:
            warnings.warn(note.worded(), stacklevel=3)


@dataclass(frozen=True)
class Repeats:
    """How often whole numbers repeat, among the first values of each part of a column."""

    values: int = 0
    repeated: int = 0  # all of them, if any is not whole
    expected: float = 0.0  # repeats, if the values were spread at random over their range

    @classmethod
    def of(cls, numbers: Floats) -> Self:
        first = numbers[:_FIRST_VALUES]
        if not (n := len(first)) or (first % 1).any():
            return cls(n, n)
        width = float(first.max()) - float(first.min()) + 1
        return cls(n, n - len(np.unique(first)), n * (n - 1) / 2 / width)

    def __add__(self, other: Self) -> "Repeats":
        sums = self.values + other.values, self.repeated + other.repeated
        return Repeats(*sums, self.expected + other.expected)

    def notes(self, name: str) -> Iterator[Note]:
        """Warn of a column that looks like an identifier.

        Amounts in a wide range are all different too. So it takes either no repeat where many were
        expected, or few repeats and a name like "customer_id".
        """
        never = self.repeated == 0 and self.expected > 10
        named = _ID_NAME.search(name) and 2 * self.repeated < self.values
        if self.values >= _FEW_ROWS and (never or named):
            text = (
                "Column {column!r} holds whole numbers that seldom or never repeat, like an "
                "identifier, and is used as a feature. Leave it out, unless it is a quantity."
            )
            yield Note.warning("identifier_feature", text, column=name)


def text_notes(name: str, levels: Mapping[str, float]) -> Iterator[Note]:
    """Warn of text that is mostly numbers or dates, or that spells one value in several ways.

    ``levels`` gives the weight of each distinct value.
    """
    spelt, weight = np.array(list(levels), dtype=object), np.array(list(levels.values()))
    texts = pa.array([text.strip().encode(errors="replace") for text in levels], pa.string())
    numbers = numerals.matches(numerals.bare(texts), numerals.NUMBER)
    kinds = {
        "numbers": numbers,
        "dates or times": numerals.matches(texts, numerals.DATE),
        "amounts": numerals.amounts(texts),
    }
    for kind, marked in kinds.items():
        # Two numbers give the same model either way.
        if marked.sum() > 2 and numerals.mostly(marked, weight):
            words = sorted(spelt[~marked])
            text = (
                "Column {column!r} holds {kind} as text, such as {example!r}"
                + (", and also {words:3}" if words else "")
                + ". Each value becomes a category. Convert the column to numbers, or make it "
                "categorical if that is meant."
            )
            fields = {"kind": kind, "example": min(spelt[marked]), "words": words[:20]}
            yield Note.warning("numbers_as_text", text, column=name, **fields)
            return
    folded = pd.Index([text.strip().casefold() for text in levels], dtype=object)
    if (alike := folded.duplicated(keep=False)).any():
        text = (
            "Column {column!r} has {values}, which differ only in case or spaces but count apart."
        )
        yield Note.warning("several_spellings", text, column=name, values=sorted(spelt[alike]))


def far_outside(numbers: Floats, low: float, high: float, few: int = _FEW_ROWS) -> Bools:
    """Mark values far from the training range, or all of them if they lie to one side of it."""
    if low == high:  # the fit learnt nothing from the column
        return np.zeros(len(numbers), dtype=np.bool_)
    least, most = np.nanmin(numbers), np.nanmax(numbers)
    apart = (most < low or least > high) and np.isfinite(numbers).sum() >= few
    margin = 0 if apart else _FAR * (high - low)
    return (numbers < low - margin) | (numbers > high + margin)


def long_tail(far: Floats, rows: int, low: float, mean: float, high: float) -> bool:
    """Whether the far values among some rows only continue the tail that training saw.

    A change of unit moves many rows, and a code for missing repeats.
    """
    few = len(far) <= max(rows >= _FEW_ROWS, _TAIL_SHARE * rows)
    if not few or len(np.unique(far)) < len(far) or not low < mean < high:
        return False
    skew = (high - mean) / (mean - low)
    below, above = (min(side, _FARTHEST) * (high - low) for side in (1 / skew, skew))
    return bool(low - below <= far.min() and far.max() <= high + above)
