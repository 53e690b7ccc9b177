"""Fitting a search's candidates on its folds.

A family is a set of candidates whose models can all be derived from one fit, because they differ
only in `n_estimators` or `ccp_alpha`.
"""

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
from forestrs._input.targets import read_classes, read_numbers, restrict_class_weight
from forestrs._input.training import TrainingData
from forestrs.boosting._base import Booster
from forestrs.forest._base import Forest
from forestrs.tree._cart import Cart
from forestrs.tuning._grids import Candidate

Fold = tuple[Rows, Rows] | None
"""A fold's (train, test) rows. None means fitting on all rows and scoring them out of bag."""


def clone(estimator: Any) -> Any:
    if hasattr(estimator, "__sklearn_clone__"):
        return estimator.__sklearn_clone__()
    return type(estimator)(**deepcopy(estimator.get_params(deep=False)))


class FoldFitter:
    """Fits any estimator through scikit-learn's protocol. Fits run one at a time, because the
    estimator may use all cores itself."""

    n_threads = 1

    def __init__(self, estimator: Any, sample: ScoredRows) -> None:
        self.estimator, self.sample = estimator, sample

    def build(self, candidate: Candidate) -> Any:
        """An unfitted copy of the estimator with the candidate's parameters."""
        # The values are copied because one may itself be an estimator, such as a pipeline step.
        return clone(self.estimator).set_params(**deepcopy(candidate))

    def prepare_shared_data(self) -> None:
        """Do the work that all fits share, before they start in parallel."""

    def families(self, candidates: list[Candidate]) -> list[list[int]]:
        """Group the candidates into families, and return the indices in each."""
        return [[index] for index in range(len(candidates))]

    def predict(
        self, family: list[Candidate], fold: Fold, n_jobs: int
    ) -> Iterator[tuple[Predicted, Any]]:
        """Fit a family on a fold, and yield each candidate's held-out predictions and model."""
        if fold is None:
            raise ValueError("cv='oob' needs one of forestrs's forests")
        train, test = fold
        sample = self.sample
        model = self._fit(family[0], train)
        X = take_rows(sample.X, test)
        if sample.classes is None:
            yield Predicted(test, read_numbers(model.predict(X), len(test), "predict(X)")), model
            return
        labels, codes = read_classes(model.predict(X), len(test), "predict(X)")
        probabilities = (
            sample.widen_probabilities(model.predict_proba(X), model.classes_)
            if has_probabilities(model)
            else None
        )
        yield Predicted(test, np.searchsorted(sample.classes, labels)[codes], probabilities), model

    def refit(self, candidate: Candidate) -> Any:
        return self._fit(candidate, None)

    def _fit(self, candidate: Candidate, rows: Rows | None) -> Any:
        model = self.build(candidate)
        sample = self.sample
        prefix, last = _last_step(model)
        given = {"sample_weight": sample.weights}
        if isinstance(last, Estimator):
            given["groups"] = sample.groups
        if isinstance(last, Classifier) and sample.classes is not None and rows is not None:
            present = sample.classes[np.unique(sample.y[rows])]
            last.class_weight = restrict_class_weight(last.class_weight, present)

        def part(data: Any) -> Any:
            return data if rows is None else take_rows(data, rows)

        extras = {prefix + name: part(data) for name, data in given.items() if data is not None}
        model.fit(part(sample.X), part(sample.original_y), **extras)
        return model


def has_probabilities(estimator: Any) -> bool:
    return hasattr(estimator, "predict_proba")


def _last_step(model: Any) -> tuple[str, Any]:
    """The prefix that routes `fit` arguments to a pipeline's final estimator, and that
    estimator."""
    if not hasattr(model, "steps"):
        return "", model
    from sklearn import get_config

    name, last = model.steps[-1]
    prefix, estimator = _last_step(last)
    return "" if get_config()["enable_metadata_routing"] else f"{name}__{prefix}", estimator


