"""What bagged trees, random forests and extra trees share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _metrics, _native
from ._base import Classifier, Fitted, Regressor, Training
from ._groups import (
    Bootstrap,
    ClassCriterion,
    FixedPruning,
    NumberCriterion,
    Voting,
    WarmStart,
    draw_seed,
)
from ._params import is_integer
from ._progress import progress
from ._structure import Integers
from ._targets import Floats
from ._tree import Grower, SingleTree
from .tree import DecisionTreeClassifier, DecisionTreeRegressor

_NEEDS_OOB = "oob_score=True"


class Forest(WarmStart, Bootstrap, FixedPruning, Grower):
    def _fit(self, training: Training) -> Fitted:
        earlier, params = self._continued(), self.get_params()
        seed = earlier.results["seed"] if earlier else draw_seed(self.random_state)
        tree, n_draws = self._tree_options(training, seed), self._n_draws(training)
        # Earlier trees' rows are drawn again for the out-of-bag score, which needs the same draw.
        draws = [self.bootstrap, n_draws, _fingerprint(training)]
        if earlier and earlier.results["draws"] != draws:
            draws = []
            if self.oob_score:
                raise ValueError(
                    "oob_score with warm_start needs the rows, weights, bootstrap and max_samples "
                    "of the earlier fits"
                )
        options = {
            "tree": tree,
            "n_trees": self.n_estimators,
            "bootstrap": bool(self.bootstrap),
            "max_samples": n_draws,
            "out_of_bag": bool(self.oob_score),
            "hard_voting": params.get("voting") == "hard",
            "start": earlier.model if earlier else None,
        }
        n_new = self.n_estimators - (len(earlier.model) if earlier else 0)
        with progress(self.verbose, type(self).__name__, n_new, "tree") as watch:
            model, out_of_bag = _native.fit_forest(training.native(), options, self.n_jobs, watch)
        results = {"seed": seed, "draws": draws, "max_features_": tree["max_features"]}
        if out_of_bag:
            outputs, curve = out_of_bag
            score = self._score_out_of_bag(training, outputs)
            results |= {"oob_predictions": outputs, "oob_curve_": curve, "oob_score_": score}
        return Fitted(model, training.schema, training.classes, params, results)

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

    def _score_out_of_bag(self, training: Training, outputs: Floats) -> float:
        scored = ~np.isnan(outputs[:, 0])
        if training.weights is not None:
            scored &= training.weights > 0
        if not scored.any():
            return float("nan")
        y, outputs = training.y[scored], outputs[scored]
        if training.classes is None:
            metric, predicted = _metrics.r2, outputs[:, 0]
        else:
            metric = _metrics.accuracy
            y, predicted = training.classes[y], training.classes[outputs.argmax(axis=1)]
        return float((self.oob_score if callable(self.oob_score) else metric)(y, predicted))

    @property
    def estimators_(self) -> Sequence[SingleTree]:
        """The trees, each as a fitted single-tree estimator."""
        fitted = self._fitted
        kind = DecisionTreeRegressor if fitted.classes is None else DecisionTreeClassifier
        params = {
            name: fitted.params.get(name, value) for name, value in kind().get_params().items()
        }
        params["splitter"] = self._splitter()
        return kind._members(fitted, fitted.classes, params)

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
    @property
    def oob_prediction_(self) -> Floats:
        """Each training row's prediction by the trees that did not see it; NaN if all did."""
        return np.array(self._result("oob_predictions", _NEEDS_OOB)[:, 0])


class ForestClassifier(ClassCriterion, Voting, Forest, Classifier):
    @property
    def oob_decision_function_(self) -> Floats:
        """Each training row's probabilities by the trees that did not see it; NaN if all did."""
        return np.array(self._result("oob_predictions", _NEEDS_OOB))
