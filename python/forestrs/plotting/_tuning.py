"""Pictures of searches and comparisons."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from forestrs._core.params import check, one_of
from forestrs._input.scalars import is_real
from forestrs._input.targets import Floats
from forestrs.plotting._canvas import PALETTE, axes, label_rows, label_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With more lines than this, the candidates are drawn as unconnected points.
_MAX_LINES = 12
_DASHES = ["-", "--", ":"]
# The metric gets a log scale if its largest mean is more than this many times its smallest.
_LOG_METRIC_RATIO = 5
# A parameter gets a log scale if its positive values span at least this ratio, and its median is
# below this fraction of its maximum, as in a geometric grid.
_LOG_PARAMETER_RATIO = 16
_LOG_MEDIAN_FRACTION = 0.3
# Up to this many distinct values, each gets a tick.
_MAX_TICKS = 8


def choose_metric(given: str | None, default: str, offered: Collection[str]) -> str:
    if given is None:
        return default if default in offered else next(iter(offered))
    check("metric", given, one_of(*offered))
    return given


def draw_profile(
    candidates: list[dict[str, Any]],
    means: Floats,
    errors: Floats,
    best: int,
    metric: str,
    ax: "Axes | None",
) -> "Axes":
    """Plot a metric against the parameter that has the most values, with a line for each
    combination of the other parameters."""
    names = list(dict.fromkeys(name for candidate in candidates for name in candidate))
    texts = {name: [label_text(candidate.get(name)) for candidate in candidates] for name in names}
    x_parameter = max(reversed(names), key=lambda name: len(set(texts[name])), default="")
    others = [name for name in names if name != x_parameter and len(set(texts[name])) > 1]
    lines: dict[str, list[int]] = {}
    for index in range(len(candidates)):
        lines.setdefault(", ".join(texts[name][index] for name in others), []).append(index)

    ax = axes(ax)
    x = _positions(ax, [candidate.get(x_parameter, "the model") for candidate in candidates])
    if len(lines) > _MAX_LINES:
        ax.errorbar(x, means, errors, c=PALETTE[0], fmt="o", ms=4, elinewidth=0.6)
        lines = {}
    for line, (label, indices) in enumerate(lines.items()):
        indices.sort(key=lambda index: x[index])
        dash, colour = divmod(line, len(PALETTE))
        style: Any = {"c": PALETTE[colour], "ls": _DASHES[dash], "marker": "o", "ms": 4}
        ax.errorbar(
            x[indices], means[indices], errors[indices], elinewidth=0.6, label=label, **style
        )
    if 0 < _LOG_METRIC_RATIO * np.nanmin(means) < np.nanmax(means):
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
    ax.plot(x[best], means[best], "o", ms=12, mfc="none", mec="black", label="chosen")
    ax.set(
        xlabel=label_text(x_parameter),
        ylabel=label_text(metric) + " ± standard error" * bool(errors[best] >= 0),
    )
    handles, labels = ax.get_legend_handles_labels()
    title = "\n".join(map(label_text, others)) if lines else None
    ax.legend(handles[1:] + handles[:1], labels[1:] + labels[:1], title=title, edgecolor="none")
    return ax


def _positions(ax: "Axes", values: list[Any]) -> Floats:
    """The x coordinates of a parameter's values. This also sets the scale and ticks of the axis."""
    if not all(map(is_real, values)):
        labels = list(dict.fromkeys(map(label_text, values)))
        ax.set_xticks(range(len(labels)), labels)
        return np.array([labels.index(label_text(value)) for value in values], np.float64)
    x = np.array(values, np.float64)
    distinct, positive = np.unique(x), x[x > 0]
    is_wide = len(positive) and positive.max() >= _LOG_PARAMETER_RATIO * positive.min()
    if is_wide and np.median(x) < _LOG_MEDIAN_FRACTION * x.max():
        if x.min() > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=positive.min(), linscale=0.4)
    if len(distinct) <= _MAX_TICKS:
        ax.set_xticks(distinct, [label_text(value) for value in distinct.tolist()])
        ax.minorticks_off()
    return x


def draw_boxes(
    scores: dict[str, dict[str, Floats]], metric: str | None, default: str, ax: "Axes | None"
) -> "Axes":
    metric = choose_metric(metric, default, scores)
    models = {name: values[~np.isnan(values)] for name, values in scores[metric].items()}
    ax = axes(ax, (6.4, 1.2 + 0.6 * len(models)))
    ax.boxplot(
        list(models.values()),
        positions=range(len(models)),
        orientation="horizontal",
        widths=0.55,
        showfliers=False,
        medianprops={"color": "black", "linewidth": 2},
    )
    for row, values in enumerate(models.values()):
        jitter = np.linspace(-0.15, 0.15, len(values))
        ax.plot(values, row + jitter, "o", ms=4, alpha=0.6, mew=0, c=PALETTE[0])
    label_rows(ax, models)
    ax.set_xlabel(f"{label_text(metric)} on each fold")
    return ax
