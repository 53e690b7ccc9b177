"""What every tree estimator does: check, fit all or nothing, predict, score and save."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from . import _metrics, _native, _records
from ._fitted import Classes, Fitted, Training, side_by_side
from ._frames import as_table, read_frame
from ._groups import N_JOBS, ClassWeight, Running
from ._holdouts import read_groups
from ._learner import Learner, NumberLearner
from ._pairing import refuse_other_order, refuse_target_in_features
from ._params import check
from ._progress import progress
from ._schema import Blocks, Schema
from ._targets import Floats, read_class_columns, read_number_columns, read_weights, weigh_classes

if TYPE_CHECKING:
    from onnx import ModelProto

Target = tuple[NDArray[Any], Classes, Floats | None]
"""Numbers or codes, the labels behind the codes, and the rows' weights."""


_NEW_LEVEL = (
    "warm_start cannot add levels. Fit from the start on all rows, or make the new levels missing"
)


class Estimator(Learner, Running):
    """A model that is made of trees."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Learn from an array, a sparse matrix, or a pandas, polars or pyarrow frame, as it is.
        Rows of one of the `groups` stay together wherever the fit holds rows out to choose a
        setting."""
        self._check_params()
        self._state = self._fit(self._read(X, y, sample_weight, groups))
        return self

    @classmethod
    def _from_fit(cls, fitted: Fitted) -> Self:
        estimator = cls(**fitted.params)
        estimator._state = fitted
        return estimator

    def _with_fit(self, fitted: Fitted) -> Self:
        """A copy that holds another fit, and the parameters of that."""
        return self._with(fitted.params | {"_state": fitted})

    def _with_schema(self, state: Fitted, schema: Schema) -> Fitted:
        return replace(
            state, schema=schema, params=state.params | {"on_unknown": schema.on_unknown}
        )

    def _fit(self, training: Training) -> Fitted:
        raise NotImplementedError

    def _read_target(self, y: Any, weights: Floats | None, n_rows: int) -> Target:
        raise NotImplementedError

    def _continued(self) -> Fitted | None:
        """The fit that the next one adds to."""
        is_continued = getattr(self, "warm_start", False) and "_state" in vars(self)
        return self._fitted if is_continued else None

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Training:
        X, y = as_table(X), as_table(y)
        refuse_other_order(X, y=y, sample_weight=sample_weight, groups=groups)
        self._check_target(y)
        frame = read_frame(X)
        if earlier := self._continued():
            strict = earlier.schema.with_on_unknown(_NEW_LEVEL)
            schema, blocks = earlier.schema, strict.encode(frame, type(self).__name__)
        else:
            schema, blocks = Schema.learn(frame, self.categorical_features, self.on_unknown)
        refuse_target_in_features(frame, y)
        weights = read_weights(sample_weight, frame.n_rows)
        training = Training(schema, blocks, *self._read_target(y, weights, frame.n_rows), (X, y))
        training.groups = read_groups(groups, frame.n_rows)
        if earlier and [*map(list, earlier.labels)] != [*map(list, training.labels)]:
            raise ValueError(f"warm_start needs the classes of the first fit, {earlier.labels}")
        return training

    @property
    def _fitted(self) -> Fitted:
        state: Fitted | None = vars(self).get("_state")
        if state is not None and state.schema.on_unknown == self.on_unknown:
            return state
        return cast(Fitted, self._learned)

    def _result(self, name: str, needs: str) -> Any:
        if name not in self._fitted.results:
            raise AttributeError(f"{name} exists only after a fit with {needs}")
        return self._fitted.results[name]

    def _n_jobs(self) -> int | None:
        if self.n_jobs is not None and not (type(self.n_jobs) is int and 0 < self.n_jobs < 2**31):
            check("n_jobs", self.n_jobs, N_JOBS)
        return self.n_jobs

    def _encode(self, X: Any) -> Blocks:
        self._n_jobs()
        return self._fitted.schema.encode(read_frame(X), type(self).__name__)

    def _outputs(self, X: Any) -> Floats:
        fitted = self._fitted
        if fitted.schema.takes_as_it_is(X):
            return fitted.model.predict([X], fitted.is_hard, self._n_jobs())
        outputs = _records.predict_few(fitted, X, self._n_jobs(), type(self).__name__)
        return self._encoded_outputs(self._encode(X)) if outputs is None else outputs

    def _encoded_outputs(self, blocks: Blocks) -> Floats:
        return self._fitted.model.predict(blocks, self._fitted.is_hard, self.n_jobs)

    def predict_one(self, record: Any) -> Any:
        """The prediction for one mapping of names to values, or one sequence of values, as a
        Python value. Levels are given as they are, and None is missing."""
        fitted = self._fitted
        outputs = _records.predict_one(fitted, record)
        if fitted.n_targets > 1:
            return fitted.predictions(outputs)[0].tolist()
        return fitted.labels[0].item(outputs.argmax()) if fitted.labels else outputs.item()

    @property
    def n_outputs_(self) -> int:
        """The number of targets."""
        return self._fitted.n_targets

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the fall in impurity."""
        fitted = self._fitted
        return fitted.derive("importances", lambda: fitted.model.importances(self._n_jobs())).copy()

    def _explainer(self) -> _native.Explainer:
        fitted = self._fitted
        return fitted.derive(
            "explainer", lambda: _native.Explainer(fitted.model, fitted.is_hard, self._n_jobs())
        )

    def shap_values(self, X: Any) -> Floats:
        """Each feature's exact part in each row's output: (rows, features), with a third axis for
        several outputs. With `expected_value_` they add up to a booster's raw scores, and to any
        other model's numbers or probabilities."""
        blocks, explainer = self._encode(X), self._explainer()
        with progress(self.verbose, "SHAP values", blocks[0].shape[0], "row") as watch:
            values = explainer.shap_values(blocks, self.n_jobs, watch)
        return values[:, :, 0] if values.shape[2] == 1 else values

    @property
    def expected_value_(self) -> Any:
        """The mean output over the rows that the trees were grown on: a number, or one for each."""
        means = self._explainer().expected()
        return means[0] if len(means) == 1 else np.array(means)

    def save(self, path: Any) -> None:
        """Write the fitted model to a path, whole or not at all, or to a binary file."""
        from . import _saving

        _saving.write(path, _saving.to_bytes(self._own_name(), self._fitted, self._n_jobs()))

    def to_onnx(self) -> "ModelProto":
        """The fitted model as an ONNX graph in float64. It needs the `onnx` extra."""
        from ._onnx import to_onnx

        return to_onnx(self._own_name(), self._fitted)

    def _own_name(self) -> str:
        """A user's subclass goes by the class of ours that it extends."""
        ours = (
            kind for kind in type(self).__mro__ if kind.__module__.startswith(f"{__package__}.")
        )
        return next(ours).__name__

    def __getstate__(self) -> dict[str, Any]:
        from . import _saving

        state, foreign = dict(vars(self)), list[Any]()
        if "_state" in state:
            state["_state"] = (
                _saving.to_bytes(self._own_name(), self._fitted, None, foreign),
                foreign,
            )
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        from . import _saving

        vars(self).update(state)
        if "_state" in state:
            self._state = _saving.from_bytes(*state["_state"])[1]


