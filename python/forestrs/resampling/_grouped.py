"""Folds that keep each group whole."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray

# When shuffling, groups are ordered by their size times a random factor from 1 to this. A larger
# factor varies the folds more between repeats, but balances their sizes less well.
_MAX_SIZE_JITTER = 3


def grouped_folds(
    groups: NDArray[Any], n_folds: int, rng: "np.random.RandomState | None"
) -> NDArray[Any]:
    """Each row's fold. Groups are taken roughly from the largest down, and each joins the fold that
    has the fewest rows so far."""
    _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < n_folds:
        raise ValueError(f"{n_folds} folds need as many groups, and there are {len(sizes)}")
    priorities = sizes * (1 if rng is None else rng.uniform(1, _MAX_SIZE_JITTER, len(sizes)))
    folds = np.empty(len(sizes), np.int64)
    heap = [(0, fold) for fold in range(n_folds)]
    for group in np.argsort(-priorities, kind="stable").tolist():
        n_rows, fold = heap[0]
        folds[group] = fold
        heapq.heapreplace(heap, (n_rows + int(sizes[group]), fold))
    return folds[indices]
