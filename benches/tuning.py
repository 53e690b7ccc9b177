"""A forest tuned over three numbers of features, and boosting over three sizes by three lengths.

A small table gets 500 trees and ten folds twice; a large one 30 trees and five folds.
"""

from collections.abc import Callable
from typing import Any

import forestrs as fr
from workloads import Workload

WORKLOADS = ["boston"]
CLASS_LOSS = "log"
LOSS_REFERENCE = "scikit-learn"
FEATURES = {"max_features": [2, 7, 13]}
SHAPES = {"max_leaf_nodes": [2, 3, 4], "n_estimators": [50, 100, 150]}
BOOSTER = {"subsample": 0.5, "min_samples_leaf": 10, "max_depth": None, "random_state": 0}


def _plan(work: Workload) -> tuple[dict[str, Any], list[Any]]:
    is_small = len(work.y) < 5000
    folds = fr.KFold(10, n_repeats=2) if is_small else fr.KFold(5)
    forest = {"n_estimators": 500 if is_small else 30, "min_samples_split": 6, "random_state": 0}
    return forest, list(folds.split(work.x, work.y))


def forestrs(work: Workload, threads: int) -> tuple[Any, Callable]:
    forest, folds = _plan(work)
    searches = [
        fr.tune(model.set_params(n_jobs=threads), work.x, work.y, grid=grid, cv=folds)
        for model, grid in [
            (fr.RandomForestRegressor(**forest), FEATURES),
            (fr.GradientBoostingRegressor(**BOOSTER), SHAPES),
        ]
    ]
    return searches, searches[0].predict


def distinct_fits(work: Workload, threads: int) -> tuple[Any, Callable]:
    """The fits that the search cannot avoid, and two on all rows, with no scoring."""
    forest, folds = _plan(work)
    models = [
        *(fr.GradientBoostingRegressor(150, max_leaf_nodes=n, **BOOSTER) for n in (2, 3, 4)),
        *(fr.RandomForestRegressor(max_features=n, **forest) for n in FEATURES["max_features"]),
    ]
    for train, _ in folds:
        for model in models:
            model.set_params(n_jobs=threads).fit(work.x[train], work.y[train])
    return models[2].fit(work.x, work.y), models[-1].fit(work.x, work.y).predict


def scikit_learn(work: Workload, threads: int) -> tuple[Any, Callable]:
    from sklearn import ensemble, model_selection

    forest, folds = _plan(work)
    searches = [
        model_selection.GridSearchCV(
            model, grid, cv=folds, n_jobs=threads, scoring="neg_root_mean_squared_error"
        ).fit(work.x, work.y)
        for model, grid in [
            (ensemble.RandomForestRegressor(**forest), FEATURES),
            (ensemble.GradientBoostingRegressor(**BOOSTER), SHAPES),
        ]
    ]
    return searches, searches[0].predict


LIBRARIES = {"forestrs": forestrs, "forestrs-fits": distinct_fits, "scikit-learn": scikit_learn}
