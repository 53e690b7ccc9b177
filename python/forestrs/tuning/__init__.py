"""Choosing a model's parameters by resampling."""

from typing import Any, Literal

from forestrs.tuning._comparison import Comparison, compare
from forestrs.tuning._result import Resampling, Tuned
from forestrs.tuning._search import Search

__all__ = ["Comparison", "Resampling", "Tuned", "compare", "tune"]

# Pickles record a class's module, so these classes report their public one.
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
        A forestrs estimator, or any scikit-learn estimator or pipeline. It is not modified.
    grid
        A dict of lists of values, or a list of such dicts. None is a default grid for the
        type of estimator, and {} cross-validates the estimator as it is.
    cv
        A number of folds, a splitter, (train, test) index pairs, or "oob" for a forest.
    scoring
        The metric that picks the best candidate: a name, a function `metric(y, predicted)`, or a
        scikit-learn scorer. None is RMSE for regression, and log loss for classification.
    rule
        "best", or "1se" for the simplest candidate within one standard error of the best.
    n_iter
        How many candidates to draw from the grid, which may then hold SciPy distributions.
    random_state
        Seeds the folds, the draw of candidates, and a forestrs estimator that has no seed.
    sample_weight
        Row weights, used in both the fits and the metrics.
    groups
        Each row's group, passed to the splitter and to the fits of forestrs estimators. If `cv` is
        a number, each group stays in one fold.
    client
        A `dask.distributed` client, whose workers then fit the folds. X and y stay ordinary tables.
    """
    search = Search(estimator, X, y, sample_weight, groups, random_state)
    return search.run(search.candidates(grid, n_iter), search.folds(cv), scoring, rule, client)
