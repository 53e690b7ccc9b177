"""The base class of every model, trees or not: input schema and scikit-learn's protocol."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Literal, Protocol, Self, cast

import numpy as np
from numpy.typing import NDArray

from forestrs._core import metrics
from forestrs._core.errors import NotFittedError, not_fitted, warn_of_column_vector
from forestrs._core.metadata_routing import Request, as_metadata_request, read_requests
from forestrs._core.params import NONE, SEQUENCE, Params, check, one_of, param
from forestrs._core.shared_params import ON_UNKNOWN
from forestrs._core.table import Table
from forestrs._input.frames import prefix_errors, read_columns
from forestrs._input.pairing import refuse_reordered_index
from forestrs._input.schema import Schema
from forestrs._input.targets import read_number_columns, read_weights


class Learned(Protocol):
    """The part of a fitted state that `Learner` needs."""

    @property
    def schema(self) -> Schema: ...


class Learner(Params):
    """A model that learns from a table. A fit ends by setting `_state`, so a failed fit leaves the
    model as it was."""

    categorical_features: Any = param(
        default="auto",
        allowed=one_of("auto", "from_dtype") | SEQUENCE | NONE,
        doc="Which columns are categorical. 'auto' or 'from_dtype' takes text, category and enum "
        "columns. A list of names or indices, or a mask, takes those columns and any text "
        "column. None takes no column.",
    )
    on_unknown: Literal["missing", "raise"] = param(
        default="missing",
        allowed=ON_UNKNOWN,
        doc="Whether a level that the fit did not see counts as a missing value or raises an "
        "error.",
    )

    # scikit-learn reads `_estimator_type` up to version 1.5, and `__sklearn_tags__` from 1.6.
    _estimator_type: ClassVar[str] = "regressor"
    _takes_sparse: ClassVar[bool] = False
    _takes_several_targets: ClassVar[bool] = False

    @property
    def _learned(self) -> Learned:
        """The fitted state, updated for any change to `on_unknown` since the fit."""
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

    def predict(self, X: Any) -> NDArray[Any]:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², which is 1 − RSS/TSS."""
        refuse_reordered_index(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        n_rows = len(predicted)
        return metrics.r2(
            read_number_columns(y, n_rows), predicted, read_weights(sample_weight, n_rows)
        )

    def _not_fitted(self) -> NotFittedError:
        return not_fitted(
            f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with appropriate "
            "arguments before using this estimator."
        )

    def _check_target(self, y: Any) -> None:
        name = type(self).__name__
        if y is None:
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        if not self._takes_several_targets:
            with prefix_errors("y"):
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
        """The column names. It exists only after a fit on a frame whose names are all strings."""
        names = self._learned.schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only after a fit on named columns")
        return np.array(names, object)

    @property
    def is_categorical_(self) -> NDArray[np.bool_]:
        """A mask of the columns that are categorical, whether ordered or not."""
        return np.array([field.levels is not None for field in self._learned.schema.fields])

    @property
    def schema_(self) -> Table:
        """The columns, types and levels that the model expects."""
        schema = self._learned.schema
        levels = (None if field.levels is None else list(field.levels) for field in schema.fields)
        kinds = [field.kind for field in schema.fields]
        return Table(column=schema.labels(), type=kinds, levels=np.fromiter(levels, object))

    def __sklearn_clone__(self) -> Self:
        copy = self._from_params(deepcopy(self.get_params(deep=False)))
        if requests := vars(self).get("_requests"):
            vars(copy)["_requests"] = requests
        return copy

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # Only scikit-learn calls this, so it is loaded already.

        is_classifier = self._estimator_type == "classifier"
        several = self._takes_several_targets
        return utils.Tags(
            estimator_type=self._estimator_type,
            target_tags=utils.TargetTags(required=True, multi_output=several),
            classifier_tags=utils.ClassifierTags(multi_label=several) if is_classifier else None,
            regressor_tags=None if is_classifier else utils.RegressorTags(),
            input_tags=utils.InputTags(allow_nan=True, string=True, sparse=self._takes_sparse),
        )

    def _request(self, method: str, requests: dict[str, Request]) -> Self:
        vars(self)["_requests"] = vars(self).get("_requests", {}) | read_requests(
            self, method, requests
        )
        return self

    def set_fit_request(self, **requests: Request) -> Self:
        """Request metadata for `fit`. For each argument, give True to receive it, False not to, or
        the alias under which it is passed."""
        return self._request("fit", requests)

    def set_predict_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `predict`."""
        return self._request("predict", requests)

    def set_predict_proba_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `predict_proba`."""
        return self._request("predict_proba", requests)

    def set_decision_function_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `decision_function`."""
        return self._request("decision_function", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """As `set_fit_request`, for `score`."""
        return self._request("score", requests)

    def get_metadata_routing(self) -> Any:
        """The requests, as scikit-learn's `MetadataRequest`."""
        return as_metadata_request(self, vars(self).get("_requests", {}))
