"""Forests on a cluster: each task grows a range of the trees, on the whole table or a sample."""

import math
from dataclasses import replace
from itertools import cycle, pairwise
from typing import Any

import dask

from forestrs import _native
from forestrs._core.progress import progress
from forestrs._input.training import TrainingData
from forestrs.dask._cluster import (
    ProgressReports,
    all_threads_lock,
    collect,
    in_task,
    on_worker,
    workers_of,
)
from forestrs.dask._partitions import Partitioned, draw_rows, join
from forestrs.forest._base import Forest, Plan
from forestrs.forest._results import ForestResults

# If each task gets only a sample, the samples together hold this many times the table's rows, so
# that most rows are in at least one.
_SAMPLE_COVERAGE = 2


def fit(
    client: Any, forest: Forest, table: Partitioned, max_rows: int | None
) -> tuple[_native.Model, ForestResults]:
    workers = list(workers_of(client))
    n_trees = forest.n_estimators
    fraction = (max_rows or table.max_rows_per_task()) / sum(table.sizes)
    if fraction < 1 and forest.oob_score:
        raise ValueError("oob_score needs a table that fits one worker; raise max_rows if it does")
    # Each task has to sort its rows, so tasks are kept few.
    n_samples = math.ceil(_SAMPLE_COVERAGE / fraction) if fraction < 1 else 1
    n_tasks = min(n_trees, max(len(workers), n_samples))
    if fraction >= 1:
        rows = [client.compute(table.whole())] * n_tasks
    else:
        drawn = table.map(_draw_for_each, fraction, forest.random_state, n_tasks)
        rows = client.compute(
            [dask.delayed(join)([part[task] for part in drawn]) for task in range(n_tasks)]
        )
    plan = client.submit(_plan, forest, rows[0], pure=False)
    ranges = pairwise(task * n_trees // n_tasks for task in range(n_tasks + 1))
    reports = ProgressReports()

    parts = [
        client.submit(
            _grow,
            reports,
            forest,
            task_rows,
            plan,
            trees,
            workers=worker,
            allow_other_workers=True,
            pure=False,
        )
        for task_rows, trees, worker in zip(rows, ranges, cycle(workers), strict=False)
    ]
    with progress(forest.verbose, type(forest).__name__, "tree", n_trees) as watch:
        whole = rows[0] if forest.oob_score else None
        # Dask may free each sample once its trees are grown.
        del rows
        *models, (_, results) = collect(
            client, [*parts, plan], lambda _: watch(reports.read(client)[0])
        )
        if whole is not None:
            (results,) = collect(
                client, [client.submit(_score, forest, whole, plan, parts, pure=False)]
            )
    if fraction < 1:
        results = replace(results, odds=None, draws=[])
    return models[0].joined(models[1:]), results


def _draw_for_each(
    rows: TrainingData, index: int, fraction: float, seed: int, n_tasks: int
) -> list[TrainingData]:
    return [draw_rows(rows, index * n_tasks + task, fraction, seed) for task in range(n_tasks)]


def _plan(forest: Forest, rows: TrainingData) -> Plan:
    with in_task():
        plan: Plan = on_worker(forest)._plan(rows, None)
    return plan


def _grow(
    reports: ProgressReports, forest: Forest, rows: TrainingData, plan: Plan, trees: tuple[int, int]
) -> _native.Model:
    first, end = trees
    n_jobs = on_worker(forest).n_jobs
    with (
        in_task(reports.sender(first)) as check_task,
        all_threads_lock,
        progress(False, "", "") as watch,
    ):
        check_task()
        return _native.fit_forest_part(
            rows.native(), plan.params | {"n_trees": end}, first, n_jobs, watch
        )


def _score(
    forest: Forest, rows: TrainingData, plan: Plan, parts: list[_native.Model]
) -> ForestResults:
    """The out-of-bag results. The joined forest has all its trees, so `_grow` only scores them."""
    with in_task():
        results: ForestResults = (
            on_worker(forest)._grow(rows, plan, parts[0].joined(parts[1:])).results
        )
    return results
