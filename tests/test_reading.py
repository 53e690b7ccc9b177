"""Showing a tree as text, as Graphviz source and as a plot."""

import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import forestrs as fr
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import mixed_frame, target_for

NAMES_TO_ESCAPE = ['say "hi"', "back\\slash \\N", "two\nlines", "<b>&amp;</b>", "$x^{$", "가격"]


def tree_with_names_to_escape():
    X = pd.DataFrame(np.eye(7)[:, :6], columns=NAMES_TO_ESCAPE).map(
        lambda flag: NAMES_TO_ESCAPE[int(flag)]
    )
    return fr.DecisionTreeClassifier().fit(X, [*NAMES_TO_ESCAPE, "plain"])


def test_text_shows_names_sizes_values_and_where_missing_values_go():
    X = pd.DataFrame({"town": list("aabbcc"), "rooms": [1, 2, np.nan, 2, 1, 2]})
    assert fr.export_text(fr.DecisionTreeRegressor().fit(X, [1, 2, 2, 2, 9, 9])) == (
        "all rows: 4.167 (n = 6)\n"
        "|--- town in {a, b} or missing: 1.75 (n = 4)\n"
        "|   |--- rooms <= 1.5: 1 (n = 1) *\n"
        "|   |--- rooms > 1.5 or missing: 2 (n = 3) *\n"
        "|--- town = c: 9 (n = 2) *\n"
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, np.nan], "x is missing: b (n = 1, 0% 100%) *"),
        (["u", None], "x is missing: b"),
        ([1_700_000_000, 1_700_000_001], "x <= 1700000000.5"),
        (pd.to_datetime(["2024-01-01", "2024-01-03"]), "x <= 2024-01-02:"),
        (pd.to_timedelta([1, 2], "min"), "x <= 90 s"),
    ],
)
def test_conditions_are_in_the_columns_own_terms(values, expected):
    assert expected in fr.export_text(
        fr.DecisionTreeClassifier().fit(pd.DataFrame({"x": values}), ["a", "b"])
    )


def test_text_uses_given_names_and_stops_at_max_depth():
    tree = fr.DecisionTreeClassifier().fit([[0], [1], [2], [3]], [0, 1, 0, 1])
    text = fr.export_text(
        tree, feature_names=["age"], class_names=["no", "yes"], max_depth=1, decimals=2
    )
    assert "age > 0.50 or missing: yes (n = 3, 33% 67%) ... 3 leaves not shown" in text
    with pytest.raises(ValueError, match="feature_names"):
        fr.export_text(tree, feature_names=["a", "b"])


def test_any_tree_of_a_forest_can_be_shown():
    forest = fr.RandomForestRegressor(2, max_depth=2, random_state=0).fit(*mixed_frame())
    assert "weight 400" in fr.export_text(forest.estimators_[1])
    assert fr.plot_tree(forest.estimators_[1]).patches
    with pytest.raises(TypeError, match="estimators_"):
        fr.export_text(forest)


def test_names_are_escaped_in_dot_source(tmp_path):
    source = fr.export_graphviz(tree_with_names_to_escape(), tmp_path / "tree.dot")
    assert (tmp_path / "tree.dot").read_text("utf-8") == source
    assert all(text in source for text in [r"say \"hi\"", r"back\\slash \\N", "<b>&amp;amp;</b>"])


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_names_as_they_are():
    source = fr.export_graphviz(tree_with_names_to_escape()).encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, check=True).stdout
    drawn = {element.text for element in ElementTree.fromstring(svg).iter()}
    assert {name.replace("\n", "\\n") for name in NAMES_TO_ESCAPE} <= drawn


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_are_escaped_in_plots_and_html():
    tree = tree_with_names_to_escape()
    ax = fr.plot_tree(tree)
    ax.figure.canvas.draw()
    assert "$x^{$" in [text.get_text() for text in ax.texts]
    assert ElementTree.fromstring(tree._repr_svg_()).tag.endswith("svg")
    assert "<b>&amp;</b>" in [
        cell.text for cell in ElementTree.fromstring(tree.schema_._repr_html_()).iter()
    ]
    assert fr.DecisionTreeClassifier()._repr_svg_() is None


@pytest.mark.parametrize("cls", [fr.DecisionTreeRegressor, fr.DecisionTreeClassifier])
@pytest.mark.parametrize("own_axes", [False, True])
def test_labels_do_not_overlap_at_thirty_leaves(cls, own_axes):
    X, y = mixed_frame(2000)
    tree = cls(max_leaf_nodes=30).fit(X, target_for(cls, y))
    ax = fr.plot_tree(tree, ax=pyplot.subplots(figsize=(12, 7), dpi=200)[1] if own_axes else None)
    ax.figure.canvas.draw()
    assert len(ax.patches) == 59
    for artists in (ax.patches, ax.texts):
        boxes = [artist.get_window_extent() for artist in artists]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
        assert all(ax.bbox.contains(*box.min) and ax.bbox.contains(*box.max) for box in boxes)


def test_a_large_plot_is_truncated_and_counts_the_hidden_leaves():
    tree = fr.DecisionTreeRegressor().fit(*mixed_frame())
    ax = fr.plot_tree(tree)
    hidden_leaves = [
        int(t.get_text().split()[1]) for t in ax.texts if t.get_text().endswith(" leaves")
    ]
    n_drawn_leaves = (len(ax.patches) + 1) // 2
    assert n_drawn_leaves <= 32
    assert sum(hidden_leaves) + n_drawn_leaves - len(hidden_leaves) == tree.get_n_leaves()


@pytest.mark.parametrize("min_samples_leaf", [1, 30])
def test_the_pruning_plot_shows_the_table_and_the_choice(min_samples_leaf):
    tree = fr.DecisionTreeRegressor(ccp_alpha="cv", min_samples_leaf=min_samples_leaf).fit(
        *mixed_frame()
    )
    ax = fr.plot_pruning(tree)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), tree.pruning_table_["cv_loss"])
    assert f"chosen: {tree.get_n_leaves()} leaves" in ax.get_legend_handles_labels()[1]
    with pytest.raises(ValueError, match="ccp_alpha='cv'"):
        fr.plot_pruning(fr.DecisionTreeRegressor().fit([[0]], [0]))
