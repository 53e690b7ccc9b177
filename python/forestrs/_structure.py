"""A fitted tree as arrays, in scikit-learn's layout."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ._fitted import Fitted
from ._targets import Floats

Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """Arrays with an item for each node, in preorder. A leaf has -1 for its children, and -2 for
    its feature and threshold."""

    children_left: Integers
    children_right: Integers
    feature: Integers
    threshold: Floats
    """A row goes left if its value is at most this. It is -2 for a split on levels."""
    missing_go_to_left: NDArray[np.uint8]
    listed_levels: dict[int, list[int]]
    """For each split on levels, the places in `schema_` of those that do not go with the gaps."""
    n_node_samples: Integers
    weighted_n_node_samples: Floats
    impurity: Floats
    value: Floats
    """The mean or the class shares, with shape (nodes, targets, 1 or the most classes)."""
    max_depth: int
    n_features: int
    n_classes: NDArray[np.intp]

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        fields = fitted.model.structure()
        flat = fields.pop("value").reshape(len(fields["feature"]), -1)
        n_classes = np.array([*map(len, fitted.labels)] or [1] * fitted.n_targets, np.intp)
        value = flat[:, None]
        if fitted.n_targets > 1:
            value = np.zeros((len(flat), fitted.n_targets, n_classes.max()))
            value[:, np.arange(n_classes.max()) < n_classes[:, None]] = flat
        return cls(**fields, value=value, n_features=len(fitted.schema.fields), n_classes=n_classes)

    def __post_init__(self) -> None:
        for array in vars(self).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def paths_to(self, nodes: Integers) -> Any:
        """A SciPy matrix with a row for each of `nodes`, which marks it and its ancestors."""
        from scipy.sparse import csr_matrix

        parents, splits = np.zeros(self.node_count, np.int64), np.flatnonzero(self.feature >= 0)
        parents[self.children_left[splits]] = parents[self.children_right[splits]] = splits
        shape, rows = (len(nodes), self.node_count), np.arange(len(nodes))
        visits = [(rows, nodes)]
        while (below_root := nodes > 0).any():
            rows, nodes = rows[below_root], parents[nodes[below_root]]
            visits.append((rows, nodes))
        rows, nodes = np.concatenate(visits, axis=1)
        return csr_matrix((np.ones_like(nodes), (rows, nodes)), shape)

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def n_outputs(self) -> int:
        return int(self.value.shape[1])
