"""Folds, splits and the linear baseline."""

import forestrs as fr
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from support import case_data, mixed_frame, reference


def held_out(folds, y, **options):
    return [test.tolist() for _, test in folds.split(np.zeros((len(y), 1)), y, **options)]


@given(st.lists(st.integers(0, 6), min_size=5, max_size=90), st.integers(2, 5), st.booleans())
def test_folds_partition_the_rows_and_stratify_the_classes(labels, k, shuffle):
    y = np.array(labels)
    test_folds = held_out(fr.KFold(k, shuffle=shuffle), y)
    assert sorted(np.concatenate(test_folds)) == list(range(len(y)))
    counts = np.array([np.bincount(y[test], minlength=7) for test in test_folds])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


@pytest.mark.parametrize("dtype", [float, int])
def test_a_numeric_target_is_spread_evenly_and_repeats_differ(dtype):
    y = np.random.default_rng(0).permutation(1000).astype(dtype)
    test_folds = held_out(fr.KFold(5, n_repeats=2), y)
    assert max(abs(y[test].mean() - y.mean()) for test in test_folds) < 2
    assert max(len(set(test_folds[0]) & set(test)) for test in test_folds[5:]) < 70


def test_one_kfold_always_gives_the_same_folds():
    y, folds = np.arange(30) % 3, fr.KFold(3, random_state=None)
    assert held_out(folds, y) == held_out(folds, y) != held_out(fr.KFold(3), y)
    assert held_out(fr.KFold(2, shuffle=False, stratify=False), y[:5]) == [[0, 1, 2], [3, 4]]


def test_groups_stay_whole():
    groups = np.repeat(list("abcdef"), [1, 9, 2, 30, 4, 4])
    test_folds = held_out(fr.KFold(6), np.arange(50.0), groups=groups)
    assert sorted("".join(set(groups[test])) for test in test_folds) == list("abcdef")
    with pytest.raises(ValueError, match="7 folds need as many groups"):
        held_out(fr.KFold(7), np.arange(50.0), groups=groups)


def test_scikit_learn_takes_our_folds():
    X, y = mixed_frame(60)
    assert len(cross_val_score(fr.LinearBaseline(), X, y, cv=fr.KFold(3, n_repeats=2))) == 6


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, pl.DataFrame, list])
def test_a_split_keeps_rows_together_and_their_container(container):
    y = ["rare"] + ["a"] * 59 + ["b"] * 40
    X, extra = container([[row, 0] for row in range(100)]), pa.array(range(100))
    X = X.transpose() if isinstance(X, pl.DataFrame) else X
    for seed in range(20):
        parts = fr.train_test_split(X, y, extra, test_size=0.07, random_state=seed)
        _, X_test, y_train, y_test, _, rows = parts
        assert type(X_test) is type(X)
        assert np.array(X_test)[:, 0].tolist() == rows.to_pylist()
        assert [y[row] for row in rows.to_pylist()] == y_test
        assert (len(y_test), y_train.count("rare")) == (7, 1)
        assert y_test.count("a") in (4, 5)


def test_a_split_refuses_unequal_lengths_and_an_empty_training_set():
    with pytest.raises(ValueError, match="same number of rows"):
        fr.train_test_split(np.zeros((4, 1)), [1, 2, 3])
    with pytest.raises(ValueError, match="leaves none"):
        fr.train_test_split(np.zeros((4, 1)), [1, 2, 3, 4], test_size=4)


def test_the_linear_baseline_matches_r():
    case = reference("textbook_tree")["boston"]
    predicted = fr.LinearBaseline().fit(*case_data(case)).predict(case_data(case, "test_rows")[0])
    np.testing.assert_allclose(predicted, case["lm_test_predictions"], rtol=1e-9)


def test_the_linear_baseline_equals_one_hot_least_squares_with_mean_imputation():
    X, y = mixed_frame()
    X = X.assign(day=X["day"].astype("int64"), copy=X["normal"], constant=0.1)
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    one_hot = pd.get_dummies(X, dtype=float).astype(float)
    one_hot.loc[X["colour"].isna(), one_hot.columns.str.startswith("colour")] = np.nan
    one_hot = one_hot.fillna(one_hot.iloc[np.repeat(range(len(y)), weights)].mean())
    one_hot["day"] = (one_hot["day"] - one_hot["day"].mean()) / one_hot["day"].std()
    expected = LinearRegression().fit(one_hot, y, weights).predict(one_hot)
    model = fr.LinearBaseline().fit(X, y, weights)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-8)
    assert (model.predict(X.assign(town="new")) == model.predict(X.assign(town=None))).all()
