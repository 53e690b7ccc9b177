"""The columns that a model was fitted on, and turning new data into the same numbers."""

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
from forestrs._input.frames import Frame, naming
from forestrs._input.misread import clean_levels, refuse_misread_frame
from forestrs._input.scalars import Level, as_level, in_order, is_integer

Blocks = list[Any]
"""Matrices of numbers side by side, or one sparse matrix."""

_NATIVE = frozenset(np.dtype(code) for code in "fdbBhiq")


class Field(NamedTuple):
    """What one column holds."""

    kind: Quantity | Literal["category", "ordered category"]
    levels: dict[Level, int] | None = None
    """A category's levels, in order, with their codes. Trees split an ordered one like a number."""
    is_zoned: bool | None = None
    """Whether instants had a time zone. Files of format version 1 do not say."""


# One error reports at most this many bad columns.
_MAX_ERRORS = 5

_NUMBER = Field("number")
_NO_COLUMNS = (
    " If the target was its only column, the file was probably read with the wrong separator; give "
    "the right one to read_csv."
)


class Schema:
    """Columns are matched by name and levels by value. `on_unknown` is the estimator's parameter,
    or else the reason to refuse an unknown level."""

    def __init__(self, names: list[Any] | None, fields: list[Field], on_unknown: str) -> None:
        self.names, self.fields, self.on_unknown = names, fields, on_unknown
        self.is_numeric = all(field.kind == "number" for field in fields)
        self.has_times = any(field.kind in ("datetime", "duration") for field in fields)
        self.date_columns = [
            index for index, field in enumerate(fields) if field.kind == "datetime"
        ]
        self.indices = tuple(range(len(fields)))
        # By the identity of a column's levels, for the columns that have met a new value.
        self._indexes: dict[int, _native.LevelIndex] = {}
        self.keys = tuple(names or self.indices)
        # For records: None reads a number, a dict a level, and anything else asks `cell`.
        self.readers = tuple(
            f.kind if f.kind in ("datetime", "duration") else f.levels for f in fields
        )

    @classmethod
    def learn(cls, frame: Frame, categorical: Any, on_unknown: str) -> tuple[Self, Blocks]:
        """The schema of training data, and that data as numbers."""
        if not frame.n_rows or not frame.n_columns:
            what = "feature" if frame.n_rows or frame.names == [] else "sample"
            shape = (frame.n_rows, frame.n_columns)
            advice = _NO_COLUMNS * (frame.names == [])
            raise ValueError(
                f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.{advice}"
            )
        for what, count, most in [
            ("rows", frame.n_rows, _native.MAX_ROWS),
            ("columns", frame.n_columns, _native.MAX_COLUMNS),
        ]:
            if count > most:
                raise ValueError(f"X has {count} {what}; give at most {most}")
        listed = listed_columns(categorical, frame)
        if frame.matrix is not None and not listed:
            return cls(frame.names, [_NUMBER] * frame.n_columns, on_unknown), [_block(frame.matrix)]
        fields, blocks, errors = [], [], list[Exception]()
        for index in range(frame.n_columns):
            try:
                with naming(_subject(frame, index)):
                    field, values = _learn_field(frame.column(index), index in listed, categorical)
                fields.append(field)
                blocks.append(_block(values[:, None]))
            except (TypeError, ValueError) as error:
                errors.append(error)
            if len(errors) == _MAX_ERRORS:
                break
        if errors:
            raise type(errors[0])("\n".join(map(str, errors)))
        refuse_misread_frame(frame.names or [], [field.levels is not None for field in fields])
        return cls(frame.names, fields, on_unknown), blocks

    def encode(self, frame: Frame, model: str) -> Blocks:
        """New data as the numbers that the fit would have made of it."""
        indices = self.find(frame.names, frame.n_columns, model)
        if frame.matrix is not None and self.is_numeric and isinstance(indices, range):
            return [_block(frame.matrix)]
        pairs, blocks = list(zip(indices, self.fields, strict=True)), list[Any]()
        numbers, n_used = frame.together([index for index, field in pairs if field == _NUMBER]), 0
        for is_read, run in groupby(pairs, lambda pair: numbers is not None and pair[1] == _NUMBER):
            if is_read:
                blocks.append(numbers[:, n_used : (n_used := n_used + len(list(run)))])
            for index, field in () if is_read else run:
                with naming(_subject(frame, index)):
                    blocks.append(_block(self._values(frame.column(index), field)[:, None]))
        return blocks

    def takes_as_it_is(self, X: Any) -> bool:
        """Whether X is the one block that `encode` would give."""
        is_matrix = type(X) is np.ndarray and X.shape[1:] == (len(self.fields),)
        return is_matrix and self.is_numeric and X.dtype in _NATIVE and X.flags.aligned

    def cell(self, index: int, value: Any) -> float:
        """One value as the number that `encode` would make of it."""
        with naming(f"column {self.keys[index]!r}"):
            column = Labels(np.zeros(1, np.intp), [value])
            return float(self._values(column, self.fields[index])[0])

    def n_levels(self) -> list[int | None]:
        """None for a column that trees split like a number."""
        return [len(f.levels or ()) if f.kind == "category" else None for f in self.fields]

    def find(self, names: list[Any] | None, n_columns: int, model: str) -> range | list[int]:
        """Where each of the model's columns is in new data."""
        if self.names is not None and names is not None and names != self.names:
            index_of = {name: index for index, name in enumerate(names)}
            if absent := [name for name in self.names if name not in index_of]:
                raise ValueError(f"X lacks columns that {model} was fitted on: {absent[:10]}")
            return [index_of[name] for name in self.names]
        if n_columns != len(self.fields):
            raise ValueError(
                f"X has {n_columns} features, but {model} is expecting "
                f"{len(self.fields)} features as input"
            )
        if self.names is not None and names is None:
            for name, field in zip(self.names, self.fields, strict=True):
                if field.levels is not None:
                    raise ValueError(
                        f"X is an array, but {model} learned the levels of column {name!r} "
                        "from a frame; pass a frame with the same columns"
                    )
        return range(n_columns)

    def _values(self, column: Column, field: Field) -> NDArray[Any]:
        if field.levels is not None:
            labels = as_labels(column)
            if {*map(type, labels.values)} == {str} and field.levels.keys() >= {*labels.values}:
                codes = [*map(field.levels.__getitem__, labels.values)]
            else:
                used = _used_levels(labels)
                codes = [
                    self._code(used[index], field.levels) if index in used else -1
                    for index in range(len(labels.values))
                ]
            return _as_feature(labels.recode(codes), field)
        numbers = as_numbers(column)
        if numbers is None or (numbers.quantity != field.kind and not numbers.is_empty()):
            found = f"text, such as {_some_text(column)!r}" if numbers is None else f"{numbers[1]}s"
            raise TypeError(f"it held {field.kind}s in the fit, and now holds {found}; convert it")
        if field.is_zoned not in (None, numbers.is_zoned) and not numbers.is_empty():
            then, now = ("a", "none") if field.is_zoned else ("no", "one")
            raise TypeError(
                f"its times had {then} time zone in the fit, and now have {now}, so they could be "
                "hours off. Set or remove the zone, for example with tz_localize"
            )
        return numbers.values

    def _code(self, level: Level, levels: dict[Level, int]) -> int:
        """-1 for a missing value."""
        if level in levels:
            return levels[level]
        if id(levels) not in self._indexes:
            self._indexes[id(levels)] = _native.LevelIndex(list(levels))
        match self._indexes[id(levels)].lookup(level):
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


