"""The levels of a categorical column, and telling them from numbers that were read as text."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

Level = str | int | float

_NUMBER = re.compile(
    r"[-+−]?[$€£]?(?=[.,]?\d)(\d*|\d{1,3}([,. ]\d{3})+)([.,]\d+)?([eE][-+]?\d+)?\s?[%€]?"
)
# Fewer whole numbers than this, beside a word such as "none", pass for a rating or a code.
_MANY = 20
_MOST_INSPECTED = 2000


def as_level(value: Any) -> Level:
    """Text and numbers stay as they are. Anything else, such as an interval, goes by its text."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if type(value) in (str, int, float, bool) else str(value)


def in_order(values: Iterable[Level]) -> list[Level]:
    return sorted(set(values), key=lambda level: (isinstance(level, str), level))


def refuse_numbers_as_text(levels: list[Level]) -> None:
    """Raise if undeclared text is mostly numbers: with decimals, or many beside a placeholder."""
    texts = [str(level) for level in levels]
    sample = texts[:: len(texts) // _MOST_INSPECTED + 1]
    numbers = [text for text in sample if _NUMBER.fullmatch(text.strip())]
    placeholders = [text for text in texts if not any(map(str.isdigit, text))]
    n_others = sum(any(map(str.isdigit, text)) for text in sample) - len(numbers)
    if len(numbers) <= n_others or 2 * len(numbers) < len(sample):
        return
    decimals = [text for text in numbers if "." in text or "," in text]
    if decimals or (placeholders and len(numbers) >= _MANY):
        beside = f", beside {placeholders[0]!r}" if placeholders else ""
        raise ValueError(
            f"it holds numbers as text, such as {(decimals or numbers)[0]!r}{beside}. Convert it, "
            "for example with read_csv's decimal and na_values or with pandas.to_numeric; or, if "
            "these are categories, name it in categorical_features"
        )
