"""An all-reduce: summing arrays across workers, over Dask's own connections between them."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

import distributed
import numpy as np
from numpy.typing import NDArray

_HANDLER = "forestrs_deliver"
# How often a waiting worker checks whether its task was cancelled.
_CHECK_SECONDS = 0.05
# A worker gives up on another after this long without a message.
_MAX_WAIT_SECONDS = 900

Sums = NDArray[np.int64]


@dataclass
class Job:
    """One worker's state for one fit: a queue of messages from each worker, and its partitions."""

    inboxes: list[SimpleQueue[bytes]]
    parts: dict[int, Any] = field(default_factory=dict)


def jobs_of(worker: Any) -> dict[str, Job]:
    jobs: dict[str, Job] = vars(worker).setdefault("_forestrs_jobs", {})
    return jobs


def open_job(name: str, n_workers: int, dask_worker: Any) -> None:
    jobs = jobs_of(dask_worker)

    async def deliver(comm: Any, job: str, sender: int) -> Any:
        """Queue one sender's messages. The connection stays open for the whole fit, so that a
        message needs no reply."""
        inbox = jobs[job].inboxes[sender]
        with suppress(OSError):
            while True:
                inbox.put(await comm.read())
        return distributed.Status.dont_reply

    jobs[name] = Job(inboxes=[SimpleQueue() for _ in range(n_workers)])
    dask_worker.handlers[_HANDLER] = deliver


def close_job(name: str, dask_worker: Any) -> None:
    jobs_of(dask_worker).pop(name, None)


class Communicator:
    """One worker's end of the all-reduce. Every worker must call `all_reduce_sum` in the same
    sequence, with arrays of the same length."""

    def __init__(self, name: str, addresses: list[str], check: Callable[[], None]) -> None:
        self._worker = distributed.get_worker()
        self._name = name
        self._addresses = addresses
        self._inboxes = jobs_of(self._worker)[name].inboxes
        self._check = check
        self._sending: Any = None
        self._comms: dict[int, Any] = {}
        self.rank = addresses.index(self._worker.address)
        self.error: Exception | None = None
        self.n_calls = self.n_bytes = 0

    def all_reduce_sum(self, numbers: Sums) -> Sums:
        try:
            return self._all_reduce_sum(numbers)
        except Exception as error:
            self.error = RuntimeError(f"the workers lost touch during the fit: {error!r}")
            raise

    def _all_reduce_sum(self, numbers: Sums) -> Sums:
        """Recursive doubling: pairs of workers swap their sums, then pairs of pairs, and so on.

        A worker beyond the largest power of two sends its array to a partner first, and gets the
        total back from that partner at the end.
        """
        self.n_calls += 1
        rank = self.rank
        n_paired = 1 << (len(self._addresses).bit_length() - 1)
        if rank >= n_paired:
            self._send(rank - n_paired, numbers)
            return self._receive(rank - n_paired)
        if has_extra := rank + n_paired < len(self._addresses):
            numbers = numbers + self._receive(rank + n_paired)
        for power in range(n_paired.bit_length() - 1):
            self._send(rank ^ (1 << power), numbers)
            numbers = numbers + self._receive(rank ^ (1 << power))
        if has_extra:
            self._send(rank + n_paired, numbers)
        return numbers

    def _send(self, rank: int, numbers: Sums) -> None:
        # Messages are sent one at a time, so that they arrive in order.
        self.flush()
        self.n_bytes += numbers.nbytes
        work = self._write(rank, numbers.data.cast("B"))
        self._sending = asyncio.run_coroutine_threadsafe(work, self._worker.loop.asyncio_loop)

    async def _write(self, rank: int, content: memoryview) -> None:
        if rank not in self._comms:
            comm = await distributed.comm.connect(
                self._addresses[rank], **self._worker.connection_args
            )
            self._comms[rank] = comm
            await comm.write(
                {"op": _HANDLER, "job": self._name, "sender": self.rank, "reply": False}
            )
        await self._comms[rank].write(content)

    def close(self) -> None:
        if self._sending is not None:
            self._sending.cancel()
        for comm in list(self._comms.values()):
            self._worker.loop.add_callback(comm.close)

    def flush(self) -> None:
        """Wait until the last message has been sent."""
        if self._sending is not None:
            self._wait(self._sending.result)

    def _receive(self, rank: int) -> Sums:
        inbox = self._inboxes[rank]
        return np.frombuffer(self._wait(lambda seconds: inbox.get(timeout=seconds)), np.int64)

    def _wait(self, attempt: Callable[[float], Any]) -> Any:
        """Call `attempt(timeout)` until it succeeds. Between calls, raise if the task was cancelled
        or a send has failed."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while time.monotonic() < deadline:
            try:
                return attempt(_CHECK_SECONDS)
            except Empty, TimeoutError:
                self._check()
                if self._sending is not None and self._sending.done():
                    self._sending.result()
        raise TimeoutError(f"another worker was silent for {_MAX_WAIT_SECONDS} s")
