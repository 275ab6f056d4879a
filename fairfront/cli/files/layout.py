"""Find the table among a file's rows: its title, its header and its body.

`build_table` serves text files and worksheets alike. `read_delimited` gives it the rows of CSV and
its relatives, which the standard library splits: unlike the readers of pandas and Arrow, it tells
on which line a row starts, and hands over rows of any length to be judged.

A second header row gets a warning, and identical columns under one heading are one.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, zip_longest

import charset_normalizer
import numpy as np
import pyarrow as pa

from fairfront.cli.files.table import ReadOptions, Table
from fairfront.data.numerals import matches
from fairfront.data.spelling import MISSING_NUMBER, fold, tidy
from fairfront.errors import InputError, Note, failing
from fairfront.text import counted, listed, quoted

# A line number, and the cells that start there.
Row = tuple[int, list[str]]

_HEAD_ROWS = 200  # from which the separator, the header and the width are judged
# Python strings take ten times the memory of Arrow's, so only a block of them lives at a time.
_BLOCK_CELLS = 100_000
_NUMBER = re.compile(r"\s*[-+]?\d[\d.,]*\s*")

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# What Excel saves in the West. Among all code pages, the guess from a few accents is often wrong.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def build_table(rows: Iterable[Row], source: str, unit: str, options: ReadOptions) -> Table:
    """Collect rows of strings under their header. Only titles and empty rows are left out."""
    empty: dict[int, int] = {}
    filled = _filled(rows, empty)
    head = list(islice(filled, _HEAD_ROWS + (options.header_row or 0)))
    if not head:
        raise InputError(f"{source} is empty.")
    has_header = bool(options.header_row) or (options.header_row is None and not options.names)
    if has_header:
        start = _header_position(head, source, unit, options.header_row)
        header, body = head[start][1], head[start + 1 :]
    else:
        start, width = _first_data_row(head, unit)
        header, body = [f"column{i + 1}" for i in range(width)], head[start:]
    if not body:
        raise InputError(f"{source} has no rows of data below {unit} {head[start][0]}.")
    names = renamed(header, options, source)
    # A worksheet does not store the blank cells at the end of a row.
    width = max(len(names), *(len(cells) for _, cells in body)) if unit == "row" else len(names)
    names += [""] * (width - len(names))
    columns, lines, short = _collect(chain(body, filled), names, source, unit)
    used = [i for i, name in enumerate(names) if name or matches(columns[i], r"[^\s\pZ]").any()]
    notes = []
    if start:
        text = f"Skipped {counted(start, unit)} above the table."
        note = Note("skipped_title", text, lines=start)
        title = quoted(" ".join(head[0][1]).strip())
        notes.append(note.quoting("The first is {title}.", title=title))
    if has_header and _looks_like_names(body):
        text = (
            "The first row of data, on {unit} {line}, looks like a second header. If it holds the "
            "names, give --header-row {line}; otherwise remove it."
        )
        notes.append(Note.warning("second_header", text, unit=unit, line=body[0][0]))
    top = head[start][0] if has_header or start else 0
    # Blank lines at the end of a file are no rows, unless they hold separators.
    if skipped := [n for n, cells in empty.items() if n > top and (n < lines[-1] or cells > 1)]:
        text = f"Left out {counted(len(skipped), 'empty row')}, first on {unit} {{first}}."
        notes.append(Note("empty_rows", text, rows=len(skipped), first=skipped[0]))
    return Table(
        source=source,
        options=options,
        cells=pa.table([columns[i] for i in used], [names[i] or f"column{i + 1}" for i in used]),
        lines=np.array(lines, dtype=np.int64),
        short=np.isin(lines, short if unit == "line" else []),
        unit=unit,
        header_line=head[start][0] if has_header else None,
        unnamed=tuple(f"column{i + 1}" for i in used if not names[i]),
        positions=tuple(used),
        notes=tuple(notes),
    )


def _filled(rows: Iterable[Row], empty: dict[int, int]) -> Iterator[Row]:
    """Yield the rows that hold something. `empty` gets each other's line and number of cells."""
    for row in rows:
        if any(map(str.strip, row[1])):
            yield row
        else:
            empty[row[0]] = len(row[1])


