"""A fitted tree as arrays, in scikit-learn's layout."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._core.fitted import Fitted
from forestrs._input.frames import read_frame
from forestrs._input.schema import Schema
from forestrs._input.targets import Floats

Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """Arrays with an item for each node, in preorder. A leaf has -1 for its children, and -2 for
    its feature and threshold."""

    children_left: Integers
    children_right: Integers
    feature: Integers
    threshold: Floats
    """A row goes left if its value is at most this. It is -2 for a categorical split."""
    missing_go_to_left: NDArray[np.uint8]
    listed_levels: dict[int, list[int]]
    """For each categorical split, the levels that go the opposite way from missing values, as
    indices into the column's levels in `schema_`."""
    n_node_samples: Integers
    weighted_n_node_samples: Floats
    impurity: Floats
    value: Floats
    """The predicted number or the class probabilities, with shape (nodes, targets, classes). The
    last axis has length 1 for regression, and is padded with zeros for a target with fewer
    classes."""
    max_depth: int
    n_features: int
    n_classes: NDArray[np.intp]
    _model: _native.Model
    _schema: Schema

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        fields = fitted.model.structure()
        # `member(0)` makes a separate model object. The cache of these arrays is weakly keyed by
        # `fitted.model`, and a reference to that from here would keep the entry alive for ever.
        fields.update(_model=fitted.model.member(0), _schema=fitted.schema)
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

    def apply(self, X: Any) -> Integers:
        """The index of the leaf that each row reaches."""
        return self._model.apply(self._schema.encode(read_frame(X), "the tree"), None)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A SciPy matrix of the nodes that each row visits."""
        return self.paths_to(self.apply(X))

    def compute_feature_importances(self, normalize: bool = True) -> Floats:
        """Each feature's total decrease in impurity. The values sum to 1 with `normalize`, and are
        otherwise divided by the total weight."""
        if normalize:
            return self._model.importances(None)
        losses = self.impurity * self.weighted_n_node_samples
        splits = self.feature >= 0
        gains = losses - losses[self.children_left] - losses[self.children_right]
        totals = np.bincount(self.feature[splits], gains[splits], self.n_features)
        return np.asarray(totals / self.weighted_n_node_samples[0])

    def paths_to(self, nodes: Integers) -> Any:
        """A SciPy matrix with a row for each of `nodes`, marking that node and its ancestors."""
        from scipy.sparse import csr_matrix

        parents = np.zeros(self.node_count, np.int64)
        splits = np.flatnonzero(self.feature >= 0)
        parents[self.children_left[splits]] = parents[self.children_right[splits]] = splits
        shape = (len(nodes), self.node_count)
        rows = np.arange(len(nodes))
        visits = [(rows, nodes)]
        while (below_root := nodes > 0).any():
            rows, nodes = rows[below_root], parents[nodes[below_root]]
            visits.append((rows, nodes))
        rows, nodes = np.concatenate(visits, axis=1)
        return csr_matrix((np.ones_like(nodes), (rows, nodes)), shape)

    @property
    def node_count(self) -> int:
        return len(self.feature)

    capacity = node_count

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def n_outputs(self) -> int:
        return int(self.value.shape[1])
