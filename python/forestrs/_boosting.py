"""What the two boosters share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _native, _recipes
from ._base import Estimator
from ._boosting_params import SHOWN, BoostedShape
from ._fitted import Fitted, Training
from ._fitter import Fitter, Rows
from ._frames import naming, read_frame
from ._groups import draw_seed
from ._pairing import refuse_other_order
from ._params import is_auto
from ._recipes import Outcome, Size
from ._structure import Integers
from ._table import Table
from ._targets import Floats, read_numbers, read_weights
from .tree import DecisionTreeRegressor

_LOW_COUNT_SHARE = 0.05
_MEAN_LOSSES = ("squared_error", "poisson", "gamma")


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
        train, validation = (training, read_offset(offset, len(training.y))), None
        if any(given is not None for given in (X_val, y_val, sample_weight_val, offset_val)):
            if X_val is None or y_val is None or (offset is None) != (offset_val is None):
                raise ValueError(
                    "give X_val and y_val together, and offset_val if there is an offset"
                )
            with naming("the validation data (X_val, y_val)"):
                refuse_other_order(
                    X_val, y=y_val, sample_weight=sample_weight_val, offset=offset_val
                )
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
        return replace(training, blocks=blocks, y=values, weights=weights, groups=None, sorted=None)

    def _stops_early(self, has_validation: bool) -> bool:
        if not isinstance(self.early_stopping, str):
            return bool(self.early_stopping)
        return self.n_iter_no_change is not None or (self.n_estimators is None and has_validation)

    def _has_fixed_rounds(self) -> bool:
        """Whether its rounds are the first ones of any longer fit, whatever the data."""
        return self.n_estimators is not None and not self._stops_early(False)

    def _boost(self, train: Rows, validation: Rows | None, size: Size | None = None) -> Fitted:
        """`size` is that of a whole table, of which `train` is a share."""
        earlier, training = self._continued(), train[0]
        seed = earlier.results["seed"] if earlier else draw_seed(self.random_state)
        whole, stops_early = size or self._size(training), self._stops_early(validation is not None)
        start = earlier.model if earlier else None
        fitter = Fitter(self, train, validation, start, whole.n_rows, seed)
        if self.n_estimators is None and is_auto(self.early_stopping) and not stops_early:
            rate = None if isinstance(self.learning_rate, str) else self.learning_rate
            outcome = _recipes.average(whole, rate, fitter)
            if earlier and outcome.validation_loss:
                # The kept rounds may have been fitted on the rows that the pilots held out.
                outcome = outcome._replace(validation_loss=[np.nan] * len(outcome.train_loss))
        else:
            one = _recipes.plain(whole)
            total = self.n_estimators or (1000 if stops_early else 100)
            one["n_estimators"] = total - fitter.n_kept
            if stops_early:
                one["n_iter_no_change"] = self.n_iter_no_change or 10
                one |= {} if validation else {"validation_fraction": 0.1}
            outcome = fitter.fit([fitter.settle(one)], "validation_fraction" in one)
        return training.fitted(outcome.model, self._own_params(), _results(outcome, earlier, seed))

    def _size(self, training: Training) -> Size:
        rows, n_classes = training.counted_rows(), sum(map(len, training.labels))
        weights = np.ones(len(rows)) if training.weights is None else training.weights[rows]
        # Low quantiles, since one row's weight or one group's counts may dwarf all others.
        lowest_tenth, median = np.quantile(weights, [0.1, 0.5], method="higher").tolist()
        unit, loss = min(10 * lowest_tenth, median), self._own_params()["loss"]
        if loss == "poisson":
            counts = weights * np.abs(training.y[rows])
            low = np.quantile(counts[counts > 0], _LOW_COUNT_SHARE) if counts.any() else 0
            unit = float(min((counts / len(rows)).sum(), low))
        is_wild = loss in _MEAN_LOSSES and _native.has_wild_values(training.y[rows])
        return Size(len(rows), n_classes if n_classes > 2 else 1, unit, is_wild)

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
        return Table.of_rows(self._fitted.results["boosters"])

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
        return np.array(self._result("validation_score_", "validation rows"))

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


def _results(outcome: Outcome, earlier: Fitted | None, seed: int) -> dict[str, Any]:
    boosters = [
        {"n_estimators": n_rounds} | {name: member[name] for name in SHOWN}
        for n_rounds, member in zip(outcome.n_rounds, outcome.members, strict=True)
    ]
    results = {"seed": seed, "boosters": boosters, "max_features_": boosters[0]["max_features"]}
    curves = {"train_score_": outcome.train_loss, "validation_score_": outcome.validation_loss}
    for name, curve in curves.items():
        before = earlier.results.get(name) if earlier else None
        if curve or (before is not None and not outcome.train_loss):
            gap = [np.nan] * (outcome.model.n_rounds - len(curve))
            results[name] = np.concatenate([gap if before is None else before, curve])
    return results


def _with_offset(raw: Floats, offset: Any) -> Floats:
    if (columns := read_offset(offset, len(raw))) is not None:
        if columns.shape != raw.shape:
            raise ValueError(f"offset has shape {columns.shape}, and needs {raw.shape}")
        raw += columns
    return raw
