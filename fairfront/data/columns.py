"""One column of a table: how it was read, what training saw in it, and how it becomes features.

A :class:`Tally` is summed over the parts of the rows, and then fixes the :class:`Column` that a
model keeps, so that new rows are read as the training rows were.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse as sp

from fairfront.data import numerals
from fairfront.data.column_checks import Repeats, far_outside, long_tail, text_notes
from fairfront.data.containers import refuse
from fairfront.errors import Hint, InputError, Note, failing
from fairfront.linalg.matrix import Floats, Ints, Matrix

# Gram matrices grow with the square of the number of features.
MAX_FEATURES = 2000
MISSING = "<missing>"
_NUMBER_KINDS = {"boolean", "decimal", "floating", "integer", "mixed-integer-float"}
# Below this many levels a text column is never taken for an identifier.
_FEW_LEVELS = 20


@dataclass(frozen=True)
class Reading:
    """How one column was read.

    Attributes
    ----------
    missing_codes
        The user's own words and numbers for a missing value.
    unit
        "%", a currency sign, "days" for a duration, or "". `None` if it was not recorded.
    decimal
        The decimal mark, if the user gave it.
    words_are_missing
        Whether any cell without a number counted as missing.
    """

    missing_codes: tuple[str, ...] = ()
    unit: str | None = ""
    decimal: str | None = None
    words_are_missing: bool = False

    def without_codes(self, values: pd.Series) -> pd.Series:
        """A column that was given in Python, with durations as days and its codes as missing."""
        if self.unit == "days" and values.dtype.kind == "m":
            values = (values / pd.Timedelta(days=1)).astype(float)
        if values.dtype.kind in "iuf":
            codes = numerals.values(pa.array(self.missing_codes, pa.string()))
            codes /= 100 if self.unit == "%" else 1
            if values.dtype.kind == "f":  # as a float32, -9.9 is another number
                codes = codes.astype(np.dtype(f"f{getattr(values.dtype, 'itemsize', 8)}"))
            return values.mask(np.isin(values.to_numpy(float, na_value=np.nan), codes))
        rows, distinct = pd.factorize(values)
        texts = pa.array([str(value).strip() for value in distinct], pa.string())
        return values.mask(np.append(numerals.is_code(texts, self.missing_codes), False)[rows])


def column_names(frame: pd.DataFrame) -> list[str]:
    """Names as text. A repeated name gets a suffix, as pandas gives it when reading a file."""
    labels = [str(name) for name in frame.columns]
    taken, seen = set(labels), set()
    names = []
    for name in labels:
        if name in seen:
            name = next(new for k in itertools.count(1) if (new := f"{name}.{k}") not in taken)
        taken.add(name)
        seen.add(name)
        names.append(name)
    return names


def _named_columns(frame: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """Yield each column with the name that :func:`column_names` gives it."""
    return zip(column_names(frame), (values for _, values in frame.items()), strict=True)


def is_text(values: pd.Series, name: str) -> bool | None:
    """Whether a column holds categories or numbers; None if it is empty and could be either."""
    if _is_categorical(values):
        return True
    if values.dtype.kind in "biuf":
        return False
    present = values.dropna()
    if present.empty:
        return None
    kind = pd.api.types.infer_dtype(present)
    if kind.startswith(("mixed", "unknown")):
        kind = _kind_by_type(present, name)
    if kind in _NUMBER_KINDS or kind in ("string", "unicode-string"):
        return kind not in _NUMBER_KINDS
    raise InputError(
        "Column {name!r} of {X} holds {kind} values. "
        "Turn it into numbers (an age, a count of days) or text, or drop it.",
        name=name,
        kind=kind,
    )


def _is_categorical(values: pd.Series) -> bool:
    return values.dtype.type is pd.CategoricalDtype.type  # of an Arrow dictionary too


def _kind_by_type(present: pd.Series, name: str) -> str:
    """For a column that pandas has no one word for, such as decimals among integers."""
    types = set(map(type, present))
    others = {kind for kind in types if not issubclass(kind, Real | Decimal | np.bool_)}
    others |= types & {np.timedelta64}  # which NumPy counts as an integer
    if not others:
        return "floating"
    if not any(issubclass(kind, str) for kind in others):
        return min(kind.__name__ for kind in others)
    if all(issubclass(kind, str) for kind in types):
        return "string"
    raise _mixed(name, next(value for value in present if isinstance(value, str)))


def _mixed(name: str, word: str) -> InputError:
    """Make the error for a column that holds both text and other values."""
    how = Hint(
        " with pandas.to_numeric if it is a number, or with .astype(str) if it is a category"
    )
    return InputError(
        "Column {name!r} of {X} mixes text, such as {word!r}, with other values. Convert it{how}.",
        name=name,
        word=word,
        how=how,
    )


def _floats(values: pd.Series, name: str) -> Floats:
    """NaN where a value is missing. A nullable column can hold NaN apart from its own nulls."""
    with failing(f"Column {name!r} of X is too large", OverflowError, remedy="Rescale it."):
        return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan))


def _level(value: Any) -> str:
    """Write a category as text."""
    # pandas turns integer codes into floats as soon as one is missing.
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if whole else str(value)


def _levels(values: pd.Series) -> tuple[Ints, list[str]]:
    """Return each row's position among the levels, and the levels. Missing is the last one."""
    codes, distinct = pd.factorize(values)
    levels = [_level(value) for value in distinct]
    if (codes < 0).any():
        return np.where(codes < 0, len(levels), codes), [*levels, MISSING]
    return codes, levels


