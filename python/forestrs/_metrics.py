"""Scores of predictions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._targets import Floats


def r2(y: Floats, predicted: Floats, weights: Floats | None = None) -> float:
    """1 − RSS/TSS. For a constant target it is 1 if the predictions are right, else 0."""
    if weights is not None:
        y, predicted, weights = (array[weights > 0] for array in (y, predicted, weights))
    residual = np.average((y - predicted) ** 2, weights=weights)
    total = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    return float(1 - residual / total) if np.ptp(y) and total else float(residual == 0)


def accuracy(y: NDArray[Any], predicted: NDArray[Any], weights: Floats | None = None) -> float:
    return float(np.average(y == predicted, weights=weights))
