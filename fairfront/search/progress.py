"""A progress display for long work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from fairfront.errors import InputError

_QUIET_SECONDS = 1.5


@contextmanager
def counting(progress: object, total: int | None, unit: str) -> Iterator[Callable[[], object]]:
    """Give a function to call after each piece of work.

    ``None`` shows a bar on standard error only at a terminal, and only once the work has run long.
    """
    if progress not in (None, True, False):
        raise InputError(f"progress={progress!r} is unknown. Use True, False or None.")
    if progress is False:
        yield lambda: None
        return
    options = {"disable": False} if progress else {"disable": None, "delay": _QUIET_SECONDS}
    with tqdm(total=total, desc="fairfront", unit=f" {unit}", leave=False, **options) as bar:
        yield bar.update
