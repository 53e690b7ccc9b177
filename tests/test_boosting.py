"""Gradient boosting, checked against R's gbm, scikit-learn and the textbook algorithm."""

import pickle

import forestrs as fr
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, metrics
from support import case_data, mixed_frame, outputs, reference, target_for, trees_of

Regressor, Classifier = fr.GradientBoostingRegressor, fr.GradientBoostingClassifier
GBM = reference("gbm")
LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "log_loss"]
METRICS = {
    "squared_error": metrics.mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "huber": metrics.mean_absolute_error,
    "quantile": lambda y, p, **kw: metrics.mean_pinball_loss(y, p, alpha=0.9, **kw),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "log_loss": metrics.log_loss,
}


def booster(loss, n_estimators=30, **params):
    cls = Classifier if loss == "log_loss" else Regressor
    return cls(n_estimators, loss=loss, **{"random_state": 0} | params)


def target(loss, signal, rng, n_classes=2):
    """Draws a noisy target of the type that `loss` expects."""
    if loss == "log_loss":
        return target_for(None, signal + rng.logistic(size=len(signal)), n_classes)
    if loss == "poisson":
        return rng.poisson(np.exp(signal / 2))
    if loss == "gamma":
        return rng.gamma(2, np.exp(signal / 2))
    return signal + rng.standard_t(4, len(signal))


def problem(loss, n_rows, n_classes=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5))
    return X, target(loss, X[:, 0] * X[:, 1] / 2 + np.sin(2 * X[:, 2]) + X[:, 3], rng, n_classes)


def like_gbm(cls, case):
    """Returns a booster with the settings that R's gbm had in `case`."""
    control = case["control"]
    return cls(
        control["n.trees"],
        learning_rate=control["shrinkage"],
        max_leaf_nodes=control["interaction.depth"] + 1,
        min_samples_leaf=control["n.minobsinnode"],
        max_bins=None,
    )


@pytest.mark.parametrize("name", ["boston_1_split", "boston_3_splits"])
def test_squared_error_matches_r_gbm(name):
    case = GBM[name]
    X, y = case_data(case)
    model = like_gbm(Regressor, case).fit(X, y)
    assert_allclose(model.predict(X), case["train_predictions"], 1e-6)
    assert_allclose(model.train_score_, case["staged_train_error"], 1e-6)
    assert_allclose(
        [np.mean((p - y) ** 2) for p in model.staged_predict(X)], case["staged_train_error"], 1e-6
    )
    assert_allclose(
        100 * model.feature_importances_, [case["relative_influence"][c] for c in X], 1e-6
    )


def test_log_loss_matches_r_gbm():
    case = GBM["carseats_high_2_splits"]
    X_val, y_val = case_data(case, "test_rows")
    model = like_gbm(Classifier, case).fit(*case_data(case), X_val=X_val, y_val=y_val)
    assert 2 * model.train_score_[-1] == pytest.approx(case["staged_train_error"][-1], rel=0.02)
    assert 2 * model.validation_score_[-1] < 1.02 * case["staged_test_error"][-1]


@pytest.mark.parametrize("max_bins", [None, 255])
def test_boosting_from_zero_matches_the_textbook_algorithm(max_bins):
    X, y = mixed_frame(200)
    X, residuals = X[["normal", "count", "incomplete", "rare"]], y.copy()
    for _ in range(8):
        tree = fr.DecisionTreeRegressor(max_leaf_nodes=5, min_samples_leaf=3).fit(X, residuals)
        residuals -= 0.3 * tree.predict(X)
    model = Regressor(
        8, learning_rate=0.3, max_leaf_nodes=5, min_samples_leaf=3, init="zero", max_bins=max_bins
    )
    assert_allclose(model.fit(X, y).predict(X), y - residuals, atol=1e-6)


@pytest.mark.parametrize("max_bins", [None, 255])
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "log_loss"])
def test_l2_weights_and_missing_values_match_scikit_learn(loss, max_bins):
    X, y = problem(loss, 1000)
    X = np.where(X > 1.5, np.nan, X.round(1))
    weights = np.random.default_rng(1).uniform(1, 3, 1000)
    params = {"loss": loss, "max_leaf_nodes": 6, "l2_regularization": 25.0, "min_samples_leaf": 30}
    ours = booster(n_estimators=5, max_bins=max_bins, **params).fit(X, y, weights)
    their_class = getattr(ensemble, f"Hist{type(ours).__name__}")
    theirs = their_class(max_iter=5, **params).fit(X, y, weights)
    assert_allclose(outputs(ours, X), outputs(theirs, X), atol=1e-5)


