"""What every estimator does: check, fit all or nothing, predict and score."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from . import _metrics, _native
from ._frames import read_frame
from ._groups import N_JOBS, ClassWeight, Running
from ._learner import Learner, NumberLearner
from ._params import check
from ._schema import Blocks, Schema
from ._targets import Floats, read_classes, read_numbers, read_weights, weigh_classes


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
    """X and y as the user gave them, or stand-ins that a splitter can use."""
    sorted: tuple[_native.Sorted, NDArray[np.uint32]] | None = None
    """A larger table that is sorted already, and the places of these rows in it."""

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
            "sorted": self.sorted,
        }

    def take(self, rows: NDArray[Any]) -> Self:
        """A copy of some rows."""
        y = self.y[rows]
        return replace(
            self,
            blocks=[block[rows] for block in self.blocks],
            y=y,
            weights=None if self.weights is None else self.weights[rows],
            given=(np.empty((len(rows), 0)), y),
            sorted=self.sorted and (self.sorted[0], self.sorted[1][rows]),
        )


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


class Estimator(Learner, Running):
    """A model that is made of trees."""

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
        self._require_target(y)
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
        return cast(Fitted, self._learned)

    def _result(self, name: str, needs: str) -> Any:
        if name not in self._fitted.results:
            raise AttributeError(f"{name} exists only after a fit with {needs}")
        return self._fitted.results[name]

    def _encode(self, X: Any) -> Blocks:
        if self.n_jobs is not None:
            check("n_jobs", self.n_jobs, N_JOBS)
        return self._fitted.schema.encode(read_frame(X), type(self).__name__)

    def _outputs(self, X: Any) -> Floats:
        return self._encoded_outputs(self._encode(X))

    def _encoded_outputs(self, blocks: Blocks) -> Floats:
        is_hard = self._fitted.params.get("voting") == "hard"
        return self._fitted.model.predict(blocks, is_hard, self.n_jobs)

    @property
    def n_outputs_(self) -> int:
        """The number of targets."""
        return self._fitted.n_outputs

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the fall in impurity."""
        return self._fitted.model.importances(self.n_jobs)


class Regressor(NumberLearner, Estimator):
    def _read_target(
        self, y: Any, weights: Floats | None, n_rows: int
    ) -> tuple[NDArray[Any], None, Floats | None]:
        return read_numbers(y, n_rows, "y"), None, weights

    def predict(self, X: Any) -> Floats:
        """A number for each row."""
        return self._outputs(X)[:, 0]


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
