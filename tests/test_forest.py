"""Forests: prediction, voting, out-of-bag results, sampling and weights."""

import forestrs as fr
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from support import (
    CLASSIFIERS,
    ESTIMATORS,
    FORESTS,
    mixed_frame,
    outputs,
    small,
    target_for,
    trees_of,
)


def find_leaf(tree, levels, row):
    """Routes one row down a tree in the obvious way, as a reference for the fast code."""
    node = 0
    while tree.feature[node] >= 0:
        value = row[tree.feature[node]]
        missing_go_left = bool(tree.missing_go_to_left[node])
        if node in tree.listed_levels:
            left = missing_go_left != (value in [levels[code] for code in tree.listed_levels[node]])
        else:
            left = missing_go_left if np.isnan(value) else value <= tree.threshold[node]
        node = (tree.children_left if left else tree.children_right)[node]
    return node


@pytest.mark.parametrize("categorical", [None, [0]])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("n_rows", [0, 1, 7, 257, 700])
def test_fast_prediction_matches_a_plain_traversal(n_rows, missing_fraction, categorical):
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [rng.integers(0, 400, 1500), rng.integers(0, 9, 1500), rng.normal(size=1500)]
    )
    X[rng.random(X.shape) < missing_fraction] = np.nan
    forest = fr.RandomForestRegressor(7, categorical_features=categorical, random_state=0)
    forest.fit(X[700:], rng.normal(size=800))
    X = X[:n_rows] + np.array([0, 0.5, 0])  # Puts the second feature exactly on thresholds.
    trees = [member.tree_ for member in forest.estimators_]
    levels = forest.schema_["levels"][0]
    leaves = np.array([[find_leaf(tree, levels, row) for tree in trees] for row in X], int)
    leaves = leaves.reshape(-1, 7)
    assert_array_equal(forest.apply(X), leaves)
    values = [tree.value[column, 0, 0] for tree, column in zip(trees, leaves.T, strict=True)]
    assert_allclose(forest.predict(X), np.mean(values, axis=0), atol=1e-14)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("weighted", [False, True])
def test_threads_and_instruction_sets_do_not_change_the_model(cls, weighted, instruction_sets):
    X, y = mixed_frame(5000)
    y = target_for(cls, y)
    weights = np.random.default_rng(0).random(5000) if weighted else None
    fits = (
        small(cls, n_jobs=n_jobs, min_samples_leaf=1 + weighted).fit(X, y, weights)
        for _ in instruction_sets()
        for n_jobs in (1, 3)
    )
    assert len({(trees_of(m), outputs(m, X).tobytes()) for m in fits}) == 1


@pytest.mark.parametrize("n_classes", [2, 4])
def test_soft_and_hard_votes(n_classes):
    X, y = mixed_frame()
    y = target_for(None, y, n_classes)
    soft, hard = (
        small(fr.RandomForestClassifier, max_depth=3, voting=v).fit(X, y) for v in ("soft", "hard")
    )
    assert_allclose(
        soft.predict_proba(X),
        np.mean([t.predict_proba(X) for t in soft.estimators_], 0),
        atol=1e-14,
    )
    votes = np.mean([np.eye(n_classes)[tree.predict(X)] for tree in hard.estimators_], axis=0)
    assert_allclose(hard.predict_proba(X), votes, atol=1e-14)
    assert_array_equal(hard.predict(X), votes.argmax(axis=1))


def test_out_of_bag_predictions_score_and_curve():
    X = np.arange(100.0)[:, None]
    y = 100 + np.random.default_rng(0).normal(size=100)
    forest = fr.RandomForestRegressor(4, oob_score=True, random_state=0).fit(X, y)
    by_tree = np.array([tree.predict(X) for tree in forest.estimators_])
    # A fully grown tree predicts y exactly for the rows in its sample, which identifies them.
    out_of_bag = np.ma.masked_array(by_tree, by_tree == y)
    expected = out_of_bag.mean(axis=0)
    assert expected.mask.any()
    assert_allclose(forest.oob_prediction_, expected.filled(np.nan))
    assert_allclose(
        forest.oob_curve_, [((out_of_bag[:n].mean(0) - y) ** 2).mean() for n in range(1, 5)]
    )
    assert forest.oob_score_ == pytest.approx(1 - forest.oob_curve_[-1] / y[~expected.mask].var())


def test_a_classifiers_out_of_bag_results():
    X, y = mixed_frame()
    y = np.array(["low", "mid", "high"])[target_for(None, y)]
    forest = fr.RandomForestClassifier(40, oob_score=True, random_state=0).fit(X, y)
    assert_allclose(forest.oob_decision_function_.sum(axis=1), 1)
    assert forest.oob_score_ == pytest.approx(1 - forest.oob_curve_[-1])
    forest.set_params(oob_score=lambda truth, predicted: np.mean(truth != predicted)).fit(X, y)
    assert forest.oob_score_ == pytest.approx(forest.oob_curve_[-1])


def test_many_levels_do_not_leak_into_the_out_of_bag_score():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": pd.Categorical(rng.integers(0, 500, 3000))})
    forest = fr.RandomForestClassifier(50, oob_score=True, random_state=0)
    assert forest.fit(X, rng.integers(0, 2, 3000)).oob_score_ == pytest.approx(0.5, abs=0.035)


