"""Decision trees, random forests and gradient boosting, on all cores and vector instructions."""

import os as _os

from . import _native
from ._base import NotFittedError
from .boosting import GradientBoostingClassifier, GradientBoostingRegressor
from .export import export_graphviz, export_text
from .forest import (
    BaggedTreesClassifier,
    BaggedTreesRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from .plots import plot_learning_curve, plot_pruning, plot_tree
from .tree import DecisionTreeClassifier, DecisionTreeRegressor

__all__ = [
    "BaggedTreesClassifier",
    "BaggedTreesRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "NotFittedError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "export_graphviz",
    "export_text",
    "plot_learning_curve",
    "plot_pruning",
    "plot_tree",
]
__version__ = _native.VERSION

if _forced := _os.environ.get("FORESTRS_SIMD"):
    _native.force_instruction_set(_forced)
