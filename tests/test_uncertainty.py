"""A forest's prediction intervals and quantiles."""

import io

import forestrs as fr
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import mixed_frame


def heteroscedastic(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((n_rows, 3))
    return x, 5 + 3 * x[:, 0] + (0.1 + x[:, 1]) * rng.exponential(size=n_rows)


@pytest.mark.parametrize(
    "params", [{}, {"min_samples_leaf": 30}, {"max_features": 3}, {"criterion": "poisson"}]
)
def test_intervals_cover_and_follow_the_noise(params):
    forest = fr.RandomForestRegressor(oob_score=True, random_state=0, **params).fit(
        *heteroscedastic(3000, 0)
    )
    x, y = heteroscedastic(8000, 1)
    for coverage in (0.5, 0.9):
        low, high = forest.predict_interval(x, coverage).T
        is_covered = (low <= y) & (y <= high)
        assert is_covered.mean() == pytest.approx(coverage, abs=0.03)
    quiet, noisy = x[:, 1] < 0.3, x[:, 1] > 0.7
    assert (high - low)[noisy].mean() > 2 * (high - low)[quiet].mean()
    assert min(is_covered[quiet].mean(), is_covered[noisy].mean()) > 0.84


@pytest.mark.parametrize(
    "params", [{}, {"min_samples_leaf": 9}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.03}]
)
def test_quantiles_match_meinshausens_definition(params):
    X, y = mixed_frame()
    new = mixed_frame(30, seed=1)[0]
    quantiles = [0.9, 0, 0.1234, 0.5001, 1]
    forest = fr.RandomForestRegressor(7, keep_targets=True, random_state=0, **params)
    leaves = forest.fit(X, y, np.arange(400) % 4).apply(X)
    weights = np.zeros((30, 400))
    for tree, rows in enumerate(forest.estimators_samples_):
        same_leaf = (forest.apply(new)[:, [tree]] == leaves[:, tree]) * np.bincount(rows, None, 400)
        weights += same_leaf / same_leaf.sum(axis=1, keepdims=True)
    expected = [
        np.quantile(y[w > 0], quantiles, weights=w[w > 0], method="inverted_cdf") for w in weights
    ]
    assert_array_equal(forest.predict_quantiles(new, quantiles), expected)
    assert_array_equal(forest.predict_quantiles(new, 0.9), np.array(expected)[:, 0])


def test_intervals_and_quantiles_survive_saving_and_quantiles_never_cross():
    x, y = heteroscedastic(500, 0)
    file = io.BytesIO()
    quantiles = np.linspace(0, 1, 41)
    forest = fr.RandomForestRegressor(30, min_samples_leaf=4, keep_targets=True, oob_score=True)
    forest.fit(x, y).save(file)
    restored = fr.load(io.BytesIO(file.getvalue()))
    assert_array_equal(restored.predict_interval(x), forest.predict_interval(x))
    assert_array_equal(
        restored.predict_quantiles(x, quantiles), forest.predict_quantiles(x, quantiles)
    )
    assert (np.diff(restored.predict_quantiles(x, quantiles)) >= 0).all()


def test_a_constant_target_has_intervals_of_zero_width():
    forest = fr.RandomForestRegressor(oob_score=True).fit(np.eye(50), np.full(50, 2.5))
    assert_allclose(forest.predict_interval(np.eye(50)), 2.5)


def test_errors_name_the_missing_setting_or_the_bad_argument():
    x, y = heteroscedastic(30, 0)
    plain = fr.RandomForestRegressor().fit(x, y)
    full = fr.RandomForestRegressor(oob_score=True, keep_targets=True).fit(x, y)
    for call, message in [
        (lambda: plain.predict_interval(x), "oob_score=True"),
        (lambda: plain.predict_quantiles(x, [0.5]), "keep_targets=True"),
        (lambda: full.predict_interval(x, 90), "coverage"),
        (lambda: full.predict_interval(x, 0.99), "at most 0.9355"),
        (lambda: full.predict_quantiles(x, [0.1, 5]), "quantiles"),
        (lambda: full.predict_quantiles(x, []), "quantiles"),
        (lambda: full.fit(x, np.c_[y, y]), "keep_targets takes one"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_quantiles_of_large_leaves():
    x = np.random.default_rng(0).normal(size=(3000, 2))
    y = (x[:, 0] + x[:, 1] ** 2).round(1)
    quantiles = [0, 0.05, 0.5, 0.77, 1]
    forest = fr.ExtraTreesRegressor(7, max_depth=2, keep_targets=True, random_state=0).fit(x, y)
    same_leaf = forest.apply(x[:20])[:, None] == forest.apply(x)
    weights = (same_leaf / same_leaf.sum(axis=1, keepdims=True)).sum(axis=2)
    expected = [np.quantile(y, quantiles, weights=each, method="inverted_cdf") for each in weights]
    np.testing.assert_array_equal(forest.predict_quantiles(x[:20], quantiles), expected)


def test_quantiles_that_would_not_be_monotone_are_refused():
    forest = fr.RandomForestRegressor(2, monotonic_cst=[1], keep_targets=True)
    with pytest.raises(ValueError, match="would ignore monotonic_cst"):
        forest.fit([[0], [1]], [0, 1]).predict_quantiles([[0]], 0.5)
