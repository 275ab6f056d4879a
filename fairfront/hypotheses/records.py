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
            _KINDS[cls.kind] = cls

    def params(self) -> dict[str, Any]:
        """Values that JSON can hold."""
        return {}

    def record(self) -> dict[str, Any]:
        return {"kind": self.kind, "params": self.params()}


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
