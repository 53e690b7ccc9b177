"""What the two boosters share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._core.fitted import FitResults, Fitted, required
from forestrs._core.progress import progress
from forestrs._core.shared_params import draw_seed
from forestrs._core.table import Table
from forestrs._input.frames import naming, read_frame
from forestrs._input.pairing import refuse_other_order
from forestrs._input.targets import Floats, read_numbers, read_weights
from forestrs._input.training import TrainingData
from forestrs.boosting._params import BoosterParams
from forestrs.tree import DecisionTreeRegressor
from forestrs.tree._structure import Integers


def read_offset(offset: Any, n_rows: int, name: str = "offset") -> Floats | None:
    """A column for each raw score."""
    if offset is None:
        return None
    if np.ndim(offset) != 2:
        return read_numbers(offset, n_rows, name)[:, None]
    return np.column_stack([read_numbers(column, n_rows, name) for column in np.asarray(offset).T])


@dataclass(frozen=True)
class BoosterResults(FitResults):
    boosters: list[dict[str, Any]] | None = None
    train_score_: Floats | None = None
    validation_score_: Floats | None = None
    n_exchanges: int | None = None
    """On a cluster: how many messages the first worker sent, and their bytes."""
    n_bytes_sent: int | None = None


class Booster(BoosterParams):
    _results_class = BoosterResults
    _is_booster = True

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Learn from an array or a frame. Rows of one of the `groups` stay on the same side of
        every hold-out that the fit makes. `offset` is added to the raw scores, as the log of an
        exposure is. `X_val` and `y_val` give the validation curve, and serve early stopping."""
        self._check_params()
        refuse_other_order(X, offset=offset)
        training = self._read(X, y, sample_weight, groups)
        training.offset, validation = read_offset(offset, len(training.y)), None
        if any(given is not None for given in (X_val, y_val, sample_weight_val, offset_val)):
            if X_val is None or y_val is None or (offset is None) != (offset_val is None):
                raise ValueError(
                    "give X_val and y_val together, and offset_val if there is an offset"
                )
            with naming("the validation data (X_val, y_val)"):
                refuse_other_order(
                    X_val, y=y_val, sample_weight=sample_weight_val, offset=offset_val
                )
                validation = self._read_validation(training, X_val, y_val, sample_weight_val)
            validation.offset = read_offset(offset_val, len(validation.y), "offset_val")
        self._state = self._fit(training, validation)
        return self

    @property
    def _results(self) -> BoosterResults:
        return cast(BoosterResults, self._fitted.results)

    def _continued(self) -> Fitted | None:
        return self._fitted if self.warm_start and self.__sklearn_is_fitted__() else None

    def _fit(self, training: TrainingData, validation: TrainingData | None = None) -> Fitted:
        earlier = self._continued()
        before: BoosterResults = earlier.results if earlier else BoosterResults()
        seed = draw_seed(self.random_state) if before.seed is None else before.seed
        with progress(self.verbose, type(self).__name__, "round") as watch:
            fit = _native.fit_booster(
                training.native(),
                validation.native() if validation else None,
                self._boost_params(training.schema, seed),
                earlier.model if earlier else None,
                self.n_jobs,
                watch,
            )
        results = BoosterResults(
            seed=seed,
            max_features_=fit.boosters[0]["max_features"],
            boosters=fit.boosters,
            train_score_=_extended(before.train_score_, fit.train_loss, fit),
            validation_score_=_extended(before.validation_score_, fit.validation_loss, fit),
        )
        return Fitted.of(training, fit.model, self._own_params(), results)

    def _read_validation(
        self, training: TrainingData, X: Any, y: Any, sample_weight: Any
    ) -> TrainingData:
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
        return replace(training, blocks=blocks, y=values, weights=weights, groups=None, sorted=None)

    def _has_fixed_rounds(self) -> bool:
        """Whether its rounds are certain to be the first ones of any longer fit."""
        may_stop = self.early_stopping not in ("auto", False) or self.n_iter_no_change is not None
        return self.n_estimators is not None and not may_stop

    def _raw(self, X: Any, offset: Any) -> Floats:
        refuse_other_order(X, offset=offset)
        return _with_offset(self._fitted.model.predict_raw(self._encode(X), self.n_jobs), offset)

    def _finished(self, X: Any, offset: Any) -> Floats:
        if offset is None:
            return self._outputs(X)
        return self._fitted.model.finish_raw(self._raw(X, offset))

    def _staged_raw(self, X: Any, offset: Any) -> Iterator[Floats]:
        refuse_other_order(X, offset=offset)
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
    def boosters_(self) -> Table:
        """The settings that the last fit used: a row for each booster of an average, or one row."""
        return Table.of_rows(required(self._results.boosters, "boosters_"))

    @property
    def n_trees_per_iteration_(self) -> int:
        """One, or the number of classes if that is over two."""
        return len(self._fitted.model) // self.n_estimators_

    @property
    def train_score_(self) -> Floats:
        """The mean loss on the training rows after each round."""
        return np.array(required(self._results.train_score_, "train_score_"))

    @property
    def validation_score_(self) -> Floats:
        """The mean loss on the validation rows after each round."""
        return np.array(
            required(
                self._results.validation_score_, "validation_score_", "a fit with validation rows"
            )
        )

    @property
    def estimators_(self) -> NDArray[Any]:
        """The shrunken trees as regression trees, with shape (rounds, trees in a round)."""
        fitted = self._fitted
        members = DecisionTreeRegressor._members(
            replace(fitted, labels=[]),
            DecisionTreeRegressor(on_unknown=self.on_unknown)._own_params(),
        )
        return np.fromiter(members, object).reshape(self.n_estimators_, -1)

    def _leaves(self, X: Any) -> Integers:
        leaves = self._fitted.model.apply(self._encode(X), self.n_jobs)
        return leaves.reshape(len(leaves), self.n_estimators_, self.n_trees_per_iteration_)


def _extended(earlier: Floats | None, added: list[float], fit: _native.BoosterFit) -> Floats | None:
    """A loss curve after a fit. Rounds of a warm start that had no such curve get NaN."""
    if not added:
        # If rounds were added without this curve, the earlier one is out of date.
        return None if fit.train_loss else earlier
    n_earlier = fit.model.n_rounds - len(added)
    return np.concatenate([np.full(n_earlier, np.nan) if earlier is None else earlier, added])


def _with_offset(raw: Floats, offset: Any) -> Floats:
    if (columns := read_offset(offset, len(raw))) is not None:
        if columns.shape != raw.shape:
            raise ValueError(f"offset has shape {columns.shape}, and needs {raw.shape}")
        raw += columns
    return raw
