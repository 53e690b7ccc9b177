"""Fitting candidates on folds: any estimator by its public methods, ours with shared work."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from forestrs import _native
from forestrs._core.estimator import Estimator
from forestrs._core.fitted import Fitted
from forestrs._core.scoring import Predicted, ScoredRows
from forestrs._core.tasks import Classifier
from forestrs._input.folds import Rows
from forestrs._input.frames import take_rows
from forestrs._input.targets import for_classes, read_classes, read_numbers
from forestrs._input.training import TrainingData
from forestrs.boosting._base import Booster
from forestrs.forest._base import Forest
from forestrs.tree._cart import Cart
from forestrs.tuning._grids import Candidate

Fold = tuple[Rows, Rows] | None
"""The rows to train and test on. None is all rows, each scored out of bag."""


def clone(estimator: Any) -> Any:
    if hasattr(estimator, "__sklearn_clone__"):
        return estimator.__sklearn_clone__()
    return type(estimator)(**deepcopy(estimator.get_params(deep=False)))


class FoldFitter:
    """One fit after another, through scikit-learn's protocol. The estimator may use all cores."""

    n_threads = 1

    def __init__(self, estimator: Any, sample: ScoredRows) -> None:
        self.estimator, self.sample = estimator, sample

    def build(self, candidate: Candidate) -> Any:
        # A value may be an estimator itself, as for a step of a pipeline.
        return clone(self.estimator).set_params(**deepcopy(candidate))

    def get_ready(self) -> None:
        """Do any work that all fits share, before they start side by side."""

    def families(self, candidates: list[Candidate]) -> list[list[int]]:
        """The indices of the candidates that one fit serves, for each such fit."""
        return [[index] for index in range(len(candidates))]

    def predict(
        self, family: list[Candidate], fold: Fold, n_jobs: int
    ) -> Iterator[tuple[Predicted, Any]]:
        """Each candidate's held-out predictions, and its model."""
        if fold is None:
            raise ValueError("cv='oob' needs one of forestrs's forests")
        (train, test), sample = fold, self.sample
        model, X = self._fit(family[0], train), take_rows(sample.X, test)
        if sample.classes is None:
            yield Predicted(test, read_numbers(model.predict(X), len(test), "predict(X)")), model
            return
        labels, codes = read_classes(model.predict(X), len(test), "predict(X)")
        shares = (
            sample.spread(model.predict_proba(X), model.classes_)
            if has_probabilities(model)
            else None
        )
        yield Predicted(test, np.searchsorted(sample.classes, labels)[codes], shares), model

    def refit(self, candidate: Candidate) -> Any:
        return self._fit(candidate, None)

    def _fit(self, candidate: Candidate, rows: Rows | None) -> Any:
        model, sample = self.build(candidate), self.sample
        (prefix, last), given = _last_step(model), {"sample_weight": sample.weights}
        if isinstance(last, Estimator):
            given["groups"] = sample.groups
        if isinstance(last, Classifier) and sample.classes is not None and rows is not None:
            present = sample.classes[np.unique(sample.y[rows])]
            last.class_weight = for_classes(last.class_weight, present)

        def part(data: Any) -> Any:
            return data if rows is None else take_rows(data, rows)

        extras = {prefix + name: part(data) for name, data in given.items() if data is not None}
        model.fit(part(sample.X), part(sample.given_y), **extras)
        return model


