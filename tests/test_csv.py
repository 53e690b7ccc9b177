"""A table as people save it gives the clean model, or an error that names the cause."""

import io

import forestrs as fr
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from support import DATA

CLEAN = pd.read_csv(DATA / "carseats.csv")
CLEAN["Opened"] = pd.Timestamp("2001-01-01") + pd.to_timedelta(CLEAN["Population"], "D")
PLAIN = CLEAN.drop(columns="Opened")
EVERY_NINTH = np.arange(len(CLEAN)) % 9 == 0
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text)),
    "polars": lambda text: pl.read_csv(io.StringIO(text)),
}


def predictions(frame):
    """The target is taken by position, since its name may not have survived."""
    names = list(frame.columns)
    X, y = frame[names[1:] or names], frame[names[0]]
    model = fr.GradientBoostingRegressor(20).fit(X[:300], y[:300])
    return model.predict(X)


def csv(frame=PLAIN, **options):
    return frame.to_csv(index=False, **options)


def gappy(column, *spellings):
    cells = np.resize(spellings, len(PLAIN))
    clean = PLAIN.assign(**{column: PLAIN[column].mask(EVERY_NINTH)})
    return csv(
        PLAIN.assign(**{column: np.where(EVERY_NINTH, cells, PLAIN[column].astype(str))})
    ), clean


def dated(*formats):
    cells = [day.strftime(formats[row % len(formats)]) for row, day in enumerate(CLEAN["Opened"])]
    return csv(CLEAN.assign(Opened=cells)), CLEAN


CASES = {
    "semicolons": (csv(sep=";"), PLAIN, "another separator"),
    "decimal commas": (
        csv(PLAIN.assign(Price=PLAIN["Price"] / 8), decimal=","),
        PLAIN,
        "numbers as text",
    ),
    "blank lines": (csv().replace("\n", "\n\n", 3), PLAIN, "row 0 is NaN"),
    "empty rows": (csv().replace("\n", "\n" + "," * 10 + "\n", 1), PLAIN, "row 0 is NaN"),
    "a title": ("Stores" + "," * 10 + "\n" + csv(), PLAIN, "title above|numbers as text"),
    "spaces after commas": (csv().replace(",", ", "), PLAIN, "numbers as text"),
    "stray spaces": (csv().replace("Good", "Good ", 9), PLAIN, "differ only in spaces"),
    **{
        f"a number as {gap!r}": (*gappy("Price", gap), "numbers as text")
        for gap in ("NA", "?", " ")
    },
    **{
        f"a level as {gap!r}": (*gappy("ShelveLoc", gap), "never")
        for gap in ("", "NA", "?", "-", " ")
    },
    "several spellings": (*gappy("ShelveLoc", "", "?", "n/a", "NULL"), "several ways"),
    **{
        f"dates as {formats}": (*dated(*formats), "dates as text")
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
def test_the_clean_result_or_the_cause(case, reader):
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
def test_ordinary_levels_stay_apart(levels):
    frame, y = pd.DataFrame({"c": levels}), range(len(levels))
    assert_array_equal(fr.DecisionTreeRegressor(on_unknown="raise").fit(frame, y).predict(frame), y)
