"""A regression forest's prediction intervals.

A row's scale is the standard deviation of the targets in its leaves. The out-of-bag errors, in
units of their rows' scales, tell how far each end must lie from the prediction.
"""

from typing import Any

import numpy as np

from . import _native
from ._fitted import Fitted, Training
from ._params import check, number
from ._schema import Blocks
from ._targets import Floats

_MOST_ERRORS_KEPT = 4000
# This share of the mean scale is added to each, since trees may agree by chance.
_FLOOR = 0.05
# Out of bag a row has only 37% of the trees, which widens its scaled errors as few degrees of
# freedom widen Student's t: by about this over the number of trees.
_OUT_OF_BAG_EXCESS = 2.4


def _spreads(means: Floats, squares: Floats, centre: float) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        spreads: Floats = np.sqrt(np.fmax(squares - (means - centre) ** 2, 0))
    return spreads


def calibrate(training: Training, means: Floats, centre: float, squares: Floats) -> dict[str, Any]:
    """Results to keep, from the out-of-bag predictions of a forest and of its squares."""
    rows = training.counted_rows()
    if not len(rows := rows[~np.isnan(means[rows, 0])]):
        return {}
    errors = training.y[rows] - means[rows, 0]
    spreads = _spreads(means[rows, 0], squares[rows, 0], centre)
    floor = float(_FLOOR * spreads.mean()) or float(np.abs(errors).mean()) or 1.0
    scaled = np.sort(errors / (spreads + floor))
    if len(scaled) > _MOST_ERRORS_KEPT:
        scaled = scaled[
            np.arange(1, _MOST_ERRORS_KEPT + 1) * len(scaled) // (_MOST_ERRORS_KEPT + 1)
        ]
    return {"scaled_errors": scaled, "least_scale": floor}


def predict(fitted: Fitted, blocks: Blocks, coverage: float, n_jobs: int | None) -> Floats:
    check("coverage", coverage, number(0, 1, ends="()"))
    if (errors := fitted.results.get("scaled_errors")) is None:
        raise ValueError("predict_interval needs a fit on one target with oob_score=True")
    # A new error is as likely to fall in any of the gaps between the known ones, or beyond them.
    if (n_outside := int((len(errors) + 1) * (1 - coverage) / 2 + 1e-9)) == 0:
        most = (len(errors) - 1) / (len(errors) + 1)
        raise ValueError(
            f"{len(errors)} out-of-bag errors can show a coverage of at most {most:.4g}"
        )
    centre, squares = fitted.derive("squares", lambda: _native.squares(fitted.model, n_jobs))
    means = fitted.model.predict(blocks, False, n_jobs)
    scales = _spreads(means, squares.predict(blocks, False, n_jobs), centre)
    ends = np.array([min(errors[n_outside - 1], 0), max(errors[-n_outside], 0)])
    ends /= 1 + _OUT_OF_BAG_EXCESS / max(len(fitted.model), 100)
    return np.asarray(means + (scales + fitted.results["least_scale"]) * ends)
