"""How numbers, lists and groups are written, in every summary, message and page."""

import difflib
import math
from collections.abc import Iterable


def listing(values: Iterable[object], most: int = 6) -> str:
    """A short list for a message."""
    shown = [repr(value) for value in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def printable(text: str) -> str:
    """Show control characters, so that no name can move the cursor or start a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _brief(text: str) -> str:
    return text if len(text) <= 60 else text[:57] + "..."


def quoted(text: str) -> str:
    """Quote a user's text briefly, with control characters made visible."""
    return repr(_brief(text))


def listed(texts: Iterable[str], limit: int = 20) -> str:
    return listing(map(_brief, texts), limit)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or nothing if none is near."""
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(typed.casefold(), folded, n=1)
    return f" Did you mean {quoted(folded[nearest[0]])}?" if nearest else ""


def defined(value: float, spec: str) -> str:
    return "undefined" if math.isnan(value) else format(value, spec)
