"""Models and feature maps as ``{kind, params}``. Each owns its record."""

from functools import partial
from importlib import import_module
from typing import Any, ClassVar, TypeVar

from pydantic import ConfigDict, validate_call

from fairfront.errors import InputError
from fairfront.hypotheses import RECORDS

STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True)
T = TypeVar("T", bound="Recorded")
_KINDS: dict[str, type["Recorded"]] = {}


class UnknownKind(InputError):
    """A record's class is not defined in this process."""


class Recorded:
    """Defining a subclass with a ``kind`` is all that saving and loading it takes.

    ``from_params(context, **params)`` is a class method that undoes :meth:`params`. Its annotations
    are the record's schema, and it raises ``ValueError`` for values that do not fit together.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            register(cls, cls.kind, _KINDS, RECORDS)

    def params(self) -> dict[str, Any]:
        """Values that JSON can hold."""
        return {}

    def record(self) -> dict[str, Any]:
        if _KINDS.get(getattr(self, "kind", "")) is not type(self):
            # It would load as another class, and give other scores.
            raise InputError(
                f"Cannot save this {type(self).__name__}. Give its class its own kind."
            )
        return {"kind": self.kind, "params": self.params()}


def register(cls: type, name: str, known: dict[str, Any], built_in: dict[str, str]) -> None:
    if name in built_in and cls.__module__ != f"fairfront.hypotheses.{built_in[name]}":
        raise InputError(f"{cls.__name__} takes the built-in name {name!r}. Give it another.")
    known[name] = cls


def restore(base: type[T], context: object, kind: str, params: dict[str, Any]) -> T:
    if kind in RECORDS:
        import_module(f"fairfront.hypotheses.{RECORDS[kind]}")
    found: Any = _KINDS.get(kind)
    if found is None:
        raise UnknownKind(
            f"it holds a part of kind {kind!r}, which is not defined here. Import the module that "
            "defines it, or upgrade fairfront."
        )
    require(issubclass(found, base), f"a part of kind {kind!r} is out of place")
    part: T = validate_call(config=STRICT)(partial(found.from_params, context))(**params)
    return part


def require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
