"""Measure time and memory on awkward tables, each at two sizes a factor of ten apart.

It needs Linux, to read memory from /proc.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import forestrs as fr
import numpy as np
import pandas as pd
from measure import memory_mb, settled_memory_mb
from scipy import sparse

RNG = np.random.default_rng(0)


def words(scale: int) -> tuple[Any, Any]:
    """Returns a sparse bag of words: 50 words in each row, from 50,000 with Zipf frequencies."""
    n_rows = 10_000 * scale
    columns = np.exp(RNG.uniform(0, np.log(50_000), 50 * n_rows)).astype(np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * 50
    x = sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), (n_rows, 50_000))
    x.sum_duplicates()
    return x, x @ (RNG.normal(size=50_000) * (np.arange(50_000) < 300)) > 0


def normal(n_rows: int, n_columns: int, n_classes: int = 2) -> tuple[Any, Any]:
    x = RNG.standard_normal((n_rows, n_columns), np.float32)
    ranks = (x[:, 0] + x[:, 1] + RNG.normal(0, 0.3, n_rows)).argsort().argsort()
    return x, ranks * n_classes // n_rows


def strings(scale: int) -> tuple[Any, Any]:
    x, y = normal(20_000 * scale, 2)
    return pd.DataFrame(x).assign(id=[f"row {row}" for row in range(len(y))]), y


SHAPES: dict[str, Callable[[int], tuple[Any, Any]]] = {
    "rows": lambda scale: normal(200_000 * scale, 10),
    "words": words,
    "columns": lambda scale: normal(300, 10_000 * scale),
    "classes": lambda scale: normal(20_000, 5, 100 * scale),
    "strings": strings,
    "chain": lambda scale: (np.arange(2000 * scale)[:, None], np.arange(2000 * scale) % 2),
}


def main() -> None:
    print(f"{'':34}{'s':>8}{'MB':>8}{'s × 10':>8}{'MB × 10':>8}")
    for name in sys.argv[1:] or SHAPES:
        tables = [SHAPES[name](scale) for scale in (1, 10)]
        for model in [
            fr.DecisionTreeClassifier(),
            fr.RandomForestClassifier(10),
            fr.GradientBoostingClassifier(10, learning_rate=0.1, max_leaf_nodes=31),
        ]:
            print(f"{name:8}{type(model).__name__:26}", end="")
            for x, y in tables:
                before = settled_memory_mb()
                start = time.perf_counter()
                Path("/proc/self/clear_refs").write_text("5")  # Resets the peak memory, VmHWM.
                model.fit(x, y)
                seconds = time.perf_counter() - start
                print(f"{seconds:8.2f}{memory_mb('VmHWM') - before:8.0f}", end="")
            print(flush=True)


if __name__ == "__main__":
    main()
