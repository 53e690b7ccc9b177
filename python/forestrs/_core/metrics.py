"""Scores of predictions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forestrs._input.targets import Floats

Codes = NDArray[Any]
LOSSES = frozenset({"rmse", "mae", "log_loss"})


def r2(y: Floats, predicted: Floats, weights: Floats | None = None) -> float:
    """1 − RSS/TSS. For a constant target it is 1 if the predictions are right, else 0.
    Several targets get the mean of theirs."""
    _check_shapes(y, predicted)
    if y.ndim > 1:
        return float(np.mean([r2(a, b, weights) for a, b in zip(y.T, predicted.T, strict=True)]))
    if weights is not None:
        y, predicted, weights = (array[weights > 0] for array in (y, predicted, weights))
    residual = np.average((y - predicted) ** 2, weights=weights)
    total = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    return float(1 - residual / total) if np.ptp(y) and total else float(residual == 0)


def accuracy(y: NDArray[Any], predicted: NDArray[Any], weights: Floats | None = None) -> float:
    _check_shapes(y, predicted)
    return float(np.average((y == predicted).reshape(len(y), -1).all(axis=1), weights=weights))


def _check_shapes(y: NDArray[Any], predicted: NDArray[Any]) -> None:
    if y.shape != predicted.shape:
        raise ValueError(f"y has shape {y.shape}, and the predictions have {predicted.shape}")


def of_numbers(y: Floats, predicted: Floats, weights: Floats) -> dict[str, float]:
    errors = np.abs(y - predicted)
    return {
        "rmse": float(np.sqrt(np.average(errors**2, weights=weights))),
        "r2": r2(y, predicted, weights),
        "mae": float(np.average(errors, weights=weights)),
    }


def of_labels(y: Codes, predicted: Codes, weights: Floats, n_classes: int) -> dict[str, float]:
    """Of two classes, the second is the positive one. What the rows cannot tell is NaN."""
    observed, called, right = (
        np.bincount(codes, shares, n_classes) / weights.sum()
        for codes, shares in [(y, weights), (predicted, weights), (y, weights * (y == predicted))]
    )
    share, by_chance = accuracy(y, predicted, weights), observed @ called
    metrics = {"accuracy": share, "kappa": _ratio(share - by_chance, 1 - by_chance)}
    if n_classes == 2:
        metrics["sensitivity"] = _ratio(right[1], observed[1])
        metrics["specificity"] = _ratio(right[0], observed[0])
    return metrics


def of_probabilities(y: Codes, probabilities: Floats, weights: Floats) -> dict[str, float]:
    """With over two classes, AUC is the mean over those present of each against the rest."""
    of_truth = np.maximum(probabilities[np.arange(len(y)), y], np.finfo(np.float64).eps)
    present = np.unique(y)
    positives = present[1:] if probabilities.shape[1] == 2 else present
    areas = [_area(y == code, probabilities[:, code], weights) for code in positives]
    return {
        "log_loss": float(0 - np.average(np.log(of_truth), weights=weights)),
        "roc_auc": float(np.mean(areas)) if len(present) > 1 else np.nan,
    }


def _area(is_positive: NDArray[np.bool_], scores: Floats, weights: Floats) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    positive, negative = (
        np.bincount(ranks, weights * side) for side in (is_positive, ~is_positive)
    )
    return _ratio(positive @ (negative.cumsum() - negative / 2), positive.sum() * negative.sum())


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else np.nan
