"""A progress bar that costs nothing until it is shown."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

# With verbose=None, the bar appears only after this long, so that quick calls print nothing.
_QUIET_SECONDS = 2.0

listener: ContextVar[Callable[[int, int], None]] = ContextVar("listener", default=lambda *_: None)
"""A callback that receives the units of work done and their total. Ctrl-C reaches only the main
thread of the client, so a fit on any other thread or worker is stopped by raising from here."""


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Watch(Protocol):
    def __call__(self, done: int, stage_total: int = 0, /) -> None:
        """Report the units of work done. The native code also gives its current stage's total."""


@contextmanager
def progress(verbose: bool | int | None, title: str, unit: str, total: int = 0) -> Iterator[Watch]:
    """Yield a callback that reports progress to `listener`, and to a bar if `verbose` allows
    one."""
    start = time.monotonic()
    bar: Any = None

    def watch(done: int, stage_total: int = 0) -> None:
        nonlocal bar, total
        total = stage_total or total
        listener.get()(done, total)
        if bar is None:
            is_due = time.monotonic() - start > _QUIET_SECONDS
            if not (verbose or (verbose is None and is_due and _is_interactive())):
                return
            from tqdm import tqdm

            bar = tqdm(desc=title, total=total, initial=done, unit=unit, leave=bool(verbose))
        if bar.total != total:
            bar.reset(total)
        bar.update(max(0, min(done, total) - bar.n))

    try:
        yield watch
        if verbose:
            watch(total)
    finally:
        if bar is not None:
            bar.close()
