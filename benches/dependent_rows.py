"""Tables whose rows repeat, belong to one customer or follow each other in time.

Each is scored on new customers or later rows, because holding out every fourth row would leak.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from workloads import Workload

Table = tuple[pd.DataFrame, np.ndarray]
N_TEST_ROWS = 10_000


class Shape(NamedTuple):
    n_customers: int
    rows_per_customer: int
    # Features that are the same in all of a customer's rows, apart from the jitter.
    n_lasting: int
    # Features that are drawn anew for each row.
    n_varying: int
    jitter: float


def workload(train: Table, test: Table, rows: np.ndarray | None = None) -> Workload:
    x, y = train if rows is None else (train[0].iloc[rows], train[1][rows])
    return Workload(x, y, *test, int(y.max()) + 1 if y.dtype.kind == "i" else 0)


def customers(rng: np.random.Generator, shape: Shape) -> Table:
    """Each customer's rows are adjacent, and share an effect that no feature explains."""
    n_customers, rows_per_customer, n_lasting, n_varying, jitter = shape
    lasting = np.repeat(rng.normal(size=(n_customers, n_lasting)), rows_per_customer, axis=0)
    lasting += jitter * rng.normal(size=lasting.shape)
    varying = rng.normal(size=(len(lasting), n_varying))
    noise = rng.normal(size=len(lasting))
    effect = np.repeat(rng.normal(size=n_customers), rows_per_customer)
    y = lasting[:, 0] + np.sin(2 * lasting[:, 1]) + varying[:, :1].sum(1) + effect + 0.3 * noise
    return pd.DataFrame(np.c_[lasting, varying]).add_prefix("x"), y


def synthetic() -> Iterator[tuple[str, Workload]]:
    rng = np.random.default_rng(0)
    for name, shape in {
        "20 alike": Shape(500, 20, 10, 0, 0.1),
        "20 noisy": Shape(500, 20, 10, 0, 0.3),
        "8 half varying": Shape(1000, 8, 5, 5, 0.0),
        "8 noisy, varying": Shape(1000, 8, 6, 4, 0.05),
        "200 alike": Shape(50, 200, 8, 2, 0.1),
    }.items():
        test_shape = shape._replace(n_customers=N_TEST_ROWS, rows_per_customer=1)
        numbers = customers(rng, shape), customers(rng, test_shape)
        classes = [(x, (y > 0).astype(np.int64)) for x, y in numbers]
        for task, (train, test) in {"numbers": numbers, "classes": classes}.items():
            yield f"{name}, {task}", workload(train, test)
            yield "  shuffled", workload(train, test, rng.permutation(len(train[1])))


def repeated(name: str, x: pd.DataFrame, y: np.ndarray) -> Iterator[tuple[str, Workload]]:
    """Turns a table of independent rows into duplicated, jittered and oversampled workloads."""
    rng = np.random.default_rng(0)
    n_rows = min(4000, len(y) // 2)
    train_rows = np.arange(n_rows)
    test = x[n_rows:][:N_TEST_ROWS], y[n_rows:][:N_TEST_ROWS]
    yield f"{name} twice", workload((x, y), test, rng.permutation(np.tile(train_rows, 2)))

    def jittered(x: pd.DataFrame) -> pd.DataFrame:
        numbers = x.select_dtypes("number")
        return x.assign(**numbers + 0.05 * numbers.std().values * rng.normal(size=numbers.shape))

    rows = rng.permutation(np.tile(train_rows, 4))
    yield "  4 snapshots", workload((jittered(x.iloc[rows]), y[rows]), (jittered(test[0]), test[1]))
    if y.dtype.kind == "i" and y.max() == 1:
        rare = np.flatnonzero(y[train_rows] == (y.mean() < 0.5))
        duplicates = rng.choice(rare, max(0, n_rows - 2 * len(rare)))
        yield (
            "  oversampled",
            workload((x, y), test, rng.permutation(np.r_[train_rows, duplicates])),
        )


def in_time_order(path: Path) -> Iterator[tuple[str, Workload]]:
    """Yields four windows of a table in time order, each tested on the next 13% of the rows."""
    x = pd.read_parquet(path)
    y = x.pop("target")
    y = y.cat.codes.to_numpy(np.int64) if y.dtype == "category" else y.to_numpy(float)
    for start, end in [(0, 44), (22, 66), (44, 88), (0, 75)]:
        start, end, last = (len(y) * percent // 100 for percent in (start, end, end + 13))
        train, test = (x[start:end], y[start:end]), (x[end:last], y[end:last])
        yield f"rows {start} to {end}", workload(train, test)
