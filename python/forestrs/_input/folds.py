"""Reading the folds that a user gives for cross-validation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.uint32]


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
