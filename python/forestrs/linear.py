"""Ordinary least squares, as a baseline to compare the tree models with."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from forestrs._core.learner import Learner
from forestrs._input.frames import read_frame
from forestrs._input.pairing import refuse_reordered_index, refuse_target_in_features
from forestrs._input.schema import Blocks, Field, Schema
from forestrs._input.targets import Floats, read_numbers, read_weights

# Conjugate gradients converge long before this, unless levels are nearly collinear.
_MAX_ITERATIONS = 2000
# The solver stops when the squared norm of the gradient falls to this fraction of the initial sum
# of squares, which is close to rounding error.
_TOLERANCE = 1e-26


class _DesignMatrix:
    """Centred numeric columns and centred one-hot levels. The one-hot part is never built.

    A missing value is 0 after centring, which is the same as filling it with the mean.
    """

    def __init__(self, schema: Schema, blocks: Blocks) -> None:
        if not isinstance(blocks[0], np.ndarray):
            raise TypeError("LinearBaseline does not take sparse X; pass X.toarray()")
        columns = (column for block in blocks for column in block.T)
        numbers = []
        self.codes = []
        self.level_slices = []  # Where each category's levels are in a vector over all levels.
        end = 0
        for name, field, column in zip(schema.labels(), schema.fields, columns, strict=True):
            if field.levels is not None:
                self.codes.append(np.nan_to_num(column, nan=-1).astype(np.intp))
                self.level_slices.append(slice(end, end := end + len(field.levels)))
            elif np.isinf(column).any():
                raise ValueError(f"column {name!r} of X has an infinity, which no line can fit")
            else:
                numbers.append(column)
        self.numbers = np.array(numbers, np.float64).reshape(-1, blocks[0].shape[0]).T
        self.n_levels = end

    def centred(self, means: Floats) -> Floats:
        centred = self.numbers - means
        centred[np.isnan(centred)] = 0
        return centred

    def level_part(self, effects: Floats, shares: Floats) -> Floats:
        """The centred one-hot matrix times `effects`: each row's sum of the effects of its levels.
        `shares` holds each level's share of its column's weight."""
        total = np.zeros(len(self.numbers))
        for codes, part in zip(self.codes, self.level_slices, strict=True):
            total += np.append(effects[part] - effects[part] @ shares[part], 0)[codes]
        return total

    def level_part_transposed(self, values: Floats, shares: Floats) -> Floats:
        """The transpose of the centred one-hot matrix times `values`, which has an item per row."""
        sums = np.zeros(self.n_levels)
        for codes, part in zip(self.codes, self.level_slices, strict=True):
            level_sums = np.bincount(codes + 1, values, part.stop - part.start + 1)[1:]
            sums[part] = level_sums - level_sums.sum() * shares[part]
        return sums


@dataclass(frozen=True)
class _Line:
    """The fitted coefficients. Pickles hold the field names, and those from version 0.1.0 also this
    class's name, so none of them may change."""

    schema: Schema
    level: float
    """The intercept, which is the weighted mean of y because all columns are centred."""
    means: Floats
    """The mean of each numeric column."""
    slopes: Floats
    """The coefficient of each numeric column."""
    shares: Floats
    """Each level's share of the weight in its column, which is the mean of its one-hot column."""
    effects: Floats
    """The coefficient of each level."""


