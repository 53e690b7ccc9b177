"""Single values: what counts as a number, and what as a level of a category."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

Level = str | int | float


def as_level(value: Any) -> Level:
    """Text and numbers stay as they are. Anything else, such as an interval, goes by its text."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if type(value) in (str, int, float, bool) else str(value)


def in_order(values: Iterable[Level]) -> list[Level]:
    return sorted(set(values), key=lambda level: (isinstance(level, str), level))


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_real(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
