"""Every split of an exact search is as good as the best that brute force finds."""

import copy
from itertools import combinations

import forestrs as fr
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import tree as sklearn_tree

CRITERIA = ["squared_error", "gini", "entropy", "misclassification"]


def loss(criterion, y, w):
    if criterion == "squared_error":
        return w @ (y - np.average(y, weights=w)) ** 2
    proportions = np.bincount(y, w) / w.sum()
    proportions = proportions[proportions > 0]
    impurity = {
        "gini": 1 - proportions @ proportions,
        "entropy": -proportions @ np.log2(proportions),
    }
    return w.sum() * impurity.get(criterion, 1 - proportions.max())


def candidate_splits(column, is_categorical):
    """Returns a mask of the rows that go left, for every possible split of the column."""
    is_missing = np.isnan(column)
    values = np.unique(column[~is_missing])
    if is_categorical:
        sizes = range(len(values) + 1)
        sides = [np.isin(column, subset) for size in sizes for subset in combinations(values, size)]
    else:
        sides = [column <= value for value in values]
    return sides + [side | is_missing for side in sides if is_missing.any()]


def least_loss(criterion, X, y, w, categorical, min_rows, min_weight):
    """Returns the loss of the best allowed split, or None if no split is allowed."""
    sides = (s for j in range(X.shape[1]) for s in candidate_splits(X[:, j], j in categorical))
    allowed = (
        side
        for side in sides
        if min(side.sum(), (~side).sum()) >= min_rows
        and min(w[side].sum(), w[~side].sum()) >= min_weight
    )
    losses = (sum(loss(criterion, y[s], w[s]) for s in (side, ~side)) for side in allowed)
    return min(losses, default=None)


def assert_every_split_is_best(model, X, y, w, categorical=(), min_rows=1, min_weight=0.0):
    tree, criterion = model.tree_, model.criterion
    visits = model.decision_path(X).toarray().astype(bool)
    for node, rows in enumerate(visits.T):
        node_loss = loss(criterion, y[rows], w[rows])
        assert tree.n_node_samples[node] == rows.sum()
        assert tree.weighted_n_node_samples[node] == pytest.approx(w[rows].sum())
        assert tree.impurity[node] * w[rows].sum() == pytest.approx(node_loss, abs=1e-9)
        best = least_loss(criterion, X[rows], y[rows], w[rows], categorical, min_rows, min_weight)
        if tree.feature[node] >= 0:
            children = visits[:, [tree.children_left[node], tree.children_right[node]]].T
            achieved = sum(loss(criterion, y[side], w[side]) for side in children)
            assert achieved == pytest.approx(best, rel=1e-10, abs=1e-10)
        elif model.max_depth is None:
            assert best is None or len(set(y[rows])) == 1


def random_problem(seed, n_rows, criterion, n_classes, weighting):
    rng = np.random.default_rng(seed)
    columns = [
        rng.normal(size=n_rows),
        rng.integers(0, 4, n_rows),
        (rng.random(n_rows) < 0.1) * rng.integers(-3, 4, n_rows),
        rng.integers(0, 5, n_rows),
    ]
    X = np.column_stack(columns)
    X[rng.random(X.shape) < rng.choice([0, 0.03, 0.3], 4)] = np.nan
    y = (
        rng.normal(size=n_rows)
        if criterion == "squared_error"
        else rng.integers(0, n_classes, n_rows)
    )
    weights = {"equal": np.ones(n_rows), "integer": rng.integers(1, 5, n_rows).astype(float)}
    return X, y, weights.get(weighting, rng.lognormal(0, 2, n_rows))


def tree_for(criterion, **params):
    cls = fr.DecisionTreeRegressor if criterion == "squared_error" else fr.DecisionTreeClassifier
    return cls(criterion=criterion, **params)


PROBLEMS = {
    "seed": st.integers(0, 10**6),
    "n_rows": st.integers(1, 70),
    "n_classes": st.integers(2, 4),
    "weighting": st.sampled_from(["equal", "integer", "lognormal"]),
}


@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=20)
@given(**PROBLEMS)
def test_splits_are_best_with_missing_values_and_categories(criterion, **problem):
    X, y, w = random_problem(criterion=criterion, **problem)
    model = tree_for(criterion, categorical_features=[3]).fit(X, y, w)
    assert_every_split_is_best(model, X, y, w, categorical=[3])


