"""How the parts of a model are saved, and checked when they are read back.

Maps and models are saved as ``{kind, params}`` by :class:`Recorded`, and made again by
:func:`restore`. A :class:`Record` is its own saved form.
"""

import base64
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
import pydantic

from fairfront.errors import InputError

STRICT = pydantic.ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, frozen=True)
T = TypeVar("T", bound="Recorded")
_KINDS: dict[str, type["Recorded"]] = {}


class Record(pydantic.BaseModel):
    """The schema of a part of a saved file. It refuses unknown keys and converts no type."""

    model_config = STRICT


def saved_as_list() -> Any:
    """Annotate an array of a :class:`Record` that a file holds as a flat list of numbers."""
    return _array_field(list[float], np.array, lambda values: values.ravel().tolist())


def saved_as_base64(dtype: str, *shape: int) -> Any:
    """Annotate an array that a file holds as its bytes, at a third of the size of its digits."""

    def read(text: str) -> Any:
        values = np.frombuffer(base64.b64decode(text, validate=True), dtype).reshape(shape)
        require(np.isfinite(values).all(), "a value is not finite")
        return values.astype(float if values.dtype.kind == "f" else np.intp)

    return _array_field(str, read, lambda v: base64.b64encode(v.astype(dtype).tobytes()).decode())


def _array_field(saved: Any, read: Callable[[Any], Any], write: Callable[[Any], Any]) -> Any:
    """A field that takes an array as it is, and otherwise reads one from a ``saved`` value."""

    def validate(value: Any, checked: Callable[[Any], Any]) -> Any:
        return value if isinstance(value, np.ndarray) else read(checked(value))

    field = Annotated[saved, pydantic.WrapValidator(validate), pydantic.PlainSerializer(write)]
    return pydantic.GetPydanticSchema(lambda _, handler: handler.generate_schema(field))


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
            holder = _KINDS.get(cls.kind, cls).__module__
            if holder.startswith("fairfront.") and holder != cls.__module__:
                raise name_taken(cls, cls.kind)
            _KINDS[cls.kind] = cls

    def params(self) -> dict[str, Any]:
        """Values that JSON can hold."""
        return {}

    def record(self) -> dict[str, Any]:
        """The object as a saved file holds it."""
        if _KINDS.get(getattr(self, "kind", "")) is not type(self):
            # It would load as another class, and give other scores.
            raise InputError(
                f"Cannot save this {type(self).__name__}. Give its class its own kind."
            )
        return {"kind": self.kind, "params": self.params()}


def name_taken(cls: type, name: str) -> InputError:
    """The error for a plug-in that would be saved under a built-in name, and load as another."""
    return InputError(f"{cls.__name__} takes the built-in name {name!r}. Give it another.")


def restore(base: type[T], context: object, kind: str, params: dict[str, Any]) -> T:
    """Make a saved object again, and check that it is a ``base``.

    ``context`` is the first argument of its ``from_params``: an encoder for a feature map, and
    :class:`Inputs` for a model.
    """
    cls: Any = _KINDS.get(kind)
    if cls is None:
        raise UnknownKind(
            f"it holds a part of kind {kind!r}, which is not defined here. Import the module that "
            "defines it, or upgrade fairfront."
        )
    require(issubclass(cls, base), f"a part of kind {kind!r} is out of place")
    part: T = pydantic.validate_call(config=STRICT)(partial(cls.from_params, context))(**params)
    return part


def require(holds: object, problem: str) -> None:
    """Refuse saved values that do not fit together. ``load`` reports them as damage."""
    if not holds:
        raise ValueError(problem)
