"""A sparse matrix gives the model that its dense form does."""

import forestrs as fr
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from support import ESTIMATORS, outputs, small, target_for, trees_of


def table(n_rows, n_columns):
    """Returns columns from dense to almost all zero, with negative and missing values."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_columns)).round(2)
    x[rng.random(x.shape) < 0.02] = np.nan
    x[rng.random(x.shape) > np.geomspace(1, 0.001, n_columns)] = 0
    return x, np.nansum(x, axis=1) + rng.normal(size=n_rows)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("shape", [(900, 6), (900, 80), (70_000, 12)])
def test_sparse_and_dense_input_give_the_same_trees_and_predictions(cls, shape):
    x, y = table(*shape)
    wanted = {"n_estimators": 9, "max_leaf_nodes": 40, "subsample": 0.8, "max_bins": 16}
    params = {name: value for name, value in wanted.items() if name in cls().get_params()}
    y = target_for(cls, y, 2)
    for weights in (None, np.arange(len(y)) % 50):
        dense, model = (
            small(cls, **params).fit(each, y, weights) for each in (x, sparse.csc_array(x))
        )
        assert trees_of(model) == trees_of(dense)
        assert_array_equal(outputs(model, sparse.csr_matrix(x)), outputs(dense, x))
        assert_array_equal(model.apply(sparse.coo_array(x[:9])), dense.apply(x[:9]))


def test_explicit_zeros_and_duplicate_entries_are_read_without_changing_the_matrix():
    x = sparse.csr_array(([1, 0, 1, 1], [1, 0, 1, 0], [0, 3, 4, 4]), (3, 2), np.int8)
    tree = fr.DecisionTreeRegressor().fit(x, [0, 1, 2])
    assert_array_equal(tree.predict([[0, 2], [1, 0], [0, 0]]), [0, 1, 2])
    assert x.nnz == 4


def test_a_matrix_too_large_to_make_dense():
    rng, n_rows = np.random.default_rng(0), 200_000
    y = rng.integers(0, 2, n_rows)
    columns = np.c_[y, rng.integers(2, 300_000, n_rows)].ravel()
    x = sparse.csr_array((np.ones(2 * n_rows), columns, np.arange(n_rows + 1) * 2))
    for model in (fr.DecisionTreeClassifier(), fr.GradientBoostingClassifier(9)):
        assert fr.tune(model, x, y, grid={}, cv=2).table_["accuracy"] == 1
