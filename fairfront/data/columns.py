"""One column of a table: how it was read, what training saw in it, and how it becomes features.

A :class:`Tally` is summed over the parts of the rows, and then fixes the :class:`Column` that a
model keeps, so that new rows are read as the training rows were.

A short count with an open end, such as 0, 1, 2 and ``3+``, is categories. A repeated column name
gets a suffix, as in ``age.1``. Weights count as rows only in a table of counts: where they are
whole numbers, and most lines belong to levels of under 10 lines. For blanks among numbers, whole
weights always count.
"""

import itertools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse as sp

from fairfront.data import numerals, spelling
from fairfront.data.column_checks import Repeats, far_outside, refuse_quantities
from fairfront.data.containers import refuse, stored_index
from fairfront.errors import Hint, InputError, Note, failing
from fairfront.linalg.matrix import Bools, Floats, Ints, Matrix

# Gram matrices grow with the square of the number of features.
MAX_FEATURES = 2000
MISSING, RARE = "<missing>", "<rare>"
# The name and the coefficient of a level with fewer rows would tell of the people in it.
LEAST_ROWS = 10
_UNREADABLE = "is not a number in the unit and the form of training"
_NO_NUMBER = {"", MISSING, *spelling.MISSING_NUMBER}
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
        The decimal mark, if the user gave it or a data frame held the numbers as text.
    words_are_missing
        Whether any cell without a number counted as missing.
    """

    missing_codes: tuple[str, ...] = ()
    unit: str | None = ""
    decimal: str | None = None
    words_are_missing: bool = False

    @property
    def recodes(self) -> bool:
        """Whether :meth:`without_codes` can change a column."""
        return bool(self.missing_codes) or self.unit == "days"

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
    if _is_categorical(values) or values.dtype.kind in "biuf":
        return _is_categorical(values)
    if (present := values.dropna()).empty:
        return None
    if (kind := pd.api.types.infer_dtype(present)) in ("string", "unicode-string"):
        return True
    # pandas has no word for some mixtures, such as decimals among integers.
    types = set(map(type, present))
    numbers = {each for each in types if issubclass(each, Real | Decimal | np.bool_)}
    if not (others := types - (numbers - {np.timedelta64})):  # which NumPy counts as an integer
        return False
    if all(issubclass(each, str) for each in types):
        return True
    if words := [value for value in present if isinstance(value, str)]:
        raise _mixed(name, words[0])
    if kind.startswith(("mixed", "unknown")):
        kind = min(each.__name__ for each in others)
    text = "Column {name!r} of {X} holds {kind} values. Turn it into numbers or text, or drop it."
    raise InputError(text, name=name, kind=kind)


def _is_categorical(values: pd.Series) -> bool:
    return values.dtype.type is pd.CategoricalDtype.type  # of an Arrow dictionary too


def _mixed(name: str, word: str) -> InputError:
    """Make the error for a column that holds both text and other values."""
    text = "Column {name!r} of {X} mixes text, like {word!r}, with other values. Convert it{how}."
    how = Hint(" with pandas.to_numeric, or with .astype(str) if it is a category")
    return InputError(text, name=name, word=word, how=how)


def _floats(values: pd.Series, name: str) -> Floats:
    """NaN where a value is missing. A nullable column can hold NaN apart from its own nulls."""
    with failing(f"Column {name!r} of X is too large", OverflowError, remedy="Rescale it."):
        return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan))


def as_level(value: Any) -> str:
    """Write a category as text."""
    # pandas turns integer codes into floats as soon as one is missing.
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if whole else str(value)


def _levels(values: pd.Series) -> tuple[Ints, list[str]]:
    """Return each row's position among the texts, and the texts. Missing is the last one."""
    codes, distinct = pd.factorize(values)
    levels = [as_level(value) for value in distinct]
    if (codes < 0).any():
        return np.where(codes < 0, len(levels), codes), [*levels, MISSING]
    return codes, levels


def _unnamed(text: str) -> str:
    """The level of a text that has none of its own."""
    return MISSING if spelling.fold(text) in {"", MISSING, *spelling.MISSING} else RARE


