"""The schema: the columns that a model was fitted on, and how to encode new data the same way."""

from itertools import groupby
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from forestrs import _native
from forestrs._input.columns import (
    Column,
    Labels,
    Numbers,
    Quantity,
    as_labels,
    as_numbers,
    is_missing,
)
from forestrs._input.frames import Frame, prefix_errors
from forestrs._input.misread import clean_levels, refuse_misread_frame
from forestrs._input.scalars import Level, as_level, is_integer, sorted_levels

Blocks = list[Any]
"""Encoded features: dense matrices whose columns follow one another, or one sparse matrix."""

# The dtypes that skip encoding in a prediction: float32, float64, uint8, and int8 to int64.
_NATIVE_DTYPES = frozenset(np.dtype(code) for code in "fdbBhiq")


class Field(NamedTuple):
    """The type of one column and, if it is categorical, its levels."""

    kind: Quantity | Literal["category", "ordered category"]
    levels: dict[Level, int] | None = None
    """Each level's code, in order of the codes. Trees split an ordered category like a number."""
    is_zoned: bool | None = None
    """Whether a datetime column had a time zone. None if unknown, as in files of format 1."""


# One error reports at most this many bad columns.
_MAX_ERRORS = 5

_NUMBER_FIELD = Field("number")
_NO_COLUMNS_ADVICE = (
    " If the target was its only column, the file was probably read with the wrong separator; give "
    "the right one to read_csv."
)


