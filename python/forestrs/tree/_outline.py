"""A tree in words: what the text, the DOT source and the picture all show."""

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

MAX_LEAVES_DRAWN = 32
# The threshold of a split that only parts present values from missing ones.
_ONLY_MISSING = float(np.finfo(np.float64).max)
_MAX_CLASS_SHARES = 4


class Condition(NamedTuple):
    """What the rows on one side of a split have in common."""

    feature: str
    relation: str
    operands: list[str]
    takes_missing: bool


@dataclass
class Item:
    """A node that is shown."""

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
    """How many leaves are below it, if they are not shown."""


def depth_for(tree: Tree, max_leaves: int) -> int | None:
    """The greatest depth at which the tree has at most this many leaves."""
    level, n_leaves, depth = np.array([0]), 1, 0
    while (splits := level[tree.feature[level] >= 0]).size:
        n_leaves += len(splits)
        if n_leaves > max_leaves:
            return depth
        level = np.concatenate([tree.children_left[splits], tree.children_right[splits]])
        depth += 1
    return None


def printable(text: object) -> str:
    """On one line, with any control character spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def _rounded(value: float, digits: int = 4) -> str:
    """Rounded to significant digits, but never within its whole part."""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"


class Outliner:
    def __init__(
        self,
        tree: Tree,
        schema: Schema,
        classes: NDArray[Any] | None,
        feature_names: Sequence[object] | None,
        class_names: Sequence[object] | None,
        decimals: int | None,
    ) -> None:
        check("decimals", decimals, NONE | integer(0, 340))
        self.tree, self._fields, self._decimals = tree, schema.fields, decimals
        self._features = _names("feature_names", feature_names, schema.labels())
        self.classes = [] if classes is None else _names("class_names", class_names, list(classes))

    def items(self, max_depth: int | None) -> dict[int, Item]:
        """The nodes down to a depth, in preorder."""
        check("max_depth", max_depth, NONE | integer(0))
        tree = self.tree
        # Each node comes with where its subtree ends, and the levels that its ancestors exclude.
        shown: list[tuple[int, int, int, dict[int, set[int]]]] = []
        waiting = [(0, 0, tree.node_count, dict[int, set[int]]())]
        while waiting:
            shown.append(waiting.pop())
            node, depth, end, reach = shown[-1]
            if tree.feature[node] >= 0 and depth != max_depth:
                left, right = self._reach_below(node, reach)
                middle = int(tree.children_right[node])
                waiting += [(middle, depth + 1, end, right), (node + 1, depth + 1, middle, left)]
        nodes = [node for node, *_ in shown]
        thresholds, items = self._thresholds(nodes), {}
        for (node, depth, end, reach), fill in zip(shown, self._fills(nodes), strict=True):
            item = items[node] = Item(node, depth, *self._value(node), self._size(node), fill)
            if tree.feature[node] >= 0 and depth == max_depth:
                item.hidden_leaves = (end - node + 1) // 2
            elif tree.feature[node] >= 0:
                item.children = (node + 1, int(tree.children_right[node]))
                item.sides = self._sides(node, reach, thresholds)
        return items

    def _value(self, node: int) -> tuple[str, str]:
        values = self.tree.value[node, 0]
        if not self.classes:
            exact = self._decimals is not None
            return f"{values[0]:.{self._decimals}f}" if exact else _rounded(values[0]), ""
        winner = int(values.argmax())
        shares = values if len(values) <= _MAX_CLASS_SHARES else [values[winner]]
        return self.classes[winner], " ".join(f"{share:.0%}" for share in shares)

    def _size(self, node: int) -> str:
        tree = self.tree
        n_rows, weight = tree.n_node_samples[node], tree.weighted_n_node_samples[node]
        return f"n = {n_rows}" if n_rows == weight else f"n = {n_rows}, weight {_rounded(weight)}"

    def _fills(self, nodes: list[int]) -> list[str]:
        values = self.tree.value[nodes, 0]
        if self.classes:
            chance = 1 / max(2, len(self.classes))
            hues, strengths = values.argmax(axis=1), (values.max(axis=1) - chance) / (1 - chance)
        else:
            halves = values[:, 0] / 2
            hues, strengths = (
                np.zeros(len(nodes), int),
                (halves - halves.min()) / (np.ptp(halves) or 1),
            )
        return [tint(hue, strength) for hue, strength in zip(hues, strengths, strict=True)]

    def _reach_below(self, node: int, reach: dict[int, set[int]]) -> list[dict[int, set[int]]]:
        if node not in self.tree.listed_levels:
            return [reach, reach]
        feature, listed = int(self.tree.feature[node]), set(self.tree.listed_levels[node])
        possible = reach.get(feature) or set(range(len(self._fields[feature].levels or ())))
        sides = [reach | {feature: listed}, reach | {feature: possible - listed}]
        return sides[::-1] if self.tree.missing_go_to_left[node] else sides

    def _sides(
        self, node: int, reach: dict[int, set[int]], thresholds: dict[int, str]
    ) -> tuple[Condition, Condition]:
        feature, missing_left = (
            int(self.tree.feature[node]),
            bool(self.tree.missing_go_to_left[node]),
        )
        name, levels = self._features[feature], list(self._fields[feature].levels or ())
        if node in thresholds:
            left, right = ("<=", [thresholds[node]]), (">", [thresholds[node]])
        else:
            codes = (sorted(side.get(feature, ())) for side in self._reach_below(node, reach))
            left, right = (("in", [printable(levels[code]) for code in side]) for side in codes)
            if not (left[1] and right[1]):
                present, absent = (
                    Condition(name, "is present", [], False),
                    Condition(name, "is missing", [], False),
                )
                return (absent, present) if missing_left else (present, absent)
        return Condition(name, *left, missing_left), Condition(name, *right, not missing_left)

    def _thresholds(self, nodes: list[int]) -> dict[int, str]:
        """With enough digits to tell a feature's thresholds apart."""
        tree, by_feature, texts = (
            self.tree,
            defaultdict[int, dict[int, float]](dict),
            dict[int, str](),
        )
        for node in nodes:
            is_numeric = tree.feature[node] >= 0 and node not in tree.listed_levels
            if is_numeric and tree.threshold[node] != _ONLY_MISSING:
                by_feature[tree.feature[node]][node] = float(tree.threshold[node])
        for feature, values in by_feature.items():
            for digits in range(5, 18):
                field = self._fields[feature]
                written = {node: self._threshold(x, field, digits) for node, x in values.items()}
                if len(set(written.values())) == len(set(map("{:.14g}".format, values.values()))):
                    break
            texts |= written
        return texts

    def _threshold(self, value: float, field: Field, digits: int) -> str:
        if field.levels:
            return printable(list(field.levels)[min(max(int(value), 0), len(field.levels) - 1)])
        if field.kind == "datetime" and abs(value) < 9e12:
            instant = np.datetime64(round(value * 1e6), "us")
            return str(np.datetime_as_string(instant, "auto")).replace("T", " ")
        if self._decimals is not None:
            return f"{value:.{self._decimals}f}"
        # A midpoint of short decimals is short itself, and rounding it would change the rule.
        whole = f"{value:.15g}"
        is_short = len(whole.strip("-0.")) <= 9 or abs(value) >= 1e4
        return (whole if is_short else _rounded(value, digits)) + (
            " s" if field.kind == "duration" else ""
        )


