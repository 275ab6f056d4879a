"""Passes over rows that are held in parts. Everything above this file sees only their results."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol, TypeVar

from fairfront.data.threads import each

T = TypeVar("T")
Part_co = TypeVar("Part_co", covariant=True)

# Long enough to hide Python's overhead, short enough for a pass's vectors to stay in the cache.
PART_ROWS = 65_536

# Called after each pass over rows that are not in memory, to show progress.
ON_PASS: ContextVar[Callable[[], object] | None] = ContextVar("on_pass", default=None)


def report_pass() -> None:
    if (listener := ON_PASS.get()) is not None:
        listener()


class Rows(Protocol[Part_co]):
    """Parts of a table, wherever they live. Each ``map`` or ``fold`` is one pass."""

    in_memory: ClassVar[bool]

    def map(self, fn: Callable[[Part_co], T]) -> list[T]:
        """``fn`` of each part, in order."""

    def fold(self, fn: Callable[[Part_co], T], combine: Callable[[T, T], T]) -> T:
        """``fn`` of each part, combined in order. ``combine`` must be associative."""

    def derive(self, fn: Callable[[Part_co], T]) -> "Rows[T]":
        """New parts made from these, which stay where these are."""

    def stored(self) -> "Rows[Part_co]":
        """The same parts, made once for the rest of the job and not again in each pass."""


class LocalRows(Rows[Part_co]):
    """Parts held in this process."""

    in_memory = True

    def __init__(self, parts: Sequence[Part_co]) -> None:
        self.parts = parts

    def map(self, fn: Callable[[Part_co], T]) -> list[T]:
        return list(each(fn, self.parts, len(self.parts)))

    def fold(self, fn: Callable[[Part_co], T], combine: Callable[[T, T], T]) -> T:
        return functools.reduce(combine, each(fn, self.parts, len(self.parts)))

    def derive(self, fn: Callable[[Part_co], T]) -> Rows[T]:
        return LocalRows(self.map(fn))

    def stored(self) -> Rows[Part_co]:
        return self


def add(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add two tuples of sums, term by term."""
    return tuple(x + y for x, y in zip(a, b, strict=True))


def summed(tables: Iterable[Rows[Any]], fn: Callable[[Any], T]) -> T:
    """The sum of ``fn`` over the parts of all these tables."""
    totals: list[T] = [rows.fold(fn, operator.add) for rows in tables]
    return functools.reduce(operator.add, totals)
