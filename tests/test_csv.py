"""A messy CSV file gives the same model as a clean one, or an error that names the cause."""

import io

import forestrs as fr
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support import DATA

DATED = pd.read_csv(DATA / "carseats.csv")
DATED["Opened"] = pd.Timestamp("2001-01-01") + pd.to_timedelta(DATED["Population"], "D")
UNDATED = DATED.drop(columns="Opened")
EVERY_NINTH = np.arange(len(DATED)) % 9 == 0
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text)),
    "polars": lambda text: pl.read_csv(io.StringIO(text)),
}


def predictions(frame):
    """Fits and predicts the first column. It is taken by position, as its name may be garbled."""
    names = list(frame.columns)
    X, y = frame[names[1:] or names], frame[names[0]]
    model = fr.GradientBoostingRegressor(20).fit(X[:300], y[:300])
    return model.predict(X)


def csv(frame=UNDATED, **options):
    return frame.to_csv(index=False, **options)


def with_missing(column, *spellings):
    """Returns CSV text that spells every ninth value of `column` as missing, and a clean frame."""
    markers = np.resize(spellings, len(UNDATED))
    cells = np.where(EVERY_NINTH, markers, UNDATED[column].astype(str))
    clean = UNDATED.assign(**{column: UNDATED[column].mask(EVERY_NINTH)})
    return csv(UNDATED.assign(**{column: cells})), clean


def with_dates(*formats):
    """Returns CSV text whose dates cycle through `formats`, and a clean frame."""
    cells = [day.strftime(formats[row % len(formats)]) for row, day in enumerate(DATED["Opened"])]
    return csv(DATED.assign(Opened=cells)), DATED


# Each case has the CSV text, the clean frame, and a pattern that any error must match.
CASES = {
    "semicolons": (csv(sep=";"), UNDATED, "another separator"),
    "decimal commas": (
        csv(UNDATED.assign(Price=UNDATED["Price"] / 8), decimal=","),
        UNDATED,
        "numbers as text",
    ),
    "blank lines": (csv().replace("\n", "\n\n", 3), UNDATED, "row 0 is NaN"),
    "empty rows": (csv().replace("\n", "\n" + "," * 10 + "\n", 1), UNDATED, "row 0 is NaN"),
    "a title": ("Stores" + "," * 10 + "\n" + csv(), UNDATED, "title above|numbers as text"),
    "spaces after commas": (csv().replace(",", ", "), UNDATED, "numbers as text"),
    "stray spaces": (csv().replace("Good", "Good ", 9), UNDATED, "differ only in spaces"),
    **{
        f"a number as {spelling!r}": (*with_missing("Price", spelling), "numbers as text")
        for spelling in ("NA", "?", " ")
    },
    **{
        f"a level as {spelling!r}": (*with_missing("ShelveLoc", spelling), "no error is expected")
        for spelling in ("", "NA", "?", "-", " ")
    },
    "several spellings": (*with_missing("ShelveLoc", "", "?", "n/a", "NULL"), "several ways"),
    **{
        f"dates as {formats}": (*with_dates(*formats), "dates as text")
        for formats in [
            ("%Y-%m-%d",),
            ("%Y-%m-%dT%H:%M:%SZ",),
            ("%d.%m.%Y", "%m/%d/%y"),
            ("%d %b %Y", "%B %d, %Y", "%d-%b-%y"),
        ]
    },
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("case", CASES)
def test_a_file_gives_the_clean_result_or_an_error_that_names_the_cause(case, reader):
    text, clean, cause = CASES[case]
    try:
        found = predictions(READERS[reader](text))
    except ValueError:
        with pytest.raises(ValueError, match=cause):
            predictions(READERS[reader](text))
    else:
        assert_array_equal(found, predictions(clean))


@pytest.mark.parametrize(
    "levels", [["NA", "", "x"], ["a", "a ", "b"], ["2020-01-01", "2021-01-01"]]
)
def test_a_declared_category_is_taken_as_it_stands(levels):
    frame, y = pd.DataFrame({"c": levels}), range(len(levels))
    assert_array_equal(
        fr.DecisionTreeRegressor(categorical_features=["c"]).fit(frame, y).predict(frame), y
    )


@pytest.mark.parametrize(
    "levels", [["NA", "EU"], ["+", "-", None], ["1.2.3", "2.0.10"], ["None", None]]
)
def test_levels_that_resemble_missing_values_or_dates_stay_distinct(levels):
    frame, y = pd.DataFrame({"c": levels}), range(len(levels))
    assert_array_equal(fr.DecisionTreeRegressor(on_unknown="raise").fit(frame, y).predict(frame), y)
