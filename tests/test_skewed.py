"""Boosting where weights, targets or levels differ in size by many powers of ten."""

from typing import NamedTuple

import forestrs as fr
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn import ensemble
from support import trees_of

Regressor, Classifier = fr.GradientBoostingRegressor, fr.GradientBoostingClassifier


class TwoGroups(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    loss: str
    is_small: np.ndarray
    # The true raw scores of the rows in the small group.
    truth: np.ndarray


def signal(x):
    return x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] / 2


def two_groups(case, n_rows):
    """Returns a table whose large group has far larger weights, targets or counts than the rest.

    The features of the large group are constant, and a last column marks its rows. The other rows
    are the small group, whose signal a model must still learn.
    """
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, 4)).round(1)
    is_large = rng.random(n_rows) < (0.1 if case == "weights" else 0.6)
    raw = signal(x)
    X = np.c_[np.where(is_large[:, None], 9, x), is_large]
    weights = np.ones(n_rows)
    if case == "weights":
        loss = "log_loss"
        y = (raw + rng.logistic(size=n_rows) > 0).astype(float)
        weights[is_large] = 1e4
    elif case == "targets":
        loss = "squared_error"
        y = (raw + rng.normal(0, 0.3, n_rows)) * np.where(is_large, 1e4, 1)
    else:
        loss = "poisson"
        raw = np.log(0.4) + raw / 2
        y = rng.poisson(np.where(is_large, 8000, np.exp(raw))).astype(float)
    return TwoGroups(X, y, weights, loss, ~is_large, raw[~is_large])


def reference_booster(X, y, weights, loss, n_rounds, learning_rate, n_leaves, min_rows=20):
    """Returns the raw scores of a plain best-first booster in float64, with a bin per value."""
    codes = [np.unique(column, return_inverse=True)[1] for column in X.T]
    links = {"log_loss": (special.logit, special.expit), "poisson": (np.log, np.exp)}
    link, inverse_link = links.get(loss, (np.positive, np.positive))
    raw = np.full(len(y), link(np.average(y, weights=weights)))

    def with_best_split(rows, statistics):
        """Returns the gain of the best split, `rows`, and a mask of the rows that go left."""
        best = (0, rows, None)
        for column in codes:
            left = np.array([np.bincount(column[rows], each[rows]).cumsum() for each in statistics])
            (g, h, n), (g_right, h_right, n_right) = left, left[:, -1:] - left
            with np.errstate(all="ignore"):
                gains = (g * h_right - g_right * h) ** 2 / (h * h_right * h[-1])
            gains[np.minimum(n, n_right) < min_rows] = 0
            if gains.max() > best[0]:
                best = (gains.max(), rows, column[rows] <= gains.argmax())
        return best

    for _ in range(n_rounds):
        mean = inverse_link(raw)
        hessian = weights * {"log_loss": mean * (1 - mean), "poisson": mean}.get(loss, 1)
        negative_gradient = weights * (y - mean)
        statistics = [negative_gradient, hessian, np.ones(len(y))]
        leaves = [with_best_split(np.arange(len(y)), statistics)]
        while len(leaves) < n_leaves:
            leaves.sort(key=lambda leaf: leaf[0])
            _, rows, goes_left = leaves.pop()
            leaves += [with_best_split(rows[side], statistics) for side in (goes_left, ~goes_left)]
        for _, rows, _ in leaves:
            raw[rows] += learning_rate * negative_gradient[rows].sum() / hessian[rows].sum()
    return raw


def raw_scores(model, X):
    if model.loss == "log_loss":
        return model.decision_function(X)
    return np.log(model.predict(X)) if model.loss == "poisson" else model.predict(X)


def rmse(raw, truth):
    return np.sqrt(np.mean((raw - truth) ** 2))


@pytest.mark.parametrize("n_rows", [8191, 8192, 50_000])
@pytest.mark.parametrize("case", ["weights", "targets", "counts"])
def test_a_small_group_is_learned_as_in_float64(case, n_rows):
    X, y, weights, loss, is_small, truth = two_groups(case, n_rows)
    cls = Classifier if loss == "log_loss" else Regressor
    model = cls(30, loss=loss, learning_rate=0.6, max_leaf_nodes=8).fit(X, y, weights)
    expected = rmse(reference_booster(X, y, weights, loss, 30, 0.6, 8)[is_small], truth)
    assert rmse(raw_scores(model, X[is_small]), truth) < 1.1 * expected < 0.7 * truth.std()


