"""Tuning gives the same models as separate fits, and scores, picks and compares them correctly."""

import os
import signal
import threading
from functools import partial

import forestrs as fr
import numpy as np
import pandas as pd
import pytest
from forestrs import _native
from scipy import stats
from sklearn import metrics, model_selection
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support import ESTIMATORS, case_data, mixed_frame, outputs, reference, small, target_for

X, Y = mixed_frame(240)
NUMBERS = X[["normal", "count", "rare"]].to_numpy(float)
LABELS = np.array(["low", "mid", "top"])[target_for(fr.DecisionTreeClassifier, Y)]
TREE = fr.DecisionTreeRegressor(max_depth=3)


def recording_scorer():
    """Returns a dict, and a scorer that stores in it each candidate's outputs on each fold."""
    seen = {}

    def scorer(model, X, y):
        params = model.get_params() | {"n_jobs": None, "verbose": None}
        seen[repr(sorted(params.items())), tuple(X.index)] = outputs(model, X)
        return 0.0

    return seen, scorer


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize("weighted", [False, True])
def test_every_candidate_equals_a_separate_fit(cls, weighted):
    y = target_for(cls, Y)
    accepted = cls().get_params()
    rng = np.random.default_rng(0)
    y[0] = 7  # A class that one fold lacks.
    weights = rng.integers(0, 4, len(y)) / 3 if weighted else None
    grid = {"n_estimators": [3, 7], "ccp_alpha": [0, 0.002, 0.05], "min_samples_leaf": [1, 4]}
    grid = {name: values for name, values in grid.items() if name in accepted}
    extra = {"subsample": 0.7, "max_bins": 20, "class_weight": "balanced", "max_features": 3}
    model = small(cls, **{name: v for name, v in extra.items() if name in accepted})
    # The training rows of each fold are unsorted and contain duplicates.
    folds = [
        (rng.choice(np.arange(*train), 150), np.arange(*test))
        for train, test in [((60, 240), (0, 60)), ((0, 180), (180, 240))]
    ]
    seen, scorer = recording_scorer()
    result = fr.tune(model, X, y, grid=grid, cv=folds, scoring=scorer, sample_weight=weights)
    for candidate in result.candidates_:
        for train, test in folds:
            separate = clone(model).set_params(**candidate)
            separate.fit(X.iloc[train], y[train], weights[train] if weighted else None)
            test = test[weights[test] > 0] if weighted else test
            found = seen[repr(sorted(separate.get_params().items())), tuple(test)]
            np.testing.assert_array_equal(found, outputs(separate, X.iloc[test]))
    separate = clone(model).set_params(**result.best_params_).fit(X, y, weights)
    np.testing.assert_array_equal(outputs(result.best_estimator_, X), outputs(separate, X))
    assert result.best_estimator_.get_params() == separate.get_params()


def test_a_tall_tables_bins_equal_those_of_a_separate_fit():
    tall, y = mixed_frame(90_000)
    model, rows = small(fr.GradientBoostingRegressor), np.arange(90_000)
    for n_train in (60_000, 80_000):
        result = fr.tune(model, tall, y, grid={}, cv=[(rows[:n_train], rows[n_train:])])
        expected = clone(model).fit(tall[:n_train], y[:n_train]).predict(tall[n_train:])
        np.testing.assert_array_equal(result.predictions_["predicted"], expected)
        dropped = clone(model).fit(tall, y, rows < n_train).predict(tall[n_train:])
        np.testing.assert_array_equal(dropped, expected)


