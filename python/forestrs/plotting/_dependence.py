"""Pictures of partial dependence."""

import math
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from forestrs._core.params import NONE, check, one_of
from forestrs._input.targets import Floats
from forestrs.plotting._canvas import GREY, PALETTE, axes, label_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond these numbers, individual curves and level names are thinned out evenly.
_MAX_CURVES = 60
_MAX_TICKS = 50
_MAX_LABEL_LENGTH = 18
# Level names are rotated if they would need more characters than this side by side.
_MAX_LABEL_CHARACTERS = 55


class Curves(Protocol):
    """The attributes of a result of `partial_dependence`."""

    features_: list[str]
    grid_values: list[NDArray[Any]]
    outputs_: list[str]
    average: Floats
    individual: Floats | None


def draw_dependence(result: Curves, output: str | None, ax: "Axes | None") -> "Axes":
    check("output", output, NONE | one_of(*result.outputs_))
    shown = [index for index, name in enumerate(result.outputs_) if output in (None, name)]
    ax = axes(ax)
    title = label_text(result.outputs_[shown[0]])
    x = _positions(ax.xaxis, result.grid_values[0])
    ax.set_xlabel(label_text(result.features_[0]))
    if len(result.features_) == 2:
        y = _positions(ax.yaxis, result.grid_values[1])
        mesh = ax.pcolormesh(x, y, result.average[shown[0]].T, shading="nearest", rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label=f"mean {title}")
        ax.set_ylabel(label_text(result.features_[1]))
        return ax
    # Levels have no order, so no line joins them.
    are_levels = result.grid_values[0].dtype == object
    style: Any = {"marker": "o", "ls": ""} if are_levels else {"lw": 2.2}
    faint: Any = {"marker": "_", "ls": ""} if are_levels else {"lw": 0.5}
    if result.individual is not None and len(shown) == 1:
        curves = result.individual[shown[0]]
        stride = math.ceil(len(curves) / _MAX_CURVES)
        lines = ax.plot(x, curves[::stride].T, c=GREY, alpha=0.5, **faint)
        lines[0].set_label("single rows")
    for position, index in enumerate(shown):
        label = label_text(result.outputs_[index]) if len(shown) > 1 else "mean"
        ax.plot(x, result.average[index], c=PALETTE[position % len(PALETTE)], label=label, **style)
    ax.set_ylabel(title if len(shown) == 1 else "mean output")
    if len(shown) <= len(PALETTE):
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
    return ax


def _positions(axis: Any, grid: NDArray[Any]) -> NDArray[Any]:
    """The coordinates of a grid's values along an axis. For levels, this also sets the ticks."""
    if grid.dtype.kind == "M":
        axis.axes.tick_params(axis.axis_name, labelrotation=30 * (axis.axis_name == "x"))
    if grid.dtype != object:
        return grid / np.timedelta64(1, "s") if grid.dtype.kind == "m" else grid
    indices = np.arange(len(grid))
    named = indices[:: math.ceil(len(grid) / _MAX_TICKS)]
    labels = [label_text(level, _MAX_LABEL_LENGTH) for level in grid[named]]
    is_crowded = (
        axis.axis_name == "x" and max(map(len, labels)) * len(labels) > _MAX_LABEL_CHARACTERS
    )
    axis.set_ticks(named, labels, rotation=90 * is_crowded, size=min(10, 320 / len(labels)))
    return indices
