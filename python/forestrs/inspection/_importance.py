"""Permutation importance."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from forestrs._core.estimator import Estimator
from forestrs._core.progress import progress
from forestrs._core.scoring import Predicted, ScoredRows, Scoring
from forestrs._core.table import Table
from forestrs._core.tasks import labelled
from forestrs._input.frames import read_frame
from forestrs._input.targets import Floats, read_class_columns, read_number_columns
from forestrs.forest._base import Forest
from forestrs.inspection._perturb import column_of, predict_with_values, shuffled
from forestrs.plotting._canvas import draw_bars

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Shuffles are predicted in batches of this many, which trades memory for fewer calls.
_REPEATS_AT_ONCE = 10


class Importance:
    """The result of `permutation_importance`. It prints as a table, most important first."""

    importances: Floats
    """How much worse the metric got, for each feature and each repeat or tree."""
    importances_mean: Floats
    importances_std: Floats
    table_: Table
    """Each `feature` in the order of X, with its `importance` and `standard_error`."""
    metric_: str

    def __init__(self, names: list[str], importances: Floats, metric: str) -> None:
        self.importances = importances
        self.metric_ = metric
        n_trials = importances.shape[1]
        self.importances_mean, self.importances_std = importances.mean(1), importances.std(1)
        errors = self.importances_std / (np.sqrt(n_trials - 1) or np.nan)
        self.table_ = Table(feature=names, importance=self.importances_mean, standard_error=errors)

    def __repr__(self) -> str:
        order = np.argsort(-self.importances_mean, kind="stable")
        ranked = Table(**{name: column[order] for name, column in self.table_.items()})
        return f"The {self.metric_} when a feature is shuffled\n\n{ranked!r}"

    def plot(self, *, top: int = 20, ax: "Axes | None" = None) -> "Axes":
        """The `top` features, each with its standard error."""
        names, means, errors = self.table_.values()
        return draw_bars(names, means, errors, f"{self.metric_} ± standard error", top, ax)


def out_of_bag(model: Any, X: Any, y: Any, n_repeats: int, seed: int) -> Importance:
    if not isinstance(model, Forest):
        raise ValueError(f"oob=True needs one of forestrs's forests, not a {type(model).__name__}")
    rises = model._shuffle_out_of_bag(X, y, n_repeats, seed)
    if not len(rises := rises[~np.isnan(rises[:, 0])]):
        raise ValueError("oob=True needs rows that some tree did not see")
    is_misclassification = len(model._fitted.labels) == 1
    metric = (
        f"rise in each tree's {'misclassification' if is_misclassification else 'squared error'}"
    )
    return Importance(model._fitted.schema.labels(), rises.T, metric)


def held_out(model: Any, X: Any, y: Any, scoring: Any, n_repeats: int, seed: int) -> Importance:
    """Permutation importance on the given rows. A forestrs model is fed its encoded columns
    directly, and any other model gets shuffled copies of X."""
    scorer = _Scorer(model, X, y, scoring)
    if isinstance(model, Estimator) and not scorer.needs_model:
        fitted = model._fitted
        blocks = model._encode(X)
        names = fitted.schema.labels()
        is_used = fitted.model.used_features()

        def scores(feature: int, permutations: NDArray[Any]) -> list[float]:
            batches = predict_with_values(
                model, blocks, {feature: column_of(blocks, feature)[permutations.T]}
            )
            by_shuffle = np.concatenate([outputs for _, outputs in batches]).swapaxes(0, 1)
            return [scorer(fitted.predictions(each), each.view, None) for each in by_shuffle]

    else:
        frame = read_frame(X)
        names = [str(name) for name in frame.names or (f"x{i}" for i in range(frame.n_columns))]
        is_used = [True] * len(names)

        def scores(feature: int, permutations: NDArray[Any]) -> list[float]:
            tables = (shuffled(X, feature, permutation) for permutation in permutations)
            return [
                scorer(
                    model.predict(table),
                    partial(methodcaller("predict_proba", table), model),
                    table,
                )
                for table in tables
            ]

    rng = np.random.RandomState(seed % 2**32)
    rises = np.zeros((len(names), n_repeats))
    n_rows = len(scorer.y)
    (baseline,) = scores(0, np.arange(n_rows)[None])
    features = np.flatnonzero(is_used).tolist()
    verbose = model.verbose if isinstance(model, Estimator) else None
    with progress(verbose, "Permutation importance", "shuffle", n_repeats * len(features)) as watch:
        for first in range(0, n_repeats, _REPEATS_AT_ONCE):
            # Features are shuffled one at a time, so they can all use the same permutations.
            repeats = range(first, min(first + _REPEATS_AT_ONCE, n_repeats))
            permutations = np.array([rng.permutation(n_rows) for _ in repeats])
            for index, feature in enumerate(features):
                watch(first * len(features) + index * len(repeats))
                rises[feature, repeats] = np.subtract(scores(feature, permutations), baseline)
    # A perfect baseline would not reveal the metric's direction, so the most changed score is used.
    sign = scorer.sign(baseline + rises.flat[np.abs(rises).argmax()])
    return Importance(
        names, sign * rises + 0.0, f"{'rise' if sign > 0 else 'fall'} in {scorer.name}"
    )


class _Scorer:
    """Scores predictions of y, by `scoring` or else by misclassification or mean squared error."""

    def __init__(self, model: Any, X: Any, y: Any, scoring: Any) -> None:
        self._model = model
        n_rows = read_frame(X).n_rows
        if not n_rows:
            raise ValueError("X has no rows")
        self._is_classifier = hasattr(model, "classes_")
        if self._is_classifier:
            self.y = labelled(*read_class_columns(y, n_rows))
        else:
            self.y = read_number_columns(y, n_rows)
        self.name = "misclassification" if self._is_classifier else "mean squared error"
        self._scoring = None
        self.needs_model = False
        if scoring is None:
            return
        if self.y.ndim > 1:
            raise ValueError("scoring takes one target, and y has several")
        classes = np.union1d(model.classes_, self.y) if self._is_classifier else None
        codes = self.y if classes is None else np.searchsorted(classes, self.y)
        self._sample = ScoredRows(X, y, codes, classes, None)
        self._scoring = Scoring(scoring, self._sample, hasattr(model, "predict_proba"))
        self.name, self.needs_model = self._scoring.name, self._scoring.needs_model

    def __call__(self, predicted: Any, predict_proba: Callable[[], Floats], X: Any) -> float:
        if self._scoring is None:
            if np.size(predicted) != self.y.size:
                raise ValueError(
                    f"y has shape {self.y.shape}, and the predictions have {np.shape(predicted)}"
                )
            predicted = np.reshape(predicted, self.y.shape)
            return float(
                np.mean(predicted != self.y if self._is_classifier else (predicted - self.y) ** 2)
            )
        scored = Predicted(np.arange(len(self.y)), np.ravel(predicted))
        if (classes := self._sample.classes) is not None:
            probabilities = None
            if hasattr(self._model, "predict_proba"):
                probabilities = self._sample.widen_probabilities(
                    predict_proba(), self._model.classes_
                )
            scored = Predicted(scored.rows, np.searchsorted(classes, scored.values), probabilities)
        return self._scoring(scored, self._model, X)[self.name]

    def sign(self, score: float) -> int:
        """1 if a higher score is worse, and -1 if it is better. `score` must not be a perfect
        one."""
        rows = Predicted(np.arange(len(self.y)), self.y)
        return 1 if self._scoring is None or self._scoring.is_loss(rows, score) else -1