@pytest.mark.parametrize(
    ("model", "grid", "learner", "n_fits"),
    [
        (TREE, {"ccp_alpha": [0, 0.1, 1]}, "fit_tree", 1),
        (
            fr.RandomForestRegressor(),
            {"n_estimators": [2, 5], "ccp_alpha": [0, 1]},
            "fit_forest",
            1,
        ),
        (
            fr.GradientBoostingRegressor(),
            {"n_estimators": [2, 5], "max_depth": [1, 2]},
            "fit_booster",
            2,
        ),
        # With early stopping, a shorter fit cannot be recovered by truncating a longer one.
        (
            fr.GradientBoostingRegressor(early_stopping=True),
            {"n_estimators": [2, 5]},
            "fit_booster",
            2,
        ),
    ],
)
def test_fits_are_shared_only_where_they_are_identical(model, grid, learner, n_fits, monkeypatch):
    calls, original = [], getattr(_native, learner)
    monkeypatch.setattr(_native, learner, lambda *args: calls.append(1) or original(*args))
    fr.tune(model, X, Y, grid=grid, cv=3)
    assert len(calls) == 3 * n_fits + 1


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_held_out_targets_reach_no_model(cls):
    y, fold = target_for(cls, Y), (np.arange(160), np.arange(160, 240))
    other = np.r_[y[:160], y[:80]]
    a, b = (fr.tune(small(cls), X, each, grid={}, cv=[fold]).predictions_ for each in (y, other))
    assert all((a[name] == b[name]).all() for name in a.keys() - {"observed"})


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_metrics_match_scikit_learn(n_classes):
    cls = fr.GradientBoostingClassifier if n_classes else fr.GradientBoostingRegressor
    y, weights = target_for(cls, Y, n_classes), np.random.default_rng(0).random(len(Y))
    result = fr.tune(small(cls), X, y, grid={}, cv=3, sample_weight=weights)
    fold = pd.DataFrame(result.predictions_).query("fold == 1")
    probabilities = fold.filter(like="p_").to_numpy()
    roc_auc = partial(metrics.roc_auc_score, multi_class="ovr")
    oracles = {
        "rmse": (metrics.root_mean_squared_error, fold["predicted"]),
        "r2": (metrics.r2_score, fold["predicted"]),
        "mae": (metrics.mean_absolute_error, fold["predicted"]),
        "accuracy": (metrics.accuracy_score, fold["predicted"]),
        "kappa": (metrics.cohen_kappa_score, fold["predicted"]),
        "sensitivity": (metrics.recall_score, fold["predicted"]),
        "specificity": (partial(metrics.recall_score, pos_label=0), fold["predicted"]),
        "log_loss": (metrics.log_loss, probabilities),
        "roc_auc": (roc_auc, probabilities[:, 1] if n_classes == 2 else probabilities),
    }
    assert len(result.resamples_) == {0: 4, 2: 7, 3: 5}[n_classes]
    for name in result.resamples_.keys() - {"fold"}:
        oracle, predicted = oracles[name]
        scores = result.resamples_[name]
        expected = oracle(fold["observed"], predicted, sample_weight=weights[fold["row"]])
        assert scores[1] == pytest.approx(expected)
        assert result.table_[name] == pytest.approx(scores.mean())
        assert result.table_[f"{name}_sd"] == pytest.approx(scores.std(ddof=1))


@pytest.mark.parametrize(
    "scoring",
    [
        "r2",
        "mae",
        "neg_mean_squared_error",
        metrics.r2_score,
        metrics.make_scorer(metrics.mean_squared_error, greater_is_better=False),
        lambda y, predicted: np.abs(y - predicted).mean(),
        lambda y, predicted: -np.abs(y - predicted).mean(),
    ],
)
def test_any_scoring_picks_the_better_model(scoring):
    result = fr.tune(TREE, X, Y, grid={"ccp_alpha": [99, 0.01, 98]}, cv=3, scoring=scoring)
    assert result.best_params_ == {"ccp_alpha": 0.01}


def test_a_metric_that_needs_probabilities_gets_them():
    model = small(fr.RandomForestClassifier)
    table = fr.tune(model, X, Y > 1, grid={}, cv=3, scoring=metrics.roc_auc_score).table_
    assert table["roc_auc_score"] == pytest.approx(table["roc_auc"])


def test_the_1se_rule_picks_the_simplest_within_one_standard_error():
    grid = {"max_leaf_nodes": [None, 40, 12, 9, 7, 6, 5, 4, 3, 2]}
    result = fr.tune(fr.DecisionTreeRegressor(), NUMBERS, Y, grid=grid, rule="1se")
    table, best = result.table_, result.table_["rmse"].argmin()
    limit = table["rmse"][best] + table["rmse_sd"][best] / np.sqrt(10)
    assert result.best_index_ == np.flatnonzero(table["rmse"] <= limit)[-1] > best
    assert "simplest within one standard error" in repr(result)