def _names(parameter: str, given: Sequence[object] | None, own: Sequence[object]) -> list[str]:
    if given is not None and len(given) != len(own):
        raise ValueError(f"{parameter} has {len(given)} names, and needs {len(own)}")
    return [printable(name) for name in (own if given is None else given)]


def tint(hue: int, strength: float) -> str:
    """A colour of the palette, light enough for black text."""
    share = 0.07 + 0.5 * strength
    channels = bytes.fromhex(PALETTE[hue % len(PALETTE)][1:])
    return "#" + bytes(round(255 - (255 - channel) * share) for channel in channels).hex()


def phrase(condition: Condition, max_levels: int) -> str:
    feature, relation, operands, _ = condition
    if not relation.endswith("in"):
        return " ".join([feature, relation, *operands])
    if len(operands) == 1:
        return f"{feature} {'=' if relation == 'in' else '!='} {operands[0]}"
    more = [f"{len(operands) - max_levels} more"] if len(operands) > max_levels else []
    return f"{feature} {relation} {{{', '.join(operands[:max_levels] + more)}}}"


def question(sides: tuple[Condition, Condition], max_levels: int) -> tuple[str, list[str]]:
    """What a split asks, and the answer on each of its edges."""
    left, right = sides
    is_right_shorter = len(left.operands) > max(max_levels, len(right.operands))
    text = phrase(right._replace(relation="not in") if is_right_shorter else left, max_levels)
    return text, ["yes" + ", NA" * left.takes_missing, "no" + ", NA" * right.takes_missing]
