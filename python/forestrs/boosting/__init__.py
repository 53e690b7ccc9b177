"""Gradient boosting."""

import math
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from forestrs import _native
from forestrs._core.params import NONE, Spec, one_of, param, shared
from forestrs._core.tasks import Classifier, Regressor
from forestrs._input.targets import Floats
from forestrs.boosting._base import Booster
from forestrs.boosting._params import OPEN_FRACTION
from forestrs.tree._structure import Integers


def _loss(for_classes: bool) -> Spec:
    names = _native.loss_names(for_classes)
    return Spec(one_of(*names), f"The loss to minimize: {', '.join(map(repr, names))}.")


class GradientBoostingRegressor(Booster, Regressor):
    """A sum of small regression trees, each fitted to the loss gradient of the trees before it."""

    loss: str = shared(_loss(for_classes=False), default="squared_error")
    alpha: float = param(
        default=0.9,
        allowed=OPEN_FRACTION,
        doc="For Huber's loss, the quantile of the absolute residuals beyond which the loss is "
        "linear.",
    )
    quantile: float | None = param(
        default=None,
        allowed=NONE | OPEN_FRACTION,
        doc="The quantile that loss='quantile' predicts. None uses the value of alpha.",
    )

    def _objective(self) -> tuple[str, float]:
        if self.quantile is not None and self.loss != "quantile":
            raise ValueError(f"quantile is given, but loss is {self.loss!r}; set loss='quantile'")
        return self.loss, self.quantile or self.alpha

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """A predicted number for each row. `offset` is added to the raw score, before the inverse
        link function."""
        return self._outputs_with_offset(X, offset)[:, 0]

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[Floats]:
        """The predictions after each round."""
        return (outputs[:, 0] for outputs in self._staged_outputs(X, offset))

    def apply(self, X: Any) -> Integers:
        """The index of the leaf that each row reaches in each tree, with shape (rows, rounds)."""
        return self._leaves(X)[:, :, 0]


class GradientBoostingClassifier(Booster, Classifier):
    """Sums of small regression trees, which give the log-odds of the classes."""

    loss: str = shared(_loss(for_classes=True), default="log_loss")

    def _objective(self) -> tuple[str, float]:
        return self.loss, math.nan

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """The log-odds of the second of two classes, or a column of raw scores for each class."""
        return _squeeze_single_column(self._raw_scores(X, offset))

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Each row's probability of each of `classes_`. `offset` is added to the raw scores."""
        return self._outputs_with_offset(X, offset)

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        """The most probable label for each row. A tie goes to the first of `classes_`."""
        return self._fitted.predictions(self._outputs_with_offset(X, offset))

    def staged_decision_function(self, X: Any, offset: Any = None) -> Iterator[Floats]:
        """The raw scores after each round."""
        return map(_squeeze_single_column, self._staged_raw_scores(X, offset))

    def staged_predict_proba(self, X: Any, offset: Any = None) -> Iterator[Floats]:
        """The probabilities after each round."""
        return self._staged_outputs(X, offset)

    def staged_predict(self, X: Any, offset: Any = None) -> Iterator[NDArray[Any]]:
        """The labels after each round."""
        return map(self._fitted.predictions, self._staged_outputs(X, offset))

    def apply(self, X: Any) -> Integers:
        """The index of the leaf that each row reaches, with shape (rows, rounds, trees per
        round)."""
        return self._leaves(X)


def _squeeze_single_column(raw: Floats) -> Floats:
    return raw[:, 0] if raw.shape[1] == 1 else raw
