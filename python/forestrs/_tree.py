"""What the two single-tree estimators share."""

from typing import Any, Literal
from weakref import WeakKeyDictionary

from . import _native
from ._base import Estimator, Fitted, Training
from ._groups import TreeShape, draw_seed
from ._params import one_of, param
from ._progress import progress
from ._structure import Integers, Tree

# Programs read `tree_.feature[node]` in loops, so the arrays last as long as their model.
_structures: WeakKeyDictionary[_native.Model, Tree] = WeakKeyDictionary()


class Grower(TreeShape, Estimator):
    """An estimator whose trees are grown to reduce an impurity."""

    def _tree_options(self, training: Training, seed: int) -> dict[str, Any]:
        params = self.get_params()
        return {
            **self._shape_options(training.n_rows, len(training.schema.fields)),
            "criterion": params["criterion"],
            "max_bins": params.get("max_bins"),
            "random_thresholds": self._splitter() == "random",
            "seed": seed,
        }

    def _splitter(self) -> str:
        return "best"


class SingleTree(Grower):
    splitter: Literal["best", "random"] = param(
        default="best",
        allowed=one_of("best", "random"),
        doc="'best' tries every threshold of a feature; 'random' tries one.",
    )

    def _splitter(self) -> str:
        return self.splitter

    def _fit(self, training: Training) -> Fitted:
        options = self._tree_options(training, draw_seed(self.random_state))
        with progress(self.verbose, type(self).__name__, training.n_rows, "row") as watch:
            model = _native.fit_tree(training.native(), options, self.n_jobs, watch)
        results = {"max_features_": options["max_features"]}
        return Fitted(model, training.schema, training.classes, self.get_params(), results)

    @property
    def tree_(self) -> Tree:
        """The nodes, as arrays."""
        model = self._fitted.model
        if model not in _structures:
            _structures[model] = Tree(**model.structure(), n_features=self.n_features_in_)
        return _structures[model]

    @property
    def max_features_(self) -> int:
        """How many features were drawn for each node."""
        return int(self._fitted.results["max_features_"])

    def get_depth(self) -> int:
        """The splits on the longest path."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Integers:
        """The node in `tree_` at which each row ends."""
        return self._fitted.model.apply(self._encode(X), self.n_jobs)[:, 0]