def renamed(names: list[str], options: ReadOptions, source: str) -> list[str]:
    """Return the user's ``--names`` if there are any, else the file's own."""
    typed = options.names.split(",") if options.names else names
    if not length(names) <= len(typed) <= len(names):
        has = f"{source} has {counted(len(names), 'column')}"
        raise InputError(f"--names gives {counted(len(typed), 'name')}, but {has}.")
    return [tidy(name) for name in typed]


def length(cells: list[str]) -> int:
    """Count the cells up to the last that holds something."""
    return max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)


def _header_position(head: list[Row], source: str, unit: str, given: int | None) -> int:
    """Return the header's place in `head`: at ``--header-row``, or the first nearly full row."""
    if given is not None:
        if given not in (lines := [line for line, _ in head]):
            raise InputError(f"--header-row {given}: no names start on that {unit} of {source}.")
        return lines.index(given)
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in head]
    # The upper quartile, so that neither one overlong row nor many sparse ones set the standard.
    full = sorted(filled)[len(filled) * 3 // 4]
    position = next(
        i
        for i, (_, cells) in enumerate(head)
        # A saved row index leaves the first heading blank.
        if filled[i] >= 0.75 * full or (filled[i] == full - 1 and not cells[0].strip())
    )
    line, cells = head[position]
    if _looks_like_data(head[position:]):
        above = "there is no header above it"
        if position and len(head[position - 1][1]) > 1 and unit == "line":
            above = f"{unit} {head[position - 1][0]} has too few names for its {len(cells)} cells"
        raise InputError(
            f"{unit.capitalize()} {line} of {source} looks like data ({listed(cells, 4)}), and "
            f"{above}. Give --names A,B,... or --header-row 0 if the file has no header, "
            f"or --header-row N for the {unit} that holds the names."
        )
    return position


def _headed(rows: list[Row]) -> list[tuple[str, tuple[str, ...]]]:
    """Pair each filled cell of the first row with the cells under it."""
    first, *below = (cells for _, cells in rows)
    pairs = zip(first, zip_longest(*below, fillvalue=""), strict=False)
    return [(cell, column) for cell, column in pairs if cell.strip()]


def _looks_like_data(rows: list[Row]) -> bool:
    """Say whether a would-be header is a row of data, because numbers stand above the numbers.

    Headings may be numbers, such as years, but then some word still heads a number column.
    """
    headings = [(cell, column) for cell, column in _headed(rows) if _numeric(column)]
    numbers = any(_NUMBER.fullmatch(cell) for cell, _ in headings)
    return numbers and all(_NUMBER.fullmatch(cell) or cell in column for cell, column in headings)


def _looks_like_names(rows: list[Row]) -> bool:
    """Say whether a would-be row of data is a second header.

    It is if no cell occurs again in its column, and only words or blanks stand above the numbers.
    """
    headed = _headed(rows)
    above = [cell for cell, column in headed if _numeric(column)]
    if not above or any(fold(cell) in MISSING_NUMBER or _NUMBER.fullmatch(cell) for cell in above):
        return False
    return not any(cell in column for cell, column in headed)


def _numeric(cells: Iterable[str]) -> bool:
    """Say whether most of the filled cells are numbers."""
    filled = list(filter(str.strip, cells))
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in filled) > len(filled)


def _first_data_row(head: list[Row], unit: str) -> tuple[int, int]:
    """Return where the data starts and how wide it is, in a file without a header."""
    lengths = [len(cells) for _, cells in head]
    width = Counter(lengths).most_common(1)[0][0] if unit == "line" else max(lengths)
    # Anything longer than a lone cell may be an incomplete row, and must not vanish as a title.
    start = next(i for i, n in enumerate(lengths) if n > 1 or width == 1)
    return start, max(length(cells) for _, cells in head if len(cells) <= width)