@dataclass
class Tally:
    """Weighted sums over one column in some of the rows. Those of different rows add.

    ``text`` is None while the column is empty. For numbers, ``present`` is the weight of the rows
    that have one and ``total`` their weighted sum. For text, ``levels`` holds the weight of each
    value.
    """

    name: str
    text: bool | None
    missing_rows: int = 0
    present: float = 0.0
    total: float = 0.0
    levels: Counter[str] = field(default_factory=Counter)
    declared: bool = False  # as categorical
    low: float = np.inf
    high: float = -np.inf
    repeats: Repeats = field(default_factory=Repeats)

    def __add__(self, other: "Tally") -> "Tally":
        if {self.text, other.text} == {True, False}:
            raise _mixed(self.name, max(self.levels + other.levels, default=""))
        return Tally(
            self.name,
            other.text if self.text is None else self.text,
            self.missing_rows + other.missing_rows,
            self.present + other.present,
            self.total + other.total,
            self.levels + other.levels,
            self.declared or other.declared,
            min(self.low, other.low),
            max(self.high, other.high),
            self.repeats + other.repeats,
        ).checked(np.inf)

    def checked(self, n_rows: float) -> "Tally":
        """Return this tally, unless it has too many levels for ``n_rows`` rows."""
        if (count := len(self.levels)) > min(MAX_FEATURES, max(_FEW_LEVELS, n_rows / 2)):
            why = "".join(f" {note.worded()}" for note in self.notes() if "words" in note.fields)
            raise InputError(
                "Column {name!r} of {X} is text with at least {count:,} distinct values, like an "
                "identifier. Drop it, merge its rare values, or convert it if it is a number or "
                "date.{why}",
                name=self.name,
                count=count,
                why=why,
            )
        return self

    def notes(self) -> list[Note]:
        """Return warnings that the column may not mean what the user thinks."""
        if not self.text:
            return list(self.repeats.notes(self.name))
        present = {level: mass for level, mass in self.levels.items() if level != MISSING}
        return [] if self.declared else list(text_notes(self.name, present))


def check_finite(frame: pd.DataFrame, start: int) -> None:
    """Refuse a data frame that holds an infinite number."""
    for name, values in _named_columns(frame):
        if values.dtype.kind == "f" or (values.dtype == object and is_text(values, name) is False):
            problem, remedy = "Column {name!r} of {X} is infinite", "Cap it or drop the row."
            refuse(np.isinf(_floats(values, name)), problem, remedy, start, name=name)


def tally_columns(X: Any, weight: Floats) -> list[Tally]:
    """Sum up each column of one part of the rows.

    An array needs no encoding, so its columns are only checked for identifiers, if it is dense.
    """
    if isinstance(X, pd.DataFrame):
        return [_tally(values, name, weight) for name, values in _named_columns(X)]
    repeats = [Repeats()] * X.shape[1] if sp.issparse(X) else map(Repeats.of, X.T)
    return [Tally(f"x{k}", text=False, repeats=each) for k, each in enumerate(repeats)]


def _tally(values: pd.Series, name: str, weight: Floats) -> Tally:
    text = is_text(values, name)
    if text is False:
        numbers = _floats(values, name)
        if (absent := np.isnan(numbers)).any():
            numbers, weight = numbers[~absent], weight[~absent]
        sums = int(absent.sum()), float(weight.sum()), float(np.einsum("i,i", weight, numbers))
        low, high = float(numbers.min(initial=np.inf)), float(numbers.max(initial=-np.inf))
        return Tally(name, text, *sums, low=low, high=high, repeats=Repeats.of(numbers))
    codes, levels = _levels(values)
    result = Tally(name, text, int(values.isna().sum()), declared=_is_categorical(values))
    for level, mass in zip(levels, np.bincount(codes, weight, len(levels)).tolist(), strict=True):
        result.levels[level] += mass
    return result.checked(np.inf)


