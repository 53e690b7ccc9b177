"""A fit as bytes, and those bytes in a file. `docs/format.md` specifies them."""

import json
import os
import stat
from contextlib import suppress
from typing import Any

from . import _native
from ._codec import decode, encode, encode_labels
from ._fitted import Fitted
from ._schema import Field, Schema

_KINDS = ("number", "datetime", "duration", "category", "ordered category")
_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError)


def to_bytes(
    name: str, fitted: Fitted, n_jobs: int | None, foreign: list[Any] | None = None
) -> bytes:
    """What JSON cannot hold goes into `foreign`. Without that, the model must not need it."""
    schema, others = fitted.schema, [] if foreign is None else foreign
    names = schema.names or [None] * len(schema.fields)
    description = {
        "estimator": name,
        "columns": [
            {
                "name": encode(name, others),
                "kind": field.kind,
                "levels": None if field.levels is None else encode(list(field.levels), others),
                "is_zoned": field.is_zoned,
            }
            for name, field in zip(names, schema.fields, strict=True)
        ],
        "has_names": schema.names is not None,
        "n_targets": fitted.n_targets,
        "classes": [encode_labels(labels, others) for labels in fitted.labels],
    }
    if foreign is None and others:
        raise TypeError(
            f"a label or column name of type {type(others[0]).__name__} cannot be saved without "
            "code to read it; convert those to text or numbers, and fit again"
        )
    params = fitted.params | {"n_jobs": None}
    if params["random_state"] is not None:
        params["random_state"] = fitted.results.get("seed", params["random_state"])
    for key, values in {"params": params, "results": fitted.results}.items():
        description[key] = {name: encode(value, others) for name, value in values.items()}
    return fitted.model.to_bytes(json.dumps(description, separators=(",", ":")), n_jobs)


def from_bytes(saved: bytes, foreign: list[Any] | None = None) -> tuple[str, Fitted]:
    """The name of the estimator's class, and its fit."""
    model, text = _native.Model.from_bytes(saved)
    if not text:
        raise ValueError("cannot load the model: Rust wrote it, without an estimator's description")
    try:
        description = json.loads(text)
        return str(description["estimator"]), _fitted(model, description, foreign)
    except (ValueError, *_ERRORS) as error:
        raise damaged(f"its description cannot be read: {error!r}") from None


def damaged(what: str) -> ValueError:
    return ValueError(f"cannot load the model: it is damaged ({what})")


def _fitted(model: _native.Model, description: Any, foreign: list[Any] | None) -> Fitted:
    params, results = (
        {name: decode(value, foreign) for name, value in description[key].items()}
        for key in ("params", "results")
    )
    names, fields = [], []
    for column in description["columns"]:
        kind, levels = column["kind"], decode(column["levels"], foreign)
        if kind not in _KINDS or kind.endswith("category") == (levels is None):
            raise ValueError(f"a column of kind {kind!r}")
        codes = None if levels is None else {level: code for code, level in enumerate(levels)}
        names.append(decode(column["name"], foreign))
        fields.append(Field(kind, codes, column.get("is_zoned")))
    schema = Schema(names if description["has_names"] else None, fields, params["on_unknown"])
    labels = [decode(labels, foreign) for labels in description["classes"]]
    n_levels, width, _ = model.shape()
    n_targets = description["n_targets"]
    n_outputs = sum(each.size for each in labels) or n_targets
    is_counted = type(n_targets) is int and len(labels) in (0, n_targets)
    if n_levels != schema.n_levels() or n_outputs != width or not is_counted:
        raise ValueError("its columns or labels do not fit its trees")
    return Fitted(model, schema, labels, n_targets, params, results)


def write(target: Any, content: bytes) -> None:
    """A path gets all of `content`, or keeps what it had."""
    if hasattr(target, "write"):
        rest = memoryview(content)
        # An unbuffered file may take only a part.
        while rest and (n_written := target.write(rest)) is not None:
            rest = rest[n_written:]
        return
    path = os.fsdecode(target)
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:
            device.write(content)
        return
    path = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(path), f".forestrs-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, stat.S_IMODE(os.stat(path).st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.remove(draft)


def read(source: Any) -> bytes:
    if hasattr(source, "read"):
        content = source.read()
        if not isinstance(content, bytes):
            raise TypeError("load needs a file that is open in binary mode")
        return content
    with open(os.fspath(source), "rb") as file:
        return file.read()