def _collect(
    rows: Iterator[Row], names: list[str], source: str, unit: str
) -> tuple[list[pa.ChunkedArray], list[int], list[int]]:
    """Return the columns, each row's line, and the lines with too few cells."""
    width, named = len(names), length(names)
    chunks: list[list[pa.Array]] = [[] for _ in names]
    lines: list[int] = []
    short: list[int] = []
    while True:
        block: list[str] = []
        for line, cells in islice(rows, _BLOCK_CELLS // width + 1):
            if len(cells) != width:
                if len(cells) > width and length(cells) > width:
                    raise InputError(
                        f"{unit.capitalize()} {line} of {source} has {length(cells)} cells, but "
                        f"the table has {counted(width, 'column')}. Put quotes around cells that "
                        "hold the separator, or give --separator or --header-row."
                    )
                if len(cells) < named:
                    short.append(line)
                cells = (cells + [""] * width)[:width]
            block += cells
            lines.append(line)
        if not block:
            return [pa.chunked_array(chunk) for chunk in chunks], lines, short
        flat = pa.array(block, pa.string())
        for i, chunk in enumerate(chunks):
            chunk.append(flat.take(np.arange(i, len(flat), width)))


class _QuoteError(InputError):
    """A cell's quotes do not follow the rules of CSV."""


def read_delimited(data: bytes, source: str, options: ReadOptions) -> Table:
    """Read a text file whose cells are separated by one character."""
    text, encoding = _decoded(data, source, options.encoding)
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
    from_excel = encoding not in ("utf_8", "utf-8", "utf8")
    return replace(table, separator=separator, from_excel=from_excel)


def _decoded(data: bytes, source: str, encoding: str | None) -> tuple[bytes, str]:
    """Return a file's text as UTF-8, and the name of the encoding that it was in."""
    if encoding:
        problem = f"Cannot read {source} with --encoding {encoding}"
        remedy = "Try utf-8, utf-16 or a Windows code page such as cp1252."
        with failing(problem, LookupError, UnicodeError, remedy=remedy):
            return data.decode(encoding).encode(), encoding
    # With no sample to score, the library takes the first encoding that decodes every byte: that
    # of a byte-order mark, then UTF-8, then Windows-1252. Its scores are made for prose, and on a
    # table can put Windows-1252 before valid UTF-8. Nor may a cell such as "charset=..." decide.
    match = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        remedy = "If it is a table, give --encoding, such as cp1250, cp1251, cp932 or gbk."
        raise InputError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252. {remedy}")
    return str(match).encode(), f"{match.encoding} with a mark" if match.bom else match.encoding


def _lines(text: bytes) -> io.TextIOWrapper:
    """Iterate over lines, with their own endings. A StringIO would take four times the memory."""
    return io.TextIOWrapper(io.BytesIO(text), encoding="utf-8-sig", newline="")


def _separator(text: bytes, options: ReadOptions) -> str:
    """Return ``--separator``, or else the one that splits the first lines most evenly."""
    if options.separator is not None:
        given = _NAMED_SEPARATORS.get(options.separator.lower(), options.separator)
        if len(given) != 1 or given in '"\r\n':
            raise InputError(f"--separator is one character, 'tab' or 'space', not {given!r}.")
        return given
    skipped = max((options.header_row or 0) - 1, 0)
    head = list(islice(filter(str.strip, islice(_lines(text), skipped, None)), _HEAD_ROWS))
    # On a tie the comma comes last, since it may be the decimal mark.
    fits = {separator: _fit(head, separator) for separator in "\t;|,"}
    best = max(fits, key=fits.__getitem__)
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
    """Yield the rows. Unless `strict`, quotes may break the rules, but within one line only."""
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
