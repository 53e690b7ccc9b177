"""Checks that the target and other arguments match the rows and columns of X."""

from typing import Any

import numpy as np

from forestrs._input.columns import Column, as_labels, as_numbers
from forestrs._input.frames import Frame, is_from, read_columns, read_vector


def refuse_reordered_index(X: Any, **others: Any) -> None:
    """Raise if two pandas arguments have the same index labels in a different order.

    We pair rows by position and pandas pairs them by label, so such input is ambiguous.
    """
    indexed = [
        (name, data.index)
        for name, data in ({"X": X} | others).items()
        if is_from(data, "pandas", "DataFrame", "Series")
    ]
    for name, index in indexed[1:]:
        first_name, first = indexed[0]
        if len(index) != len(first) or index.nlevels != first.nlevels or index.equals(first):
            continue
        if index.isin(first).all() and first.isin(index).all():
            raise ValueError(
                f"{name} has the index labels of {first_name} in another order. To pair rows by "
                f"label, pass {name}.loc[{first_name}.index]; by position, pass {name}.to_numpy()"
            )


def refuse_target_in_features(frame: Frame, y: Any) -> None:
    """Raise if X has a column with the name and the values of a target."""
    if frame.names is None or not hasattr(y, "shape"):
        return
    names = getattr(y, "column_names", getattr(y, "columns", [getattr(y, "name", None)]))
    for index, name in enumerate(names):
        if name is not None and name in frame.names:
            target = read_vector(read_columns(y)[index])
            if _are_equal(frame.column(frame.names.index(name)), target):
                raise ValueError(
                    f"X still has the target, {name!r}, so a model would only copy it. Drop that "
                    f"column, for example with y = X.pop({name!r})"
                )


def _are_equal(first: Column, second: Column) -> bool:
    numbers = as_numbers(first), as_numbers(second)
    if numbers[0] is not None and numbers[1] is not None:
        return np.array_equal(numbers[0].values, numbers[1].values)
    own, other = as_labels(first), as_labels(second)
    code_of = {value: code for code, value in enumerate(other.values)}
    return np.array_equal(own.recode([code_of.get(value, -1) for value in own.values]), other.codes)
