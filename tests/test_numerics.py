"""Values at which floating point, or the depth of a tree, could go wrong."""

import pickle

import forestrs as fr
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import CLASSIFIERS, ESTIMATORS, FORESTS, REGRESSORS, memorising, outputs, small


def column(values):
    return np.array(values)[:, None]


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000 + np.arange(4),
        1_700_000_000.0 + np.arange(4),
        np.arange(4) * 1e-9,
        np.arange(4) * 5e-324,
        1 + np.arange(4) * 2.0**-52,
        [1.5e308, 1.6e308, 1.7e308, np.inf],
        [-np.inf, -np.inf, np.inf, np.inf],
        [-np.inf, 1, 2, np.inf],
        [1, np.inf, np.nan, np.nan],
    ],
)
def test_close_and_extreme_values_are_separated(cls, x):
    model = memorising(cls).fit(column(x), [0, 0, 1, 1])
    assert_array_equal(model.predict(column(x)), [0, 0, 1, 1])
    assert np.isfinite(np.ravel(getattr(model, "estimators_", [model]))[0].tree_.threshold).all()


@given(st.lists(st.floats(-1e308, 1e308), min_size=2, max_size=2, unique=True))
def test_a_threshold_goes_left_and_the_next_float_right(pair):
    model = fr.DecisionTreeRegressor().fit(column(sorted(pair)), [0, 1])
    threshold = model.tree_.threshold[0]
    assert_array_equal(model.predict(column([threshold, np.nextafter(threshold, np.inf)])), [0, 1])


@pytest.mark.parametrize("cls", REGRESSORS)
@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e300), (0, 1e-300)])
def test_the_offset_and_scale_of_y_change_no_split(cls, offset, scale):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = 1.0 * (X[:, 1] > 0.3)
    plain, moved = (small(cls).fit(X, target) for target in (y, offset + scale * y))
    assert_array_equal(moved.apply(X), plain.apply(X))
    assert_allclose(moved.feature_importances_, plain.feature_importances_, atol=1e-6)
    assert_allclose(moved.predict(X), offset + scale * plain.predict(X))


@pytest.mark.parametrize("cls", REGRESSORS)
def test_a_small_effect_is_found_beside_a_huge_one(cls):
    X = np.random.default_rng(0).integers(0, 2, (600, 6))
    y = 1e12 * X[:, 2] + X[:, 4]
    assert_allclose(memorising(cls, max_depth=2).fit(X, y).predict(X), y, rtol=0, atol=1e-2)


def test_a_rare_class_is_found_in_a_large_node():
    X = np.random.default_rng(0).integers(0, 200, (300_000, 2), dtype=np.uint8)
    y = (X[:, 1] == 0) & (np.arange(300_000) % 100 == 0)
    forest = fr.BaggedTreesClassifier(1, max_depth=1, bootstrap=False).fit(X, y)
    tree = forest.estimators_[0].tree_
    assert (tree.feature[0], tree.threshold[0]) == (1, 0.5)


@pytest.mark.parametrize(
    "weights", [[1e-300] * 4, [1e300] * 4, [1e-12, 1, 1e-12, 1], [4e6, 1, 4e6, 1]]
)
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_extreme_weights(cls, weights):
    model = memorising(cls).fit(column(range(4)), [0, 0, 1, 1], weights)
    assert_allclose(model.predict(column(range(4))), [0, 0, 1, 1], atol=1e-9)


@pytest.mark.parametrize("cls", FORESTS)
def test_few_positive_weights(cls):
    X, y = column(range(20)), np.arange(20) % 2
    assert np.isfinite(outputs(small(cls, n_estimators=200).fit(X, y, X[:, 0] < 2), X)).all()


def test_pure_nodes_are_leaves():
    model = fr.DecisionTreeRegressor().fit(column(range(6)), [3.3] * 3 + [7.7] * 3)
    assert model.tree_.value[1:].ravel().tolist() == [3.3, 7.7]


def test_missing_values_go_to_the_learned_side_or_else_the_heavier_one():
    x = column([np.nan, 1, 2, 3, 4])
    for y in ([2, 2, 2, 9, 9], [9, 2, 2, 9, 9], [9, 2, 2, 2, 2]):
        model = fr.DecisionTreeRegressor().fit(x, y)
        assert (model.get_n_leaves(), model.predict(x).tolist()) == (2, y)
    for weights, heavier in (([1, 1, 1, 1], 5), ([9, 1, 1, 1], 0)):
        model = fr.DecisionTreeRegressor().fit(column([0, 1, 2, 3]), [0, 5, 5, 5], weights)
        assert model.predict([[np.nan]]) == [heavier]


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_a_tie_goes_to_the_first_class(cls):
    assert memorising(cls).fit([[0], [0]], ["b", "a"]).predict([[0]]) == ["a"]


@given(
    st.integers(0, 10**6), st.sampled_from([fr.DecisionTreeRegressor, fr.DecisionTreeClassifier])
)
def test_integer_weights_equal_repeated_rows(seed, cls):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.random((30, 6)), rng.integers(0, 3, 30), rng.integers(0, 5, 30)
    repeated = cls().fit(X.repeat(weights, axis=0), y.repeat(weights))
    X_new = rng.random((50, 6))
    assert_allclose(cls().fit(X, y, weights).predict(X_new), repeated.predict(X_new))


def test_a_tree_as_deep_as_it_has_rows():
    X, y = column(range(5000)), np.arange(5000) % 2
    model = pickle.loads(pickle.dumps(fr.DecisionTreeClassifier().fit(X, y)))
    assert model.get_depth() == 4999
    assert_array_equal(model.predict(X), y)
    assert model.prune(ccp_alpha=0.1).get_n_leaves() == 1
    assert fr.export_graphviz(model).count("->") == 9998
    assert "leaves not shown" in fr.export_text(model)
    assert model.decision_path(X[[0, -1]]).sum() > 4999


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
def test_a_nearly_weightless_first_row_does_not_choose_the_split(criterion):
    x = np.arange(40.0)[:, None]
    weights = np.r_[1e-30, np.ones(39)]
    tree = fr.DecisionTreeRegressor(criterion=criterion, max_depth=1)
    for first in np.arange(1, 30) * 1e3:
        y = np.r_[first, 1e-6 * (x[1:, 0] > 24)]
        assert tree.fit(x, y, weights).tree_.threshold[0] == 24.5
