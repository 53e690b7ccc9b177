"""The parameters and methods that only regression forests or only classification forests have."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._core.fitted import required
from forestrs._core.params import FLAG, check, number, one_of, param, shared
from forestrs._core.progress import progress
from forestrs._core.shared_params import CLASS_WEIGHT
from forestrs._core.tasks import Classifier, Regressor
from forestrs._input.targets import Floats
from forestrs._input.training import Classes
from forestrs.forest import _intervals
from forestrs.forest._base import NEEDS_OOB, Forest
from forestrs.tree._cart import (
    CLASSIFICATION_CRITERION,
    REGRESSION_CRITERION,
    ClassificationCriterion,
    RegressionCriterion,
    warn_of_old_criterion,
)


class ForestRegressor(Forest, Regressor):
    criterion: RegressionCriterion = shared(REGRESSION_CRITERION, default="squared_error")
    keep_targets: bool = param(
        default=False,
        allowed=FLAG,
        doc="Whether each leaf keeps the targets of its rows, which predict_quantiles needs.",
    )

    def __post_init__(self) -> None:
        warn_of_old_criterion(self.criterion)

    def _task_params(self) -> dict[str, Any]:
        return super()._task_params() | {"keep_targets": self.keep_targets}

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """The lower and upper bound for each row, with shape (rows, 2). A new target falls between
        them with probability of about `coverage`. This needs a fit with `oob_score=True`."""
        return _intervals.predict(self._fitted, self._encode(X), coverage, self.n_jobs)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Floats:
        """Conditional quantiles, with a column for each of `quantiles`, or a vector if that is one
        number. This needs a fit with `keep_targets=True`."""
        if not self._fitted.params["keep_targets"]:
            raise ValueError("predict_quantiles needs a fit with keep_targets=True")
        if any(self._shallow_copy(self._fitted.params)._monotonic_directions(self._fitted.schema)):
            raise ValueError(
                "predict_quantiles would ignore monotonic_cst, since leaves keep their targets as "
                "they are. Use GradientBoostingRegressor(loss='quantile') for monotone quantiles"
            )
        probabilities = np.atleast_1d(quantiles).tolist()
        blocks = self._encode(X)
        for probability in probabilities:
            check("quantiles", probability, number(0, 1))
        with progress(self.verbose, "Quantiles", "row", blocks[0].shape[0]) as watch:
            predicted = _native.predict_quantiles(
                self._fitted.model, blocks, probabilities, self.n_jobs, watch
            )
        return predicted if np.ndim(quantiles) else predicted[:, 0]

    @property
    def oob_prediction_(self) -> Floats:
        """Each training row's prediction by the trees that did not see it; NaN if all did."""
        return self._fitted.predictions(
            required(self._results.oob_predictions, "oob_prediction_", NEEDS_OOB).copy()
        )


class ForestClassifier(Forest, Classifier):
    criterion: ClassificationCriterion = shared(CLASSIFICATION_CRITERION, default="gini")
    voting: Literal["soft", "hard"] = param(
        default="soft",
        allowed=one_of("soft", "hard"),
        doc="'soft' averages the trees' class probabilities; 'hard' counts their votes.",
    )
    class_weight: Any = param(
        default=None,
        allowed=CLASS_WEIGHT | one_of("balanced_subsample"),
        doc="Multiplies the row weights by class: a dict from label to factor, or a list of such "
        "dicts for several targets. 'balanced' gives every class the same total weight, and "
        "'balanced_subsample' does so within each tree's sample.",
    )

    def _task_params(self) -> dict[str, Any]:
        return super()._task_params() | {
            "voting": self.voting,
            "balance": self.class_weight == "balanced_subsample",
        }

    def _apply_class_weight(
        self, labels: Classes, codes: NDArray[Any], weights: Floats | None
    ) -> Floats | None:
        if self.class_weight == "balanced_subsample" and self.bootstrap:
            return weights
        return super()._apply_class_weight(labels, codes, weights)

    @property
    def oob_decision_function_(self) -> Floats:
        """Each training row's probabilities by the trees that did not see it; NaN if all did."""
        parts = self._fitted.split_by_target(
            required(self._results.oob_predictions, "oob_decision_function_", NEEDS_OOB)
        )
        if len(parts) == 1:
            return parts[0].copy()
        stacked = np.zeros((len(parts[0]), max(self.n_classes_), len(parts)))
        for target, probabilities in enumerate(parts):
            stacked[:, : probabilities.shape[1], target] = probabilities
        return stacked
