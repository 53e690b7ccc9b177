"""What the two single-tree estimators share."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from io import StringIO
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary

import numpy as np

from . import _native
from ._base import Estimator
from ._fitted import Fitted, Training
from ._folds import read_folds
from ._groups import Monotonic, Pruning, TreeShape, draw_seed
from ._holdouts import cross_validation_folds
from ._outline import Outliner, depth_for
from ._params import check, integer, is_auto, is_integer, number, one_of, param
from ._progress import progress
from ._structure import Integers, Tree
from ._table import Table

MOST_LEAVES_DRAWN = 32
_MANY_LEVELS = 100
_FOR_ONE_TARGET = {"criterion": "misclassification", "prune_on": "error", "voting": "hard"}

# Programs read `tree_.feature[node]` in loops, so the arrays last as long as their model.
_structures: WeakKeyDictionary[_native.Model, Tree] = WeakKeyDictionary()


class Grower(TreeShape, Monotonic, Estimator):
    """An estimator whose trees are grown to reduce an impurity."""

    def _tree_options(self, training: Training, seed: int) -> dict[str, Any]:
        params = self._own_params()
        for name, value in _FOR_ONE_TARGET.items():
            if training.n_targets > 1 and params.get(name) == value:
                raise ValueError(f"{name}={value!r} takes one target, and y has several")
        return {
            **self._shape_options(training.n_rows, len(training.schema.fields)),
            "criterion": params["criterion"],
            "max_bins": params.get("max_bins"),
            "count_repeats": bool(params.get("bootstrap") and params["count_repeats"]),
            "random_thresholds": self._splitter() == "random",
            "shuffle_levels": bool(params.get("shuffle_levels")),
            "ccp_alpha": 0.0 if params["ccp_alpha"] == "cv" else params["ccp_alpha"],
            "prune_on_error": self._prunes_on_error(),
            "monotonic": self._directions(training.schema),
            "seed": seed,
        }

    def _splitter(self) -> str:
        return "best"

    def _takes_several_targets(self) -> bool:
        return True

    def _prunes_on_error(self) -> bool:
        return getattr(self, "prune_on", None) == "error"


class SingleTree(Pruning, Grower):
    splitter: Literal["best", "random"] = param(
        default="best",
        allowed=one_of("best", "random"),
        doc="'best' tries every threshold of a feature; 'random' tries one.",
    )

    @classmethod
    def _members(cls, ensemble: Fitted, params: dict[str, Any]) -> list[Self]:
        """An ensemble's trees, each as a fitted estimator."""
        results = {
            "max_features_": ensemble.results["max_features_"],
            "ccp_alpha_": params["ccp_alpha"],
        }
        models = map(ensemble.model.member, range(len(ensemble.model)))
        return [
            cls._from_fit(replace(ensemble, model=m, params=params, results=results))
            for m in models
        ]

    def _splitter(self) -> str:
        return self.splitter

    def _fit(self, training: Training) -> Fitted:
        options = self._tree_options(training, draw_seed(self.random_state))
        results = {
            "seed": options["seed"],
            "max_features_": options["max_features"],
            "ccp_alpha_": self.ccp_alpha,
        }
        folds = self._folds(training, options["seed"]) if self.ccp_alpha == "cv" else []
        n_rows = training.n_rows + sum(len(train) for train, _ in folds)
        with progress(self.verbose, type(self).__name__, n_rows, "row") as watch:
            if self.ccp_alpha != "cv":
                model = _native.fit_tree(training.native(), options, self.n_jobs, watch)
            else:
                model, chosen, rows = _native.fit_pruned_tree(
                    training.native(), options, folds, self.cv_rule == "1se", self.n_jobs, watch
                )
                results |= {"ccp_alpha_": rows[chosen, 0], "pruning_table_": rows}
        return training.fitted(model, self._own_params(), results)

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Training:
        training = super()._read(X, y, sample_weight, groups)
        most, schema = max(_MANY_LEVELS, training.n_rows // 3), training.schema
        counts = zip(schema.labels(), schema.n_levels(), strict=True)
        if is_auto(self.categorical_features) and (
            names := [name for name, count in counts if count and count > most]
        ):
            warnings.warn(
                f"the columns {names[:10]} have a level for every few rows, which one tree learns "
                "by heart. Drop them, use a forest, or name them in categorical_features",
                stacklevel=3,
            )
        return training

    def _folds(self, training: Training, seed: int) -> list[tuple[Any, Any]]:
        if not is_integer(self.cv):
            return read_folds(self.cv, *training.given, len(training.y), training.groups)
        # An unseeded tree is otherwise the same in every run, so its folds are too.
        seed = 0 if self.random_state is None else seed
        return cross_validation_folds(training, self.cv, seed, self.n_jobs)

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Table:
        """Grow an unpruned tree, and return the `ccp_alphas` at which it shrinks, from zero up,
        with the `impurities` and `n_leaves` of the subtrees. This estimator stays as it is."""
        grown = self.__sklearn_clone__().set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, n_leaves, losses = grown._fitted.model.pruning_path(self._prunes_on_error())[::-1].T
        return Table(ccp_alphas=alphas, impurities=losses, n_leaves=n_leaves.astype(np.int64))

    def prune(self, *, ccp_alpha: float | None = None, n_leaves: int | None = None) -> Self:
        """A new estimator with the best subtree for `ccp_alpha`, or with the smallest subtree in
        the pruning sequence that has at least `n_leaves` leaves."""
        fitted, on_error = self._fitted, self._prunes_on_error()
        if (ccp_alpha is None) == (n_leaves is None):
            raise ValueError("give either ccp_alpha or n_leaves")
        if n_leaves is not None:
            check("n_leaves", n_leaves, integer(1))
            path = fitted.model.pruning_path(on_error)
            ccp_alpha = next(iter(path[path[:, 1] >= n_leaves, 0]), None)
        else:
            check("ccp_alpha", ccp_alpha, number(0))
        model = fitted.model if ccp_alpha is None else fitted.model.prune([ccp_alpha], on_error)[0]
        alpha = float(max(ccp_alpha or 0.0, self.ccp_alpha_))
        params = fitted.params | {"ccp_alpha": alpha} | ({"prune_on": "error"} if on_error else {})
        results = fitted.results | {"ccp_alpha_": alpha}
        return self._with_fit(replace(fitted, model=model, params=params, results=results))

    @property
    def ccp_alpha_(self) -> float:
        """The alpha at which the tree was pruned."""
        return float(self._fitted.results["ccp_alpha_"])

    @property
    def pruning_table_(self) -> Table:
        """Each subtree's `alpha`, `n_leaves`, `train_loss`, `cv_loss` and `cv_se`."""
        alpha, leaves, train, held_out, error = self._result(
            "pruning_table_", "ccp_alpha='cv'"
        ).T.copy()
        n_leaves = leaves.astype(np.int64)
        return Table(
            alpha=alpha, n_leaves=n_leaves, train_loss=train, cv_loss=held_out, cv_se=error
        )

    @property
    def tree_(self) -> Tree:
        """The nodes, as arrays."""
        fitted = self._fitted
        if (model := fitted.model) not in _structures:
            _structures[model] = Tree.of(fitted)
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

    def decision_path(self, X: Any) -> Any:
        """A SciPy matrix of the nodes that each row visits, with shape (rows, nodes)."""
        return self.tree_.paths_to(self.apply(X))

    def _repr_svg_(self) -> str | None:
        """A notebook shows a fitted tree as a picture, if matplotlib is there to draw it."""
        if getattr(self, "n_outputs_", 0) != 1 or find_spec("matplotlib") is None:
            return None
        from matplotlib.figure import Figure

        from ._drawing import Layout

        outline, image = outliner(self), StringIO()
        layout = Layout(outline.items(depth_for(self.tree_, MOST_LEAVES_DRAWN)), outline.classes)
        figure = Figure(layout.inches)
        layout.draw(figure.add_axes((0, 0, 1, 1)))
        figure.savefig(image, format="svg")
        return image.getvalue()


def outliner(
    tree: object,
    feature_names: Sequence[object] | None = None,
    class_names: Sequence[object] | None = None,
    decimals: int | None = None,
) -> Outliner:
    tree = getattr(tree, "best_estimator_", tree)
    if not isinstance(tree, SingleTree):
        raise TypeError(
            f"expected a forestrs decision tree, not {type(tree).__name__}; "
            "for a tree of an ensemble, pass one of its estimators_"
        )
    fitted = tree._fitted
    if fitted.n_targets > 1:
        raise ValueError("only a tree of one target can be shown; read tree_ for the others")
    classes = fitted.labels[0] if fitted.labels else None
    return Outliner(tree.tree_, fitted.schema, classes, feature_names, class_names, decimals)
