"""Comparing models on the same folds."""

from collections.abc import Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from forestrs._core.table import Table
from forestrs._input.targets import Floats
from forestrs.plotting._tuning import draw_boxes
from forestrs.tuning import _student
from forestrs.tuning._result import Tuned

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The confidence level of the intervals for differences.
_COVERAGE = 0.95


def compare(results: Mapping[str, Tuned[Any]]) -> Comparison:
    """Compare the best models of several results of `tune`, which must have used the same folds."""
    is_named = isinstance(results, Mapping) and len(results) > 0
    if not is_named or not all(isinstance(result, Tuned) for result in results.values()):
        raise TypeError("compare takes a dict of names to results of tune")
    (first_name, first), *_ = results.items()
    for name, result in results.items():
        if len(result._resampling.sizes) < 2:
            raise ValueError(f"{name!r} was not scored on two or more folds, which compare needs")
        if result._resampling != first._resampling:
            raise ValueError(
                f"{first_name!r} and {name!r} were scored on different folds, targets or weights; "
                "tune both on the same rows with the same cv"
            )
    return Comparison({str(name): result for name, result in results.items()})


class Comparison:
    """The result of `compare`. It prints as its three tables."""

    summary_: Table
    """For each metric and model: `min`, `q1`, `median`, `mean`, `q3` and `max` over the folds."""
    differences_: Table
    """For each metric and pair: the mean of `model` minus `versus`, a 95% interval and a
    p-value."""
    times_: Table
    """The seconds that each model's whole search took, and that its final fit took."""

    def __init__(self, results: dict[str, Tuned[Any]]) -> None:
        first = next(iter(results.values()))
        self._resampling, self._scoring = first._resampling, first.scoring_
        shared = [m for m in first._metrics if all(m in r._metrics for r in results.values())]
        self._scores = {m: {name: r.resamples_[m] for name, r in results.items()} for m in shared}
        n_train, n_test = np.sum(self._resampling.sizes, axis=0)
        self.summary_ = Table.of_rows(
            [
                {"metric": metric, "model": name} | _quartiles(scores)
                for metric, models in self._scores.items()
                for name, scores in models.items()
            ]
        )
        self.differences_ = Table.of_rows(
            [
                {"metric": metric, "model": a, "versus": b}
                | _difference(models[a] - models[b], n_test / n_train)
                for metric, models in self._scores.items()
                for a, b in combinations(models, 2)
            ]
        )
        self.times_ = Table(
            model=list(results),
            search_seconds=[result.search_seconds_ for result in results.values()],
            refit_seconds=[result.refit_seconds_ for result in results.values()],
        )

    def plot(self, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """A box plot of each model's scores on the folds."""
        return draw_boxes(self._scores, metric, self._scoring, ax)

    def __repr__(self) -> str:
        parts = [f"Models on {self._resampling}", repr(self.summary_)]
        if self.differences_:
            title = f"Paired differences, with {_COVERAGE:.0%} intervals for overlapping folds"
            parts += [title, repr(self.differences_)]
        return "\n\n".join([*parts, repr(self.times_)])


def _quartiles(scores: Floats) -> dict[str, Any]:
    scores = scores if np.isnan(scores).all() else scores[~np.isnan(scores)]
    lowest, q1, median, q3, highest = np.quantile(scores, [0, 0.25, 0.5, 0.75, 1])
    return {
        "min": lowest,
        "q1": q1,
        "median": median,
        "mean": scores.mean(),
        "q3": q3,
        "max": highest,
    }


def _difference(differences: Floats, test_per_train: float) -> dict[str, Any]:
    """A paired t-test on the folds. They share training rows, so the variance is corrected as in
    Nadeau and Bengio (2003)."""
    differences = differences[~np.isnan(differences)]
    mean = margin = p_value = np.nan
    if (degrees_of_freedom := len(differences) - 1) > 0:
        mean = differences.mean()
        standard_error = np.sqrt(differences.var(ddof=1) * (1 / len(differences) + test_per_train))
        margin = standard_error * _student.critical_value(_COVERAGE, degrees_of_freedom)
        p_value = (
            _student.two_sided_p_value(mean / standard_error, degrees_of_freedom)
            if standard_error
            else float(mean == 0)
        )
    return {"difference": mean, "lower": mean - margin, "upper": mean + margin, "p_value": p_value}
