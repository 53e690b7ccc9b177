"""Folds for cross-validation."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.uint32]
type Shuffler = np.random.RandomState | None


def stratified_folds(y: NDArray[Any], n_folds: int, rng: Shuffler) -> NDArray[Any]:
    """Each row's fold. The folds have alike sizes, and alike shares of each class or quantile."""
    folds = np.empty(len(y), np.int64)
    deal = np.arange(n_folds) if rng is None else rng.permutation(n_folds)
    folds[_dealing_order(y, 2 * n_folds, rng)] = np.resize(deal, len(y))
    return folds


def stratified_share(
    y: NDArray[Any], count: int, rng: "np.random.RandomState", are_labels: bool
) -> NDArray[Any]:
    """`count` rows, evenly spread over the order of `y`. A label's only row comes last."""
    order = _dealing_order(y, 4 * -(-len(y) // count), rng)
    if are_labels:
        is_new = np.r_[True, y[order][1:] != y[order][:-1], True]
        if len(others := order[~(is_new[:-1] & is_new[1:])]) >= count:
            order = others
    count = min(count, len(order))
    return np.sort(order[(np.arange(count) * len(order) + rng.randint(len(order))) // count])


def _dealing_order(y: NDArray[Any], run: int, rng: Shuffler) -> NDArray[Any]:
    """The rows by value, but with the values shuffled within runs of about `run` rows. Equal
    values stay together, so one order serves classes and numbers alike."""
    if rng is None:
        return np.argsort(y, kind="stable")
    _, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    turns = (np.cumsum(counts) - counts) // run + rng.random_sample(len(counts))
    shuffled = rng.permutation(len(y))
    order: NDArray[Any] = shuffled[np.argsort(turns[places[shuffled]], kind="stable")]
    return order


def grouped_folds(groups: NDArray[Any], n_folds: int, rng: Shuffler) -> NDArray[Any]:
    """Each row's fold. Whole groups go to the smallest fold so far, roughly the largest first."""
    _, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < n_folds:
        raise ValueError(f"{n_folds} folds need as many groups, and there are {len(sizes)}")
    turns = sizes * (1 if rng is None else rng.uniform(1, 3, len(sizes)))
    folds, heap = np.empty(len(sizes), np.int64), [(0, fold) for fold in range(n_folds)]
    for group in np.argsort(-turns, kind="stable").tolist():
        n_rows, folds[group] = heap[0]
        heapq.heapreplace(heap, (n_rows + int(sizes[group]), heap[0][1]))
    return folds[places]


def read_folds(cv: Any, X: Any, y: Any, n_rows: int, groups: Any = None) -> list[tuple[Rows, Rows]]:
    """The (train, test) rows of a splitter, or of a list of pairs."""
    pairs = list(
        cv.split(X, y, *([] if groups is None else [groups])) if hasattr(cv, "split") else cv
    )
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
