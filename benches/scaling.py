"""Measure and project how fits speed up with more threads.

A projection plans a fit for that many threads, runs its tasks one after another, and times each.
It needs a build with the `projection` feature, as docs/benchmarks.md shows.
"""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import forestrs as fr
from forestrs._native import projected_saving
from workloads import dense

BOOSTER = partial(fr.GradientBoostingRegressor, random_state=0)
FOREST = partial(fr.RandomForestRegressor, random_state=0)
PLAIN = partial(BOOSTER, 200, learning_rate=0.1, max_leaf_nodes=63)
# Each case is a table's rows and columns, and a function that makes the estimator from `n_jobs`.
CASES = {
    "plain": (100_000, 30, PLAIN),
    "default-booster": (100_000, 30, BOOSTER),
    "default-forest": (100_000, 30, FOREST),
    "plain-large": (5_000_000, 50, partial(BOOSTER, 100, learning_rate=0.1, max_leaf_nodes=63)),
    "forest-large": (
        5_000_000,
        50,
        partial(FOREST, 64, max_features=7, max_samples=0.05, oob_score=True),
    ),
}


def timed(call: Callable[[], Any]) -> tuple[float, float, Any]:
    """Returns the seconds that the call took, its processor seconds and its result."""
    start, processor_start = time.perf_counter(), time.process_time()
    result = call()
    return time.perf_counter() - start, time.process_time() - processor_start, result


def report(name: str, measured_threads: list[int], projected_threads: list[int]) -> None:
    n_rows, n_columns, estimator = CASES[name]
    x, y = dense(n_rows, 0, n_columns)

    def fit(n_jobs: int) -> None:
        estimator(n_jobs=n_jobs).fit(x, y)

    alone, *_ = timed(partial(fit, 1))
    print(f"{name}, {n_rows} x {n_columns}: {alone:.2f} s on one thread")
    print(f"  {'':12}{'threads':>8}{'speed-up':>10}{'processor time':>16}")
    for n_jobs in measured_threads:
        seconds, processor_seconds, _ = timed(partial(fit, n_jobs))
        print(
            f"  {'measured':12}{n_jobs:8}{alone / seconds:10.2f}{processor_seconds / alone:16.2f}"
        )
    for n_threads in projected_threads:
        seconds, _, saved = timed(partial(projected_saving, n_threads, partial(fit, 2)))
        speed_up = alone / (seconds - saved)
        print(f"  {'projected':12}{n_threads:8}{speed_up:10.2f}{seconds / alone:16.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--measure", type=int, nargs="*", default=[os.process_cpu_count(), 32])
    parser.add_argument("--project", type=int, nargs="*", default=[2, 16, 64])
    options = parser.parse_args()
    for name in options.cases or CASES:
        report(name, options.measure, options.project)


if __name__ == "__main__":
    main()
