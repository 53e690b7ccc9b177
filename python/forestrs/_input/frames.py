"""Reading tables and vectors, whichever library holds them."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forestrs._input.columns import Column, from_array
from forestrs._input.series import from_arrow, from_pandas, from_polars

# Up to these sizes, a frame is read faster by rows than by columns.
_FEW_ROWS = {"pandas": 128, "polars": 48}
# A pandas frame that converts to a numeric array is read by rows only below this size.
_FEW_NUMERIC_ROWS = 8
# Up to this many rows, columns are copied into one matrix. That saves the overhead of reading each
# column, but on a longer frame the copy would cost time and memory.
_MAX_ROWS_COPIED = 10_000
# Up to this many numeric columns, reading each is faster than having pandas select them together.
_MAX_COLUMNS_READ_SEPARATELY = 5
_ONE_RECORD_ADVICE = ". For one record, use predict_one"

LARGEST_EXACT_INTEGER = 2**53

# The last Arrow array of column names that `_pandas_names` saw, and the same names as a list.
_cached_names: tuple[Any, list[Any]] = (None, [])


class Frame(NamedTuple):
    """A table whose columns are read on demand."""

    n_rows: int
    n_columns: int
    names: list[Any] | None
    column: Callable[[int], Column]
    matrix: Any = None
    """The whole table as a dense or sparse matrix, if it is all numbers and cheap to convert."""
    numeric_columns: Callable[[list[int]], Any] = lambda indices: None
    """Returns the given columns as one matrix, or None if they must be read one at a time."""


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Prefix the message of any TypeError or ValueError with the name of what was being read."""
    try:
        yield
    except TypeError as error:
        raise TypeError(f"{subject}: {error}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{subject}: {error}") from None


def is_from(data: object, library: str, *classes: str) -> bool:
    """Whether `data` is an instance of one of a library's classes, without importing the
    library."""
    if module := sys.modules.get(library):
        for name in classes:
            if isinstance(data, getattr(module, name)):
                return True
    return False


def as_table(data: Any) -> Any:
    """Unwrap a narwhals object, and read an Arrow stream into a table. Other data is unchanged.

    A stream can be read only once, so code that reads its input twice must call this first.
    """
    if is_from(data, "narwhals", "DataFrame", "LazyFrame", "Series"):
        return as_table(data.to_native())
    library = type(data).__module__.partition(".")[0]
    is_known = library == "polars" or is_from(data, "pandas", "DataFrame", "Series")
    is_known = is_known or is_from(data, "pyarrow", "Table", "RecordBatch", "ChunkedArray")
    if is_known or not hasattr(type(data), "__arrow_c_stream__"):
        return data
    try:
        import pyarrow
    except ImportError:
        raise ImportError(f"reading a {type(data).__name__} needs pyarrow; install it") from None
    stream = pyarrow.chunked_array(data)
    return (
        pyarrow.Table.from_struct_array(stream) if pyarrow.types.is_struct(stream.type) else stream
    )


def read_frame(data: Any) -> Frame:
    if isinstance(data, np.ndarray):
        return _array_frame(data)
    if hasattr(type(data), "__dask_graph__"):
        raise TypeError("X is a Dask collection; use forestrs.dask, or compute it first")
    data = as_table(data)
    if is_from(data, "pandas", "DataFrame"):
        return _pandas_frame(data)
    if is_from(data, "polars", "DataFrame"):
        dtype_names = [dtype.__name__ for dtype in {*map(type, data.dtypes)}]
        are_floats = dtype_names in (["Float32"], ["Float64"])
        matrix = data.to_numpy() if are_floats and data.height <= _MAX_ROWS_COPIED else None
        return _named_frame(
            data.height, data.columns, lambda index: from_polars(data.to_series(index)), matrix
        )
    if is_from(data, "pyarrow", "Table", "RecordBatch"):
        return _named_frame(
            data.num_rows, data.schema.names, lambda index: from_arrow(data.column(index))
        )
    if hasattr(data, "tocsr"):
        return _sparse_frame(data)
    if isinstance(data, list | tuple) and data and _as_record(data[0]) is not None:
        return _records_frame(data)
    if hasattr(data, "__array__") and hasattr(data, "columns"):
        names = list(data.columns)
        return _named_frame(len(data), names, lambda index: read_vector(data[names[index]]))
    if not isinstance(data, list | tuple) and not hasattr(data, "__array__"):
        advice = "pass an array, or a pandas, polars or pyarrow frame"
        advice = "call its collect()" if hasattr(data, "collect") else advice
        raise TypeError(
            f"X is a {type(data).__name__}; {advice}" + _ONE_RECORD_ADVICE * isinstance(data, dict)
        )
    if is_from(data, "pandas", "Series") or is_from(data, "polars", "Series"):
        raise ValueError(
            "X is a Series. Reshape your data with X.to_frame() for one feature"
            + _ONE_RECORD_ADVICE
        )
    with prefix_errors("X"):
        array = _to_array(data)
    return _array_frame(array)


def few_rows(data: Any, is_numeric: bool) -> tuple[list[Any], list[Any]] | None:
    """The column names and rows of a small pandas or polars frame as Python values, or else
    None."""
    if type(data).__name__ != "DataFrame":
        return None
    if is_from(data, "pandas", "DataFrame") and 0 < len(data) <= _FEW_ROWS["pandas"]:
        # Without dtype object, pandas could convert integer levels to floats and round them.
        values = data.to_numpy() if is_numeric else data.to_numpy(object)
        if values.dtype.kind == "O" or (
            values.dtype.kind in "biuf" and len(values) < _FEW_NUMERIC_ROWS
        ):
            return _pandas_names(data.columns), values.tolist()
    elif is_from(data, "polars", "DataFrame") and 0 < data.height <= _FEW_ROWS["polars"]:
        return data.columns, data.rows()
    return None


