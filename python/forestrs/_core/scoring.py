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
    """The rows of a search."""

    X: Any
    given_y: Any
    y: NDArray[Any]
    """Numbers, or indices in `classes`."""
    classes: NDArray[Any] | None
    weights: Floats | None
    groups: Any = None
    """As the user gave them."""

    def labelled(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.classes is None else self.classes[values]

    def spread(self, probabilities: Floats, known: NDArray[Any]) -> Floats:
        """With a column of zeros for each class that a model does not know."""
        classes: Any = self.classes
        spread = np.zeros((len(probabilities), len(classes)))
        spread[:, np.searchsorted(classes, known)] = probabilities
        return spread


class Predicted(NamedTuple):
    """What a model says of some of a sample's rows, in terms of the sample's classes."""

    rows: NDArray[Any]
    values: NDArray[Any]
    probabilities: Floats | None = None

    def part(self, chosen: Any) -> Predicted:
        shares = None if self.probabilities is None else self.probabilities[chosen]
        return Predicted(self.rows[chosen], self.values[chosen], shares)


class Scoring:
    """The metrics to report, and the one that picks the winner."""

    def __init__(self, scoring: Any, sample: ScoredRows, has_probabilities: bool) -> None:
        self._sample, self._has_probabilities = sample, has_probabilities
        few = np.arange(min(len(sample.y), 2))
        standard = list(self._standard(self._perfect(few), np.ones(len(few))))
        if scoring is None:
            scoring = next(name for name in ("rmse", "log_loss", "accuracy") if name in standard)
        is_named = isinstance(scoring, str)
        self.name: str = scoring if is_named else getattr(scoring, "__name__", "score").strip("<>")
        self._own: Callable[..., float] | None = None
        self.needs_model = False
        if is_named and scoring in standard:
            return
        self._own = _scorer(scoring, standard) if is_named else scoring
        if not callable(self._own):
            raise ValueError(f"scoring must be one of {standard} or a function, but is {scoring!r}")
        self.name = "score" if self.name in ("lambda", *standard) else self.name
        parameters = inspect.signature(self._own).parameters
        required = [p.name for p in parameters.values() if _is_required(p)]
        self.needs_model = len(required) == 3
        self._takes_weights = "sample_weight" in parameters
        second = [*parameters, "", ""][1]
        self._takes_probabilities = has_probabilities and ("prob" in second or "score" in second)

    def __call__(self, predicted: Predicted, model: Any, X: Any = None) -> dict[str, float]:
        """`X` takes the place of the sample's, for a scorer that calls the model."""
        sample = self._sample
        weights = np.ones(len(predicted.rows))
        if sample.weights is not None:
            predicted = predicted.part(sample.weights[predicted.rows] > 0)
            weights = sample.weights[predicted.rows]
        if not len(weights):
            raise ValueError("a fold holds out no row of positive weight")
        scores = self._standard(predicted, weights)
        if self._own is not None:
            scores[self.name] = self._own_score(
                self._own, predicted, model, sample.X if X is None else X
            )
        return scores

    def is_loss(self, example: Predicted, score: float) -> bool:
        """Whether less is better. A metric shows that by what it gives perfect predictions."""
        if self._own is None:
            return self.name in metrics.LOSSES
        if self.needs_model:
            return False
        return self(self._perfect(example.rows), None)[self.name] < score

    def _perfect(self, rows: NDArray[Any]) -> Predicted:
        y, classes = self._sample.y[rows], self._sample.classes
        if classes is None or not self._has_probabilities:
            return Predicted(rows, y)
        return Predicted(rows, y, (y[:, None] == np.arange(len(classes))).astype(np.float64))

    def _standard(self, predicted: Predicted, weights: Floats) -> dict[str, float]:
        y, classes = self._sample.y[predicted.rows], self._sample.classes
        if classes is None:
            return metrics.of_numbers(y, predicted.values, weights)
        scores = metrics.of_labels(y, predicted.values, weights, len(classes))
        if predicted.probabilities is None:
            return scores
        return metrics.of_probabilities(y, predicted.probabilities, weights) | scores

    def _own_score(
        self, own: Callable[..., float], predicted: Predicted, model: Any, X: Any
    ) -> float:
        sample, (rows, values, shares) = self._sample, predicted
        weights = sample.weights if self._takes_weights else None
        extra = {} if weights is None else {"sample_weight": weights[rows]}
        y = sample.labelled(sample.y[rows])
        if self.needs_model:
            return float(own(model, take_rows(X, rows), y, **extra))
        if self._takes_probabilities and shares is not None:
            return float(own(y, shares[:, 1] if shares.shape[1] == 2 else shares, **extra))
        return float(own(y, sample.labelled(values), **extra))


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL


def _scorer(name: str, standard: list[str]) -> Any:
    wanted = f"scoring must be one of {standard} or a function"
    if find_spec("sklearn") is None:
        raise ValueError(f"{wanted}, but is {name!r}; scikit-learn's names need it installed")
    from sklearn.metrics import get_scorer

    try:
        return get_scorer(name)
    except ValueError:
        raise ValueError(f"{wanted}, or name a scorer of scikit-learn's, but is {name!r}") from None
