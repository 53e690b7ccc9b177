"""Running tasks so that the client sees their progress, and Ctrl-C or an error stops them all."""

import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Lock
from typing import Any

import distributed

from forestrs._core.progress import listener

_PROGRESS_TOPIC = "forestrs-progress"
_WATCH_SECONDS = 0.1
_MAX_SECONDS_FOR_A_WORKER = 600

all_threads = Lock()
"""Held by a task that uses all of its worker's threads."""


def workers_of(client: Any) -> dict[str, Any]:
    """Each running worker's `nthreads` and `memory_limit`, by address. It waits for one."""
    end, demand = time.monotonic() + _MAX_SECONDS_FOR_A_WORKER, None
    while not (running := running_workers(client)):
        if time.monotonic() > end:
            raise RuntimeError(
                f"the cluster had no running worker for {_MAX_SECONDS_FOR_A_WORKER} s; start one, "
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


class Reports:
    """The progress of one fit's tasks, which they send to the client through the scheduler."""

    def __init__(self) -> None:
        self._fit, self._latest = uuid.uuid4().hex, dict[int, tuple[int, int]]()

    def sender(self, task: int) -> Callable[[int, int], None]:
        """On a worker: a listener for `in_task` that sends each change."""
        worker = distributed.get_worker()

        def send(done: int, total: int) -> None:
            if self._latest.get(task) != (done, total):
                self._latest[task] = done, total
                worker.log_event(_PROGRESS_TOPIC, (self._fit, task, done, total))

        return send

    def read(self, client: Any) -> tuple[int, int]:
        """On the client: the units done and their total, over the tasks that have begun."""
        for _, (fit, task, done, total) in client.get_events(_PROGRESS_TOPIC):
            if fit == self._fit:
                self._latest[task] = done, total
        return sum(done for done, _ in self._latest.values()), sum(
            total for _, total in self._latest.values()
        )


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
