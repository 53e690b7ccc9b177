"""The result of a search."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from forestrs._core.table import Table
from forestrs.plotting._tuning import choose_metric, draw_profile

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Resampling(NamedTuple):
    """A fingerprint of a search's rows and folds, to tell whether another search used the same."""

    n_rows: int
    sizes: list[tuple[int, int]]
    """Each fold's numbers of training and held-out rows. It is empty for out-of-bag scoring."""
    checksums: list[int]

    def __str__(self) -> str:
        if not self.sizes:
            return f"{self.n_rows} rows, each scored out of bag"
        counts = sorted({n_train for n_train, _ in self.sizes})
        trained = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
        return f"{self.n_rows} rows in {len(self.sizes)} resamples, each trained on {trained}"


def describe(candidate: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in candidate.items())


def means_and_deviations(folds: list[dict[str, float]]) -> dict[str, float]:
    """Each metric's mean and standard deviation, over the folds in which it is defined."""
    means, deviations = {}, {}
    for name in folds[0]:
        values = np.array([fold[name] for fold in folds])
        values = values[~np.isnan(values)]
        means[name] = float(values.mean()) if len(values) else np.nan
        deviations[f"{name}_sd"] = float(values.std(ddof=1)) if len(values) > 1 else np.nan
    return means | deviations


@dataclass(frozen=True, eq=False, repr=False)
class Tuned[Model]:
    """The result of `tune`. It prints as a summary, and predicts with the best estimator."""

    table_: Table
    """A row for each candidate, with its parameters and each metric's mean over the folds. The
    columns that end in `_sd` hold the standard deviations."""
    resamples_: Table
    """The best candidate's metrics on each fold."""
    predictions_: Table
    """The best candidate's held-out predictions: `fold`, `row`, `observed`, `predicted`, and each
    class's probability as `p_<label>`."""
    best_index_: int
    best_estimator_: Model
    """The best candidate, fitted on all rows."""
    candidates_: list[dict[str, Any]]
    scoring_: str
    """The name of the metric that picked the best candidate."""
    search_seconds_: float
    refit_seconds_: float
    _rule: str
    _resampling: Resampling

    @property
    def best_params_(self) -> dict[str, Any]:
        """The best candidate's values from the grid."""
        return dict(self.candidates_[self.best_index_])

    @property
    def best_score_(self) -> float:
        """The best candidate's mean of the metric `scoring_`."""
        return float(self.table_[self.scoring_][self.best_index_])

    @property
    def _metrics(self) -> list[str]:
        return list(self.resamples_)[1:]

    def predict(self, X: Any) -> Any:
        """The predictions of `best_estimator_`."""
        return cast(Any, self.best_estimator_).predict(X)

    def predict_proba(self, X: Any) -> Any:
        """The class probabilities of `best_estimator_`."""
        return cast(Any, self.best_estimator_).predict_proba(X)

    def __getattr__(self, name: str) -> Any:
        is_on_best = not name.startswith("_") and hasattr(vars(self).get("best_estimator_"), name)
        advice = f"; use best_estimator_.{name}" * is_on_best
        raise AttributeError(f"a result of tune has no {name!r}{advice}")

    def plot(self, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """The tuning profile: a metric's mean and standard error against the parameters."""
        metric = choose_metric(metric, self.scoring_, self._metrics)
        errors = self.table_[f"{metric}_sd"] / np.sqrt(len(self.resamples_["fold"]))
        return draw_profile(
            self.candidates_, self.table_[metric], errors, self.best_index_, metric, ax
        )

    def __repr__(self) -> str:
        table = self.table_
        has_folds = len(self._resampling.sizes) > 1
        names = dict.fromkeys(name for candidate in self.candidates_ for name in candidate)
        shown = Table(
            **{"": np.where(np.arange(len(self.candidates_)) == self.best_index_, "*", "")}
        )
        for name in names:
            is_plain = table[name].dtype != object
            shown[name] = table[name] if is_plain else np.array([str(v) for v in table[name]])
        for name in self._metrics:
            cells = zip(table[name], table[f"{name}_sd"], strict=True)
            shown[name] = np.array(
                [f"{mean:#.4g} ({sd:#.2g})" if has_folds else f"{mean:#.4g}" for mean, sd in cells]
            )
        lines = [f"{type(self.best_estimator_).__name__} on {self._resampling}"]
        lines += ["Mean (standard deviation) over the resamples:"] * has_folds
        lines += ["", repr(shown)]
        if names:
            how = (
                "best" if self._rule == "best" else "simplest within one standard error of the best"
            )
            lines += ["", f"* The {how} {self.scoring_}: {describe(self.best_params_)}"]
        return "\n".join(lines)
