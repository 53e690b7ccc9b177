"""Single decision trees."""

from ._base import Classifier, Regressor
from ._groups import ClassCriterion, NumberCriterion, PruningLoss
from ._tree import SingleTree


class DecisionTreeRegressor(NumberCriterion, SingleTree, Regressor):
    """A regression tree, grown by recursive binary splitting with an exact search."""


class DecisionTreeClassifier(ClassCriterion, PruningLoss, SingleTree, Classifier):
    """A classification tree, grown by recursive binary splitting with an exact search."""
