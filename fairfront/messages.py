"""Sentences as data, so that Python, the command line and the report can each word an option."""

import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

Level: TypeAlias = Literal["information", "warning"]


@dataclass(frozen=True)
class Option:
    """Something that the user passes or calls, by its name in Python, perhaps with a value."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}={self.value!r}"


Wording: TypeAlias = Callable[[Option], str]
Parts: TypeAlias = tuple[str | Option, ...]


def fill(template: str, fields: Mapping[str, Any]) -> Parts:
    """As ``str.format``, but options stay apart. A template without fields is plain text."""
    if not fields:
        return template.parts if isinstance(template, Message) else (template,)
    formatter, parts = string.Formatter(), list[str | Option]()
    for text, name, spec, conversion in formatter.parse(template):
        parts.append(text)
        if name is None:
            continue
        if isinstance(value := fields[name], Message):
            parts += value.parts
        elif isinstance(value, Option):
            parts.append(value)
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
        message = str.__new__(cls, prefix + "".join(map(str, parts)))
        message.parts, message.fields = parts, fields
        return message

    def worded(self, wording: Wording = str) -> str:
        return "".join(part if isinstance(part, str) else wording(part) for part in self.parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return str.__new__, (type(self), str(self)), vars(self)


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
        note = cls.of(parts, fields, "Warning: " * (level == "warning"))
        note.code, note.level = code, level
        return note