def _as_numbers(levels: list[str], marks: str) -> tuple[dict[str, Floats], Any]:
    """Read texts as numbers with each of these decimal marks, and return their units too.

    A word for a missing value becomes NaN, and any other text that is no number becomes infinite.
    """
    texts, readings = numerals.trimmed(levels), {}
    bare, units = numerals.bare(texts), np.array(numerals.units(texts), dtype=object)
    otherwise = [np.nan if text.strip().lower() in _NO_NUMBER else np.inf for text in levels]
    for mark in marks:
        numbers = numerals.parsed(bare, mark) / np.where(units == "%", 100, 1)
        readings[mark] = np.where(np.isnan(numbers), otherwise, numbers)
    return readings, units


@dataclass(frozen=True)
class _NumberSums:
    """The ``weight`` of the rows that have a number, their weighted ``total``, and their range.

    ``blank_people`` counts the other rows, or their weights if those are whole and can be counts.
    """

    repeats: Repeats
    blanks: int = 0
    blank_people: float = 0.0
    weight: float = 0.0
    total: float = 0.0
    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, numbers: Floats, weight: Floats) -> "_NumberSums":
        blank = weight[absent := np.isnan(numbers)]
        if len(blank):
            numbers, weight = numbers[~absent], weight[~absent]
        people = len(blank) if (blank % 1).any() else blank.sum()
        sums = people, weight.sum(), np.einsum("i,i", weight, numbers)
        ends = numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
        return cls(Repeats.of(numbers), len(blank), *map(float, sums + ends))

    def __add__(self, other: "_NumberSums") -> "_NumberSums":
        sums = _NumberSums(*map(operator.add, vars(self).values(), vars(other).values()))
        return replace(sums, low=min(self.low, other.low), high=max(self.high, other.high))


