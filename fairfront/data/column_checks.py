"""Checks on columns that may not mean what the user thinks, in training and in new rows.

A value is unfamiliar if it is:

- a missing value, in a column that had none;
- a new level, in a column that had no rare one. Rare and new levels count too if 10 or more rows
  have them, and their share is 15 points over twice training's or halfway to all: the column was
  recoded;
- a number beyond the training range by over three times its width (up to 30 times in a long tail,
  unless it repeats, as a code does), or a code such as −1 or −99 in a column that was never
  negative;
- another unit: ``"12.5"`` where training had ``"12.5%"``, or a column in which most values miss the
  range by a factor of two. Within the range, it is seen only if 30 or more different values are all
  under a twentieth of training's mean.

A fit warns of whole numbers that look like an identifier, of a name that suggests a protected
trait, of a repeated name, and of an Arrow table's pandas index, which is not a feature. Its
warnings are in ``result.notes``. Those of ``predict_score``, ``formulate`` and the classifier are a
``UserWarning``, which Dask's workers pass on.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairfront.data import numerals, spelling
from fairfront.errors import InputError, Note, UnseenValuesWarning
from fairfront.linalg.matrix import Bools, Floats
from fairfront.text import listing

_LISTENER: ContextVar[Callable[[Note], object] | None] = ContextVar("listener", default=None)
_HOLDERS = "account|acct|applicant|application|client|customer|loan|member|person|record|row|user"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|no|nr|num|number|ssn)\W*$|^id[\W_]|^index$|"
    rf"({_HOLDERS})[\W_]?(id|key|index|no|nr|num|number|#)$)|[a-z](ID|Id)$"
)
# Age and marital status are not here, since some laws let a score read them.
_TRAIT = re.compile(
    r"\b((sex|sexual)(?! offen)|gender|(fe)?male|race|racial|hispanic)\b"
    r"|\b(nationality|national origin|(native|birth) country|country of (birth|origin))\b"
    r"|\b(ethnic|religio|disabilit|pregnan)|^(is )?(asian|black|white|disabled)$"
)
# A number with a word for its unit, as against a name with a number in it, such as "branch 12".
_AMOUNT = r"^([A-Z]{3} )?[-+(]?\p{Sc}?\d"
# The codes of the notes that say a column may be misread, or should not be read.
_OF_COLUMNS = {"identifier_feature", "protected_feature", "stored_index"}
_FIRST_VALUES = 4096  # of each part, which are enough to tell whether values repeat
_FEW_ROWS = 20  # too few to show a pattern
# In widths of the training range. A long tail seldom goes so far; another unit or a 9999 does.
_FAR = 3
_MANY_VALUES = 10  # distinct ones, which a few codes for "missing" do not explain
_FARTHEST = 30  # widths of the training range, which no tail is trusted to pass
SHRUNK = 20  # a factor by which values are all too small, as fractions are for percentages
_NO_VALUE = (-1, -7, -8, -9, -99, -999, -9999)  # in a column that is never negative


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
        if not (n := len(first)) or first[0] % 1 or (first % 1).any():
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


def protected_notes(features: Iterable[str]) -> list[Note]:
    """Warn of columns that a model reads, and whose names suggest a protected trait."""
    columns = dict.fromkeys(name.partition("=")[0] for name in features)
    traits = [name for name in columns if _TRAIT.search(spelling.words(name))]
    text = (
        "The features include {columns}, so scores may depend directly on a protected trait. "
        "Leave that out, or use {Attributes} for both it and the group, so that neither is read."
    )
    return [Note.warning("protected_feature", text, columns=traits)] if traits else []


def refuse_quantities(name: str, levels: Mapping[str, float]) -> None:
    """Refuse text that is mostly numbers or dates, whose order categories would lose.

    ``levels`` gives the weight of each distinct value.
    """
    spelt = [text for text in levels if spelling.fold(text) not in spelling.MISSING_NUMBER]
    texts, weight = numerals.trimmed(spelt), np.array([levels[text] for text in spelt])
    if numerals.is_scale(texts):
        return
    codes = numerals.matches(texts, numerals.LEADING_ZERO)
    kinds = {
        "numbers": numerals.matches(numerals.bare(texts), numerals.NUMBER) & ~codes,
        "dates or times": numerals.matches(texts, numerals.DATE),
        "amounts": numerals.amounts(texts) & numerals.matches(texts, _AMOUNT) & ~codes,
    }
    for kind, marked in kinds.items():
        # Two numbers give the same model either way.
        if marked.sum() > 2 and numerals.mostly(marked, weight):
            every = np.array(spelt, dtype=object)
            words = sorted(every[~marked])
            text = (
                "Column {name!r} of {X} holds {kind} as text, such as {example!r}{also}, which "
                "cannot be read in one way. Convert it to plain numbers, or make it categorical."
            )
            also = f", and also {listing(words, 3)}" if words else ""
            raise InputError(text, name=name, kind=kind, example=min(every[marked]), also=also)


def far_outside(numbers: Floats, low: float, mean: float, high: float) -> Bools:
    """Mark the values that training says nothing about: all of them, if the unit has changed."""
    outside = (numbers < low) | (numbers > high)
    # A mean that is tiny beside the greatest value may be one outlier's doing.
    tiny = low >= 0 and high < 50 * mean and not (np.abs(numbers) * SHRUNK >= mean).any()
    if tiny and len(np.unique(numbers)) >= 3 * _MANY_VALUES:
        return ~np.isnan(numbers)
    if low == high or not outside.any():  # a fit learns nothing from a constant column
        return np.zeros(len(numbers), dtype=np.bool_)
    if _in_another_unit(numbers, outside, low, mean, high):
        return ~np.isnan(numbers)
    widths = np.maximum(low - numbers, numbers - high) / (high - low)
    # A skewed amount goes further on the side of its tail, but never twice to the same value.
    skew = (high - mean) / (mean - low) if low < mean < high else 1.0
    tail = np.minimum(np.where(numbers > high, skew, 1 / skew), _FARTHEST)
    distinct, rows = np.unique(numbers[widths > _FAR], return_counts=True)
    # Where most negative numbers are no codes, a −1 is only part of the column's tail.
    negative = numbers[numbers < 0]
    never_negative = low >= 0 and 2 * np.isin(negative, _NO_VALUE).sum() >= len(negative)
    codes = np.append(distinct[rows > 1], _NO_VALUE if never_negative else ())
    return np.asarray((widths > np.maximum(tail, _FAR)) | np.isin(numbers, codes))


def _in_another_unit(numbers: Floats, outside: Bools, low: float, mean: float, high: float) -> bool:
    """Whether most values miss the range by a factor, as if they had all been multiplied."""
    if len(np.unique(numbers[outside])) < _MANY_VALUES:
        # So few show it only by being tiny, in a column that training never saw near zero.
        return bool(np.nanmin(numbers) > 0 and 20 * np.nanmax(numbers) < low and mean < 20 * low)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    larger = np.abs(distinct) > 2 * max(-low, high)
    smaller = np.abs(distinct) < max(low, -high) / 2
    return bool(2 * (larger | smaller).sum() > len(distinct))
