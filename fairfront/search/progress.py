"""A progress display for long work."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from fairfront.data.rows import ON_PASS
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
    with tqdm(
        total=total, desc="fairfront", unit=f" {unit}", leave=False, miniters=0, **options
    ) as bar:
        passes = itertools.count(1)

        def show_pass() -> None:
            bar.set_postfix_str(f"{next(passes)} passes over the rows", refresh=False)
            bar.update(0)

        token = ON_PASS.set(show_pass)
        try:
            yield bar.update
        finally:
            ON_PASS.reset(token)
