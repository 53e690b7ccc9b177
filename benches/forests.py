"""The forest suite of run.py: 100 fully grown trees on bootstrap samples.

Each split tries √p of the p features for classification, and p/3 for regression.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from workloads import Workload

WORKLOADS = [
    "concrete",
    "letter",
    "diamonds",
    "flights",
    "dense-classes",
    "dense-numbers",
    "fashion",
    "grants",
]
CLASS_LOSS = "brier"
LOSS_REFERENCE = "scikit-learn"
N_TREES = 100


def _max_features(work: Workload) -> int:
    p = work.x.shape[1]
    return max(1, int(np.sqrt(p)) if work.n_classes else p // 3)


def like_sklearn(
    module: Any, work: Workload, threads: int, family: str = "RandomForest", **extra: Any
) -> tuple[Any, Callable]:
    cls = getattr(module, family + ("Classifier" if work.n_classes else "Regressor"))
    model = cls(
        N_TREES, max_features=_max_features(work), min_samples_leaf=1, n_jobs=threads, **extra
    )
    model.set_params(random_state=0).fit(work.x, work.y)
    return model, model.predict_proba if work.n_classes else model.predict


def forestrs(work: Workload, threads: int) -> tuple[Any, Callable]:
    import forestrs

    return like_sklearn(forestrs, work, threads)


def scikit_learn(work: Workload, threads: int) -> tuple[Any, Callable]:
    from sklearn import ensemble

    extra = {} if isinstance(work.x, np.ndarray) else {"categorical_features": "from_dtype"}
    return like_sklearn(ensemble, work, threads, **extra)


def intelex(work: Workload, threads: int) -> tuple[Any, Callable]:
    from sklearnex import ensemble

    return like_sklearn(ensemble, work, threads)


def ydf(work: Workload, threads: int) -> tuple[Any, Callable]:
    import ydf

    def columns(x: Any) -> dict[str, np.ndarray]:
        if isinstance(x, np.ndarray):
            return {"x": x}
        text = set(x.select_dtypes("category"))
        return {name: x[name].to_numpy(str if name in text else np.float32) for name in x}

    learner = ydf.RandomForestLearner(
        label="target",
        task=ydf.Task.CLASSIFICATION if work.n_classes else ydf.Task.REGRESSION,
        num_trees=N_TREES,
        max_depth=-1,
        min_examples=1,
        num_candidate_attributes=_max_features(work),
        winner_take_all=False,
        compute_oob_performances=False,
        num_threads=threads,
    )
    model = learner.train({**columns(work.x), "target": work.y}, verbose=0)
    return model, lambda x: model.predict(columns(x), num_threads=threads)


def fastforest(work: Workload, threads: int) -> tuple[Any, Callable]:
    import fastforest

    cls = fastforest.FastForestClassifier if work.n_classes else fastforest.FastForest
    model = cls(
        n_trees=N_TREES,
        min_node_size=2,
        bootstrap_fraction=1.0,
        bootstrap_max=None,
        replacement=True,
        max_features=_max_features(work) / work.x.shape[1],
        seed=0,
    )
    model.fit(work.x, work.y)
    return model, model.predict_proba if work.n_classes else model.predict


LIBRARIES = {
    "forestrs": forestrs,
    "scikit-learn": scikit_learn,
    "intelex": intelex,
    "ydf": ydf,
    "fastforest": fastforest,
}
