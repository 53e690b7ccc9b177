"""Fast prediction for one record or a few, where reading by column would cost more than the
trees."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from forestrs._core.fitted import Fitted
from forestrs._input.frames import few_rows, refuse_repeated_names
from forestrs._input.targets import Floats


def predict_one(fitted: Fitted, record: Any) -> Floats:
    """The model's outputs, as a matrix of one row, for a mapping or a sequence of values."""
    schema = fitted.schema
    if type(record) is not dict and hasattr(record, "columns"):
        raise TypeError("a record is one mapping or sequence; give a frame to predict")
    if type(record) is dict or hasattr(record, "keys"):
        keys = schema.keys
        if schema.names is None and not isinstance(record, Mapping):
            record = list(record)
        elif type(record) is not dict:
            # A defaultdict would make up a value for a column that it lacks.
            record = dict(record)
    elif isinstance(record, str | bytes) or not hasattr(record, "__getitem__"):
        raise TypeError(f"a record must be a mapping or a sequence, not a {type(record).__name__}")
    elif hasattr(record, "_asdict") and schema.names is not None:
        keys, record = schema.keys, record._asdict()
    else:
        keys = schema.indices
        if isinstance(record, np.ndarray) and record.dtype.kind in "biuf":
            record = record.tolist()
    if type(record) is not dict and len(record) != len(keys):
        raise ValueError(f"the record has {len(record)} values, and the model needs {len(keys)}")
    try:
        return fitted.model.predict_records([record], keys, schema.readers, schema.encode_value, 1)
    except KeyError:
        absent = [key for key in keys if key not in record]
        advice = "; it was fitted on an array, so give a sequence" * (schema.names is None)
        raise ValueError(f"the record lacks columns of the model: {absent[:10]}{advice}") from None


def predict_few(fitted: Fitted, X: Any, n_jobs: int | None, model_name: str) -> Floats | None:
    """The model's outputs if X is a small frame that is faster to read by row, and otherwise
    None."""
    schema = fitted.schema
    if schema.has_times or (found := few_rows(X, schema.is_numeric)) is None:
        return None
    names, rows = found
    indices = schema.indices
    if names != schema.names:
        refuse_repeated_names(names)
        indices = tuple(schema.find(names, len(names), model_name))
    return fitted.model.predict_records(rows, indices, schema.readers, schema.encode_value, n_jobs)