@dataclass
class Tally:
    """Weighted sums over one column in some of the rows. Those of different rows add.

    ``text`` is None while the column is empty. ``levels`` holds the weight of each spelling, and
    ``rows`` its rows. Only all the parts together show whether text is numbers, so ``readings`` has
    sums for each decimal mark with which every text so far is one. Numbers proper have the mark "".
    """

    name: str
    text: bool | None
    readings: dict[str, _NumberSums]
    levels: Counter[str] = field(default_factory=Counter)
    rows: Counter[str] = field(default_factory=Counter)
    declared: bool = False  # as categorical
    fractional: bool = False  # whether any weight is not a whole number
    units: frozenset[str] = frozenset()

    def __add__(self, other: "Tally") -> "Tally":
        if {self.text, other.text} == {True, False}:
            raise _mixed(self.name, max(self.levels + other.levels, default=""))
        marks = self.readings.keys() & other.readings.keys()
        return Tally(
            self.name,
            other.text if self.text is None else self.text,
            {mark: self.readings[mark] + other.readings[mark] for mark in marks},
            self.levels + other.levels,
            self.rows + other.rows,
            self.declared or other.declared,
            self.fractional or other.fractional,
            self.units | other.units,
        ).bounded()

    def bounded(self) -> "Tally":
        """Keep the tally small: refuse too many texts or, if they are numbers, forget the rest."""
        if len(self.levels) <= MAX_FEATURES:
            return self
        if not self.readings:
            self.check_levels(np.inf)
        levels = Counter(dict(itertools.islice(self.levels.items(), MAX_FEATURES + 1)))
        return replace(self, levels=levels, rows=Counter({k: self.rows[k] for k in levels}))

    def check_levels(self, n_rows: float) -> None:
        """Refuse text that is no set of categories for ``n_rows`` rows."""
        if not self.declared:
            refuse_quantities(self.name, {k: v for k, v in self.levels.items() if k != MISSING})
        if (count := len(self.levels)) > min(MAX_FEATURES, max(_FEW_LEVELS, n_rows / 2)):
            text = (
                "Column {name!r} of {X} is text with at least {count:,} distinct values, like an "
                "identifier. Drop it, merge its rare values, or convert it if it is a number."
            )
            raise InputError(text, name=self.name, count=count)

    @property
    def decimal(self) -> str | None:
        """The decimal mark with which the texts are numbers of one unit, if one is plainly it."""
        marks = sorted(mark for mark, sums in self.readings.items() if mark and sums.weight)
        if len(self.units if "%" in self.units else self.units - {""}) > 1:
            return None
        # If both marks fit, 1.418 is what Python takes it for, but 1,418 could be either.
        if len(marks) == 2 and any("," in text for text in self.levels):
            return None
        return marks[-1] if marks else None

    @property
    def numbers(self) -> _NumberSums | None:
        """The sums of the column's numbers, or None if it holds categories."""
        return self.readings.get(self.decimal or "")

    @property
    def blanks(self) -> int:
        if sums := self.numbers:
            return sums.blanks
        return sum(rows for text, rows in self.rows.items() if text == MISSING or not text.strip())

    def spellings(self) -> dict[str, str]:
        """For each text, the commonest spelling of its value."""
        texts = list(self.rows)
        merged = spelling.merged_levels(texts, self.rows.values())
        return {text: level or MISSING for text, level in zip(texts, merged, strict=True)}

    def pooled(self) -> tuple[dict[str, str], tuple[str, ...]]:
        """The level of each text, and which of ``RARE`` and ``MISSING`` have too few rows.

        A text's level is its commonest spelling or, if that has few rows, the pool.
        """
        spellings = self.spellings()
        sizes = _summed(self.rows, spellings)
        thin = sum(rows for rows in sizes.values() if rows < LEAST_ROWS)
        if not self.fractional and 2 * thin > sizes.total():  # a table of counts
            sizes = _summed(self.levels, spellings)
        level = {k: k if rows >= LEAST_ROWS else _unnamed(k) for k, rows in sizes.items()}
        sizes = _summed(sizes, level)
        seldom = sorted(k for k, rows in sizes.items() if rows < LEAST_ROWS)
        levels = {text: level[k] for text, k in spellings.items()}
        # A column needs one level, however few its rows.
        return levels, tuple(seldom[len(seldom) == len(sizes) :])

    def notes(self) -> Iterator[Note]:
        """Say what was merged or pooled, and warn if the column looks like an identifier."""
        if sums := self.numbers:
            yield from sums.repeats.notes(self.name)
            return
        spellings, pooled = self.spellings(), self.pooled()[0]
        if merged := sorted(k for k, to in spellings.items() if spelling.tidy(k) not in (to, "")):
            text = "In column {column!r}, {count:,} spelling(s) were merged with a commoner one."
            note = Note("merged_spellings", text, column=self.name, count=len(merged))
            yield note.quoting("They are {spellings:5}.", spellings=merged[:20])
        if rows := _summed(self.rows, pooled)[RARE]:
            text = (
                "The rarest categories of column {column!r}, in {rows:,} row(s), count as one, and "
                "their names are not kept. A new category joins them."
            )
            yield Note("pooled_levels", text, column=self.name, rows=rows)


def _summed(sizes: Counter[str], into: dict[str, Any]) -> Counter[Any]:
    """Add up the sizes of the texts that go ``into`` the same level."""
    sums: Counter[Any] = Counter()
    for text, size in sizes.items():
        sums[into[text]] += size
    return sums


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
    return [Tally(f"x{k}", False, {"": _NumberSums(each)}) for k, each in enumerate(repeats)]


def _tally(values: pd.Series, name: str, weight: Floats) -> Tally:
    if (text := is_text(values, name)) is False:
        return Tally(name, text, {"": _NumberSums.of(_floats(values, name), weight)})
    tally = Tally(name, text, {}, declared=_is_categorical(values))
    tally.fractional = bool((weight % 1).any())
    if text is None:  # other parts may show that the column is numbers
        tally.readings[""] = _NumberSums.of(np.full(len(values), np.nan), weight)
    codes, levels = _levels(values)
    sums = np.bincount(codes, weight).tolist(), np.bincount(codes).tolist()
    for level, mass, rows in zip(levels, *sums, strict=True):
        tally.levels[level] += mass
        tally.rows[level] += rows
    # A code such as 007 is no quantity.
    padded = numerals.matches(numerals.trimmed(levels), numerals.LEADING_ZERO).any()
    if not tally.declared and not padded:
        readings, units = _as_numbers(levels, ".,")
        tally.units = frozenset(units[~np.isnan(readings["."])])
        for mark, numbers in readings.items():
            if not np.isinf(numbers).any():
                tally.readings[mark] = _NumberSums.of(numbers[codes], weight)
    return tally.bounded()


