"""A progress bar for long work."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from fairfront.data.rows import ON_PASS
from fairfront.errors import InputError
from fairfront.messages import Option

_QUIET_SECONDS = 1.5


@contextmanager
def counting(progress: object, total: int | None, unit: str) -> Iterator[Callable[[], object]]:
    """Give a function to call after each piece of work.

    ``None`` shows a bar on standard error only at a terminal, and only once the work has run long.
    """
    if progress not in (None, True, False):
        raise InputError(
            "{it} is unknown. Use True, False or None.", it=Option("progress", progress)
        )
    # While a spinner holds the terminal, rich puts a proxy in the place of standard error.
    free = sys.stderr and not hasattr(sys.stderr, "rich_proxied_file") and sys.stderr.isatty()
    wanted = free if progress is None else progress
    show_from, counts = time.monotonic() + (0 if progress else _QUIET_SECONDS), Counter[str]()
    with ExitStack() as stack:
        bar = cache(lambda: stack.enter_context(_bar(total)))

        def count(what: str) -> None:
            counts[what] += 1
            if wanted and time.monotonic() >= show_from:
                text = "fairfront: " + ", ".join(f"{n} {name}" for name, n in counts.items())
                bar().update(*bar().task_ids, completed=counts[unit], description=text)

        if wanted:
            stack.callback(ON_PASS.reset, ON_PASS.set(partial(count, "passes over the rows")))
        yield partial(count, unit)


def _bar(total: int | None) -> Any:
    from rich.console import Console
    from rich.progress import Progress

    # Its own console, and no stream redirected, so that bars in several threads do not collide.
    console = Console(stderr=True, force_terminal=True, force_jupyter=False)
    erase = console.is_interactive  # a dumb terminal gets only the last state
    bar = Progress(console=console, transient=erase, redirect_stdout=False, redirect_stderr=False)
    bar.add_task("fairfront", total=total)
    return bar
