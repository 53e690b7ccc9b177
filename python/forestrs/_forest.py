"""What bagged trees, random forests and extra trees share."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _intervals, _metrics, _native
from ._base import Classifier, Regressor, labelled
from ._fitted import Classes, Fitted, Training
from ._groups import (
    CLASS_WEIGHT,
    Bootstrap,
    ClassCriterion,
    FixedPruning,
    NumberCriterion,
    Voting,
    WarmStart,
    draw_seed,
)
from ._params import FLAG, check, is_auto, is_integer, number, one_of, param
from ._progress import progress
from ._structure import Integers
from ._targets import Floats
from ._tree import Grower, SingleTree
from .tree import DecisionTreeClassifier, DecisionTreeRegressor

_NEEDS_OOB = "oob_score=True"
_AUTOMATIC = ("max_features", "min_samples_leaf", "max_samples", "shuffle_levels")


class _Odds(NamedTuple):
    """The training rows' weights, in a type that a pickle keeps and a model file does not."""

    weights: Floats


class Forest(WarmStart, Bootstrap, FixedPruning, Grower):
    def _fit(self, training: Training) -> Fitted:
        earlier = self._continued()
        options, results = self._plan(training, earlier)
        n_new = self.n_estimators - (len(earlier.model) if earlier else 0)
        if earlier and n_new == 0 and not (self.oob_score and "oob_score_" not in earlier.results):
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, stacklevel=3)
        return self._grow(training, options, results, earlier.model if earlier else None)

    def _plan(
        self, training: Training, earlier: Fitted | None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The options for the native code, and the results that need no trees."""
        params, known = self._own_params(), earlier.results["chosen"] if earlier else {}
        seed = earlier.results["seed"] if earlier else draw_seed(self.random_state)
        names = [name for name in _AUTOMATIC if is_auto(params.get(name))]
        chosen = known if known.keys() >= {*names} else self._choose(training, seed)
        chosen = {name: chosen[name] for name in names}
        settled = self._with(chosen)
        tree, n_draws = settled._tree_options(training, seed), settled._n_draws(training)
        # Earlier trees' rows are drawn again for the out-of-bag score, which needs the same draw.
        draws = [self.bootstrap, n_draws, _fingerprint(training)]
        if earlier and earlier.results["draws"] != draws:
            draws = []
            if self.oob_score:
                raise ValueError(
                    "oob_score with warm_start needs the rows, weights, bootstrap and max_samples "
                    "of the earlier fits"
                )
        if earlier and params.get("keep_targets") and not earlier.params["keep_targets"]:
            raise ValueError("keep_targets with warm_start needs it in the earlier fits too")
        options = {
            "tree": tree,
            "n_trees": self.n_estimators,
            "first": None,
            "bootstrap": bool(self.bootstrap),
            "max_samples": n_draws,
            "out_of_bag": bool(self.oob_score),
            "hard_voting": params.get("voting") == "hard",
            "balance": params.get("class_weight") == "balanced_subsample",
            "keep_targets": bool(params.get("keep_targets")),
        }
        results = {
            "seed": seed,
            "draws": draws,
            "chosen": chosen,
            "n_rows": len(training.y),
            "max_features_": tree["max_features"],
            "min_samples_leaf_": tree["min_samples_leaf"],
            "max_samples_": n_draws or training.n_rows,
        }
        if training.weights is not None:
            results["odds"] = _Odds(training.weights.copy())
        return options, results

    def _grow(
        self,
        training: Training,
        options: dict[str, Any],
        results: dict[str, Any],
        start: _native.Model | None,
    ) -> Fitted:
        n_new = self.n_estimators - (0 if start is None else len(start))
        with progress(self.verbose, type(self).__name__, n_new, "tree") as watch:
            model, out_of_bag = _native.fit_forest(
                training.native(), options | {"start": start}, self.n_jobs, watch
            )
        fitted = training.fitted(model, self._own_params(), results := dict(results))
        if out_of_bag:
            outputs, curve, squares = out_of_bag
            if squares is not None:
                results |= _intervals.calibrate(training, outputs, *squares)
            score = self._score_out_of_bag(training, fitted, outputs)
            results |= {"oob_predictions": outputs, "oob_curve_": curve, "oob_score_": score}
        return fitted

    def _choose(self, training: Training, seed: int) -> dict[str, Any]:
        """A value for each parameter that is 'auto'."""
        return {}

    def _n_draws(self, training: Training) -> int | None:
        if self.max_samples is None or is_integer(self.max_samples):
            return None if self.max_samples is None else int(self.max_samples)
        weights = training.weights
        total = training.n_rows if weights is None else weights.sum()
        n_draws = max(1, int(min(self.max_samples * total, 2**62)))
        if weights is not None and n_draws < min(10, int(self.max_samples * training.n_rows)):
            raise ValueError(
                f"max_samples={self.max_samples} is a fraction of the total weight, {total:g}, so "
                f"each tree would draw {n_draws} rows; give a count, or scale sample_weight up"
            )
        return n_draws

    def _score_out_of_bag(self, training: Training, fitted: Fitted, outputs: Floats) -> float:
        scored = ~np.isnan(outputs[:, 0])
        if not scored.all() and not self.warm_start:
            message = "Some inputs do not have OOB scores and are left out; raise n_estimators"
            warnings.warn(message, stacklevel=5)
        if training.weights is not None:
            scored &= training.weights > 0
        if not scored.any():
            return float("nan")
        y, predicted = training.y[scored], fitted.predictions(outputs[scored])
        metric = _metrics.accuracy if training.labels else _metrics.r2
        y = labelled(training.labels, y) if training.labels else y
        return float((self.oob_score if callable(self.oob_score) else metric)(y, predicted))

    @property
    def max_features_(self) -> int:
        """How many features were drawn for each node."""
        return int(self._fitted.results["max_features_"])

    @property
    def min_samples_leaf_(self) -> int:
        """The fewest distinct rows that a leaf could have."""
        return int(self._fitted.results["min_samples_leaf_"])

    @property
    def max_samples_(self) -> int:
        """How many rows each tree drew."""
        return int(self._fitted.results["max_samples_"])

    @property
    def estimators_(self) -> Sequence[SingleTree]:
        """The trees, each as a fitted single-tree estimator."""
        fitted = self._fitted
        kind = DecisionTreeClassifier if fitted.labels else DecisionTreeRegressor
        used = fitted.params | fitted.results["chosen"]
        params = {name: used.get(name, value) for name, value in kind()._own_params().items()}
        params["splitter"] = self._splitter()
        if params.get("class_weight") == "balanced_subsample":
            params["class_weight"] = "balanced"
        return kind._members(fitted, params)

    def __len__(self) -> int:
        return len(self._fitted.model)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[SingleTree]:
        return iter(self.estimators_)

    def __getitem__(self, index: int) -> SingleTree:
        return self.estimators_[index]

    @property
    def estimators_samples_(self) -> list[NDArray[np.int32]]:
        """The rows that each tree drew, in order and with repeats."""
        (draws, rows, _), trees = (
            self._draws("estimators_samples_", AttributeError),
            range(len(self)),
        )
        copies = (1 if draws is None else draws.copies(index) for index in trees)
        return [np.repeat(rows.astype(np.int32), each) for each in copies]

    def _draws(
        self, use: str, error: type[Exception]
    ) -> tuple[_native.Bootstrap | None, Any, Floats | None]:
        """The fit's bootstrap if it had one, the rows that it drew from, and all rows' weights."""
        results = self._fitted.results
        if not results["draws"] or isinstance(odds := results.get("odds"), str):
            raise error(
                f"{use} needs what is not known any more: the weights, which save does not write, "
                "or the rows of an earlier warm start"
            )
        (is_drawn, n_draws, _), given = results["draws"], None if odds is None else odds.weights
        weights = np.ones(results["n_rows"]) if given is None else given
        rows = np.flatnonzero(weights).astype(np.uint32)
        draws = _native.Bootstrap(weights[rows], n_draws or len(rows), results["seed"])
        return draws if is_drawn else None, rows, given

    def _shuffle_out_of_bag(self, X: Any, y: Any, n_repeats: int, seed: int) -> Floats:
        """For each tree and feature, the rise in the tree's error."""
        fitted, blocks = self._fitted, self._encode(X)
        draws, rows, weights = self._draws("oob=True", ValueError)
        values, labels, _ = self._read_target(y, None, blocks[0].shape[0])
        training = Training(fitted.schema, blocks, values, labels, weights, (X, y))
        if draws is None or _fingerprint(training) != fitted.results["draws"][2]:
            raise ValueError(
                "oob=True needs bootstrap=True, and the X and y of the fit, in their order"
            )
        with progress(self.verbose, "Permutation importance", len(self), "tree") as watch:
            return _native.shuffle_out_of_bag(
                fitted.model,
                training.native(),
                (draws, rows),
                (n_repeats, seed),
                self.n_jobs,
                watch,
            )

    @property
    def oob_score_(self) -> float:
        """R² or accuracy, over the rows that some tree did not see."""
        return float(self._result("oob_score_", _NEEDS_OOB))

    @property
    def oob_curve_(self) -> Floats:
        """The out-of-bag mean squared error or misclassification of the first 1, 2, … trees."""
        return np.array(self._result("oob_curve_", _NEEDS_OOB))

    def apply(self, X: Any) -> Integers:
        """The node at which each row ends in each tree, with shape (rows, trees)."""
        return self._fitted.model.apply(self._encode(X), self.n_jobs)

    def decision_path(self, X: Any) -> tuple[Any, Integers]:
        """A SciPy matrix of the nodes that each row visits, and where each tree's columns start."""
        from scipy.sparse import hstack

        trees = zip(self.estimators_, self.apply(X).T, strict=True)
        paths = [tree.tree_.paths_to(leaves) for tree, leaves in trees]
        return hstack(paths, "csr"), np.cumsum([0, *(path.shape[1] for path in paths)])


def _fingerprint(training: Training) -> int:
    from zlib import crc32

    return crc32(training.y.data, 0 if training.weights is None else crc32(training.weights.data))


class ForestRegressor(NumberCriterion, Forest, Regressor):
    keep_targets: bool = param(
        default=False,
        allowed=FLAG,
        doc="Whether leaves keep their rows' targets, for predict_quantiles.",
    )

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Each row's lower and upper end of an interval that holds that share of new targets.
        It needs a fit with `oob_score=True`."""
        return _intervals.predict(self._fitted, self._encode(X), coverage, self.n_jobs)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Floats:
        """A column for each of `quantiles`, or one number a row for a single one. It needs a fit
        with `keep_targets=True`."""
        if not self._fitted.params["keep_targets"]:
            raise ValueError("predict_quantiles needs a fit with keep_targets=True")
        if any(self._with(self._fitted.params)._directions(self._fitted.schema)):
            raise ValueError(
                "predict_quantiles would ignore monotonic_cst, since leaves keep their targets as "
                "they are. Use GradientBoostingRegressor(loss='quantile') for monotone quantiles"
            )
        shares, blocks = np.atleast_1d(quantiles).tolist(), self._encode(X)
        for share in shares:
            check("quantiles", share, number(0, 1))
        with progress(self.verbose, "Quantiles", blocks[0].shape[0], "row") as watch:
            found = _native.predict_quantiles(
                self._fitted.model, blocks, shares, self.n_jobs, watch
            )
        return found if np.ndim(quantiles) else found[:, 0]

    @property
    def oob_prediction_(self) -> Floats:
        """Each training row's prediction by the trees that did not see it; NaN if all did."""
        return self._fitted.predictions(self._result("oob_predictions", _NEEDS_OOB).copy())


class ForestClassifier(ClassCriterion, Voting, Forest, Classifier):
    class_weight: Any = param(
        default=None,
        allowed=CLASS_WEIGHT | one_of("balanced_subsample"),
        doc="A dict of factors on each label's weights, or a list of those for several targets; "
        "'balanced' gives every class the same total, and 'balanced_subsample' does in each tree.",
    )

    def _weigh(self, labels: Classes, codes: NDArray[Any], weights: Floats | None) -> Floats | None:
        if self.class_weight == "balanced_subsample" and self.bootstrap:
            return weights
        return super()._weigh(labels, codes, weights)

    @property
    def oob_decision_function_(self) -> Floats:
        """Each training row's probabilities by the trees that did not see it; NaN if all did."""
        parts = self._fitted.by_target(self._result("oob_predictions", _NEEDS_OOB))
        if len(parts) == 1:
            return parts[0].copy()
        stacked = np.zeros((len(parts[0]), max(self.n_classes_), len(parts)))
        for target, shares in enumerate(parts):
            stacked[:, : shares.shape[1], target] = shares
        return stacked
