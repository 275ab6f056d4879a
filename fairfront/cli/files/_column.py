"""Give one column its type, or say which cell stands in the way."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fairfront.cli.files import _numbers, _text
from fairfront.cli.files._numbers import matches, number_pattern
from fairfront.cli.files._table import Table
from fairfront.data.wording import counted, failing, quoted
from fairfront.errors import InputError
from fairfront.messages import Note, listing

Mask = NDArray[np.bool_]

# Each level becomes a coefficient. Past these counts a column is an identifier or free text.
_MAX_LEVELS = 1000
_MAX_MOSTLY_UNIQUE_LEVELS = 50
# Bands and grades, such as "36 months" or "B2", have fewer numbers than amounts and dates do.
_MAX_NUMBERED_LEVELS = 30
_WHEN = {"--number": "all such cells do", "--text": "the column holds categories"}


@dataclass(frozen=True)
class Column:
    """A column as its distinct texts and a code for each row, so that each text is judged once.

    Every mask here has one entry per distinct text. Remarks for the user go to `notes`.
    """

    table: Table
    name: str
    texts: pa.Array
    codes: NDArray[np.int32]
    notes: list[Note]

    @classmethod
    def of(cls, table: Table, name: str, notes: list[Note]) -> Self:
        problem = f"Column {quoted(name)} of {table.source} holds neither numbers nor text"
        with failing(problem, pa.ArrowException, remedy="Leave it out with --exclude."):
            texts = pc.utf8_trim_whitespace(table.cells[name].cast(pa.string())).fill_null("")
        encoded = texts.combine_chunks().dictionary_encode()
        return cls(table, name, encoded.dictionary, np.asarray(encoded.indices), notes)

    def truth_as_digits(self) -> Self:
        """A model fitted on a boolean column knows it as a number."""
        found = pc.index_in(pc.utf8_lower(self.texts), pa.array(["false", "true"]))
        return replace(self, texts=pc.coalesce(found.cast(pa.string()), self.texts))

    def missing(self, words: frozenset[str]) -> Mask:
        """Mark blanks, the given words and the user's ``--na`` words."""
        given = [word.strip().lower() for word in self.table.options.na]
        found = pc.is_in(pc.utf8_lower(self.texts), pa.array(["", *words, *given]))
        return np.asarray(found, dtype=np.bool_)

    def as_feature(self) -> NDArray[np.float64] | pd.Categorical:
        """Return numbers or levels, whichever the cells plainly are."""
        present = ~self.missing(_text.MISSING_NUMBER)
        bare = _numbers.bare(self.texts)
        numeric = present & matches(bare, _numbers.NUMBER)
        ways_out = f"Give --text {quoted(self.name)} to treat it as categories, or --exclude it."
        if not present.any() or self._mostly(numeric, present):
            padded = numeric & matches(self.texts, _numbers.LEADING_ZERO)
            if padded.any():
                raise self._error(
                    f"has leading zeros, as codes do: {self._first(padded)}. If it is a quantity, "
                    f"give --number {quoted(self.name)}. {ways_out}"
                )
            return self.as_numbers("--number", "--text")
        self._refuse_dates(present)
        levels, rows = present.sum(), present[self.codes].sum()
        if levels > _MAX_LEVELS or levels > max(_MAX_MOSTLY_UNIQUE_LEVELS, rows / 2):
            raise self._error(
                f"has {levels:,} different texts in {rows:,} rows, like an identifier. {ways_out}"
            )
        numbered = present & matches(self.texts, r"\d")
        digits = pc.replace_substring_regex(self.texts.filter(numbered), r"\D", "")
        if len(digits.unique()) > _MAX_NUMBERED_LEVELS and self._mostly(numbered, present):
            raise self._error(
                f"has {levels:,} different texts with numbers in them, such as "
                f"{self._first(numbered)}. If they are amounts or dates, write them as plain "
                f"numbers, without a unit. {ways_out}"
            )
        return self.as_levels(_text.MISSING)

    def as_numbers(self, *remedies: str, lenient: bool = False) -> NDArray[np.float64]:
        """Return floats, NaN where missing. If `lenient`, words count as missing too.

        `remedies` are the flags, of --number and --text, that an error may offer.
        """
        present = ~self.missing(_text.MISSING_NUMBER)
        bare = _numbers.bare(self.texts)
        decimal, readable = self._decimal(bare, present)
        values = np.full(len(self.texts), np.nan)
        values[readable] = _numbers.to_floats(bare.filter(readable), decimal)
        if bare is not self.texts:
            values /= self._divisor(readable)
        stray = present & ~np.isfinite(values)
        if stray.any():
            self._refuse_dates(present, offer_text="--text" in remedies)
            found = f"{self._count(stray, 'cell')} without a number, first {self._first(stray)}"
            if not lenient or not readable.any():
                word = quoted(self.texts[self.codes[np.argmax(stray[self.codes])]].as_py())
                others = "".join(f", or {r} {quoted(self.name)} if {_WHEN[r]}" for r in remedies)
                remedy = f"Correct the file, or give --na {word} if that means missing{others}"
                raise self._error(f"has {found}. {remedy}.")
            text = "Column {column!r} has {found}; taken as missing."
            self._warn("taken_as_missing", text, stray, found=found)
            values[stray] = np.nan
        return values[self.codes]

    def as_levels(self, missing_words: frozenset[str]) -> pd.Categorical:
        """Return a categorical in which the spellings of a value are one level."""
        present = ~self.missing(missing_words)
        spellings = self.texts.filter(present).to_pylist()
        counts = np.bincount(self.codes, minlength=len(present))[present]
        levels = _text.merged_levels(spellings, counts.tolist())
        merged = sorted(
            {old for old, new in zip(spellings, levels, strict=True) if _text.tidy(old) != new}
        )
        if merged:
            text = "In column {column!r}, merged with another spelling: {spellings:5}."
            self.notes.append(Note("merged_spellings", text, column=self.name, spellings=merged))
        return self._categorical(present, levels, sorted(set(levels)))

    def as_known_levels(self, known: Sequence[Hashable], *, closed: bool) -> pd.Categorical:
        """Return a categorical of a model's levels, then any new ones unless `closed`."""
        spellings = self.texts.to_pylist()
        found = _text.known_levels(spellings, known)
        seen = np.array([level is not None for level in found], dtype=np.bool_)
        present = (seen | ~self.missing(_text.MISSING)) & ~self.missing(frozenset())
        unseen = present & ~seen
        if closed and unseen.any():
            raise self._error(
                f"has {self._count(unseen, 'row')} with a value that the model does not know, "
                f"first {self._first(unseen)}. It knows {listing(known)}."
            )
        if unseen.any():
            text = (
                "Column {column!r} has {count} with a value that the model has not seen, first "
                "{first}. Those rows are scored with the column's training average."
            )
            self._warn("unseen_values", text, unseen, count=self._count(unseen, "row"))
        levels = [found[i] if seen[i] else spellings[i] for i in np.flatnonzero(present)]
        new = sorted(spellings[i] for i in np.flatnonzero(unseen))
        return self._categorical(present, levels, [*known, *new])

    def _categorical(
        self, present: Mask, levels: Sequence[Hashable], categories: Sequence[Hashable]
    ) -> pd.Categorical:
        rows = np.where(present, present.cumsum() - 1, -1)[self.codes]
        return pd.Categorical(levels, list(categories)).take(rows, allow_fill=True)

    def _decimal(self, bare: pa.Array, present: Mask) -> tuple[str, Mask]:
        """Return the column's decimal mark, and which texts are numbers with it."""
        readable = {mark: present & matches(bare, number_pattern(mark)) for mark in ".,"}
        stored = self.table.cells[self.name].type
        if pa.types.is_floating(stored) or pa.types.is_decimal(stored):
            return ".", readable["."]
        if given := self.table.options.decimal:
            if (other := (readable["."] | readable[","]) & ~readable[given]).any():
                raise self._error(f"has {self._first(other)}, against --decimal {given!r}.")
            return given, readable[given]
        point, comma = readable["."] & ~readable[","], readable[","] & ~readable["."]
        if point.any() and comma.any():
            raise self._error(
                f"mixes decimal points and commas: {self._first(point)} and "
                f"{self._first(comma)}. Correct the file."
            )
        if point.any() or comma.any():
            mark = "." if point.any() else ","
        else:
            mark = self._decimal_of_file(bare, present & matches(bare, _numbers.TWO_READINGS))
        return mark, readable[mark]

    def _decimal_of_file(self, bare: pa.Array, doubtful: Mask) -> str:
        if not doubtful.any():
            return "."
        mark, separator = self.table.decimal, self.table.separator
        # Programs that write decimal commas separate cells by something other than a comma.
        if separator == "," and mark != "," and not (doubtful & matches(bare, ",")).any():
            return "."
        # Semicolons, and numbers kept as text where they could be stored, hint at decimal commas.
        if mark is None or (mark == "." and separator in (";", None)):
            raise self._error(
                f"has {self._first(doubtful)}, which may be thousands or a fraction. "
                "Give the decimal mark: --decimal '.' or --decimal ','."
            )
        grouped = doubtful & ~matches(bare, f"[{mark}]")
        shown, reading = (grouped, "thousands") if grouped.any() else (doubtful, "a fraction")
        text = (
            "In column {column!r}, {first} was read as {reading}, since other columns use the "
            "decimal mark {mark!r}. If wrongly, give --decimal."
        )
        self._warn("decimal_assumed", text, shown, reading=reading, mark=mark)
        return mark

    def _divisor(self, readable: Mask) -> float:
        """Return 100 for percentages, which is how a spreadsheet stores them, else 1."""
        units = _numbers.units(self.texts)
        found = set(units.filter(readable).unique().to_pylist())
        kinds = sorted(found if "%" in found else found - {""})
        if len(kinds) > 1:
            first, second = (readable & np.asarray(pc.equal(units, kind)) for kind in kinds[:2])
            raise self._error(
                f"mixes units: {self._first(first)} and {self._first(second)}. Correct the file."
            )
        return 100.0 if "%" in found else 1.0

    def _refuse_dates(self, present: Mask, *, offer_text: bool = True) -> None:
        dates = present & matches(self.texts, _numbers.DATE)
        if self._mostly(dates, present):
            remedy = "Replace it with a number, such as an age in days"
            if offer_text:
                remedy += (
                    f"; or leave it out with --exclude {quoted(self.name)}; "
                    f"or give --text {quoted(self.name)} to make each date a category"
                )
            raise self._error(f"holds dates or times, such as {self._first(dates)}. {remedy}.")

    def _mostly(self, some: Mask, present: Mask) -> bool:
        """By rows or by distinct texts: one word in most rows must not hide a column of numbers."""
        by_rows = 2 * some[self.codes].sum() >= present[self.codes].sum()
        return bool(some.any() and (by_rows or 2 * some.sum() > present.sum()))

    def _count(self, marked: Mask, noun: str) -> str:
        return counted(int(marked[self.codes].sum()), noun)

    def _first(self, marked: Mask) -> str:
        row = np.argmax(marked[self.codes])
        text = self.texts[self.codes[row]].as_py()
        return f"{quoted(text)} on {self.table.unit} {self.table.lines[row]}"

    def _warn(self, code: str, text: str, marked: Mask, **fields: str) -> None:
        where = {"rows": marked[self.codes].sum(), "first": self._first(marked)}
        self.notes.append(Note.warning(code, text, column=self.name, **where, **fields))

    def _error(self, problem: str) -> InputError:
        return InputError(f"Column {quoted(self.name)} of {self.table.source} {problem}")
