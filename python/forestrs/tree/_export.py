"""A fitted tree as text and as Graphviz source."""

import os
from collections.abc import Sequence
from typing import IO

from forestrs.tree._outline import ShownNode, phrase, question
from forestrs.tree._single import SingleTree, as_single_tree

_MAX_LEVELS_IN_TEXT = 50
_MAX_LEVELS_IN_A_BOX = 8


def export_text(
    decision_tree: SingleTree,
    *,
    feature_names: Sequence[object] | None = None,
    class_names: Sequence[object] | None = None,
    max_depth: int | None = 30,
    decimals: int | None = None,
) -> str:
    """The tree as text, with each node's condition, value and size on a line. Leaves end in `*`.

    Names default to those in the fit, and `decimals` to as many as the numbers need.
    """
    outline = as_single_tree(decision_tree)._outline(feature_names, class_names, decimals)
    items = outline.items(max_depth)
    conditions = {0: "all rows"}
    lines = [f"classes: {', '.join(outline.classes)}"] if outline.classes else []
    for node, item in items.items():
        for child, side in zip(item.children, item.sides or (), strict=True):
            conditions[child] = (
                phrase(side, _MAX_LEVELS_IN_TEXT) + " or missing" * side.takes_missing
            )
        indent = "|   " * (item.depth - 1) + "|--- " * (item.depth > 0)
        details = ", ".join(filter(None, [item.size, item.shares]))
        ending = f" ... {_hidden(item)}" if item.hidden_leaves else "" if item.children else " *"
        lines.append(f"{indent}{conditions[node]}: {item.value} ({details}){ending}")
    return "\n".join(lines) + "\n"


def export_graphviz(
    decision_tree: SingleTree,
    out_file: str | os.PathLike[str] | IO[str] | None = None,
    *,
    feature_names: Sequence[object] | None = None,
    class_names: Sequence[object] | None = None,
    max_depth: int | None = None,
    decimals: int | None = None,
) -> str:
    """DOT source, which is also written to `out_file` if that is given.

    The edge marked NA is the one that missing values take.
    """
    lines = [
        "digraph tree {",
        "graph [ordering=out, ranksep=0.35, nodesep=0.15];",
        'node [shape=box, style="filled,rounded", color="#888888", fontname=helvetica];',
        'edge [arrowhead=none, color="#888888", fontname=helvetica, fontsize=11];',
    ]
    outline = as_single_tree(decision_tree)._outline(feature_names, class_names, decimals)
    for node, item in outline.items(max_depth).items():
        asked, answers = question(item.sides, _MAX_LEVELS_IN_A_BOX) if item.sides else ("", [])
        rows = [asked, item.value, item.shares, item.size, _hidden(item)]
        label = "\\n".join(_quoted(row) for row in rows if row)
        style = ', style="filled,rounded,dashed"' if item.hidden_leaves else ""
        lines.append(f'{node} [label="{label}", fillcolor="{item.fill}"{style}];')
        edges = zip(item.children, answers, strict=True)
        lines += [f'{node} -> {child} [label=" {answer} "];' for child, answer in edges]
    source = "\n".join([*lines, "}\n"])
    if isinstance(out_file, str | os.PathLike):
        with open(out_file, "w", encoding="utf-8") as file:
            file.write(source)
    elif out_file is not None:
        out_file.write(source)
    return source


def _hidden(item: ShownNode) -> str:
    return f"{item.hidden_leaves} leaves not shown" if item.hidden_leaves else ""


def _quoted(text: str) -> str:
    # Graphviz reads backslash escapes and HTML entities even inside quotes.
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
