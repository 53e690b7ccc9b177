"""The rows of one fit, read and checked, in the form that the native code takes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._input.groups import HASHED_GROUPS
from forestrs._input.schema import Blocks, Schema
from forestrs._input.targets import Floats

Classes = list[NDArray[Any]]
"""Each target's sorted class labels. The list is empty for regression."""


@dataclass
class TrainingData:
    """The user's data, read and checked."""

    schema: Schema
    blocks: Blocks
    y: NDArray[Any]
    """Numbers, or indices into `labels`. Several targets have a column each."""
    labels: Classes
    weights: Floats | None
    given: tuple[Any, Any]
    """X and y as the user gave them, or stand-ins that a cross-validation splitter can use."""
    groups: NDArray[np.uint32] | None = None
    """Each row's group. The rows of a group are held out together."""
    sorted: tuple[_native.Sorted, NDArray[np.uint32]] | None = None
    """A presorted table that contains these rows, and their indices in it. Folds share one."""
    worker_table: _native.WorkerTable | None = None
    """On a cluster, this worker's binned rows. `blocks` then gives only their shape."""
    offset: Floats | None = None
    """For a booster: what is added to each row's raw scores."""

    @property
    def n_rows(self) -> int:
        """The number of rows of positive weight. A fit ignores the others."""
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Realign the arrays. The native code needs that, and a network buffer may not be
        aligned."""

        def aligned(item: Any) -> Any:
            return np.require(item, None, "A") if isinstance(item, np.ndarray) else item

        vars(self).update({name: aligned(item) for name, item in state.items()})
        self.blocks = [*map(aligned, self.blocks)]

    def counted_rows(self) -> NDArray[np.uint32]:
        """The indices of the rows of positive weight."""
        rows = np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)
        return rows.astype(np.uint32)

    @property
    def n_targets(self) -> int:
        return 1 if self.y.ndim == 1 else int(self.y.shape[1])

    def native(self) -> dict[str, Any]:
        """The `data` argument of the native functions."""
        return {
            "blocks": self.blocks,
            "n_levels": self.schema.n_levels(),
            "y": self._native_y(),
            "weights": self.weights,
            "sorted": self.sorted,
            "worker_table": self.worker_table,
            "offset": None if self.offset is None else self.offset.ravel(),
            "groups": self._native_groups(),
            "feature_names": [
                str(name).encode(errors="replace").decode() for name in self.schema.names or ()
            ],
            "date_features": self.schema.date_columns,
        }

    def _native_groups(self) -> tuple[NDArray[np.uint32], int] | None:
        """Each row's group, and the number of groups."""
        if self.groups is None:
            return None
        return self.groups, HASHED_GROUPS if self.worker_table else int(self.groups.max()) + 1

    def _native_y(self) -> Any:
        """The targets as the native code takes them. Several class targets are one-hot encoded."""
        if self.n_targets == 1:
            return (self.y, len(self.labels[0])) if self.labels else self.y
        if not self.labels:
            return self.y, self.n_targets
        offsets = np.cumsum([0, *map(len, self.labels)])
        indicators = np.zeros((len(self.y), offsets[-1]))
        np.put_along_axis(indicators, self.y + offsets[:-1], 1, axis=1)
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