class SharedFoldFitter(FoldFitter):
    """Fits forestrs estimators with shared work: the table is read and sorted once for all folds,
    and each family needs only one fit."""

    def __init__(self, estimator: Estimator, sample: ScoredRows, training: TrainingData) -> None:
        super().__init__(estimator, sample)
        self.n_threads = _native.count_threads(estimator.n_jobs)
        self._unsorted = training

    @cached_property
    def _training(self) -> TrainingData:
        order = _native.Sorted(self._unsorted.native(), self.estimator.n_jobs)
        return replace(self._unsorted, sorted=(order, np.arange(len(self.sample.y), dtype="u4")))

    def prepare_shared_data(self) -> None:
        _ = self._training

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the sorted table, which each process builds for itself."""
        return {name: value for name, value in vars(self).items() if name != "_training"}

    def build(self, candidate: Candidate) -> Any:
        model = super().build(candidate)
        model._check_params()
        if isinstance(model, Classifier) and isinstance(model.class_weight, dict):
            # A fold drops the weights of labels that it lacks, which would hide a misspelt label.
            # So the weights are checked here against all the labels.
            model._apply_class_weight(self._unsorted.labels, self._unsorted.y[:1], None)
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
        training = self._fold_data(models[0], None if fold is None else fold[0])
        rows = np.arange(len(training.y)) if fold is None else fold[1]
        blocks = [] if fold is None else self._training.take(rows).blocks
        for model, fitted in zip(models, _fit_family(models, training), strict=True):
            model._state = fitted
            if fold is None:
                # The forest already has all its trees, so a warm start only scores them.
                model._state = model.set_params(warm_start=True, oob_score=True)._fit(training)
                outputs = model._state.results.oob_predictions
            else:
                outputs = model._outputs_from_blocks(blocks)
            if not training.labels:
                predicted = Predicted(rows, outputs[:, 0])
            else:
                probabilities = self.sample.widen_probabilities(outputs, model.classes_)
                predicted = Predicted(rows, probabilities.argmax(axis=1), probabilities)
            yield predicted.subset(~np.isnan(outputs[:, 0])), model

    def refit(self, candidate: Candidate) -> Any:
        model = self.build(candidate)
        verbose = model.verbose
        training = self._fold_data(model, None)
        fitted = model.set_params(verbose=False)._fit(training)
        return model._with_fit(replace(fitted, params=fitted.params | {"verbose": verbose}))

    def _fold_data(self, model: Any, rows: Rows | None) -> TrainingData:
        """The training data that `model.fit` would read from these rows alone. None is all rows."""
        training = self._training if rows is None else self._training.take(rows)
        if not training.labels:
            return training
        present, codes = np.unique(training.y, return_inverse=True)
        labels = [training.labels[0][present]]
        y = codes.astype(np.uint32)
        in_fold = model._shallow_copy(
            {"class_weight": restrict_class_weight(model.class_weight, labels[0])}
        )
        weights = in_fold._apply_class_weight(labels, y, training.weights)
        return replace(training, y=y, labels=labels, weights=weights)


def _derivable_parameters(model: Any) -> list[str]:
    """The parameters for which the model of any value can be derived exactly from one fit."""
    can_prune = isinstance(model, Cart) and model._declared_params()["ccp_alpha"] != "cv"
    can_truncate = isinstance(model, Forest) or (
        isinstance(model, Booster) and model._has_fixed_rounds()
    )
    return ["ccp_alpha"] * can_prune + ["n_estimators"] * can_truncate


def _fit_family(models: list[Any], training: TrainingData) -> Iterator[Fitted]:
    """Fit the family's largest model once, and derive each model by pruning or dropping trees."""
    largest = clone(models[0])
    derivable = _derivable_parameters(models[0])
    alphas = {model.ccp_alpha for model in models if "ccp_alpha" in derivable}
    if "n_estimators" in derivable:
        largest.n_estimators = max(model.n_estimators for model in models)
    if len(alphas) > 1:
        largest.ccp_alpha = 0.0
    if isinstance(largest, Forest):
        largest.oob_score = False
    fitted = largest._fit(training)
    pruned = {}
    if len(alphas) > 1:
        positive = sorted(alphas - {0})
        pruned = dict(zip(positive, fitted.model.prune(positive, largest._prune_on()), strict=True))
    for model in models:
        trees = pruned.get(getattr(model, "ccp_alpha", None), fitted.model)
        if "n_estimators" in derivable:
            trees = trees.rounds(0, min(model.n_estimators, trees.n_rounds))
        yield replace(fitted, model=trees, params=model._declared_params())
