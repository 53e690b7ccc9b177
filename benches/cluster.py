"""Time fits on a Dask cluster of one-thread workers, against one process and other libraries."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.array as da
import dask.dataframe as dd
import distributed
import forestrs as fr
import numpy as np
import pandas as pd
from forestrs import dask as frd
from workloads import dense

N_WORKERS = 2
PARTITION_ROWS = 125_000
# A row of `dense` has 28 features and a target, each stored as a float64.
ROW_BYTES = 29 * 8
BOOSTER_PARAMS = {
    "learning_rate": 0.1,
    "max_leaf_nodes": 63,
    "min_samples_leaf": 20,
    "random_state": 0,
}


def cluster(**options: Any) -> distributed.LocalCluster:
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 40}
    return distributed.LocalCluster(n_workers=N_WORKERS, threads_per_worker=1, **local, **options)


def report(title: str, call: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = call()
    print(f"{title:24}{time.perf_counter() - start:8.1f} s", flush=True)
    return result


def compare_speed(n_rows: int, n_rounds: int, n_trees: int, with_peers: bool) -> None:
    x, y = dense(n_rows, n_classes=2)
    booster = fr.GradientBoostingClassifier(n_rounds, **BOOSTER_PARAMS)
    forest = fr.RandomForestClassifier(n_trees, max_features="sqrt", random_state=0)
    report("boosting, one process", lambda: booster.fit(x, y))
    print(f"  training loss {booster.train_score_[-1]:.5f}")
    if n_trees:
        report("forest, one process", lambda: forest.fit(x, y))
    with cluster() as local_cluster, local_cluster.get_client() as client:
        chunks = [client.scatter(np.array_split(each, n_rows // PARTITION_ROWS)) for each in (x, y)]
        shapes = [(PARTITION_ROWS, x.shape[1]), (PARTITION_ROWS,)]
        dask_arrays = [
            da.concatenate([da.from_delayed(chunk, shape, each.dtype) for chunk in futures])
            for futures, shape, each in zip(chunks, shapes, (x, y), strict=True)
        ]
        results = report("boosting, cluster", lambda: frd.fit(booster, *dask_arrays))._state.results
        print(f"  training loss {booster.train_score_[-1]:.5f}; for each tree and worker,", end=" ")
        n_exchanges = results.n_exchanges / n_rounds
        n_bytes = results.n_bytes_sent / n_rounds
        print(f"{n_exchanges:.0f} exchanges and {n_bytes / 2**20:.1f} MB sent")
        if with_peers:
            time_peers(client, dask_arrays, n_rounds)
        if n_trees:
            report("forest, cluster", lambda: frd.fit(forest, *dask_arrays))


def time_peers(client: Any, dask_arrays: list[Any], n_rounds: int) -> None:
    import lightgbm
    from xgboost import dask as xgboost

    xgboost_model = xgboost.DaskXGBClassifier(
        n_estimators=n_rounds,
        learning_rate=0.1,
        max_leaves=63,
        max_depth=0,
        grow_policy="lossguide",
        max_bin=255,
    )
    report("xgboost.dask", lambda: xgboost_model.fit(*dask_arrays))
    lightgbm_model = lightgbm.DaskLGBMClassifier(
        n_estimators=n_rounds, num_leaves=63, verbosity=-1, client=client
    )
    report("lightgbm.dask", lambda: lightgbm_model.fit(*dask_arrays))


def larger_than_memory(limit_mb: int = 900) -> None:
    """Fits a booster on Parquet files that hold 10% more than all the workers' memory."""
    n_files = int(1.1 * N_WORKERS * limit_mb * 2**20 / (ROW_BYTES * PARTITION_ROWS)) + 1
    with tempfile.TemporaryDirectory() as folder:
        for index in range(n_files):
            x, y = dense(PARTITION_ROWS, n_classes=0, seed=index)
            frame = pd.DataFrame(x, dtype=float).add_prefix("x").assign(y=y)
            frame.to_parquet(Path(folder, f"{index}.parquet"), use_dictionary=False)
        size = n_files * PARTITION_ROWS * ROW_BYTES / 2**20
        print(f"{size:.0f} MB as float64, on workers of {N_WORKERS * limit_mb} MB in all")
        with cluster(memory_limit=limit_mb * 2**20) as local_cluster, local_cluster.get_client():
            booster = fr.GradientBoostingRegressor(10, **BOOSTER_PARAMS)
            report("10 rounds", lambda: frd.fit(booster, dd.read_parquet(folder), "y"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["race", "memory"])
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--trees", type=int, default=50)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    if options.part == "race":
        compare_speed(options.rows, options.rounds, options.trees, not options.no_peers)
    else:
        larger_than_memory()


if __name__ == "__main__":
    main()
