"""Lazy predictions, by partition."""

from typing import Any

import dask
import numpy as np

from forestrs._core.estimator import Estimator


def predict(model: Any, X: Any) -> Any:
    """Lazy predictions: a Dask array for a Dask array, or a series with the index of a Dask
    frame."""
    return _by_partition(model, X, "predict")


def predict_proba(model: Any, X: Any) -> Any:
    """Lazy class probabilities, with a column for each class. The model must have one target."""
    return _by_partition(model, X, "predict_proba")


def _by_partition(model: Any, X: Any, method: str) -> Any:
    model = getattr(model, "best_estimator_", model)
    if not (isinstance(model, Estimator) and dask.is_dask_collection(X)):
        raise TypeError("this takes a fitted forestrs model, and a Dask array or frame")
    fitted = model._fitted
    if method == "predict_proba" and len(fitted.labels) != 1:
        raise TypeError("predict_proba takes a classifier with one target")
    no_outputs = np.empty((0, fitted.model.n_outputs))
    empty = no_outputs if method == "predict_proba" else fitted.predictions(no_outputs)
    # Dask gives each partition one thread.
    shared = dask.delayed(model._shallow_copy({"n_jobs": 1}), traverse=False, pure=False)
    if hasattr(X, "map_partitions"):
        fitted.schema.find(list(X.columns), len(X.columns), type(model).__name__)
        names = fitted.labels[0] if method == "predict_proba" else None
        meta = _with_index_of(X._meta, empty, names)
        return X.map_partitions(_predict_frame, shared, method, names, meta=meta)
    X = X.rechunk({1: -1})
    shape: Any = {"chunks": (X.chunks[0], empty.shape[1:])} if empty.ndim > 1 else {"drop_axis": 1}
    return X.map_blocks(_predict_block, shared, method, meta=empty, **shape)


def _predict_block(block: Any, model: Any, method: str) -> Any:
    return getattr(model, method)(block)


def _predict_frame(frame: Any, model: Any, method: str, names: Any) -> Any:
    return _with_index_of(frame, _predict_block(frame, model, method), names)


def _with_index_of(frame: Any, values: Any, names: Any) -> Any:
    """`values` as a pandas series or frame with the index of `frame`."""
    import pandas

    dtype = object if values.dtype.kind in "OUS" else None
    if values.ndim == 1:
        return pandas.Series(values, frame.index, dtype, "prediction")
    return pandas.DataFrame(values, frame.index, names, dtype)