class Schema:
    """The columns of a fit. New data is matched to them by name, and its levels by value.

    `on_unknown` is "missing" or "raise", as in the estimator. Any other text also makes an unknown
    level raise, and is quoted in the error as the reason.
    """

    def __init__(self, names: list[Any] | None, fields: list[Field], on_unknown: str) -> None:
        self.names = names
        self.fields = fields
        self.on_unknown = on_unknown
        self.is_numeric = all(field.kind == "number" for field in fields)
        self.has_times = any(field.kind in ("datetime", "duration") for field in fields)
        self.date_columns = [
            index for index, field in enumerate(fields) if field.kind == "datetime"
        ]
        self.indices = tuple(range(len(fields)))
        # Keyed by `id(field.levels)`, and built when a column first meets a value that is not
        # exactly one of its levels.
        self._level_indexes: dict[int, _native.LevelIndex] = {}
        self.keys = tuple(names or self.indices)
        # How the native code reads each value of a record: as a number for None, by looking it up
        # in a dict of levels, and otherwise by calling `encode_value`.
        self.readers = tuple(
            f.kind if f.kind in ("datetime", "duration") else f.levels for f in fields
        )

    @classmethod
    def learn(cls, frame: Frame, categorical: Any, on_unknown: str) -> tuple[Self, Blocks]:
        """Infer the schema of the training data, and return it with the encoded data."""
        if not frame.n_rows or not frame.n_columns:
            what = "feature" if frame.n_rows or frame.names == [] else "sample"
            shape = (frame.n_rows, frame.n_columns)
            advice = _NO_COLUMNS_ADVICE * (frame.names == [])
            raise ValueError(
                f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.{advice}"
            )
        for what, count, limit in [
            ("rows", frame.n_rows, _native.MAX_ROWS),
            ("columns", frame.n_columns, _native.MAX_COLUMNS),
        ]:
            if count > limit:
                raise ValueError(f"X has {count} {what}; give at most {limit}")
        listed = listed_columns(categorical, frame)
        if frame.matrix is not None and not listed:
            return cls(frame.names, [_NUMBER_FIELD] * frame.n_columns, on_unknown), [
                _as_block(frame.matrix)
            ]
        fields = []
        blocks = []
        errors: list[Exception] = []
        for index in range(frame.n_columns):
            try:
                with prefix_errors(_describe_column(frame, index)):
                    field, values = _learn_field(frame.column(index), index in listed, categorical)
                fields.append(field)
                blocks.append(_as_block(values[:, None]))
            except (TypeError, ValueError) as error:
                errors.append(error)
            if len(errors) == _MAX_ERRORS:
                break
        if errors:
            raise type(errors[0])("\n".join(map(str, errors)))
        refuse_misread_frame(frame.names or [], [field.levels is not None for field in fields])
        return cls(frame.names, fields, on_unknown), blocks

    def encode(self, frame: Frame, model_name: str) -> Blocks:
        """Encode new data as the training data was encoded. `model_name` is for error messages."""
        indices = self.find(frame.names, frame.n_columns, model_name)
        if frame.matrix is not None and self.is_numeric and isinstance(indices, range):
            return [_as_block(frame.matrix)]
        pairs = list(zip(indices, self.fields, strict=True))
        numbers = frame.numeric_columns([index for index, field in pairs if field == _NUMBER_FIELD])
        blocks: Blocks = []
        start = 0
        # If the numeric columns were read together, each run of adjacent ones becomes one block.
        runs = groupby(pairs, lambda pair: numbers is not None and pair[1] == _NUMBER_FIELD)
        for is_already_read, run in runs:
            if is_already_read:
                end = start + len(list(run))
                blocks.append(numbers[:, start:end])
                start = end
                continue
            for index, field in run:
                with prefix_errors(_describe_column(frame, index)):
                    values = self._encode_column(frame.column(index), field)
                    blocks.append(_as_block(values[:, None]))
        return blocks

    def is_already_encoded(self, X: Any) -> bool:
        """Whether X is an array that the native code can read without any encoding."""
        is_matrix = type(X) is np.ndarray and X.shape[1:] == (len(self.fields),)
        return is_matrix and self.is_numeric and X.dtype in _NATIVE_DTYPES and X.flags.aligned

    def encode_value(self, index: int, value: Any) -> float:
        """Encode one value of the column at `index`."""
        with prefix_errors(f"column {self.keys[index]!r}"):
            column = Labels(np.zeros(1, np.intp), [value])
            return float(self._encode_column(column, self.fields[index])[0])

    def n_levels(self) -> list[int | None]:
        """Each column's number of levels, or None for a column that trees split like a number."""
        return [len(f.levels or ()) if f.kind == "category" else None for f in self.fields]

    def find(self, names: list[Any] | None, n_columns: int, model_name: str) -> range | list[int]:
        """The index of each of the model's columns in new data with these names and this width."""
        if self.names is not None and names is not None and names != self.names:
            index_of = {name: index for index, name in enumerate(names)}
            if absent := [name for name in self.names if name not in index_of]:
                raise ValueError(f"X lacks columns that {model_name} was fitted on: {absent[:10]}")
            return [index_of[name] for name in self.names]
        if n_columns != len(self.fields):
            raise ValueError(
                f"X has {n_columns} features, but {model_name} is expecting "
                f"{len(self.fields)} features as input"
            )
        if self.names is not None and names is None:
            for name, field in zip(self.names, self.fields, strict=True):
                if field.levels is not None:
                    raise ValueError(
                        f"X is an array, but {model_name} learned the levels of column {name!r} "
                        "from a frame; pass a frame with the same columns"
                    )
        return range(n_columns)

    def _encode_column(self, column: Column, field: Field) -> NDArray[Any]:
        if field.levels is not None:
            labels = as_labels(column)
            if {*map(type, labels.values)} == {str} and field.levels.keys() >= {*labels.values}:
                codes = [*map(field.levels.__getitem__, labels.values)]
            else:
                used = _used_levels(labels)
                codes = [
                    self._encode_level(used[index], field.levels) if index in used else -1
                    for index in range(len(labels.values))
                ]
            return _as_feature(labels.recode(codes), field)
        numbers = as_numbers(column)
        if numbers is None or (numbers.quantity != field.kind and not numbers.is_all_missing()):
            if numbers is None:
                found = f"text, such as {_example_text(column)!r}"
            else:
                found = f"{numbers.quantity}s"
            raise TypeError(f"it held {field.kind}s in the fit, and now holds {found}; convert it")
        if field.is_zoned not in (None, numbers.is_zoned) and not numbers.is_all_missing():
            then, now = ("a", "none") if field.is_zoned else ("no", "one")
            raise TypeError(
                f"its times had {then} time zone in the fit, and now have {now}, so they could be "
                "hours off. Set or remove the zone, for example with tz_localize"
            )
        return numbers.values

    def _encode_level(self, level: Level, levels: dict[Level, int]) -> int:
        """The level's code, or -1 if it counts as a missing value."""
        if level in levels:
            return levels[level]
        if id(levels) not in self._level_indexes:
            self._level_indexes[id(levels)] = _native.LevelIndex(list(levels))
        match self._level_indexes[id(levels)].lookup(level):
            case int(code):
                return code
            case "other type":
                example = next(iter(levels))
                raise TypeError(f"it holds {level!r}, but in the fit held such as {example!r}")
            case "rounded":
                raise TypeError(
                    f"it holds the float {level!r}, which is too coarse for the integer levels of "
                    "the fit. Keep it as integers, with a nullable dtype if some are missing"
                )
            case "unknown" if self.on_unknown != "missing":
                why = "on_unknown is 'raise'" if self.on_unknown == "raise" else self.on_unknown
                raise ValueError(f"the fit did not see the level {level!r}, and {why}")
        return -1

    def __getstate__(self) -> dict[str, Any]:
        return {"names": self.names, "fields": self.fields, "on_unknown": self.on_unknown}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Schema.__init__(self, state["names"], state["fields"], state["on_unknown"])

    def with_on_unknown(self, on_unknown: str) -> Self:
        return type(self)(self.names, self.fields, on_unknown)

    def labels(self) -> list[str]:
        """A name to show for each column."""
        return [str(name) for name in self.names or (f"x{i}" for i in range(len(self.fields)))]