@pytest.mark.parametrize(("loss", "n_classes"), [*((loss, 2) for loss in LOSSES), ("log_loss", 4)])
def test_held_out_loss_matches_scikit_learn_and_the_curves_report_it(loss, n_classes):
    X, y = problem(loss, 12_000, n_classes)
    X, X_val = np.split(X, [4000])
    y, y_val = np.split(y, [4000])
    metric = METRICS[loss]
    params = {"loss": loss, "max_leaf_nodes": 8, "min_samples_leaf": 20, "max_depth": None}
    ours = booster(n_estimators=60, **params).fit(X, y, X_val=X_val, y_val=y_val)
    if loss == "huber":
        theirs = ensemble.GradientBoostingRegressor(n_estimators=60, **params)
    else:
        extra = {"quantile": 0.9} if loss == "quantile" else {}
        theirs = getattr(ensemble, f"Hist{type(ours).__name__}")(max_iter=60, **params, **extra)
        assert ours.train_score_[-1] == pytest.approx(metric(y, outputs(ours, X)))
        assert ours.validation_score_[-1] == pytest.approx(metric(y_val, outputs(ours, X_val)))
    theirs.fit(X, y)
    assert metric(y_val, outputs(ours, X_val)) < 1.015 * metric(y_val, outputs(theirs, X_val))


def test_quantized_gradients_do_not_harm_a_heavy_tailed_target():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 30, (20_000, 2))
    y = np.where(X[:, 0] == 0, 1e7, X[:, 1] >= 15)
    model = Regressor(1, learning_rate=1, max_leaf_nodes=3, init="zero").fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.01)


def test_quantized_gradients_do_not_harm_a_rare_class():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150_000, 4)).round(1)
    y = rng.logistic(size=150_000) + 1.5 * X[:, 0] - X[:, 1] > 8.5
    assert y.mean() == pytest.approx(0.001, rel=0.2)
    params = {
        "max_leaf_nodes": 6,
        "min_samples_leaf": 20,
        "l2_regularization": 1.0,
        "early_stopping": False,
    }
    models = (
        Classifier(40, **params),
        ensemble.HistGradientBoostingClassifier(max_iter=40, **params),
    )
    ours, theirs = (
        metrics.log_loss(y[::2], m.fit(X[1::2], y[1::2]).predict_proba(X[::2])) for m in models
    )
    assert ours < 1.005 * theirs


@pytest.mark.parametrize("n_classes", [2, 3])
def test_saturated_scores_stay_finite(n_classes):
    X = np.arange(60)[:, None]
    model = Classifier(1000, learning_rate=1).fit(X, X[:, 0] * n_classes // 60)
    assert np.isfinite(model.decision_function(X)).all()
    assert_array_equal(model.predict(X), X[:, 0] * n_classes // 60)


@pytest.mark.parametrize("max_bins", [None, 255])
@pytest.mark.parametrize("loss", LOSSES)
def test_monotone_constraints_always_hold(loss, max_bins):
    X, signal = mixed_frame(800)
    y = target(loss, signal / 3 + np.sin(4 * X["normal"].to_numpy()), np.random.default_rng(0))
    directions = {"normal": 1, "incomplete": -1}
    model = booster(loss, monotonic_cst=directions, max_bins=max_bins, learning_rate=0.3).fit(X, y)
    for column, direction in directions.items():
        grid = [
            outputs(model, X[:60].assign(**{column: x})).reshape(60, -1)[:, -1]
            for x in np.linspace(-3, 3, 30)
        ]
        assert (direction * np.diff(grid, axis=0) >= 0).all()
    assert model.feature_importances_[0] > 0.01


def test_a_valid_monotone_constraint_costs_no_more_than_in_scikit_learn():
    X, y = problem("squared_error", 9000)
    params = {"monotonic_cst": [0, 0, 0, 1, -1], "max_leaf_nodes": 15, "min_samples_leaf": 20}
    models = Regressor(100, **params), ensemble.HistGradientBoostingRegressor(**params)
    ours, theirs = (1 - model.fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) for model in models)
    assert ours < 1.01 * theirs


@pytest.mark.parametrize("max_bins", [None, 255])
@pytest.mark.parametrize(
    ("given", "allowed"),
    [
        ([[0, 1], [1, 2]], lambda used: any(used <= group for group in ({0, 1}, {1, 2}, {3, 4}))),
        ("pairwise", lambda used: len(used) <= 2),
        ("no_interactions", lambda used: len(used) == 1),
    ],
)
def test_interaction_constraints(given, allowed, max_bins):
    X, y = problem("squared_error", 600)
    model = Regressor(20, interaction_cst=given, max_bins=max_bins).fit(X, y)
    for tree in model.estimators_[:, 0]:
        for path in np.unique(tree.decision_path(X).toarray(), axis=0):
            assert allowed(set(tree.tree_.feature[path > 0]) - {-2})
    assert (model.feature_importances_[2:4] > 0.1).all()


def test_the_best_round_is_kept():
    X = np.array([[0], [1]] * 10)
    y = X[:, 0] * 1.0
    # Three rounds predict 1 - 0.5³ = 0.875 times y, which is exactly the validation target.
    validation = {"X_val": X, "y_val": 0.875 * y}
    model = Regressor(50, learning_rate=0.5, init="zero", n_iter_no_change=4)
    model.fit(X, y, **validation)
    assert model.n_estimators_ == model.n_iter_ == 3
    assert len(model.validation_score_) == len(model.train_score_) == 3
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), 0.875 * y)
    assert model.set_params(n_iter_no_change=None).fit(X, y, **validation).n_estimators_ == 50


