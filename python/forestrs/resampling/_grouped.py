"""Folds that keep each group whole."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray


def grouped_folds(
    groups: NDArray[Any], n_folds: int, rng: "np.random.RandomState | None"
) -> NDArray[Any]:
    """Each row's fold. Whole groups go to the smallest fold so far, roughly the largest first."""
    _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < n_folds:
        raise ValueError(f"{n_folds} folds need as many groups, and there are {len(sizes)}")
    priorities = sizes * (1 if rng is None else rng.uniform(1, 3, len(sizes)))
    folds, heap = np.empty(len(sizes), np.int64), [(0, fold) for fold in range(n_folds)]
    for group in np.argsort(-priorities, kind="stable").tolist():
        n_rows, folds[group] = heap[0]
        heapq.heapreplace(heap, (n_rows + int(sizes[group]), heap[0][1]))
    return folds[indices]