class LinearBaseline(Learner):
    """Least squares, with categories one-hot encoded and missing values filled with the mean."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to an array, or a pandas, polars or pyarrow frame."""
        self._check_params()
        self._check_target(y)
        frame = read_frame(X)
        refuse_reordered_index(X, y=y, sample_weight=sample_weight)
        schema, blocks = Schema.learn(frame, self.categorical_features, self.on_unknown)
        refuse_target_in_features(frame, y)
        y = read_numbers(y, frame.n_rows, "y")
        weights = read_weights(sample_weight, frame.n_rows)
        weights = np.ones(len(y)) if weights is None else weights
        rows = np.flatnonzero(weights)
        design = _DesignMatrix(schema, [block[rows] for block in blocks])
        self._state = _solve(schema, design, y[rows], weights[rows] / weights.sum())
        return self

    def predict(self, X: Any) -> Floats:
        """A predicted number for each row."""
        fit = cast(_Line, self._learned)
        design = _DesignMatrix(fit.schema, fit.schema.encode(read_frame(X), type(self).__name__))
        numeric_part: Floats = design.centred(fit.means) @ fit.slopes
        return fit.level + numeric_part + design.level_part(fit.effects, fit.shares)

    def __getstate__(self) -> dict[str, Any]:
        """The fit as plain values, so that a pickle names no private class."""
        state = dict(vars(self))
        if fit := state.pop("_state", None):
            schema = fit.schema.names, [*map(tuple, fit.schema.fields)], fit.schema.on_unknown
            state["_line"] = vars(fit) | {"schema": schema}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if fit := vars(self).pop("_line", None):
            names, fields, on_unknown = fit["schema"]
            schema = Schema(names, [Field(*field) for field in fields], on_unknown)
            self._state = _Line(**fit | {"schema": schema})


def _solve(schema: Schema, design: _DesignMatrix, y: Floats, weights: Floats) -> _Line:
    """Weighted least squares by conjugate gradients on the normal equations (CGLS).

    An iteration takes time in proportion to the rows, however many levels there are. The numeric
    columns are whitened first, so without categories one iteration is enough. `weights` sum to 1.
    """
    tiny = np.finfo(np.float64).tiny
    intercept = float(weights @ y)
    root_weights = np.sqrt(weights)
    # Averaging the differences from one of its values gives a constant column its exact mean.
    origins = np.nan_to_num(np.fmax.reduce(design.numbers))
    present_weights = np.maximum(weights @ ~np.isnan(design.numbers), tiny)
    means = origins + weights @ design.centred(origins) / present_weights
    counts = design.level_part_transposed(weights, np.zeros(design.n_levels))
    shares = counts.copy()
    for part in design.level_slices:
        shares[part] /= max(counts[part].sum(), tiny)
    scales = np.divide(1, np.sqrt(counts), np.zeros(design.n_levels), where=counts > 0)
    whitened, to_slopes = _whiten(design.centred(means) * root_weights[:, None])
    rank = whitened.shape[1]

    def negative_gradient(residuals: Floats) -> NDArray[Any]:
        of_levels = design.level_part_transposed(residuals * root_weights, shares) * scales
        return np.concatenate([residuals @ whitened, of_levels])

    y_scale = np.abs(y - intercept).max() or 1.0
    residuals = (y - intercept) / y_scale * root_weights
    direction = negative_gradient(residuals)
    tolerance = _TOLERANCE * residuals @ residuals
    solution = np.zeros(len(direction))
    squared_norm = direction @ direction
    for _ in range(_MAX_ITERATIONS):
        if squared_norm <= tolerance:
            break
        change = whitened @ direction[:rank]
        change += design.level_part(direction[rank:] * scales, shares) * root_weights
        step_size = squared_norm / (change @ change)
        solution = solution + step_size * direction
        residuals = residuals - step_size * change
        descent = negative_gradient(residuals)
        new_squared_norm = descent @ descent
        direction = descent + new_squared_norm / squared_norm * direction
        squared_norm = new_squared_norm
    solution *= y_scale
    slopes = to_slopes @ solution[:rank]
    return _Line(schema, intercept, means, slopes, shares, solution[rank:] * scales)


def _whiten(matrix: Floats) -> tuple[Floats, Floats]:
    """Return orthonormal columns with the span of `matrix`, and the T for which they equal `matrix
    @ T`."""
    scales = np.abs(matrix).max(axis=0)
    scales[scales == 0] = 1
    # Columns are scaled to unit norm. When they are collinear, a weight of k then picks the same
    # solution as k copies of the row.
    scales *= np.maximum(np.linalg.norm(matrix / scales, axis=0), 1)
    left, singular_values, right = np.linalg.svd(matrix / scales, full_matrices=False)
    kept = (
        singular_values
        > singular_values.max(initial=0) * max(matrix.shape) * np.finfo(np.float64).eps
    )
    return left[:, kept], right[kept].T / singular_values[kept] / scales[:, None]
