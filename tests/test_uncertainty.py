"""Intervals and quantiles."""

import io

import forestrs as fr
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import mixed_frame


def fanning(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.random((n_rows, 3))
    return x, 5 + 3 * x[:, 0] + (0.1 + x[:, 1]) * rng.exponential(size=n_rows)


@pytest.mark.parametrize(
    "params", [{}, {"min_samples_leaf": 30}, {"max_features": 3}, {"criterion": "poisson"}]
)
def test_intervals_cover_and_follow_the_noise(params):
    forest = fr.RandomForestRegressor(oob_score=True, random_state=0, **params).fit(
        *fanning(3000, 0)
    )
    x, y = fanning(8000, 1)
    for coverage in (0.5, 0.9):
        low, high = forest.predict_interval(x, coverage).T
        is_in = (low <= y) & (y <= high)
        assert is_in.mean() == pytest.approx(coverage, abs=0.03)
    quiet, noisy = x[:, 1] < 0.3, x[:, 1] > 0.7
    assert (high - low)[noisy].mean() > 2 * (high - low)[quiet].mean()
    assert min(is_in[quiet].mean(), is_in[noisy].mean()) > 0.84


@pytest.mark.parametrize(
    "params", [{}, {"min_samples_leaf": 9}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.03}]
)
def test_quantiles_are_meinshausens(params):
    (X, y), new, shares = mixed_frame(), mixed_frame(30, seed=1)[0], [0.9, 0, 0.1234, 0.5001, 1]
    forest = fr.RandomForestRegressor(7, keep_targets=True, random_state=0, **params)
    leaves, weights = forest.fit(X, y, np.arange(400) % 4).apply(X), np.zeros((30, 400))
    for tree, rows in enumerate(forest.estimators_samples_):
        together = (forest.apply(new)[:, [tree]] == leaves[:, tree]) * np.bincount(rows, None, 400)
        weights += together / together.sum(axis=1, keepdims=True)
    expected = [
        np.quantile(y[w > 0], shares, weights=w[w > 0], method="inverted_cdf") for w in weights
    ]
    assert_array_equal(forest.predict_quantiles(new, shares), expected)
    assert_array_equal(forest.predict_quantiles(new, 0.9), np.array(expected)[:, 0])


def test_both_survive_a_file_and_quantiles_never_cross():
    (x, y), file, shares = fanning(500, 0), io.BytesIO(), np.linspace(0, 1, 41)
    forest = fr.RandomForestRegressor(30, min_samples_leaf=4, keep_targets=True, oob_score=True)
    forest.fit(x, y).save(file)
    twin = fr.load(io.BytesIO(file.getvalue()))
    assert_array_equal(twin.predict_interval(x), forest.predict_interval(x))
    assert_array_equal(twin.predict_quantiles(x, shares), forest.predict_quantiles(x, shares))
    assert (np.diff(twin.predict_quantiles(x, shares)) >= 0).all()


def test_a_constant_target_has_no_width():
    forest = fr.RandomForestRegressor(oob_score=True).fit(np.eye(50), np.full(50, 2.5))
    assert_allclose(forest.predict_interval(np.eye(50)), 2.5)


def test_what_is_missing_is_named():
    (x, y), kind = fanning(30, 0), fr.RandomForestRegressor
    plain, full = kind().fit(x, y), kind(oob_score=True, keep_targets=True).fit(x, y)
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
    y, shares = (x[:, 0] + x[:, 1] ** 2).round(1), [0, 0.05, 0.5, 0.77, 1]
    forest = fr.ExtraTreesRegressor(7, max_depth=2, keep_targets=True, random_state=0).fit(x, y)
    together = forest.apply(x[:20])[:, None] == forest.apply(x)
    weights = (together / together.sum(axis=1, keepdims=True)).sum(axis=2)
    expected = [np.quantile(y, shares, weights=each, method="inverted_cdf") for each in weights]
    np.testing.assert_array_equal(forest.predict_quantiles(x[:20], shares), expected)


def test_quantiles_that_would_not_be_monotone_are_refused():
    forest = fr.RandomForestRegressor(2, monotonic_cst=[1], keep_targets=True)
    with pytest.raises(ValueError, match="would ignore monotonic_cst"):
        forest.fit([[0], [1]], [0, 1]).predict_quantiles([[0]], 0.5)
