"""Opens pickles from version 0.1.0, which name classes in modules that have since moved.

This module is registered under each old module's name, and forwards lookups to the new modules.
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
_NEW_MODULES = {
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
    """A forest's training weights, as 0.1.0 pickled them. `ForestResults` unwraps this with
    `np.ravel`."""

    weights: Any


def register() -> None:
    for name in _OLD_MODULES:
        sys.modules[f"forestrs.{name}"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name not in _NEW_MODULES:
        raise AttributeError(f"no pickle from version 0.1.0 names {name!r}")
    return getattr(import_module(_NEW_MODULES[name]), name)
