"""What is particular to a page: safe names, typeset figures, and notes for a committee."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jinja2 import pass_context
from markupsafe import Markup, escape

from fairfront import text
from fairfront.errors import Message, Note, Option, flag_wording, warnings_first
from fairfront.metrics.gaps import SMALL_CELL, ZERO, gap_spec
from fairfront.text import counted, percent

# These reorder the text around them, so that one name could disguise the figures beside it.
_REORDERING = frozenset(map(chr, (*range(0x202A, 0x202F), *range(0x2066, 0x206A))))
_RIGHT_TO_LEFT = (
    r"[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)
_RIGHT_TO_LEFT_WORDS = re.compile(rf"{_RIGHT_TO_LEFT}(?:[ _\u200c\u200d-]*{_RIGHT_TO_LEFT})*")
_LONGEST_NAME = 44
_TYPED = r"--[a-z][a-z-]+|fairfront (?:solve|policy)"
# The spaces around an equals sign, and the one inside an interval.
_UNBROKEN = re.compile(r" (?== )|(?<= =) |(?<=\d,) (?=-?[\d.,]+\])")
_LONGEST_WORD = 20  # letters that a phone's table has room for

# What a link at the top calls a warning. Those that matter most come first.
_SUBJECTS = {
    "none_chosen": "no model is chosen",
    "reversal": "merit can count against people",
    "profit_to_loss": "a profit became a loss",
    "dropped_rows": "dropped rows",
    "group_among_features": "the group is an input",
    "protected_feature": "a protected trait is an input",
    **dict.fromkeys(["group_proxy", "proxy", "correction_columns"], "proxy for the group"),
    "near_lottery": "near a lottery",
    "incumbent_pays_more": "today’s decisions pay more",
    "costly_target": "a costly target",
    "missed_on_validation": "target missed",
    "validation_overlap": "validation rows were seen",
    "uncalibrated": "poor probabilities",
    "ratio_worsens": "a ratio gets worse",
    **dict.fromkeys(["small_groups", "small_cells"], "small groups"),
    "levelling_down": "levelling down",
    "approves_nearly_all": "many more approved",
    **dict.fromkeys(["squeezed", "unmoved_decisions"], "same people approved"),
    "extreme_outcomes": "extreme outcomes",
    "perfect_fit": "a perfect fit",
    "backwards": "scores run backwards",
    "max_norm_cv": "too few rows",
    "flat_scores": "nearly constant scores",
    "estimated_groups": "estimated groups",
    **dict.fromkeys(["extreme_coefficients", "capped_loss", "separated"], "extreme scores"),
    "unseen_values": "rare categories",
    "direction_varies": "direction unsure",
}
_PROXIES = ("group_among_features", "group_proxy", "proxy", "correction_columns")
_LINKED = 4  # warnings that the top of the page names


class Figure(NamedTuple):
    """A number as it is printed, and its interval, which is printed small beneath it."""

    value: str
    interval: str = ""


def _spelt_out(words: str) -> str:
    """Escape the characters that control the cursor or the direction of writing."""
    return "".join(
        ascii(c)[1:-1] if c in _REORDERING or unicodedata.category(c) == "Cc" else c for c in words
    )


def visible(value: Any) -> Any:
    """Plain text that cannot reorder its neighbours. Markup from our own macros is unchanged."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return _RIGHT_TO_LEFT_WORDS.sub("\u2068\\g<0>\u2069", _spelt_out(value))


def name(value: object) -> Markup:
    """A user's name for something, in its own direction of writing."""
    words = _spelt_out(str(value))
    long = any(len(word) > _LONGEST_WORD for word in words.split())
    return Markup('<bdi class="long">{}</bdi>' if long else "<bdi>{}</bdi>").format(words)


def short(value: object) -> str:
    """For the first screen, which must stay one screen. Long names tend to differ at their ends."""
    full = str(value)
    most = _LONGEST_NAME if " " in full else _LONGEST_NAME * 2 // 3  # one word cannot wrap
    return full if len(full) <= most else f"{full[: most // 2]}…{full[1 - most // 2 :]}"


def sentence(words: str, names: Iterable[object] = ()) -> Markup:
    """One of the library's sentences, with options set as code and these ``names`` shortened."""
    message = Message(words)
    valued = (part for part in message.parts if isinstance(part, Option) and part.value is not None)
    typed = "|".join([*(re.escape(escape(flag_wording(option))) for option in valued), _TYPED])
    words = message.worded(flag_wording)
    for each in sorted(map(str, names), key=len, reverse=True):
        words = words.replace(each, short(each))
    html = re.sub(rf"(?<!\S)({typed})", r"<code>\1</code>", str(escape(visible(words))))
    return Markup(_UNBROKEN.sub("&nbsp;", html))


@pass_context
def answer(page: Any, words: str) -> Markup:
    """A sentence for the first screen."""
    titles, groups = page["names"].titles, page["gaps"].counts.groups
    values = [value for g in groups for value in (g if isinstance(g, tuple) else [g])]
    models = getattr(page["result"], "names", ())
    return sentence(words, [*titles.groups, titles.outcome, *values, *models])


