"""Converting a fit to and from the bytes of a model file, which `docs/format.md` specifies."""

import json
from typing import Any, NamedTuple

from forestrs import _native
from forestrs._input.schema import Field, Schema
from forestrs._input.training import Classes
from forestrs._io.codec import decode, encode, encode_labels

_COLUMN_KINDS = ("number", "datetime", "duration", "category", "ordered category")
# What a damaged description may raise while it is read, besides ValueError.
_DECODING_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    StopIteration,
    TypeError,
)


class SavedFit(NamedTuple):
    """What a model file holds."""

    estimator: str
    """The name of the class."""
    model: _native.Model
    schema: Schema
    labels: Classes
    n_targets: int
    params: dict[str, Any]
    results: dict[str, Any]


def to_bytes(fitted: SavedFit, n_jobs: int | None, foreign: list[Any] | None = None) -> bytes:
    """Serialize a fit. For a pickle, `foreign` collects the values that JSON cannot hold.

    Without `foreign`, such a parameter is saved as a placeholder, and such a label or column name
    raises TypeError, because predictions need it.
    """
    schema = fitted.schema
    unsupported = [] if foreign is None else foreign
    names = schema.names or [None] * len(schema.fields)
    description = {
        "estimator": fitted.estimator,
        "columns": [
            {
                "name": encode(name, unsupported),
                "kind": field.kind,
                "levels": None if field.levels is None else encode(list(field.levels), unsupported),
                "is_zoned": field.is_zoned,
            }
            for name, field in zip(names, schema.fields, strict=True)
        ],
        "has_names": schema.names is not None,
        "n_targets": fitted.n_targets,
        "classes": [encode_labels(labels, unsupported) for labels in fitted.labels],
    }
    if foreign is None and unsupported:
        raise TypeError(
            f"a label or column name of type {type(unsupported[0]).__name__} cannot be saved "
            "without code to read it; convert those to text or numbers, and fit again"
        )
    params = fitted.params | {"n_jobs": None}
    if params["random_state"] is not None:
        params["random_state"] = fitted.results.get("seed", params["random_state"])
    for key, values in {"params": params, "results": fitted.results}.items():
        description[key] = {name: encode(value, unsupported) for name, value in values.items()}
    return fitted.model.to_bytes(json.dumps(description, separators=(",", ":")), n_jobs)


def from_bytes(saved: bytes, foreign: list[Any] | None = None) -> SavedFit:
    model, text = _native.Model.from_bytes(saved)
    try:
        return _read_description(model, json.loads(text), foreign)
    except (ValueError, *_DECODING_ERRORS) as error:
        raise damaged(f"its description cannot be read: {error!r}") from None


def damaged(what: str) -> ValueError:
    return ValueError(f"cannot load the model: it is damaged ({what})")


def _read_description(
    model: _native.Model, description: Any, foreign: list[Any] | None
) -> SavedFit:
    params, results = (
        {name: decode(value, foreign) for name, value in description[key].items()}
        for key in ("params", "results")
    )
    names, fields = [], []
    for column in description["columns"]:
        kind, levels = column["kind"], decode(column["levels"], foreign)
        if kind not in _COLUMN_KINDS or kind.endswith("category") != (type(levels) is list):
            raise ValueError(f"a column of kind {kind!r}")
        codes = {level: code for code, level in enumerate(levels)} if type(levels) is list else None
        names.append(decode(column["name"], foreign))
        fields.append(Field(kind, codes, column.get("is_zoned")))
    schema = Schema(names if description["has_names"] else None, fields, params["on_unknown"])
    labels = [decode(labels, foreign) for labels in description["classes"]]
    n_targets = description["n_targets"]
    n_outputs = sum(each.size for each in labels) or n_targets
    has_valid_n_targets = type(n_targets) is int and len(labels) in (0, n_targets)
    if (
        model.n_levels != schema.n_levels()
        or n_outputs != model.n_outputs
        or not has_valid_n_targets
    ):
        raise ValueError("its columns or labels do not fit its trees")
    return SavedFit(
        str(description["estimator"]), model, schema, labels, n_targets, params, results
    )
