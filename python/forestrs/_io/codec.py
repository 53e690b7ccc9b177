"""Encoding parameters, column names and labels as JSON. Decoding never runs code from the file.

A value that JSON lacks is written as an object whose first key names its type.
"""

import base64
import datetime
import math
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# These types are written as text, and read back by these functions.
_PARSERS: dict[type, Callable[[str], Any]] = {
    float: float,
    Decimal: Decimal,
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
}
_PARSERS_BY_NAME = {kind.__name__: parse for kind, parse in _PARSERS.items()}


# A text array pads every item to the longest, so a small file could ask for a huge array. If that
# would multiply the size by more than this, the items are loaded as objects.
_MAX_PADDING_FACTOR = 1000


class PickleOnly(NamedTuple):
    """Marks a value that a pickle keeps and a model file does not, such as training weights."""

    value: Any


def encode(value: Any, foreign: list[Any]) -> Any:
    """Convert a value to JSON data. A value of an unsupported type is appended to `foreign`, and
    only its index there and a placeholder are written."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
        value = value.item()
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind in _PARSERS:
        return {kind.__name__: str(value)}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if kind is list:
        return [encode(item, foreign) for item in value]
    if kind in _COLLECTIONS.values():
        items = value if kind is tuple else sorted(value, key=repr)
        return {kind.__name__: encode(list(items), foreign)}
    if kind is range:
        return {"range": [value.start, value.stop, value.step]}
    if kind is dict:
        return {"dict": encode([list(pair) for pair in value.items()], foreign)}
    if kind is np.ndarray and value.dtype == np.float64:
        floats = base64.b64encode(value.astype("<f8").tobytes()).decode()
        return {"floats": floats, "shape": value.shape}
    if kind is np.ndarray and value.ndim == 1 and value.dtype.kind in "biufUSO":
        return encode_labels(value, foreign)
    value = value.value if kind is PickleOnly else value
    foreign.append(value)
    return {"foreign": len(foreign) - 1, "text": _placeholder(value)}


def encode_labels(labels: Any, foreign: list[Any]) -> dict[str, Any]:
    dtype = labels.dtype.kind if labels.dtype.kind in "USO" else labels.dtype.name
    return {"items": encode(labels.tolist(), foreign), "dtype": dtype}


def _placeholder(value: Any) -> str:
    """Text that stands in for an unsaved value. It gives only a name, because the contents may be
    the user's data, or differ from run to run."""
    return f"<{getattr(value, '__name__', type(value).__name__)}, not saved>"


def decode(value: Any, foreign: list[Any] | None) -> Any:
    """The inverse of `encode`. Without `foreign`, an unsaved value comes back as its
    placeholder."""
    if isinstance(value, list):
        return [decode(item, foreign) for item in value]
    if not isinstance(value, dict):
        return sys.intern(value) if isinstance(value, str) else value
    tag, content = next(iter(value.items()))
    if tag in _PARSERS_BY_NAME:
        return _PARSERS_BY_NAME[tag](content)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(content, foreign))
    match tag:
        case "bytes":
            return base64.b64decode(content)
        case "range":
            return range(*content)
        case "dict":
            return dict(decode(content, foreign))
        case "floats":
            return np.frombuffer(base64.b64decode(content), "<f8").reshape(value["shape"]).copy()
        case "items":
            return _decode_array(decode(content, foreign), value["dtype"])
        case "foreign":
            return value["text"] if foreign is None else foreign[content]
    raise ValueError(f"unknown tag {tag!r}")


def _decode_array(items: list[Any], name: str) -> Any:
    dtype = np.dtype(name)
    if dtype.kind in "US" and not dtype.itemsize:
        sizes = [len(item) + 1 for item in items]
        if max(sizes, default=0) * len(items) <= _MAX_PADDING_FACTOR * sum(sizes):
            return np.array(items, dtype)
        dtype = np.dtype(object)
    if dtype.kind not in "biufO":
        raise ValueError(f"unknown dtype {name!r}")
    return np.fromiter(items, dtype)