def _describe_column(frame: Frame, index: int) -> str:
    return f"column {index if frame.names is None else frame.names[index]!r} of X"


def _as_block(matrix: Any) -> Any:
    """A view that the native code can read, or a copy for the rare layouts that it cannot."""
    if not isinstance(matrix, np.ndarray):
        return matrix
    if matrix.dtype.kind == "b":
        return matrix.view(np.uint8)
    if matrix.itemsize > 8:
        return matrix.astype(np.float64)
    if not (matrix.dtype.isnative and matrix.flags.aligned):
        return matrix.astype(matrix.dtype.newbyteorder("="))
    return matrix


def listed_columns(categorical: Any, frame: Frame) -> set[int]:
    """The indices of the columns that `categorical_features` lists by name, index or mask."""
    if categorical is None or isinstance(categorical, str):
        return set()
    items = [as_level(item) for item in categorical]
    if items and all(isinstance(item, bool) for item in items):
        if len(items) != frame.n_columns:
            raise ValueError(
                f"categorical_features as a boolean mask must have shape ({frame.n_columns},), "
                f"but has {len(items)} items"
            )
        return {index for index, chosen in enumerate(items) if chosen}
    return {find_column("categorical_features", c, frame.names, frame.n_columns) for c in items}


def find_column(parameter: str, column: Any, names: list[Any] | None, n_columns: int) -> int:
    """The index of a column that is given by index or by name."""
    is_position = is_integer(column) and 0 <= column < n_columns
    if names is not None and not isinstance(column, bool) and column in names:
        if is_position and names.index(column) != column:
            raise ValueError(
                f"{parameter} has {column!r}, which is one column's name and the position of "
                f"another, {names[column]!r}. Name the columns with text, for example with "
                "X.rename(columns=str)"
            )
        return names.index(column)
    if is_position:
        return int(column)
    rule = "it must be an array-like of bool, int or str"
    if is_integer(column) or isinstance(column, str):
        rule = "a name must be a column's, and an index must be in [0, n_features - 1]"
    raise ValueError(f"{parameter} has {column!r}, which is not a column of X; {rule}")


def _learn_field(column: Column, is_listed: bool, categorical: Any) -> tuple[Field, NDArray[Any]]:
    """Infer one column's type and levels, and return them with the encoded column."""
    has_category_dtype = isinstance(column, Labels) and column.declared
    if not (is_listed or (has_category_dtype and isinstance(categorical, str))):
        if (numbers := as_numbers(column)) is not None:
            return _number_field(numbers), numbers.values
        if categorical is None:
            raise TypeError(f"it holds {_example_text(column)!r}, but categorical_features is None")
    if isinstance(column, Labels) and column.is_ordered and not is_listed:
        # Declared levels keep their position in the order even if no row has them.
        declared = dict.fromkeys(
            as_level(value) for value in column.values if not is_missing(value)
        )
        return _with_codes(column, "ordered category", list(declared))
    labels = as_labels(column)
    used = _used_levels(labels)
    ordered = sorted_levels(used.values())
    if not (is_listed or has_category_dtype):
        types = {type(labels.values[index]) for index in used}
        if len(types) > 1 and not all(
            issubclass(each, str | int | float | np.number) for each in types
        ):
            raise TypeError(
                f"it mixes {' and '.join(sorted(each.__name__ for each in types))}; convert it"
            )
        ordered = clean_levels(ordered, has_missing=not np.isin(labels.codes, [*used]).all())
    return _with_codes(labels, "category", ordered)


def _number_field(numbers: Numbers) -> Field:
    has_datetimes = numbers.quantity == "datetime" and not numbers.is_all_missing()
    return Field(numbers.quantity, is_zoned=numbers.is_zoned if has_datetimes else None)


def _with_codes(
    labels: Labels, kind: Literal["category", "ordered category"], ordered: list[Level]
) -> tuple[Field, NDArray[Any]]:
    levels = {level: code for code, level in enumerate(ordered)}
    codes = [
        -1 if is_missing(value) else levels.get(as_level(value), -1) for value in labels.values
    ]
    return Field(kind, levels), _as_feature(labels.recode(codes), Field(kind))


def _as_feature(codes: NDArray[Any], field: Field) -> NDArray[Any]:
    """Level codes as the trees read them. An ordered category is a numeric feature, so its missing
    values must be NaN instead of -1."""
    return codes if field.kind == "category" else np.where(codes < 0, np.nan, codes)


def _used_levels(labels: Labels) -> dict[int, Level]:
    """The levels that some row has, keyed by their index in `labels.values`."""
    return {index: as_level(labels.values[index]) for index in labels.used()}


def _example_text(column: Column) -> Level:
    return sorted_levels(_used_levels(as_labels(column)).values())[-1]
