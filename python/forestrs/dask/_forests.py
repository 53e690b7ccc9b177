"""Forests: each task grows a range of the trees, on the whole table or on a sample of it."""

import math
from dataclasses import replace
from itertools import cycle, pairwise
from typing import Any

import dask

from forestrs import _native
from forestrs._core.progress import progress
from forestrs._input.training import TrainingData
from forestrs.dask._cluster import Reports, all_threads, collect, in_task, on_worker, workers_of
from forestrs.dask._partitions import Partitioned, draw, join
from forestrs.forest._base import Forest, Plan
from forestrs.forest._results import ForestResults


def fit(
    client: Any, forest: Forest, table: Partitioned, max_rows: int | None
) -> tuple[_native.Model, ForestResults]:
    workers, n_trees = list(workers_of(client)), forest.n_estimators
    share = (max_rows or table.most_rows()) / sum(table.sizes)
    if share < 1 and forest.oob_score:
        raise ValueError("oob_score needs a table that fits one worker; raise max_rows if it does")
    # Each task sorts its rows, so there are few, but enough samples that most rows are in one.
    n_tasks = min(n_trees, max(len(workers), math.ceil(2 / share) if share < 1 else 1))
    if share >= 1:
        rows = [client.compute(table.whole())] * n_tasks
    else:
        drawn = table.map(_draw_for_each, share, forest.random_state, n_tasks)
        rows = client.compute(
            [dask.delayed(join)([part[at] for part in drawn]) for at in range(n_tasks)]
        )
    plan = client.submit(_plan, forest, rows[0], pure=False)
    ranges = pairwise(task * n_trees // n_tasks for task in range(n_tasks + 1))
    reports = Reports()

    parts = [
        client.submit(
            _grow,
            reports,
            forest,
            own,
            plan,
            trees,
            workers=worker,
            allow_other_workers=True,
            pure=False,
        )
        for own, trees, worker in zip(rows, ranges, cycle(workers), strict=False)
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
    if share < 1:
        results = replace(results, odds=None, draws=[])
    return models[0].joined(models[1:]), results


def _draw_for_each(
    rows: TrainingData, index: int, share: float, seed: int, n_tasks: int
) -> list[TrainingData]:
    return [draw(rows, index * n_tasks + task, share, seed) for task in range(n_tasks)]


def _plan(forest: Forest, rows: TrainingData) -> Plan:
    with in_task():
        plan: Plan = on_worker(forest)._plan(rows, None)
    return plan


def _grow(
    reports: Reports, forest: Forest, rows: TrainingData, plan: Plan, trees: tuple[int, int]
) -> _native.Model:
    (first, end), n_jobs = trees, on_worker(forest).n_jobs
    with (
        in_task(reports.sender(first)) as check_task,
        all_threads,
        progress(False, "", "") as watch,
    ):
        check_task()
        return _native.fit_forest_part(
            rows.native(), plan.params | {"n_trees": end}, first, n_jobs, watch
        )


def _score(
    forest: Forest, rows: TrainingData, plan: Plan, parts: list[_native.Model]
) -> ForestResults:
    with in_task():
        results: ForestResults = (
            on_worker(forest)._grow(rows, plan, parts[0].joined(parts[1:])).results
        )
    return results
