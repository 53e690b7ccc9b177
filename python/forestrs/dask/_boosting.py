"""Boosting: each worker keeps its own rows as bytes, and all fit alike on summed histograms."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import dask
import distributed
import numpy as np

from .. import _native
from .._boosting import Booster
from .._fitted import Training
from .._params import is_integer
from .._progress import progress
from .._recipes import Size
from ._cluster import collect, finish, in_task, on_worker, running_workers, workers_of
from ._exchange import Exchange, close_job, jobs_of, open_job
from ._partitions import Partitioned, Reader, concatenated, draw, join

_NEED_QUANTILES = ("absolute_error", "huber", "quantile")
# Up to this many rows, messages would take longer than one worker needs for the fit.
_MOST_ROWS_GATHERED = 100_000
_ROWS_FOR_BINS = 65_536
_LEAST_ROWS_A_WORKER = 50
_POLL_SECONDS = 0.5
_MOST_SECONDS_PAUSED = 30

Edges = list[list[float]]
Survey = tuple[Training, list[list[list[float] | None]]]
"""A sample of a partition and, unless it is empty, the values of its columns that have few."""
Outcome = tuple[_native.Model, dict[str, Any]]


class _Coded(NamedTuple):
    """A partition's rows of positive weight."""

    codes: list[bytes]
    y: Any
    weights: Any
    groups: Any

    def __sizeof__(self) -> int:
        return sum(map(len, self.codes)) + 16 * len(self.y)


def check(booster: Booster) -> None:
    if (loss := booster._own_params()["loss"]) in _NEED_QUANTILES:
        raise ValueError(f"loss={loss!r} does not work on a cluster: its leaves need quantiles")
    if booster.max_bins is None:
        raise ValueError("max_bins=None does not work on a cluster, which sums histograms")


def fit(client: Any, booster: Booster, table: Partitioned, max_rows: int | None) -> Outcome:
    n_rows = sum(table.sizes)
    if n_rows <= (max_rows or min(table.most_rows(), _MOST_ROWS_GATHERED)):
        with progress(booster.verbose, type(booster).__name__, 1, "fit") as watch:
            task = dask.delayed(_fit_alone)(booster, table.whole())
            outcome: Outcome = collect(client, [client.compute(task)], watch)[0]
        return outcome
    if is_integer(booster.validation_fraction):
        booster = booster._with({"validation_fraction": int(booster.validation_fraction) / n_rows})
    share = _ROWS_FOR_BINS / n_rows * 0.99
    surveys = table.map(_survey, share, booster.random_state, booster.max_bins)
    (edges,) = collect(client, [client.compute(dask.delayed(_edges)(surveys, booster.max_bins))])
    parts = client.compute(table.map(_encode, edges))
    finish(client, parts)
    owners = _owners(client, parts, table.sizes)
    team = sorted(set(owners))
    with _job(client, booster, team) as (name, watch):
        kept = [
            client.submit(_keep, name, index, part, workers=owner, pure=False)
            for index, (part, owner) in enumerate(zip(parts, owners, strict=True))
        ]
        del parts
        finish(client, kept, watch)
        # Each task starts only once every worker has its rows.
        del kept
        arguments = (name, team, booster, table.reader, edges)
        tasks = [client.submit(_fit_share, *arguments, workers=each, pure=False) for each in team]
        outcome = collect(client, tasks, watch)[0]
    return outcome[0], outcome[1]


@contextmanager
def _job(
    client: Any, booster: Booster, team: list[str]
) -> Iterator[tuple[str, Callable[[int], None]]]:
    """Yields its name, and a watch that shows its progress and raises if a worker is gone."""
    name, last_poll, bar = uuid.uuid4().hex, time.monotonic(), (0, lambda done: None)

    last_all_running = last_poll

    def check_team() -> None:
        if lost := set(team) - client.nthreads().keys():
            raise RuntimeError(
                f"the worker at {min(lost)} left with its rows during the fit; fit again"
            )

    def check_paused() -> None:
        nonlocal last_all_running
        if not (paused := set(team) - running_workers(client).keys()):
            last_all_running = time.monotonic()
        elif time.monotonic() > last_all_running + _MOST_SECONDS_PAUSED:
            raise RuntimeError(
                f"the worker at {min(paused)} has been paused for {_MOST_SECONDS_PAUSED} s, and "
                "the others wait for its rows. Give it more memory, or add workers"
            )

    def watch(_: int) -> None:
        nonlocal last_poll, bar, last_all_running
        if time.monotonic() > last_poll + _POLL_SECONDS:
            last_poll = time.monotonic()
            check_team()
            check_paused()
            for done, total in client.run(
                _progress, name, workers=team[:1], on_error="ignore"
            ).values():
                if total:
                    # A paused worker goes on with a fit that has begun.
                    last_all_running = time.monotonic()
                if total != bar[0]:
                    bars.close()
                    title = type(booster).__name__
                    bar = (
                        total,
                        bars.enter_context(progress(booster.verbose, title, total, "round")),
                    )
                bar[1](done)

    try:
        client.run(open_job, name, len(team), workers=team)
        with ExitStack() as bars:
            yield name, watch
    except Exception, distributed.CancelledError:
        check_team()
        raise
    finally:
        client.run(close_job, name, on_error="ignore")


