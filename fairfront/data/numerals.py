"""Numbers and dates as people write them."""

import math
from collections.abc import Iterable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_CURRENCY = r"\p{Sc}"
# Each rewrites one way of dressing a number; together they leave sign, digits and marks.
_UNDRESS = (
    (r"[−–]", "-"),
    (rf"^([-+(]?) ?{_CURRENCY} ?| ?{_CURRENCY}(\)?)$| ?%$", r"\1\2"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.*\d)-$", r"-\1"),
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d"
_DAYS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{1,2}[-/.]\d{1,2}[-/.]\d\d(\d\d)?",
    r"(19|20)\d\d[-/](0[1-9]|1[0-2])",
    r"\d{1,2}[-/](19|20)\d\d",
    r"\d{1,2}\.?[- ]\pL{3,9}\.?,?[- ]\d{4}",
    rf"(\d{{1,2}}[- ]?)?{_MONTH}[- ]?(\d{{1,2}},? )?\d\d(\d\d)?",
    r"\d{4}年\d{1,2}月(\d{1,2}日)?",
)
_CLOCK = rf"(-?\d+ days?,? \+?)?{_TIME}(:\d\d.*| ?[ap]m)?"
DATE = rf"(?i)^(\pL{{3,9}},? )?({'|'.join(_DAYS)})(,?[T :]{_TIME}.*)?$|^{_CLOCK}$"
# Two amounts with a dash or "to" between them, as in 735-739, or an interval, as in (20, 25].
_AMOUNT = rf"-?{_CURRENCY}?\d[\d.,]*(%|k)?"
_BAND = (
    rf"(?i)^{_AMOUNT} ?(-|–|—|to|\.\.) ?<?{_AMOUNT}( ?\pL+)?$|^[\[(]{_AMOUNT}[,;] ?{_AMOUNT}[\])]$"
    # Or with a sign of inequality, as in >=20 & <25 and 20 <= age < 25.
    rf"|^[<>≤≥]\D*{_AMOUNT}[^\d.,]+{_AMOUNT}\D*$|^{_AMOUNT}\D*[<>≤≥]\D*{_AMOUNT}\D*$"
)
# Grades and terms, such as "B2" or "36 months", have fewer numbers than amounts and dates do.
_MAX_NUMBERED_LEVELS = 30
_MAX_STEPS = 12
LEADING_ZERO = r"^0\d+$"
# Three digits after one mark: a fraction in one country and thousands in the next.
TWO_READINGS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def number_pattern(decimal: str) -> str:
    """Return the expression for a whole cell that is a number with this decimal mark."""
    group = "[, '’]" if decimal == "." else "[. '’]"
    # Indian grouping puts pairs before the last three digits: 12,34,567.
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


NUMBER = f"{number_pattern('.')}|{number_pattern(',')}"


def trimmed(texts: Iterable[str]) -> pa.Array:
    """Python's texts as Arrow's, without the spaces around them."""
    return pa.array([text.strip().encode(errors="replace") for text in texts], pa.string())


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False), dtype=np.bool_)


def bare(texts: pa.Array) -> pa.Array:
    """Remove currency and percent signs, and put any minus sign in front."""
    dressed = matches(texts, r"[^-+.,0-9eE]|-$")
    if not dressed.any():
        return texts
    plain = pc.utf8_normalize(texts.filter(dressed), "NFKC")
    for pattern, replacement in _UNDRESS:
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    return pc.replace_with_mask(texts, pa.array(dressed), plain)


def units(texts: pa.Array) -> pa.Array:
    """Return the currency or percent sign of each text, or an empty string."""
    signs = pc.extract_regex(texts, f"(?P<sign>[{_CURRENCY}%％])")
    return pc.utf8_normalize(pc.struct_field(signs, "sign").fill_null(""), "NFKC")


def to_floats(texts: pa.Array, decimal: str) -> NDArray[np.float64]:
    """Convert bare texts, all of which match `number_pattern(decimal)`."""
    digits = pc.replace_substring_regex(texts, f"[^-+0-9eE{decimal}]", "")
    return np.array(pc.replace_substring(digits, ",", ".").cast(pa.float64()))


