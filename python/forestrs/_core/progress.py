"""A progress bar that costs nothing until it is shown."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

_QUIET_SECONDS = 2.0

listener: ContextVar[Callable[[int, int], None]] = ContextVar("listener", default=lambda *_: None)
"""It is told the units done and their total. Ctrl-C reaches only a client's main thread, so a fit
anywhere else stops when this raises."""


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Watch(Protocol):
    def __call__(self, done: int, stage_total: int = 0, /) -> None:
        """Takes the units done. The native code also gives the total of its current stage."""


@contextmanager
def progress(verbose: bool | int | None, title: str, unit: str, total: int = 0) -> Iterator[Watch]:
    start = time.monotonic()
    bar: Any = None

    def watch(done: int, stage_total: int = 0) -> None:
        nonlocal bar, total
        total = stage_total or total
        listener.get()(done, total)
        if bar is None:
            is_due = time.monotonic() - start > _QUIET_SECONDS
            if not (verbose or (verbose is None and is_due and _is_watched())):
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
