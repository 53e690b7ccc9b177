"""Plots of fitted models. Each takes `ax=` and returns the axes. They need the `plot` extra."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from forestrs._core.estimator import Estimator
from forestrs._input.frames import count_rows_of
from forestrs._input.pairing import refuse_reordered_index
from forestrs._input.targets import read_classes, read_numbers
from forestrs.plotting._canvas import GREY, PALETTE, axes, draw_bars, label_rows, label_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A confusion matrix has space for its classes' names, and for its counts, up to these sizes.
_MAX_CLASSES_NAMED = 40
_MAX_CLASSES_COUNTED = 15
# The column labels are rotated if they would need more characters than this side by side.
_MAX_LABEL_CHARACTERS = 45
# A cell with more than this share of its row is dark enough to need white text.
_DARK_CELL_SHARE = 0.6


def plot_learning_curve(model: Estimator, *, ax: "Axes | None" = None) -> "Axes":
    """A booster's training and validation loss by round, or a forest's out-of-bag error."""
    params = model._fitted.params
    names = {
        "validation_score_": "validation",
        "oob_curve_": "out of bag",
        "train_score_": "training",
    }
    curves = {label: getattr(model, name) for name, label in names.items() if hasattr(model, name)}
    if not curves:
        raise ValueError(
            "plot_learning_curve needs a booster, or a forest fitted with oob_score=True"
        )
    ax = axes(ax)
    for label, curve in curves.items():
        colour = GREY if label == "training" else PALETTE[0]
        ax.plot(range(1, len(curve) + 1), curve, c=colour, label=label)
    if "validation" in curves and not np.isnan(curves["validation"]).all():
        best = int(np.nanargmin(curves["validation"]))
        ax.plot(
            best + 1,
            curves["validation"][best],
            "o",
            c=PALETTE[5],
            label=f"{'stopped at' if best + 1 == len(curve) else 'least at'} round {best + 1}",
        )
    forest_loss = "misclassification" if hasattr(model, "classes_") else "squared_error"
    ax.set(
        xlabel="round" if "loss" in params else "trees",
        ylabel=f"mean loss ({params.get('loss', forest_loss)})",
    )
    ax.locator_params(axis="x", integer=True)
    ax.legend(edgecolor="none")
    return ax


def plot_importance(model: Any, *, top: int = 20, ax: "Axes | None" = None) -> "Axes":
    """Draw the `top` most important features as bars.

    `model` is a fitted model or a result of `tune`, whose `feature_importances_` are drawn, or a
    result of `permutation_importance`.
    """
    if hasattr(model, "importances_mean"):
        return cast("Axes", model.plot(top=top, ax=ax))
    model = getattr(model, "best_estimator_", model)
    shares = model.feature_importances_
    names = getattr(model, "feature_names_in_", [f"x{index}" for index in range(len(shares))])
    return draw_bars(names, shares, None, "share of importance", top, ax)


def plot_predictions(
    model: Any, X: Any = None, y: Any = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Predicted against observed, or a confusion matrix for classes.

    For a result of `tune`, leaving out X and y shows its held-out predictions.
    """
    if X is None and y is None and hasattr(model, "predictions_"):
        y, predicted = model.predictions_["observed"], model.predictions_["predicted"]
    elif X is None or y is None or not hasattr(model, "predict"):
        raise TypeError("plot_predictions takes a model with X and y, or a result of tune")
    else:
        refuse_reordered_index(X, y=y)
        predicted = model.predict(X)
    n_rows = count_rows_of(predicted)
    ax = axes(ax, (5, 4.6))
    if hasattr(getattr(model, "best_estimator_", model), "classes_"):
        _draw_confusion_matrix(ax, *(read_classes(side, n_rows, "y") for side in (y, predicted)))
    else:
        y = read_numbers(y, n_rows, "y")
        ends = [min(y.min(), predicted.min()), max(y.max(), predicted.max())]
        ax.plot(ends, ends, c=GREY, lw=1)
        # The more rows there are, the smaller and fainter their markers.
        size, opacity = np.clip([200 / n_rows**0.5, 20 / n_rows**0.5], [2, 0.1], [5, 0.7])
        ax.plot(y, predicted, "o", c=PALETTE[0], ms=size, alpha=opacity, mew=0, rasterized=True)
        ax.set(xlabel="observed", ylabel="predicted", aspect="equal")
    return ax


def _draw_confusion_matrix(
    ax: "Axes", observed: tuple[Any, Any], predicted: tuple[Any, Any]
) -> None:
    """`observed` and `predicted` each hold the distinct labels, and each row's index among them."""
    classes = np.union1d(observed[0], predicted[0])
    rows, columns = (
        np.searchsorted(classes, known)[codes] for known, codes in (observed, predicted)
    )
    counts = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(counts, (rows, columns), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(classes) <= _MAX_CLASSES_COUNTED:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > _DARK_CELL_SHARE else "black"
            size = min(11, 80 / len(classes))
            ax.text(column, row, f"{count:,}", ha="center", va="center", c=colour, size=size)
    if len(classes) <= _MAX_CLASSES_NAMED:
        labels = [label_text(label) for label in classes.tolist()]
        is_crowded = max(map(len, labels)) * len(labels) > _MAX_LABEL_CHARACTERS
        ax.set_xticks(range(len(labels)), labels, rotation=90 * is_crowded)
        label_rows(ax, classes.tolist())
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.set(xlabel="predicted", ylabel="observed")