@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=20)
@given(min_rows=st.integers(1, 6), min_fraction=st.sampled_from([0, 0.11]), **PROBLEMS)
def test_splits_are_best_under_limits_on_leaf_size(criterion, min_rows, min_fraction, **problem):
    X, y, w = random_problem(criterion=criterion, **problem)
    model = tree_for(criterion, min_samples_leaf=min_rows, min_weight_fraction_leaf=min_fraction)
    assert_every_split_is_best(model.fit(X, y, w), X, y, w, (), min_rows, min_fraction * w.sum())


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("n_rows", [700, 4500])
def test_splits_are_best_in_large_nodes(criterion, n_rows):
    X, y, w = random_problem(n_rows, n_rows, criterion, 3, "lognormal")
    model = tree_for(criterion, max_depth=1, min_samples_leaf=3).fit(X, y, w)
    assert_every_split_is_best(model, X, y, w, min_rows=3)


@pytest.mark.parametrize("criterion", CRITERIA[:3])
@pytest.mark.parametrize("seed", range(4))
def test_a_bucketed_search_is_exact_where_values_are_few(criterion, seed):
    X, y, w = random_problem(seed, 300, criterion, 2 + seed % 2, "integer")
    X = np.round(X)
    cls = fr.BaggedTreesRegressor if criterion == "squared_error" else fr.BaggedTreesClassifier
    forest = cls(1, criterion=criterion, bootstrap=False, max_depth=4, categorical_features=[3])
    tree = forest.set_params(random_state=seed).fit(X, y, w).estimators_[0]
    assert_every_split_is_best(tree, X, y, w, categorical=[3])


def test_every_subset_is_tried_for_ten_levels_and_many_classes():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 10, (200, 1)).astype(float), rng.integers(0, 5, 200)
    model = fr.DecisionTreeClassifier(max_depth=1, categorical_features=[0]).fit(X, y)
    assert_every_split_is_best(model, X, y, np.ones(200), categorical=[0])


def test_many_levels_with_many_classes_are_ordered_by_their_principal_component():
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 200, 4000)
    side = rng.random(200) < 0.5
    y = np.where(side[levels], rng.choice([0, 3], 4000), rng.choice([1, 2], 4000))
    model = fr.DecisionTreeClassifier(max_depth=1, categorical_features=[0])
    leaves = model.fit(levels[:, None], y).apply(levels[:, None])
    assert len(set(zip(leaves, side[levels], strict=True))) == 2


@pytest.mark.parametrize("criterion", CRITERIA[:3])
@pytest.mark.parametrize(
    "rule",
    [
        {"max_depth": 4},
        {"max_leaf_nodes": 13},
        {"max_leaf_nodes": 30, "max_depth": 4},
        {"min_samples_split": 0.1},
        {"min_samples_leaf": 0.02},
        {"min_weight_fraction_leaf": 0.03},
        # In tiny nodes several features tie, and scikit-learn picks one at random.
        {"min_impurity_decrease": 0.004, "min_samples_leaf": 10},
        {"ccp_alpha": 0.004, "min_samples_leaf": 10},
    ],
    ids=str,
)
def test_stopping_rules_agree_with_scikit_learn(criterion, rule):
    rng = np.random.default_rng(1)
    X, w = rng.normal(size=(6000, 5)).astype(np.float32), rng.uniform(0.5, 2, 6000)
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=6000)
    y = y if criterion == "squared_error" else np.digitize(y, [-1, 1])
    ours = tree_for(criterion, **rule).fit(X, y, w)
    theirs = getattr(sklearn_tree, type(ours).__name__)(criterion=criterion, **rule)
    theirs.set_params(random_state=0).fit(X, y, w)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    leaf_values = (model.tree_.value[model.apply(X)] for model in (ours, theirs))
    np.testing.assert_allclose(*leaf_values, atol=1e-12)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)


def test_tree_arrays_and_paths_match_scikit_learn():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(300, 4)).astype(np.float32), rng.normal(size=300)
    classes = (fr.DecisionTreeRegressor, sklearn_tree.DecisionTreeRegressor)
    ours, theirs = (cls(min_samples_leaf=15).fit(X, y) for cls in classes)
    shared = vars(ours.tree_).keys() - {"listed_levels", "_model", "_schema"}
    for name in shared | {"node_count", "n_leaves", "n_classes"}:
        np.testing.assert_allclose(
            getattr(ours.tree_, name), getattr(theirs.tree_, name), err_msg=name
        )
    np.testing.assert_array_equal(copy.deepcopy(ours.tree_).apply(X), theirs.tree_.apply(X))
    np.testing.assert_allclose(
        *(tree.tree_.compute_feature_importances(normalize=False) for tree in (ours, theirs))
    )
    assert (ours.decision_path(X) != theirs.decision_path(X)).nnz == 0
