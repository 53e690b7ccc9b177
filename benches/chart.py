"""Draws the README's chart of speed-ups.

The figures are kept in a JSON file beside the chart, so that suites can be run one at a time.
"""

import json
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

COLOURS = {"fit": "#0072b2", "predict": "#e69f00"}


def update(path: Path, suite: str, speed_ups: dict[str, list[float]]) -> None:
    """Records one suite's speed-ups of fit and prediction by table, and redraws the chart."""
    json_path = path.with_suffix(".json")
    suites = json.loads(json_path.read_text()) if json_path.exists() else {}
    suites[suite] = {table: np.round(pair, 2).tolist() for table, pair in speed_ups.items()}
    json_path.write_text(json.dumps(suites) + "\n")
    figure = Figure((4.5 * len(suites), 3.6), layout="constrained")
    panels = figure.subplots(1, len(suites), sharex=True, squeeze=False)[0]
    for ax, (title, tables) in zip(panels, suites.items(), strict=True):
        rows = np.arange(len(tables))
        for index, (label, colour) in enumerate(COLOURS.items()):
            ratios = [pair[index] for pair in tables.values()]
            bars = ax.barh(rows + 0.4 * index - 0.2, ratios, 0.38, color=colour, label=label)
            ax.bar_label(bars, fmt="%.1f", padding=2, size=8)
        ax.axvline(1, c="black", lw=0.8)
        ax.set_yticks(rows, list(tables))
        ax.set(title=title.capitalize(), xlabel="times as fast as the fastest peer")
        ax.invert_yaxis()
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "forestrs"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
