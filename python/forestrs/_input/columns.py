"""One column of the user's data as `Numbers` or `Labels`, whichever library it came from."""

import datetime
import sys
from numbers import Complex, Number, Real
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Quantity = Literal["number", "datetime", "duration"]


class Numbers(NamedTuple):
    """A numeric column, with NaN for missing values. Datetimes and durations are in seconds."""

    values: NDArray[Any]
    quantity: Quantity = "number"
    is_zoned: bool = False
    """Whether the datetimes had a time zone."""
    integers: NDArray[Any] | None = None
    """The exact integers, if missing values forced `values` to floats. The entries of missing rows
    are arbitrary."""

    def is_all_missing(self) -> bool:
        return self.values.dtype.kind == "f" and bool(np.isnan(self.values).all())


class Labels(NamedTuple):
    """A dictionary-encoded column: `codes` index into `values`, and -1 is a missing value. Some of
    `values` may have no rows."""

    codes: NDArray[Any]
    values: list[Any]
    declared: bool = False
    """Whether the column has a categorical dtype."""
    is_ordered: bool = False
    """Whether that dtype is an ordered one."""

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Concatenate columns and merge their values. Ordered parts must agree on the order."""
        longest = max((part.values for part in parts), key=len, default=[])
        code_of = {value: code for code, value in enumerate(dict.fromkeys(longest))}
        n_known = len(code_of)
        is_ordered = any(part.is_ordered for part in parts)
        codes = [np.empty(0, np.intp)]
        values = None
        new_codes: list[int] = []
        for part in parts:
            if part.values is not values:
                values = part.values
                new_codes = [code_of.setdefault(value, len(code_of)) for value in values]
            if is_ordered and (len(code_of) > n_known or new_codes != sorted(new_codes)):
                raise ValueError("its parts order their levels differently; give them one dtype")
            codes.append(part.recode(new_codes))
        is_declared = any(part.declared for part in parts)
        return cls(np.concatenate(codes), list(code_of), is_declared, is_ordered)

    def used(self) -> list[int]:
        """The indices of the values that have rows, and are not missing values."""
        has_rows = np.zeros(len(self.values) + 1, bool)
        has_rows[self.codes] = True
        return [i for i in np.flatnonzero(has_rows[:-1]).tolist() if not is_missing(self.values[i])]

    def recode(self, new_codes: list[int]) -> NDArray[Any]:
        """Map each row's code through `new_codes`. Missing values stay -1."""
        dtype = np.min_scalar_type(-1 - max([0, *new_codes]))
        recoded: NDArray[Any] = np.array([*new_codes, -1], dtype).take(self.codes)
        return recoded


Column = Numbers | Labels


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return False
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and value is pandas.NA) or bool(value != value)


def from_array(array: NDArray[Any]) -> Column:
    """Read a NumPy array. A numeric array keeps its shape; any other must have one dimension."""
    kind = array.dtype.kind
    if isinstance(array, np.ma.MaskedArray):
        if not np.ma.is_masked(array):
            return from_array(np.asarray(array))
        column = from_array(np.asarray(array))
        if isinstance(column, Numbers):
            return with_missing(column.values, np.ma.getmaskarray(array))._replace(
                quantity=column.quantity
            )
        return column._replace(codes=np.where(array.mask, -1, column.codes))
    if kind in "biuf":
        return Numbers(array)
    if kind in "Mm":
        return Numbers(_seconds(array), "datetime" if kind == "M" else "duration")
    if kind in "cV":
        raise ValueError(f"its dtype is {array.dtype}. Complex data not supported, nor records")
    items = array.tolist()
    indices = {item: index for index, item in enumerate(dict.fromkeys(items))}
    return Labels(np.fromiter(map(indices.__getitem__, items), np.intp, len(items)), list(indices))


def with_missing(values: NDArray[Any], is_missing: NDArray[Any]) -> Numbers:
    integers = values if values.dtype.kind in "biu" else None
    return Numbers(np.where(is_missing, np.nan, values), integers=integers)


def _seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    # Whole seconds and the fraction are converted separately, so that the array's time unit cannot
    # change the rounding.
    whole = times.astype(f"{times.dtype.kind}8[s]")
    seconds: NDArray[np.float64] = whole.view(np.int64) + (times - whole) / np.timedelta64(1, "s")
    return seconds


def as_labels(column: Column) -> Labels:
    if isinstance(column, Labels):
        return column
    if column.integers is not None:
        values, codes = np.unique(column.integers, return_inverse=True)
        return Labels(np.where(np.isnan(column.values), -1, codes), values.tolist())
    values, codes = np.unique(column.values, return_inverse=True)
    return Labels(codes, values.tolist())


def as_numbers(column: Column) -> Numbers | None:
    """The column as ordered values, or None if it holds text or mixes quantities."""
    if isinstance(column, Numbers):
        return column
    if column.values and isinstance(column.values[column.codes[0]], str) and column.codes[0] >= 0:
        return None
    values = np.full(len(column.values) + 1, np.nan)
    quantities, are_zoned = set[Quantity](), set[bool]()
    for index in column.used():
        measured = _as_quantity(column.values[index])
        if measured is None:
            return None
        values[index] = measured[0]
        quantities.add(measured[1])
        are_zoned.add(getattr(column.values[index], "tzinfo", None) is not None)
    if len(quantities) > 1:
        return None
    if len(are_zoned) > 1:
        raise ValueError("it mixes times with and without a time zone; give all of them one")
    return Numbers(values.take(column.codes), next(iter(quantities), "number"), any(are_zoned))


def _as_quantity(value: Any) -> tuple[float, Quantity] | None:
    """A value as a float and the quantity that it measures, or None if it is not numeric or a
    time."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if hasattr(value, "to_numpy"):  # pandas' scalars, which have nanoseconds
        value = value.to_numpy()
    if isinstance(value, datetime.date | np.datetime64):
        return _seconds(np.array([np.datetime64(value)]))[0], "datetime"
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return _seconds(np.array([np.timedelta64(value)]))[0], "duration"
    is_decimal = isinstance(value, Number) and not isinstance(value, Complex)
    if is_decimal or isinstance(value, Real | np.bool_):
        return float(value), "number"
    return None
