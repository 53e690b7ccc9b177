"""What any model of ours has, trees or not: a schema, and scikit-learn's protocol."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from . import _metrics
from ._errors import NotFittedError, not_fitted, warn_of_column_vector
from ._frames import naming, read_columns
from ._groups import ON_UNKNOWN, Inputs
from ._pairing import refuse_other_order
from ._params import check
from ._routing import Routing
from ._schema import Schema
from ._table import Table
from ._targets import Floats, read_number_columns, read_weights


class Learned(Protocol):
    @property
    def schema(self) -> Schema: ...


class Learner(Inputs, Routing):
    """A fit ends by setting `_state`, so it happens whole or not at all."""

    @property
    def _learned(self) -> Learned:
        state = vars(self).get("_state")
        if state is None:
            raise self._not_fitted()
        if state.schema.on_unknown != self.on_unknown:
            check("on_unknown", self.on_unknown, ON_UNKNOWN)
            state = vars(self)["_state"] = self._with_schema(
                state, state.schema.with_on_unknown(self.on_unknown)
            )
        return cast(Learned, state)

    def _with_schema(self, state: Any, schema: Schema) -> Any:
        return replace(state, schema=schema)

    def _not_fitted(self) -> NotFittedError:
        return not_fitted(
            f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with appropriate "
            "arguments before using this estimator."
        )

    def _takes_several_targets(self) -> bool:
        return False

    def _check_target(self, y: Any) -> None:
        name = type(self).__name__
        if y is None:
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        if not self._takes_several_targets():
            with naming("y"):
                columns = read_columns(y)
            if len(columns) > 1:
                raise ValueError(f"y should be a 1d array for {name}; fit a model for each target")
            if isinstance(columns[0], np.ndarray) and columns[0].ndim == 2:
                warn_of_column_vector()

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
    def is_categorical_(self) -> NDArray[np.bool_]:
        """Which columns are categories, with or without an order."""
        return np.array([field.levels is not None for field in self._learned.schema.fields])

    @property
    def schema_(self) -> Table:
        """The columns, types and levels that the model expects."""
        return self._learned.schema.table()

    def __sklearn_clone__(self) -> Self:
        twin = self._rebuilt(deepcopy(self.get_params(deep=False)))
        if requests := vars(self).get("_requests"):
            vars(twin)["_requests"] = requests
        return twin

    @property
    def _estimator_type(self) -> str:
        """scikit-learn asks for this up to 1.5, and for the tags from 1.6."""
        return "classifier" if hasattr(self, "predict_proba") else "regressor"

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # Only scikit-learn calls this, so it is loaded already.

        is_classifier, several = self._estimator_type == "classifier", self._takes_several_targets()
        return utils.Tags(
            estimator_type=self._estimator_type,
            target_tags=utils.TargetTags(required=True, multi_output=several),
            classifier_tags=utils.ClassifierTags(multi_label=several) if is_classifier else None,
            regressor_tags=None if is_classifier else utils.RegressorTags(),
            input_tags=utils.InputTags(allow_nan=True, string=True, sparse=hasattr(self, "apply")),
        )


class NumberLearner(Learner):
    def predict(self, X: Any) -> Floats:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², which is 1 − RSS/TSS."""
        refuse_other_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        n_rows = len(predicted)
        return _metrics.r2(
            read_number_columns(y, n_rows), predicted, read_weights(sample_weight, n_rows)
        )
