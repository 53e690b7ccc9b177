"""Measures one library on one workload, and prints a line of JSON.

run.py starts this script in a new process for each measurement.
"""

import ctypes
import dataclasses
import gc
import importlib
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import workloads

WARM_UP_ROWS = 400
REPEAT_FOR_SECONDS = 1.0


def memory_mb(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status).group(1)) / 1024


def settled_memory_mb() -> float:
    """Returns the resident memory, after handing freed memory back to the system."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return memory_mb("VmRSS")


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def least_time(call: Callable[[], Any], first: float) -> float:
    """Returns the least time of repeated calls, counting one that took `first` seconds."""
    times = [first]
    while sum(times) < REPEAT_FOR_SECONDS:
        times.append(timed(call)[0])
    return min(times)


def main(suite_name: str, library: str, name: str, threads: str, data: str, fashion: str) -> None:
    suite = importlib.import_module(suite_name)
    fit = suite.LIBRARIES[library]
    work = workloads.load(name, Path(data), Path(fashion))
    # A small fit first keeps imports and the start of thread pools out of the timing.
    fit(dataclasses.replace(work, x=work.x[:WARM_UP_ROWS], y=work.y[:WARM_UP_ROWS]), int(threads))

    before = settled_memory_mb()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak resident memory, VmHWM.
    fit_s, (model, predict) = timed(lambda: fit(work, int(threads)))
    peak, kept = memory_mb("VmHWM"), settled_memory_mb()
    predict_s, predicted = timed(lambda: predict(work.x_test))
    if hasattr(model, "own_times"):  # A peer in another language times itself.
        fit_s, predict_s = model.own_times
    else:
        fit_s = least_time(lambda: fit(work, int(threads)), fit_s)
        predict_s = least_time(lambda: predict(work.x_test), predict_s)
    result = {
        "fit_s": fit_s,
        "predict_us": predict_s / len(predicted) * 1e6,
        "loss": work.loss(predicted, suite.CLASS_LOSS),
        "peak_mb": peak - before,
        "model_mb": kept - before,
        "table_mb": work.x.shape[0] * work.x.shape[1] * 4 / 2**20,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
