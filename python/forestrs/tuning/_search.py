"""The search behind `tune`: list the candidates, score them on folds, select one and refit it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from forestrs._core.estimator import Estimator
from forestrs._core.params import NONE, check, integer, is_from_forestrs, one_of
from forestrs._core.progress import progress
from forestrs._core.scoring import Predicted, ScoredRows, Scoring
from forestrs._core.shared_params import FOLDS, SEED, draw_seed
from forestrs._core.table import Table
from forestrs._input.folds import read_folds
from forestrs._input.frames import as_table, count_rows_of
from forestrs._input.pairing import refuse_reordered_index
from forestrs._input.scalars import is_integer
from forestrs._input.targets import Floats, read_classes, read_numbers, read_weights
from forestrs._input.training import TrainingData
from forestrs.resampling import KFold
from forestrs.tuning import _grids
from forestrs.tuning._fitters import Fold, FoldFitter, SharedFoldFitter, clone, has_probabilities
from forestrs.tuning._grids import Candidate
from forestrs.tuning._result import Resampling, Tuned, describe, means_and_deviations
from forestrs.tuning._threads import run_all

# Out-of-bag scoring gives a single score. Its standard error is estimated by scoring this many
# disjoint parts of the rows.
_OUT_OF_BAG_PARTS = 10


class Trial(NamedTuple):
    """The result of one candidate on one fold."""

    predicted: Predicted
    metrics: dict[str, float]


class Search:
    def __init__(
        self, estimator: Any, X: Any, y: Any, weights: Any, groups: Any, random_state: Any
    ) -> None:
        check("random_state", random_state, SEED)
        if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
            raise TypeError(f"estimator must be an estimator instance, but is {estimator!r}")
        X, y = as_table(X), as_table(y)
        refuse_reordered_index(X, y=y, sample_weight=weights, groups=groups)
        self._start = time.perf_counter()
        self._seed = draw_seed(random_state)
        self._estimator = clone(estimator)
        n_rows = count_rows_of(X)
        if _is_classifier(estimator):
            classes, codes = read_classes(y, n_rows, "y", checks_spelling=True)
            self._sample = ScoredRows(X, y, codes, classes, read_weights(weights, n_rows), groups)
        else:
            numbers = read_numbers(y, n_rows, "y")
            self._sample = ScoredRows(X, y, numbers, None, read_weights(weights, n_rows), groups)
        self._training: TrainingData | None = None
        if isinstance(self._estimator, Estimator):
            self._estimator._check_params()
            if self._estimator.random_state is None:
                self._estimator.random_state = self._seed
            training = self._estimator._read(X, y, weights, groups)
            # The class weights are left out here, since each fold computes them from its own rows.
            self._training = replace(training, weights=self._sample.weights)

    def candidates(self, grid: Any, n_iter: int | None) -> list[Candidate]:
        check("n_iter", n_iter, NONE | integer(1))
        if grid is None:
            grid = _grids.default_grid(self._estimator, self._training) if self._training else {}
        return _grids.candidates(grid, n_iter, self._seed)

    def folds(self, cv: Any) -> list[Fold]:
        groups = self._sample.groups
        check("cv", cv, FOLDS | one_of("oob"))
        is_splitter = hasattr(cv, "split") and not isinstance(cv, str)
        if groups is not None and not (is_integer(cv) or is_splitter):
            raise ValueError("groups needs cv to be a number of folds or a splitter")
        if isinstance(cv, str):
            return [None]
        splitter = KFold(cv, random_state=self._seed) if is_integer(cv) else cv
        sample = self._sample
        return list(read_folds(splitter, sample.X, sample.original_y, len(sample.y), groups))

    def run(
        self, candidates: list[Candidate], folds: list[Fold], scoring: Any, rule: str, client: Any
    ) -> Tuned[Any]:
        check("rule", rule, one_of("best", "1se"))
        estimator, sample = self._estimator, self._sample
        fitter = self._fitter(candidates)
        models = []
        for candidate in candidates:
            with _naming_candidate_in_errors([candidate]):
                models.append(fitter.build(candidate))
        score = Scoring(scoring, sample, all(map(has_probabilities, models)))
        if score.needs_model and folds[0] is None:
            raise ValueError("cv='oob' needs scoring to be a name or a metric(y, predicted)")
        families = fitter.families(candidates)
        tasks = [
            ([candidates[index] for index in family], fold) for family in families for fold in folds
        ]
        verbose = estimator.verbose if self._training else None
        with progress(
            verbose, f"Tuning {type(estimator).__name__}", "fit", len(tasks) + 1
        ) as watch:
            if client is None:
                fitter.prepare_shared_data()
                calls = [partial(_run_trials, (fitter, score), *task) for task in tasks]
                results = iter(run_all(calls, fitter.n_threads, watch))
            else:
                from forestrs.dask._cluster import run_each

                # Dask gives each task one thread.
                arguments = [(family, fold, 1) for family, fold in tasks]
                results = iter(run_each(client, _run_trials, (fitter, score), arguments, watch))
            trials: list[list[Trial]] = [[] for _ in candidates]
            for family in families:
                for _ in folds:
                    for index, trial in zip(family, next(results), strict=True):
                        trials[index].append(trial)
            best = self._select(candidates, trials, score, rule)
            watch(len(tasks))
            start = time.perf_counter()
            with _naming_candidate_in_errors([candidates[best]]):
                model = fitter.refit(candidates[best])
        end = time.perf_counter()
        summaries = [means_and_deviations([trial.metrics for trial in each]) for each in trials]
        return Tuned(
            table_=Table.of_rows([a | b for a, b in zip(candidates, summaries, strict=True)]),
            resamples_=Table.of_rows([{"fold": i} | t.metrics for i, t in enumerate(trials[best])]),
            predictions_=self._predictions([trial.predicted for trial in trials[best]]),
            best_index_=best,
            best_estimator_=model,
            candidates_=candidates,
            scoring_=score.name,
            search_seconds_=end - self._start,
            refit_seconds_=end - start,
            _rule=rule,
            _resampling=self._resampling(folds),
        )

    def _fitter(self, candidates: list[Candidate]) -> FoldFitter:
        changes_schema = any({"categorical_features", "on_unknown"} & c.keys() for c in candidates)
        if self._training is None or changes_schema or _overrides_methods(self._estimator):
            return FoldFitter(self._estimator, self._sample)
        return SharedFoldFitter(self._estimator, self._sample, self._training)

    def _select(
        self, candidates: list[Candidate], trials: list[list[Trial]], score: Scoring, rule: str
    ) -> int:
        """The index of the candidate that `rule` selects."""
        scores = np.ma.masked_invalid([[t.metrics[score.name] for t in each] for each in trials])
        if not scores.count():
            raise ValueError(f"{score.name} is undefined on every fold; use fewer, larger folds")
        # Only an imperfect score reveals the metric's direction, so both extremes are tried.
        extremes = (np.unravel_index(i, scores.shape) for i in (scores.argmin(), scores.argmax()))
        is_loss = any(score.is_loss(trials[i][j].predicted, scores[i, j]) for i, j in extremes)
        losses = scores.mean(axis=1) * (1 if is_loss else -1)
        best = int(losses.argmin())
        if rule == "best":
            return best
        best_scores: Floats = scores[best].compressed()
        if len(trials[best]) == 1 and not score.needs_model:
            held_out = trials[best][0].predicted
            n_parts = min(_OUT_OF_BAG_PARTS, len(held_out.rows))
            pieces = (held_out.subset(slice(start, None, n_parts)) for start in range(n_parts))
            best_scores = np.array([score(piece, None)[score.name] for piece in pieces])
            best_scores = best_scores[np.isfinite(best_scores)]
        standard_error = (
            best_scores.std(ddof=1) / np.sqrt(len(best_scores)) if len(best_scores) > 1 else 0.0
        )
        n_features = (
            len(self._training.schema.fields) if self._training else _count_columns(self._sample.X)
        )
        close = np.flatnonzero((losses <= losses[best] + standard_error).filled(False)).tolist()
        return int(min(close, key=lambda index: _grids.complexity(candidates[index], n_features)))

    def _predictions(self, folds: list[Predicted]) -> Table:
        sample = self._sample
        rows = np.concatenate([fold.rows for fold in folds])
        table = Table(
            fold=np.repeat(np.arange(len(folds)), [len(fold.rows) for fold in folds]),
            row=rows.astype(np.int64),
            observed=sample.labelled(sample.y[rows]),
            predicted=sample.labelled(np.concatenate([fold.values for fold in folds])),
        )
        probabilities = [fold.probabilities for fold in folds if fold.probabilities is not None]
        if sample.classes is not None and probabilities:
            names = (f"p_{label}" for label in sample.classes.tolist())
            table.update(zip(names, np.concatenate(probabilities).T, strict=True))
        return table

    def _resampling(self, folds: list[Fold]) -> Resampling:
        sample = self._sample
        pairs = [fold for fold in folds if fold is not None]
        checksums = [crc32(np.sort(rows).data) for pair in pairs for rows in pair]
        checksums += [crc32(each.data) for each in (sample.y, sample.weights) if each is not None]
        sizes = [(len(train), len(test)) for train, test in pairs]
        return Resampling(len(sample.y), sizes, checksums)


def _run_trials(
    shared: tuple[FoldFitter, Scoring], family: list[Candidate], fold: Fold, n_jobs: int
) -> list[Trial]:
    fitter, score = shared
    with _naming_candidate_in_errors(family):
        outcomes = fitter.predict(family, fold, n_jobs)
        return [Trial(predicted, score(predicted, model)) for predicted, model in outcomes]


@contextmanager
def _naming_candidate_in_errors(family: list[Candidate]) -> Iterator[None]:
    """Add the parameters of the family's first candidate to any error."""
    try:
        yield
    except Exception as error:
        if not family[0]:
            raise
        message = f"the candidate {describe(family[0])} failed"
        for error_type in (ValueError, TypeError):
            if isinstance(error, error_type):
                raise error_type(f"{message}: {error}") from error
        error.add_note(message)
        raise


def _overrides_methods(estimator: Any) -> bool:
    """Whether a user's subclass overrides fitting or predicting, which shared work would bypass."""
    methods = (getattr(estimator, name, None) for name in ("fit", "predict", "predict_proba"))
    return any(each and not is_from_forestrs(each) for each in methods)


def _is_classifier(estimator: Any) -> bool:
    if is_from_forestrs(type(estimator)):
        return has_probabilities(estimator)
    if hasattr(estimator, "__sklearn_tags__"):
        return bool(estimator.__sklearn_tags__().estimator_type == "classifier")
    return has_probabilities(estimator)


def _count_columns(X: Any) -> int:
    return int(getattr(X, "shape", (1,))[-1])
