"""Single decision trees."""

from typing import Literal

from forestrs._core.params import one_of, param, shared
from forestrs._core.tasks import Classifier, Regressor
from forestrs.tree._cart import (
    CLASSIFICATION_CRITERION,
    REGRESSION_CRITERION,
    ClassificationCriterion,
    RegressionCriterion,
    warn_of_old_criterion,
)
from forestrs.tree._single import SingleTree


class DecisionTreeRegressor(SingleTree, Regressor):
    """A regression tree, grown by recursive binary splitting with an exact search."""

    criterion: RegressionCriterion = shared(REGRESSION_CRITERION, default="squared_error")

    def __post_init__(self) -> None:
        warn_of_old_criterion(self.criterion)


class DecisionTreeClassifier(SingleTree, Classifier):
    """A classification tree, grown by recursive binary splitting with an exact search."""

    criterion: ClassificationCriterion = shared(CLASSIFICATION_CRITERION, default="gini")
    prune_on: Literal["impurity", "error"] = param(
        default="impurity",
        allowed=one_of("impurity", "error"),
        doc="The training loss in cost-complexity pruning: 'impurity' for the criterion, or "
        "'error' for misclassification.",
    )

    def _prune_on(self) -> str:
        return self.prune_on
