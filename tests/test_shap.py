"""SHAP values, against their definition and against the shap package."""

import math
from itertools import combinations

import forestrs as fr
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import ESTIMATORS, mixed_frame, outputs, small, target_for

pytestmark = pytest.mark.filterwarnings("ignore:::shap", "ignore::PendingDeprecationWarning")
X, Y = mixed_frame(300)


def explained_output(model, X):
    """Returns what SHAP values add up to: raw scores if the model has them, or else its outputs."""
    return getattr(model, "decision_function", lambda X: outputs(model, X))(X)


def shap_by_definition(tree, X):
    """Returns SHAP values of shape (rows, features, outputs), by trying every set of features."""
    nodes, n_features = tree.tree_, X.shape[1]
    weights, codes = nodes.weighted_n_node_samples, np.hstack(tree._encode(X)).astype(float)

    def goes_left(node):
        x = codes[:, nodes.feature[node]]
        if node in nodes.listed_levels:
            return np.isin(x, nodes.listed_levels[node]) != nodes.missing_go_to_left[node]
        return np.where(np.isnan(x), nodes.missing_go_to_left[node], x <= nodes.threshold[node])

    def expectation(node, known):
        """Returns each row's expected output below `node`, given only the `known` features."""
        left, right = nodes.children_left[node], nodes.children_right[node]
        if left < 0:
            return np.tile(nodes.value[node, 0], (len(X), 1))
        left_fraction = (
            goes_left(node)[:, None]
            if nodes.feature[node] in known
            else weights[left] / weights[node]
        )
        return left_fraction * expectation(left, known) + (1 - left_fraction) * expectation(
            right, known
        )

    subsets = [
        frozenset(s) for n in range(n_features + 1) for s in combinations(range(n_features), n)
    ]
    expectations = {known: expectation(0, known) for known in subsets}

    def shapley_value(feature):
        return sum(
            (expectations[s | {feature}] - expectations[s])
            / n_features
            / math.comb(n_features - 1, len(s))
            for s in subsets
            if feature not in s
        )

    return np.stack([shapley_value(feature) for feature in range(n_features)], axis=1)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_values_match_the_definition_with_missing_values_and_categories(cls, n_classes):
    x = X[["normal", "incomplete", "colour", "town", "rare"]]
    size = {} if "Decision" in cls.__name__ else {"n_estimators": 2}
    model = small(cls, max_leaf_nodes=25, **size).fit(x, target_for(cls, Y, n_classes), 1 + Y**2)
    new = mixed_frame(20, seed=1)[0][x.columns]
    trees = getattr(model, "estimators_", [model])
    if "Boosting" in cls.__name__:
        expected = sum(
            np.dstack([shap_by_definition(tree, new) for tree in each]) for each in trees
        )
    else:
        expected = np.mean([shap_by_definition(tree, new) for tree in trees], axis=0)
    values = model.shap_values(new)
    assert_allclose(
        values, expected[:, :, 0] if expected.shape[2] == 1 else expected, atol=1e-12, strict=True
    )
    assert_allclose(
        values.sum(axis=1) + model.expected_value_, explained_output(model, new), atol=1e-12
    )


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (fr.RandomForestClassifier(5, voting="hard", max_depth=4), target_for(None, Y)),
        (fr.RandomForestClassifier(5, voting="hard", max_depth=4), Y > 1),
        (fr.ExtraTreesRegressor(5), np.c_[Y, -Y * Y]),
        (fr.GradientBoostingClassifier(), target_for(None, Y)),
        (fr.DecisionTreeRegressor(criterion="absolute_error", max_depth=3), Y),
        (fr.DecisionTreeRegressor(), Y * 0 + 2),
    ],
)
def test_values_add_up_with_any_threads_and_instruction_set(model, y, instruction_sets):
    values = model.fit(X, y).shap_values(X[:70])
    assert_allclose(
        values.sum(axis=1) + model.expected_value_, explained_output(model, X[:70]), atol=1e-11
    )
    for n_rows, _ in zip([1, 70, 9], instruction_sets(), strict=False):
        assert_array_equal(model.set_params(n_jobs=3).shap_values(X[:n_rows]), values[:n_rows])
    assert model.shap_values(X[:0]).shape == (0, *values.shape[1:])


@pytest.mark.parametrize("x", [np.arange(3000.0)[:, None], sparse.eye_array(400).tocsr()])
def test_values_add_up_at_any_depth(x):
    tree = fr.DecisionTreeRegressor().fit(x, np.arange(x.shape[0]) % 2)
    assert tree.get_depth() >= 200
    values = tree.shap_values(x[::13])
    assert_allclose(values.sum(axis=1) + tree.expected_value_, tree.predict(x[::13]), atol=1e-9)


def test_the_shap_package_agrees_on_the_same_trees():
    import shap

    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, (2000, 30)).astype(float)
    forest = fr.RandomForestRegressor(3, max_features=4).fit(x, x @ rng.normal(size=30))
    names = {"features": "feature", "thresholds": "threshold", "children_default": "children_left"}
    names |= {"children_left": "children_left", "children_right": "children_right"}
    names["node_sample_weight"] = "weighted_n_node_samples"
    trees = [
        {theirs: getattr(tree.tree_, ours).copy() for theirs, ours in names.items()}
        | {"values": tree.tree_.value[:, 0] / 3}
        for tree in forest
    ]
    explainer = shap.TreeExplainer({"trees": trees})
    assert_allclose(forest.shap_values(x[:20]), explainer.shap_values(x[:20]), atol=1e-9)
    assert_allclose(forest.expected_value_, explainer.expected_value)
