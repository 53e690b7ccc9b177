"""Pictures. Each takes `ax=` and returns the axes; they need the `plot` extra."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from ._base import Estimator
from ._outline import PALETTE, depth_for
from ._tree import MOST_LEAVES_DRAWN, SingleTree, outliner

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ERROR_BARS = 40


def _pyplot() -> Any:
    if find_spec("matplotlib") is None:
        raise ImportError("plots need matplotlib: pip install matplotlib")
    from matplotlib import pyplot

    return pyplot


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        ax = _pyplot().subplots(figsize=(6.4, 4), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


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
    pyplot = _pyplot()
    from ._drawing import Layout

    outline = outliner(decision_tree, feature_names, class_names, decimals)
    depth = depth_for(decision_tree.tree_, MOST_LEAVES_DRAWN) if max_depth is None else max_depth
    layout = Layout(outline.items(depth), outline.classes)
    if ax is None:
        ax = pyplot.figure(figsize=layout.inches).add_axes((0, 0, 1, 1))
    layout.draw(ax)
    return ax


def plot_pruning(decision_tree: SingleTree, *, ax: "Axes | None" = None) -> "Axes":
    """Cross-validated loss against tree size, for a tree fitted with `ccp_alpha="cv"`."""
    if decision_tree.__sklearn_is_fitted__() and not hasattr(decision_tree, "pruning_table_"):
        raise ValueError("plot_pruning needs a tree fitted with ccp_alpha='cv'")
    table, ax = decision_tree.pruning_table_, _axes(ax)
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
    if not is_classifier or decision_tree.get_params()["prune_on"] == "error":
        ax.plot(sizes, table["train_loss"], c="#999999", lw=1, label="training")
    best, n_leaves = loss.argmin(), decision_tree.get_n_leaves()
    ax.axhline(loss[best] + error[best], c=blue, ls=":", lw=1, label="least + one standard error")
    ax.axvline(n_leaves, c=PALETTE[5], ls="--", lw=1.2, label=f"chosen: {n_leaves} leaves")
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
    ax = _axes(ax)
    for label, curve in curves.items():
        colour = "#999999" if label == "training" else PALETTE[0]
        ax.plot(range(1, len(curve) + 1), curve, c=colour, label=label)
    if "validation" in curves:
        best = int(np.nanargmin(curves["validation"]))
        ax.plot(
            best + 1,
            curves["validation"][best],
            "o",
            c=PALETTE[5],
            label=f"least: round {best + 1}",
        )
    own = "misclassification" if hasattr(model, "classes_") else "squared_error"
    ax.set(
        xlabel="round" if "loss" in params else "trees",
        ylabel=f"mean loss ({params.get('loss', own)})",
    )
    ax.locator_params(axis="x", integer=True)
    ax.legend(edgecolor="none")
    return ax
