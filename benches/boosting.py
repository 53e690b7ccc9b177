"""The boosting suite of run.py: 200 rounds of trees with 63 leaves, grown best first.

Every library uses 255 bins, a learning rate of 0.1 and no sampling. The environment variables
BOOST_ROUNDS, BOOST_LEAVES and BOOST_DEPTH set other sizes.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from workloads import Workload

WORKLOADS = [
    "concrete",
    "diamonds",
    "flights",
    "dense-numbers",
    "dense-1m",
    "letter",
    "grants",
    "wide-short",
    "wide-classes",
    "wide-tall",
]
CLASS_LOSS = "log"
LOSS_REFERENCE = "lightgbm"
N_TREES = int(os.environ.get("BOOST_ROUNDS", "200"))
MAX_LEAVES = int(os.environ.get("BOOST_LEAVES", "63"))
MAX_DEPTH = int(os.environ.get("BOOST_DEPTH", "0"))  # Zero means no limit.
MIN_SAMPLES_LEAF = 20
LEARNING_RATE = 0.1
MAX_BINS = 255


def _fit(regressor: Any, classifier: Any, work: Workload, **params: Any) -> tuple[Any, Callable]:
    model = (classifier if work.n_classes else regressor)(
        learning_rate=LEARNING_RATE,
        max_leaf_nodes=MAX_LEAVES,
        max_depth=MAX_DEPTH or None,
        min_samples_leaf=MIN_SAMPLES_LEAF,
        max_bins=MAX_BINS,
        early_stopping=False,
        **params,
    ).fit(work.x, work.y)
    return model, model.predict_proba if work.n_classes else model.predict


def forestrs(work: Workload, threads: int) -> tuple[Any, Callable]:
    import forestrs as fr

    classes = fr.GradientBoostingRegressor, fr.GradientBoostingClassifier
    return _fit(*classes, work, n_estimators=N_TREES, n_jobs=threads)


def scikit_learn(work: Workload, threads: int) -> tuple[Any, Callable]:
    from sklearn import ensemble

    classes = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
    return _fit(*classes, work, max_iter=N_TREES)


def _objective(work: Workload, regression: str, binary: str, multiclass: str) -> dict[str, Any]:
    """Picks the objective for the workload's task, given a library's name for each."""
    if work.n_classes > 2:
        return {"objective": multiclass, "num_class": work.n_classes}
    return {"objective": binary if work.n_classes else regression}


def lightgbm(work: Workload, threads: int, quantized: bool = False) -> tuple[Any, Callable]:
    import lightgbm

    params = _objective(work, "regression", "binary", "multiclass") | {
        "learning_rate": LEARNING_RATE,
        "num_leaves": MAX_LEAVES,
        "max_depth": MAX_DEPTH or -1,
        "min_data_in_leaf": MIN_SAMPLES_LEAF,
        "max_bin": MAX_BINS,
        "use_quantized_grad": quantized,
        "num_threads": threads,
        "verbosity": -1,
    }
    model = lightgbm.train(params, lightgbm.Dataset(work.x, work.y), N_TREES)
    return model, partial(model.predict, num_threads=threads)


def _xgboost_params(work: Workload, threads: int) -> dict[str, Any]:
    return _objective(work, "reg:squarederror", "binary:logistic", "multi:softprob") | {
        "eta": LEARNING_RATE,
        "tree_method": "hist",
        "grow_policy": "lossguide",
        "max_leaves": MAX_LEAVES,
        "max_depth": MAX_DEPTH,
        "max_bin": MAX_BINS,
        "nthread": threads,
    }


def xgboost(work: Workload, threads: int) -> tuple[Any, Callable]:
    import xgboost

    data = xgboost.QuantileDMatrix(work.x, work.y, max_bin=MAX_BINS, enable_categorical=True)
    model = xgboost.train(_xgboost_params(work, threads), data, N_TREES)
    return model, model.inplace_predict


def hessboost(work: Workload, threads: int) -> tuple[Any, Callable]:
    import hessboost

    data = hessboost.DMatrix(work.x, work.y)
    model = hessboost.train(_xgboost_params(work, threads), data, N_TREES, verbose_eval=False)
    return model, model.predict


def bonsai(work: Workload, threads: int) -> tuple[Any, Callable]:
    import bonsai

    model = (bonsai.BonsaiClassifier if work.n_classes else bonsai.BonsaiRegressor)(
        n_iters=N_TREES,
        learning_rate=LEARNING_RATE,
        max_leaves=MAX_LEAVES,
        max_depth=MAX_DEPTH or MAX_LEAVES,
        max_bin=MAX_BINS,
        grower="leafwise",
        n_threads=threads,
        params={"tree.lambda_l2": 0.0, "tree.min_child_hess": 1e-3},
    ).fit(work.x, work.y)
    return model, model.predict_proba if work.n_classes else model.predict


LIBRARIES = {
    "forestrs": forestrs,
    "lightgbm": lightgbm,
    "lightgbm-quantized": partial(lightgbm, quantized=True),
    "xgboost": xgboost,
    "hessboost": hessboost,
    "bonsai": bonsai,
    "scikit-learn": scikit_learn,
}
