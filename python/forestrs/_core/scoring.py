"""Scoring held-out predictions, by the standard metrics and by the user's own."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forestrs._core import metrics
from forestrs._input.frames import take_rows
from forestrs._input.targets import Floats


@dataclass(frozen=True)
class ScoredRows:
    """The data on which predictions are scored. `X`, `original_y` and `groups` are as the user gave
    them."""

    X: Any
    original_y: Any
    y: NDArray[Any]
    """The targets: numbers, or indices into `classes`."""
    classes: NDArray[Any] | None
    weights: Floats | None
    groups: Any = None

    def labelled(self, values: NDArray[Any]) -> NDArray[Any]:
        """Turn class indices into labels. A regression's values are returned unchanged."""
        return values if self.classes is None else self.classes[values]

    def widen_probabilities(self, probabilities: Floats, model_classes: NDArray[Any]) -> Floats:
        """Add a column of zeros for each of `classes` that the model did not see in its fit."""
        classes: Any = self.classes
        widened = np.zeros((len(probabilities), len(classes)))
        widened[:, np.searchsorted(classes, model_classes)] = probabilities
        return widened


class Predicted(NamedTuple):
    """A model's predictions for some rows of a `ScoredRows`. For a classifier, `values` and the
    columns of `probabilities` refer to `ScoredRows.classes`."""

    rows: NDArray[Any]
    values: NDArray[Any]
    probabilities: Floats | None = None

    def subset(self, chosen: Any) -> Predicted:
        probabilities = None if self.probabilities is None else self.probabilities[chosen]
        return Predicted(self.rows[chosen], self.values[chosen], probabilities)


class Scoring:
    """Computes the standard metrics and any custom one. `name` is the metric that selects a model.

    A custom metric is `metric(y, predicted)`, or a scikit-learn scorer `scorer(model, X, y)`, for
    which `needs_model` is true.
    """

    def __init__(self, scoring: Any, sample: ScoredRows, has_probabilities: bool) -> None:
        self._sample, self._has_probabilities = sample, has_probabilities
        # Scoring two rows shows which standard metrics apply to this task.
        first_rows = np.arange(min(len(sample.y), 2))
        standard = list(
            self._standard_metrics(self._perfect_predictions(first_rows), np.ones(len(first_rows)))
        )
        if scoring is None:
            scoring = next(name for name in ("rmse", "log_loss", "accuracy") if name in standard)
        is_named = isinstance(scoring, str)
        self.name: str = scoring if is_named else getattr(scoring, "__name__", "score").strip("<>")
        self._custom: Callable[..., float] | None = None
        self.needs_model = False
        if is_named and scoring in standard:
            return
        self._custom = _sklearn_scorer(scoring, standard) if is_named else scoring
        if not callable(self._custom):
            raise ValueError(f"scoring must be one of {standard} or a function, but is {scoring!r}")
        self.name = "score" if self.name in ("lambda", *standard) else self.name
        parameters = inspect.signature(self._custom).parameters
        required = [p.name for p in parameters.values() if _is_required(p)]
        self.needs_model = len(required) == 3
        self._takes_weights = "sample_weight" in parameters
        # A metric whose second argument has a name like y_prob or y_score gets probabilities.
        second_name = [*parameters, "", ""][1]
        self._takes_probabilities = has_probabilities and (
            "prob" in second_name or "score" in second_name
        )

    def __call__(self, predicted: Predicted, model: Any, X: Any = None) -> dict[str, float]:
        """Each metric's value by name. A scorer that calls the model gets its rows from `X` if that
        is given, and otherwise from the sample."""
        sample = self._sample
        weights = np.ones(len(predicted.rows))
        if sample.weights is not None:
            predicted = predicted.subset(sample.weights[predicted.rows] > 0)
            weights = sample.weights[predicted.rows]
        if not len(weights):
            raise ValueError("a fold holds out no row of positive weight")
        scores = self._standard_metrics(predicted, weights)
        if self._custom is not None:
            scores[self.name] = self._custom_score(
                self._custom, predicted, model, sample.X if X is None else X
            )
        return scores

    def is_loss(self, example: Predicted, score: float) -> bool:
        """Whether lower scores are better. A custom metric's direction is detected by comparing
        `score` with the score of perfect predictions for the same rows."""
        if self._custom is None:
            return self.name in metrics.LOSSES
        if self.needs_model:
            return False
        return self(self._perfect_predictions(example.rows), None)[self.name] < score

    def _perfect_predictions(self, rows: NDArray[Any]) -> Predicted:
        y, classes = self._sample.y[rows], self._sample.classes
        if classes is None or not self._has_probabilities:
            return Predicted(rows, y)
        return Predicted(rows, y, (y[:, None] == np.arange(len(classes))).astype(np.float64))

    def _standard_metrics(self, predicted: Predicted, weights: Floats) -> dict[str, float]:
        y, classes = self._sample.y[predicted.rows], self._sample.classes
        if classes is None:
            return metrics.regression_metrics(y, predicted.values, weights)
        scores = metrics.label_metrics(y, predicted.values, weights, len(classes))
        if predicted.probabilities is None:
            return scores
        return metrics.probability_metrics(y, predicted.probabilities, weights) | scores

    def _custom_score(
        self, metric: Callable[..., float], predicted: Predicted, model: Any, X: Any
    ) -> float:
        sample = self._sample
        rows, values, probabilities = predicted
        weights = sample.weights if self._takes_weights else None
        extra = {} if weights is None else {"sample_weight": weights[rows]}
        y = sample.labelled(sample.y[rows])
        if self.needs_model:
            return float(metric(model, take_rows(X, rows), y, **extra))
        if self._takes_probabilities and probabilities is not None:
            is_binary = probabilities.shape[1] == 2
            return float(metric(y, probabilities[:, 1] if is_binary else probabilities, **extra))
        return float(metric(y, sample.labelled(values), **extra))


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL


def _sklearn_scorer(name: str, standard: list[str]) -> Any:
    wanted = f"scoring must be one of {standard} or a function"
    if find_spec("sklearn") is None:
        raise ValueError(f"{wanted}, but is {name!r}; scikit-learn's names need it installed")
    from sklearn.metrics import get_scorer

    try:
        return get_scorer(name)
    except ValueError:
        raise ValueError(f"{wanted}, or name a scorer of scikit-learn's, but is {name!r}") from None