def test_many_levels_do_not_leak_into_the_validation_loss():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"id": pd.Categorical(rng.integers(0, 500, 4000))})
    y = rng.integers(0, 2, 4000)
    model = Classifier(early_stopping=True, validation_fraction=0.25, random_state=0).fit(X, y)
    assert model.validation_score_.min() > 0.688
    assert model.n_estimators_ < 5


@pytest.mark.parametrize("n_levels", [5, 200, 3000])
def test_categories_of_any_cardinality(n_levels):
    rng = np.random.default_rng(0)
    codes, means = rng.integers(0, n_levels, 20_000), rng.integers(0, 2, n_levels)
    X = pd.DataFrame({"level": pd.Categorical(codes), "noise": rng.normal(size=20_000)})
    model = Regressor(10, learning_rate=0.5, max_leaf_nodes=4).fit(X, means[codes])
    assert model.score(X, means[codes]) > 0.999


@pytest.mark.parametrize("loss", ["poisson", "gamma", "squared_error", "absolute_error"])
def test_an_offset_is_on_the_raw_scale(loss):
    X, y = problem("gamma", 500)
    offset = np.random.default_rng(0).normal(size=500)
    if loss in ("poisson", "gamma"):
        exposure = np.exp(offset)
        rate_model = booster(loss, 8).fit(X, y / exposure, exposure if loss == "poisson" else None)
        expected = rate_model.predict(X) * exposure
    else:
        expected = booster(loss, 8).fit(X, y - offset).predict(X) + offset
    model = booster(loss, 8).fit(X, y, offset=offset)
    assert_allclose(model.predict(X, offset=offset), expected, 1e-5, 1e-5)
    assert_array_equal(list(model.staged_predict(X, offset))[-1], model.predict(X, offset))


def test_a_classifier_with_the_true_offset_learns_only_the_rest():
    rng = np.random.default_rng(0)
    offset, X = rng.normal(2, 2, 20_000), np.zeros((20_000, 1))
    model = Classifier(1).fit(X, rng.logistic(size=20_000) < offset - 1, offset=offset)
    assert_allclose(model.decision_function(X, offset), offset - 1, atol=0.06)


@pytest.mark.parametrize("max_bins", [None, 255])
@pytest.mark.parametrize(("loss", "n_classes"), [("huber", 0), ("log_loss", 2), ("log_loss", 3)])
def test_stages_warm_starts_and_sampled_rows_agree(loss, n_classes, max_bins):
    X, y = mixed_frame(600)
    y = target_for(None, y, n_classes) if n_classes else y
    params = {"subsample": 0.6, "max_features": 0.5, "max_bins": max_bins}
    one_fit = booster(loss, 12, **params).fit(X, y)
    warm = booster(loss, 5, warm_start=True, **params).fit(X, y)
    stages = list((one_fit.staged_predict_proba if n_classes else one_fit.staged_predict)(X))
    assert_array_equal(stages[4], outputs(warm, X))
    assert_array_equal(stages[11], outputs(one_fit, X))
    assert_array_equal(outputs(warm.set_params(n_estimators=12).fit(X, y), X), outputs(one_fit, X))
    assert_array_equal(warm.train_score_, one_fit.train_score_)
    assert one_fit.estimators_[0, 0].tree_.n_node_samples[0] == 360


