"""Pictures. Each takes `ax=` and returns the axes; they need the `plot` extra."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ._base import Estimator
from ._canvas import GREY, axes, bars, label_rows, plain, pyplot
from ._frames import count_rows_of
from ._outline import PALETTE, depth_for
from ._pairing import refuse_other_order
from ._targets import read_classes, read_numbers
from ._tree import MOST_LEAVES_DRAWN, SingleTree, outliner

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ERROR_BARS = 40
_MOST_CLASSES_NAMED = 40
_MOST_CLASSES_COUNTED = 15


def plot_tree(
    decision_tree: SingleTree,
    *,
    feature_names: Sequence[object] | None = None,
    class_names: Sequence[object] | None = None,
    max_depth: int | None = None,
    decimals: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a tree. Without `max_depth`, one of over 32 leaves is cut to about that many.

    Without `ax`, the figure is made as large as the tree needs.
    """
    figures = pyplot()
    from ._drawing import Layout

    outline = outliner(decision_tree, feature_names, class_names, decimals)
    depth = depth_for(outline.tree, MOST_LEAVES_DRAWN) if max_depth is None else max_depth
    layout = Layout(outline.items(depth), outline.classes)
    if ax is None:
        ax = figures.figure(figsize=layout.inches).add_axes((0, 0, 1, 1))
    layout.draw(ax)
    return ax


def plot_pruning(decision_tree: SingleTree, *, ax: "Axes | None" = None) -> "Axes":
    """Cross-validated loss against tree size, for a tree fitted with `ccp_alpha="cv"`."""
    if decision_tree.__sklearn_is_fitted__() and not hasattr(decision_tree, "pruning_table_"):
        raise ValueError("plot_pruning needs a tree fitted with ccp_alpha='cv'")
    table, ax = decision_tree.pruning_table_, axes(ax)
    sizes, loss, error, blue = table["n_leaves"], table["cv_loss"], table["cv_se"], PALETTE[0]
    label = "cross-validated ± standard error"
    if len(sizes) <= _MOST_ERROR_BARS:
        ax.errorbar(
            sizes, loss, error, c=blue, marker="o", ms=4, capsize=2, elinewidth=0.8, label=label
        )
        ax.locator_params(axis="x", integer=True)
    else:
        ax.plot(sizes, loss, c=blue, label=label)
        ax.fill_between(sizes, loss - error, loss + error, color=blue, alpha=0.2, lw=0)
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:,.0f}")
    is_classifier = hasattr(decision_tree, "classes_")
    # A classifier's training loss is comparable only if it is misclassification too.
    if not is_classifier or decision_tree._own_params()["prune_on"] == "error":
        ax.plot(sizes, table["train_loss"], c=GREY, lw=1, label="training")
    best, n_leaves = loss.argmin(), decision_tree.get_n_leaves()
    ax.axhline(loss[best] + error[best], c=blue, ls=":", lw=1, label="least + one standard error")
    noun = "leaf" if n_leaves == 1 else "leaves"
    ax.axvline(n_leaves, c=PALETTE[5], ls="--", lw=1.2, label=f"chosen: {n_leaves} {noun}")
    ax.set(xlabel="leaves", ylabel="misclassification" if is_classifier else "mean squared error")
    ax.legend(framealpha=0.9, edgecolor="none")
    return ax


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
    own = "misclassification" if hasattr(model, "classes_") else "squared_error"
    ax.set(
        xlabel="round" if "loss" in params else "trees",
        ylabel=f"mean loss ({params.get('loss', own)})",
    )
    ax.locator_params(axis="x", integer=True)
    ax.legend(edgecolor="none")
    return ax


def plot_importance(model: Any, *, top: int = 20, ax: "Axes | None" = None) -> "Axes":
    """The `top` features by `feature_importances_`, of a model or of a search's winner; or those of
    a result of `permutation_importance`."""
    if hasattr(model, "importances_mean"):
        return cast("Axes", model.plot(top=top, ax=ax))
    model = getattr(model, "best_estimator_", model)
    shares = model.feature_importances_
    names = getattr(model, "feature_names_in_", [f"x{place}" for place in range(len(shares))])
    return bars(names, shares, None, "share of importance", top, ax)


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
        refuse_other_order(X, y=y)
        predicted = model.predict(X)
    n_rows, ax = count_rows_of(predicted), axes(ax, (5, 4.6))
    if hasattr(getattr(model, "best_estimator_", model), "classes_"):
        _confusion(ax, *(read_classes(side, n_rows, "y") for side in (y, predicted)))
    else:
        y = read_numbers(y, n_rows, "y")
        ends = [min(y.min(), predicted.min()), max(y.max(), predicted.max())]
        ax.plot(ends, ends, c=GREY, lw=1)
        size, opacity = np.clip([200 / n_rows**0.5, 20 / n_rows**0.5], [2, 0.1], [5, 0.7])
        ax.plot(y, predicted, "o", c=PALETTE[0], ms=size, alpha=opacity, mew=0, rasterized=True)
        ax.set(xlabel="observed", ylabel="predicted", aspect="equal")
    return ax


def _confusion(ax: "Axes", observed: tuple[Any, Any], predicted: tuple[Any, Any]) -> None:
    """Each side is its classes, and each row's place among them."""
    classes = np.union1d(observed[0], predicted[0])
    rows, columns = (np.searchsorted(classes, own)[codes] for own, codes in (observed, predicted))
    counts = np.zeros((len(classes), len(classes)), np.int64)
    np.add.at(counts, (rows, columns), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(classes) <= _MOST_CLASSES_COUNTED:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            size = min(11, 80 / len(classes))
            ax.text(column, row, f"{count:,}", ha="center", va="center", c=colour, size=size)
    if len(classes) <= _MOST_CLASSES_NAMED:
        labels = [plain(label) for label in classes.tolist()]
        is_crowded = max(map(len, labels)) * len(labels) > 45
        ax.set_xticks(range(len(labels)), labels, rotation=90 * is_crowded)
        label_rows(ax, classes.tolist())
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.set(xlabel="predicted", ylabel="observed")
