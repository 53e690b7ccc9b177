"""What a forest's fit records."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._core.fitted import FitResults
from forestrs._input.targets import Floats


class RowSampling(NamedTuple):
    """How a fit sampled its rows, reproduced from the seed. The native code reads the first two
    fields by name."""

    bootstrap: _native.Bootstrap | None
    rows: NDArray[np.uint32]
    """The indices of the rows of positive weight, from which the trees drew."""
    weights: Floats | None
    fingerprint: int


@dataclass(frozen=True)
class ForestResults(FitResults):
    min_samples_leaf_: int | None = None
    max_samples_: int | None = None
    chosen: dict[str, Any] | None = None
    """The value of each parameter that was "auto"."""
    draws: list[Any] | None = None
    """The list [`bootstrap`, rows drawn per tree, fingerprint of the data]. It is empty if these
    were not the same for all trees, as after a warm start on other rows."""
    n_rows: int | None = None
    odds: Floats | str | None = None
    """The row weights. A model file holds a placeholder string instead; only a pickle keeps
    them."""
    oob_predictions: Floats | None = None
    oob_curve_: Floats | None = None
    oob_score_: float | None = None
    scaled_errors: Floats | None = None
    """For prediction intervals: the sorted out-of-bag errors, each divided by its row's scale."""
    least_scale: float | None = None
    """For prediction intervals: the floor that is added to every row's standard deviation."""

    def recorded(self) -> dict[str, Any]:
        from forestrs._io.codec import PickleOnly

        has_weights = not isinstance(self.odds, str | None)
        return super().recorded() | (
            {"odds": PickleOnly(np.ravel(cast(Any, self.odds)))} if has_weights else {}
        )

    def row_sampling(self) -> RowSampling | None:
        """Reproduce the fit's sampling, or return None if its weights or rows are no longer
        known."""
        if not self.draws or isinstance(self.odds, str) or self.seed is None or self.n_rows is None:
            return None
        is_bootstrapped, n_draws, fingerprint = self.draws
        given = None if self.odds is None else np.ravel(self.odds)
        weights = np.ones(self.n_rows) if given is None else given
        rows = np.flatnonzero(weights).astype(np.uint32)
        bootstrap = _native.Bootstrap(weights[rows], n_draws or len(rows), self.seed)
        return RowSampling(bootstrap if is_bootstrapped else None, rows, given, fingerprint)
