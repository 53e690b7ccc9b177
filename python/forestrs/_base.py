"""What every estimator does: check, fit all or nothing, predict and score."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _metrics, _native
from ._frames import read_frame
from ._groups import N_JOBS, ClassWeight, Inputs, Running
from ._params import check
from ._schema import Blocks, Schema
from ._table import Table
from ._targets import Floats, read_classes, read_numbers, read_weights, weigh_classes


class NotFittedError(ValueError, AttributeError):
    """The estimator was used before `fit`."""


@dataclass
class Training:
    """The user's data, read and checked."""

    schema: Schema
    blocks: Blocks
    y: NDArray[Any]
    """Numbers, or places in `classes`."""
    classes: NDArray[Any] | None
    weights: Floats | None
    given: tuple[Any, Any]
    """X and y as the user gave them."""

    @property
    def n_rows(self) -> int:
        """The rows that count: a row of weight zero is as if it were not there."""
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))

    def native(self) -> dict[str, Any]:
        return {
            "blocks": self.blocks,
            "n_levels": [None if f.levels is None else len(f.levels) for f in self.schema.fields],
            "y": self.y if self.classes is None else (self.y, len(self.classes)),
            "weights": self.weights,
        }


@dataclass(frozen=True)
class Fitted:
    """All that a fit makes. An estimator gets it in one assignment, or not at all."""

    model: _native.Model
    schema: Schema
    classes: NDArray[Any] | None
    params: dict[str, Any]
    """The parameters as they were in the fit."""
    results: dict[str, Any] = field(default_factory=dict)
    n_outputs = 1


class Estimator(Inputs, Running):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from an array or a pandas, polars or pyarrow frame, as it is."""
        self._check_params()
        self._state = self._fit(self._read(X, y, sample_weight))
        return self

    @classmethod
    def _from_fit(cls, fitted: Fitted) -> Self:
        estimator = cls(**fitted.params)
        estimator._state = fitted
        return estimator

    def _fit(self, training: Training) -> Fitted:
        raise NotImplementedError

    def _read_target(
        self, y: Any, weights: Floats | None, n_rows: int
    ) -> tuple[NDArray[Any], NDArray[Any] | None, Floats | None]:
        raise NotImplementedError

    def _continued(self) -> Fitted | None:
        """The fit that the next one adds to."""
        return vars(self).get("_state") if getattr(self, "warm_start", False) else None

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Training:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        frame = read_frame(X)
        if earlier := self._continued():
            schema, blocks = earlier.schema, earlier.schema.encode(frame, type(self).__name__)
        else:
            schema, blocks = Schema.learn(frame, self.categorical_features, self.on_unknown)
        weights = read_weights(sample_weight, frame.n_rows)
        training = Training(schema, blocks, *self._read_target(y, weights, frame.n_rows), (X, y))
        if earlier and not np.array_equal(np.array(earlier.classes), np.array(training.classes)):
            raise ValueError(f"warm_start needs the classes of the first fit, {earlier.classes}")
        return training

    @property
    def _fitted(self) -> Fitted:
        if "_state" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        return self._state

    def _result(self, name: str, needs: str) -> Any:
        if name not in self._fitted.results:
            raise AttributeError(f"{name} exists only after a fit with {needs}")
        return self._fitted.results[name]

    def _encode(self, X: Any) -> Blocks:
        if self.n_jobs is not None:
            check("n_jobs", self.n_jobs, N_JOBS)
        return self._fitted.schema.encode(read_frame(X), type(self).__name__)

    def _outputs(self, X: Any) -> Floats:
        is_hard = self._fitted.params.get("voting") == "hard"
        return self._fitted.model.predict(self._encode(X), is_hard, self.n_jobs)

    @property
    def n_features_in_(self) -> int:
        """The number of columns in the fit."""
        return len(self._fitted.schema.fields)

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The columns' names, after a fit on a frame whose names are all text."""
        names = self._fitted.schema.names
        if names is None or not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ exists only after a fit on named columns")
        return np.array(names, object)

    @property
    def n_outputs_(self) -> int:
        """The number of targets."""
        return self._fitted.n_outputs

    @property
    def schema_(self) -> Table:
        """The columns, types and levels that the model expects."""
        return self._fitted.schema.table()

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the fall in impurity."""
        return self._fitted.model.importances(self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # Only scikit-learn calls this, so it is loaded already.

        is_classifier = isinstance(self, Classifier)
        return utils.Tags(
            estimator_type="classifier" if is_classifier else "regressor",
            target_tags=utils.TargetTags(required=True),
            classifier_tags=utils.ClassifierTags() if is_classifier else None,
            regressor_tags=None if is_classifier else utils.RegressorTags(),
            input_tags=utils.InputTags(allow_nan=True, string=True),
        )


class Regressor(Estimator):
    def _read_target(
        self, y: Any, weights: Floats | None, n_rows: int
    ) -> tuple[NDArray[Any], None, Floats | None]:
        return read_numbers(y, n_rows, "y"), None, weights

    def predict(self, X: Any) -> Floats:
        """A number for each row."""
        return self._outputs(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², which is 1 − RSS/TSS."""
        predicted = self.predict(X)
        n_rows = len(predicted)
        return _metrics.r2(
            read_numbers(y, n_rows, "y"), predicted, read_weights(sample_weight, n_rows)
        )


class Classifier(ClassWeight, Estimator):
    def _read_target(
        self, y: Any, weights: Floats | None, n_rows: int
    ) -> tuple[NDArray[Any], NDArray[Any], Floats | None]:
        classes, codes = read_classes(y, n_rows, "y")
        return codes, classes, weigh_classes(self.class_weight, classes, codes, weights)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of the columns of `predict_proba`."""
        return np.array(self._fitted.classes)

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)

    def predict_proba(self, X: Any) -> Floats:
        """For each row, the probability of each of `classes_`."""
        return self._outputs(X)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable label for each row; of equals, the first."""
        return self._labels(self.predict_proba(X))

    def _labels(self, probabilities: Floats) -> NDArray[Any]:
        labels: NDArray[Any] = self.classes_[probabilities.argmax(axis=1)]
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted."""
        predicted = self.predict(X)
        classes, codes = read_classes(y, len(predicted), "y")
        return _metrics.accuracy(classes[codes], predicted, read_weights(sample_weight, len(codes)))
