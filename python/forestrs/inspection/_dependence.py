"""Partial dependence."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from forestrs._core.estimator import Estimator
from forestrs._core.progress import progress
from forestrs._core.table import Table
from forestrs._input.schema import Blocks, Field
from forestrs._input.targets import Floats
from forestrs.inspection._perturb import column_of, predict_with_values
from forestrs.plotting._dependence import draw_dependence

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# A numeric grid spans these quantiles, so that outliers do not stretch it.
_GRID_QUANTILES = (0.05, 0.95)


class Dependence:
    """The result of `partial_dependence`. It prints as a table."""

    features_: list[str]
    grid_values: list[NDArray[Any]]
    """The values or levels of each feature."""
    outputs_: list[str]
    """The outputs' names: `prediction`, or `p_<label>` for each class. Of two classes, only the
    second is reported."""
    average: Floats
    """The mean predictions, with an axis for the outputs and one per feature, as in
    scikit-learn."""
    individual: Floats | None
    """Each row's own predictions, shaped like `average` but with the rows as the second axis."""
    table_: Table
    """A row for each point of the grid, with a column for each feature and each output."""

    def __init__(
        self,
        grids: dict[str, NDArray[Any]],
        outputs: list[str],
        average: Floats,
        individual: Floats | None,
    ) -> None:
        self.features_ = list(grids)
        self.grid_values = list(grids.values())
        self.outputs_ = outputs
        self.average, self.individual = average, individual
        points = np.meshgrid(*self.grid_values, indexing="ij")
        self.table_ = Table(
            **{name: grid.ravel() for name, grid in zip(grids, points, strict=True)}
        )
        for name, means in zip(outputs, average, strict=True):
            self.table_[name + "_" * (name in grids)] = means.ravel()

    def __repr__(self) -> str:
        return repr(self.table_)

    def plot(self, output: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the mean curve over a sample of individual curves, or a heat map for two features.

        `output` is one of `outputs_`. By default every output gets a curve, and a heat map shows
        the first.
        """
        return draw_dependence(self, output, ax)


def compute(
    model: Estimator, X: Any, features: list[int], resolution: int, keeps_individual: bool
) -> Dependence:
    schema = model._fitted.schema
    names, fields = schema.labels(), schema.fields
    blocks = model._encode(X)
    n_rows = blocks[0].shape[0]
    if not n_rows:
        raise ValueError("X has no rows")
    grids = [
        _grid(blocks, feature, fields[feature], names[feature], resolution) for feature in features
    ]
    points = [grid.ravel() for grid in np.meshgrid(*grids, indexing="ij")]
    outputs, chosen = _reported_outputs(model)
    shape = [len(grid) for grid in grids]
    n_points = len(points[0])
    total = np.zeros((n_points, len(outputs)))
    individual = np.empty((n_rows, *total.shape)) if keeps_individual else None
    columns = {
        feature: np.broadcast_to(each, (n_rows, n_points))
        for feature, each in zip(features, points, strict=True)
    }
    with progress(model.verbose, "Partial dependence", "row", n_rows) as watch:
        for rows, predicted in predict_with_values(model, blocks, columns):
            watch(int(rows[0]))
            total += predicted[:, :, chosen].sum(axis=0)
            if individual is not None:
                individual[rows] = predicted[:, :, chosen]
    return Dependence(
        {
            names[feature]: _decode_grid(grid, fields[feature])
            for feature, grid in zip(features, grids, strict=True)
        },
        outputs,
        (total / n_rows).T.reshape(-1, *shape),
        None if individual is None else np.moveaxis(individual, 2, 0).reshape(-1, n_rows, *shape),
    )


def _reported_outputs(model: Estimator) -> tuple[list[str], slice]:
    """The names of the outputs to report, and the slice of the model's outputs that holds them."""
    fitted = model._fitted
    suffixes = [f"_{target}" * (fitted.n_targets > 1) for target in range(fitted.n_targets)]
    if not fitted.labels:
        return [f"prediction{suffix}" for suffix in suffixes], slice(None)
    pairs = zip(suffixes, fitted.labels, strict=True)
    names = [f"p{suffix}_{label}" for suffix, labels in pairs for label in labels.tolist()]
    is_binary = len(names) == 2 and fitted.n_targets == 1
    chosen = slice(1 if is_binary else 0, None)
    return names[chosen], chosen


def _grid(blocks: Blocks, feature: int, field: Field, name: str, resolution: int) -> Floats:
    """The encoded values to try. They are all distinct values if those are few enough. Otherwise
    they are the most frequent levels, or evenly spaced numbers between `_GRID_QUANTILES`."""
    values = column_of(blocks, feature).astype(np.float64)
    values = values[np.isfinite(values) if field.levels is None else values >= 0]
    distinct, counts = np.unique(values, return_counts=True)
    if not len(distinct):
        raise ValueError(f"column {name!r} of X has only missing values")
    if field.levels is not None or len(distinct) <= resolution:
        return distinct[np.sort(np.argsort(-counts, kind="stable")[:resolution])]
    low, high = np.quantile(values, _GRID_QUANTILES)
    low, high = (low, high) if low < high else (distinct[0], distinct[-1])
    return np.linspace(float(low), float(high), resolution)


def _decode_grid(grid: Floats, field: Field) -> NDArray[Any]:
    """Turn encoded grid values back into levels, numbers, datetimes or durations."""
    if field.levels is not None:
        levels = list(field.levels)
        return np.fromiter((levels[int(code)] for code in grid), object)
    if field.kind == "number":
        return grid
    return (grid * 1e6).round().astype("M8[us]" if field.kind == "datetime" else "m8[us]")
