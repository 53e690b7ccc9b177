"""Reading targets and weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forestrs._input.columns import Numbers, as_labels, as_numbers, is_missing
from forestrs._input.frames import prefix_errors, read_columns, read_vector
from forestrs._input.misread import refuse_inconsistent_spellings

Floats = NDArray[np.float64]

_MAX_LABELS_IN_ERROR = 20


def check_length(items: NDArray[Any], n_rows: int) -> None:
    if len(items) != n_rows:
        raise ValueError(f"it has {len(items)} rows, and X has {n_rows}")


def _refuse_first(is_bad: NDArray[np.bool_], values: NDArray[Any], rule: str) -> None:
    """Raise for the first row where `is_bad` holds, quoting its value and the rule it breaks."""
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(f"row {row} is {str(values[row]).replace('nan', 'NaN')}; {rule}")


def read_numbers(data: Any, n_rows: int, name: str) -> Floats:
    with prefix_errors(name):
        numbers = as_numbers(read_vector(data))
        if numbers is None or numbers.quantity != "number":
            raise ValueError("it must hold numbers; convert it, or use a classifier for labels")
        check_length(numbers.values, n_rows)
        values = np.require(numbers.values, np.float64, ["C", "A"])
        _refuse_first(~np.isfinite(values), values, "every row needs a finite number")
    return values


def read_number_columns(data: Any, n_rows: int) -> Floats:
    """Read regression targets: a vector for one target, or a matrix with a column for each."""
    with prefix_errors("y"):
        parts = read_columns(data)
    columns = [read_numbers(part, n_rows, "y") for part in parts]
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


def read_weights(data: Any, n_rows: int) -> Floats | None:
    if data is None:
        return None
    if isinstance(data, int | float):
        data = np.full(n_rows, data)
    weights = read_numbers(data, n_rows, "sample_weight")
    with prefix_errors("sample_weight"):
        _refuse_first(weights < 0, weights, "weights must not be negative")
        if not weights.any():
            raise ValueError("every weight is zero; at least one must be positive")
    return weights


def read_classes(
    data: Any, n_rows: int, name: str, checks_spelling: bool = False
) -> tuple[NDArray[Any], NDArray[np.uint32]]:
    """The sorted distinct labels, and each row's index among them."""
    with prefix_errors(name):
        column = read_vector(data)
        check_length(column[0], n_rows)
        if isinstance(column, Numbers):
            if column.quantity != "number":
                raise ValueError(f"Unknown label type: {column.quantity}; convert it to text")
            if (values := column.values).dtype.kind == "f":
                _refuse_first(~np.isfinite(values), values, "every row needs a label")
                rule = "Unknown label type: continuous. Use a regressor, or give labels as text"
                _refuse_first(values != np.floor(values), values, rule)
            classes, codes = np.unique(values, return_inverse=True)
            return classes, codes.astype(np.uint32)
        labels = as_labels(column)
        found = {labels.values[index] for index in labels.used()}
        if len({isinstance(label, str) for label in found}) > 1:
            raise ValueError("Unknown label type: it mixes text with other values")
        ordered = sorted(found)
        if checks_spelling and not labels.declared:
            advice = "; or, if they are different classes, give y a category dtype"
            refuse_inconsistent_spellings(
                [label for label in ordered if isinstance(label, str)], advice
            )
        code_of = {label: code for code, label in enumerate(ordered)}
        codes = labels.recode([-1 if is_missing(v) else code_of.get(v, -1) for v in labels.values])
        if (codes < 0).any():
            raise ValueError(f"row {codes.argmin()} is missing (NaN); every row needs a label")
    is_text_array = isinstance(data, np.ndarray) and data.dtype.kind in "US"
    is_numbers = all(isinstance(label, int | float | np.number | np.bool_) for label in ordered)
    classes = np.array(ordered) if is_text_array or is_numbers else np.fromiter(ordered, object)
    return classes, codes.astype(np.uint32)


def read_class_columns(data: Any, n_rows: int) -> tuple[list[NDArray[Any]], NDArray[np.uint32]]:
    """Each target's sorted labels, and the rows' class indices: a vector for one target, or a
    matrix with a column for each."""
    with prefix_errors("y"):
        parts = read_columns(data)
    labels, codes = zip(*(read_classes(part, n_rows, "y", True) for part in parts), strict=True)
    return list(labels), codes[0] if len(codes) == 1 else np.stack(codes, axis=1)


def apply_class_weights(
    class_weight: Any, labels: list[NDArray[Any]], codes: NDArray[Any], weights: Floats | None
) -> Floats | None:
    """Multiply each row's weight by the weight of its class in every target."""
    if class_weight is None:
        return weights
    n_copies = len(labels) if isinstance(class_weight, str) else 1
    rules = class_weight if isinstance(class_weight, list) else [class_weight] * n_copies
    if len(rules) != len(labels):
        raise ValueError(
            f"number of elements in class_weight should match number of outputs: {len(labels)}"
        )
    product = np.ones(len(codes)) if weights is None else weights.copy()
    for rule, classes, column in zip(rules, labels, codes.reshape(len(codes), -1).T, strict=True):
        product *= _class_factors(rule, classes.tolist(), column, weights)[column]
    return product


def restrict_class_weight(class_weight: Any, present: NDArray[Any]) -> Any:
    """Drop the labels that are not `present` from a dict of class weights, as a fold needs."""
    if not isinstance(class_weight, dict):
        return class_weight
    return {label: class_weight[label] for label in present.tolist() if label in class_weight}


def balancing_factors(totals: NDArray[Any]) -> Floats:
    """The class weights that give every non-empty class the same total weight."""
    return np.asarray(totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1))


def _class_factors(
    rule: Any, labels: list[Any], codes: NDArray[Any], weights: Floats | None
) -> Any:
    if isinstance(rule, str):
        return balancing_factors(np.bincount(codes, weights, len(labels)))
    # `class_weight` may name a label that has no rows, as in a fold. But if some class also lacks a
    # weight, the label is probably misspelt.
    unknown, unweighted = rule.keys() - labels, labels - rule.keys()
    if unknown and unweighted:
        raise ValueError(
            f"class_weight has {unknown}, but the classes are {labels[:_MAX_LABELS_IN_ERROR]}"
        )
    with prefix_errors("class_weight"):
        factors = np.array([rule.get(label, 1) for label in labels], np.float64)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"weights must be finite and not negative, but are {rule}")
    return factors
