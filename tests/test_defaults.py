"""The settings that a fit chooses for parameters that were left at their defaults."""

import forestrs as fr
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, metrics
from support import mixed_frame, outputs, target_for, trees_of

Regressor, Classifier = fr.GradientBoostingRegressor, fr.GradientBoostingClassifier
REGRESSORS, CLASSIFIERS = (
    [Regressor, fr.RandomForestRegressor],
    [Classifier, fr.RandomForestClassifier],
)
(X, Y), (X_NEW, Y_NEW) = mixed_frame(600), mixed_frame(2000, seed=1)


def numeric_table(n_rows, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 6))
    return x, x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3] + noise * rng.normal(size=n_rows)


@pytest.mark.parametrize("n_rows", [900, 33_000])
def test_the_default_booster_is_reproducible_and_beats_scikit_learn(
    n_rows, threads_and_instructions
):
    (x, y), new = numeric_table(n_rows, 0.5), numeric_table(5000, 0.5, seed=1)
    fits = [
        Regressor(random_state=0, n_jobs=n_jobs).fit(x, y) for n_jobs in threads_and_instructions()
    ]
    assert len({trees_of(model) for model in fits}) == 1
    theirs = ensemble.HistGradientBoostingRegressor(random_state=0).fit(x, y)
    assert fits[0].score(*new) > theirs.score(*new)


@pytest.mark.parametrize("cls", REGRESSORS)
def test_twenty_rows_are_enough_to_learn_from(cls):
    x = np.arange(20.0)[:, None]
    assert cls(random_state=0).fit(x, x[:, 0]).score(x + 0.25, x[:, 0] + 0.25) > 0.95


@pytest.mark.parametrize("cls", CLASSIFIERS)
@pytest.mark.parametrize("n_rows", [20, 60, 600])
def test_a_class_of_two_rows_gets_a_small_probability(cls, n_rows):
    y = np.r_[2, 2, X["normal"][2:n_rows] > 0]
    model = cls(random_state=0).fit(X[:n_rows], y)
    assert model.predict_proba(X_NEW)[:, 2].mean() < 5 / n_rows
    assert model.score(X[:n_rows], y) >= 0.9


@pytest.mark.parametrize("cls", REGRESSORS)
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e12, 0), (1, 1e7)])
def test_the_unit_of_the_target_does_not_change_the_score(cls, scale, shift):
    plain, moved = (cls(random_state=0).fit(X, y) for y in (Y, Y * scale + shift))
    assert moved.score(X_NEW, Y_NEW * scale + shift) == pytest.approx(
        plain.score(X_NEW, Y_NEW), abs=0.01
    )


@pytest.mark.parametrize(
    ("loss", "weight", "scale"), [("squared_error", 2.0**-20, 1), ("poisson", 1, 2.0**-20)]
)
def test_l2_regularization_follows_the_scale_of_weights_and_poisson_targets(loss, weight, scale):
    model, y = Regressor(loss=loss, random_state=0), np.exp(Y / 4)
    expected = model.fit(X, y).score(X_NEW, np.exp(Y_NEW / 4))
    model.fit(X, y * scale, np.full(len(y), weight))
    assert model.score(X_NEW, np.exp(Y_NEW / 4) * scale) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("noise", [0.3, 1, 30])
def test_probabilities_are_calibrated(noise):
    (x, y), (x_new, y_new) = numeric_table(3000, noise), numeric_table(20_000, noise, seed=1)
    probabilities = Classifier(random_state=0).fit(x, y > 0).predict_proba(x_new)[:, 1]
    for part in np.array_split(probabilities.argsort(), 5):
        assert probabilities[part].mean() == pytest.approx((y_new[part] > 0).mean(), abs=0.05)


def test_given_parameters_are_kept_and_chosen_ones_are_reported():
    given = {
        "learning_rate": 0.3,
        "max_leaf_nodes": 5,
        "min_samples_leaf": 9,
        "l2_regularization": 2,
    }
    model = Regressor(random_state=0, **given).fit(X, Y)
    for name, value in given.items():
        assert set(model.boosters_[name]) == {value}
    assert set(model.boosters_["splitter"]) == {"best"}
    assert model.boosters_["n_estimators"].sum() == model.n_estimators_
    assert max(tree.get_n_leaves() for tree in model.estimators_[:, 0]) == 5
    assert list(Regressor(7).fit(X, Y).boosters_["n_estimators"]) == [7]


