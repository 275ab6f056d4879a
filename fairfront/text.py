"""How numbers, lists and users' text are written, in every summary, message and page.

The command line imports this module before it knows what to run, so it must not import NumPy.
"""

import difflib
import math
import re
from collections.abc import Iterable

_LONGEST_TEXT = 60  # characters of a user's text that a message repeats
# Windows-1252, in which Windows writes redirected output, lacks these.
_SPELT = {"γ̂": "gamma-hat", "γ": "gamma", "η": "eta", "λ": "lambda", "∞": "inf"}
_SPELT |= {"−": "-", "≤": "<=", "≥": ">=", "→": "->"}
_SYMBOL = re.compile(r"γ̂|(?<!\w)[γηλ](?!\w)|[∞−≤≥→]")


def number(value: float, spec: str) -> str:
    """Format a number. NaN is "undefined", and an infinity takes no plus or percent sign."""
    if math.isnan(value):
        return "undefined"
    return format(value, spec) if math.isfinite(value) else str(value)


def percent(value: float) -> str:
    """Write a share with one decimal, as in "12.3%"."""
    return number(value, "z.1%")


def money(value: float) -> str:
    """Write an amount in whole units from 1,000 up, and with four digits below that."""
    return number(value, "z,.0f" if abs(value) >= 1000 else "z.4g")


def typeset(figure: str) -> str:
    """Give a formatted number the minus and infinity signs of print, for a page."""
    return figure.replace("-", "−").replace("inf", "∞")


def counted(count: float, noun: str, plural: str = "") -> str:
    """Write a rounded count with its noun, as in "1 row", "1,200 rows" or "3 people"."""
    if round(count) != 1:
        noun = plural or f"{noun}s"
    return f"{count:,.0f} {noun}"


def round_down(bound: float) -> float:
    """Round a positive bound down to three digits, so that no claim is stronger than its proof."""
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2)
    return float(f"{math.floor(bound / unit) * unit:.3g}")


def printable(text: str) -> str:
    """Show control characters, so that no name can move the cursor or start a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def spelt_out(text: str) -> str:
    """Spell out mathematical symbols, so that a summary can be printed on any system.

    A Greek letter within a word is the user's text, and stays.
    """
    return _SYMBOL.sub(lambda match: _SPELT[match[0]], text)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."


def quoted(text: str) -> str:
    """Quote a user's text briefly, with control characters made visible."""
    return repr(_shortened(text))


def listing(values: Iterable[object], most: int = 6) -> str:
    """List the first few values for a message, and count the rest."""
    shown = [repr(value) for value in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def listed(texts: Iterable[str], limit: int = 20) -> str:
    """List a user's texts, such as column names, each quoted briefly."""
    return listing(map(_shortened, texts), limit)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or nothing if none is near."""
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(typed.casefold(), folded, n=1)
    return f" Did you mean {quoted(folded[nearest[0]])}?" if nearest else ""
