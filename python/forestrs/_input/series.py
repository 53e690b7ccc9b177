"""Reading one column of pandas, polars or pyarrow.

The libraries are taken from `sys.modules`: a caller who passes one of their objects has already
imported them.
"""

import sys
from typing import Any

import numpy as np

from forestrs._input.columns import Column, Labels, Numbers, from_array, with_missing


def from_pandas(series: Any) -> Column:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return Labels(series.array.codes, dtype.categories.tolist(), True, bool(dtype.ordered))
    if isinstance(dtype, pandas.ArrowDtype):
        return from_arrow(sys.modules["pyarrow"].array(series))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _with_time_zone(from_pandas(series.dt.tz_convert(None)))
    if isinstance(dtype, pandas.PeriodDtype):
        return from_pandas(series.dt.to_timestamp())
    if not isinstance(dtype, pandas.api.extensions.ExtensionDtype) and dtype.kind != "O":
        return from_array(series.to_numpy())
    if dtype.kind in "biuf" and series.hasnans:
        return with_missing(series.to_numpy(dtype.type, na_value=0), series.isna().to_numpy())
    if dtype.kind in "biuf":
        return Numbers(series.to_numpy(dtype.type))
    codes, values = series.factorize()
    return Labels(codes, values.tolist())


def from_polars(series: Any) -> Column:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        values = series.drop_nulls().unique().cast(polars.String)
        # The column's own codes are unusable, because polars shares them between columns.
        codes = series.cast(polars.String).cast(polars.Enum(values)).to_physical()
        codes = codes.cast(polars.Int32).fill_null(-1)
        return Labels(codes.to_numpy(), values.to_list(), declared=dtype != polars.String)
    if dtype.is_nested():
        raise TypeError(f"its dtype is {dtype}; give each of its parts a column")
    if dtype.is_decimal():
        # Parsing gives the nearest float, as Python does. A direct cast may be one ulp off.
        return from_polars(series.cast(polars.String).cast(polars.Float64))
    if str(dtype).endswith("Int128"):
        return from_array(np.array(series.to_list(), object))
    if (dtype.is_integer() or dtype == polars.Boolean) and series.has_nulls():
        return with_missing(
            series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy()
        )
    column = from_array(series.to_numpy())
    return _with_time_zone(column) if getattr(dtype, "time_zone", None) else column


def from_arrow(array: Any) -> Column:
    try:
        return _from_arrow(array)
    except NotImplementedError:
        raise TypeError(f"its type is {array.type}; cast it to numbers or text") from None


def _from_arrow(array: Any) -> Column:
    arrow = sys.modules["pyarrow"]
    types = arrow.types
    dtype = array.type
    if isinstance(dtype, arrow.BaseExtensionType):
        return _from_arrow(array.cast(dtype.storage_type))
    if types.is_run_end_encoded(dtype):
        from pyarrow.compute import run_end_decode

        return _from_arrow(run_end_decode(array))
    if types.is_nested(dtype):
        raise TypeError(f"its type is {dtype}; give each of its parts a column")
    if types.is_interval(dtype):
        raise TypeError(f"its type is {dtype}, whose months have no length; cast it to a duration")
    if types.is_decimal(dtype):
        # Parsing gives the nearest float, as Python does. A direct cast may be one ulp off.
        return _from_arrow(array.cast(arrow.string()).cast(arrow.float64()))
    if (types.is_integer(dtype) or types.is_boolean(dtype)) and array.null_count:
        values = array.fill_null(False if types.is_boolean(dtype) else 0)
        return with_missing(_to_numpy(values), _to_numpy(array.is_null()))
    if types.is_primitive(dtype) or types.is_null(dtype):
        column = from_array(_to_numpy(array))
        return _with_time_zone(column) if getattr(dtype, "tz", None) else column
    if types.is_dictionary(dtype):
        return _from_dictionaries(getattr(array, "chunks", [array]), dtype.ordered)
    if not len(array):
        return Labels(np.empty(0, np.intp), [])
    if types.is_string_view(dtype) or types.is_binary_view(dtype):
        array = array.cast(
            arrow.large_string() if types.is_string_view(dtype) else arrow.large_binary()
        )
    coded = array.dictionary_encode()
    coded = coded.combine_chunks() if isinstance(coded, arrow.ChunkedArray) else coded
    return Labels(_indices(coded), coded.dictionary.to_pylist())


def _from_dictionaries(chunks: list[Any], is_ordered: bool) -> Labels:
    """Arrow cannot unify dictionaries that hold a null, so the chunks are joined here."""
    parts = []
    dictionary = None
    values: list[Any] = []
    for chunk in chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary, values = chunk.dictionary, chunk.dictionary.to_pylist()
        parts.append(Labels(_indices(chunk), values, True, is_ordered))
    return Labels.joined(parts)


def _indices(coded: Any) -> Any:
    return coded.indices.cast(sys.modules["pyarrow"].int64()).fill_null(-1).to_numpy()


def _to_numpy(array: Any) -> Any:
    return array.to_numpy(zero_copy_only=False)


def _with_time_zone(column: Any) -> Column:
    return Numbers(column.values, column.quantity, is_zoned=True)
