"""Reading arrays and pandas, polars and pyarrow frames. None of those libraries is imported here:
whoever passes one of their objects has done that already."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._columns import Column, Labels, Numbers, from_array

# Up to these sizes, a frame is read faster by rows than by columns.
_FEW_ROWS = {"pandas": 128, "polars": 48}
_MOST_ROWS_COPIED = 10_000
_MOST_COLUMNS_READ_APART = 5
_ONE_RECORD = ". For one record, use predict_one"

_last_names: tuple[Any, list[Any]] = (None, [])


class Frame(NamedTuple):
    """A table whose columns are read on demand."""

    n_rows: int
    n_columns: int
    names: list[Any] | None
    column: Callable[[int], Column]
    matrix: Any = None
    """The whole table, if it is plain numbers that can be had at once. It may be sparse."""
    together: Callable[[list[int]], Any] = lambda places: None
    """Some columns as one matrix, if they are plain numbers and that is the quicker way."""


@contextmanager
def naming(subject: str) -> Iterator[None]:
    """Say in any error what it is about."""
    try:
        yield
    except TypeError as error:
        raise TypeError(f"{subject}: {error}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{subject}: {error}") from None


def _is(data: object, library: str, *classes: str) -> bool:
    if module := sys.modules.get(library):
        for name in classes:
            if isinstance(data, getattr(module, name)):
                return True
    return False


def read_frame(data: Any) -> Frame:
    if isinstance(data, np.ndarray):
        return _array_frame(data)
    if hasattr(type(data), "__dask_graph__"):
        raise TypeError("X is a Dask collection; use forestrs.dask, or compute it first")
    if _is(data, "pandas", "DataFrame"):
        return _pandas_frame(data)
    if _is(data, "polars", "DataFrame"):
        are_floats = [kind.__name__ for kind in {*map(type, data.dtypes)}] in (
            ["Float32"],
            ["Float64"],
        )
        matrix = data.to_numpy() if are_floats and data.height <= _MOST_ROWS_COPIED else None
        return _named(data.height, data.columns, lambda at: _polars(data.to_series(at)), matrix)
    if _is(data, "pyarrow", "Table", "RecordBatch"):
        return _named(data.num_rows, data.schema.names, lambda place: _arrow(data.column(place)))
    if hasattr(data, "tocsr"):
        return _sparse_frame(data)
    if not isinstance(data, list | tuple) and not hasattr(data, "__array__"):
        advice = "pass an array, or a pandas, polars or pyarrow frame"
        advice = "call its collect()" if hasattr(data, "collect") else advice
        raise TypeError(
            f"X is a {type(data).__name__}; {advice}" + _ONE_RECORD * isinstance(data, dict)
        )
    if _is(data, "pandas", "Series") or _is(data, "polars", "Series"):
        raise ValueError(
            f"X is a Series. Reshape your data with X.to_frame() for one feature{_ONE_RECORD}"
        )
    with naming("X"):
        array = _to_array(data)
    return _array_frame(array)


def few_rows(data: Any, is_numeric: bool) -> tuple[list[Any], list[Any]] | None:
    """The names and rows of a small pandas or polars frame, as Python values."""
    if type(data).__name__ != "DataFrame":
        return None
    if _is(data, "pandas", "DataFrame") and 0 < len(data) <= _FEW_ROWS["pandas"]:
        # Levels must not pass through floats on the way.
        values = data.to_numpy() if is_numeric else data.to_numpy(object)
        if values.dtype.kind == "O" or (values.dtype.kind in "biuf" and len(values) < 8):
            return _pandas_names(data.columns), values.tolist()
    elif _is(data, "polars", "DataFrame") and 0 < data.height <= _FEW_ROWS["polars"]:
        return data.columns, data.rows()
    return None


def _pandas_names(index: Any) -> list[Any]:
    """Names that Arrow holds take longer to list than a row to predict, but compare quickly."""
    global _last_names
    if getattr(index.dtype, "storage", None) != "pyarrow":
        return list(index.tolist())
    arrow, (last, names) = index.array.__arrow_array__(), _last_names
    if last is None or not arrow.equals(last):
        _last_names = _, names = arrow, index.tolist()
    return names


def read_columns(data: Any) -> list[Any]:
    """The columns of a target, each in a form that `read_vector` takes."""
    if hasattr(data, "tocsr"):
        raise TypeError("it is a sparse matrix; pass a dense one")
    if not (
        isinstance(data, str) or any(hasattr(data, a) for a in ("shape", "columns", "null_count"))
    ):
        data = _to_array(data)
    shape: Any = getattr(data, "shape", ())
    if len(shape) != 2 or shape[1] < 2:
        return [data]
    if hasattr(data, "iloc"):
        return [data.iloc[:, place] for place in range(shape[1])]
    if hasattr(data, "columns"):
        return [data[name] for name in getattr(data, "column_names", data.columns)]
    return list(np.asanyarray(data).T)


def read_vector(data: Any) -> Column:
    """A series, a list, or an array or frame with one column."""
    if _is(data, "pandas", "Series", "Index", "Categorical"):
        return _pandas(sys.modules["pandas"].Series(data))
    if _is(data, "polars", "Series"):
        return _polars(data)
    if _is(data, "pyarrow", "Array", "ChunkedArray"):
        return _arrow(data)
    if isinstance(data, str):
        raise ValueError(f"it should be the values, not a name; take them with X.pop({data!r})")
    if not hasattr(data, "columns"):
        data = _to_array(data)
        if data.ndim == 1:
            return from_array(data)
    if len(data.shape) != 2 or data.shape[1] != 1:
        raise ValueError(f"it should be a 1d array or one column, but has shape {data.shape}")
    return read_frame(data).column(0)


def count_rows_of(data: Any) -> int:
    return int(data.shape[0]) if hasattr(data, "shape") else len(data)


def take_rows(data: Any, rows: NDArray[Any]) -> Any:
    """Some rows, in the same kind of container."""
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if _is(data, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        return data.take(rows)
    if isinstance(data, list | tuple | range):
        return [data[row] for row in rows.tolist()]
    return (data.tocsr() if hasattr(data, "tocsr") else data)[rows]


def _to_array(data: Any) -> NDArray[Any]:
    array = np.asanyarray(data)
    # NumPy would turn the numbers and NaNs in a list that has text into text.
    return np.array(data, object) if array is not data and array.dtype.kind == "U" else array


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _pandas_frame(data: Any) -> Frame:
    dtypes, names, is_short = (
        data.dtypes.tolist(),
        data.columns.tolist(),
        len(data) <= _MOST_ROWS_COPIED,
    )
    kinds = set(dtypes)
    are_floats = is_short and all(dtype.kind == "f" for dtype in kinds)
    is_matrix = all(map(_is_plain, kinds)) and (len(kinds) == 1 or are_floats)

    def together(places: list[int]) -> Any:
        is_quicker = is_short and len(places) > _MOST_COLUMNS_READ_APART
        if is_quicker and all(_is_plain(dtypes[place]) for place in places):
            return data.take(places, axis=1).to_numpy(np.float64)
        return None

    matrix = data.to_numpy() if is_matrix else None
    frame = _named(len(data), names, lambda place: _pandas(data[names[place]]), matrix)
    return frame._replace(together=together)


def _sparse_frame(data: Any) -> Frame:
    if data.ndim != 2 or data.dtype.kind not in "biuf":
        raise ValueError(
            f"sparse X must be a matrix of real numbers, not {data.shape} {data.dtype}"
        )
    matrix = data.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()

    def column(place: int) -> Column:
        raise TypeError("a sparse matrix can hold only numeric columns; pass a frame or an array")

    return Frame(matrix.shape[0], matrix.shape[1], None, column, matrix)


def _array_frame(array: NDArray[Any]) -> Frame:
    if array.ndim != 2:
        raise ValueError(
            f"X must have two dimensions, rows by features, but has shape {array.shape}. Reshape "
            "your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row"
        )
    if not np.ma.is_masked(array):
        array = np.asarray(array)
    matrix = array if type(array) is np.ndarray and _is_plain(array.dtype) else None
    return Frame(
        len(array), array.shape[1], None, lambda place: from_array(array[:, place]), matrix
    )


def refuse_repeated_names(names: list[Any]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"X has two columns named {Counter(names).most_common(1)[0][0]!r}")


def _named(
    n_rows: int,
    names: list[Any],
    column: Callable[[int], Column],
    matrix: NDArray[Any] | None = None,
) -> Frame:
    refuse_repeated_names(names)
    return Frame(n_rows, len(names), names, column, matrix)


def _pandas(series: Any) -> Column:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_array(series.to_numpy())
    if isinstance(dtype, pandas.CategoricalDtype):
        return Labels(series.array.codes, dtype.categories.tolist(), declared=True)
    if isinstance(dtype, pandas.ArrowDtype):
        return _arrow(sys.modules["pyarrow"].array(series))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _pandas(series.dt.tz_convert(None))
    if isinstance(dtype, pandas.PeriodDtype):
        return _pandas(series.dt.to_timestamp())
    if dtype.kind in "biuf" and series.hasnans:
        return Numbers(series.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind in "biuf":
        return Numbers(series.to_numpy(dtype.type))
    codes, values = series.factorize()
    return Labels(codes, values.tolist())


def _polars(series: Any) -> Column:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        values = series.drop_nulls().unique().cast(polars.String)
        # Its own codes would not do: polars shares them between columns.
        codes = series.cast(polars.String).cast(polars.Enum(values)).to_physical()
        codes = codes.cast(polars.Int32).fill_null(-1)
        return Labels(codes.to_numpy(), values.to_list(), declared=dtype != polars.String)
    if dtype.is_nested():
        raise TypeError(f"its dtype is {dtype}; give each of its parts a column")
    has_no_array = dtype.is_decimal() or str(dtype).endswith("Int128")
    if has_no_array or (dtype == polars.Boolean and series.has_nulls()):
        series = series.cast(polars.Float64)
    return from_array(series.to_numpy())


def _arrow(array: Any) -> Column:
    arrow = sys.modules["pyarrow"]
    types, kind = arrow.types, array.type
    if types.is_nested(kind):
        raise TypeError(f"its type is {kind}; give each of its parts a column")
    if types.is_decimal(kind) or (types.is_boolean(kind) and array.null_count):
        return _arrow(array.cast(arrow.float64()))
    if types.is_primitive(kind) or types.is_null(kind):
        return from_array(array.to_numpy(zero_copy_only=False))
    coded = array.dictionary_encode()
    if isinstance(coded, arrow.ChunkedArray):
        coded = coded.combine_chunks()
    codes = coded.indices.cast(arrow.int64()).fill_null(-1).to_numpy()
    return Labels(codes, coded.dictionary.to_pylist(), declared=types.is_dictionary(kind))
