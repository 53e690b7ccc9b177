"""What a forest's fit records."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._core.fitted import FitResults
from forestrs._input.targets import Floats


class Draws(NamedTuple):
    """A fit's sampling of rows, made again."""

    bootstrap: _native.Bootstrap | None
    rows: NDArray[np.uint32]
    """Those of positive weight, which it drew from."""
    weights: Floats | None
    fingerprint: int


@dataclass(frozen=True)
class ForestResults(FitResults):
    min_samples_leaf_: int | None = None
    max_samples_: int | None = None
    chosen: dict[str, Any] | None = None
    """The value of each parameter that was "auto"."""
    draws: list[Any] | None = None
    """`bootstrap`, the rows that a tree drew, and a fingerprint of the data. It is empty if the
    trees did not all have the same."""
    n_rows: int | None = None
    odds: Floats | str | None = None
    """The rows' weights. A model file has only a note in their place."""
    oob_predictions: Floats | None = None
    oob_curve_: Floats | None = None
    oob_score_: float | None = None
    scaled_errors: Floats | None = None
    """For prediction intervals: the sorted out-of-bag errors, each divided by its row's scale."""
    least_scale: float | None = None

    def recorded(self) -> dict[str, Any]:
        from forestrs._io.codec import PickleOnly

        has_weights = not isinstance(self.odds, str | None)
        return super().recorded() | (
            {"odds": PickleOnly(np.ravel(cast(Any, self.odds)))} if has_weights else {}
        )

    def redraw(self) -> Draws | None:
        """None if the weights or the rows are no longer known."""
        if not self.draws or isinstance(self.odds, str) or self.seed is None or self.n_rows is None:
            return None
        is_bootstrapped, n_draws, fingerprint = self.draws
        given = None if self.odds is None else np.ravel(self.odds)
        weights = np.ones(self.n_rows) if given is None else given
        rows = np.flatnonzero(weights).astype(np.uint32)
        bootstrap = _native.Bootstrap(weights[rows], n_draws or len(rows), self.seed)
        return Draws(bootstrap if is_bootstrapped else None, rows, given, fingerprint)
