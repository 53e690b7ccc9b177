"""Telling categories from what a CSV reader left as text, which would silently give a bad model."""

import re
from collections import defaultdict
from typing import Any

from forestrs import _native
from forestrs._input.scalars import Level

_NUMBER = re.compile(
    r"[-+−]?[$€£]?(?=[.,]?\d)(\d*|\d{1,3}([,. ]\d{3})+)([.,]\d+)?([eE][-+]?\d+)?\s?[%€]?"
)
_MEASURE = re.compile(r"([$€£]?)\s?[-+−]?\d[\d,.]*(\s?[%€]|\s[^\W\d][\w/]{0,7}|\s?°[CF]?|)")
# Fewer whole numbers than this, beside a word such as "none", pass for a rating or a code.
_MANY = 20
# The patterns are tried on a sample of at most this many levels.
_MAX_INSPECTED = 2000
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{4}}(?P<a>[-/.])(0?\d|1[012])(?P=a)[0-3]?\d|[0-3]?\d(?P<b>[-/.])[0-3]?\d(?P=b)\d{{4}}"
    rf"|[0-3]?\d/[0-3]?\d/\d\d|[0-3]\d\.[01]\d\.\d\d"
    rf"|[0-3]?\d\.?[- ]{_MONTH}[- ,]+\d\d(\d\d)?|{_MONTH} [0-3]?\d(st|nd|rd|th)?,? \d{{4}})"
    r"([T ,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_MADE_UP_NAME = re.compile(r"Unnamed: \d+|_duplicated_\d+|")
_CURES = {
    "spaces": "Strip them",
    "Unicode form": "Write them alike, for example with str.normalize",
    "letter case": "Write them alike, for example with str.lower",
}
_DECLARE = "or, if these are categories as they stand, name it in categorical_features"


def clean_levels(levels: list[Level], has_missing: bool) -> list[Level]:
    """The levels of undeclared text. A lone placeholder is a missing value, which loses nothing."""
    texts = [str(level) for level in levels]
    sample = texts[:: len(texts) // _MAX_INSPECTED + 1]
    _refuse_numbers(texts, sample)
    _refuse_measures(sample)
    with_digits = [text for text in sample if any(map(str.isdigit, text))]
    dates = [text for text in with_digits if _DATE.fullmatch(text.strip())]
    if 2 * len(dates) > len(with_digits) and 4 * len(dates) > len(sample):
        raise ValueError(
            f"it holds dates as text, such as {dates[0]!r}. Parse them, for example with "
            f"pandas.to_datetime; {_DECLARE}"
        )
    placeholders = [texts[index] for index in _native.find_placeholders(texts)]
    if len(placeholders) + has_missing > 1:
        spellings = " and ".join([*map(repr, placeholders[:3]), *["true nulls"] * has_missing])
        raise ValueError(
            f"it seems to spell a missing value in several ways, as {spellings}. Make them all "
            f"missing, for example with read_csv's na_values or null_values; {_DECLARE}"
        )
    refuse_other_spellings([level for level in levels if isinstance(level, str)], f"; {_DECLARE}")
    return [level for level in levels if level not in placeholders]


def refuse_other_spellings(texts: list[str], advice: str = "") -> None:
    if found := _native.find_respelling(texts):
        (first, second), difference = found
        raise ValueError(
            f"{texts[first]!r} and {texts[second]!r} differ only in {difference}. "
            f"{_CURES[difference]}{advice}"
        )


def refuse_misread_frame(names: list[Any], are_categories: list[bool]) -> None:
    if not names or not all(are_categories):
        return
    if 2 * sum(bool(_MADE_UP_NAME.fullmatch(str(name))) for name in names) > len(names):
        raise ValueError(
            "X has only text, and most of its columns have no name: the file seems to have a title "
            "above its header row. Skip it, for example with read_csv's skiprows"
        )
    if len(names) == 1 and re.search(r"[;\t|].*[;\t|]", str(names[0])):
        raise ValueError(
            f"X has one column, {names[0][:60]!r}: the file seems to have another separator. "
            "Give it to read_csv"
        )


def _refuse_numbers(texts: list[str], sample: list[str]) -> None:
    """Raise if text is mostly numbers: with decimals or spaces, or many beside a word."""
    numbers = [text for text in sample if _NUMBER.fullmatch(text.strip())]
    placeholders = [text for text in texts if not any(map(str.isdigit, text))]
    n_others = sum(any(map(str.isdigit, text)) for text in sample) - len(numbers)
    if len(numbers) <= n_others or 2 * len(numbers) < len(sample):
        return
    decimals = [text for text in numbers if "." in text or "," in text or text != text.strip()]
    if decimals or (placeholders and len(numbers) >= _MANY):
        beside = f", beside {placeholders[0]!r}" if placeholders else ""
        raise ValueError(
            f"it holds numbers as text, such as {(decimals or numbers)[0]!r}{beside}. Convert it, "
            f"for example with read_csv's na_values and decimal (in polars, null_values and "
            f"decimal_comma) or pandas.to_numeric; {_DECLARE}"
        )


def _refuse_measures(sample: list[str]) -> None:
    """Raise if text is mostly numbers in one unit, and more of them than a scale has steps."""
    by_unit = defaultdict(list)
    for text in sample:
        if (found := _MEASURE.fullmatch(text.strip())) and any(found.groups()):
            by_unit[found.groups()].append(text)
    measures = max(by_unit.values(), key=len, default=[])
    if len(measures) >= _MANY and 2 * len(measures) > len(sample):
        raise ValueError(
            f"it holds numbers as text, such as {measures[0]!r}. Remove the unit and convert "
            f"it, for example with pandas.to_numeric; {_DECLARE}"
        )
