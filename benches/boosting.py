"""200 rounds of 63 leaves grown best first, with 255 bins, a rate of 0.1 and no sampling.

BOOST_ROUNDS, BOOST_LEAVES and BOOST_DEPTH in the environment give other shapes.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from workloads import Workload

WORKLOADS = ["concrete", "diamonds", "flights", "dense-numbers", "dense-1m", "letter", "grants"]
CLASS_LOSS = "log"
LOSS_REFERENCE = "lightgbm"
N_TREES = int(os.environ.get("BOOST_ROUNDS", "200"))
LEAVES = int(os.environ.get("BOOST_LEAVES", "63"))
DEPTH = int(os.environ.get("BOOST_DEPTH", "0"))
LEAF_ROWS = 20


def _fit(regressor: Any, classifier: Any, work: Workload, **params: Any) -> tuple[Any, Callable]:
    model = (classifier if work.n_classes else regressor)(
        learning_rate=0.1,
        max_leaf_nodes=LEAVES,
        max_depth=DEPTH or None,
        min_samples_leaf=LEAF_ROWS,
        max_bins=255,
        early_stopping=False,
        **params,
    ).fit(work.x, work.y)
    return model, model.predict_proba if work.n_classes else model.predict


def forestrs(work: Workload, threads: int) -> tuple[Any, Callable]:
    import forestrs as fr

    kinds = fr.GradientBoostingRegressor, fr.GradientBoostingClassifier
    return _fit(*kinds, work, n_estimators=N_TREES, n_jobs=threads)


def scikit_learn(work: Workload, threads: int) -> tuple[Any, Callable]:
    from sklearn import ensemble

    kinds = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
    return _fit(*kinds, work, max_iter=N_TREES)


def _objective(work: Workload, names: tuple[str, str, str]) -> dict[str, Any]:
    if work.n_classes > 2:
        return {"objective": names[2], "num_class": work.n_classes}
    return {"objective": names[bool(work.n_classes)]}


def lightgbm(work: Workload, threads: int, quantized: bool = False) -> tuple[Any, Callable]:
    import lightgbm

    params = _objective(work, ("regression", "binary", "multiclass")) | {
        "learning_rate": 0.1,
        "num_leaves": LEAVES,
        "max_depth": DEPTH or -1,
        "min_data_in_leaf": LEAF_ROWS,
        "max_bin": 255,
        "use_quantized_grad": quantized,
        "num_threads": threads,
        "verbosity": -1,
    }
    model = lightgbm.train(params, lightgbm.Dataset(work.x, work.y), N_TREES)
    return model, partial(model.predict, num_threads=threads)


def _xgboost_params(work: Workload, threads: int) -> dict[str, Any]:
    return _objective(work, ("reg:squarederror", "binary:logistic", "multi:softprob")) | {
        "eta": 0.1,
        "tree_method": "hist",
        "grow_policy": "lossguide",
        "max_leaves": LEAVES,
        "max_depth": DEPTH,
        "max_bin": 255,
        "nthread": threads,
    }


def xgboost(work: Workload, threads: int) -> tuple[Any, Callable]:
    import xgboost

    data = xgboost.QuantileDMatrix(work.x, work.y, max_bin=255, enable_categorical=True)
    model = xgboost.train(_xgboost_params(work, threads), data, N_TREES)
    return model, model.inplace_predict


def hessboost(work: Workload, threads: int) -> tuple[Any, Callable]:
    import hessboost

    data = hessboost.DMatrix(work.x, work.y)
    model = hessboost.train(_xgboost_params(work, threads), data, N_TREES, verbose_eval=False)
    return model, model.predict


LIBRARIES = {
    "forestrs": forestrs,
    "lightgbm": lightgbm,
    "lightgbm-quantized": partial(lightgbm, quantized=True),
    "xgboost": xgboost,
    "hessboost": hessboost,
    "scikit-learn": scikit_learn,
}
