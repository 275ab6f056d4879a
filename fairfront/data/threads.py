"""Spend the cores on whole parts of the rows, not inside small matrix products.

NumPy and SciPy each bring a BLAS thread pool. On column-sized matrices the two wait on each other,
which made a solve twice as slow as with one thread.
"""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
Item = TypeVar("Item")


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _Cores:
    """BLAS limits are process-wide: the first job in sets them, the last out restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs = 0
        self._limit: Any = None
        self.count = 1

    @contextmanager
    def borrow(self) -> Iterator[None]:
        with self._lock:
            if not self._jobs:
                # The user's own limit on BLAS, such as OMP_NUM_THREADS, limits us too.
                # The largest pool counts, since some solvers bring a BLAS without threads.
                self.count = max((pool["num_threads"] for pool in _blas().info()), default=1)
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


def each(fn: Callable[[Item], T], items: Iterable[Item], count: int) -> Iterator[T]:
    """``map`` in order: in threads within :func:`threads_over_parts`, otherwise in this one."""
    if min(_CORES.count, count) < 2:
        yield from map(fn, items)
        return
    with ThreadPoolExecutor(_CORES.count) as pool:
        yield from pool.map(fn, items)
