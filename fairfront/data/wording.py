"""Pieces of messages about users' tables."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fairfront.errors import InputError
from fairfront.messages import listing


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


@contextmanager
def failing(problem: str, *kinds: type[Exception], remedy: str = "") -> Iterator[None]:
    """Report a library's errors of these kinds as bad input, with the library's own reason."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(f"{problem}: {reason.rstrip('.')}. {remedy}".rstrip()) from error