@pytest.mark.parametrize(
    "params", [{}, {"early_stopping": True}], ids=["defaults", "early_stopping"]
)
@pytest.mark.parametrize("case", ["weights", "targets", "counts"])
def test_a_large_group_does_not_stop_boosting_too_early(case, params):
    X, y, weights, loss, is_small, truth = two_groups(case, 9000)
    cls = Classifier if loss == "log_loss" else Regressor
    model = cls(loss=loss, random_state=0, **params).fit(X, y, weights)
    assert rmse(raw_scores(model, X[is_small]), truth) < 0.6 * truth.std()


@pytest.mark.parametrize("case", ["weights", "targets", "counts"])
def test_rescaled_nodes_do_not_depend_on_threads_or_instruction_sets(
    case, threads_and_instructions
):
    X, y, weights, loss, *_ = two_groups(case, 26_000)
    model = (Classifier if loss == "log_loss" else Regressor)(12, loss=loss, learning_rate=0.9)
    fits = (model.set_params(n_jobs=n).fit(X, y, weights) for n in threads_and_instructions())
    assert len({*map(trees_of, fits)}) == 1


@pytest.mark.parametrize(
    "params", [{"max_leaf_nodes": 8}, {"max_leaf_nodes": None, "max_depth": 9}]
)
def test_leaf_values_are_means_of_unquantized_gradients(params):
    X, y, *_ = two_groups("targets", 20_000)
    model = Regressor(1, learning_rate=1, init="zero", min_samples_leaf=2, **params).fit(X, y)
    assert model.estimators_[0, 0].get_n_leaves() >= 8
    by_leaf = pd.Series(y.astype(np.float32), dtype=float).groupby(model.apply(X).ravel())
    assert_allclose(model.predict(X), by_leaf.transform("mean"), 1e-9)


@pytest.mark.parametrize(("outlier", "count"), [(300, 1), (1e4, 1), (-1e7, 3)])
def test_an_outlier_in_the_target_spoils_few_predictions(outlier, count):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 10_000, 5))
    y = signal(X) + rng.normal(0, 0.3, 10_000)
    y[:count] += outlier
    predicted = Regressor(random_state=0).fit(X, y).predict(new)
    assert np.median(abs(predicted - signal(new))) < 0.11


@pytest.mark.parametrize("n_estimators", [None, 500])
def test_thousands_of_uneven_levels(n_estimators):
    rng, frequencies = np.random.default_rng(0), 1 / np.arange(1, 4001)
    levels = rng.choice(4000, (30_000, 6), p=frequencies / frequencies.sum())
    truth = rng.normal(size=(4000, 6))[levels, np.arange(6)].sum(1)
    X, y = pd.DataFrame(levels).astype("category"), truth + rng.normal(size=30_000)
    model = Regressor(n_estimators, random_state=0).fit(X[:25_000], y[:25_000])
    assert model.score(X[25_000:], truth[25_000:]) > 0.6
    n_leaves = [tree.get_n_leaves() for tree in model.estimators_.ravel()]
    assert n_estimators is None or n_leaves.count(1) <= 2


def test_a_fit_ends_when_no_split_is_left():
    x, y = np.ones((50, 1)), np.arange(50.0)
    assert Regressor(500).fit(x, y).n_estimators_ == Regressor(500).fit(x, 0 * y).n_estimators_ == 1
    # Trees of one leaf still move the scores towards the mean.
    assert_allclose(Regressor(500, init="zero").fit(x, y).predict(x), y.mean(), 1e-5)
    tuned = fr.tune(Regressor(), x, y, grid={"n_estimators": [5, 50]}, cv=2)
    assert tuned.best_estimator_.n_estimators_ == 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_each_of_a_few_values_gets_a_bin(container):
    x, values = np.zeros((300_000, 1)), np.arange(-3.0, 9)
    x[1000 * np.arange(12), 0] = values
    model = Regressor(1, learning_rate=1, min_samples_leaf=1).fit(container(x), 100 * x[:, 0])
    assert_allclose(model.predict(values[:, None]), 100 * values, atol=1e-4)