@pytest.mark.parametrize("rule", ["best", "1se"])
def test_out_of_bag_tuning_equals_the_forests_own_scores(rule):
    grid = {"max_features": [1, 4], "n_estimators": [2, 30]}
    result = fr.tune(small(fr.RandomForestRegressor), X, Y, grid=grid, cv="oob", rule=rule)
    forests = [small(fr.RandomForestRegressor, oob_score=True, **c) for c in result.candidates_]
    assert result.table_["r2"] == pytest.approx([forest.fit(X, Y).oob_score_ for forest in forests])
    assert result.best_params_["n_estimators"] == 30


def test_grids_keep_their_order_and_can_be_sampled():
    grid = [{"min_samples_leaf": [5, 2], "max_depth": [None, 1]}, {"ccp_alpha": np.array([0.5])}]
    table = fr.tune(TREE, X, Y, grid=grid, cv=2).table_
    assert table["min_samples_leaf"].tolist() == [5, 5, 2, 2, None]
    huge_grid = {"max_depth": range(1, 10**12), "ccp_alpha": stats.uniform(0, 1)}
    first, second = (
        fr.tune(TREE, X, Y, grid=huge_grid, n_iter=4, cv=2).candidates_ for _ in range(2)
    )
    assert first == second
    assert len({candidate["ccp_alpha"] for candidate in first}) == 4


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_default_grid_varies_only_what_was_not_given(cls):
    result = fr.tune(small(cls), X, target_for(cls, Y), cv=2)
    assert len(result.candidates_) > 2
    assert "n_estimators" not in result.table_


def test_scikit_learns_estimators_and_splitters():
    pipeline, grid = make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1e3, 1]}
    groups = np.arange(len(Y)) % 7
    for cv in (model_selection.GroupKFold(3), model_selection.TimeSeriesSplit(3)):
        extra = {"groups": groups} if isinstance(cv, model_selection.GroupKFold) else {}
        ours = fr.tune(pipeline, NUMBERS, Y, grid=grid, cv=cv, **extra)
        theirs = model_selection.GridSearchCV(pipeline, grid, cv=cv).fit(NUMBERS, Y, **extra)
        assert ours.table_["r2"] == pytest.approx(theirs.cv_results_["mean_test_score"])
        assert ours.predict(NUMBERS) == pytest.approx(theirs.predict(NUMBERS))
    assert fr.tune(pipeline, NUMBERS, Y, sample_weight=groups, cv=2).best_params_ == {}
    assert fr.tune(SVC(), NUMBERS, LABELS, cv=2).scoring_ == "accuracy"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"grid": {"max_depth": [2, -1]}},
            "candidate max_depth=-1 failed: the 'max_depth' parameter",
        ),
        (
            {"grid": {"categorical_features": [["absent"]]}},
            r"candidate categorical_features=\['absent",
        ),
        ({"grid": {"depth": [2]}}, "Invalid parameter 'depth'"),
        ({"grid": {"max_depth": 2}}, "must be a list"),
        ({"grid": {"max_depth": range(1, 10**9)}}, "give n_iter"),
        ({"cv": "oob"}, "needs a forest"),
        ({"scoring": "log_los"}, "scoring must be one of"),
    ],
)
def test_a_search_that_cannot_work_says_why(options, message):
    with pytest.raises(ValueError, match=message):
        fr.tune(TREE, X, Y, **options)


@pytest.mark.skipif(os.name != "posix", reason="it sends itself a signal")
@pytest.mark.usefixtures("ctrl_c")
def test_one_progress_bar_covers_a_search_and_ctrl_c_stops_it(capsys):
    fr.tune(small(fr.RandomForestRegressor, verbose=True), X, Y, grid={"max_depth": [1, 2]}, cv=3)
    shown = capsys.readouterr().err
    assert "7/7" in shown
    assert "tree" not in shown
    endless = fr.GradientBoostingRegressor(10**6, learning_rate=1e-6, n_jobs=2, max_bins=None)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        fr.tune(endless, X, Y, grid={})
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("forestrs")]


