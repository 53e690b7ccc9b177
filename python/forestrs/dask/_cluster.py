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
_POLL_SECONDS = 0.1
# How long to wait for a running worker, which an adaptive cluster may first have to start.
_WORKER_TIMEOUT_SECONDS = 600
# Each poll waits on at most this many futures, which bounds the cost of setting up the wait.
_MAX_FUTURES_AWAITED = 100

all_threads_lock = Lock()
"""Held by a task that uses all of its worker's threads, so that such tasks run one at a time."""


def workers_of(client: Any) -> dict[str, Any]:
    """Each running worker's `nthreads` and `memory_limit`, by address. If no worker is running,
    this waits for one."""
    deadline = time.monotonic() + _WORKER_TIMEOUT_SECONDS
    dummy_task = None
    while not (running := running_workers(client)):
        if time.monotonic() > deadline:
            raise RuntimeError(
                f"the cluster had no running worker for {_WORKER_TIMEOUT_SECONDS} s; start one, "
                "or free the memory of those that are paused"
            )
        # An adaptive cluster starts workers only while some task waits.
        dummy_task = dummy_task or client.submit(int, pure=False)
        time.sleep(_POLL_SECONDS)
    return running


def running_workers(client: Any) -> dict[str, Any]:
    """The running workers by address. One that is paused for lack of memory is left out, because it
    starts no task."""
    workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
    return {
        address: workers[address]
        for address in sorted(workers)
        if workers[address]["status"] == "running"
    }


def send(client: Any, value: Any) -> Any:
    """A future of `value`. The scheduler keeps a copy, so it outlives any worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_Opaque(value).open, pure=False)


class _Opaque:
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
                distributed.wait(waiting[:_MAX_FUTURES_AWAITED], _POLL_SECONDS, "FIRST_COMPLETED")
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
def in_task(report: Callable[[int, int], None] = lambda *_: None) -> Iterator[Callable[[], None]]:
    """Make any fit in this Dask task stop when the task is cancelled, and pass its progress to
    `report`. This yields a function that raises if the task has been cancelled."""
    worker = distributed.get_worker()
    key = distributed.worker.thread_state.key

    def check() -> None:
        task = worker.state.tasks.get(key)
        if task is None or task.state == "cancelled" or worker.status.name.startswith("clos"):
            raise RuntimeError("the task was cancelled")

    def listen(done: int, total: int) -> None:
        check()
        report(done, total)

    token = listener.set(listen)
    try:
        yield check
    finally:
        listener.reset(token)


class ProgressReports:
    """The progress of one fit's tasks, which they send to the client through the scheduler."""

    def __init__(self) -> None:
        self._fit_id = uuid.uuid4().hex
        self._latest: dict[int, tuple[int, int]] = {}  # Each task's units done, and their total.

    def sender(self, task: int) -> Callable[[int, int], None]:
        """On a worker: a listener for `in_task` that sends each change."""
        worker = distributed.get_worker()

        def send(done: int, total: int) -> None:
            if self._latest.get(task) != (done, total):
                self._latest[task] = done, total
                worker.log_event(_PROGRESS_TOPIC, (self._fit_id, task, done, total))

        return send

    def read(self, client: Any) -> tuple[int, int]:
        """On the client: the units done and their total, over the tasks that have begun."""
        for _, (fit_id, task, done, total) in client.get_events(_PROGRESS_TOPIC):
            if fit_id == self._fit_id:
                self._latest[task] = done, total
        latest = self._latest.values()
        return sum(done for done, _ in latest), sum(total for _, total in latest)


def on_worker(estimator: Any) -> Any:
    """A copy of the estimator for a worker: it shows no progress bar, and uses the worker's threads
    unless `n_jobs` is set."""
    n_jobs = estimator.n_jobs or distributed.get_worker().state.nthreads
    return estimator._shallow_copy({"n_jobs": n_jobs, "verbose": False})


def run_each(
    client: Any,
    call: Callable[..., Any],
    shared: Any,
    arguments: list[tuple[Any, ...]],
    watch: Callable[[int], None],
) -> list[Any]:
    """Run `call(shared, *each)` on the cluster for each of `arguments`, sending `shared` once."""
    sent = send(client, shared)
    futures = [client.submit(_call, call, sent, _Opaque(each), pure=False) for each in arguments]
    return collect(client, futures, watch)


def _call(call: Callable[..., Any], shared: Any, arguments: _Opaque) -> Any:
    with in_task():
        return call(shared, *arguments.open())
