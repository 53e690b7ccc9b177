"""Opens pickles from version 0.1.0, which name classes in modules that have since moved.

This module stands in for all of those, and finds each class where it is now.
"""

import sys
from importlib import import_module
from typing import Any, NamedTuple

_OLD_MODULES = (
    "_dependence",
    "_forest",
    "_importance",
    "_schema",
    "_table",
    "_tuned",
    "comparison",
)
_HOMES = {
    "Comparison": "forestrs.tuning",
    "Dependence": "forestrs.inspection",
    "Field": "forestrs._input.schema",
    "Importance": "forestrs.inspection",
    "Resampling": "forestrs.tuning",
    "Schema": "forestrs._input.schema",
    "Table": "forestrs._core.table",
    "Tuned": "forestrs.tuning",
}


class _Odds(NamedTuple):
    """A forest's training weights. `ForestResults` reads it as it would the array."""

    weights: Any


def register() -> None:
    for name in _OLD_MODULES:
        sys.modules[f"forestrs.{name}"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"no pickle from version 0.1.0 names {name!r}")
    return getattr(import_module(_HOMES[name]), name)
