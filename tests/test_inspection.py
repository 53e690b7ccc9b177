"""Permutation importance and partial dependence."""

import forestrs as fr
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import inspection, linear_model, metrics
from support import ESTIMATORS, case_data, mixed_frame, outputs, reference, small, target_for

(X, Y), (X_NEW, Y_NEW) = mixed_frame(800), mixed_frame(300, seed=1)


@pytest.mark.parametrize("oob", [False, True])
@pytest.mark.parametrize("cls", [fr.RandomForestRegressor, fr.RandomForestClassifier])
def test_a_random_id_ranks_last_by_permutation_and_first_by_impurity(cls, oob):
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(0, 2, (4000, 3)), rng.permutation(4000)]
    y = target_for(cls, x[:, :3] @ [1.5, 1.2, 1] + rng.normal(size=4000), 2)
    forest = cls(60, max_features=2, random_state=0).fit(x[:2000], y[:2000])
    rows = slice(2000) if oob else slice(2000, None)
    found = fr.permutation_importance(forest, x[rows], y[rows], oob=oob, random_state=0)
    assert forest.feature_importances_.argmax() == found.importances_mean.argmin() == 3
    assert found.importances_mean.argmax() == 0
    assert abs(found.importances_mean[3]) < 0.1 * found.importances_mean[0]


def test_out_of_bag_importance_matches_r():
    case = reference("caret")
    x, y = case_data(case)
    forest = fr.RandomForestRegressor(
        2000, max_features=7, min_samples_split=6, count_repeats=True, max_bins=None, random_state=0
    )
    found = fr.permutation_importance(forest.fit(x, y), x, y, oob=True, n_repeats=1, random_state=0)
    means, deviations = np.array([[*case["permutation"][name].values()] for name in x]).T
    assert (np.abs(found.importances_mean - means) < 3 * deviations).all()
    # R's standard deviations are over forests of 500 trees, so they are twice those of 2,000.
    assert_allclose(2 * found.table_["standard_error"], deviations, rtol=0.5)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("convert", [lambda x: x, pl.from_pandas, pa.Table.from_pandas])
def test_the_fast_path_equals_shuffling_the_original_table(cls, convert):
    y, y_new = (target_for(cls, each) for each in (Y, Y_NEW))
    model, new = small(cls).fit(X, y), convert(X_NEW)
    scorer = "accuracy" if hasattr(model, "classes_") else "r2"
    fast, plain = (
        fr.permutation_importance(model, new, y_new, scoring=scoring, n_repeats=2, random_state=1)
        for scoring in (scorer, metrics.get_scorer(scorer))
    )
    assert_allclose(fast.importances, plain.importances, atol=1e-12)
    assert fast.metric_ == f"fall in {scorer}"
    assert fast.importances_mean[0] > 0.03


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, np.ndarray.tolist])
def test_a_linear_models_importances_match_theory(container):
    x = np.random.default_rng(0).normal(size=(5000, 3))
    model = linear_model.LinearRegression().fit(x, y := x @ [2, 1, 0])
    found = fr.permutation_importance(model, container(x), y, random_state=0)
    assert_allclose(found.importances_mean, [8, 2, 0], rtol=0.06, atol=1e-9)
    with_metric = fr.permutation_importance(
        model, x, y, scoring=metrics.mean_squared_error, random_state=0
    )
    assert_allclose(with_metric.importances, found.importances, atol=1e-9)
    assert str(found).splitlines()[3].startswith("x0")
    assert [bar.get_width() for bar in fr.plot_importance(found).patches] == [
        *found.importances_mean
    ]


def test_out_of_bag_importance_needs_a_bootstrapped_forest_and_its_training_data():
    forest = small(fr.RandomForestRegressor).fit(X, Y, np.arange(800) % 3)
    assert fr.permutation_importance(forest, X, Y, oob=True).importances.shape == (8, 12)
    for model, y, message in [
        (forest, Y[::-1], "the X and y of the fit"),
        (small(fr.ExtraTreesRegressor).fit(X, Y), Y, "bootstrap=True"),
        (small(fr.GradientBoostingRegressor).fit(X, Y), Y, "forests"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.permutation_importance(model, X, y, oob=True)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("features", [["incomplete"], ["day"], ["town"], ["colour", "normal"]])
def test_dependence_is_the_brute_force_average(cls, features):
    model, new = small(cls).fit(X, target_for(cls, Y)), X_NEW[:60]
    found = fr.partial_dependence(model, new, features, grid_resolution=3, individual=True)
    for cell in np.ndindex(found.average.shape[1:]):
        values = {
            name: grid[index]
            for name, grid, index in zip(features, found.grid_values, cell, strict=True)
        }
        expected = outputs(model, new.assign(**values)).reshape(60, -1).T
        assert_array_equal(found.individual[(..., *cell)], expected)
        assert_allclose(found.average[(..., *cell)], expected.mean(axis=1))
    assert list(found.table_) == features + found.outputs_
    if cls in ESTIMATORS[:2]:
        assert found.plot().get_xlabel() == features[0]


def test_dependence_has_scikit_learns_layout_and_takes_sparse_rows():
    x = np.random.default_rng(0).integers(0, 4, (300, 3)).astype(float)
    model = small(fr.RandomForestClassifier).fit(x, x[:, 0] > x[:, 2])
    theirs = inspection.partial_dependence(model, x, [2, 0], kind="both")
    ours = fr.partial_dependence(model, sparse.csr_array(x), [2, 0], individual=True)
    for name in ("average", "individual", "grid_values"):
        assert_allclose(getattr(ours, name), theirs[name])
    for bad in ([0, 0], [0, 1, 2], "age", []):
        with pytest.raises(ValueError, match="features"):
            fr.partial_dependence(model, x, bad)
