"""Partial dependence."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from forestrs._core.estimator import Estimator
from forestrs._core.progress import progress
from forestrs._core.table import Table
from forestrs._input.schema import Blocks, Field
from forestrs._input.targets import Floats
from forestrs.inspection._perturb import column_of, vary
from forestrs.plotting._dependence import draw_dependence

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Dependence:
    """What `partial_dependence` found. It prints as a table."""

    features_: list[str]
    grid_values: list[NDArray[Any]]
    """The values or levels of each feature."""
    outputs_: list[str]
    """`prediction`; or `p_` and a label for each class, of two classes only the second."""
    average: Floats
    """With an axis for the outputs, and one for each feature, as in scikit-learn."""
    individual: Floats | None
    """The same for each row, on a second axis."""
    table_: Table
    """A row for each point of the grid, with a column for each feature and each output."""

    def __init__(
        self,
        grids: dict[str, NDArray[Any]],
        outputs: list[str],
        average: Floats,
        individual: Floats | None,
    ) -> None:
        self.features_, self.grid_values, self.outputs_ = list(grids), list(grids.values()), outputs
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
        """The mean curve over some rows' own curves, or for two features a map. `output` is one
        of `outputs_`; by default a curve is drawn for each, and a map of the first."""
        return draw_dependence(self, output, ax)


def find(
    model: Estimator, X: Any, features: list[int], resolution: int, keeps_rows: bool
) -> Dependence:
    fitted, blocks = model._fitted, model._encode(X)
    n_rows, names, fields = blocks[0].shape[0], fitted.schema.labels(), fitted.schema.fields
    if not n_rows:
        raise ValueError("X has no rows")
    grids = [_grid(blocks, at, fields[at], names[at], resolution) for at in features]
    points = [grid.ravel() for grid in np.meshgrid(*grids, indexing="ij")]
    outputs, chosen = _outputs(model)
    shape, n_points = [len(grid) for grid in grids], len(points[0])
    total = np.zeros((n_points, len(outputs)))
    individual = np.empty((n_rows, *total.shape)) if keeps_rows else None
    columns = {
        at: np.broadcast_to(each, (n_rows, n_points))
        for at, each in zip(features, points, strict=True)
    }
    with progress(model.verbose, "Partial dependence", "row", n_rows) as watch:
        for rows, found in vary(model, blocks, columns):
            watch(int(rows[0]))
            total += found[:, :, chosen].sum(axis=0)
            if individual is not None:
                individual[rows] = found[:, :, chosen]
    return Dependence(
        {names[at]: _shown(grid, fields[at]) for at, grid in zip(features, grids, strict=True)},
        outputs,
        (total / n_rows).T.reshape(-1, *shape),
        None if individual is None else np.moveaxis(individual, 2, 0).reshape(-1, n_rows, *shape),
    )


def _outputs(model: Estimator) -> tuple[list[str], slice]:
    fitted = model._fitted
    suffixes = [f"_{target}" * (fitted.n_targets > 1) for target in range(fitted.n_targets)]
    if not fitted.labels:
        return [f"prediction{suffix}" for suffix in suffixes], slice(None)
    pairs = zip(suffixes, fitted.labels, strict=True)
    names = [f"p{suffix}_{label}" for suffix, labels in pairs for label in labels.tolist()]
    chosen = slice(len(names) == 2 and fitted.n_targets == 1, None)
    return names[chosen], chosen


def _grid(blocks: Blocks, feature: int, field: Field, name: str, resolution: int) -> Floats:
    """All values if they are few; else the commonest levels, or even steps over the middle 90%."""
    values = column_of(blocks, feature).astype(np.float64)
    values = values[np.isfinite(values) if field.levels is None else values >= 0]
    distinct, counts = np.unique(values, return_counts=True)
    if not len(distinct):
        raise ValueError(f"column {name!r} of X has only missing values")
    if field.levels is not None or len(distinct) <= resolution:
        return distinct[np.sort(np.argsort(-counts, kind="stable")[:resolution])]
    low, high = np.quantile(values, [0.05, 0.95])
    low, high = (low, high) if low < high else (distinct[0], distinct[-1])
    return np.linspace(float(low), float(high), resolution)


def _shown(grid: Floats, field: Field) -> NDArray[Any]:
    if field.levels is not None:
        levels = list(field.levels)
        return np.fromiter((levels[int(code)] for code in grid), object)
    if field.kind == "number":
        return grid
    return (grid * 1e6).round().astype("M8[us]" if field.kind == "datetime" else "m8[us]")
