"""Laying out and drawing a tree with matplotlib. Lengths are in points at the full font size."""

import textwrap
from itertools import zip_longest
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch
from matplotlib.textpath import text_to_path

from forestrs.tree._outline import MAX_CLASS_SHARES, ShownNode, question

_FONT_SIZE = 9.0
_LINE_HEIGHT = 1.3 * _FONT_SIZE
_PADDING = 4.0
_SPACING = 7.0
_EDGE_HEIGHT = 30.0
"""The vertical space between two rows of boxes, which holds the edges and their labels."""
_ANSWER_WIDTH = 38.0
_FOOTER_HEIGHT = 26.0
_MAX_LEVELS_NAMED = 4
_MAX_LINE_LENGTH = 24
_MAX_LINES = 6
_MAX_NOTE_LENGTH = 140
# Boxes are a little wider than their measured text, since the rendered text can differ from it.
_TEXT_SLACK = 1.04
# A small tree in large axes is enlarged by at most this factor.
_MAX_SCALE = 1.5
_POINTS_PER_INCH = 72
_INK, _GREY = "#1a1a1a", "#777777"


class _Box(NamedTuple):
    lines: list[tuple[str, bool]]
    """Each line's text, and whether it is bold."""
    width: float
    answers: list[str]

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE_HEIGHT + 2 * _PADDING


def _width(text: str, is_bold: bool = False) -> float:
    font = FontProperties(size=_FONT_SIZE, weight="bold" if is_bold else "normal")
    return float(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0])


def _box(item: ShownNode) -> _Box:
    def wrapped(text: str, is_bold: bool) -> list[tuple[str, bool]]:
        return [
            (line, is_bold)
            for line in textwrap.wrap(
                text,
                _MAX_LINE_LENGTH,
                max_lines=_MAX_LINES,
                break_on_hyphens=False,
                placeholder=" …",
            )
        ]

    lines = wrapped(item.value, is_bold=not item.sides)
    answers: list[str] = []
    if item.sides:
        left, right = (s._replace(relation=s.relation.replace("<=", "≤")) for s in item.sides)
        asked, answers = question((left, right), _MAX_LEVELS_NAMED)
        lines = wrapped(asked, is_bold=True) + lines
    hidden = f"… {item.hidden_leaves} leaves" if item.hidden_leaves else ""
    lines += [(text, False) for text in (item.shares, *item.size.split(", "), hidden) if text]
    return _Box(lines, max(_width(*line) for line in lines) * _TEXT_SLACK + 2 * _PADDING, answers)


class Layout:
    """The positions of a tree's boxes.

    A subtree's contour is its left and right extent at each depth, relative to its root. From the
    leaves up, sibling subtrees are pushed together until their contours nearly touch.
    """

    def __init__(self, items: dict[int, ShownNode], classes: list[str]) -> None:
        self._items = items
        self._boxes = {node: _box(item) for node, item in items.items()}
        offsets = {0: 0.0}  # Each node's x relative to its parent.
        contours: dict[int, list[tuple[float, float]]] = {}
        for node, item in reversed(items.items()):
            half = max(self._boxes[node].width, _ANSWER_WIDTH) / 2
            contours[node] = [(-half, half)]
            if item.children:
                left, right = (contours.pop(child) for child in item.children)
                shift = (max(a[1] - b[0] for a, b in zip(left, right, strict=False)) + _SPACING) / 2
                offsets.update(zip(item.children, (-shift, shift), strict=True))
                for a, b in zip_longest(left, right):
                    low = a[0] - shift if a else b[0] + shift
                    high = b[1] + shift if b else a[1] - shift
                    contours[node].append((low, high))
        low, high = min(a for a, _ in contours[0]), max(b for _, b in contours[0])

        notes = ["NA: missing values go this way"] if len(items) > 1 else []
        notes += [f"shares: {', '.join(classes)}"] if 1 < len(classes) <= MAX_CLASS_SHARES else []
        notes += ["dashed: cut here"] if any(item.hidden_leaves for item in items.values()) else []
        self._note = textwrap.shorten(" · ".join(notes), _MAX_NOTE_LENGTH, placeholder=" …")
        self.width = max(high - low, _width(self._note)) + 2 * _SPACING
        self._x = {0: (self.width - high - low) / 2}
        heights = [0.0] * len(contours[0])
        for node, item in items.items():
            self._x.update({child: self._x[node] + offsets[child] for child in item.children})
            heights[item.depth] = max(heights[item.depth], self._boxes[node].height)
        self._tops = [
            _SPACING + sum(heights[:depth]) + depth * _EDGE_HEIGHT for depth in range(len(heights))
        ]
        self.height = self._tops[-1] + heights[-1] + _FOOTER_HEIGHT

    @property
    def inches(self) -> tuple[float, float]:
        return self.width / _POINTS_PER_INCH, self.height / _POINTS_PER_INCH

    def draw(self, ax: Axes) -> None:
        """Draw the tree to fit the axes. The text is scaled with the boxes, so it never
        overlaps."""
        available = [
            float(pixels) * _POINTS_PER_INCH / ax.figure.dpi
            for pixels in ax.get_window_extent().bounds[2:]
        ]
        scale = min(available[0] / self.width, available[1] / self.height, _MAX_SCALE)
        spare = (available[0] / scale - self.width) / 2
        ax.set(xlim=(-spare, self.width + spare), ylim=(available[1] / scale, 0))
        ax.set_axis_off()

        def write(x: float, y: float, text: str, size: float = _FONT_SIZE, **style: object) -> None:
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
            box = self._boxes[node]
            x, top = self._x[node], self._tops[item.depth]
            origin = (x - box.width / 2, top)
            dashes = "--" if item.hidden_leaves else "-"
            patch = FancyBboxPatch(origin, box.width, box.height, "round,pad=0,rounding_size=4")
            patch.set(fc=item.fill, ec=_GREY, lw=0.7 * scale, ls=dashes, zorder=2)
            ax.add_patch(patch)
            for row, (text, is_bold) in enumerate(box.lines):
                y = top + _PADDING + (row + 0.55) * _LINE_HEIGHT
                write(x, y, text, color=_INK, weight="bold" if is_bold else "normal")
            for child, answer in zip(item.children, box.answers, strict=True):
                end, below = self._x[child], self._tops[item.depth + 1]
                fork = below - 0.76 * _EDGE_HEIGHT
                ax.plot(
                    [x, x, end, end], [top, fork, fork, below], c=_GREY, lw=0.8 * scale, zorder=1
                )
                backing = {"fc": "white", "ec": "none", "pad": 0.8 * scale}
                write(
                    end,
                    below - 0.36 * _EDGE_HEIGHT,
                    answer,
                    0.85 * _FONT_SIZE,
                    color=_GREY,
                    bbox=backing,
                )
        write(
            self.width / 2,
            self.height - 0.4 * _FOOTER_HEIGHT,
            self._note,
            0.9 * _FONT_SIZE,
            color=_GREY,
        )
