"""Which texts are one value, and which stand for none, in a file and in a data frame alike."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

# The words for a missing value, in lower case: in any column, in a label or group, in a number.
MISSING = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
# In a text feature these can be answers in their own right, so they stay levels there.
MISSING_VALUE = MISSING | {"?"}
MISSING_NUMBER = MISSING_VALUE | {"-", "–", "—", ".", "none", "n.a."}

_INVISIBLE = dict.fromkeys([0x200B, 0xFEFF])
# "1.0" is 1 and "yes." is yes, but "1.000" may be a thousand.
_IDLE_ENDING = re.compile(r"^(-?\d+)[.,](?:00?|0{4,})$|(?<=[^\W\d_])\.$")


def tidy(text: str) -> str:
    """Remove differences that a reader cannot see."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def fold(text: str) -> str:
    """Return the key that all spellings of one name or value share."""
    key = tidy(unicodedata.normalize("NFKC", text)).casefold()
    return _IDLE_ENDING.sub(r"\1", key)


def words(name: str) -> str:
    """The English words of a name such as "isHighRisk" or "past_due", in lower case."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()


def merged_levels(spellings: Sequence[str], counts: Iterable[int]) -> list[str]:
    """Return, for each spelling, the commonest spelling of the same value.

    Ties go to the first in code-point order, so the order of the rows does not matter.
    """
    totals: Counter[str] = Counter()
    for spelling, count in zip(spellings, counts, strict=True):
        totals[tidy(spelling)] += count
    ranked = sorted(totals, key=lambda spelling: (-totals[spelling], spelling))
    chosen = {fold(spelling): spelling for spelling in reversed(ranked)}
    return [chosen[fold(spelling)] for spelling in spellings]


def known_levels(spellings: Sequence[str], known: Sequence[Hashable]) -> list[Hashable | None]:
    """Return, for each spelling, the known level that it stands for, or `None`."""
    # A model from an earlier release may tell "a" from "A", so an exact match comes first.
    exact = {str(level): level for level in known}
    folded = {fold(str(level)): level for level in reversed(known)}
    return [exact.get(spelling, folded.get(fold(spelling))) for spelling in spellings]