def _subject(frame: Frame, index: int) -> str:
    return f"column {index if frame.names is None else frame.names[index]!r} of X"


def _block(matrix: Any) -> Any:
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
    has_dtype = isinstance(column, Labels) and column.declared
    if not (is_listed or (has_dtype and isinstance(categorical, str))):
        if (numbers := as_numbers(column)) is not None:
            return _number_field(numbers), numbers.values
        if categorical is None:
            raise TypeError(f"it holds {_some_text(column)!r}, but categorical_features is None")
    if isinstance(column, Labels) and column.is_ordered and not is_listed:
        # Levels without rows have their position in the order too.
        declared = dict.fromkeys(
            as_level(value) for value in column.values if not is_missing(value)
        )
        return _with_codes(column, "ordered category", list(declared))
    labels = as_labels(column)
    used = _used_levels(labels)
    ordered = in_order(used.values())
    if not (is_listed or has_dtype):
        kinds = {type(labels.values[index]) for index in used}
        if len(kinds) > 1 and not all(
            issubclass(kind, str | int | float | np.number) for kind in kinds
        ):
            raise TypeError(
                f"it mixes {' and '.join(sorted(k.__name__ for k in kinds))}; convert it"
            )
        ordered = clean_levels(ordered, has_missing=not np.isin(labels.codes, [*used]).all())
    return _with_codes(labels, "category", ordered)


def _number_field(numbers: Numbers) -> Field:
    is_timed = numbers.quantity == "datetime" and not numbers.is_empty()
    return Field(numbers.quantity, is_zoned=numbers.is_zoned if is_timed else None)


def _with_codes(
    labels: Labels, kind: Literal["category", "ordered category"], ordered: list[Level]
) -> tuple[Field, NDArray[Any]]:
    levels = {level: code for code, level in enumerate(ordered)}
    codes = [
        -1 if is_missing(value) else levels.get(as_level(value), -1) for value in labels.values
    ]
    return Field(kind, levels), _as_feature(labels.recode(codes), Field(kind))


def _as_feature(codes: NDArray[Any], field: Field) -> NDArray[Any]:
    """In a numeric feature, as an ordered category is, only NaN is missing."""
    return codes if field.kind == "category" else np.where(codes < 0, np.nan, codes)


def _used_levels(labels: Labels) -> dict[int, Level]:
    return {index: as_level(labels.values[index]) for index in labels.used()}


def _some_text(column: Column) -> Level:
    return in_order(_used_levels(as_labels(column)).values())[-1]
