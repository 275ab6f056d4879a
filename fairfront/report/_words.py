"""Numbers and names as a reader sees them."""

import math
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from fairfront.data.groups import label
from fairfront.measures.notions import ZERO, Gaps
from fairfront.messages import Note, Option, warnings_first
from fairfront.results.summaries import defined

# These reorder the text around them, so that one name could disguise the figures beside it.
_REORDERING = frozenset(map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A))))
# A committee calls no function and passes no argument.
_OPTIONS = {
    "X": "the table",
    "A": "the grouping",
    "y": "the outcome",
    "exclude": "a list of exclusions",
    "gamma": "γ",
    "max_norm": "a limit on the coefficients’ size",
    "solve_gamma_fair": "a new search",
    "tol": "tolerance",
}


class Figure(NamedTuple):
    value: str
    interval: str = ""


def visible(value: Any) -> Any:
    """Control characters in plain text, spelt out. Markup from our own macros passes unchanged."""
    if not isinstance(value, str) or hasattr(value, "__html__") or value.isprintable():
        return value
    return "".join(
        ascii(c)[1:-1] if c in _REORDERING or unicodedata.category(c) == "Cc" else c for c in value
    )


def plain(option: Option) -> str:
    name = _OPTIONS.get(option.name, option.name.replace("_", " "))
    if option.value is None:
        return name
    if option.name == "hypothesis":
        return f"a {option.value} model"
    return f"{option.value} {name}" if isinstance(option.value, str) else f"{name} = {option.value}"


def notes(found: Iterable[Note]) -> list[tuple[bool, str]]:
    """Whether each is a warning, and its sentence."""
    return [(note.level == "warning", note.worded(plain)) for note in warnings_first(found)]


def number(value: float, spec: str) -> str:
    text = str(value) if math.isinf(value) else defined(value, spec)
    return text.replace("-", "−").replace("inf", "∞")


def gamma(value: float) -> str:
    return number(value, ".4g")


def stops(*gammas: float) -> list[float]:
    """Stops that print alike would look like one stop with two answers, so the last is kept."""
    return sorted({gamma(value): value for value in gammas}.values())


def gap(value: float) -> str:
    if abs(value) <= ZERO:
        return "0"
    return number(value, ".4f" if abs(value) >= 5e-5 else ".6f")


def cost(value: float) -> str:
    if value == 0:
        return "0"
    return number(value, "+.6f" if 1e-5 <= abs(value) < 0.1 else "+.2g")


def ranged(value: float, low: float, high: float, spec: str) -> Figure:
    if not math.isfinite(high - low):
        return Figure(number(value, spec), "no interval")
    return Figure(number(value, spec), f"{number(low, spec)} to {number(high, spec)}")


def people(gaps: Gaps, stratum: tuple[int, ...]) -> str:
    if len(stratum) > 1:
        return "all people"
    kind = "positive" if stratum == (1,) else "negative"
    return f"people with the {kind} outcome (label {gaps.census.labels[stratum[0]]})"


def who(gaps: Gaps, means: Any, model: str) -> str:
    """The first sentence of a finding."""
    if abs(size := gaps.imbalance(means)) <= ZERO:
        return f"On these rows, {model} gives the groups the same average score."
    high, low = gaps.widest(means)
    return (
        f"Among {people(gaps, gaps.cell(low)[1])}, {model} scores “{label(gaps.cell(low)[0])}” "
        f"{gap(abs(size))} lower than “{label(gaps.cell(high)[0])}” on average"
        + ("." if gaps.single else ", its widest gap.")
    )


def gap_meaning(gaps: Gaps) -> str:
    among = " and, separately, among ".join(people(gaps, stratum) for stratum in gaps.strata)
    if not gaps.single:
        return f"The widest difference between two groups’ average scores, among {among}."
    high, low = (label(group) for group in gaps.census.groups[:: int(gaps.sign)])
    return f"The average score of “{high}” less that of “{low}”, among {among}."


def at_most(bound: float) -> str:
    """Two digits, rounded up, so that the printed claim is never stronger than the proof."""
    if not 0 < bound < math.inf:
        return number(bound, "z.2g")
    digits = min(1 - math.floor(math.log10(bound)), 9)
    return f"{math.ceil(bound * 10**digits) / 10**digits:.{max(digits, 0)}f}"
