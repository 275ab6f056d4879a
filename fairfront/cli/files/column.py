"""Give one column its type, or say which cell stands in the way.

A column's own numbers decide its decimal mark. Where they cannot, as with ``1.418`` and ``950``:

- In a comma-separated file it is ``,`` if the other columns show that, with a note, and otherwise
  ``.``. A quoted ``"1,418"`` then gets a note if they show ``.``, and needs ``--decimal`` if they
  show neither or both.
- With semicolons, and in the text cells of a workbook or Parquet, it is ``,`` if the other columns
  show that, with a note. Otherwise it needs ``--decimal``.
- With other separators it is the mark that the other columns show, with a note. If they show
  neither or both, it needs ``--decimal``.

``--na`` matches words in any case and numbers by value, and warns if it matches nothing. In new
rows a currency sign may be left off, and a workbook's percent format counts as ``%``.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fairfront.cli.files.table import Table, cell_texts, na_flag
from fairfront.data import numerals
from fairfront.data.columns import Reading
from fairfront.data.numerals import matches, number_pattern
from fairfront.data.spelling import MISSING, MISSING_NUMBER, known_levels, merged_levels, tidy
from fairfront.errors import InputError, Note, failing
from fairfront.text import counted, listing, quoted

Mask = NDArray[np.bool_]

# Each level becomes a coefficient. Past these counts a column is an identifier or free text.
_MAX_LEVELS = 1000
_MAX_MOSTLY_UNIQUE_LEVELS = 50
# When each flag is the remedy for a cell without a number.
_WHEN = {"--number": "all such cells do", "--text": "the column holds categories"}


@dataclass(frozen=True)
class Column:
    """A column as its distinct texts and a code for each row, so that each text is judged once.

    Every mask here has one entry per distinct text. Remarks for the user gather in `notes`.
    """

    table: Table
    name: str
    texts: pa.Array
    codes: NDArray[np.int32]
    notes: list[Note]
    fitted: Reading | None  # how a model's training read it

    @classmethod
    def of(cls, table: Table, name: str, fitted: Reading | None = None) -> Self:
        """Take a column out of a table, with its cells as trimmed texts and durations as days."""
        cells = table.column(name)
        if pa.types.is_duration(cells.type):
            # A model that recorded no unit was fitted on the stored ticks.
            ticks = fitted is not None and fitted.unit is None
            days = cells.cast(pa.int64()) if ticks else cells.to_pandas() / pd.Timedelta(days=1)
            cells = pa.chunked_array([pa.array(days)])
        problem = f"Column {quoted(name)} of {table.source} holds neither numbers nor text"
        with failing(problem, pa.ArrowException, remedy="Leave it out with --exclude."):
            texts = cell_texts(cells, shortest=True)
        # Fixed-width exports pad their cells with NUL.
        texts = pc.utf8_trim_whitespace(pc.utf8_rtrim(texts, "\0"))
        coded = texts.combine_chunks().dictionary_encode()
        return cls(table, name, coded.dictionary, np.asarray(coded.indices), [], fitted)

    @cached_property
    def reading(self) -> Reading:
        """What a model must know to read new rows alike."""
        fitted, options = self.fitted or Reading(), self.table.options
        codes = dict.fromkeys([*fitted.missing_codes, *self.table.missing_codes(self.name)])
        lenient = fitted.words_are_missing or self.name in self.table.find_all(options.number)
        return Reading(tuple(codes), "", options.decimal, lenient)

    def number_reading(self) -> Reading:
        """The same for a column of numbers, with its unit and any mark that new rows may need."""
        mark = self.reading.decimal
        if not (mark or self.fitted):
            # Else a single new row could not tell 1.418 or 1,418 from a fraction.
            ambiguous = self.texts.filter(matches(self._bare, numerals.TWO_READINGS))
            if len(ambiguous) and (self._decimal[0] == "," or matches(ambiguous, ",").any()):
                mark = self._decimal[0]
        return replace(self.reading, unit=self.unit, decimal=mark)

    @cached_property
    def unit(self) -> str:
        """The percent or currency sign of a column of numbers, or the unit of a duration."""
        if pa.types.is_duration(self.table.column(self.name).type):
            return "days"
        if (bare := self._bare) is self.texts:
            return ""
        units, numbers = numerals.units(self.texts), matches(bare, numerals.NUMBER) & ~self._coded
        signs = set(units.filter(numbers).unique().to_pylist())
        kinds = sorted(signs if "%" in signs else signs - {""})
        if len(kinds) > 1:
            one, other = (self._first(numbers & np.asarray(pc.equal(units, k))) for k in kinds[:2])
            raise self._error(f"mixes units: {one} and {other}. Correct the file.")
        return "".join(kinds)

    def truth_as_digits(self) -> Self:
        """Spell false and true as 0 and 1, which is how a model knows a boolean column."""
        digits = pc.index_in(pc.utf8_lower(self.texts), pa.array(["false", "true"]))
        if self.reading.words_are_missing or digits.null_count == len(digits):
            return self
        return replace(self, texts=pc.coalesce(digits.cast(pa.string()), self.texts))

    def missing(self, words: frozenset[str]) -> Mask:
        """Mark blanks, the given words and the user's own codes."""
        absent = pc.is_in(pc.utf8_lower(self.texts), pa.array(["", *words]))
        return np.asarray(absent, dtype=np.bool_) | self._coded

    def holds(self, codes: Sequence[str]) -> Mask:
        """Mark the texts that match a code: words in any case, and numbers by value."""
        if not codes:
            return np.zeros(len(self.texts), dtype=np.bool_)
        mark = self._own_mark or self.reading.decimal
        mark = mark or (self.fitted and self.fitted.decimal) or self.table.decimal
        return numerals.is_code(self.texts, codes, mark or ".")

    @cached_property
    def _own_mark(self) -> str | None:
        """The decimal mark that this column's cells show, if any."""
        return numerals.decimal_evidence(pa.table([self.texts], ["texts"]))

    @cached_property
    def _coded(self) -> Mask:
        return self.holds(self.reading.missing_codes)

    @cached_property
    def _present(self) -> Mask:
        """The texts that do not stand for a missing number."""
        return ~self.missing(MISSING_NUMBER)

    @cached_property
    def _bare(self) -> pa.Array:
        return numerals.bare(self.texts)

    def as_feature(self) -> NDArray[np.float64] | pd.Categorical:
        """Return numbers or levels, whichever the cells plainly are."""
        present, bare = self._present, self._bare
        numeric = present & matches(bare, numerals.NUMBER)
        scale = numerals.is_scale(self.texts.filter(present))
        if not present.any() or (self._mostly(numeric, present) and not scale):
            padded = numeric & matches(self.texts, numerals.LEADING_ZERO)
            if padded.any():
                raise self._error(
                    f"has leading zeros, as codes do: {self._first(padded)}. If it is a quantity, "
                    f"give --number {quoted(self.name)}. {self._ways_out}"
                )
            return self.as_numbers("--number", "--text")
        self._refuse_dates(present)
        levels, rows = present.sum(), present[self.codes].sum()
        if levels > _MAX_LEVELS or levels > max(_MAX_MOSTLY_UNIQUE_LEVELS, rows / 2):
            raise self._error(
                f"has {levels:,} different texts in {rows:,} rows, like an identifier. Merge its "
                f"rare values. {self._ways_out}"
            )
        if self._mostly(numbered := present & numerals.amounts(self.texts), present):
            raise self._error(
                f"has {levels:,} different texts with numbers in them, such as "
                f"{self._first(numbered)}. If they are amounts or dates, write them as plain "
                f"numbers, without a unit. {self._ways_out}"
            )
        return self.as_levels(MISSING)

    def as_numbers(self, *remedies: str) -> NDArray[np.float64]:
        """Return floats, NaN where missing.

        `remedies` are the flags, of --number and --text, that an error may offer.
        """
        present, bare = self._present, self._bare
        decimal, readable = self._decimal
        values = np.full(len(self.texts), np.nan)
        values[readable] = numerals.to_floats(bare.filter(readable), decimal)
        values /= 100 if self.unit == "%" else 1  # as a spreadsheet stores a percentage
        stray = present & ~np.isfinite(values)
        if stray.any():
            self._refuse_dates(present, offer_text="--text" in remedies)
            found = f"{self._count(stray, 'cell')} without a number, first {self._first(stray)}"
            lenient = self.reading.words_are_missing and (readable.any() or self.fitted)
            if not (lenient and remedies):
                word = self.texts[self.codes[np.argmax(stray[self.codes])]].as_py()
                others = "".join(f", or {r} {quoted(self.name)} if {_WHEN[r]}" for r in remedies)
                remedy = f"give {na_flag(self.name, word)} if that means missing{others}"
                raise self._error(f"has {found}. Correct the file, or {remedy}.")
            text = "Column {column!r} has no number in {count}; taken as missing."
            self._warn("taken_as_missing", text, stray, count=self._count(stray, "cell"))
            values[stray] = np.nan
        if readable.any():
            self._refuse_other_unit(readable)
        return values[self.codes]

    def _refuse_other_unit(self, numbers: Mask) -> None:
        """Refuse numbers whose unit is not training's. 12.5 may mean 12.5% or 1,250%."""
        then, now = self.fitted and self.fitted.unit, self.unit
        if then is None or then == now:
            return
        # A currency sign may come and go, since it does not scale the number.
        if "" in (then, now) and {then, now}.isdisjoint({"%", "days"}):
            return
        cells = self.table.sheet_cells(self.table.columns.index(self.name))
        shown = [cell.number_format for cell in cells if cell.value and cell.data_type == "n"]
        if then == "%" and shown and all("%" in each for each in shown):
            return  # a worksheet stores 12.5% as 0.125, which is how training read it
        then, now = (unit or "plain numbers" for unit in (then, now))
        found = f"is in {now}, as in {self._first(numbers)}"
        raise self._error(f"{found}, but was in {then} in training. Write it in the same way.")

    def as_levels(self, missing_words: frozenset[str]) -> pd.Categorical:
        """Return a categorical in which the spellings of a value are one level."""
        present = ~self.missing(missing_words)
        spellings = self.texts.filter(present).to_pylist()
        counts = np.bincount(self.codes, minlength=len(present))[present]
        levels = merged_levels(spellings, counts.tolist())
        pairs = zip(spellings, levels, strict=True)
        if merged := sorted({old for old, new in pairs if tidy(old) != new}):
            text = "In column {column!r}, {count:,} spelling(s) were merged with another."
            note = Note("merged_spellings", text, column=self.name, count=len(merged))
            self.notes.append(note.quoting("They are {spellings:5}.", spellings=merged))
        return self._categorical(present, levels, sorted(set(levels)))

    def as_known_levels(self, known: Sequence[Hashable], *, closed: bool) -> pd.Categorical:
        """Return a categorical of a model's levels, then any new ones unless `closed`."""
        spellings = self.texts.to_pylist()
        matched = known_levels(spellings, known)
        seen = np.array([level is not None for level in matched], dtype=np.bool_)
        if self.table.column(self.name).null_count:  # then a blank is never a level
            seen &= ~self.missing(frozenset())
        present = (seen | ~self.missing(MISSING)) & ~self._coded
        unseen = present & ~seen
        if closed and unseen.any():
            raise self._error(
                f"has {self._count(unseen, 'row')} with a value that the model does not know, "
                f"first {self._first(unseen)}. It knows {listing(known)}."
            )
        levels = [matched[i] if seen[i] else spellings[i] for i in np.flatnonzero(present)]
        new = sorted(spellings[i] for i in np.flatnonzero(unseen))
        return self._categorical(present, levels, [*known, *new])

    def _categorical(
        self, present: Mask, levels: Sequence[Hashable], categories: Sequence[Hashable]
    ) -> pd.Categorical:
        """Spread `levels`, one for each text that is present, over the rows."""
        rows = np.where(present, present.cumsum() - 1, -1)[self.codes]
        return pd.Categorical(levels, list(categories)).take(rows, allow_fill=True)

    @cached_property
    def _decimal(self) -> tuple[str, Mask]:
        """The column's decimal mark, and which texts are numbers with it."""
        bare, present = self._bare, self._present
        readable = {mark: present & matches(bare, number_pattern(mark)) for mark in ".,"}
        stored = self.table.column(self.name).type
        if pa.types.is_floating(stored) or pa.types.is_decimal(stored) or self.unit == "days":
            return ".", readable["."]
        if given := self.table.options.decimal:
            if (other := (readable["."] | readable[","]) & ~readable[given]).any():
                raise self._error(f"has {self._first(other)}, against --decimal {given!r}.")
            return given, readable[given]
        point, comma = readable["."] & ~readable[","], readable[","] & ~readable["."]
        if point.any() and comma.any():
            both = f"{self._first(point)} and {self._first(comma)}"
            raise self._error(f"mixes decimal points and commas: {both}. Correct the file.")
        ambiguous = present & matches(bare, numerals.TWO_READINGS)
        shown = "." if point.any() else "," if comma.any() else None
        fitted = self.fitted and self.fitted.decimal
        mark = shown or fitted or self._decimal_of_file(bare, ambiguous)
        if fitted and not shown and ambiguous.any() and self.table.decimal not in (None, fitted):
            raise self._error(
                f"has {self._first(ambiguous)}. Training had the decimal mark {fitted!r}, "
                "but other columns here use the other. Give --decimal for this file."
            )
        if fitted and fitted != shown and ambiguous.any():
            text = (
                "In column {column!r}, {rows:,} row(s) were read with the mark {mark!r}. Training "
                "had {fitted!r}. Give --decimal to settle it for this file."
            )
            self._warn("decimal_assumed", text, ambiguous, mark=mark, fitted=fitted)
        return mark, readable[mark]

    def _decimal_of_file(self, bare: pa.Array, ambiguous: Mask) -> str:
        """Choose the mark for numbers such as 1.418 by the file's other columns, or refuse."""
        if not ambiguous.any():
            return "."
        mark, separator = self.table.decimal, self.table.separator
        # Programs that write decimal commas separate cells by something other than a comma.
        if separator == "," and mark != "," and not (ambiguous & matches(bare, ",")).any():
            return "."
        # Semicolons, and numbers kept as text where they could be stored, hint at decimal commas.
        if mark is None or (mark == "." and separator in (";", None)):
            raise self._error(
                f"has {self._first(ambiguous)}, which may be thousands or a fraction. "
                "Give the decimal mark: --decimal '.' or --decimal ','."
            )
        grouped = ambiguous & ~matches(bare, f"[{mark}]")
        shown, reading = (grouped, "thousands") if grouped.any() else (ambiguous, "a fraction")
        text = (
            "In column {column!r}, {rows:,} row(s) were read as {reading}, since other columns use "
            "the decimal mark {mark!r}. If wrongly, give --decimal."
        )
        self._warn("decimal_assumed", text, shown, reading=reading, mark=mark)
        return mark

    def _refuse_dates(self, present: Mask, *, offer_text: bool = True) -> None:
        dates = present & matches(self.texts, numerals.DATE)
        if self._mostly(dates, present):
            remedy = "Replace it with a number, such as an age in days."
            if offer_text:
                remedy += f" {self._ways_out}"
            raise self._error(f"holds dates or times, such as {self._first(dates)}. {remedy}")

    @property
    def _ways_out(self) -> str:
        name = quoted(self.name)
        return f"Or give --text {name} to treat it as categories, or --exclude {name}."

    def _mostly(self, some: Mask, present: Mask) -> bool:
        return numerals.mostly(some, np.bincount(self.codes, minlength=len(some)) * present)

    def _count(self, marked: Mask, noun: str) -> str:
        return counted(int(marked[self.codes].sum()), noun)

    def _first(self, marked: Mask) -> str:
        """Quote the first marked cell with its place, as in "'ten' on line 3"."""
        row = np.argmax(marked[self.codes])
        text = self.texts[self.codes[row]].as_py()
        return f"{quoted(text)} on {self.table.unit} {self.table.lines[row]}"

    def _warn(self, code: str, text: str, marked: Mask, **fields: str) -> None:
        note = Note.warning(code, text, column=self.name, rows=marked[self.codes].sum(), **fields)
        self.notes.append(note.quoting("The first is {first}.", first=self._first(marked)))

    def _error(self, problem: str) -> InputError:
        return InputError(f"Column {quoted(self.name)} of {self.table.source} {problem}")
