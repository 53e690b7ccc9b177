"""Single values: what counts as a number, and what as a level of a category."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

Level = str | int | float


def as_level(value: Any) -> Level:
    """Text and numbers are levels as they are. Any other value, such as an interval, is converted
    to text."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if type(value) in (str, int, float, bool) else str(value)


def sorted_levels(values: Iterable[Level]) -> list[Level]:
    """The distinct levels in ascending order, with numbers before text."""
    return sorted(set(values), key=lambda level: (isinstance(level, str), level))


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_real(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
