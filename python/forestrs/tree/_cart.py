"""The base class of single trees and forests, whose trees are grown to reduce an impurity
(CART)."""

import warnings
from typing import Any, Literal

from forestrs._core.estimator import Estimator
from forestrs._core.params import FRACTION, Spec, integer, is_auto, number, one_of, param, shared
from forestrs._core.shared_params import (
    MAX_DEPTH,
    MAX_FEATURES,
    MAX_LEAF_NODES,
    MIN_SAMPLES_LEAF,
    MaxFeatures,
    count_features,
)
from forestrs._input.training import TrainingData

Thresholds = int | Literal["random"] | None
"""The maximum thresholds that a large node tries per feature, "random" for one, or None for all."""

RegressionCriterion = Literal["squared_error", "absolute_error", "poisson"]
REGRESSION_CRITERION = Spec(
    one_of("squared_error", "absolute_error", "poisson", "friedman_mse"),
    "The impurity that splits reduce: 'squared_error', 'absolute_error' (leaves predict "
    "medians), or 'poisson' deviance.",
)
ClassificationCriterion = Literal["gini", "entropy", "log_loss", "misclassification"]
CLASSIFICATION_CRITERION = Spec(
    one_of("gini", "entropy", "log_loss", "misclassification"),
    "The impurity that splits reduce: 'gini', 'entropy' (or 'log_loss'), or 'misclassification'.",
)

# Parameter values that do not work with several targets.
_NEED_ONE_TARGET = {"criterion": "misclassification", "prune_on": "error", "voting": "hard"}
# Values for the native parameters that not all of these estimators declare.
_NATIVE_DEFAULTS = {"count_repeats": False, "shuffle_levels": False}


def warn_of_old_criterion(criterion: object) -> None:
    if str(criterion) == "friedman_mse":
        message = "criterion='friedman_mse' makes the trees of 'squared_error'; give that name"
        warnings.warn(message, FutureWarning, stacklevel=5)


class Cart(Estimator):
    max_depth: int | None = shared(MAX_DEPTH, default=None)
    max_leaf_nodes: int | None = shared(MAX_LEAF_NODES, default=None)
    min_samples_split: int | float = param(
        default=2,
        allowed=integer(2) | FRACTION,
        doc="The minimum number of distinct rows that a node needs to be split. A float is a "
        "fraction of all rows.",
    )
    min_samples_leaf: int | float = shared(MIN_SAMPLES_LEAF, default=1)
    min_weight_fraction_leaf: float = param(
        default=0.0,
        allowed=number(0, 0.5),
        doc="The minimum fraction of the total weight in a leaf.",
    )
    min_impurity_decrease: float = param(
        default=0.0,
        allowed=number(0),
        doc="A split must reach this decrease in impurity, weighted by the node's fraction of "
        "the total weight.",
    )
    max_features: MaxFeatures = shared(MAX_FEATURES, default=None)

    _takes_several_targets = True

    def _thresholds(self) -> Thresholds:
        raise NotImplementedError

    def _prune_on(self) -> str:
        return "impurity"

    def _tree_params(self, training: TrainingData, seed: int) -> dict[str, Any]:
        """The fields of the native `TreeParams`."""
        given = self._native_params()
        n_features = len(training.schema.fields)
        for name, value in _NEED_ONE_TARGET.items():
            if training.n_targets > 1 and given.get(name) == value:
                raise ValueError(f"{name}={value!r} takes one target, and y has several")
        converted = {
            "max_features": None
            if is_auto(self.max_features)
            else count_features(self.max_features, n_features),
            "thresholds": self._thresholds(),
            "prune_on": self._prune_on(),
            "monotonic": self._monotonic_directions(training.schema),
            "seed": seed,
        }
        return _NATIVE_DEFAULTS | given | converted
