"""The candidates of a search: default grids, sampling from a grid, and ordering by complexity."""

import math
from collections.abc import Mapping
from random import Random
from typing import Any

import numpy as np

from forestrs._core.params import is_auto
from forestrs._core.shared_params import count_features
from forestrs._input.scalars import is_real
from forestrs._input.training import TrainingData
from forestrs.boosting._base import Booster
from forestrs.forest import BaggedTreesClassifier, BaggedTreesRegressor
from forestrs.forest._base import Forest

Candidate = dict[str, Any]

MAX_CANDIDATES = 100_000
# 1 if a larger value makes a model more complex, and -1 if simpler. Earlier entries take precedence
# when candidates are compared.
_COMPLEXITY = {
    "n_estimators": 1,
    "max_iter": 1,
    "max_leaf_nodes": 1,
    "max_depth": 1,
    "ccp_alpha": -1,
    "min_impurity_decrease": -1,
    "min_samples_leaf": -1,
    "min_samples_split": -1,
    "min_weight_fraction_leaf": -1,
    "max_features": 1,
    "learning_rate": 1,
    "l2_regularization": -1,
    "alpha": -1,
    "C": 1,
    "n_neighbors": -1,
}


def default_grid(estimator: Any, training: TrainingData) -> dict[str, list[Any]]:
    """A small grid for the type of estimator, without the parameters that the user has set."""
    n_features = len(training.schema.fields)
    grid: dict[str, list[Any]]
    if isinstance(estimator, Booster):
        grid = {"max_leaf_nodes": [2, 4, 8, 16, 32]}
        if estimator.early_stopping is not True and estimator.n_iter_no_change is None:
            grid["n_estimators"] = [50, 100, 200, 400, 800]
    elif isinstance(estimator, BaggedTreesRegressor | BaggedTreesClassifier):
        grid = {"min_samples_leaf": [1, 3, 10, 30]}
    elif isinstance(estimator, Forest):
        counts = np.geomspace(max(1, math.sqrt(n_features) / 2), n_features, 4).round()
        grid = {"max_features": sorted(set(map(int, counts))), "min_samples_leaf": [1, 5]}
    else:
        grid = {"ccp_alpha": _alphas(training)}
    given = estimator._declared_params()
    defaults = {field.name: field.default for field in estimator._fields()}
    return {name: values for name, values in grid.items() if given[name] == defaults[name]}


def _alphas(training: TrainingData) -> list[float]:
    """Values of `ccp_alpha` in a 5-2-1 series, from about the root's impurity down to a fraction of
    one row's share of it, and then zero."""
    variance = 1.0 if training.labels else float(np.var(training.y)) or 1.0
    top = math.ceil(math.log10(variance))
    n_decades = math.ceil(math.log10(10 * training.n_rows))
    decades = range(top - 1, top - n_decades - 1, -1)
    return [*(float(f"{digit}e{power}") for power in decades for digit in (5, 2, 1)), 0.0]


def candidates(grid: Any, n_iter: int | None, seed: int) -> list[Candidate]:
    """All candidates of a grid, or `n_iter` of them drawn at random. They come in grid order, with
    the last parameter changing fastest."""
    grids = [grid] if isinstance(grid, Mapping) else grid
    if not (
        isinstance(grids, list | tuple) and grids and all(isinstance(g, Mapping) for g in grids)
    ):
        raise ValueError(f"grid must be a dict of lists, or a list of those, but is {grid!r}")
    grids = [{name: _choices(name, v, n_iter) for name, v in g.items()} for g in grids]
    sizes = [math.prod(map(len, g.values())) for g in grids]
    total = sum(sizes)
    n_candidates = min(total, n_iter or total)
    rng = Random(seed)
    if n_candidates > MAX_CANDIDATES:
        raise ValueError(f"grid has {total} candidates; give n_iter of at most {MAX_CANDIDATES}")
    indices = set(range(total)) if n_candidates == total else set()
    while len(indices) < n_candidates:
        indices.add(rng.randrange(total))
    chosen = []
    for index in sorted(indices):
        grid_index = 0
        while index >= sizes[grid_index]:
            index -= sizes[grid_index]
            grid_index += 1
        candidate = dict.fromkeys(grids[grid_index])
        for name, values in reversed(list(grids[grid_index].items())):
            index, position = divmod(index, len(values))
            value = values[position]
            if hasattr(value, "rvs"):
                value = value.rvs(random_state=rng.getrandbits(32))
            candidate[name] = value.item() if isinstance(value, np.generic) else value
        chosen.append(candidate)
    return chosen


def _choices(name: str, values: Any, n_iter: int | None) -> Any:
    if hasattr(values, "rvs") and n_iter is not None:
        return [values] * n_iter
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__") or not len(values):
        raise ValueError(
            f"grid[{name!r}] must be a list of values, or with n_iter a distribution, "
            f"but is {values!r}"
        )
    return values if isinstance(values, range) else list(values)


def complexity(candidate: Candidate, n_features: int) -> list[float]:
    """A sort key that puts the simplest candidate first. Pipeline prefixes in names are ignored."""
    values = {name.rpartition("__")[2]: value for name, value in candidate.items()}
    if "max_features" in values and not is_auto(values["max_features"]):
        values["max_features"] = count_features(values["max_features"], n_features)
    sizes = ((values.get(name, 0), sign) for name, sign in _COMPLEXITY.items())
    return [sign * size if is_real(size) else math.inf for size, sign in sizes]
