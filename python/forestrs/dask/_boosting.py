"""Data-parallel boosting on a cluster.

Each worker keeps its own rows, binned to one byte per value. The workers sum their histograms with
an all-reduce, so all of them choose the same splits and grow the same trees.
"""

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
from forestrs._input.frames import prefix_errors
from forestrs._input.training import TrainingData
from forestrs.boosting._base import Booster, BoosterResults
from forestrs.dask._cluster import (
    ProgressReports,
    collect,
    finish,
    in_task,
    on_worker,
    running_workers,
    workers_of,
)
from forestrs.dask._exchange import Communicator, close_job, jobs_of, open_job
from forestrs.dask._partitions import Partitioned, Reader, concatenated, draw_rows, join

# Up to this many rows, one worker fits the whole table, since messages would take longer than that.
_MAX_ROWS_GATHERED = 100_000
# Bin edges are computed from a sample of up to about this many rows.
_ROWS_FOR_BINS = 65_536
# Each partition rounds its part of the sample at random, so the sample aims 1% lower.
_SAMPLE_MARGIN = 0.99
# A smaller partition goes to a worker that already has rows, because a worker with so few could not
# hold any out.
_MIN_ROWS_PER_WORKER = 50
_POLL_SECONDS = 0.5
# The fit fails if a worker that holds rows stays paused this long before the first round.
_MAX_SECONDS_PAUSED = 30
# Dask is told that a row's target, weight and group take about this many bytes.
_EXTRA_BYTES_PER_ROW = 16

Edges = list[list[float]]
Outcome = tuple[_native.Model, BoosterResults]


class _Survey(NamedTuple):
    """What one partition contributes to the choice of bin edges."""

    sample: TrainingData
    few_values: list[list[float] | None] | None
    """Each column's distinct values if they are few. None if no row has positive weight."""


class _BinnedPartition(NamedTuple):
    """A partition's rows of positive weight, with the features as bin codes."""

    codes: list[bytes]
    y: Any
    weights: Any
    groups: Any

    def __sizeof__(self) -> int:
        return sum(map(len, self.codes)) + _EXTRA_BYTES_PER_ROW * len(self.y)


def fit(client: Any, booster: Booster, table: Partitioned, max_rows: int | None) -> Outcome:
    with prefix_errors(repr(booster)):
        _native.check_distributed(booster._boost_params(table.reader.schema, booster.random_state))
    n_rows = sum(table.sizes)
    if n_rows <= (max_rows or min(table.max_rows_per_task(), _MAX_ROWS_GATHERED)):
        with progress(booster.verbose, type(booster).__name__, "fit", 1) as watch:
            task = dask.delayed(_fit_alone)(booster, table.whole())
            outcome: Outcome = collect(client, [client.compute(task)], watch)[0]
        return outcome
    fraction = _ROWS_FOR_BINS / n_rows * _SAMPLE_MARGIN
    surveys = table.map(_survey, fraction, booster.random_state, booster.max_bins)
    (edges,) = collect(
        client, [client.compute(dask.delayed(_bin_edges)(surveys, booster.max_bins))]
    )
    parts = client.compute(table.map(_encode, edges))
    finish(client, parts)
    owners = _assign_partitions(client, parts, table.sizes)
    workers = sorted(set(owners))
    reports = ProgressReports()
    with _job(client, booster, workers, reports) as (name, watch):
        kept = [
            client.submit(_store_partition, name, index, part, workers=owner, pure=False)
            for index, (part, owner) in enumerate(zip(parts, owners, strict=True))
        ]
        del parts
        finish(client, kept, watch)
        # Every worker now has its rows, so the fits can start.
        del kept
        arguments = (name, workers, booster, table.reader, edges, reports)
        tasks = [
            client.submit(_fit_on_worker, *arguments, workers=each, pure=False) for each in workers
        ]
        outcome = collect(client, tasks, watch)[0]
    return outcome[0], outcome[1]


