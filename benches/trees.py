"""The tree suite of run.py: one fully grown tree, with an exact search for splits."""

from collections.abc import Callable
from typing import Any

from workloads import Workload

WORKLOADS = ["diamonds", "flights", "dense-classes", "dense-numbers"]
CLASS_LOSS = "brier"
LOSS_REFERENCE = "scikit-learn"


def fit_tree(module: Any, work: Workload, **params: Any) -> tuple[Any, Callable]:
    cls = module.DecisionTreeClassifier if work.n_classes else module.DecisionTreeRegressor
    model = cls(random_state=0, **params).fit(work.x, work.y)
    return model, model.predict_proba if work.n_classes else model.predict


def forestrs(work: Workload, threads: int) -> tuple[Any, Callable]:
    import forestrs

    return fit_tree(forestrs, work, n_jobs=threads)


def scikit_learn(work: Workload, threads: int) -> tuple[Any, Callable]:
    from sklearn import tree

    return fit_tree(tree, work)


LIBRARIES = {"forestrs": forestrs, "scikit-learn": scikit_learn}
