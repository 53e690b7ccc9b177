"""What the two boosters share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._base import Estimator
from ._boosting_params import BoostedShape
from ._fitted import Fitted, Training
from ._folds import stratified_share
from ._frames import naming, read_frame
from ._groups import count_features, draw_seed
from ._params import is_integer
from ._progress import progress
from ._structure import Integers
from ._targets import Floats, read_numbers, read_weights
from .tree import DecisionTreeRegressor

_LEAST_ROWS_TO_HOLD_OUT = 10_000

Rows = tuple[Training, Floats | None]
"""Rows to learn from or validate on, with their offsets."""


def read_offset(offset: Any, n_rows: int, name: str = "offset") -> Floats | None:
    """A column for each raw score."""
    if offset is None:
        return None
    if np.ndim(offset) != 2:
        return read_numbers(offset, n_rows, name)[:, None]
    return np.column_stack([read_numbers(column, n_rows, name) for column in np.asarray(offset).T])


class Booster(BoostedShape, Estimator):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Learn from an array or a frame. `offset` is added to the raw scores, as the log of an
        exposure is. `X_val` and `y_val` give the validation curve, and serve early stopping."""
        self._check_params()
        training = self._read(X, y, sample_weight)
        train, validation = (training, read_offset(offset, len(training.y))), None
        if any(given is not None for given in (X_val, y_val, sample_weight_val, offset_val)):
            if X_val is None or y_val is None or (offset is None) != (offset_val is None):
                raise ValueError(
                    "give X_val and y_val together, and offset_val if there is an offset"
                )
            with naming("the validation data (X_val, y_val)"):
                held_out = self._read_validation(training, X_val, y_val, sample_weight_val)
            validation = held_out, read_offset(offset_val, len(held_out.y), "offset_val")
        self._state = self._boost(train, validation)
        return self

    def _fit(self, training: Training) -> Fitted:
        return self._boost((training, None), None)

    def _read_validation(self, training: Training, X: Any, y: Any, sample_weight: Any) -> Training:
        frame = read_frame(X)
        blocks = training.schema.encode(frame, type(self).__name__)
        self._check_target(y)
        values, labels, weights = self._read_target(
            y, read_weights(sample_weight, frame.n_rows), frame.n_rows
        )
        if labels:
            code_of = {label: code for code, label in enumerate(training.labels[0].tolist())}
            if unknown := [label for label in labels[0].tolist() if label not in code_of]:
                raise ValueError(f"y has the label {unknown[0]!r}, which the training rows lack")
            values = np.array([code_of[label] for label in labels[0].tolist()], np.uint32)[values]
        return replace(training, blocks=blocks, y=values, weights=weights, sorted=None)

    def _stops_early(self, n_rows: int, has_validation: bool) -> bool:
        if not isinstance(self.early_stopping, str):
            return bool(self.early_stopping)
        has_rows = has_validation or n_rows > _LEAST_ROWS_TO_HOLD_OUT
        return self.n_iter_no_change is not None or (self.n_estimators is None and has_rows)

    def _has_fixed_rounds(self) -> bool:
        """Whether its rounds are the first ones of any longer fit, whatever the data."""
        return self.n_estimators is not None and not self._stops_early(0, False)

    def _hold_out(self, train: Rows, seed: int) -> tuple[Rows, Rows]:
        training, offset = train
        weights = np.ones(len(training.y)) if training.weights is None else training.weights
        rows, share = np.flatnonzero(weights), self.validation_fraction
        count = int(share) if is_integer(share) else max(1, round(share * len(rows)))
        rng, are_labels = np.random.RandomState(seed % 2**32), bool(training.labels)
        rows = rows[stratified_share(training.y[rows], count, rng, are_labels)]
        if not 0 < len(rows) < training.n_rows:
            raise ValueError(
                f"validation_fraction={share} cannot divide {training.n_rows} rows to stop early"
            )
        # A row of weight zero is as if it were not there, which saves copying the table.
        rest = weights.copy()
        rest[rows] = 0
        held_out = training.take(rows), None if offset is None else offset[rows]
        return (replace(training, weights=rest), offset), held_out

    def _boost(self, train: Rows, validation: Rows | None) -> Fitted:
        earlier, params, (training, _) = self._continued(), self.get_params(), train
        seed = earlier.results["seed"] if earlier else draw_seed(self.random_state)
        stops_early = self._stops_early(training.n_rows, validation is not None)
        if stops_early and validation is None:
            train, validation = self._hold_out(train, seed)
        if params.get("quantile") is not None and params["loss"] != "quantile":
            raise ValueError(
                f"quantile is given, but loss is {params['loss']!r}; set loss='quantile'"
            )
        n_rounds = self.n_estimators or (1000 if stops_early else 100)
        options = self._shape_options(training.schema, training.n_rows) | {
            "loss": params["loss"],
            "quantile": params.get("quantile") or params.get("alpha", 0.5),
            "n_rounds": n_rounds,
            "patience": (self.n_iter_no_change or 10) if stops_early else None,
            "seed": seed,
            "start": earlier.model if earlier else None,
        }
        n_kept = earlier.model.n_rounds if earlier else 0
        with progress(self.verbose, type(self).__name__, n_rounds - n_kept, "round") as watch:
            model, *curves = _native.fit_booster(
                (train[0].native(), train[1]),
                validation and (validation[0].native(), validation[1]),
                options,
                self.n_jobs,
                watch,
            )
        results: dict[str, Any] = {
            "seed": seed,
            "max_features_": count_features(self.max_features, len(training.schema.fields)),
        }
        for name, curve in zip(
            ["train_score_", "validation_score_"][: 1 + bool(validation)], curves, strict=False
        ):
            before = earlier.results.get(name, [np.nan] * n_kept) if earlier else []
            results[name] = np.concatenate([before, curve])
        return training.fitted(model, params, results)

    def _raw(self, X: Any, offset: Any) -> Floats:
        return _with_offset(self._fitted.model.predict_raw(self._encode(X), self.n_jobs), offset)

    def _finished(self, X: Any, offset: Any) -> Floats:
        if offset is None:
            return self._outputs(X)
        return self._fitted.model.finish_raw(self._raw(X, offset))

    def _staged_raw(self, X: Any, offset: Any) -> Iterator[Floats]:
        model, blocks, total = self._fitted.model, self._encode(X), np.zeros(1)
        for done in range(model.n_rounds):
            raw = total + model.rounds(done, done + 1).predict_raw(blocks, self.n_jobs)
            total = raw
            yield _with_offset(raw.copy(), offset)

    def _staged(self, X: Any, offset: Any) -> Iterator[Floats]:
        return map(self._fitted.model.finish_raw, self._staged_raw(X, offset))

    @property
    def n_estimators_(self) -> int:
        """The number of rounds kept."""
        return self._fitted.model.n_rounds

    n_iter_ = n_estimators_

    @property
    def n_trees_per_iteration_(self) -> int:
        """One, or the number of classes if that is over two."""
        return len(self._fitted.model) // self.n_estimators_

    @property
    def train_score_(self) -> Floats:
        """The mean loss on the training rows after each round."""
        return np.array(self._fitted.results["train_score_"])

    @property
    def validation_score_(self) -> Floats:
        """The mean loss on the validation rows after each round."""
        return np.array(self._result("validation_score_", "early stopping or X_val"))

    @property
    def estimators_(self) -> NDArray[Any]:
        """The shrunken trees as regression trees, with shape (rounds, trees in a round)."""
        fitted = self._fitted
        members = DecisionTreeRegressor._members(
            replace(fitted, labels=[]), DecisionTreeRegressor().get_params()
        )
        return np.fromiter(members, object).reshape(self.n_estimators_, -1)

    def _leaves(self, X: Any) -> Integers:
        leaves = self._fitted.model.apply(self._encode(X), self.n_jobs)
        return leaves.reshape(len(leaves), self.n_estimators_, self.n_trees_per_iteration_)


def _with_offset(raw: Floats, offset: Any) -> Floats:
    if (columns := read_offset(offset, len(raw))) is not None:
        if columns.shape != raw.shape:
            raise ValueError(f"offset has shape {columns.shape}, and needs {raw.shape}")
        raw += columns
    return raw
