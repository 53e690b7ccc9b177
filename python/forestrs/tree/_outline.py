"""Describing a tree's nodes in words, for `export_text`, `export_graphviz` and `plot_tree`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forestrs._core.params import NONE, check, integer
from forestrs._input.schema import Field, Schema
from forestrs.plotting._canvas import PALETTE
from forestrs.tree._structure import Tree

# By default, a picture stops at the depth where it would have more leaves than this.
MAX_LEAVES_DRAWN = 32
# The threshold of a split that only separates present values from missing ones.
_MISSING_ONLY_THRESHOLD = float(np.finfo(np.float64).max)
# With more classes than this, a node shows only the share of its majority class.
MAX_CLASS_SHARES = 4
# This many decimals can show even the smallest float in full.
_MAX_DECIMALS = 340
# Thresholds get this many significant digits at least, and at most all that a float has.
_MIN_DIGITS = 5
_MAX_DIGITS = 17
# A threshold is written in full if it is at most this long, or at least this large.
_MAX_SHORT_LENGTH = 9
_MIN_UNROUNDED = 1e4
# From this size up, numbers are written with an exponent.
_MAX_WITHOUT_EXPONENT = 1e15
# Beyond this many seconds, a datetime overflows a 64-bit count of microseconds.
_MAX_DATETIME_SECONDS = 9e12
# A node's colour is mixed with white. These give the colour's share, from the weakest to the
# strongest node, and keep black text readable.
_MIN_TINT = 0.07
_TINT_RANGE = 0.5

ReachableLevels = dict[int, set[int]]
"""For each category that an ancestor splits on, the codes of the levels that can reach a node."""


class Condition(NamedTuple):
    """The condition that the rows on one side of a split meet."""

    feature: str
    relation: str
    operands: list[str]
    takes_missing: bool


@dataclass
class ShownNode:
    """The texts and the colour of one node."""

    node: int
    depth: int
    value: str
    shares: str
    """The class shares; empty for a regression tree."""
    size: str
    fill: str
    sides: tuple[Condition, Condition] | None = None
    children: tuple[int, ...] = ()
    hidden_leaves: int = 0
    """The number of leaves below a split whose children are not shown, and otherwise 0."""


class _Visit(NamedTuple):
    """A node in the walk down the tree."""

    node: int
    depth: int
    end: int
    """The index after the last node of its subtree, in preorder."""
    reachable: ReachableLevels


def depth_for(tree: Tree, max_leaves: int) -> int | None:
    """The greatest depth at which the tree has at most `max_leaves` leaves, or None if the whole
    tree has no more."""
    nodes = np.array([0])
    n_leaves = 1
    depth = 0
    while (splits := nodes[tree.feature[nodes] >= 0]).size:
        n_leaves += len(splits)
        if n_leaves > max_leaves:
            return depth
        nodes = np.concatenate([tree.children_left[splits], tree.children_right[splits]])
        depth += 1
    return None


def printable(text: object) -> str:
    """The text on one line, with control characters written as escapes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def _rounded(value: float, digits: int = 4) -> str:
    """Format with `digits` significant digits, or with more to keep the whole integer part."""
    if 10 ** (digits - 1) <= abs(value) < _MAX_WITHOUT_EXPONENT:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


