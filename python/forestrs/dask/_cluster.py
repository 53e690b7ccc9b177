"""Running tasks so that the client sees their progress, and Ctrl-C or an error stops them all."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

import distributed

from .._progress import listener

_WATCH_SECONDS = 0.1
_MOST_SECONDS_FOR_A_WORKER = 600

all_threads = Lock()
"""Held by a task that uses all of its worker's threads."""


def workers_of(client: Any) -> dict[str, Any]:
    """Each running worker's `nthreads` and `memory_limit`, by address. It waits for one."""
    end, demand = time.monotonic() + _MOST_SECONDS_FOR_A_WORKER, None
    while not (running := running_workers(client)):
        if time.monotonic() > end:
            raise RuntimeError(
                f"the cluster had no running worker for {_MOST_SECONDS_FOR_A_WORKER} s; start one, "
                "or free the memory of those that are paused"
            )
        # An adaptive cluster starts workers only while some task waits.
        demand = demand or client.submit(int, pure=False)
        time.sleep(_WATCH_SECONDS)
    return running


def running_workers(client: Any) -> dict[str, Any]:
    """A worker that is paused for lack of memory starts no task, so it is left out."""
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return {at: workers[at] for at in sorted(workers) if workers[at]["status"] == "running"}


def send(client: Any, value: Any) -> Any:
    """A future of `value`. The scheduler keeps a copy, so it outlives any worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_Box(value).open, pure=False)


class _Box:
    """Hides a value from Dask, which would search it for futures."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def open(self) -> Any:
        return self._value


def finish(
    client: Any, futures: Sequence[Any], watch: Callable[[int], None] = lambda n_done: None
) -> None:
    """Wait for all futures. At the first error or Ctrl-C, cancel the rest and raise."""
    try:
        waiting = list(futures)
        while waiting:
            with suppress(TimeoutError, distributed.CancelledError), client.as_current():
                distributed.wait(waiting[:100], _WATCH_SECONDS, "FIRST_COMPLETED")
            for future in waiting:
                if future.status in ("error", "cancelled"):
                    future.result()
            waiting = [future for future in waiting if future.status != "finished"]
            watch(len(futures) - len(waiting))
    except BaseException:
        client.cancel(list(futures))
        raise


def collect(
    client: Any, futures: Sequence[Any], watch: Callable[[int], None] = lambda n_done: None
) -> list[Any]:
    finish(client, futures, watch)
    return list(client.gather(list(futures)))


@contextmanager
def in_task(also: Callable[[int, int], None] = lambda *_: None) -> Iterator[Callable[[], None]]:
    """Has any fit in this task stop once the task is cancelled. Yields the check that raises."""
    worker, key = distributed.get_worker(), distributed.worker.thread_state.key

    def check() -> None:
        task = worker.state.tasks.get(key)
        if task is None or task.state == "cancelled" or worker.status.name.startswith("clos"):
            raise RuntimeError("the task was cancelled")

    def listen(done: int, total: int) -> None:
        check()
        also(done, total)

    token = listener.set(listen)
    try:
        yield check
    finally:
        listener.reset(token)


def on_worker(estimator: Any) -> Any:
    """The estimator without a progress bar, and by default with its worker's threads."""
    n_jobs = estimator.n_jobs or distributed.get_worker().state.nthreads
    return estimator._with({"n_jobs": n_jobs, "verbose": False})


def run_each(
    client: Any,
    call: Callable[..., Any],
    shared: Any,
    arguments: list[tuple[Any, ...]],
    watch: Callable[[int], None],
) -> list[Any]:
    """`call(shared, *each)` for each of `arguments`, with `shared` sent once."""
    sent = send(client, shared)
    futures = [client.submit(_call, call, sent, _Box(each), pure=False) for each in arguments]
    return collect(client, futures, watch)


def _call(call: Callable[..., Any], shared: Any, arguments: _Box) -> Any:
    with in_task():
        return call(shared, *arguments.open())