@pytest.mark.parametrize("cls", FORESTS)
def test_a_warm_start_gives_the_forest_of_one_fit(cls):
    X, y = mixed_frame()
    y = target_for(cls, y)
    settings = {"bootstrap": True, "oob_score": True}
    one_fit = small(cls, **settings).fit(X, y)
    warm = small(cls, n_estimators=5, warm_start=True, **settings).fit(X, y)
    warm.set_params(n_estimators=12).fit(X, y)
    assert_array_equal(outputs(warm, X), outputs(one_fit, X))
    assert_array_equal(warm.oob_curve_, one_fit.oob_curve_)
    with pytest.raises(ValueError, match="n_estimators=3"):
        warm.set_params(n_estimators=3).fit(X, y)
    with pytest.raises(ValueError, match="oob_score with warm_start"):
        warm.set_params(n_estimators=20).fit(X[:300], y[:300])
    assert len(warm.estimators_) == 12


@pytest.mark.parametrize(
    ("max_samples", "n_draws"), [(None, 400), (50, 50), (0.25, 100), (1.5, 600)]
)
def test_max_samples(max_samples, n_draws):
    forest = small(fr.BaggedTreesRegressor, max_samples=max_samples).fit(*mixed_frame())
    assert {tree.tree_.weighted_n_node_samples[0] for tree in forest.estimators_} == {n_draws}


@pytest.mark.parametrize(
    ("given", "count"), [(3, 3), (99, 12), (1 / 3, 4), ("sqrt", 3), ("log2", 3), (None, 12)]
)
def test_max_features(given, count):
    forest = small(fr.RandomForestRegressor, max_features=given).fit(np.eye(12), range(12))
    assert forest.estimators_[0].max_features_ == count


@pytest.mark.parametrize("cls", FORESTS)
def test_copies_of_a_column_are_equally_important(cls):
    x = np.random.default_rng(0).normal(size=200)
    forest = small(cls, n_estimators=600).fit(np.column_stack([x] * 3), target_for(cls, x))
    assert_allclose(forest.feature_importances_, 1 / 3, atol=0.05)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_rows_of_zero_weight_are_as_if_dropped(cls):
    X, y = mixed_frame(900)
    y = target_for(cls, y)
    weights = np.where(np.arange(900) % 7, 1.0, 0.0)
    X.loc[weights == 0, ["normal", "town"]] = 1e9, "elsewhere"
    kept = weights > 0
    settings = {"bootstrap": True, "oob_score": True} if cls in FORESTS else {}
    weighted = small(cls, **settings).fit(X, y, weights)
    dropped = small(cls, **settings).fit(X[kept], y[kept])
    assert_array_equal(outputs(weighted, X), outputs(dropped, X))
    if settings:
        assert weighted.oob_score_ == dropped.oob_score_
        assert_allclose(weighted.oob_curve_, dropped.oob_curve_)


@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_class_weights_are_sample_weights(cls):
    X, y = mixed_frame()
    y = np.where(y > 3, "rare", "common")
    balanced = 200 / np.where(y == "rare", (y == "rare").sum(), (y != "rare").sum())
    for given, weights in [("balanced", balanced), ({"rare": 5}, np.where(y == "rare", 5, 1))]:
        expected = small(cls, max_depth=4).fit(X, y, weights).predict_proba(X)
        assert_allclose(
            small(cls, max_depth=4, class_weight=given).fit(X, y).predict_proba(X), expected
        )
    with pytest.raises(ValueError, match="class_weight has"):
        small(cls, class_weight={"Rare": 5}).fit(X, y)


def test_extra_trees_draw_thresholds_evenly_over_the_values():
    x = np.array([0, 1, 2, 3, 100.0])
    forest = fr.ExtraTreesRegressor(1000, max_depth=1, random_state=0).fit(x[:, None], x)
    thresholds = [tree.tree_.threshold[0] for tree in forest.estimators_]
    assert_allclose(np.quantile(thresholds, [0.1, 0.5, 0.9]), [10, 50, 90], atol=4)


@pytest.mark.parametrize(
    "name", ["RandomForestRegressor", "RandomForestClassifier", "ExtraTreesRegressor"]
)
@pytest.mark.parametrize("shape", ["heavy tails", "sparse"])
def test_held_out_loss_matches_scikit_learn(name, shape):
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 3, (6000, 6)) if shape == "heavy tails" else rng.poisson(0.05, (6000, 70))
    y = np.log1p(X[:, :6]) @ [3, 2, 1, 1, 0, 0] + rng.normal(size=6000)
    y = y > np.median(y) if "Classifier" in name else y
    losses = []
    for library in (fr, ensemble):
        model = getattr(library, name)(40, max_features=0.4, random_state=0).fit(X[:2500], y[:2500])
        predicted = outputs(model, X[2500:]).reshape(3500, -1)[:, -1]
        losses.append(np.sqrt(np.mean((predicted - y[2500:]) ** 2)))
    assert losses[0] < 1.02 * losses[1]


def test_a_forests_decision_path_joins_its_trees():
    X, y = mixed_frame(50)
    forest = small(fr.RandomForestRegressor).fit(X, y)
    paths, starts = forest.decision_path(X)
    assert (paths[:, starts[3] : starts[4]] != forest.estimators_[3].decision_path(X)).nnz == 0


@pytest.mark.parametrize("order", "CF")
def test_a_wide_table_gets_the_same_predictions_as_its_single_rows(order):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.normal(size=(60, 3000)), order=order)
    x[rng.random(x.shape) < 0.1] = np.nan
    forest = fr.RandomForestRegressor(4, random_state=0).fit(x[:30], rng.normal(size=30))
    assert forest.predict(x).tolist() == [forest.predict_one(row) for row in x]
