"""Choosing a model's parameters by resampling."""

from typing import Any, Literal

from forestrs.tuning._comparison import Comparison, compare
from forestrs.tuning._result import Resampling, Tuned
from forestrs.tuning._search import Search

__all__ = ["Comparison", "Resampling", "Tuned", "compare", "tune"]

# Pickles name these classes, so they go by their public path.
Comparison.__module__ = Resampling.__module__ = Tuned.__module__ = __name__


def tune[Model](
    estimator: Model,
    X: Any,
    y: Any,
    *,
    grid: Any = None,
    cv: Any = 10,
    scoring: Any = None,
    rule: Literal["best", "1se"] = "best",
    n_iter: int | None = None,
    random_state: Any = 0,
    sample_weight: Any = None,
    groups: Any = None,
    client: Any = None,
) -> Tuned[Model]:
    """Score each candidate of a grid on held-out rows, pick one, and fit it on all rows.

    Parameters
    ----------
    estimator
        One of ours, or any estimator or pipeline of scikit-learn's kind. It stays as it is.
    grid
        A dict of lists of values, or a list of such dicts. None is the family's default grid,
        and {} resamples the one model.
    cv
        A number of folds, a splitter, (train, test) index pairs, or "oob" for a forest.
    scoring
        What picks the winner: a metric's name, `metric(y, predicted)`, or a scorer of
        scikit-learn's. None is RMSE or log loss.
    rule
        "best", or "1se" for the simplest candidate within one standard error of the best.
    n_iter
        How many candidates to draw from the grid, which may then hold SciPy distributions.
    random_state
        Seeds the folds, the draw, and one of our estimators if it has no seed of its own.
    sample_weight
        Weights the fits and the metrics.
    groups
        Goes to the splitter, and to the fits of our own estimators. With a number of folds, each
        group stays in one fold.
    client
        A `dask.distributed` client, whose workers then fit the folds. X and y stay ordinary tables.
    """
    search = Search(estimator, X, y, sample_weight, groups, random_state)
    return search.run(search.candidates(grid, n_iter), search.folds(cv), scoring, rule, client)
