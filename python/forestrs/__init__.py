"""Decision trees, random forests and gradient boosting, on all cores and vector instructions."""

import os as _os

from . import _native
from ._errors import NotFittedError
from .boosting import GradientBoostingClassifier, GradientBoostingRegressor
from .comparison import compare
from .export import export_graphviz, export_text
from .forest import (
    BaggedTreesClassifier,
    BaggedTreesRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from .inspection import partial_dependence, permutation_importance
from .linear import LinearBaseline
from .loading import load
from .plots import plot_importance, plot_learning_curve, plot_predictions, plot_pruning, plot_tree
from .resampling import KFold, train_test_split
from .tree import DecisionTreeClassifier, DecisionTreeRegressor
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

if _forced := _os.environ.get("FORESTRS_SIMD"):
    _native.force_instruction_set(_forced)
