"""Ensembles of independent trees: bagged trees, random forests and extra trees."""

from forestrs._core.params import shared
from forestrs._core.shared_params import MAX_FEATURES, MaxFeatures
from forestrs.forest._base import BOOTSTRAP, DEFAULT_MAX_BINS, MAX_BINS
from forestrs.forest._random import RandomForest
from forestrs.forest._tasks import ForestClassifier, ForestRegressor
from forestrs.tree._cart import Thresholds


class BaggedTreesRegressor(ForestRegressor):
    """The mean of regression trees grown on bootstrap samples."""

    max_bins: int | None = shared(MAX_BINS, default=DEFAULT_MAX_BINS)

    def _thresholds(self) -> Thresholds:
        return self.max_bins


class BaggedTreesClassifier(ForestClassifier):
    """The vote of classification trees grown on bootstrap samples."""

    max_bins: int | None = shared(MAX_BINS, default=DEFAULT_MAX_BINS)

    def _thresholds(self) -> Thresholds:
        return self.max_bins


class RandomForestRegressor(RandomForest, ForestRegressor):
    """Bagged regression trees, each node of which tries a random subset of the features."""


class RandomForestClassifier(RandomForest, ForestClassifier):
    """Bagged classification trees, each node of which tries a random subset of the features."""


class ExtraTreesRegressor(ForestRegressor):
    """The mean of regression trees that try one random threshold for each feature."""

    bootstrap: bool = shared(BOOTSTRAP, default=False)

    def _thresholds(self) -> Thresholds:
        return "random"


class ExtraTreesClassifier(ForestClassifier):
    """The vote of classification trees that try one random threshold for each feature."""

    max_features: MaxFeatures = shared(MAX_FEATURES, default="sqrt")
    bootstrap: bool = shared(BOOTSTRAP, default=False)

    def _thresholds(self) -> Thresholds:
        return "random"
