"""Prediction intervals for a regression forest, by conformal prediction on out-of-bag errors.

A row's scale is the standard deviation of the targets in the leaves that it reaches, plus a floor.
The fit divides each out-of-bag error by its row's scale. An interval is then the prediction plus
the new row's scale times a low and a high quantile of those scaled errors.
"""

from dataclasses import replace

import numpy as np

from forestrs import _native
from forestrs._core.fitted import Fitted
from forestrs._core.params import check, number
from forestrs._input.schema import Blocks
from forestrs._input.targets import Floats
from forestrs._input.training import TrainingData
from forestrs.forest._results import ForestResults

# The model keeps at most this many evenly spaced quantiles of the scaled errors, which is enough
# for a coverage of 99.9%.
_MAX_ERRORS_KEPT = 4000
# This fraction of the mean standard deviation is added to every row's, because trees may agree by
# chance and give a row a scale near zero.
_SCALE_FLOOR = 0.05
# An out-of-bag prediction uses only 37% of the trees. That inflates the scaled errors, much as few
# degrees of freedom widen Student's t, by a fraction of about this divided by the number of trees.
_OUT_OF_BAG_EXCESS = 2.4
# A smaller forest is corrected only as much as one of this size, which errs toward wide intervals.
_MIN_TREES_FOR_CORRECTION = 100
# Keeps a count that should be whole from being rounded down by floating-point error.
_ROUNDING_TOLERANCE = 1e-9


def _standard_deviations(means: Floats, squares: Floats, centre: float) -> Floats:
    """The targets' standard deviations, from the means of y and of (y − `centre`)²."""
    with np.errstate(over="ignore", invalid="ignore"):
        deviations: Floats = np.sqrt(np.fmax(squares - (means - centre) ** 2, 0))
    return deviations


def calibrate(
    results: ForestResults, training: TrainingData, means: Floats, centre: float, squares: Floats
) -> ForestResults:
    """Add the scaled errors to `results`, given out-of-bag predictions of y and of (y −
    `centre`)²."""
    rows = training.counted_rows()
    rows = rows[~np.isnan(means[rows, 0])]
    if not len(rows):
        return results
    errors = training.y[rows] - means[rows, 0]
    deviations = _standard_deviations(means[rows, 0], squares[rows, 0], centre)
    floor = float(_SCALE_FLOOR * deviations.mean()) or float(np.abs(errors).mean()) or 1.0
    scaled = np.sort(errors / (deviations + floor))
    if len(scaled) > _MAX_ERRORS_KEPT:
        scaled = scaled[np.arange(1, _MAX_ERRORS_KEPT + 1) * len(scaled) // (_MAX_ERRORS_KEPT + 1)]
    return replace(results, scaled_errors=scaled, least_scale=floor)


def predict(fitted: Fitted, blocks: Blocks, coverage: float, n_jobs: int | None) -> Floats:
    check("coverage", coverage, number(0, 1, ends="()"))
    if (errors := fitted.results.scaled_errors) is None:
        raise ValueError("predict_interval needs a fit on one target with oob_score=True")
    # A new error is equally likely to fall between any two adjacent known errors, or beyond either
    # end. `n_outside` of those n + 1 ranges are left out on each side.
    n_outside = int((len(errors) + 1) * (1 - coverage) / 2 + _ROUNDING_TOLERANCE)
    if n_outside == 0:
        max_coverage = (len(errors) - 1) / (len(errors) + 1)
        raise ValueError(
            f"{len(errors)} out-of-bag errors can show a coverage of at most {max_coverage:.4g}"
        )
    centre, squares = fitted.cached("squares", lambda: _native.squares(fitted.model, n_jobs))
    means = fitted.model.predict(blocks, n_jobs)
    scales = _standard_deviations(means, squares.predict(blocks, n_jobs), centre)
    ends = np.array([min(errors[n_outside - 1], 0), max(errors[-n_outside], 0)])
    ends /= 1 + _OUT_OF_BAG_EXCESS / max(len(fitted.model), _MIN_TREES_FOR_CORRECTION)
    return np.asarray(means + (scales + fitted.results.least_scale) * ends)
