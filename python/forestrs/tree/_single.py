"""The base class of the decision tree regressor and classifier."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from io import StringIO
from typing import Any, Literal, Self, cast
from weakref import WeakKeyDictionary

import numpy as np

from forestrs import _native
from forestrs._core.fitted import FitResults, Fitted, required
from forestrs._core.params import check, integer, is_auto, number, one_of, param
from forestrs._core.progress import progress
from forestrs._core.shared_params import FOLDS, draw_seed
from forestrs._core.table import Table
from forestrs._input.folds import Rows, read_folds
from forestrs._input.scalars import is_integer
from forestrs._input.targets import Floats
from forestrs._input.training import TrainingData
from forestrs.tree._cart import Cart, Thresholds
from forestrs.tree._outline import MAX_LEAVES_DRAWN, Outliner, depth_for
from forestrs.tree._structure import Integers, Tree

# A column is suspected of being an ID if it has more levels than this, and also more than one level
# for every `_ID_ROWS_PER_LEVEL` rows.
_ID_MIN_LEVELS = 100
_ID_ROWS_PER_LEVEL = 3

# Programs read `tree_.feature[node]` in loops, so each model's arrays are cached while it lives.
_structures: WeakKeyDictionary[_native.Model, Tree] = WeakKeyDictionary()


@dataclass(frozen=True)
class TreeResults(FitResults):
    ccp_alpha_: float | None = None
    pruning_table_: Floats | None = None


class SingleTree(Cart):
    ccp_alpha: float | Literal["cv"] = param(
        default=0.0,
        allowed=number(0) | one_of("cv"),
        doc="The penalty per leaf in cost-complexity pruning. 0 prunes nothing, and 'cv' chooses "
        "it by cross-validation.",
    )
    cv: Any = param(
        default=10,
        allowed=FOLDS,
        doc="For ccp_alpha='cv': a number of folds, a splitter, or (train, test) index pairs.",
    )
    cv_rule: Literal["min", "1se"] = param(
        default="min",
        allowed=one_of("min", "1se"),
        doc="For ccp_alpha='cv': 'min' keeps the subtree with the lowest held-out loss, and "
        "'1se' the smallest one within a standard error of that loss.",
    )
    splitter: Literal["best", "random"] = param(
        default="best",
        allowed=one_of("best", "random"),
        doc="'best' tries every threshold of a feature; 'random' tries one.",
    )

    _results_class = TreeResults

    @classmethod
    def _members(cls, ensemble: Fitted, params: dict[str, Any]) -> list[Self]:
        """An ensemble's trees, each as a fitted estimator."""
        results = TreeResults(
            max_features_=ensemble.results.max_features_, ccp_alpha_=params["ccp_alpha"]
        )
        models = map(ensemble.model.member, range(len(ensemble.model)))
        return [
            cls._from_fit(replace(ensemble, model=model, params=params, results=results))
            for model in models
        ]

    @property
    def _results(self) -> TreeResults:
        return cast(TreeResults, self._fitted.results)

    def _thresholds(self) -> Thresholds:
        return "random" if self.splitter == "random" else None

    def _fit(self, training: TrainingData) -> Fitted:
        seed = draw_seed(self.random_state)
        params = self._tree_params(training, seed)
        alpha = params["ccp_alpha"]
        table = None
        with progress(self.verbose, type(self).__name__, "row") as watch:
            if alpha == "cv":
                pruned = _native.fit_pruned_tree(
                    training.native(),
                    params | {"ccp_alpha": 0.0},
                    self._folds(training, seed),
                    self.cv_rule,
                    self.n_jobs,
                    watch,
                )
                model, alpha, table = pruned.model, pruned.alpha, pruned.table
            else:
                model = _native.fit_tree(training.native(), params, self.n_jobs, watch)
        results = TreeResults(seed, params["max_features"], alpha, table)
        return Fitted.of(training, model, self._declared_params(), results)

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> TrainingData:
        training = super()._read(X, y, sample_weight, groups)
        max_levels = max(_ID_MIN_LEVELS, training.n_rows // _ID_ROWS_PER_LEVEL)
        schema = training.schema
        counts = zip(schema.labels(), schema.n_levels(), strict=True)
        if is_auto(self.categorical_features) and (
            names := [name for name, count in counts if count and count > max_levels]
        ):
            warnings.warn(
                f"the columns {names[:10]} have a level for every few rows, which one tree learns "
                "by heart. Drop them, use a forest, or name them in categorical_features",
                stacklevel=3,
            )
        return training

    def _folds(
        self, training: TrainingData, seed: int
    ) -> list[tuple[Rows, Rows]] | tuple[int, int]:
        """Each fold's (train, test) rows, or (number of folds, seed) for the native code to
        split."""
        if not is_integer(self.cv):
            return read_folds(self.cv, *training.given, len(training.y), training.groups)
        # Without a seed, a tree with default settings is the same in every run. A fixed seed for
        # the folds keeps it so.
        return self.cv, 0 if self.random_state is None else seed

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Table:
        """Grow an unpruned tree, and return the ascending `ccp_alphas` at which it shrinks, with
        the `impurities` and `n_leaves` of the subtrees. This estimator is not changed."""
        grown = self.__sklearn_clone__().set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, n_leaves, losses = grown._fitted.model.pruning_path(self._prune_on())[::-1].T
        return Table(ccp_alphas=alphas, impurities=losses, n_leaves=n_leaves.astype(np.int64))

    def prune(self, *, ccp_alpha: float | None = None, n_leaves: int | None = None) -> Self:
        """A new estimator with the best subtree for `ccp_alpha`, or with the smallest subtree in
        the pruning sequence that has at least `n_leaves` leaves."""
        fitted = self._fitted
        prune_on = self._prune_on()
        if (ccp_alpha is None) == (n_leaves is None):
            raise ValueError("give either ccp_alpha or n_leaves")
        if n_leaves is not None:
            check("n_leaves", n_leaves, integer(1))
            path = fitted.model.pruning_path(prune_on)
            # The path's rows are (alpha, leaves, loss), from the smallest subtree to the largest.
            ccp_alpha = next(iter(path[path[:, 1] >= n_leaves, 0]), None)
        else:
            check("ccp_alpha", ccp_alpha, number(0))
        model = fitted.model if ccp_alpha is None else fitted.model.prune([ccp_alpha], prune_on)[0]
        alpha = float(max(ccp_alpha or 0.0, self.ccp_alpha_))
        params = fitted.params | {"ccp_alpha": alpha}
        if fitted.labels:
            params["prune_on"] = prune_on
        results = replace(self._results, ccp_alpha_=alpha)
        return self._with_fit(replace(fitted, model=model, params=params, results=results))

    @property
    def ccp_alpha_(self) -> float:
        """The alpha at which the tree was pruned."""
        return float(self._results.ccp_alpha_ or 0.0)

    @property
    def pruning_table_(self) -> Table:
        """Each subtree's `alpha`, `n_leaves`, `train_loss`, `cv_loss` and `cv_se`."""
        table = required(
            self._results.pruning_table_, "pruning_table_", "a fit with ccp_alpha='cv'"
        )
        alpha, leaves, train, held_out, error = table.T.copy()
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
        return required(self._results.max_features_, "max_features_")

    def get_depth(self) -> int:
        """The number of splits on the longest path from the root to a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Integers:
        """The index in `tree_` of the leaf that each row reaches."""
        return self._fitted.model.apply(self._encode(X), self.n_jobs)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A SciPy matrix of the nodes that each row visits, with shape (rows, nodes)."""
        return self.tree_.paths_to(self.apply(X))

    def _outline(
        self,
        feature_names: Sequence[object] | None = None,
        class_names: Sequence[object] | None = None,
        decimals: int | None = None,
    ) -> Outliner:
        fitted = self._fitted
        if fitted.n_targets > 1:
            raise ValueError("only a tree of one target can be shown; read tree_ for the others")
        classes = fitted.labels[0] if fitted.labels else None
        return Outliner(self.tree_, fitted.schema, classes, feature_names, class_names, decimals)

    def _repr_svg_(self) -> str | None:
        """A notebook shows a fitted tree as a picture, if matplotlib is there to draw it."""
        if getattr(self, "n_outputs_", 0) != 1 or find_spec("matplotlib") is None:
            return None
        from matplotlib.figure import Figure

        from forestrs.tree._drawing import Layout

        outline = self._outline()
        image = StringIO()
        layout = Layout(outline.items(depth_for(self.tree_, MAX_LEAVES_DRAWN)), outline.classes)
        figure = Figure(layout.inches)
        layout.draw(figure.add_axes((0, 0, 1, 1)))
        figure.savefig(image, format="svg")
        return image.getvalue()


def as_single_tree(tree: object) -> SingleTree:
    """Check that `tree` is a single decision tree, or a search whose best estimator is one."""
    tree = getattr(tree, "best_estimator_", tree)
    if not isinstance(tree, SingleTree):
        raise TypeError(
            f"expected a forestrs decision tree, not {type(tree).__name__}; "
            "for a tree of an ensemble, pass one of its estimators_"
        )
    return tree