@pytest.mark.parametrize("cls", [Regressor, Classifier])
def test_averaged_boosters_have_stages_curves_and_warm_starts(cls):
    y = Y if cls is Regressor else target_for(None, Y)
    model = cls(random_state=0, warm_start=True).fit(X, y)
    stages = list(getattr(model, "staged_predict_proba", model.staged_predict)(X))
    assert_array_equal(stages[-1], outputs(model, X))
    n_rounds = len(stages)
    loss = metrics.mean_squared_error if cls is Regressor else metrics.log_loss
    assert n_rounds == len(model.train_score_) == len(model.validation_score_)
    # train_score_ averages the boosters' separate losses. The loss of their averaged prediction is
    # no higher, by Jensen's inequality, and not much lower, because the boosters are similar.
    for stage in (n_rounds // 2, n_rounds - 1):
        assert 0.85 < loss(y, stages[stage]) / model.train_score_[stage] <= 1
    model.set_params(n_estimators=n_rounds + 5).fit(X, y)
    assert len(model.train_score_) == n_rounds + 5
    assert loss(y, outputs(model, X)) < loss(y, stages[-1])


def test_held_out_rows_reach_no_tree():
    model = Regressor(30, early_stopping=True, validation_fraction=100, random_state=0).fit(X, Y)
    assert model.estimators_[0, 0].tree_.n_node_samples[0] == 500
    total = 500 * model.train_score_[-1] + 100 * model.validation_score_[-1]
    assert_allclose(total, ((model.predict(X) - Y) ** 2).sum())


@pytest.mark.parametrize("seed", range(3))
def test_the_forests_pilot_is_the_same_in_any_unit(seed):
    x, y = numeric_table(2000, 9, seed)
    forests = [fr.RandomForestRegressor(1, random_state=0).fit(x, s * y) for s in (1, 1.2, 1.7)]
    assert len({(each.max_features_, each.min_samples_leaf_) for each in forests}) == 1
    assert {each.max_samples_ for each in forests} == {2000}


def test_the_forests_pilot_follows_the_noise():
    clean, noisy = (
        fr.RandomForestRegressor(random_state=0).fit(*numeric_table(3000, n)) for n in (0, 9)
    )
    assert (clean.min_samples_leaf_, clean.max_samples_) == (1, 6000)
    for given in (None, 1.0, 3000):
        forest = fr.RandomForestRegressor(1, max_samples=given, random_state=0)
        assert forest.fit(*numeric_table(3000, 0)).max_samples_ == 3000
    x = numeric_table(3000, 0)[0]
    one_feature = fr.RandomForestRegressor(random_state=0).fit(x, np.sin(2 * x[:, 0]))
    assert (one_feature.max_features_, noisy.max_features_) == (6, 4)
    assert noisy.min_samples_leaf_ >= 4
    assert noisy.max_samples_ == 3000
    names = ["max_features", "min_samples_leaf", "max_samples"]
    given = fr.RandomForestRegressor(random_state=0, **{n: getattr(clean, n + "_") for n in names})
    assert trees_of(given.fit(*numeric_table(3000, 0))) == trees_of(clean)


def test_a_forest_with_given_max_features_equals_bagged_trees():
    forest = fr.RandomForestRegressor(9, max_features=3, random_state=0).fit(X, Y)
    bagged = fr.BaggedTreesRegressor(9, max_features=3, random_state=0).fit(X, Y)
    assert trees_of(forest) == trees_of(bagged)


def test_many_levels_of_noise_do_not_crowd_out_a_forests_other_features():
    def table(seed):
        x, y = numeric_table(2000, 1, seed)
        return np.c_[x, np.random.default_rng(seed).integers(200, size=len(y))], y

    shuffled, plain = (
        fr.RandomForestRegressor(30, categorical_features=[6], random_state=0, **extra).fit(
            *table(0)
        )
        for extra in ({}, {"shuffle_levels": False})
    )
    assert shuffled.feature_importances_[6] < plain.feature_importances_[6] / 2
    assert shuffled.score(*table(1)) > plain.score(*table(1)) + 0.02


def test_the_boosters_pilots_follow_the_noise():
    x = numeric_table(1500, 0)[0]
    additive = x.sum(axis=1) + np.random.default_rng(1).normal(size=len(x))
    simple, interacting = (
        Regressor(random_state=0).fit(x, y).boosters_["max_leaf_nodes"]
        for y in (additive, np.prod(x[:, :3], axis=1))
    )
    assert (simple.min(), interacting.max()) == (4, 63)
    assert simple.max() <= 31 <= interacting.min()


def test_depth_decay_shrinks_each_level_more():
    x = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    params = {"learning_rate": 1, "max_depth": 2, "min_samples_leaf": 1}
    model = Regressor(1, depth_decay=0.25, **params).fit(x, [0, 2, 8, 12])
    assert_allclose(model.predict(x), [1 - 0.75, 1 + 0.75, 10 - 1.5, 10 + 1.5], atol=1e-6)


@pytest.mark.parametrize("common_fraction", [0.85, 0.9])
def test_rare_levels_keep_their_signal_beside_a_common_one(common_fraction):
    rng = np.random.default_rng(0)
    x, level = (
        rng.normal(size=(9000, 8)),
        rng.integers(1, 61, 9000) * (rng.random(9000) > common_fraction),
    )
    y = np.where(level > 0, level % 2, x[:, 0] + rng.normal(size=9000) > 0)
    x, is_tested = np.c_[x, level], (level > 0) & (np.arange(9000) >= 6000)
    forest = fr.RandomForestClassifier(20, categorical_features=[8], random_state=0)
    assert forest.fit(x[:6000], y[:6000]).score(x[is_tested], y[is_tested]) > 0.95


def test_a_deterministic_booster_is_fitted_only_once():
    model = Regressor(max_depth=3, max_features=None, random_state=0).fit(X, Y)
    assert len(model.boosters_["n_estimators"]) == 1


def test_a_warm_start_reports_no_loss_on_rows_that_it_has_seen():
    model = Regressor(warm_start=True, random_state=0).fit(X, Y)
    n_first = model.n_estimators_
    model.fit(X, Y)
    n_added = model.n_estimators_ - n_first
    assert np.isnan(model.validation_score_).tolist() == [False] * n_first + [True] * n_added
