"""CSV and its relatives.

The standard library splits the cells: unlike the readers of pandas and Arrow, it tells on
which line a row starts, and hands over rows of any length to be judged.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import charset_normalizer

from fairfront.cli.files._layout import HEAD_ROWS, Row, build_table
from fairfront.cli.files._table import ReadOptions, Table
from fairfront.data.wording import failing
from fairfront.errors import InputError
from fairfront.messages import Note

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# What Excel saves in the West. Among all code pages, the guess from a few accents is often wrong.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class _QuoteError(InputError):
    """A cell's quotes do not follow the rules of CSV."""


def read_delimited(data: bytes, source: str, options: ReadOptions) -> Table:
    encoding = options.encoding or _encoding(data, source)
    problem = f"Cannot read {source} with --encoding {encoding}"
    remedy = "Try utf-8, utf-16 or a Windows code page such as cp1252."
    with failing(problem, LookupError, UnicodeError, remedy=remedy):
        text = data.decode(encoding).removeprefix("\ufeff").encode()
    csv.field_size_limit(2**31 - 1)  # or a long cell is taken for a quote left open
    separator = _separator(text, options)
    try:
        table = build_table(_rows(text, separator, source, strict=True), source, "line", options)
    except _QuoteError:
        # Text after a closing quote, often just a space, is harmless within one line.
        table = build_table(_rows(text, separator, source, strict=False), source, "line", options)
    if encoding == "cp1252" and not options.encoding:
        hint = "Read {file} as Windows-1252. If letters look wrong, give --encoding."
        table = table.noting(Note("encoding_assumed", hint, file=source))
    if b"\0" in text[:8]:
        hint = "{file} may be UTF-16 with no byte-order mark: give --encoding utf-16le or utf-16be."
        table = table.noting(Note.warning("nul_characters", hint, file=source))
    if encoding == "utf_8" and data.startswith("\ufeff".encode()):
        encoding = "utf_8_sig"
    return replace(table, separator=separator, encoding=encoding)


def _encoding(data: bytes, source: str) -> str:
    # A table is mostly digits and punctuation, so the limit on "untidy" text is lifted.
    matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not matches:
        raise InputError(
            f"{source} is not text in UTF-8, UTF-16 or Windows-1252. If it is a table, "
            "give --encoding, such as cp1250, cp1251, cp932 or gbk."
        )
    # The library's own ranking can put Windows-1252 before valid UTF-8, which is never an accident.
    return min((name for m in matches for name in m.could_be_from_charset), key=_ENCODINGS.index)


def _lines(text: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")


def _separator(text: bytes, options: ReadOptions) -> str:
    if options.separator is not None:
        given = _NAMED_SEPARATORS.get(options.separator.lower(), options.separator)
        if len(given) != 1 or given in '"\r\n':
            raise InputError(f"--separator is one character, 'tab' or 'space', not {given!r}.")
        return given
    skipped = max((options.header_row or 0) - 1, 0)
    head = list(islice(filter(str.strip, islice(_lines(text), skipped, None)), HEAD_ROWS))
    # On a tie the comma comes last, since it may be the decimal mark.
    fits = {separator: _fit(head, separator) for separator in "\t;|,"}
    best = max(fits, key=lambda separator: fits[separator])
    # Any prose splits at spaces, so they count only when nearly every line agrees.
    return " " if _fit(head, " ") > max(0.9 * len(head), 2 * fits[best]) else best


def _fit(head: list[str], separator: str) -> int:
    """Count the lines that this separator splits into the same number of cells."""
    lengths: Counter[int] = Counter()
    with suppress(csv.Error):
        for cells in csv.reader(head, delimiter=separator, skipinitialspace=True):
            lengths[len(cells)] += len(cells) > 1
    return max(lengths.values(), default=0)


def _rows(text: bytes, separator: str, source: str, *, strict: bool) -> Iterator[Row]:
    # Leading spaces are part of a cell as typed, unless they would hide its opening quote.
    padded = separator == " " or (
        b' "' in text and re.search(re.escape(separator.encode()) + b' +"', text) is not None
    )
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=padded, strict=strict)
    line = 1
    try:
        for cells in reader:
            if not strict and reader.line_num > line:
                raise csv.Error("a stray quote would swallow the following rows")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(
            f'A quote (") on line {line} of {source} is not closed properly. Close it, and '
            'write a quote inside a cell as "".'
        ) from error
