"""The state of a fitted estimator: its trees, schema, class labels and other results."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._input.schema import Schema
from forestrs._input.targets import Floats
from forestrs._input.training import Classes, TrainingData


@dataclass(frozen=True)
class FitResults:
    """What a fit records besides its trees. Each family of estimators adds fields in a subclass.

    The field names are keys in model files, so they must not change. A field is None if the fit did
    not record it, and all are None in a model that was saved from Rust.
    """

    seed: int | None = None
    max_features_: int | None = None

    def recorded(self) -> dict[str, Any]:
        """The fields that are not None, which are the ones to save."""
        return {name: value for name, value in vars(self).items() if value is not None}


def required[T](value: T | None, name: str, needs: str = "a fit in Python") -> T:
    """Return a fitted attribute that only some fits record, or raise AttributeError if it is
    None."""
    if value is None:
        raise AttributeError(f"{name} exists only after {needs}")
    return value


@dataclass(frozen=True)
class Fitted[Results: FitResults = Any]:
    """Everything that a fit produces. An estimator stores it in one assignment, so a failed fit
    leaves no partial state."""

    model: _native.Model
    schema: Schema
    labels: Classes
    n_targets: int
    params: dict[str, Any]
    """The parameters as they were in the fit."""
    results: Results
    _cache: dict[str, Any] = field(init=False, default_factory=dict)

    @classmethod
    def of(
        cls, data: TrainingData, model: _native.Model, params: dict[str, Any], results: Results
    ) -> Self:
        return cls(model, data.schema, data.labels, data.n_targets, params, results)

    def cached[T](self, name: str, make: Callable[[], T]) -> T:
        """The result of `make`, computed on first use and kept under `name`. It is never saved."""
        if name not in self._cache:
            self._cache[name] = make()
        return cast(T, self._cache[name])

    def split_by_target(self, outputs: Floats) -> list[Floats]:
        """Split a classifier's outputs into one array of probabilities for each target."""
        return np.split(outputs, np.cumsum([len(each) for each in self.labels[:-1]], dtype=int), -1)

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        """Turn the model's outputs into numbers or the most probable labels. Several targets get a
        column each."""
        if self.n_targets == 1:
            return self.labels[0].take(outputs.argmax(1)) if self.labels else outputs[:, 0]
        if not self.labels:
            return outputs
        pairs = zip(self.labels, self.split_by_target(outputs), strict=True)
        return stack_columns([labels[probabilities.argmax(1)] for labels, probabilities in pairs])


def stack_columns(columns: list[NDArray[Any]]) -> NDArray[Any]:
    """Stack vectors as columns. If their kinds of dtype differ, the result holds objects, so that
    no value is converted."""
    are_alike = len({column.dtype.kind for column in columns}) == 1
    return np.stack(columns, axis=1, dtype=None if are_alike else object)
