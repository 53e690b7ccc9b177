"""What goes into a fit, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._schema import Blocks, Schema
from ._targets import Floats

Classes = list[NDArray[Any]]
"""The labels of each target, in order. It is empty for numbers."""


@dataclass(frozen=True)
class Fitted:
    """All that a fit makes. An estimator gets it in one assignment, or not at all."""

    model: _native.Model
    schema: Schema
    labels: Classes
    n_targets: int
    params: dict[str, Any]
    """The parameters as they were in the fit."""
    results: dict[str, Any]
    is_hard: bool = field(init=False)
    _derived: dict[str, Any] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_hard", self.params.get("voting") == "hard")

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


@dataclass
class Training:
    """The user's data, read and checked."""

    schema: Schema
    blocks: Blocks
    y: NDArray[Any]
    """Numbers, or places in `labels`; a column for each target if they are several."""
    labels: Classes
    weights: Floats | None
    given: tuple[Any, Any]
    """X and y as the user gave them, or stand-ins that a splitter can use."""
    groups: NDArray[np.uint32] | None = None
    """A number for each row. Rows with the same one are held out together."""
    sorted: tuple[_native.Sorted, NDArray[np.uint32]] | None = None
    """A larger table that is sorted already, and the places of these rows in it."""
    share: _native.Share | None = None
    """On a cluster, the rows' codes. The blocks then give only the shape."""

    @property
    def n_rows(self) -> int:
        """The rows that count: a row of weight zero is as if it were not there."""
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Arrays that come over a network may not be aligned, as the native code needs."""

        def aligned(item: Any) -> Any:
            return np.require(item, None, "A") if isinstance(item, np.ndarray) else item

        vars(self).update({name: aligned(item) for name, item in state.items()})
        self.blocks = [*map(aligned, self.blocks)]

    def counted_rows(self) -> NDArray[np.uint32]:
        rows = np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)
        return rows.astype(np.uint32)

    @property
    def n_targets(self) -> int:
        return 1 if self.y.ndim == 1 else int(self.y.shape[1])

    def native(self) -> dict[str, Any]:
        return {
            "blocks": self.blocks,
            "n_levels": self.schema.n_levels(),
            "y": self._native_y(),
            "weights": self.weights,
            "sorted": self.sorted,
            "share": self.share,
        }

    def _native_y(self) -> Any:
        if self.n_targets == 1:
            return (self.y, len(self.labels[0])) if self.labels else self.y
        if not self.labels:
            return self.y, self.n_targets
        ends = np.cumsum([0, *map(len, self.labels)])
        indicators = np.zeros((len(self.y), ends[-1]))
        np.put_along_axis(indicators, self.y + ends[:-1], 1, axis=1)
        return indicators, self.n_targets

    def take(self, rows: NDArray[Any]) -> Self:
        """A copy of some rows."""
        y = self.y[rows]
        return replace(
            self,
            blocks=[block[rows] for block in self.blocks],
            y=y,
            weights=None if self.weights is None else self.weights[rows],
            given=(np.empty((len(rows), 0)), y),
            groups=None if self.groups is None else self.groups[rows],
            sorted=self.sorted and (self.sorted[0], self.sorted[1][rows]),
        )

    def fitted(
        self, model: _native.Model, params: dict[str, Any], results: dict[str, Any]
    ) -> Fitted:
        return Fitted(model, self.schema, self.labels, self.n_targets, params, results)
