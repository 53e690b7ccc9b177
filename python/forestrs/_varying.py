"""Predicting rows with one column's values replaced."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._base import Estimator
from ._schema import Blocks
from ._targets import Floats

_CELLS_AT_ONCE = 2**22
_ROWS_AT_ONCE = 2**17


def _locate(blocks: Blocks, feature: int) -> tuple[int, int]:
    """The block that has a feature, and its place there."""
    index = 0
    while feature >= blocks[index].shape[1]:
        index, feature = index + 1, feature - blocks[index].shape[1]
    return index, feature


def column_of(blocks: Blocks, feature: int) -> NDArray[Any]:
    index, place = _locate(blocks, feature)
    column = blocks[index][:, [place]]
    return np.ravel(column if isinstance(column, np.ndarray) else column.toarray())


def with_column(blocks: Blocks, feature: int, values: NDArray[Any]) -> Blocks:
    """Dense blocks are not copied."""
    index, place = _locate(blocks, feature)
    parts = [blocks[index][:, :place], values[:, None], blocks[index][:, place + 1 :]]
    if not isinstance(parts[0], np.ndarray):
        from scipy import sparse

        return [sparse.hstack([*map(sparse.csr_array, parts)], "csr").sorted_indices()]
    return [*blocks[:index], *(part for part in parts if part.shape[1]), *blocks[index + 1 :]]


def vary(
    model: Estimator, blocks: Blocks, columns: dict[int, NDArray[Any]]
) -> Iterator[tuple[NDArray[np.intp], Floats]]:
    """Runs of rows, with their outputs for each of some values. `columns` gives some features those
    values, with shape (rows, values)."""
    n_rows, n_values = next(iter(columns.values())).shape
    n_cells = sum(b.shape[1] if isinstance(b, np.ndarray) else b.nnz / n_rows + 1 for b in blocks)
    step = math.ceil(min(_ROWS_AT_ONCE, _CELLS_AT_ONCE / n_cells) / n_values)
    for start in range(0, n_rows, step):
        # A row's copies go together, so that they find most of their paths in the cache.
        rows = np.arange(start, min(start + step, n_rows))
        varied = [block[rows.repeat(n_values)] for block in blocks]
        for feature, values in columns.items():
            varied = with_column(varied, feature, values[rows].ravel())
        yield rows, model._encoded_outputs(varied).reshape(len(rows), n_values, -1)


def shuffled(X: Any, place: int, order: NDArray[Any]) -> Any:
    """A copy of the user's table in which one column has its rows in another order."""
    if hasattr(X, "iloc"):
        X = X.copy(deep=False)
        X.isetitem(place, X.iloc[order, place].array)
        return X
    if hasattr(X, "with_columns"):
        return X.with_columns(X.to_series(place)[order])
    if hasattr(X, "set_column"):
        return X.set_column(place, X.field(place), X.column(place).take(order))
    if hasattr(X, "tocsr"):
        return with_column([X := X.tocsr()], place, column_of([X], place)[order])[0]
    X = np.array(X, getattr(X, "dtype", object))
    X[:, place] = X[order, place]
    return X
