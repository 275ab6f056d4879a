"""Passes over rows that are held in parts. Everything above this file sees only their results."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

T = TypeVar("T")
Part_co = TypeVar("Part_co", covariant=True)


class Rows(Protocol[Part_co]):
    """Parts of a table, wherever they live. Each ``map`` or ``fold`` is one pass."""

    in_memory: ClassVar[bool]

    def map(self, fn: Callable[[Part_co], T]) -> list[T]:
        """``fn`` of each part, in order."""

    def fold(self, fn: Callable[[Part_co], T], combine: Callable[[T, T], T]) -> T:
        """``fn`` of each part, combined in order. ``combine`` must be associative."""

    def derive(self, fn: Callable[[Part_co], T]) -> "Rows[T]":
        """New parts made from these, which stay where these are."""


@dataclass(frozen=True)
class LocalRows(Generic[Part_co]):
    """Parts held in this process."""

    parts: Sequence[Part_co]
    in_memory: ClassVar[bool] = True

    def map(self, fn: Callable[[Part_co], T]) -> list[T]:
        return [fn(part) for part in self.parts]

    def fold(self, fn: Callable[[Part_co], T], combine: Callable[[T, T], T]) -> T:
        return functools.reduce(combine, (fn(part) for part in self.parts))

    def derive(self, fn: Callable[[Part_co], T]) -> Rows[T]:
        return LocalRows(self.map(fn))


def add(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add two tuples of sums, term by term."""
    return tuple(x + y for x, y in zip(a, b, strict=True))