@pytest.mark.parametrize("max_bins", [None, 255])
@pytest.mark.parametrize("n_leaves", [2, 9, 120, 256, 257])
def test_batches_match_single_rows_on_every_instruction_set(max_bins, n_leaves, instruction_sets):
    X, y = mixed_frame(3000)
    X = X.assign(town=pd.Categorical(np.arange(3000) % 300))
    model = Regressor(41, max_leaf_nodes=n_leaves, min_samples_leaf=2, max_bins=max_bins)
    model.fit(X[300:], y[300:])
    expected = [model.predict_one(record) for record in X[:600].to_dict("records")]
    for _ in instruction_sets():
        for n_rows in (16, 33, 255, 256, 257, 600):
            assert_array_equal(model.predict(X[:n_rows]), expected[:n_rows])


@pytest.mark.parametrize("loss", LOSSES)
def test_dividing_the_rows_among_threads_changes_nothing(loss, threads_and_instructions):
    X, signal = mixed_frame(26_000)
    X = X.assign(town=pd.Categorical(np.arange(26_000) % 400))
    y = target(loss, signal / 4, np.random.default_rng(0))
    fits = (
        booster(loss, 3, subsample=0.9, n_jobs=n_jobs).fit(X, y)
        for n_jobs in threads_and_instructions()
    )
    assert len({(trees_of(m), m.train_score_.tobytes()) for m in fits}) == 1


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Regressor(loss="poisson"), {"y": [1, -1, 0]}, "row 1"),
        (Regressor(loss="gamma"), {"y": [1, 2, 0]}, "row 2"),
        (Regressor(quantile=0.3), {}, "loss='quantile'"),
        (Regressor(), {"X_val": np.eye(3)}, "together"),
        (Regressor(), {"X_val": np.eye(3), "y_val": [0, np.nan, 1]}, "y_val.*row 1"),
        (Regressor(), {"offset": [0, np.inf, 1]}, "offset: row 1"),
        (Regressor(monotonic_cst=[1]), {}, "monotonic_cst"),
        (Regressor(monotonic_cst={"age": 1}), {}, "'age'"),
        (Regressor(monotonic_cst=[1, 0, 0], categorical_features=[0]), {}, "category"),
        (Regressor(interaction_cst=[[0, 7]]), {}, "interaction_cst has 7"),
        (Classifier(monotonic_cst=[1, 0, 0]), {}, "two classes"),
        (Classifier(), {"offset": [0, 0, 0]}, "offset has shape"),
        (Classifier(), {"X_val": np.eye(3), "y_val": [0, 1, 7]}, "label 7"),
    ],
)
def test_bad_arguments_are_named_in_the_error(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": np.eye(3), "y": [0, 1, 2]} | arguments)


def test_learning_curves():
    X, y = mixed_frame()
    model = Regressor(20, random_state=0).fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    lines = fr.plot_learning_curve(model).lines
    assert_array_equal(
        [line.get_ydata() for line in lines[:2]], [model.validation_score_, model.train_score_]
    )
    forest = fr.RandomForestRegressor(9, oob_score=True).fit(X, y)
    assert_array_equal(fr.plot_learning_curve(forest).lines[0].get_ydata(), forest.oob_curve_)
    assert "leaves" not in fr.export_text(model.estimators_[3, 0])


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "log_loss"])
def test_coarse_quantization_on_many_rows_finds_the_same_trees_as_an_exact_search(loss):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 40, (20_000, 37))
    X[:, 1:20] %= np.arange(2, 21)
    X[:, 25:] *= rng.random((20_000, 12)) < 0.05
    y = target(loss, np.sin(X[:, 0]) + X[:, 1] - X[:, 2] + (X[:, 19] > 9) + (X[:, 36] > 20), rng)
    binned, exact = (booster(loss, 4, max_leaf_nodes=5, max_bins=b).fit(X, y) for b in (255, None))
    assert_array_equal(binned.apply(X), exact.apply(X))
    # The quantization error is about 2⁻¹¹ of a typical gradient. It adds up over four rounds, each
    # with a learning rate of 0.1.
    assert_allclose(outputs(binned, X), outputs(exact, X), rtol=0.4 * 2**-11, atol=1e-4)