class Regressor(NumberLearner, Estimator):
    def _read_target(self, y: Any, weights: Floats | None, n_rows: int) -> Target:
        return read_number_columns(y, n_rows), [], weights

    def predict(self, X: Any) -> Floats:
        """A number for each row, or a column for each of several targets."""
        outputs = self._outputs(X)
        return self._state.predictions(outputs)


class Classifier(ClassWeight, Estimator):
    def _read_target(self, y: Any, weights: Floats | None, n_rows: int) -> Target:
        labels, codes = read_class_columns(y, n_rows)
        return codes, labels, self._weigh(labels, codes, weights)

    def _weigh(self, labels: Classes, codes: NDArray[Any], weights: Floats | None) -> Floats | None:
        return weigh_classes(self.class_weight, labels, codes, weights)

    def _for_each_target(self, items: list[Any]) -> Any:
        return items if self._fitted.n_targets > 1 else items[0]

    @property
    def classes_(self) -> Any:
        """The labels in the order of `predict_proba`'s columns; a list for several targets."""
        return self._for_each_target([labels.copy() for labels in self._fitted.labels])

    @property
    def n_classes_(self) -> Any:
        """The number of classes; a list for several targets."""
        return self._for_each_target([len(labels) for labels in self._fitted.labels])

    def _probabilities(self, outputs: Floats) -> Any:
        return outputs if self._state.n_targets == 1 else self._state.by_target(outputs)

    def predict_proba(self, X: Any) -> Any:
        """For each row, the probability of each of `classes_`; a list for several targets."""
        return self._probabilities(self._outputs(X))

    def predict_proba_one(self, record: Any) -> Any:
        """The probability of each of `classes_`, for a record as in `predict_one`."""
        return self._probabilities(_records.predict_one(self._fitted, record)[0])

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return self._probabilities(np.log(self._outputs(X)))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable label for each row; of equals, the first."""
        outputs = self._outputs(X)
        return self._state.predictions(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted, or all of whose labels are."""
        refuse_other_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        observed = labelled(*read_class_columns(y, len(predicted)))
        are_text = {isinstance(each.flat[0], str) for each in (observed, predicted) if each.size}
        if len(are_text) > 1:
            raise ValueError(f"y holds {observed.item(0)!r}, but the classes are {self.classes_}")
        return _metrics.accuracy(observed, predicted, read_weights(sample_weight, len(predicted)))


def labelled(labels: Classes, codes: NDArray[Any]) -> NDArray[Any]:
    if codes.ndim == 1:
        return np.asarray(labels[0][codes])
    return side_by_side([each[column] for each, column in zip(labels, codes.T, strict=True)])
