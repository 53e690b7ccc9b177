"""Folds for cross-validation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.uint32]


def stratified_folds(y: NDArray[Any], n_folds: int, rng: "np.random.RandomState") -> NDArray[Any]:
    """Each row's fold. Every run of `n_folds` rows in the order of `y` is dealt out at random, so
    the folds have alike sizes and alike shares of each class or quantile."""
    n_folds = min(n_folds, len(y))
    order = _shuffled_order(y, rng)
    n_runs = -(-len(y) // n_folds)
    # Class codes are shuffled already, and one deal for all runs keeps each class even.
    deals = rng.random_sample((n_runs if y.dtype.kind == "f" else 1, n_folds)).argsort(axis=1)
    folds = np.empty(len(y), np.int64)
    folds[order] = np.resize(deals, len(y))
    return folds


def stratified_share(y: NDArray[Any], count: int, rng: "np.random.RandomState") -> NDArray[Any]:
    """About `count` rows, evenly spread over the order of `y`. Each class keeps a row back."""
    order = _shuffled_order(y, rng)
    if y.dtype.kind != "f":
        order = order[1:][np.diff(y[order]) == 0]
    steps = (np.arange(min(count, len(order))) + rng.random_sample()) * len(order)
    return np.sort(order[(steps / min(count, len(order) or 1)).astype(np.int64)])


def _shuffled_order(y: NDArray[Any], rng: "np.random.RandomState") -> NDArray[Any]:
    shuffled = rng.permutation(len(y))
    order: NDArray[Any] = shuffled[np.argsort(y[shuffled], kind="stable")]
    return order


def read_folds(cv: Any, X: Any, y: Any, n_rows: int) -> list[tuple[Rows, Rows]]:
    """The (train, test) rows of a splitter, or of a list of pairs."""
    pairs = list(cv.split(X, y) if hasattr(cv, "split") else cv)
    if not pairs or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs):
        raise ValueError("cv must give at least one (train, test) pair of row indices")
    return [(_rows(train, n_rows), _rows(test, n_rows)) for train, test in pairs]


def _rows(indices: Any, n_rows: int) -> Rows:
    rows = np.asarray(indices)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError("cv must give row indices or masks, in (train, test) pairs")
    if (outside := rows[(rows < 0) | (rows >= n_rows)]).size:
        raise ValueError(f"cv names row {outside[0]}, but X has {n_rows} rows")
    return rows.astype(np.uint32)
