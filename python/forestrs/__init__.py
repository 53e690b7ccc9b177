"""Decision trees, random forests and gradient boosting, on all cores and vector instructions."""

import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from forestrs import _native, _released_pickles
from forestrs._core.errors import NotFittedError
from forestrs._core.table import Table
from forestrs.boosting import GradientBoostingClassifier, GradientBoostingRegressor
from forestrs.forest import (
    BaggedTreesClassifier,
    BaggedTreesRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from forestrs.loading import load
from forestrs.tree import DecisionTreeClassifier, DecisionTreeRegressor

if _TYPE_CHECKING:
    from forestrs.inspection import partial_dependence, permutation_importance
    from forestrs.linear import LinearBaseline
    from forestrs.plotting import plot_importance, plot_learning_curve, plot_predictions
    from forestrs.resampling import KFold, train_test_split
    from forestrs.tree._export import export_graphviz, export_text
    from forestrs.tree._plots import plot_pruning, plot_tree
    from forestrs.tuning import tune
    from forestrs.tuning._comparison import compare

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
    "Table",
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

# A service that only predicts needs none of these modules, so each is imported on first use.
_LAZY_MODULES = (
    "linear",
    "resampling",
    "tuning",
    "inspection",
    "plotting",
    "tree._export",
    "tree._plots",
)

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _LAZY_MODULES if name in __all__ else ():
            if found := vars(_import_module(f".{module}", __name__)).get(name):
                return globals().setdefault(name, found)
        if name == "dask":
            return _import_module(".dask", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


_released_pickles.register()

if _instruction_set := _os.environ.get("FORESTRS_SIMD"):
    _native.force_instruction_set(_instruction_set)
