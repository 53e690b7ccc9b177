"""The base class of the gradient boosting regressor and classifier."""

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
from forestrs._input.frames import prefix_errors, read_frame
from forestrs._input.pairing import refuse_reordered_index
from forestrs._input.targets import Floats, read_numbers, read_weights
from forestrs._input.training import TrainingData
from forestrs.boosting._params import BoosterParams
from forestrs.tree import DecisionTreeRegressor
from forestrs.tree._structure import Integers


def read_offset(offset: Any, n_rows: int, name: str = "offset") -> Floats | None:
    """Read an offset as a matrix with a column for each raw score."""
    if offset is None:
        return None
    if np.ndim(offset) != 2:
        return read_numbers(offset, n_rows, name)[:, None]
    return np.column_stack([read_numbers(column, n_rows, name) for column in np.asarray(offset).T])


@dataclass(frozen=True)
class BoosterResults(FitResults):
    boosters: list[dict[str, Any]] | None = None
    """The settings of each booster in the average, as `boosters_` shows them."""
    train_score_: Floats | None = None
    validation_score_: Floats | None = None
    n_exchanges: int | None = None
    """On a cluster, the number of all-reduce calls."""
    n_bytes_sent: int | None = None
    """On a cluster, the bytes that the first worker sent."""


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
        """Fit the model to an array, a sparse matrix or a frame.

        Rows with the same value in `groups` stay on the same side of every hold-out that the fit
        makes. `offset` is added to the raw scores; the log of an exposure is a typical one. `X_val`
        and `y_val` are used for `validation_score_` and for early stopping.
        """
        self._check_params()
        refuse_reordered_index(X, offset=offset)
        training = self._read(X, y, sample_weight, groups)
        training.offset = read_offset(offset, len(training.y))
        validation = None
        if any(given is not None for given in (X_val, y_val, sample_weight_val, offset_val)):
            if X_val is None or y_val is None or (offset is None) != (offset_val is None):
                raise ValueError(
                    "give X_val and y_val together, and offset_val if there is an offset"
                )
            with prefix_errors("the validation data (X_val, y_val)"):
                refuse_reordered_index(
                    X_val, y=y_val, sample_weight=sample_weight_val, offset=offset_val
                )
                validation = self._read_validation(training, X_val, y_val, sample_weight_val)
            validation.offset = read_offset(offset_val, len(validation.y), "offset_val")
        self._state = self._fit(training, validation)
        return self

    @property
    def _results(self) -> BoosterResults:
        return cast(BoosterResults, self._fitted.results)

    def _warm_start_fit(self) -> Fitted | None:
        return self._fitted if self.warm_start and self.__sklearn_is_fitted__() else None

    def _fit(self, training: TrainingData, validation: TrainingData | None = None) -> Fitted:
        earlier = self._warm_start_fit()
        previous: BoosterResults = earlier.results if earlier else BoosterResults()
        seed = draw_seed(self.random_state) if previous.seed is None else previous.seed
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
            train_score_=_extend_loss_curve(previous.train_score_, fit.train_loss, fit),
            validation_score_=_extend_loss_curve(
                previous.validation_score_, fit.validation_loss, fit
            ),
        )
        return Fitted.of(training, fit.model, self._declared_params(), results)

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
        """Whether the fit is certain to equal the first `n_estimators` rounds of any longer fit."""
        may_stop = self.early_stopping not in ("auto", False) or self.n_iter_no_change is not None
        return self.n_estimators is not None and not may_stop

    def _raw_scores(self, X: Any, offset: Any) -> Floats:
        refuse_reordered_index(X, offset=offset)
        return _add_offset(self._fitted.model.predict_raw(self._encode(X), self.n_jobs), offset)

    def _outputs_with_offset(self, X: Any, offset: Any) -> Floats:
        if offset is None:
            return self._outputs(X)
        return self._fitted.model.apply_link(self._raw_scores(X, offset))

    def _staged_raw_scores(self, X: Any, offset: Any) -> Iterator[Floats]:
        refuse_reordered_index(X, offset=offset)
        model = self._fitted.model
        blocks = self._encode(X)
        total = np.zeros(1)
        for index in range(model.n_rounds):
            total = total + model.rounds(index, index + 1).predict_raw(blocks, self.n_jobs)
            yield _add_offset(total.copy(), offset)

    def _staged_outputs(self, X: Any, offset: Any) -> Iterator[Floats]:
        return map(self._fitted.model.apply_link, self._staged_raw_scores(X, offset))

    @property
    def n_estimators_(self) -> int:
        """The number of rounds kept."""
        return self._fitted.model.n_rounds

    n_iter_ = n_estimators_

    @property
    def boosters_(self) -> Table:
        """The settings that the last fit used, with a row for each booster that it averaged."""
        return Table.of_rows(required(self._results.boosters, "boosters_"))

    @property
    def n_trees_per_iteration_(self) -> int:
        """The trees in each round: one for each class if there are more than two, and else one."""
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
        """The trees as fitted regression trees, with shape (rounds, trees per round). Their leaf
        values include the learning rate."""
        fitted = self._fitted
        members = DecisionTreeRegressor._members(
            replace(fitted, labels=[]),
            DecisionTreeRegressor(on_unknown=self.on_unknown)._declared_params(),
        )
        return np.fromiter(members, object).reshape(self.n_estimators_, -1)

    def _leaves(self, X: Any) -> Integers:
        leaves = self._fitted.model.apply(self._encode(X), self.n_jobs)
        return leaves.reshape(len(leaves), self.n_estimators_, self.n_trees_per_iteration_)


def _extend_loss_curve(
    earlier: Floats | None, added: list[float], fit: _native.BoosterFit
) -> Floats | None:
    """Append a fit's losses to the curve of a warm start. Earlier rounds without one get NaN."""
    if not added:
        # If rounds were added without this curve, the earlier one is out of date.
        return None if fit.train_loss else earlier
    n_earlier = fit.model.n_rounds - len(added)
    return np.concatenate([np.full(n_earlier, np.nan) if earlier is None else earlier, added])


def _add_offset(raw: Floats, offset: Any) -> Floats:
    """Add any offset to the raw scores in place, and return them."""
    if (columns := read_offset(offset, len(raw))) is not None:
        if columns.shape != raw.shape:
            raise ValueError(f"offset has shape {columns.shape}, and needs {raw.shape}")
        raw += columns
    return raw
