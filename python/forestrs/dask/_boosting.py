"""Boosting: each worker keeps its own rows as bytes, and all fit alike on summed histograms."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import dask
import distributed
import numpy as np

from forestrs import _native
from forestrs._core.progress import progress
from forestrs._input.frames import naming
from forestrs._input.training import TrainingData
from forestrs.boosting._base import Booster, BoosterResults
from forestrs.dask._cluster import (
    Reports,
    collect,
    finish,
    in_task,
    on_worker,
    running_workers,
    workers_of,
)
from forestrs.dask._exchange import Communicator, close_job, jobs_of, open_job
from forestrs.dask._partitions import Partitioned, Reader, concatenated, draw, join

# Up to this many rows, messages would take longer than one worker needs for the fit.
_MAX_ROWS_GATHERED = 100_000
# Bins are set by about this many rows. Partitions round their shares, so the sample aims 1% lower.
_ROWS_FOR_BINS = 65_536
# A smaller partition joins a worker that has rows, since alone it could not spare a hold-out.
_MIN_ROWS_A_WORKER = 50
_POLL_SECONDS = 0.5
_MAX_SECONDS_PAUSED = 30

Edges = list[list[float]]
Survey = tuple[TrainingData, list[list[list[float] | None]]]
"""A sample of a partition and, unless it is empty, the values of its columns that have few."""
Outcome = tuple[_native.Model, BoosterResults]


class _Coded(NamedTuple):
    """A partition's rows of positive weight."""

    codes: list[bytes]
    y: Any
    weights: Any
    groups: Any

    def __sizeof__(self) -> int:
        return sum(map(len, self.codes)) + 16 * len(self.y)


def fit(client: Any, booster: Booster, table: Partitioned, max_rows: int | None) -> Outcome:
    with naming(repr(booster)):
        _native.check_distributed(booster._boost_params(table.reader.schema, booster.random_state))
    n_rows = sum(table.sizes)
    if n_rows <= (max_rows or min(table.most_rows(), _MAX_ROWS_GATHERED)):
        with progress(booster.verbose, type(booster).__name__, "fit", 1) as watch:
            task = dask.delayed(_fit_alone)(booster, table.whole())
            outcome: Outcome = collect(client, [client.compute(task)], watch)[0]
        return outcome
    share = _ROWS_FOR_BINS / n_rows * 0.99
    surveys = table.map(_survey, share, booster.random_state, booster.max_bins)
    (edges,) = collect(client, [client.compute(dask.delayed(_edges)(surveys, booster.max_bins))])
    parts = client.compute(table.map(_encode, edges))
    finish(client, parts)
    owners = _owners(client, parts, table.sizes)
    workers = sorted(set(owners))
    reports = Reports()
    with _job(client, booster, workers, reports) as (name, watch):
        kept = [
            client.submit(_keep, name, index, part, workers=owner, pure=False)
            for index, (part, owner) in enumerate(zip(parts, owners, strict=True))
        ]
        del parts
        finish(client, kept, watch)
        # Each task starts only once every worker has its rows.
        del kept
        arguments = (name, workers, booster, table.reader, edges, reports)
        tasks = [
            client.submit(_fit_on_worker, *arguments, workers=each, pure=False) for each in workers
        ]
        outcome = collect(client, tasks, watch)[0]
    return outcome[0], outcome[1]


@contextmanager
def _job(
    client: Any, booster: Booster, workers: list[str], reports: Reports
) -> Iterator[tuple[str, Callable[[int], None]]]:
    """Yields its name, and a watch that shows its progress and raises if a worker is gone."""
    name, last_poll = uuid.uuid4().hex, time.monotonic()
    last_all_running = last_poll

    def check_workers() -> None:
        if lost := set(workers) - client.nthreads().keys():
            raise RuntimeError(
                f"the worker at {min(lost)} left with its rows during the fit; fit again"
            )

    def check_paused() -> None:
        nonlocal last_all_running
        if not (paused := set(workers) - running_workers(client).keys()):
            last_all_running = time.monotonic()
        elif time.monotonic() > last_all_running + _MAX_SECONDS_PAUSED:
            raise RuntimeError(
                f"the worker at {min(paused)} has been paused for {_MAX_SECONDS_PAUSED} s, and "
                "the others wait for its rows. Give it more memory, or add workers"
            )

    def watch(_: int) -> None:
        nonlocal last_poll
        if time.monotonic() > last_poll + _POLL_SECONDS:
            last_poll = time.monotonic()
            check_workers()
            done, total = reports.read(client)
            # A paused worker goes on with a fit that has begun.
            if not total:
                check_paused()
            show(done, total)

    try:
        client.run(open_job, name, len(workers), workers=workers)
        with progress(booster.verbose, type(booster).__name__, "round") as show:
            yield name, watch
    except Exception, distributed.CancelledError:
        check_workers()
        raise
    finally:
        client.run(close_job, name, on_error="ignore")


