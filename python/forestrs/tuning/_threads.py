"""Running a search's fits side by side, under one progress bar."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from threading import Event

from forestrs._core.progress import listener

_WATCH_SECONDS = 0.05


def run_all[T](
    tasks: Sequence[Callable[[int], T]], n_threads: int, watch: Callable[[int], None]
) -> list[T]:
    """Call each task with its share of the threads. An error or Ctrl-C stops them all."""
    n_workers, results = min(n_threads, len(tasks)), {}
    if n_workers == 1:
        for index, task in enumerate(tasks):
            watch(index)
            results[index] = task(n_threads)
        return list(results.values())
    stop, waiting = Event(), enumerate(tasks)
    running: dict[Future[T], int] = {}

    def check(done: int, total: int) -> None:
        if stop.is_set():
            raise KeyboardInterrupt

    with ThreadPoolExecutor(n_workers, "forestrs", listener.set, (check,)) as pool:
        try:
            while len(results) < len(tasks):
                for index, task in islice(waiting, 2 * n_workers - len(running)):
                    running[pool.submit(task, n_threads // n_workers)] = index
                for future in wait(running, _WATCH_SECONDS, FIRST_COMPLETED).done:
                    results[running.pop(future)] = future.result()
                watch(len(results))
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [results[index] for index in range(len(tasks))]
