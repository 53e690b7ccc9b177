"""Pictures of a single tree, and of its pruning."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from forestrs.plotting._canvas import GREY, PALETTE, axes, pyplot
from forestrs.tree._outline import MAX_LEAVES_DRAWN, depth_for
from forestrs.tree._single import SingleTree, as_single_tree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With more subtrees than this, the standard errors are drawn as a band.
_MAX_ERROR_BARS = 40


def plot_tree(
    decision_tree: SingleTree,
    *,
    feature_names: Sequence[object] | None = None,
    class_names: Sequence[object] | None = None,
    max_depth: int | None = None,
    decimals: int | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a tree. Without `max_depth`, it is shown to the greatest depth with at most 32 leaves.

    Without `ax`, the figure is made as large as the tree needs.
    """
    plt = pyplot()
    from forestrs.tree._drawing import Layout

    outline = as_single_tree(decision_tree)._outline(feature_names, class_names, decimals)
    depth = depth_for(outline.tree, MAX_LEAVES_DRAWN) if max_depth is None else max_depth
    layout = Layout(outline.items(depth), outline.classes)
    if ax is None:
        ax = plt.figure(figsize=layout.inches).add_axes((0, 0, 1, 1))
    layout.draw(ax)
    return ax


def plot_pruning(decision_tree: SingleTree, *, ax: "Axes | None" = None) -> "Axes":
    """Cross-validated loss against tree size, for a tree fitted with `ccp_alpha="cv"`."""
    if decision_tree.__sklearn_is_fitted__() and not hasattr(decision_tree, "pruning_table_"):
        raise ValueError("plot_pruning needs a tree fitted with ccp_alpha='cv'")
    table = decision_tree.pruning_table_
    ax = axes(ax)
    sizes, loss, error = table["n_leaves"], table["cv_loss"], table["cv_se"]
    blue = PALETTE[0]
    label = "cross-validated ± standard error"
    if len(sizes) <= _MAX_ERROR_BARS:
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
    if not is_classifier or decision_tree._declared_params()["prune_on"] == "error":
        ax.plot(sizes, table["train_loss"], c=GREY, lw=1, label="training")
    best = loss.argmin()
    n_leaves = decision_tree.get_n_leaves()
    ax.axhline(loss[best] + error[best], c=blue, ls=":", lw=1, label="least + one standard error")
    noun = "leaf" if n_leaves == 1 else "leaves"
    ax.axvline(n_leaves, c=PALETTE[5], ls="--", lw=1.2, label=f"chosen: {n_leaves} {noun}")
    ax.set(xlabel="leaves", ylabel="misclassification" if is_classifier else "mean squared error")
    ax.legend(framealpha=0.9, edgecolor="none")
    return ax
