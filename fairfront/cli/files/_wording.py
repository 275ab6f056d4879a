"""Pieces of messages."""

import difflib
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(text: str) -> str:
    """Quote a user's text briefly, with control characters made visible."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(texts: Sequence[str], limit: int = 20) -> str:
    shown = ", ".join(quoted(text) for text in texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"


def suggestion(typed: str, known: Sequence[str]) -> str:
    """Return a sentence that offers the nearest known name, or nothing if none is near."""
    folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(typed.casefold(), folded, n=1)
    return f" Did you mean {quoted(folded[nearest[0]])}?" if nearest else ""
