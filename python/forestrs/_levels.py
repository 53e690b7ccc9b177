"""The levels of a categorical column."""

from collections.abc import Iterable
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
