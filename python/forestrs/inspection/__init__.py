"""What a model's predictions depend on."""

from typing import Any

from forestrs._core.estimator import Estimator
from forestrs._core.params import FLAG, NONE, SEQUENCE, check, integer
from forestrs._core.shared_params import SEED, draw_seed
from forestrs._input.frames import as_table
from forestrs._input.pairing import refuse_other_order
from forestrs._input.schema import find_column
from forestrs.inspection import _dependence, _importance
from forestrs.inspection._dependence import Dependence
from forestrs.inspection._importance import Importance

__all__ = ["Dependence", "Importance", "partial_dependence", "permutation_importance"]

# Pickles name these classes, so they go by their public path.
Dependence.__module__ = Importance.__module__ = __name__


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
        Held-out rows, or with `oob` those of the fit.
    oob
        Whether to score each of a forest's trees on the rows that it did not see, as R does.
    scoring
        As in `tune`. None is the mean squared error or misclassification, which `oob` needs.
    """
    check("oob", oob, FLAG)
    check("n_repeats", n_repeats, integer(1, 10_000))
    check("random_state", random_state, SEED)
    X, y = as_table(X), as_table(y)
    refuse_other_order(X, y=y)
    model, seed = _winner(model), draw_seed(random_state)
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
        One of our trees, forests or boosters, or a result of `tune`.
    features
        A name or an index, or a list of one or two.
    grid_resolution
        The most values of a feature. None is 50, or 20 for each of two.
    individual
        Whether to keep each row's own curve. None: for one feature.
    """
    if not isinstance(model := _winner(model), Estimator):
        raise TypeError(
            f"partial_dependence takes a forestrs tree model, not a {type(model).__name__}"
        )
    check("grid_resolution", grid_resolution, NONE | integer(2, 1000))
    check("individual", individual, NONE | FLAG)
    schema, given = model._fitted.schema, features if SEQUENCE.holds(features) else [features]
    indices = [find_column("features", each, schema.names, len(schema.fields)) for each in given]
    if len(indices) not in (1, 2) or len(set(indices)) < len(indices):
        raise ValueError(f"features must be one column or two, but is {features!r}")
    resolution = grid_resolution or (50 if len(indices) == 1 else 20)
    keeps_rows = len(indices) == 1 if individual is None else individual
    return _dependence.find(model, X, indices, resolution, keeps_rows)


def _winner(model: Any) -> Any:
    return getattr(model, "best_estimator_", model)
