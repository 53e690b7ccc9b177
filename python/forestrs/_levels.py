"""The levels of a categorical column."""

import unicodedata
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


def tidied(text: str) -> str:
    """Without differences of Unicode form or of spacing, which no reader can see."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def folded(text: str) -> str:
    """Without differences of letter case either."""
    return tidied(text).casefold()


class Spellings:
    """Finds the known level that a text is another spelling of."""

    def __init__(self, levels: dict[Level, int]) -> None:
        self._codes = {tidied: dict[str, int](), folded: dict[str, int]()}
        for simplify, codes in self._codes.items():
            for level, code in levels.items():
                if isinstance(level, str):
                    # A spelling that fits two levels names neither.
                    key = simplify(level)
                    codes[key] = -1 if key in codes else code

    def code_of(self, text: str) -> int:
        """-1 if there is no such level."""
        found = (codes.get(simplify(text), -1) for simplify, codes in self._codes.items())
        return next((code for code in found if code >= 0), -1)
