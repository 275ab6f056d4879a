"""Errors and notes. Both are data, so that each interface can name an option in its own way.

A message is made from a template and fields, and keeps its :class:`Option` parts apart from its
text. Python then says ``max_gap=0.01`` where the command line says ``--max-gap 0.01``.
"""

import math
import shlex
import string
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeAlias

from fairfront.text import counted, listing, printable, spelt_out

Level: TypeAlias = Literal["information", "warning"]
_PREFIXES = {"information": "", "warning": "Warning: "}
# What commands and pages call the library's options. Any other is the flag of its own name.
_FLAGS = {
    "X": "the table",
    "A": "the group column",
    "y": "the label",
    "Attributes": "--attribute",
    "coef_bounds": "--min-coef or --max-coef",
    "hypothesis": "--class",
    "limits": "--limit",
    "n_points": "--points",
    "notes": "--json",
    "pos_label": "--positive",
    "sample_weight": "--weight",
    "scores": "--score",
    "solve_gamma_fair": "fairfront solve",
    "solve_policy": "fairfront policy",
    "the class's exclude": "--not-for-gap",
}


@dataclass(frozen=True)
class Option:
    """Something that the user passes or calls, by its name in Python, perhaps with a value."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


class Hint(Option):
    """Advice that only a Python programmer can follow. Other wordings leave it out."""


# How one interface names an option. ``str`` is Python's own wording.
Wording: TypeAlias = Callable[[Option], str]
Parts: TypeAlias = tuple[str | Option, ...]


def flag_wording(option: Option) -> str:
    """Write one of the library's options as the user would type it in a command."""
    if option == Option("outcome", "continuous"):
        return "--continuous"
    name = _FLAGS.get(option.name, "--" + option.name.lower().replace("_", "-"))
    if option.value is None or option.value is True:
        return name
    return f"{name} {shlex.quote(str(option.value))}"


def fill(template: str, fields: Mapping[str, Any]) -> Parts:
    """As ``str.format``, but options stay apart. A template without fields is plain text.

    A name that is not among the fields is the option of that name. A list is shown by
    :func:`listing`, with the format as its limit.
    """
    if not fields:
        return template.parts if isinstance(template, Message) else (template,)
    formatter, parts = string.Formatter(), list[str | Option]()
    for text, name, spec, conversion in formatter.parse(template):
        parts.append(text)
        if name is None:
            continue
        if isinstance(value := fields.get(name, Option(name)), Message):
            parts += value.parts
        elif isinstance(value, Option):
            parts.append(value)
        elif isinstance(value, list):
            parts.append(listing(value, int(spec or 6)))
        else:
            parts.append(format(formatter.convert_field(value, conversion), spec or ""))
    return tuple(part for part in parts if part)


class Message(str):
    """Text in Python's wording that can be worded again. Users' text belongs in the fields."""

    parts: Parts
    fields: dict[str, Any]

    def __new__(cls, template: str = "", /, **fields: Any) -> Self:
        return cls.of(fill(template, fields), fields)

    @classmethod
    def of(cls, parts: Parts, fields: dict[str, Any], prefix: str = "") -> Self:
        """Make a message from parts that are already filled in. Only its text gets the prefix."""
        message = str.__new__(cls, prefix + "".join(map(str, parts)))
        message.parts, message.fields = parts, fields
        return message

    def worded(self, wording: Wording = str) -> str:
        """The sentence, without a warning's prefix. ``str`` is Python's own wording."""
        text = ""
        for part in self.parts:
            if isinstance(part, str) or wording is str:
                text += str(part)
            elif not isinstance(part, Hint):
                words = wording(part)
                text += words if text and text[-2:] != ". " else words[:1].upper() + words[1:]
        return text

    def __dir__(self) -> list[str]:
        """To users it is a string with data. The other attributes serve the library."""
        public = {*dir(str), "code", "level", "fields"}
        return [name for name in super().__dir__() if name in public]

    def __reduce__(self) -> tuple[Any, ...]:
        return str.__new__, (type(self), str(self)), vars(self)


class _Quotation(str):
    """The part of a note that quotes cells, with the ``names`` of the fields that hold them."""

    names: tuple[str, ...]


