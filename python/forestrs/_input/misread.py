"""Detecting numbers, dates and missing values that a CSV reader left as text.

Treating such a column as categorical would silently give a bad model, so it is refused.
"""

import re
from collections import defaultdict
from typing import Any

from forestrs import _native
from forestrs._input.scalars import Level

_NUMBER = re.compile(
    r"[-+−]?[$€£]?(?=[.,]?\d)(\d*|\d{1,3}([,. ]\d{3})+)([.,]\d+)?([eE][-+]?\d+)?\s?[%€]?"
)
_NUMBER_WITH_UNIT = re.compile(
    r"([$€£]?)\s?[-+−]?\d[\d,.]*(\s?[%€]|\s[^\W\d][\w/]{0,7}|\s?°[CF]?|)"
)
# With fewer distinct numbers than this, text such as "1", "2", "none" or "5 kg", "10 kg" is
# accepted as the levels of a rating or a code.
_MIN_DISTINCT_NUMBERS = 20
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
# The names that pandas and polars give to columns with an empty header.
_GENERATED_COLUMN_NAME = re.compile(r"Unnamed: \d+|_duplicated_\d+|")
_SPELLING_ADVICE = {
    "spaces": "Strip them",
    "Unicode form": "Write them alike, for example with str.normalize",
    "letter case": "Write them alike, for example with str.lower",
}
_DECLARE_ADVICE = "or, if these are categories as they stand, name it in categorical_features"


def clean_levels(levels: list[Level], has_missing: bool) -> list[Level]:
    """Check the levels of a text column that was not declared categorical, and return those to
    keep. A single placeholder such as "N/A" is dropped, so that it is read as a missing value."""
    texts = [str(level) for level in levels]
    sample = texts[:: len(texts) // _MAX_INSPECTED + 1]
    _refuse_numbers(texts, sample)
    _refuse_numbers_with_units(sample)
    with_digits = [text for text in sample if any(map(str.isdigit, text))]
    dates = [text for text in with_digits if _DATE.fullmatch(text.strip())]
    # Refuse if dates are most of the levels that have digits, and over a quarter of all levels.
    if 2 * len(dates) > len(with_digits) and 4 * len(dates) > len(sample):
        raise ValueError(
            f"it holds dates as text, such as {dates[0]!r}. Parse them, for example with "
            f"pandas.to_datetime; {_DECLARE_ADVICE}"
        )
    placeholders = [texts[index] for index in _native.find_placeholders(texts)]
    if len(placeholders) + has_missing > 1:
        spellings = " and ".join([*map(repr, placeholders[:3]), *["true nulls"] * has_missing])
        raise ValueError(
            f"it seems to spell a missing value in several ways, as {spellings}. Make them all "
            f"missing, for example with read_csv's na_values or null_values; {_DECLARE_ADVICE}"
        )
    refuse_inconsistent_spellings(
        [level for level in levels if isinstance(level, str)], f"; {_DECLARE_ADVICE}"
    )
    return [level for level in levels if level not in placeholders]


def refuse_inconsistent_spellings(texts: list[str], advice: str = "") -> None:
    """Raise if two texts differ only in spaces, Unicode form or letter case."""
    if found := _native.find_respelling(texts):
        (first, second), difference = found
        raise ValueError(
            f"{texts[first]!r} and {texts[second]!r} differ only in {difference}. "
            f"{_SPELLING_ADVICE[difference]}{advice}"
        )


def refuse_misread_frame(names: list[Any], are_categories: list[bool]) -> None:
    """Raise if a frame of only text looks like a CSV file read with the wrong header or
    separator."""
    if not names or not all(are_categories):
        return
    if 2 * sum(bool(_GENERATED_COLUMN_NAME.fullmatch(str(name))) for name in names) > len(names):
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
    """Raise if the levels are mostly numbers, and either some have decimals or surrounding spaces,
    or there are many of them alongside a word such as "none"."""
    numbers = [text for text in sample if _NUMBER.fullmatch(text.strip())]
    placeholders = [text for text in texts if not any(map(str.isdigit, text))]
    n_others = sum(any(map(str.isdigit, text)) for text in sample) - len(numbers)
    if len(numbers) <= n_others or 2 * len(numbers) < len(sample):
        return
    decimals = [text for text in numbers if "." in text or "," in text or text != text.strip()]
    if decimals or (placeholders and len(numbers) >= _MIN_DISTINCT_NUMBERS):
        beside = f", beside {placeholders[0]!r}" if placeholders else ""
        raise ValueError(
            f"it holds numbers as text, such as {(decimals or numbers)[0]!r}{beside}. Convert it, "
            f"for example with read_csv's na_values and decimal (in polars, null_values and "
            f"decimal_comma) or pandas.to_numeric; {_DECLARE_ADVICE}"
        )


def _refuse_numbers_with_units(sample: list[str]) -> None:
    """Raise if the levels are mostly numbers with the same unit, and too many to be a scale."""
    by_unit = defaultdict(list)
    for text in sample:
        if (found := _NUMBER_WITH_UNIT.fullmatch(text.strip())) and any(found.groups()):
            by_unit[found.groups()].append(text)
    with_unit = max(by_unit.values(), key=len, default=[])
    if len(with_unit) >= _MIN_DISTINCT_NUMBERS and 2 * len(with_unit) > len(sample):
        raise ValueError(
            f"it holds numbers as text, such as {with_unit[0]!r}. Remove the unit and convert "
            f"it, for example with pandas.to_numeric; {_DECLARE_ADVICE}"
        )