def column_notes(X: Any, tallies: Sequence[Tally]) -> Iterator[Note]:
    """Yield the notes on how the columns of a table were read."""
    if missing := [(tally.name, tally.blanks) for tally in tallies if tally.blanks]:
        text = (
            "Values are missing in {where}. Those rows were kept: a missing number is set to the "
            "column's mean, and being missing is a feature of its own from 10 rows."
        )
        where = ", ".join(f"{name!r} ({rows:,})" for name, rows in missing)
        yield Note("missing_values", text, where=where, columns=missing)
    yield from (note for tally in tallies for note in tally.notes())
    if indexed := stored_index(X):
        text = "{X} stores {columns} as a pandas index, so as no feature. Call reset_index first."
        yield Note.warning("stored_index", text, columns=indexed)
    if isinstance(X, pd.DataFrame) and (twice := X.columns[X.columns.duplicated()]).size:
        text = (
            "{X} has more than one column named {columns}. Each is a feature, the later ones "
            "with a suffix, and a limit on one does not bind the others. Drop any copy."
        )
        yield Note.warning("repeated_columns", text, columns=list(map(str, twice.unique())))


@dataclass(frozen=True)
class Column:
    """How one column becomes features.

    A number is itself, with a 0/1 feature for "missing" if training had enough blanks. Text
    is one 0/1 feature per level (only the second, of two levels), and "missing" is a level.
    The level ``RARE``, if there is one, takes every text without a level of its own. Whatever else
    training did not see gets ``average``, the training mean of the features. So do the kinds in
    ``seldom``, ``RARE`` or ``MISSING``, which training had in too few rows for a feature. It was
    fitted to those rows as such, so they are not unfamiliar.
    """

    name: str
    average: tuple[float, ...] = (0.0,)
    levels: tuple[str, ...] | None = None
    flags_missing: bool = False
    reading: Reading = field(default_factory=Reading)
    span: tuple[float, float] | None = None  # the range of the numbers in training
    seldom: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.span:
            object.__setattr__(self, "span", numerals.outwards(*self.span))

    @classmethod
    def from_tally(cls, tally: Tally, n_rows: int) -> "Column":
        """Fix a column's features from its tally over all ``n_rows`` training rows."""
        if sums := tally.numbers:
            mean, span = 0.0, None
            if n_rows - sums.blanks > 1 and sums.weight:  # or they would be one person's value
                mean, span = sums.total / sums.weight, (sums.low, sums.high)
            reading = Reading(unit=max(tally.units, default=""), decimal=tally.decimal)
            if 0 < sums.blank_people < LEAST_ROWS:
                return cls(tally.name, (mean,), reading=reading, span=span, seldom=(MISSING,))
            return cls(tally.name, (mean,), None, sums.blanks > 0, reading, span)
        tally.check_levels(n_rows - tally.blanks)
        pooled, seldom = tally.pooled()
        weights = _summed(tally.levels, pooled)
        levels = tuple(sorted(weights.keys() - seldom))
        total = sum(weights[level] for level in levels)
        shares = tuple(weights[level] / total for level in levels)
        return cls(tally.name, shares[1:] if len(levels) == 2 else shares, levels, seldom=seldom)

    @property
    def had_only_numbers(self) -> bool:
        """Whether every training row had a number here."""
        return self.levels is None and not (self.flags_missing or self.seldom)

    @property
    def shares(self) -> tuple[float, ...]:
        """Each level's share of the training weight. Of two, only the second has an average."""
        return (1 - self.average[0], *self.average) if len(self.levels or ()) == 2 else self.average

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
            places, blank, new = self._places(values, self.levels)
            # One row for each level, and a last one, reached by -1, for the unseen.
            one_hot = sp.eye_array(len(self.levels), format="csr")[:, int(len(self.levels) == 2) :]
            table = sp.vstack([one_hot, sp.csr_array([self.average])], format="csr")
            return Matrix.of(table[places]), int((blank | new).sum())
        numbers, unreadable = self.numbers(values)
        problem = "Column {name!r} of {X} " + _UNREADABLE
        refuse(unreadable, problem, "Correct it, or convert the column.", name=self.name)
        absent = np.isnan(numbers)
        filled = np.where(absent, self.average[0], numbers)
        if self.flags_missing:
            return Matrix.of(np.column_stack([filled, absent])), 0
        return Matrix.of(filled[:, None]), 0 if self.seldom else int(absent.sum())

    def numbers(self, values: pd.Series) -> tuple[Floats, Bools]:
        """Each row's number or NaN, and the rows whose text is no number in training's unit."""
        if is_text(values, self.name) is False:
            return _floats(values, self.name), np.zeros(len(values), dtype=np.bool_)
        codes, levels = _levels(values)
        marks, unit = self.reading.decimal or ".,", self.reading.unit or ""
        readings, units = _as_numbers(levels, marks)
        numbers = np.where(np.isinf(readings[marks[0]]), readings[marks[-1]], readings[marks[0]])
        # A currency sign may be left out, but 12.5 is not 12.5%.
        readable = np.isfinite(numbers) & np.isin(units, [unit] if unit == "%" else [unit, ""])
        if not self.reading.decimal:  # then 1,418 could be either
            readable &= ~numerals.matches(numerals.trimmed(levels), r"^\D*\d{1,3},\d{3}\D*$")
        return np.where(readable, numbers, np.nan)[codes], (~np.isnan(numbers) & ~readable)[codes]

    def unfamiliar(self, values: pd.Series) -> Iterator[tuple[Bools, str]]:
        """For each kind of value that training never had, the rows with one, and what to say."""
        blank = "is missing, and never was in training"
        if self.levels is not None:
            _, absent, new = self._places(values, self.levels)
            yield absent, blank
            yield new, "is a category that training had seldom or never"
            return
        numbers, unreadable = self.numbers(values)
        yield unreadable, _UNREADABLE
        if self.had_only_numbers:
            yield np.isnan(numbers) & ~unreadable, blank
        if self.span:
            low, high = self.span
            why = f"is in another unit or far outside its training range, {low:.7g} to {high:.7g}"
            yield far_outside(numbers, low, self.average[0], high), why

    def far_note(self, values: pd.Series) -> Note | None:
        """A warning for new numbers that training says nothing about."""
        if self.span is None:
            return None
        numbers, (low, high) = self.numbers(values)[0], self.span
        if not (far := far_outside(numbers, low, self.average[0], high)).any():
            return None
        text = (
            "Column {column!r} is well outside its training range, {low:.7g} to {high:.7g}, in "
            "{rows:,} row(s). Those scores are guesses: check the column's unit and its codes for "
            "missing values."
        ) + (" Training read 35% as 0.35." if self.reading.unit == "%" else "")
        fields = {"column": self.name, "low": low, "high": high, "rows": far.sum()}
        k = far.argmax()
        cell = {"value": numbers[k], "first": f"{values.index.name or 'index'} {values.index[k]}"}
        note = Note.warning("outside_range", text, **fields)
        return note.quoting("The first is {value:.7g} at {first}.", **cell)

    def _places(self, values: pd.Series, levels: tuple[str, ...]) -> tuple[Ints, Bools, Bools]:
        """Each row's position among the levels, or −1; and the unfamiliar blanks and texts."""
        codes, texts = _levels(values)
        known = spelling.known_levels(texts, levels)
        found = [_unnamed(t) if k is None else k for t, k in zip(texts, known, strict=True)]
        names = pd.Index(found, dtype=object)
        places = pd.Index(levels, dtype=object).get_indexer(names)[codes]
        blank, rare = (names == MISSING)[codes], (names == RARE)[codes]
        had = {*levels, *self.seldom}
        share = self.shares[levels.index(RARE)] if RARE in levels else 0.0
        # A pool that is far fuller than in training holds common levels under new names.
        most = max(LEAST_ROWS - 1, len(rare) * min(2 * share + 0.15, (1 + share) / 2))
        return places, blank & (MISSING not in had), rare & (RARE not in had or rare.sum() > most)