def number(value: float, spec: str) -> str:
    return text.typeset(text.number(value, spec))


def money(value: float) -> str:
    return text.typeset(text.money(value))


def gamma(value: float) -> str:
    """γ to four digits, without an exponent however small it is."""
    if not 0 < value < 1e-4:
        return number(value, ".4g")
    return np.format_float_positional(value, 4, fractional=False, trim="-")


def gap(value: float, unit: float = 1.0) -> str:
    """A gap in an outcome of this ``unit``, with more digits if it would print as 0."""
    if abs(value) <= ZERO * unit:
        return "0"
    return number(value, gap_spec(unit if abs(value) >= 5e-5 * unit else unit / 100))


def ranged(value: float, low: float, high: float, spec: str) -> Figure:
    """A figure with its interval."""
    if not math.isfinite(high - low):
        return Figure(number(value, spec), "no interval")
    return Figure(number(value, spec), f"{number(low, spec)} to {number(high, spec)}")


def interval(row: Any, column: str) -> tuple[float, float, float]:
    """A figure from the row of a table, with the ends of its interval."""
    return row[column], row[f"{column}_low"], row[f"{column}_high"]


def cell(row: Any, column: str, spec: str) -> Figure:
    """A figure from the row of a table, with its interval if the table has one."""
    if f"{column}_low" in row:
        return ranged(*interval(row, column), spec)
    return Figure(number(row[column], spec))


@dataclass(frozen=True)
class CostUnit:
    """Every cost is a share of ``whole``, unless that is too near 0 to have shares."""

    whole: float
    scale: float = 1.0

    @property
    def relative(self) -> bool:
        return self.whole > ZERO * self.scale

    def of(self, cost: float) -> float:
        return cost / self.whole if self.relative else cost

    def figure(self, cost: float, *ends: float) -> Figure:
        """A cost with its sign, and with an interval if that interval's ends are given."""
        sizes = [abs(self.of(value)) for value in (cost, *ends)]
        spec = "+z.2g" if not self.relative else "+z.2%" if max(sizes) >= 1e-3 else "+z.3%"
        # Two searches agree on one model's loss only to rounding.
        if all(size <= 1e-8 for size in sizes):
            return Figure("0")
        if not ends:
            return Figure(number(self.of(cost), spec))
        return ranged(self.of(cost), self.of(ends[0]), self.of(ends[1]), spec)

    def words(self, cost: float, what: str) -> str:
        """As in "0.20% more prediction error"."""
        size = self.figure(abs(cost)).value.lstrip("+")
        if size == "0":
            return f"no more {what}"
        size = "under 0.001%" if size == "0.000%" else size
        return f"{size} {'more' if cost > 0 else 'less'} {what}"


def at_most(bound: float) -> str:
    """Two digits, rounded up, so that the printed claim is never stronger than the proof."""
    if not 0 < bound < math.inf:
        return number(bound, "z.2g")
    digits = min(1 - math.floor(math.log10(bound)), 9)
    return f"{math.ceil(bound * 10**digits) / 10**digits:.{max(digits, 0)}f}"


# What a template may apply to a value, under each function's own name.
FILTERS = name, short, sentence, answer, number, money, gamma, gap, cell, at_most, counted, percent


def _uncounted(note: Note) -> Note:
    """The note on small cells without their sizes, which are counts by label."""
    if note.code != "small_cells":
        return note
    text = "There are under {rows} rows of {cells}. Such mean scores are noisy, and may not hold."
    cells = [cell for cell, _ in note.fields.get("cells", ())] or "some groups"
    plain = Note.warning(note.code, text, cells=cells, rows=SMALL_CELL)
    return plain.about(note.fields["about"]) if "about" in note.fields else plain


def listed(raised: Iterable[Note]) -> dict[str, Any]:
    """Sort the notes for the page, which quotes no cell.

    ``links`` gives the first warning on each subject its number. The ``proxies`` are among the
    warnings or the others too, but are worded in a section of their own.
    """
    rank = {code: k for k, code in enumerate(_SUBJECTS)}
    # Where the note on small cells is no warning, that on tiny groups has said it all.
    raised = [note for note in raised if (note.code, note.level) != ("small_cells", "information")]
    raised = [_uncounted(note.without_cells()) for note in raised]
    notes = warnings_first(sorted(raised, key=lambda note: rank.get(note.code, len(rank))))
    warnings = [note for note in notes if note.level == "warning"]
    links: dict[str, int] = {}
    for k, note in enumerate(warnings, 1):
        if note.code in _SUBJECTS:
            links.setdefault(_SUBJECTS[note.code], k)
    dropped = [n for n in notes if n.code == "dropped_rows" and "about" not in n.fields]
    return {
        "warnings": warnings,
        "links": list(links.items())[:_LINKED],
        "all_linked": len(links) <= _LINKED and all(note.code in _SUBJECTS for note in warnings),
        "others": [note for note in notes if note.level != "warning"],
        "proxies": [note for note in notes if note.code in _PROXIES],
        "dropped": dropped[0].fields.get("dropped") if dropped else None,
    }
