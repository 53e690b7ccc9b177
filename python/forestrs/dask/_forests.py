"""Forests: each task grows a range of the trees, on the whole table or on a sample of it."""

import math
import uuid
from itertools import cycle, pairwise
from typing import Any

import dask
import distributed

from .. import _native
from .._fitted import Training
from .._forest import Forest
from .._progress import progress
from ._cluster import all_threads, collect, in_task, on_worker, workers_of
from ._partitions import Partitioned, draw, join

_PROGRESS_TOPIC = "forestrs-trees"

Plan = tuple[dict[str, Any], dict[str, Any]]


def fit(
    client: Any, forest: Forest, table: Partitioned, max_rows: int | None
) -> tuple[_native.Model, dict[str, Any]]:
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
    name, grown = uuid.uuid4().hex, {}

    def count_trees() -> int:
        for _, (job, first, done) in client.get_events(_PROGRESS_TOPIC):
            if job == name:
                grown[first] = done
        return sum(grown.values())

    parts = [
        client.submit(
            _grow,
            name,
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
    with progress(forest.verbose, type(forest).__name__, n_trees, "tree") as watch:
        whole = rows[0] if forest.oob_score else None
        # Dask may free each sample once its trees are grown.
        del rows
        *models, (_, results) = collect(client, [*parts, plan], lambda _: watch(count_trees()))
        if whole is not None:
            (results,) = collect(
                client, [client.submit(_score, forest, whole, plan, parts, pure=False)]
            )
    if share < 1:
        results = {name: value for name, value in results.items() if name != "odds"} | {"draws": []}
    return models[0].joined(models[1:]), results


def _draw_for_each(
    rows: Training, index: int, share: float, seed: int, n_tasks: int
) -> list[Training]:
    return [draw(rows, index * n_tasks + task, share, seed) for task in range(n_tasks)]


def _plan(forest: Forest, rows: Training) -> Plan:
    with in_task():
        plan: Plan = on_worker(forest)._plan(rows, None)
    return plan


def _grow(
    name: str, forest: Forest, rows: Training, plan: Plan, trees: tuple[int, int]
) -> _native.Model:
    options = plan[0] | {"first": trees[0], "n_trees": trees[1]}
    worker, n_reported = distributed.get_worker(), 0

    def report(done: int, total: int) -> None:
        nonlocal n_reported
        if done > n_reported:
            n_reported = done
            worker.log_event(_PROGRESS_TOPIC, (name, trees[0], done))

    with in_task(report) as check_task, all_threads:
        check_task()
        model: _native.Model = on_worker(forest)._grow(rows, options, {}, None).model
    return model


def _score(
    forest: Forest, rows: Training, plan: Plan, parts: list[_native.Model]
) -> dict[str, Any]:
    with in_task():
        return dict(on_worker(forest)._grow(rows, *plan, parts[0].joined(parts[1:])).results)