class Outliner:
    """Turns a tree's nodes into `ShownNode`s, with the names of features, levels and classes."""

    def __init__(
        self,
        tree: Tree,
        schema: Schema,
        classes: NDArray[Any] | None,
        feature_names: Sequence[object] | None,
        class_names: Sequence[object] | None,
        decimals: int | None,
    ) -> None:
        check("decimals", decimals, NONE | integer(0, _MAX_DECIMALS))
        self.tree = tree
        self._fields = schema.fields
        self._decimals = decimals
        self._features = _names("feature_names", feature_names, schema.labels())
        self.classes = [] if classes is None else _names("class_names", class_names, list(classes))

    def items(self, max_depth: int | None) -> dict[int, ShownNode]:
        """The nodes down to a depth, in preorder."""
        check("max_depth", max_depth, NONE | integer(0))
        tree = self.tree
        shown: list[_Visit] = []
        stack = [_Visit(0, 0, tree.node_count, {})]
        while stack:
            shown.append(stack.pop())
            node, depth, end, reachable = shown[-1]
            if tree.feature[node] >= 0 and depth != max_depth:
                left, right = self._reachable_in_children(node, reachable)
                right_child = int(tree.children_right[node])
                stack.append(_Visit(right_child, depth + 1, end, right))
                stack.append(_Visit(node + 1, depth + 1, right_child, left))
        nodes = [visit.node for visit in shown]
        thresholds = self._threshold_texts(nodes)
        items = {}
        for (node, depth, end, reachable), fill in zip(
            shown, self._fill_colours(nodes), strict=True
        ):
            item = items[node] = ShownNode(
                node, depth, *self._value_texts(node), self._size_text(node), fill
            )
            if tree.feature[node] >= 0 and depth == max_depth:
                item.hidden_leaves = (end - node + 1) // 2
            elif tree.feature[node] >= 0:
                item.children = (node + 1, int(tree.children_right[node]))
                item.sides = self._sides(node, reachable, thresholds)
        return items

    def _value_texts(self, node: int) -> tuple[str, str]:
        """The node's prediction, and its class shares or an empty string."""
        values = self.tree.value[node, 0]
        if not self.classes:
            exact = self._decimals is not None
            return f"{values[0]:.{self._decimals}f}" if exact else _rounded(values[0]), ""
        winner = int(values.argmax())
        shares = values if len(values) <= MAX_CLASS_SHARES else [values[winner]]
        return self.classes[winner], " ".join(f"{share:.0%}" for share in shares)

    def _size_text(self, node: int) -> str:
        tree = self.tree
        n_rows, weight = tree.n_node_samples[node], tree.weighted_n_node_samples[node]
        return f"n = {n_rows}" if n_rows == weight else f"n = {n_rows}, weight {_rounded(weight)}"

    def _fill_colours(self, nodes: list[int]) -> list[str]:
        values = self.tree.value[nodes, 0]
        if self.classes:
            chance = 1 / max(2, len(self.classes))
            hues = values.argmax(axis=1)
            strengths = (values.max(axis=1) - chance) / (1 - chance)
        else:
            halves = values[:, 0] / 2  # Halved so that their range cannot overflow.
            hues = np.zeros(len(nodes), int)
            strengths = (halves - halves.min()) / (np.ptp(halves) or 1)
        return [tint(hue, strength) for hue, strength in zip(hues, strengths, strict=True)]

    def _reachable_in_children(
        self, node: int, reachable: ReachableLevels
    ) -> list[ReachableLevels]:
        if node not in self.tree.listed_levels:
            return [reachable, reachable]
        feature = int(self.tree.feature[node])
        listed = set(self.tree.listed_levels[node])
        possible = reachable.get(feature) or set(range(len(self._fields[feature].levels or ())))
        sides = [reachable | {feature: listed}, reachable | {feature: possible - listed}]
        return sides[::-1] if self.tree.missing_go_to_left[node] else sides

    def _sides(
        self, node: int, reachable: ReachableLevels, thresholds: dict[int, str]
    ) -> tuple[Condition, Condition]:
        feature = int(self.tree.feature[node])
        missing_left = bool(self.tree.missing_go_to_left[node])
        name = self._features[feature]
        levels = list(self._fields[feature].levels or ())
        if node in thresholds:
            left, right = ("<=", [thresholds[node]]), (">", [thresholds[node]])
        else:
            codes = (
                sorted(side.get(feature, ()))
                for side in self._reachable_in_children(node, reachable)
            )
            left, right = (("in", [printable(levels[code]) for code in side]) for side in codes)
            if not (left[1] and right[1]):
                present = Condition(name, "is present", [], False)
                absent = Condition(name, "is missing", [], False)
                return (absent, present) if missing_left else (present, absent)
        return Condition(name, *left, missing_left), Condition(name, *right, not missing_left)

    def _threshold_texts(self, nodes: list[int]) -> dict[int, str]:
        """Each numeric split's threshold, with enough digits to tell a feature's thresholds
        apart."""
        tree = self.tree
        by_feature: defaultdict[int, dict[int, float]] = defaultdict(dict)
        texts: dict[int, str] = {}
        for node in nodes:
            is_numeric = tree.feature[node] >= 0 and node not in tree.listed_levels
            if is_numeric and tree.threshold[node] != _MISSING_ONLY_THRESHOLD:
                by_feature[tree.feature[node]][node] = float(tree.threshold[node])
        for feature, values in by_feature.items():
            for digits in range(_MIN_DIGITS, _MAX_DIGITS + 1):
                field = self._fields[feature]
                written = {
                    node: self._threshold_text(x, field, digits) for node, x in values.items()
                }
                if len(set(written.values())) == len(set(map("{:.14g}".format, values.values()))):
                    break
            texts |= written
        return texts

    def _threshold_text(self, value: float, field: Field, digits: int) -> str:
        if field.levels:
            return printable(list(field.levels)[min(max(int(value), 0), len(field.levels) - 1)])
        if field.kind == "datetime" and abs(value) < _MAX_DATETIME_SECONDS:
            instant = np.datetime64(round(value * 1e6), "us")
            return str(np.datetime_as_string(instant, "auto")).replace("T", " ")
        if self._decimals is not None:
            return f"{value:.{self._decimals}f}"
        # A midpoint of short decimals is short itself, and rounding it would change the rule.
        full = f"{value:.15g}"
        is_kept = len(full.strip("-0.")) <= _MAX_SHORT_LENGTH or abs(value) >= _MIN_UNROUNDED
        unit = " s" if field.kind == "duration" else ""
        return (full if is_kept else _rounded(value, digits)) + unit


def _names(parameter: str, given: Sequence[object] | None, defaults: Sequence[object]) -> list[str]:
    if given is not None and len(given) != len(defaults):
        raise ValueError(f"{parameter} has {len(given)} names, and needs {len(defaults)}")
    return [printable(name) for name in (defaults if given is None else given)]


def tint(hue: int, strength: float) -> str:
    """A colour of the palette, light enough for black text."""
    share = _MIN_TINT + _TINT_RANGE * strength
    channels = bytes.fromhex(PALETTE[hue % len(PALETTE)][1:])
    return "#" + bytes(round(255 - (255 - channel) * share) for channel in channels).hex()


def phrase(condition: Condition, max_levels: int) -> str:
    """A condition as text, which names at most `max_levels` levels."""
    feature, relation, operands, _ = condition
    if not relation.endswith("in"):
        return " ".join([feature, relation, *operands])
    if len(operands) == 1:
        return f"{feature} {'=' if relation == 'in' else '!='} {operands[0]}"
    more = [f"{len(operands) - max_levels} more"] if len(operands) > max_levels else []
    return f"{feature} {relation} {{{', '.join(operands[:max_levels] + more)}}}"


def question(sides: tuple[Condition, Condition], max_levels: int) -> tuple[str, list[str]]:
    """A split as a yes-or-no question, and the labels of its left and right edges."""
    left, right = sides
    is_right_shorter = len(left.operands) > max(max_levels, len(right.operands))
    text = phrase(right._replace(relation="not in") if is_right_shorter else left, max_levels)
    return text, ["yes" + ", NA" * left.takes_missing, "no" + ", NA" * right.takes_missing]
