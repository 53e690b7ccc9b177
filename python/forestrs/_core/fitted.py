"""What a fit makes."""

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
    """What a fit found besides its trees. Each family of estimators adds to it.

    A field's name is its key in a model file. It is None if the fit did not record it, and a model
    that Rust saved has none of them.
    """

    seed: int | None = None
    max_features_: int | None = None

    def recorded(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def required[T](value: T | None, name: str, needs: str = "a fit in Python") -> T:
    """The value of a fitted attribute that only some fits have."""
    if value is None:
        raise AttributeError(f"{name} exists only after {needs}")
    return value


@dataclass(frozen=True)
class Fitted[Results: FitResults = Any]:
    """All that a fit makes. An estimator gets it in one assignment, or not at all."""

    model: _native.Model
    schema: Schema
    labels: Classes
    n_targets: int
    params: dict[str, Any]
    """The parameters as they were in the fit."""
    results: Results
    _derived: dict[str, Any] = field(init=False, default_factory=dict)

    @classmethod
    def of(
        cls, data: TrainingData, model: _native.Model, params: dict[str, Any], results: Results
    ) -> Self:
        return cls(model, data.schema, data.labels, data.n_targets, params, results)

    def derive[T](self, name: str, make: Callable[[], T]) -> T:
        """Something that is worked out from the model on first use, and is not saved."""
        if name not in self._derived:
            self._derived[name] = make()
        return cast(T, self._derived[name])

    def by_target(self, outputs: Floats) -> list[Floats]:
        """A classifier's probabilities, apart for each target."""
        return np.split(outputs, np.cumsum([len(each) for each in self.labels[:-1]], dtype=int), -1)

    def predictions(self, outputs: Floats) -> NDArray[Any]:
        """Numbers or the most probable labels, with a column for each of several targets."""
        if self.n_targets == 1:
            return self.labels[0].take(outputs.argmax(1)) if self.labels else outputs[:, 0]
        if not self.labels:
            return outputs
        pairs = zip(self.labels, self.by_target(outputs), strict=True)
        return side_by_side([labels[shares.argmax(1)] for labels, shares in pairs])


def side_by_side(columns: list[NDArray[Any]]) -> NDArray[Any]:
    """Columns of different kinds become objects, so that each keeps its values."""
    are_alike = len({column.dtype.kind for column in columns}) == 1
    return np.stack(columns, axis=1, dtype=None if are_alike else object)
