"""Laying out and drawing a tree with matplotlib. Lengths are in points at the full font size."""

import textwrap
from itertools import zip_longest
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch
from matplotlib.textpath import text_to_path

from forestrs.tree._outline import Item, question

FONT = 9.0
_LINE = 1.3 * FONT
_PADDING = 4.0
_SPACING = 7.0
_EDGE = 30.0
"""The height between levels, which holds the answers."""
_ANSWER_WIDTH = 38.0
_FOOTER = 26.0
_MAX_LEVELS = 4
_WRAP = 24
_INK, _GREY = "#1a1a1a", "#777777"


class _Box(NamedTuple):
    lines: list[tuple[str, bool]]
    """Each with whether it is bold."""
    width: float
    answers: list[str]

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE + 2 * _PADDING


def _width(text: str, is_bold: bool = False) -> float:
    font = FontProperties(size=FONT, weight="bold" if is_bold else "normal")
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def _box(item: Item) -> _Box:
    def wrapped(text: str, is_bold: bool) -> list[tuple[str, bool]]:
        return [
            (line, is_bold)
            for line in textwrap.wrap(
                text, _WRAP, max_lines=6, break_on_hyphens=False, placeholder=" …"
            )
        ]

    lines, answers = wrapped(item.value, is_bold=not item.sides), list[str]()
    if item.sides:
        left, right = (s._replace(relation=s.relation.replace("<=", "≤")) for s in item.sides)
        asked, answers = question((left, right), _MAX_LEVELS)
        lines = wrapped(asked, is_bold=True) + lines
    cut = f"… {item.hidden_leaves} leaves" if item.hidden_leaves else ""
    lines += [(text, False) for text in (item.shares, *item.size.split(", "), cut) if text]
    return _Box(lines, max(_width(*line) for line in lines) * 1.04 + 2 * _PADDING, answers)


class Layout:
    """Sibling subtrees are pushed together until their outlines nearly touch."""

    def __init__(self, items: dict[int, Item], classes: list[str]) -> None:
        self._items, self._boxes = items, {node: _box(item) for node, item in items.items()}
        offsets, outlines = {0: 0.0}, dict[int, list[tuple[float, float]]]()
        for node, item in reversed(items.items()):
            half = max(self._boxes[node].width, _ANSWER_WIDTH) / 2
            outlines[node] = [(-half, half)]
            if item.children:
                left, right = (outlines.pop(child) for child in item.children)
                shift = (max(a[1] - b[0] for a, b in zip(left, right, strict=False)) + _SPACING) / 2
                offsets.update(zip(item.children, (-shift, shift), strict=True))
                for a, b in zip_longest(left, right):
                    low, high = (
                        (a[0] - shift if a else b[0] + shift),
                        (b[1] + shift if b else a[1] - shift),
                    )
                    outlines[node].append((low, high))
        low, high = min(a for a, _ in outlines[0]), max(b for _, b in outlines[0])

        notes = ["NA: missing values go this way"] if len(items) > 1 else []
        notes += [f"shares: {', '.join(classes)}"] if 1 < len(classes) <= 4 else []
        notes += ["dashed: cut here"] if any(item.hidden_leaves for item in items.values()) else []
        self._note = textwrap.shorten(" · ".join(notes), 140, placeholder=" …")
        self.width = max(high - low, _width(self._note)) + 2 * _SPACING
        self._x = {0: (self.width - high - low) / 2}
        heights = [0.0] * len(outlines[0])
        for node, item in items.items():
            self._x.update({child: self._x[node] + offsets[child] for child in item.children})
            heights[item.depth] = max(heights[item.depth], self._boxes[node].height)
        self._tops = [
            _SPACING + sum(heights[:depth]) + depth * _EDGE for depth in range(len(heights))
        ]
        self.height = self._tops[-1] + heights[-1] + _FOOTER

    @property
    def inches(self) -> tuple[float, float]:
        return self.width / 72, self.height / 72

    def draw(self, ax: Axes) -> None:
        """The text is scaled with the boxes to fit the axes, so labels never overlap."""
        available = [
            float(pixels) * 72 / ax.figure.dpi for pixels in ax.get_window_extent().bounds[2:]
        ]
        scale = min(available[0] / self.width, available[1] / self.height, 1.5)
        spare = (available[0] / scale - self.width) / 2
        ax.set(xlim=(-spare, self.width + spare), ylim=(available[1] / scale, 0))
        ax.set_axis_off()

        def write(x: float, y: float, text: str, size: float = FONT, **style: object) -> None:
            ax.text(
                x,
                y,
                text,
                size=size * scale,
                ha="center",
                va="center",
                parse_math=False,
                usetex=False,
            ).set(**style)

        for node, item in self._items.items():
            box, x, top = self._boxes[node], self._x[node], self._tops[item.depth]
            origin, dashes = (x - box.width / 2, top), "--" if item.hidden_leaves else "-"
            patch = FancyBboxPatch(origin, box.width, box.height, "round,pad=0,rounding_size=4")
            patch.set(fc=item.fill, ec=_GREY, lw=0.7 * scale, ls=dashes, zorder=2)
            ax.add_patch(patch)
            for row, (text, is_bold) in enumerate(box.lines):
                y = top + _PADDING + (row + 0.55) * _LINE
                write(x, y, text, color=_INK, weight="bold" if is_bold else "normal")
            for child, answer in zip(item.children, box.answers, strict=True):
                end, below = self._x[child], self._tops[item.depth + 1]
                fork = below - 0.76 * _EDGE
                ax.plot(
                    [x, x, end, end], [top, fork, fork, below], c=_GREY, lw=0.8 * scale, zorder=1
                )
                backing = {"fc": "white", "ec": "none", "pad": 0.8 * scale}
                write(end, below - 0.36 * _EDGE, answer, 0.85 * FONT, color=_GREY, bbox=backing)
        write(self.width / 2, self.height - 0.4 * _FOOTER, self._note, 0.9 * FONT, color=_GREY)
