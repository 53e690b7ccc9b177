"""The tuning suite of run.py: grid searches for a forest and for a booster.

The forest's grid has three values of max_features, and the booster's has three tree sizes by three
numbers of rounds. A small table gets forests of 500 trees and 10-fold cross-validation repeated
twice. A large one gets 30 trees and five folds.
"""

from collections.abc import Callable
from typing import Any

import forestrs as fr
from workloads import Workload

WORKLOADS = ["boston"]
CLASS_LOSS = "log"
LOSS_REFERENCE = "scikit-learn"
FOREST_GRID = {"max_features": [2, 7, 13]}
BOOSTER_GRID = {"max_leaf_nodes": [2, 3, 4], "n_estimators": [50, 100, 150]}
BOOSTER_PARAMS = {"subsample": 0.5, "min_samples_leaf": 10, "max_depth": None, "random_state": 0}
# Tables with at least this many rows get fewer trees and folds, which keeps the run short.
SMALL_TABLE_ROWS = 5000


def _forest_params_and_folds(work: Workload) -> tuple[dict[str, Any], list[Any]]:
    is_small = len(work.y) < SMALL_TABLE_ROWS
    folds = fr.KFold(10, n_repeats=2) if is_small else fr.KFold(5)
    params = {"n_estimators": 500 if is_small else 30, "min_samples_split": 6, "random_state": 0}
    return params, list(folds.split(work.x, work.y))


def forestrs(work: Workload, threads: int) -> tuple[Any, Callable]:
    forest_params, folds = _forest_params_and_folds(work)
    searches = [
        fr.tune(model.set_params(n_jobs=threads), work.x, work.y, grid=grid, cv=folds)
        for model, grid in [
            (fr.RandomForestRegressor(**forest_params), FOREST_GRID),
            (fr.GradientBoostingRegressor(**BOOSTER_PARAMS), BOOSTER_GRID),
        ]
    ]
    return searches, searches[0].predict


def distinct_fits(work: Workload, threads: int) -> tuple[Any, Callable]:
    """Runs only the fits that a search cannot avoid, and two on all rows, with no scoring."""
    forest_params, folds = _forest_params_and_folds(work)
    models = [
        *(fr.GradientBoostingRegressor(150, max_leaf_nodes=n, **BOOSTER_PARAMS) for n in (2, 3, 4)),
        *(
            fr.RandomForestRegressor(max_features=n, **forest_params)
            for n in FOREST_GRID["max_features"]
        ),
    ]
    for train, _ in folds:
        for model in models:
            model.set_params(n_jobs=threads).fit(work.x[train], work.y[train])
    return models[2].fit(work.x, work.y), models[-1].fit(work.x, work.y).predict


def scikit_learn(work: Workload, threads: int) -> tuple[Any, Callable]:
    from sklearn import ensemble, model_selection

    forest_params, folds = _forest_params_and_folds(work)
    searches = [
        model_selection.GridSearchCV(
            model, grid, cv=folds, n_jobs=threads, scoring="neg_root_mean_squared_error"
        ).fit(work.x, work.y)
        for model, grid in [
            (ensemble.RandomForestRegressor(**forest_params), FOREST_GRID),
            (ensemble.GradientBoostingRegressor(**BOOSTER_PARAMS), BOOSTER_GRID),
        ]
    ]
    return searches, searches[0].predict


LIBRARIES = {"forestrs": forestrs, "forestrs-fits": distinct_fits, "scikit-learn": scikit_learn}