def _progress(name: str, dask_worker: Any) -> tuple[int, int]:
    return jobs_of(dask_worker)[name].progress


def _owners(client: Any, parts: list[Any], sizes: list[int]) -> list[str]:
    """Each partition's worker: one that has it already, unless that has its share of the rows."""
    loads, holders = dict.fromkeys(workers_of(client), 0), client.who_has(parts)
    fair, owners = sum(sizes) / len(loads), {}
    for index in sorted(range(len(parts)), key=lambda index: -sizes[index]):
        size = sizes[index]
        near = [at for at in holders[parts[index].key] if loads.get(at, fair) + size / 2 < fair]
        busy = [at for at in loads if loads[at]] if size < _LEAST_ROWS_A_WORKER else []
        owners[index] = min(busy or near or loads, key=loads.__getitem__)
        loads[owners[index]] += size
    return [owners[index] for index in range(len(parts))]


def _fit_alone(booster: Booster, rows: Training) -> Outcome:
    with in_task():
        fitted = on_worker(booster)._fit(rows)
    return fitted.model, fitted.results


def _survey(rows: Training, index: int, share: float, seed: int, max_bins: int) -> Survey:
    counted = _counted(rows)
    values = [_native.few_values(counted.native(), max_bins)] if counted.n_rows else []
    return draw(rows, index, share, seed), values


def _edges(surveys: list[Survey], max_bins: int) -> Edges:
    sample = join([sample for sample, _ in surveys])
    return _native.bin_edges(sample.native(), [v for _, each in surveys for v in each], max_bins)


def _counted(rows: Training) -> Training:
    return rows if rows.n_rows == len(rows.y) else rows.take(rows.counted_rows())


def _encode(rows: Training, index: int, edges: Edges) -> _Coded:
    rows = _counted(rows)
    codes = _native.Grid(rows.schema.n_levels(), edges).encode(rows.blocks)
    # Copies, since a view would keep the whole partition alive.
    return _Coded(
        codes, rows.y.copy(), None if rows.weights is None else rows.weights.copy(), rows.groups
    )


def _keep(name: str, index: int, part: _Coded) -> None:
    jobs_of(distributed.get_worker())[name].parts[index] = part


def _fit_share(
    name: str, team: list[str], booster: Booster, reader: Reader, edges: Edges
) -> Outcome | None:
    # Two fits that each held some workers' only threads would wait for each other.
    distributed.secede()
    job, schema = jobs_of(distributed.get_worker())[name], reader.schema

    def listen(done: int, total: int) -> None:
        job.progress = done, total
        if exchange.error:
            raise exchange.error

    with in_task(listen) as check_task, closing(Exchange(name, team, check_task)) as exchange:
        order = sorted(job.parts)
        y, weights, groups = (
            concatenated([getattr(job.parts[index], name) for index in order])
            for name in ("y", "weights", "groups")
        )
        grid, codes = (
            _native.Grid(schema.n_levels(), edges),
            (job.parts.pop(at).codes for at in order),
        )
        share = _native.Share(grid, codes, len(y), (exchange.rank, len(team)), exchange.add_up)
        shape = np.broadcast_to(np.uint8(0), (len(y), len(schema.fields)))
        rows = Training(
            schema, [shape], y, reader.labels, weights, (None, None), groups, share=share
        )
        booster = on_worker(booster)
        fitted = booster._boost(
            (rows, None), None, _whole(booster._size(rows), exchange, len(team))
        )
        listen(*job.progress)
        exchange.flush()
    traffic = {"n_exchanges": exchange.n_calls, "n_bytes_sent": exchange.n_bytes}
    return (fitted.model, fitted.results | traffic) if exchange.rank == 0 else None


def _whole(own: Size, exchange: Exchange, n_workers: int) -> Size:
    sizes = np.zeros((n_workers, 3))
    sizes[exchange.rank] = own.n_rows, own.unit, own.has_wild_targets
    sums = exchange.add_up(sizes.view(np.int64).ravel())
    counts, units, are_wild = sums.view(np.float64).reshape(-1, 3).T
    unit = float(min(units[units > 0], default=0))
    return Size(int(counts.sum()), own.n_scores, unit, bool(are_wild.any()))
