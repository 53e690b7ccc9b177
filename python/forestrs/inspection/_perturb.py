"""Predicting rows with one column's values replaced."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forestrs._core.estimator import Estimator
from forestrs._input.schema import Blocks
from forestrs._input.targets import Floats

# One batch of copied rows holds about this many values and rows at most, which bounds its memory.
_CELLS_AT_ONCE = 2**22
_ROWS_AT_ONCE = 2**17


def _locate(blocks: Blocks, feature: int) -> tuple[int, int]:
    """The index of the block that holds a feature, and the feature's column in that block."""
    index = 0
    while feature >= blocks[index].shape[1]:
        feature -= blocks[index].shape[1]
        index += 1
    return index, feature


def column_of(blocks: Blocks, feature: int) -> NDArray[Any]:
    index, column = _locate(blocks, feature)
    values = blocks[index][:, [column]]
    return np.ravel(values if isinstance(values, np.ndarray) else values.toarray())


def with_column(blocks: Blocks, feature: int, values: NDArray[Any]) -> Blocks:
    """The blocks with one feature's values replaced. Dense blocks are sliced and not copied."""
    index, column = _locate(blocks, feature)
    parts = [blocks[index][:, :column], values[:, None], blocks[index][:, column + 1 :]]
    if not isinstance(parts[0], np.ndarray):
        from scipy import sparse

        return [sparse.hstack([*map(sparse.csr_array, parts)], "csr").sorted_indices()]
    return [*blocks[:index], *(part for part in parts if part.shape[1]), *blocks[index + 1 :]]


def predict_with_values(
    model: Estimator, blocks: Blocks, columns: dict[int, NDArray[Any]]
) -> Iterator[tuple[NDArray[np.intp], Floats]]:
    """Predict each row several times, with other values in some of its features.

    `columns` maps each of those features to its values, with shape (rows, values). This yields
    batches of row indices with their outputs, which have shape (rows, values, outputs).
    """
    n_rows, n_values = next(iter(columns.values())).shape
    n_cells = sum(b.shape[1] if isinstance(b, np.ndarray) else b.nnz / n_rows + 1 for b in blocks)
    batch_size = math.ceil(min(_ROWS_AT_ONCE, _CELLS_AT_ONCE / n_cells) / n_values)
    for start in range(0, n_rows, batch_size):
        # A row's copies are adjacent, so that the tree nodes they share stay in the cache.
        rows = np.arange(start, min(start + batch_size, n_rows))
        varied = [block[rows.repeat(n_values)] for block in blocks]
        for feature, values in columns.items():
            varied = with_column(varied, feature, values[rows].ravel())
        yield rows, model._outputs_from_blocks(varied).reshape(len(rows), n_values, -1)


def shuffled(X: Any, index: int, order: NDArray[Any]) -> Any:
    """A copy of the user's table with the column at `index` permuted by `order`."""
    if hasattr(X, "iloc"):
        X = X.copy(deep=False)
        X.isetitem(index, X.iloc[order, index].array)
        return X
    if hasattr(X, "with_columns"):
        return X.with_columns(X.to_series(index)[order])
    if hasattr(X, "set_column"):
        return X.set_column(index, X.field(index), X.column(index).take(order))
    if hasattr(X, "tocsr"):
        blocks = [X.tocsr()]
        return with_column(blocks, index, column_of(blocks, index)[order])[0]
    X = np.array(X, getattr(X, "dtype", object))
    X[:, index] = X[order, index]
    return X
