"""Least squares, as the model to beat."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from forestrs._core.learner import Learner
from forestrs._input.frames import read_frame
from forestrs._input.pairing import refuse_other_order, refuse_target_in_features
from forestrs._input.schema import Blocks, Field, Schema
from forestrs._input.targets import Floats, read_numbers, read_weights

# Conjugate gradients end long before this, unless levels are nearly collinear.
_MAX_STEPS = 2000


class _Design:
    """Centred numbers and one-hot levels, as a matrix that is never built.

    A missing value is at the mean."""

    def __init__(self, schema: Schema, blocks: Blocks) -> None:
        if not isinstance(blocks[0], np.ndarray):
            raise TypeError("LinearBaseline does not take sparse X; pass X.toarray()")
        columns = (column for block in blocks for column in block.T)
        numbers, self.codes, self.level_slices, end = [], [], [], 0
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

    def of_levels(self, effects: Floats, shares: Floats) -> Floats:
        """Each row's sum of effects."""
        total = np.zeros(len(self.numbers))
        for codes, part in zip(self.codes, self.level_slices, strict=True):
            total += np.append(effects[part] - effects[part] @ shares[part], 0)[codes]
        return total

    def by_level(self, values: Floats, shares: Floats) -> Floats:
        """The transpose of `of_levels`."""
        sums = np.zeros(self.n_levels)
        for codes, part in zip(self.codes, self.level_slices, strict=True):
            found = np.bincount(codes + 1, values, part.stop - part.start + 1)[1:]
            sums[part] = found - found.sum() * shares[part]
        return sums


@dataclass(frozen=True)
class _Line:
    schema: Schema
    level: float
    means: Floats
    slopes: Floats
    shares: Floats
    effects: Floats


class LinearBaseline(Learner):
    """Least squares, with categories one-hot and missing values filled with the mean."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from an array or a frame, as it is."""
        self._check_params()
        self._check_target(y)
        frame = read_frame(X)
        refuse_other_order(X, y=y, sample_weight=sample_weight)
        schema, blocks = Schema.learn(frame, self.categorical_features, self.on_unknown)
        refuse_target_in_features(frame, y)
        y, weights = read_numbers(y, frame.n_rows, "y"), read_weights(sample_weight, frame.n_rows)
        weights = np.ones(len(y)) if weights is None else weights
        rows = np.flatnonzero(weights)
        design = _Design(schema, [block[rows] for block in blocks])
        self._state = _solve(schema, design, y[rows], weights[rows] / weights.sum())
        return self

    def predict(self, X: Any) -> Floats:
        """A number for each row."""
        line = cast(_Line, self._learned)
        design = _Design(line.schema, line.schema.encode(read_frame(X), type(self).__name__))
        of_numbers: Floats = design.centred(line.means) @ line.slopes
        return line.level + of_numbers + design.of_levels(line.effects, line.shares)

    def __getstate__(self) -> dict[str, Any]:
        """The fit as plain values, so that a pickle names no private class."""
        state = dict(vars(self))
        if line := state.pop("_state", None):
            schema = line.schema.names, [*map(tuple, line.schema.fields)], line.schema.on_unknown
            state["_line"] = vars(line) | {"schema": schema}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if line := vars(self).pop("_line", None):
            names, fields, on_unknown = line["schema"]
            schema = Schema(names, [Field(*field) for field in fields], on_unknown)
            self._state = _Line(**line | {"schema": schema})


def _solve(schema: Schema, design: _Design, y: Floats, weights: Floats) -> _Line:
    """Conjugate gradients, so that many levels cost no more than their rows. The numbers are
    whitened first, and alone they take one step."""
    tiny, level, roots = np.finfo(np.float64).tiny, float(weights @ y), np.sqrt(weights)
    origins = np.nan_to_num(np.fmax.reduce(design.numbers))
    known = np.maximum(weights @ ~np.isnan(design.numbers), tiny)
    means = origins + weights @ design.centred(origins) / known
    counts = design.by_level(weights, np.zeros(design.n_levels))
    shares = counts.copy()
    for part in design.level_slices:
        shares[part] /= max(counts[part].sum(), tiny)
    scales = np.divide(1, np.sqrt(counts), np.zeros(design.n_levels), where=counts > 0)
    whitened, to_slopes = _whiten(design.centred(means) * roots[:, None])
    rank = whitened.shape[1]

    def gradient(residuals: Floats) -> NDArray[Any]:
        of_levels = design.by_level(residuals * roots, shares) * scales
        return np.concatenate([residuals @ whitened, of_levels])

    unit = np.abs(y - level).max() or 1.0
    residuals = (y - level) / unit * roots
    direction, least = gradient(residuals), 1e-26 * residuals @ residuals
    solution, size = np.zeros(len(direction)), direction @ direction
    for _ in range(_MAX_STEPS):
        if size <= least:
            break
        image = whitened @ direction[:rank]
        image += design.of_levels(direction[rank:] * scales, shares) * roots
        step = size / (image @ image)
        solution, residuals = solution + step * direction, residuals - step * image
        slope = gradient(residuals)
        direction, size = slope + slope @ slope / size * direction, slope @ slope
    solution *= unit
    return _Line(
        schema, level, means, to_slopes @ solution[:rank], shares, solution[rank:] * scales
    )


def _whiten(matrix: Floats) -> tuple[Floats, Floats]:
    """Orthonormal columns with the same span, and the matrix that gives them."""
    sizes = np.abs(matrix).max(axis=0)
    sizes[sizes == 0] = 1
    # By length, so that a weight and as many repeats choose alike among equally good lines.
    sizes *= np.maximum(np.linalg.norm(matrix / sizes, axis=0), 1)
    left, values, right = np.linalg.svd(matrix / sizes, full_matrices=False)
    kept = values > values.max(initial=0) * max(matrix.shape) * np.finfo(np.float64).eps
    return left[:, kept], right[kept].T / values[kept] / sizes[:, None]