def _pandas_names(index: Any) -> list[Any]:
    """The column names as a list. Listing names that are stored in Arrow takes longer than
    predicting a row, but comparing them is fast, so the last list is cached."""
    global _cached_names
    if getattr(index.dtype, "storage", None) != "pyarrow":
        return list(index.tolist())
    arrow_names = index.array.__arrow_array__()
    cached_arrow_names, names = _cached_names
    if cached_arrow_names is None or not arrow_names.equals(cached_arrow_names):
        names = index.tolist()
        _cached_names = arrow_names, names
    return names


def read_columns(data: Any) -> list[Any]:
    """The columns of a target, each in a form that `read_vector` takes."""
    data = as_table(data)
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
        return [data.iloc[:, index] for index in range(shape[1])]
    if hasattr(data, "columns"):
        return [data[name] for name in getattr(data, "column_names", data.columns)]
    return list(np.asanyarray(data).T)


def read_vector(data: Any) -> Column:
    """Read a series, a list, or an array or frame with one column."""
    data = as_table(data)
    if is_from(data, "pandas", "Series", "Index", "Categorical"):
        return from_pandas(sys.modules["pandas"].Series(data))
    if is_from(data, "polars", "Series"):
        return from_polars(data)
    if is_from(data, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(data)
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
    """Select rows by position, and return them in the same kind of container."""
    if hasattr(data, "iloc"):
        return data.iloc[rows]
    if is_from(data, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray"):
        return data.take(rows)
    if isinstance(data, list | tuple | range):
        return [data[row] for row in rows.tolist()]
    return (data.tocsr() if hasattr(data, "tocsr") else data)[rows]


def _to_array(data: Any) -> NDArray[Any]:
    array: NDArray[Any] = np.asanyarray(data)
    if array is data or not isinstance(data, list | tuple):
        return array
    # To give a mixed list one dtype, NumPy converts its numbers to text, or rounds its large
    # integers to floats. An object array keeps the values.
    if array.dtype.kind == "f" and (is_large := abs(array) >= LARGEST_EXACT_INTEGER).any():
        items = np.array(data, object)
        return (
            items if any(isinstance(item, int | np.integer) for item in items[is_large]) else array
        )
    return np.array(data, object) if array.dtype.kind == "U" else array


def _as_record(row: Any) -> Mapping[Any, Any] | None:
    return row if isinstance(row, Mapping) else row._asdict() if hasattr(row, "_asdict") else None


def _records_frame(rows: Any) -> Frame:
    """Read a list of mappings or named tuples. A key that a record lacks is a missing value."""
    records = [record for record in map(_as_record, rows) if record is not None]
    if len(records) < len(rows):
        raise TypeError("X mixes records with other rows; give every row as a mapping")
    names = list(dict.fromkeys(name for record in records for name in record))

    def column(index: int) -> Column:
        values = [record.get(names[index]) for record in records]
        are_plain = {*map(type, values)} in ({float}, {int})
        return from_array(_to_array(values) if are_plain else np.fromiter(values, object))

    return _named_frame(len(records), names, column)


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _pandas_frame(data: Any) -> Frame:
    dtypes = data.dtypes.tolist()
    names = data.columns.tolist()
    is_short = len(data) <= _MAX_ROWS_COPIED
    distinct_dtypes = set(dtypes)
    are_floats = is_short and all(dtype.kind == "f" for dtype in distinct_dtypes)
    is_matrix = all(map(_is_numpy_number, distinct_dtypes)) and (
        len(distinct_dtypes) == 1 or are_floats
    )

    def numeric_columns(indices: list[int]) -> Any:
        is_quicker = is_short and len(indices) > _MAX_COLUMNS_READ_SEPARATELY
        if is_quicker and all(_is_numpy_number(dtypes[index]) for index in indices):
            return data.take(indices, axis=1).to_numpy(np.float64)
        return None

    matrix = data.to_numpy() if is_matrix else None
    frame = _named_frame(len(data), names, lambda index: from_pandas(data[names[index]]), matrix)
    return frame._replace(numeric_columns=numeric_columns)


def _sparse_frame(data: Any) -> Frame:
    if data.ndim != 2 or data.dtype.kind not in "biuf":
        raise ValueError(
            f"sparse X must be a matrix of real numbers, not {data.shape} {data.dtype}"
        )
    matrix = data.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()

    def column(index: int) -> Column:
        raise TypeError("a sparse matrix can hold only numeric columns; pass a frame or an array")

    return Frame(matrix.shape[0], matrix.shape[1], None, column, matrix)


def _array_frame(array: NDArray[Any]) -> Frame:
    if array.ndim == 1 and (names := list(array.dtype.names or ())):
        return _named_frame(len(array), names, lambda index: read_vector(array[names[index]]))
    if array.ndim != 2:
        raise ValueError(
            f"X must have two dimensions, rows by features, but has shape {array.shape}. Reshape "
            "your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row"
        )
    if not np.ma.is_masked(array):
        array = np.asarray(array)
    matrix = array if type(array) is np.ndarray and _is_numpy_number(array.dtype) else None
    return Frame(
        len(array), array.shape[1], None, lambda index: from_array(array[:, index]), matrix
    )


def refuse_repeated_names(names: list[Any]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(f"X has two columns named {Counter(names).most_common(1)[0][0]!r}")


def _named_frame(
    n_rows: int,
    names: list[Any],
    column: Callable[[int], Column],
    matrix: NDArray[Any] | None = None,
) -> Frame:
    refuse_repeated_names(names)
    return Frame(n_rows, len(names), names, column, matrix)
