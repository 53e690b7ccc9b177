"""The base class of all tree estimators, which reads input, fits, predicts, explains and saves."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._core import records
from forestrs._core.fitted import FitResults, Fitted
from forestrs._core.learner import Learner
from forestrs._core.params import (
    FLAG,
    NONE,
    SEQUENCE,
    check,
    instance,
    integer,
    is_from_forestrs,
    param,
)
from forestrs._core.progress import progress
from forestrs._core.shared_params import N_JOBS, SEED
from forestrs._input.frames import as_table, read_frame
from forestrs._input.groups import read_groups
from forestrs._input.pairing import refuse_reordered_index, refuse_target_in_features
from forestrs._input.scalars import is_real
from forestrs._input.schema import Blocks, Schema, find_column
from forestrs._input.targets import Floats, read_weights
from forestrs._input.training import Classes, TrainingData

if TYPE_CHECKING:
    from onnx import ModelProto

    from forestrs._io.model_file import SavedFit

ReadTarget = tuple[NDArray[Any], Classes, Floats | None]
"""The targets as numbers or class indices, each target's class labels, and the row weights."""


_NEW_LEVEL_IN_WARM_START = (
    "warm_start cannot add levels. Fit from the start on all rows, or make the new levels missing"
)


class Estimator(Learner):
    """A model that is made of trees."""

    monotonic_cst: Any = param(
        default=None,
        allowed=NONE | SEQUENCE | instance(Mapping, "a dict"),
        doc="Monotonic constraints, as a list or as a dict by column: 1 if predictions must not "
        "fall as the feature rises, -1 if they must not rise, and 0 for no constraint.",
    )
    random_state: Any = param(
        default=None,
        allowed=SEED,
        doc="The seed. The same integer gives the same model, with any number of threads and any "
        "instruction set.",
    )
    n_jobs: int | None = param(
        default=None,
        allowed=N_JOBS,
        doc="The number of threads. None or -1 uses every core available to the process, and -2 "
        "all but one.",
    )
    verbose: bool | int | None = param(
        default=None,
        allowed=NONE | FLAG | integer(0),
        doc="Whether to show a progress bar. None shows one after 2 s, in a terminal or a "
        "notebook.",
    )

    _takes_sparse = True
    _results_class: ClassVar[type[FitResults]]
    _is_booster: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the model to an array, a sparse matrix, or a pandas, polars or pyarrow frame.

        If the fit holds out rows to choose a setting, rows with the same value in `groups` stay on
        the same side of the split.
        """
        self._check_params()
        self._state = self._fit(self._read(X, y, sample_weight, groups))
        return self

    @classmethod
    def _from_fit(cls, fitted: Fitted) -> Self:
        estimator = cls(**fitted.params)
        estimator._state = fitted
        return estimator

    def _with_fit(self, fitted: Fitted) -> Self:
        """A copy of this estimator that holds `fitted`, and has that fit's parameters."""
        return self._shallow_copy(fitted.params | {"_state": fitted})

    def _with_schema(self, state: Fitted, schema: Schema) -> Fitted:
        return replace(
            state, schema=schema, params=state.params | {"on_unknown": schema.on_unknown}
        )

    def _fit(self, training: TrainingData) -> Fitted:
        raise NotImplementedError

    def _read_target(self, y: Any, weights: Floats | None, n_rows: int) -> ReadTarget:
        raise NotImplementedError

    def _warm_start_fit(self) -> Fitted | None:
        """The earlier fit that a warm start adds trees to, or None to fit from scratch."""
        return None

    def _monotonic_directions(self, schema: Schema) -> list[float]:
        """`monotonic_cst` as a list by feature. A non-number becomes NaN, which the native code
        then refuses."""
        given = self.monotonic_cst
        n_features = len(schema.fields)
        if isinstance(given, Mapping):
            columns = (
                find_column("monotonic_cst", column, schema.names, n_features) for column in given
            )
            by_index = dict(zip(columns, given.values(), strict=True))
            given = [by_index.get(index, 0) for index in range(n_features)]
        return [] if given is None else [each if is_real(each) else math.nan for each in given]

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> TrainingData:
        """Check and encode the arguments of `fit`."""
        X, y = as_table(X), as_table(y)
        refuse_reordered_index(X, y=y, sample_weight=sample_weight, groups=groups)
        self._check_target(y)
        frame = read_frame(X)
        if earlier := self._warm_start_fit():
            strict = earlier.schema.with_on_unknown(_NEW_LEVEL_IN_WARM_START)
            schema, blocks = earlier.schema, strict.encode(frame, type(self).__name__)
        else:
            schema, blocks = Schema.learn(frame, self.categorical_features, self.on_unknown)
        refuse_target_in_features(frame, y)
        weights = read_weights(sample_weight, frame.n_rows)
        training = TrainingData(
            schema, blocks, *self._read_target(y, weights, frame.n_rows), (X, y)
        )
        training.groups = read_groups(groups, frame.n_rows)
        if earlier and [*map(list, earlier.labels)] != [*map(list, training.labels)]:
            raise ValueError(f"warm_start needs the classes of the first fit, {earlier.labels}")
        return training

    @property
    def _fitted(self) -> Fitted:
        # The common case of `_learned` is inlined here, because every prediction runs it.
        state: Fitted | None = vars(self).get("_state")
        if state is not None and state.schema.on_unknown == self.on_unknown:
            return state
        return cast(Fitted, self._learned)

    def _n_jobs(self) -> int | None:
        """`n_jobs`, checked again because `set_params` may have changed it since the fit."""
        if self.n_jobs is not None and not (type(self.n_jobs) is int and 0 < self.n_jobs < 2**31):
            check("n_jobs", self.n_jobs, N_JOBS)
        return self.n_jobs

    def _encode(self, X: Any) -> Blocks:
        self._n_jobs()
        return self._fitted.schema.encode(read_frame(X), type(self).__name__)

    def _outputs(self, X: Any) -> Floats:
        """The model's outputs, with a column for each target or class, by the fastest path for
        X."""
        fitted = self._fitted
        if fitted.schema.is_already_encoded(X):
            return fitted.model.predict([X], self._n_jobs())
        outputs = records.predict_few(fitted, X, self._n_jobs(), type(self).__name__)
        return self._outputs_from_blocks(self._encode(X)) if outputs is None else outputs

    def _outputs_from_blocks(self, blocks: Blocks) -> Floats:
        return self._fitted.model.predict(blocks, self.n_jobs)

    def predict_one(self, record: Any) -> Any:
        """Predict one record, and return a Python value.

        The record is a mapping from column names to values, or a sequence of values. Give a
        category's level itself and not a code, and None for a missing value.
        """
        fitted = self._fitted
        outputs = records.predict_one(fitted, record)
        if fitted.n_targets > 1:
            return fitted.predictions(outputs)[0].tolist()
        return fitted.labels[0].item(outputs.argmax()) if fitted.labels else outputs.item()

    @property
    def n_outputs_(self) -> int:
        """The number of targets."""
        return self._fitted.n_targets

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the total decrease in impurity."""
        fitted = self._fitted
        return fitted.cached("importances", lambda: fitted.model.importances(self._n_jobs())).copy()

    def _explainer(self) -> _native.Explainer:
        fitted = self._fitted
        return fitted.cached("explainer", lambda: _native.Explainer(fitted.model, self._n_jobs()))

    def shap_values(self, X: Any) -> Floats:
        """Exact SHAP values, with shape (rows, features) and a third axis for several outputs.

        A row's values plus `expected_value_` add up to a booster's raw score, or to any other
        model's predicted number or probability.
        """
        blocks, explainer = self._encode(X), self._explainer()
        with progress(self.verbose, "SHAP values", "row", blocks[0].shape[0]) as watch:
            values = explainer.shap_values(blocks, self.n_jobs, watch)
        return values[:, :, 0] if values.shape[2] == 1 else values

    @property
    def expected_value_(self) -> Any:
        """The base value of `shap_values`: the mean output over the rows that the trees were grown
        on. It is a number, or an array for several outputs."""
        means = self._explainer().expected()
        return means[0] if len(means) == 1 else np.array(means)

    def save(self, path: Any) -> None:
        """Write the fitted model to a path or an open binary file. A path is replaced
        atomically."""
        from forestrs._io import files, model_file

        files.write(path, model_file.to_bytes(self._to_saved(), self._n_jobs()))

    def to_onnx(self) -> "ModelProto":
        """The fitted model as an ONNX graph in float64. It needs the `onnx` extra."""
        from forestrs._io.onnx import to_onnx

        return to_onnx(self._to_saved())

    def _to_saved(self) -> "SavedFit":
        from forestrs._io.model_file import SavedFit

        # A user's subclass is saved as the forestrs class that it extends.
        name = next(filter(is_from_forestrs, type(self).__mro__)).__name__
        fitted = self._fitted
        results = fitted.results.recorded()
        return SavedFit(
            name,
            fitted.model,
            fitted.schema,
            fitted.labels,
            fitted.n_targets,
            fitted.params,
            results,
        )

    @classmethod
    def _read_saved(cls, saved: "SavedFit") -> Fitted:
        """Rebuild a fit from a file. Parameters that the file lacks, as many do when Rust wrote it,
        take their defaults."""
        params = {field.name: field.default for field in cls._fields()} | saved.params
        results = cls._results_class(**saved.results)
        return Fitted(saved.model, saved.schema, saved.labels, saved.n_targets, params, results)

    def __getstate__(self) -> dict[str, Any]:
        from forestrs._io import model_file

        state = dict(vars(self))
        foreign: list[Any] = []  # The values that a model file cannot hold, left for pickle.
        if "_state" in state:
            state["_state"] = model_file.to_bytes(self._to_saved(), None, foreign), foreign
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        from forestrs._io import model_file

        vars(self).update(state)
        if "_state" in state:
            self._state = self._read_saved(model_file.from_bytes(*state["_state"]))
