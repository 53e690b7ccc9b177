"""What regressors and classifiers add to an estimator: their targets, predictions and scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forestrs._core import metrics, records
from forestrs._core.estimator import Estimator, ReadTarget
from forestrs._core.fitted import stack_columns
from forestrs._core.params import param
from forestrs._core.shared_params import CLASS_WEIGHT
from forestrs._input.pairing import refuse_reordered_index
from forestrs._input.targets import (
    Floats,
    apply_class_weights,
    read_class_columns,
    read_number_columns,
    read_weights,
)
from forestrs._input.training import Classes


class Regressor(Estimator):
    def _read_target(self, y: Any, weights: Floats | None, n_rows: int) -> ReadTarget:
        return read_number_columns(y, n_rows), [], weights

    def predict(self, X: Any) -> Floats:
        """A predicted number for each row. Several targets get a column each."""
        outputs = self._outputs(X)
        return self._state.predictions(outputs)


class Classifier(Estimator):
    class_weight: Any = param(
        default=None,
        allowed=CLASS_WEIGHT,
        doc="Multiplies the row weights by class: a dict from label to factor, or a list of such "
        "dicts for several targets. 'balanced' gives every class the same total weight.",
    )

    _estimator_type = "classifier"

    def _read_target(self, y: Any, weights: Floats | None, n_rows: int) -> ReadTarget:
        labels, codes = read_class_columns(y, n_rows)
        return codes, labels, self._apply_class_weight(labels, codes, weights)

    def _apply_class_weight(
        self, labels: Classes, codes: NDArray[Any], weights: Floats | None
    ) -> Floats | None:
        return apply_class_weights(self.class_weight, labels, codes, weights)

    def _for_each_target(self, items: list[Any]) -> Any:
        """The list itself for several targets, or its only item for one."""
        return items if self._fitted.n_targets > 1 else items[0]

    @property
    def classes_(self) -> Any:
        """The labels in the order of `predict_proba`'s columns; a list for several targets."""
        return self._for_each_target([labels.copy() for labels in self._fitted.labels])

    @property
    def n_classes_(self) -> Any:
        """The number of classes; a list for several targets."""
        return self._for_each_target([len(labels) for labels in self._fitted.labels])

    def _probabilities(self, outputs: Floats) -> Any:
        return outputs if self._state.n_targets == 1 else self._state.split_by_target(outputs)

    def predict_proba(self, X: Any) -> Any:
        """For each row, the probability of each of `classes_`; a list for several targets."""
        return self._probabilities(self._outputs(X))

    def predict_proba_one(self, record: Any) -> Any:
        """The probability of each of `classes_`, for a record as in `predict_one`."""
        return self._probabilities(records.predict_one(self._fitted, record)[0])

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return self._probabilities(np.log(self._outputs(X)))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable label for each row. A tie goes to the first of `classes_`."""
        outputs = self._outputs(X)
        return self._state.predictions(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. With several targets, a row counts only if all its labels are right."""
        refuse_reordered_index(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        observed = labelled(*read_class_columns(y, len(predicted)))
        are_text = {isinstance(each.flat[0], str) for each in (observed, predicted) if each.size}
        if len(are_text) > 1:
            raise ValueError(f"y holds {observed.item(0)!r}, but the classes are {self.classes_}")
        return metrics.accuracy(observed, predicted, read_weights(sample_weight, len(predicted)))


def labelled(labels: Classes, codes: NDArray[Any]) -> NDArray[Any]:
    """Turn class indices into labels, for one target or several."""
    if codes.ndim == 1:
        return np.asarray(labels[0][codes])
    return stack_columns([each[column] for each, column in zip(labels, codes.T, strict=True)])
