"""Running a search's fits in parallel threads, under one progress bar."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from threading import Event

from forestrs._core.progress import listener

# How often the calling thread wakes to update the progress bar and notice Ctrl-C.
_POLL_SECONDS = 0.05
# Tasks are submitted gradually, but enough at a time that a worker always finds its next one.
_TASKS_PER_WORKER = 2


def run_all[T](
    tasks: Sequence[Callable[[int], T]], n_threads: int, watch: Callable[[int], None]
) -> list[T]:
    """Run the tasks, and return their results in order. Each is called with the number of threads
    that it may use. An error or Ctrl-C stops them all."""
    n_workers = min(n_threads, len(tasks))
    results = {}
    if n_workers == 1:
        for index, task in enumerate(tasks):
            watch(index)
            results[index] = task(n_threads)
        return list(results.values())
    stop = Event()
    waiting = enumerate(tasks)
    running: dict[Future[T], int] = {}

    def check(done: int, total: int) -> None:
        if stop.is_set():
            raise KeyboardInterrupt

    with ThreadPoolExecutor(
        n_workers, "forestrs", initializer=listener.set, initargs=(check,)
    ) as pool:
        try:
            while len(results) < len(tasks):
                for index, task in islice(waiting, _TASKS_PER_WORKER * n_workers - len(running)):
                    running[pool.submit(task, n_threads // n_workers)] = index
                for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    results[running.pop(future)] = future.result()
                watch(len(results))
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return [results[index] for index in range(len(tasks))]
