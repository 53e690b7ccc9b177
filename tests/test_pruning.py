"""Cost-complexity pruning, and the choice of alpha by cross-validation."""

import forestrs as fr
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn import tree as sklearn_tree
from support import mixed_frame


def all_subtrees(tree, losses, node=0):
    """Returns the loss and the number of leaves of every pruned subtree rooted at `node`."""
    found = {(losses[node], 1)}
    if tree.feature[node] >= 0:
        left, right = (
            all_subtrees(tree, losses, c[node]) for c in (tree.children_left, tree.children_right)
        )
        found |= {(a + b, m + n) for a, m in left for b, n in right}
    return found


def node_losses(tree, prune_on):
    impurity = 1 - tree.value[:, 0].max(axis=1) if prune_on == "error" else tree.impurity
    return impurity * tree.weighted_n_node_samples


@given(
    st.integers(0, 10**6), st.sampled_from(["squared_error", "impurity", "error"]), st.booleans()
)
def test_the_pruned_tree_is_the_smallest_best_of_all_subtrees(seed, prune_on, weighted):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 6, (40, 2)), rng.integers(0, 3, 40)
    w = rng.uniform(0.1, 2, 40) if weighted else np.ones(40)
    if prune_on == "squared_error":
        model = fr.DecisionTreeRegressor()
    else:
        model = fr.DecisionTreeClassifier(prune_on=prune_on)
    model.set_params(max_leaf_nodes=12).fit(X, y, w)
    subtrees = all_subtrees(model.tree_, node_losses(model.tree_, prune_on) / w.sum())
    path = model.cost_complexity_pruning_path(X, y, w)
    assert (np.diff(path.ccp_alphas) > 1e-12).all()
    for alpha in [*path.ccp_alphas, *rng.exponential(0.02, 5)]:
        least = min(loss + alpha * size for loss, size in subtrees)
        smallest = min(size for loss, size in subtrees if loss + alpha * size < least + 1e-12)
        tree = model.prune(ccp_alpha=alpha).tree_
        assert tree.n_leaves == smallest
        loss = node_losses(tree, prune_on)[tree.feature < 0].sum() / w.sum()
        assert loss + alpha * smallest == pytest.approx(least)


def test_tied_weakest_links_are_pruned_together():
    path = fr.DecisionTreeRegressor().cost_complexity_pruning_path(
        [[0], [1], [2], [3]], [0, 1, 10, 11]
    )
    assert_allclose(path.ccp_alphas, [0, 0.125, 25])
    assert_array_equal(path.n_leaves, [4, 2, 1])


def test_the_pruning_path_matches_scikit_learn():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 3)).astype(np.float32), rng.normal(size=300)
    classes = (fr.DecisionTreeRegressor, sklearn_tree.DecisionTreeRegressor)
    ours, theirs = (cls(min_samples_leaf=3).cost_complexity_pruning_path(X, y) for cls in classes)
    assert_allclose(ours.ccp_alphas, theirs.ccp_alphas, atol=1e-14)
    assert_allclose(ours["impurities"], theirs["impurities"])


def test_held_out_losses_are_those_of_separate_weighted_fits():
    X, y = mixed_frame(200)
    w = np.random.default_rng(0).choice([0, 0.3, 1, 2.5], 200)
    folds = model_selection.KFold(4)
    model = fr.DecisionTreeRegressor(ccp_alpha="cv", cv=folds, min_samples_leaf=6).fit(X, y, w)
    alphas = model.pruning_table_["alpha"]
    midpoints = [1e99, *np.sqrt(alphas[1:] * alphas[:-1])]
    errors = np.zeros((len(alphas), 200))
    for train, test in folds.split(X):
        tree = fr.DecisionTreeRegressor(min_samples_leaf=6).fit(X.iloc[train], y[train], w[train])
        for row, alpha in zip(errors, midpoints, strict=True):
            row[test] = (tree.prune(ccp_alpha=alpha).predict(X.iloc[test]) - y[test]) ** 2
    assert_allclose(model.pruning_table_["cv_loss"], errors @ w / w.sum())
    rescaled = fr.DecisionTreeRegressor(**model.get_params()).fit(X, y, w / 1000)
    assert_allclose(rescaled.pruning_table_["cv_se"], model.pruning_table_["cv_se"])


def test_pruning_leaves_the_original_and_equals_a_fit_at_that_alpha():
    X, y = mixed_frame()
    full = fr.DecisionTreeRegressor().fit(X, y)
    pruned = full.prune(n_leaves=9)
    assert 9 <= pruned.get_n_leaves() < 15 < full.get_n_leaves()
    assert_array_equal(
        pruned.predict(X), fr.DecisionTreeRegressor(**pruned.get_params()).fit(X, y).predict(X)
    )
    assert full.prune(n_leaves=10**6).get_n_leaves() == full.get_n_leaves()
    with pytest.raises(ValueError, match="either"):
        full.prune()


def test_a_forest_prunes_each_tree():
    X, y = mixed_frame()
    full, pruned = (
        fr.RandomForestRegressor(5, ccp_alpha=a, random_state=0).fit(X, y) for a in (0, 0.05)
    )
    for tree, expected in zip(full.estimators_, pruned.estimators_, strict=True):
        assert_array_equal(tree.prune(ccp_alpha=0.05).predict(X), expected.predict(X))


def test_noise_is_pruned_to_almost_nothing_even_with_many_levels():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 500, (2000, 1)), rng.integers(0, 2, 2000)
    model = fr.DecisionTreeClassifier(ccp_alpha="cv", cv_rule="1se", categorical_features=[0]).fit(
        X, y
    )
    assert model.pruning_table_["cv_loss"].min() > 0.46
    assert model.get_n_leaves() <= 2


@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_fewer_rows_than_folds(n_rows):
    X = np.arange(n_rows)[:, None]
    assert np.isfinite(fr.DecisionTreeRegressor(ccp_alpha="cv").fit(X, X[:, 0]).predict(X)).all()


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([], "at least one"),
        ([([0, 9], [1])], "row 9"),
        ([([0, 0], [1])], "twice"),
        ([([], [1])], "no row"),
    ],
)
def test_bad_folds_are_refused(cv, message):
    with pytest.raises(ValueError, match=message):
        fr.DecisionTreeRegressor(ccp_alpha="cv", cv=cv).fit([[0], [1], [2]], [0, 1, 2])