class Note(Message):
    """Something to know about a result. As text, a warning begins with "Warning: ".

    Attributes
    ----------
    code : str
        What kind of note it is. Unlike the wording, it stays the same between releases.
    level : "information" or "warning"
    fields : dict
        The names and figures that the sentence holds.
    """

    code: str
    level: Level

    def __new__(cls, code: str, template: str, /, **fields: Any) -> Self:
        return cls.make(code, "information", fill(template, fields), fields)

    @classmethod
    def warning(cls, code: str, template: str, /, **fields: Any) -> Self:
        return cls.make(code, "warning", fill(template, fields), fields)

    @classmethod
    def make(cls, code: str, level: Level, parts: Parts, fields: dict[str, Any]) -> Self:
        """Make a note from parts that are already filled in, as when a file is loaded."""
        data = {name: _datum(v) for name, v in fields.items() if not isinstance(v, Option)}
        note = cls.of(parts, data, _PREFIXES[level])
        note.code, note.level = code, level
        return note

    def about(self, subject: str) -> Self:
        """The same note, headed by what it is about, such as "Held out"."""
        about = ", ".join([subject, *filter(None, [self.fields.get("about")])])
        parts = (f"{subject}: ", *self.parts)
        return self.make(self.code, self.level, parts, self.fields | {"about": about})

    def quoting(self, template: str, /, **cells: Any) -> Self:
        """The same note, followed by a sentence whose fields quote the user's cells."""
        quotation = _Quotation(f" {Message(template, **cells)}")
        quotation.names = tuple(cells)
        return self.make(self.code, self.level, (*self.parts, quotation), self.fields | cells)

    def without_cells(self) -> Self:
        """The note without what :meth:`quoting` added, for a page or a file that others read."""
        quoted = {name for p in self.parts if isinstance(p, _Quotation) for name in p.names}
        parts = tuple(part for part in self.parts if not isinstance(part, _Quotation))
        fields = {name: value for name, value in self.fields.items() if name not in quoted}
        return self.make(self.code, self.level, parts, fields)

    def text(self, wording: Wording) -> str:
        """The sentence in this wording, with a warning's prefix."""
        return _PREFIXES[self.level] + self.worded(wording)


def warnings_first(notes: Iterable[Note]) -> list[Note]:
    """The notes without repeats, and with the warnings before the others."""
    once: dict[str, Note] = {}
    for note in sorted(notes, key=lambda note: note.level != "warning"):
        once.setdefault(note.worded(), note)
    return list(once.values())


def _datum(value: Any) -> Any:
    """A field's value in JSON's types, so that a note can be saved."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_datum(item) for item in value]
    return value if isinstance(value, int | float | None) else str(value)


class FairfrontError(Exception):
    """Base class of every error that fairfront raises on purpose."""

    def __init__(self, template: Any = "", /, *more: object, **fields: Any) -> None:
        self.message = Message(template if isinstance(template, str) else str(template), **fields)
        super().__init__(self.message, *more)


class InputError(FairfrontError, ValueError):
    """An argument cannot be used. The message names it, the place and the remedy."""


class InfeasibleError(FairfrontError):
    """No model meets the constraints: the hypothesis class is empty."""


class SolverError(FairfrontError):
    """No solver reached an answer that passed the accuracy checks."""


class UnseenValuesWarning(UserWarning):
    """New rows hold values that training did not see."""


def unusable(name: str, value: object, remedy: str) -> InputError:
    """The error for an option whose value cannot be used."""
    # An option without a value is its bare name, and only Python can pass None.
    option = f"{name}=None" if value is None else Option(name, value)
    return InputError("{option} is not usable. {remedy}", option=option, remedy=remedy)


def read_number(name: str, value: object, remedy: str, most: float = math.inf) -> float:
    """Check that an option is a number from 0 to ``most``, and return it as a float."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise unusable(name, value, remedy)
    return float(value)


def check_whole(name: str, value: object, remedy: str, least: int, most: float = math.inf) -> None:
    """Refuse an option that is not a whole number from ``least`` to ``most``."""
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        raise unusable(name, value, remedy)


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


def paragraphs(
    lines: Iterable[str],
    notes: Iterable[Note] = (),
    wording: Wording = str,
    most: int | None = None,
) -> str:
    """Lay out a summary: the wrapped lines, then the warnings, then the other notes.

    At most ``most`` notes are shown. Control characters are made visible. In Python's wording
    symbols are spelt out, since ``print`` fails on what its stream cannot encode.
    """
    ordered = warnings_first(notes)
    every = [Message(line).worded(wording) for line in lines]
    if count := sum(note.level == "warning" for note in ordered):
        every.append(f"{counted(count, 'warning')}:")
    every += [(_PREFIXES[n.level] or "Note: ") + n.worded(wording) for n in ordered[:most]]
    if most is not None and len(ordered) > most:
        every.append(Message("{notes} has the other {n:,}.", n=len(ordered) - most).worded(wording))
    if wording is str:
        every = list(map(spelt_out, every))
    return "\n".join(textwrap.fill(printable(line), 100, subsequent_indent="  ") for line in every)
