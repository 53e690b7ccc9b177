"""What a model's predictions depend on."""

from typing import Any

from forestrs._core.estimator import Estimator
from forestrs._core.params import FLAG, NONE, SEQUENCE, check, integer
from forestrs._core.shared_params import SEED, draw_seed
from forestrs._input.frames import as_table
from forestrs._input.pairing import refuse_reordered_index
from forestrs._input.schema import find_column
from forestrs.inspection import _dependence, _importance
from forestrs.inspection._dependence import Dependence
from forestrs.inspection._importance import Importance

__all__ = ["Dependence", "Importance", "partial_dependence", "permutation_importance"]

# Pickles record a class's module, so these classes report their public one.
Dependence.__module__ = Importance.__module__ = __name__

_MAX_REPEATS = 10_000
_MAX_GRID_RESOLUTION = 1000
# The default number of grid values per feature. Two features get fewer, since every pair of values
# costs a prediction of all rows.
_RESOLUTION_FOR_ONE = 50
_RESOLUTION_FOR_TWO = 20


def permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    oob: bool = False,
    scoring: Any = None,
    n_repeats: int = 5,
    random_state: Any = None,
) -> Importance:
    """How much worse a model gets when each feature's values are shuffled.

    Parameters
    ----------
    model
        Any fitted estimator or pipeline, or a result of `tune`.
    X, y
        Held-out rows. With `oob=True`, the rows of the fit, in the same order.
    oob
        Whether to score each of a forest's trees on the rows that it did not see, as R does.
    scoring
        As in `tune`. None is mean squared error or misclassification. `oob=True` takes only None.
    n_repeats
        How many times each feature is shuffled.
    """
    check("oob", oob, FLAG)
    check("n_repeats", n_repeats, integer(1, _MAX_REPEATS))
    check("random_state", random_state, SEED)
    X, y = as_table(X), as_table(y)
    refuse_reordered_index(X, y=y)
    model = _best_estimator(model)
    seed = draw_seed(random_state)
    if not oob:
        return _importance.held_out(model, X, y, scoring, n_repeats, seed)
    check("scoring", scoring, NONE._replace(description="None with oob=True"))
    return _importance.out_of_bag(model, X, y, n_repeats, seed)


def partial_dependence(
    model: Any,
    X: Any,
    features: Any,
    *,
    grid_resolution: int | None = None,
    individual: bool | None = None,
) -> Dependence:
    """The mean prediction for the rows of X, with one or two features set to each value of a grid.

    Parameters
    ----------
    model
        A fitted forestrs tree, forest or booster, or a result of `tune`.
    features
        A column's name or index, or a list of one or two of those.
    grid_resolution
        The maximum number of grid values per feature. None is 50 for one feature, and 20 for two.
    individual
        Whether to keep each row's own (ICE) curve. None keeps them if there is one feature.
    """
    if not isinstance(model := _best_estimator(model), Estimator):
        raise TypeError(
            f"partial_dependence takes a forestrs tree model, not a {type(model).__name__}"
        )
    check("grid_resolution", grid_resolution, NONE | integer(2, _MAX_GRID_RESOLUTION))
    check("individual", individual, NONE | FLAG)
    schema = model._fitted.schema
    given = features if SEQUENCE.holds(features) else [features]
    indices = [find_column("features", each, schema.names, len(schema.fields)) for each in given]
    if len(indices) not in (1, 2) or len(set(indices)) < len(indices):
        raise ValueError(f"features must be one column or two, but is {features!r}")
    resolution = grid_resolution or (
        _RESOLUTION_FOR_ONE if len(indices) == 1 else _RESOLUTION_FOR_TWO
    )
    keeps_individual = len(indices) == 1 if individual is None else individual
    return _dependence.compute(model, X, indices, resolution, keeps_individual)


def _best_estimator(model: Any) -> Any:
    return getattr(model, "best_estimator_", model)
