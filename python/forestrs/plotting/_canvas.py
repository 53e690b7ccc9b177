"""Colours, axes and labels that all plots share."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from forestrs._core.params import check, integer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999"]
GREY = "#999999"


def pyplot() -> Any:
    """Import `matplotlib.pyplot`, or raise an error that says how to install it."""
    if find_spec("matplotlib") is None:
        raise ImportError("plots need matplotlib: pip install matplotlib")
    from matplotlib import pyplot

    return pyplot


def axes(ax: "Axes | None", inches: tuple[float, float] = (6.4, 4)) -> "Axes":
    """The given axes, or new ones of this size, without the top and right borders."""
    if ax is None:
        ax = pyplot().subplots(figsize=inches, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label_text(item: object, max_length: int = 40) -> str:
    """A label of one short line, which matplotlib will not read as mathematics."""
    text = " ".join((f"{item:g}" if isinstance(item, float) else str(item)).split())
    short = text if len(text) <= max_length else f"{text[: max_length - 1]}…"
    return short.replace("$", r"\$")


def label_rows(ax: "Axes", items: Iterable[object]) -> None:
    """Name the rows at 0, 1, …, from the top down."""
    labels = [label_text(item) for item in items]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def draw_bars(
    names: Any, values: Any, errors: Any, title: str, top: int, ax: "Axes | None"
) -> "Axes":
    """Draw the `top` largest values as horizontal bars, with the largest at the top."""
    check("top", top, integer(1))
    order = np.argsort(-values, kind="stable")[:top]
    ax = axes(ax, (6.4, 1 + 0.25 * len(order)))
    error_bars = None if errors is None else np.nan_to_num(errors[order])
    ax.barh(
        range(len(order)), values[order], 0.7, xerr=error_bars, color=PALETTE[0], error_kw={"lw": 1}
    )
    label_rows(ax, (names[index] for index in order))
    ax.set_xlabel(
        title + f"\n({len(order)} of {len(values)} features)" * (len(order) < len(values))
    )
    return ax