def _owners(client: Any, parts: list[Any], sizes: list[int]) -> list[str]:
    """Each partition's worker: one that has it already, unless that has its share of the rows."""
    loads, holders = dict.fromkeys(workers_of(client), 0), client.who_has(parts)
    fair, owners = sum(sizes) / len(loads), {}
    for index in sorted(range(len(parts)), key=lambda index: -sizes[index]):
        size = sizes[index]
        near = [at for at in holders[parts[index].key] if loads.get(at, fair) + size / 2 < fair]
        busy = [at for at in loads if loads[at]] if size < _MIN_ROWS_A_WORKER else []
        owners[index] = min(busy or near or loads, key=loads.__getitem__)
        loads[owners[index]] += size
    return [owners[index] for index in range(len(parts))]


def _fit_alone(booster: Booster, rows: TrainingData) -> Outcome:
    with in_task():
        fitted = on_worker(booster)._fit(rows)
    return fitted.model, fitted.results


def _survey(rows: TrainingData, index: int, share: float, seed: int, max_bins: int) -> Survey:
    counted = _counted(rows)
    values = [_native.few_values(counted.native(), max_bins)] if counted.n_rows else []
    return draw(rows, index, share, seed), values


def _edges(surveys: list[Survey], max_bins: int) -> Edges:
    sample = join([sample for sample, _ in surveys])
    return _native.bin_edges(sample.native(), [v for _, each in surveys for v in each], max_bins)


def _counted(rows: TrainingData) -> TrainingData:
    return rows if rows.n_rows == len(rows.y) else rows.take(rows.counted_rows())


def _encode(rows: TrainingData, index: int, edges: Edges) -> _Coded:
    rows = _counted(rows)
    codes = _native.Grid(rows.schema.n_levels(), edges).encode(rows.blocks)
    # Copies, since a view would keep the whole partition alive.
    return _Coded(
        codes, rows.y.copy(), None if rows.weights is None else rows.weights.copy(), rows.groups
    )


def _keep(name: str, index: int, part: _Coded) -> None:
    jobs_of(distributed.get_worker())[name].parts[index] = part


def _fit_on_worker(
    name: str, workers: list[str], booster: Booster, reader: Reader, edges: Edges, reports: Reports
) -> Outcome | None:
    # Two fits that each held some workers' only threads would wait for each other.
    distributed.secede()
    job, schema = jobs_of(distributed.get_worker())[name], reader.schema

    send = reports.sender(0)

    def listen(done: int, total: int) -> None:
        if communicator.rank == 0:
            send(done, total)
        if communicator.error:
            raise communicator.error

    with (
        in_task(listen) as check_task,
        closing(Communicator(name, workers, check_task)) as communicator,
    ):
        order = sorted(job.parts)
        y, weights, groups = (
            concatenated([getattr(job.parts[index], name) for index in order])
            for name in ("y", "weights", "groups")
        )
        grid, codes = (
            _native.Grid(schema.n_levels(), edges),
            (job.parts.pop(at).codes for at in order),
        )
        table = _native.WorkerTable(
            grid, codes, len(y), communicator.rank, len(workers), communicator.all_reduce_sum
        )
        shape = np.broadcast_to(np.uint8(0), (len(y), len(schema.fields)))
        rows = TrainingData(
            schema, [shape], y, reader.labels, weights, (None, None), groups, worker_table=table
        )
        fitted = on_worker(booster)._fit(rows)
        communicator.flush()
    results = replace(
        fitted.results, n_exchanges=communicator.n_calls, n_bytes_sent=communicator.n_bytes
    )
    return (fitted.model, results) if communicator.rank == 0 else None
