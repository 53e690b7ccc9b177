"""Tables whose rows repeat, belong to one customer or follow each other in time.

Each is scored on new customers or later rows, which no hold-out of every fourth row would show.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from workloads import Workload

Table = tuple[pd.DataFrame, np.ndarray]
N_NEW = 10_000


def workload(train: Table, test: Table, rows: np.ndarray | None = None) -> Workload:
    x, y = train if rows is None else (train[0].iloc[rows], train[1][rows])
    return Workload(x, y, *test, int(y.max()) + 1 if y.dtype.kind == "i" else 0)


def customers(rng: np.random.Generator, shape: tuple[int, int, int, int, float]) -> Table:
    """Each customer's rows are adjacent, and share an effect that no feature explains."""
    n_customers, n_each, n_lasting, n_varying, jitter = shape
    lasting = np.repeat(rng.normal(size=(n_customers, n_lasting)), n_each, axis=0)
    lasting += jitter * rng.normal(size=lasting.shape)
    varying, noise = rng.normal(size=(len(lasting), n_varying)), rng.normal(size=len(lasting))
    effect = np.repeat(rng.normal(size=n_customers), n_each)
    y = lasting[:, 0] + np.sin(2 * lasting[:, 1]) + varying[:, :1].sum(1) + effect + 0.3 * noise
    return pd.DataFrame(np.c_[lasting, varying]).add_prefix("x"), y


def made_up() -> Iterator[tuple[str, Workload]]:
    rng = np.random.default_rng(0)
    for name, shape in {
        "20 alike": (500, 20, 10, 0, 0.1),
        "20 noisy": (500, 20, 10, 0, 0.3),
        "8 half varying": (1000, 8, 5, 5, 0.0),
        "8 noisy, varying": (1000, 8, 6, 4, 0.05),
        "200 alike": (50, 200, 8, 2, 0.1),
    }.items():
        numbers = customers(rng, shape), customers(rng, (N_NEW, 1, *shape[2:]))
        classes = [(x, (y > 0).astype(np.int64)) for x, y in numbers]
        for task, (train, test) in {"numbers": numbers, "classes": classes}.items():
            yield f"{name}, {task}", workload(train, test)
            yield "  shuffled", workload(train, test, rng.permutation(len(train[1])))


def repeated(name: str, x: pd.DataFrame, y: np.ndarray) -> Iterator[tuple[str, Workload]]:
    """From a table of independent rows."""
    rng, n_rows = np.random.default_rng(0), min(4000, len(y) // 2)
    first, test = np.arange(n_rows), (x[n_rows:][:N_NEW], y[n_rows:][:N_NEW])
    yield f"{name} twice", workload((x, y), test, rng.permutation(np.tile(first, 2)))

    def jittered(x: pd.DataFrame) -> pd.DataFrame:
        numbers = x.select_dtypes("number")
        return x.assign(**numbers + 0.05 * numbers.std().values * rng.normal(size=numbers.shape))

    rows = rng.permutation(np.tile(first, 4))
    yield "  4 snapshots", workload((jittered(x.iloc[rows]), y[rows]), (jittered(test[0]), test[1]))
    if y.dtype.kind == "i" and y.max() == 1:
        rare = np.flatnonzero(y[first] == (y.mean() < 0.5))
        more = rng.choice(rare, max(0, n_rows - 2 * len(rare)))
        yield "  oversampled", workload((x, y), test, rng.permutation(np.r_[first, more]))


def in_time_order(path: Path) -> Iterator[tuple[str, Workload]]:
    x = pd.read_parquet(path)
    y = x.pop("target")
    y = y.cat.codes.to_numpy(np.int64) if y.dtype == "category" else y.to_numpy(float)
    for start, end in [(0, 44), (22, 66), (44, 88), (0, 75)]:
        start, end, last = (len(y) * percent // 100 for percent in (start, end, end + 13))
        train, test = (x[start:end], y[start:end]), (x[end:last], y[end:last])
        yield f"rows {start} to {end}", workload(train, test)
