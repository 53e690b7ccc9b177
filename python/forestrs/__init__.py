"""Decision trees, random forests and gradient boosting, on all cores and vector instructions."""

import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _native
from ._errors import NotFittedError
from .boosting import GradientBoostingClassifier, GradientBoostingRegressor
from .forest import (
    BaggedTreesClassifier,
    BaggedTreesRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from .loading import load
from .tree import DecisionTreeClassifier, DecisionTreeRegressor

if _TYPE_CHECKING:
    from .comparison import compare
    from .export import export_graphviz, export_text
    from .inspection import partial_dependence, permutation_importance
    from .linear import LinearBaseline
    from .plots import (
        plot_importance,
        plot_learning_curve,
        plot_predictions,
        plot_pruning,
        plot_tree,
    )
    from .resampling import KFold, train_test_split
    from .tuning import tune

__all__ = [
    "BaggedTreesClassifier",
    "BaggedTreesRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "KFold",
    "LinearBaseline",
    "NotFittedError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "compare",
    "export_graphviz",
    "export_text",
    "load",
    "partial_dependence",
    "permutation_importance",
    "plot_importance",
    "plot_learning_curve",
    "plot_predictions",
    "plot_pruning",
    "plot_tree",
    "train_test_split",
    "tune",
]
__version__ = _native.VERSION

# A service that only predicts needs none of these, so each is loaded on first use.
_LATER = ("tuning", "inspection", "resampling", "linear", "export", "comparison", "plots")

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _LATER if name in __all__ else ():
            if found := vars(_import_module(f".{module}", __name__)).get(name):
                return globals().setdefault(name, found)
        if name == "dask":
            return _import_module(".dask", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


if _forced := _os.environ.get("FORESTRS_SIMD"):
    _native.force_instruction_set(_forced)
