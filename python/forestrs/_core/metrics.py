"""The standard metrics for regression and classification."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forestrs._input.targets import Floats

Codes = NDArray[Any]
LOSSES = frozenset({"rmse", "mae", "log_loss"})


def r2(y: Floats, predicted: Floats, weights: Floats | None = None) -> float:
    """R², which is 1 − RSS/TSS, averaged over the targets if there are several. For a constant
    target it is 1 if the predictions are exact, and otherwise 0."""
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


def regression_metrics(y: Floats, predicted: Floats, weights: Floats) -> dict[str, float]:
    errors = np.abs(y - predicted)
    return {
        "rmse": float(np.sqrt(np.average(errors**2, weights=weights))),
        "r2": r2(y, predicted, weights),
        "mae": float(np.average(errors, weights=weights)),
    }


def label_metrics(y: Codes, predicted: Codes, weights: Floats, n_classes: int) -> dict[str, float]:
    """Accuracy and Cohen's kappa. Two classes also get sensitivity and specificity, with the
    second class as the positive one. A metric that is undefined on these rows is NaN."""

    def class_shares(codes: Codes, row_weights: Floats) -> NDArray[Any]:
        return np.asarray(np.bincount(codes, row_weights, n_classes) / weights.sum())

    observed = class_shares(y, weights)
    correct = class_shares(y, weights * (y == predicted))
    agreement = accuracy(y, predicted, weights)
    by_chance = observed @ class_shares(predicted, weights)
    metrics = {"accuracy": agreement, "kappa": _ratio(agreement - by_chance, 1 - by_chance)}
    if n_classes == 2:
        metrics["sensitivity"] = _ratio(correct[1], observed[1])
        metrics["specificity"] = _ratio(correct[0], observed[0])
    return metrics


def probability_metrics(y: Codes, probabilities: Floats, weights: Floats) -> dict[str, float]:
    """Log loss and ROC AUC. With more than two classes, the AUC is the mean one-versus-rest AUC of
    the classes that occur in y."""
    of_true_class = np.maximum(probabilities[np.arange(len(y)), y], np.finfo(np.float64).eps)
    present = np.unique(y)
    positives = present[1:] if probabilities.shape[1] == 2 else present
    areas = [_roc_auc(y == code, probabilities[:, code], weights) for code in positives]
    return {
        "log_loss": float(0 - np.average(np.log(of_true_class), weights=weights)),
        "roc_auc": float(np.mean(areas)) if len(present) > 1 else np.nan,
    }


def _roc_auc(is_positive: NDArray[np.bool_], scores: Floats, weights: Floats) -> float:
    """The chance that a positive row outscores a negative one, with ties counting half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    positive, negative = (
        np.bincount(ranks, weights * side) for side in (is_positive, ~is_positive)
    )
    return _ratio(positive @ (negative.cumsum() - negative / 2), positive.sum() * negative.sum())


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else np.nan
