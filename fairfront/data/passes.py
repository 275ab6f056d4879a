"""Passes over rows that are held in parts, and the threads, progress bar and storage of a job.

All work on the rows is written as a function of one part and a way to combine the results. The same
code then runs in memory (:class:`LocalRows`) and on Dask (:mod:`fairfront.data.dask_rows`).
"""

import io
import os
import pickle
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from fairfront.data.containers import take
from fairfront.errors import InputError, Option

T = TypeVar("T")
Part_co = TypeVar("Part_co", covariant=True)

Piece = tuple[int, dict[str, Any]]  # the first row's position, and each input's rows from there

# Long enough to hide Python's overhead, short enough for a pass's vectors to stay in the cache.
PART_ROWS = 65_536
# A job that ends sooner than this shows no progress bar, unless one was asked for.
_QUIET_SECONDS = 1.5


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _usable_cores() -> int:
    """How many threads to use. The user's own limit on BLAS, such as OMP_NUM_THREADS, binds us."""
    # Some solvers bring a BLAS without threads, which says nothing of the machine.
    if pools := [pool for pool in _blas().info() if pool.get("threading_layer") != "disabled"]:
        return int(max(pool["num_threads"] for pool in pools))
    # threadpoolctl cannot see Apple's Accelerate.
    limits = (os.environ.get(name, "") for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"))
    return next((int(limit) for limit in limits if limit.isdecimal()), 0) or os.cpu_count() or 1


class _Cores:
    """Takes the cores from BLAS while jobs run, to spend them on whole parts of the rows.

    NumPy and SciPy each bring a BLAS thread pool. On small matrices the two wait on each other,
    which makes a solve twice as slow as with one thread. Their limits are process-wide, so the
    first job in sets them and the last one out restores them.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs = 0
        self._limit: Any = None
        self.count = 1

    @contextmanager
    def borrow(self) -> Iterator[None]:
        with self._lock:
            if not self._jobs:
                self.count = _usable_cores()
                self._limit = _blas().limit(limits=1)
            self._jobs += 1
        try:
            yield
        finally:
            with self._lock:
                self._jobs -= 1
                if not self._jobs:
                    self._limit.restore_original_limits()
                    self.count = 1


_CORES = _Cores()
threads_over_parts = _CORES.borrow


def each(fn: Callable[[Any], T], items: Iterable[Any], count: int) -> Iterator[T]:
    """Map ``fn`` over ``count`` items in order, using threads within ``threads_over_parts``."""
    if min(_CORES.count, count) < 2:
        yield from map(fn, items)
        return
    with ThreadPoolExecutor(_CORES.count) as pool:
        yield from pool.map(fn, items)


class Rows(Protocol[Part_co]):
    """Parts of a table, wherever they live. Each ``map`` or ``fold`` is one pass."""

    in_memory: ClassVar[bool]

    def map(self, fn: Callable[[Part_co], T]) -> list[T]:
        """``fn`` of each part, in order."""
        return self.fold(lambda part: [fn(part)], list.__add__)

    def fold(self, fn: Callable[[Part_co], T], combine: Callable[[T, T], T]) -> T:
        """``fn`` of each part, combined in order. ``combine`` must be associative."""

    def derive(self, fn: Callable[[Part_co], T]) -> "Rows[T]":
        """New parts made from these, which stay where these are."""

    def stored(self) -> "Rows[Part_co]":
        """The same parts, made once for the rest of the job and not again in each pass."""
        return self


class LocalRows(Rows[Part_co]):
    """Parts held in this process."""

    in_memory = True

    def __init__(self, parts: Sequence[Part_co]) -> None:
        self.parts = parts

    def fold(self, fn: Callable[[Part_co], T], combine: Callable[[T, T], T]) -> T:
        return reduce(combine, each(fn, self.parts, len(self.parts)))

    def derive(self, fn: Callable[[Part_co], T]) -> Rows[T]:
        return LocalRows(self.map(fn))


def add(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add two tuples of sums, term by term."""
    return tuple(x + y for x, y in zip(a, b, strict=True))


def pieces(start: int, inputs: dict[str, Any]) -> Iterator[Piece]:
    """Cut inputs whose first row is row ``start`` into pieces of ``PART_ROWS`` rows at most."""
    n = inputs["X"].shape[0]
    for first in range(0, max(n, 1), PART_ROWS):
        rows = slice(first, first + PART_ROWS)
        part = {k: take(v, rows) for k, v in inputs.items()} if n > PART_ROWS else inputs
        yield start + first, part


class _Packer(pickle.Pickler):
    """Writes an array of zeros and ones in an eighth of the room."""

    def reducer_override(self, value: Any) -> Any:
        floats = isinstance(value, np.ndarray) and value.dtype == np.float64
        if floats and np.array_equal(value, flags := value != 0):
            return np.ndarray.astype, (flags, np.float64)
        return NotImplemented


def to_bytes(part: object) -> bytes:
    """Serialise a part for temporary storage. :func:`from_bytes` reads it back."""
    _Packer(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(part)
    return stream.getvalue()


def from_bytes(joined: bytes) -> Iterator[Any]:
    """The parts whose bytes this same job joined. No user's file is ever read this way."""
    stream = io.BytesIO(joined)
    while stream.tell() < len(joined):
        yield pickle.load(stream)


@dataclass(frozen=True)
class Job:
    """What one call of the library lends to its work: a progress bar, and temporary storage.

    ``tick`` is called after each piece of work, and ``on_pass`` after each slow pass over the rows.
    ``cleanup`` is closed when the call ends. Without it, ``Rows.stored`` stores nothing.
    """

    tick: Callable[[], object] = lambda: None
    on_pass: Callable[[], object] = lambda: None
    cleanup: ExitStack | None = None


@contextmanager
def running(progress: object, total: int | None = None, unit: str = "points") -> Iterator[Job]:
    """Run a job, with threads over the parts of its rows, and a bar that counts its ``unit``.

    A ``progress`` of None shows the bar only at a terminal, and only once the work has run long.
    """
    if progress not in (None, True, False):
        option = Option("progress", progress)
        raise InputError("{option} is unknown. Use True, False or None.", option=option)
    # While a spinner holds the terminal, rich puts a proxy in the place of standard error.
    terminal = sys.stderr and not hasattr(sys.stderr, "rich_proxied_file") and sys.stderr.isatty()
    wanted = terminal if progress is None else progress
    show_from, counts = time.monotonic() + (0 if progress else _QUIET_SECONDS), Counter[str]()
    with ExitStack() as stack, threads_over_parts():
        bar, lock = cache(lambda: stack.enter_context(_bar(total))), threading.Lock()

        def count(what: str) -> None:
            with lock:  # learners report from several threads
                counts[what] += 1
                if wanted and time.monotonic() >= show_from:
                    text = "fairfront: " + ", ".join(f"{n} {name}" for name, n in counts.items())
                    bar().update(*bar().task_ids, completed=counts[unit], description=text)

        yield Job(partial(count, unit), partial(count, "passes over the rows"), stack)


def _bar(total: int | None) -> Any:
    """Make a progress bar. rich is imported only here, because most jobs show none."""
    from rich.console import Console
    from rich.progress import Progress

    # Its own console, and no stream redirected, so that bars in several threads do not collide.
    console = Console(stderr=True, force_terminal=True, force_jupyter=False)
    erase = console.is_interactive  # a dumb terminal gets only the last state
    bar = Progress(console=console, transient=erase, redirect_stdout=False, redirect_stderr=False)
    bar.add_task("fairfront", total=total)
    return bar
