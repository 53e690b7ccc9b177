"""The tables that the benchmark runs on."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

# The arguments of `dense` for each synthetic table: its rows, classes and columns.
SYNTHETIC = {
    "dense-50k": (66_667, 0),
    "dense-classes": (200_000, 2),
    "dense-numbers": (200_000, 0),
    "dense-1m": (1_000_000, 2),
    "dense-10m": (10_000_000, 2),
    "wide-short": (534, 0, 3000),
    "wide-classes": (2667, 10, 216),
    "wide-tall": (133_334, 0, 300),
}
BOSTON = Path(__file__).parents[1] / "tests/data/boston.csv"
FASHION_ROWS = 20_000
# The log loss clips probabilities here, so that one confident mistake cannot dominate it.
MIN_PROBABILITY = 1e-4


@dataclass
class Workload:
    """A table split into training and test rows. `n_classes` is zero for regression."""

    x: Any
    y: np.ndarray
    x_test: Any
    y_test: np.ndarray
    n_classes: int

    def loss(self, predicted: np.ndarray, class_loss: str) -> float:
        """Returns the RMSE, or for classes the log loss or the square root of the Brier score."""
        if not self.n_classes:
            return float(np.sqrt(np.mean((predicted - self.y_test) ** 2)))
        if predicted.ndim == 1:
            predicted = np.column_stack([1 - predicted, predicted])
        truth = np.eye(self.n_classes)[self.y_test]
        if class_loss == "log":
            of_true_class = (predicted * truth).sum(axis=1)
            return float(-np.log(np.maximum(of_true_class, MIN_PROBABILITY)).mean())
        return float(np.sqrt(((predicted - truth) ** 2).sum(axis=1).mean()))


def available(name: str, data: Path | None, fashion: Path) -> bool:
    table = name.partition(":")[0]
    if table == "fashion":
        return fashion.is_dir()
    is_built_in = table in SYNTHETIC or table == "boston"
    return is_built_in or (data is not None and (data / f"{table}.parquet").exists())


def load(name: str, data: Path, fashion: Path) -> Workload:
    """Loads a table, and holds out every fourth row.

    `name` is the table's name, optionally followed by `:frame`, `:float64` or `:fortran`.
    """
    table, _, form = name.partition(":")
    if table in SYNTHETIC:
        x, y = dense(*SYNTHETIC[table])
    elif table == "boston":
        x = pd.read_csv(BOSTON)
        y = x.pop("medv").to_numpy()
    elif table == "fashion":
        x, y = _fashion(fashion)
    else:
        x, y = _parquet(data / f"{table}.parquet", keep_frame=form == "frame")
    held_out = np.arange(len(y)) % 4 == 0
    train, test = _in_form(form, x[~held_out], x[held_out])
    n_classes = int(y.max()) + 1 if y.dtype.kind in "iu" else 0
    return Workload(train, y[~held_out], test, y[held_out], n_classes)


def _in_form(form: str, *parts: Any) -> Iterator[Any]:
    for part in parts:
        if form == "frame":
            yield part.reset_index(drop=True)
        else:
            dtype = np.float64 if form == "float64" else np.float32
            yield np.asarray(part, dtype=dtype, order="F" if form == "fortran" else "C")


def dense(
    n_rows: int, n_classes: int, n_columns: int = 28, *, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """A table whose target depends on its first 12 columns. It is a number if `n_classes` is 0."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + np.abs(x[:, 3]) - 0.8
    signal = signal + x[:, 4:12] @ np.linspace(0.6, 0.1, 8) + rng.standard_normal(n_rows)
    if not n_classes:
        return x, signal
    edges = [0] if n_classes == 2 else np.quantile(signal, np.arange(1, n_classes) / n_classes)
    return x, np.digitize(signal, edges)


def _fashion(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    labels = read("train-labels-idx1-ubyte.gz", 8)
    return images[:FASHION_ROWS], labels[:FASHION_ROWS].astype(np.int64)


def _parquet(path: Path, keep_frame: bool) -> tuple[Any, np.ndarray]:
    frame = pd.read_parquet(path)
    target = frame.pop("target")
    y = target.cat.codes.to_numpy(np.int64) if target.dtype == "category" else target.to_numpy()
    if keep_frame:
        return frame, y
    codes = {name: frame[name].cat.codes for name in frame.select_dtypes("category")}
    numbers = frame.assign(**codes).astype(np.float32)
    return numbers.fillna(numbers.median()).to_numpy(), y
