"""The result of a search."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from forestrs._core.table import Table
from forestrs.plotting._tuning import choose_metric, draw_profile

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Resampling(NamedTuple):
    """Enough of a search's rows and folds to tell whether another had the same."""

    n_rows: int
    sizes: list[tuple[int, int]]
    """Each fold's training and held-out rows. It is empty out of bag."""
    checksums: list[int]

    def __str__(self) -> str:
        if not self.sizes:
            return f"{self.n_rows} rows, each scored out of bag"
        counts = sorted({n_train for n_train, _ in self.sizes})
        trained = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
        return f"{self.n_rows} rows in {len(self.sizes)} resamples, each trained on {trained}"


def describe(candidate: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in candidate.items())


def mean_and_spread(folds: list[dict[str, float]]) -> dict[str, float]:
    """Each metric's mean and standard deviation, over the folds in which it is defined."""
    means, spreads = {}, {}
    for name in folds[0]:
        values = np.array([fold[name] for fold in folds])
        values = values[~np.isnan(values)]
        means[name] = float(values.mean()) if len(values) else np.nan
        spreads[f"{name}_sd"] = float(values.std(ddof=1)) if len(values) > 1 else np.nan
    return means | spreads


@dataclass(frozen=True, eq=False, repr=False)
class Tuned[Model]:
    """What `tune` found. It prints as a summary, and predicts with the winner."""

    table_: Table
    """A row for each candidate: its parameters, each metric's mean, and with `_sd` its spread."""
    resamples_: Table
    """The winner's metrics on each fold."""
    predictions_: Table
    """The winner's held-out `fold`, `row`, `observed` and `predicted`, and `p_` for each class."""
    best_index_: int
    best_estimator_: Model
    """The winner, fitted on all rows."""
    candidates_: list[dict[str, Any]]
    scoring_: str
    """The metric that picked the winner."""
    search_seconds_: float
    refit_seconds_: float
    _rule: str
    _resampling: Resampling

    @property
    def best_params_(self) -> dict[str, Any]:
        """The winner's values from the grid."""
        return dict(self.candidates_[self.best_index_])

    @property
    def best_score_(self) -> float:
        """The winner's mean of `scoring_`."""
        return float(self.table_[self.scoring_][self.best_index_])

    @property
    def _metrics(self) -> list[str]:
        return list(self.resamples_)[1:]

    def predict(self, X: Any) -> Any:
        """The winner's predictions."""
        return cast(Any, self.best_estimator_).predict(X)

    def predict_proba(self, X: Any) -> Any:
        """The winner's class probabilities."""
        return cast(Any, self.best_estimator_).predict_proba(X)

    def __getattr__(self, name: str) -> Any:
        is_winners = not name.startswith("_") and hasattr(vars(self).get("best_estimator_"), name)
        advice = f"; use best_estimator_.{name}" * is_winners
        raise AttributeError(f"a result of tune has no {name!r}{advice}")

    def plot(self, metric: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """The tuning profile: a metric's mean and standard error against the parameters."""
        metric = choose_metric(metric, self.scoring_, self._metrics)
        errors = self.table_[f"{metric}_sd"] / np.sqrt(len(self.resamples_["fold"]))
        return draw_profile(
            self.candidates_, self.table_[metric], errors, self.best_index_, metric, ax
        )

    def __repr__(self) -> str:
        table, has_folds = self.table_, len(self._resampling.sizes) > 1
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
