"""Ensembles of independent trees."""

from ._forest import ForestClassifier, ForestRegressor
from ._groups import Bootstrap, Buckets, MaxFeatures, TreeShape
from ._params import redefault
from ._pilot import Piloted


class BaggedTreesRegressor(Buckets, ForestRegressor):
    """The mean of regression trees grown on bootstrap samples."""


class BaggedTreesClassifier(Buckets, ForestClassifier):
    """The vote of classification trees grown on bootstrap samples."""


class RandomForestRegressor(Piloted, ForestRegressor):
    """Bagged regression trees, each node of which tries a random subset of the features."""


class RandomForestClassifier(Piloted, ForestClassifier):
    """Bagged classification trees, each node of which tries a random subset of the features."""


class ExtraTreesRegressor(ForestRegressor):
    """The mean of regression trees that try one random threshold for each feature."""

    bootstrap: bool = redefault(Bootstrap, "bootstrap", default=False)

    def _splitter(self) -> str:
        return "random"


class ExtraTreesClassifier(ForestClassifier):
    """The vote of classification trees that try one random threshold for each feature."""

    max_features: MaxFeatures = redefault(TreeShape, "max_features", default="sqrt")
    bootstrap: bool = redefault(Bootstrap, "bootstrap", default=False)

    def _splitter(self) -> str:
        return "random"
