"""Parts that are costly to make, as bytes that outlast a pass but not the job."""

import io
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

# What to undo when the job ends. Outside a job nothing is stored.
CLEAN_UP: ContextVar[ExitStack | None] = ContextVar("clean_up", default=None)


@contextmanager
def storing() -> Iterator[None]:
    """Let ``Rows.stored`` keep parts until the block ends, however it ends."""
    with ExitStack() as stack:
        stack.callback(CLEAN_UP.reset, CLEAN_UP.set(stack))
        yield


class _Packer(pickle.Pickler):
    """Writes an array of zeros and ones in an eighth of the room."""

    def reducer_override(self, value: Any) -> Any:
        floats = isinstance(value, np.ndarray) and value.dtype == np.float64
        if floats and np.array_equal(value, flags := value != 0):
            return np.ndarray.astype, (flags, np.float64)
        return NotImplemented


def to_bytes(part: object) -> bytes:
    _Packer(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(part)
    return stream.getvalue()


def from_bytes(joined: bytes) -> Iterator[Any]:
    """The parts whose bytes this same job joined. No user's file is ever read this way."""
    stream = io.BytesIO(joined)
    while stream.tell() < len(joined):
        yield pickle.load(stream)
