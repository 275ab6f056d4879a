"""A result's verdict as data, and the summary laid out around it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fairfront.errors import Message, Note, Option, Wording, paragraphs, warnings_first
from fairfront.text import counted, printable, spelt_out

SHORT_TABLE = 8  # rows in a summary that is not verbose
# These notes are no warnings, but without them a verdict could be misread.
_ALWAYS_SAID = (
    "balance_out_of_reach",
    "change_unchecked",
    "coarse_frontier",
    "estimated_groups",
    "group_proxy",
    "loose_certificate",
    "notes_on_decisions",
    "own_score",
    "weighted_estimate",
)


@dataclass(frozen=True)
class Verdict:
    """The finding that a result's summary, its JSON and its page all give.

    Attributes
    ----------
    code : str
        Which finding it is. Unlike the wording, it stays the same between releases.
    figures : dict
        The numbers and names behind it.
    sentences : tuple of str
        The finding, and then its reason and its limits.
    """

    code: str
    figures: dict[str, Any]
    sentences: tuple[str, ...]

    def paragraph(self, wording: Wording) -> str:
        """The sentences together, with options named as one interface names them."""
        return " ".join(Message(sentence).worded(wording) for sentence in self.sentences)


def introduced(scope: str, finding: str, wording: Wording, verbose: bool) -> str:
    """Put whose data it is before a finding, unless a command has just said so itself."""
    return f"{scope} {finding}" if verbose or wording is str else finding


def text_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    verbose: bool = True,
    most: int = SHORT_TABLE,
) -> str:
    """Lay out text in columns: the first to the left, and the others to the right.

    Unless it is ``verbose``, only the first ``most`` rows are shown. Symbols are spelt out here,
    since doing so later would shift the columns.
    """
    cells = [[spelt_out(printable(cell)) for cell in row] for row in (header, *rows)]
    shown = cells if verbose else cells[: 1 + most]
    first, *widths = (max(map(len, column)) for column in zip(*shown, strict=True))
    padded = ([name.ljust(first), *map(str.rjust, others, widths)] for name, *others in shown)
    lines = ["  ".join(line).rstrip() for line in padded]
    if len(cells) > len(shown):
        lines.append(f"and {len(cells) - len(shown):,} more")
    return "\n".join(lines)


def summary(
    lines: Iterable[str],
    table: str,
    details: Iterable[str],
    notes: Iterable[Note],
    wording: Wording,
    verbose: bool,
) -> str:
    """Lay out the lines, the table and the warnings; if ``verbose``, the details and all notes."""
    every = warnings_first(notes)
    shown = [n for n in every if verbose or n.level == "warning" or n.code in _ALWAYS_SAID]
    parts = [paragraphs(lines, (), wording), table]
    end = [paragraphs(details if verbose else (), shown, wording)]
    if not verbose:
        how = "describe(verbose=True)" if wording is str else wording(Option("verbose", True))
        more = f" and {counted(len(every) - len(shown), 'note')}" if every != shown else ""
        end.append(f"{how} adds the method{more}.")
    return "\n\n".join(filter(None, [*parts, "\n".join(filter(None, end))]))
