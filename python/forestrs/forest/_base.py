"""The base class of bagged trees, random forests and extra trees."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._core import metrics
from forestrs._core.fitted import Fitted, required
from forestrs._core.params import FLAG, NONE, Allowed, Spec, integer, is_auto, number, param, shared
from forestrs._core.progress import progress
from forestrs._core.shared_params import WARM_START, draw_seed
from forestrs._core.tasks import labelled
from forestrs._input.scalars import is_integer
from forestrs._input.targets import Floats
from forestrs._input.training import TrainingData
from forestrs.forest import _intervals
from forestrs.forest._results import ForestResults, RowSampling
from forestrs.tree import DecisionTreeClassifier, DecisionTreeRegressor
from forestrs.tree._cart import Cart
from forestrs.tree._single import SingleTree
from forestrs.tree._structure import Integers

NEEDS_OOB = "a fit with oob_score=True"
# The default of `max_bins`. More bins place thresholds more exactly, but take longer to search.
DEFAULT_MAX_BINS = 256
# A fractional `max_samples` is refused if small weights would leave a tree fewer rows than this.
_MIN_DRAWS = 10
# Huge weights could give a number of draws that overflows the native code's integers.
_MAX_DRAWS = 2**62
# The parameters that may be "auto" in a random forest.
_AUTO_PARAMS = ("max_features", "min_samples_leaf", "max_samples", "shuffle_levels")

BOOTSTRAP = Spec(
    FLAG,
    "Whether each tree draws its rows with replacement. If so, a row's probability of "
    "being drawn is proportional to its weight.",
)
MAX_SAMPLES = Spec(
    NONE | number(0, _native.MAX_ROWS, ends="(]"),
    "How many rows each tree draws: a count, a fraction of the total weight, or None for "
    "as many as there are.",
)
MAX_BINS = Spec(
    NONE | integer(2),
    "The maximum number of thresholds that a large node tries for each feature. None tries all.",
)


class Plan(NamedTuple):
    """Everything that is decided before the first tree is grown."""

    params: dict[str, Any]
    """The fields of the native `ForestParams`."""
    results: ForestResults


class Forest(Cart):
    n_estimators: int = param(
        default=100,
        allowed=integer(1, _native.MAX_TREES),
        doc="The number of trees.",
        kw_only=False,
    )
    bootstrap: bool = shared(BOOTSTRAP, default=True)
    max_samples: int | float | None = shared(MAX_SAMPLES, default=None)
    count_repeats: bool = param(
        default=False,
        allowed=FLAG,
        doc="Whether min_samples_split counts a row as often as it was drawn, as R does.",
    )
    oob_score: Any = param(
        default=False,
        allowed=FLAG | Allowed("a function", callable),
        doc="Whether to score each row with the trees that did not see it. A function metric(y, "
        "predicted) replaces R² or accuracy as the score.",
    )
    ccp_alpha: float = param(
        default=0.0,
        allowed=number(0),
        doc="The penalty per leaf in cost-complexity pruning of each tree. 0 prunes nothing.",
    )
    warm_start: bool = shared(WARM_START, default=False)

    _results_class = ForestResults

    @property
    def _results(self) -> ForestResults:
        return cast(ForestResults, self._fitted.results)

    def _warm_start_fit(self) -> Fitted | None:
        return self._fitted if self.warm_start and self.__sklearn_is_fitted__() else None

    def _task_params(self) -> dict[str, Any]:
        """The native parameters that only a regressor or only a classifier has."""
        return {"voting": "soft", "balance": False, "keep_targets": False}

    def _fit(self, training: TrainingData) -> Fitted:
        earlier = self._warm_start_fit()
        plan = self._plan(training, earlier)
        if (
            earlier
            and self.n_estimators == len(earlier.model)
            and (not self.oob_score or earlier.results.oob_score_ is not None)
        ):
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, stacklevel=3)
        return self._grow(training, plan, earlier.model if earlier else None)

    def _forest_params(self, training: TrainingData, seed: int) -> dict[str, Any]:
        """The fields of the native `ForestParams`, with None for each "auto" setting."""
        tree = self._tree_params(training, seed)
        return self._task_params() | {
            "tree": tree | {"count_repeats": self.bootstrap and self.count_repeats},
            "n_trees": self.n_estimators,
            "bootstrap": self.bootstrap,
            "max_samples": None if is_auto(self.max_samples) else self._n_draws(training),
            "out_of_bag": bool(self.oob_score),
        }

    def _plan(self, training: TrainingData, earlier: Fitted[ForestResults] | None) -> Plan:
        """Draw the seed, resolve the "auto" settings, and check that a warm start is possible."""
        previous = earlier.results if earlier else ForestResults()
        seed = draw_seed(self.random_state) if previous.seed is None else previous.seed
        automatic = [
            name
            for name, value in self._declared_params().items()
            if name in _AUTO_PARAMS and is_auto(value)
        ]
        # A warm start keeps what the first fit chose.
        known = previous.chosen or {}
        if not known.keys() >= {*automatic}:
            known = {}
        estimator = self._shallow_copy({name: known[name] for name in automatic}) if known else self
        params = estimator._forest_params(training, seed)
        with progress(False, "", "") as watch:
            settings = _native.choose_forest_settings(training.native(), params, self.n_jobs, watch)
        chosen = {name: getattr(settings, name) for name in automatic}
        if "max_samples" in chosen:
            params["max_samples"] = chosen["max_samples"]
        params["tree"] |= {name: chosen[name] for name in chosen.keys() - {"max_samples"}}
        # The out-of-bag score reproduces the samples of the earlier trees, so a warm start must
        # sample from the same rows in the same way.
        draws = [self.bootstrap, params["max_samples"], _fingerprint(training)]
        if earlier and previous.draws != draws:
            draws = []
            if self.oob_score:
                raise ValueError(
                    "oob_score with warm_start needs the rows, weights, bootstrap and max_samples "
                    "of the earlier fits"
                )
        if earlier and params["keep_targets"] and not earlier.params["keep_targets"]:
            raise ValueError("keep_targets with warm_start needs it in the earlier fits too")
        results = ForestResults(
            seed=seed,
            max_features_=settings.max_features,
            min_samples_leaf_=settings.min_samples_leaf,
            max_samples_=params["max_samples"] or training.n_rows,
            chosen=chosen,
            draws=draws,
            n_rows=len(training.y),
            odds=None if training.weights is None else training.weights.copy(),
        )
        return Plan(params, results)

    def _grow(self, training: TrainingData, plan: Plan, start: _native.Model | None) -> Fitted:
        """Grow the planned trees that `start` lacks, and add any out-of-bag results."""
        with progress(self.verbose, type(self).__name__, "tree") as watch:
            model, out_of_bag = _native.fit_forest(
                training.native(), plan.params, start, self.n_jobs, watch
            )
        fitted = Fitted.of(training, model, self._declared_params(), plan.results)
        if out_of_bag is None:
            return fitted
        outputs = out_of_bag.predictions
        score = self._score_out_of_bag(training, fitted, outputs)
        results = replace(
            plan.results, oob_predictions=outputs, oob_curve_=out_of_bag.curve, oob_score_=score
        )
        if out_of_bag.squares is not None:
            results = _intervals.calibrate(results, training, outputs, *out_of_bag.squares)
        return replace(fitted, results=results)

    def _n_draws(self, training: TrainingData) -> int | None:
        """`max_samples` as a number of rows, or None for as many as have positive weight."""
        if self.max_samples is None or is_integer(self.max_samples):
            return None if self.max_samples is None else int(self.max_samples)
        weights = training.weights
        total = training.n_rows if weights is None else weights.sum()
        n_draws = max(1, int(min(self.max_samples * total, _MAX_DRAWS)))
        if weights is None:
            return n_draws
        if n_draws < min(_MIN_DRAWS, int(self.max_samples * training.n_rows)):
            raise ValueError(
                f"max_samples={self.max_samples} is a fraction of the total weight, {total:g}, so "
                f"each tree would draw {n_draws} rows; give a count, or scale sample_weight up"
            )
        return n_draws

    def _score_out_of_bag(self, training: TrainingData, fitted: Fitted, outputs: Floats) -> float:
        scored = ~np.isnan(outputs[:, 0])
        if not scored.all() and not self.warm_start:
            message = "Some inputs do not have OOB scores and are left out; raise n_estimators"
            warnings.warn(message, stacklevel=5)
        if training.weights is not None:
            scored &= training.weights > 0
        if not scored.any():
            return float("nan")
        y, predicted = training.y[scored], fitted.predictions(outputs[scored])
        metric = metrics.accuracy if training.labels else metrics.r2
        y = labelled(training.labels, y) if training.labels else y
        return float((self.oob_score if callable(self.oob_score) else metric)(y, predicted))

    @property
    def max_features_(self) -> int:
        """How many features were drawn for each node."""
        return required(self._results.max_features_, "max_features_")

    @property
    def min_samples_leaf_(self) -> int:
        """The minimum number of distinct rows in a leaf that the fit used."""
        return required(self._results.min_samples_leaf_, "min_samples_leaf_")

    @property
    def max_samples_(self) -> int:
        """How many rows each tree drew."""
        return required(self._results.max_samples_, "max_samples_")

    @property
    def estimators_(self) -> Sequence[SingleTree]:
        """The trees, each as a fitted single-tree estimator."""
        fitted = self._fitted
        tree_class = DecisionTreeClassifier if fitted.labels else DecisionTreeRegressor
        used = fitted.params | (self._results.chosen or {})
        params = {
            name: used.get(name, value) for name, value in tree_class()._declared_params().items()
        }
        params["splitter"] = "random" if self._thresholds() == "random" else "best"
        if params.get("class_weight") == "balanced_subsample":
            params["class_weight"] = "balanced"
        return tree_class._members(fitted, params)

    def __len__(self) -> int:
        return len(self._fitted.model)

    def __bool__(self) -> bool:
        """Always true. Otherwise `if forest:` would call `__len__`, which raises before a fit."""
        return True

    def __iter__(self) -> Iterator[SingleTree]:
        return iter(self.estimators_)

    def __getitem__(self, index: int) -> SingleTree:
        return self.estimators_[index]

    @property
    def estimators_samples_(self) -> list[NDArray[np.int32]]:
        """For each tree, the sorted indices of the rows that it drew, with repeats."""
        sampling = self._row_sampling("estimators_samples_", AttributeError)
        copies = (
            sampling.bootstrap.copies(tree) if sampling.bootstrap else 1
            for tree in range(len(self))
        )
        return [np.repeat(sampling.rows.astype(np.int32), each) for each in copies]

    def _row_sampling(self, needed_by: str, error: type[Exception]) -> RowSampling:
        """Reproduce how the fit sampled rows, or raise `error` if that is no longer possible."""
        if (sampling := self._results.row_sampling()) is None:
            raise error(
                f"{needed_by} needs what is not known any more: the weights, which save does not "
                "write, or the rows of an earlier warm start"
            )
        return sampling

    def _shuffle_out_of_bag(self, X: Any, y: Any, n_repeats: int, seed: int) -> Floats:
        """For each tree and feature, the rise in out-of-bag error when the feature is shuffled."""
        fitted, blocks = self._fitted, self._encode(X)
        sampling = self._row_sampling("oob=True", ValueError)
        values, labels, _ = self._read_target(y, None, blocks[0].shape[0])
        training = TrainingData(fitted.schema, blocks, values, labels, sampling.weights, (X, y))
        if sampling.bootstrap is None or _fingerprint(training) != sampling.fingerprint:
            raise ValueError(
                "oob=True needs bootstrap=True, and the X and y of the fit, in their order"
            )
        with progress(self.verbose, "Permutation importance", "tree", len(self)) as watch:
            return _native.shuffle_out_of_bag(
                fitted.model, training.native(), sampling, n_repeats, seed, self.n_jobs, watch
            )

    @property
    def oob_score_(self) -> float:
        """R² or accuracy, over the rows that some tree did not see."""
        return float(required(self._results.oob_score_, "oob_score_", NEEDS_OOB))

    @property
    def oob_curve_(self) -> Floats:
        """The out-of-bag mean squared error or misclassification of the first 1, 2, … trees."""
        return np.array(required(self._results.oob_curve_, "oob_curve_", NEEDS_OOB))

    def apply(self, X: Any) -> Integers:
        """The index of the leaf that each row reaches in each tree, with shape (rows, trees)."""
        return self._fitted.model.apply(self._encode(X), self.n_jobs)

    def decision_path(self, X: Any) -> tuple[Any, Integers]:
        """A SciPy matrix of the nodes that each row visits, and where each tree's columns start."""
        from scipy.sparse import hstack

        trees = zip(self.estimators_, self.apply(X).T, strict=True)
        paths = [tree.tree_.paths_to(leaves) for tree, leaves in trees]
        return hstack(paths, "csr"), np.cumsum([0, *(path.shape[1] for path in paths)])


def _fingerprint(training: TrainingData) -> int:
    """A checksum of the target and the weights, which tells whether two fits had the same rows."""
    from zlib import crc32

    return crc32(training.y.data, 0 if training.weights is None else crc32(training.weights.data))