@dataclass(frozen=True)
class Column:
    """How one column becomes features.

    A number is itself, with a 0/1 feature for "missing" if it was ever missing in training. Text
    is one 0/1 feature per level (only the second, of two levels), and "missing" is a level.
    Whatever training did not see gets ``average``, the training mean of the features.
    """

    name: str
    average: tuple[float, ...] = (0.0,)
    levels: tuple[str, ...] | None = None
    flags_missing: bool = False
    reading: Reading = field(default_factory=Reading)
    span: tuple[float, float] | None = None  # the least and greatest number in training

    @classmethod
    def from_tally(cls, sums: Tally, n_rows: int) -> "Column":
        """Fix a column's features from its tally over all ``n_rows`` training rows."""
        if not sums.text:
            mean = sums.total / sums.present if sums.present > 0 else 0.0
            span = (sums.low, sums.high) if sums.low <= sums.high else None
            return cls(sums.name, (mean,), flags_missing=sums.missing_rows > 0, span=span)
        levels = tuple(sorted(sums.checked(n_rows - sums.missing_rows).levels))
        whole = sum(sums.levels.values())
        shares = tuple(sums.levels[level] / whole for level in levels)
        return cls(sums.name, shares[1:] if len(levels) == 2 else shares, levels)

    @property
    def features(self) -> list[str]:
        """The names of the features that the column becomes."""
        if self.levels is None:
            return [self.name, f"{self.name}={MISSING}"] if self.flags_missing else [self.name]
        levels = self.levels[1:] if len(self.levels) == 2 else self.levels
        return [f"{self.name}={level}" for level in levels]

    def encode(self, values: pd.Series) -> tuple[Matrix, int]:
        """The features, and how many rows held something that training did not see."""
        if self.levels is not None:
            return self._encode_text(values, self.levels)
        text = is_text(values, self.name)
        if text is not False and values.isna().all():
            # An empty column's type is an accident of reading it, and NaT would become a number.
            values = pd.Series(np.nan, values.index)
        elif text:
            raise InputError(
                "Column {name!r} of {X} holds categories, but held numbers in training. "
                "Convert it{how}.",
                name=self.name,
                how=Hint(" with pandas.to_numeric. Dask's from_pandas turns objects into text"),
            )
        numbers = _floats(values, self.name)
        absent = np.isnan(numbers)
        filled = np.where(absent, self.average[0], numbers)
        if self.flags_missing:
            return Matrix.of(np.column_stack([filled, absent])), 0
        return Matrix.of(filled[:, None]), int(absent.sum())

    def far_note(self, values: pd.Series) -> Note | None:
        """A warning for new numbers that training says nothing about."""
        if self.span is None or values.isna().all():
            return None
        numbers = _floats(values, self.name)
        low, high = self.span
        if np.isnan(numbers).all() or not (far := far_outside(numbers, low, high)).any():
            return None
        if long_tail(numbers[far], len(numbers), low, self.average[0], high):
            return None
        text = (
            "Column {column!r} is well outside its training range, {low:.7g} to {high:.7g}, in "
            "{rows:,} row(s), first {value:.7g} at {first}. Those scores are guesses: check the "
            "column's unit and its codes for missing values."
        ) + (" Training read 35% as 0.35." if self.reading.unit == "%" else "")
        k = far.argmax()
        first = f"{values.index.name or 'index'} {values.index[k]}"
        fields = {"rows": far.sum(), "value": numbers[k], "first": first}
        return Note.warning("outside_range", text, column=self.name, low=low, high=high, **fields)

    def _encode_text(self, values: pd.Series, levels: tuple[str, ...]) -> tuple[Matrix, int]:
        codes, distinct = _levels(values)
        known = pd.Index(levels, dtype=object).get_indexer(pd.Index(distinct, dtype=object))
        # One row for each level, and a last one, reached by -1, for the unseen.
        one_hot = sp.eye_array(len(levels), format="csr")[:, int(len(levels) == 2) :]
        table = sp.vstack([one_hot, sp.csr_array([self.average])], format="csr")
        return Matrix.of(table[known[codes]]), int((known[codes] < 0).sum())
