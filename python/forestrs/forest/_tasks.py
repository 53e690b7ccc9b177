"""What a forest adds for numbers, and for classes."""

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
    CLASS_CRITERION,
    NUMBER_CRITERION,
    ClassCriterion,
    NumberCriterion,
    warn_of_old_criterion,
)


class ForestRegressor(Forest, Regressor):
    criterion: NumberCriterion = shared(NUMBER_CRITERION, default="squared_error")
    keep_targets: bool = param(
        default=False,
        allowed=FLAG,
        doc="Whether leaves keep their rows' targets, for predict_quantiles.",
    )

    def __post_init__(self) -> None:
        warn_of_old_criterion(self.criterion)

    def _task_params(self) -> dict[str, Any]:
        return super()._task_params() | {"keep_targets": self.keep_targets}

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
        with progress(self.verbose, "Quantiles", "row", blocks[0].shape[0]) as watch:
            found = _native.predict_quantiles(
                self._fitted.model, blocks, shares, self.n_jobs, watch
            )
        return found if np.ndim(quantiles) else found[:, 0]

    @property
    def oob_prediction_(self) -> Floats:
        """Each training row's prediction by the trees that did not see it; NaN if all did."""
        return self._fitted.predictions(
            required(self._results.oob_predictions, "oob_prediction_", NEEDS_OOB).copy()
        )


class ForestClassifier(Forest, Classifier):
    criterion: ClassCriterion = shared(CLASS_CRITERION, default="gini")
    voting: Literal["soft", "hard"] = param(
        default="soft",
        allowed=one_of("soft", "hard"),
        doc="'soft' averages the trees' class shares; 'hard' counts their votes.",
    )
    class_weight: Any = param(
        default=None,
        allowed=CLASS_WEIGHT | one_of("balanced_subsample"),
        doc="A dict of factors on each label's weights, or a list of those for several targets; "
        "'balanced' gives every class the same total, and 'balanced_subsample' does in each tree.",
    )

    def _task_params(self) -> dict[str, Any]:
        return super()._task_params() | {
            "voting": self.voting,
            "balance": self.class_weight == "balanced_subsample",
        }

    def _weigh(self, labels: Classes, codes: NDArray[Any], weights: Floats | None) -> Floats | None:
        if self.class_weight == "balanced_subsample" and self.bootstrap:
            return weights
        return super()._weigh(labels, codes, weights)

    @property
    def oob_decision_function_(self) -> Floats:
        """Each training row's probabilities by the trees that did not see it; NaN if all did."""
        parts = self._fitted.by_target(
            required(self._results.oob_predictions, "oob_decision_function_", NEEDS_OOB)
        )
        if len(parts) == 1:
            return parts[0].copy()
        stacked = np.zeros((len(parts[0]), max(self.n_classes_), len(parts)))
        for target, shares in enumerate(parts):
            stacked[:, : shares.shape[1], target] = shares
        return stacked