@contextmanager
def _job(
    client: Any, booster: Booster, workers: list[str], reports: ProgressReports
) -> Iterator[tuple[str, Callable[[int], None]]]:
    """Open a job on the workers for the duration of a fit. This yields the job's name, and a
    callback that shows its progress and raises if a worker has left."""
    name = uuid.uuid4().hex
    last_poll = time.monotonic()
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
            # A paused worker continues a fit that has begun, so pauses matter only before that.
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


def _assign_partitions(client: Any, parts: list[Any], sizes: list[int]) -> list[str]:
    """The address of the worker for each partition. A partition stays where it is, unless that
    worker already has its fair share of the rows. It then goes to the least loaded worker."""
    loads = dict.fromkeys(workers_of(client), 0)
    holders = client.who_has(parts)
    fair_load = sum(sizes) / len(loads)
    owners = {}
    for index in sorted(range(len(parts)), key=lambda index: -sizes[index]):
        size = sizes[index]
        local = [
            worker
            for worker in holders[parts[index].key]
            if loads.get(worker, fair_load) + size / 2 < fair_load
        ]
        busy = [worker for worker in loads if loads[worker]] if size < _MIN_ROWS_PER_WORKER else []
        owners[index] = min(busy or local or loads, key=loads.__getitem__)
        loads[owners[index]] += size
    return [owners[index] for index in range(len(parts))]


def _fit_alone(booster: Booster, rows: TrainingData) -> Outcome:
    with in_task():
        fitted = on_worker(booster)._fit(rows)
    return fitted.model, fitted.results


def _survey(rows: TrainingData, index: int, fraction: float, seed: int, max_bins: int) -> _Survey:
    counted = _positive_weight_rows(rows)
    few_values = _native.few_values(counted.native(), max_bins) if counted.n_rows else None
    return _Survey(draw_rows(rows, index, fraction, seed), few_values)


def _bin_edges(surveys: list[_Survey], max_bins: int) -> Edges:
    sample = join([survey.sample for survey in surveys])
    few_values = [survey.few_values for survey in surveys if survey.few_values is not None]
    return _native.bin_edges(sample.native(), few_values, max_bins)


def _positive_weight_rows(rows: TrainingData) -> TrainingData:
    return rows if rows.n_rows == len(rows.y) else rows.take(rows.counted_rows())


def _encode(rows: TrainingData, index: int, edges: Edges) -> _BinnedPartition:
    rows = _positive_weight_rows(rows)
    codes = _native.Grid(rows.schema.n_levels(), edges).encode(rows.blocks)
    # The targets and weights are copied, since a view would keep the whole partition alive.
    return _BinnedPartition(
        codes, rows.y.copy(), None if rows.weights is None else rows.weights.copy(), rows.groups
    )


def _store_partition(name: str, index: int, part: _BinnedPartition) -> None:
    jobs_of(distributed.get_worker())[name].parts[index] = part


def _fit_on_worker(
    name: str,
    workers: list[str],
    booster: Booster,
    reader: Reader,
    edges: Edges,
    reports: ProgressReports,
) -> Outcome | None:
    # Leave the worker's thread pool. Otherwise two fits could each occupy the only thread of some
    # workers, and deadlock.
    distributed.secede()
    job = jobs_of(distributed.get_worker())[name]
    schema = reader.schema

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
        grid = _native.Grid(schema.n_levels(), edges)
        codes = (job.parts.pop(index).codes for index in order)
        table = _native.WorkerTable(
            grid, codes, len(y), communicator.rank, len(workers), communicator.all_reduce_sum
        )
        # The features are in `table`, so this stand-in has their shape and takes no memory.
        stand_in = np.broadcast_to(np.uint8(0), (len(y), len(schema.fields)))
        rows = TrainingData(
            schema, [stand_in], y, reader.labels, weights, (None, None), groups, worker_table=table
        )
        fitted = on_worker(booster)._fit(rows)
        communicator.flush()
    results = replace(
        fitted.results, n_exchanges=communicator.n_calls, n_bytes_sent=communicator.n_bytes
    )
    return (fitted.model, results) if communicator.rank == 0 else None
