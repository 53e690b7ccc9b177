"""What any model of ours has, trees or not: a schema, and scikit-learn's protocol."""

from copy import deepcopy
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from . import _metrics
from ._groups import Inputs
from ._schema import Schema
from ._table import Table
from ._targets import Floats, read_numbers, read_weights


class NotFittedError(ValueError, AttributeError):
    """The estimator was used before `fit`."""


class Learned(Protocol):
    @property
    def schema(self) -> Schema: ...


class Learner(Inputs):
    """A fit ends by setting `_state`, so it happens whole or not at all."""

    @property
    def _learned(self) -> Learned:
        if "_state" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        state: Learned = vars(self)["_state"]
        return state

    def _require_target(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the fit."""
        return len(self._learned.schema.fields)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The columns' names, after a fit on a frame whose names are all text."""
        names = self._learned.schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only after a fit on named columns")
        return np.array(names, object)

    @property
    def schema_(self) -> Table:
        """The columns, types and levels that the model expects."""
        return self._learned.schema.table()

    def __sklearn_clone__(self) -> Self:
        return type(self)(**deepcopy(self.get_params()))

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # Only scikit-learn calls this, so it is loaded already.

        is_classifier = hasattr(self, "predict_proba")
        return utils.Tags(
            estimator_type="classifier" if is_classifier else "regressor",
            target_tags=utils.TargetTags(required=True),
            classifier_tags=utils.ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else utils.RegressorTags(),
            input_tags=utils.InputTags(allow_nan=True, string=True),
        )


class NumberLearner(Learner):
    def predict(self, X: Any) -> Floats:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², which is 1 − RSS/TSS."""
        predicted = self.predict(X)
        n_rows = len(predicted)
        return _metrics.r2(
            read_numbers(y, n_rows, "y"), predicted, read_weights(sample_weight, n_rows)
        )