@pytest.mark.parametrize("heavy_row", [0, 1])
def test_one_huge_weight_does_not_shrink_the_others(heavy_row):
    x, weights = np.tile([-1.0, 1.0], 500), np.ones(1000)
    weights[heavy_row] = 1e9
    model = Regressor(random_state=0).fit(x[:, None], x, weights)
    assert_allclose(model.predict([[-1], [1]]), [-1, 1], atol=1e-3)
    probabilities = (
        Classifier(random_state=0).fit(x[:, None], x, weights).predict_proba([[-1], [1]])
    )
    assert_allclose(probabilities, np.eye(2), atol=0.02)


@pytest.mark.parametrize(("row", "offset", "odds"), [(11, -1e3, 6 / 5), (0, 1e9, 5 / 6)])
def test_the_initial_score_is_right_despite_an_extreme_offset(row, offset, odds):
    x, offsets = np.arange(12.0), offset * (np.arange(12) == row)
    model = Classifier(1, learning_rate=1e-12).fit(x[:, None], x >= 6, offset=offsets)
    assert_allclose(model.decision_function([[0]]), np.log(odds), atol=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "quantile"])
def test_the_unit_of_weights_does_not_matter(loss):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(600, 4)), rng.random(600)
    y = rng.poisson(np.exp(signal(X) / 2))
    model = Regressor(loss=loss, random_state=0)
    for plain, scaled in [(None, np.full(600, 1.1)), (weights, 1.1 * weights)]:
        assert_allclose(model.fit(X, y, scaled).predict(X), model.fit(X, y, plain).predict(X), 1e-9)


@pytest.mark.parametrize(("quantile", "x", "expected"), [(0.95, 0.5, 6.6), (0.05, 9.5, 93.4)])
def test_quantile_loss_reaches_rows_far_from_the_initial_score(quantile, x, expected):
    rng = np.random.default_rng(0)
    X = 10 * rng.random((1000, 1))
    y = 10 * X[:, 0] + rng.normal(size=1000)
    ours = Regressor(100, loss="quantile", quantile=quantile).fit(X, y)
    theirs = ensemble.HistGradientBoostingRegressor(loss="quantile", quantile=quantile).fit(X, y)
    assert abs(ours.predict([[x]])[0] - expected) < 2.4
    assert ours.score(X, y) > theirs.score(X, y) - 1e-3
    # With many rows and useless features, splits of noise must not take all the leaves.
    X = 10 * rng.random((50_000, 8))
    ours.fit(X, 10 * X[:, 0] + rng.normal(size=len(X)))
    assert abs(ours.predict([[x] * 8])[0] - expected) < 1


@pytest.mark.parametrize("n_rows", [60, 700])
@pytest.mark.parametrize("weights", ["equal", "spread", "one huge"])
def test_small_nodes_of_a_wide_table_split_as_the_exact_search_does(n_rows, weights):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 200, (n_rows, 150)), rng.integers(0, 3, (n_rows, 40))].astype(float)
    y = X[:, 0] / 100 + X[:, 170] + rng.normal(size=n_rows)
    X[:, ::7][rng.random(X[:, ::7].shape) < 0.2] = np.nan
    sample_weight = rng.lognormal(0, 2, n_rows) if weights == "spread" else np.ones(n_rows)
    sample_weight[0] *= 1e9 if weights == "one huge" else 1
    binned, exact = (
        Regressor(2, max_leaf_nodes=8, min_samples_leaf=8, max_bins=max_bins)
        .fit(X, y, sample_weight)
        .predict(X)
        for max_bins in (255, None)
    )
    assert_allclose(binned, exact, rtol=1e-6)


def test_a_random_threshold_leaves_enough_rows_for_large_leaves():
    x = np.random.default_rng(0).normal(size=(1100, 1))
    model = Regressor(20, splitter="random", min_samples_leaf=500, random_state=0).fit(x, x[:, 0])
    assert [tree.get_n_leaves() for tree in np.ravel(model.estimators_)] == [2] * 20