def has_probabilities(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba")


def _last_step(model: Any) -> tuple[str, Any]:
    """The estimator that ends a pipeline, and the prefix of its `fit`'s arguments."""
    if not hasattr(model, "steps"):
        return "", model
    from sklearn import get_config

    name, last = model.steps[-1]
    prefix, estimator = _last_step(last)
    return "" if get_config()["enable_metadata_routing"] else f"{name}__{prefix}", estimator


class SharedFoldFitter(FoldFitter):
    """The table is read and sorted once, and smaller models are derived from larger ones."""

    def __init__(self, estimator: Estimator, sample: ScoredRows, training: TrainingData) -> None:
        super().__init__(estimator, sample)
        self.n_threads = _native.count_threads(estimator.n_jobs)
        self._unsorted = training

    @cached_property
    def _training(self) -> TrainingData:
        order = _native.Sorted(self._unsorted.native(), self.estimator.n_jobs)
        return replace(self._unsorted, sorted=(order, np.arange(len(self.sample.y), dtype="u4")))

    def get_ready(self) -> None:
        _ = self._training

    def __getstate__(self) -> dict[str, Any]:
        """Each process sorts the table for itself."""
        return {name: value for name, value in vars(self).items() if name != "_training"}

    def build(self, candidate: Candidate) -> Any:
        model = super().build(candidate)
        model._check_params()
        if isinstance(model, Classifier) and isinstance(model.class_weight, dict):
            # Each fold leaves out the labels that it lacks, so a misspelt one is caught here.
            model._weigh(self._unsorted.labels, self._unsorted.y[:1], None)
        return model

    def families(self, candidates: list[Candidate]) -> list[list[int]]:
        families: dict[object, list[int]] = {}
        for index, candidate in enumerate(candidates):
            derivable = _derivable_parameters(self.build(candidate))
            fixed = (
                (name, repr(value) if np.isscalar(value) else id(value))
                for name, value in candidate.items()
                if name not in derivable
            )
            families.setdefault((frozenset(fixed), *derivable), []).append(index)
        return list(families.values())

    def predict(
        self, family: list[Candidate], fold: Fold, n_jobs: int
    ) -> Iterator[tuple[Predicted, Any]]:
        models = [self.build(each).set_params(n_jobs=n_jobs, verbose=False) for each in family]
        if fold is None and not isinstance(self.estimator, Forest):
            raise ValueError(f"cv='oob' needs a forest, not a {type(self.estimator).__name__}")
        training = self._prepare(models[0], None if fold is None else fold[0])
        rows = np.arange(len(training.y)) if fold is None else fold[1]
        blocks = [] if fold is None else self._training.take(rows).blocks
        for model, fitted in zip(models, _fit_family(models, training), strict=True):
            model._state = fitted
            if fold is None:
                # It has all its trees, so this only scores them.
                model._state = model.set_params(warm_start=True, oob_score=True)._fit(training)
                outputs = model._state.results.oob_predictions
            else:
                outputs = model._encoded_outputs(blocks)
            if not training.labels:
                predicted = Predicted(rows, outputs[:, 0])
            else:
                shares = self.sample.spread(outputs, model.classes_)
                predicted = Predicted(rows, shares.argmax(axis=1), shares)
            yield predicted.part(~np.isnan(outputs[:, 0])), model

    def refit(self, candidate: Candidate) -> Any:
        model = self.build(candidate)
        verbose, training = model.verbose, self._prepare(model, None)
        fitted = model.set_params(verbose=False)._fit(training)
        return model._with_fit(replace(fitted, params=fitted.params | {"verbose": verbose}))

    def _prepare(self, model: Any, rows: Rows | None) -> TrainingData:
        """What `model.fit` would make of these rows alone."""
        training = self._training if rows is None else self._training.take(rows)
        if not training.labels:
            return training
        present, codes = np.unique(training.y, return_inverse=True)
        labels, y = [training.labels[0][present]], codes.astype(np.uint32)
        in_fold = model._with({"class_weight": for_classes(model.class_weight, labels[0])})
        weights = in_fold._weigh(labels, y, training.weights)
        return replace(training, y=y, labels=labels, weights=weights)


def _derivable_parameters(model: Any) -> list[str]:
    """The parameters for which one fit gives the exact models of all values."""
    is_pruned = isinstance(model, Cart) and model._own_params()["ccp_alpha"] != "cv"
    is_counted = isinstance(model, Forest) or (
        isinstance(model, Booster) and model._has_fixed_rounds()
    )
    return ["ccp_alpha"] * is_pruned + ["n_estimators"] * is_counted


def _fit_family(models: list[Any], training: TrainingData) -> Iterator[Fitted]:
    largest, derivable = clone(models[0]), _derivable_parameters(models[0])
    alphas = {model.ccp_alpha for model in models if "ccp_alpha" in derivable}
    if "n_estimators" in derivable:
        largest.n_estimators = max(model.n_estimators for model in models)
    if len(alphas) > 1:
        largest.ccp_alpha = 0.0
    if isinstance(largest, Forest):
        largest.oob_score = False
    fitted, pruned = largest._fit(training), {}
    if len(alphas) > 1:
        positive = sorted(alphas - {0})
        pruned = dict(zip(positive, fitted.model.prune(positive, largest._prune_on()), strict=True))
    for model in models:
        trees = pruned.get(getattr(model, "ccp_alpha", None), fitted.model)
        if "n_estimators" in derivable:
            trees = trees.rounds(0, min(model.n_estimators, trees.n_rounds))
        yield replace(fitted, model=trees, params=model._own_params())