def parsed(texts: pa.Array, decimal: str) -> NDArray[np.float64]:
    """Return each bare text's number with this decimal mark, or NaN if it has none."""
    numbers, readable = np.full(len(texts), np.nan), matches(texts, number_pattern(decimal))
    numbers[readable] = to_floats(texts.filter(readable), decimal)
    return numbers


def decimal_evidence(sample: pa.Table) -> str | None:
    """Return the decimal mark that the number columns of a sample agree on, if any."""
    marks = set()
    for column in sample.columns:
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            texts = bare(pc.utf8_trim_whitespace(column.combine_chunks()))
            point, comma = (matches(texts, number_pattern(mark)) for mark in ".,")
            if 2 * (point | comma).sum() > matches(texts, ".").sum():
                marks |= {"."} if (point & ~comma).any() else set()
                marks |= {","} if (comma & ~point).any() else set()
    return marks.pop() if len(marks) == 1 else None


def is_code(texts: pa.Array, codes: Sequence[str], decimal: str = ".") -> NDArray[np.bool_]:
    """Mark the texts that are one of the codes: in any case or, for numbers, by value."""
    words = pa.array([code.strip().lower() for code in codes], pa.string())
    found = np.asarray(pc.is_in(pc.utf8_lower(texts), words), dtype=np.bool_)
    if np.isfinite(wanted := values(words)).any():
        return found | np.isin(values(texts, decimal), wanted)
    return found


def values(texts: pa.Array, decimal: str = ".") -> NDArray[np.float64]:
    """Each text's number, else NaN. `decimal` settles those with two readings, and 007 is none."""
    plain = bare(texts)
    numbers, others = parsed(plain, decimal), parsed(plain, "," if decimal == "." else ".")
    numbers = np.where(np.isnan(numbers), others, numbers)
    return np.where(matches(plain, LEADING_ZERO), np.nan, numbers)


def mostly(some: NDArray[np.bool_], rows: NDArray[np.number]) -> bool:
    """By rows or by distinct texts: one word in most rows must not hide a column of numbers."""
    by_rows = 2 * rows[some].sum() >= rows.sum()
    return bool(some.any() and (by_rows or 2 * some.sum() > np.count_nonzero(rows)))


def amounts(texts: pa.Array) -> NDArray[np.bool_]:
    """Mark the texts that hold a number, such as "1120 EUR", if they are too many to be grades."""
    numbered = matches(texts, r"\d") & ~matches(texts, _BAND)
    digits = pc.replace_substring_regex(texts.filter(numbered), r"\D", "")
    return numbered & (len(digits.unique()) > _MAX_NUMBERED_LEVELS)


def is_scale(texts: pa.Array) -> bool:
    """Whether the texts are the few steps of a count with an open end, such as 0, 1, 2 and 3+."""
    open_end = matches(texts, r"^[<>≤≥]=? ?\d\d?$|^\d\d? ?(\+|or more)$")
    steps = open_end | matches(texts, r"^\d\d?$")
    return bool(open_end.any() and steps.all() and len(texts) <= _MAX_STEPS)


def outwards(low: float, high: float) -> tuple[float, float]:
    """Widen a range to round numbers, so that neither end is one person's value.

    An end moves by under a third of the width, and keeps at least its first digit, by which
    another unit is recognised. Rounding the result again changes nothing.
    """
    if not 1e-300 < high - low < 1e300:
        return low, high

    def rounded(end: float, way: str) -> float:
        exact = Decimal(repr(float(end)))
        place = min(exact.adjusted(), math.floor(math.log10((high - low) / 3)))
        return float(exact.scaleb(-place).to_integral_value(way).scaleb(place))

    ends = rounded(low, ROUND_FLOOR), rounded(high, ROUND_CEILING)
    return ends if ends == (low, high) else outwards(*ends)