@pytest.mark.parametrize("n_folds", [2, 3, 4, 9])
def test_a_comparison_is_the_corrected_paired_t_test(n_folds):
    a, b = (fr.tune(m, X, Y, grid={}, cv=n_folds) for m in (TREE, fr.LinearBaseline()))
    comparison = fr.compare({"tree": a, "line": b})
    summary = pd.DataFrame(comparison.summary_).set_index(["metric", "model"]).loc["mae", "line"]
    assert summary.drop("mean").tolist() == pytest.approx(
        np.percentile(b.resamples_["mae"], [0, 25, 50, 75, 100])
    )
    differences = a.resamples_["rmse"] - b.resamples_["rmse"]
    error = np.sqrt((1 / n_folds + 1 / (n_folds - 1)) * differences.var(ddof=1))
    distribution = stats.t(n_folds - 1, differences.mean(), error)
    row = comparison.differences_
    assert (row["lower"][0], row["upper"][0]) == pytest.approx(distribution.interval(0.95))
    assert row["p_value"][0] == pytest.approx(2 * min(distribution.cdf(0), distribution.sf(0)))
    assert (comparison.times_["search_seconds"] > 0).all()


@pytest.mark.parametrize(
    "other", [{"cv": 4}, {"random_state": 1}, {"y": Y * 2}, {"sample_weight": Y * Y}]
)
def test_a_comparison_refuses_other_folds(other):
    search = partial(fr.tune, TREE, X, y=Y, grid={}, cv=3)
    with pytest.raises(ValueError, match="different folds"):
        fr.compare({"a": search(), "b": search(**other)})


def test_plots_show_the_results_and_do_not_parse_names_as_math():
    frame, labels = X.rename(columns={"normal": "$a^$"}), np.char.add("$_$", LABELS)
    result = fr.tune(small(fr.RandomForestClassifier), frame, labels, cv=3)
    profile, boxes = result.plot("kappa"), fr.compare({"$^$": result, "_b": result}).plot()
    bars, matrix = fr.plot_importance(result, top=3), fr.plot_predictions(result)
    for ax in (profile, boxes, bars, matrix):
        ax.figure.canvas.draw()
    assert profile.lines[-1].get_ydata() == result.table_["kappa"][result.best_index_]
    assert bars.patches[0].get_width() == result.best_estimator_.feature_importances_.max()
    counts = metrics.confusion_matrix(*map(result.predictions_.get, ["observed", "predicted"]))
    assert [int(text.get_text()) for text in matrix.texts] == counts.ravel().tolist()


def test_the_caret_walkthrough_is_within_three_standard_deviations_of_r():
    case = reference("caret")
    (X, y), (X_test, y_test) = case_data(case), case_data(case, "test_rows")
    folds = [(np.setdiff1d(range(len(y)), test), test) for test in case["held_out_positions"]]
    searches = {
        "forest": (
            partial(
                fr.RandomForestRegressor,
                500,
                min_samples_split=6,
                count_repeats=True,
                max_bins=None,
            ),
            {"max_features": [2, 7, 13]},
        ),
        "boosting": (
            partial(
                fr.GradientBoostingRegressor, subsample=0.5, min_samples_leaf=10, learning_rate=0.1
            ),
            {"max_leaf_nodes": [2, 3, 4], "n_estimators": [50, 100, 150]},
        ),
    }
    for name, (model, grid) in searches.items():
        results = [fr.tune(model(random_state=s), X, y, grid=grid, cv=folds) for s in range(5)]
        errors = [metrics.root_mean_squared_error(y_test, r.predict(X_test)) for r in results]
        checks = [(errors, case[name]["test_rmse"])] + [
            ([result.table_[metric.lower()][row] for result in results], spread)
            for row, candidate in enumerate(case[f"{name}_cv"].values())
            for metric, spread in candidate.items()
        ]
        distances = [(np.mean(ours) - r["mean"]) / r["sd"] for ours, r in checks]
        assert max(distances) < 3, name
        # With max_features=2, forestrs may beat R. If both sampled features are constant, R makes
        # a leaf, whereas forestrs samples more features.
        assert min(np.delete(distances, [1, 2] if name == "forest" else [])) > -3, name


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline], ids=["alone", "pipeline"])
def test_a_fold_may_lack_a_class_that_has_a_weight(wrap):
    x, y = np.arange(41.0)[:, None], np.r_[np.arange(40) % 2, 2]
    tuned = fr.tune(wrap(fr.DecisionTreeClassifier(class_weight={2: 5})), x, y, grid={}, cv=2)
    assert tuned.predict([[40]]) == [2]
    with pytest.raises(ValueError, match="class_weight has"):
        fr.tune(wrap(fr.DecisionTreeClassifier(class_weight={3: 5})), x, y, grid={}, cv=2)
