"""A regression forest's prediction intervals.

A row's scale is the standard deviation of the targets in its leaves. The out-of-bag errors, in
units of their rows' scales, tell how far each end must lie from the prediction.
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

# Evenly spaced ones, which is enough for a coverage of 99.9%.
_MAX_ERRORS_KEPT = 4000
# This share of the mean scale is added to each, since trees may agree by chance.
_FLOOR = 0.05
# Out of bag a row has only 37% of the trees, which widens its scaled errors as few degrees of
# freedom widen Student's t: by about this over the number of trees.
_OUT_OF_BAG_EXCESS = 2.4


def _spreads(means: Floats, squares: Floats, centre: float) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        spreads: Floats = np.sqrt(np.fmax(squares - (means - centre) ** 2, 0))
    return spreads


def calibrated(
    results: ForestResults, training: TrainingData, means: Floats, centre: float, squares: Floats
) -> ForestResults:
    """Adds what intervals need, from the out-of-bag predictions of a forest and of its squares."""
    rows = training.counted_rows()
    if not len(rows := rows[~np.isnan(means[rows, 0])]):
        return results
    errors = training.y[rows] - means[rows, 0]
    spreads = _spreads(means[rows, 0], squares[rows, 0], centre)
    floor = float(_FLOOR * spreads.mean()) or float(np.abs(errors).mean()) or 1.0
    scaled = np.sort(errors / (spreads + floor))
    if len(scaled) > _MAX_ERRORS_KEPT:
        scaled = scaled[np.arange(1, _MAX_ERRORS_KEPT + 1) * len(scaled) // (_MAX_ERRORS_KEPT + 1)]
    return replace(results, scaled_errors=scaled, least_scale=floor)


def predict(fitted: Fitted, blocks: Blocks, coverage: float, n_jobs: int | None) -> Floats:
    check("coverage", coverage, number(0, 1, ends="()"))
    if (errors := fitted.results.scaled_errors) is None:
        raise ValueError("predict_interval needs a fit on one target with oob_score=True")
    # A new error is as likely to fall in any interval between the known ones, or beyond them.
    if (n_outside := int((len(errors) + 1) * (1 - coverage) / 2 + 1e-9)) == 0:
        most = (len(errors) - 1) / (len(errors) + 1)
        raise ValueError(
            f"{len(errors)} out-of-bag errors can show a coverage of at most {most:.4g}"
        )
    centre, squares = fitted.derive("squares", lambda: _native.squares(fitted.model, n_jobs))
    means = fitted.model.predict(blocks, n_jobs)
    scales = _spreads(means, squares.predict(blocks, n_jobs), centre)
    ends = np.array([min(errors[n_outside - 1], 0), max(errors[-n_outside], 0)])
    ends /= 1 + _OUT_OF_BAG_EXCESS / max(len(fitted.model), 100)
    return np.asarray(means + (scales + fitted.results.least_scale) * ends)
